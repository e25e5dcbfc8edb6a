"""MIGRAD, for costs without a law and for rows that stall: at kinks, at edges and in noise.

Minuit is reliable when every parameter's error is near 1. So it runs in units of the errors, and
again with new ones for as long as it gains.
"""

from __future__ import annotations

import numpy as np
from iminuit import Minuit

from gammalike.fitting.edges import edge_near
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import tried
from gammalike.fitting.steps import step_sizes
from gammalike.numerics.arrays import Array, Mask, moved

_NEAR_LIMIT = 1e3
"""Limits more errors away than this are kept from Minuit, whose transform would lose digits."""
_MOST_ROUNDS = 8
_FAR = 30  # errors; after a longer way they are measured again
_PROGRESS = 1e-4  # the least gain for which another round is worth while
_OFF_BOUND = 0.05  # errors, by which MIGRAD starts inside a bound, where it sees no slope
_BOTTOMLESS = -1e15  # a cost that has fallen this far has no minimum
_EDM = 2e-8


def near_limits(objective: Objective, x: Array, steps: Array) -> Array:
    """Return the limits, shaped (parameters, 2), with those far from ``x`` left open."""
    limits = np.column_stack([objective.lower, objective.upper])
    is_near = np.abs(limits - x[:, None]) < _NEAR_LIMIT * steps[:, None]
    return np.where(is_near, limits, [-np.inf, np.inf])


def migrad(objective: Objective, start: Point) -> Minima:
    """Return the minimum that one row leads to, from a point of finite cost."""
    point, is_settled, has_met_edge = start, False, False
    if not np.isfinite(point.steps[objective.free]).all():
        point = point._replace(steps=step_sizes(objective, point.x, point.steps))
    for _ in range(_MOST_ROUNDS):
        before = point
        scaled = _Scaled(objective, point)
        point, is_valid = scaled.minimum()
        has_met_edge |= scaled.has_met_edge
        is_near = all((np.abs(point.x - before.x) < _FAR * point.steps)[objective.free])
        is_settled = (is_valid and is_near) or before.value - point.value < _PROGRESS
        if is_settled and is_near:
            break
        point = point._replace(steps=step_sizes(objective, point.x, point.steps))
    is_bottomless = point.value < _BOTTOMLESS < start.value
    is_at_edge = has_met_edge and edge_near(objective, point) is not None
    is_sound = is_settled and not is_bottomless and not is_at_edge
    return Minima.of(point)._replace(converged=np.array([is_sound]))


class _Scaled:
    """The cost as a function of steps from a point, for the parameters that have an effect."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self._objective = objective
        self._point = point
        self._active: Mask = objective.free & np.isfinite(point.steps)
        self._steps = point.steps[self._active]
        self.has_met_edge = False
        self._unit = max(1.0, 1e-9 * abs(point.value))
        self._terms = [(part.with_data(part.data(0)).term, part.at) for part in objective.parts]

    def minimum(self) -> tuple[Point, bool]:
        """Return the lowest point of MIGRAD, or of the simplex where that fails."""
        objective, point = self._objective, self._point
        if not self._active.any():
            return point, True
        limits = near_limits(objective, point.x, point.steps)[self._active]
        low, high = (limits.T - point.x[self._active]) / self._steps
        margin = np.minimum(_OFF_BOUND, (high - low) / 4)
        start = np.clip(0.0, low + margin, high - margin)
        gradient = None if objective.gradient is None else self._gradient
        minuit = Minuit(self._rise, start, grad=gradient, name=[f"u{k}" for k in range(len(start))])  # type: ignore[arg-type]
        minuit.errors = np.minimum(1.0, (high - low) / 4)
        minuit.limits = list(zip(low, high, strict=True))
        minuit.strategy = 1 if gradient is None else 0  # 1 takes second differences of the cost
        minuit.tol = max(_EDM, objective.probe.noise) / 0.002
        # Minuit reports setbacks that the next round mends. The level is global, so it is restored.
        level, minuit.print_level = minuit.print_level, -1
        try:
            is_valid = bool(minuit.migrad(iterate=1).valid)
            point = self._lower(point, self._place(np.array(minuit.values)))
            if not is_valid:
                minuit.values = (point.x - self._point.x)[self._active] / self._steps
                minuit.errors = np.minimum(0.3, (high - low) / 4)
                point = self._lower(point, self._place(np.array(minuit.simplex().values)))
        finally:
            minuit.print_level = level
        return self._snapped(point), is_valid

    def _place(self, u: Array) -> Array:
        x = self._point.x
        return self._objective.clip(moved(x, self._active, x[self._active] + u * self._steps))

    def _value(self, x: Array) -> float:
        if not np.isfinite(x).all():
            return np.inf
        value = sum(tried(term, x[at].tolist(), np.nan) for term, at in self._terms)
        self.has_met_edge |= not abs(value) < np.inf
        return float(value) if abs(value) < np.inf else np.inf

    def _rise(self, u: Array) -> float:
        return (self._value(self._place(u)) - self._point.value) / self._unit

    def _gradient(self, u: Array) -> Array:
        assert self._objective.gradient is not None
        x = self._place(u)
        slopes = tried(self._objective.gradient, x, 0 * x) if np.isfinite(x).all() else 0 * x
        return np.asarray(np.nan_to_num(slopes[self._active] * self._steps / self._unit))

    def _lower(self, point: Point, x: Array, slack: float = 0.0) -> Point:
        value = self._value(x)
        return Point(x, value, point.steps) if value < point.value + slack else point

    def _snapped(self, point: Point) -> Point:
        """Put a parameter on its bound if that is no worse; MIGRAD only ever approaches it."""
        for bound in (self._objective.lower, self._objective.upper):
            for i in np.flatnonzero(self._active & (np.abs(point.x - bound) < 0.1 * point.steps)):
                point = self._lower(point, moved(point.x, i, bound[i]), _EDM)
        return point
