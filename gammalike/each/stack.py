"""Count costs of one form as a single term, with a row for each experiment.

Each group of merged bins stands in the place of its first bin. The other places, and the masked
ones, hold no counts and expect none, so that all rows are equally long.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from gammalike.cost.counts import CountPrediction, Counts
from gammalike.cost.cstat import CStat
from gammalike.cost.onoff import OnOff
from gammalike.cost.pgstat import PGStat
from gammalike.instrument.bins import Bins
from gammalike.instrument.folding import Folded, Sampled
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array
from gammalike.numerics.matrices import is_sparse
from gammalike.stats.kernels import TINY

STACKABLE = CStat, OnOff, PGStat
"""Their subclasses are not, as these may have a statistic of their own."""

Signal = Callable[[Any, Args], Array]
"""From the experiment of each row, and the parameters, to the signal counts."""


@dataclass(frozen=True, eq=False)
class Stacked:
    """The predictions of some experiments. ``like`` is that of any one of them."""

    like: CountPrediction
    signal: Signal
    background: Array
    which: Any

    def take(self, rows: Any) -> Stacked:
        """Return that of some rows, which may be repeated."""
        return replace(self, which=self.which[rows])

    def __call__(self, args: Args) -> Arrays:
        """Return a row for each experiment, or for a single one what it gives alone."""
        like = self.like
        source: Any = SimpleNamespace(counts=partial(self.signal, self.which))
        found = type(like)(source, like.efficiency, self.background[self.which], like.scale)(args)
        is_single = len(self.which) == 1 and not any(map(np.ndim, args))
        return tuple(member[0] for member in found) if is_single else found


def form_of(cost: Any) -> Hashable:
    """Return what is equal for costs that can be stacked, or None if this one cannot."""
    if type(cost) not in STACKABLE or cost.has_background_model:
        return None
    predict = _prediction(cost)
    if is_sparse(getattr(predict.source, "matrix", None)):
        return None
    measured = [(type(m), *vars(m).values()) for m in cost.measurements.values()]
    factors = predict.efficiency, predict.scale, *measured
    return type(cost), *cost.limits.items(), *factors, cost.bins.shape, predict.source.form


def stack_of_list(costs: Sequence[Counts]) -> Term:
    """Return the term of costs that have the same `form_of`."""
    first = costs[0]
    size = int(np.prod(first.bins.shape))
    data = np.zeros((len(first.term().data), len(costs), size))
    background = np.full((len(costs), size), _no_background(first))
    targets = np.full((len(costs), size), size)
    places: list[Any] = []
    for k, cost in enumerate(costs):
        bins, own = cost.bins, _prediction(cost).background
        kept = bins.kept()
        places.append(bins.per_group(np.minimum, kept))
        data[:, k, places[k]] = cost.term().data
        background[k, places[k]] = own if own.size else 0.0
        targets[k, kept] = kept if bins.starts is None else places[k][bins.labels()]

    sources = [_prediction(cost).source for cost in costs]
    if isinstance(sources[0], Sampled):
        signal = _sampled(sources[0], _stacked_axes([cost.x for cost in costs], first), targets)
    elif sources[0].matrix is None:
        signal = _exposed(sources, targets)
    else:
        signal = _migrated(sources, places, size)
    return _term(first, tuple(data), signal, background)


def stack_of_rows(first: Counts, rows: Counts) -> Term:
    """Return the term of an unmerged cost whose first axis holds experiments like ``first``."""
    bins, own = rows.bins, _prediction(rows).background
    count, size = bins.shape[0], int(np.prod(bins.shape[1:]))

    def by_row(values: Any, fill: float) -> Array:
        whole = values if bins.index is None else bins.scatter(values, fill)
        return np.reshape(whole, (count, size))

    data = tuple(by_row(member, 0.0) for member in rows.term().data)
    background = by_row(own, _no_background(first)) if own.size else np.zeros((count, 1))
    targets = by_row(bins.kept() % size, size).astype(int)
    source = _prediction(first).source
    assert isinstance(source, Sampled)
    return _term(first, data, _sampled(source, rows.x, targets), background)


def rows_of(x: Any, rows: Any, dimensions: int) -> Any:
    """Return some rows of coordinates, whose last axes broadcast with data of so many."""
    if isinstance(x, tuple):
        return tuple(rows_of(axis, rows, dimensions) for axis in x)
    if x is None or x.ndim < dimensions:
        return x
    if x.shape[-dimensions] == 1:
        return x if np.ndim(rows) else x.squeeze(-dimensions)
    return x[(..., rows, *[slice(None)] * (dimensions - 1))]


def _prediction(cost: Counts) -> CountPrediction:
    predict = cost.term().predict
    assert isinstance(predict, CountPrediction)
    return predict


def _no_background(cost: Counts) -> float:
    """Return what fills an unused place: no counts, or any alpha or error for no counts."""
    return float(cost.term().law.profiles_nuisance)


def _term(first: Counts, data: Arrays, signal: Signal, background: Array) -> Term:
    predict = Stacked(_prediction(first), signal, background, np.arange(len(background)))
    return Term(first.term().law, data, predict)


def _stacked_axes(each: Sequence[Any], first: Counts) -> Any:
    """Return the experiments' coordinates with an axis of rows, unless they are all the same."""
    if isinstance(each[0], tuple):
        return tuple(_stacked_axes(axes, first) for axes in zip(*each, strict=True))
    if all(np.array_equal(x, each[0]) for x in each):
        x = each[0]
        has_own_axes = x is not None and x.ndim > len(first.bins.shape)
        return np.expand_dims(x, -len(first.bins.shape) - 1) if has_own_axes else x
    dimensions = len(first.bins.shape)
    return np.stack([np.array(x, ndmin=dimensions) for x in each], axis=-dimensions - 1)


def _sampled(source: Sampled, x: Any, targets: Any) -> Signal:
    def per_bin(which: Any, args: Args) -> Array:
        return source.of_rows(rows_of(x, which, len(source.shape) + 1), args, len(which))

    return _in_groups(per_bin, targets)


def _exposed(sources: Sequence[Any], targets: Any) -> Signal:
    is_used = targets < targets.shape[1]
    exposures = np.where(is_used, [source.exposure for source in sources], 0.0)
    integrals, used, weight = _integrals(sources[0], exposures)
    shares = exposures / np.maximum(weight, TINY)

    def per_bin(which: Any, args: Args) -> Array:
        counts = shares[which]
        counts[:, used] *= integrals(args)
        return np.asarray(counts)

    return _in_groups(per_bin, targets)


def _migrated(sources: Sequence[Any], places: Sequence[Any], size: int) -> Signal:
    exposures = np.array([np.abs(source.matrix).sum(axis=1) for source in sources])
    integrals, used, weight = _integrals(sources[0], exposures)
    matrices = np.zeros((len(sources), len(used), size))
    for matrix, source, own in zip(matrices, sources, places, strict=True):
        matrix[:, own] = source.matrix[used] / np.maximum(weight[used, None], TINY)

    def in_groups(which: Any, args: Args) -> Array:
        true_counts = np.broadcast_to(integrals(args), (len(which), len(used)))
        counts = np.empty((len(which), size))
        order = np.argsort(which)
        for rows in np.split(order, np.flatnonzero(np.diff(which[order])) + 1):
            counts[rows] = true_counts[rows] @ matrices[which[rows[0]]]
        return counts

    return in_groups


def _integrals(source: Folded, exposures: Array) -> tuple[Callable[[Args], Array], Any, Array]:
    """Return the counts at the mean exposure in the true bins that any row uses, with those."""
    weight = exposures.mean(axis=0)
    bins = Bins.where(weight.shape, weight > 0 if weight.any() else None)
    return Folded(source.flux, source.edges, None, weight, bins).counts, bins.kept(), weight


def _in_groups(per_bin: Signal, targets: Any) -> Signal:
    """Add each bin to the place that is its target. One past the end is dropped."""
    size = targets.shape[1]
    if np.all(targets == np.arange(size)):
        return per_bin

    def in_groups(which: Any, args: Args) -> Array:
        index = targets[which] + (size + 1) * np.arange(len(which))[:, None]
        sums = np.bincount(index.ravel(), per_bin(which, args).ravel(), len(which) * (size + 1))
        return np.asarray(sums.reshape(len(which), -1)[:, :size], float)

    return in_groups
