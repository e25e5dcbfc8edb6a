"""Searches in vain: for another model, among independent trials, and for a line or any index."""

from functools import partial

import numpy as np
from scipy import stats

import gammalike as gl
from tests.calibration.counting import LI_MA_SIGMAS
from tests.calibration.harness import Promise, Simulation, false_alarms
from tests.calibration.spectra import Source

TITLE = "Trials and searches"
TOYS = 199  # fewer than by default, so that more p-values come from the extrapolation
X = np.arange(40.0)


def hottest_pixel(background, rng):
    shape = (400, 100)
    means = background * rng.uniform(0.5, 1.5, shape)
    local = gl.li_ma(rng.poisson(means), rng.poisson(means / 0.2), 0.2).max(axis=1)
    found = gl.post_trial_sigma(local, shape[1])
    return {
        Promise(
            f"`post_trial_sigma` of Li & Ma ≥ {sigma}",
            "false alarms",
            stats.norm.sf(sigma),
            LI_MA_SIGMAS,
        ): partial(np.greater_equal, found, sigma)
        for sigma in (2, 3)
    }


def line(x, height, position):
    return height * np.exp(-0.5 * ((x - position) / 1.5) ** 2)


def line_search(background, rng):
    cost = gl.CStat(rng.poisson(background, len(X)), X, line, background=background)
    limits = {"height": (0, None), "position": (X[0], X[-1])}
    fit = gl.fit(cost, {"height": 1, "position": 20}, limits=limits)
    found = gl.toys.look_elsewhere(fit, {"height": 0}, n=TOYS, rng=rng)
    return false_alarms("`look_elsewhere`", found.p_value, (0.2, 0.05))


def free_index(source, rng):
    found = gl.toys.null_distribution(source.fit_both(rng), {"amplitude": 0}, n=TOYS, rng=rng)
    return false_alarms("`null_distribution`", found.p_value, (0.2, 0.05))


def other_model(rng):
    x = np.arange(1.0, 9)
    counts = rng.poisson(30 * x**-1.5)
    power = gl.fit(gl.CStat(counts, x, lambda x, a, b: a * x**-b), {"a": 30, "b": 1.5})
    decay = gl.fit(gl.CStat(counts, x, lambda x, a, b: a * np.exp(-b * x)), {"a": 50, "b": 0.6})
    found = gl.toys.compare(decay, power, n=TOYS, rng=rng)
    return false_alarms("`toys.compare` with an exponential", found.p_value, (0.2, 0.05))


STUDIES = [
    Simulation("A power law of 60 counts", other_model, 600),
    Simulation("The highest of 100 pixels of 3 counts", partial(hottest_pixel, 3), 250),
    Simulation("The highest of 100 pixels of 100 counts", partial(hottest_pixel, 100), 250),
    Simulation("A line anywhere in 40 bins of 0.5 counts", partial(line_search, 0.5), 600),
    Simulation("A line anywhere in 40 bins of 50 counts", partial(line_search, 50), 600),
    Simulation("Any index, over 30 ON/OFF counts", partial(free_index, Source(0, 30, (0.2,))), 600),
]
