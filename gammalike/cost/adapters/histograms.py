"""iminuit's ``ExtendedBinnedNLL`` and ``BinnedNLL``.

A weighted histogram is taken as iminuit takes it: each bin's sum of weights, times that sum over
its variance, is a Poisson count. Its signal is then in such effective counts too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gammalike.cost._iminuit import effective_scale, integration_of, with_own_data
from gammalike.cost.adapters.base import BinnedAdapter, mask_flaw, masked_indices
from gammalike.cost.adapters.bins import Content, content_of, edges_of
from gammalike.cost.counts import range_of
from gammalike.cost.event_laws import Coupled, Multinomial
from gammalike.instrument.bins import Bins, spans_decades
from gammalike.laws import POISSON, Arrays, Law, Term
from gammalike.numerics.arrays import Args, Array
from gammalike.stats.moments import Moments

# Differences of a distribution function are mere rounding in its tails. This share of the mean
# bin, added to all, keeps that from being taken for an effect of a parameter.
_PEDESTAL = 1e-5


class Histogram(BinnedAdapter):
    """Counts or sums of weights in the bins of any number of axes."""

    @staticmethod
    def flaw(cost: Any) -> str | None:
        """Return why the contents are no counts, if they are none."""
        shape = _shape_of(cost)
        used = cost.n.reshape(np.prod(shape), -1)[masked_indices(cost, shape)]
        if not np.all(used >= 0):
            return "some of its bins hold a negative content or NaN; mask them, or widen the bins"
        return mask_flaw(cost, shape)

    def _read_counts(self, keep: Any = True) -> Array:
        """Select the used bins, and return their effective counts."""
        cost = self._cost
        shape = _shape_of(self._cost)
        self._use(shape, keep)
        scale = np.ones(shape)
        given = effective_scale(cost)
        self._is_weighted = given is not None
        if given is not None:
            scale.flat[masked_indices(cost, shape)] = given.ravel()
        self._scale = self._bins.select(scale)
        return np.asarray(self._sums() * self._scale)

    def _sums(self) -> Array:
        contents = self._cost.n[..., 0] if self._is_weighted else self._cost.n
        return self._bins.select(np.array(contents, float))

    def _with_counts(self, counts: Array) -> Any:
        """Return iminuit's cost with these effective counts, and the same mean weights."""
        sums = self.unscaled(counts)
        columns = [sums, self.unscaled(sums)] if self._is_weighted else [sums]
        contents = np.array(self._cost.n).reshape(-1, len(columns))
        contents[self._bins.kept()] = np.column_stack(columns)
        cost: Any = with_own_data(self._cost)
        cost.n = contents.reshape(cost.n.shape)
        return cost

    def unscaled(self, counts: Array) -> Array:
        """Turn effective counts into sums of weights."""
        return np.asarray(counts / np.where(self._scale > 0, self._scale, np.inf))

    def _redraw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        drawn = self._term.draw(args, rng)
        self._cost = self._with_counts(drawn[0])
        return drawn

    def predicted(self, args: Args) -> Array:
        """Return the prediction in the used bins, in the units of the histogram."""
        return self.unscaled(self._term.toy_means(args)[0])

    def measured(self) -> tuple[Array, Array]:
        """Return the used bins' contents and errors."""
        return self._sums(), self.unscaled(np.sqrt(self._term.data[0]))

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the first axis."""
        edges = edges_of(self._cost)[0]
        return range_of(edges, edges.shape)

    def axis(self) -> tuple[Array, Array, Array]:
        """Return the start, middle and end of each used bin; of its number, if need be."""
        edges, *others = edges_of(self._cost)
        kept = self._bins.kept()
        if others or not np.isfinite(edges).all():
            return kept - 0.5, kept + 0.0, kept + 0.5
        low, high = edges[kept], edges[kept + 1]
        return low, np.sqrt(low * high) if spans_decades(low, high) else (low + high) / 2, high


def _shape_of(cost: Any) -> tuple[int, ...]:
    return tuple(len(edges) - 1 for edges in edges_of(cost))


def above_rounding(content: Array) -> Array:
    """Return the contents of bins as a view of their model."""
    return np.asarray(content + _PEDESTAL * content.mean())


@dataclass(frozen=True, eq=False)
class _Means:
    """The effective counts that are expected in the used bins."""

    content: Content
    bins: Bins
    factor: Array
    clips: bool
    normalises: bool = False

    def __call__(self, args: Args) -> Arrays:
        content = self.bins.select(self.content(args))
        if self.clips:
            content = np.maximum(content, 0.0)
        if self.normalises:
            content = content / content.sum(axis=-1, keepdims=True)
        return (content * self.factor,)


class _Modelled(Histogram):
    """A histogram with one model for all its bins."""

    def _make_term(self, law: Law, counts: Array, factor: Array, normalises: bool) -> None:
        self._content = content_of(self._cost, self._call)
        # iminuit takes a falling distribution function for rounding.
        clips = integration_of(self._cost) == "cdf"
        predict = _Means(self._content, self._bins, factor, clips, normalises)
        self._term = Term(law, (counts,), predict)

    def curve(self, args: Args) -> Array:
        """Return the model's content of the used bins."""
        return above_rounding(self._bins.select(self._content(args)))


class ExtendedHistogram(_Modelled):
    """Poisson counts."""

    def _load(self) -> None:  # type: ignore[override]
        counts = self._read_counts()
        self._make_term(POISSON, counts, self._scale, normalises=False)

    def signal(self, args: Args) -> Array:
        """Return all that the model expects, also below 0, so that it is linear in a signal."""
        return np.asarray(self._bins.select(self._content(args)) * self._scale)


class ShapeHistogram(_Modelled):
    """Counts whose total says nothing about the model."""

    def _load(self) -> None:  # type: ignore[override]
        counts = self._read_counts()
        total = self._sums().sum()
        law: Law = Multinomial(np.array([total]))
        if self._is_weighted:
            law = _Renormalised(self.unscaled(np.ones(len(counts))) / total)
        self._make_term(law, counts, total * self._scale, normalises=self._cost.mask is not None)

    def shares(self, args: Args) -> Array:
        """Return each used bin's expected counts."""
        return np.asarray(self._term.predict(args)[0])

    @property
    def independent_data(self) -> int:
        """The number of bins, less one for their total."""
        return super().independent_data - 1


@dataclass(frozen=True, eq=False)
class _Renormalised(Coupled):
    """Effective counts ``(n,)``, whose means ``(mu,)`` are scaled to their sum of weights.

    ``n @ shares`` is that sum, over the one for which the prediction was made.
    """

    shares: Array
    counts_events = False

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        return POISSON.statistic(data, self.means(data, prediction))

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        (slope,), (weight,) = POISSON.derivatives(data, self.means(data, prediction))
        return (slope * self._ratio(data),), (weight * self._ratio(data),)

    def means(self, data: Arrays, prediction: Arrays) -> Arrays:
        return (prediction[0] * self._ratio(data),)

    def moments(self, data: Arrays, prediction: Arrays) -> Moments:
        return POISSON.moments(data, self.means(data, prediction))

    def _ratio(self, data: Arrays) -> Array:
        return np.asarray(data[0] @ self.shares)[..., None]
