"""Ill-conditioned least squares: precise data, and parameters that nearly make up for others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import gammalike as gl
from tests.differential.likelihood import Likelihood
from tests.differential.problem import Problem, clipped, log_uniform, within_factor
from tests.differential.rewriting import ORDER, ORIGIN, REUSE, SCALE, TERMS, UNIT

# The noise is set so that the least known parameter has a relative error in this range.
RELATIVE_ERRORS = (0.003, 0.08)
START_FACTOR = 1.5
PLAUSIBLE_FACTOR = 20
# The rates of two decays are limited to either side of this, which keeps them apart.
RATE_BETWEEN = 1.0


def shifted_power(x, a, b, c):
    return a * np.power(b + x, np.divide(-1, c))


def shifted_exponential(x, a, b, c):
    return a * np.exp(b / (x + c))


def saturation(x, a, b):
    return -a * np.expm1(-b * x)


def two_decays(x, a, b, a2, b2):
    return a * np.exp(-b * x) + a2 * np.exp(-b2 * x)


def cubic(x, a, b, c, d):
    return a - x * (b - x * (c - x * d))


# Each model has a range of x, and typical values. All parameters are positive in truth.
CURVES = {
    shifted_power: ((5, 15), {"a": 2000, "b": 30, "c": 0.9}),
    shifted_exponential: ((50, 125), {"a": 0.01, "b": 3000, "c": 250}),
    saturation: ((1, 10), {"a": 200, "b": 0.005}),
    two_decays: ((0, 4), {"a": 3, "b": 0.65, "a2": 5, "b2": 1.5}),
    cubic: ((20, 24), {"a": 500, "b": 60, "c": 3, "d": 0.04}),
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Curve(Problem):
    # Single precision would be coarser than the errors.
    rewritings: ClassVar = (ORIGIN, UNIT, SCALE, ORDER, TERMS, REUSE)
    amplitudes: ClassVar = ("a", "a2")

    model: Callable
    x: np.ndarray
    y: np.ndarray
    error: float

    @property
    def cost(self):
        x = self.rewriting.axis(self.x)
        model = self.rewriting.model(self.model, self.model_names)
        return self.rewriting.terms(lambda m: gl.Chi2(x, self.y, self.error, model, mask=m), x.size)

    def likelihood(self):
        return CurveLikelihood(self)

    def describe_data(self):
        return (
            f"Chi2 of {self.model.__name__}, {self.x.size} points with errors of {self.error:.3g}"
        )


class CurveLikelihood(Likelihood):
    starts = 24

    def __init__(self, problem):
        super().__init__(problem)
        self.scales = dict(problem.truth)
        # A cubic is linear as it is. Logarithms straighten the valleys of the others.
        if problem.model is not cubic:
            self.logarithmic = self.names
            self.scales = {}
            self.plausible = {
                name: (value / PLAUSIBLE_FACTOR, value * PLAUSIBLE_FACTOR)
                for name, value in problem.truth.items()
            }

    def residuals(self, p):
        problem = self.problem
        return (problem.model(problem.x, **p) - problem.y) / problem.error

    def draw(self, rng, ranges, count):
        truth = np.array(list(self.problem.truth.values()))
        return truth * rng.lognormal(0, 0.5, (count, truth.size))


def draw(rng, kind):
    model = list(CURVES)[rng.integers(len(CURVES))]
    span, typical = CURVES[model]
    x = np.linspace(*span, rng.integers(20, 150))
    truth = {name: within_factor(rng, value, 1.25) for name, value in typical.items()}
    error = log_uniform(rng, *RELATIVE_ERRORS) / relative_errors(model, x, truth).max()
    limits = {"b": (0.01, RATE_BETWEEN), "b2": (RATE_BETWEEN, 50.0)} if "b2" in truth else {}
    start = {name: within_factor(rng, value, START_FACTOR) for name, value in truth.items()}
    return Curve(
        kind=kind,
        model=model,
        x=x,
        y=rng.normal(model(x, **truth), error),
        error=float(error),
        truth=truth,
        start=clipped(start, limits),
        limits=limits,
        positive=(),
        null={"b": within_factor(rng, truth["b"], 1.05)},
    )


def relative_errors(model, x, truth):
    """Each parameter's error over its value, for points with errors of 1."""
    step = 1e-20  # an imaginary one, which loses no digits
    slopes = [
        model(x, **(truth | {name: value * (1 + 1j * step)})).imag / step
        for name, value in truth.items()
    ]
    return np.linalg.norm(np.linalg.pinv(np.transpose(slopes)), axis=1)
