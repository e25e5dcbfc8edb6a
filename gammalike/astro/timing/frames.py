"""The beat of a clock, told from a period by the events that share their times.

A share p of N events in frames of the length D has as many equal times as all would have at a step
of p^2 D. It gives the power 2 N p^2 at the multiples of 1 / D, so p^2 is at most step * frequency.
"""

import numpy as np

from gammalike.inputs.rounding import COARSEST_STEP
from gammalike.numerics.arrays import Array

_FEWEST_TIES = 8  # by chance, so many are in phase once in 100
_CYCLES = 5.5  # within which two events are near; the half keeps clear of a frame
_MARGIN = 2  # for the scatter of their number


def refuse_frames(times: Array, frequencies: Array) -> None:
    """Raise if equal times explain a peak's harmonic and are in phase with it, or are too many."""
    times = np.sort(times)
    distinct, counts = np.unique(times, return_counts=True)
    ties = distinct[counts > 1]
    if len(ties) < _FEWEST_TIES:
        return
    for frequency in frequencies:
        # Flares bring events together too, so the ties are compared with the pairs that are near.
        reached = np.searchsorted(times, times + _CYCLES / frequency)
        near = np.sum(reached - np.arange(len(times)) - 1)
        cycles_per_step = _CYCLES * (counts @ (counts - 1)) / near
        is_explained = _coherence(times, frequency) < _MARGIN * cycles_per_step
        if (is_explained and _coherence(ties, frequency) > 0.5) or cycles_per_step > COARSEST_STEP:
            raise ValueError(
                f"times come in frames, as {len(ties)} of them are shared by several events, and "
                f"that gives a peak at {frequency:.6g}; search only below half the frame rate, or "
                "use the unrounded times"
            )


def _coherence(times: Array, frequency: float) -> float:
    return float(abs(np.exp(2j * np.pi * frequency * times).mean()) ** 2)
