import numpy as np
import pytest
import scipy.stats
from iminuit.cost import LeastSquares

import gammalike as gl
from gammalike.laws import POISSON
from tests.support import assert_uniform


@pytest.mark.parametrize(("bins", "mean"), [(400, 0.1), (100, 1), (30, 10), (30, 100)])
@pytest.mark.slow
def test_uniform_with_fitted_parameters(bins, mean):
    x, rng = np.geomspace(1, 10, bins), np.random.default_rng(1)
    results = []
    for _ in range(150):
        cost = gl.CStat(rng.poisson(mean / x / np.mean(1 / x)), x, gl.spectra.power_law)
        results.append(
            gl.goodness_of_fit(gl.fit(cost, {"amplitude": mean, "index": 1}), n=99, rng=rng)
        )
    assert_uniform([r.p_value for r in results])
    assert {r.method for r in results} == {"chi2" if mean == 100 else "toys"}


@pytest.mark.parametrize(("mean", "expected"), [(1, 1146.8), (0.1, 474.1)])
def test_a_thousand_sparse_bins(mean, expected):
    means = (np.full(1000, float(mean)),)
    assert -POISSON.moments(means, means).excess == pytest.approx(expected, rel=0.01)
    rng = np.random.default_rng(1)
    fits = (gl.fit(gl.CStat(rng.poisson(means[0])), fixed={"signal": mean}) for _ in range(40))
    assert_uniform([gl.goodness_of_fit(fit, n=99, rng=rng).p_value for fit in fits])


def test_a_wrong_model_is_rejected_at_low_counts():
    counts = np.random.default_rng(1).poisson(np.tile([0, 0, 0, 0, 1.5], 200))
    assert gl.goodness_of_fit(gl.fit(gl.CStat(counts), {"signal": 1}), n=500, rng=1).p_value < 0.003


def test_least_squares_of_iminuit():
    fit = gl.fit(LeastSquares([1, 2, 3], [2, 3, 4], 0.5, lambda x, mean: mean + 0 * x), {"mean": 1})
    assert gl.goodness_of_fit(fit).p_value == pytest.approx(np.exp(-4))


def test_toys_agree_with_the_law_where_it_holds():
    fit = gl.fit(gl.Chi2([1, 2, 3], [2, 3, 3.5], 0.5, lambda x, mean: mean), {"mean": 1})
    toys = gl.goodness_of_fit(fit, "toys", rng=1)
    assert abs(toys.p_value - gl.goodness_of_fit(fit).p_value) < 4 * toys.p_error


def decay_fit(times):
    cost = gl.Unbinned(
        times,
        lambda t, rate: rate * np.exp(-rate * t),
        (0, np.inf),
        extended=False,
        integral=lambda rate: 1,
    )
    return gl.fit(cost, {"rate": 1}, limits={"rate": (0, None)})


def test_anderson_darling_against_scipy():
    times = np.random.default_rng(2).exponential(2, 60)
    ours = gl.goodness_of_fit(decay_fit(times), n=300, rng=1)
    theirs = scipy.stats.goodness_of_fit(
        scipy.stats.expon, times, known_params={"loc": 0}, n_mc_samples=2000, random_state=1
    )
    assert ours.statistic == pytest.approx(theirs.statistic, rel=0.01)
    assert abs(ours.p_value - theirs.pvalue) < 4 * ours.p_error


@pytest.mark.parametrize("method", ["distribution", "binned"])
def test_events_of_another_law_are_rejected(method):
    rng = np.random.default_rng(1)
    wrong, right = (
        gl.goodness_of_fit(decay_fit(rng.gamma(k, 1, 200)), method, n=60, rng=1) for k in (3, 1)
    )
    assert wrong.p_value == pytest.approx(1 / 61) and right.p_value > 0.02


def test_nothing_to_test():
    with pytest.raises(ValueError, match="0 degrees of freedom"):
        gl.goodness_of_fit(gl.fit(gl.CStat(5), {"signal": 1}))
