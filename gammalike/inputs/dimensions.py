"""The dimensions of the built-in spectra, which are plain functions and hold no units."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gammalike.inputs.units import either, product, unit_of

F = TypeVar("F", bound=Callable[..., Any])


class Dimension(NamedTuple):
    """A parameter's dimension, as powers of the spectrum's value and of its coordinate."""

    result: int
    x: int


PURE = Dimension(0, 0)
ENERGY = Dimension(0, 1)
PER_ENERGY = Dimension(0, -1)
DIFFERENTIAL = Dimension(1, 0)
INTEGRAL = Dimension(1, 1)

_SPECTRA: dict[int, dict[str, Dimension]] = {}  # by address, as not all models can be hashed


def spectrum(**dimensions: Dimension) -> Callable[[F], F]:
    """Declare that a function is a differential flux, with the dimension of each parameter."""

    def declare(function: F) -> F:
        _SPECTRA[id(function)] = dimensions
        return function

    return declare


def dimensions_of(function: Any) -> dict[str, Dimension]:
    """Return the dimensions of a declared spectrum's parameters, in order. Others have none."""
    if isinstance(function, partial):
        known = dimensions_of(function.func)
        return {name: known[name] for name in known if name not in function.keywords}
    return _SPECTRA.get(id(function), {})


def parameter_unit(function: Any, position: int, x: str, results: Sequence[str]) -> str:
    """Return the unit of a declared spectrum's parameter, if its value is in any of ``results``."""
    own = list(dimensions_of(function).values())[position]
    # The keyword `unit` of a spectrum is the unit in which its amplitude is counted.
    scale = getattr(function, "keywords", {}).get("unit", 1) ** own.result
    return either(*(product(scale, (unit, own.result), (x, own.x)) for unit in results))


def flux_unit(energy: str, power: int = -1, scale: float = 1) -> str:
    """Return the unit of a differential flux, or with ``power`` of its integral with E to that."""
    if power > 0:
        return f"{energy} / (cm2 s)"
    return f"{scale:g} / (cm2 s {energy})" if power < 0 else f"{scale:g} / (cm2 s)"


def parameter_units(function: Any, energy: str) -> list[str]:
    """Return the units of a declared spectrum's parameters, if its value is a flux."""
    if unit_of(scale := getattr(function, "keywords", {}).get("unit", 1)) is not None:
        return []
    units = {
        PURE: "",
        ENERGY: energy,
        PER_ENERGY: f"1 / {energy}",
        DIFFERENTIAL: flux_unit(energy, -1, scale),
        INTEGRAL: flux_unit(energy, 0, scale),
    }
    return [units[dimension] for dimension in dimensions_of(function).values()]
