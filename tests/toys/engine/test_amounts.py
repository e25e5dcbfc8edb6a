"""Toys do not depend on whether an amplitude is given as such, as a logarithm or as a root."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gammalike as gl

X = np.linspace(0, 2, 60)
# The amplitude from the parameter, a start, the limits and a null that removes the signal.
FORMS = {
    "log10": (lambda s: 10**s, 1, (None, None), -30),
    "limited logarithm": (lambda s: 1e26 * np.exp(s), -58, (-80, -50), -80),
    "root": (lambda s: s * s, 3, (0, None), 0),
}
FALLING = {"magnitude": (lambda s: 10 ** (-0.4 * s), -2, (None, 30), 30)}
LINEAR = lambda s: s, 10, (0, None), 0


def peak(x, place):
    return np.exp(-0.5 * ((x - place) / 0.03) ** 2)


def fitted(form, height=9, **options):
    amplitude, start, limits, _ = form
    counts = np.round(5 + height * peak(X, 1))
    cost = gl.CStat(counts, X, lambda x, s, m: amplitude(s) * peak(x, m), background=5)
    return gl.fit(cost, {"s": start, "m": 1}, limits={"s": limits, "m": (0.1, 1.9)}, **options)


@pytest.mark.parametrize("name", FORMS | FALLING)
def test_a_line_is_searched_in_any_form(name):
    def statements(form):
        fit, null = fitted(form), {"s": form[3]}
        return (
            gl.toys.null_distribution(fit, null, n=100, rng=1).ts,
            gl.toys.look_elsewhere(fit, null, n=200, rng=1).significance,
            gl.toys.estimates(fit, n=200, rng=1).values["m"],
        )

    found = statements((FORMS | FALLING)[name])
    for ours, expected in zip(found, statements(LINEAR), strict=True):
        assert ours == approx(expected, abs=0.01)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("method", ["corrected", "cls"])
@pytest.mark.parametrize("height", [-4, 4])
def test_expected_limits_in_any_form(name, method, height):
    def limits(form):
        fit = fitted(form, height, fixed={"m": 1})
        return form[0](gl.toys.expected_limits(fit, "s", method=method, n=100, rng=1).limits)

    assert limits(FORMS[name]) == approx(limits(LINEAR), rel=3e-3)


@pytest.mark.slow
def test_events_with_a_logarithm_are_batched():
    events = np.random.default_rng(1).uniform(0, 2, 100)

    def bands(form):
        cost = gl.Unbinned(events, lambda x, s, b: b + form[0](s) * peak(x, 1), (0, 2))
        fit = gl.fit(cost, {"s": form[1], "b": 50}, limits={"s": form[2]})
        return gl.toys.expected_limits(fit, "s", rng=1)

    found, expected = bands(FORMS["log10"]), bands(LINEAR)
    assert (found.n, found.failed) == (1000, 0)
    # The lowest band is the floor, which has no statistical error, only that of the solver.
    error = np.hypot(expected.expected_error, 1e-4 * expected.expected)
    assert np.all(abs(10**found.expected - expected.expected) < 5 * error)


def test_a_logarithmic_share_of_events_is_searched():
    rng = np.random.default_rng(2)
    events = np.r_[rng.uniform(0, 2, 200), rng.normal(1, 0.03, 12)]

    def ts(amplitude, start, limits):
        cost = gl.Unbinned(
            events, lambda x, s, m: 1 + amplitude(s) * peak(x, m), (0, 2), extended=False
        )
        fit = gl.fit(cost, {"s": start, "m": 1}, limits={"s": limits, "m": (0.1, 1.9)})
        return gl.toys.null_distribution(fit, {"s": limits[0]}, n=100, rng=1).ts

    found, expected = ts(lambda s: 10**s, 0, (-18, 3)), ts(lambda s: s, 1, (0, None))
    assert stats.ks_2samp(found, expected).pvalue > 0.01
