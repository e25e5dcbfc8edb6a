"""What a statement is about: a parameter, or a function of the parameters."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gammalike.fitting.fit import refit
from gammalike.fitting.held import Derived, Held, Parameters
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import tried
from gammalike.fitting.result import Fit
from gammalike.fitting.steps import guessed
from gammalike.inference.propagate import of_parameters
from gammalike.limits.method import Method
from gammalike.numerics.arrays import Array, moved
from gammalike.numerics.quadrature import Survey, surveying


@dataclass(frozen=True, eq=False)
class Quantity:
    """A parameter or a derived quantity.

    Attributes
    ----------
    at : list of int
        The free parameters that it depends on.
    function : callable or None
        From all parameters to its value; None for a parameter itself.
    amplitude : int or None
        The parameter that scales the signal which it measures, if there is just one.
    unit : str or None
        That of the function's values, if it returns quantities.
    """

    name: str
    at: list[int]
    function: Callable[[Array], float] | None = None
    amplitude: int | None = None
    unit: str | None = None

    @classmethod
    def of(cls, fit: Fit, given: Any) -> Quantity:
        """Read a parameter's name, or a function of the parameters."""
        if isinstance(given, str):
            return cls(given, [fit.objective.free_index(given)])
        if not callable(given):
            raise TypeError(f"name must be a parameter's name or a function, not {given!r}")
        call = of_parameters(given, fit.parameters)
        with np.errstate(all="ignore"), suppress(ZeroDivisionError):
            _one_number(call, fit.generic.x)  # where any mistake in it is the user's to see
        function = partial(_where_defined, call)
        name = label_of(given)
        at = _arguments_of(function, fit)
        return cls(f"{name} in {call.unit}" if call.unit else name, at, function, unit=call.unit)

    @np.errstate(all="ignore")
    def measures(self, fit: Fit, i: int) -> bool:
        """Whether it grows from nothing with an amplitude, as a flux or its logarithm does."""
        if self.function is None:
            return True
        x, off = fit.generic.x, fit.objective.roles[i].off
        on = abs(x[i]) if off == 0 else x[i]
        without, with_it = (self.function(moved(x, i, value)) for value in (off, on))
        return without in (0, -np.inf) and with_it > without

    def held(self, fit: Fit) -> Held:
        """Return what holds the quantity in the profile of a fit."""
        if self.function is None:
            return Parameters.in_fit(fit, self.at)
        return Derived(fit, self.name, self.function, self.at)

    def likelihood(self, fit: Fit) -> Likelihood:
        """Return the quantity's profile likelihood."""
        return Likelihood.of(fit, self.held(fit), self.amplitude)


@dataclass(frozen=True, eq=False)
class Question:
    """A quantity of a fit whose bounds are those that a method implies."""

    fit: Fit
    quantity: Quantity
    notes: tuple[str, ...]

    @classmethod
    def of(cls, fit: Fit, given: Any, method: Method, is_upper_limit: bool = False) -> Question:
        """Apply a method's bounds. To ask for a component's upper limit is to call it a signal."""
        quantity = Quantity.of(fit, given)
        objective = fit.objective
        signals = [
            i
            for i in quantity.at
            if objective.roles[i].is_signal(objective.lower[i])
            or (is_upper_limit and objective.roles[i].may_be_signal and quantity.measures(fit, i))
        ]
        amplitude = signals[0] if len(signals) == 1 else None
        if method.bounds_from_above_only and amplitude is None:
            amplitude = _bounded_parameter(objective, quantity, method)
        notes = []
        if not method.bounds_signal:
            for i in quantity.at if quantity.function is None else signals:
                objective = objective.limiting(i, -np.inf, objective.upper[i])
        else:
            for i in signals:
                role = objective.roles[i]
                if (role.off == 0 or role.has_pole) and objective.lower[i] < 0 < objective.upper[i]:
                    objective = objective.limiting(i, 0.0, objective.upper[i])
                    notes.append(f"{objective.names[i]} scales a signal, so it was bounded at 0")
        fit = within(fit, objective)
        for i in signals:
            _refuse_capped(fit, i)
        return cls(fit, replace(quantity, amplitude=amplitude), tuple(notes))


def label_of(given: Any) -> str:
    """Return what to call a parameter or a function."""
    name = given if isinstance(given, str) else getattr(given, "__name__", "<lambda>")
    return name.replace("<lambda>", "the function")


def within(fit: Fit, objective: Objective) -> Fit:
    """Return the fit within other limits, and search again only if they could matter."""
    before = fit.objective
    changed = (objective.lower != before.lower) | (objective.upper != before.upper)
    if not changed.any():
        return fit
    is_inside = objective.allows(fit.point.x) and objective.allows(fit.generic.x)
    is_wider = np.any(objective.lower < before.lower) or np.any(objective.upper > before.upper)
    if is_inside and not is_wider and not np.any(objective.on_bound(fit.point.x) & changed):
        others = tuple(point for point in fit.other_minima if objective.allows(point.x))
        return replace(fit, objective=objective, other_minima=others)
    # A signal that is the square of its parameter is as good on the other side of 0.
    is_even = [is_changed and objective.roles[i].is_even for i, is_changed in enumerate(changed)]
    return refit(fit, objective, np.where(is_even, np.abs(fit.point.x), fit.point.x))


def _bounded_parameter(objective: Objective, quantity: Quantity, method: Method) -> int:
    bounded = [i for i in quantity.at if objective.lower[i] == 0]
    if len(bounded) != 1:
        raise ValueError(
            f"method {method.name!r} needs {quantity.name} to measure one signal; name that with "
            "signal= in the fit, or use method 'profile'"
        )
    return bounded[0]


def _refuse_capped(fit: Fit, i: int) -> None:
    """Raise if the best fit of a signal is held down by the bound on its strong side."""
    objective = fit.objective
    is_upper = objective.roles[i].growth > 0
    cap = objective.upper[i] if is_upper else objective.lower[i]
    if fit.point.x[i] == cap and not objective.roles[i].is_share:  # a share does end at 1
        raise ValueError(
            f"the best fit of {fit.parameters[i]} lies on its {'upper' if is_upper else 'lower'} "
            f"bound, {cap:g}, which would decide the result; widen that with limits="
        )


def printed_unit(objective: Objective, name: Any) -> str:
    """Return a parameter's unit. That of a function is part of its name."""
    return objective.printed_units.get(name, "") if isinstance(name, str) else ""


def _one_number(call: Callable[[Array], Array], x: Array) -> float:
    with surveying(Survey(enabled=True)):  # it may integrate another model than the fit's
        value = call(x)
    if value.size != 1:
        raise ValueError(f"the function must return one number, not shape {value.shape}")
    return float(value.item())


def _where_defined(call: Callable[[Array], Array], x: Array) -> float:
    """Return a function at values that we chose, and NaN where it raises, as in dividing by 0."""
    return float(tried(partial(_one_number, call), x, np.nan))


@np.errstate(all="ignore")
def _arguments_of(function: Callable[[Array], float], fit: Fit) -> list[int]:
    objective, x = fit.objective, fit.generic.x
    steps = guessed(x, fit.point.steps)
    # It may be undefined there, as 1 / x is on a bound.
    trials = x, objective.clip(x + objective.free * steps / 2), fit.point.x
    x = next((trial for trial in trials if not np.isnan(function(trial))), x)
    here = function(x)

    def matters(i: int) -> bool:
        others = (objective.clip(moved(x, i, x[i] + side * steps[i])) for side in (1, -1))
        return any(function(other) != here for other in others)

    at = [i for i in objective.free_positions if matters(i)]
    if not at:
        raise ValueError("the function depends on no free parameter")
    return at
