"""The test between models that are not nested."""

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx
from scipy import stats

import gammalike as gl

X = np.arange(1.0, 9)


def decay(x, a, b):
    return a * np.exp(-b * x)


def power(x, a, b):
    return a * x**-b


def fitted(model, counts=(30, 21, 9, 8, 3, 4, 1, 1), **options):
    return gl.fit(gl.CStat(counts, X, model, **options), {"a": 30, "b": 1})


def test_against_a_loop_of_minuit():
    fit, null = fitted(decay), fitted(power)
    found = gl.toys.compare(fit, null, rng=1)
    loop = []
    for counts in np.random.default_rng(2).poisson(power(X, *null.values), (400, len(X))):
        costs = [Minuit(gl.CStat(counts, X, f), 30, 1).migrad().fval for f in (power, decay)]
        loop.append(costs[0] - costs[1])
    assert stats.ks_2samp(found.ts, loop).pvalue > 0.01
    assert found.observed == found.delta_aic == approx(null.fval - fit.fval)
    assert found.p_value == approx(np.mean(found.ts >= found.observed), abs=1e-3)


def test_nested_models_follow_wilks():
    y = 1 + 0.2 * X
    line = gl.fit(gl.Chi2(X, y, 1.0, lambda x, a, b: a + b * x), {"a": 0, "b": 0})
    flat = gl.fit(gl.Chi2(X, y, 1.0, lambda x, c: c + 0 * x), {"c": 0})
    found = gl.toys.compare(line, flat, n=20_000, rng=1)
    assert found.p_value == approx(gl.wilks(line, flat).p_value, abs=3 * found.p_error)
    assert found.delta_aic == approx(found.observed - 2)


@pytest.mark.slow
def test_a_break_is_searched_in_every_toy():
    response = gl.Response(np.geomspace(1, 30, 13), 1e14)
    start = {"amplitude": 1e-12, "index1": 2, "index2": 3, "e_break": 4}
    limits = {"e_break": (1.5, 20), "index1": (0, 6), "index2": (0, 6)}

    def fits(counts):
        broken = gl.fit(
            gl.CStat(counts, response, gl.spectra.broken_power_law), start, limits=limits
        )
        plain = gl.CStat(counts, response, gl.spectra.power_law)
        return broken, gl.fit(plain, {"amplitude": 1e-11, "index": 2})

    means = response.fold(gl.spectra.power_law, 2e-11, 2.2)
    rng = np.random.default_rng(1)
    found = gl.toys.compare(*fits(rng.poisson(means)), n=400, rng=1)
    loop = [null.fval - fit.fval for fit, null in map(fits, rng.poisson(means, (12, 12)))]
    assert stats.ks_2samp(found.ts, loop).pvalue > 0.01 and found.ts.min() > -1e-2


def test_events_and_a_nuisance_that_one_model_lacks():
    events = 1 + np.random.default_rng(1).exponential(2, 60)
    first, second = (
        gl.fit(gl.Unbinned(events, model, (1, 30)), {"a": 30, "b": 1}) for model in (decay, power)
    )
    assert gl.toys.compare(first, second, n=300, rng=1).p_value < 0.02
    assert gl.toys.compare(second, first, n=300, rng=1).p_value > 0.05
    plain, uncertain = (
        gl.toys.compare(fitted(decay, **options), fitted(power), n=300, rng=1)
        for options in ({}, {"efficiency": gl.Normal(1, 0.1)})
    )
    assert uncertain.ts == approx(plain.ts, abs=1e-2)


def test_runs_merge():
    runs = [gl.toys.compare(fitted(decay), fitted(power), n=50, rng=k) for k in (1, 2)]
    assert gl.toys.merge(*runs).n == 100


def test_other_data_are_refused():
    with pytest.raises(ValueError, match="not of the same data"):
        gl.toys.compare(fitted(decay), fitted(power, counts=np.arange(8)[::-1]))
    with pytest.raises(TypeError, match="can be simulated"):
        gl.toys.compare(fitted(decay), gl.fit(lambda a: a**2, {"a": 1}))


def narrow_line(x, b, s, m):
    return b + s * np.exp(-0.5 * ((x - m) / 0.012) ** 2)


@pytest.mark.parametrize("is_binned", [True, False])
def test_a_narrow_line_is_searched_in_every_toy(is_binned):
    rng = np.random.default_rng(1)
    events = np.r_[rng.uniform(0, 2, 400), rng.normal(1, 0.012, 12)]
    counts, edges = np.histogram(events, 200, (0, 2))

    def cost(model):
        if is_binned:
            return gl.CStat(counts, edges[1:], model, efficiency=0.01)
        return gl.Unbinned(events, model, (0, 2))

    limits = {"s": (0, None), "m": (0.1, 1.9)}
    line = gl.fit(cost(narrow_line), {"b": 200, "s": 400, "m": 1}, limits=limits)
    flat = gl.fit(cost(lambda x, b: b + 0 * x), {"b": 200})
    found = gl.toys.compare(line, flat, n=200, rng=1)
    searched = gl.toys.null_distribution(line, {"s": 0}, n=200, rng=2)
    assert found.failed == 0
    assert stats.ks_2samp(found.ts, searched.ts).pvalue > 0.01
