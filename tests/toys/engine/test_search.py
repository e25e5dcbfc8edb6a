"""The searched TS against dense profile scans, which share only the kernels with it."""

import numpy as np
import pytest
from scipy import stats

import gammalike as gl
from tests.support import crab, crab_like
from tests.toys.cases import TOYS, X, assert_agree, falling, fitted


def bisect(slope, high):
    """Where a rising slope crosses 0 between 0 and ``high``, for all toys at once."""
    low = 0 * high
    for _ in range(22):
        middle = (low + high) / 2
        above = slope(middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return low


def best_amount(counts, signal, background):
    signal = signal / signal.sum()
    amount = bisect(
        lambda s: 1 - (counts / (background + s[:, None] * signal)) @ signal, counts.sum(1)
    )
    return gl.cstat(counts, background + amount[:, None] * signal).sum(1)


@pytest.mark.parametrize("mean", [17, 0.4, 0.1])
def test_free_index(mean):
    background = falling(mean)
    cost = gl.CStat(background, X, gl.spectra.power_law, background=background)
    fit = gl.fit(cost, {"amplitude": 1, "index": 2}, limits={"index": (0, 5)})
    sample, ts = fitted(fit, {"amplitude": 0})
    counts = sample.parts[0].term.data[0]
    scan = [best_amount(counts, X**-index, background) for index in np.linspace(0, 5, 101)]
    assert_agree(ts, gl.cstat(counts, background).sum(1) - np.min(scan, axis=0))


def best_share(counts, signal, background):
    """CSTAT with free amounts of two shapes; their sum is then the number of counts."""
    signal, background, total = signal / signal.sum(), background / background.sum(), counts.sum(1)
    gap = signal - background
    share = bisect(lambda s: -(counts / (background + s[:, None] * gap)) @ gap, 0 * total + 1)
    return gl.cstat(counts, total[:, None] * (background + share[:, None] * gap)).sum(1)


def line(x, norm, height, position):
    return norm * x**-1.5 + height * np.exp(-0.5 * (np.log(x / position) / 0.1) ** 2)


@pytest.mark.parametrize("mean", [17, 0.4, 0.1])
def test_free_line_position(mean):
    limits = {"norm": (0, None), "height": (0, None), "position": (1, 10)}
    start = {"norm": 1, "height": 1, "position": 3}
    sample, ts = fitted(
        gl.fit(gl.CStat(falling(mean), X, line), start, limits=limits), {"height": 0}
    )
    counts = sample.parts[0].term.data[0]
    scan = [best_share(counts, line(X, 0, 1, at), X**-1.5) for at in np.geomspace(1, 10, 400)]
    assert_agree(ts, best_share(counts, X**-1.5, X**-1.5) - np.min(scan, axis=0))


def best_onoff(on, off, alpha, signal):
    signal = signal / signal.sum()

    def cost(amount):
        return gl.wstat(on, off, alpha, amount[:, None] * signal).sum(1)

    return cost(bisect(lambda s: cost(s + 1e-5) - cost(s), on.sum(1)))


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.slow
def test_folded_onoff(real):
    if real:
        cost = crab("crab_hess", gl.spectra.power_law)
    else:
        response, background = crab_like()
        cost = gl.OnOff(background, background * 12, 1 / 12, response, gl.spectra.power_law)
    empty = gl.toys.simulate(cost, {"amplitude": 0, "index": 2}, rng=1)
    fit = gl.fit(empty, {"amplitude": 1e-12, "index": 2}, limits={"index": (1.5, 3.5)})
    sample, ts = fitted(fit, {"amplitude": 0}, TOYS // 2)
    term = sample.parts[0].term
    on, off = term.data
    scan = [
        best_onoff(on, off, *term.predict([1.0, i])) for i in np.linspace(1.5, 3.5, 61).tolist()
    ]
    assert_agree(
        ts, gl.wstat(on, off, term.predict([1.0, 2.0])[0], 0).sum(1) - np.min(scan, axis=0)
    )


def test_line_narrower_than_a_bin_in_a_response():
    response = gl.Response(np.linspace(1, 2, 11))

    def model(energy, amplitude, mean):
        return gl.spectra.gaussian_line(energy, amplitude, mean, 1e-5)

    cost = gl.CStat(np.full(10, 20), response, model, background=20)
    fit = gl.fit(cost, {"amplitude": 1, "mean": 1.55}, limits={"mean": (1.01, 1.99)})
    sample, ts = fitted(fit, {"amplitude": 0}, 6)
    single = gl.cstat(np.maximum(sample.parts[0].term.data[0], 20), 20).max(axis=1)
    assert np.all(ts > single - 0.01)


@pytest.mark.parametrize("deepest", [1, 10])
def test_a_dip_that_multiplies_the_level(deepest):
    x = np.linspace(0, 10, 60)

    def dip(x, level, depth, place):
        return level * (1 - depth * np.exp(-0.5 * ((x - place) / 0.2) ** 2))

    counts = np.round(dip(x, 30, 0.3, 4))
    cost = gl.CStat(counts, x, dip)
    limits = {"depth": (0, deepest), "place": (0, 10)}
    fit = gl.fit(cost, level=30, depth=0.3, place=4, limits=limits)
    found = gl.toys.null_distribution(fit, {"depth": 0}, n=500, rng=1).ts
    depths, places = np.linspace(0, 0.99, 100)[:, None, None], np.linspace(0, 10, 301)[:, None]
    shapes = dip(x, 1, depths, places).reshape(-1, 60)
    toys = np.random.default_rng(2).poisson(counts.mean(), (500, 60))
    scanned = 2 * (toys @ np.log(shapes / shapes.mean(axis=1, keepdims=True)).T).max(axis=1)
    assert stats.ks_2samp(found, scanned).pvalue > 0.01
