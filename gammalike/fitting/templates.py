"""A matched filter: the cost at every point of a grid, to second order, for many rows of data.

About one reference point the cost is a sum of squared residuals. Each grid point has a template
for each of its amplitudes, and one for the rest of its change. What the other parameters could
absorb is taken out of them. All rows share the templates, so a matrix product serves them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gammalike.fitting.bank import MOST_NUMBERS, Grid
from gammalike.fitting.derivatives import changes, varied, whitened
from gammalike.fitting.descent import forward_steps
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import linearised, origin_of
from gammalike.numerics.arrays import Array, Mask, moved

_NUMBERS = 2**18  # in the templates of one block
_LEAST_WEIGHT = 1e-7  # of a bin without curvature, whose slope then still counts
_SINGULAR = 1e-10


def points_of(grid: Grid, x: Array) -> Array:
    """Return a row for each point of a grid, with the other parameters from ``x``."""
    mesh = np.reshape(np.meshgrid(*grid.values(), indexing="ij"), (len(grid), -1))
    return moved(np.repeat(x[:, None], mesh.shape[1], axis=1), list(grid), mesh)


class _Block(NamedTuple):
    """Some grid points. ``units`` are the amplitudes that give each template."""

    templates: Array
    rest: Array
    units: Array
    products: Array
    inverse: Array
    overlaps: Array


class Templates:
    """The templates of a grid. The objective is in amounts, and has one set of data."""

    def __init__(
        self, objective: Objective, reference: Array, grid: Grid, owners: list[int]
    ) -> None:
        self._objective = objective
        self._reference = reference[:, None]
        self.owners: Mask = moved(np.zeros(len(reference), bool), owners, True)
        self.points = origin_of(objective, points_of(grid, reference), self.owners)
        parts = objective.parts
        self._here = [part.predict(self._reference[part.at]) for part in parts]
        self._weights = []
        for part, here in zip(parts, self._here, strict=True):
            *others, last = part.term.law.derivatives(part.data(0), here)[1]
            self._weights.append((*others, np.where(np.equal(last, 0), _LEAST_WEIGHT, last)))
        ends = np.cumsum([0, *(part.bins for part in parts)])
        self._bins = {part: slice(*ends[k : k + 2]) for k, part in enumerate(parts)}
        self._size = int(ends[-1])
        self._absorbed = self._basis(moved(objective.free & ~self.owners, list(grid), False))
        is_kept = self.points.shape[1] * self._size <= MOST_NUMBERS
        self._kept = list(self._blocks()) if is_kept else None

    def costs(self, objective: Objective, rows: int) -> tuple[Array, Array]:
        """Return the costs, shaped (rows, points), and the owners' amplitudes that give them."""
        residuals = self._residuals(objective, rows)
        at_reference = objective.values(np.repeat(self._reference, rows, axis=1))
        base = at_reference - np.square(residuals @ self._absorbed.T).sum(axis=1)
        origin = self.points[self.owners, :1]
        low, high = (
            limit[self.owners, None] - origin for limit in (objective.lower, objective.upper)
        )
        costs, amplitudes = [], []
        for block in self._kept or self._blocks():
            cost = residuals @ (-2 * block.rest.T) + np.vecdot(block.rest, block.rest)
            pulls = residuals @ block.templates.transpose(0, 2, 1) - block.overlaps[:, None]
            amounts = _times(block.inverse, pulls)
            np.clip(
                amounts, (low / block.units)[:, None], (high / block.units)[:, None], out=amounts
            )
            cost += np.sum(amounts * (_times(block.products, amounts) - 2 * pulls), axis=0)
            costs.append(cost)
            amplitudes.append(amounts * block.units[:, None] + origin[..., None])
        total = np.hstack(costs) + base[:, None]
        return np.where(np.isnan(total), np.inf, total), np.concatenate(amplitudes, axis=-1)

    def scores(self, objective: Objective, rows: int) -> Array:
        """Return the local significance of the first amplitude, or else of the whole change."""
        residuals = self._residuals(objective, rows)
        blocks = self._kept or self._blocks()
        shapes = [block.templates[0] if self.owners.any() else block.rest for block in blocks]
        scores = [residuals @ shape.T / np.linalg.norm(shape, axis=1) for shape in shapes]
        return np.asarray(np.nan_to_num(np.hstack(scores)))

    def with_signal(self, sigma: float) -> Array:
        """Return the grid points, with the first amplitude at about this local significance."""
        if not self.owners.any():
            return self.points
        errors = [b.units[0] / np.sqrt(b.products[0, 0]) for b in self._kept or self._blocks()]
        i = int(np.argmax(self.owners))
        points = moved(self.points, i, self.points[i] + sigma * np.concatenate(errors))
        return self._objective.clip(points[:, np.isfinite(points[i])])

    def _residuals(self, objective: Objective, rows: int) -> Array:
        """Return the data less the prediction, in sigmas, as the slopes of the law give them."""
        residuals = np.empty((rows, self._size))
        known = zip(objective.parts, self._here, self._weights, self._bins.values(), strict=True)
        for part, here, weights, bins in known:
            slopes, _ = part.term.law.derivatives(part.term.data, here)
            residuals[:, bins] = slopes[-1] / (-2 * weights[-1])
        return np.nan_to_num(residuals, posinf=0.0, neginf=0.0)

    def _basis(self, following: Mask) -> Array:
        """Return orthonormal rows that span what some parameters can absorb."""
        objective, x = self._objective, self._reference
        steps = forward_steps(objective, x, objective.probe.scales[:, None])
        weights = dict(zip(objective.parts, self._weights, strict=True))
        slopes = np.zeros((int(following.sum()), self._size))
        for part, own, index in varied(objective, following):
            if by_member := changes(part, own, x, steps)[1]:
                slopes[index, self._bins[part]] = whitened(weights[part], by_member)[:, 0]
        slopes = np.nan_to_num(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))
        eigenvalues, axes = np.linalg.eigh(slopes @ slopes.T)
        is_kept = eigenvalues > _SINGULAR
        return np.asarray((axes[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T @ slopes)

    def _blocks(self) -> Iterator[_Block]:
        size = max(_NUMBERS // self._size, 1)
        for first in range(0, self.points.shape[1], size):
            yield self._block(self.points[:, first : first + size])

    def _block(self, points: Array) -> _Block:
        objective = self._objective
        size = int(self.owners.sum())
        columns = np.zeros((size + 1, points.shape[1], self._size))
        linear = {found.part: found for found in linearised(objective, points, self.owners)}
        for part, here, weights in zip(objective.parts, self._here, self._weights, strict=True):
            rest = linear[part].rest if part in linear else part.predict(points[part.at])
            change = {k: rest[k] - here[k] for k in range(len(here))}
            columns[size, :, self._bins[part]] = whitened(weights, change)
            if part in linear and linear[part].components:
                white = whitened(weights, linear[part].components)
                columns[linear[part].index, :, self._bins[part]] = white
        largest = np.abs(columns[:size]).max(axis=-1)
        units = np.where((largest > 1e-300) & (largest < np.inf), 1 / largest, 0.0)
        columns[:size] = np.nan_to_num(columns[:size] * units[..., None])
        columns -= columns @ self._absorbed.T @ self._absorbed
        templates, rest = columns[:size], columns[size]
        products = np.vecdot(templates[:, None], templates)
        inverse = np.linalg.inv(products.T + _SINGULAR * np.eye(size)).T
        units = np.where(units > 0, units, objective.probe.scales[self.owners, None])
        return _Block(templates, rest, units, products, inverse, np.vecdot(templates, rest))


def _times(matrices: Array, vectors: Array) -> Array:
    """Multiply (k, k, points) with (k, rows, points)."""
    return np.asarray(np.sum(matrices[:, :, None] * vectors, axis=1))
