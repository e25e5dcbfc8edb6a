"""By how much a signal scatters more than its likelihood says, if each bin fits a background.

A bin's score is its residual over the fitted variance V of that residual. As V is noisy itself, the
curvature of ln L falls short of the score's variance by the relative variance of V, to first order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY

_MOST = 0.5  # beyond this, a first order says nothing


class Residuals(NamedTuple):
    """The signal counts in some bins, the variance of each residual, and its relative variance."""

    signal: Array
    variance: Array
    noise: Array | float


def dispersion(terms: Sequence[Residuals]) -> Array:
    """Return the factor on the signal's variance, for each row."""
    informations = [
        np.where(term.variance > TINY, term.signal**2 / (term.variance + TINY), 0.0)
        for term in terms
    ]
    total = sum(own.sum(axis=-1, keepdims=True) for own in informations) + TINY
    shortfall = 0.0
    for term, own in zip(terms, informations, strict=True):
        # The expansion is in one over a bin's counts, and says nothing below one count.
        noise = np.where(term.noise < 1 + 1e-9, term.noise, 0.0)
        # A bin's own share is left out: that part is the step between whole counts, and no scatter.
        shortfall += np.sum(own / total * (1 - own / total) * noise, axis=-1)
    return np.asarray(1 / (1 - np.minimum(np.nan_to_num(shortfall), _MOST)))
