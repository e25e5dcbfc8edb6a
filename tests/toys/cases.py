"""Fits, exact p-values and checks that the tests of toys share."""

import os
import tracemalloc
from contextlib import contextmanager

import numpy as np
import scipy.stats

import gammalike as gl
from gammalike.toys.engine.ratio import Ratio

X = np.geomspace(1, 10, 30)
SIGNAL = {"signal": 0}
NULL = {"index": 2}
TOYS = int(os.environ.get("GAMMALIKE_TOYS", 2000))


def onoff(*counts, **options):
    return gl.fit(gl.OnOff(*counts, **options), {"signal": 5})


def exact_p(n_on, n_off, alpha):
    """The chance of a Li & Ma significance as high, under the fit without a signal."""
    mu_off, k = (n_on + n_off) / (1 + alpha), np.arange(400)
    chance = np.outer(
        scipy.stats.poisson.pmf(k, alpha * mu_off), scipy.stats.poisson.pmf(k, mu_off)
    )
    return chance[gl.li_ma(k[:, None], k, alpha) >= gl.li_ma(n_on, n_off, alpha) - 1e-9].sum()


def bump(x, height, position):
    return height * np.exp(-0.5 * ((x - position) / 1.5) ** 2)


def power_law_fit():
    cost = gl.CStat(30 * X**-2.1, X, lambda x, norm, index: norm * x**-index)
    return gl.fit(cost, {"norm": 10, "index": 2})


def fitted(fit, null, n=TOYS):
    ratio = Ratio.of(fit, null)
    sample = ratio.experiment.draw(n, np.random.default_rng(1))
    return sample, ratio(sample).ts


def assert_agree(ts, expected):
    assert np.mean(np.abs(ts - expected) < 0.01) >= 0.999
    assert np.mean(expected > 1) > 0.1


def falling(mean):
    return mean * X**-1.5 / np.mean(X**-1.5)


@contextmanager
def little_memory():
    """Fail if the block ever holds more than 30 MB; a chunk of toys reserves 16."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6
