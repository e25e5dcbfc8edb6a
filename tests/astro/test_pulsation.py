import numpy as np
import pytest
from astropy import units as u

import gammalike as gl
from tests.support import assert_uniform, case, real_table


def test_j0030():
    data = real_table("pint/j0030_phases.csv")
    for sample in case("j0030_periodicity")["peer"]["samples"]:
        phases, weights = data["phase"][: sample["n"]], data["weight"][: sample["n"]]
        found = gl.h_test(phases, weights)
        assert gl.h_test(phases).h == pytest.approx(sample["H"])
        assert (found.h, found.harmonics, found.asymptotic_log_p) == pytest.approx(
            (sample["H_weighted"], sample["best_m_weighted"], sample["ln_p_weighted"])
        )
        for m, z2 in sample["Z2_weighted"].items():
            assert gl.z2_test(phases, weights, harmonics=int(m)).z2 == pytest.approx(z2)


def peaks(phase, f1, mu1, sigma1, f2, mu2, sigma2, mu3, sigma3):
    parts = (f1, mu1, sigma1), (f2, mu2, sigma2), (1 - f1 - f2, mu3, sigma3)
    return sum(share * gl.wrapped_gaussian(phase, mean, sigma) for share, mean, sigma in parts)


@pytest.mark.slow
def test_j0030_template():
    data, reference = real_table("pint/j0030_phases.csv"), case("j0030_periodicity")["template_fit"]
    fit = gl.fit(
        gl.PulseTemplate(data["phase"], peaks, data["weight"]), reference["settings"]["start"]
    )
    own = reference["own"]
    assert fit.fval == pytest.approx(own["stat"], abs=2e-3)
    assert np.abs((fit.values - own["values"]) / own["errors"]).max() < 0.02
    np.testing.assert_allclose(fit.errors, own["errors"], rtol=0.01)


def test_phase_tests_are_uniform():
    rng = np.random.default_rng(1)
    samples = [(rng.random(300), rng.random(300)) for _ in range(200)]
    assert_uniform([gl.h_test(*sample).p_value for sample in samples])
    assert_uniform([gl.z2_test(*sample).p_value for sample in samples])


@pytest.mark.slow
def test_template_in_toys():
    rng = np.random.default_rng(1)
    cost = gl.PulseTemplate(rng.random(300), gl.wrapped_gaussian, rng.uniform(0.3, 1, 300))
    truth = {"mean": 0.98, "sigma": 0.05}
    expected = gl.fit(gl.toys.asimov(cost, truth), {"mean": 0.95, "sigma": 0.1})
    np.testing.assert_allclose(expected.values, [0.98, 0.05], rtol=1e-3)
    fit = gl.fit(gl.toys.simulate(cost, truth, rng=1), truth)
    toys = gl.toys.estimates(fit, n=60, rng=1)
    assert np.all(np.abs(toys.bias) < 4 * toys.bias_error)
    about_the_fit = gl.fit(gl.toys.asimov(cost, fit.values), truth)
    np.testing.assert_allclose(toys.spread, about_the_fit.errors, rtol=0.3)
    fits = (gl.fit(gl.toys.simulate(cost, truth, rng=rng), truth) for _ in range(10))
    assert_uniform([gl.goodness_of_fit(fit, n=9, rng=rng).p_value for fit in fits])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gl.h_test([]), "no events"),
        (lambda: gl.h_test([0.1, np.nan]), r"phases\[1\] is nan"),
        (lambda: gl.h_test([0.1, 0.2] * u.s), "phases is in s"),
        (lambda: gl.z2_test([0.1, 0.2], [1, -1]), "weights must be"),
        (lambda: gl.PulseTemplate([0.1], gl.wrapped_gaussian, [2]), "weights must be between"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_phases_in_other_units():
    turns = np.random.default_rng(1).random(500)
    assert gl.h_test(360 * turns * u.deg).h == pytest.approx(gl.h_test(turns).h)
    assert gl.h_test(2 * np.pi * turns * u.rad).h == pytest.approx(gl.h_test(turns).h)


@pytest.mark.parametrize("size", [30, 1000, 100_000])
@pytest.mark.parametrize(("full", "unit"), [(2 * np.pi, "radians"), (360, "degrees")])
def test_angles_are_not_read_as_turns(size, full, unit):
    rng = np.random.default_rng(1)
    for turns in (rng.random(size), rng.vonmises(0, 1, size) / (2 * np.pi)):
        for dtype in (float, np.float32):
            with pytest.raises(ValueError, match=f"looks like {unit}"):
                gl.z2_test((full * turns).astype(dtype))


@pytest.mark.parametrize("turns", [2, 5, 6, 7, 300, 1e6])
def test_phases_may_run_over_many_turns(turns):
    phases = np.random.default_rng(1).uniform(0, turns, 2000)
    assert gl.h_test(phases).h == pytest.approx(gl.h_test(phases % 1).h)


def test_nights_times_a_frequency_are_not_radians():
    rng = np.random.default_rng(1)
    times = rng.integers(15, size=1000) + rng.uniform(0, 0.35, 1000)
    phases = times * 2 * np.pi / 14.35
    assert gl.z2_test(phases).z2 == pytest.approx(gl.z2_test(phases % 1).z2)


def test_coarse_phases_are_refused():
    turns = np.random.default_rng(1).random(2000)
    binned = np.floor(16 * turns) / 16
    for phases in (binned, (1e6 + 1e3 * turns).astype(np.float32), np.round(50 * turns)):
        with pytest.raises(ValueError, match="phases are rounded to steps"):
            gl.h_test(phases)
    assert gl.z2_test(binned).significance < 3
    assert gl.h_test(turns.astype(np.float32)).significance < 3
    assert gl.h_test(0.123456 * np.round(1e5 * turns)).significance < 3
