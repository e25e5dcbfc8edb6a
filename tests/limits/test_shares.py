"""A signal's share of a fixed number of events, against the binomial law."""

import numpy as np
import pytest
from iminuit import cost as theirs
from pytest import approx
from scipy import stats

import gammalike as gl

TOTAL = 100
EDGES = np.linspace(0, 2, 9)


def density(x, f):
    """The signal lies above 1 and the background below, so its events are simply counted."""
    return np.where(x < 1, 1 - f, f)


def cumulative(x, f):
    return (1 - f) * x.clip(0, 1) + f * (x - 1).clip(0, 1)


COSTS = {
    "binned": lambda x: theirs.BinnedNLL(*np.histogram(x, EDGES), cumulative),
    "unbinned": lambda x: theirs.UnbinnedNLL(x, density),
    "ours": lambda x: gl.Unbinned(x, lambda x, f: 7 * density(x, f), (0, 2), extended=False),
}


def fitted(name, k):
    events = np.r_[np.linspace(0.01, 0.99, TOTAL - k), np.linspace(1.01, 1.99, k)]
    domain = (0, 2) if name == "unbinned" else None
    return gl.fit(COSTS[name](events), {"f": 0.1}, limits={"f": (0, 1)}, domain=domain)


@pytest.mark.parametrize("k", [0, 1, 5, 30])
@pytest.mark.parametrize("name", COSTS)
def test_limits_are_those_of_clopper_and_pearson(name, k):
    fit = fitted(name, k)
    assert fit.signals == ("f",)
    exact = stats.beta(k + 1, TOTAL - k).ppf(0.95)
    assert gl.upper_limit(fit, "f").value == approx(exact, rel=0.02)
    if k > 1:
        exact = stats.beta(k, TOTAL - k + 1).ppf(0.05)
        assert gl.lower_limit(fit, "f").value == approx(exact, rel=0.02)


@pytest.mark.parametrize("name", COSTS)
def test_toys_get_the_same_limits(name):
    found = gl.toys.coverage(fitted(name, 1), "f", [0.02, 0.04], kind="upper", n=2000, rng=1)
    # Only the limit for no events, 0.03, can miss.
    assert found.coverage == approx([1, 1 - 0.96**TOTAL], abs=0.01)


def with_total(x, f, total):
    return total * density(x, f)


EXTENDED = {
    "binned": lambda x: gl.CStat(np.histogram(x, EDGES)[0], EDGES[1:] - 0.1, with_total),
    "unbinned": lambda x: theirs.ExtendedUnbinnedNLL(
        x, lambda x, f, total: (total, total * density(x, f))
    ),
    "ours": lambda x: gl.Unbinned(x, with_total, (0, 2)),
}


@pytest.mark.parametrize("k", [0, 1, 5, 30])
@pytest.mark.parametrize("name", EXTENDED)
def test_a_free_total_changes_no_limit(name, k):
    events = np.r_[np.linspace(0.01, 0.99, TOTAL - k), np.linspace(1.01, 1.99, k)]
    options = {"limits": {"f": (0, 1)}, "domain": (0, 2) if name == "unbinned" else None}
    fit = gl.fit(EXTENDED[name](events), f=0.1, total=50, **options)
    exact = stats.beta(k + 1, TOTAL - k).ppf(0.95)
    assert gl.upper_limit(fit, "f").value == approx(exact, rel=0.02)


def test_the_depth_of_a_dip_is_no_share():
    cost = gl.CStat([50, 50, 40, 50], [0, 0, 1, 0], lambda x, level, f: level * (1 - f * x))
    assert "f" not in gl.fit(cost, level=50, f=0.1, limits={"f": (0, 1)}).signals


def test_a_share_may_be_all():
    assert gl.interval(fitted("binned", TOTAL), "f").upper == 1


def test_a_share_without_limits_is_told_from_a_slope():
    def with_peak(x, f):
        return f * stats.norm.cdf(x, 1.1, 0.1) + (1 - f) * x / 2

    counts = [50, 50, 50, 45, 25, 48, 50, 50]
    cost = theirs.BinnedNLL(counts, EDGES, with_peak)
    free, bounded = (gl.fit(cost, {"f": 0}, limits={"f": (low, None)}) for low in (None, 0))
    assert gl.wilks(free, {"f": 0}).significance < -3
    assert gl.upper_limit(free, "f").value == approx(gl.upper_limit(bounded, "f").value, rel=1e-3)
    falling = np.linspace(80, 20, 8).round()
    slope = theirs.BinnedNLL(falling, EDGES, lambda x, a: x / 2 + a * x * (x - 2) / 4)
    assert gl.upper_limit(gl.fit(slope, {"a": 0}), "a").value < 0


def test_equal_weights_change_no_limit():
    counts = np.array([26, 26, 26, 24, 2, 1, 2, 1])
    costs = [theirs.BinnedNLL(n, EDGES, cumulative) for n in (counts, np.outer(counts, [2, 4]))]
    plain, weighted = (gl.upper_limit(gl.fit(c, f=0.1, limits={"f": (0, 1)}), "f") for c in costs)
    assert weighted.value == approx(plain.value, rel=0.01)
