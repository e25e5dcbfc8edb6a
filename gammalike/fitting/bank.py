"""A template bank: the grids of shapes at which a search tries each component.

A component's shape parameters are searched together, and apart from those of other components.
The bank is laid out about the user's start, once for a fit and all its profiles and toys.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gammalike.cost.event_laws import EventLaw
from gammalike.cost.events import Plan
from gammalike.fitting.axes import SPACING, Axis, Scales, axis_of, even_axis
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.derivatives import whitened
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import NO_LAW, Part
from gammalike.fitting.probing import nearby
from gammalike.fitting.projection import linearised
from gammalike.laws import Arrays
from gammalike.numerics.arrays import Array, Mask, moved

FEW_EVENTS = 5
"""A shape whose effective number of events is lower may be a chance clump."""

MOST_NUMBERS = 3e7
"""Grid points times bins, up to which templates are kept. That is 240 MB for each amplitude."""

SHORT_AXIS = 24
"""Points on a grid's first axis, up to which each is worth a descent."""

_CELLS = 4096  # into which a longer list of events is merged, while it is searched
_CELLS_PER_RADIAN = 4  # that an axis needs, or else the events stay as they are
_GRID_WORK = 3e6  # in bins, for the grid of several parameters
_WIDEST = 2.0  # radians between the points of such a grid
_FEWEST_POINTS = 5  # along each of its axes
_NUMBERS = 2**20  # in the shapes of one call
_SKETCH = 2048  # numbers that stand for a longer shape
_FLOOR = 1e-3  # sigmas; a smaller change of shape is none

Grid = dict[int, Array]
"""The values of some parameters, by position, to be tried in all combinations."""


class Group(NamedTuple):
    """Shape parameters, the amplitudes of the components that they shape, and their parts."""

    shapes: list[int]
    owners: list[int]
    parts: tuple[Part, ...]

    def is_part_of(self, other: Group) -> bool:
        """Whether the other's shapes belong to these components and to more, in the same data."""
        is_shared = bool(self.owners) and set(self.owners) < set(other.owners)
        return is_shared and self.parts == other.parts


class Bank:
    """The axes and groups of an objective, each found when it is first needed."""

    def __init__(self, objective: Objective, listed: Grid | None = None) -> None:
        self._given = objective
        self.probe = objective.probe
        self.listed = listed or {}
        """Parameters that take only these values."""
        self._axes: dict[int, Axis | None] = {}

    @cached_property
    def objective(self) -> Objective:
        """The objective in amounts, with its events placed for a search."""
        return Amounts(self._planned(Plan(guards=True, cells=_CELLS))).objective

    @cached_property
    def plan(self) -> Plan:
        """How a search places events. They are merged, unless a shape is finer than that."""
        plan = self._planned(Plan(guards=True, cells=_CELLS)).plan
        if not any(_has_events(part) and part.bins > _CELLS for part in self._given.parts):
            return plan._replace(cells=None)
        lengths = [axis.length for j in self.objective.shapes if (axis := self.axis(j))]
        is_resolved = max(lengths, default=0) * _CELLS_PER_RADIAN < _CELLS
        return plan if is_resolved else plan._replace(cells=None)

    def _planned(self, plan: Plan) -> Objective:
        """Return the objective by a plan, unless its model holds a column for each real event."""
        other = self._given.planned(plan)
        is_possible = other is self._given or other.values(other.probe.generic[:, None])[0] < np.inf
        return other if is_possible else self._given

    @property
    def origin(self) -> Array:
        """The user's start, with every component switched on, in amounts."""
        return self.objective.probe.generic

    @cached_property
    def owners(self) -> dict[int, list[int]]:
        """For each shape parameter, the amplitudes whose components it changes."""
        objective, shapes = self.objective, self.objective.shapes
        amplitudes = np.flatnonzero(objective.is_solved)
        # The long step is for a shape that moves in jumps, the short one for a narrow domain.
        ends = [
            nearby(objective, self.origin, s)
            for s in (objective.probe.scales, objective.probe.reach)
        ]
        stepped = (moved(self.origin, j, end[j]) for end in ends for j in shapes)
        rows = np.transpose([self.origin, *stepped])
        squares = np.zeros((len(amplitudes), 2 * len(shapes)))
        for part, index, rest, components in linearised(objective, rows, objective.is_solved):
            if components:
                white = whitened(self._weights(part), components) + 0 * rest[-1]
                squares[index] += np.nansum(np.square(white[:, 1:] - white[:, :1]), axis=-1)
        sigmas = np.sqrt(np.maximum(*np.hsplit(squares, 2))) * np.abs(self.origin[amplitudes, None])
        return {j: amplitudes[sigmas[:, k] > self._floor].tolist() for k, j in enumerate(shapes)}

    def groups(self, among: Iterable[int]) -> list[Group]:
        """Return the groups that have any of some shape parameters."""
        wanted = set(among)
        if not wanted:
            return []
        groups: dict[Hashable, Group] = {}
        for j, owners in self.owners.items():
            parts = tuple(self.objective.parts_with([j]))
            groups.setdefault((*owners, parts), Group([], owners, parts)).shapes.append(j)
        return [group for group in groups.values() if not wanted.isdisjoint(group.shapes)]

    def axis(self, j: int) -> Axis | None:
        """Return the axis of a shape parameter, if it has one."""
        if j not in self._axes:
            self._axes[j] = self._axis(j, self.origin)
            self._axes[j] = self._axes[j] or self._revealed(j)
        return self._axes[j]

    def has_run_off(self, x: Array) -> Mask:
        """Return which parameters lie beyond the ends of their axes, as far as those are known."""
        known = {j: axis.leaves_out(x[j]) for j, axis in self._axes.items() if axis}
        return moved(np.zeros(len(x), bool), list(known), list(known.values()))

    def grids(self, shapes: list[int]) -> list[Grid]:
        """Return one grid for some shapes; axes that do not fit in whole are also scanned apart."""
        listed = {j: self.listed[j] for j in shapes if j in self.listed}
        axes = {j: axis for j in shapes if j not in listed and (axis := self.axis(j))}
        if coarse := [j for j, axis in axes.items() if not axis.is_resolved]:
            raise ValueError(
                f"{self.objective.named(coarse)} has too many minima between its limits to be "
                "searched; narrow them, count a phase from a time within the data, or start at the "
                "right one and pass search=False"
            )
        if not axes:
            return [listed] if listed else []
        longest_first = sorted(axes, key=lambda j: -axes[j].length)
        work = sum(part.work for part in self.objective.parts_with(shapes))
        most = _GRID_WORK / work / np.prod([len(values) for values in listed.values()])
        tries = [(size, most) for size in range(len(axes), 1, -1)]
        if tries:  # one axis at a time cannot find a source in a map, so a pair is worth more work
            tries.append((2, MOST_NUMBERS / _GRID_WORK * most))
        for size, points in tries:
            grid = self._joint_grid({j: axes[j] for j in longest_first[:size]}, points)
            if grid is not None:
                apart = [j for j in longest_first if j not in grid or _is_cut(axes[j], grid[j])]
                return [listed | grid, *({j: axes[j].grid()} for j in apart)]
        first, *others = ({j: axes[j].grid()} for j in longest_first)
        return [listed | first, *others]

    def _joint_grid(self, axes: dict[int, Axis], most: float) -> Grid | None:
        """Return the finest grid of at ``most`` so many points, unless that is too coarse."""
        first, *others = axes
        axes = axes | {j: self._without_clumps(j, axes[j]) for j in others}
        for spacing in np.linspace(min(SPACING * len(axes), _WIDEST), _WIDEST, 4):
            length = axes[first].length
            finest = min(max(SPACING, length / (SHORT_AXIS - 2)), length / _FEWEST_POINTS)
            grid = {first: axes[first].grid(min(spacing, finest))}
            for j in others:
                values = axes[j].grid(min(spacing, axes[j].length / (_FEWEST_POINTS - 1) + 1e-9))
                grid[j] = np.union1d(values, self._start(j))
            if np.prod([float(len(values)) for values in grid.values()]) <= most:
                return grid
        return None

    def _start(self, j: int) -> float:
        """Return the user's own guess, which an axis may skip if the shape is hidden there."""
        start = self.probe.start[j]
        is_inside = self.objective.lower[j] < start < self.objective.upper[j]
        return float(start if is_inside else self.origin[j])

    def _without_clumps(self, j: int, axis: Axis) -> Axis:
        """Leave out shapes that rest on a few events, which would crowd out the others."""
        if not any(map(_has_events, self.objective.parts_with([j]))):
            return axis
        at_start = np.interp(self.origin[j], axis.values, axis.support)
        kept = np.flatnonzero(axis.support >= min(FEW_EVENTS, at_start / 2))
        return axis.take(slice(kept[0], kept[-1] + 1)) if kept.size > 1 else axis

    def _revealed(self, j: int) -> Axis | None:
        """Try again with the component's other shapes half-way, as the start may hide this one."""
        (group,) = self.groups([j]) or [Group([], [], ())]
        middles = {k: axis.middle for k in group.shapes if (axis := self.axis(k))}
        origin = moved(self.origin, list(middles), list(middles.values()))
        return self._axis(j, origin) if middles else None

    def _axis(self, j: int, origin: Array) -> Axis | None:
        objective, probe = self.objective, self.objective.probe
        low, high = objective.lower[j], objective.upper[j]
        if all(part.term.law is NO_LAW for part in objective.parts_with([j]) if part.piece):
            return even_axis(low, high) if np.isfinite(high - low) else None
        known = Scales(
            self.origin[j], probe.scales[j], probe.reach[j], low, high, objective.spans(j)
        )
        return axis_of(partial(self._shapes, j, origin), known, self._floor)

    @property
    def _floor(self) -> float:
        return _FLOOR + 10 * self.objective.probe.noise

    def _weights(self, part: Part) -> Arrays:
        prediction = part.predict(self.origin[part.at, None])
        return part.term.law.derivatives(part.data(0), prediction)[1]

    def _shapes(self, j: int, origin: Array, values: Array) -> tuple[Array, Array]:
        """Return the shapes along an axis, and the effective number of data in each."""
        objective = self.objective.on_parts(self.objective.parts_with([j]))
        size = max(_NUMBERS // sum(part.bins for part in objective.parts), 1)
        blocks = (values[first : first + size] for first in range(0, len(values), size))
        found = [self._shapes_in(objective, j, origin, block) for block in blocks]
        shapes, support = map(np.concatenate, zip(*found, strict=True))
        return shapes, support

    def _shapes_in(
        self, objective: Objective, j: int, origin: Array, values: Array
    ) -> tuple[Array, Array]:
        rows = np.repeat(origin[:, None], len(values) + 1, axis=1)
        rows[j, 1:] = values
        shapes = self._components(objective, self.owners[j], rows)
        if shapes is None:
            predictions = [(part, part.predict(rows[part.at])) for part in objective.parts]
            whole = [self._weights(part)[-1] * p[-1] + 0 * rows[:1].T for part, p in predictions]
            shapes = np.hstack(whole)
            shapes = shapes - shapes[0]
        squares = np.square(shapes[1:] / np.abs(shapes[1:]).max(axis=1, keepdims=True))
        support = np.nan_to_num(squares.sum(axis=1) ** 2 / np.vecdot(squares, squares), nan=np.inf)
        return _sketched(shapes[1:]), support

    def _components(self, objective: Objective, owners: list[int], rows: Array) -> Array | None:
        """Return the owners' components side by side, each as large as in the first row."""
        if not owners:
            return None
        which = moved(np.zeros(len(rows), bool), owners, True)
        by_owner: list[list[Array]] = [[] for _ in owners]
        is_defined = np.ones(rows.shape[1], bool)
        for part, index, rest, components in linearised(objective, rows, which):
            is_defined &= np.isfinite(rest[-1]).all(axis=-1)
            whites = whitened(self._weights(part), components) if components else ()
            for k, white in zip(index, whites, strict=False):
                by_owner[k].append(white)
        shapes = []
        for i, parts in zip(owners, by_owner, strict=True):
            shape = np.hstack(parts)
            largest = np.abs(shape).max(axis=1, keepdims=True)
            shape = np.where(largest > 0, shape / largest, 0.0)
            norms = np.linalg.norm(shape, axis=1, keepdims=True)
            shapes.append(shape * (norms[0] * largest[0] * self.origin[i] / np.maximum(norms, 1)))
        return np.where(is_defined[:, None], np.hstack(shapes), np.nan)


def _is_cut(axis: Axis, values: Array) -> bool:
    return bool(values[0] > axis.values[0] or values[-1] < axis.values[-1])


def _has_events(part: Part) -> bool:
    return isinstance(part.term.law, EventLaw)


def _sketched(shapes: Array) -> Array:
    """Shorten long shapes by adding their bins with random signs, which keeps their angles."""
    rows, bins = shapes.shape
    if bins <= 2 * _SKETCH:
        return shapes
    signed = shapes * np.random.default_rng(0).choice([-1.0, 1.0], bins)
    padded = np.pad(signed, [(0, 0), (0, -bins % _SKETCH)])
    return np.asarray(padded.reshape(rows, -1, _SKETCH).sum(axis=1))
