"""Tables of -2 ln L: reading them, and what they say between and beyond their points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.laws import Arrays, FittedLaw
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.splines import Splines

_STEP = 1e-4  # of a row's width
_LEAST_CURVATURE = 0.01  # in its widths; a row of an upper limit is straight
_EDGE = 0.01  # a value within this share of the outermost interval is at the table's end
_FAR_BELOW = 1e-30  # of a row that starts above 0; no start value is that wrong
_GAP_CHANGE = 0.1
_GAP_BEND = 2e-3
"""A row that starts at v > 0 goes on straight to 0, if from v to 2 v it changes by less than the
first and if its second difference out to 3 v is below the second. That is then the line's error."""


class Curves:
    """The rows of a table, interpolated.

    Attributes
    ----------
    low, high : array
        The range of each row.
    is_bridged : bool array
        Which rows were continued down to 0.
    """

    def __init__(self, values: Array, delta_ts: Array) -> None:
        x, y = _compact(np.atleast_2d(values), np.atleast_2d(delta_ts))
        x, y = _ascending(x, y)
        _check_rows(x, y, is_single=values.ndim == 1)
        at_zero = np.array([_at_zero(*row) for row in zip(x, y, strict=True)])
        self.is_bridged = ~np.isnan(at_zero)
        if self.is_bridged.any():
            zeros = np.where(self.is_bridged, 0.0, np.nan)
            x, y = _compact(np.column_stack([zeros, x]), np.column_stack([at_zero, y]))
        self.low = x[:, 0]
        self.high = _from_end(x, 1)
        self._unit = self.high - self.low
        self._splines = Splines(x / self._unit[:, None], y)
        # Zero is a physical end, on which a result may rest.
        just_below_zero = -np.finfo(float).smallest_subnormal
        inner_low = self.low + _EDGE * (x[:, 1] - self.low)
        self._inner_low = np.where(self.low == 0, just_below_zero, inner_low)
        self._inner_high = self.high - _EDGE * (self.high - _from_end(x, 2))
        lowest = np.nanargmin(y, axis=1)[:, None]
        is_far = y > np.take_along_axis(y, lowest, axis=1) + 1
        distances = np.abs(x - np.take_along_axis(x, lowest, axis=1))
        self.widths = np.minimum(np.where(is_far, distances, np.inf).min(axis=1), self._unit)
        self.typical = np.abs(np.take_along_axis(x, lowest, axis=1)[:, 0]) + self.widths
        self._depth = np.maximum(np.nanmax(y, axis=1) - np.nanmin(y, axis=1), 1.0)

    def __call__(self, values: Array) -> Array:
        """Return each row's -2 ln L at its own value, which is NaN outside the row."""
        return self._splines(values / self._unit)

    def at_edge(self, values: Array) -> Mask:
        """Return which rows are at or beyond an end, other than a physical one at 0."""
        return ~((values > self._inner_low) & (values < self._inner_high))

    def continued(self, values: Array) -> Array:
        """Return the same as a call, but rising beyond the ends, so that a fit can find its way in.

        The rise is logarithmic far out, where a prediction may be wrong by many decades.
        """
        nearest = values.clip(self.low, self.high)
        linear_below = np.where(self.low > 0, _FAR_BELOW * self.low, self._unit)
        beyond = np.abs(np.arcsinh(values / linear_below) - np.arcsinh(nearest / linear_below))
        return np.asarray(self(nearest) + self._depth * beyond * (2 + beyond))


@dataclass(frozen=True, eq=False)
class TableLaw(FittedLaw):
    """The continued rows as a function of the prediction. The data only give its rough size."""

    curves: Curves

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return each row's -2 ln L."""
        return self.curves.continued(prediction[0])

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight, from differences upwards, since a row may start at 0."""
        widths = self.curves.widths
        step = _STEP * np.maximum(widths, np.abs(prediction[0] - data[0]))
        here, once, twice = (self.curves.continued(prediction[0] + k * step) for k in range(3))
        slope = (4 * once - 3 * here - twice) / (2 * step)
        curvature = (twice - 2 * once + here) / (2 * step**2)
        return (slope,), (np.sqrt(np.maximum(curvature, _LEAST_CURVATURE * (_STEP / step) ** 2)),)


def read_table(values: Any, delta_ts: Any, unit: str) -> tuple[Array, Array]:
    """Return checked values and -2 ln L of one shape. Points that are left out stay masked."""
    grid, keep_grid = checks.masked(_padded(values, "values", unit), "values", unit=unit)
    rises, keep_rises = checks.masked(_padded(delta_ts, "delta_ts", ""), "delta_ts", checks.NUMBER)
    if rises.ndim not in (1, 2) or grid.shape not in (rises.shape, rises.shape[-1:]):
        raise ValueError(
            f"values has shape {grid.shape} and delta_ts {rises.shape}; both must be (n,), "
            "or (bands, n)"
        )
    grid = np.broadcast_to(grid, rises.shape)
    keep = checks.keep_all(keep_grid, keep_rises)
    keep = checks.keep_all(keep, _possible(rises, keep))
    if keep is None:
        return frozen(grid), frozen(rises)
    if rises.ndim == 1:
        return frozen(grid[keep]), frozen(rises[keep])
    return checks.output(frozen(grid), keep), checks.output(frozen(rises), keep)


def _possible(rises: Array, keep: Mask | None) -> Mask | None:
    """Return which points are finite, or None if all. Only a row's ends may be impossible."""
    is_infinite = np.isinf(rises) & (True if keep is None else keep)
    if not is_infinite.any():
        return None
    is_used = ~is_infinite & (True if keep is None else keep)
    before = np.cumsum(is_used, axis=-1)
    is_end = (before == 0) | (before == before[..., -1:])
    is_allowed = ~is_infinite | (is_end & (rises > 0))
    checks.require(is_allowed, "delta_ts", "finite, or +inf at the ends of a row", rises)
    return np.asarray(~is_infinite)


def _padded(rows: Any, name: str, unit: str) -> Any:
    """Return a list of rows of different lengths as a masked array, and anything else as it is."""
    if not isinstance(rows, list | tuple) or not all(np.ndim(row) == 1 for row in rows):
        return rows
    checks.same_dimension(**{f"{name}[{k}]": row for k, row in enumerate(rows)})
    shape = len(rows), max(map(len, rows), default=0)
    table = checks.output(np.ones(shape), np.zeros(shape, bool))
    for k, row in enumerate(rows):
        table[k, : len(row)] = checks.output(*checks.masked(row, name, None, unit))
    return table


def _compact(x: Array, y: Array) -> tuple[Array, Array]:
    """Move the masked and missing points of each row to its end, as NaN."""
    x = np.ma.filled(x, np.nan)
    y = np.ma.filled(y, np.nan)
    order = np.argsort(np.isnan(x), axis=1, kind="stable")
    return np.take_along_axis(x, order, axis=1), np.take_along_axis(y, order, axis=1)


def _ascending(x: Array, y: Array) -> tuple[Array, Array]:
    """Reverse the rows whose values fall throughout."""
    falls = ~np.any(np.diff(x) >= 0, axis=1, keepdims=True)
    return _compact(np.where(falls, x[:, ::-1], x), np.where(falls, y[:, ::-1], y))


def _from_end(rows: Array, count: int) -> Array:
    """Return each row's last number if ``count`` is 1, the one before if 2."""
    sizes = np.count_nonzero(~np.isnan(rows), axis=1)
    return np.asarray(rows[np.arange(len(rows)), sizes - count])


def _check_rows(x: Array, y: Array, *, is_single: bool) -> None:
    def name(label: str, is_bad: Any) -> str:
        return label if is_single else f"{label}[{np.argmax(is_bad)}]"

    sizes = np.count_nonzero(~np.isnan(x), axis=1)
    if not sizes.size or sizes.min() < 3:
        label = name("values", sizes < 3) if sizes.size else "values"
        raise ValueError(f"{label} must hold at least 3 points, but has {sizes[sizes < 3].sum()}")
    is_increasing = ~(np.diff(x, prepend=-np.inf) <= 0)
    shown = 0 if is_single else slice(None)
    checks.require(is_increasing[shown], "values", "increasing", x[shown])
    is_upside_down = _is_upside_down(np.diff(y) / np.diff(x))
    if is_upside_down.any():
        raise ValueError(
            f"{name('delta_ts', is_upside_down)} has a maximum, not a minimum; if it is ln L, "
            "multiply it by -2"
        )


def _is_upside_down(slopes: Array) -> Mask:
    """Which rows are a concave peak, or fall ever more steeply, as ln L does."""
    first = slopes[:, 0]
    last = _from_end(slopes, 1)
    is_concave = ~np.any(np.diff(slopes) >= 0, axis=1)
    is_peak = is_concave & (first > 0) & (last < 0)
    plunges = ~np.any(slopes > 0, axis=1) & (last < 2 * first)
    return np.asarray(is_peak | plunges)


def _at_zero(x: Array, y: Array) -> float:
    """Return a row's value at 0 if it stops so near that the gap cannot matter, or else NaN."""
    if not 0 < 3 * x[0] <= np.nanmax(x):
        return np.nan
    is_known = ~np.isnan(x)
    once, twice, thrice = np.interp(x[0] * np.arange(1, 4), x[is_known], y[is_known])
    is_straight = abs(twice - once) < _GAP_CHANGE and abs(once - 2 * twice + thrice) < _GAP_BEND
    return float(2 * once - twice) if is_straight else np.nan
