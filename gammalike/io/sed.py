"""Reading flux points in the SED format of gamma-astro-data-formats."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gammalike.inputs import checks
from gammalike.io.band_costs import Bands
from gammalike.io.fits import blaming, check_energy_unit
from gammalike.io.flux_table import CORRELATED, FLUX_UNITS, ONE_SIDED, POWERS, FluxTable, list_rows
from gammalike.io.sed_columns import Columns, read_table
from gammalike.io.sed_scans import read_scans
from gammalike.numerics.arrays import Array, Mask
from gammalike.printing import percent
from gammalike.stats.significance import p_to_sigma, sigma_to_p

_SUFFIXES = "", "_err", "_errn", "_errp", "_min", "_max", "_ul"
_NO_LEVEL = "none", "nan", ""
_GAMMAPY_DIGITS = 7  # to which Gammapy rounds the level of its limits


def read_flux_points(
    source: Any, energy_unit: str = "TeV", *, limit_cl: float | None = None
) -> FluxTable:
    """Read flux points in the SED format of gamma-astro-data-formats.

    All SED types are read: ``dnde``, ``e2dnde``, ``flux``, ``eflux`` and ``likelihood``. Each row
    is read from whichever it has. The notes name every row that cannot be used as it stands.

    Parameters
    ----------
    source : path-like or astropy Table
        A FITS or ECSV file, a table whose columns have units, or a CSV file with a header such as
        ``e_ref [TeV]``.
    energy_unit : str
        The unit for energies, and so for a model's. Areas become cm2, and times s.
    limit_cl : float, optional
        The one-sided level of the upper limits, in place of the table's ``UL_CONF``.

    Returns
    -------
    FluxTable
        Its ``cost`` method gives the likelihood of a model.

    Examples
    --------
    >>> from astropy.table import Table
    >>> import gammalike as gl
    >>> columns = {"e_min": [1, 2], "e_max": [2, 4], "flux": [8.0, 4], "flux_err": [1.0, 1]}
    >>> table = Table(columns, units=["TeV", "TeV", "1e-12 cm-2 s-1", "1e-12 cm-2 s-1"])
    >>> cost = gl.read_flux_points(table).cost(gl.spectra.power_law)
    >>> fit = gl.fit(cost, {"amplitude": 1e-11, "index": 2.5})
    >>> f"{fit.values['amplitude']:.2g}", round(fit.values["index"], 2)
    ('1.6e-11', 2.0)
    """
    check_energy_unit(energy_unit)
    if hasattr(source, "colnames"):
        return _flux_table(Columns(source, energy_unit), limit_cl)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"source must be a path or an astropy Table, not {type(source).__name__}; "
            "for Gammapy's FluxPoints, pass their to_table()"
        )
    path = Path(source).expanduser()
    with blaming(path):
        return _flux_table(Columns(read_table(path), energy_unit), limit_cl)


class _Reading(NamedTuple):
    """All rows as one type of flux gives them, in differential fluxes."""

    sed_type: str
    columns: dict[str, Any]
    notes: dict[str, Mask]
    lacks_energy: Mask

    def rank(self, is_flagged: Mask) -> Array:
        """Return how well it serves each row. Unless flagged, a measurement is above a limit."""
        columns = self.columns
        is_measured = np.isfinite(columns["flux"] + columns["flux_errp"])
        is_limit = columns["is_limit"]
        has_scan = np.isfinite(columns["scan_delta_ts"]).any(axis=1)
        return np.select([has_scan, is_limit & is_flagged, is_measured, is_limit], [4, 3, 2, 1], 0)


def _flux_table(columns: Columns, limit_cl: float | None) -> FluxTable:
    """Read each row from the first type of flux that has the most to say of it."""
    notes: list[str] = []
    is_flagged = columns.flags("is_ul") if "is_ul" in columns else np.zeros(columns.size, bool)
    first, *others = _representations(columns)
    readings = [_read(columns, *first, is_flagged, notes)]
    readings += [_read(columns, *other, is_flagged, None) for other in others]
    choice = np.argmax([reading.rank(is_flagged) for reading in readings], axis=0)
    fields = dict(readings[0].columns)
    for k, reading in enumerate(readings):
        for name in fields.keys() - {"scan_flux", "scan_delta_ts"}:
            fields[name] = np.where(choice == k, reading.columns[name], fields[name])
        for what, rows in reading.notes.items():
            _say(notes, rows & (choice == k), what)
    kinds = np.array([own.sed_type if own.sed_type in POWERS else "dnde" for own in readings])
    has_limits = bool(np.isfinite(fields["flux_limit"]).any())
    table = FluxTable(
        sed_type=str(kinds[np.bincount(choice).argmax()]),
        row_types=kinds[choice],
        **fields,
        ts=columns.numbers("ts"),
        cl=_level(columns, limit_cl, notes) if has_limits else None,
        energy_unit=columns.energy_unit,
    )
    for reading in readings:
        _check_energies(columns, reading, ~table.is_usable)
    _say(notes, ~table.is_usable, "left out of the cost: no scan, limit, or flux with errors")
    if "success" in columns:
        _say(notes, table.is_usable & ~columns.flags("success"), "used, though marked as failed")
    if columns.meta.get(CORRELATED):
        notes.append("the points share an uncertain background, so a fit's errors are too small")
    return replace(table, notes=tuple(notes))


@np.errstate(all="ignore")  # in rows without data
def _read(
    columns: Columns, sed_type: str, is_normalised: bool, is_flagged: Mask, notes: list[str] | None
) -> _Reading:
    """Read one type of flux; with ``notes`` to add to, also its scans."""
    if is_normalised:
        reference = columns.reference(sed_type)
        given = {end: columns.numbers(f"norm{end}") * reference for end in _SUFFIXES}
    else:
        given = {end: columns.flux(f"{sed_type}{end}", sed_type) for end in _SUFFIXES}
    points, remarks = _points(given, is_flagged)
    scans = (np.empty((columns.size, 0)),) * 2
    if notes is not None:
        scans = read_scans(columns, sed_type, points["flux"], notes)
    energies, size = _energies(columns, sed_type)
    has_data = np.isfinite(np.column_stack([given[""], given["_ul"], scans[1]])).any(axis=1)
    found = {name: values / size for name, values in points.items() if name != "is_limit"}
    found |= {"is_limit": points["is_limit"] & (size > 0), "scan_flux": scans[0] / size[:, None]}
    found["scan_delta_ts"] = np.where(size[:, None] > 0, scans[1], np.nan)
    return _Reading(sed_type, found | energies, remarks, has_data & ~(size > 0))


def _check_energies(columns: Columns, reading: _Reading, is_lost: Mask) -> None:
    """Raise if a row is lost only because its energies are wrong."""
    is_excused = ~(reading.lacks_energy & is_lost)
    for name in _needs(reading.sed_type):
        values = columns.energy(name)
        checks.require((values > 0) | is_excused, name, checks.POSITIVE, values)
    checks.require(is_excused, "e_max", "above e_min", columns.energy("e_max"))


def _needs(sed_type: str) -> tuple[str, ...]:
    return ("e_min", "e_max") if sed_type in POWERS else ("e_ref",)


def _say(notes: list[str], rows: Mask, what: str) -> None:
    if rows.any():
        notes.append(f"{list_rows(rows)}: {what}")


def _representations(columns: Columns) -> list[tuple[str, bool]]:
    """Return the types of flux to read, the preferred first, and which are given as ``norm``."""
    stated = str(columns.meta.get("SED_TYPE", "")).strip().lower()
    present = [name for name in FLUX_UNITS if name in columns or f"{name}_ul" in columns]
    if stated in FLUX_UNITS and stated not in present:
        raise ValueError(f"its SED_TYPE is {stated}, but it has no such column")
    found = [
        (name, False)
        for name in sorted(present, key=lambda name: (name != stated, name not in columns))
    ]
    # A band's counts follow the integral over it more closely than the flux at one energy.
    order = ("flux", "eflux", "dnde") if "e_min" in columns else ("dnde",)
    references = [(name, True) for name in order if f"ref_{name}" in columns and "norm" in columns]
    found = references[:1] + found if stated == "likelihood" else found + references[:1]
    if not found:
        raise ValueError(
            f"it has none of the columns {', '.join(FLUX_UNITS)}, nor norm with ref_dnde, ref_flux "
            "or ref_eflux. A text file needs commas, and a header such as 'e_ref [TeV]'"
        )
    complete = [own for own in found if all(name in columns for name in _needs(own[0]))]
    if not complete:
        lacking = next(name for name in _needs(found[0][0]) if name not in columns)
        raise ValueError(f"it has no column {lacking}, which the SED type {found[0][0]} needs")
    return complete


def _points(given: dict[str, Array], is_flagged: Mask) -> tuple[dict[str, Any], dict[str, Mask]]:
    """Return the flux, its errors and its limit, which of them stands for each row, and notes."""
    flux, limit = given[""], given["_ul"]
    is_signed = not np.any(given["_errn"] > 0)  # else a negative error marks a missing one
    below = _first_positive(-given["_errn"] if is_signed else given["_errn"], flux - given["_min"])
    above = _first_positive(given["_errp"], given["_max"] - flux)
    lower = _first_positive(below, given["_err"], above)
    upper = _first_positive(above, given["_err"], below)
    is_measured = np.isfinite(flux + upper)
    is_flagged = is_flagged | (~is_measured & np.isfinite(limit))
    in_place = is_flagged & np.isnan(limit) & ~is_measured & (flux > 0)
    limit = np.where(in_place, flux, limit)
    is_limit = is_flagged & (limit > 0)
    is_one_sided = ~(given["_err"] > 0) & ((below > 0) != (above > 0))
    notes = {
        "its lower error is negative, and is taken by its size": is_signed & (given["_errn"] < 0),
        "marked as a limit but has none, so its flux is taken as the limit": in_place,
        "no positive limit, so its flux is used": is_flagged & ~is_limit & is_measured,
        "has one error, which serves for both sides": is_one_sided & is_measured & ~is_limit,
    }
    errors = {"flux_errn": lower, "flux_errp": upper}
    return {
        "flux": np.where(in_place, np.nan, flux),
        **errors,
        "flux_limit": limit,
        "is_limit": is_limit,
    }, notes


def _first_positive(*choices: Array) -> Array:
    """Return each row's first error that is defined, which a negative one is not."""
    return np.select([choice > 0 for choice in choices], choices, np.nan)


def _energies(columns: Columns, sed_type: str) -> tuple[dict[str, Array], Array]:
    """Return the energies, and the flux of this type that a differential flux of 1 stands for.

    For an integral, that is by the table's own reference spectrum, or else for E^-2.
    """
    e_min, e_max, energy = map(columns.energy, ("e_min", "e_max", "e_ref"))
    size = np.where(energy > 0, energy**2 if sed_type == "e2dnde" else 1.0, np.nan)
    scale = np.ones(columns.size)
    if sed_type in POWERS:
        bands = Bands(e_min, e_max, POWERS[sed_type])
        width = np.where((e_min > 0) & (e_max > e_min), bands.width, np.nan)
        own = columns.reference(sed_type) / columns.reference("dnde") * size
        scale = np.where(own > 0, width / own, 1.0)
        energy, size = np.where(own > 0, energy, bands.centre), width / scale
    return {"e_min": e_min, "e_max": e_max, "energy": energy, "scale": scale}, size


def _level(columns: Columns, limit_cl: float | None, notes: list[str]) -> float | None:
    """Return the one-sided level of the limits, if it is known."""
    meta = columns.meta
    stated = {"limit_cl": limit_cl, ONE_SIDED: meta.get(ONE_SIDED), "UL_CONF": meta.get("UL_CONF")}
    if "N_SIGMA_UL" in meta:
        stated["N_SIGMA_UL"] = f"{meta['N_SIGMA_UL']} sigma"
    known = [name for name, given in stated.items() if str(given).strip().lower() not in _NO_LEVEL]
    if not known:
        return None
    cl = _read_level(stated[known[0]], known[0])
    is_probability = known[0] == "UL_CONF" and "sigma" not in str(stated["UL_CONF"]).lower()
    if is_probability and 0 < cl < 1 and _is_two_sided(columns, cl):
        notes.append(
            f"UL_CONF {cl} is two-sided, as Gammapy writes it: the limits are at "
            f"{percent((1 + cl) / 2)}"
        )
        cl = (1 + cl) / 2
    checks.require(0.5 < cl < 1, known[0], "between 0.5 and 1", cl)
    return cl


def _read_level(given: Any, name: str) -> float:
    """Read a number, or a text such as "0.95", "95 %" or "2 sigma"."""
    if not isinstance(given, str):
        return checks.scalar(given, name, None)
    if not (found := re.fullmatch(r"([\d.]+)\s*(%|sigmas?|)", given.strip().lower())):
        raise ValueError(f"{name} is {given!r}; pass the one-sided level, such as limit_cl=0.95")
    number = float(found[1])
    return {"": number, "%": number / 100}.get(found[2]) or 1 - float(sigma_to_p(number, 1))


def _is_two_sided(columns: Columns, cl: float) -> bool:
    """Whether Gammapy wrote a level: by its columns, or as nobody would type such a number."""
    if "UL_CONF is one-sided" in str(columns.meta.get("COMMENTS")):
        return False
    if "stat" in columns and "success" in columns:
        return True
    sigma = round(p_to_sigma(1 - cl, 2), 3)
    is_round = round(cl, _GAMMAPY_DIGITS - 3) == cl
    return not is_round and abs(1 - sigma_to_p(sigma, 2) - cl) < 10.0**-_GAMMAPY_DIGITS
