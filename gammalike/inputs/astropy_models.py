"""Astropy's models as plain functions."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gammalike.inputs.adapted import SETTING, Adapted, Parameter, limits_of, origin, plain
from gammalike.inputs.units import conversion_factor, standard_unit
from gammalike.numerics.arrays import Args, Array


class AstropyModel(Adapted):
    """A model with one output. If it has several inputs, they are the rows of ``x``."""

    def __init__(self, private: Any, free: Sequence[Parameter], energy_unit: str = "TeV") -> None:
        super().__init__(private, free, energy_unit)
        own = [getattr(private, name) for name in private.param_names]
        self._values = [np.array([p.value], float) for p in own]
        self._positions = [private.param_names.index(p.name) for p in free]
        self._tied = {name: rule for name, rule in private.tied.items() if rule}
        self._input_units = _input_units(private)
        if self._input_units[0] is not None:
            self.x_unit = standard_unit(self._input_units[0], "the model's input", energy_unit)
        # `evaluate` is ten times faster than a call, but leaves units and angles to its caller.
        has_units = any(unit is not None for unit in self._input_units) or any(
            p.unit or p.internal_unit for p in own
        )
        is_transformed = any(p._setter for p in own) or _fixes_inputs(private)
        self._is_bare = not (has_units or is_transformed or self._tied)

    @classmethod
    def of(cls, model: Any, label: str) -> AstropyModel:
        """Adapt the user's object."""
        if model.n_outputs != 1 or len(model.parameters) != len(model.param_names):
            raise ValueError(f"{label} must have one output, and one number for each parameter")
        origins = [origin(part, name) for part in _components(model) for name in part.param_names]
        free = []
        for name, source in zip(model.param_names, origins, strict=True):
            parameter = getattr(model, name)
            if not parameter.fixed and not parameter.tied:
                limits = limits_of(*parameter.bounds)
                unit = None if parameter.unit is None else str(parameter.unit)
                value = np.asarray(parameter.value, float).item()
                free.append(Parameter(name, value, limits, unit, source))
        return cls(copy.deepcopy(model), free)

    def places(self, values: Args) -> list[float]:
        """Return the parameters, free or fixed, that have the dimension of ``x``."""
        numbers = [a.item() for a in self._all(values)]
        if self.x_unit is None:
            return numbers
        units = [getattr(self._private, name).unit for name in self._private.param_names]
        return [
            number * conversion_factor(unit, "x", self.x_unit)
            for number, unit in zip(numbers, units, strict=True)
            if unit is not None and unit.is_equivalent(self.x_unit)
        ]

    def _evaluate(self, x: Array, values: Args) -> Any:
        if self._is_bare:
            inputs = [np.atleast_1d(row) for row in self._rows(x)]
            found = plain(self._private.evaluate(*inputs, *self._all(values)), self._base)
            return found if x.ndim else found.reshape(())
        with SETTING:
            for parameter, value in zip(self.free, values, strict=True):
                getattr(self._private, parameter.name).value = float(value)
            return plain(self._as_given(x), self._base)

    def _as_given(self, x: Array) -> Any:
        for name, rule in self._tied.items():
            setattr(self._private, name, rule(self._private))
        inputs = [
            row if unit is None else row / conversion_factor(unit, "x", self._base) * unit
            for row, unit in zip(self._rows(x), self._input_units, strict=True)
        ]
        return self._private(*inputs)

    def _rows(self, x: Array) -> Any:
        return [x] if len(self._input_units) == 1 else x

    def _all(self, values: Args) -> list[Array]:
        """Return the values of all parameters, as the arrays that `evaluate` takes."""
        arrays = [a.copy() for a in self._values]
        for i, value in zip(self._positions, values, strict=True):
            arrays[i] = np.array(value, float, ndmin=1)
        return arrays


def _components(model: Any) -> Iterator[Any]:
    if not hasattr(model, "op"):
        yield model
        return
    yield from _components(model.left)
    if model.op != "fix_inputs":
        yield from _components(model.right)


def _input_units(model: Any) -> list[Any]:
    """Return the unit of each input. A compound model's own speaks for its leftmost part only."""
    own = [(model.input_units or {}).get(name) for name in model.inputs]
    if own.count(None) == len(own) and hasattr(model, "op") and model.op != "fix_inputs":
        for part in (model.left, model.right):
            if part.n_inputs == model.n_inputs and (units := _input_units(part)) != own:
                return units
    return own


def _fixes_inputs(model: Any) -> bool:
    if not hasattr(model, "op"):
        return False
    return model.op == "fix_inputs" or _fixes_inputs(model.left) or _fixes_inputs(model.right)
