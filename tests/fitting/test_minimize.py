"""Walls: where a model is undefined, and where it would give negative counts."""

import numpy as np
import pytest
from pytest import approx
from scipy.interpolate import interp1d
from scipy.optimize import minimize

import gammalike as gl

X = np.array([1.0, 2, 4, 8])


def fit_with_a_table_up_to(end, raises):
    grid = np.linspace(0, end, 200)
    table = interp1d(grid, X ** -grid[:, None], axis=0, bounds_error=raises)
    cost = gl.OnOff([36, 14, 5, 2], [50, 20, 7, 3], 0.2, X, lambda x, a, index: a * table(index))
    return gl.fit(cost, {"a": 20, "index": 1})


@pytest.mark.parametrize("raises", [True, False])
@pytest.mark.parametrize(
    "statement",
    [
        lambda fit: gl.upper_limit(fit, "index"),
        lambda fit: gl.interval(fit, "index"),
        lambda fit: gl.interval(fit, "a", sigma=2),
        lambda fit: gl.wilks(fit, {"index": 1.7}),
        lambda fit: gl.contour(fit, "a", "index"),
        lambda fit: gl.profile(fit, "index", [1.5, 1.7]),
    ],
)
def test_no_result_rests_on_the_end_of_a_table(statement, raises):
    fit = fit_with_a_table_up_to(1.52, raises)
    with pytest.raises(ValueError, match="edge of the model"):
        statement(fit)


@pytest.mark.parametrize("raises", [True, False])
def test_the_end_of_a_table_matters_only_where_it_is_reached(raises):
    with pytest.raises(ValueError, match=r"edge of the model.*bound index"):
        fit_with_a_table_up_to(1.2, raises)
    short, long = (fit_with_a_table_up_to(end, raises) for end in (1.52, 4))
    assert gl.lower_limit(short, "index").value == approx(gl.lower_limit(long, "index").value, 1e-3)


def polynomial(x, a, b, c):
    return a + b * x + c * x**2


@pytest.mark.parametrize("seed", range(8))
def test_a_polynomial_that_touches_zero_in_empty_bins(seed):
    x = np.linspace(0, 1, 10)
    counts = np.random.default_rng(seed).poisson(6 * np.exp(-5 * x))

    def cstat(p):
        """Smooth across a mean of 0 in an empty bin."""
        means = polynomial(x, *p)
        return 2 * means[counts == 0].sum() + gl.cstat(counts, means.clip(1e-30))[counts > 0].sum()

    def lowest(a=None):
        """The minimum by SLSQP, with the means as constraints."""
        constraints = [{"type": "ineq", "fun": lambda p: polynomial(x, *p) - 1e-3 * (counts > 0)}]
        if a is not None:
            constraints.append({"type": "eq", "fun": lambda p: p[0] - a})
        return minimize(
            cstat,
            [a or 2, 0, 0],
            constraints=constraints,
            method="SLSQP",
            options={"ftol": 1e-12, "maxiter": 500},
        ).fun

    fit = gl.fit(gl.CStat(counts, x, polynomial), {"a": 2, "b": 0, "c": 0})
    ends = gl.interval(fit, "a")
    assert fit.fval == approx(lowest(), abs=2e-3)
    assert [lowest(ends.lower), lowest(ends.upper)] == approx([fit.fval + 1] * 2, abs=2e-3)


def test_a_cost_without_a_minimum_names_the_parameter():
    with pytest.raises(gl.FitError, match="Fix b"):
        gl.fit(lambda a, b: a**2 - b, {"a": 1, "b": 1})


@pytest.mark.parametrize("beyond", [np.nan, np.inf])
@pytest.mark.parametrize(("counts", "edge"), [([28, 3, 1, 0], 0.8), ([28, 7, 4, 1], 1.1)])
def test_no_best_fit_rests_on_an_edge(counts, edge, beyond):
    def decay(x, a, k):
        return a * np.exp(-k * x) if k <= edge else np.full(4, beyond)

    with pytest.raises(ValueError, match="edge of the model"):
        gl.fit(gl.CStat(counts, np.arange(4.0), decay, background=0.1), {"a": 30, "k": 0.6})
