"""The ends of an interval, by root-finding along the profile of one quantity, as in MINOS.

For one set of data its values are numbers, and what cannot be answered raises. For rows of data
they are arrays, with NaN where a fit has failed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gammalike.fitting.amounts import Amount
from gammalike.fitting.edges import edge_error, is_undefined, overflows
from gammalike.fitting.held import Derived, Parameters
from gammalike.fitting.minima import Minima
from gammalike.fitting.profile import Profile
from gammalike.fitting.result import Fit
from gammalike.fitting.search import LOWER
from gammalike.numerics.arrays import Array
from gammalike.numerics.crossing import PRECISION, crossing

Excess = Callable[[Any], Any]
"""In sigmas, how far a value is beyond being excluded: negative where it is allowed."""

MANY_ERRORS = 20
"""Up to which a parameter is followed, even if its shape has stopped changing."""

_MOST_VALLEYS = 6  # that may turn up one after another at an end
_WAVES = 4  # in which the points of a curve are fitted, from the inside outwards
_SHORT = 0.02  # sigmas; an end with more excess left lies at a jump
_NEARLY_ZERO = 0.01  # of the best value
_FARTHER = 0.3  # errors past an end, which a function is asked to reach
_JUST_BEYOND = 5 * PRECISION  # of an end's distance


class ProfileCurve:
    """The rise of -2 ln L along one quantity, and where a function of that crosses zero."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.objective = profile.objective
        self.held = profile.held
        self._profiles = [profile]  # all that an end rests on, and that are searched there

    @property
    def fit(self) -> Fit:
        """The fit that it belongs to, if it is not one of other data."""
        assert self.profile.fit is not None
        return self.profile.fit

    @property
    def best(self) -> Any:
        """The best allowed value."""
        return self._out(self.profile.at_best[0])

    def is_inside(self, value: Any) -> Any:
        """Whether a value lies between the quantity's bounds, and on neither."""
        return (self.held.lower[0] < value) & (value < self.held.upper[0])

    def minimum(self, value: Any) -> Minima:
        """Return the minima at a value, in the valleys that are known."""
        return self.profile.at(np.array(value + 0 * self.profile.at_best, float, ndmin=2))

    def rise(self, value: Any) -> Any:
        """Return how far -2 ln L is above its minimum, with all else profiled."""
        found = self.minimum(value)
        rise = self.profile.rise(found)
        if self.profile.has_rows:
            is_sound = (found.converged | np.isinf(found.value)) & self.profile.best.converged
            rise = np.where(is_sound, rise, np.nan)
        return self._out(rise)

    def curve(self, grid: Array) -> Array:
        """Return the rise at many values for one set of data, each with a search."""
        if self.objective.free.sum() > 1:
            outwards = np.argsort(np.abs(grid - self.best))
            for rows in np.array_split(outwards, _WAVES)[:-1]:
                self.profile.at(grid[None, rows])
        found = self.profile.lowest(grid[None])
        self.profile.refuse_unsound(found)
        if isinstance(self.held, Derived):
            gaps = np.abs(self.held.of(found.x)[0] - grid)
            if np.any(gaps > _SHORT * (self.held.widths + np.abs(grid - self.best))):
                raise ValueError(f"values holds one that {self.held.name} cannot reach")
        return self.profile.rise(found)

    # The ends

    def reach(self, z: float, side: int) -> Any:
        """Return where the rise first reaches z squared on one side, or where the model ends."""
        return self._out(
            self._walk(lambda value: np.sqrt(self.rise(value)) - z, side, self.best, -z)
        )

    def root(self, excess: Excess, side: int, outermost: bool = False, start: Any = None) -> Any:
        """Return the end of the allowed values on one side: the nearest, or else the outermost."""
        start = self.best if start is None else start
        found = self._walk(excess, side, start, excess(start))
        if self.profile.has_rows:
            return found
        end = float(found[0])
        while outermost and (beyond := self.allowed_beyond(excess, end, side)) is not None:
            start = beyond
            end = float(self._walk(excess, side, start, excess(start))[0])
        return self._vouched(excess, start, end) if np.isfinite(end) and end != start else end

    def allowed_beyond(self, excess: Excess, end: float, side: int) -> float | None:
        """Return the farthest of the fit's other minima that lies past an end, and is allowed."""
        others = () if self.profile.fit is None else self.fit.other_minima
        values = [float(self.held.of(point.x)[0]) for point in others]
        for k in np.argsort(-side * np.array(values)):
            rise = others[k].value - self.fit.point.value
            if side * (values[k] - end) > LOWER * abs(end - self.best) and rise < self._level(
                excess, end
            ):
                self.profile.follow(others[k].x)
                if excess(values[k]) < 0:
                    return float(values[k])
        return None

    def _level(self, excess: Excess, end: float) -> float:
        """Return the rise at an end; if that lies at a jump or a bound, what the method allows."""
        return float(max(self.rise(end), excess(self.best) ** 2))

    def _walk(self, excess: Excess, side: int, start: Any, at_start: Any) -> Array:
        """Walk to a crossing, and on from there whenever a search finds a lower valley at it."""
        bound = (self.held.upper if side > 0 else self.held.lower)[0]
        if any(self._may_vanish(i, -at_start) for i in self.held.poles(side)):
            return np.array([bound])
        for _ in range(_MOST_VALLEYS):
            end = self._crossing(excess, side, start, at_start, bound)
            if self.profile.has_rows or end[0] in (bound, start):
                return end
            if not (self._finds_lower(end) or self._has_lost_valley(excess, start, end[0])):
                return end
            start = float(end[0])
            at_start = excess(start)
        raise self.profile.unsettled()

    def _has_lost_valley(self, excess: Excess, start: float, end: float) -> bool:
        """Whether the profile jumps at an end only because the minimiser left its valley there."""
        if not excess(end) < -_SHORT:
            return False
        self.profile.follow(self.minimum(end).x[:, 0])
        return bool(excess(self._just_beyond(start, end)) < 0)

    def _just_beyond(self, start: float, end: float) -> float:
        return float(np.clip(end + _JUST_BEYOND * (end - start), *self._limits))

    def _crossing(
        self, excess: Excess, side: int, start: Any, at_start: Any, bound: float
    ) -> Array:
        """Walk in the amount of an amplitude, and for a shape only as far as it changes."""
        form, least, most = self._form
        way = side * (-1 if form.off == np.inf else 1)
        last = most if way > 0 else least
        origin = np.clip(form.of(start), least, most)
        step = way * np.maximum(-at_start, _SHORT) * self._width(form)
        step = way * np.maximum(np.abs(step), 4 * np.spacing(np.abs(origin)))

        def along(amount: Array) -> Any:
            return excess(self._out(np.clip(form.value(amount), *self._limits)))

        if self._is_shape:  # its axis takes many calls, which a nearby end can do without
            near = origin + way * min(MANY_ERRORS * self._width(form), abs(last - origin))
            near = near if self._has_error else origin
            found = crossing(along, origin, at_start, step, near)
            if found[0] != near or near == last:
                return found
            if self._may_be_absent(-at_start):
                return np.array([bound])
            origin, at_start, step, last = self._within_axis(along, near, step, last)
        elif isinstance(self.held, Derived) and origin * step < 0 and abs(step) > abs(origin) / 2:
            # Many functions cannot change their sign, and an attempt to make them takes long.
            near = _NEARLY_ZERO * origin
            found = crossing(along, origin, at_start, step, near)
            if found[0] != near:
                return found
            origin, at_start = near, along(found)
        found = crossing(along, origin, at_start, step, last, self.held.precision)
        return np.where(found == last, bound, np.clip(form.value(found), *self._limits))

    def _within_axis(
        self, along: Excess, start: float, step: float, last: float
    ) -> tuple[Any, ...]:
        """Return the rest of a walk, which ends where the parameter's shape stops changing."""
        axis = self.fit.bank.axis(self.held.positions[0])
        if axis is not None:
            low, high = axis.regular
            last = min(last, max(high, start)) if step > 0 else max(last, min(low, start))
            ahead = axis.grid()[np.sign(step) * (axis.grid() - start) > 0]
            if ahead.size and not self._has_error:
                start = (
                    np.clip(start, low, high) if along(np.clip([start], low, high)) < 0 else start
                )
                ahead = ahead[ahead != start] - start
                step = ahead[np.abs(ahead).argmin()] if ahead.size else step
        return start, along(np.array([start])), step, last

    def _vouched(self, excess: Excess, start: float, end: float) -> float:
        """Return an end, unless it is where it is only because the model or the minimiser ends."""
        found = self.minimum(end)
        is_bound = end in (self.held.lower[0], self.held.upper[0])
        if not (is_bound and np.isinf(found.value[0])):  # a width of 0 may well be undefined
            self.profile.refuse_unsound(found)
        if isinstance(self.held, Derived) and (last := self._last_reached(start, end)) is not None:
            return last
        if is_bound or excess(end) > -_SHORT:
            return end
        beyond = self.minimum(self._just_beyond(start, end))
        if np.isinf(beyond.value[0]) and overflows(self.objective, beyond.x[:, 0]):
            return float((self.held.upper if end > start else self.held.lower)[0])
        self.profile.refuse_unsound(beyond)
        return end

    def _last_reached(self, start: float, end: float) -> float | None:
        """Return the most that a function attains, if it cannot pass an end.

        That must not be because it is undefined there, other than for a root at 0.
        """
        step = np.copysign(_FARTHER * min(self.held.widths[0], abs(end) or np.inf), end - start)
        x = self.minimum(end + step).x[:, 0]
        reached = float(self.held.of(x)[0])
        if not (reached - end) / step < 0.5:
            return None
        beyond = self.objective.clip(x + _SHORT * (x - self.profile.best.x[:, 0]))
        is_lost = np.isnan(self.held.of(beyond)[0]) or is_undefined(self.objective, beyond)
        if is_lost and abs(reached) > _SHORT * self.held.widths[0]:
            raise edge_error(self.objective, x, self.held.name)
        return reached if (reached - end) / step < 0 else None

    def _may_be_absent(self, sigmas: float) -> bool:
        """Whether the data allow the component of a shape parameter to be off altogether."""
        (j,) = self.held.positions
        near = sorted({i for part in self.objective.parts_with([j]) for i in part.at if i != j})
        roles = self.objective.roles
        return any(j in roles[i].shapes and self.fit.ts_of(i) < sigmas**2 for i in near)

    def _may_vanish(self, i: int, sigmas: float) -> bool:
        own = ProfileCurve(Profile.of(self.fit, Parameters.in_fit(self.fit, [i])))
        return bool(own.rise(0.0) < sigmas**2)

    def _finds_lower(self, end: Array) -> bool:
        searched = [profile for profile in self._profiles if profile.bank is not None]
        found = [profile.finds_lower(end[None], profile.at(end[None])) for profile in searched]
        return any(found)

    @property
    def _limits(self) -> tuple[float, float]:
        return self.held.lower[0], self.held.upper[0]

    @property
    def _is_shape(self) -> bool:
        return self.profile.fit is not None and not set(self.held.positions).isdisjoint(
            self.objective.shapes
        )

    @property
    def _has_error(self) -> bool:
        (j,) = self.held.positions
        return bool(0 < self.fit.errors[j] < MANY_ERRORS * self.objective.probe.reach[j])

    @cached_property
    def _form(self) -> tuple[Amount, float, float]:
        """The amount in which to walk. One that passes a pole or 0 would not be monotonic."""
        form = self.objective.probe.amounts.get([*self.held.positions, -1][0], Amount())
        low, high = self._limits
        is_monotonic = (np.isinf(form.off) and not form.has_pole) or low >= 0
        return (form if is_monotonic else Amount()).within(low, high)

    def _width(self, form: Amount) -> Any:
        if form.is_linear:
            return self.held.widths[0]
        best, scale = self.best, self.objective.probe.scales[self.held.positions[0]]
        slope = np.abs(form.of(best + 1e-3 * self.held.widths[0]) - form.of(best)) * 1e3
        return np.clip(slope, scale, scale + np.abs(form.of(best)))

    def _out(self, values: Array) -> Any:
        return values if self.profile.has_rows else float(values[0])
