"""A grid search of one component's shapes, which gives the starts for the local minimiser.

A matched filter ranks the grid points, and its best local minima are evaluated. If their costs are
not as it predicted, as with few counts or a strong source, the grid is evaluated outright.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.fitting.bank import Grid
from gammalike.fitting.objective import Minima, Objective, moved
from gammalike.fitting.projection import projected
from gammalike.fitting.templates import Templates
from gammalike.numerics.arrays import Array

_STARTS_PER_AXIS = 5
_ROUGHNESS = 0.3  # of the grid's depth for each axis, by which a start may lie above its minimum
_MISFIT = 0.1  # of that depth, up to which the filter is trusted
_WORK = 1e6  # in bins, for evaluating the grids of all rows outright ...
_FEWEST_POINTS = 64  # ... but for each at least so many points
_SHORT_GRID = 8  # points, which take no longer to evaluate than one descent
_COSTS = 2**17  # of the rows that are ranked at a time


class Scan:
    """Finds starts on a grid. Objectives are in amounts, and ``reference`` has one set of data."""

    def __init__(self, reference: Objective, x: Array, grid: Grid, owners: list[int]) -> None:
        self.grid = grid
        self.templates = Templates(reference, x, grid, owners)
        self._shape = tuple(map(len, grid.values()))

    def starts(self, objective: Objective, x: Array, margin: float) -> tuple[Any, Minima]:
        """Return rows, possibly repeated, and a start for each that may end within a margin.

        The parameters that are not searched are taken from ``x``.
        """
        rows = np.arange(x.shape[1])
        size = max(_COSTS // self.templates.points.shape[1], 1)
        blocks = [rows[first : first + size] for first in range(0, len(rows), size)]
        found = [self._starts(objective.take(b), x[:, b], margin, len(rows)) for b in blocks]
        chosen = np.concatenate([b[own] for b, (own, _) in zip(blocks, found, strict=True)])
        return chosen, Minima.joined(*(starts for _, starts in found))

    def cells(self, x: Array) -> Any:
        """Return where rows lie in the grid, counted in its steps along each axis."""
        return np.array([np.interp(x[j], v, np.arange(len(v))) for j, v in self.grid.items()])

    def _starts(
        self, objective: Objective, x: Array, margin: float, all_rows: int
    ) -> tuple[Any, Minima]:
        costs, amplitudes = self.templates.costs(objective, x.shape[1])

        def place(rows: Any, points: Any) -> Array:
            starts = moved(
                x[:, rows], list(self.grid), self.templates.points[list(self.grid)][:, points]
            )
            starts[self.templates.owners] = amplitudes[:, rows, points]
            return objective.clip(starts)

        rows, points, depth = self._dips(costs, margin)
        starts = place(rows, points)
        values = objective.take(rows).values(starts)
        is_off = ~(np.abs(values - costs[rows, points]) < _MISFIT * (depth[rows] + 1))
        is_short = costs.shape[1] <= _SHORT_GRID
        misled = np.union1d(rows[is_off], np.flatnonzero(~np.isfinite(depth) | is_short))
        if misled.size:
            size = _WORK / all_rows / sum(part.work for part in objective.parts)
            size = int(max(size / (1 + objective.is_solved.sum()), _FEWEST_POINTS))
            tried = np.argsort(costs[misled], axis=1)[:, :size]
            own = np.repeat(misled, tried.shape[1])
            each = objective.take(own)
            solved = projected(each, place(own, tried.ravel()), x[:, own], tolerance=0.01)
            exact = np.full((len(misled), costs.shape[1]), np.inf)
            np.put_along_axis(exact, tried, each.values(solved).reshape(tried.shape), axis=1)
            column = np.zeros(exact.shape, int)
            np.put_along_axis(column, tried, np.arange(tried.size).reshape(tried.shape), axis=1)
            dips = self._dips(exact, margin)[:2]
            is_kept = ~np.isin(rows, misled)
            rows = np.r_[rows[is_kept], misled[dips[0]]]
            starts = np.hstack([starts[:, is_kept], solved[:, column[dips]]])
            values = np.r_[values[is_kept], exact[dips]]
        return rows, Minima(starts, values, np.nan * starts, np.zeros(len(rows), bool))

    def _dips(self, costs: Array, margin: float) -> tuple[Any, Any, Array]:
        """Return the rows and points of the lowest local minima, and each row's depth."""
        grid = costs.reshape(-1, *self._shape)
        is_dip = np.isfinite(grid)
        is_sloping = np.full(grid.shape, costs.shape[1] == 1)
        for axis in range(1, grid.ndim):
            own, dip, sloping = (np.moveaxis(a, axis, 0) for a in (grid, is_dip, is_sloping))
            rises, falls = own[1:] > own[:-1], own[1:] < own[:-1]
            dip[1:] &= ~rises
            dip[:-1] &= ~falls
            sloping[1:] |= falls
            sloping[:-1] |= rises
        rows, points = np.nonzero((is_dip & is_sloping).reshape(costs.shape))
        lowest = costs.min(axis=1)
        some = costs[:, :: costs.shape[1] // 16 + 1]
        usual = np.sort(some, axis=1)[
            np.arange(len(costs)), np.isfinite(some).sum(axis=1) * 2 // 3 - 1
        ]
        depth = np.where(np.isfinite(usual), usual, lowest) - lowest
        slack = margin + _ROUGHNESS * len(self._shape) * depth
        is_low = costs[rows, points] <= (lowest + slack)[rows]
        rows, points = rows[is_low], points[is_low]
        kept = ranks(rows, costs[rows, points]) < _STARTS_PER_AXIS * len(self._shape)
        return rows[kept], points[kept], depth


def ranks(rows: Any, values: Array) -> Any:
    """Return the rank of each value among those of its row, from 0 for the lowest."""
    order = np.lexsort((values, rows))
    found = np.empty(len(rows), int)
    found[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return found
