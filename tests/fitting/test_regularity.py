"""A search does not trade a regular minimum for a spike, a run-off or a negative density."""

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import BinnedNLL
from pytest import approx
from scipy import stats
from scipy.special import ndtr

import gammalike as gl


def gaussian(x, mean, width):
    return np.exp(-0.5 * ((x - mean) / width) ** 2) / (np.sqrt(2 * np.pi) * abs(width))


def migrad(cost, start, limits=None):
    m = Minuit(cost, **start)
    for name, ends in (limits or {}).items():
        m.limits[name] = ends
    m.tol = 1e-3
    assert m.migrad().hesse().valid
    return m


def assert_at(fit, m):
    assert fit.fval == approx(m.fval, abs=0.01)
    assert (np.array(fit.values) - m.values) / m.errors == approx(0, abs=0.05)


def is_noted(fit):
    return any("passed over" in note for note in fit.notes)


def burst(time, steady, photons, peak, width):
    return steady / 30 + photons * gaussian(time, peak, width)


def burst_total(steady, photons, peak, width):
    return steady + photons * (ndtr((30 - peak) / abs(width)) - ndtr(-peak / abs(width)))


BURST = {"steady": 90, "photons": 24, "peak": 12, "width": 1.2}


def burst_cost(seed, extra=()):
    rng = np.random.default_rng(seed)
    times = np.r_[rng.uniform(0, 30, 90), rng.normal(12, 1.2, 24), extra]
    return gl.Unbinned(times, burst, (0, 30), integral=burst_total)


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_is_kept_though_the_likelihood_has_no_bottom(seed):
    cost, limits = burst_cost(seed), {"photons": (0, None), "width": (0, None)}
    assert_at(gl.fit(cost, BURST, limits=limits), migrad(cost, BURST, limits))


def test_a_spike_on_three_events_is_passed_over():
    cost = burst_cost(3, extra=[23 - 1e-3, 23, 23 + 1e-3])
    limits = {"photons": (0, None), "peak": (0, 30), "width": (1e-4, 5)}
    m = migrad(cost, BURST, limits)
    assert cost(114, 3, 23, 8e-4) < m.fval - 1
    fit = gl.fit(cost, BURST, limits=limits)
    assert_at(fit, m)


def test_a_narrow_burst_of_many_events_is_no_spike():
    cost = burst_cost(4, extra=np.random.default_rng(5).normal(23, 0.05, 40))
    limits = {"photons": (0, None), "peak": (0, 30), "width": (1e-4, 5)}
    narrow = migrad(cost, {"steady": 114, "photons": 40, "peak": 23, "width": 0.05}, limits)
    fit = gl.fit(cost, BURST, limits=limits)
    assert_at(fit, narrow)
    assert not is_noted(fit)


def test_an_index_that_runs_off_to_one_bin_is_passed_over_with_a_note():
    def power_law(energy, norm, index):
        return norm * energy**-index

    energy = np.geomspace(1, 30, 16)
    counts = 100 + power_law(energy, 22, 1.2)
    counts[-2:] = 90, 145
    cost, start = gl.CStat(counts, energy, power_law, background=100), {"norm": 22, "index": 1.2}
    m = migrad(cost, start)
    assert cost(45 * 30.0**-40, -40) < m.fval - 1
    fit = gl.fit(cost, start)
    assert_at(fit, m)
    assert is_noted(fit)


@pytest.mark.parametrize("seed", range(2))
def test_free_lines_never_make_the_density_negative(seed):
    def density(x, flat, n1, mean1, width1, n2, mean2, width2):
        return flat / 30 + n1 * gaussian(x, mean1, width1) + n2 * gaussian(x, mean2, width2)

    def total(flat, n1, mean1, width1, n2, mean2, width2):
        return burst_total(flat, n1, mean1, width1) + burst_total(0, n2, mean2, width2)

    rng = np.random.default_rng(seed)
    events = np.r_[rng.uniform(0, 30, 200), rng.normal(21, 1, 80), rng.normal(8, 1.5, 35)]
    cost = gl.Unbinned(events, density, (0, 30), integral=total)
    start = dict(zip(cost.parameters, [200, 80, 21, 1, 35, 8, 1.5], strict=True))
    fit = gl.fit(cost, start)
    assert fit.fval < migrad(cost, start).fval + 0.01
    assert density(np.linspace(0, 30, 100_001), *fit.values).min() >= 0
    assert min(abs(fit.values["width1"]), abs(fit.values["width2"])) > 0.1


# Mixtures whose shares have no limits. Outside 0 to 1, their costs can fall without end.

PULSES = {"share1": 0.3, "mean1": 0.25, "share2": 0.2, "mean2": 0.65, "width": 0.04}
WEIGHTS = np.tile([0.4, 0.6, 0.8, 1], 100)


def phases(seed, weights=1):
    rng = np.random.default_rng(seed)
    pulsar = np.r_[rng.normal(0.25, 0.04, 120), rng.normal(0.65, 0.04, 80), rng.random(200)]
    return np.where(rng.random(400) < weights, pulsar, rng.random(400))


def pulses(phase, share1, mean1, share2, mean2, width):
    first, second = (gl.wrapped_gaussian(phase, mean, width) for mean in (mean1, mean2))
    return 1 - share1 - share2 + share1 * first + share2 * second


def pulses_cdf(phase, share1, mean1, share2, mean2, width):
    first, second = (stats.norm.cdf(phase, mean, width) for mean in (mean1, mean2))
    return (1 - share1 - share2) * phase + share1 * first + share2 * second


MIXTURES = {
    "unweighted": lambda: gl.PulseTemplate(phases(6), pulses),
    "weighted": lambda: gl.PulseTemplate(phases(6, WEIGHTS), pulses, WEIGHTS),
    "binned": lambda: BinnedNLL(*np.histogram(phases(6), 40, (0, 1)), pulses_cdf),
}


@pytest.mark.parametrize("kind", MIXTURES)
@pytest.mark.slow
def test_unlimited_shares_do_not_run_off(kind):
    cost = MIXTURES[kind]()
    assert_at(gl.fit(cost, PULSES), migrad(cost, PULSES))


def test_a_narrow_curved_valley_is_followed_to_its_end():
    def growth(x, scale, rate, lag):
        return scale * np.exp(rate / (x + lag))

    x, truth = np.linspace(40, 110, 24), [0.02, 5200, 310]
    cost = gl.Chi2(x, growth(x, *truth), 1.0, growth)
    fit = gl.fit(cost, {"scale": 0.1, "rate": 3500, "lag": 220})
    assert fit.fval < 1e-3
    assert list(fit.values) == approx(truth, rel=1e-3)


def test_a_width_keeps_the_sign_of_its_start():
    def model(t, total, peak, width, steady):
        return total * np.exp(-0.5 * ((t - peak) / width) ** 2) / abs(width) / 2.5066 + steady

    rng = np.random.default_rng(0)
    for peak in rng.uniform(0.4, 0.9, 4):
        events = np.r_[rng.random(500), rng.normal(peak, 0.004, 50)]
        start = {"total": 10, "peak": 0.2, "width": 0.05, "steady": 500}
        fit = gl.fit(gl.Unbinned(events, model, (0, 1)), start)
        assert fit.values["width"] == approx(0.004, abs=4 * fit.errors["width"])
        assert fit.values["width"] > 0 and not fit.notes


def test_blended_lines_are_not_traded_for_a_pair_that_cancels():
    def model(x, level, a, mean_a, width_a, b, mean_b, width_b):
        first = a * np.exp(-0.5 * ((x - mean_a) / width_a) ** 2)
        return level + first + b * np.exp(-0.5 * ((x - mean_b) / width_b) ** 2)

    x, truth = np.linspace(5, 8, 70), (30, 60, 6.4, 0.1, 25, 6.7, 0.12)
    rng = np.random.default_rng(0)
    for _ in range(6):
        minuit = Minuit(gl.CStat(rng.poisson(model(x, *truth)), x, model), *truth).migrad()
        fit = gl.fit(minuit, search=True)
        assert fit.fval < minuit.fval + 0.01
        assert np.abs(fit.values[["a", "b"]]).max() < 1000


def test_a_period_with_too_many_minima_is_refused():
    def wave(t, level, height, period, phase):
        return level + height * np.sin(2 * np.pi * t / period + phase)

    t = np.sort(np.random.default_rng(0).uniform(0, 1e5, 600))
    cost = gl.Chi2(t, wave(t, 5, 1, 0.37, 1), 1, wave)
    start = {"level": 4, "height": 1, "period": 5, "phase": 0}
    with pytest.raises(ValueError, match="period has too many minima"):
        gl.fit(cost, start, limits={"period": (0.1, 10)})
