"""The power of event times at trial frequencies, allowing for gaps in the observation."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from gammalike.astro.timing.window import Window
from gammalike.numerics.arrays import Array
from gammalike.numerics.fourier import fourier_sums
from gammalike.stats.harmonics import log_tail, z2_handicaps
from gammalike.stats.significance import ts_to_p
from gammalike.toys.runs import Columns

TOY_EVENTS = 2000
"""At most, in a toy. More make no difference to the law of the power."""

_MOMENTS_PER_BLOCK = 2**18  # 4 MB
_LEAST_VARIANCE = 1e-9  # of a cosine or sine; moments of order 1 cancel to give it
# Of 1/2 for uniform phases. Less would magnify the errors of a fitted light curve, as when nearly
# all events come in one burst.
_LEAST_FITTED_VARIANCE = 0.1
_LEAST_POWER = 1e-300  # keeps the logarithm finite


def harmonic_sums(times: Array, weights: Array, frequencies: Array, harmonics: int) -> Any:
    """Return the Fourier sums of events, with one row per harmonic."""
    orders = range(1, harmonics + 1)
    return np.array([fourier_sums(times, weights, k * frequencies) for k in orders])


class Periodogram:
    """The power at each frequency, for real or simulated events."""

    def __init__(
        self, window: Window, frequencies: Array, harmonics: int, weights: Array, *, is_fitted: bool
    ) -> None:
        self.window = window
        self.least_variance = _LEAST_FITTED_VARIANCE if is_fitted else _LEAST_VARIANCE
        self.frequencies = frequencies
        self.weights = weights[weights > 0]
        self.orders = np.arange(1, harmonics + 1)
        moments = np.ones((2 * harmonics + 1, len(frequencies)), complex)
        for k in range(1, len(moments)):
            moments[k] = window.transform(k * frequencies)
        self.means = moments[self.orders]
        count = 1 + moments.size * harmonics // _MOMENTS_PER_BLOCK
        blocks = np.array_split(moments, count, axis=1)
        self.whitening = np.concatenate([self._whitening(block) for block in blocks])

    def _whitening(self, moments: Any) -> Array:
        """From the means of z_k = exp(i k phase), return what makes its parts independent."""
        j, k = np.meshgrid(self.orders, self.orders, indexing="ij")
        of_difference = moments[abs(j - k)]
        of_difference = np.where((j >= k)[..., None], of_difference, of_difference.conj())
        plus = moments[j + k] - moments[j] * moments[k]  # Cov[z_j, z_k]
        minus = of_difference - moments[j] * moments[k].conj()  # Cov[z_j, conj(z_k)]
        with_cosines = np.hstack([(minus + plus).real, (plus - minus).imag])
        with_sines = np.hstack([(plus + minus).imag, (minus - plus).real])
        covariance = np.vstack([with_cosines, with_sines]).T / 2
        variances, axes = np.linalg.eigh(covariance)
        # Directions in which the phases hardly vary, at the lowest frequencies, are left out.
        scales = np.where(
            variances > _LEAST_VARIANCE, variances.clip(self.least_variance) ** -0.5, 0
        )
        return np.asarray(axes * scales[:, None])

    def whitened(self, sums: Any, weights: Array) -> Array:
        """Return independent normal deviates from `harmonic_sums`, for weights of norm 1."""
        excess = sums - weights.sum() * self.means
        parts = np.vstack([excess.real, excess.imag])
        return np.asarray(np.einsum("jf,fjk->kf", parts, self.whitening))

    def power(self, sums: Any, weights: Array) -> Array:
        """Return Z^2, the sum of their squares."""
        return np.asarray(np.square(self.whitened(sums, weights)).sum(axis=0))

    def log_local(self, z2: float) -> float:
        """Return ln of the p-value at one frequency, which few events may raise above chi2's."""
        harmonics = len(self.orders)
        log_p = float(ts_to_p(z2, 2 * harmonics, log=True))
        if harmonics == 1:  # whose tail is lighter for few events
            return log_p
        return max(log_p, log_tail(z2, z2_handicaps(harmonics), self.weights))

    def log_bound(self, z2: float, log_local: float) -> float:
        """Return ln of the lesser of two bounds on the p-value, Bonferroni's and Rice's.

        Rice's is p_local + N. A band B has N = B r sqrt(2 Z^2 / pi) chi2.pdf(Z^2) upcrossings,
        where r is the root mean square rate at which the harmonics' phases turn with frequency.
        """
        rate = 2 * np.pi * self.window.spread() * np.sqrt(np.mean(self.orders**2))
        length = np.ptp(self.frequencies) * rate * np.sqrt(2 * max(z2, _LEAST_POWER) / np.pi)
        dof = 2 * len(self.orders)
        log_hazard = scipy.stats.chi2.logpdf(z2, dof) - ts_to_p(z2, dof, log=True)
        log_upcrossings = np.log(length) + log_hazard + log_local
        rice = np.logaddexp(log_local, log_upcrossings)
        bonferroni = log_local + np.log(len(self.frequencies))
        return float(min(rice, bonferroni, 0.0))

    def __call__(self, size: int, rng: np.random.Generator) -> Columns:
        """Return the highest power of new toys."""
        events = min(len(self.weights), TOY_EVENTS)
        highest = np.empty(size)
        for row in range(size):
            weights = rng.choice(self.weights, events, replace=False)
            weights /= np.linalg.norm(weights)
            times = self.window.draw(events, rng)
            sums = harmonic_sums(times, weights, self.frequencies, len(self.orders))
            highest[row] = self.power(sums, weights).max()
        return {"z2": highest}
