"""Points in parameter space with their costs: one of them, or one for each row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gammalike.numerics.arrays import Array, Mask, moved


class Point(NamedTuple):
    """Parameter values with their cost.

    Each of ``steps`` raises the cost by about 1 with the other parameters held. It is infinite for
    a parameter without effect.
    """

    x: Array
    value: float
    steps: Array


class Minima(NamedTuple):
    """A `Point` for each row, and whether it is a minimum. Rows run along the last axis."""

    x: Array
    value: Array
    steps: Array
    converged: Mask

    @classmethod
    def of(cls, *points: Point) -> Minima:
        """Return minima that are known."""
        x, value, steps = (np.array(part, float).T for part in zip(*points, strict=True))
        return cls(x, value, steps, np.ones(len(points), bool))

    @classmethod
    def joined(cls, *several: Minima) -> Minima:
        """Return the rows of all."""
        return cls(*(np.concatenate(part, axis=-1) for part in zip(*several, strict=True)))

    def point(self, row: Any = 0) -> Point:
        """Return one row."""
        return Point(self.x[:, row].copy(), float(self.value[row]), self.steps[:, row].copy())

    def take(self, rows: Any) -> Minima:
        """Return some rows."""
        return Minima(self.x[:, rows], self.value[rows], self.steps[:, rows], self.converged[rows])

    def replacing(self, rows: Any, others: Minima) -> Minima:
        """Return a copy with other minima at some rows."""
        pairs: Any = zip(self, others, strict=True)
        return Minima(*(moved(ours, (..., rows), theirs) for ours, theirs in pairs))

    def or_lower(self, others: Minima) -> Minima:
        """Return the lower of two in each row, but never a mere point in place of a minimum."""
        rows = (others.value < self.value) & (others.converged | ~self.converged)
        return self.replacing(rows, others.take(rows))

    def are_apart(self, others: Minima) -> Mask:
        """Return in which parameters and rows two minima differ by more than an error."""
        return np.asarray(np.abs(self.x - others.x) > np.fmin(self.steps, others.steps))

    @property
    def sound_value(self) -> Array:
        """The cost, which is NaN where a fit has failed."""
        return np.where(self.converged, self.value, np.nan)
