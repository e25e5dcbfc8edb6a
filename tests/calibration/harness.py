"""Promises, the studies that test them, and the rows that result."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

import gammalike as gl

SLACK = 1.1
"""A statement may be wrong this many times as often as it says: 94.5 % for a 95 % limit."""
CHANCE = 2e-4
"""A row fails if it is this unlikely to be worse by luck, which is 3.5 sigma."""
POWER = 0.8
"""The chance with which a row must notice a fault, to be said to catch it."""
AIM = 1.5
"""The factor on the stated miss rate that each row should catch."""
MOST_BIAS = 0.2
"""In standard errors, which costs a 1 sigma interval one point of its coverage."""
CHUNK = 25
"""Experiments that share a random stream, so that the workers do not matter."""
REFUSALS = (ValueError, gl.FitError)
ONE_SIGMA = scipy.stats.chi2.cdf(1, 1)


class Promise(NamedTuple):
    """What a statement says of itself.

    ``kind`` is "covers" or "false alarms", with ``level`` as the share of experiments. It may also
    be "bias", the mean error of an estimate over its scatter, or "detects", which promises nothing.
    An asymptotic formula names the ``sigmas`` by which it may overstate, in place of `SLACK`.
    """

    statement: str
    kind: str
    level: float = 0.0  # not NaN, which would differ from itself when it comes back from a worker
    sigmas: float = 0.0


class Row(NamedTuple):
    regime: str
    promise: Promise
    measured: float
    error: float = 0.0
    trials: int = 0  # none for an exact sum
    refused: int = 0
    worst: float = np.nan  # where ``measured`` is a mean over true values

    @property
    def stated(self):
        """The share of wrong statements that the promise names."""
        return 1 - self.promise.level if self.promise.kind == "covers" else self.promise.level

    @property
    def allowed(self):
        if sigmas := self.promise.sigmas:
            return scipy.stats.norm.sf(scipy.stats.norm.isf(self.stated) - sigmas)
        return SLACK * self.stated

    @property
    def wrong(self):
        return 1 - self.measured if self.promise.kind == "covers" else self.measured

    @property
    def is_rate(self):
        return self.promise.kind in ("covers", "false alarms")

    def overstates(self):
        if self.refused > self.trials:
            return True  # a statement that is mostly refused has not been tested
        if self.promise.kind == "bias":
            return abs(self.measured) > MOST_BIAS + scipy.stats.norm.isf(CHANCE) * self.error
        if not self.is_rate:
            return False
        if not self.trials:
            return not self.wrong <= self.allowed
        return round(self.wrong * self.trials) >= self._failing

    @property
    def _failing(self):
        """The fewest wrong statements at which the row overstates."""
        return scipy.stats.binom.isf(CHANCE, self.trials, self.allowed) + 1

    def catches(self):
        """Return the least factor on the stated miss rate that the row would notice."""
        if not self.trials:
            return self.allowed / self.stated
        if self._failing > self.trials:
            return np.inf
        rate = scipy.stats.beta.ppf(POWER, self._failing, self.trials - self._failing + 1)
        return rate / self.stated


class Exact(NamedTuple):
    """A sum over all outcomes. ``compute()`` yields a promise, its level, and perhaps the worst."""

    regime: str
    compute: Callable

    def chunks(self, scale):
        return [(0, 0)]

    def work(self, first, size):
        return list(self.compute())

    def rows(self, parts):
        return [
            Row(self.regime, promise, measured, worst=worst[0] if worst else np.nan)
            for promise, measured, *worst in parts[0]
        ]


class Simulation(NamedTuple):
    """Repeated experiments.

    ``experiment(rng)`` draws data, and returns for each promise a function that makes the statement
    and says how it came out: one value, or an array of independent ones. NaN counts as refused.
    """

    regime: str
    experiment: Callable
    size: int

    def chunks(self, scale):
        size = max(round(self.size * scale), 1)
        return [(first, min(CHUNK, size - first)) for first in range(0, size, CHUNK)]

    def work(self, first, size):
        rng = np.random.default_rng([zlib.crc32(self.regime.encode()), first])
        return [self._outcomes(rng) for _ in range(size)]

    def _outcomes(self, rng):
        statements = _unless_refused(lambda: self.experiment(rng), {})
        return {promise: _unless_refused(make, np.nan) for promise, make in statements.items()}

    def rows(self, parts):
        experiments = [outcomes for part in parts for outcomes in part]
        by_promise = defaultdict(list)
        for outcomes in experiments:
            for promise, outcome in outcomes.items():
                by_promise[promise].append(np.ravel(outcome))
        if not by_promise:
            raise RuntimeError(f"every experiment was refused: {self.regime}")
        return [
            self._row(promise, np.concatenate(values, dtype=float), len(experiments) - len(values))
            for promise, values in by_promise.items()
        ]

    def _row(self, promise, values, unmade):
        made = values[~np.isnan(values)]
        trials = len(made)
        refused = unmade + len(values) - trials
        if trials < (2 if promise.kind == "bias" else 1):
            return Row(self.regime, promise, np.nan, np.nan, trials, refused)
        if promise.kind == "bias":
            bias = made.mean() / made.std(ddof=1)
            return Row(self.regime, promise, bias, (trials - 1) ** -0.5, trials, refused)
        share = (made.sum() + 1) / (trials + 2)  # so that a share of 0 or 1 has an error too
        error = np.sqrt(share * (1 - share) / trials)
        return Row(self.regime, promise, made.mean(), error, trials, refused)


def _unless_refused(compute, otherwise):
    try:
        return compute()
    except REFUSALS:
        return otherwise


def covers(statement, level=ONE_SIGMA):
    return Promise(statement, "covers", level)


def alarms(statement, level):
    return Promise(statement, "false alarms", level)


def between(lower, truth, upper):
    """Whether ends hold the truth, or NaN where one is missing."""
    is_missing = np.isnan(lower) | np.isnan(upper)
    return np.where(is_missing, np.nan, (lower <= truth) & (truth <= upper))


def holds(interval, truth):
    return between(interval.lower, truth, interval.upper)


def false_alarms(statement, p_value, levels=(0.05,)):
    """Return the promises of one p-value, or of an array of them."""
    return {alarms(statement, level): lambda level=level: p_value <= level for level in levels}
