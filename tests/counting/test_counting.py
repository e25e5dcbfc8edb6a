"""What `Counting` takes and returns, whatever the method."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gammalike as gl
from tests.counting.experiments import every_background, every_efficiency, experiment
from tests.support import close


@every_background
@every_efficiency
@pytest.mark.parametrize(("n_on", "b"), [(0, 2), (3, 9), (40, 6)])
def test_agrees_with_direct_minimisation(background, efficiency, n_on, b):
    counts = experiment(n_on, b, background, efficiency)
    fit = gl.fit(counts.cost(), {"signal": 5})
    for method in ("profile", "unbounded")[: 1 + (n_on > 0)]:
        ours, minuit = counts.interval(0.9, method), gl.interval(fit, "signal", 0.9, method)
        assert [ours.lower, ours.upper] == close([minuit.lower, minuit.upper], 1e-4)
    ours, minuit = counts.upper_limit(method="cls"), gl.upper_limit(fit, "signal", method="cls")
    assert [ours.value, *ours.expected] == close([minuit.value, *minuit.expected], 1e-3)
    assert max(counts.significance(), 0) == close(gl.wilks(fit, {"signal": 0}).significance, 1e-4)


@every_background
@every_efficiency
@pytest.mark.slow
def test_extreme_arrays_equal_scalars(background, efficiency):
    n_on, b = np.array([0, 0.3, 1, 30, 1e4, 1e9]), np.array([0, 1e-4, 2, 1e4, 1e9])
    counts = experiment(n_on[:, None], b, background, efficiency)
    for method in ("profile", "unbounded", "rolke"):
        found = counts.interval(0.9, method)
        assert np.all(found.lower <= found.upper)
        assert np.all(np.isfinite([found.lower, found.upper]))
        for i, j in {"profile": [(0, 0), (5, 4)], "unbounded": [(1, 1), (5, 0)]}.get(
            method, [(0, 3)]
        ):
            one = experiment(n_on[i], b[j], background, efficiency).interval(0.9, method)
            assert [one.lower, one.upper] == close([found.lower[i, j], found.upper[i, j]], 1e-7)
    assert np.all(counts.upper_limit(method="cls").value > 0)
    assert not np.isnan([counts.significance(), counts.p_value(), counts.sensitivity()]).any()


@pytest.mark.parametrize("shape", [(), (2,)])
def test_narrow_dtypes_do_not_overflow(shape):
    def held(dtype, *values):
        return [np.full(shape, value, dtype) for value in values]

    assert gl.li_ma(*held("u1", 200, 100, 1)) == pytest.approx(5.829220)
    n, b = held("u1", 90, 120)
    assert gl.Counting(n, background=b).significance() == pytest.approx(-2.866571)
    assert gl.li_ma(*held("i2", 7000, 30000), 0.2) == pytest.approx(11.42740)
    assert gl.li_ma(*held(">f4", 10010000, 50000000), 0.2) == pytest.approx(2.886190)


def test_results_keep_the_shape_and_mask_of_the_input():
    assert type(gl.Counting(3, 4, 0.2).upper_limit().value) is float
    assert gl.Counting([], [], 0.2).upper_limit().value.shape == (0,)
    n_on = np.ma.array([[12, -1, 12]] * 2, mask=[[0, 1, 0]] * 2)
    counts = gl.Counting(n_on, pd.Series([20] * 3), 0.25, efficiency=gl.Normal(1, [[0], [0.3]]))
    limits = counts.upper_limit(method="profile").value
    assert limits.mask.tolist() == n_on.mask.tolist()
    assert list(limits[:, 0]) == pytest.approx([13.84151, 18.00269])
    assert counts.upper_limit(method="cls").expected.mask.shape == (5, 2, 3)
    assert counts.sensitivity([[[3]], [[5]]]).mask.shape == (2, 2, 3)


def test_result_reports_open_ends_and_the_floor():
    found = gl.Counting([12, 4], [20, 60], 0.25, efficiency=gl.Normal(1, [0.7, 0.1])).upper_limit()
    assert list(found.value) == pytest.approx([np.inf, 2.995732])
    assert found.floored.tolist() == [False, True]
    assert "never rises" in str(found)
    assert "1 of 2 raised to the floor" in str(found)


def test_needs_little_memory_beyond_its_outputs():
    n_on = np.random.default_rng(1).poisson(10, 1_000_000)
    tracemalloc.start()
    gl.Counting(n_on, n_on[::-1], 1.0).upper_limit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9 * n_on.size + 4e6


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: gl.Counting([[1, 2], [3, -4]], 1, 1), r"n_on\[1, 1\] is -4"),
        (lambda: gl.Counting(1, 1, [1, np.nan]), r"alpha\[1\] is nan"),
        (lambda: gl.Counting([1, 2], [1, 2, 3], 1), "shapes do not match"),
        (lambda: gl.Counting(1, 1), "either n_off and alpha"),
        (lambda: gl.Counting(1, 1, gl.Normal(1, 1)), "alpha must hold real numbers"),
        (lambda: gl.Counting(1, 1, 1, efficiency=gl.Binomial(0, 5)), "efficiency must be"),
        (lambda: gl.Counting(1, 1, 1).interval(method="feldman-cousins"), "gl.toys.interval"),
        (lambda: gl.Counting(1.5, background=1).interval(method="feldman-cousins"), "whole"),
        (lambda: gl.Counting(1, 1, 1).interval(method="cls"), "use upper_limit"),
        (lambda: gl.Counting(1, 1, 1).upper_limit(95), "cl must be"),
        (lambda: gl.Counting(1, background=gl.Normal(1, 1)).p_value("exact"), "likelihood-ratio"),
        (
            lambda: gl.Counting(1, 1, 1, efficiency=gl.Normal(1, 0.3)).upper_limit(method="bayes"),
            "LogNormal",
        ),
        (lambda: gl.Counting([1, 2], 1, 1).cost(), "one unmasked experiment"),
    ],
)
def test_bad_input_is_refused_with_the_reason(ask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ask()
