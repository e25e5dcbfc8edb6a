"""What `OnOff` and `PGStat` share: a background that is fitted in each bin, or group of bins."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar, Literal, Self

import numpy as np

from gammalike.cost.counts import CountPrediction, Counts
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.instrument.bins import Bins
from gammalike.instrument.grouping import (
    SPARSE_MIN_OFF,
    Channels,
    grouped_by_row,
    grouped_if_sparse,
)
from gammalike.instrument.places import places
from gammalike.laws import Arrays, Law, Term
from gammalike.numerics.arrays import Args, Array, Mask
from gammalike.stats.measurements import Measurement


class Profiled(Counts):
    """Counts whose background is ``alpha`` times the mean of a measurement."""

    _public = "groups"
    min_off: float | Literal["auto"]
    _law: ClassVar[Law]
    _kind: ClassVar[type[Channels]]

    @staticmethod
    def read_columns(columns: dict[str, Array]) -> Arrays:
        """Return the ON counts, the measurement and alpha, from arrays by argument."""
        raise NotImplementedError

    @staticmethod
    def as_columns(n_on: Array, measured: Array, alpha: Array) -> dict[str, Array]:
        """Invert `read_columns`."""
        raise NotImplementedError

    def _group(self, bins: Bins, min_off: Any) -> None:
        """Merge the kept bins as ``min_off`` says, and make the term."""
        if isinstance(min_off, str):
            checks.choice(min_off, "min_off", ["auto"])
        else:
            min_off = checks.scalar(min_off, "min_off", checks.NON_NEGATIVE)
        self._store(min_off=min_off)
        self._bins = bins
        n_on, measured, alpha = map(bins.select, self._in_bins())
        if min_off != 0 and (min_off != "auto" or self._kind.may_hide(n_on, measured, alpha).any()):
            if min_off == "auto":
                bins = grouped_if_sparse(bins, self.channels())
            else:
                bins = grouped_by_row(bins, self.channels(), min_off)
            n_on, measured, alpha = self.channels(is_scaled=False).in_groups(bins)
        predict = self._prediction_in(bins, _AlphaAndSignal, np.ascontiguousarray(alpha))
        self._term = Term(self._law, (n_on, measured), predict)

    def _in_bins(self) -> Arrays:
        return self.read_columns(self.columns())

    @property
    def groups(self) -> Any:
        """The number of the group that each bin belongs to, or -1 where it is masked."""
        return self._bins.scatter(self._bins.labels(), -1).astype(int)

    @property
    def notes(self) -> tuple[str, ...]:
        """Says so if bins were merged."""
        if self._bins.starts is None:
            return ()
        counts = SPARSE_MIN_OFF if self.min_off == "auto" else self.min_off
        return (merging_note(self._bins, counts),)

    def prediction(self, values: Any) -> Array:
        """Return the expected counts in every bin: the signal plus the profiled background.

        The bins of a group share its background. `signal` gives the signal alone.
        """
        args = self.arguments(values)
        with np.errstate(all="ignore"):
            return np.asarray(self._per_bin(args, self._term.means(args))[0])

    def _redraw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        """Draw about the background that fits the present counts best, and keep the groups."""
        term, bins, channels = self._term, self._bins, self.channels()
        drawn = self._per_bin(args, term.means(args) if rng is None else term.toy_means(args))
        if rng is not None:
            drawn = term.law.draw(tuple(map(np.atleast_1d, drawn)), rng)
        n_on, measured = (np.reshape(part, bins.shape) for part in drawn)
        columns = self.as_columns(n_on, measured, self._in_bins()[2])
        self._store(**{name: frozen(columns[name]) for name in self._columns[:2]})
        return bins.reduce(n_on), channels.merge(bins, bins.select(measured))

    def _per_bin(self, args: Args, means: Arrays) -> Arrays:
        """Spread the groups' means over their bins; a masked bin stands alone."""
        bins, (*data, alpha) = self._bins, self._in_bins()
        signal = self._signal_per_bin(args)
        alone = self._law.means(tuple(data), (self._scale.times(alpha, args), signal))
        used = bin_means(self.channels(), bins, means, bins.select(signal))
        return tuple(map(bins.scatter, used, alone))

    # What a sum needs to merge bins across its runs

    @classmethod
    def may_hide(cls, columns: dict[str, Array]) -> Mask:
        """Return the bins that may call for merging, from arrays by argument."""
        return cls._kind.may_hide(*cls.read_columns(columns))

    @property
    def signal_key(self) -> Hashable:
        """Equal for runs whose signals differ by the exposure alone."""
        efficiency = self.factors()["efficiency"]
        is_measured = isinstance(efficiency, Measurement)
        return self._source.model.key, id(efficiency) if is_measured else None

    def channels(self, shape_id: int = 0, is_scaled: bool = True) -> Channels:
        """Return the bins that are used, before any merging, and with any known scale."""
        bins, (n_on, measured, alpha) = self._bins, self._in_bins()
        place, is_complete = places(self.x, bins.shape)
        if is_scaled and self._scale.position is None:
            alpha = alpha * self._scale.value
        ids = np.full(bins.shape, shape_id if is_complete else -1)
        return self._kind(*map(bins.select, (n_on, measured, np.asarray(alpha), place, ids)))

    def unmerged(self) -> Self:
        """Return the same cost with a background for each bin."""
        return self if self._bins.starts is None else self.changed(min_off=0)

    def with_used_data(self, n_on: Array, measured: Array) -> Self:
        """Return the same cost with other data in the bins that are used."""
        *old, alpha = self._in_bins()
        n_on, measured = map(self._bins.scatter, (n_on, measured), old)
        columns = self.as_columns(n_on, measured, alpha)
        return self.changed(**{name: columns[name] for name in self._columns[:2]})


def bin_means(channels: Channels, groups: Bins, means: Arrays, signal: Array) -> Arrays:
    """Return the means of the counts and the measurements, in bins that share a background."""
    labels = groups.labels()
    of_background, of_measurement = channels.shares(groups)
    background = (means[0] - groups.merge(signal))[labels] * of_background
    return np.maximum(signal + background, 0), means[1][labels] * of_measurement


def merging_note(groups: Bins, counts: Any, runs: int = 1) -> str:
    """Say what was merged."""
    bins = f"{len(groups.kept())} bins{f' of {runs} runs' if runs > 1 else ''}"
    return f"{bins} merged into {len(groups.starts)}, for {counts:g} OFF counts each (min_off)"


class _AlphaAndSignal(CountPrediction):
    """The prediction that the law of a profiled background takes."""

    def __call__(self, args: Args) -> Arrays:
        return self.scale.times(self.background, args), self.signal(args)
