"""Fits of a single count, for the methods that are defined on those alone."""

import numpy as np

from gammalike.cost.counts import Counts
from gammalike.counting.counting import Counting
from gammalike.counting.summed import summed
from gammalike.fitting.likelihood import Likelihood
from gammalike.limits.method import End, Method
from gammalike.stats.measurements import Measurement
from gammalike.stats.significance import Level


def as_counting(likelihood: Likelihood) -> Counting | None:
    """Return the counting experiment that a fit is, or None if there is more to it."""
    fit, i = likelihood.fit, likelihood.amplitude
    objective = fit.objective
    (cost, _), *others = objective.split(fit.point.x)
    if i is None or others or not isinstance(cost, Counts) or len(cost.term().data[0]) != 1:
        return None
    if cost.has_background_model:
        return None
    factors = [factor for factor in cost.factors().values() if isinstance(factor, Measurement)]
    measured = list(objective.measurements())
    is_plain = len(factors) == len(measured) == fit.nfit - 1 and objective.free[measured].all()
    return summed(cost) if is_plain and objective.roles[i].is_alone else None


def end_of(likelihood: Likelihood, method: Method, level: Level, side: int, outermost: bool) -> End:
    """Return one end of a fit's quantity, by any method that is defined for it."""
    experiment = None if method.has_excess else as_counting(likelihood)
    if experiment is None:
        return method.end(likelihood, level, side, outermost)
    signal = experiment.end(method, level, side * likelihood.growth).value
    efficiency = getattr(experiment.efficiency, "value", experiment.efficiency)
    value = likelihood.value_with(signal * efficiency)
    return End(float(np.clip(value, likelihood.held.lower[0], likelihood.held.upper[0])))
