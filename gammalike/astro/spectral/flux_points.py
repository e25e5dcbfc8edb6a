"""Flux points."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro.runs import notes_on, runs_of
from gammalike.astro.slices import NORM
from gammalike.astro.spectral.band_costs import BandCosts
from gammalike.astro.spectral.bands import Band, assumed_notes, cut_into_bands, expected_edges
from gammalike.astro.spectral.refolding import BandLikelihoods, Refolded, without_off_bias
from gammalike.astro.spectral.shapes import with_known_shapes
from gammalike.cost.counts import Counts
from gammalike.cost.tabulated import Tabulated
from gammalike.each.fits import Fits
from gammalike.fitting.fit import as_fit
from gammalike.fitting.result import Fit
from gammalike.inference.limits import interval, upper_limit
from gammalike.inference.profile import Profile, profile
from gammalike.inference.rows import rises
from gammalike.inputs import checks
from gammalike.inputs.model import Function
from gammalike.limits import method_called
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.printing import percent
from gammalike.results import Columnar, flux_cells, result, spectral_units, write_table
from gammalike.stats.significance import level

_COMMON = "efficiency", "energy_scale"  # the factors that move all points together
_CURVE_SIGMAS = 5
_CURVE_POINTS = 25
_BELOW_CURVE = np.array([0, 0.02, 0.1, 0.3, 0.6, 0.85])
_ABOVE_CURVE = np.array([1.2, 1.6, 2.5, 5, 15, 100])
"""Further points of a band's table, over the ends of its curve, for models that fit badly."""
_NO_CURVE = Profile(name="flux", values=np.empty(0), delta_ts=np.empty(0), best=np.nan)


@result
class FluxPoints(Columnar):
    """The result of `flux_points`, with one element per band in each array.

    Attributes
    ----------
    e_min, e_max, energy : array
        The edges of the channels that were used, and their geometric mean.
    flux, flux_errn, flux_errp : array
        The differential flux at ``energy``, with its lower and upper 1 sigma errors. The lower one
        ends at zero flux.
    flux_limit, profile_limit : array
        Its one-sided upper limit at ``cl``, and the plain one beside a corrected limit.
    ts, is_limit : array
        The band's TS against no signal, and whether that is below the threshold.
    norm : array
        The flux over that of the fitted model.
    index : array
        That of the power law which was assumed in the band, and NaN for the fitted shape.
    has_data : array
        False for a band without a channel that is used. Its numbers are NaN.
    curves : tuple of Profile
        The likelihood of the flux in each band, out to 5 sigma.
    """

    e_min: Array
    e_max: Array
    energy: Array
    flux: Array
    flux_errn: Array
    flux_errp: Array
    flux_limit: Array
    ts: Array
    is_limit: Mask
    norm: Array
    curves: tuple[Profile, ...]
    cl: float
    method: str
    energy_unit: str
    profile_limit: Any = None
    index: Any = None
    has_data: Any = None
    is_flux: bool = True
    _likelihoods: BandLikelihoods | None = None

    def cost(self, model: Function, **options: Any) -> Tabulated:
        """Return the bands' likelihoods as a cost, which folds a spectrum as the bands saw it.

        ``options`` are those of `Tabulated`. The points leave out any uncertain efficiency, so
        give that as ``efficiency`` again.
        """
        if self._likelihoods is None:
            raise ValueError("these points hold no likelihoods; make them with flux_points")
        if self._likelihoods.is_correlated:
            raise ValueError(
                "the bands share an uncertain background or component, so a fit to them as "
                "separate points would have errors that are too small; fit the counts instead"
            )
        cost = Refolded(self._likelihoods, model, **{"energy_unit": self.energy_unit} | options)
        return cost.of_fluxes() if self.is_flux else cost

    def write(self, path: Any) -> None:
        """Write a .fits, .fits.gz or .ecsv file in the SED format of gamma-astro-data-formats.

        It has units, level and likelihood scans, and Gammapy and `read_flux_points` read it.
        """
        write_table(self, path)

    def _units(self) -> dict[str, str]:
        return spectral_units(self.energy_unit, self.is_flux)

    def _title(self) -> str:
        return (
            f"Flux points (1 sigma errors, {percent(self.cl)} upper limits, method {self.method})"
        )

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        cells = flux_cells(columns)
        if self.method == "corrected":
            for k in np.flatnonzero(columns["is_limit"]):
                cells[k] += f" (bounded {columns['profile_limit'][k]:.3g})"
        energies = {name: columns[name] for name in ("e_min", "e_max", "energy")}
        return energies | {"flux": cells, "TS": columns["ts"].round(1)}


def flux_points(
    fit: Any,
    edges: ArrayLike | None = None,
    model: Function | None = None,
    *,
    cl: float | None = None,
    sigma: float | None = None,
    method: str = "corrected",
    min_ts: float = 4.0,
    index: float = 2.0,
    min_sigma: float = 3.0,
) -> FluxPoints:
    r"""Fit the flux in each energy band, with the spectral shape held at the best fit.

    In a band the counts of one component are scaled by a factor :math:`N \ge 0`, and the point is
    :math:`N f(E)`. The other components and an uncertain background are profiled in every number.
    An uncertain efficiency or energy scale is profiled in the limits alone, since it moves all
    points together.

    Parameters
    ----------
    fit : Fit or Minuit
        A fit of one or more count costs with a `Response`, or of `UnbinnedOnOff`. If the runs have
        amplitudes of their own, the points are their mean by exposure.
    edges : array-like, optional
        Band edges in measured energy. A channel belongs to the band that holds its centre.
    model : callable, optional
        ``f(energy, a, b, ...)``, to pick one spectrum of the fit. Its component is what vanishes
        from the fitted model with its amplitude, so it may lie behind absorption. Only the runs
        that have its parameters are used.
    cl, sigma, method
        For the upper limits, as in `upper_limit`: 95 % by default.
    min_ts : float
        Bands with a lower TS are marked as limits.
    index : float
        That of the power law which is assumed where the fitted spectrum vanishes, where its
        index is uncertain by more than 1 (less in a band wider than a factor 7), or if it has a
        free shape and a TS below 9.
    min_sigma : float
        Without ``edges``, each band but the last is as narrow as it can be if the fitted model is
        to expect this significance in it.

    Returns
    -------
    FluxPoints

    See Also
    --------
    flux_band, integral_flux, read_flux_points

    Examples
    --------
    >>> import gammalike as gl
    >>> response = gl.Response([1, 2, 4, 8], exposure=1e13)
    >>> cost = gl.OnOff([60, 25, 2], [40, 20, 10], 0.2, response, gl.spectra.power_law)
    >>> points = gl.flux_points(gl.fit(cost, {"amplitude": 1e-11, "index": 2}), [1, 2, 4, 8])
    >>> points.ts.round(1), points.is_limit
    (array([95. , 35.1,  0. ]), array([False, False,  True]))
    """
    fit = as_fit(fit)
    chosen = level(cl, sigma, 1)
    method_called(method)
    min_ts = checks.scalar(min_ts, "min_ts", checks.NUMBER)
    index = checks.scalar(index, "index")
    min_sigma = checks.scalar(min_sigma, "min_sigma", checks.POSITIVE)
    with np.errstate(all="ignore"):
        costs, bands, notes = _bands_of(fit, edges, model, index, min_sigma)
        found = _measured(costs, chosen.cl, method)
        units = np.array([band.flux for band in costs.bands])
        norm = found.best * units / [band.fitted_flux for band in costs.bands]
    has_data = np.array([bool(band.parts) for band in bands])

    def column(values: Array) -> Array:
        return moved(np.full(len(bands), np.nan), has_data, values)

    curves = iter(_curves(found, units))
    return FluxPoints(
        e_min=np.array([band.low for band in bands]),
        e_max=np.array([band.high for band in bands]),
        energy=np.array([band.energy for band in bands]),
        flux=column(found.best * units),
        flux_errn=column((found.best - found.lower) * units),
        flux_errp=column((found.upper - found.best) * units),
        flux_limit=column(found.limit * units),
        profile_limit=column(found.profile_limit * units),
        ts=column(found.rises[0]),
        is_limit=column(found.rises[0]) < min_ts,
        norm=column(norm),
        index=np.array([band.index for band in bands]),
        has_data=has_data,
        curves=tuple(next(curves) if band.parts else _NO_CURVE for band in bands),
        cl=chosen.cl,
        method=method,
        energy_unit=fit.objective.energy_unit,
        is_flux=fit.objective.is_flux is not False,
        _likelihoods=_likelihoods(costs, found, units),
        notes=(*notes, *assumed_notes(bands, index), *_notes(costs, found)),
    )


def _bands_of(
    fit: Fit, edges: Any, model: Function | None, index: float, min_sigma: float
) -> tuple[BandCosts, list[Band], list[str]]:
    """Return the costs of the bands that have data, all bands, and notes."""
    objective, x = fit.objective, fit.point.x
    given = () if edges is None else checks.edges(edges, "edges", objective.unit, checks.NUMBER)
    runs, others = runs_of(objective, x, model, given)
    edges = expected_edges(runs, min_sigma) if edges is None else given
    notes = [*fit.caveats, *notes_on(others)]
    positions = sorted({i for run in runs for i in run.part[1]})
    is_off = [i for i in positions if x[i] == objective.roles[i].off]
    if is_off and not any(run.flux(run.centres).any() for run in runs):
        x = moved(x, is_off, fit.generic.x[is_off])
        runs, _ = runs_of(objective, x, model, given)
        notes.append("the fitted flux is 0, so norm has no meaning")
    bands = with_known_shapes(cut_into_bands(runs, edges), fit, x, positions, index)
    return BandCosts(fit, [band for band in bands if band.parts], others, runs), bands, notes


class _Norms(NamedTuple):
    """What the bands measure. ``rises`` are at ``values``, shaped (points, bands), from 0 up."""

    best: Array
    lower: Array
    upper: Array
    limit: Array
    profile_limit: Array
    values: Array
    rises: Array


def _measured(costs: BandCosts, cl: float, method: str) -> _Norms:
    fitted = costs.fitted()

    def ends(fits: Fits) -> Any:
        found = interval(fits, NORM)
        return found.best, found.lower, found.upper

    def limits(fits: Fits) -> Any:
        found = upper_limit(fits, NORM, cl, method)
        return found.value, found.value if found.profile is None else found.profile

    for_limits = costs.fitted(_COMMON) if costs.measures(_COMMON) else fitted
    return _Norms(*fitted.each(ends), *for_limits.each(limits), *fitted.each(_scan))


def _scan(fits: Fits) -> tuple[Array, Array]:
    """Return norms from 0 to far above the best, and the rises there."""
    reach = interval(fits, NORM, method="bounded", sigma=_CURVE_SIGMAS)
    low, high = np.nan_to_num([reach.lower, reach.upper], posinf=0.0)
    shown = np.linspace(low, high, _CURVE_POINTS)
    values = np.vstack([np.outer(_BELOW_CURVE, low), shown, np.outer(_ABOVE_CURVE, high)])
    return values, rises(fits, NORM, values, lambda fit, own: profile(fit, NORM, own).delta_ts)


def _curves(found: _Norms, units: Array) -> list[Profile]:
    shown = slice(len(_BELOW_CURVE), -len(_ABOVE_CURVE))
    columns = (found.values[shown] * units).T, found.rises[shown].T, found.best * units
    return [
        Profile(name="flux", values=values, delta_ts=delta_ts, best=float(best))
        for values, delta_ts, best in zip(*columns, strict=True)
    ]


def _likelihoods(costs: BandCosts, found: _Norms, units: Array) -> BandLikelihoods:
    tables = []
    for k, band in enumerate(costs.bands):
        values, first = np.unique(found.values[:, k], return_index=True)
        table = found.rises[first, k]
        # Where the whole fit merges bins, a band may be too narrow to gather any OFF counts.
        if band.parts[0][0].merges_bins:
            table = table + _unbiasing(costs.channels[k], values)
        is_possible = np.isfinite(table)
        tables.append((values[is_possible] * units[k], table[is_possible] - np.nanmin(table)))
    # The best flux may be 0, where the channels' weights would not be defined.
    norms = (found.lower + found.upper) / 2
    return BandLikelihoods.of(costs.bands, norms.tolist(), tables, bool(costs.others))


def _unbiasing(costs: list[Counts], norms: Array) -> Array:
    """Return what a band's groups without OFF counts add to its table, at each norm."""
    added = np.zeros(len(norms))
    for cost in costs:
        term = cost.term()
        if term.law.counts_off:
            alpha, signal = term.predict([norms[:, None], *cost.arguments({NORM: 1})[1:]])
            n_on, n_off = term.data
            for k in np.flatnonzero(n_off == 0):
                added += without_off_bias(n_on[k], alpha[k], signal[:, k])
    return added


def _notes(costs: BandCosts, found: _Norms) -> list[str]:
    notes = []
    merged = sum(any(cost.bins.starts is not None for cost in own) for own in costs.channels)
    if merged:
        notes.append(f"in {merged} bands, channels with few OFF counts were merged (min_off)")
    if costs.others:
        notes.append(f"{costs.fit.objective.named(costs.others)}: profiled in each band")
    is_lost = np.isnan(found.lower + found.limit + found.rises[0]) | (found.values[-1] == 0)
    if lost := [f"{costs.bands[k].energy:.4g}" for k in np.flatnonzero(is_lost)]:
        notes.append(f"at energy {', '.join(lost)}, the fit failed; use wider bands")
    return notes
