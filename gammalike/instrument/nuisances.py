"""How a cost's nuisance keywords become parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gammalike.inputs import checks
from gammalike.inputs.model import Limits, Model
from gammalike.inputs.units import require_pure
from gammalike.numerics.arrays import Args, Array
from gammalike.stats.measurements import Measurement, Normal

Nuisance: TypeAlias = float | Measurement


@dataclass(frozen=True)
class Factor:
    """A nuisance as a cost sees it: the parameter at ``position``, or else a known value."""

    value: float = 1.0
    position: int | None = None

    def __call__(self, args: Args) -> Any:
        """Return the value."""
        return self.value if self.position is None else args[self.position]

    def times(self, values: Any, args: Args) -> Array:
        """Multiply, sparing a large array the multiplication by a known 1."""
        is_one = self.position is None and self.value == 1
        product: Array = values if is_one else values * self(args)
        return product


ONE = Factor()


class Signature:
    """Collects a cost's parameters: first the model's, then one for each measured nuisance."""

    def __init__(self, parameters: Limits) -> None:
        self.parameters = dict(parameters)
        self.measurements: dict[str, Measurement] = {}

    def add_background(self, background: Model, names: Sequence[str] | None) -> slice:
        """Register the parameters of a background's model, and return their positions."""
        own, first = background.parameters(names), len(self.parameters)
        if clash := sorted(set(own) & set(self.parameters)):
            raise ValueError(
                f"model and background both have {', '.join(clash)}; rename those of the "
                "background with background_name="
            )
        self.parameters |= own
        return slice(first, len(self.parameters))

    def add(
        self, keyword: str, given: Any, rule: str = checks.POSITIVE, *, signed: bool = False
    ) -> Factor:
        """Register what was given for a keyword; its value must be as ``rule`` says.

        A measured parameter stays non-negative unless it is ``signed``.
        """
        if not isinstance(given, Measurement):
            require_pure(given, keyword)
            return Factor(checks.scalar(given, keyword, rule))
        if given.shape or given.keep is not None:
            raise ValueError(f"{keyword} must be one measurement, not an array of them")
        value = checks.scalar(given.value, keyword, rule)
        if getattr(given, "sigma", None) == 0:
            return Factor(value)
        name = given.name or keyword
        if name in self.parameters and self.measurements.get(name) is not given:
            raise ValueError(
                f"the cost already has a parameter {name!r}; give {keyword}'s measurement "
                "another name="
            )
        self.parameters[name] = None if signed and isinstance(given, Normal) else given.limits
        self.measurements[name] = given
        return Factor(position=list(self.parameters).index(name))


@dataclass(frozen=True, eq=False)
class Flux:
    """A model of ``size`` parameters as an instrument with energy scale k sees it: f(E / k) / k."""

    model: Model
    size: int
    scale: Factor = ONE

    def __call__(self, x: Array, args: Args) -> Array:
        """Return the values for all of the cost's parameters."""
        if self.scale is ONE:
            return self.model(x, args[: self.size])
        k = self.scale(args)
        return np.asarray(self.model(self._true(x, k), args[: self.size]) / k)

    def places(self, args: Args) -> Sequence[float]:
        """Return where the model may have a line or a break, before the energy scale."""
        return self.model.places(args[: self.size])

    def gradient(self, grad: Any, x: Array, args: Args) -> Array:
        """Return the derivatives for the model's parameters, given the model's own."""
        k = self.scale(args)
        shape = x.shape if self.model.dimensions == 1 else x.shape[1:]
        rows = grad(self._true(x, k), *self.model.packed(args[: self.size]))
        return np.asarray(stack_gradient(rows, self.size, shape) / k)

    def _true(self, x: Array, k: Any) -> Array:
        return x / k if self.model.dimensions == 1 else np.stack([x[0] / k, *x[1:]])


def energy_scale_factor(signature: Signature, given: Nuisance) -> Factor:
    """Register an energy scale, and return `ONE` itself if it changes nothing."""
    factor = signature.add("energy_scale", given)
    return ONE if factor == ONE else factor


def stack_gradient(rows: Any, size: int, shape: tuple[int, ...]) -> Array:
    """Return what a user's gradient gave, as one row of ``shape`` for each parameter."""
    if len(rows) != size:
        raise ValueError(f"grad must return {size} rows, one per parameter, not {len(rows)}")
    return np.array([checks.to_shape(row, "a row of grad", shape) for row in rows], dtype=float)
