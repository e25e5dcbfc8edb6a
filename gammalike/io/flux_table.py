"""Published flux points, and their likelihood."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.chi2 import Chi2
from gammalike.cost.sum import Sum
from gammalike.cost.tabulated import Tabulated
from gammalike.inputs import checks
from gammalike.inputs.model import Function
from gammalike.io.band_costs import BandChi2, Bands, BandTabulated
from gammalike.numerics.arrays import Array, Mask
from gammalike.printing import percent
from gammalike.results import Table, flux_cells, result, spectral_units

FLUX_UNITS = {
    "dnde": "1 / (cm2 s {energy})",
    "e2dnde": "{energy} / (cm2 s)",
    "flux": "1 / (cm2 s)",
    "eflux": "{energy} / (cm2 s)",
}
"""The standard's SED types, each with its unit here."""
POWERS = {"flux": 0, "eflux": 1}
"""The types that are integrals, with the power of the energy under the integral."""
ONE_SIDED = "UL_CL1S"
"""Our keyword for the one-sided level of limits."""
CORRELATED = "SHAREBKG"
"""Our keyword for points that share an uncertain background or component."""

_COLUMNS = "e_min", "e_max", "energy", "flux", "flux_errn", "flux_errp", "flux_limit", "ts"


@result
class FluxTable(Table):
    """The result of `read_flux_points`, with one element per row in each array, or else NaN.

    Attributes
    ----------
    sed_type : {"dnde", "flux", "eflux"}
        Whether a model is compared at ``energy``, or through the integral of f or E f over the
        band. Such an integral is held as the flux that it means for the table's reference spectrum,
        or else for E^-2.
    row_types : array of str
        The same for each row, since they may differ.
    scale : array
        The flux of each row over that for E^-2 at the geometric centre.
    e_min, e_max, energy : array
        The band, and the energy of the point. For E^-2, that is the geometric centre.
    flux, flux_errn, flux_errp : array
        The differential flux with its lower and upper 1 sigma errors, in ``energy_unit``, cm and s.
    flux_limit, is_limit : array
        Its upper limit, and whether that stands for the row.
    ts : array
        The row's TS against no signal.
    scan_flux, scan_delta_ts : array
        One row of trial fluxes for each, and the rise of -2 ln L there.
    cl : float or None
        The one-sided level of the limits, if it is known.
    """

    sed_type: str
    e_min: Array
    e_max: Array
    energy: Array
    flux: Array
    flux_errn: Array
    flux_errp: Array
    flux_limit: Array
    ts: Array
    is_limit: Mask
    scan_flux: Array
    scan_delta_ts: Array
    cl: float | None
    energy_unit: str
    row_types: Any = None
    scale: Any = 1.0

    @property
    def has_scan(self) -> Mask:
        """Which rows have a likelihood scan."""
        return np.asarray(np.isfinite(self.scan_delta_ts).any(axis=1))

    @property
    def is_usable(self) -> Mask:
        """Which rows enter the cost: those with a scan, a limit, or a flux with errors."""
        return self.has_scan | self.is_limit | np.isfinite(self.flux + self.flux_errp)

    def cost(
        self,
        model: Function,
        *,
        scans: bool = True,
        mask: ArrayLike | None = None,
        limit_cl: float | None = None,
        **options: Any,
    ) -> Any:
        """Return the cost of a differential flux, which integral types compare with its integral.

        Rows with a scan make a `Tabulated`, and the others a `Chi2`. With both, it is their sum.

        Parameters
        ----------
        model : callable
            ``f(energy, a, b, ...)``.
        scans : bool
            If false, the errors and limits are used in place of the scans.
        mask : array-like of bool, optional
            True keeps a row.
        limit_cl : float, optional
            The one-sided level of the limits, in place of ``cl``.
        **options
            Passed on to the costs, such as ``efficiency``.
        """
        used = self.is_usable
        if mask is not None:
            used = used & checks.flags(mask, "mask", used.shape)
        if not used.any():
            raise ValueError("no row that is kept has a scan, a limit, or a flux with errors")
        scanned = used & self.has_scan & scans
        options = {"energy_unit": self.energy_unit} | options
        costs: list[Chi2 | Tabulated] = []
        for sed_type in FLUX_UNITS:
            own = used & (
                np.asarray(self.sed_type if self.row_types is None else self.row_types) == sed_type
            )
            if (own & scanned).any():
                costs.append(self._tabulated(sed_type, own & scanned, model, options))
            if (own & ~scanned).any():
                level = {"limit_cl": self.cl if limit_cl is None else limit_cl}
                costs.append(self._chi2(sed_type, own & ~scanned, model, options | level))
        costs = [cost.of_fluxes() for cost in costs]
        costs[0] = costs[0].with_source_notes(self.notes)
        return costs[0] if len(costs) == 1 else Sum(*costs)

    def _bands(self, sed_type: str, rows: Mask) -> Bands | None:
        if sed_type not in POWERS:
            return None
        return Bands(self.e_min[rows], self.e_max[rows], POWERS[sed_type])

    def _tabulated(
        self, sed_type: str, rows: Mask, model: Function, options: dict[str, Any]
    ) -> Tabulated:
        values = np.ma.masked_invalid((self.scan_flux.T / self.scale).T[rows])
        delta_ts = np.ma.masked_invalid(self.scan_delta_ts[rows])
        if bands := self._bands(sed_type, rows):
            return BandTabulated(bands, values, delta_ts, model, **options)
        return Tabulated(values, delta_ts, self.energy[rows], model, **options)

    def _chi2(self, sed_type: str, rows: Mask, model: Function, options: dict[str, Any]) -> Chi2:
        lacking = rows & ~self.is_limit & np.isnan(self.flux + self.flux_errp)
        if lacking.any():
            raise ValueError(f"{list_rows(lacking)} can be used only with scans=True")
        is_limit = self.is_limit[rows]
        if is_limit.any() and options["limit_cl"] is None:
            raise ValueError(
                f"the table does not state the level of its limits (UL_CONF), which "
                f"{list_rows(rows & self.is_limit)} needs; give the one-sided level, "
                "such as limit_cl=0.95"
            )
        y = (np.where(self.is_limit, self.flux_limit, self.flux) / self.scale)[rows]
        lower = (self.flux_errn / self.scale)[rows]
        upper = (self.flux_errp / self.scale)[rows]
        options = options | {"is_limit": is_limit}
        if not np.array_equal(lower[~is_limit], upper[~is_limit]):
            options["yerror_upper"] = upper
        if bands := self._bands(sed_type, rows):
            return BandChi2(bands, y, lower, model, **options)
        return Chi2(self.energy[rows], y, lower, model, **options)

    def to_dict(self) -> dict[str, Any]:
        """Return the columns as plain arrays, without the scans."""
        return {name: getattr(self, name) for name in (*_COLUMNS, "is_limit")}

    def _units(self) -> dict[str, str]:
        return spectral_units(self.energy_unit)

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        shown = {name: columns[name] for name in ("e_min", "e_max", "energy")}
        shown |= {"flux": flux_cells(columns), "TS": columns["ts"].round(1)}
        return {name: own for name, own in shown.items() if name == "flux" or any(own >= 0)}

    def _title(self) -> str:
        parts = [f"read as {self.sed_type}", "shown as dN/dE", "1 sigma errors"]
        if self.has_scan.any():
            parts.append(f"{self.has_scan.sum()} likelihood scans")
        if self.cl is not None:
            parts.append(f"{percent(self.cl)} upper limits")
        return f"Flux points ({', '.join(parts)})"


def list_rows(chosen: Mask) -> str:
    """Name some rows, counting from 0."""
    rows = np.flatnonzero(chosen)
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}"
