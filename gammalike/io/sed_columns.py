"""The columns of a flux-point table, in any letter case and any units."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from gammalike.inputs import checks
from gammalike.inputs.units import conversion_factor, holds_energy
from gammalike.io.fits import parse_unit
from gammalike.io.flux_table import FLUX_UNITS
from gammalike.numerics.arrays import Array, Mask

_FLAGS = {"true": True, "t": True, "1": True, "1.0": True}
_FLAGS |= dict.fromkeys(("false", "f", "0", "0.0", "nan", "", "none"), False)
_HEADER = re.compile(r"(\w+)\s*[\[(](.*)[\])]")  # as in "e_ref [TeV]"


def read_table(path: Path) -> Any:
    """Return the Table in an ECSV or CSV file, or the one with flux points in a FITS file."""
    table = checks.optional("astropy.table", "fits").Table
    fits = checks.optional("astropy.io.fits", "fits")
    if not {".fits", ".fit", ".fts"} & {suffix.lower() for suffix in path.suffixes}:
        lines = path.read_text("utf-8-sig").splitlines()
        if not lines:
            raise ValueError("it is empty")
        if "%ECSV" in lines[0]:
            return table.read(lines, format="ascii.ecsv")
        return table.read(lines, format="ascii.csv", comment="#")
    with fits.open(path, memmap=False) as hdus:
        found = [hdu for hdu in hdus if hasattr(hdu, "columns") and _holds_fluxes(hdu)]
        if len(found) != 1:
            raise ValueError(
                f"it has {len(found)} tables of flux points; pass one as Table.read(path, hdu=...)"
            )
        return table.read(found[0], unit_parse_strict="silent")


def _holds_fluxes(hdu: Any) -> bool:
    stems = {name.lower().removesuffix("_ul") for name in hdu.columns.names}
    return bool(stems & {"e_ref", "e_min"} and stems & {*FLUX_UNITS, "norm"})


class Columns:
    """Gives a table's columns as plain numbers, with NaN for whatever is missing."""

    def __init__(self, table: Any, energy_unit: str) -> None:
        headers = {name: _HEADER.fullmatch(name.strip()) for name in table.colnames}
        names = {name: (found[1] if found else name).lower() for name, found in headers.items()}
        self._columns = {names[name]: table[name] for name in names}
        self._units = {names[name]: found[2] for name, found in headers.items() if found}
        if len(self._columns) < len(table.colnames):
            raise ValueError("some columns differ only in their letter case")
        if not len(table):
            raise ValueError("it has no rows")
        self.size = len(table)
        self.meta = {str(key).upper(): value for key, value in table.meta.items()}
        self.energy_unit = energy_unit

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def energy(self, name: str) -> Array:
        """Return an energy."""
        return self.numbers(name) * self._factor(name, self.energy_unit)

    def flux(self, name: str, sed_type: str, dimensions: int = 1) -> Array:
        """Return a flux of this type. Errors, limits and scans may share the unit of the values."""
        wanted = FLUX_UNITS[sed_type].format(energy=self.energy_unit)
        inherits = name.startswith(sed_type) and sed_type in self and not self._unit(name)
        return self.numbers(name, dimensions) * self._factor(sed_type if inherits else name, wanted)

    def reference(self, sed_type: str) -> Array:
        """Return the flux of this type that a norm of 1 stands for."""
        if sed_type == "e2dnde" and "ref_e2dnde" not in self:
            return self.reference("dnde") * self.energy("e_ref") ** 2
        return self.flux(f"ref_{sed_type}", sed_type)

    def numbers(self, name: str, dimensions: int = 1) -> Array:
        """Return a column without regard to its unit."""
        if name not in self:
            return np.full((self.size, 0)[:dimensions], np.nan)
        column = self._columns[name]
        if column.ndim != dimensions:
            what = "one number" if dimensions == 1 else "an array"
            raise ValueError(f"{name} must hold {what} in each row, but has shape {column.shape}")
        values = checks.array(np.asarray(column), name, None)
        is_known = np.isfinite(values) & ~np.asarray(getattr(column, "mask", False))
        return np.where(is_known, values, np.nan)

    def flags(self, name: str) -> Mask:
        """Return a column of truth values, which may be written as numbers or words."""
        words = [str(item).strip().lower() for item in self._columns[name].tolist()]
        if unknown := set(words) - _FLAGS.keys():
            raise ValueError(f"{name} must be true or false, not {min(unknown)!r}")
        return np.array([_FLAGS[word] for word in words])

    def _unit(self, name: str) -> str:
        return str(getattr(self._columns.get(name), "unit", None) or self._units.get(name, ""))

    def _factor(self, name: str, wanted: str) -> float:
        if name not in self:
            return 1.0
        written = self._unit(name)
        if not written:
            raise ValueError(
                f"{name} has no unit; it needs one that converts to {wanted}, "
                f"as in '{name} [{wanted}]'"
            )
        try:
            unit = parse_unit(written)
        except ValueError:
            raise ValueError(f"{name} is in {written!r}, which is not a known unit") from None
        return conversion_factor(_with_energies(unit, wanted), name, wanted)


def _with_energies(unit: Any, wanted: str) -> Any:
    """Return a unit with a frequency as the photon's energy, if that makes it the wanted kind."""
    planck = checks.optional("astropy.constants", "fits").h
    # In a flux per Hz, astropy has cancelled the Hz against the second.
    if unit.is_equivalent("cm-2") or any(base.name.endswith("Hz") for base in unit.bases):
        for energies in (planck * unit, unit / planck):
            if holds_energy(wanted) and energies.unit.is_equivalent(wanted):
                return checks.optional("astropy.units", "fits").Unit(energies)
    return unit
