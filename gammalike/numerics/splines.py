"""Many cubic splines at once, each with knots of its own."""

from typing import Any

import numpy as np
import scipy

from gammalike.numerics.arrays import Array


class Splines:
    """One cubic spline per row, monotonic wherever the row is, away from its minima.

    Parameters
    ----------
    x, y : array
        Shaped (rows, points). Each row has three or more increasing ``x``, and then any NaN.
    """

    def __init__(self, x: Array, y: Array) -> None:
        is_knot = ~np.isnan(x)
        row = np.nonzero(is_knot)[0]
        x = x[is_knot]
        y = y[is_knot]
        first = np.flatnonzero(np.diff(row, prepend=-1))
        last = np.r_[first[1:], len(x)] - 1
        # Each knot gets the interval that starts at it. A row's last has none.
        widths = np.diff(x, append=np.nan)
        widths[last] = np.nan
        secants = np.diff(y, append=np.nan) / widths
        slopes = _without_overshoot(_smooth_slopes(widths, secants, first, last), secants)
        following = np.roll(slopes, -1)
        square = (3 * secants - 2 * slopes - following) / widths
        cube = (slopes + following - 2 * secants) / widths / widths
        cubics = np.array([x, y, slopes, square, cube])

        # Before the knots of each row goes an interval from minus infinity, without values.
        self._cubics = np.insert(cubics, first, np.nan, axis=1)
        starts = x.copy()
        starts[last] = np.nextafter(x[last], np.inf)  # so that the end itself is inside
        # Complex numbers sort by real part and then by imaginary part, so one search finds all.
        keys = np.insert(row.astype(complex), first, row[first])
        keys.imag = np.insert(starts, first, -np.inf)
        self._keys = keys[1:]
        self._rows = np.arange(len(first), dtype=complex)

    def __call__(self, x: Array) -> Array:
        """Return each row's value at its own ``x``, which is NaN outside its knots."""
        keys = self._rows + np.zeros(np.shape(x))
        keys.imag = x
        found = self._cubics.take(self._keys.searchsorted(keys, "right"), axis=1)
        start, value, slope, square, cube = found
        t = x - start
        values: Array = value + t * (slope + t * (square + t * cube))
        return values


def _smooth_slopes(widths: Array, secants: Array, first: Any, last: Any) -> Array:
    """Return the slopes at which the curvature is continuous, with not-a-knot ends.

    With the share a of the next interval in a knot's two, each inner knot asks for
    a s[k-1] + 2 s[k] + (1 - a) s[k+1] = 3 (a m[k-1] + (1 - a) m[k]), for secants m.
    """
    share = widths / (np.roll(widths, 1) + widths)
    below = share.copy()
    diagonal = np.full(len(widths), 2.0)
    above = 1 - share
    right = 3 * (share * np.roll(secants, 1) + (1 - share) * secants)

    is_parabola = last - first == 2
    ends = (
        (first, share[first + 1], secants[first], secants[first + 1], above, below),
        (last, 1 - share[last - 1], secants[last - 1], secants[last - 2], below, above),
    )
    for end, inner_share, outer, inner, inwards, outwards in ends:
        # The third derivative is continuous at the next knot; through three points it is 0.
        diagonal[end] = np.where(is_parabola, 1, inner_share)
        inwards[end] = 1
        outwards[end] = 0
        continuous = (3 - inner_share) * inner_share * outer + (1 - inner_share) ** 2 * inner
        right[end] = np.where(is_parabola, 2 * outer, continuous)
    bands = [np.roll(above, 1), diagonal, np.roll(below, -1)]
    return np.asarray(scipy.linalg.solve_banded((1, 1), bands, right))


def _without_overshoot(slopes: Array, secants: Array) -> Array:
    """Limit the slopes so that each interval is monotonic, unless it ends at a minimum."""
    is_dip = ~(np.roll(secants, 1) > 0) & ~(secants < 0)
    is_limited = ~is_dip & ~np.roll(is_dip, -1) & ~np.isnan(secants)
    # A cubic is monotonic if both its end slopes lie between 0 and three times its secant.
    least = np.where(is_limited, np.minimum(3 * secants, 0), -np.inf)
    most = np.where(is_limited, np.maximum(3 * secants, 0), np.inf)
    low = np.maximum(least, np.roll(least, 1))
    high = np.minimum(most, np.roll(most, 1))
    return np.asarray(slopes.clip(low, high))
