"""Variable projection (Golub and Pereyra): the amplitudes are solved for at given shapes.

The prediction is linear in them, so after one call for each their fit needs the model no more.
Everything here is in the coordinates of `gammalike.fitting.coordinates`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gammalike.cost.event_laws import EventLaw
from gammalike.fitting.derivatives import Changes, Quadratic, scored, varied
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.laws import Arrays
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.linear import diagonal, solve_symmetric

_VISIBLE = 1e-4  # of the prediction; a fainter component is asked for again, with more amplitude
_ROUNDING = 1e-13
_LOUDER = 1e25  # the factor on the amplitude of a component that was lost in rounding
_MOST_ROUNDS = 10
_MOST_HALVINGS = 6
_NUMBERS = 2**18  # in the components of the rows that are solved together


class Linear(NamedTuple):
    """A part's prediction as ``rest + (amplitudes - origin) @ components``."""

    part: Part
    index: Any
    rest: Arrays
    components: Changes

    def at(self, amounts: Array) -> Arrays:
        """Return the prediction for amplitudes that are counted from the origin."""
        own = amounts[self.index][..., None]
        return tuple(
            rest + (own * self.components[k]).sum(axis=0) if k in self.components else rest
            for k, rest in enumerate(self.rest)
        )


def origin_of(objective: Objective, x: Array, which: Mask) -> Array:
    """Return rows with some amplitudes as near to 0 as their limits allow."""
    nearest = np.clip(0.0, objective.lower, objective.upper)
    return np.where(which[:, None], nearest[:, None], x)


def linearised(objective: Objective, x: Array, which: Mask) -> list[Linear]:
    """Return the parts that have some of the amplitudes, at the shapes of these rows."""
    origin = origin_of(objective, x, which)
    return [_linear(objective, *found, x, origin) for found in varied(objective, which)]


def _linear(
    objective: Objective, part: Part, own: Any, index: Any, x: Array, origin: Array
) -> Linear:
    """Call the model once for each amplitude, and again with more for those that were faint."""
    at = np.array(part.at)[own]
    low, high, base = objective.lower[at, None], objective.upper[at, None], origin[at]
    side = np.where(high > base, 1.0, -1.0)
    sizes = np.maximum(np.abs(x[at] - base), objective.probe.scales[at, None])
    stencil = np.repeat(origin[part.at][:, None], len(own) + 1, axis=1)
    for is_last in (False, True):
        ends = np.clip(base + side * sizes, low, high)
        stencil[own, np.arange(1, len(own) + 1)] = ends
        prediction = part.predict_copies(stencil)
        last = np.broadcast_to(prediction[-1], (*stencil.shape[1:], part.bins))
        effects = np.abs(last[1:] - last[0]).max(axis=-1) / np.abs(last[0]).max(axis=-1)
        # Without a total, an amplitude is a share. A huge one would only magnify rounding.
        is_lost = (effects < _VISIBLE) & (part.term.law.size(last[0]) == 0)
        is_faint = (effects < _VISIBLE) & ~is_lost & (ends > low) & (ends < high)
        if is_last or not is_faint.any():
            break
        louder = np.where(effects > _ROUNDING, 1 / effects, _LOUDER)
        sizes = np.where(is_faint, louder * sizes, sizes)
    is_lost |= effects < _ROUNDING / _VISIBLE  # its shape would be that of the rounding
    per_unit = np.where(is_lost, 0.0, 1 / (ends - base))[..., None]
    components = {k: _seen(p) * per_unit for k, p in enumerate(prediction) if p.ndim > 1}
    if components and isinstance(part.term.law, EventLaw):
        components[0] = _without_free_events(components[0])
    return Linear(part, index, tuple(p[0] if p.ndim > 1 else p for p in prediction), components)


def _seen(predictions: Array) -> Array:
    """Return the changes from the first prediction, where they are more than rounding."""
    change = predictions[1:] - predictions[0]
    is_seen = (np.abs(change) > _ROUNDING * np.abs(predictions[0])) & np.isfinite(change)
    return np.where(is_seen, change, 0.0)


def _without_free_events(components: Array) -> Array:
    """Drop components whose integral was lost in rounding, as that of a peak far outside is.

    They would raise the density at no cost, without end.
    """
    densities, totals = components[..., :-1], components[..., -1]
    has_one_sign = (densities >= 0).all(axis=-1) | (densities <= 0).all(axis=-1)
    return np.where((has_one_sign & (totals == 0))[..., None], 0.0, components)


def projected(objective: Objective, x: Array, *others: Array, tolerance: float = 1e-3) -> Array:
    """Return the rows with their amplitudes fitted, from their own or from those of ``others``."""
    which = objective.is_solved
    if not which.any():
        return x
    x = x.copy()
    size = max(
        _NUMBERS // sum(part.bins * (len(own) + 1) for part, own, _ in varied(objective, which)), 1
    )
    for first in range(0, x.shape[1], size):
        block = slice(first, first + size)
        problem = _Amplitudes(objective.take(block), x[:, block])
        x[which, block] = problem.solved([start[which, block] for start in (x, *others)], tolerance)
    return x


def bounded_step(model: Quadratic, damping: Any, at_low: Mask, at_high: Mask) -> Array:
    """Return the damped Newton step, with those parameters held that press against a bound."""
    gradient, curvature = model
    matrix = curvature + np.eye(len(gradient))[..., None] * damping
    frozen = (at_low & (gradient >= 0)) | (at_high & (gradient <= 0))
    while True:
        step, _ = solve_symmetric(matrix, -gradient / 2, frozen)
        leaving = (at_low & (step < 0)) | (at_high & (step > 0))
        if not leaving.any():
            return step
        frozen |= leaving


class _Amplitudes:
    """The fit of the amplitudes alone, by Fisher scoring with step halving."""

    def __init__(self, objective: Objective, x: Array) -> None:
        which = objective.is_solved
        self._parts = [linear for linear in linearised(objective, x, which) if linear.components]
        self._origin = origin_of(objective, x, which)[which]
        self._low = objective.lower[which, None] - self._origin
        self._high = objective.upper[which, None] - self._origin
        self._limits = objective.lower[which, None], objective.upper[which, None]

    def solved(self, starts: list[Array], tolerance: float) -> Array:
        """Return the best amplitudes."""
        amounts, *others = [*(start - self._origin for start in starts), self._even_shares()]
        value = self._values(amounts)
        for other in others:
            found = self._values(other)
            amounts = np.where(found < value, other, amounts)
            value = np.minimum(found, value)
        is_going = np.isfinite(value)
        for _ in range(_MOST_ROUNDS):
            step, expected = self._step(amounts)
            is_waiting = is_going & (expected > 0)
            before = value
            for _ in range(_MOST_HALVINGS):
                trial = np.clip(amounts + step, self._low, self._high)
                found = self._values(trial)
                is_better = is_waiting & (found < value)
                amounts, value = (
                    np.where(is_better, trial, amounts),
                    np.where(is_better, found, value),
                )
                is_waiting &= ~is_better & (expected > tolerance)
                if not is_waiting.any():
                    break
                step = step / 3
            is_going &= (before - value > tolerance) & (expected > tolerance)
            if not is_going.any():
                break
        solved = np.where(amounts == self._high, self._limits[1], amounts + self._origin)
        return np.asarray(np.clip(solved, *self._limits))

    def _even_shares(self) -> Array:
        """Return amplitudes with which each component gives an equal share of the data."""
        observed, per_unit = np.zeros((2, *self._origin.shape))
        for part, index, rest, components in self._parts:
            if len(rest) - 1 in components:
                observed[index] += part.term.law.size(part.term.data[0]) / len(index)
                per_unit[index] += part.term.law.size(components[len(rest) - 1])
        shares = np.where(per_unit > 0, observed / per_unit, 0.0)
        return np.asarray(np.clip(shares, self._low, self._high))

    def _values(self, amounts: Array) -> Array:
        total = np.zeros(amounts.shape[1])
        for linear in self._parts:
            term = linear.part.term
            total += term.law.statistic(term.data, linear.at(amounts)).sum(axis=-1)
        return np.where(np.abs(total) < np.inf, total, np.inf)

    def _step(self, amounts: Array) -> tuple[Array, Array]:
        """Return the scoring step, and the gain that is expected of it."""
        model = Quadratic.empty(*amounts.shape)
        for linear in self._parts:
            term = linear.part.term
            own = scored(term.law, term.data, linear.at(amounts), linear.components)
            model.add(linear.index, slice(None), own)
        model = model.cleaned()
        information = diagonal(model.curvature)
        units = np.where(information > 0, information**-0.5, 0.0)
        model = model.rescaled(units)
        step = bounded_step(model, 0.0, amounts <= self._low, amounts >= self._high)
        return step * units, -np.sum(model.gradient * step, axis=0) / 2
