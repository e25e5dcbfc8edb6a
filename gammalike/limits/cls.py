"""Asymptotic CLs with the statistic q-tilde, by Cowan, Cranmer, Gross and Vitells (2011)."""

import numpy as np

from gammalike.cost.base import Additive
from gammalike.fitting.likelihood import Likelihood
from gammalike.inputs.checks import Numbers
from gammalike.limits.cls_bands import efficiency_spread, with_spread
from gammalike.limits.method import End, Method, OneBin
from gammalike.stats.significance import Level, cls_excess, cls_expected_z


class CLs(Method):
    """A value is excluded once its p-value, over that without a signal, is below the tail."""

    name = "cls"
    bounds_from_above_only = True

    def excess(self, likelihood: Likelihood, level: Level, side: int, value: Numbers) -> Numbers:
        """Return the excess from the observed and the Asimov rise."""
        is_beyond = side * (value - likelihood.best) > 0
        q = np.where(is_beyond, likelihood.rise(value), 0.0)
        return cls_excess(q, likelihood.asimov().rise(value), level.log_tail)

    def end(self, likelihood: Likelihood, level: Level, side: int, outermost: bool) -> End:
        """Return the observed limit with the expected ones."""
        if not isinstance(likelihood.objective.cost, Additive):
            raise ValueError(
                "method 'cls' needs the data that the model expects, which a plain function does "
                "not show; use method 'profile'"
            )
        observed = super().end(likelihood, level, side, outermost).value
        if likelihood.objective.has_rows:
            return End(observed)
        asimov = likelihood.asimov()
        expected = [asimov.reach(z, side) for z in cls_expected_z(level.log_tail)]
        bands = with_spread(expected, efficiency_spread(likelihood), level.log_tail)
        return End(observed, expected=np.array(bands))

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the limits from the array solver."""
        observed, *expected = experiment.cls_limits(level.log_tail)
        return End(observed, expected=with_spread(expected, experiment.spread, level.log_tail))
