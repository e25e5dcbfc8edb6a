import numpy as np
import pytest
from astropy import units as u

import gammalike as gl
from tests.support import assert_uniform, case, real_table


@pytest.mark.parametrize("name", ["pks2155_flare", "crab_steady"])
def test_real_light_curves(name):
    data, own = real_table(case(name)["settings"]["file"]), case(name)["own"]
    found = gl.variability(data["n_on"], data["n_off"], data["alpha"], data["exposure_cm2_s"])
    keys = {
        "ts": "ts_constant_flux",
        "dof": "dof",
        "log_p": "ln_p",
        "flux": "constant_flux",
        "flux_error": "constant_flux_error",
        "excess_variance": "normalised_excess_variance",
        "fvar": "fvar",
        "fvar_error": "fvar_error",
    }
    for ours, theirs in keys.items():
        assert getattr(found, ours) == pytest.approx(own[theirs], rel=2e-4, abs=0)


@pytest.mark.parametrize(
    ("signal", "background", "alpha", "spread"),
    [(50, 20, 0.1, 0), (2, 1, 0.2, 0), (0.3, 0.3, 1, 0), (0, 1, 0.1, 0), (1, 3, 0.5, 1)],
)
@pytest.mark.slow
def test_variability_p_values_are_uniform(signal, background, alpha, spread):
    rng = np.random.default_rng(1)
    exposure = rng.uniform(0.5, 1.5, 40)
    means = background * exposure * np.exp(spread * rng.normal(size=40))
    counts = (
        (rng.poisson(signal * exposure + means), rng.poisson(means / alpha)) for _ in range(100)
    )
    assert_uniform([gl.variability(*c, alpha, exposure, n=200, rng=rng).p_value for c in counts])


def test_extrapolation_is_close_and_safe():
    counts = np.r_[np.tile([1, 0, 2, 1], 5), 10], np.tile([2, 3, 1], 7), 0.2, 1
    quick, long = (gl.variability(*counts, n=n, rng=1) for n in (500, 100_000))
    assert "extrapolated" in quick.method and long.method == "100000 toys"
    assert -0.4 < quick.significance - long.significance < 0.1


def test_quiet_points_have_a_negative_excess_variance():
    found = gl.variability(
        [50, 50, 999, 50], np.ma.array([20] * 4, mask=[0, 0, 1, 0]), 0.5, 1e8 * u.m**2 * u.s, rng=1
    )
    assert found.excess_variance == pytest.approx(-55 / 40**2) and found.fvar == 0
    assert (found.dof, found.flux) == (2, pytest.approx(4e-11, rel=1e-4))
    assert found.light_curve.time.tolist() == [0, 1, 3]


@pytest.mark.parametrize("unused", [0.1, 0, np.nan])
def test_a_bin_without_exposure_is_left_out(unused):
    alpha = [0.1, unused, 0.1, 0.1]
    found = gl.variability([8, 0, 41, 25], [30, 0, 28, 33], alpha, [4, 0, 5, 5], rng=1)
    without = gl.variability([8, 41, 25], [30, 28, 33], 0.1, [4, 5, 5], rng=1)
    assert (found.ts, found.dof, found.log_p) == (without.ts, 2, without.log_p)
    assert found.light_curve.time.tolist() == [0, 2, 3]
    assert "left out: [1]" in str(found)


def test_limits_are_those_of_counting():
    curve = gl.variability([0, 3, 9], [4, 0, 7], 0.2, [1, 2, 4], rng=1).light_curve
    limits = gl.Counting([0, 3, 9], [4, 0, 7], 0.2).upper_limit()
    np.testing.assert_allclose(curve.flux_limit * [1, 2, 4], limits.value)
    assert curve.method == limits.method


def test_no_counts_at_all():
    found = gl.variability([0, 0, 0], [0, 0, 0], 0.2, 1, rng=1)
    assert found.p_value == 1 and np.isnan(found.fvar) and found.light_curve.is_limit.all()


def test_flare_shape_with_onoff():
    def flare(x, base, height, peak, width):
        return x[1] * 1e-11 * (base + height * np.exp(-0.5 * ((x[0] - peak) / width) ** 2))

    x = np.array([53945 + np.linspace(0, 0.2, 40), np.full(40, 5e11)])
    cost = gl.OnOff(flare(x, 1, 9, 53945.12, 0.01) + 2, np.full(40, 20), 0.1, x, flare)
    fit = gl.fit(cost, {"base": 1, "height": 5, "peak": 53945.11, "width": 0.02})
    np.testing.assert_allclose(fit.values - [1, 9, 53945.12, 0.01], 0, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gl.variability([1, 2], [1, 2, 3], 1, 1), "n_off has shape"),
        (lambda: gl.variability([1, 2], [1, 2], 1, [1, -1]), r"exposure\[1\] is -1"),
        (lambda: gl.variability([1, 2], [1, 2], 1, [1, 0]), "at least 2 .* with exposure"),
        (lambda: gl.variability([1], [1], 1, 1), "at least 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_time_is_a_time_or_a_phase():
    u = pytest.importorskip("astropy.units")
    counts = [40, 45, 90], [100, 100, 100], 0.1, 1e12
    for unit in (u.day, u.deg, u.one):
        assert list(gl.variability(*counts, time=[1, 2, 3] * unit).light_curve.time) == [1, 2, 3]
    with pytest.raises(ValueError, match="time is in TeV, which does not convert to s"):
        gl.variability(*counts, time=[1, 2, 3] * u.TeV)
