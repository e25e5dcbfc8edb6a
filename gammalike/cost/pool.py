"""The runs of a sum, whose sparse bins are merged as if they were one array."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gammalike.cost.base import Cost
from gammalike.cost.onoff import OnOff
from gammalike.cost.pgstat import PGStat
from gammalike.cost.pieces import Piece, alike, joined, piece_of
from gammalike.cost.profiled import Profiled, bin_means, merging_note
from gammalike.instrument.bins import Bins
from gammalike.instrument.grouping import (
    SPARSE_MIN_OFF,
    Channels,
    grouped_if_sparse,
    is_sparse,
)
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array, side_by_side

Placed = tuple[Any, list[int]]
"""A cost, and the positions of its parameters."""


def pooled(terms: Sequence[Placed]) -> list[Placed]:
    """Return the terms of a sum, with the sparse bins of its runs merged for the whole sum.

    Runs are pooled if their models have the same parameters. One with a parameter of its own, such
    as its flux, stays alone, because merging would leave nothing to measure that.
    """
    families: dict[Hashable, list[Placed]] = {}
    for k, (cost, at) in enumerate(terms):
        is_automatic = type(cost) in (OnOff, PGStat) and cost.min_off == "auto"
        own = frozenset(set(cost.parameters) - set(cost.measurements)) if is_automatic else k
        key = type(cost).__name__, own
        families.setdefault(key, []).append((cost, at))
    return [term for family in families.values() for term in _pooled_family(family)]


def _pooled_family(family: list[Placed]) -> list[Placed]:
    if len(family) == 1 or not any(run.may_hide(run.columns()).any() for run, _ in family):
        return family
    runs = [run for run, _ in family]
    if is_sparse(_channels(runs)) and (pool := Pool(runs)).merges:
        return [(pool, list(dict.fromkeys(i for _, at in family for i in at)))]
    return [(run.unmerged(), at) for run, at in family]


def _channels(runs: Sequence[Profiled]) -> Channels:
    ids: dict[Hashable, int] = {}
    return Channels.joined([run.channels(ids.setdefault(run.signal_key, len(ids))) for run in runs])


class Pool(Cost):
    """Several `OnOff` or `PGStat` costs as one term, with groups that reach across them."""

    def __init__(self, runs: Sequence[Profiled]) -> None:
        super().__init__(
            {name: ends for run in runs for name, ends in run.limits.items()},
            {name: measured for run in runs for name, measured in run.measurements.items()},
        )
        position = {name: i for i, name in enumerate(self.parameters)}
        originals = {
            piece_of(run.unmerged(), [position[name] for name in run.parameters]): run
            for run in runs
        }
        groups = alike(list(originals))
        self._pieces = [joined(group) for group in groups]
        self._runs = [(originals[piece], piece) for group in groups for piece in group]

        self._channels = channels = _channels([run for run, _ in self._runs])
        self._bins = grouped_if_sparse(Bins(channels.n_on.shape), channels)
        self._weights = channels.weights(self._bins)
        self._term = Term(runs[0].term().law, channels.in_groups(self._bins)[:2], self._predict)

    @property
    def merges(self) -> bool:
        """Whether any bins had to be merged."""
        return self._bins.starts is not None

    @property
    def notes(self) -> tuple[str, ...]:
        """Says how many bins were merged."""
        return (merging_note(self._bins, SPARSE_MIN_OFF, len(self._runs)),)

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the runs' coordinate."""
        ends = [end for run, _ in self._runs for end in run.span or ()]
        return (min(ends), max(ends)) if ends else None

    def interactions(self) -> list[list[int]]:
        """Return the positions of each run's parameters."""
        return [piece.at for piece in self._pieces]

    def term(self) -> Term:
        """Return the groups as data, prediction and law."""
        return self._term

    def curve(self, args: Args) -> Array:
        """Return the models' own values across all runs."""
        costs = [(piece.cost, _own(piece, args)) for piece in self._pieces]
        return np.concatenate([np.ravel(cost.curve(own)) for cost, own in costs if cost])  # type: ignore[arg-type]

    def simulated_runs(
        self, args: Args, rng: np.random.Generator | None
    ) -> list[tuple[Profiled, Profiled]]:
        """Return each run with a copy whose counts are drawn about its groups' background."""
        term = self._term
        means = term.means(args) if rng is None else term.toy_means(args)
        counts = bin_means(self._channels, self._bins, means, self._per_bin(args)[1])
        if rng is not None:
            counts = term.law.draw(counts, rng)
        shares = zip(self._runs, *map(self._by_run, counts), strict=True)
        return [(run, run.with_used_data(on, off)) for (run, _), on, off in shares]

    def _model_gradient(self, args: Args) -> Array:
        slopes, _ = self._term.law.derivatives(self._term.data, self._predict(args))
        gradient = np.zeros(len(args))
        per_run = self._by_run(slopes[-1][self._bins.labels()])
        for (_, piece), own_slopes in zip(self._runs, per_run, strict=True):
            assert isinstance(piece.cost, Profiled)
            part = piece.cost.gradient_for(_own(piece, args), own_slopes)
            gradient[piece.at[: len(part)]] += part
        return gradient[[name not in self._measurements for name in self.parameters]]

    def _predict(self, args: Args) -> Arrays:
        alpha, signal = self._per_bin(args)
        return self._bins.merge(alpha * self._weights), self._bins.merge(signal)

    def _per_bin(self, args: Args) -> Arrays:
        """Return alpha and signal in the bins of all runs, for one or a batch of parameters."""
        terms = [(piece.term, _own(piece, args)) for piece in self._pieces]
        predictions = [term.predict(own) for term, own in terms if term]
        return tuple(map(side_by_side, zip(*predictions, strict=True)))

    def _by_run(self, values: Array) -> list[Array]:
        sizes = [len(piece.term.data[0]) for _, piece in self._runs if piece.term]
        return np.split(values, np.cumsum(sizes)[:-1])


def _own(piece: Piece, args: Args) -> list[Any]:
    return [args[i] for i in piece.at]
