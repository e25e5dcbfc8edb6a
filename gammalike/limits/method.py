"""What a method of intervals and limits is.

It says how far a value is from being excluded. A limit is the root of that, and coverage is its
sign at the truth. For one bin there may be a closed form, and a few methods have nothing else.
"""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from gammalike.fitting.likelihood import Likelihood
from gammalike.inputs.checks import Numbers
from gammalike.limits.cls_bands import Spread
from gammalike.stats.significance import Level


class End(NamedTuple):
    """One end of the allowed values; see `gammalike.results.Limit`."""

    value: Numbers
    floored: Any = False
    expected: Any = None
    profile: Any = None


class OneBin(Protocol):
    """Counting experiments on arrays, whose profile likelihood has closed forms."""

    @property
    def n(self) -> Numbers:
        """The ON counts."""

    @property
    def background(self) -> Numbers:
        """The measured background counts."""

    @property
    def counts_per_signal(self) -> Numbers:
        """The measured efficiency."""

    @property
    def spread(self) -> Spread:
        """How uncertain that is."""

    def with_n(self, n: Numbers) -> Self:
        """Return the same experiments with other ON counts."""

    def with_more_off(self, counts: float) -> Self:
        """Return the same experiments with more OFF counts, if they have any."""

    def significance(self) -> Numbers:
        """Return the signed root of the likelihood ratio against no signal."""

    def reach(self, z: float, side: int, bounded: bool) -> Numbers:
        """Return the signal at which the profile has risen by z squared."""

    def cls_limits(self, log_tail: float) -> tuple[Numbers, ...]:
        """Return the observed CLs limit, then the expected ones."""

    def posterior_quantile(self, level: Level, side: int) -> Numbers:
        """Return the signal beyond which the posterior holds the level's tail."""


class Method:
    """Base of the methods. ``side`` is 1 for an upper end and -1 for a lower one.

    Attributes
    ----------
    name : str
        As the user gives it.
    bounds_signal : bool
        Whether a signal is kept from going negative.
    has_excess : bool
        Whether `excess` is defined, so that the method works on any fit and on batches of toys.
    bounds_from_above_only : bool
        Whether the method can only exclude too much signal.
    changes_counts : bool
        Whether it corrects the data, so that its results also give the plain value.
    """

    name: ClassVar[str]
    bounds_signal: ClassVar[bool] = True
    has_excess: ClassVar[bool] = True
    bounds_from_above_only: ClassVar[bool] = False
    changes_counts: ClassVar[bool] = False

    def name_for(self, likelihood: Likelihood) -> str:
        """Return the name of the method that this one amounts to for some data."""
        return self.name

    def check_side(self, side: int) -> None:
        """Raise if the method has no end on one side of a growing signal."""
        if self.bounds_from_above_only and side < 0:
            raise ValueError(
                f"method {self.name!r} gives only upper limits on a signal; use upper_limit, or "
                "method 'profile'"
            )

    def excess(self, likelihood: Likelihood, level: Level, side: int, value: Any) -> Numbers:
        """Return, in sigmas, how far a value is beyond being excluded on one side."""
        raise NotImplementedError

    def end(self, likelihood: Likelihood, level: Level, side: int, outermost: bool) -> End:
        """Return one end for a fit, or for rows of data."""
        if not self.has_excess:
            raise ValueError(
                f"method {self.name!r} is defined for the signal in one bin; for this fit use "
                "'profile' or 'cls', or gl.toys.interval for a unified interval"
            )
        return End(likelihood.root(partial(self.excess, likelihood, level, side), side, outermost))

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the same end for counting experiments."""
        raise NotImplementedError


def signed_root(likelihood: Likelihood, side: int, value: Any) -> Numbers:
    """Return the root of the rise, which is negative on the other side of the best value."""
    return np.copysign(np.sqrt(likelihood.rise(value)), side * (value - likelihood.best))
