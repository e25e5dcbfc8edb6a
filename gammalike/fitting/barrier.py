"""A logarithmic barrier, for minima at which a model touches zero where nothing was counted.

There the cost is still falling when it turns infinite, so Newton's steps stall. A small count in
each empty bin turns that edge into a barrier. Its minimum is regular, and lies above the true one
by twice that count for each bin that touches. The count is lowered in stages.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gammalike.cost.event_laws import EVENTS
from gammalike.fitting.descent import descend
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.laws import Arrays, FittedLaw, Law, Poisson
from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY

_COUNTS = np.geomspace(1e-2, 1e-6, 5)
_MOST_ROUNDS = 40  # of each stage


def has_empty_bins(part: Part) -> bool:
    """Whether a part has bins without counts, whose means must not be negative."""
    law, data = part.term.law, part.term.data
    is_plain = law is EVENTS or (isinstance(law, Poisson) and len(data) == 1)
    return is_plain and not data[0].all()


def within_barrier(objective: Objective, x: Array) -> Minima:
    """Return the minima that these rows lead to, with means that stay above zero."""
    for count in _COUNTS:
        parts = [
            _barred(part, x, count) if has_empty_bins(part) else part for part in objective.parts
        ]
        found = descend(objective.on_parts(parts), x, count / 10, _MOST_ROUNDS)
        x = found.x
    return found._replace(value=objective.values(x))


def _barred(part: Part, x: Array, count: float) -> Part:
    (counts,), (means,) = part.term.data, part.predict(x[part.at])
    filled = np.where(counts > 0, counts, count * (means > 0))
    law = part.term.law if part.term.law is EVENTS else _Observed(part.term.law)
    return replace(part, term=replace(part.term, law=law, data=(filled,)))


@dataclass(frozen=True, eq=False)
class _Observed(FittedLaw):
    """A law of counts with the observed curvature n / mu^2, which shows the barrier."""

    law: Law

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        return self.law.statistic(data, prediction)

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        slopes, (expected,) = self.law.derivatives(data, prediction)
        observed = np.sqrt(data[0]) / np.maximum(prediction[0], TINY)
        return slopes, (np.where(expected > 0, observed, 0.0),)
