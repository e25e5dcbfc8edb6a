"""Bands and integral fluxes, against a dense scan of amplitude and index."""

import numpy as np
import pytest
from pytest import approx

import gammalike as gl

POWER_LAW = gl.spectra.power_law
RESPONSE = gl.Response(np.geomspace(0.3, 30, 13), 1e13)
BACKGROUND = -26 * np.diff(RESPONSE.edges**-1.7)


def observed(amplitude, seed):
    counts = np.random.default_rng(seed).poisson(
        RESPONSE.fold(POWER_LAW, amplitude, 2.3) + BACKGROUND
    )
    cost = gl.CStat(counts, RESPONSE, POWER_LAW, background=BACKGROUND)
    return gl.fit(cost, {"amplitude": 1e-12, "index": 2}, limits={"index": (0.5, 5)})


def scanned(fit):
    """Amplitudes and indices on a grid about a fit, and the rise of the cost at each."""
    ends = gl.interval(fit, "index", sigma=2.5)
    indices = np.linspace(ends.lower, ends.upper, 200)
    shapes = np.array([RESPONSE.fold(POWER_LAW, 1, index) for index in indices])
    counts = fit.cost.counts
    signals = counts.sum() - BACKGROUND.sum() + np.sqrt(counts.sum()) * np.linspace(-4, 4, 800)
    amplitudes = np.r_[0, np.geomspace(0.01, 30, 700), signals.clip(0)][:, None] / shapes.sum(
        axis=1
    )
    rises = gl.cstat(counts, amplitudes[..., None] * shapes + BACKGROUND).sum(axis=-1) - fit.fval
    return amplitudes, indices, rises


@pytest.mark.parametrize(
    ("amplitude", "seed"), [(2e-11, 1), (1e-12, 1), (1e-12, 2), (0, 1), (0, 2), (0, 3)]
)
@pytest.mark.slow
def test_the_ends_are_those_of_the_profile(amplitude, seed):
    fit = observed(amplitude, seed)
    amplitudes, indices, rises = scanned(fit)
    band = gl.flux_band(fit, np.geomspace(0.1, 100, 40))
    allowed = (amplitudes * band.energy[:, None, None] ** -indices)[:, rises < 1]
    slack = 0.03 * (band.upper - band.lower)
    assert np.all(np.abs(band.lower - allowed.min(axis=1)) < slack)
    assert np.all(np.abs(band.upper - allowed.max(axis=1)) < slack)

    total = gl.integral_flux(fit, 1, 20, method="bounded")
    integrals = amplitudes * np.array(
        [gl.Response([1, 20]).fold(POWER_LAW, 1, g)[0] for g in indices]
    )
    expected = (
        integrals[rises < 1].min(),
        integrals[rises < 1].max(),
        integrals[rises < 2.7055].max(),
    )
    assert (total.lower, total.upper, total.limit) == approx(expected, abs=0.01 * total.upper)


def test_an_error_is_given_only_where_it_describes_the_interval():
    bright, weak = (gl.flux_band(observed(a, 1), [0.5, 30]) for a in (2e-11, 1e-12))
    assert bright.error == approx((bright.upper - bright.lower) / 2, rel=0.05, abs=0)
    assert np.isnan(weak.error[1]) and "error is NaN" in repr(weak)


def test_a_non_detection_has_the_limit_of_its_amplitude():
    cost = gl.CStat(np.floor(0.8 * BACKGROUND), RESPONSE, POWER_LAW, background=BACKGROUND)
    fit = gl.fit(cost, {"amplitude": 1e-12}, fixed={"index": 2.5})
    limit = gl.upper_limit(fit, "amplitude")
    for found, factor in ((gl.integral_flux(fit, 1), 1 / 1.5), (gl.energy_flux(fit, 1), 2)):
        assert (found.value, found.lower) == (0, 0) and np.isnan(found.error)
        expected = factor * limit.value, factor * limit.profile
        assert (found.limit, found.profile_limit) == approx(expected, rel=1e-3, abs=0)
    gl.plot.spectrum(fit)


def rising(energy, amplitude, slope):
    return amplitude * energy**slope


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("model", "name", "sign"), [(POWER_LAW, "index", 1), (rising, "slope", -1)]
)
def test_a_non_detection_with_a_free_index_has_a_band_and_a_limit(seed, model, name, sign):
    counts = np.random.default_rng(seed).poisson(BACKGROUND)
    runs = [gl.CStat(counts, RESPONSE, model, background=BACKGROUND) for _ in range(1 + seed % 2)]
    fit = gl.fit(sum(runs), {"amplitude": 1e-12, name: 2.0 * sign})
    band, total = gl.flux_band(fit, [3.0]), gl.integral_flux(fit, 1, 10, method="bounded")

    indices = np.linspace(0, 6, 120)
    shapes = np.array([RESPONSE.fold(POWER_LAW, 1, index) for index in indices])
    amplitudes = np.r_[0, np.geomspace(0.1, 100, 1000)][:, None] / shapes.sum(axis=1)
    costs = len(runs) * gl.cstat(counts, amplitudes[..., None] * shapes + BACKGROUND).sum(axis=-1)
    rises = costs - costs.min()
    integrals = amplitudes * (1 - 10 ** (1 - indices)) / (indices - 1)
    assert band.upper[0] == approx((amplitudes * 3**-indices)[rises < 1].max(), rel=0.02, abs=0)
    assert total.limit == approx(integrals[rises < 2.7055].max(), rel=0.02, abs=0)
    assert f"{name} was kept between" in repr(total)


def test_a_non_detection_with_a_free_cutoff_says_what_to_do():
    model = gl.spectra.cutoff_power_law
    cost = gl.CStat(np.floor(0.8 * BACKGROUND), RESPONSE, model, background=BACKGROUND)
    fit = gl.fit(cost, {"amplitude": 1e-12, "lambda_": 0.1}, fixed={"index": 2.5})
    found = gl.integral_flux(fit, 1, 10)
    assert np.isnan(found.limit) and "fix lambda_" in repr(found)


def test_a_band_from_samples():
    fit = observed(2e-11, 1)
    samples = np.random.default_rng(1).multivariate_normal(
        [0, 0], fit.covariance.correlation(), 4000
    )
    sampled = gl.flux_band(fit, [0.5, 5], samples=fit.values + fit.errors * samples)
    band = gl.flux_band(fit, [0.5, 5])
    assert np.all(np.abs(sampled.upper - band.upper) < 0.15 * band.error)


def test_an_integral_that_may_diverge_has_a_lower_end_alone():
    response = gl.Response([1, 2, 4, 8, 16], 1e13)
    counts = np.array([30, 15, 8, 2])
    fit = gl.fit(gl.CStat(counts, response, POWER_LAW), {"amplitude": 1e-11, "index": 2})
    assert 2 < fit.values["index"] < 2 + fit.errors["index"]
    found = gl.energy_flux(fit, 1)
    assert found.upper == found.limit == np.inf

    indices = np.linspace(2.01, 3, 1000)
    means = [response.fold(POWER_LAW, found.lower * (index - 2), index) for index in indices]
    assert gl.cstat(counts, means).sum(axis=1).min() - fit.fval == approx(1, abs=0.01)
