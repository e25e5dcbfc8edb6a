"""X-ray responses and conditional events."""

import logging
import time

import numpy as np
import scipy
from iminuit import Minuit
from scipy.special import ndtr

import gammalike as gl
from tests.benchmarks.harness import (
    Row,
    data_folder,
    duration,
    need,
    peak_memory,
    race,
)

PL = gl.spectra.power_law


def bench_sherpa():
    ui = need("sherpa") and need("sherpa.astro.ui")
    logging.getLogger("sherpa").setLevel(logging.ERROR)
    path = data_folder() / "chandra" / "3c273.pi"
    cost = gl.read_ogip(path, "keV").cost(PL, (0.5, 7), min_off=0)
    channels = np.flatnonzero(cost.mask) + 1
    ui.load_pha(str(path))
    ui.ungroup()
    ui.set_analysis("channel")
    ui.notice(int(channels[0]), int(channels[-1]))
    ui.set_stat("wstat")
    ui.set_conf_opt("numcores", 1)
    model = ui.create_model_component("powlaw1d", "model")
    ui.set_source(model)

    def our_fit():
        return gl.fit(cost, {"amplitude": 1e-4, "index": 1.5})

    def their_fit():
        model.ampl, model.gamma = 1e-4, 1.5
        ui.fit()
        ui.covar()

    def ours():
        fit = our_fit()
        return [gl.interval(fit, name).upper for name in ("index", "amplitude")]

    def theirs():
        their_fit()
        ui.conf()
        found = ui.get_conf_results()
        return np.add(found.parvals, found.parmaxes)

    np.testing.assert_allclose(ours(), theirs(), rtol=2e-3)
    task = "Chandra spectrum of 444 channels: fit with errors"
    yield race(task, "Sherpa `fit` and `covar`", our_fit, their_fit, 4)
    yield race("... and two intervals", "... and `conf`", ours, theirs, 15)


def bench_calorimeter():
    size, width = 60_000, 100
    edges = 0.3 + 0.0005 * np.arange(size + 1)
    shares = np.full(width, 1 / width)
    matrix = scipy.sparse.diags_array(shares, offsets=-np.arange(width), shape=(size, size))
    counts = np.random.default_rng(1).poisson(1e6 * -np.diff(edges**-0.8) @ matrix)

    def fit():
        response = gl.Response(edges, 1e6, migration=matrix)
        return gl.fit(gl.CStat(counts, response, PL), {"amplitude": 1, "index": 2})

    start = time.perf_counter()
    memory = peak_memory(fit)
    task = "Response and fit of 60,000 channels, with 6 million elements"
    yield Row(task, "", duration(time.perf_counter() - start), "", f"{memory / 1e6:.0f} MB", "1 GB")


def bench_conditional_toys():
    def pulse(x, delay):
        return np.exp(-2 * (x[0] - 3 - delay * x[1]) ** 2)

    rng = np.random.default_rng(1)
    for size in 300, 5000:
        energies = 1 + rng.pareto(1.5, size)
        cost = gl.Unbinned(rng.normal(3, 0.5, size), pulse, (0, 6), given=energies)
        fit = gl.fit(cost, {"delay": 0}, search=False)

        def loop(energies=energies, error=fit.errors[0]):
            for times in rng.normal(3, 0.5, (200, len(energies))):

                def plain(delay, *, times=times):
                    centre = 3 + delay * energies
                    areas = ndtr(2 * (6 - centre)) - ndtr(-2 * centre)
                    return 4 * np.sum((times - centre) ** 2) + 2 * np.log(areas).sum()

                minuit = Minuit(plain, 0, name=["delay"])
                minuit.errors, minuit.strategy = [error], 0
                minuit.migrad()

        def ours(fit=fit):
            return gl.toys.null_distribution(fit, {"delay": 0}, n=1000, rng=1)

        task = f"Toys of a delay, given the energies of {size} events, each"
        yield race(
            task, "Minuit loop with an analytic integral", ours, loop, 10, (1000, 200), rounds=1
        )
