"""Events with gaps, and with a density of their own."""

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx
from scipy import integrate, stats
from scipy.special import ndtr

import gammalike as gl
from tests.support import assert_uniform

GTI = np.array([[5, 7], [0, 1.7], [1.8, 3.5]])


def decay(t, rate, tau):
    return rate * np.exp(-t / tau)


def in_gti(times):
    return times[((times[:, None] >= GTI[:, 0]) & (times[:, None] <= GTI[:, 1])).any(axis=1)]


def test_gaps_are_left_out_of_the_integral():
    times = in_gti(np.random.default_rng(0).exponential(3, 800))
    cost = gl.Unbinned(times, decay, (0, np.inf), gti=GTI)
    expected = 250 * 3 * -np.diff(np.exp(-GTI / 3)).sum()
    assert cost(250, 3) == approx(2 * (expected - np.log(decay(times, 250, 3)).sum()))
    toy = gl.toys.simulate(cost, [250, 3], rng=1).events
    assert len(in_gti(toy)) == len(toy) == approx(expected, rel=0.15)
    fit = gl.fit(cost, {"rate": 100, "tau": 1})
    assert gl.toys.estimates(fit, n=1000, rng=1).pull_width["tau"] == approx(1, abs=0.08)
    assert gl.goodness_of_fit(fit, n=200, rng=1).p_value > 0.01


def pulse(x, delay):
    """A flare over a background, which comes later at a higher energy."""
    return 0.02 + np.exp(-2 * (x[0] - 3 - delay * x[1]) ** 2) / np.sqrt(np.pi / 2)


def plain_cost(times, energies, delay):
    centre = 3 + delay * energies
    area = 0.2 + ndtr((10 - centre) / 0.5) - ndtr(-centre / 0.5)
    return -2 * np.log(pulse([times, energies], delay) / area).sum(axis=-1)


def flare(rng, size, shape=()):
    times = rng.normal(3, 0.5, (*shape, size))
    return np.where(rng.random(times.shape) < 1 / 6, rng.uniform(0, 10, times.shape), times)


@pytest.mark.parametrize("size", [20, 400])
def test_a_delay_matches_numpy_and_minos(size):
    rng = np.random.default_rng(1)
    times, energies = flare(rng, size), 1 + rng.pareto(1.5, size)
    cost = gl.Unbinned(times, pulse, (0, 10), given=energies)
    for delay in (-0.3, 0.02, 1.5):
        assert cost(delay) == approx(plain_cost(times, energies, delay), abs=2e-3)
    minuit = Minuit(lambda delay: plain_cost(times, energies, delay), delay=0).migrad().minos()
    found, theirs = gl.interval(gl.fit(cost, {"delay": 0}), "delay"), minuit.merrors[0]
    ends = minuit.values[0] + np.array([theirs.lower, theirs.upper])
    assert [found.lower, found.upper] == approx(ends, abs=0.02 * theirs.upper)


@pytest.mark.slow
def test_toys_match_a_scan_of_real_events_where_wilks_fails():
    rng = np.random.default_rng(2)
    energies = np.r_[1 + rng.pareto(2.5, 77), 40, 60, 150]
    delays = np.linspace(-0.1, 0.1, 401)[:, None]
    scans = np.array([plain_cost(t, energies, delays) for t in flare(rng, 80, (2000,))])
    real = scans[:, 200] - scans.min(axis=1)
    cost = gl.Unbinned(flare(rng, 80), pulse, (0, 10), given=energies)
    fit = gl.fit(cost, {"delay": 0}, limits={"delay": (-0.1, 0.1)})
    toys = gl.toys.null_distribution(fit, {"delay": 0}, n=1000, rng=1).ts
    assert stats.ks_2samp(toys.clip(0.1), real.clip(0.1)).pvalue > 0.01  # the scan has steps
    assert np.mean(real > 3.84) > 0.07 and np.mean(toys > 3.84) == approx(
        np.mean(real > 3.84), abs=0.03
    )


def own_error(x, mean):
    return np.exp(-0.5 * ((x[0] - mean) / x[1]) ** 2)


def test_toys_and_asimov_data_keep_what_is_given():
    errors = np.random.default_rng(0).uniform(0.1, 1, 500)
    cost = gl.Unbinned(0 * errors, own_error, (-np.inf, np.inf), given=errors)
    toy = gl.toys.simulate(cost, [0.3], rng=1)
    assert np.array_equal(toy.given, errors)
    assert_uniform(ndtr((toy.events - 0.3) / errors))
    asimov = gl.fit(gl.toys.asimov(cost, [0.3]), {"mean": 0})
    assert [*asimov.values, *asimov.errors] == approx([0.3, np.sum(errors**-2) ** -0.5], rel=0.01)


def test_goodness_of_fit_sees_errors_that_belong_to_other_events():
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.2, 1, 300)
    events = rng.normal(0, errors)
    costs = (gl.Unbinned(events, own_error, (-8, 8), given=own) for own in (errors, errors[::-1]))
    right, wrong = (gl.goodness_of_fit(gl.fit(c, {"mean": 0}), n=200, rng=1) for c in costs)
    assert right.p_value > 0.05 and wrong.p_value < 0.01


def test_two_given_quantities_and_a_mask():
    rng = np.random.default_rng(0)
    events, given, keep = rng.random(90), rng.normal(size=(2, 90)), rng.random(90) < 0.8

    def model(x, slope):
        return np.exp(slope * x[0] * x[1] * np.sign(x[2]))

    areas = [integrate.quad(lambda t, g=g: model([t, *g], 0.7), 0, 1)[0] for g in given.T]
    expected = -2 * np.log(model([events, *given], 0.7) / areas)[keep].sum()
    assert gl.Unbinned(events, model, (0, 1), given=given, mask=keep)(0.7) == approx(expected)


def test_a_share_has_a_corrected_limit():
    def model(x, share):
        return (1 - share) / 10 + share * stats.norm.pdf(x[0], 5, x[1])

    events = np.r_[np.linspace(0, 4, 20), np.linspace(6, 10, 20)]
    cost = gl.Unbinned(events, model, (0, 10), given=np.linspace(0.05, 0.1, 40))
    limit = gl.upper_limit(gl.fit(cost, {"share": 0.1}, limits={"share": (0, 1)}), "share")
    assert limit.value == approx(1 - 0.05 ** (1 / 40), rel=1e-3)
    assert gl.plot.counts(gl.fit(cost, {"share": 0.1}, limits={"share": (0, 1)})).lines


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gti": [(0, 1), (3, 4)]}, r"events must be inside gti, but events\[1\] is 2"),
        ({"gti": [(0, 2), (1, 4)]}, "overlap"),
        ({"gti": (7, 9)}, "no interval inside"),
        ({"given": [1.0, 2, 3]}, "given must have shape"),
        ({"given": [1.0, np.nan]}, "given must be finite"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        gl.Unbinned([0.5, 2], own_error, (0, 5), **options)
