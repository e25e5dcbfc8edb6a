"""No result depends on how a problem is written."""

from functools import cache
from itertools import permutations

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx

import gammalike as gl

DAYS = np.linspace(0, 40, 120)


def outburst(time, quiet, height, peak, width):
    return quiet + height / np.cosh(np.clip((time - peak) / width, -50, 50))


COUNTS = np.random.default_rng(41).poisson(outburst(DAYS, 12, 14, 29, 0.7))
START = {"quiet": 12, "height": 5, "peak": 9, "width": 0.7}


def analysed(model=outburst, origin=0.0, unit=1.0, scale=1.0, cost=None):
    """Results for an outburst far from its start, in days since 0 and counts."""
    cost = cost or gl.CStat(COUNTS, origin + unit * DAYS, model)
    start = {"quiet": 12, "height": 5 * scale, "peak": origin + 9 * unit}
    fit = gl.fit(cost, start, limits={"height": (0, None)}, fixed={"width": 0.7 * unit})
    ends = gl.interval(fit, "peak")
    assert fit.signals == ("height",)
    return {
        "fval": fit.fval,
        "height": fit.values["height"] / scale,
        "height error": fit.errors["height"] / scale,
        "height limit": gl.upper_limit(fit, "height").value / scale,
        "peak": (fit.values["peak"] - origin) / unit,
        "peak error": fit.errors["peak"] / unit,
        "peak interval": (ends.upper - ends.lower) / unit,
    }


@cache
def plain():
    return analysed()


def assert_unchanged(found, rel=1e-3):
    assert found == approx(plain(), rel=rel)
    assert [found["fval"], found["peak"]] == approx([plain()["fval"], plain()["peak"]], abs=5e-3)


def test_the_plain_form_finds_the_lowest_of_a_grid():
    cost = gl.CStat(COUNTS, DAYS, outburst)
    peaks = np.linspace(0, 40, 401)
    rates = outburst(DAYS, 12, np.arange(1, 25)[:, None, None], peaks[:, None], 0.7)
    grid = np.sum(rates - COUNTS * np.log(rates), axis=-1)
    row, column = np.unravel_index(grid.argmin(), grid.shape)
    assert plain()["peak"] == approx(peaks[column], abs=0.1)
    assert plain()["fval"] <= cost(12, row + 1, peaks[column], 0.7)


@pytest.mark.parametrize(
    ("origin", "unit"),
    [(58_849, 1), (2_459_000.5, 1), (-29, 1), (6e8, 86_400), (0, 1e-9), (2020, 1 / 365.25)],
    ids=["MJD", "JD", "peak at zero", "mission seconds", "tiny unit", "years"],
)
def test_the_origin_and_unit_of_an_axis(origin, unit):
    assert_unchanged(analysed(origin=origin, unit=unit))


@pytest.mark.parametrize("scale", [1e-25, 1e30])
def test_the_scale_of_an_amplitude(scale):
    def scaled(time, quiet, height, peak, width):
        return outburst(time, quiet, height / scale, peak, width)

    assert_unchanged(analysed(scaled, scale=scale))


@pytest.mark.parametrize("order", list(permutations(START))[5::6], ids="-".join)
def test_the_order_of_parameters(order):
    def shuffled(time, a, b, c, d):
        return outburst(time, **dict(zip(order, (a, b, c, d), strict=True)))

    assert_unchanged(analysed(cost=gl.CStat(COUNTS, DAYS, shuffled, name=order)))


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_terms(order):
    halves = [gl.CStat(COUNTS[at], DAYS[at], outburst) for at in (DAYS < 20, DAYS >= 20)]
    first, second = halves[::order]
    assert_unchanged(analysed(cost=first + second))


def test_a_model_in_single_precision():
    def single(time, quiet, height, peak, width):
        return outburst(*(np.asarray(a, np.float32) for a in (time, quiet, height, peak, width)))

    assert_unchanged(analysed(single), rel=0.01)


def test_events_in_single_precision():
    def density(t, lifetime):
        return np.exp(-np.asarray(t, np.float32) / np.asarray(lifetime, np.float32))

    times = np.random.default_rng(42).exponential(1.5, 30_000)
    fit = gl.fit(gl.Unbinned(times, density, (0, 60), extended=False), {"lifetime": 3})
    error = times.mean() / np.sqrt(len(times))
    assert fit.values["lifetime"] == approx(times.mean(), abs=0.05 * error)
    assert fit.errors["lifetime"] == approx(error, rel=0.02)


def test_a_model_that_reuses_its_output_array():
    buffers = {}

    def reusing(time, quiet, height, peak, width):
        rates = outburst(time, quiet, height, peak, width)
        buffer = buffers.setdefault(rates.shape, np.empty(rates.shape))
        buffer[...] = rates
        return buffer

    assert_unchanged(analysed(reusing))
    fits = [
        gl.fit(gl.CStat(COUNTS, DAYS, f), START | {"peak": 29}, fixed={"width": 0.7})
        for f in (outburst, reusing)
    ]
    fresh, reused = (gl.toys.null_distribution(f, {"height": 12}, n=50, rng=43).ts for f in fits)
    assert reused == approx(fresh, abs=0.01)


@pytest.mark.parametrize("reference", [1e-7, 1, 1e6])
def test_the_reference_energy_of_a_curved_spectrum(reference):
    def curved(energy, norm, index, curvature):
        logarithm = np.log(energy / reference)
        return norm * np.exp(-index * logarithm - curvature * logarithm**2)

    # The logarithm of the model is a polynomial, whose information matrix is known.
    energy, shift = np.geomspace(0.2, 20, 14), np.log(reference)
    powers = np.log(energy)[:, None] ** np.arange(3)
    counts = np.exp(powers @ [6, -1.4, -0.06])
    error = np.sqrt(np.linalg.inv(powers.T * counts @ powers)[2, 2])
    start = {"norm": 300 * np.exp(-1.2 * shift), "index": 1.2, "curvature": 0}
    fit = gl.fit(gl.CStat(counts, energy, curved), start)
    assert fit.values["curvature"] == approx(0.06, abs=0.01 * error)
    assert fit.errors["curvature"] == approx(error, rel=0.01)


@pytest.mark.parametrize("amplitude", [0.3, 6], ids=["faint", "bright"])
def test_the_energy_unit_of_a_flux(amplitude):
    def power_law(energy, amplitude, index):
        return amplitude * energy**-index

    edges = np.geomspace(0.5, 50, 9)
    background = 20 / np.sqrt(edges[1:])
    counts = np.round(background + 8 * amplitude * -np.diff(edges**-1.3))
    found = []
    for unit, k in ("TeV", 1), ("MeV", 1e6):
        response = gl.Response(k * edges, exposure=4e12)
        spectrum = gl.Spectrum(counts, response, background=background, energy_unit=unit)
        start = {"amplitude": 1e-12 * k, "index": 2}
        fit = gl.fit(spectrum.cost(power_law), start, limits={"index": (1.5, 3.5)})
        flux = gl.integral_flux(fit, k, 30 * k)
        found.append([flux.value, flux.upper, flux.limit])
    assert found[1] == approx(found[0], rel=0.01, abs=0)


@pytest.mark.parametrize("start", [-25, -4, 6])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_logarithm_may_start_decades_off(sign, start):
    x = np.linspace(0, 1, 40)
    shape = np.exp(-0.5 * ((x - 0.3) / 0.05) ** 2)
    cost = gl.CStat(50 * shape + 12, shape, lambda shape, a, b: 10 ** (sign * a) * shape + b)
    fit = gl.fit(cost, {"a": sign * start, "b": 5})
    assert list(fit.values) == approx([sign * np.log10(50), 12], rel=1e-4)


def test_a_model_that_mixes_rows_is_noticed_from_a_start_without_signal():
    def model(x, level, total, mean):
        shape = np.exp(-0.5 * (x - mean) ** 2)
        return level + total * shape / shape.sum()

    x = np.linspace(0, 20, 50)
    cost = gl.CStat(model(x, 2e4, 4000, 8), x, model)
    fit = gl.fit(cost, {"level": 2e4, "total": 0, "mean": 7.5})
    minuit = Minuit(cost, 2e4, 4000, 8).migrad().hesse()
    assert list(fit.errors) == approx(list(minuit.errors), rel=0.02)
