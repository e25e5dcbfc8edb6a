"""Toys whose minimum lies where the model touches zero."""

import numpy as np
from pytest import approx
from scipy import optimize

import gammalike as gl
from gammalike.fitting.minimize import minimize
from gammalike.toys.engine.experiment import Experiment

X = np.linspace(-1, 1, 12)


def tilted(x, rate, slope):
    return rate + slope * x


def lowest_cost(counts):
    """The rate is the mean count, and the slope may not exceed it."""
    rate = counts.mean()

    def cost(slope):
        return gl.cstat(counts, tilted(X, rate, slope)).sum()

    inside = optimize.minimize_scalar(cost, bounds=(-rate, rate), method="bounded").fun
    return min(inside, cost(-rate), cost(rate))


def test_minima_on_a_wall_are_found_in_the_batch():
    fit = gl.fit(gl.CStat(tilted(X, 1, 0.8), X, tilted), {"rate": 1, "slope": 0})
    experiment = Experiment(fit.objective, fit.point)
    toys = experiment.draw(200, np.random.default_rng(1))
    with np.errstate(all="ignore"):
        found = minimize(toys, np.repeat(fit.point.x[:, None], 200, axis=1))
    rate, slope = found.x
    assert np.mean(slope > 0.999 * rate) > 0.2
    exact = [lowest_cost(counts) for counts in toys.parts[0].term.data[0]]
    assert found.sound_value == approx(exact, abs=1e-4)
