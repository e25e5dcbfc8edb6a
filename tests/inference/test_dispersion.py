import numpy as np
from pytest import approx

import gammalike as gl
from gammalike.inference.dispersion import inflation
from gammalike.inference.hypothesis import Hypothesis

X = np.linspace(1, 2, 200)


def fitted(rng, off, signal=0.0, **options):
    n_on = rng.poisson(0.1 * off + signal * X)
    cost = gl.OnOff(n_on, rng.poisson(off, len(X)), 0.1, X, lambda x, s: s * x, **options)
    return gl.fit(cost, {"s": 0.01}, limits={"s": (0, None)})


def test_the_inflation_is_the_mean_ts_of_empty_fields():
    rng = np.random.default_rng(0)
    found = []
    for _ in range(400):
        fit = fitted(rng, off=5)
        with fit.objective.in_use():
            hypothesis = Hypothesis.of(fit, {"s": 0})
            null, best = hypothesis.point.x[:, None], hypothesis.fit.point.x[:, None]
            found.append((hypothesis.ts, *inflation(hypothesis.fit.objective, null, best)))
    ts, factors = np.array(found).T
    excesses = ts > 1e-6
    error = ts[excesses].std() / np.sqrt(excesses.sum())
    assert factors[excesses].mean() == approx(ts[excesses].mean(), abs=3 * error)
    assert factors[excesses].min() > 1.2


def test_a_detection_that_hangs_on_noisy_backgrounds_says_so():
    def notes(off, signal, **options):
        return gl.wilks(fitted(np.random.default_rng(0), off, signal, **options), {"s": 0}).notes

    assert "may be only" in notes(5, 0.17)[0]
    assert not notes(5, 0.17, min_off=20)
    assert not notes(100, 0.7)
    assert not gl.wilks(gl.fit(gl.OnOff(7, 3, 0.1), {"signal": 5}), {"signal": 0}).notes
