"""The bounded profile likelihood, with a floor on the signal counts that can be excluded.

A signal of s counts gives none at all with the chance exp(-s). So no counting experiment can
exclude fewer than -ln(tail) counts, though a measurement of another kind can.
"""

import numpy as np

from gammalike.fitting.likelihood import Likelihood
from gammalike.inputs.checks import Numbers
from gammalike.limits.bounded import Bounded
from gammalike.limits.method import End, OneBin
from gammalike.stats.significance import Level

_AT_FLOOR = 1e-3  # counts
_RAISED = 1e-4  # sigmas by which the plain rule must exclude an end, for the floor to have set it


class Floored(Bounded):
    """The method "profile"."""

    name = "profile"

    def excess(self, likelihood: Likelihood, level: Level, side: int, value: Numbers) -> Numbers:
        """Return the plain excess, or that of the floor if it is less."""
        plain = super().excess(likelihood, level, side, value)
        if side != likelihood.growth:
            return plain
        floor = likelihood.signal_counts(value) - level.floor
        if np.all(floor >= plain):
            return plain
        uncounted = np.sqrt(np.maximum(likelihood.uncounted_rise(value), 0.0)) - level.z
        return np.minimum(plain, np.maximum(floor, uncounted))

    def end(self, likelihood: Likelihood, level: Level, side: int, outermost: bool) -> End:
        """Return the end, and whether the floor set it."""
        value = super().end(likelihood, level, side, outermost).value
        if side != likelihood.growth:
            return End(value)
        finite = np.where(np.isinf(value), likelihood.best, value)[()]
        gap = abs(likelihood.signal_counts(finite) - level.floor)
        is_low = (gap < _AT_FLOOR) & (finite == value)
        if not np.any(is_low):
            return End(value)
        low = np.where(is_low, value, np.nan)[()]
        return End(value, super().excess(likelihood, level, side, low) > _RAISED)

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the end in closed form."""
        plain = super().one_bin_end(experiment, level, side)
        if side < 0:
            return plain
        floor = level.floor / experiment.counts_per_signal
        return End(np.maximum(plain.value, floor), plain.value < floor)
