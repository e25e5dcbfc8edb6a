"""Fits, intervals and contours against what a user of iminuit would do without the library."""

from functools import partial

import numpy as np
from iminuit import Minuit
from iminuit.cost import ExtendedBinnedNLL, ExtendedUnbinnedNLL, LeastSquares
from scipy.special import ndtr

import gammalike as gl
from tests.benchmarks.fits import START, spectrum
from tests.benchmarks.harness import Row, best_times, duration, race
from tests.differential.rewriting import with_signature

PEAK = {"signal": 200, "background": 800, "mean": 1, "width": 0.1}
PEAK_LIMITS = {"signal": (0, None), "background": (0, None), "mean": (0, 2), "width": (0.02, 0.5)}


def bump(x, mean, width):
    return np.exp(-0.5 * ((x - mean) / width) ** 2)


def peak_integral(x, signal, background, mean, width):
    """The expected events of a peak on a flat background, from 0 up to x."""
    return signal * (ndtr((x - mean) / width) - ndtr(-mean / width)) + background * x / 2


def peak_density(x, signal, background, mean, width):
    density = signal * bump(x, mean, width) / (np.sqrt(2 * np.pi) * width) + background / 2
    return peak_integral(2, signal, background, mean, width), density


def peak_costs():
    rng = np.random.default_rng(1)
    events = np.r_[rng.normal(1, 0.1, 200), rng.uniform(0, 2, 800)]
    return {
        "50 bins": ExtendedBinnedNLL(*np.histogram(events, 50, (0, 2)), peak_integral),
        "1000 events": ExtendedUnbinnedNLL(events, peak_density),
    }


def migrad(cost, start, limits=None):
    minuit = Minuit(cost, **start)
    for name, ends in (limits or {}).items():
        minuit.limits[name] = ends
    return minuit.migrad(ncall=200_000)


def our_ends(fit, name):
    found = gl.interval(fit, name)
    return np.array([found.lower, found.upper])


def minos_ends(minuit, name):
    errors = minuit.minos(name).merrors[name]
    return minuit.values[name] + np.array([errors.lower, errors.upper])


def assert_same_ends(ours, theirs):
    """The ends, along the first axis, agree to 1 % of the distance between them."""
    np.testing.assert_allclose((ours - theirs) / np.ptp(theirs, axis=0), 0, atol=0.01)


def bench_peak_interval():
    for label, cost in peak_costs().items():
        ours = partial(our_ends, migrad(cost, PEAK, PEAK_LIMITS), "signal")
        theirs = partial(minos_ends, migrad(cost, PEAK, PEAK_LIMITS), "signal")
        assert_same_ends(ours(), theirs())
        task = f"Interval of a converged Minuit, a peak of 4 parameters in {label}"
        yield race(task, "MINOS", ours, theirs, 0.25, rounds=3)


def extent(points):
    return np.array([np.min(points, axis=0), np.max(points, axis=0)])


def bench_peak_contour():
    for label, cost in peak_costs().items():
        minuit = migrad(cost, PEAK, PEAK_LIMITS)
        ours = partial(gl.contour, minuit, "signal", "width", cl=0.68, size=48)
        theirs = partial(minuit.mncontour, "signal", "width", cl=0.68, size=48)
        assert_same_ends(extent(ours().points), extent(theirs()))
        task = f"Its contour of 48 points, in {label}"
        yield race(task, "`mncontour`", ours, theirs, 2, rounds=3)


def lowest_of_starts(cost, size):
    means = np.linspace(0, 2, size + 2)[1:-1]
    return min(migrad(cost, PEAK | {"mean": mean}, PEAK_LIMITS).fval for mean in means)


def bench_peak_search():
    for label, cost in peak_costs().items():
        ours = partial(gl.fit, migrad(cost, PEAK, PEAK_LIMITS), search=True)
        theirs = partial(lowest_of_starts, cost, 20)
        assert abs(ours().fval - theirs()) < 0.01
        task = f"Its searched fit, in {label}"
        yield race(task, "MIGRAD from 20 starts", ours, theirs, 3, rounds=3)


def absorbed(depth):
    """A log-parabola in counts, behind an optical depth whose scale all sources share."""

    def model(energy, amplitude, alpha, beta, opacity):
        log = np.log(energy)
        return amplitude * np.exp(-(alpha + beta * log) * log - opacity * depth * energy**0.8)

    return model


def absorbed_sources(size):
    """The cost, start and limits of sources that run from about 5 to 100 sigma."""
    rng = np.random.default_rng(1)
    energy = np.geomspace(0.2, 10, 20)
    background = 20 / energy
    costs, start, limits = [], {"opacity": 0.8}, {}
    for k, amplitude in enumerate(np.geomspace(4, 400, size)):
        model = absorbed(rng.uniform(0.1, 1))
        counts = rng.poisson(model(energy, amplitude, rng.uniform(1, 1.6), 0.1, 1) + background)
        names = [f"amplitude{k}", f"alpha{k}", f"beta{k}"]
        costs.append(
            gl.CStat(counts, energy, model, background=background, name=[*names, "opacity"])
        )
        start |= zip(names, (1.5 * amplitude, 1.3, 0.2), strict=True)
        limits[names[0]] = (0, None)
    return sum(costs), start, limits


def bench_shared_parameter():
    cost, start, limits = absorbed_sources(15)

    def ours():
        return our_ends(gl.fit(cost, start, limits=limits), "opacity")

    def theirs():
        return minos_ends(migrad(cost, start, limits), "opacity")

    assert_same_ends(ours(), theirs())
    task = "Fit and interval, 15 spectra with 3 parameters each and one shared, some faint"
    yield race(task, "MIGRAD and MINOS", ours, theirs, 20, rounds=1)


def lines(x, level, *values):
    """Each line has a height, a mean and a width."""
    triples = zip(values[::3], values[1::3], values[2::3], strict=True)
    return level + sum(height * bump(x, mean, width) for height, mean, width in triples)


def bench_ten_lines():
    rng = np.random.default_rng(1)
    x = np.linspace(0, 100, 500)
    truth, start = {"level": 20}, {"level": 15}
    for k, mean in enumerate(np.linspace(5, 95, 10)):
        names = f"height{k}", f"mean{k}", f"width{k}"
        truth |= zip(names, (rng.uniform(30, 100), mean, rng.uniform(0.6, 1.2)), strict=True)
        start |= zip(names, (50, mean + rng.uniform(-0.5, 0.5), 1), strict=True)
    model = with_signature(partial(lines), ["x", *truth])
    cost = gl.CStat(rng.poisson(lines(x, *truth.values())), x, model)

    def ours():
        return gl.fit(cost, start).fval

    def theirs():
        return migrad(cost, start).hesse().fval

    assert abs(ours() - theirs()) < 0.01
    task = "Fit of ten Gaussian lines, 31 parameters"
    yield race(task, "MIGRAD and HESSE", ours, theirs, 0.5, rounds=2)


def fit_of_runs(size, off_counts):
    """A call that builds and fits ON/OFF runs, with about so many OFF counts in the middle bin."""
    rng = np.random.default_rng(1)
    energy = np.geomspace(0.3, 30, 20)
    background = off_counts * spectrum(energy / 3, 1, 0.8)
    on = rng.poisson(spectrum(energy, 1, 1.4) + 0.2 * background, (size, energy.size))
    off = rng.poisson(background, on.shape)

    def run(k):
        efficiency = gl.Normal(1, 0.1, name=f"run{k}")
        return gl.OnOff(on[k], off[k], 0.2, energy, spectrum, efficiency=efficiency)

    return lambda: gl.fit(sum(map(run, range(size))), START)


def assert_finds_the_source(fit):
    for name, truth in (("amplitude", 1), ("index", 1.4)):
        assert abs(fit.values[name] - truth) < 4 * fit.errors[name]


def bench_sparse_runs():
    # The data differ, so the same answer is the true source.
    sparse, dense = fit_of_runs(80, 0.5), fit_of_runs(80, 20)
    few, many = fit_of_runs(40, 0.5), fit_of_runs(160, 0.5)
    for fit in (sparse, dense, few, many):
        assert_finds_the_source(fit())
    task = "Fit of 80 sparse ON/OFF runs with a nuisance each"
    yield race(task, "the same with dense OFF counts", sparse, dense, 0.33, rounds=1)
    long, short = best_times(many, few, rounds=1)
    growth = f"{long / short:.1f} times as long"
    yield Row(
        "The same with 160 runs", "40 runs", duration(long), duration(short), growth, "linear"
    )


def faint_peak(x, signal, background, rate):
    falling = rate * np.exp(-rate * x) / -np.expm1(-2 * rate)
    return signal * bump(x, 1, 0.1) / np.sqrt(0.02 * np.pi) + background * falling


def bench_default_limit():
    events = -np.log1p(np.random.default_rng(1).random(20_000) * np.expm1(-2))
    start = {"signal": 10, "background": events.size, "rate": 1}
    fit = gl.fit(gl.Unbinned(events, faint_peak, (0, 2)), start, limits={"signal": (0, None)})
    ours = partial(gl.upper_limit, fit, "signal")
    theirs = partial(gl.upper_limit, fit, "signal", method="bounded")
    # The default adds 2/3 of a count, which is little among so many.
    np.testing.assert_allclose(ours().value, theirs().value, rtol=0.03)
    yield race("Default limit on 20,000 events", '`method="bounded"`', ours, theirs, 0.4, rounds=2)


def bench_chi2_in_minuit():
    x = np.geomspace(0.3, 30, 50)
    error = 0.1 * spectrum(x, 15, 1.4)
    y = np.random.default_rng(1).normal(spectrum(x, 15, 1.4), error)
    ours, theirs = (
        partial(migrad, cost(x, y, error, spectrum), START) for cost in (gl.Chi2, LeastSquares)
    )
    assert abs(ours().fval - theirs().fval) < 1e-3
    yield race("`Chi2` in a plain Minuit, 50 points", "`LeastSquares`", ours, theirs, 0.9, rounds=9)


class ExpensiveCutoff:
    """A model that takes one set of parameters at a time, as a simulation does."""

    calls = 0

    def __call__(self, energy, amplitude, index, cutoff):
        amplitude, index, cutoff = float(amplitude), float(index), float(cutoff)
        self.calls += 1
        return amplitude * energy**-index * np.exp(-cutoff * energy)


def bench_calls_without_search():
    model = ExpensiveCutoff()
    energy = np.geomspace(0.3, 30, 20)
    counts = np.random.default_rng(1).poisson(model(energy, 200, 1.2, 0.1) + 5)
    start = {"amplitude": 100, "index": 1, "cutoff": 0.05}

    def counted(minimise):
        model.calls = 0
        return minimise(gl.CStat(counts, energy, model, background=5)).fval, model.calls

    fval, ours = counted(lambda cost: gl.fit(cost, start, search=False))
    their_fval, theirs = counted(lambda cost: migrad(cost, start).hesse())
    assert abs(fval - their_fval) < 0.01
    task = "Calls of a model that does not broadcast, in a fit with `search=False`"
    result = f"{ours / theirs:.2f} times as many"
    yield Row(task, "MIGRAD and HESSE", str(ours), str(theirs), result, "at most 1")
