"""The plain profile likelihood: a value is excluded once -2 ln L has risen by z squared."""

from gammalike.fitting.likelihood import Likelihood
from gammalike.inputs.checks import Numbers
from gammalike.limits.method import End, Method, OneBin, signed_root
from gammalike.stats.significance import Level


class Bounded(Method):
    """The rise is counted from the best signal that is not negative."""

    name = "bounded"

    def excess(self, likelihood: Likelihood, level: Level, side: int, value: Numbers) -> Numbers:
        """Return the root of the rise, less z."""
        return signed_root(likelihood, side, value) - level.z

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the end in closed form."""
        return End(experiment.reach(level.z, side, self.bounds_signal))


class Unbounded(Bounded):
    """The rise is counted from the best fit without a lower bound, so an end can be negative."""

    name = "unbounded"
    bounds_signal = False
