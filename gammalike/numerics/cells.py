"""Boxes, and the 8-point Lobatto rule that integrates over each along every axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from gammalike.numerics.arrays import Array

ORDER = 8
_NUDGE = 2e-10
"""The end nodes lie this far inside, so that a step or a pole exactly on an edge is not sampled."""


@cache
def _rule() -> tuple[Array, Array]:
    """Return nodes on (0, 1), and the matrix from values there to Legendre coefficients."""
    legendre = np.polynomial.legendre
    inner = np.real(legendre.Legendre.basis(ORDER - 1).deriv().roots())
    # Nodes at the ends leave no gap in which a step could hide.
    nodes = np.r_[-1, inner, 1] * (1 - _NUDGE)
    return (nodes + 1) / 2, np.linalg.inv(legendre.legvander(nodes, ORDER - 1))


def _product(weights: Sequence[Array]) -> Array:
    """Return the weights of a grid, given those of each axis."""
    return np.ravel(reduce(np.multiply.outer, weights))


@cache
def _unit_grid(dimensions: int, points: tuple[float, ...]) -> Array:
    grid = np.meshgrid(*[points] * dimensions, indexing="ij")
    return np.reshape(grid, (dimensions, 1, -1))


@cache
def _tensor_rule(dimensions: int) -> Array:
    """Return columns that give the mean, then the two highest coefficients along each axis."""
    mean, *_, second_last, last = _rule()[1]
    columns = [_product([mean] * dimensions)]
    for axis in range(dimensions):
        for highest in (second_last, last):
            columns.append(_product([highest if k == axis else mean for k in range(dimensions)]))
    return np.column_stack(columns)


def _between(low: Array, high: Array, t: Any) -> tuple[Array, Array]:
    """Map t in [0, 1] to x and dx/dt: geometrically if ``low > 0``, which suits power laws."""
    geometric = low > 0
    span = np.log1p((high - low) / np.where(geometric, low, np.inf))
    x = low + low * np.expm1(span * t)
    slope = x * span
    if not geometric.all():
        x = np.where(geometric, x, low + (high - low) * t)
        slope = np.where(geometric, slope, high - low)
    return np.minimum(x, high), slope


@dataclass(frozen=True, eq=False)
class Cells:
    """Boxes with corners of shape (dimensions, cells), each adding to the integral ``tag``."""

    low: Array
    high: Array
    tag: Any
    weight: Array

    def __len__(self) -> int:
        return len(self.tag)

    def __getitem__(self, which: Any) -> Cells:
        return Cells(self.low[:, which], self.high[:, which], self.tag[which], self.weight[which])

    @property
    def dimensions(self) -> int:
        """The number of axes."""
        return len(self.low)

    @staticmethod
    def join(parts: Iterable[Cells]) -> Cells:
        """Concatenate sets of cells."""
        columns = zip(*((c.low, c.high, c.tag, c.weight) for c in parts), strict=True)
        return Cells(*(np.concatenate(column, axis=-1) for column in columns))

    def split(self, parts: Any, axis: Any = 0) -> Cells:
        """Divide each cell into ``parts`` along ``axis``; both may differ between cells."""
        each = np.zeros(len(self), int)
        parts = (each + parts).astype(int)
        parent = np.repeat(np.arange(len(self)), parts)
        children = np.arange(len(parent))
        rank = children - (np.cumsum(parts) - parts)[parent]
        cells = self[parent]
        at = (each + axis)[parent], children
        cuts = _between(cells.low[at], cells.high[at], rank / parts[parent])[0]
        cells.low[at] = cuts
        has_next = np.flatnonzero(rank[1:])
        cells.high[at[0][has_next], has_next] = cuts[has_next + 1]
        return cells

    def snapped(self, parts: int, points: Array) -> Cells:
        """After a `split` of one axis, move the nearest cut onto each point within a former cell.

        ``points`` has a row for each former cell.
        """
        low, high = self.low.reshape(-1, parts).copy(), self.high.reshape(-1, parts).copy()
        for point in points.T:
            cell = np.flatnonzero((low[:, 0] < point) & (point < high[:, -1]))
            cut = np.abs(low[cell, 1:] - point[cell, None]).argmin(axis=1)
            low[cell, cut + 1] = high[cell, cut] = point[cell]
        return Cells(low.reshape(1, -1), high.reshape(1, -1), self.tag, self.weight)

    def holding(self, points: Array) -> Any:
        """Return which cells hold any of some points, shaped (dimensions, points)."""
        return self._holds(points).any(axis=0)

    def _holds(self, points: Array) -> Any:
        points = points[..., None]
        return np.all((self.low[:, None] <= points) & (points <= self.high[:, None]), axis=0)

    def cut(self, points: Array) -> Cells:
        """Divide the cells that hold a point along every axis, so that a node lies on it."""
        cells = self
        for axis in range(self.dimensions if points.size else 0):
            point, parent = np.nonzero(cells._holds(points))
            cells = cells._cut_at(axis, parent, points[axis, point])
        return cells

    def _cut_at(self, axis: int, parent: Any, places: Array) -> Cells:
        """Divide some cells, which may be repeated, at a place each."""
        starts = np.r_[self.low[axis], places]
        parent = np.r_[np.arange(len(self)), parent]
        order = np.lexsort((starts, parent))
        cells = self[parent[order]]
        cells.low[axis] = starts[order]
        has_next = np.flatnonzero(np.diff(parent[order]) == 0)
        cells.high[axis, has_next] = cells.low[axis, has_next + 1]
        return cells[cells.high[axis] > cells.low[axis]]

    def place(self, t: Array) -> tuple[Array, Array]:
        """Map points of the unit box, shaped (dimensions, cells or 1, points), into the cells.

        Returns the coordinates as a model takes them, and the weighted Jacobian.
        """
        x, slope = _between(self.low[..., None], self.high[..., None], t)
        if self.dimensions == 1:
            return x.ravel(), slope[0] * self.weight[:, None]
        return x.reshape(len(x), -1), slope.prod(axis=0) * self.weight[:, None]

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """`place` for the nodes of the rule."""
        return self.place(_unit_grid(self.dimensions, tuple(_rule()[0])))

    def node_weights(self) -> Array:
        """Return what the value at each node adds to the integral, shaped (cells, nodes)."""
        return np.asarray(self.nodes[1] * _tensor_rule(self.dimensions)[:, 0])

    def gauss(self, points: int) -> tuple[Array, Array]:
        """Return the nodes and weights of Gauss' rule, which has no nodes on the cells' sides."""
        t, weights = np.polynomial.legendre.leggauss(points)
        x, jacobian = self.place(_unit_grid(self.dimensions, tuple((t + 1) / 2)))
        return x, np.ravel(jacobian * _product([weights / 2] * self.dimensions))

    def coefficients(self, values: Array) -> Array:
        """Return the same as `moments` for the values themselves, without any weight."""
        rule = _tensor_rule(self.dimensions)
        return np.asarray(values.reshape(-1, len(rule)).dot(rule))

    def moments(self, values: Array) -> Array:
        """From values at the nodes, return each cell's integral and two error terms per axis."""
        jacobian = self.nodes[1]
        weighted = values.reshape(-1, *jacobian.shape) * jacobian
        moments: Array = weighted.reshape(-1, jacobian.shape[1]).dot(_tensor_rule(len(self.low)))
        return moments


class Probes:
    """Evenly spaced points in each cell, which show what lies between the nodes of the rule."""

    def __init__(self, cells: Cells, per_axis: int) -> None:
        t = (np.arange(per_axis) + 0.5) / per_axis
        self.x, jacobian = cells.place(_unit_grid(cells.dimensions, tuple(t)))
        self._weights = jacobian / jacobian.shape[1]
        interpolation = np.polynomial.legendre.legvander(2 * t - 1, ORDER - 1) @ _rule()[1]
        mean = _product([interpolation.mean(axis=0)] * cells.dimensions)
        self._node_weights = cells.nodes[1] * mean

    def unseen(self, at_nodes: Array, at_probes: Array) -> Array:
        """Return each cell's integral of the function less the polynomial through its nodes."""
        found = np.vecdot(at_probes.reshape(self._weights.shape), self._weights)
        expected = np.vecdot(at_nodes.reshape(self._node_weights.shape), self._node_weights)
        return np.asarray(found - expected)
