"""Writing flux points in the SED format of gamma-astro-data-formats."""

from pathlib import Path
from typing import Any

import numpy as np

from gammalike.astro.spectral.flux_points import FluxPoints
from gammalike.astro.spectrum import EDGE_ROUNDING
from gammalike.inputs import checks
from gammalike.io.atomic import replacing
from gammalike.io.fits import PathLike
from gammalike.io.flux_table import CORRELATED, FLUX_UNITS, ONE_SIDED
from gammalike.numerics.arrays import Array
from gammalike.results import write_table


@write_table.register
def _write(points: FluxPoints, path: PathLike) -> None:
    name = Path(path).name.lower()
    if not name.endswith((".ecsv", ".fits", ".fits.gz")):
        raise ValueError(f"path must end in .fits, .fits.gz or .ecsv, but is {path}")
    table = _standard_table(points)
    with replacing(path) as draft:
        if name.endswith(".ecsv"):
            table.write(draft, format="ascii.ecsv")
        else:
            hdu = checks.optional("astropy.io.fits", "fits").table_to_hdu(table)
            hdu.name = "FLUXPOINTS"
            hdu.writeto(draft)


def _standard_table(points: FluxPoints) -> Any:
    # A lower error that ends at zero flux is cut short, and is no measure of the scatter.
    is_cut = points.flux_errn >= points.flux
    symmetric = np.where(is_cut, points.flux_errp, (points.flux_errn + points.flux_errp) / 2)
    trials, delta_ts = _scans(points)
    fluxes = {
        "dnde": points.flux,
        "dnde_err": symmetric,
        "dnde_errn": points.flux_errn,
        "dnde_errp": points.flux_errp,
        "dnde_ul": points.flux_limit,
        "dnde_scan": trials,
    }
    numbers = {
        "dloglike_scan": (points.ts[:, None] - delta_ts) / 2,  # from zero flux
        "ts": points.ts,
        "is_ul": points.is_limit,
    }
    energies = _energies(points)
    units = dict.fromkeys(energies, points.energy_unit)
    units |= dict.fromkeys(fluxes, FLUX_UNITS["dnde"].format(energy=points.energy_unit))
    meta: dict[str, Any] = {"SED_TYPE": "dnde", "METHOD": points.method}
    meta |= {"UL_CONF": round(2 * points.cl - 1, 15), ONE_SIDED: points.cl}
    if points._likelihoods is not None and points._likelihoods.is_correlated:
        meta[CORRELATED] = True
    levels = f"{ONE_SIDED} is one-sided; UL_CONF is two-sided, as in Gammapy"
    comments = [levels, "errors are 1 sigma", *points.notes]
    meta["comments"] = [line.encode("ascii", "replace").decode() for line in comments]
    table = checks.optional("astropy.table", "fits").Table
    return table(energies | fluxes | numbers, units=units, meta=meta)


def _energies(points: FluxPoints) -> dict[str, Array]:
    """Return the energies. Edges get the standard's names only if the bands adjoin.

    Gammapy takes each ``e_min`` for the end of the band before, and moves the points to match.
    """
    adjoin = np.allclose(points.e_min[1:], points.e_max[:-1], rtol=EDGE_ROUNDING, atol=0)
    low, high = ("e_min", "e_max") if adjoin else ("band_min", "band_max")
    return {"e_ref": points.energy, low: points.e_min, high: points.e_max}


def _scans(points: FluxPoints) -> Array:
    """Return the curves' fluxes and rises as two arrays with a row for each band, NaN-padded."""
    size = max(len(curve.values) for curve in points.curves)
    scans = np.full((2, len(points.curves), size), np.nan)
    for row, curve in enumerate(points.curves):
        scans[:, row, : len(curve.values)] = curve.values, curve.delta_ts
    return scans
