"""What every kind of problem has."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

import gammalike as gl
from tests.differential.rewriting import Rewriting


@dataclass(frozen=True, repr=False, kw_only=True)
class Problem:
    """Data, a model and the calls to make. All values are those of the plain form.

    Each kind adds its data, a `cost` for the library and a `likelihood()` for the reference.
    """

    # The ways in which this kind may be rewritten.
    rewritings: ClassVar[tuple] = ()
    # The parameters that scale a component, and those that are a place on the axis.
    amplitudes: ClassVar[tuple] = ()
    positions: ClassVar[tuple] = ()
    # The power of the axis's unit that each other parameter has, if any.
    powers: ClassVar[dict] = {}

    kind: str
    truth: dict
    start: dict
    null: dict
    # Parameters that are limited on both sides, at 0 alone, and held.
    limits: dict
    positive: tuple
    fixed: dict = field(default_factory=dict)
    nuisances: dict = field(default_factory=dict)
    # Parameters that get no interval, as their value is ambiguous: a phase, or a line's label.
    ambiguous: tuple = ()

    number: int = 0
    rewriting: Rewriting = field(default_factory=Rewriting)
    interval_of: str = ""
    limit_of: str = ""
    contour_of: tuple = ()

    @property
    def free(self):
        return [name for name in self.truth if name not in self.fixed]

    @property
    def model_names(self):
        return [name for name in self.truth if name not in self.nuisances]

    @property
    def cost_offset(self):
        """By how much the cost as written exceeds that of the plain form."""
        return 0

    def is_unlimited(self, name):
        return name in self.free and name not in self.limits

    def bounds(self, name):
        if name in self.fixed:
            return (self.fixed[name],) * 2
        return self.limits.get(name, (0 if name in self.positive else -np.inf, np.inf))

    def given_limits(self):
        """The limits that the library is told."""
        limited = {*self.limits, *self.positive} - {*self.nuisances}
        return {name: self.bounds(name) for name in self.free if name in limited}

    def fit(self):
        rewriting = self.rewriting
        limits = {
            name: tuple(rewriting.written(name, end) for end in ends)
            for name, ends in self.given_limits().items()
        }
        return gl.fit(
            self.cost,
            rewriting.written_point(self.start),
            limits=limits,
            fixed=rewriting.written_each(self.fixed),
            **self.fit_options(),
        )

    def fit_options(self):
        return {}

    def __repr__(self):
        limits = [f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in self.limits.items()]
        lines = [
            f"Problem {self.number}: {self.kind}",
            f"data       {self.describe_data()}",
            f"written    {self.rewriting}",
            f"nuisances  {self.nuisances or 'none'}",
            f"truth      {show(self.truth)}",
            f"start      {show(self.start)}",
            f"limits     {', '.join(limits) or 'none'}",
            f"positive   {', '.join(self.positive) or 'none'}",
            f"fixed      {show(self.fixed) or 'none'}",
            f"calls      wilks of {show(self.null)}; interval of {self.interval_of}; upper_limit "
            f"of {self.limit_of}; contour of {' and '.join(self.contour_of) or 'nothing'}",
        ]
        return "\n  ".join(lines)


def show(values):
    return ", ".join(f"{name}={value:.6g}" for name, value in values.items())


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def within_factor(rng, value, factor):
    return value * log_uniform(rng, 1 / factor, factor)


def clipped(start, limits):
    everywhere = (-np.inf, np.inf)
    return {name: float(np.clip(v, *limits.get(name, everywhere))) for name, v in start.items()}
