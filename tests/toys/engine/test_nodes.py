"""Toys on nodes against toys of real events."""

import numpy as np
import pytest
from iminuit.cost import ExtendedUnbinnedNLL, UnbinnedNLL
from pytest import approx
from scipy import special, stats

import gammalike as gl
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.engine.ratio import Ratio

POSITIVE = {"s": (0, None), "b": (0, None)}


def gaussian(x, position, width):
    return np.exp(-0.5 * ((x - position) / width) ** 2) / (width * np.sqrt(2 * np.pi))


def line(x, s, b, position, width):
    return s * gaussian(x, position, width) + b


def line_fit(events, width, limits=None, cost=None, **options):
    """A line on a flat background between 0 and 1, searched if its position has limits."""
    cost = gl.Unbinned(events, line, (0, 1)) if cost is None else cost
    fixed = {"width": width} | ({} if limits else {"position": 0.5})
    start = {"s": 3, "b": len(events), "position": 0.5}
    return gl.fit(cost, start, limits=POSITIVE | (limits or {}), fixed=fixed, **options)


def brute_force_ts(events, positions, width, is_truncated=True):
    """The largest 2 sum(ln(1 - f + f g)) over the signal's share f, which is the TS."""
    inside = special.ndtr((1 - positions) / width) - special.ndtr(-positions / width)
    shapes = gaussian(events, positions[:, None], width) / (inside[:, None] if is_truncated else 1)
    excess = shapes[shapes.sum(axis=1) > len(events)] - 1
    low, high = np.zeros(len(excess)), np.ones(len(excess))
    for _ in range(14):
        share = (low + high) / 2
        rises = (excess / (1 + share[:, None] * excess)).sum(axis=1) > 0
        low, high = np.where(rises, share, low), np.where(rises, high, share)
    return 2 * np.log1p((low + high)[:, None] / 2 * excess).sum(axis=1).max(initial=0)


def assert_same_tail(ours, real):
    assert stats.ks_2samp(ours.round(2), np.round(real, 2)).pvalue > 0.003
    for share in (0.3, 0.1, 0.02):
        error = np.sqrt(share * (1 - share) * (1 / len(ours) + 1 / len(real)))
        assert np.mean(real > np.quantile(ours, 1 - share)) == approx(share, abs=3.3 * error)


@pytest.mark.parametrize(
    ("number", "width", "searched", "toys"),
    [
        (4, 0.05, False, 4000),
        (200, 0.05, False, 3000),
        (40, 0.05, True, 1000),
        (40, 0.01, True, 400),
    ],
)
def test_the_ts_of_a_line(number, width, searched, toys):
    rng = np.random.default_rng(1)
    events = np.r_[rng.random(number - 2), 0.5 + width * np.array([-0.3, 0.4])]
    fit = line_fit(events, width, {"position": (0, 1)} if searched else None)
    ours = gl.toys.null_distribution(fit, {"s": 0}, n=2 * toys, rng=1)
    positions = np.linspace(0, 1, round(6 / width)) if searched else np.array([0.5])
    real = [brute_force_ts(rng.random(rng.poisson(number)), positions, width) for _ in range(toys)]
    assert ours.failed == 0
    assert ours.observed == approx(brute_force_ts(events, positions, width), abs=0.05)
    assert_same_tail(ours.ts, np.array(real))


@pytest.mark.parametrize("extended", [True, False])
def test_a_line_that_leaks_out_of_iminuits_domain(extended):
    """The toys take the stated integral, as the fit of the data does."""
    rng, width = np.random.default_rng(1), 0.1
    events = np.r_[rng.random(45), rng.normal(0.5, 0.05, 15)]
    if extended:
        cost = ExtendedUnbinnedNLL(events, lambda x, s, b, at: (s + b, line(x, s, b, at, width)))
        start, limits = {"s": 5, "b": 50, "at": 0.5}, POSITIVE
    else:
        cost = UnbinnedNLL(events, lambda x, s, at: line(x, s, 1 - s, at, width))
        start, limits = {"s": 0.1, "at": 0.5}, {"s": (0, 1)}
    fit = gl.fit(cost, start, limits=limits | {"at": (0, 1)}, domain=(0, 1))
    ours = gl.toys.null_distribution(fit, {"s": 0}, n=4000, rng=1)
    sizes = rng.poisson(60, 1200) if extended else [60] * 1200
    positions = np.linspace(0, 1, 60)
    real = [brute_force_ts(rng.random(size), positions, width, False) for size in sizes]
    assert_same_tail(ours.ts, np.array(real))


@pytest.mark.parametrize("extended", [True, False])
@pytest.mark.slow
def test_the_far_tail_of_a_slope(extended):
    """The sum of n exponential variables has a gamma law, and the TS depends on that alone."""
    events = np.linspace(0.1, 7.9, 20)
    cost = gl.Unbinned(
        events, lambda x, rate: 20 * rate * np.exp(-rate * x), (0, np.inf), extended=extended
    )
    fit = gl.fit(cost, {"rate": 1}, limits={"rate": (1e-3, None)})
    tail = gl.toys.tail_probability(fit, {"rate": 1}, n=40_000, rng=1)
    numbers = np.arange(1, 200) if extended else np.array([20])
    chances = stats.poisson.pmf(numbers, 20) if extended else 1.0
    # TS = 2 n (m - 1 - ln m) for the mean m, whose two roots Lambert's function gives.
    low, high = (
        -special.lambertw(-np.exp(-1 - tail.observed / 2 / numbers), k).real for k in (0, -1)
    )
    sums = stats.gamma(numbers)
    exact = np.sum(chances * (sums.cdf(numbers * low) + sums.sf(numbers * high)))
    assert exact < 1e-12
    assert tail.p_value == approx(exact, rel=3 * tail.relative_error, abs=0)
    assert tail.relative_error < 0.1


def point_source(rng):
    ra, dec = np.r_[rng.normal(0.1, 0.1, (80, 2)), rng.uniform(-0.7, 0.7, (100, 2))].T
    start = {"n_signal": 80, "n_background": 90, "east": 0.1, "north": 0.1, "sigma": 0.1}
    return gl.PointSource(ra % 360, dec, (0, 0), 0.7), start


def pulse(rng):
    def profile(phase, mean, sigma):
        return 0.5 + gl.wrapped_gaussian(phase, mean, sigma)

    cost = gl.PulseTemplate(rng.random(2000), profile, rng.beta(0.6, 1.5, 2000))
    return cost, {"mean": 0.97, "sigma": 0.05}


def on_off(rng):
    migration = 0.8 * np.eye(8) + 0.1 * np.eye(8, k=1) + 0.1 * np.eye(8, k=-1)
    response = gl.Response(np.geomspace(1, 30, 9), migration=migration)
    power_law, names = gl.spectra.power_law, ["rate", "slope"]
    cost = gl.UnbinnedOnOff(
        [],
        [],
        0.3,
        response,
        power_law,
        power_law,
        background_name=names,
        energy_scale=gl.Normal(1, 0.05),
    )
    return cost, {"amplitude": 500, "index": 2, "rate": 900, "slope": 2.7}


def open_range(rng):
    cost = gl.Unbinned(rng.normal(size=500), gaussian, (-np.inf, np.inf), extended=False)
    return cost, {"position": -3, "width": 0.5}


@pytest.mark.parametrize("case", [point_source, pulse, on_off, open_range])
@pytest.mark.slow
def test_toys_scatter_as_asimov_events_predict(case):
    cost, truth = case(np.random.default_rng(1))
    fit = gl.fit(gl.toys.simulate(cost, truth, rng=1), truth)
    experiment = Experiment(fit.objective, fit.point)
    assert experiment.has_nodes
    assert all(part.broadcasts for part in experiment.expected().parts)
    toys = gl.toys.estimates(fit, n=800, rng=1)
    expected = gl.fit(gl.toys.asimov(fit.cost, fit.values), fit.values)
    assert toys.failed == 0
    assert list(toys.spread) == approx(list(expected.errors), rel=0.1)
    assert list(toys.pull_width) == approx([1] * fit.nfit, abs=0.1)


def test_a_line_that_no_parameter_points_to_is_resolved():
    def model(x, s, b):
        return s * (gaussian(x, 0.3137, 2e-4) + gaussian(x, 0.77, 2e-4)) / 2 + b

    cost = gl.toys.simulate(gl.Unbinned([], model, (0, 1)), {"s": 100, "b": 300}, rng=1)
    fit = gl.fit(cost, {"s": 100, "b": 300})
    toys = gl.toys.estimates(fit, rng=1)
    assert toys.n == 10_000
    assert toys.spread["s"] == approx(fit.errors["s"], rel=0.03)


def test_a_weak_line_is_sought_everywhere_in_each_toy():
    rng = np.random.default_rng(1)
    fit = line_fit(np.r_[rng.random(100), rng.normal(0.5, 0.02, 12)], 0.02, {"position": (0, 1)})
    found = gl.toys.estimates(fit, n=1000, rng=1).values["position"]
    strays = found[abs(found - 0.5) > 0.1]
    assert len(strays) > 30
    assert np.mean(strays < 0.5) == approx(0.5, abs=0.2)


def test_a_step_that_moves_needs_real_events():
    rng = np.random.default_rng(1)
    events = np.r_[rng.random(100), 0.4 * rng.random(80)]
    cost = gl.Unbinned(events, lambda x, s, b, edge: b + s * (x < edge), (0, 1))
    free = gl.fit(cost, {"s": 200, "b": 100, "edge": 0.4})
    fixed = gl.fit(free, fixed={"edge": 0.4})
    assert [Experiment(fit.objective, fit.point).has_nodes for fit in (free, fixed)] == [
        False,
        True,
    ]


def test_a_search_that_is_too_wide_for_nodes_takes_real_events(monkeypatch):
    monkeypatch.setattr("gammalike.toys.engine.analysis.MOST_NUMBERS", 100)
    rng = np.random.default_rng(1)
    fit = line_fit(np.r_[rng.random(30), rng.normal(0.5, 0.1, 15)], 0.1, {"position": (0, 1)})
    assert Experiment(fit.objective, fit.point).has_nodes
    assert not Ratio.of(fit, {"s": 0}).experiment.has_nodes
    found = gl.toys.coverage(fit, "s", [2], kind="upper", n=2, rng=1)
    assert (found.coverage[0], found.failed[0]) == (1, 0)


class Tempered(gl.Unbinned):
    def statistic(self, args):
        return super().statistic(args) / 2


def test_real_events_are_drawn_where_no_nodes_can_stand_for_them():
    events = np.random.default_rng(1).random(50)
    own = line_fit(events, 0.1, cost=Tempered(events, line, (0, 1)))
    assert not Ratio.of(own, {"s": 0}).experiment.bins
    with pytest.raises(TypeError, match="no nodes resolve"):
        gl.toys.tail_probability(own, {"s": 0})


@pytest.mark.parametrize("method", ["distribution", "binned"])
def test_goodness_of_fit_against_real_events(method):
    """The misfit of an exponential law, with its rate fitted, does not depend on that rate."""
    rng = np.random.default_rng(1)
    events = rng.weibull(1.15, 100)
    cost = gl.Unbinned(events, lambda x, rate: np.exp(-rate * x), (0, np.inf), extended=False)
    test = gl.goodness_of_fit(gl.fit(cost, {"rate": 1}), method, rng=1)
    ours = test.origin[1].columns["misfit"]

    def misfit(x):
        u = np.sort(-np.expm1(-x / x.mean()))
        if method == "binned":
            return gl.cstat(np.histogram(u, 13, (0, 1))[0], 100 / 13).sum() - 12
        return -100 - np.mean(np.arange(1, 200, 2) * np.log(u * (1 - u[::-1])))

    assert test.n == 2000
    assert test.statistic == approx(misfit(events), abs=0.01)
    assert_same_tail(ours, np.array([misfit(rng.exponential(size=100)) for _ in range(4000)]))
