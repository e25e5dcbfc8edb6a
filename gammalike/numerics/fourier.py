"""Fourier sums over unevenly spaced times.

On an even grid of frequencies they are a non-uniform fast Fourier transform with a Gaussian kernel,
as in Greengard and Lee, SIAM Review 46, 443 (2004).
"""

from typing import Any

import numpy as np
import scipy

from gammalike.numerics.arrays import Array

FREQUENCIES_PER_BLOCK = 2**18

_PHASE_ERROR = 1e-6  # in turns, that taking a grid as even may cause
_WAVES_PER_BLOCK = 2**16  # 1 MB
_REACH = 11  # cells to either side of a time, which gives about as many digits
_CELLS = np.arange(1 - _REACH, _REACH + 1)
_SHARPNESS = 3 * np.pi / (4 * _REACH)  # of the kernel, for two cells per frequency


def is_even(frequencies: Array, latest: float) -> bool:
    """Whether a sorted grid counts as even, for times up to ``latest`` from 0."""
    even = np.linspace(frequencies[0], frequencies[-1], len(frequencies))
    return bool(np.abs(frequencies - even).max() * latest < _PHASE_ERROR)


def fourier_sums(times: Array, weights: Array, frequencies: Array) -> Any:
    """Return the sum of ``weights * exp(2 pi i f times)`` at each frequency."""
    if min(len(frequencies), len(times)) < _REACH or not is_even(frequencies, np.abs(times).max()):
        return _one_by_one(times, weights, frequencies)
    blocks = np.array_split(frequencies, -(-len(frequencies) // FREQUENCIES_PER_BLOCK))
    return np.concatenate([_gridded(times, weights, block) for block in blocks])


def _one_by_one(times: Array, weights: Array, frequencies: Array) -> Any:
    sums = np.zeros(len(frequencies), complex)
    for some in _blocks(len(times), len(frequencies)):
        sums += weights[some] @ np.exp(2j * np.pi * np.outer(times[some], frequencies))
    return sums


def _gridded(times: Array, weights: Array, frequencies: Array) -> Any:
    """Spread the times over cells, transform those, and divide by the kernel's transform."""
    step, middle = (
        (frequencies[-1] - frequencies[0]) / (len(frequencies) - 1),
        len(frequencies) // 2,
    )
    size = scipy.fft.next_fast_len(2 * len(frequencies))
    cells = np.zeros(size, complex)
    for some in _blocks(len(times), len(_CELLS)):
        shifted = weights[some] * np.exp(
            2j * np.pi * (frequencies[0] + middle * step) * times[some]
        )
        offsets, nearest = np.modf(times[some] * step % 1 * size)
        kernel = np.exp(-_SHARPNESS * np.square(_CELLS - offsets[:, None]))
        index = (nearest.astype(int)[:, None] + _CELLS).ravel() % size
        np.add.at(cells, index, (shifted[:, None] * kernel).ravel())
    orders = np.arange(len(frequencies)) - middle
    damping = np.sqrt(np.pi / _SHARPNESS) * np.exp(-np.square(np.pi * orders / size) / _SHARPNESS)
    return scipy.fft.ifft(cells, norm="forward")[orders] / damping


def _blocks(times: int, width: int) -> list[slice]:
    size = max(_WAVES_PER_BLOCK // width, 1)
    return [slice(first, first + size) for first in range(0, times, size)]
