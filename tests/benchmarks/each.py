"""Many fits at once, against Gammapy's TS map and against a loop of Minuit."""

import numpy as np

import gammalike as gl
from tests import maps
from tests.benchmarks.engine import assert_same_ends, migrad, minos_ends
from tests.benchmarks.harness import Row, best_times, duration, need, race, working_memory


def bench_ts_map():
    need("gammapy")
    field = maps.field(100)
    estimate = maps.with_gammapy(field)
    task = "TS, flux and limit for 10,000 pixels with a 15 x 15 kernel"
    ours, theirs = maps.with_gammalike(field, "bounded"), estimate()
    np.testing.assert_allclose(ours.ts, theirs.ts, atol=0.02)
    for method, label in (("bounded", task), ("corrected", "The same with the default limit")):
        yield race(
            label,
            "Gammapy `TSMapEstimator`",
            lambda method=method: maps.with_gammalike(field, method),
            estimate,
            4,
            rounds=2,
        )


def scaled_power_law(energy, amplitude, index):
    return gl.spectra.power_law(energy, 1e-11 * amplitude, index)


def spectra(size):
    """Spectra of 20 channels, from about 8 to 200 sigma."""
    rng = np.random.default_rng(1)
    edges = np.geomspace(0.3, 30, 21)
    for exposure in np.geomspace(2e11, 5e13, size):
        response = gl.Response(edges, exposure=exposure)
        n_on = rng.poisson(response.fold(scaled_power_law, 10, 2.3) + 5)
        yield gl.OnOff(n_on, rng.poisson(25, 20), 0.2, response, scaled_power_law)


def bench_many_spectra():
    costs, start = list(spectra(1000)), {"amplitude": 5, "index": 2}

    def ours():
        found = gl.interval(gl.fit_each(costs, start), "index")
        return np.array([found.lower, found.upper])

    def theirs():
        minuits = (migrad(cost, start).hesse() for cost in costs[::10])
        return np.transpose([minos_ends(minuit, "index") for minuit in minuits])

    assert_same_ends(ours()[:, ::10], theirs())
    task = "Fit and interval, each of 1000 ON/OFF spectra with its own exposure"
    yield race(task, "a loop of MIGRAD, HESSE and MINOS", ours, theirs, 10, (1000, 100), rounds=3)


def bench_a_million_rows():
    shape = np.exp(-0.5 * np.linspace(-2, 2, 9) ** 2)
    counts = np.random.default_rng(1).poisson(2 + shape, (10**6, 9))

    def fits_of(size):
        cost = gl.CStat(counts[:size], shape, lambda x, flux: flux * x, background=2)
        return lambda: gl.wilks(gl.fit_each(cost, {"flux": 1}), {"flux": 0})

    many, few = fits_of(10**6), fits_of(10**5)
    long, short = best_times(many, few, rounds=1)
    growth = f"{long / short:.1f} times as long"
    yield Row(
        "Fit and TS, 1e6 rows of 9 bins",
        "1e5 rows",
        duration(long),
        duration(short),
        growth,
        "linear",
    )
    sizes = (f"{working_memory(call) / 1e6:.0f} MB" for call in (many, few))
    yield Row("Their memory beyond inputs and result", "1e5 rows", *sizes, "", "")
