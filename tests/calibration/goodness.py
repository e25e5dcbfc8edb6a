"""How often a true model is rejected."""

from functools import partial

import numpy as np

import gammalike as gl
from tests.calibration.harness import Simulation, false_alarms
from tests.calibration.spectra import INDEX, Source

TITLE = "Goodness of fit"
TOYS = 99  # fewer than by default, which makes a p-value coarser but no less valid
LEVELS = (0.2, 0.05)


def judged(fit, rng, n=TOYS):
    return false_alarms("`goodness_of_fit`", gl.goodness_of_fit(fit, n=n, rng=rng).p_value, LEVELS)


def binned(source, rng):
    return judged(source.fit_both(rng), rng)


def unbinned(rng):
    energies = 1 + rng.pareto(INDEX - 1, 50)
    cost = gl.Unbinned(energies, lambda e, index: e**-index, (1, np.inf), extended=False)
    return judged(gl.fit(cost, {"index": 2}), rng, n=19)


def gaussian(rng):
    x = np.linspace(0, 1, 8)
    cost = gl.Chi2(x, rng.normal(1 + 2 * x, 0.3), 0.3, lambda x, a, b: a + b * x)
    return judged(gl.fit(cost, {"a": 0, "b": 1}), rng)


SOURCES = {
    "20 counts in 30 bins": Source(15, 5, bins=30),
    "1000 counts in 30 bins": Source(700, 300, bins=30),
    "60 counts in 100 sparse ON/OFF bins": Source(40, 20, (0.2,), bins=100),
    "Three ON/OFF runs of 3000 counts": Source(6000, 3000, (0.1, 0.2, 0.5), bins=8),
}
STUDIES = [
    *(Simulation(name, partial(binned, source), 3200) for name, source in SOURCES.items()),
    Simulation("50 unbinned events", unbinned, 600),
    Simulation("Eight points with Gaussian errors", gaussian, 3200),
]
