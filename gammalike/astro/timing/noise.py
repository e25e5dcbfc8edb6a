"""A peak's power against the noise at neighbouring frequencies, as in searches for pulsars.

Dead time, flicker and shared time stamps all raise the level of the noise. If M independent
neighbours show it to be L times that of Poisson noise, the chance of a power above Z^2 is
(1 + Z^2 / 2 M L)^-M. What is left of the power is -2 ln of that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.astro.timing.periodogram import Periodogram, harmonic_sums
from gammalike.astro.timing.window import Window
from gammalike.numerics.arrays import Array
from gammalike.numerics.fourier import fourier_sums
from gammalike.stats.significance import ts_to_p

_NEIGHBOURS = 200, 25  # to either side: many measure the level, and few follow its changes
_MOST = 4000  # likewise, if gaps make them repeat each other
_BAND = 1 / 3  # of the frequency, to either side, which stays clear of the next harmonic
_CHANCE = 0.05  # with which Poisson noise is taken for more, in each band
_FINE = np.linspace(-0.1, 0.1, 9)  # of a peak's width, by which the grid may miss its top


class Noise:
    """Events about a light curve."""

    def __init__(self, times: Array, weights: Array, window: Window, is_fitted: bool) -> None:
        self._times = times
        self._weights = weights
        self._window = window
        self._is_fitted = is_fitted

    def power_left(self, z2: float, frequency: float, harmonics: int) -> float:
        """Return the least that any band of neighbours leaves of a peak's power."""
        duty = 1 / (self._window.span * self._window.crowding())
        reach = int(min(_BAND * frequency * self._window.span, _NEIGHBOURS[0] / duty, _MOST))
        if reach * duty < _NEIGHBOURS[-1]:
            return z2
        distances = np.abs(np.arange(-reach, reach + 1))
        powers = self._neighbours(frequency, harmonics, reach)
        left = z2
        for most in _NEIGHBOURS:
            is_near = (distances > 0) & (distances <= most / duty)
            level = powers[:, is_near].mean(axis=1).max() / 2
            dof = 2 * is_near.sum() * duty
            if ts_to_p(dof * level, dof) < _CHANCE / harmonics:
                left = min(left, dof * np.log1p(z2 / (dof * level)))
        return float(left)

    def _periodogram(self, frequencies: Array, harmonics: int) -> Periodogram:
        return Periodogram(
            self._window, frequencies, harmonics, self._weights, is_fitted=self._is_fitted
        )

    def _neighbours(self, frequency: float, harmonics: int, reach: int) -> Array:
        """Return the power about each harmonic, without the period's own side lobes and aliases."""
        window = self._window
        frequency, amplitudes = self._period(frequency, harmonics)
        own = frequency * np.arange(1, harmonics + 1, dtype=float)
        powers = []
        for centre in own:
            near = centre + np.arange(-reach, reach + 1) / window.span
            sums = fourier_sums(self._times, self._weights, near)
            steady = window.transform(near)
            for wave, amplitude, mean in zip(own, amplitudes, window.transform(own), strict=True):
                sums -= amplitude * (window.transform(near - wave) - steady * mean.conj())
                sums -= amplitude.conj() * (window.transform(near + wave) - steady * mean)
            powers.append(self._periodogram(near, 1).power(sums[None], self._weights))
        return np.array(powers)

    def _period(self, frequency: float, harmonics: int) -> tuple[float, Any]:
        """Return the top of a peak, and the least-squares amplitude of each harmonic there."""
        near = frequency + _FINE / (harmonics * self._window.span)
        periodogram = self._periodogram(near, harmonics)
        whitened = periodogram.whitened(
            harmonic_sums(self._times, self._weights, near, harmonics), self._weights
        )
        top = np.square(whitened).sum(axis=0).argmax()
        cosines, sines = np.split(periodogram.whitening[top] @ whitened[:, top], 2)
        return near[top], (cosines + 1j * sines) / 2
