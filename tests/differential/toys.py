"""Toys against a plain loop of `simulate`, `fit` and the helper, where there are several minima.

The two draw different toys, so they are compared as samples.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import fisher_exact, ks_2samp

import gammalike as gl

SEED = 30_000
# The number of toys in a plain loop, and how many times as many the library draws.
LOOP = 200
MORE = 5
# The chance that a run fails although all toys are right.
FALSE_ALARM = 0.002
# Samples are compared to this many decimals, which hides where a minimiser happens to stop.
DECIMALS = 2


def line(x, height, place):
    return height * np.exp(-0.5 * ((x - place) / 0.12) ** 2)


def pulse(x, delay):
    return line(x, 4, delay)


def broken(x, amplitude, change, knee):
    return amplitude * np.exp(-0.5 * x + change * np.maximum(x - knee, 0))


def wave(x, level, depth, frequency, phase):
    return level * (1 + depth * np.cos(2 * np.pi * frequency * x + phase))


def power(x, amplitude, index):
    return amplitude * np.exp(-index * (x - 3))


class Analysis(NamedTuple):
    """A faint feature. `shape` has several minima, and a `strength` of 0 turns it off."""

    model: object
    background: float
    truth: dict
    limits: dict
    strength: str | None
    shape: str


X = np.linspace(0, 6, 48)
ANALYSES = {
    "line": Analysis(
        line,
        5,
        {"height": 4, "place": 2.5},
        {"height": (0, None), "place": (0.3, 5.7)},
        "height",
        "place",
    ),
    "delay": Analysis(pulse, 5, {"delay": 3}, {"delay": (0.3, 5.7)}, None, "delay"),
    "break": Analysis(
        broken,
        1,
        {"amplitude": 60, "change": -0.15, "knee": 3},
        {"amplitude": (0, None), "change": (-2, 2), "knee": (0.5, 5.5)},
        "change",
        "knee",
    ),
    "period": Analysis(
        wave,
        0,
        {"level": 10, "depth": 0.17, "frequency": 1.7, "phase": 1},
        {"level": (0, None), "depth": (0, 1), "frequency": (0.5, 3.5)},
        "depth",
        "frequency",
    ),
    "faint index": Analysis(
        power,
        5,
        {"amplitude": 0.5, "index": 0.3},
        {"amplitude": (0, None), "index": (-3, 3)},
        "amplitude",
        "index",
    ),
}
KINDS = list(ANALYSES)


@dataclass(frozen=True)
class Comparison:
    subject: str
    p_value: float
    detail: str

    def __str__(self):
        return f"{self.subject}: p = {self.p_value:.2g} ({self.detail})"


def differing(comparisons):
    return [one for one in comparisons if not one.p_value > FALSE_ALARM / len(comparisons)]


def compare(number, size=LOOP):
    """Compare each toy function with its loop, on the data of this number."""
    kind = KINDS[number % len(KINDS)]
    study = Study(ANALYSES[kind], np.random.default_rng([SEED, number]), size)
    results = {**study.at_true_shape(), "estimates": study.estimates()}
    if study.analysis.strength:
        results["null_distribution without the feature"] = study.without_feature()
    return [Comparison(f"toys {number} ({kind}) {name}", *found) for name, found in results.items()]


class Study:
    """One data set and its fit. Each comparison gives a p-value and a description."""

    def __init__(self, analysis, rng, size):
        self.analysis = analysis
        self.rng = rng
        self.size = size
        self.options = {"n": MORE * size, "rng": rng, "n_jobs": 1}
        counts = rng.poisson(analysis.model(X, **analysis.truth) + analysis.background)
        self.cost = gl.CStat(counts, X, analysis.model, background=analysis.background)
        self.fit = self.analyse(self.cost)

    def analyse(self, cost):
        return gl.fit(cost, self.analysis.truth, limits=self.analysis.limits)

    def loop(self, held):
        """Fits of toys drawn at the fit with these values held. A refused one is None."""
        values = (gl.fit(self.fit, fixed=held) if held else self.fit).values
        toys = (gl.toys.simulate(self.cost, values, rng=self.rng) for _ in range(self.size))
        return [unless_refused(self.analyse, toy) for toy in toys]

    def null_distribution(self, null, fits):
        looped = each_of(fits, lambda fit: gl.wilks(fit, null).ts)
        toys = gl.toys.null_distribution(self.fit, null, **self.options).ts
        return same_distribution(toys, looped), looped

    def without_feature(self):
        null = {self.analysis.strength: 0}
        return self.null_distribution(null, self.loop(null))[0]

    def at_true_shape(self):
        name = self.analysis.shape
        null = {name: self.analysis.truth[name]}
        fits = self.loop(null)
        found, ts = self.null_distribution(null, fits)
        return {
            f"null_distribution of {name}": found,
            f"coverage of {name}": self.coverage(name, null[name], ts),
        }

    def coverage(self, name, truth, ts):
        """A toy covers if the truth is not excluded, in whichever piece of the interval it lies."""
        share = gl.toys.coverage(self.fit, name, [truth], **self.options).coverage[0]
        covered = round(share * self.options["n"])
        looped = int(np.sum(ts <= 1))
        table = [[covered, self.options["n"] - covered], [looped, self.size - looped]]
        return fisher_exact(table).pvalue, f"toys {share:.3f}, loop {looped / self.size:.3f}"

    def estimates(self):
        """The shape of a feature that is absent has no value, so it is given the true one."""
        strength, shape = self.analysis.strength, self.analysis.shape

        def estimate(values):
            is_absent = np.abs(values[strength]) < 1e-6 if strength else False
            return np.where(is_absent, self.analysis.truth[shape], values[shape])

        looped = each_of(self.loop({}), lambda fit: estimate(fit.values))
        toys = estimate(gl.toys.estimates(self.fit, **self.options).values)
        return same_distribution(toys, looped)


def unless_refused(function, argument):
    try:
        return function(argument)
    except (ValueError, gl.FitError):
        return None


def each_of(fits, statement):
    """The statement on each fit, or NaN where either was refused."""
    found = [None if fit is None else unless_refused(statement, fit) for fit in fits]
    return np.array([np.nan if value is None else value for value in found], float)


def same_distribution(toys, looped):
    """The Kolmogorov-Smirnov test. A failed toy counts as the highest value."""
    first, second = (np.nan_to_num(x.round(DECIMALS), nan=1e30) for x in (toys, looped))
    detail = f"toys {describe(toys)}; loop {describe(looped)}"
    return ks_2samp(first, second, method="asymp").pvalue, detail


def describe(sample):
    found = sample[np.isfinite(sample)]
    spread = f"{found.mean():.2f} +- {found.std():.2f}" if found.size else "nothing"
    return f"{spread}, {sample.size - found.size} failed"
