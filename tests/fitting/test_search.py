"""Other minima. tests/differential checks many more against a multi-start minimiser."""

from typing import Annotated

import numpy as np
import pytest
from pytest import approx

import gammalike as gl

ENERGY = np.geomspace(1, 10, 100)
BACKGROUND = 300 * ENERGY**-2


def line(energy, height: Annotated[float, 0:], mean):
    return height * np.exp(-0.5 * (np.log(energy / mean) / 0.03) ** 2)


def spectrum(counts):
    return gl.CStat(counts, ENERGY, line, background=BACKGROUND)


@pytest.mark.parametrize("limits", [{"mean": (1, 10)}, None])
@pytest.mark.parametrize("seed", range(5))
def test_a_line_is_found_anywhere(seed, limits):
    counts = np.random.default_rng(seed).poisson(BACKGROUND + line(ENERGY, 30, 5))
    fit = gl.fit(spectrum(counts), {"height": 10, "mean": 2}, limits=limits)
    assert fit.values["mean"] == approx(5, abs=0.2)


def test_a_plain_function_is_searched_between_its_limits():
    def wavy(x):
        return 0.3 * (x - 7) ** 2 + 5 * np.cos(4 * x)

    grid = np.linspace(0, 10, 100_001)
    fit = gl.fit(wavy, {"x": 1}, limits={"x": (0, 10)})
    assert fit.fval == approx(wavy(grid).min(), abs=1e-5)


def test_two_lines_of_equal_strength():
    counts = BACKGROUND + line(ENERGY, 20, 4) + line(ENERGY, 12.6, 7)
    cost = spectrum(counts)
    fit = gl.fit(cost, {"height": 10, "mean": 4})
    weaker = gl.fit(cost, {"height": 10, "mean": 4}, fixed={"mean": 11 - round(fit.values[1])})
    sigma = np.sqrt(weaker.fval - fit.fval) + 1
    ends = gl.interval(fit, "mean", sigma=sigma)
    assert ends.has_other_pieces and ends.upper - ends.lower < 1
    assert "another minimum" in repr(ends)
    assert (
        gl.lower_limit(fit, "mean", sigma=sigma).value
        < 4
        < 7
        < gl.upper_limit(fit, "mean", sigma=sigma).value
    )
    assert gl.contour(fit, "height", "mean", sigma=sigma).has_other_pieces


def test_a_null_fit_moves_its_break():
    response = gl.Response(np.geomspace(0.3, 100, 26), 1e14)
    model = gl.spectra.broken_power_law
    cost = gl.CStat(response.fold(model, 3e-12, 1.6, 2.9, 2) + 2, response, model, background=2)
    start = {"amplitude": 1e-12, "index1": 2, "index2": 3, "e_break": 3}
    fit = gl.fit(cost, start)
    scan = [
        gl.fit(cost, start, fixed={"index1": 2.3, "e_break": place}).fval
        for place in np.geomspace(0.3, 100, 40)
    ]
    assert min(scan) - 0.5 < gl.wilks(fit, {"index1": 2.3}).ts + fit.fval <= min(scan) + 1e-3


def test_a_converged_minuit_keeps_its_minimum_unless_it_is_searched():
    from iminuit import Minuit

    cost = spectrum(BACKGROUND + line(ENERGY, 30, 5) + line(ENERGY, 20, 2))
    minuit = Minuit(cost, height=9, mean=2).migrad()
    assert gl.interval(minuit, "mean").best == approx(2, abs=0.01)
    ends = gl.interval(gl.fit(minuit, search=True), "mean")
    assert minuit.values["mean"] == approx(2, abs=0.1)
    assert ends.best == approx(5, abs=0.01) and "better minimum" in repr(ends)


@pytest.mark.parametrize("seed", range(2))
def test_a_frequency_among_hundreds_of_minima(seed):
    def wave(t, a, f, phase, b):
        return b * (1 + a * np.sin(2 * np.pi * (f * t + phase)))

    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 100, 80))
    cost = gl.CStat(rng.poisson(wave(t, 0.35, 0.731, 0.2, 20)), t, wave)
    start = {"a": 0.2, "f": 0.3, "phase": 0.5, "b": 20}
    fit = gl.fit(cost, start, limits={"f": (0.05, 4), "a": (0, 1)})
    assert fit.values["f"] == approx(0.731, abs=0.003)


def test_a_parameter_that_the_model_clips_is_brought_back():
    def nodes(x, a, b, c):
        return np.exp(np.interp(x, [0, 5, 10], np.log(np.clip([a, b, c], 1e-38, None))))

    x = np.linspace(0, 9, 19)
    cost = gl.CStat(
        100 * nodes(x, 1.5, 0.3, 0.002) + 1,
        x,
        lambda x, a, b, c: 100 * nodes(x, a, b, c),
        background=1,
    )
    assert list(gl.fit(cost, {"a": 1, "b": 1, "c": 1}).values) == approx([1.5, 0.3, 0.002], 1e-2)


def peak(x, signal, background, mean, width):
    return signal * np.exp(-0.5 * ((x - mean) / width) ** 2) / (2.5066283 * width) + background


def test_a_density_without_its_integral_takes_many_starts_in_one_call():
    dimensions = []

    def model(x, signal, background, mean, width):
        dimensions.append(np.ndim(mean))
        return peak(x, signal, background, mean, width)

    rng = np.random.default_rng(1)
    cost = gl.Unbinned(np.r_[rng.random(100), rng.normal(0.7, 0.03, 60)], model, (0, 1))
    fit = gl.fit(cost, {"signal": 10, "background": 100, "mean": 0.2, "width": 0.03})
    assert fit.values["mean"] == approx(0.7, abs=0.015)
    assert len(dimensions) < 2000 and 2 in dimensions


def test_a_narrow_dip_between_events_cannot_go_negative():
    events = np.random.default_rng(1).random(100)
    cost = gl.Unbinned(events, peak, (0, 1), integral=lambda s, b, mean, width: s + b)
    start = {"signal": -1e-4, "background": 100}
    fit = gl.fit(cost, start, fixed={"mean": 0.5, "width": 1e-4})
    assert peak(0.5, *fit.values) == approx(0, abs=0.1)


@pytest.mark.parametrize("pixels", [40, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("origin", [0, 83])
def test_a_source_is_found_in_a_map_without_bounds(pixels, origin):
    def source(at, level, height, x, y, width):
        return level + height * np.exp(-0.5 * ((at[0] - x) ** 2 + (at[1] - y) ** 2) / width**2)

    at = origin + 0.05 * np.mgrid[:pixels, :pixels].reshape(2, -1)
    truth = 3, 6, origin + 1.5, origin + 0.4, 0.08
    cost = gl.CStat(np.random.default_rng(0).poisson(source(at, *truth)), at, source)
    start = {"level": 3, "height": 1, "x": origin + 0.5, "y": origin + 1.5, "width": 0.1}
    assert gl.fit(cost, start, limits={"height": (0, None)}).fval < cost(*truth)
