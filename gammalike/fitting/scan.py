"""A grid search of one component's shapes, which gives the starts for the local minimiser.

A matched filter ranks the grid points, and its best local minima are evaluated. If their costs are
not as it predicted, as with few counts or a strong source, the grid is evaluated outright. So it is
for rows with predictions of their own, which can share no filter.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gammalike.fitting.bank import SHORT_AXIS, Grid
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import projected
from gammalike.fitting.templates import Templates, points_of
from gammalike.numerics.arrays import Array, Mask, moved

_STARTS_PER_AXIS = 5
_ROUGHNESS = 0.3  # of the grid's depth for each axis, by which a start may lie above its minimum
_MISFIT = 0.1  # of that depth, up to which the filter is trusted
_WORK = 1e6  # in bins, for evaluating the grids of all rows outright ...
_FEWEST_POINTS = 24  # ... but for each at least so many points
_SHORT_GRID = 8  # points, which take no longer to evaluate than one descent
_SAMPLE = 16  # grid points that tell its depth
_SAME = 1e-6  # within which two costs are equal but for rounding
_COSTS = 2**17  # of the rows that are ranked at a time


class Scan:
    """Finds starts on a grid by evaluating all of it. Objectives are in amounts."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._shape = tuple(map(len, grid.values()))
        self._size = int(np.prod(self._shape))

    def starts(self, objective: Objective, x: Array, margin: float) -> tuple[Any, Minima]:
        """Return rows, possibly repeated, and a start for each that may end within a margin.

        The parameters that are not searched are taken from ``x``.
        """
        rows = np.arange(x.shape[1])
        size = max(self._points_at_a_time(objective) // self._size, 1)
        blocks = [rows[first : first + size] for first in range(0, len(rows), size)]
        found = [self._starts(objective.take(b), x[:, b], margin, len(rows)) for b in blocks]
        chosen = np.concatenate([b[own] for b, (own, _) in zip(blocks, found, strict=True)])
        return chosen, Minima.joined(*(starts for _, starts in found))

    def cells(self, x: Array) -> Any:
        """Return where rows lie in the grid, counted in its steps along each axis."""
        return np.array([np.interp(x[j], v, np.arange(len(v))) for j, v in self.grid.items()])

    def are_same(self, x: Array, other: Array, cells: float) -> Mask:
        """Return which rows are within so many cells of others, along every axis."""
        return np.asarray(np.abs(self.cells(x) - self.cells(other)).max(axis=0) <= cells)

    def are_lowest_in_cell(self, rows: Any, minima: Minima) -> Mask:
        """Return which minima have no lower one of the same row at the same grid point."""
        return np.asarray(ranks(rows * self._size + self._cell(minima.x), minima.value) == 0)

    def _cell(self, x: Array) -> Any:
        return np.ravel_multi_index(self.cells(x).round().astype(int), self._shape)

    def _points_at_a_time(self, objective: Objective) -> int:
        return int(_WORK // sum(part.bins for part in objective.parts))

    def _starts(
        self, objective: Objective, x: Array, margin: float, all_rows: int
    ) -> tuple[Any, Minima]:
        own = np.repeat(np.arange(x.shape[1]), self._size)
        shapes = list(self.grid)
        points = np.tile(points_of(self.grid, x[:, 0])[shapes], x.shape[1])
        evaluated = _solved(objective.take(own), moved(x[:, own], shapes, points), x[:, own])
        costs = evaluated.value.reshape(-1, self._size)
        rows, points = self._dips(np.where(self._on_level_lines(costs), np.inf, costs), margin)
        return rows, evaluated.take(rows * self._size + points)

    def _on_level_lines(self, costs: Array) -> Mask:
        """Return the points at which the first axis has no effect, as at a wave's depth of 0."""
        lines = costs.reshape(len(costs), self._shape[0], -1)
        is_level = (np.ptp(lines, axis=1, keepdims=True) < _SAME) & (lines.shape[2] > 1)
        return np.broadcast_to(is_level, lines.shape).reshape(costs.shape)

    def _dips(self, costs: Array, margin: float) -> tuple[Any, Any]:
        """Return the rows and points of the lowest local minima, and of a short grid's ridge."""
        is_dip = _is_local_minimum(costs.reshape(-1, *self._shape)).reshape(costs.shape)
        most = _STARTS_PER_AXIS * len(self._shape)
        if len(self._shape) > 1 and self._shape[0] <= SHORT_AXIS:
            lines = costs.reshape(len(costs), self._shape[0], -1)
            is_dip |= (lines == lines.min(axis=2, keepdims=True)).reshape(costs.shape)
            most += self._shape[0]
        highest = costs.min(axis=1) + margin + _ROUGHNESS * len(self._shape) * _depths(costs)
        rows, points = np.nonzero(is_dip & (costs <= highest[:, None]) & np.isfinite(costs))
        # Points of a plateau, where some axis has no effect, are one start.
        levels = np.array([rows, np.round(costs[rows, points] / _SAME)])
        distinct = np.sort(np.unique(levels, axis=1, return_index=True)[1])
        rows, points = rows[distinct], points[distinct]
        is_kept = ranks(rows, costs[rows, points]) < most
        return rows[is_kept], points[is_kept]


class FilteredScan(Scan):
    """A scan that evaluates only what a matched filter picks. ``reference`` has one set of data."""

    def __init__(self, reference: Objective, x: Array, grid: Grid, owners: list[int]) -> None:
        super().__init__(grid)
        self.templates = Templates(reference, x, grid, owners)

    def _points_at_a_time(self, objective: Objective) -> int:
        return _COSTS

    def _starts(
        self, objective: Objective, x: Array, margin: float, all_rows: int
    ) -> tuple[Any, Minima]:
        """Return the filter's dips, or the true ones in the rows for which the filter fails."""
        costs, amplitudes = self.templates.costs(objective, x.shape[1])
        is_void = self._on_level_lines(costs)
        costs[is_void] = np.inf
        place = partial(self._place, objective, x, amplitudes)
        rows, points = self._dips(costs, margin)
        starts = _solved(objective.take(rows), place(rows, points), x[:, rows])
        depth = _depths(costs)
        is_off = ~(np.abs(starts.value - costs[rows, points]) < _MISFIT * (depth[rows] + 1))
        is_misled = moved(~np.isfinite(depth), rows[is_off], True) | (costs.shape[1] <= _SHORT_GRID)
        if not is_misled.any():
            return rows, starts

        misled = np.flatnonzero(is_misled)
        work = all_rows * sum(part.work for part in objective.parts)
        size = int(max(_WORK / work / (1 + objective.is_solved.sum()), _FEWEST_POINTS))
        tried = np.argsort(costs[misled], axis=1)[:, :size]
        own = np.repeat(misled, tried.shape[1])
        evaluated = _solved(objective.take(own), place(own, tried.ravel()), x[:, own])
        evaluated.value[is_void[own, tried.ravel()]] = np.inf
        found, chosen = self._dips_among(evaluated, tried, margin)
        # The filter's own dips stay, as it alone lets the other components give way.
        taken = misled[found] * self._size + self._cell(chosen.x)
        is_kept = ~np.isin(rows * self._size + points, taken)
        return np.r_[rows[is_kept], misled[found]], Minima.joined(starts.take(is_kept), chosen)

    def _place(
        self, objective: Objective, x: Array, amplitudes: Array, rows: Any, points: Any
    ) -> Array:
        """Return some rows at a grid point each, with the filter's amplitudes."""
        shapes = list(self.grid)
        starts = moved(x[:, rows], shapes, self.templates.points[shapes][:, points])
        starts[self.templates.owners] = amplitudes[:, rows, points]
        return objective.clip(starts)

    def _dips_among(self, evaluated: Minima, points: Any, margin: float) -> tuple[Any, Minima]:
        """Return the dips among some grid points of each row, as evaluated in that order."""
        columns = np.full((len(points), self._size), -1)
        np.put_along_axis(columns, points, np.arange(points.size).reshape(points.shape), axis=1)
        dips = self._dips(np.where(columns < 0, np.inf, evaluated.value[columns]), margin)
        return dips[0], evaluated.take(columns[dips])


def _solved(objective: Objective, x: Array, other: Array) -> Minima:
    """Return starts with their amplitudes fitted, from their own or from some others."""
    x = projected(objective, x, other, tolerance=0.01)
    return Minima(x, objective.values(x), np.nan * x, np.zeros(x.shape[1], bool))


def _is_local_minimum(grids: Array) -> Mask:
    """Return the points with no lower neighbour and some higher one, for each row's grid."""
    is_lowest = np.isfinite(grids)
    is_sloping = np.full(grids.shape, grids[0].size == 1)
    for axis in range(1, grids.ndim):
        costs = np.moveaxis(grids, axis, 0)
        lowest, sloping = np.moveaxis(is_lowest, axis, 0), np.moveaxis(is_sloping, axis, 0)
        rises, falls = costs[1:] > costs[:-1], costs[1:] < costs[:-1]
        lowest[1:] &= ~rises
        lowest[:-1] &= ~falls
        sloping[1:] |= falls
        sloping[:-1] |= rises
    return np.asarray(is_lowest & is_sloping)


def _depths(costs: Array) -> Array:
    """Return how far each row's lowest cost lies below two thirds of a sample of the others."""
    sample = np.sort(costs[:, :: costs.shape[1] // _SAMPLE + 1], axis=1)
    usual = sample[np.arange(len(costs)), np.isfinite(sample).sum(axis=1) * 2 // 3 - 1]
    lowest = costs.min(axis=1)
    return np.asarray(np.where(np.isfinite(usual), usual, lowest) - lowest)


def ranks(rows: Any, values: Array) -> Any:
    """Return the rank of each value among those of its row, from 0 for the lowest."""
    order = np.lexsort((values, rows))
    found = np.empty(len(rows), int)
    found[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return found
