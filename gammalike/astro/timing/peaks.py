"""The best peak of a periodogram, once the source's aperiodic changes are allowed for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gammalike.astro.timing.aperiodic import AperiodicRate, Blocks, Events
from gammalike.astro.timing.noise import Noise
from gammalike.astro.timing.periodogram import Periodogram, harmonic_sums
from gammalike.astro.timing.scatter import Scatter
from gammalike.astro.timing.window import Window
from gammalike.numerics.arrays import Array

_BANDS_PER_OCTAVE = 2  # each offers its highest peak, so that strong flicker hides no other
_MOST_KEPT = 0.7  # of the blocks, beside a period; chance alone lets it replace a few
_MANY_CYCLES = 4  # from here on, the scatter between cycles is well measured
_BRIGHT = 20  # in Z^2; a fainter period is not taken for flares
_EMPTY_FRAMES = 1e-4  # events per frame, below which even a flare leaves most frames empty
_RED_MARGIN = 2  # a falling spectrum is at most this many times its mean up to twice the frequency


class Peak(NamedTuple):
    """A place on the grid, its power against flicker, and the light curve that goes with it."""

    place: int
    power_left: float
    blocks: Blocks


class Search:
    """Events at a grid of frequencies.

    Times count from the middle of the window, and are rounded to ``step``.
    """

    def __init__(
        self, times: Array, weights: Array, steady: Window, grid: Array, harmonics: int, step: float
    ) -> None:
        self.times = times
        self.weights = weights
        self.grid = grid
        self.harmonics = harmonics
        self.rate = AperiodicRate(Events(_unrounded(times, step, steady), weights), steady)
        self.sums = harmonic_sums(times, weights, grid, harmonics)
        self._latest: tuple[tuple[int, ...], Periodogram] | None = None

    def periodogram(self, blocks: Blocks) -> Periodogram:
        """Return the periodogram about a light curve. Only the latest is kept, as it is large."""
        key = blocks.firsts
        if self._latest is None or self._latest[0] != key:
            self._latest = None
            self._latest = key, self._periodogram(blocks, self.grid)
        return self._latest[1]

    def _periodogram(self, blocks: Blocks, frequencies: Array) -> Periodogram:
        window = self.rate.window(blocks)
        is_fitted = bool(blocks.firsts)
        return Periodogram(window, frequencies, self.harmonics, self.weights, is_fitted=is_fitted)

    def power(self, blocks: Blocks) -> Array:
        """Return Z^2 at each frequency, about a light curve."""
        return self.periodogram(blocks).power(self.sums, self.weights)

    def power_of_every(self, multiple: int, peak: Peak) -> float:
        """Return a peak's Z^2 from those harmonics alone whose order is a multiple of a number."""
        near = [peak.place]
        sums = self.sums[multiple - 1 :: multiple, near]
        window, is_fitted = self.rate.window(peak.blocks), bool(peak.blocks.firsts)
        frequencies = multiple * self.grid[near]
        periodogram = Periodogram(window, frequencies, len(sums), self.weights, is_fitted=is_fitted)
        return float(periodogram.power(sums, self.weights)[0])

    def best_peak(self) -> Peak:
        """Return the peak with the most power left.

        Flares hide a faint period unless they are fitted, and a bright one is fitted as flares.
        So the peaks about both the steady and the fitted light curve are tried.
        """
        heights: dict[int, float] = {}
        for blocks in (Blocks(), self.rate.plain):
            power = self.power(blocks)
            for place in self._highest_in_each_band(power):
                heights[place] = max(power[place], heights.get(place, 0.0))
        first, *others = sorted(heights, key=heights.__getitem__, reverse=True)
        best = self._judged(first)
        for place in others:
            if heights[place] > best.power_left:
                best = max(best, self._judged(place), key=lambda peak: peak.power_left)
        return best

    def _highest_in_each_band(self, power: Array) -> Iterator[int]:
        bands = np.floor(_BANDS_PER_OCTAVE * np.log2(self.grid))
        firsts = np.flatnonzero(np.diff(bands, prepend=-np.inf))
        for first, part in zip(firsts, np.split(power, firsts[1:]), strict=True):
            yield int(first + part.argmax())

    def _judged(self, place: int) -> Peak:
        """Return a peak with the light curve that leaves it most power."""
        frequency = self.grid[place]
        plain = self.rate.plain
        peaks = [Peak(place, self._power_left(place, plain), plain)]
        blocks, gain = self.rate.blocks_beside(frequency)
        if len(blocks.firsts) < _MOST_KEPT * len(plain.firsts):
            # The period was chosen to stand in for blocks, so it counts only for what it gains.
            peaks.append(Peak(place, min(self._power_left(place, blocks), gain), blocks))
        if plain.firsts and frequency * self.rate.steady.span >= _MANY_CYCLES:
            # Pulses too bright and sharp for the profile are set against all other variability.
            left = self._power_left(place, Blocks()) / _RED_MARGIN
            if left > _BRIGHT:
                peaks.append(Peak(place, left, Blocks()))
        return max(peaks, key=lambda peak: peak.power_left)

    def _power_left(self, place: int, blocks: Blocks) -> float:
        periodogram = self._periodogram(blocks, self.grid[[place]])
        z2 = float(periodogram.power(self.sums[:, [place]], self.weights)[0])
        noise = Noise(self.times, self.weights, periodogram.window, bool(blocks.firsts))
        judges = noise, Scatter(self.rate, blocks)
        return min(judge.power_left(z2, self.grid[place], self.harmonics) for judge in judges)


def _unrounded(times: Array, step: float, steady: Window) -> Array:
    """Spread events evenly over their frames, or else each frame would pass for a flare."""
    if len(times) * step < _EMPTY_FRAMES * steady.length.sum():
        return times
    ranks = np.argsort(np.argsort(times))  # so that the order of the list does not matter
    offsets = np.random.default_rng(0).random(len(times))[ranks]
    # A time may stand for the start of its frame, the middle or the end.
    trials = (times + step * (offsets - place) for place in (0.5, 0, 1))
    spread = max(trials, key=lambda trial: steady.holds(trial).sum())
    return np.where(steady.holds(spread), spread, times)
