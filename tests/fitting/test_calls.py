"""How the user's model is called, and that what Minuit fits is taken."""

import math

import numpy as np
import pytest
from iminuit import Minuit
from iminuit import cost as theirs
from pytest import approx
from scipy import stats

import gammalike as gl

X = np.linspace(0.5, 12, 24)
TRUTH = {"height": 6.0, "scale": 3.0, "floor": 4.0}
LIMITS = {
    "closed": {"height": (0, 40), "scale": (1, 6), "floor": (2, 9)},
    "half open": {"height": (0, None), "scale": (1, None), "floor": (None, 9)},
    "best fit on a bound": {"height": (0, 40), "scale": (3, 3.01), "floor": (2, 9)},
    "none": {},
}


def decay(x, height, scale, floor):
    return floor + height * np.exp(-x / scale)


def costs(kind, model):
    rng = np.random.default_rng(31)
    mean = 5 * decay(X, **TRUTH)
    if kind == "counts":
        return gl.CStat(rng.poisson(mean), X, model, efficiency=5)
    if kind == "squares":
        return theirs.LeastSquares(X, rng.normal(mean / 5, 0.5), 0.5, model)
    events = np.r_[rng.uniform(0, 24, 96), rng.exponential(3, 18)]
    return gl.Unbinned(events[events < 24], model, (0, 24))


@pytest.mark.parametrize(
    ("kind", "limits"),
    [*(("counts", name) for name in LIMITS), ("squares", "closed"), ("events", "closed")],
)
def test_the_model_sees_only_finite_values_within_its_limits(kind, limits):
    seen, limits = {name: [] for name in TRUTH}, LIMITS[limits]

    def watched(x, height, scale, floor):
        for name, value in zip(TRUTH, (height, scale, floor), strict=True):
            seen[name].append(np.array(value, float).ravel())
        return decay(x, height, scale, floor)

    def assert_within(step):
        for name, calls in seen.items():
            values = np.concatenate(calls)
            low, high = limits.get(name, (None, None))
            assert np.isfinite(values).all(), (step, name)
            assert low is None or values.min() >= low, (step, name)
            assert high is None or values.max() <= high, (step, name)
            calls.clear()

    fit = gl.fit(costs(kind, watched), TRUTH, limits=limits)
    assert_within("fit")
    steps = {
        "interval": lambda: gl.interval(fit, "scale"),
        "limit": lambda: gl.upper_limit(fit, "height"),
        "profile": lambda: gl.profile(fit, "height", size=5),
        "contour": lambda: gl.contour(fit, "height", "floor", size=8),
        "estimates": lambda: gl.toys.estimates(fit, n=20, rng=32),
        "null distribution": lambda: gl.toys.null_distribution(fit, {"height": 5}, n=20, rng=33),
    }
    for step, call in steps.items():
        call()
        assert_within(step)


@pytest.mark.parametrize("search", [False, True])
@pytest.mark.parametrize("kind", ["counts", "squares", "events"])
def test_a_random_model_is_refused_within_a_few_calls(kind, search):
    rng, calls = np.random.default_rng(34), []

    def simulated(x, height, scale, floor):
        calls.append(1)
        return decay(x, height, scale, floor) * rng.uniform(0.999, 1.001)

    with pytest.raises(ValueError, match="random"):
        gl.fit(costs(kind, simulated), TRUTH, search=search)
    assert len(calls) < 50


def test_a_model_for_scalars_is_told_to_vectorize():
    def scalar(x, slope):
        return slope * math.log(x)

    y = 3 * np.log(X)
    with pytest.raises((TypeError, ValueError), match="vectorize"):
        gl.fit(gl.Chi2(X, y, 0.1, scalar), {"slope": 1})
    fit = gl.fit(gl.Chi2(X, y, 0.1, np.vectorize(scalar), name=["slope"]), {"slope": 1})
    assert fit.values["slope"] == approx(3)


def test_minuits_gradient_saves_calls():
    rng, calls = np.random.default_rng(35), []
    design, y = rng.normal(size=(60, 16)), rng.normal(size=60)

    def squares(p):
        calls.append(1)
        return np.sum((design @ p - y) ** 2)

    best = np.linalg.lstsq(design, y, rcond=None)[0][3]
    error = np.sqrt(np.linalg.inv(design.T @ design)[3, 3])
    needed = []
    for grad in None, lambda p: 2 * design.T @ (design @ p - y):
        m = Minuit(squares, np.zeros(16), grad=grad).migrad()
        calls.clear()
        ends = gl.interval(m, "x3")
        assert [ends.lower, ends.upper] == approx([best - error, best + error], abs=error / 100)
        needed.append(len(calls))
    assert needed[1] < needed[0] / 2


@pytest.mark.filterwarnings("ignore:cost function has an errordef")
@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize(("own", "minuits"), [(0.5, 1), (1, 0.5), (1, 4)])
def test_the_errordef_of_minuit_overrides_that_of_its_cost(own, minuits, has_gradient):
    def parabola(mass):
        return minuits * ((mass - 7) / 0.3) ** 2

    def gradient(mass):
        return [2 * minuits * (mass - 7) / 0.3**2]

    parabola.errordef = own
    m = Minuit(parabola, mass=5, grad=gradient if has_gradient else None)
    m.errordef = minuits
    assert gl.fit(m.migrad()).errors["mass"] == approx(0.3, rel=1e-3)
    assert gl.interval(m, "mass").upper == approx(7.3, abs=1e-3)


@pytest.mark.parametrize("method", ["da", "jsc"])
def test_a_template_with_an_empty_bin_agrees_with_minos(method):
    def falling(edges, n):
        return n * stats.truncexpon.cdf(edges, 2, scale=3)

    counts, template = [61, 48, 55, 70, 37, 15], [0, 12, 61, 118, 54, 9]
    cost = theirs.Template(
        counts, np.arange(7), (template, falling), name=["s", "b"], method=method
    )
    m = Minuit(cost, s=100, b=180).migrad().minos()
    assert gl.fit(cost, {"s": 50, "b": 100}).fval == approx(m.fval, abs=1e-3)
    for name, minos in m.merrors.items():
        ends = gl.interval(m, name)
        assert [ends.lower - ends.best, ends.upper - ends.best] == approx(
            [minos.lower, minos.upper], rel=0.01
        )


def test_the_total_of_a_density_may_be_an_array_of_one_element():
    def density(t, n, lifetime):
        return np.array([n]), n * np.exp(-t / lifetime) / lifetime

    times = np.random.default_rng(36).exponential(2.2, 64)
    m = Minuit(theirs.ExtendedUnbinnedNLL(times, density), n=50, lifetime=2)
    m.limits = (0.1, None)
    fit = gl.fit(m.migrad())
    assert list(fit.values) == approx([64, times.mean()], rel=1e-3)
    assert list(fit.errors) == approx([8, times.mean() / 8], rel=1e-3)


def test_a_sum_of_costs_may_take_its_parameters_as_one_array():
    y = np.random.default_rng(37).normal(0.2 * X**2 - X, 0.4)
    early, late = (
        theirs.LeastSquares(X[part], y[part], 0.4, lambda x, p: np.polyval(p, x))
        for part in (slice(10), slice(10, None))
    )
    fit = gl.fit(Minuit(early + late, np.ones(3)).migrad())
    assert list(fit.values) == approx(np.polyfit(X, y, 2), abs=1e-3)


def test_a_masked_weighted_map_counts_each_bin_once():
    edges = np.arange(5), np.arange(4)
    sums = np.stack([np.full((4, 3), 9.0), np.full((4, 3), 13.0)], axis=-1)
    cost = theirs.ExtendedBinnedNLL(sums, edges, lambda xy, level: level * xy[0] * xy[1])
    cost.mask = ~np.eye(4, 3, dtype=bool)
    assert gl.fit(cost, {"level": 5}).ndof == 12 - 3 - 1
