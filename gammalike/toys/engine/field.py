"""The local significance of a tested signal across its shapes, by the search's matched filter."""

from __future__ import annotations

import numpy as np

from gammalike.fitting.axes import SPACING
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.objective import Objective
from gammalike.fitting.templates import Templates
from gammalike.numerics.arrays import Array
from gammalike.toys.engine.ratio import Ratio

_FINER = 0.7  # than the search's spacing, for each axis; a count of upcrossings needs that


class Field:
    """Scores on a grid of the parameters that a null leaves without effect."""

    def __init__(self, ratio: Ratio) -> None:
        self._ratio = ratio
        bank, objective = ratio.analysis.bank, ratio.objective
        (self._i,) = ratio.hypothesis.tested
        spacing = _FINER * SPACING * len(ratio.shapes)
        self._grid = dict(ratio.listed)
        with objective.in_use():
            for j in set(ratio.shapes).difference(ratio.listed):
                axis = bank.axis(j)
                self._grid[j] = (
                    axis.grid(min(spacing, axis.length / 12)) if axis else bank.origin[[j]]
                )
        truth = ratio.experiment.truth[self._i]
        self._has_either_sign = truth == 0 and objective.lower[self._i] < 0
        self._shared = (
            self._templates(ratio.experiment.expected()) if ratio.experiment.bins else None
        )

    def heights(self, toys: Objective) -> Array:
        """Return the scores as the test ranks them, with one axis for each shape after the toys."""
        templates = self._shared or self._templates(toys)
        with toys.in_use():
            scores = templates.scores(Amounts(toys).objective, toys.rows)
        heights = np.abs(scores) if self._has_either_sign else scores
        return heights.reshape(-1, *map(len, self._grid.values()))

    def signals(self, sigma: float) -> Array:
        """Return parameters with about this local significance, at each grid point and sign."""
        assert self._shared is not None
        signs = (1, -1) if self._has_either_sign else (1,)
        with self._ratio.objective.in_use():
            points = np.hstack([self._shared.with_signal(sign * sigma) for sign in signs])
            return Amounts(self._ratio.objective).back(points)

    def _templates(self, reference: Objective) -> Templates:
        i = self._i
        with reference.in_use():
            amounts = Amounts(reference)
            truth = amounts.of(self._ratio.experiment.truth)
            if reference.is_solved[i]:
                return Templates(amounts.objective, truth, self._grid, [i])
            switched_on = {i: self._ratio.analysis.bank.origin[[i]]}
            return Templates(amounts.objective, truth, self._grid | switched_on, [])
