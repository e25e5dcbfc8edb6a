"""Flux points, their limits and their likelihood curves."""

import numpy as np
import pytest
from astropy import units as u
from iminuit.cost import NormalConstraint

import gammalike as gl
from tests.astro.asimov import POWER_LAW, START, asimov_fit
from tests.support import case, crab, crab_like


def test_crab_points_match_the_references():
    reference = case("crab_hess_flux_points")
    fit = gl.fit(crab("crab_hess", POWER_LAW), START)
    points = gl.flux_points(fit, reference["settings"]["energy_edges_tev"], method="bounded")

    own = reference["own"]["points"]
    unit = points.flux / points.norm
    found = {
        "norm": points.norm,
        "ts": points.ts,
        "norm_errp": points.flux_errp / unit,
        "norm_errn": points.flux_errn / unit,
        "norm_ul95_one_sided": points.flux_limit / unit,
    }
    for key, values in found.items():
        np.testing.assert_allclose(values, [p[key] or p["norm"] for p in own], rtol=1e-3)
    np.testing.assert_allclose(points.flux, reference["gammapy"]["dnde"], rtol=1e-3)
    assert points.is_limit.tolist() == [False] * 7 + [True]


def test_points_of_three_instruments_follow_their_joint_fit():
    fit = gl.fit(
        crab("crab_joint", gl.spectra.log_parabola), {"amplitude": 4e-11, "alpha": 2.4, "beta": 0.1}
    )
    points = gl.flux_points(fit, np.geomspace(0.03, 30, 10))
    assert np.all(
        np.abs(points.flux - gl.flux_band(fit, points.energy).flux) < 3.5 * points.flux_errp
    )


def test_one_channel_is_a_counting_experiment():
    on = [60, 25, 1]
    off = [40, 20, 10]
    response = gl.Response([1, 2, 4, 8], 1e13)
    fit = gl.fit(
        gl.OnOff(on, off, 0.2, response, POWER_LAW) + NormalConstraint("index", 2, 1), START
    )
    points = gl.flux_points(fit, [1000, 2000, 4000, 8000] * u.GeV, cl=0.99)
    per_flux = response.fold(POWER_LAW, *fit.values) / POWER_LAW(points.energy, *fit.values)
    counts = gl.Counting(on, off, 0.2, efficiency=per_flux)
    np.testing.assert_allclose(points.ts, counts.significance().clip(0) ** 2, atol=1e-4)
    np.testing.assert_allclose(points.flux_limit, counts.upper_limit(0.99).value, rtol=1e-4)
    np.testing.assert_allclose(points.flux + points.flux_errp, counts.interval().upper, rtol=1e-4)
    assert list(points.to_pandas()) == points.to_astropy().colnames == list(points.to_dict())


def test_likelihood_curves_give_the_fit_back():
    fit = asimov_fit()
    again = gl.fit(gl.flux_points(fit, np.geomspace(0.7, 28, 9)).cost(POWER_LAW), fit.values)
    np.testing.assert_allclose(again.values, fit.values, rtol=1e-3)
    np.testing.assert_allclose(again.errors, fit.errors, rtol=0.03)


def test_all_points_are_limits_without_a_signal():
    response, background = crab_like()
    cost = gl.CStat(0.8 * background, response, POWER_LAW, background=background)
    points = gl.flux_points(gl.fit(cost, START, fixed={"index": 2.6}), [0.7, 3, 28])
    assert points.is_limit.all() and np.all(points.flux_limit > 0) and not points.flux.any()


@pytest.mark.slow
def test_points_are_unbiased_with_sparse_off_counts():
    response, background = crab_like(64)
    signal = response.fold(POWER_LAW, 5e-12, 2.6)
    rng = np.random.default_rng(1)
    fluxes = []
    for _ in range(60):
        cost = gl.OnOff(
            rng.poisson(signal + background), rng.poisson(background), 1, response, POWER_LAW
        )
        points = gl.flux_points(gl.fit(cost, START, fixed={"index": 2.6}), [0.7, 2.5, 28])
        fluxes.append(points.flux / POWER_LAW(points.energy, 5e-12, 2.6))
    assert np.all(np.abs(np.mean(fluxes, 0) - 1) < 3 * np.std(fluxes, 0) / 60**0.5)


def test_bad_bands_are_refused_with_the_reason():
    with pytest.raises(ValueError, match="from 30 to 50, where there is no channel"):
        gl.flux_points(asimov_fit(), [30, 50])
    with pytest.raises(ValueError, match="edges must be increasing"):
        gl.flux_points(asimov_fit(), [3, 1])
    with pytest.raises(TypeError, match="Chi2 cannot be cut"):
        gl.flux_points(gl.fit(gl.Chi2([1, 2], [1, 2], 1, POWER_LAW), START), [1, 2])


def test_points_keep_a_further_constraint_on_the_background():
    background = np.array([20000, 7000, 2500, 900.0])
    response = gl.Response([1, 2, 4, 8, 16], 1e13)
    wide = gl.Normal(1, 0.3)
    cost = gl.OnOff(
        1.03 * background, 5 * background, 0.2, response, POWER_LAW, background_scale=wide
    )
    cost += NormalConstraint("background_scale", 1, 0.01)
    fit = gl.fit(cost, {"amplitude": 1e-11}, fixed={"index": 2.5})
    ts = gl.wilks(fit, {"amplitude": 0}).ts
    assert gl.flux_points(fit, [1, 16]).ts[0] == pytest.approx(ts, rel=1e-4)


def test_the_centre_of_a_wide_band_does_not_rest_on_a_vague_curvature():
    response = gl.Response(np.geomspace(0.3, 100, 19), 1e13)
    model, truth = gl.spectra.log_parabola, {"amplitude": 8e-13, "alpha": 2.3, "beta": 0.1}
    background = -5 * np.diff(response.edges**-1.7)
    rng = np.random.default_rng(1)
    for _ in range(25):
        counts = rng.poisson(response.fold(model, *truth.values()) + background)
        fit = gl.fit(gl.CStat(counts, response, model, background=background), truth)
        points = gl.flux_points(fit, [0.3, 100])
        assert points.flux_limit[0] > 0.6 * model(points.energy[0], *truth.values())


def test_the_bounds_of_a_nuisance_hold_in_a_band():
    response, scale = gl.Response([1, 2, 4], exposure=1e13), gl.Normal(1, 0.3)
    cost = gl.OnOff(
        [260, 125], [1000, 500], 0.2, response, gl.spectra.power_law, background_scale=scale
    )
    limits = {"background_scale": (0.99, 1.01)}
    fit = gl.fit(cost, {"amplitude": 1e-11}, fixed={"index": 2}, limits=limits)
    expected = gl.wilks(fit, {"amplitude": 0}).ts
    assert gl.flux_points(fit, [1, 4]).ts == pytest.approx([expected], rel=1e-3)
