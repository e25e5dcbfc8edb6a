"""What a profile holds while the rest is minimised: parameters, or a function of them.

A function is held by the method of multipliers: a narrow penalty, whose slope bridges the last gap.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gammalike.fitting.minima import Minima
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.fitting.result import Fit
from gammalike.fitting.steps import guessed
from gammalike.laws import Arrays, FittedLaw, Term
from gammalike.numerics.arrays import Args, Array, moved
from gammalike.numerics.crossing import PRECISION, diverges

_OF_PRECISION = 0.05  # that a minimum may use up, so that a root-finder meets no noise
_FIRST_WIDTH = 0.1  # of the penalty, in the function's errors
_NARROWING = 10  # in each further stage
_MOST_STAGES = 6
_CLOSED = 0.05  # of the penalty's width; its slope bridges such a gap to about the fourth power
_STUCK = 0.99  # of a gap; if a hundred times the penalty leaves so much, it cannot be closed
_STATIONARY = 1e-3  # of a function's slope at the generic point, below which it shows no way


class Held(ABC):
    """One or more quantities, and how to minimise with them at given values.

    Values are shaped (quantities, rows).

    Attributes
    ----------
    positions : list of int
        The parameters that are held outright.
    lower, upper : array
        The limits of each quantity.
    widths : array
        Their rough errors, which may have a column for each row.
    trend : array
        How the best parameters follow them, shaped (parameters, quantities).
    precision : float
        To which the profile is wanted, in sigmas.
    """

    name: str
    positions: list[int]
    lower: Array
    upper: Array
    widths: Array
    trend: Array
    precision: float = PRECISION

    @abstractmethod
    def of(self, x: Array) -> Array:
        """Return the quantities for one point or for rows."""

    @abstractmethod
    def objective_at(self, objective: Objective, values: Array) -> Objective:
        """Return what is minimised at these values."""

    def start(self, x: Array, values: Array) -> Array:
        """Return rows from which to minimise at these values."""
        return moved(x, self.positions, values)

    def minimum(self, objective: Objective, x: Array, values: Array) -> Minima:
        """Return the minima at these values that some starts lead to."""
        return minimize(self.objective_at(objective, values), x, _OF_PRECISION * self.precision)

    def poles(self, side: int) -> list[int]:
        """Return the parameters at whose 0 the quantity is infinite on one side."""
        return []


class Parameters(Held):
    """Parameters that are held at their values."""

    def __init__(self, objective: Objective, positions: Sequence[int], widths: Array) -> None:
        self.positions = list(positions)
        self.name = objective.named(self.positions)
        self.lower = objective.lower[self.positions]
        self.upper = objective.upper[self.positions]
        self.widths = widths
        self.trend = np.zeros((len(objective.names), len(self.positions)))

    @classmethod
    def in_fit(cls, fit: Fit, positions: Sequence[int], given: Sequence[int] = ()) -> Parameters:
        """Return them with the errors and the correlations of a fit, with some others ``given``."""
        root = fit.root
        for k in given:
            direction = np.nan_to_num(root[k] / np.linalg.norm(root[k]))
            root = root - np.outer(root @ direction, direction)
        errors = np.linalg.norm(root[list(positions)], axis=1)
        steps = guessed(fit.point.x, fit.point.steps)[list(positions)]
        held = cls(fit.objective, positions, np.where(errors > 0, errors, steps))
        own = root[held.positions] / held.widths[:, None]
        held.trend = root @ np.linalg.pinv(own) / held.widths
        return held

    def of(self, x: Array) -> Array:
        """Return the held values."""
        return x[self.positions]

    def objective_at(self, objective: Objective, values: Array) -> Objective:
        """Return the objective with them fixed."""
        return objective.fixing(self.positions)


class _Penalty(FittedLaw):
    """The squared distance of a prediction from a centre, for the data (centre, width)."""

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        return np.asarray(np.square((prediction[-1] - data[0]) / data[1]))

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        slope = 2 * (prediction[-1] - data[0]) / data[1] / data[1]
        return (0 * slope, slope), (0.0, 1 / data[1])


_PENALTY = _Penalty()


@dataclass(frozen=True, eq=False)
class _Function:
    """A function of all parameters as the prediction from some of them."""

    function: Callable[[Array], float]
    x: Array
    at: list[int]

    def __call__(self, args: Args) -> Arrays:
        return np.zeros(1), np.array([self.function(moved(self.x, self.at, args))])


class Derived(Held):
    """A function of the parameters."""

    def __init__(
        self, fit: Fit, name: str, function: Callable[[Array], float], at: Sequence[int]
    ) -> None:
        self.name = name
        self.positions = []
        self.lower, self.upper = np.array([[-np.inf], [np.inf]])
        self._objective = fit.objective
        self._function = _Function(function, fit.point.x, list(at))
        self._best = function(fit.point.x)
        if not np.isfinite(self._best):
            raise ValueError(f"{name} is not finite at the best fit; ask about its inverse instead")
        steps = guessed(fit.point.x, fit.point.steps)
        slopes = self._slopes(fit.point.x, steps)
        spread = np.linalg.norm(slopes * steps)
        generic_spread = np.linalg.norm(self._slopes(fit.generic.x, steps) * steps)
        # A product of two parameters is flat where both are 0, and a descent could not leave there.
        self._is_flat = not spread > _STATIONARY * generic_spread
        spread = generic_spread if self._is_flat else spread
        self._generic = fit.generic.x
        own = slopes @ fit.root
        error = np.linalg.norm(own)
        has_error = error > 0.01 * spread and np.all(np.array(fit.errors)[slopes != 0] > 0)
        self.widths = np.array([error if has_error else max(error, spread)])
        self.trend = (fit.root @ own / error / error if has_error else 0 * steps)[:, None]

    def of(self, x: Array) -> Array:
        """Return the function's value."""
        values = [self._function.function(row) for row in np.atleast_2d(x.T)]
        return np.reshape(values, (1, *x.shape[1:]))

    def start(self, x: Array, values: Array) -> Array:
        """Return the rows. A best fit at which it is flat gives way to a point nearby."""
        if not self._is_flat:
            return x
        best = self._function.x
        mirrored = [
            moved(self._generic, i, 2 * best[i] - self._generic[i]) for i in self._function.at
        ]
        near = self._objective.clip(np.transpose([self._generic, *mirrored]))
        nearest = np.abs(self.of(near).T - values).argmin(axis=0)
        return np.where(np.all(x == best[:, None], axis=0), near[:, nearest], x)

    def objective_at(self, objective: Objective, values: Array) -> Objective:
        """Return the objective with a penalty that holds the function roughly."""
        return self._penalised(objective, values[0], self._errors_at(values[0]) / _NARROWING)

    def minimum(self, objective: Objective, x: Array, values: Array) -> Minima:
        """Return the minima at these values. One that cannot be reached has a steep penalty."""
        (wanted,) = values
        errors = self._errors_at(wanted)
        widths = _FIRST_WIDTH * errors
        found = Minima(x, np.full(len(wanted), np.inf), np.nan * x, np.zeros(len(wanted), bool))
        rows = np.arange(len(wanted))
        narrowest = widths / _NARROWING**_MOST_STAGES
        before = np.full(len(wanted), np.inf)
        for _ in range(_MOST_STAGES):
            held = self._penalised(objective.take(rows), wanted[rows], widths[rows])
            ends = minimize(held, found.x[:, rows])
            gaps = np.nan_to_num(wanted[rows] - self.of(ends.x)[0])
            is_open = (np.abs(gaps) > _CLOSED * widths[rows]) & np.isfinite(ends.value)
            is_stuck = is_open & (np.abs(gaps) > _STUCK * before[rows])
            before[rows] = np.abs(gaps)
            # The penalty's slope balances that of the profile, and over the gap adds as much again.
            bridges = (gaps / np.where(is_stuck, narrowest[rows], widths[rows])) ** 2
            found = found.replacing(rows, ends._replace(value=ends.value + bridges))
            rows = rows[is_open & ~is_stuck]
            if not rows.size:
                break
            widths = widths / _NARROWING
        return found

    def poles(self, side: int) -> list[int]:
        """Return the parameters at whose 0 the function is infinite, as a flux's logarithm is."""
        function, x, at = self._function.function, self._function.x, self._function.at

        def has_pole(i: int) -> bool:
            def along(value: float) -> float:
                return function(moved(x, i, value))

            return side * (along(x[i] / 2) - self._best) > 0 and diverges(along, x[i], 0.0)

        return [i for i in at if self._objective.allows(moved(x, i, 0.0)) and has_pole(i)]

    def _errors_at(self, values: Array) -> Array:
        """Return the function's rough errors. A flux that falls by decades is known as well."""
        shares = values / self._best
        errors = self.widths[0] * np.where((shares > 0) & (shares < 1), shares, 1.0)
        distances = np.abs(values - self._best)
        return np.asarray(np.clip(distances, errors / 100, np.maximum(errors, distances / 10)))

    def _penalised(self, objective: Objective, centres: Array, widths: Array) -> Objective:
        data = (centres[:, None], widths[:, None]) if len(centres) > 1 else (centres, widths)
        penalty = Part(Term(_PENALTY, data, self._function), self._function.at)
        return objective.on_parts([*objective.parts, penalty])

    def _slopes(self, x: Array, steps: Array) -> Array:
        slopes = np.zeros(len(x))
        for i in self._function.at:
            step = max(1e-3 * steps[i], 1e-12 * abs(x[i]))
            low, high = (self._objective.clip(moved(x, i, x[i] + d)) for d in (-step, step))
            slopes[i] = (self._function.function(high) - self._function.function(low)) / (
                high[i] - low[i]
            )
        return np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
