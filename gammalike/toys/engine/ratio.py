"""The likelihood ratio of a null hypothesis, for every toy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gammalike.fitting.bank import Bank, Grid
from gammalike.fitting.fit import as_fit
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.profile import from_lowest
from gammalike.fitting.result import Fit
from gammalike.fitting.search import Search
from gammalike.inference.hypothesis import Hypothesis, null_values
from gammalike.inference.quantities import within
from gammalike.numerics.arrays import Array, moved
from gammalike.toys.engine.analysis import Analysis
from gammalike.toys.engine.experiment import Experiment

_FEW_BINS = 4  # up to which toys repeat often enough that equal ones are fitted only once

TIE = 1e-4
"""Statistics this close count as equal: discrete data repeat them, to the precision of a fit."""


class Outcome(NamedTuple):
    """The two fits of each toy."""

    null: Minima
    best: Minima

    @property
    def ts(self) -> Array:
        """The test statistic, which is NaN where a fit has failed."""
        return np.asarray(np.maximum(self.null.sound_value - self.best.sound_value, 0.0))


class Ratio:
    """Draws toys under a hypothesis, and fits them with and without it.

    ``listed`` gives the only values that some of the searched parameters take.

    Attributes
    ----------
    observed, best
        The TS of the real data, and the parameters at which it is reached.
    shapes : list of int
        The parameters that the null leaves without effect.
    """

    def __init__(self, hypothesis: Hypothesis, listed: Grid | None = None) -> None:
        fit = hypothesis.fit
        self.hypothesis = hypothesis
        self.objective = fit.objective
        self.listed = listed or {}
        self.shapes = [j for j in hypothesis.idle if j not in hypothesis.tested]
        self._held = [*map(fit.objective.index, hypothesis.null), *hypothesis.idle]
        steps = np.where(np.isinf(fit.point.steps), hypothesis.point.steps, fit.point.steps)
        truth = hypothesis.point._replace(steps=moved(steps, hypothesis.idle, np.inf))
        self.experiment = Experiment(fit.objective, truth, fit.point.x)
        bank = Bank(fit.objective.with_probe(fit.bank.probe), listed) if listed else fit.bank
        searchable = fit.objective if fit.search else fit.objective.fixing(self._held)
        self.analysis = Analysis(self.experiment, bank, searchable.shapes)
        self.observed, self.best = hypothesis.ts, fit.point.x
        if listed:
            self._observe_listed(bank, Minima.of(truth))
        self.notes = [*hypothesis.notes, *filter(None, map(self._searched_note, self.shapes))]

    @classmethod
    def of(cls, fit: Any, null: Any, listed: Grid | None = None) -> Ratio:
        """Prepare the test that `gammalike.wilks` would make."""
        fit = as_fit(fit)
        null = null_values(fit, null)
        if null is None:
            raise ValueError("toys need the null as a dict of the parameter values that it fixes")

        def test(best: Fit) -> Hypothesis:
            hypothesis = Hypothesis.of(best, null)
            if not (hypothesis.signed and hypothesis.idle):
                return hypothesis
            # A search for a signal must not stop at a dip.
            i = hypothesis.tested[0]
            bounded = best.objective.limiting(i, 0, best.objective.upper[i])
            return from_lowest(within(best, bounded), test)

        hypothesis = from_lowest(fit, test)
        if hypothesis.idle and np.isinf(hypothesis.ts):
            raise ValueError("the data are impossible under the null, so their p-value is 0")
        return cls(hypothesis, listed)

    def __call__(self, toys: Objective) -> Outcome:
        """Fit every toy."""
        if not toys.has_rows or self.experiment.bins > _FEW_BINS:
            return self._fit(toys)
        # A few counts take only so many values, and equal toys need only one fit.
        rows = np.hstack([member for part in toys.parts for member in part.term.data])
        keys = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * 8}")[:, 0]
        _, first, same = np.unique(keys, return_index=True, return_inverse=True)
        return Outcome(*(minima.take(same) for minima in self._fit(toys.take(first))))

    def simulate(self, size: int, rng: np.random.Generator) -> Outcome:
        """Draw and fit new toys."""
        outcomes = map(self, self.experiment.samples(size, rng))
        return Outcome(*(Minima.joined(*each) for each in zip(*outcomes, strict=True)))

    def ranked(self, ts: Any, best: Array) -> Any:
        """Return the TS as the test ranks it: negative for a deficit, if only an excess counts."""
        i = self.hypothesis.tested[0]
        return np.where(self.hypothesis.signed & (best[i] < self.experiment.truth[i]), -ts, ts)

    def _fit(self, toys: Objective) -> Outcome:
        null = self.analysis(toys.fixing(self._held))
        start = moved(
            null.x, list(self.listed), np.reshape([v[0] for v in self.listed.values()], (-1, 1))
        )
        return Outcome(
            null, self.analysis(toys.fixing(self.listed), start, self.hypothesis.fit.search)
        )

    def _observe_listed(self, bank: Bank, null: Minima) -> None:
        with self.objective.in_use():
            best, _ = Search(bank, self.shapes)(self.objective.fixing(self.listed), null)
        self.observed, self.best = float(null.value[0] - best.value[0]), best.x[:, 0]

    def _searched_note(self, j: int) -> str | None:
        name = self.objective.names[j]
        if not self.hypothesis.fit.search:
            return (
                f"{name} was not searched, as the fit has search=False, so this p-value is a local "
                "one; fit with search=True, or use look_elsewhere"
            )
        with self.objective.in_use():
            axis = None if j in self.listed else self.analysis.bank.axis(j)
        return axis and f"{name} was searched from {axis.values[0]:.4g} to {axis.values[-1]:.4g}"


def reaches(statistic: Array, observed: float) -> Any:
    """Return which toys are as extreme as the data. To be safe, failed ones are."""
    return ~(statistic < observed - TIE)
