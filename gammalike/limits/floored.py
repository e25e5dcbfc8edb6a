"""The bounded profile likelihood, with a floor on the signal counts that can be excluded.

A signal of s counts gives none at all with the chance exp(-s). So fewer than -ln(tail) counts could
be excluded only by a deficit of background, and by convention they are not. A measurement of
another kind may still exclude them.
"""

from typing import Any

import numpy as np

from gammalike.fitting.likelihood import Likelihood
from gammalike.inputs.checks import Numbers
from gammalike.limits.bounded import Bounded
from gammalike.limits.method import End, OneBin, signed_root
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
        return End(value, is_floored(likelihood, level, side, value))

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the end in closed form."""
        plain = super().one_bin_end(experiment, level, side)
        if side < 0:
            return plain
        floor = level.floor / experiment.counts_per_signal
        return End(np.maximum(plain.value, floor), plain.value < floor)


def is_floored(likelihood: Likelihood, level: Level, side: int, end: Numbers) -> Any:
    """Whether an end lies on the floor, and the plain rule would exclude it."""
    if side != likelihood.growth:
        return False
    finite = np.where(np.isinf(end), likelihood.best, end)[()]
    is_low = (abs(likelihood.signal_counts(finite) - level.floor) < _AT_FLOOR) & (finite == end)
    if not np.any(is_low):
        return False
    return signed_root(likelihood, side, np.where(is_low, end, np.nan)[()]) - level.z > _RAISED
