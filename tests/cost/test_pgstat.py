"""PGStat against a direct minimisation over each bin's background, and in every helper."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from iminuit import Minuit
from pytest import approx
from scipy.special import xlogy

import gammalike as gl

X = np.arange(1.0, 7)
COUNTS = np.array([95, 70, 52, 41, 47, 38])
BACKGROUND = np.array([50.0, 46, 43, 40, 38, 35])
ERROR = np.array([6.0, 5, 5, 4, 4, 3])
START = {"a": 40, "b": 1}


def model(x, a, b):
    return a * x**-b


def grad(x, a, b):
    return [x**-b, -np.log(x) * model(x, a, b)]


def spectrum(**options):
    return gl.PGStat(COUNTS, BACKGROUND, ERROR, X, model, **options)


def brute_force(n, estimate, error, signal):
    def cost(b):
        mean = signal + b
        return 2 * (mean - n + xlogy(n, n) - xlogy(n, mean)) + ((b - estimate) / error) ** 2

    least = max(-signal, 0)
    bounds = least, least + n + abs(estimate) + 1
    found = scipy.optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-12})
    return min(found.fun, cost(least)) - (min(estimate, 0) / error) ** 2


def signed(n, estimate, error, **options):
    return gl.PGStat([n], estimate, error, [1.0], lambda x, signal: signal * x, **options)


def random_bins(size):
    rng = np.random.default_rng(1)
    for _ in range(size):
        scale = 10 ** rng.uniform(-1, 3)
        error = scale * 10 ** rng.uniform(-2, 0.5)
        yield rng.poisson(scale), rng.normal(scale, error), error, rng.normal(0, scale)


def test_each_bin_matches_brute_force():
    for n, estimate, error, signal in random_bins(400):
        expected = brute_force(n, estimate, error, signal)
        assert signed(n, estimate, error)(signal) == approx(expected, rel=1e-5, abs=1e-6)


def test_slopes_match_differences():
    for n, estimate, error, signal in random_bins(200):
        cost = signed(n, estimate, error, grad=lambda x, signal: [x])
        step = 1e-5 * abs(signal)
        numeric = (cost(signal + step) - cost(signal - step)) / (2 * step)
        assert cost.grad(signal)[0] == approx(numeric, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("error", [0, 1e-12, 1e-5])
def test_without_an_error_it_is_cstat(error):
    background = np.r_[0, BACKGROUND[1:]]
    cost = gl.PGStat(COUNTS, background, error, X, model)
    known = gl.CStat(COUNTS, X, model, background=background)
    for a in (1, 40, 1e9):
        assert cost(a, 1) == approx(known(a, 1), rel=1e-8)
    assert cost.prediction(START) == approx(known.prediction(START))


def test_plain_minuit_gradients_and_pickles():
    cost = spectrum(grad=grad, background_scale=gl.Normal(1, 0.05))
    minuit = Minuit(cost, **START, background_scale=1).migrad().hesse()
    fit = gl.fit(pickle.loads(pickle.dumps(cost)), START)
    assert minuit.fval == approx(fit.fval, abs=1e-3)
    assert list(minuit.errors) == approx(list(fit.errors), rel=0.02)
    assert fit.ndof == 4


def test_significance_and_limit_of_one_bin():
    fit = gl.fit(gl.PGStat(25, 9, 2), {"signal": 10})
    assert gl.wilks(fit, {"signal": 0}).ts == approx(brute_force(25, 9, 2, 0), rel=1e-5)
    limit = gl.upper_limit(fit, "signal", method="bounded").value
    assert brute_force(25, 9, 2, limit) == approx(2.705543, rel=1e-3)
    assert gl.upper_limit(fit, "signal", method="cls").value == approx(limit, rel=0.01)


def test_the_floor_holds_without_counts():
    fit = gl.fit(gl.PGStat(0, 3, 0.5), {"signal": 1})
    assert gl.upper_limit(fit, "signal", method="profile").value == approx(2.995732, rel=1e-4)


def test_toys_redraw_counts_and_estimate():
    cost = gl.PGStat(np.full(20_000, 30), 20, 4)
    toy = cost.simulate([10], np.random.default_rng(2))
    assert (toy.counts.mean(), toy.counts.var()) == approx((30, 30), rel=0.03)
    assert np.all(toy.counts % 1 == 0)
    assert scipy.stats.kstest(toy.background, scipy.stats.norm(20, 4).cdf).pvalue > 0.002
    assert toy(10) == approx(gl.PGStat(toy.counts, toy.background, 4)(10))
    assert cost.simulate([12], None)(12) == approx(0, abs=1e-8)


def test_the_tail_matches_a_sum_over_outcomes():
    fit = gl.fit(gl.PGStat(30, 8, 2), {"signal": 10})
    observed = gl.wilks(fit, {"signal": 0}).ts
    truth = fit.cost.prediction([0])
    exact = 0
    for n in range(1, 80):  # for each count, the estimate below which the TS is higher
        edge = scipy.optimize.brentq(
            lambda b, n=n: brute_force(n, b, 2, 0) - observed if b > -40 else 1, -40, n
        )
        exact += scipy.stats.poisson.pmf(n, truth) * scipy.stats.norm.cdf(edge, truth, 2)
    found = gl.toys.tail_probability(fit, {"signal": 0}, n=10_000, rng=3)
    assert exact < 1e-5
    assert found.relative_error < 0.1
    assert found.p_value == approx(exact, rel=4 * found.relative_error)


def test_the_tail_of_a_sparse_bin_matches_plain_toys():
    fit = gl.fit(gl.PGStat(5, 1, 0.6), {"signal": 3})
    plain = gl.toys.null_distribution(fit, {"signal": 0}, n=40_000, rng=1)
    found = gl.toys.tail_probability(fit, {"signal": 0}, n=10_000, rng=2)
    assert abs(found.p_value - plain.p_value) < 4 * np.hypot(found.p_error, plain.p_error)


def test_moments_match_those_of_drawn_data():
    term = gl.PGStat([8], 5, 1.5).term()
    prediction = term.predict([3.0])
    means = [np.repeat(mean, 100_000) for mean in term.means([3.0])]
    values = term.law.statistic(term.law.draw(means, np.random.default_rng(7)), prediction)
    moments = term.law.moments(term.data, prediction)
    assert term([3.0]) - moments.excess == approx(values.mean(), rel=0.02)
    assert moments.variance == approx(values.var(), rel=0.05)


def test_batched_toys_have_unit_pulls():
    cost = gl.PGStat(20 * COUNTS, 20 * BACKGROUND, 10 * ERROR, X, model)
    found = gl.toys.estimates(gl.fit(cost, START), n=2000, rng=4)
    assert found.failed == 0
    assert found.pull_width["a"] == approx(1, abs=0.06)


def test_goodness_of_fit_by_toys_agrees_with_chi_square():
    fit = gl.fit(spectrum(), START)
    law = gl.goodness_of_fit(fit)
    assert law.method == "chi2"
    assert gl.goodness_of_fit(fit, "toys", rng=5).p_value == approx(law.p_value, abs=0.04)


def test_plots_show_the_profiled_background():
    fit = gl.fit(spectrum(), START)
    lines = {line.get_label(): line for line in gl.plot.counts(fit).lines}
    assert lines["model"].get_ydata()[::2] == approx(fit.cost.prediction(fit.values))
    assert np.sum(fit.cost.pulls(fit.values) ** 2) == approx(fit.fval)


def test_data_can_be_assigned_and_masked():
    cost = spectrum()
    cost.error = 2 * ERROR
    cost.background = np.ma.masked_array(BACKGROUND, X == 2)
    keep = X != 2
    fresh = gl.PGStat(COUNTS[keep], BACKGROUND[keep], 2 * ERROR[keep], X[keep], model)
    assert cost(40, 1) == fresh(40, 1)


@pytest.mark.parametrize("error", [0.1, 0.5, 1.5])
def test_many_faint_bins_are_not_biased(error):
    rng = np.random.default_rng(6)
    x = np.linspace(0.5, 1.5, 5000)
    data = rng.poisson(0.5 * x + 0.5), rng.normal(0.5, error, 5000), error, x, lambda x, s: s * x
    merged, plain = (gl.fit(gl.PGStat(*data, min_off=m), {"s": 0.5}) for m in ("auto", 0))
    assert merged.values[0] == approx(0.5, abs=3 * merged.errors[0])
    assert (abs(plain.values[0] - 0.5) > 4 * plain.errors[0]) == bool(merged.notes) == (error > 0.1)


def test_a_group_adds_counts_estimates_and_variances():
    cost = gl.PGStat([1, 0, 3], [0.5, -0.2, 0.9], [0.3, 0.4, 1.2], min_off=50)
    assert cost(0.4) == approx(gl.PGStat(4, 1.2, 1.3)(1.2))
    assert cost.prediction([0.4]).sum() == approx(gl.PGStat(4, 1.2, 1.3).prediction([1.2]))


def test_sparse_runs_are_merged_across_their_sum():
    rng = np.random.default_rng(2)
    counts, estimates = rng.poisson(0.7, (100, 3)), rng.normal(0.5, 0.5, (100, 3))
    total = sum(gl.PGStat(n, b, 0.5) for n, b in zip(counts, estimates, strict=True))
    fit = gl.fit(total, {"signal": 0.5})
    assert fit.values[0] == approx(counts.mean() - estimates.mean(), abs=0.3 * fit.errors[0])
    again = gl.fit(gl.toys.simulate(total, fit.values, rng=1), {"signal": 0.5})
    assert again.values[0] == approx(fit.values[0], abs=4 * fit.errors[0])


def test_a_line_keeps_its_bins():
    rng = np.random.default_rng(3)
    x = np.arange(300.0)
    cost = gl.PGStat(rng.poisson(0.5 + 25 * (x == 150)), rng.normal(0.5, 0.5, 300), 0.5, x, line)
    fits = [gl.fit(cost.changed(min_off=m), {"height": 5}) for m in ("auto", 0)]
    merged, plain = (gl.wilks(fit, {"height": 0}).significance for fit in fits)
    assert cost.notes and merged > 0.7 * plain > 5


def line(x, height):
    return height * (x == 150)


def test_flux_points_are_those_of_each_bin():
    response = gl.Response([1, 2, 4], exposure=100.0)
    cost = gl.PGStat([95, 42], [50, 40], [6, 4], response, gl.spectra.power_law)
    points = gl.flux_points(gl.fit(cost, {"amplitude": 1, "index": 2}), [1, 2, 4])
    expected = [brute_force(95, 50, 6, 0), brute_force(42, 40, 4, 0)]
    assert points.ts == approx(expected, rel=1e-3)


def test_the_default_limit_adds_a_fraction_of_a_count_to_the_counts_alone():
    limit = gl.upper_limit(gl.fit(gl.PGStat(25, 9, 2), {"signal": 10}), "signal").value
    assert brute_force(25 + 2 / 3, 9, 2, limit) == approx(2.705543, rel=0.02)


def test_joined_responses_give_the_plain_sum():
    response = gl.Response(np.arange(1.0, 8), migration=0.8 * np.eye(6) + 0.03)
    one = gl.PGStat(COUNTS, BACKGROUND, ERROR, response, model)
    other = gl.PGStat(COUNTS[::-1], BACKGROUND, 2 * ERROR, response, model)
    assert (one + other)(40, 1) == approx(one(40, 1) + other(40, 1))


@pytest.mark.parametrize(
    ("background", "error", "message"),
    [
        (3, -1, "error must be finite and non-negative"),
        (np.nan, 1, "background must be finite"),
        (-1, 0, "background must be non-negative where error is 0"),
        ([1, 2, 3], 1, "background has shape"),
    ],
)
def test_bad_input_is_named(background, error, message):
    with pytest.raises(ValueError, match=message):
        gl.PGStat([4, 5], background, error)
