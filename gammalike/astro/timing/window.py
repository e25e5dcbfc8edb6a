"""When events are expected without a period: a rate that is constant within each interval."""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.inputs import checks
from gammalike.inputs.checks import STANDARD
from gammalike.numerics.arrays import Array
from gammalike.numerics.fourier import fourier_sums

_NO_TURN = 1e-6  # cycles in all; the transform would be lost to rounding


class Window:
    """Sorted intervals that do not overlap, each with its share of the events."""

    def __init__(self, start: Array, stop: Array, rates: Array) -> None:
        self.start = start
        self.stop = stop
        self.length = stop - start
        self.density = rates / (rates @ self.length)
        self.shares = self.density * self.length
        self.span = float(stop[-1] - start[0])
        self.middle = float(start[0] + stop[-1]) / 2

    @classmethod
    def read(cls, gti: Any, acceptance: Any) -> Window:
        """Return the window of a steady source, from the user's arguments."""
        ends = np.atleast_2d(checks.array(gti, "gti", unit="s"))
        checks.intervals(ends, "gti")
        rates = checks.array(acceptance, "acceptance", checks.POSITIVE, STANDARD)
        order = np.argsort(ends[:, 0])
        start, stop = ends[order].T
        rates = checks.to_shape(rates, "acceptance", order.shape)[order]
        if np.any(start[1:] < stop[:-1]):
            raise ValueError("gti has intervals that overlap")
        return cls(start, stop, rates)

    def holds(self, times: Array) -> Any:
        """Return whether each time lies in an interval."""
        latest = self._latest(times)
        return (times >= self.start[0]) & (times <= self.stop[latest])

    def centred(self) -> Window:
        """Return this window in times from its middle."""
        return Window(self.start - self.middle, self.stop - self.middle, self.density)

    def cut(self, times: Array) -> Window:
        """Return the same rate, with the intervals also broken at the given times."""
        edges = np.unique(np.r_[self.start, self.stop, times[self.holds(times)]])
        latest = self._latest(edges[:-1])
        is_good = edges[:-1] < self.stop[latest]
        return Window(edges[:-1][is_good], edges[1:][is_good], self.density[latest[is_good]])

    def scaled(self, factors: Array) -> Window:
        """Return this window with each interval's rate multiplied."""
        return Window(self.start, self.stop, self.density * factors)

    def before(self, times: Array) -> Array:
        """Return the share of the events that come before each time."""
        latest = self._latest(times)
        passed = np.clip(times - self.start[latest], 0, self.length[latest])
        earlier = np.cumsum(self.shares) - self.shares
        return np.asarray(earlier[latest] + self.density[latest] * passed)

    def centres(self) -> Array:
        """Return the middle of each interval."""
        return np.asarray(self.start + self.length / 2)

    def waves(self, frequencies: Array) -> Any:
        """Return the mean of exp(2 pi i f t) in each interval, with one column per frequency."""
        damping = np.sinc(np.outer(self.length, frequencies))
        return damping * np.exp(2j * np.pi * np.outer(self.centres(), frequencies))

    def crowding(self) -> float:
        """Return the integral of the squared density: one over the time that the events fill."""
        return float(self.density @ self.shares)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return the times of events."""
        chosen = np.repeat(np.arange(len(self.shares)), rng.multinomial(size, self.shares))
        return np.asarray(self.start[chosen] + self.length[chosen] * rng.random(size))

    def spread(self) -> float:
        """Return the standard deviation of the times."""
        offsets = self.centres() - self.shares @ self.centres()
        return float(np.sqrt(self.shares @ (offsets**2 + self.length**2 / 12)))

    def transform(self, frequencies: Array) -> Any:
        """Return the mean of exp(2 pi i f t)."""
        ends = np.r_[self.stop, self.start]
        sums = fourier_sums(ends, np.r_[self.density, -self.density], frequencies)
        is_steady = np.abs(frequencies) * self.span < _NO_TURN
        return np.divide(sums, 2j * np.pi * frequencies, out=np.ones_like(sums), where=~is_steady)

    def _latest(self, times: Array) -> Any:
        """Return the last interval to start by each time, or the first."""
        return np.maximum(np.searchsorted(self.start, times, side="right") - 1, 0)
