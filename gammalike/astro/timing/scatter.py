"""How much of a peak's power is left if the source also flickers.

Changes that are each too small for a block of their own still add power. So the counts in time bins
may scatter by s >= 1 times their Poisson variance, and s is fitted with and without the period.
With a chi-square R over n bins, -2 ln L is then the least value of R / s + n ln s.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gammalike.astro.timing.aperiodic import AperiodicRate, Blocks
from gammalike.numerics.arrays import Array

_FEWEST_HARMONICS = 2  # with four bins per cycle, these two describe a pulse of any shape
_MOST_VALUES = 2**20  # bins times harmonics; so many cycles leave flicker no room to matter
_FLOOR = 0.1  # of the mean variance, added to each bin's so that a sliver cannot dominate
_FREE_CYCLES = 2  # so few are as well explained by flicker as by a period
_COST_PER_CYCLE = 4.0  # in -2 ln L, of flicker that repeats and leaves no other trace
_LONG_TRAIN = 10  # cycles, beyond which that cost grows as their square: chance does not keep time
_DOUBT = 3.0  # in -2 ln L, which a steady source's scatter passes once in 25 times
_GAP_RATIO = 3  # between the gaps that separate runs, nights, seasons and so on
_SAME_PHASE = 1e-6  # singular values below this share of the largest tell nothing


class Misfit(NamedTuple):
    """The chi-square of bins about the aperiodic light curve, and what a period explains of it."""

    chi2: float
    explained: float
    dof: float
    parameters: int
    doubt: float  # what s > 1 must gain in -2 ln L before it is believed

    def scatter(self) -> float:
        """Return the best s once the period is fitted."""
        spare = self.dof - self.parameters
        left = self.chi2 - self.explained
        return max(left / spare, 1.0) if spare >= 1 and self.relief(left) > 0 else 1.0

    def relief(self, chi2: float) -> float:
        """Return by how much the best s lowers -2 ln L."""
        ratio = max(chi2 / self.dof, 1.0)
        return max(float(self.dof * (ratio - 1 - np.log(ratio))) - self.doubt, 0.0)

    def lost(self) -> float:
        """Return how much of what the period explains is no longer evidence for it."""
        return self.relief(self.chi2) - self.relief(self.chi2 - self.explained)


class Scatter:
    """Events about the aperiodic light curve that some blocks give."""

    def __init__(self, aperiodic: AperiodicRate, blocks: Blocks) -> None:
        self.aperiodic = aperiodic
        self.blocks = blocks
        self.events = aperiodic.events
        self.rate = aperiodic.window(blocks)
        self.is_steady = not blocks.firsts

    def power_left(self, z2: float, frequency: float, harmonics: int) -> float:
        """Return a peak's power beside flicker, within a cycle or between observations."""
        left = z2 * self._share_left(frequency, max(harmonics, _FEWEST_HARMONICS))
        for starts in self._observations():
            left = min(left, z2 - self._misfit(starts, frequency, harmonics).lost())
        return max(left, 0.0)

    def _share_left(self, frequency: float, harmonics: int) -> float:
        """Return the share of the power that stands out from the scatter of parts of a cycle."""
        bins_per_cycle = 2 * harmonics
        width = 1 / (bins_per_cycle * frequency)
        origin = self.rate.start[0]
        firsts = np.floor((self.rate.start - origin) / width)
        lengths = np.floor((self.rate.stop - origin) / width) - firsts + 1
        if lengths.sum() * harmonics > _MOST_VALUES:
            return 1.0
        offsets = np.repeat(firsts - np.cumsum(lengths) + lengths, lengths.astype(int))
        observed = np.unique(offsets + np.arange(len(offsets)))
        misfit = self._misfit(origin + width * observed, frequency, harmonics)

        # If the period leaves no excess scatter, flicker is an added assumption and has its cost.
        spare_cycles = max(misfit.dof / bins_per_cycle - _FREE_CYCLES, 0)
        evidence = misfit.relief(misfit.chi2 - misfit.explained)
        cost = _COST_PER_CYCLE * spare_cycles * np.exp(-evidence / 2)
        cost *= max(spare_cycles / _LONG_TRAIN, 1)
        cost /= max(len(self.blocks.firsts), 1)  # the less, the more the source varies anyway
        lost = max(misfit.lost() - cost, 0.0)
        return float(min(1 - lost / max(misfit.explained, 1.0), 1 / misfit.scatter()))

    def _observations(self) -> Iterator[Array]:
        """Yield the starts of the observations, for each length of gap that may separate them."""
        gaps = self.rate.start[1:] - self.rate.stop[:-1]
        after_gaps = self.rate.start[1:][gaps > 0]
        classes = np.floor(np.log(gaps[gaps > 0]) / np.log(_GAP_RATIO))
        for shortest in np.unique(classes):
            yield np.r_[self.rate.start[0], after_gaps[classes >= shortest]]

    def _misfit(self, starts: Array, frequency: float, harmonics: int) -> Misfit:
        """Fit the harmonics to the counts in bins, by least squares."""
        pieces = self.rate.cut(starts)
        bins = np.searchsorted(starts, pieces.start, side="right")
        firsts = np.flatnonzero(np.diff(bins, prepend=-1))

        in_pieces = self.events.total * pieces.shares
        expected = np.add.reduceat(in_pieces, firsts)
        errors = np.sqrt((expected + _FLOOR * expected.mean()) / (1 + _FLOOR))
        residuals = (self.events.counts(pieces.start[firsts]) - expected) / errors

        waves = pieces.waves(frequency * np.arange(1.0, harmonics + 1))
        changes = [
            self.aperiodic.unabsorbed(self.blocks, pieces, part)
            for part in (*waves.real.T, *waves.imag.T)
        ]
        modulation = np.add.reduceat((in_pieces * changes).T, firsts)
        design = np.c_[expected, modulation] / errors[:, None]
        amplitudes, _, rank, _ = np.linalg.lstsq(design, residuals, rcond=_SAME_PHASE)
        fitted = design @ amplitudes
        return Misfit(
            chi2=float(residuals @ residuals),
            explained=float(fitted @ fitted),
            dof=max(np.sum(expected / errors**2) - self.blocks.parameters(), 1.0),
            parameters=int(rank) - 1,
            doubt=_DOUBT if self.is_steady else 0.0,
        )
