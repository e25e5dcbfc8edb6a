"""The axis of a template bank: values of one parameter that are evenly spaced in turning angle.

As a parameter changes, the model's shape moves along a curve. The cost can have another minimum
only where that curve has turned, so starts are spread by the angle that its tangent sweeps. That
makes them dense for a line or a period and sparse for an index, whatever their units.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gammalike.numerics.arrays import Array, Mask

SPACING = 0.5
"""Radians between neighbouring starts. A line half-way between two loses 2 % of its TS."""

_FIRST_POINTS = 33
_EVEN_POINTS = 65  # across the limits of a cost that shows no shape
_FARTHEST = 32  # times its size, to which a parameter without limits is first tried
_HALVINGS = 10  # likewise, towards 0
_MOST_REFINEMENTS = 7
_PARTS = 4  # into which a refinement divides a gap
_MOST_POINTS = 20_000
_MOST_NUMBERS = 20_000_000  # in the shapes of an axis, if that allows more points
_MOST_LEAPS = 10  # that may be left; more are no jumps of the model, but a grid that is too coarse
_MANY_DATA = 5  # that a shape must rest on, or else it leaps from one to the next on any grid
_MOST_OPEN_POINTS = 2000  # without limits, a frequency could turn for ever
_FADED = 0.05  # radians that are left to turn where an axis ends
_SAME_DIRECTION = 0.97  # cosine

Shapes = Callable[[Array], tuple[Array, Array]]
"""From values to the shapes in sigmas, and the number of data that each shape rests on."""


class Axis(NamedTuple):
    """Values with the angle turned up to each, and the number of data that their shapes rest on.

    Outside of ``regular``, the shape has stopped changing: the parameter runs off. It is even if
    a negative value gives nothing new, as for a width, and resolved if no minimum can hide.
    """

    values: Array
    arc: Array
    support: Array
    regular: tuple[float, float] = (-np.inf, np.inf)
    is_even: bool = False
    is_resolved: bool = True

    def grid(self, spacing: float = SPACING) -> Array:
        """Return values that are so many radians apart, with both ends."""
        marks = np.linspace(self.arc[0], self.arc[-1], int(np.ceil(self.length / spacing)) + 1)
        chosen = np.interp(marks, self.arc, np.arange(len(self.arc))).round().astype(int)
        return np.asarray(self.values[np.union1d(chosen, [0, len(self.values) - 1])])

    @property
    def middle(self) -> float:
        """The value at half the angle."""
        return float(np.interp(self.arc[0] + self.length / 2, self.arc, self.values))

    @property
    def length(self) -> float:
        """The whole angle."""
        return float(self.arc[-1] - self.arc[0])

    def leaves_out(self, values: Any) -> Any:
        """Return which values have run off."""
        values = np.abs(values) if self.is_even else values
        return (values < self.regular[0]) | (values > self.regular[1])

    def take(self, which: Any) -> Axis:
        """Return a part of the axis."""
        return self._replace(
            values=self.values[which], arc=self.arc[which], support=self.support[which]
        )


class Scales(NamedTuple):
    """What is known of a parameter beforehand; see `gammalike.fitting.objective.Probe`."""

    value: float
    error: float
    reach: float
    low: float
    high: float
    spans: list[tuple[float, float]]


def even_grid(low: float, high: float, size: int) -> Array:
    """Return even steps, in the logarithm if a positive range spans a decade."""
    return (np.geomspace if 0 < 10 * low <= high else np.linspace)(low, high, size)


def even_axis(low: float, high: float) -> Axis:
    """Return the axis for a cost that shows no shape."""
    steps = np.arange(float(_EVEN_POINTS))
    return Axis(even_grid(low, high, _EVEN_POINTS), SPACING * steps, steps + np.inf)


def axis_of(shapes: Shapes, known: Scales, floor: float) -> Axis | None:
    """Return a parameter's axis, unless its shape hardly turns. ``floor`` is the noise."""
    is_even = np.isinf(known.low) and known.value > 0 and _is_even(shapes, known.value, floor)
    if is_even:
        known = known._replace(low=0.0)
    curve = _Curve(shapes, _first_values(known), floor)
    is_open = ~np.isin([known.low, known.high], curve.values)
    is_limited = np.isfinite(known.high - known.low)
    most = max(_MOST_NUMBERS // curve.width, _MOST_POINTS) if is_limited else _MOST_OPEN_POINTS
    returns = _refine(curve, known.value, is_open, most)
    axis = Axis(curve.values, curve.arc(), curve.support, is_even=bool(is_even))
    if not axis.arc.size or axis.length < SPACING:
        return None
    axis = axis._replace(is_resolved=not is_limited or curve.leaps() < _MOST_LEAPS)
    return _trimmed(axis, is_open, is_open & ~returns)


def _refine(curve: _Curve, start: float, is_open: Mask, most: int) -> Mask:
    """Refine a curve to at ``most`` so many points. Return at which open ends it repeats itself."""
    returns = np.zeros(2, bool)
    for refinement in range(_MOST_REFINEMENTS + 1):
        for end, side in enumerate((-1, 1)):
            returns[end] |= is_open[end] and curve.cut_at_return(start, side)
        room = most - len(curve.values)
        if refinement == _MOST_REFINEMENTS or not curve.refine(start, room // _PARTS):
            break
    return returns


def _trimmed(axis: Axis, is_open: Mask, fades: Mask) -> Axis:
    """Cut off open ends where the shape stops changing. A limit stays, as it may be the best."""
    first = np.searchsorted(axis.arc, _FADED, "right") - 1
    last = np.searchsorted(axis.arc, axis.arc[-1] - _FADED)
    low, high = np.where(fades, axis.values[[first, last]], [-np.inf, np.inf])
    kept = slice(first if is_open[0] else None, last + 1 if is_open[1] else None)
    return axis._replace(regular=(low, high)).take(kept)


def _is_even(shapes: Shapes, value: float, floor: float) -> bool:
    """Whether a negative value gives nothing new, as for a width."""
    (here, mirrored), _ = shapes(np.array([value, -value]))
    return not min(np.linalg.norm(here - mirrored), np.linalg.norm(here + mirrored)) > floor


def _first_values(known: Scales) -> Array:
    """Return values between the limits, across the data, and ever farther from the start."""
    value, error, reach, low, high, spans = known
    farthest = _FARTHEST * max(abs(value), reach)
    distances = error * 2.0 ** np.arange(np.log2(farthest / error))
    found = [value + distances, value - distances, value / 2.0 ** np.arange(_HALVINGS)]
    ranges = [*spans, (low, high)]
    found += [even_grid(*ends, _FIRST_POINTS) for ends in set(ranges) if np.isfinite(ends).all()]
    found.append(np.array([limit for limit in (low, high) if np.isfinite(limit)]))
    return np.unique(np.concatenate(found).clip(low, high))


class _Curve:
    """The shapes at the values so far, in order, as far as the model is defined."""

    def __init__(self, shapes: Shapes, values: Array, floor: float) -> None:
        self._shapes_at = shapes
        self._floor = floor
        self._keep(values, *shapes(values))

    def _keep(self, values: Array, shapes: Array, support: Array) -> None:
        order = np.argsort(values)
        order = order[np.isfinite(np.vecdot(shapes, shapes))[order]]
        self.values, self._shapes, self.support = values[order], shapes[order], support[order]
        chords = np.diff(self._shapes, axis=0)
        self._lengths = np.sqrt(np.vecdot(chords, chords))
        self._gaps = np.flatnonzero(self._lengths > self._floor)  # across which the shape moves
        self._tangents = chords[self._gaps] / self._lengths[self._gaps, None]
        self._angles = np.arccos(np.vecdot(self._tangents[1:], self._tangents[:-1]).clip(-1, 1))

    @property
    def width(self) -> int:
        """The numbers in one shape."""
        return int(self._shapes.shape[1])

    def leaps(self) -> int:
        """Return across how many gaps the shape changes altogether, so that a peak could hide."""
        sizes = np.sqrt(np.vecdot(self._shapes, self._shapes))
        is_leap = self._lengths > np.maximum(np.maximum(sizes[1:], sizes[:-1]), self._floor)
        return int(np.sum(is_leap & (np.minimum(self.support[1:], self.support[:-1]) > _MANY_DATA)))

    def arc(self) -> Array:
        """Return the angle turned up to each value. Each turn is shared by its two gaps."""
        shares = np.zeros(len(self.values))
        shares[self._gaps[:-1] + 1] += self._angles / 2
        shares[self._gaps[1:] + 1] += self._angles / 2
        return np.cumsum(shares)

    def refine(self, start: float, most: int) -> bool:
        """Divide some gaps next to a sharp turn, nearest to the start first; False if none is."""
        is_sharp = self._angles > 1.5 * SPACING
        gaps = np.union1d(self._gaps[:-1][is_sharp], self._gaps[1:][is_sharp])
        gaps = self._gaps if len(self._gaps) == 1 else gaps
        gaps = gaps[self._lengths[gaps] > _PARTS * self._floor]
        gaps = gaps[np.argsort(np.abs(self.values[gaps] - start))[: max(most, 0)]]
        if not gaps.size:
            return False
        values = np.linspace(self.values[gaps], self.values[gaps + 1], _PARTS + 1)[1:-1].ravel()
        known = self.values, self._shapes, self.support
        self._keep(
            *map(np.concatenate, zip(known, (values, *self._shapes_at(values)), strict=True))
        )
        return True

    def cut_at_return(self, start: float, side: int) -> bool:
        """End the curve where it has come round to the start's shape, as a phase does."""
        if not self._gaps.size:
            return False
        own = int(np.argmin(np.abs(self.values[self._gaps] - start)))
        turned = np.r_[0, np.cumsum(self._angles)]
        is_parallel = np.abs(self._tangents @ self._tangents[own]) > _SAME_DIRECTION
        returns = self._gaps[is_parallel & (side * (turned - turned[own]) > np.pi)]
        shapes, first = self._shapes[returns], self._shapes[self._gaps[own]]
        distances = np.minimum(*(np.linalg.norm(shapes + s, axis=1) for s in (first, -first)))
        returns = returns[distances < self._lengths[returns] + self._lengths[self._gaps[own]]]
        if returns.size:
            kept = slice(returns[0] + 2) if side > 0 else slice(returns[-1], None)
            self._keep(self.values[kept], self._shapes[kept], self.support[kept])
        return bool(returns.size)
