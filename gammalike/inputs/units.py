"""Astropy's units, which are imported only when a quantity turns up.

Every dimension is checked here. Units are kept as strings, so that nothing else needs astropy.
"""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

STANDARD = "TeV, cm and s"
"""As ``unit``: take a quantity of any dimension, and express it in these base units."""
EXPOSURES = ("cm2 s", "cm2", "s", "")
"""The units of an exposure: for a flux, a fluence, a rate, or a density of counts."""
_OR = " or "


def base_units(energy_unit: str | None) -> str:
    """Return `STANDARD`, with another energy unit in the place of TeV if one is given."""
    return STANDARD.replace("TeV", energy_unit or "TeV")


def either(*units: str) -> str:
    """Return what stands, as ``unit``, for the first of these to which a quantity converts."""
    return _OR.join(dict.fromkeys(units))


def unit_of(value: Any) -> Any:
    """Return the astropy unit of a quantity, a table column or a list of them, or None."""
    if isinstance(value, list | tuple):
        return unit_of(value[0]) if value else None
    unit = getattr(value, "unit", None)
    return unit if hasattr(unit, "decompose") else None


@lru_cache(maxsize=256)
def conversion_factor(given: Any, name: str, wanted: str) -> float:
    """Return the number that converts the unit ``given`` to ``wanted``."""
    from astropy import units as u

    if _OR in wanted:
        return conversion_factor(given, name, matching(given, name, tuple(wanted.split(_OR))))
    try:
        bare = _without_counts(u.Unit(given))
        return float(bare.to(_target_unit(bare, wanted)))
    except (ValueError, AttributeError, u.UnitsError):
        found = str(given) or "no unit"
        goal = wanted or "a pure number"
        remedy = "; pass plain numbers" if "," in wanted else ""
        raise ValueError(
            f"{name} is in {found}, which does not convert to {goal}{remedy}"
        ) from None


def plain_number(value: Any, name: str, unit: str) -> Any:
    """Return a quantity as a number in ``unit``, and anything else as it is."""
    given = unit_of(value)
    return value if given is None else value.value * conversion_factor(given, name, unit)


@lru_cache(maxsize=256)
def matching(given: Any, name: str, options: tuple[str, ...]) -> str:
    """Return the first of several units to which ``given`` converts, or raise with the first."""
    errors = []
    for option in options:
        try:
            conversion_factor(given, name, option)
            return option
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def standard_unit(given: Any, name: str, energy_unit: str | None = None) -> str:
    """Return the unit that a quantity has once it is converted to the base units."""
    from astropy import units as u

    base = base_units(energy_unit)
    conversion_factor(given, name, base)
    return str(_target_unit(_without_counts(u.Unit(given)), base))


@lru_cache(maxsize=256)
def other_base_unit(given: str, energy_unit: str | None) -> str | None:
    """Return the unit that plain numbers of this dimension have, if that is not ``given``."""
    try:
        factor = conversion_factor(given, "", base_units(energy_unit))
    except ValueError:  # plain numbers have no unit of their own for an angle or a temperature
        return None
    return None if math.isclose(factor, 1) else standard_unit(given, "", energy_unit)


def require_pure(value: Any, name: str) -> None:
    """Raise for a quantity with a dimension, where only the user's model knows the right unit."""
    if (given := unit_of(value)) is not None:
        try:
            conversion_factor(given, name, "")
        except ValueError as error:
            raise ValueError(
                f"{error}; pass the plain number, in the unit that your model assumes for it"
            ) from None


def same_dimension(**given: Any) -> None:
    """Raise unless all quantities among the named arguments have one dimension."""
    found = [
        (name, unit)
        for name, value in given.items()
        for item in (value if _is_flat_list(value) else [value])
        if (unit := unit_of(item)) is not None
    ]
    for name, unit in found[1:]:
        conversion_factor(unit, name, str(found[0][1]))


def check_shared_dimension(name: str, first: str, second: str) -> None:
    """Raise if two terms take a parameter in different dimensions. Each may allow `either`."""
    if first == second:
        return
    for option in first.split(_OR):
        with suppress(ValueError):
            conversion_factor(option, name, second)
            return
    one, other = (unit.split(_OR)[0] or "no unit" for unit in (first, second))
    raise ValueError(
        f"{name} is in {one} in one term and in {other} in another; give the terms the same kind "
        "of data, or a model for each kind, or tell the parameters apart with name="
    )


def _is_flat_list(value: Any) -> bool:
    """Whether it lists single numbers. The rows of a nested list may be different coordinates."""
    if not (isinstance(value, list | tuple) and value):
        return False
    return not isinstance(value[0], list | tuple) and np.ndim(value[0]) == 0


def holds_energy(given: Any) -> bool:
    """Whether the numbers that stand for a unit depend on the choice of the energy unit."""
    if given is None:
        return False
    from astropy import units as u

    return u.kg in u.Unit(given).decompose().bases


@lru_cache(maxsize=256)
def reciprocal(*units: str) -> str:
    """Return one over the product of some units, of which "" is a pure number."""
    from astropy import units as u

    return str(math.prod(map(u.Unit, units), start=u.one) ** -1)


@lru_cache(maxsize=256)
def product(scale: float, *powers: tuple[str, int]) -> str:
    """Return a number times units, each to a power."""
    from astropy import units as u

    unit = math.prod((u.Unit(unit) ** power for unit, power in powers), start=u.one)
    return str(unit) if scale == 1 else f"{scale} {unit.to_string(fraction=False)}"


def _without_counts(unit: Any) -> Any:
    """Drop counts and photons, which are pure numbers here but units to astropy."""
    from astropy import units as u

    powers = _si_powers(unit)
    return unit / u.ct ** powers.get(u.ct, 0) / u.ph ** powers.get(u.ph, 0)


def _si_powers(unit: Any) -> dict[Any, float]:
    in_si = unit.decompose()
    return dict(zip(in_si.bases, in_si.powers, strict=True))


def _target_unit(given: Any, wanted: str) -> Any:
    """Return the astropy unit that ``wanted`` means for a quantity in ``given``."""
    from astropy import units as u

    energy_unit, is_standard, _ = wanted.partition(",")
    if not is_standard:
        return _without_counts(u.Unit(wanted))
    # Every kg belongs to an energy, kg m^2 / s^2. Lengths and times are what then remains.
    powers = _si_powers(given)
    energy = powers.get(u.kg, 0)
    length = powers.get(u.m, 0) - 2 * energy
    time = powers.get(u.s, 0) + 2 * energy
    return u.Unit(energy_unit) ** energy * u.cm**length * u.s**time
