"""The light curve that a source has apart from a period: its flares, steps and drifts.

The events are divided into blocks, as in Bayesian blocks, and each block gets a level and a slope.
A bright period would itself be cut into blocks, so the division can allow for a periodic profile.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

from gammalike.astro.timing.window import Window
from gammalike.numerics.arrays import Array

_CELLS = 400  # of equal counts; a flare that one of them hides is then too faint to matter
# What each piece of a description must add to ln L. A steady source rarely pays for any.
_BLOCK_COST = 4.0
_NARROWNESS_COST = 1.0  # times ln(1 / share of the events), as a narrow block has more places
_SLOPE_COST = 3.0
_HARMONIC_COST = 4.0
_VARIABILITY_COST = 1.5  # once, for any change at all

_STEPS_PER_BLOCK = 24  # that stand for its slope
_GOLDEN = (5**0.5 - 1) / 2  # spaces them unevenly, so that they make no period of their own
_SLOPE_ROUNDS = 6  # of Newton's method
_STEEPEST_STEP = 2.0  # of one round, in ln rate
_ROUNDING = 1e-9  # relative; times that are closer count as one instant
_LEAST_RATE = 0.02  # of a profile, relative to its mean

_FEWEST_CYCLES = 2.5  # that share the events; with fewer, a flare or drift explains as much
_MOST_CYCLES = _CELLS  # above this, a period averages out within most cells
_PHASE_BINS = 24
_ROUNDS = 3  # of fitting the profile and the blocks in turn


class Events:
    """Sorted times, with weights that make each sum as uncertain as a Poisson count."""

    def __init__(self, times: Array, weights: Array) -> None:
        order = np.argsort(times)
        order = order[weights[order] > 0]
        self.times = times[order]
        self.weights = weights[order] * weights.sum() / (weights @ weights)
        self._cumulative = np.r_[0, np.cumsum(self.weights)]
        self.total = float(self._cumulative[-1])

    def counts(self, starts: Array) -> Array:
        """Return the counts from each time to the next. The first and last bins are open."""
        firsts = np.searchsorted(self.times, starts[1:])
        return np.asarray(np.diff(self._cumulative[np.r_[0, firsts, len(self.times)]]))


class Blocks(NamedTuple):
    """A division of the cells: where each block starts, and ln L less the costs.

    A steady source has no blocks.
    """

    firsts: tuple[int, ...] = ()
    score: float = 0.0

    def parameters(self) -> int:
        """Return the number of fitted levels, slopes and edges."""
        return max(3 * len(self.firsts) - 1, 1)


class AperiodicRate:
    """Finds the aperiodic light curve of events that a steady source would give in a window."""

    def __init__(self, events: Events, steady: Window) -> None:
        self.events = events
        self.steady = steady
        self.end = steady.stop[-1]
        self.starts = _cell_starts(events, steady)
        self.counts = events.counts(self.starts)
        pieces = steady.cut(self.starts)
        cell = _holder(self.starts, pieces)
        self.shares = _sums(pieces.shares, cell)
        centres = pieces.centres() / steady.span
        squares = centres**2 + (pieces.length / steady.span) ** 2 / 12
        # The mean time of each cell, and the mean of its square.
        self.places = _sums(pieces.shares * centres, cell) / self.shares
        self.squares = _sums(pieces.shares * squares, cell) / self.shares
        self.plain = self._best_blocks(self.shares)

    def blocks_beside(self, frequency: float) -> tuple[Blocks, float]:
        """Return the blocks that are needed beside a period, and what the period adds to 2 ln L."""
        if not self.plain.firsts or frequency * self.steady.span > _MOST_CYCLES:
            return self.plain, 0.0
        phase_starts = np.arange(self.starts[0], self.end, 1 / (frequency * _PHASE_BINS))
        per_cycle = self.events.counts(phase_starts[::_PHASE_BINS])
        if self.events.total**2 < _FEWEST_CYCLES * (per_cycle @ per_cycle):
            return self.plain, 0.0
        pieces = self.steady.cut(np.r_[self.starts, phase_starts])
        counts = self.events.counts(pieces.start)
        cell = _holder(self.starts, pieces)
        phase = _holder(phase_starts, pieces) % _PHASE_BINS

        best = self.plain
        trend = np.ones(len(cell))
        for _ in range(_ROUNDS):
            profile, harmonics = _profile(counts, trend * pieces.shares, phase)
            exposure = _sums(profile * pieces.shares, cell)
            blocks = self._best_blocks(exposure)
            gain = float(self.counts @ np.log(exposure / self.shares))
            gain -= _HARMONIC_COST * (harmonics - 1)
            if blocks.score + gain > best.score:
                best = Blocks(blocks.firsts, blocks.score + gain)
            if not blocks.firsts:
                break
            block = _holder(self.starts[list(blocks.firsts)], pieces)
            trend = _trend(counts, profile * pieces.shares, pieces.centres(), block)
        return best, 2 * (best.score - self.plain.score)

    def window(self, blocks: Blocks) -> Window:
        """Return the rate, with a level and a slope fitted in each block."""
        if not blocks.firsts:
            return self.steady
        starts = self.starts[list(blocks.firsts)]
        steps = np.arange(_STEPS_PER_BLOCK)
        fractions = (steps + steps**2 * _GOLDEN % 1 * (steps > 0)) / _STEPS_PER_BLOCK
        cuts = starts + np.outer(fractions, np.diff(np.r_[starts, self.end]))
        pieces = self.steady.cut(cuts.ravel())
        counts = self.events.counts(pieces.start)
        block = _holder(starts, pieces)
        return pieces.scaled(_trend(counts, pieces.shares, pieces.centres(), block))

    def unabsorbed(self, blocks: Blocks, pieces: Window, changes: Array) -> Array:
        """Return relative changes of the pieces' rates, less what levels and slopes take up."""
        if not blocks.firsts:
            return changes - pieces.shares @ changes
        block = _holder(self.starts[list(blocks.firsts)], pieces)
        shares = pieces.shares
        offsets = pieces.centres() - _ratios(pieces.centres() * shares, shares, block)
        levels = _ratios(changes * shares, shares, block)
        slopes = _slopes(changes * shares, shares, offsets, block)
        return changes - levels - slopes * offsets

    def _best_blocks(self, exposure: Array) -> Blocks:
        """Return the division of the highest score, by dynamic programming."""
        size = len(exposure)
        lasts, firsts = np.tril_indices(size)
        candidates = self._block_scores(exposure, firsts, lasts)
        scores = np.zeros(size + 1)
        best_firsts = np.zeros(size + 1, int)
        for stop, ending in enumerate(np.split(candidates, np.cumsum(np.arange(1, size))), 1):
            trials = scores[:stop] + ending
            best_firsts[stop] = trials.argmax()
            scores[stop] = trials[best_firsts[stop]]
        chosen = [int(best_firsts[size])]
        while chosen[-1]:
            chosen.append(int(best_firsts[chosen[-1]]))
        total = self.events.total
        steady = Blocks((), total * np.log(total / exposure.sum()) - _BLOCK_COST)
        variable = Blocks(tuple(chosen[::-1]), scores[size] - _VARIABILITY_COST)
        return max(steady, variable, key=lambda blocks: blocks.score)

    def _block_scores(self, exposure: Array, firsts: Any, lasts: Any) -> Array:
        """Return the score of each run of cells as one block."""

        def summed(values: Array) -> Array:
            totals = np.r_[0, np.cumsum(values)]
            return np.asarray(totals[lasts + 1] - totals[firsts])

        tiny = np.finfo(float).eps * len(exposure)  # the rounding error of those sums
        counts = summed(self.counts)
        exposed = np.maximum(summed(exposure), tiny)
        level = scipy.special.xlogy(counts, counts / exposed)
        # A slope adds half the square of its score test.
        centre = summed(exposure * self.places) / exposed
        variance = summed(exposure * self.squares) / exposed - centre**2
        lean = summed(self.counts * self.places) - counts * centre
        slope = lean**2 / (2 * (counts + tiny) * (np.abs(variance) + tiny / exposed))
        slope = np.maximum(slope - _SLOPE_COST, 0)
        share = np.maximum(summed(self.shares), 1 / _CELLS)
        return np.asarray(level + slope - _BLOCK_COST + _NARROWNESS_COST * np.log(share))


def _holder(starts: Array, pieces: Window) -> Any:
    """Return in which of the bins with these starts each piece lies."""
    return np.searchsorted(starts, pieces.start, side="right") - 1


def _cell_starts(events: Events, steady: Window) -> Array:
    """Return where blocks may start: between events, around equal times, and after gaps."""
    times = events.times
    places = np.linspace(0, len(times), min(len(times), _CELLS), endpoint=False).astype(int)[1:]
    between = (times[places - 1] + times[places]) / 2
    gaps = steady.start[1:] - steady.stop[:-1]
    after_gaps = steady.start[1:][np.argsort(-gaps)[:_CELLS]]
    ties = between[between == times[places]]
    inner = np.r_[between, ties + _ROUNDING * steady.span]
    starts = np.unique(np.r_[steady.start[0], inner[steady.holds(inner)], after_gaps])
    has_exposure = np.diff(np.r_[steady.before(starts), 1]) > np.finfo(float).eps * len(starts)
    has_exposure[0] = True
    return np.asarray(starts[has_exposure])


def _trend(counts: Array, exposure: Array, times: Array, block: Any) -> Array:
    """Return the rate at each time, from a Poisson fit of an exponential in each block."""
    offsets = times - _ratios(times * exposure, exposure, block)
    rates = _ratios(counts, exposure, block)
    for _ in range(_SLOPE_ROUNDS):
        expected = rates * exposure
        offsets -= _ratios(offsets * expected, expected, block)
        slopes = _slopes(counts - expected, expected, offsets, block)
        rates *= np.exp(np.clip(slopes * offsets, -_STEEPEST_STEP, _STEEPEST_STEP))
        rates *= _ratios(counts, rates * exposure, block)
    return rates


def _slopes(excess: Array, expected: Array, offsets: Array, block: Any) -> Array:
    """Return the relative slope of an excess in each block, or 0 if that is a single instant."""
    rounding = _ROUNDING * np.abs(offsets).max()
    return _ratios(excess * offsets, expected * (offsets**2 + rounding**2), block)


def _profile(counts: Array, shares: Array, phase: Any) -> tuple[Array, int]:
    """Return the relative rate at each piece's phase, and the number of harmonics that it needs."""
    expected = shares * counts.sum() / shares.sum()
    orders = range(1, _PHASE_BINS // 2)
    angles = 2 * np.pi * np.outer(np.arange(_PHASE_BINS), orders) / _PHASE_BINS
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(_PHASE_BINS, -1)
    design = np.c_[np.ones(_PHASE_BINS), waves]
    errors = np.sqrt(np.bincount(phase, expected, _PHASE_BINS))
    scaled = np.bincount(phase, counts, _PHASE_BINS) / np.where(errors > 0, errors, np.inf)

    def fitted(harmonics: int) -> tuple[float, Array, int]:
        columns = design[:, : 1 + 2 * harmonics]
        profile = columns @ np.linalg.lstsq(columns * errors[:, None], scaled)[0]
        chi2 = np.sum((scaled - profile * errors) ** 2)
        return chi2 + 2 * _HARMONIC_COST * harmonics, profile, harmonics

    _, profile, harmonics = min(map(fitted, orders), key=lambda fit: fit[0])
    return np.maximum(profile, _LEAST_RATE)[phase], harmonics


def _sums(values: Array, group: Any) -> Array:
    return np.asarray(np.bincount(group, values), float)


def _ratios(upper: Array, lower: Array, group: Any) -> Array:
    """Return, for each element, the ratio of two sums over its group, or 0 for an empty one."""
    below = _sums(lower, group)
    return np.asarray((_sums(upper, group) / np.where(below > 0, below, np.inf))[group])
