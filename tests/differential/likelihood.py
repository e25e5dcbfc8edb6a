"""What the reference needs to know of a problem. It shares no code with the library."""

import numpy as np
from scipy.special import xlogy

# Stand-ins for 0 and infinity, whose logarithms are finite.
TINY = 1e-300
HUGE = 1e300
LARGEST_RESIDUAL = 1e75
# Starts beyond the plausible ranges come from ranges this many times as wide.
STRETCH = 4
# A component of fewer counts than this is absent, whatever its shape.
ABSENT_COUNTS = 0.01
# A component with more than this share of its counts in one bin is a spike.
SPIKE_SHARE = 0.99
# A line that is at least this many bins wide is resolved.
RESOLVED_BINS = 0.3


class Likelihood:
    """-2 ln L of a problem. Points are rows, with the parameters in the order of `names`.

    A kind gives `residuals`, whose squares add up to the cost, and `draw`, for random starts.

    A point is regular, or a spike, or neither. Only a regular one counts against the library, and
    only a spike is held against it, so that no verdict hangs on where exactly the border lies.
    """

    # The number of random starts for the lowest minimum.
    starts = 120
    # Whether the cost has no bottom at a spike.
    has_poles = False

    def __init__(self, problem):
        self.problem = problem
        self.names = list(problem.truth)
        # Where a parameter has no limits, a minimum counts only within its plausible range.
        self.plausible = {}
        # The least change of each parameter that matters, if it is not 1.
        self.scales = {}
        # The parameters whose logarithms the minimiser works with.
        self.logarithmic = ()
        # The amplitudes that are 0 without a source.
        self.signals = problem.amplitudes
        # Sets of parameters that are also drawn anew with the others left at a minimum.
        self.components = []

    def __call__(self, points):
        return np.sum(self.pieces(points) ** 2, axis=1)

    @np.errstate(all="ignore")
    def pieces(self, points):
        """What the minimiser differentiates."""
        residuals = self.residuals(self.columns(points))
        # Both clip, and turn NaN into a point that is never chosen.
        return np.fmax(np.fmin(residuals, LARGEST_RESIDUAL), -LARGEST_RESIDUAL)

    def slopes(self, pieces, jacobian):
        """Half the gradient, and a matrix whose square stands in for half the Hessian."""
        return np.einsum("rpb,rb->rp", jacobian, pieces), jacobian

    def columns(self, points):
        return {name: points[:, [i]] for i, name in enumerate(self.names)}

    def is_regular(self, points):
        return np.ones(len(points), bool)

    def is_spike(self, points):
        """Whether a component lies in one bin or on a few events, or the density is negative."""
        return np.zeros(len(points), bool)


def deviance(counts, expected):
    return 2 * (expected - counts + xlogy(counts, counts / np.maximum(expected, TINY)))


def signed_root(terms, excess):
    return np.copysign(np.sqrt(np.abs(terms)), excess)


def poisson_residuals(counts, expected):
    return signed_root(deviance(counts, expected), expected - counts)


def top_share(counts):
    """The share of each row's counts that its fullest bin has, or 0 if there are next to none."""
    total = counts.sum(axis=1)
    return np.where(total < ABSENT_COUNTS, 0, counts.max(axis=1) / total.clip(TINY))


def finite(low, high, scale):
    """A range to draw from, in place of one that may be open."""
    if np.isinf(low) and np.isinf(high):
        return -STRETCH * scale, STRETCH * scale
    if np.isinf(low):
        return high - STRETCH * (abs(high) + scale), high
    if np.isinf(high):
        return low, low + STRETCH * (abs(low) + scale)
    return low, high


def draw_evenly(rng, ends, count):
    return rng.uniform(*finite(*ends, 1), count)


def draw_logarithms(rng, ends, count):
    low, high = finite(*ends, 1)
    high = max(high, TINY)
    low = low if low > 0 else high / STRETCH
    return np.exp(rng.uniform(np.log(low), np.log(high), count))
