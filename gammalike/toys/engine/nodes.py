"""Nodes on which counts stand for a list of events, in every fit that a toy can reach.

A fit sees a parameter through its information density, (change of the density)^2 / density. So
cells are halved until the rule resolves that, for each free parameter, at trial values all over
the range that fits and searches reach.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np

from gammalike.cost.events import EventCost, Events
from gammalike.cost.pieces import Piece
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import tried
from gammalike.laws import Term
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.numerics.cells import Cells
from gammalike.stats.kernels import TINY

_MOST_NODES = 20_000  # at which a toy takes about as long as one of real events
_GAUSS_POINTS = (8, 6, 6, 6)  # along each axis of a cell, by number of dimensions
# Of a cell's two highest Legendre coefficients, over the whole integral. Gauss' rule is exact to
# twice their degree, so this leaves 3 to 5 nodes in a line's width, and errors near 1e-5.
_INFORMATION_TOLERANCE = 0.05
# For the density itself, which may have steps. It is divided by the root of the number of events.
_DENSITY_TOLERANCE = 0.03
_SAME_INTEGRAL = 1e-3
# The TS of a few events depends on just where each lies. If m events carry the information at a
# centre, no cell may hold more than m over this number of it.
_CELLS_FOR_ONE_EVENT = 16
_MOST_HALVINGS = 60
_LANDMARKS = 16  # quantiles of the information, at which the nodes must have seen it
_ROUNDING = 1e-9  # a relative change of the density that is none
_JUMP_HALVINGS = 30
_LEAST_JUMP = 0.1  # share of a change
_NO_SHARE = 1e-12  # of all events, for a cell far out in a tail

_SCATTER = 3  # errors, by which trial values lie to either side
_OVERSHOOT = 0.2  # of a searched range, so that trials often lie on its ends
# So many trials in a row must need no finer cells, without and with a search.
_QUIET_TRIALS = 12
_QUIET_SEARCH_TRIALS = 100
_MOST_TRIALS = 5000


@dataclass(frozen=True, eq=False)
class OnNodes(Term):
    """A term whose counts stand for events at ``nodes``, which are in order along a single axis."""

    nodes: Array
    classes: int = 1

    def by_node(self, counts: Array) -> Array:
        """Return a row for each class that is judged apart, without a bin for what lies outside."""
        size = self.nodes.shape[-1]
        classes = counts[..., : counts.shape[-1] // size * size]
        return np.asarray(classes.reshape(*counts.shape[:-1], self.classes, -1, size).sum(axis=-2))


@dataclass(frozen=True, eq=False)
class Reach:
    """Where the fits of toys go: about some ``centres``, and all along the ``searched`` axes."""

    objective: Objective
    centres: Sequence[Array]
    scales: Array
    searched: dict[int, Array]

    def trials(self) -> Iterator[Array]:
        """Yield parameter values that fill the reach ever more densely."""
        first, last = self.centres[0], self.centres[-1]
        # Multiples of these irrational numbers are evenly spread, in any number of dimensions.
        strides = np.sqrt(list(islice(_primes(), len(first) + 1)))
        for k in count(1):
            along, *shares = k * strides % 1
            shares = np.array(shares)
            x = first + along * (last - first) + _SCATTER * self.scales * (2 * shares - 1)
            for j, values in self.searched.items():
                place = (shares[j] * (1 + 2 * _OVERSHOOT) - _OVERSHOOT) * (len(values) - 1)
                x[j] = np.interp(place, np.arange(len(values)), values)
            yield self.switched_on(np.where(self.objective.free, x, first))

    def switched_on(self, x: Array) -> Array:
        """Return values within the limits, at which each component shows."""
        off = np.array([role.off for role in self.objective.roles])
        can_vanish = self.objective.free & (off == 0)
        is_faint = can_vanish & (np.abs(x) < _SCATTER * self.scales)
        x = np.where(is_faint, np.maximum(np.abs(x), self.scales), x)
        # A logarithm has no scale near its end, so it is kept as strong as at the last centre.
        fades = self.objective.free & np.isinf(off) & (np.sign(off) * (x - self.centres[-1]) > 0)
        return self.objective.clip(np.where(fades, self.centres[-1], x))

    def stepped(self, x: Array, i: int) -> Array:
        """Return values at which one parameter is about an error away."""
        step = (
            self.scales[i] if x[i] + self.scales[i] <= self.objective.upper[i] else -self.scales[i]
        )
        return self.objective.clip(moved(x, i, x[i] + step))


def _primes() -> Iterator[int]:
    return (n for n in count(2) if all(n % k for k in range(2, int(n**0.5) + 1)))


def terms_on_nodes(reach: Reach, piece: Piece) -> list[Term] | None:
    """Return a piece's lists of events as counts on nodes, if those can stand for them."""
    if not isinstance(piece.cost, EventCost) or not piece.cost.follows_its_law:
        return None
    terms: list[Term] = []
    for events in piece.cost.event_lists():
        rule = shared_rule((events, piece.at, reach))
        if rule is None:
            return None
        nodes, weights = rule
        term = events.on_nodes(nodes, weights)
        terms.append(OnNodes(term.law, term.data, term.predict, nodes, events.classes))
    return terms


def shared_rule(*models: tuple[Events, list[int], Reach]) -> tuple[Array, Array] | None:
    """Return nodes and weights that suit several models of one list of events, if any do."""
    rule = cells = None
    for events, at, reach in models:
        layout = _Layout(events, at, reach)
        layout.cells = layout.cells if cells is None else cells
        with reach.objective.in_use():
            rule = layout.rule()
        if rule is None:
            break
        cells = layout.cells
    return rule


class _Layout:
    """The cells of one list of events, while they are being refined."""

    def __init__(self, events: Events, at: list[int], reach: Reach) -> None:
        self.events = events
        self.at = at
        self.reach = reach
        self.cells = events.domain.coarse_cells()
        self.points = _GAUSS_POINTS[self.cells.dimensions - 1]
        self.most_cells = _MOST_NODES // self.points**self.cells.dimensions
        self.seen: list[Array] = []  # the trial values at which the density was possible

    def rule(self) -> tuple[Array, Array] | None:
        """Return nodes and weights, if a moderate number of them can stand for the events."""
        reach = self.reach
        truth = reach.centres[0]
        expected = self.events.expected(self._own(truth))
        number = expected if self.events.extended else self.events.number
        tolerance = _DENSITY_TOLERANCE / np.sqrt(max(number, 100))
        for centre in reach.centres:
            self._resolve(partial(self._density, centre), self._fine(centre), tolerance)
            self._resolve_changes(reach.switched_on(centre), is_centre=True)

        free = [i for i in self.at if reach.objective.free[i]]
        if any(self._jumps(reach.switched_on(truth), i) for i in free):
            return None
        is_searched = bool(set(reach.searched) & set(self.at))
        enough = _QUIET_SEARCH_TRIALS if is_searched else _QUIET_TRIALS
        quiet = 0
        for x in islice(reach.trials(), _MOST_TRIALS if is_searched else _MOST_TRIALS // 10):
            size = len(self.cells)
            if size > self.most_cells:
                return None
            quiet += self._resolve_changes(x)
            quiet *= len(self.cells) == size
            if quiet == enough:
                break
        else:
            return None

        nodes, weights = self._occupied().gauss(self.points)
        found = weights @ self.events.density(nodes, self._own(truth))
        return (nodes, weights) if abs(found - expected) <= _SAME_INTEGRAL * expected else None

    def _own(self, x: Array) -> list[float]:
        return x[self.at].tolist()  # type: ignore[no-any-return]

    def _fine(self, x: Array) -> Cells | None:
        """Return the cost's own cells, which find even narrow lines, if the density is possible."""
        fine: Cells | None = tried(self.events.cells, self._own(x))
        if fine is None or not 0 <= self._density(x, fine).min() < np.inf:
            return None
        return fine

    def _density(self, x: Array, cells: Cells) -> Array:
        """Return the expected events per unit of the coordinates, at the cells' nodes."""
        undefined = np.full(cells.nodes[1].size, np.nan)
        density: Array = tried(
            partial(self.events.density, cells.nodes[0]), self._own(x), undefined
        )
        return density

    def _resolve_changes(self, x: Array, is_centre: bool = False) -> bool:
        """Resolve the information on each parameter; return whether that could be tried."""
        fine = self._fine(x)
        if fine is None:
            return False
        self.seen.append(x)
        for i in (i for i in self.at if self.reach.objective.free[i]):
            other = self.reach.stepped(x, i)
            ends = self._in_events(x, fine), self._in_events(other, fine)
            information = partial(_information, *ends)
            share = _most_share(ends[0](fine), ends[1](fine), fine) if is_centre else 1.0
            self._resolve(information, fine, _INFORMATION_TOLERANCE, share)
        return True

    def _jumps(self, x: Array, i: int) -> bool:
        """Whether a parameter moves a step across the nodes, which a fit on them cannot follow."""
        low, high = x, self.reach.stepped(x, i)
        ends = partial(self._density, low), partial(self._density, high)
        k = np.nan_to_num(_information(*ends, self.cells)).argmax()
        at_low, at_high = (end(self.cells)[k] for end in ends)
        whole = abs(at_high - at_low)
        if not whole > _ROUNDING * at_low:
            return False
        # Follow the half that holds more of the change, until little of that is left.
        for _ in range(_JUMP_HALVINGS):
            middle = (low + high) / 2
            at_middle = self._density(middle, self.cells)[k]
            if abs(at_middle - at_low) > abs(at_high - at_middle):
                high, at_high = middle, at_middle
            else:
                low, at_low = middle, at_middle
            if not abs(at_high - at_low) > _LEAST_JUMP * whole:
                return False
        return True

    def _in_events(self, x: Array, fine: Cells) -> Callable[[Cells], Array]:
        """Return the density by class, which is scaled to the number of events if that is fixed."""

        def density(cells: Cells) -> Array:
            undefined = np.full((1, cells.nodes[1].size), np.nan)
            found: Array = tried(
                partial(self.events.by_class, cells.nodes[0]), self._own(x), undefined
            )
            return found

        if self.events.extended:
            return density
        scale = self.events.class_sizes() / (density(fine) @ fine.node_weights().ravel())
        return lambda cells: scale[:, None] * density(cells)

    def _resolve(
        self, f: Callable[[Cells], Array], fine: Cells | None, tolerance: float, share: float = 1.0
    ) -> None:
        """Halve cells until each resolves ``f``, and holds no more than a ``share`` of it."""
        if fine is None:
            return
        values = f(fine)
        mass = np.cumsum(values * fine.node_weights().ravel())
        total = mass[-1]
        if not 0 < total < np.inf:
            return
        marked = np.searchsorted(mass, total * (np.arange(_LANDMARKS) + 0.5) / _LANDMARKS)
        landmarks = np.atleast_2d(fine.nodes[0])[:, marked]
        for _ in range(_MOST_HALVINGS):
            cells = self.cells
            at_nodes = f(cells)
            moments = np.abs(cells.moments(at_nodes))
            errors = moments[:, 1:].reshape(len(cells), -1, 2).sum(axis=2)
            is_rough = errors.sum(axis=1) > tolerance * total
            is_coarse = _overlooks(cells, at_nodes, landmarks, values[marked])
            if share < 1:
                is_coarse |= moments[:, 0] > share * total
            if not np.any(is_rough | is_coarse) or len(cells) > self.most_cells:
                return
            is_rough &= ~is_coarse
            halves = cells[is_rough].split(2, errors[is_rough].argmax(axis=1))
            parts = cells[is_coarse]
            for axis in range(cells.dimensions):
                parts = parts.split(2, axis)
            self.cells = Cells.join([cells[~(is_rough | is_coarse)], halves, parts])

    def _occupied(self) -> Cells:
        """Return the cells in order, without those far out in a tail that never hold an event."""
        cells = self.cells[np.lexsort(self.cells.low)]
        if np.isfinite(self.events.domain.bounds).all():
            return cells
        is_used = np.zeros(len(cells), bool)
        for x in (*self.reach.centres, *self.seen):
            mass = cells.moments(self._density(x, cells))[:, 0]
            is_used |= mass > _NO_SHARE * np.nansum(mass)
        return cells[is_used]


def _information(
    first: Callable[[Cells], Array], second: Callable[[Cells], Array], cells: Cells
) -> Array:
    """Return the density of the squared distance between two models, in sigmas."""
    return np.asarray(np.atleast_2d(_distance(first(cells), second(cells))).sum(axis=0))


def _distance(a: Array, b: Array) -> Array:
    change = np.where(np.abs(a - b) > _ROUNDING * a, a - b, 0.0)
    return np.asarray(2 * change**2 / (np.abs(a) + np.abs(b) + TINY))


def _most_share(density: Array, other: Array, fine: Cells) -> float:
    """Return the share of the information that one cell may hold, from the events that carry it."""
    weights, information = fine.node_weights().ravel(), _distance(density, other)
    events = np.sum(information @ weights) ** 2 / np.sum(
        information**2 / (density + TINY) @ weights
    )
    return float(np.fmax(events, 0.5) / _CELLS_FOR_ONE_EVENT)


def _overlooks(cells: Cells, at_nodes: Array, landmarks: Array, heights: Array) -> Mask:
    """Return the cells in which a landmark is over twice as high as any node."""
    points = landmarks[..., None]
    holds = ((cells.low[:, None] <= points) & (points <= cells.high[:, None])).all(axis=0)
    highest = at_nodes.reshape(len(cells), -1).max(axis=1)
    return np.asarray((holds & (heights[:, None] > 2 * highest)).any(axis=0))
