"""A function of a single parameter, whose ends follow from those of the parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.objective import FitError
from gammalike.numerics.arrays import Array, moved
from gammalike.numerics.crossing import diverges

_SHARES = np.r_[np.linspace(0, 1, 17)[:-1], 1 - np.geomspace(0.03, 1e-4, 3), 1]
"""Of the way from the best value to an end, at which the function is looked at."""
_TO_INFINITY = np.r_[0, np.geomspace(0.1, 1e6, 15)]
"""The same for an open end, in units of the parameter's size."""
_ROUNDING = 1e-9
_HALVINGS = 100
_POINTS = 301
_SMOOTH = 0.1  # of its range, by which a function without a pole changes from point to point
_HUGE = 1e30  # stands in for an infinite end, and its powers do not overflow
_BEYOND = 1.0  # sigmas, by which a method's end may lie outside the plain one


@dataclass(frozen=True)
class Monotonic:
    """A function of one parameter, with ``direction`` 1 if it grows and -1 if it falls.

    It holds at ``inside``, and from there to the ``poles``, which are infinite if there are none.
    """

    function: Callable[[float], float]
    direction: int
    poles: tuple[float, float]
    inside: float

    @classmethod
    def of(
        cls, likelihood: Likelihood, function: Callable[[Array], float], z: float
    ) -> Monotonic | None:
        """Return a function of the likelihood's parameter, unless it turns within ``z`` sigmas."""
        best = likelihood.best
        of_value = along(likelihood, function)
        changes, poles, defined = [], [], []
        for side in (-1, 1):
            try:
                end = likelihood.reach(z + _BEYOND, side)
            except FitError:  # a shape runs off out there, where no result is asked for
                end = likelihood.reach(z, side)
            size = abs(best) + likelihood.held.widths[0]
            path = best + (side * size * _TO_INFINITY if np.isinf(end) else (end - best) * _SHARES)
            values = np.array([of_value(value) for value in path])
            count = _before_pole(values)
            poles.append(path[count] if count < len(path) else side * np.inf)
            defined += path[:count][np.isfinite(values[:count])].tolist()
            steps = np.diff(values[:count])
            changes += (side * steps)[np.abs(steps) > _ROUNDING * np.abs(values[1:count])].tolist()
        directions = set(np.sign(changes).astype(int).tolist())
        if len(directions) != 1:
            return None
        return cls(of_value, directions.pop(), (poles[0], poles[1]), float(np.median(defined)))

    def __call__(self, value: float) -> float:
        """Return the function at an end of the parameter; infinity at or past a pole."""
        past = 1 if value >= self.poles[1] else -1 if value <= self.poles[0] else 0
        if past and np.isfinite(self.poles[past > 0]):
            return past * self.direction * np.inf
        found = self.function(value)
        return self._short_of(value) if np.isnan(found) else found

    def _short_of(self, value: float) -> float:
        """Return what the function tends to on the way to a value at which it is undefined."""
        edge = value if np.isinf(value) else _last_defined(self.function, self.inside, value)
        if diverges(self.function, self.inside, edge):
            return float(np.sign(value - self.inside) * self.direction * np.inf)
        if np.isinf(edge):
            return self.function(np.copysign(_HUGE, edge))
        if min(abs(edge), abs(edge - value)) > _ROUNDING * abs(self.inside - value):
            raise ValueError(
                f"the function is undefined beyond {edge:g}, but its parameter is allowed as far "
                f"as {value:g}; extend the function, or bound the parameter with limits="
            )
        return self.function(edge)


def along(likelihood: Likelihood, function: Callable[[Array], float]) -> Callable[[float], float]:
    """Return a function of all parameters as one of the likelihood's own."""
    return lambda value: function(moved(likelihood.fit.point.x, likelihood.held.positions, value))


def range_between(
    function: Callable[[float], float], low: float, high: float
) -> tuple[float, float] | None:
    """Return the least and the most of a function that turns, unless it has a pole or an edge."""
    if not np.isfinite(high - low):
        return None
    grid = np.linspace(low, high, _POINTS)
    values = np.array([function(value) for value in grid])
    if not np.abs(np.diff(values)).max() <= _SMOOTH * np.ptp(values) < np.inf:
        return None

    def least(sign: int) -> float:
        k = int(np.argmin(sign * values))
        near = np.linspace(grid[max(k - 1, 0)], grid[min(k + 1, _POINTS - 1)], _POINTS)
        return sign * min(sign * function(value) for value in near)

    return least(1), least(-1)


def _last_defined(function: Callable[[float], float], inside: float, outside: float) -> float:
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        if np.isnan(function(middle)):
            outside = middle
        else:
            inside = middle
    return inside


def _before_pole(values: Array) -> int:
    """Return how many values come before the function, heading away from 0, changes its sign."""
    sizes = np.abs(values)
    for k in range(2, len(values)):
        if values[k] * values[k - 1] < 0 and sizes[k - 1] > sizes[k - 2]:
            return k
    return len(values)
