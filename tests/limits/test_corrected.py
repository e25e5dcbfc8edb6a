"""The corrected limits, against exact sums and against each other."""

import pickle

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import ExtendedUnbinnedNLL
from pytest import approx
from scipy import stats

import gammalike as gl

LEVELS = [0.8413, 0.9, 0.95, 0.99, 0.99865]
TRUTHS = np.geomspace(0.01, 30, 400)


def most_misses(experiment, kind, cl, truths=TRUTHS):
    """How many times as often as stated the default limit misses, at worst."""
    return (1 - experiment.coverage(truths, kind=kind, cl=cl).coverage.min()) / (1 - cl)


@pytest.mark.parametrize("kind", ["upper", "lower"])
@pytest.mark.parametrize("cl", LEVELS)
def test_one_bin_covers(kind, cl):
    for background in (0, 0.5, 3, 30):
        assert most_misses(gl.Counting(0, background=background), kind, cl) < 1.02
    for alpha, background in [(0.05, 0.3), (0.3, 1), (1, 3), (3, 0.3), (3, 15)]:
        assert most_misses(gl.Counting(0, background / alpha, alpha), kind, cl) < 1.02


@pytest.mark.parametrize("kind", ["upper", "lower"])
@pytest.mark.parametrize(
    "experiment",
    [
        gl.Counting(0, background=gl.Normal(1, 0.5)),
        gl.Counting(0, background=0.5, efficiency=gl.LogNormal(1, 0.3)),
        gl.Counting(0, 4, 0.25, efficiency=gl.Normal(1, 0.15)),
        gl.Counting(0, 4, 0.25, background_scale=gl.Normal(1, 0.1)),
    ],
    ids=repr,
)
def test_one_bin_covers_with_nuisances(experiment, kind):
    assert most_misses(experiment, kind, 0.95, TRUTHS[::4]) < 1.1


def test_it_is_close_to_the_exact_poisson_limit():
    n = np.arange(200)
    counts = gl.Counting(n, background=0)
    assert counts.upper_limit().value == approx(stats.gamma.ppf(0.95, n + 1), rel=0.011)
    gaps = stats.gamma.ppf(0.05, n[1:]) - counts.lower_limit().value[1:]
    assert 0 < gaps.min() < gaps.max() < 0.03


def test_it_tends_to_the_plain_rule():
    limit = gl.Counting(1e6 + 2000, background=1e6).upper_limit()
    assert limit.value == approx(limit.profile, rel=2e-4)


@pytest.mark.parametrize("n_on", [0, 1, 7, 40])
@pytest.mark.parametrize(
    "options",
    [
        {"background": 1.5},
        {"background": gl.Normal(3, 1)},
        {"n_off": 6, "alpha": 0.5},
        {"n_off": 0, "alpha": 2, "efficiency": gl.LogNormal(0.8, 0.2)},
    ],
)
def test_a_fit_gives_what_counting_does(n_on, options):
    counts = gl.Counting(n_on, **options)
    fit = gl.fit(counts.cost(), {"signal": 3})
    for side in ("upper_limit", "lower_limit"):
        expected, found = getattr(counts, side)(), getattr(gl, side)(fit, "signal")
        assert found.value == approx(expected.value, rel=2e-4, abs=1e-4)
        assert found.profile == approx(expected.profile, rel=2e-4, abs=1e-4)
        assert expected.profile == getattr(counts, side)(method="bounded").value
    expected, found = (
        counts.interval(0.9, "corrected"),
        gl.interval(fit, "signal", 0.9, "corrected"),
    )
    assert (found.lower, found.upper) == approx((expected.lower, expected.upper), 2e-4, 1e-4)
    assert found.profile == approx(expected.profile, rel=2e-4, abs=1e-4)


def flat(x, s):
    return s / 2 + 1.5 + 0 * x


def test_bins_and_events_of_one_purity_are_one_count():
    events = np.array([0.1, 0.4, 0.5, 0.9, 1.2, 1.3, 1.6, 1.7, 1.9])
    theirs = ExtendedUnbinnedNLL(events, lambda x, s: (s + 3, flat(x, s)))
    costs = [
        gl.CStat([4, 0, 5], [0.2, 0.3, 0.5], lambda x, s: s * x, background=[0.6, 0.9, 1.5]),
        gl.Unbinned(events, flat, (0, 2)),
        Minuit(theirs, s=5),
    ]
    counts = gl.Counting(9, background=3)
    for cost in costs:
        fit = gl.fit(cost, {"s": 5}, signal="s")
        assert gl.upper_limit(fit, "s").value == approx(counts.upper_limit().value, rel=1e-4)
        assert gl.lower_limit(fit, "s").value == approx(counts.lower_limit().value, rel=1e-4)


@pytest.mark.parametrize(
    ("to_counts", "start"), [(lambda p: p**2, 2), (lambda p: 10**p, 0), (lambda p: 1e-9 * p, 1e9)]
)
def test_it_does_not_depend_on_the_parameter(to_counts, start):
    def fitted(function, value):
        cost = gl.OnOff([9, 3, 1], [20, 6, 1], 0.2, [0.5, 0.3, 0.2], lambda x, p: function(p) * x)
        return gl.fit(cost, {"p": value})

    plain, other = fitted(lambda p: p, 3), fitted(to_counts, start)
    for limit in (gl.upper_limit, gl.lower_limit):
        expected = limit(plain, "p").value
        assert to_counts(limit(other, "p").value) == approx(expected, rel=1e-3)
        assert limit(other, lambda p: to_counts(p)).value == approx(expected, rel=1e-3)


def test_nothing_is_corrected_where_nothing_is_counted():
    points = gl.fit(gl.Chi2([1, 2], [2.0, 3.0], 1.0, lambda x, a: a * x), {"a": 1})
    slope = gl.fit(
        gl.CStat([30, 9, 2], [1, 2, 4], gl.spectra.power_law), {"amplitude": 9, "index": 1}
    )
    for fit, name in ((points, "a"), (slope, "index")):
        limit = gl.upper_limit(fit, name)
        assert limit.value == limit.profile == gl.upper_limit(fit, name, method="profile").value


def clean_and_dirty(counts):
    cost = gl.CStat(counts, [0.7, 0.3], lambda x, s: s * x, background=[100, 0.01])
    return gl.fit(cost, {"s": 1}, limits={"s": (0, None)})


@pytest.mark.parametrize("kind", ["upper", "lower"])
def test_it_covers_when_a_clean_bin_decides(kind):
    truths = [0.3, 1, 3, 5, 6, 7, 8, 10, 14]
    found = gl.toys.coverage(clean_and_dirty([100, 0]), "s", truths, kind=kind, n=10_000, rng=1)
    assert found.method == "corrected"
    assert np.all(found.coverage > 0.95 - 3 * found.error)


@pytest.mark.parametrize(("kind", "truth"), [("upper", 9), ("lower", 8)])
@pytest.mark.slow
def test_toys_judge_as_the_limit_does(kind, truth):
    def limit(toy):
        return getattr(gl, f"{kind}_limit")(toy, "s", cl=0.7)

    fit = clean_and_dirty([100, 0])
    batched = gl.toys.coverage(fit, "s", [truth], kind=kind, cl=0.7, n=20_000, rng=1)
    singly = gl.toys.coverage(fit, "s", [truth], method=limit, n=150, rng=1)
    assert abs(batched.coverage - singly.coverage) < 3 * singly.error


def test_the_plain_value_is_that_of_the_data_as_they_were():
    n_on = np.array([12.0, 4.0])
    limits = gl.Counting(n_on, 20, 0.25).upper_limit()
    n_on[:] = 0
    for result in (pickle.loads(pickle.dumps(limits)), limits):
        assert result.profile[0] == approx(13.842, abs=1e-3)
    assert "(method bounded)  < [13.84" in repr(limits)


@pytest.mark.parametrize("limit", [gl.upper_limit, gl.lower_limit])
@pytest.mark.parametrize("total", [6, 12, 400])
def test_a_limit_allows_for_the_noise_of_many_backgrounds(limit, total):
    """With t counts in each bin, the best signal scatters t / (t - 1) times more in variance."""
    size = 4000
    n_on = np.full(size, total / 2 + 4 * np.sqrt(total / size))
    cost = gl.OnOff(n_on, np.full(size, total / 2), 1.0)
    fit = gl.fit(cost, {"signal": 0.1})
    found, best = limit(fit, "signal"), fit.values["signal"]
    widening = (found.value - best) / (found.profile - best)
    needed = np.sqrt(total / (total - 1))
    assert needed - 0.01 < widening < needed**2 + 0.01
