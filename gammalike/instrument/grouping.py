"""The merging of bins whose backgrounds are too poorly measured to be fitted one by one.

A fitted background cannot go below 0, and is 0 where no OFF count was seen, which is a bias.
A group that ends with the bin that completes a number of OFF counts has no such bias. A Gaussian
estimate B with the error sigma is worth (B / sigma)^2 OFF counts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from gammalike.instrument.bins import Bins
from gammalike.numerics.arrays import Array, Mask
from gammalike.stats.kernels import TINY

SPARSE_MIN_OFF = 3
"""OFF counts per group, from which WSTAT is unbiased."""
AMPLE_OFF = 20
"""OFF counts per group, from which the noise of its background widens the TS by under 5 %."""
HIDDEN_SHARE = 0.02
"""The share of the ON counts that may be hidden background, and so the bias that is accepted."""
HIDDEN_SIGMAS = 0.5
"""The same in errors of the ON counts, which is less once those are many."""
LIKE_ALPHA = 1.25
"""The largest ratio of two alphas in a group. Merging unlike ones invents sources."""

_SLIGHT_BACKGROUND = 1.0  # counts; an empty bin or two at the end of a spectrum hide less
_MANY_GROUPS = 100  # whose slight biases add up to a tenth of an error
_FEWEST_AMPLE_GROUPS = 4  # with fewer groups, their noise hardly widens the TS

IsComplete = Callable[[int, float, float, float], bool]
"""Whether a group ends with a bin, given its worth in OFF counts, its variance and ON counts."""


@dataclass(frozen=True, eq=False)
class Channels:
    """Bins with the background ``alpha * measured``, where ``measured`` are OFF counts.

    Bins with the same ``place`` and ``shape_id`` hold the same signal, up to the exposure. A
    negative id is the same as no other.
    """

    n_on: Array
    measured: Array
    alpha: Array
    place: Array
    shape_id: Any

    enough: ClassVar[int] = SPARSE_MIN_OFF
    """The worth of a group, from which even very many add up to no bias."""

    @staticmethod
    def joined(parts: Sequence[Channels]) -> Channels:
        """Return the bins of all, which are of one kind."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return type(parts[0])(*map(np.concatenate, columns))

    def take(self, index: Any) -> Self:
        """Return some bins."""
        return type(self)(*(column[index] for column in vars(self).values()))

    @property
    def moments(self) -> tuple[Array, Array]:
        """An estimate of the background and its variance, in a unit in which neighbours add up."""
        return self.measured, self.measured

    @property
    def unit(self) -> Array:
        """That unit, in ON counts."""
        return self.alpha

    @property
    def worth(self) -> Array:
        """The OFF counts that would measure each background as well."""
        return self.measured

    @staticmethod
    def may_hide(n_on: Array, measured: Array, alpha: Array) -> Mask:
        """Return the bins in which the fitted background may rest on its bound of 0."""
        return np.asarray(measured == 0)

    @staticmethod
    def unseen(variance: Any) -> Any:
        """Return the background, in that unit, that is worth `SPARSE_MIN_OFF` counts."""
        return SPARSE_MIN_OFF

    def doubt(self, sizes: Array) -> Array:
        """Return how much more than its neighbours show a bin may hold: one count among them."""
        return 1 / sizes

    def hidden(self) -> float:
        """Return the background in the bins that may hide it, as their neighbours measure it."""
        if not self.may_hide(self.n_on, self.measured, self.alpha).any():
            return 0.0
        order, blocks = _in_blocks(self)
        own = self.take(order)
        starts = _starts(own, blocks, lambda k, worth, *_: worth >= SPARSE_MIN_OFF)
        sizes = np.diff(starts, append=len(order))
        shown = np.add.reduceat(own.moments[0], starts).clip(0) / sizes
        per_bin = np.repeat(shown, sizes) + own.doubt(np.repeat(sizes, sizes))
        return float(
            np.sum(per_bin * own.unit, where=own.may_hide(own.n_on, own.measured, own.alpha))
        )

    def weights(self, groups: Bins) -> Array:
        """Return the weights of the bins' alphas in that of their group: here, their OFF counts."""
        total = groups.merge(self.measured)[groups.labels()]
        equal = 1 / groups.sizes()[groups.labels()]
        return np.asarray(np.divide(self.measured, total, out=equal, where=total > 0))

    def merge(self, groups: Bins, measured: Array) -> Array:
        """Return the groups' measurements, from any of these bins."""
        return groups.merge(measured)

    def shares(self, groups: Bins) -> tuple[Array, Array]:
        """Return each bin's share of its group's background, and of its measurement."""
        equal = 1 / groups.sizes()[groups.labels()]
        return equal, equal

    def in_groups(self, groups: Bins) -> tuple[Array, Array, Array]:
        """Return the ON counts, the measurement and the alpha of each group."""
        if groups.starts is None:
            return self.n_on, self.measured, np.ascontiguousarray(self.alpha)
        alpha = groups.merge(self.alpha * self.weights(groups))
        return groups.merge(self.n_on), self.merge(groups, self.measured), alpha


class GaussianChannels(Channels):
    """The same for a Gaussian estimate ``measured``, in units of its error ``alpha``."""

    enough = 10  # 3 errors above 0, so that the bound is all but out of reach

    @property
    def moments(self) -> tuple[Array, Array]:
        """The estimate and its variance."""
        return self.alpha * self.measured, self.alpha**2

    @property
    def unit(self) -> Array:
        """ON counts."""
        return np.ones(len(self.alpha))

    @property
    def worth(self) -> Array:
        """Infinite for a background that is known."""
        return np.where(self.alpha > 0, self.measured * np.abs(self.measured), np.inf)

    @staticmethod
    def may_hide(n_on: Array, measured: Array, alpha: Array) -> Mask:
        """Return the bins within an error of the bound. No count lowers the fit by a variance."""
        return np.asarray((measured < 1 + alpha * (n_on == 0)) & (alpha > 0))

    @staticmethod
    def unseen(variance: Any) -> Any:
        """Return the background that is worth `SPARSE_MIN_OFF` counts."""
        return (SPARSE_MIN_OFF * variance) ** 0.5

    def doubt(self, sizes: Array) -> Array:
        """Return each bin's own error."""
        return self.alpha

    def weights(self, groups: Bins) -> Array:
        """Return the errors over that of their group, so that they add in quadrature."""
        errors = np.sqrt(groups.merge(self.alpha**2))[groups.labels()]
        return np.asarray(self.alpha / (errors + TINY))

    def merge(self, groups: Bins, measured: Array) -> Array:
        """Return the groups' estimates in their own errors."""
        return groups.merge(measured * self.weights(groups))

    def shares(self, groups: Bins) -> tuple[Array, Array]:
        """Return shares of the background by the estimates, or if none is positive by variance."""
        weights, estimate = self.weights(groups), self.moments[0].clip(0)
        total = groups.merge(estimate)[groups.labels()]
        shares = np.divide(estimate, total, out=weights**2, where=total > 0)
        return shares, shares / (weights + TINY)


def grouped_by_row(bins: Bins, channels: Channels, min_off: float) -> Bins:
    """Merge neighbours along the last axis, until each group has ``min_off`` OFF counts."""
    row = bins.kept() // (bins.shape[-1] if bins.shape else 1)
    blocks = np.flatnonzero(np.diff(row)) + 1
    starts = _starts(channels, blocks, lambda k, worth, *_: worth >= min_off)
    return bins if len(starts) == len(row) else Bins(bins.shape, bins.index, starts)


def is_sparse(channels: Channels) -> bool:
    """Whether the bins that measure no background would bias the fit.

    A hard signal over a steep background is measured in the bins with few OFF counts, so those are
    also judged on their own, however many counts the others have.
    """
    in_all = _harmless(channels.n_on.sum())
    in_clean_bins = _harmless(channels.n_on[channels.worth < AMPLE_OFF].sum())
    return bool(channels.hidden() > min(in_all, max(in_clean_bins, _SLIGHT_BACKGROUND)))


def _harmless(n_on: float) -> float:
    """Return the background that may stay hidden beside so many ON counts."""
    return float(min(HIDDEN_SHARE * n_on, HIDDEN_SIGMAS * np.sqrt(n_on)))


def grouped_if_sparse(bins: Bins, channels: Channels) -> Bins:
    """Merge neighbours of like alpha, if they are sparse."""
    if not is_sparse(channels):
        return bins
    order, blocks = _in_blocks(channels)
    channels = channels.take(order)
    starts = _starts(channels, blocks, _completeness(channels))
    if len(starts) == len(order):
        return bins
    return Bins(bins.shape, bins.index, starts, order if np.any(np.diff(order) < 0) else None)


def _in_blocks(channels: Channels) -> tuple[Any, Any]:
    """Return the bins in the order of merging, and where each block that groups stay in starts.

    A block holds bins of like alpha, in the order of their places. A bin with ample OFF counts is
    a block of its own, since it would swamp the clean bins of another instrument. So is a line.
    """
    ranked = np.unique(channels.unit)
    lowest = [ranked[0]]
    while (k := np.searchsorted(ranked, LIKE_ALPHA * lowest[-1], side="right")) < len(ranked):
        lowest.append(ranked[k])
    block = np.searchsorted(lowest, channels.unit, side="right")
    bright = _outshining(channels.unit * channels.unseen(channels.moments[1]))
    is_alone = (channels.worth >= AMPLE_OFF) | (channels.n_on >= np.median(channels.n_on) + bright)
    block[is_alone] = len(lowest) + 1 + np.arange(is_alone.sum())
    order = np.lexsort((channels.shape_id, channels.place, block))
    return order, np.flatnonzero(np.diff(block[order])) + 1


def _completeness(channels: Channels) -> IsComplete:
    """Return the rule by which a group of these bins ends."""
    is_alike = (np.diff(channels.place) == 0) & (np.diff(channels.shape_id) == 0)
    is_like_next = [*(is_alike & (channels.shape_id[1:] >= 0)).tolist(), False]
    estimate, variance = map(np.sum, channels.moments)
    enough = np.clip(_worth(estimate, variance) / _MANY_GROUPS, SPARSE_MIN_OFF, channels.enough)
    ample = np.clip(_worth(estimate, variance) / _FEWEST_AMPLE_GROUPS, enough, AMPLE_OFF)
    units = channels.unit.tolist()

    def is_complete(k: int, worth: float, variance: float, n_on: float) -> bool:
        if is_like_next[k]:  # merging loses nothing here
            return bool(worth >= ample)
        return bool(worth >= enough or n_on >= _outshining(units[k] * channels.unseen(variance)))

    return is_complete


def _outshining(background: Any) -> Any:
    """Return the ON counts that dwarf a background, and are more than a chance count or two."""
    return 4 * background + 3


def _worth(estimate: float, variance: float) -> float:
    return abs(estimate) * (estimate / variance) if variance else 0.0


def _starts(channels: Channels, blocks: Any, is_complete: IsComplete) -> Any:
    """Return where each group starts. A short remainder of a block joins the group before it."""
    estimates, variances, counts = (a.tolist() for a in (*channels.moments, channels.n_on))
    starts = []
    for first, stop in pairwise([0, *blocks.tolist(), len(counts)]):
        ends = []
        estimate = variance = n_on = 0.0
        for k in range(first, stop):
            estimate += estimates[k]
            variance += variances[k]
            n_on += counts[k]
            if is_complete(k, _worth(estimate, variance), variance, n_on):
                ends.append(k + 1)
                estimate = variance = n_on = 0.0
        starts += [first, *ends[:-1]]
    return np.array(starts)
