import numpy as np
import pytest
import scipy.stats

import gammalike as gl
from tests.toys.cases import SIGNAL, X, bump, exact_p, onoff


@pytest.mark.parametrize("counts", [(24, 20, 0.25), (100, 40, 1), (7, 0, 0.2), (50, 20, 0.25)])
def test_tail_of_one_bin_and_its_error(counts):
    fit, exact = onoff(*counts), exact_p(*counts)
    runs = [gl.toys.tail_probability(fit, SIGNAL, n=2000, rng=seed) for seed in range(25)]
    pulls = [(r.p_value - exact) / r.p_error for r in runs]
    assert abs(np.mean(pulls)) < 0.8 and 0.55 < np.std(pulls) < 1.45
    assert runs[0].significance > 6 or max(r.relative_error for r in runs) < 0.1


def spectrum(amplitude, free):
    background = 3 * X**-1.5
    cost = gl.OnOff(
        background + amplitude * X**-2, 5 * background, 0.2, X, gl.spectra.power_law, min_off=0
    )
    options = {"limits": {"index": (1, 4)}} if free else {"fixed": {"index": 2}}
    return gl.fit(cost, {"amplitude": 1, "index": 2}, **options)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.slow
def test_tail_of_a_spectrum(free):
    null = {"amplitude": 0}
    brute = gl.toys.null_distribution(fit := spectrum(3.3, free), null, n=60_000, rng=1)
    tail = gl.toys.tail_probability(fit, null, n=5000, rng=2)
    assert 3 < tail.significance < 4
    assert abs(tail.p_value - brute.p_value) < 4 * np.hypot(tail.p_error, brute.p_error)
    far = gl.toys.tail_probability(spectrum(5.5, free), null, n=20_000, rng=2)
    assert far.significance > 5 and far.relative_error < 0.1


@pytest.mark.parametrize("null", [{"b": 0}, {"a": 0, "b": 0}, {"a": 0, "b": 0, "c": 0}])
def test_tail_of_a_two_sided_gaussian_test(null):
    cost = gl.Chi2(X, 1 + 0.3 * X, 0.2, lambda x, a, b, c: a + b * x + c * x**2)
    fit = gl.fit(cost, {"a": 1, "b": 1, "c": 1})
    scale = np.sqrt(36 / gl.wilks(fit, null).ts)
    fit = gl.fit(gl.toys.asimov(cost, scale * fit.values), fit.values)
    tail = gl.toys.tail_probability(fit, null, rng=1)
    assert abs(tail.p_value - gl.ts_to_p(36, len(null))) < 4 * tail.p_error
    assert tail.relative_error < 0.1


def test_tail_refuses_uneven_weights():
    with pytest.raises(RuntimeError, match="too uneven"):
        gl.toys.tail_probability(onoff(24, 20, 0.25), SIGNAL, n=30, rng=1)
    split = gl.Chi2([0], [6], 1, lambda x, signal: signal, yerror_upper=2)
    with pytest.raises(RuntimeError, match="too uneven"):
        gl.toys.tail_probability(gl.fit(split, {"signal": 1}), SIGNAL, n=1000, rng=1)


@pytest.mark.parametrize("count", [1, 3])
def test_tail_with_almost_no_background(count):
    tail = gl.toys.tail_probability(
        gl.fit(gl.CStat(count, background=1e-3), {"signal": 1}), SIGNAL, n=2000, rng=1
    )
    assert abs(tail.p_value - scipy.stats.poisson.sf(count - 1, 1e-3)) < 4 * tail.p_error


def test_tail_of_a_wide_search():
    x = np.arange(400.0)
    limits = {"height": (0, None), "position": (0, 399)}
    fit = gl.fit(
        gl.Chi2(x, bump(x, 3.4, 17), 1, bump), {"height": 1, "position": 17}, limits=limits
    )
    tail = gl.toys.tail_probability(fit, {"height": 0}, n=1000, rng=1)
    rice = 399 / (1.5 * 2**0.5) / (2 * np.pi) * np.exp(-tail.observed / 2)
    assert abs(tail.p_value - rice) < 4 * tail.p_error < 0.4 * rice
