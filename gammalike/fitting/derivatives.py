"""The gradient, the Fisher information and the Hessian, from finite differences of predictions.

Each part is varied in its own parameters alone, so the work grows as the cost does. All results
are in units of the steps, and for the free parameters only. A move d changes the cost by about
``gradient @ d + d @ curvature @ d``, so a curvature is half a Hessian.
"""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.laws import Arrays, Law
from gammalike.numerics.arrays import Array
from gammalike.numerics.linear import solve_symmetric

_NUDGE = 1e-3  # of a prediction's change over a step, for the curvature of a law

Changes = dict[int, Array]
"""For each member of a prediction that varies, its change, shaped (parameters, rows, bins)."""


class Quadratic(NamedTuple):
    """A model of the cost, shaped (free, rows) and (free, free, rows)."""

    gradient: Array
    curvature: Array

    @classmethod
    def empty(cls, size: int, rows: int) -> Quadratic:
        """Return one to which parts can be added."""
        return cls(np.zeros((size, rows)), np.zeros((size, size, rows)))

    def add(self, index: Any, rows: slice, other: Quadratic) -> None:
        """Add the model of a part, whose parameters are these among the free ones."""
        self.gradient[index, rows] += other.gradient
        self.curvature[index[:, None], index, rows] += other.curvature

    def rescaled(self, factors: Array) -> Quadratic:
        """Return the model for steps that are so many times as long."""
        return Quadratic(self.gradient * factors, self.curvature * factors * factors[:, None])

    def cleaned(self) -> Quadratic:
        """Return the model with no effect of a parameter whose step left the model's domain."""
        if np.isfinite(self.gradient.sum() + self.curvature.sum()):
            return self
        return Quadratic(*(np.nan_to_num(a, posinf=0.0, neginf=0.0) for a in self))


def varied(objective: Objective, free: Any = None) -> list[tuple[Part, Any, Any]]:
    """Return the parts with free parameters, and where those are among its own and among all."""
    free = objective.free if free is None else free
    rank = np.cumsum(free) - 1
    found = [(part, np.flatnonzero(free[part.at])) for part in objective.parts]
    return [(part, own, rank[part.at][own]) for part, own in found if own.size]


def representable(objective: Objective, x: Array, steps: Array) -> Array:
    """Return steps that stay within the limits, and that adding to ``x`` does not round."""
    above, below = objective.upper[:, None] - x, x - objective.lower[:, None]
    steps = np.maximum(steps, 16 * np.spacing(np.abs(x)))
    is_upward = above >= np.minimum(steps, below)
    return np.asarray(objective.clip(x + np.where(is_upward, steps, -steps)) - x)


def changes(part: Part, own: Any, x: Array, steps: Array) -> tuple[Arrays, Changes]:
    """Return a part's prediction, and how a step in each of some own parameters changes it."""
    stencil = np.repeat(x[part.at][:, None], len(own) + 1, axis=1)
    stencil[own, np.arange(1, len(own) + 1)] += steps[part.at][own]
    prediction = part.predict_copies(stencil)
    here = tuple(p[0] if p.ndim > 1 else p for p in prediction)
    return here, {k: p[1:] - p[0] for k, p in enumerate(prediction) if p.ndim > 1}


def whitened(weights: Arrays, by_member: Changes) -> Any:
    """Return changes of a prediction in units of the data's errors."""
    terms = [weights[k] * change for k, change in by_member.items()]
    return sum(terms[1:], terms[0])


def scored(law: Law, data: Arrays, prediction: Arrays, by_member: Changes) -> Quadratic:
    """Return one part's gradient and Fisher information."""
    slopes, weights = law.derivatives(data, prediction)
    gradient = sum(np.vecdot(slopes[k], change) for k, change in by_member.items())
    white = whitened(weights, by_member)
    return Quadratic(np.asarray(gradient), np.vecdot(white[:, None], white))


def scoring(objective: Objective, x: Array, steps: Array) -> Quadratic:
    """Return the gradient and the Fisher information, from forward differences."""
    rows = x.shape[1]
    total = Quadratic.empty(int(objective.free.sum()), rows)
    is_one_point = rows > 1 and (x == x[:, :1]).all() and (steps == steps[:, :1]).all()
    for part, own, index in varied(objective):
        for block in part.blocks(rows, len(own) + 1):
            some = part.take(block)
            at = slice(1) if is_one_point and not part.differs else block
            here, by_member = changes(some, own, x[:, at], steps[:, at])
            if by_member:
                total.add(index, block, scored(part.term.law, some.term.data, here, by_member))
    return total


class Hessian(NamedTuple):
    """The observed curvature, and the expected one at the same point."""

    observed: Array
    fisher: Array


def hessian(objective: Objective, x: Array, steps: Array, basis: Array | None = None) -> Hessian:
    """Return the curvature from central differences, about a point that leaves room for them.

    It is the covariant Hessian: a prediction's second derivatives meet only the residuals that no
    parameter can absorb. At an exact minimum that is the plain one. Near it, it does not depend on
    the parametrisation, where a bent valley would upset the plain one.

    With a ``basis``, shaped (free, free, rows), the observed curvature is that along its columns.
    """
    low, high = objective.lower[:, None], objective.upper[:, None]
    steps = np.where(objective.free[:, None], steps, 0.0)
    centre = np.clip(x, low + steps, high - steps)
    stencils = [_Stencil(objective, *found, centre, steps) for found in varied(objective)]
    stencils = [stencil for stencil in stencils if stencil.first]
    size, rows = int(objective.free.sum()), x.shape[1]
    fisher, observed = Quadratic.empty(size, rows), Quadratic.empty(size, rows)
    for stencil in stencils:
        fisher.add(stencil.index, slice(None), stencil.scored)
    move = np.zeros((size, rows))
    if objective.has_law:
        move = _newton_move(fisher.cleaned())
    for stencil in stencils:
        bending = stencil.of_model(move[stencil.index])
        if basis is None:
            curvature = stencil.of_law(stencil.first) + bending
            observed.add(stencil.index, slice(None), Quadratic(stencil.scored.gradient, curvature))
        else:
            own = basis[stencil.index]
            along = {k: np.einsum("iar,irb->arb", own, c) for k, c in stencil.first.items()}
            observed.curvature[...] += stencil.of_law(along)
            observed.curvature[...] += np.einsum("iar,ijr,jbr->abr", own, bending, own)
    return Hessian(observed.curvature, fisher.curvature)


def _newton_move(model: Quadratic) -> Array:
    information = np.einsum("iir->ir", model.curvature)
    units = np.where(information > 0, information**-0.5, 0.0)
    gradient, curvature = model.rescaled(units)
    return np.asarray(solve_symmetric(curvature, -gradient / 2, units == 0)[0] * units)


class _Stencil:
    """The first and second differences of one part's prediction."""

    def __init__(
        self, objective: Objective, part: Part, own: Any, index: Any, x: Array, steps: Array
    ) -> None:
        self.index = index
        self._term = part.term
        size = len(own)
        self._is_linear = objective.is_solved[part.at][own]
        self._pairs = _interacting(part, own, self._is_linear)
        ways = np.vstack([np.eye(size), np.eye(size)[self._pairs].sum(axis=1)])
        ways = np.vstack([np.zeros(size), ways, -ways])
        stencil = np.repeat(x[part.at][:, None], len(ways), axis=1)
        stencil[own] += ways.T[..., None] * steps[part.at][own][:, None]
        limits = objective.lower[part.at, None, None], objective.upper[part.at, None, None]
        prediction = part.predict_copies(np.clip(stencil, *limits))
        self._here = tuple(p[0] if p.ndim > 1 else p for p in prediction)
        self.first: Changes = {}
        self._second: Changes = {}
        for k, p in enumerate(prediction):
            if p.ndim > 1:
                ahead, behind = np.split(p[1:] - p[0], 2)
                self.first[k] = (ahead[:size] - behind[:size]) / 2
                self._second[k] = ahead + behind
        if self.first:
            self._slopes, self._weights = part.term.law.derivatives(part.term.data, self._here)
            self.scored = scored(part.term.law, part.term.data, self._here, self.first)

    def of_law(self, by_member: Changes) -> Any:
        """Return the curvature that the statistic would have along straight changes."""
        total = 0.0
        for k, change in by_member.items():
            nudged = list(self._here)
            nudged[k] = self._here[k] + _NUDGE * np.abs(change).max(axis=0)
            nudge = nudged[k] - self._here[k]
            slopes, _ = self._term.law.derivatives(self._term.data, tuple(nudged))
            for other, other_change in by_member.items():
                rate = np.where(nudge > 0, (slopes[other] - self._slopes[other]) / nudge, 0.0)
                total = total + np.vecdot((rate * other_change)[:, None], change) / 2
        return (total + np.swapaxes(total, 0, 1)) / 2

    def of_model(self, move: Array) -> Array:
        """Return what the prediction's bending adds, with the residuals left after a move."""
        absorbed = 2 * np.sum(whitened(self._weights, self.first) * move[..., None], axis=0)
        rises = sum(
            np.vecdot(self._slopes[k] + self._weights[k] * absorbed, second)
            for k, second in self._second.items()
        )
        size = len(move)
        single, double = np.split(np.asarray(rises), [size])
        single = np.where(self._is_linear[:, None], 0.0, single)
        curvature = np.zeros((size, *move.shape))
        curvature[np.diag_indices(size)] = single / 2
        i, j = self._pairs.T
        curvature[i, j] = curvature[j, i] = (double - single[i] - single[j]) / 4
        return curvature


def _interacting(part: Part, own: Any, is_linear: Any) -> Any:
    """Return the pairs of some of a part's parameters that may have a mixed derivative."""
    cost = part.piece and part.piece.cost
    rank = {position: k for k, position in enumerate(own.tolist())}
    sets = cost.interactions() if cost else [list(rank)]
    ranks = (sorted(rank[p] for p in positions if p in rank) for positions in sets)
    pairs = {pair for some in ranks for pair in combinations(some, 2)}
    found = [(i, j) for i, j in sorted(pairs) if not (is_linear[i] and is_linear[j])]
    return np.array(found, int).reshape(-1, 2)
