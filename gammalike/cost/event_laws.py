"""Laws of single events, and of counts whose total is fixed or is stated by the model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gammalike.laws import POISSON, Arrays, FittedLaw, Poisson
from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY, poisson_deviance
from gammalike.stats.moments import Moments

_TOTAL_WEIGHT = 0.03  # adds 0.1 % to the information on the number of events


class Coupled(Poisson):
    """A variant of the Poisson law in which the bins cannot be taken a block at a time."""

    def total(self, data: Arrays, prediction: Arrays) -> float:
        """Return the summed statistic."""
        return float(self.statistic(data, prediction).sum())

    def quick_total(self, data: Arrays) -> Callable[[Arrays], float]:
        """Return `total` for these data."""
        return partial(self.total, data)

    @property
    def family(self) -> Poisson:
        """Each part of the data is drawn as plain counts."""
        return POISSON


@dataclass(frozen=True, eq=False)
class Multinomial(Coupled):
    """Counts ``(n,)`` with means ``(mu,)``, in rows of equal length with fixed ``totals``.

    The statistic adds up to 2 sum(n ln(n / mu)), also if the means miss their total.
    """

    totals: Array
    counts_events = False

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return CSTAT, with its terms 2 (mu - n) taken out evenly."""
        (counts,), (mean,) = data, prediction
        surplus = np.mean(mean, axis=-1, keepdims=True) - np.mean(counts, axis=-1, keepdims=True)
        return np.asarray(poisson_deviance(counts, mean) - 2 * surplus)

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight."""
        (slope,), weights = super().derivatives(data, prediction)
        return (slope - 2,), weights

    def means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the means, scaled to the totals."""
        return (self.normalised(prediction[0]),)

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Share each total among its bins."""
        counts = rng.multinomial(self.totals.round().astype(int), self._shares(mean))
        return counts.reshape(mean.shape).astype(float)

    def moments(self, data: Arrays, prediction: Arrays) -> Moments:
        """Return the moments of Poisson counts, which are compared at a fixed total."""
        return POISSON.moments(data, self.means(data, prediction))

    @property
    def family(self) -> Poisson:
        """The law itself, so that tilted means keep their totals."""
        return self

    def from_natural(self, natural: Array) -> Array:
        """Invert `natural`, up to the constant that the totals fix."""
        return self.normalised(np.exp(natural - natural.max(axis=-1, keepdims=True)))

    def normalised(self, mean: Array) -> Array:
        """Scale each row to its total."""
        return np.reshape(self._shares(mean) * self.totals[:, None], mean.shape)

    def _shares(self, mean: Array) -> Array:
        rows = mean.reshape(*mean.shape[:-1], len(self.totals), -1)
        return np.asarray(rows / rows.sum(axis=-1, keepdims=True))


class Leaky(Coupled):
    """Poisson counts, and in the last bin what a model expects but places outside its domain.

    No event is ever seen there, so that bin adds twice its mean, which may have either sign.
    """

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return CSTAT."""
        values = poisson_deviance(data[0], _with_last(prediction[0], 1.0))
        values[..., -1] = 2 * prediction[0][..., -1]
        return values

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight, which in the last bin are those of an infinite mean."""
        return super().derivatives(data, (_with_last(prediction[0], np.inf),))

    def means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the means of what can be seen."""
        return (_with_last(prediction[0], 0.0),)


def _with_last(values: Array, last: float) -> Array:
    values = np.array(values)
    values[..., -1] = last
    return values


class EventLaw(FittedLaw):
    """How often each event occurs ``(w,)``, given the densities there ``(rho,)``.

    The last bin holds the number of events and its expectation. A place with w = 0 only forbids a
    negative density. The outer product of the scores stands for the Fisher information, as in the
    method of Berndt, Hall, Hall and Hausman.
    """

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return -2 w ln(rho), and in the last bin twice the expectation."""
        (repeats,), (density,) = data, prediction
        values: Array = np.log(density + TINY * (repeats == 0))
        values *= -2 * repeats
        values[..., -1] = np.where(density[..., -1] < 0, np.inf, 2 * density[..., -1])
        return values

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight."""
        (repeats,), (density,) = data, prediction
        inverse = 1 / (density + TINY)
        return self._with_total(repeats, -2 * repeats * inverse, np.sqrt(np.abs(repeats)) * inverse)

    def size(self, values: Array) -> Array:
        """Return the number of events."""
        return np.asarray(np.abs(values[..., -1]))

    def _with_total(self, repeats: Array, slope: Array, weight: Array) -> tuple[Arrays, Arrays]:
        slope[..., -1] = 2
        # The total adds no curvature. A little is left, to show a component that misses all events.
        weight[..., -1] = _TOTAL_WEIGHT / np.sqrt(repeats[..., -1] + 1)
        return (slope,), (weight,)


class LogEventLaw(EventLaw):
    """The same for a model that gives the logarithm of its density."""

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return -2 w ln(rho), and in the last bin twice the expectation."""
        values: Array = -2 * data[0] * prediction[0]
        values[..., -1] = 2 * prediction[0][..., -1]
        return values

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight."""
        repeats = data[0] + 0 * prediction[0]
        return self._with_total(repeats, -2 * repeats, np.sqrt(repeats))


EVENTS = EventLaw()
LOG_EVENTS = LogEventLaw()
