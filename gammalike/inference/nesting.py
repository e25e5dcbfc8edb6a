"""Two models of the same data: their terms side by side, and whether one holds the other."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gammalike.cost.base import Cost
from gammalike.cost.events import EventCost
from gammalike.cost.pieces import Piece, piece_of
from gammalike.cost.simulation import terms_of
from gammalike.cost.sum import Sum
from gammalike.fitting.minima import Point
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.fitting.result import Fit
from gammalike.fitting.search import Search
from gammalike.fitting.steps import guessed
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Array, moved

_REPRODUCED = 0.01  # the cost within which a model gives another's expected data
_FAR = 3  # a step this many times a parameter's value shows it to be at 0 or at infinity
_FLAT = 0.05  # a rise that counts as none
_TRIAL_SIGMAS = (0, 2, -2)  # a model can be nested at its best fit alone, as at a cutoff of 0


class Pairing(NamedTuple):
    """The terms of two fits. ``first`` and ``second`` begin with the same data, in one order.

    After those ``shared`` terms come the constraints that only one of them has.
    """

    first: list[Piece]
    second: list[Piece]
    shared: int

    def expected(self, x: Array, for_toys: bool = False) -> list[Arrays]:
        """Return the means of the second fit's terms, at its parameters ``x``."""
        means = Term.toy_means if for_toys else Term.means
        return [means(term_of(piece), x[piece.at].tolist()) for piece in self.second]


def term_of(piece: Piece) -> Term:
    """Return the term of a piece that is known to have one."""
    assert piece.term is not None
    return piece.term


def paired(first: Fit, second: Fit) -> Pairing | None:
    """Return two fits' terms, or None if a law is not known. Raise if their data differ."""
    sides = [_keyed_pieces(fit) for fit in (first, second)]
    if sides[0] is None or sides[1] is None:
        return None
    left = list(sides[1])
    pairs, alone = [], []
    for key, piece in sides[0]:
        match = next((k for k, (other, _) in enumerate(left) if other == key), None)
        if match is None:
            alone.append(piece)
        else:
            pairs += _as_terms(piece, first, left.pop(match)[1], second)
    others = [piece for _, piece in left]
    if any(piece.cost is not None for piece in (*alone, *others)):
        raise ValueError(
            "the two fits are not of the same data, or do not use the same bins; if they merge "
            "sparse OFF counts differently, give both the same number as min_off"
        )
    return Pairing([a for a, _ in pairs] + alone, [b for _, b in pairs] + others, len(pairs))


def on_pieces(fit: Fit, pieces: list[Piece]) -> Objective:
    """Return a fit's objective for its terms as a pairing has them."""
    objective = fit.objective
    return objective.on_parts(objective.like_ours([Part(term_of(p), p.at, p) for p in pieces]))


def fitted_to_expectation(first: Fit, pairing: Pairing, x: Array) -> tuple[Objective, Point]:
    """Fit the first model to the data that the second expects at its parameters ``x``."""
    objective = on_pieces(first, pairing.first)
    means = pairing.expected(x)[: pairing.shared]
    shared = [part.with_data(data) for part, data in zip(objective.parts, means, strict=False)]
    objective = objective.on_parts([*shared, *objective.parts[pairing.shared :]])
    with objective.in_use():
        own = minimize(objective, first.point.x[:, None])
        found = Search(first.bank, objective.shapes)(objective, own)[1].minima
        return objective, found.point(int(found.value.argmin()))  # it may be nested at infinity


class Nesting(NamedTuple):
    """How the full model gives the nested one."""

    idle: list[int]
    """The parameters that have no effect there."""
    is_on_edge: bool
    """Whether that is on a bound, or at infinity for a parameter that cannot be negative."""


def nesting(full: Fit, nested: Fit, pairing: Pairing) -> Nesting:
    """Return how a full model gives the other's best fit, or raise if that is not nested."""
    found = [fitted_to_expectation(full, pairing, x) for x in _trials(full, nested)]
    worst = max(point.value for _, point in found)
    if not worst < _REPRODUCED:
        raise ValueError(
            f"the fits are not nested: the full model misses what null predicts by {worst:.3g} in "
            "-2 ln L, so Wilks' theorem does not apply; test them with gl.toys.compare"
        )
    objective, point = found[0]
    is_far = (objective.lower >= 0) & (point.steps > _FAR * np.abs(point.x))
    is_extra = objective.free & ~np.isin(objective.names, nested.parameters)
    on_edge = is_extra & (objective.on_bound(point.x) | is_far)
    return Nesting(_unmeasured(full, objective, point), bool(on_edge.any()))


def _unmeasured(fit: Fit, objective: Objective, best: Point) -> list[int]:
    """Return the parameters that fit as well anywhere, as a break between equal indices."""
    idle = []
    with objective.in_use():
        axes = {j: axis for j in objective.shapes if (axis := fit.bank.axis(j))}
        # Each is then held among the data: from outside of them, a break would hide an index.
        for j in sorted(axes, key=lambda j: -axes[j].length):
            grid = axes[j].grid()
            rows = moved(best.x[:, None] + 0 * grid, j, grid)
            found = minimize(objective.fixing([j]), rows, _FLAT / 10)
            flat = np.flatnonzero(found.value - best.value < _FLAT)
            if len(flat) > len(grid) / 2:
                idle.append(j)
                objective, best = objective.fixing([j]), found.point(flat[len(flat) // 2])
    return sorted([*idle, *(j for j in objective.free_positions if np.isinf(best.steps[j]))])


@np.errstate(all="ignore")
def _trials(full: Fit, nested: Fit) -> list[Array]:
    """Return the nested model's best parameters and some nearby, within both fits' limits."""
    objective, point = nested.objective, nested.point
    lower, upper = objective.lower.copy(), objective.upper.copy()
    for i in objective.free_positions:
        if objective.names[i] in full.parameters:
            j = full.objective.index(objective.names[i])
            lower[i] = max(lower[i], min(full.objective.lower[j], point.x[i]))
            upper[i] = min(upper[i], max(full.objective.upper[j], point.x[i]))
    steps = np.where(objective.free, guessed(point.x, point.steps), 0.0)
    trials = [np.clip(point.x + sigmas * steps, lower, upper) for sigmas in _TRIAL_SIGMAS]
    return [x for x in trials if objective(x) < np.inf]


def _keyed_pieces(fit: Fit) -> list[tuple[Hashable, Piece]] | None:
    """Return a fit's costs and constraints one by one, each with what identifies its data."""
    if not isinstance(fit.objective.cost, Cost | Sum):
        return None
    total = fit.objective.total()
    pieces = []
    for cost, at in total.parts():
        if isinstance(cost, Cost):
            pieces.append(piece_of(cost, at))
        elif (terms := terms_of(Sum(cost))) is not None:
            pieces += [Piece(term, at) for term, _ in terms]
        else:
            return None
    position = fit.objective.index
    pieces += [Piece(m.term(), [position(name)]) for name, m in total.measurements.items()]
    keys = [_key(piece, fit) for piece in pieces]
    return None if None in keys else list(zip(keys, pieces, strict=True))


def _key(piece: Piece, fit: Fit) -> Hashable:
    if piece.term is not None:
        names = fit.objective.named(piece.at) if piece.cost is None else ""
        return type(piece.term.law), names, _digest(piece.term.data)
    if not isinstance(piece.cost, EventCost) or not piece.cost.follows_its_law:
        return None
    try:
        lists = piece.cost.event_lists()
    except TypeError:  # one of iminuit's costs, whose domain was not given
        return None
    return tuple((events.extended, _digest(events.identity)) for events in lists)


def _digest(arrays: Any) -> tuple[bytes, ...]:
    return tuple(np.ascontiguousarray(array, float).tobytes() for array in arrays)


def _as_terms(a: Piece, first: Fit, b: Piece, second: Fit) -> list[tuple[Piece, Piece]]:
    """Return two pieces of the same data as terms; events as counts on nodes that suit both."""
    if not (isinstance(a.cost, EventCost) and isinstance(b.cost, EventCost)):
        return [(a, b)]
    pairs = []
    for one, other in zip(a.cost.event_lists(), b.cost.event_lists(), strict=True):
        grids = one.cells(first.point.x[a.at].tolist()), other.cells(second.point.x[b.at].tolist())
        cells = max(grids, key=len)
        rule = cells.nodes[0], cells.node_weights().ravel()
        pairs.append(
            (Piece(one.on_nodes(*rule), a.at, a.cost), Piece(other.on_nodes(*rule), b.at, b.cost))
        )
    return pairs
