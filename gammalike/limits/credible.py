"""Credible limits for a prior that is flat in the signal, with any nuisances integrated out."""

import numpy as np
import scipy

from gammalike.fitting.likelihood import Likelihood
from gammalike.limits.method import End, Method, OneBin
from gammalike.stats.significance import Level

_SIGMAS_BEYOND = 6  # the posterior is integrated this much further than the level
_POINTS = 17  # between the places at which the profile has risen by one more sigma


class Credible(Method):
    """The method "bayes"."""

    name = "bayes"
    has_excess = False

    def end(self, likelihood: Likelihood, level: Level, side: int, outermost: bool) -> End:
        """Return an end for a fit with nothing to integrate out.

        The prior is flat in the signal counts if there are any, and otherwise in the quantity.
        """
        objective = likelihood.fit.objective
        terms = [piece.term for piece in objective.pieces if piece.term is not None]
        if objective.free.sum() > 1 or any(term.law.profiles_nuisance for term in terms):
            raise ValueError(
                "method 'bayes' integrates the nuisances out, which it can do only for one bin; "
                "use 'profile' or 'cls', or gl.toys.credibility with the nuisances profiled"
            )
        sigmas = np.arange(1, level.z + _SIGMAS_BEYOND)
        values = [likelihood.reach(z, way) for z in sigmas for way in (-1, 1)]
        is_counted = likelihood.is_counted
        to_flat = likelihood.signal_counts if is_counted else float
        to_value = likelihood.value_with if is_counted else float
        knots = np.unique([to_flat(value) for value in (likelihood.best, *values)])
        if not np.isfinite(knots).all():
            raise ValueError("the likelihood does not fall off, so method 'bayes' has no posterior")
        grid = np.unique(np.linspace(knots[:-1], knots[1:], _POINTS))
        grid = grid[np.r_[True, np.diff(grid) > 1e-9 * np.ptp(grid)]]
        rises = likelihood.curve(np.array([to_value(flat) for flat in grid]))
        place = (grid - grid[0]) / np.ptp(grid)
        mass = scipy.interpolate.CubicSpline(place, np.exp(-rises / 2)).antiderivative()
        tail = np.exp(level.log_tail)
        flat_side = side * likelihood.growth if is_counted else side
        below = mass(1) * (1 - tail if flat_side > 0 else tail)
        found = scipy.optimize.brentq(lambda t: mass(t) - below, 0, 1)
        return End(to_value(grid[0] + found * np.ptp(grid)))

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the quantile of the marginal posterior."""
        return End(experiment.posterior_quantile(level, side))
