"""Probability laws of binned data: the statistic, its derivatives and a sampler.

Data and predictions are tuples of arrays. Bins run along the last axis, and toys along any before.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from gammalike.numerics.arrays import BLOCK, Args, Array
from gammalike.stats import kernels
from gammalike.stats.moments import Moments, moments_by_rules, normal_rule
from gammalike.stats.poisson_rule import poisson_rule
from gammalike.stats.poisson_total import poisson_total

Arrays: TypeAlias = tuple[Any, ...]

_NO_COUNTS = 1e-9  # expected counts that are 0 but for rounding
_LEAST_TOTAL_VARIANCE = 0.01  # of all bins together: no error is taken to be below 0.1 counts


class Law(ABC):
    """How data scatter about a prediction.

    A new law needs `statistic`, `derivatives` and `sample`. The rest has cautious defaults.

    Attributes
    ----------
    counts_events : bool
        Whether the data are Poisson counts: the first part, and any other without a `family_of`.
    counts_off : bool
        Whether the second part counts the background alone.
    follows_chi2 : bool
        Whether each bin's statistic follows the chi-square distribution exactly.
    profiles_nuisance : bool
        Whether the statistic fits a nuisance in each bin. A likelihood ratio is then not linear in
        the data, which importance sampling must allow for.
    """

    counts_events: ClassVar[bool] = False
    counts_off: ClassVar[bool] = False
    follows_chi2: ClassVar[bool] = False
    profiles_nuisance: ClassVar[bool] = False

    @abstractmethod
    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return -2 ln L of each bin, from the saturated model."""

    @abstractmethod
    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return a slope and a weight for each part of the prediction.

        A small change ``d`` of the parts moves a bin's statistic by ``sum(slope * d)``, and on
        average by ``sum(weight * d) ** 2``.
        """

    def means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the data that this prediction would fit best: the Asimov data."""
        return prediction

    def toy_means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the means about which toys are drawn."""
        return self.means(data, prediction)

    @abstractmethod
    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw one part of the data about its means."""

    def draw(self, means: Arrays, rng: np.random.Generator) -> Arrays:
        """Draw all parts of the data: each with `sample`, unless they scatter in different ways."""
        return tuple(self.sample(mean, rng) for mean in means)

    def rarity(self, data: Arrays, prediction: Arrays) -> Array:
        """Return how far each bin is from a chi-square, as one over its expected counts.

        That is 0 where the law is exact, and infinite where nothing is known.
        """
        return np.full(np.shape(data[0]), 0.0 if self.follows_chi2 else np.inf)

    def residual_variance(self, data: Arrays, prediction: Arrays) -> Arrays:
        """For counts, return the variance of each bin's excess, and the relative one of that.

        :meta private:
        """
        return self.means(data, prediction)[0], 0.0

    def moments(self, data: Arrays, prediction: Arrays) -> Moments:
        """Return the moments of the statistic: unless it counts events, those of chi-square."""
        values = self.statistic(data, prediction)
        if self.counts_events:
            means = self.means(data, prediction)
            rules = [(self.family_of(k) or POISSON).rule(mean) for k, mean in enumerate(means)]
            return moments_by_rules(
                lambda d: self.statistic(d, prediction), values, means[0], rules
            )
        excess = np.sum(values - 1, axis=-1)
        variance = np.full_like(excess, 2 * values.shape[-1])
        none = np.zeros_like(excess)
        return Moments(excess, variance, covariance=none, counts=none)

    @property
    def family(self) -> Poisson | Gaussian | None:
        """The exponential family of the data, if importance sampling knows it."""
        return None

    def family_of(self, part: int) -> Poisson | Gaussian | None:
        """Return the family of one part of the data, which is `family` unless the parts differ."""
        return self.family

    def size(self, values: Array) -> Array:
        """Return the size of data or of a prediction, by which amplitudes are first guessed.

        :meta private:
        """
        return np.asarray(np.abs(values).sum(axis=-1))

    def total(self, data: Arrays, prediction: Arrays) -> float:
        """Return the statistic of one data set, summed in blocks that fit the cache."""
        size = len(data[0])
        if size <= BLOCK:
            return float(np.add.reduce(self.statistic(data, prediction)))
        blocks = (slice(start, start + BLOCK) for start in range(0, size, BLOCK))
        return sum(
            self.total(tuple(a[block] for a in data), tuple(a[block] for a in prediction))
            for block in blocks
        )

    def quick_total(self, data: Arrays) -> Callable[[Arrays], float]:
        """Return `total` for these data, as a function that may trade its last digits for speed."""
        return partial(self.total, data)


class FittedLaw(Law):
    """A statistic in the form of a law, which is good for fitting but draws no toys.

    :meta private:
    """

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Refuse."""
        raise TypeError(f"{type(self).__name__} draws no toys")


def _count_weight(variance: Array) -> Array:
    """Return one over the error. It is capped, or empty bins would pin a signal at 0."""
    least = _LEAST_TOTAL_VARIANCE / variance.shape[-1]
    return np.asarray(1 / np.sqrt(np.maximum(variance, least)))


class Poisson(Law):
    """Counts ``(n,)`` with means ``(mu,)``."""

    counts_events = True
    # Importance sampling lowers a mean by e^-5 at most, or it would hardly ever draw a count.
    least_tilt = -5.0
    rule = staticmethod(poisson_rule)

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return CSTAT."""
        return kernels.poisson_deviance(data[0], prediction[0])

    def quick_total(self, data: Arrays) -> Callable[[Arrays], float]:
        """Return CSTAT from two dot products, without an array for each bin's statistic."""
        return poisson_total(data[0])

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight."""
        mean = np.maximum(prediction[0], kernels.TINY)
        return (2 - 2 * data[0] / mean,), (_count_weight(mean),)

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw counts."""
        return rng.poisson(mean).astype(float)

    def rarity(self, data: Arrays, prediction: Arrays) -> Array:
        """Return one over the expected counts."""
        return np.asarray(1 / prediction[0])

    @property
    def family(self) -> Poisson:
        """The law itself."""
        return self

    def natural(self, mean: Array) -> Array:
        """Return the coefficient of the data in ln L."""
        return np.log(np.maximum(mean, kernels.TINY))

    def from_natural(self, natural: Array) -> Array:
        """Invert `natural`."""
        return np.exp(natural)


class Gaussian(Law):
    """Values ``(y,)`` with means ``(mu,)``, both in units of the standard deviation."""

    follows_chi2 = True
    least_tilt = -np.inf
    rule = staticmethod(normal_rule)

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return the squared residual."""
        return np.asarray(np.square(data[0] - prediction[0]))

    def total(self, data: Arrays, prediction: Arrays) -> float:
        """Return the sum of the squares."""
        residuals = data[0] - prediction[0]
        return float(residuals.dot(residuals))

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight."""
        return (2 * (prediction[0] - data[0]),), (1.0,)

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw values."""
        return rng.normal(mean)

    @property
    def family(self) -> Gaussian:
        """The law itself."""
        return self

    def natural(self, mean: Array) -> Array:
        """Return the coefficient of the data in ln L, which is the mean."""
        return mean

    from_natural = natural


@dataclass(frozen=True, eq=False)
class SplitGaussian(Law):
    """As `Gaussian`, but with errors wider by ``ratio`` where the mean is above the value."""

    ratio: Array

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return the squared residual."""
        return np.asarray(np.square((data[0] - prediction[0]) * self._weight(data, prediction)))

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight."""
        weight = self._weight(data, prediction)
        return (2 * (prediction[0] - data[0]) * weight**2,), (weight,)

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw from the split normal density, of which the statistic is the likelihood."""
        below = rng.random(mean.shape) * (1 + self.ratio) < self.ratio
        distance = np.abs(rng.standard_normal(mean.shape))
        return np.asarray(mean + distance * np.where(below, -self.ratio, 1.0))

    def total(self, data: Arrays, prediction: Arrays) -> float:
        """Return the summed statistic, in one block because ``ratio`` is per bin."""
        return float(self.statistic(data, prediction).sum())

    def _weight(self, data: Arrays, prediction: Arrays) -> Array:
        return np.where(prediction[0] > data[0], 1 / self.ratio, 1.0)


@dataclass(frozen=True)
class Successes(Law):
    """Binomial successes ``(passed,)`` out of ``trials``, with means ``(trials * p,)``."""

    trials: float

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return the binomial deviance."""
        p = prediction[0] / self.trials
        deviance = kernels.binomial_deviance(data[0], self.trials, p)
        return np.where((p >= 0) & (p <= 1), deviance, np.inf)

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slope and weight, from those of the successes and the failures."""
        failures = (self.trials - data[0],)
        expected_failures = (self.trials - prediction[0],)
        (pass_slope,), (pass_weight,) = POISSON.derivatives(data, prediction)
        (fail_slope,), (fail_weight,) = POISSON.derivatives(failures, expected_failures)
        return (pass_slope - fail_slope,), (np.hypot(pass_weight, fail_weight),)

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw successes."""
        return np.asarray(rng.binomial(round(self.trials), mean / self.trials), dtype=float)

    def rarity(self, data: Arrays, prediction: Arrays) -> Array:
        """Return one over the expected successes."""
        return np.asarray(1 / prediction[0])


def profiled_variance(mean: Array, measured: Array, growth: Any) -> Arrays:
    """Return the variance V of counts less a measured background, and Var(V) / V^2 as fitted.

    The measurement has the variance ``measured``, which grows by ``growth`` per background count.
    The fitted background has the variance ``mean * measured / V``.
    """
    variance = mean + measured
    inverse = 1 / (variance + kernels.TINY)
    return variance, (1 + growth) ** 2 * (mean * inverse) * (measured * inverse) * inverse


class ProfiledBackground(Law):
    """Counts ``(n_on, n_off)`` given ``(alpha, signal)``, with each bin's background profiled."""

    counts_events = True
    counts_off = True
    profiles_nuisance = True

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return WSTAT."""
        return kernels.onoff_deviance(*data, *prediction)

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slopes and weights; the profiled background is stationary, so it adds none."""
        mu_on, mu_off = self.means(data, prediction)
        n_on, n_off = data
        alpha, signal = prediction
        slope = kernels.onoff_slope(n_on, n_off, alpha, signal, mu_on, mu_off)
        weight = _count_weight(mu_on + alpha**2 * mu_off)
        return (slope * mu_off, slope), (weight * mu_off, weight)

    def means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the ON and OFF means."""
        return kernels.onoff_means(*data, *prediction)

    def toy_means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the ON and OFF means, with some background in bins that happened to be empty.

        Each run of empty bins shares up to one count of the filled bin next to it, which keeps
        the total. With no background at all, the bins share half a count.
        """
        alpha, signal = prediction
        mu_on, mu_off = self.means(data, prediction)
        filled = np.flatnonzero(mu_off > _NO_COUNTS)
        if filled.size:
            donor = np.minimum(np.searchsorted(filled, np.arange(mu_off.size)), filled.size - 1)
            given = np.minimum(mu_off[filled], 1.0)
            change = (given / np.bincount(donor))[donor]
            change[filled] -= given
        else:
            change = np.full(mu_off.size, 0.5 / mu_off.size)
        return np.maximum(mu_on + alpha * change, np.maximum(signal, 0)), mu_off + change

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw counts."""
        return POISSON.sample(mean, rng)

    def rarity(self, data: Arrays, prediction: Arrays) -> Array:
        """Return 1 / mu_on + s^2 / mu_off, where OFF has the share s of the excess's variance."""
        alpha, _ = prediction
        mu_on, mu_off = self.means(data, prediction)
        off_variance = alpha**2 * mu_off
        share = off_variance / (mu_on + off_variance)
        return np.asarray(1 / mu_on + share**2 / (mu_off + _NO_COUNTS))

    def residual_variance(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return mu_on + alpha^2 mu_off, and its relative variance."""
        alpha, _ = prediction
        mu_on, mu_off = self.means(data, prediction)
        return profiled_variance(mu_on, alpha**2 * mu_off, alpha)

    @property
    def family(self) -> Poisson:
        """ON and OFF counts are both Poisson."""
        return POISSON


POISSON = Poisson()
GAUSSIAN = Gaussian()
PROFILED_BACKGROUND = ProfiledBackground()


@dataclass(frozen=True, eq=False)
class Term:
    """Data, a prediction and a law: the form in which binned costs are fitted and simulated.

    Attributes
    ----------
    law : Law
        How the data scatter.
    data : tuple of arrays
        Each has one element per bin.
    predict : callable
        From the parameter values, in order, to the law's prediction.
    """

    law: Law
    data: Arrays
    predict: Callable[[Args], Arrays]

    def __call__(self, args: Args) -> float:
        """Return -2 ln L."""
        return self._total(self.predict.__call__(args))  # type: ignore[operator]  # faster by name

    @cached_property
    def _total(self) -> Callable[[Arrays], float]:
        return self.law.quick_total(self.data)

    def means(self, args: Args) -> Arrays:
        """Return the Asimov data."""
        return self.law.means(self.data, self.predict(args))

    def toy_means(self, args: Args) -> Arrays:
        """Return the means about which toys are drawn."""
        return self.law.toy_means(self.data, self.predict(args))

    def draw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        """Return one toy, or the Asimov data if there is no ``rng``."""
        if rng is None:
            return self.means(args)
        return self.law.draw(self.toy_means(args), rng)
