"""Flux points and light curves of one component, or with a nuisance that all of them share."""

from functools import partial

import numpy as np

import gammalike as gl
from tests.calibration.harness import Simulation, between, covers, false_alarms

TITLE = "Components and light curves"
EDGES = np.geomspace(0.3, 30, 13)
EXPOSURE = 1e13
TOYS = 199
PL = gl.spectra.power_law


def counts_of(amplitude, index):
    return EXPOSURE * amplitude * np.diff(EDGES ** (1 - index)) / (1 - index)


def statements(label, found, truth):
    lower, upper = found.flux - found.flux_errn, found.flux + found.flux_errp
    return {
        covers(f"{label}, errors"): lambda: between(lower, truth, upper),
        covers(f"{label}, limits", 0.95): lambda: between(-np.inf, truth, found.flux_limit),
    }


def beside(energy, amplitude, index, diffuse):
    return PL(energy, amplitude, index) + PL(energy, diffuse, 2.7)


def beside_another(fixed, rng):
    counts = rng.poisson(counts_of(3e-11, 1.8) + counts_of(1e-10, 2.7))
    cost = gl.CStat(counts, gl.Response(EDGES, EXPOSURE), beside)
    start = {"amplitude": 1e-11, "index": 2, "diffuse": 1e-10}
    fit = gl.fit(cost, start, fixed=fixed, limits={"amplitude": (0, None), "index": (0, 2.5)})
    found = gl.flux_points(fit, EDGES[::3], PL)
    return statements("`flux_points`", found, PL(found.energy, 3e-11, 1.8))


def absorbed(energy, amplitude, index):
    return PL(energy, amplitude, index) * np.exp(-(energy**0.8))


def behind_absorption(rng):
    fine = np.geomspace(EDGES[:-1], EDGES[1:], 200)
    fluxes = absorbed(np.sqrt(fine[1:] * fine[:-1]), 1e-10, 2.2) * np.diff(fine, axis=0)
    background = counts_of(5e-12, 2.4)
    n_on = rng.poisson(EXPOSURE * fluxes.sum(axis=0) + background)
    cost = gl.OnOff(n_on, rng.poisson(5 * background), 0.2, gl.Response(EDGES, EXPOSURE), absorbed)
    found = gl.flux_points(gl.fit(cost, {"amplitude": 1e-11, "index": 2}), EDGES[:11:2], PL)
    return statements("`flux_points`", found, PL(found.energy, 1e-10, 2.2))


def steady(nights, signal, background, error, alpha, rng):
    """A constant source of so many counts a night. Without an alpha, the background is known."""
    shape = counts_of(1, 2.3) / counts_of(1, 2.3).sum()
    backgrounds = background * counts_of(1, 2.7) / counts_of(1, 2.7).sum()
    scale = gl.Normal(rng.normal(1, error), error)
    spectra = []
    for time in rng.uniform(0.3, 1.7, nights):
        n_on = rng.poisson(time * (signal * shape + backgrounds))
        known = {"background": time * backgrounds}
        if alpha:
            known = {"n_off": rng.poisson(time * backgrounds / alpha), "alpha": alpha}
        spectra.append(gl.Spectrum(n_on, gl.Response(EDGES, time * EXPOSURE), **known))
    cost = sum(spectrum.cost(PL, background_scale=scale) for spectrum in spectra)
    fit = gl.fit(cost, {"amplitude": 1e-12}, fixed={"index": 2.3}, limits={"amplitude": (0, None)})
    found = gl.light_curve(spectra, fit, EDGES[[0, -1]], n=TOYS, rng=rng)
    curve = found.light_curve
    promises = statements("`light_curve`", curve, signal / EXPOSURE)
    if not signal:
        promises |= false_alarms("its significances", gl.sigma_to_p(curve.significance))
    if error:  # the nights then miss together, so only the first is an independent trial
        promises = {promise: lambda m=make: m()[0] for promise, make in promises.items()}
    return promises | false_alarms("its test", found.p_value)


STUDIES = [
    Simulation(
        "Four bands beside a brighter component", partial(beside_another, {"index": 1.8}), 150
    ),
    Simulation("The same with a free index", partial(beside_another, {}), 100),
    Simulation("Five bands behind absorption", behind_absorption, 650),
    Simulation(
        "Five empty nights of 5000 ± 5 % counts", partial(steady, 5, 0, 5000, 0.05, 0.2), 300
    ),
    Simulation(
        "Five nights of 300 counts over 5000 ± 5 %", partial(steady, 5, 300, 5000, 0.05, 0.2), 300
    ),
    Simulation("Ten nights of 100 counts over 50", partial(steady, 10, 100, 50, 0, 0.2), 300),
    Simulation("Ten nights of 3 counts over 2, alpha 1", partial(steady, 10, 3, 2, 0, 1), 300),
    Simulation("Ten nights of 2 counts over a known 1", partial(steady, 10, 2, 1, 0, None), 320),
]
