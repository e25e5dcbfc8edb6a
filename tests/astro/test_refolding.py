"""Fits to the likelihoods of flux points, with few counts."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gammalike as gl
from gammalike.astro.spectral.refolding import without_off_bias

POWER_LAW = gl.spectra.power_law
RESPONSE = gl.Response([1, 2, 4, 8, 16], 1e13)


def fitted(cost):
    return gl.fit(cost, {"amplitude": 1e-12}, fixed={"index": 2})


@pytest.mark.parametrize(
    "cost",
    [
        gl.CStat([0, 0, 0, 0], RESPONSE, POWER_LAW, background=0.01),
        gl.CStat([3, 1, 0, 1], RESPONSE, POWER_LAW, background=0.1),
        gl.OnOff([3, 1, 0, 0], [10, 5, 3, 3], 0.2, RESPONSE, POWER_LAW),
        gl.PGStat([13, 4, 2, 0], [4, 2, 1, 1], 1.0, RESPONSE, POWER_LAW, min_off=0),
    ],
)
@pytest.mark.parametrize("limit", [gl.upper_limit, gl.lower_limit])
def test_limits_are_corrected_like_those_of_the_counts(cost, limit):
    fit = fitted(cost)
    again = fitted(gl.flux_points(fit, [1, 4, 16]).cost(POWER_LAW))
    expected = limit(fit, "amplitude").value
    assert limit(again, "amplitude").value == approx(expected, rel=0.03, abs=0)


def test_points_beside_counts_have_no_part_in_new_bands():
    counts = gl.CStat([30, 12, 5, 3], RESPONSE, POWER_LAW, background=1.0)
    points = gl.flux_points(fitted(counts), [1, 4, 16])
    joint = fitted(counts + points.cost(POWER_LAW))
    assert gl.flux_points(joint, [1, 4, 16]).ts == approx(points.ts)


@pytest.mark.parametrize("alpha", [0.3, 1, 3])
@pytest.mark.parametrize("signal", [0.1, 0.4, 1.2, 2.9])
def test_the_slope_without_off_counts_averages_zero(signal, alpha):
    counts = np.arange(40)
    ends = signal * np.array([0.999, 1.001])
    plain = gl.wstat(counts[:, None], 0, alpha, ends)
    mended = plain + [without_off_bias(n, alpha, ends) for n in counts]
    slope = stats.poisson.pmf(counts, signal) @ np.diff(mended) / np.diff(ends)
    assert slope == approx(0, abs=0.03)  # that of WSTAT alone is up to 1.7


def test_bands_too_narrow_for_off_counts_do_not_soften_the_spectrum():
    rng = np.random.default_rng(1)
    response = gl.Response(np.geomspace(1, 100, 13), 1e13)
    signal = response.fold(POWER_LAW, 8e-12, 2.3)
    background = -20 * np.diff(response.edges**-1.7)

    def shift():
        n_on, n_off = rng.poisson([signal + background, background])
        cost = gl.OnOff(n_on, n_off, 1.0, response, POWER_LAW)
        fit = gl.fit(cost, {"amplitude": 1e-11, "index": 2})
        again = gl.fit(gl.flux_points(fit, response.edges).cost(POWER_LAW), fit.values.to_dict())
        return (again.values["index"] - fit.values["index"]) / fit.errors["index"]

    assert abs(np.mean([shift() for _ in range(15)])) < 0.3
