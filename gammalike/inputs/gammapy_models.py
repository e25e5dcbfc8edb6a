"""Gammapy's spectral models as plain functions."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gammalike.inputs.adapted import SETTING, Adapted, Parameter, limits_of, origin, plain
from gammalike.inputs.units import conversion_factor
from gammalike.numerics.arrays import Args, Array
from gammalike.numerics.memo import Memo

Formula = Callable[[Array, Args], Any]

_SMOOTH = {
    "ConstantSpectralModel",
    "ExpCutoffPowerLaw3FGLSpectralModel",
    "ExpCutoffPowerLawNormSpectralModel",
    "ExpCutoffPowerLawSpectralModel",
    "LogParabola2SpectralModel",
    "LogParabolaNormSpectralModel",
    "LogParabolaSpectralModel",
    "PowerLaw2SpectralModel",
    "PowerLawNormSpectralModel",
    "PowerLawSpectralModel",
    "SuperExpCutoffPowerLaw3FGLSpectralModel",
}
_ARITHMETIC = _SMOOTH | {"GaussianSpectralModel", "SmoothBrokenPowerLawSpectralModel"}
"""Their formulas hold no unit, so they give the same on plain numbers in any one set of units."""


class GammapyModel(Adapted):
    """A spectral model. Parameters of the same name get their component's number, from 0."""

    def __init__(self, private: Any, free: Sequence[Parameter], energy_unit: str = "TeV") -> None:
        super().__init__(private, free, energy_unit)
        self.x_unit = energy_unit
        self.is_smooth = all(_class_name(part) in _SMOOTH for part in _components(private))
        self._positions = [p for p in _distinct(private) if not p.frozen]
        self._formula = self._compile(private)
        self._energies = [
            self._source(p, energy_unit) for p in _distinct(private) if p.unit.is_equivalent("TeV")
        ]

    @classmethod
    def of(cls, model: Any, label: str) -> GammapyModel:
        """Adapt the user's object."""
        if getattr(model, "type", None) != "spectral":
            raise TypeError(
                f"{label} must be a spectral model, not a {type(model).__name__}; of a SkyModel, "
                "pass its spectral_model"
            )
        free = [_read(p, name, label) for p, name in _names(model).items() if not p.frozen]
        return cls(copy.deepcopy(model), free)

    def places(self, values: Args) -> list[float]:
        """Return the parameters that are energies, whether free or frozen."""
        return [energy(values) for energy in self._energies]

    def _evaluate(self, x: Array, values: Args) -> Any:
        return self._formula(x, values)

    def _as_given(self, x: Array) -> Any:
        return self._private(_with_unit(x.ravel(), self.energy_unit))

    def _compile(self, model: Any) -> Formula:
        if _is_compound(model):
            return _Compound(model.operator, *map(self._compile, (model.model1, model.model2)))
        if _class_name(model) in _ARITHMETIC:
            sources = [self._source(p, self._base) for p in model.parameters]
            return _Arithmetic(type(model), dict(zip(model.parameters.names, sources, strict=True)))
        free = {self._positions.index(p): p for p in model.parameters if not p.frozen}
        return _Called(model, free, self.energy_unit, self._base)

    def _source(self, parameter: Any, unit: str) -> _Source:
        factor = conversion_factor(parameter.unit, parameter.name, unit)
        if parameter.frozen:
            return _Source(None, np.float64(factor * parameter.value))
        return _Source(self._positions.index(parameter), np.float64(factor))


@dataclass(frozen=True)
class _Source:
    """Where a number comes from: ``factor`` times a free parameter, or ``factor`` alone."""

    position: int | None
    factor: np.float64

    def __call__(self, values: Args) -> Any:
        return self.factor if self.position is None else self.factor * values[self.position]


@dataclass(frozen=True)
class _Compound:
    operator: Callable[[Any, Any], Any]
    left: Formula
    right: Formula

    def __call__(self, x: Array, values: Args) -> Any:
        return self.operator(self.left(x, values), self.right(x, values))


@dataclass(frozen=True)
class _Arithmetic:
    """One of Gammapy's formulas, on plain numbers. That is 30 times faster, and broadcasts."""

    kind: Any
    sources: dict[str, _Source]

    def __call__(self, x: Array, values: Args) -> Any:
        return self.kind.evaluate(x, **{name: get(values) for name, get in self.sources.items()})


@dataclass(frozen=True)
class _Called:
    """Any other component, called with quantities. An absorption table is thus read only once."""

    model: Any
    free: dict[int, Any]
    energy_unit: str
    base: str
    memo: Memo[Array] = field(default_factory=Memo)

    def __call__(self, x: Array, values: Args) -> Array:
        own = [values[i] for i in self.free]
        if np.ndarray not in map(type, own):
            return self._at(x, own)
        x, *columns = np.broadcast_arrays(x, *own)
        rows = np.transpose([column[:, 0] for column in columns])
        # Neighbours with the same values, as the cells of one integral are, take one call.
        firsts = np.flatnonzero(np.r_[True, np.any(rows[1:] != rows[:-1], axis=1)])
        pairs = zip(np.split(x, firsts[1:]), rows[firsts].tolist(), strict=True)
        return np.concatenate([self._at(*pair) for pair in pairs])

    def _at(self, x: Array, own: list[float]) -> Array:
        key = x.tobytes(), *own
        found = self.memo.get(key)
        if found is None:
            with SETTING:
                for parameter, value in zip(self.free.values(), own, strict=True):
                    parameter.value = value
                given = self.model(_with_unit(x.ravel(), self.energy_unit))
            found = self.memo.keep(key, np.broadcast_to(plain(given, self.base), x.size))
        return found.reshape(x.shape).copy()


def _read(parameter: Any, name: str, label: str) -> Parameter:
    if getattr(parameter, "prior", None) is not None:
        raise ValueError(
            f"{label} has a prior on {name}, which would be ignored; remove it, and add iminuit's "
            "NormalConstraint to the cost"
        )
    limits = limits_of(parameter.min, parameter.max)
    unit = str(parameter.unit)
    return Parameter(name, parameter.value, limits, unit, origin(parameter, parameter.name))


def _names(model: Any) -> dict[Any, str]:
    """Name all parameters, frozen ones too, so that freezing one renames no other."""
    uses = Counter(parameter.name for parameter in _distinct(model))
    names: dict[Any, str] = {}
    for number, component in enumerate(_components(model)):
        for parameter in (p for p in component.parameters if p not in names):
            name = parameter.name
            while uses[parameter.name] > 1 and (name in uses or name in names.values()):
                name += f"_{number}"
            names[parameter] = name
    return names


def _with_unit(x: Array, unit: str) -> Any:
    from astropy import units as u

    return u.Quantity(x, unit)


def _class_name(model: Any) -> str | None:
    """Return the name of one of Gammapy's own classes. A subclass may have another formula."""
    kind = type(model)
    return kind.__name__ if kind.__module__.startswith("gammapy.") else None


def _is_compound(model: Any) -> bool:
    return _class_name(model) == "CompoundSpectralModel"


def _components(model: Any) -> Iterator[Any]:
    if _is_compound(model):
        yield from _components(model.model1)
        yield from _components(model.model2)
    else:
        yield model


def _distinct(model: Any) -> list[Any]:
    """Return the parameters, with linked ones once."""
    return list(dict.fromkeys(model.parameters))
