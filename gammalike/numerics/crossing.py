"""Walking outwards to where a costly function crosses zero, for each element of an array.

Steps grow until the crossing is bracketed, and `find_root` does the rest.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gammalike.numerics.arrays import Array
from gammalike.numerics.roots import find_root

PRECISION = 2e-4
"""How near to zero the function must come, before one more secant step.

A jump is located to a tenth of that, as a share of its distance.
"""

_GROWTHS = (2, 2, 3, 4, 4, 8, 16, 64, *[1000] * 24)  # the most by which each step goes farther
_FAR = 1e6  # first steps, beyond which a function that has levelled off never crosses
_LEVEL = 1e-2  # the share of its way to 0 that such a function makes in a step
_ABOVE_ZERO = 1 / 8  # of a value, below which a walk towards 0 goes on in factors
_AS_GOOD_AS_ZERO = 1e-40  # of that value
_APPROACH = (1e-4, 1e-8, 1e-12)  # shares of the way to an end that are left


@np.errstate(all="ignore")
def crossing(
    function: Callable[[Array], Array],
    start: Any,
    at_start: Any,
    step: Any,
    bound: Any,
    precision: float = PRECISION,
) -> Array:
    """Walk from ``start``, where the function is negative, to where it is zero.

    The function should be roughly linear and of order 1. It gets NaN for the elements that are
    done. ``step`` guesses the distance. The result is ``bound``, which may be infinite, if that
    comes first, and NaN if the function is.
    """
    start, at_start, step, bound = np.broadcast_arrays(*np.atleast_1d(start, at_start, step, bound))
    walk = _Walk(function, start, step, precision)
    room = (bound - start) / step
    is_open = (at_start < 0) & (room > 0)
    found = np.where(np.isnan(at_start), np.nan, start)
    inner, at_inner = np.zeros(len(start)), at_start.astype(float)
    outer, at_outer = np.full((2, len(start)), np.nan)

    rows = np.flatnonzero(is_open)
    t = np.minimum(room[rows], 1.0)
    for count, growth in enumerate(_GROWTHS):
        if not rows.size:
            break
        x = np.where(t == room[rows], bound[rows], walk.place(t, rows))
        value = walk.at(x, rows)
        rate = (value - at_inner[rows]) / (t - inner[rows])
        secant = t - value / rate
        is_root = np.abs(value) < precision * _steepness(rate * t)
        is_level = (t > _FAR) & (value - at_inner[rows] < -_LEVEL * value)
        goes_on = (value < 0) & ~is_root & ~is_level & (t < room[rows])
        is_short = np.abs(secant - t) < t / 100
        root = walk.place(np.minimum(np.where(is_short, secant, t), room[rows]), rows)
        found[rows] = np.where(is_root, root, np.where(value < 0, bound[rows], np.nan))
        is_past = (value > 0) & ~is_root
        outer[rows[is_past]], at_outer[rows[is_past]] = t[is_past], value[is_past]
        inner[rows[goes_on]], at_inner[rows[goes_on]] = t[goes_on], value[goes_on]
        # The secant can creep towards an asymptote, so it is trusted only close to a root.
        least = t if count < 2 else np.where(is_short, t, t * (1 + growth / 8))
        t = np.clip(np.where(rate > 0, secant, np.inf), least, growth * t)
        rows, t = rows[goes_on], np.minimum(t, room[rows])[goes_on]

    rows = np.flatnonzero(~np.isnan(outer))
    if rows.size:
        found[rows] = walk.root(rows, inner[rows], at_inner[rows], outer[rows], at_outer[rows])
    return np.asarray(np.where(step > 0, np.minimum(found, bound), np.maximum(found, bound)))


def diverges(function: Callable[[float], float], start: float, end: float) -> bool:
    """Whether a function grows without bound, if only as a logarithm, on its way to an end."""
    if np.isinf(end):
        path = [start + np.copysign((abs(start) or 1.0) / share, end) for share in _APPROACH]
    else:
        path = [end + share * (start - end) for share in _APPROACH]
    far, near, nearer = map(function, path)
    return bool(np.isinf(nearer) or abs(nearer - near) > abs(near - far) / 2)


def _steepness(rise: Array) -> Array:
    """Return the factor on the precision, from what the local slope gives over the whole way."""
    return np.clip(np.nan_to_num(rise, nan=1.0), _LEVEL, 1.0)


class _Walk:
    """The function along the way, for some of the elements."""

    def __init__(
        self, function: Callable[[Array], Array], start: Array, step: Array, precision: float
    ) -> None:
        self._precision = precision
        self._function = function
        self._start = start
        self._step = step
        self._has_failed = np.zeros(len(start), bool)

    def place(self, t: Array, rows: Any) -> Array:
        """Return where so many first steps lead."""
        return np.asarray(self._start[rows] + t * self._step[rows])

    def at(self, x: Array, rows: Any) -> Array:
        """Return the function's values."""
        values = np.full(len(self._start), np.nan)
        values[rows] = x
        return np.asarray(np.atleast_1d(self._function(values))[rows])

    def root(self, rows: Any, t: Array, at_inner: Array, end: Array, at_outer: Array) -> Array:
        """Return the root between so many first steps and so many."""
        inner, outer = self.place(t, rows), self.place(end, rows)
        # A root may lie decades below the start. It is then sought in the logarithm.
        share = np.where(np.isfinite(at_outer), at_inner / (at_inner - at_outer), 0.5)
        guess = inner + (outer - inner) * share
        nears_zero = np.abs(outer) <= 1e-9 * np.abs(inner)
        origin = np.where(nears_zero, 0.0, self._start[rows])
        unit = np.where(nears_zero, inner, self._step[rows])

        steepness = np.ones(len(self._start))
        steepness[rows] = _steepness((at_outer - at_inner) * end / (end - t))

        def to_walk(x: Array) -> Array:
            y = (x - origin) / unit
            return np.where(nears_zero, _down_to_zero(y), y)

        def from_walk(y: Array, origin: Array, unit: Array, nears_zero: Any) -> Array:
            return np.asarray(origin + unit * np.where(nears_zero, _up_from_zero(y), y))

        def along(y: Array, rows: Any, *scale: Any) -> tuple[Array, None]:
            values = self.at(from_walk(y, *scale), rows) / steepness[rows]
            self._has_failed[rows] |= np.isnan(values)
            is_zero = scale[2] & (_up_from_zero(y) == _AS_GOOD_AS_ZERO) & (values < 0)
            return np.where(np.isnan(values) | is_zero, 0.0, values), None

        scale = origin, unit, nears_zero
        ends = to_walk(guess), to_walk(inner), np.where(nears_zero, np.inf, to_walk(outer))
        at_inner = at_inner / steepness[rows]
        y = find_root(along, (rows, *scale), *ends, at_inner, self._precision, self._precision / 10)
        is_zero = nears_zero & (_up_from_zero(y) == _AS_GOOD_AS_ZERO)
        return np.where(self._has_failed[rows], np.nan, np.where(is_zero, 0, from_walk(y, *scale)))


def _down_to_zero(share: Array) -> Array:
    """Return the way from 1 to a share of it, which is linear at first and then logarithmic."""
    below = 1 - _ABOVE_ZERO - _ABOVE_ZERO * np.log(share / _ABOVE_ZERO)
    return np.where(share > _ABOVE_ZERO, 1 - share, below)


def _up_from_zero(way: Array) -> Array:
    """Invert `_down_to_zero`."""
    below = _ABOVE_ZERO * np.exp((1 - _ABOVE_ZERO - way) / _ABOVE_ZERO)
    return np.where(way < 1 - _ABOVE_ZERO, 1 - way, np.maximum(below, _AS_GOOD_AS_ZERO))
