"""Whether a parameter is an amplitude, and in which form.

It is one if equal steps change the model by multiples of one shape. The ratio of those changes
tells whether the amount of that shape is the parameter itself, its exponential or its power.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gammalike.numerics.arrays import Array

PROPORTIONAL = 1e-4
"""The mismatch that two shapes may have. Models in single precision need this much."""
NO_AMOUNT = 1e-40
"""At which a logarithm or a lifetime stands for no signal, as a model needs a finite value."""


@dataclass(frozen=True)
class Amount:
    """The factor of a parameter's component, which here is the parameter itself."""

    is_linear = True

    @property
    def off(self) -> float:
        """The value at which the component vanishes."""
        return 0.0

    @property
    def is_even(self) -> bool:
        """Whether a negative value gives the same as a positive one."""
        return False

    @property
    def has_pole(self) -> bool:
        """Whether the amount is infinite at 0 and negative below, as for a lifetime."""
        return False

    def of(self, value: Any) -> Any:
        """Return the amount at a value of the parameter."""
        return value

    def value(self, amount: Any) -> Any:
        """Return the finite value of the parameter at an amount."""
        return amount

    def slope(self, amount: Any) -> Any:
        """Return the derivative of `value`."""
        return 1.0

    def within(self, low: float, high: float) -> tuple[Amount, float, float]:
        """Return the form that suits some limits, and the least and the most amount there."""
        return self, low, high


@dataclass(frozen=True)
class Exponential(Amount):
    """The amount is exp(rate (value - reference))."""

    reference: float
    rate: float

    is_linear = False

    @property
    def off(self) -> float:
        """The infinity at which the component vanishes."""
        return -np.inf if self.rate > 0 else np.inf

    def of(self, value: Any) -> Any:
        """Return the amount at a value of the parameter."""
        return np.exp(self.rate * (value - self.reference))

    def value(self, amount: Any) -> Any:
        """Return the finite value of the parameter at an amount."""
        return self.reference + np.log(np.maximum(amount, NO_AMOUNT)) / self.rate

    def slope(self, amount: Any) -> Any:
        """Return the derivative of `value`."""
        return 1 / (self.rate * amount)

    def within(self, low: float, high: float) -> tuple[Amount, float, float]:
        """Return the form itself, and the least and the most amount within some limits."""
        least, most = sorted(self.of(np.array([low, high])))
        return self, least, most


@dataclass(frozen=True)
class Power(Amount):
    """The amount is (value / reference)^rate, which is negative only for an odd rate."""

    reference: float
    rate: float

    is_linear = False

    @property
    def off(self) -> float:
        """0, or infinity for a negative rate."""
        return 0.0 if self.rate > 0 else np.inf

    @property
    def is_even(self) -> bool:
        """Whether the rate is."""
        return self.rate % 2 == 0

    @property
    def has_pole(self) -> bool:
        """Whether the rate is negative and odd."""
        return self.rate < 0 and self.rate % 2 == 1

    def of(self, value: Any) -> Any:
        """Return the amount at a value of the parameter."""
        return np.power(np.divide(value, self.reference), self.rate)

    def value(self, amount: Any) -> Any:
        """Return the finite value of the parameter at an amount."""
        size = np.maximum(np.abs(amount), NO_AMOUNT * (self.rate < 0))
        return self.reference * np.where(amount < 0, -1, 1) * size ** (1 / self.rate)

    def slope(self, amount: Any) -> Any:
        """Return the derivative of `value`."""
        return self.value(amount) / (self.rate * amount)

    def within(self, low: float, high: float) -> tuple[Amount, float, float]:
        """Return the form on a side of 0 that the limits allow, and its amounts there."""
        if self.rate % 2 == 1 and low < 0 < high:
            ends = (-np.inf, np.inf) if self.has_pole else self.of(np.array([low, high]))
            return self, min(ends), max(ends)
        is_positive = low >= 0 or (high > 0 and self.reference > 0)
        form = replace(self, reference=abs(self.reference) * (1 if is_positive else -1))
        ends = np.maximum([low, high], 0.0) if is_positive else np.minimum([low, high], 0.0)
        least, most = sorted(np.abs(ends / form.reference) ** self.rate)
        return form, least, most


def amount_of(view: Callable[[float], Array], value: float, step: float) -> Amount | None:
    """Return the form of an amplitude, from what a model shows up to three steps from a value."""
    here = view(value)
    ratio = _ratio_of_changes(view, here, value + step, value + 2 * step)
    if ratio is None or abs(ratio - 1) <= PROPORTIONAL:
        return None if ratio is None else Amount()
    first = value + step
    following = _ratio_of_changes(view, view(first), value + 2 * step, value + 3 * step)
    if following is None:
        return None
    if abs(following / ratio - 1) <= PROPORTIONAL:
        return Exponential(value, float(np.log(ratio) / step))
    # A power has a constant ratio over equal factors.
    factor = np.cbrt((value + 3 * step) / first)
    a, b, c, d = first * factor ** np.arange(4)
    ratios = _ratio_of_changes(view, view(a), b, c), _ratio_of_changes(view, view(b), c, d)
    if ratios[0] is None or ratios[1] is None or abs(ratios[1] / ratios[0] - 1) > PROPORTIONAL:
        return None
    rate = float(np.log(ratios[0]) / np.log(factor))
    rate = round(rate) if abs(rate - round(rate)) < 10 * PROPORTIONAL else rate
    return Power(abs(first) if rate % 2 == 1 else first, float(rate)) if rate else None


def _ratio_of_changes(
    view: Callable[[float], Array], here: Array, once: float, twice: float
) -> float | None:
    """Return the positive number that turns one change into the next, if there is one."""
    there = view(once)
    size = np.abs(here) + np.abs(there)  # so that the faint end of a spectrum counts too
    size += PROPORTIONAL * size.max(initial=0.0)
    first, second = (there - here) / size, (view(twice) - there) / size
    if not 0 < np.abs(first).max(initial=0.0) < np.inf:
        return None
    k = np.abs(first).argmax()
    ratio = float(second[k] / first[k])
    is_parallel = np.abs(second - ratio * first).max() <= PROPORTIONAL * abs(second[k])
    return ratio if is_parallel and 0 < ratio < np.inf else None
