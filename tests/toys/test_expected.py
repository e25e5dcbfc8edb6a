"""Expected limits, against exact sums and against each toy's own limit."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gammalike as gl

SHARES = stats.norm.cdf([-2, -1, 0, 1, 2])
METHODS = ["corrected", "profile", "bounded", "unbounded", "cls"]


@pytest.mark.parametrize("method", [*METHODS, "bayes"])
@pytest.mark.parametrize("background", [0.7, 12])
def test_one_bin_has_the_limits_of_its_outcomes(background, method):
    fit = gl.fit(gl.CStat(5, background=background), {"signal": 1})
    n = 100 if method == "bayes" else 10_000
    found = gl.toys.expected_limits(fit, "signal", method=method, n=n, rng=1)
    counts = np.arange(60)
    limits = gl.Counting(counts, background=background).upper_limit(method=method).value
    assert np.abs(found.limits[:, None] - limits).min(axis=1).max() < 2e-3
    chances = stats.poisson.pmf(counts, background)
    slack = 3 * np.sqrt(SHARES * (1 - SHARES) / n)
    assert np.all((limits <= found.expected[:, None] + 2e-3) @ chances > SHARES - slack)
    assert np.all((limits < found.expected[:, None] - 2e-3) @ chances < SHARES + slack)


def test_the_bands_make_a_table():
    fit = gl.fit(gl.CStat(5, background=3), {"signal": 1})
    found = gl.toys.expected_limits(fit, "signal", 0.9, "cls", n=100, rng=1)
    table = found.to_astropy()
    assert list(table["sigma"]) == [-2, -1, 0, 1, 2]
    assert list(table["expected"]) == list(found.expected)
    assert [table.meta[key] for key in ("cl", "method", "observed")] == [0.9, "cls", found.observed]


def targets():
    response = gl.Response(np.geomspace(0.3, 30, 7), 1e13)
    background = -20 * np.diff(response.edges**-1.2)
    rng = np.random.default_rng(1)

    def spectrum(energy, sv):
        return sv * 1e12 * energy**-1.5 * np.exp(-energy / 10)

    return sum(
        gl.OnOff(
            rng.poisson(background),
            rng.poisson(5 * background),
            0.2,
            response,
            spectrum,
            efficiency=gl.LogNormal(median, dex=0.3, name=f"j{k}"),
            background_scale=gl.Normal(1, 0.05, name=f"alpha{k}"),
        )
        for k, median in enumerate((1, 2))
    )


@pytest.mark.parametrize("method", ["corrected", "cls"])
@pytest.mark.slow
def test_targets_against_a_plain_loop(method):
    fit = gl.fit(targets(), {"sv": 1e-25})
    null = gl.fit(fit, fixed={"sv": 0}).values
    rng = np.random.default_rng(2)
    toys = [gl.fit(gl.toys.simulate(fit.cost, null, rng=rng), {"sv": 1e-25}) for _ in range(40)]
    loop = [gl.upper_limit(toy, "sv", method=method).value for toy in toys]
    found = gl.toys.expected_limits(fit, "sv", method=method, rng=1)
    assert found.observed == gl.upper_limit(fit, "sv", method=method).value
    assert not found.failed and stats.ks_2samp(found.limits, loop).pvalue > 0.01


def test_held_measurements_leave_the_scatter_of_the_counts():
    fit = gl.fit(gl.CStat(30, background=30, efficiency=gl.LogNormal(1, dex=0.4)), {"signal": 1})
    held = gl.toys.expected_limits(fit, "signal", redraw=False, n=300, rng=1)
    limits = gl.Counting(np.arange(80), background=30, efficiency=gl.LogNormal(1, dex=0.4))
    misses = np.abs(held.limits[:, None] / limits.upper_limit().value - 1).min(axis=1)
    assert misses.max() < 2e-3
    singly = gl.toys.expected_limits(fit, lambda signal: signal, redraw=False, n=10, rng=1)
    assert np.abs(singly.limits[:, None] / limits.upper_limit().value - 1).min(axis=1).max() < 5e-3


def test_events():
    cost = gl.Unbinned([0.3, 0.6], lambda x, s: s + 0 * x, (0, 1), background=lambda x: 4 + 0 * x)
    found = gl.toys.expected_limits(gl.fit(cost, {"s": 1}), "s", n=4000, rng=1)
    assert found.expected[2] == approx(gl.Counting(4, background=4).upper_limit().value, rel=1e-3)


def cls_limits(efficiency):
    counts = gl.Counting(100, 500, 0.2, efficiency=efficiency)
    fit = gl.fit(counts.cost(), {"signal": 1})
    return [counts.upper_limit(method="cls"), gl.upper_limit(fit, "signal", method="cls")]


@pytest.mark.parametrize("width", [0.3, 0.92])
def test_cls_bands_are_those_of_repeated_experiments(width):
    rng, n = np.random.default_rng(1), 40_000
    measured = gl.LogNormal(rng.lognormal(0, width, n), width)
    repeats = gl.Counting(rng.poisson(100, n), rng.poisson(500, n), 0.2, efficiency=measured)
    expected = np.quantile(repeats.upper_limit(method="cls").value, SHARES)
    for limit in cls_limits(gl.LogNormal(1, width)):
        assert limit.expected == approx(expected, rel=0.06)


def test_cls_bands_of_several_targets():
    fit = gl.fit(targets(), {"sv": 1e-25})
    toys = gl.toys.expected_limits(fit, "sv", method="cls", n=3000, rng=1)
    assert gl.upper_limit(fit, "sv", method="cls").expected == approx(toys.expected, 0.2, 0)


def test_cls_bands_that_are_not_known_point_to_the_toys():
    for limit in cls_limits(gl.Normal(1, 0.3)):
        assert np.isnan(limit.expected[[0, 1, 3, 4]]).all() and "expected_limits" in repr(limit)


def test_results_merge_and_plot():
    fit = gl.fit(gl.CStat(5, background=4), {"signal": 1})
    runs = [gl.toys.expected_limits(fit, "signal", n=50, rng=k) for k in (1, 2)]
    assert gl.toys.merge(*runs).n == 100
    line = gl.plot.expected_limits([1, 2], runs).lines[-1]
    assert list(line.get_ydata()) == [runs[0].observed] * 2


def test_a_parameter_that_is_no_signal_is_refused():
    fit = gl.fit(gl.Chi2([1, 2], [1, 2], 1.0, lambda x, a: a + x), {"a": 1})
    with pytest.raises(ValueError, match="must measure one signal"):
        gl.toys.expected_limits(fit, "a")
