"""Features of many kinds are found from anywhere. The data are exact, so the minimum is 0."""

import numpy as np
import pytest
from iminuit.cost import ExtendedUnbinnedNLL
from pytest import approx
from scipy import stats

import gammalike as gl

ENERGY = np.linspace(1, 10, 90)
WITH_GAP = np.r_[np.linspace(1, 4, 40), np.linspace(7, 10, 40)]


def bump(x, mean, width):
    return np.exp(-0.5 * ((x - mean) / width) ** 2)


def line(x, c, a, place):
    return c + a * bump(x, place, 0.15)


def logarithmic_line(x, c, a, place):
    return c + 10**a * bump(x, place, 0.15)


def absorption_line(x, c, a, place):
    return c / x * np.exp(-a * bump(x, place, 0.1))


def absorption_edge(x, c, a, place):
    return c / x * np.exp(-a * (place / x) ** 3 / (1 + np.exp((place - x) / 0.05)))


def template(x, c, a, place):
    return c + a * np.interp(x / place, [0.8, 0.95, 1, 1.02], [0, 0.3, 1, 0])


def redshifted_line(x, c, a, place):
    return c + a * bump(x, 9.5 / (1 + place), 0.1)


def line_in_gev(x, c, a, place):
    return c / x + a * bump(np.log(x), np.log(place / 1e3), 0.04)


def flare(t, c, a, place):
    return c + a * bump(t - 58000, place, 1.5)


FEATURES = {
    # The model, its coordinate, the true c and a, and the range of the place.
    "line by a gap": (line, WITH_GAP, 20, 40, (1, 10)),
    "logarithmic line": (logarithmic_line, ENERGY, 20, 1.6, (1, 10)),
    "absorption line": (absorption_line, ENERGY, 1000, 0.6, (1, 10)),
    "absorption edge": (absorption_edge, ENERGY, 1000, 0.6, (1, 10)),
    "template": (template, ENERGY, 20, 40, (1, 10)),
    "redshift": (redshifted_line, ENERGY, 20, 40, (0, 5)),
    "GeV": (line_in_gev, ENERGY, 20, 40, (1e3, 1e4)),
    "days since an epoch": (flare, 58000 + np.arange(120.0), 20, 40, (0, 120)),
}


@pytest.mark.parametrize("is_limited", [False, True])
@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_is_found_from_any_start(name, is_limited):
    model, x, c, a, (low, high) = FEATURES[name]
    limits = {"place": (low, high)} if is_limited else None
    rng = np.random.default_rng(1)
    for share in np.arange(0.05, 1, 0.15):
        truth = low + rng.choice([0.1, 0.25, 0.8]) * (high - low)
        cost = gl.CStat(model(x, c, a, truth), x, model)
        start = {"c": 0.8 * c, "a": a / 2, "place": low + share * (high - low)}
        assert gl.fit(cost, start, limits=limits).fval < 1e-3


@pytest.mark.parametrize("limits", [None, {"x0": (-1, 1), "y0": (-1, 1)}])
def test_a_source_in_a_map(limits):
    def source(xy, c, a, x0, y0):
        return c + a * bump(xy[0], x0, 0.08) * bump(xy[1], y0, 0.08)

    pixels = np.array(np.meshgrid(*[np.linspace(-1, 1, 25)] * 2))
    rng = np.random.default_rng(1)
    for place in rng.uniform(-0.9, 0.9, (3, 2)):
        cost = gl.CStat(rng.poisson(source(pixels, 5, 25, *place)), pixels, source)
        fit = gl.fit(cost, {"c": 5, "a": 10, "x0": 0, "y0": 0}, limits=limits)
        assert [fit.values["x0"], fit.values["y0"]] == approx(place, abs=0.05)


def test_the_brighter_of_two_sources_between_the_limits():
    def source(xy, c, a, x0, y0):
        return c + a * bump(xy[0], x0, 0.08) * bump(xy[1], y0, 0.08)

    pixels = np.array(np.meshgrid(*[np.linspace(-1, 1, 25)] * 2))
    counts = source(pixels, 5, 40, -0.5, 0.5) + source(pixels, 0, 60, 0.63, -0.41)
    start = {"c": 5, "a": 10, "x0": -0.5, "y0": 0.5}
    fit = gl.fit(gl.CStat(counts, pixels, source), start, limits={"x0": (-1, 1), "y0": (-1, 1)})
    assert [fit.values["x0"], fit.values["y0"]] == approx([0.63, -0.41], abs=0.01)


def test_two_lines_that_start_in_each_others_place():
    def lines(x, c, a1, mean1, a2, mean2):
        return c + a1 * bump(x, mean1, 0.1) + a2 * bump(x, mean2, 0.2)

    cost = gl.CStat(lines(ENERGY, 20, 30, 3, 30, 8), ENERGY, lines)
    assert gl.fit(cost, {"c": 20, "a1": 10, "mean1": 7, "a2": 10, "mean2": 4}).fval < 1e-3


def test_a_line_in_iminuits_cost_beside_an_unlimited_background():
    def density(x, s, b, mean):
        return s + b, s * stats.norm.pdf(x, mean, 0.05) + b / 10

    rng = np.random.default_rng(1)
    cost = ExtendedUnbinnedNLL(np.r_[rng.uniform(0, 10, 200), rng.normal(8, 0.05, 30)], density)
    fit = gl.fit(cost, {"s": 10, "b": 200, "mean": 3}, limits={"s": (0, None)})
    assert fit.values["mean"] == approx(8, abs=0.05)


def test_both_roots_between_the_limits_are_allowed():
    cost = gl.Chi2([1.0], [4.0], 0.5, lambda x, p: x * (p - 1) ** 2)
    fit = gl.fit(cost, {"p": 1.5}, limits={"p": (-5, 5)})
    assert gl.interval(fit, "p").has_other_pieces
    assert gl.lower_limit(fit, "p").value == approx(1 - (4 + 0.5 * 1.644854) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("limits", [{}, {"a": (0, None), "phase": (0, 2 * np.pi)}])
def test_a_period_is_found_at_any_phase(limits):
    def wave(t, c, a, frequency, phase):
        return c + a * np.sin(2 * np.pi * frequency * t + phase)

    rng = np.random.default_rng(1)
    start = {"c": 25, "a": 3, "frequency": 0.5, "phase": 0}
    for _ in range(6):
        t = rng.uniform(0, 50, 60)
        truth = 30, 10, rng.uniform(0.1, 1), rng.uniform(0, 2 * np.pi)
        cost = gl.CStat(rng.poisson(wave(t, *truth)), t, wave)
        assert gl.fit(cost, start, limits={"frequency": (0.1, 1)} | limits).fval < cost(*truth)


@pytest.mark.parametrize("limits", [None, {"t0": (0, 100)}])
@pytest.mark.parametrize(
    "model",
    [lambda t, c, a, t0: np.where(t < t0, c, c + a), lambda t, c, a, t0: c + a * (abs(t - t0) < 3)],
    ids=["step", "box"],
)
def test_a_model_that_only_jumps(model, limits):
    t = np.linspace(0, 100, 120)
    rng = np.random.default_rng(1)
    for t0 in rng.uniform(10, 90, 5):
        cost = gl.CStat(rng.poisson(model(t, 20, 20, t0)), t, model)
        assert gl.fit(cost, {"c": 15, "a": 5, "t0": 50}, limits=limits).fval < cost(20, 20, t0)


def test_a_modulation_whose_first_descent_loses_it():
    def wave(t, level, depth, frequency, phase):
        return level * (1 + depth * np.cos(2 * np.pi * frequency * t + phase))

    rng = np.random.default_rng(2)
    limits = {"frequency": (0.3, 5), "depth": (0, 1), "level": (0, None)}
    for first in np.linspace(0.5, 4.9, 8):
        t = rng.uniform(0, 10, 80)
        truth = 8, 0.5, rng.uniform(1, 4), rng.uniform(0, 6)
        cost = gl.CStat(rng.poisson(wave(t, *truth)), t, wave)
        start = {"level": 4, "depth": 0.05, "frequency": first, "phase": 0}
        assert gl.fit(cost, start, limits=limits).fval < cost(*truth)


def test_the_profile_of_a_frequency_is_the_periodogram():
    def wave(t, c, a, frequency, phase):
        return c + a * np.sin(2 * np.pi * frequency * t + phase)

    rng = np.random.default_rng(4)
    t = np.sort(rng.uniform(0, 20, 50))
    y = rng.normal(wave(t, 30, 5, 0.37, 3), 4)
    start = {"c": 25, "a": 3, "frequency": 0.5, "phase": 0}
    fit = gl.fit(gl.Chi2(t, y, 4, wave), start, limits={"frequency": (0.1, 0.9)})
    frequencies = np.linspace(0.1, 0.9, 1500)[::50]
    angles = 2 * np.pi * np.outer(frequencies, t)
    squares = [np.linalg.lstsq(np.c_[np.ones(50), np.sin(a), np.cos(a)], y)[1][0] for a in angles]
    rises = gl.profile(fit, "frequency", values=frequencies).delta_ts
    assert rises == approx(np.array(squares) / 16 - fit.fval, abs=0.01)
