"""Flux points."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro.bands import Band, assumed_notes, cut_into_bands
from gammalike.astro.flux_ends import SHAPELESS_TS
from gammalike.astro.refolding import BandLikelihoods, Refolded, without_off_bias
from gammalike.astro.runs import runs_of
from gammalike.cost.tabulated import Tabulated
from gammalike.fitting.derivatives import scoring
from gammalike.fitting.descent import forward_steps
from gammalike.fitting.fit import as_fit
from gammalike.fitting.fit import fit as minimum
from gammalike.fitting.result import Fit
from gammalike.inference.limits import interval, upper_limit
from gammalike.inference.profile import Profile, profile
from gammalike.inputs import checks
from gammalike.inputs.model import Function
from gammalike.limits import method_called
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.results import Columnar, Rows, percent, result, spectral_units, write_table
from gammalike.stats.significance import level

_VAGUE_INDEX = 1.0  # with a larger error of the index in a band, any usual index is as good a guess
_SLIGHT = 0.01  # of an error; a long step would depend on how the shape is parametrised
_FLAT = 1e-10  # the curvature that stands in for none
_CURVE_SIGMAS = 5
_CURVE_POINTS = 25
_BELOW_CURVE = np.array([0, 0.02, 0.1, 0.3, 0.6, 0.85])
_ABOVE_CURVE = np.array([1.2, 1.6, 2.5, 5, 15, 100])
"""Further points of a band's table, over the ends of its curve, for models that fit badly."""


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
        Its one-sided upper limit at ``cl``, and that without the correction of the method.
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
                "the bands share an uncertain background, so a fit to them as separate points "
                "would have errors that are too small; fit the counts spectra instead"
            )
        return Refolded(self._likelihoods, model, **{"energy_unit": self.energy_unit} | options)

    def write(self, path: Any) -> None:
        """Write a .fits, .fits.gz or .ecsv file in the SED format of gamma-astro-data-formats.

        It has units, level and likelihood scans, and Gammapy and `read_flux_points` read it.
        """
        write_table(self, path)

    def _units(self) -> dict[str, str]:
        return spectral_units(self.energy_unit)

    def _title(self) -> str:
        return (
            f"Flux points (1 sigma errors, {percent(self.cl)} upper limits, method {self.method})"
        )

    def _rows(self) -> Rows:
        rows = [
            (energy, self._shown(k), round(self.ts[k], 1)) for k, energy in enumerate(self.energy)
        ]
        return [("energy", "flux", "TS"), *rows]

    def _shown(self, k: int) -> str:
        if np.isnan(self.flux[k]):
            return "no data"
        if not self.is_limit[k]:
            return f"{self.flux[k]:.4g} -{self.flux_errn[k]:.2g} +{self.flux_errp[k]:.2g}"
        plain = f" (profile {self.profile_limit[k]:.4g})" if self.method == "corrected" else ""
        return f"< {self.flux_limit[k]:.4g}{plain}"


def flux_points(
    fit: Any,
    edges: ArrayLike,
    model: Function | None = None,
    *,
    cl: float | None = None,
    sigma: float | None = None,
    method: str = "corrected",
    min_ts: float = 4.0,
    index: float = 2.0,
) -> FluxPoints:
    r"""Fit the flux in each energy band, with the spectral shape held at the best fit.

    In a band the predicted signal is scaled by a factor :math:`N \ge 0`, and the point is
    :math:`N f(E)`. An uncertain background is profiled in every number, and an uncertain
    efficiency in the limits alone, since it moves all points together. An energy scale is held.

    Parameters
    ----------
    fit : Fit or Minuit
        A fit of one or more count costs with a `Response`. Published points in it play no part.
        If the runs have amplitudes of their own, the points are their mean by exposure.
    edges : array-like
        Band edges in measured energy. A channel belongs to the band that holds its centre.
    model : callable, optional
        ``f(energy, a, b, ...)``, to pick one component or one spectrum of the fit. Only the runs
        that have its parameters are used, and their other components are held.
    cl, sigma, method
        For the upper limits, as in `upper_limit`: 95 % by default.
    min_ts : float
        Bands with a lower TS are marked as limits.
    index : float
        That of the power law which is assumed where the fitted spectrum vanishes, where its
        index is uncertain by more than 1 (less in a band wider than a factor 7), or if it has a
        free shape and a TS below 9.

    Returns
    -------
    FluxPoints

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
    bands, notes = _bands_of(fit, edges, model, index)
    points = [_measure(band, chosen.cl, method) if band.parts else _NO_POINT for band in bands]

    def column(name: str) -> Array:
        return np.array([getattr(point, name) for point in points])

    fitted = np.array([band.fitted_flux if band.parts else np.nan for band in bands])
    with np.errstate(all="ignore"):
        norm = column("flux") / fitted
    return FluxPoints(
        e_min=np.array([band.low for band in bands]),
        e_max=np.array([band.high for band in bands]),
        energy=np.array([band.energy for band in bands]),
        flux=column("flux"),
        flux_errn=column("flux") - column("lower"),
        flux_errp=column("upper") - column("flux"),
        flux_limit=column("limit"),
        profile_limit=column("profile_limit"),
        ts=column("ts"),
        is_limit=column("ts") < min_ts,
        norm=norm,
        index=np.array([band.index for band in bands]),
        has_data=np.isfinite(column("flux")),
        curves=tuple(point.curve for point in points),
        cl=chosen.cl,
        method=method,
        energy_unit=fit.objective.energy_unit,
        _likelihoods=_likelihoods(bands, points),
        notes=(*notes, *_notes(bands, points, index)),
    )


def _bands_of(
    fit: Fit, edges: ArrayLike, model: Function | None, index: float
) -> tuple[list[Band], list[str]]:
    """Return the bands, each with the shape that it can rest on."""
    runs, notes = runs_of(fit.objective, fit.point.x, model)
    positions = sorted({i for run in runs for i in run.positions})
    is_off = [i for i in positions if fit.point.x[i] == fit.objective.roles[i].off]
    if is_off and not any(run.signal.any() for run in runs):
        x = moved(fit.point.x, is_off, fit.generic.x[is_off])
        runs, _ = runs_of(fit.objective, x, model)
        notes.append("the fitted flux is 0, so norm has no meaning")
    trials = _slightly_away(fit, runs[0].x, positions)
    bands = [
        replace(band, index=index) if band.parts and _lacks_shape(band, trials) else band
        for band in cut_into_bands(runs, edges)
    ]
    return bands, notes


def _slightly_away(fit: Fit, x: Array, positions: list[int]) -> list[tuple[Array, Array]] | None:
    """Return a pair of points for each direction of the errors; None if a shape is not known."""
    objective = fit.objective
    shapes = [i for i in positions if objective.free[i] and not objective.roles[i].is_alone]
    if not shapes:
        return []
    rises = [fit.ts_of(i) for i in positions if np.isfinite(fit.ts_of(i))]
    if np.isinf(fit.point.steps[shapes]).any() or max(rises, default=np.inf) < SHAPELESS_TS:
        return None
    errors, correlation = _errors_without_bounds(fit, shapes)
    variances, axes = np.linalg.eigh(correlation)
    directions = (axes * np.sqrt(np.abs(variances))).T
    shifts = [moved(0 * x, shapes, _SLIGHT * errors * direction) for direction in directions]
    return [(objective.clip(x - shift), objective.clip(x + shift)) for shift in shifts]


def _errors_without_bounds(fit: Fit, shapes: list[int]) -> tuple[Array, Array]:
    """Return errors and correlations from the Fisher information, which holds on a bound too."""
    objective = fit.objective
    x, _, steps = fit.point
    used = objective.free & np.isfinite(steps)
    held = objective.fixing(np.flatnonzero(~used))
    with objective.in_use():
        taken = forward_steps(held, x[:, None], np.where(used, steps, 1.0)[:, None])
        model = scoring(held, x[:, None], taken).cleaned().rescaled(steps[used, None] / taken[used])
    curvatures, axes = np.linalg.eigh(model.curvature[..., 0])
    root = np.zeros((len(steps), used.sum()))
    root[used] = axes / np.sqrt(np.maximum(curvatures, _FLAT))
    lengths = np.linalg.norm(root[shapes], axis=1)
    rows = root[shapes] / lengths[:, None]
    return lengths * steps[shapes], rows @ rows.T


def _lacks_shape(band: Band, trials: list[tuple[Array, Array]] | None) -> bool:
    """Whether the fitted spectrum vanishes in a band, or its index there is hardly known."""
    if trials is None or band.has_vanished:
        return True
    best = band.local_indices()
    changes = [np.fmax(*(np.abs(band.local_indices(x) - best) for x in pair)) for pair in trials]
    errors = np.sqrt(sum((change / _SLIGHT) ** 2 for change in changes) + 0 * best)
    # The centre of a wide band is far from its counts, so the index has a long lever there.
    lever = max(np.log(band.high / band.low) / 2, 1.0) if band.low > 0 else 1.0
    return not errors @ band.halves * lever <= _VAGUE_INDEX


class _Point(NamedTuple):
    """What one band measures, in units of the flux."""

    flux: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    limit: float = np.nan
    profile_limit: float = np.nan
    ts: float = np.nan
    curve: Profile = Profile(name="flux", values=np.empty(0), delta_ts=np.empty(0), best=np.nan)
    table: tuple[Array, Array] = (np.empty(0), np.empty(0))
    is_merged: bool = False


_NO_POINT = _Point()


def _measure(band: Band, cl: float, method: str) -> _Point:
    best = minimum(band.cost(), {"norm": 1.0}, signal="norm")
    ends = interval(best, "norm")
    for_limit = best
    if band.has_uncertain_efficiency:
        for_limit = minimum(band.cost(frees_efficiency=True), best.values.to_dict(), signal="norm")
    limit = upper_limit(for_limit, "norm", cl, method)
    curve, values, rises = _scan(best)
    # Where the whole fit merges bins, a band may be too narrow to gather any OFF counts.
    table = rises + _unbiasing(best, values) if band.parts[0][0].merges_bins else rises
    unit = band.flux
    return _Point(
        flux=ends.best * unit,
        lower=ends.lower * unit,
        upper=ends.upper * unit,
        limit=limit.value * unit,
        profile_limit=(limit.value if limit.profile is None else limit.profile) * unit,
        ts=float(rises[0]),
        curve=replace(curve, name="flux", values=curve.values * unit, best=ends.best * unit),
        table=(values[np.isfinite(rises)] * unit, table[np.isfinite(rises)] - table.min()),
        is_merged=bool(best.objective.cost.notes),
    )


def _scan(best: Fit) -> tuple[Profile, Array, Array]:
    """Return a band's curve, and the values and rises of its table from 0 to far above."""
    reach = profile(best, "norm", sigma=_CURVE_SIGMAS, size=2)
    low, high = reach.values
    below = low * _BELOW_CURVE if low > 0 else np.empty(0)
    values = np.r_[below, np.linspace(low, high, _CURVE_POINTS), high * _ABOVE_CURVE]
    rises = _rises(best, values)
    shown = slice(len(below), len(below) + _CURVE_POINTS)
    return replace(reach, values=values[shown], delta_ts=rises[shown]), values, rises


@np.errstate(all="ignore")
def _rises(best: Fit, norms: Array) -> Array:
    """Return the rise at each norm; all in one call if there is nothing to profile."""
    if best.nfit > 1:
        return profile(best, "norm", norms).delta_ts
    terms = [piece.term for piece in best.objective.pieces if piece.term is not None]
    costs = [term.law.statistic(term.data, term.predict([norms[:, None]])) for term in terms]
    return np.asarray(np.maximum(sum(cost.sum(axis=1) for cost in costs) - best.fval, 0.0))


def _unbiasing(best: Fit, norms: Array) -> Array:
    """Return what a band's groups without OFF counts add to its table, at each norm."""
    added = np.zeros(len(norms))
    for piece in best.objective.pieces:
        if piece.term is None or not piece.term.law.counts_off:
            continue
        x = best.point.x[piece.at].tolist()
        alpha, signal = piece.term.predict([norms[:, None], *x[1:]])
        n_on, n_off = piece.term.data
        for k in np.flatnonzero(n_off == 0):
            added += without_off_bias(n_on[k], alpha[k], signal[:, k])
    return added


def _likelihoods(bands: list[Band], points: list[_Point]) -> BandLikelihoods:
    measured = [(band, point) for band, point in zip(bands, points, strict=True) if band.parts]
    # The best flux may be 0, where the channels' weights would not be defined.
    norms = [(point.lower + point.upper) / 2 / band.flux for band, point in measured]
    tables = [point.table for _, point in measured]
    return BandLikelihoods.of([band for band, _ in measured], norms, tables)


def _notes(bands: list[Band], points: list[_Point], index: float) -> list[str]:
    notes = assumed_notes(bands, index)
    merged = sum(point.is_merged for point in points)
    if merged:
        notes.append(f"in {merged} bands, channels with few OFF counts were merged (min_off)")
    return notes
