"""A flux as a density of events in measured energy, between ``low`` and ``high``."""

from typing import Any

import numpy as np
import scipy

from gammalike.instrument.bins import Bins
from gammalike.instrument.folding import Source
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Args, Array

_STEEPEST = 4  # e-folds across a bin, at which its slope levels off
_EMPTY = 1e-12  # of the fullest bin; this is added to all, so that each has a logarithm


class Exposed:
    """The signal without migration: the flux times the exposure."""

    def __init__(self, source: Source, response: Response, low: float, high: float) -> None:
        self._response = response
        self._flux = source.flux
        edges = np.unique(response.edges.clip(low, high))
        inside = Response(edges, self._exposure((edges[1:] + edges[:-1]) / 2))
        self.binned = source.signal(inside, Bins((len(edges) - 1,)))

    def density(self, x: Array, args: Args) -> Array:
        """Return the events per unit of energy."""
        return self._exposure(x) * self._flux(x, args)

    def integral(self, args: Args) -> Any:
        """Return the number of events."""
        return _total(self.binned.counts(args))

    def _exposure(self, x: Array) -> Array:
        return np.asarray(self._response.exposure[_bin(self._response.edges, x)])


class Migrated:
    """The signal with migration: in each bin a power law that holds the folded counts."""

    def __init__(self, source: Source, response: Response, low: float, high: float) -> None:
        if response.edges[0] <= 0:
            raise ValueError("with a migration matrix, the response's edges must be positive")
        self._logs = np.log(response.edges)
        self._widths = np.diff(self._logs)
        self._reach = ((np.log([[low], [high]]) - self._logs[:-1]) / self._widths).clip(0, 1)
        self.binned = source.signal(response, Bins(self._widths.shape))

    def density(self, x: Array, args: Args) -> Array:
        """Return the events per unit of energy."""
        counts = self.binned.counts(args)
        slopes = self._slopes(counts)
        at_start = counts / self._widths / scipy.special.exprel(slopes)
        logs = np.log(x)
        j = _bin(self._logs, logs)
        across = (logs - self._logs[j]) / self._widths[j]
        return np.asarray(at_start[..., j] * np.exp(slopes[..., j] * across) / x)

    def integral(self, args: Args) -> Any:
        """Return the number of events."""
        exprel = scipy.special.exprel
        counts = self.binned.counts(args)
        slopes = self._slopes(counts)
        below, above = (reach * exprel(slopes * reach) / exprel(slopes) for reach in self._reach)
        return _total(counts * (above - below))

    def _slopes(self, counts: Array) -> Array:
        """Return the logarithm's change across each bin, which levels off beside an empty one."""
        if len(self._widths) < 2:
            return 0 * counts
        sizes = np.abs(counts)
        least = _EMPTY * sizes.max(axis=-1, keepdims=True) + 1e-300
        heights = np.log((sizes + least) / self._widths)
        change = np.gradient(heights, self._logs[:-1] + self._widths / 2, axis=-1) * self._widths
        return np.asarray(change / (1 + (change / _STEEPEST) ** 4) ** 0.25)


def _bin(edges: Array, x: Array) -> Any:
    return np.searchsorted(edges[1:-1], x, side="right")


def _total(counts: Array) -> Any:
    """Return the sum over the bins, which is a column for rows of parameters."""
    return counts.sum(axis=-1, keepdims=True) if counts.ndim > 1 else float(counts.sum())
