"""A density of one coordinate, normalised for what is given of each event.

The integral is usually smooth in what is given, so it is interpolated from Chebyshev points. Where
that does not converge, or misses the integrals of a sample of the events, it is taken for each.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from gammalike.instrument.domain import Domain
from gammalike.numerics.arrays import Args, Array
from gammalike.numerics.quadrature import Integrand

_POINTS = 16, 64  # of the interpolations that are tried
_SAMPLE = 64  # events at which an interpolation is checked, a budget
_TOLERANCE = 1e-3  # of the summed logarithms of all events' integrals
_MOST_CLASSES = 48  # a budget; over three decades, each is 15 % wide

_Interpolation = tuple[Array, Array, Array]
"""Points, the matrix from values there to coefficients, and the polynomials at the events."""


class Conditions:
    """What is given of some events, shaped (quantities, events), and their joint density."""

    def __init__(self, given: Array, joint: Integrand, domain: Domain) -> None:
        self.given = given
        self._joint = joint
        self._domain = domain
        self._distinct, members = np.unique(given, axis=1, return_inverse=True)
        self._members = members.ravel()

    def unnormalised(self, x: Array, given: Any, args: Args) -> Array:
        """Return the joint density where the coordinate and the rows of ``given`` broadcast."""
        points = np.array(np.broadcast_arrays(x, *given))
        if np.ndarray in map(type, args):
            return self._joint(points, args)
        return self._joint(points.reshape(len(points), -1), args).reshape(points.shape[1:])

    def density(self, x: Array, args: Args) -> Array:
        """Return each event's probability density at its own ``x``."""
        integrals = self.integrals(args)
        return np.asarray(
            self.unnormalised(x, self.given, args) / np.where(integrals > 0, integrals, np.nan)
        )

    def integrals(self, args: Args) -> Array:
        """Return the integral for each event, with a row for each row of the parameters."""
        return self._integrals_by(self._interpolations, args)

    @np.errstate(all="ignore")
    def _integrals_by(self, interpolations: list[_Interpolation], args: Args) -> Array:
        """Try the first interpolation, and the others for the rows that it misses."""
        if not interpolations:
            return self._integrals_at(self._distinct, args)[..., self._members]
        (points, to_coefficients, polynomials), *finer = interpolations
        logs = np.log(self._integrals_at(points, args))
        interpolated = logs[..., :-_SAMPLE] @ to_coefficients @ polynomials
        misses = np.abs(interpolated[..., self._sample] - logs[..., -_SAMPLE:]).max(axis=-1)
        is_missed = ~(misses < _TOLERANCE / len(self._members))
        if is_missed.all():
            return self._integrals_by(finer, args)
        found = np.exp(interpolated)
        if is_missed.any():
            missed = [a[is_missed] if np.ndim(a) else a for a in args]
            found[is_missed] = self._integrals_by(finer, missed)
        return np.asarray(found)

    def _integrals_at(self, given: Array, args: Args) -> Array:
        """Integrate with a row for each pair of parameters and given values."""
        rows = max((len(a) for a in args if np.ndim(a)), default=0)
        own = [np.repeat(a, given.shape[1], axis=0) if np.ndim(a) else a for a in args]
        columns = np.tile(given, max(rows, 1))[..., None]

        def positive(x: Array, both: Args) -> Array:
            # A dip below 0 between two events must not shrink the integral, and raise the others.
            return np.maximum(self.unnormalised(x, both[len(args) :], both[: len(args)]), 0.0)

        found = self._domain.integral(positive, [*own, *columns])
        return np.asarray(found.reshape((rows, -1) if rows else -1))

    @cached_property
    def _scaled(self) -> Array:
        """What is given, from -1 to 1 in each quantity: in the logarithm if it is positive."""
        values = np.array([np.log(row) if row.min() > 0 else row for row in self.given])
        spans = np.ptp(values, axis=1, keepdims=True)
        return np.asarray(
            2 * (values - values.min(axis=1, keepdims=True)) / np.where(spans, spans, 1) - 1
        )

    @cached_property
    def _sample(self) -> Any:
        """Events that are evenly spaced in rank, the outermost included."""
        ranks = np.linspace(0, len(self._members) - 1, _SAMPLE).round().astype(int)
        return np.argsort(self.given[0])[ranks]

    @cached_property
    def _interpolations(self) -> list[_Interpolation]:
        found: list[Any] = []
        (first, *others), distinct = self.given, self._distinct.shape[1]
        low, high = first.min(), first.max()
        for size in (size for size in _POINTS if not others and size + _SAMPLE < distinct):
            nodes = chebyshev.chebpts2(size)
            shares = (nodes + 1) / 2
            points = low * (high / low) ** shares if low > 0 else low + (high - low) * shares
            points = np.r_[points, first[self._sample]]
            inverse = np.linalg.inv(chebyshev.chebvander(nodes, size - 1))
            found.append(
                (points[None], inverse.T, chebyshev.chebvander(self._scaled[0], size - 1).T)
            )
        return found

    @cached_property
    def labels(self) -> Any:
        """The class of like events that each belongs to. The widest is halved, again and again."""
        if self._distinct.shape[1] <= _MOST_CLASSES:
            return self._members
        labels = np.zeros(len(self._members), int)
        widths = [np.ptp(self._scaled, axis=1)]
        for new in range(1, _MOST_CLASSES):
            old, axis = np.unravel_index(np.argmax(widths), np.shape(widths))
            values = self._scaled[axis]
            labels[
                (labels == old) & (values > values[labels == old].min() + widths[old][axis] / 2)
            ] = new
            widths[old], width = (np.ptp(self._scaled[:, labels == k], axis=1) for k in (old, new))
            widths.append(width)
        return labels

    @cached_property
    def classes(self) -> Conditions:
        """The event nearest to the mean of each class, which stands for all of it in toys."""
        labels = self.labels
        means = np.array([np.bincount(labels, row) for row in self._scaled]) / np.bincount(labels)
        distances = np.square(self._scaled - means[:, labels]).sum(axis=0)
        order = np.lexsort((distances, labels))
        return self.take(order[np.flatnonzero(np.diff(labels[order], prepend=-1))])

    def take(self, events: Any) -> Conditions:
        """Return those of some events."""
        return Conditions(self.given[:, events], self._joint, self._domain)

    def table(self, x: Array, args: Args, events: Any = slice(None)) -> Array:
        """Return the joint density of some events at all of ``x``, shaped (..., events, x)."""
        given = self.given[:, events]
        flat = self.unnormalised(np.tile(x, given.shape[1]), np.repeat(given, len(x), axis=1), args)
        return flat.reshape(*flat.shape[:-1], -1, len(x))
