"""The beat of a clock, told from a period by the events that share their times.

A share p of N events in frames of the length D has as many equal times as all would have at a step
of p^2 D. It gives the power 2 N p^2 at the multiples of 1 / D, so p^2 is at most step * frequency.
"""

import numpy as np

from gammalike.inputs.rounding import rounding_step
from gammalike.numerics.arrays import Array

_FEWEST_TIES = 8  # by chance, so many are in phase once in 100
_CYCLES = 5.5  # within which two events are near; the half keeps clear of a frame
_SATURATED = 0.9  # of the median gap; the beat is then too narrow to be judged as noise
_FEWEST_GAPS = 30  # that tell a dead time from one event in each of a few pulses
_MARGIN = 2  # for the scatter of their number


def refuse_frames(times: Array, frequencies: Array) -> None:
    """Raise if equal times explain a peak's harmonic and are in phase with it, or fit its rate."""
    times = np.sort(times)
    _refuse_saturated(np.diff(times), frequencies[-1])
    distinct, counts = np.unique(times, return_counts=True)
    ties = distinct[counts > 1]
    if len(ties) < _FEWEST_TIES:
        return
    # A fine clock gives half as many equal times as it gives times one tick apart.
    equal = counts @ (counts - 1) / 2
    unexplained = equal - (_pairs_within(times, 1.5 * rounding_step(times)) - equal) / 2
    for frequency in frequencies:
        # Flares bring events together too, so the ties are compared with the pairs that are near.
        cycles = 2 * _CYCLES * unexplained / _pairs_within(times, _CYCLES / frequency)
        is_explained = _coherence(times, frequency) < _MARGIN * cycles
        if (is_explained and _coherence(ties, frequency) > 0.5) or 1 / _MARGIN < cycles < _MARGIN:
            raise ValueError(
                f"times come in frames, as {len(ties)} of them are shared by several events, and "
                f"that gives a peak at {frequency:.6g}; search only below half the frame rate, or "
                "use the unrounded times. If events are listed twice, remove the copies"
            )


def _pairs_within(times: Array, gap: float) -> int:
    return int(np.sum(np.searchsorted(times, times + gap, "right") - np.arange(len(times)) - 1))


def _refuse_saturated(gaps: Array, frequency: float) -> None:
    """Raise if the detector is dead so often that the events tick at the rate of its dead time."""
    if len(gaps) >= _FEWEST_GAPS and gaps.min() > _SATURATED * np.median(gaps) > 0.5 / frequency:
        raise ValueError(
            f"times are nearly evenly spaced, as a dead time of {gaps.min():.3g} makes them, and "
            f"that gives a peak; search only below {0.5 / np.median(gaps):.3g}"
        )


def _coherence(times: Array, frequency: float) -> float:
    return float(abs(np.exp(2j * np.pi * frequency * times).mean()) ** 2)
