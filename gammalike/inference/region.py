"""The region of two parameters in which the profiled cost stays below a level, slice by slice.

One parameter is held at values across its interval. In each such slice the other has an interval
too, and all of those are found at once. Slices are added where the edge bends. A region that one
way of slicing cuts into pieces, such as a U, is sliced the other way.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gammalike.fitting.held import Parameters
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.profile import Profile
from gammalike.fitting.result import Fit
from gammalike.numerics.arrays import Array

_STRAY = 0.04  # of the region's width, by which a side of the polygon may leave the edge
_PRECISION = 2e-3  # sigmas, to which the corners lie on it
_MOST_HALVINGS = 7
_MOST_FITS = 60  # for each point that is asked for; a smooth edge takes about four
_MOST_GROWTH = 8  # of the number of slices
_JUMP = 0.1  # of the region's extent; an edge that still strays so far has been cut
_OUTSIDE = 0.02  # of that extent, for a point to count as left out
_OFF_LEVEL = 0.02  # sigmas, by which a point must miss the level to count as off it
_SEARCHED = 6  # points of the edge, at which other valleys are sought
_MOST_SEARCHES = 3
_JUST_INSIDE = 1e-3  # of the way from a bound at which the model is undefined to the best fit


class Untraceable(Exception):
    """The edge is too ragged to be followed."""


class _Range(NamedTuple):
    """One parameter's interval. It is evaluated at ``inner`` where its bound is undefined."""

    likelihood: Likelihood
    ends: Array
    inner: Array
    extremes: list[Point]


class _Slices(NamedTuple):
    """The places of slices, in order, and the lower and upper end in each."""

    places: Array
    ends: Array

    def leaves_out(self, place: float, value: float) -> bool:
        """Whether a point lies outside."""
        slack = _OUTSIDE * np.array([np.ptp(self.places), np.ptp(self.ends)])
        low, high = (np.interp(place, self.places, ends) for ends in self.ends)
        is_across = self.places[0] - slack[0] <= place <= self.places[-1] + slack[0]
        return not (is_across and low - slack[1] <= value <= high + slack[1])

    def strays(self) -> tuple[Array, Array]:
        """Return how far the edge may stray at each inner slice, and the width there."""
        x, y = self.places, self.ends
        share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
        # Two sides stray by a quarter of what one would in their place.
        strays = np.abs(y[:, 1:-1] - y[:, :-2] - share * (y[:, 2:] - y[:, :-2])).max(axis=0) / 4
        widths = y[1] - y[0]
        return strays, np.max([widths[:-2], widths[1:-1], widths[2:]], axis=0)


class _Attempt(NamedTuple):
    """One way of slicing. Its edge may have a jump, or leave out an end of an interval."""

    is_cut: bool
    is_partial: bool
    across: int
    along: int
    slices: _Slices
    lost: list[Point]


def outline(fit: Fit, positions: list[int], z: float, size: int) -> tuple[Array, Array | None]:
    """Return the edge around the best fit, anticlockwise, and any allowed values outside it."""
    ranges = {i: _range(fit, i, z) for i in positions}
    extremes = [point for own in ranges.values() for point in own.extremes]
    others = [point for point in fit.other_minima if point.value < fit.point.value + z * z]
    attempts = []
    # An amplitude may span decades across the region, but hardly does within a slice.
    first = sorted(positions, key=lambda i: bool(fit.objective.is_solved[i]))
    for across, along in (first, first[::-1]):
        try:
            slices = _Slicer(fit, ranges[across], ranges[along], z, others).edge(size)
        except Untraceable:
            continue
        lost = [p for p in (*extremes, *others) if slices.leaves_out(p.x[across], p.x[along])]
        is_cut = bool(slices.strays()[0].max(initial=0) > _JUMP * np.ptp(slices.ends) / 4)
        is_partial = any(point is extreme for point in lost for extreme in extremes)
        if not (is_cut and is_partial):
            attempts.append(_Attempt(is_cut, is_partial, across, along, slices, lost))
        if not (is_cut or is_partial):
            break
    if not attempts:
        raise Untraceable
    best = min(attempts, key=lambda attempt: (attempt.is_cut, attempt.is_partial))
    points = _ring(best.slices, ranges[best.across], ranges[best.along])
    points = points if best.across == positions[0] else points[::-1, ::-1]
    return points, best.lost[0].x[positions] if best.lost else None


def _range(fit: Fit, i: int, z: float) -> _Range:
    likelihood = Likelihood.of_parameter(fit, i)
    ends = np.array(
        [likelihood.root(lambda v: np.sqrt(likelihood.rise(v)) - z, s) for s in (-1, 1)]
    )
    if np.isinf(ends).any():
        name = fit.parameters[i]
        raise ValueError(
            f"the contour does not close: the data do not bound {name}; do so with limits="
        )
    is_defined = np.isfinite([likelihood.rise(end) for end in ends])
    inner = np.where(is_defined, ends, ends + _JUST_INSIDE * (likelihood.best - ends))
    return _Range(likelihood, ends, inner, [likelihood.minimum(end).point() for end in inner])


def _ring(slices: _Slices, across: _Range, along: _Range) -> Array:
    """Return the lower ends and then the upper ones backwards, with each tip only once."""
    x = np.r_[slices.places, slices.places[::-1]]
    y = np.r_[slices.ends[0], slices.ends[1, ::-1]]
    for values, own in ((x, across), (y, along)):
        for inner, end in zip(own.inner, own.ends, strict=True):
            values[values == inner] = end
    points = np.column_stack([x, y])
    return np.asarray(points[np.any(points != np.roll(points, 1, axis=0), axis=1)])


class _Slicer:
    """Slices a region at values of one parameter, along the other."""

    def __init__(
        self, fit: Fit, across: _Range, along: _Range, z: float, others: list[Point]
    ) -> None:
        self._fit = fit
        self._across = across
        self._along = along
        self._z = z
        (self._i,), (self._j,) = across.likelihood.held.positions, along.likelihood.held.positions
        self._both = Profile.of(fit, Parameters.in_fit(fit, [self._i, self._j]))
        self._valleys = [min(others, key=lambda point: point.value).x] if others else []
        self._fits_left = 0

    def edge(self, size: int) -> _Slices:
        """Return slices enough for a polygon of at least so many points."""
        places = self._first_places((size + 1) // 2 + 1)
        self._fits_left = _MOST_FITS * 2 * len(places)
        slices = self._at(places)
        for _ in range(_MOST_SEARCHES):
            if not self._finds_valleys(slices):
                break
            slices = self._at(places)
        for _ in range(_MOST_HALVINGS):
            strays, widths = slices.strays()
            bends = np.flatnonzero(strays > _STRAY * widths + 1e-9 * np.abs(slices.ends[1, 1:-1]))
            gaps = np.union1d(bends, bends + 1)
            if not gaps.size or len(slices.places) > _MOST_GROWTH * len(places):
                break
            more = self._at((slices.places[gaps] + slices.places[gaps + 1]) / 2)
            order = np.argsort(np.r_[slices.places, more.places])
            ends = np.hstack([slices.ends, more.ends])[:, order]
            slices = _Slices(np.r_[slices.places, more.places][order], ends)
        return slices

    def _first_places(self, size: int) -> Array:
        """Return places that are even along an ellipse, and pass through the other's extremes."""
        low, high = self._across.inner
        places = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, size))) / 2
        places[-1] = high
        for extreme in self._along.extremes:
            place = extreme.x[self._i]
            if low + _JUST_INSIDE * (high - low) < place < high - _JUST_INSIDE * (high - low):
                places[1 + np.argmin(np.abs(places[1:-1] - place))] = place
        return np.unique(places)

    def _at(self, places: Array) -> _Slices:
        fit, j = self._fit, self._j
        profile = self._across.likelihood.profile
        ridge = profile.at(places[None])
        is_lost = profile.rise(ridge) > (self._z + _OFF_LEVEL) ** 2
        ridge = ridge.replacing(is_lost, profile.lowest(places[None, is_lost]))
        room = np.sqrt(np.maximum(self._z**2 - profile.rise(ridge), 0.0))
        is_tip = np.isin(places, self._across.ends) & (room < _OFF_LEVEL * self._z)
        room[is_tip] = 0.0
        rows = Likelihood(Profile(fit.objective.fixing([self._i]), ridge, self._held(ridge)))
        for x in self._valleys:
            rows.profile.follow(x)

        def excess(value: Array) -> Array:
            self._fits_left -= np.isfinite(value).sum() * (1 + len(self._valleys))
            if self._fits_left < 0:
                raise Untraceable
            return np.asarray(np.sqrt(rows.profile.rise(rows.minimum(value))) - room)

        start = np.clip(ridge.x[j], *self._along.inner)
        ends = np.array([rows.root(excess, side, start=start) for side in (-1, 1)])
        if np.isnan(ends).any():
            raise Untraceable
        return _Slices(places, ends)

    def _held(self, ridge: Minima) -> Parameters:
        """Return the parameter along the slices, with its errors and correlations in each."""
        fit, j = self._fit, self._j
        held = Parameters.in_fit(fit, [j], given=[self._i])
        steps, usual = ridge.steps[j], fit.point.steps[j]
        widths = held.widths * np.where(np.isfinite(steps * usual), steps / usual, 1.0)
        held.widths = np.minimum(widths, np.ptp(self._along.inner))[None]
        # Slightly more than its own interval, so that an end at an extreme is found as any other.
        margin = np.where(
            self._along.inner == self._along.ends, _OUTSIDE * np.ptp(self._along.ends), 0
        )
        held.lower = np.maximum(held.lower, self._along.inner[0] - margin[0])
        held.upper = np.minimum(held.upper, self._along.inner[1] + margin[1])
        held.precision = _PRECISION
        return held

    def _finds_valleys(self, slices: _Slices) -> bool:
        """Whether a search along the edge finds a lower valley, which is then followed too."""
        profile = self._both
        if profile.bank is None or not self._fit.objective.fixing([self._i, self._j]).shapes:
            return False
        edge = np.array([np.tile(slices.places, 2), slices.ends.ravel()])
        edge = edge[:, :: max(edge.shape[1] // _SEARCHED, 1)]
        low, high = profile.held.lower[:, None], profile.held.upper[:, None]
        is_inside = np.all((edge > low) & (edge < high), axis=0)
        found = profile.lowest(edge[:, is_inside])
        if not np.any(profile.rise(found) < (self._z - 3 * _PRECISION) ** 2):
            return False
        self._valleys.append(found.x[:, found.value.argmin()])
        return True
