"""Fluxes derived from a fitted spectrum, with their errors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro.spectral.flux_ends import (
    Ends,
    as_a_flux,
    ends_along,
    ends_of,
    lower_end_of,
    may_diverge,
    symmetric_error,
)
from gammalike.fitting.fit import as_fit
from gammalike.fitting.objective import FitError
from gammalike.inference.decorrelation import is_flux, spectral_model
from gammalike.inference.limits import upper_limit
from gammalike.inference.propagate import Propagated, propagate
from gammalike.inputs import checks
from gammalike.inputs.dimensions import flux_unit
from gammalike.inputs.model import Function
from gammalike.instrument.domain import Domain
from gammalike.limits import method_called
from gammalike.numerics.arrays import Array
from gammalike.numerics.quadrature import IntegrationError
from gammalike.printing import Rows, measured, percent, with_unit
from gammalike.results import Columnar, result, spectral_units
from gammalike.stats.significance import level

_ONE_SIGMA = 0.158655, 0.841345  # as quantiles
_ENDLESS = "the data allow a spectrum whose integral diverges; give a narrower range"


@result
class FluxBand(Columnar):
    """The result of `flux_band`.

    Attributes
    ----------
    energy, flux : array
        The fitted differential flux at each energy.
    lower, upper : array
        The ends of its 68.27 % interval.
    error : array
        Its linearly propagated error. That is NaN where it does not describe the interval.
    method : str
        "profile" or "samples".
    """

    energy: Array
    flux: Array
    lower: Any = None
    upper: Any = None
    error: Array
    method: str = "profile"
    energy_unit: str = "TeV"
    is_flux: bool = True

    def _units(self) -> dict[str, str]:
        return spectral_units(self.energy_unit, self.is_flux)

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        flux = columns["flux"]
        if "lower" not in columns or np.any((flux < columns["lower"]) | (flux > columns["upper"])):
            return columns
        cells = map(measured, flux, flux - columns["lower"], columns["upper"] - flux)
        return {"energy": columns["energy"], "flux": list(cells)}

    def _scalars(self) -> dict[str, Any]:
        return {**super()._scalars(), "sigma": 1}

    def _title(self) -> str:
        return f"Fitted spectrum (68.27 % interval at each energy, method {self.method})"


@result
class IntegralFlux(Propagated):
    """The result of `integral_flux` and `energy_flux`.

    Attributes
    ----------
    value, lower, upper : float
        The fitted flux, and the ends of its 68.27 % interval from the profile likelihood.
    error : float
        Its linearly propagated error. That is NaN if it does not describe the interval.
    limit, profile_limit : float
        Its one-sided upper limit at ``cl``, and the plain one beside a corrected limit.
    is_energy_flux : bool
        Whether the spectrum was weighted by the energy.
    """

    lower: float
    upper: float
    limit: float
    profile_limit: float
    cl: float
    limit_method: str
    is_energy_flux: bool = False

    def _title(self) -> str:
        quantity = "Energy flux" if self.is_energy_flux else "Integral flux"
        return f"{quantity} of the fitted spectrum (68.27 % profile interval)"

    def _rows(self) -> Rows:
        errors = self.value - self.lower, self.upper - self.value
        limits = {self.limit_method: self.limit}
        if self.limit_method == "corrected":
            limits["bounded"] = self.profile_limit
        return [("value", measured(self.value, *errors, unit=self.unit))] + [
            (f"{percent(self.cl)} limit, {method}", with_unit(f"< {limit:.3g}", self.unit))
            for method, limit in limits.items()
        ]


def flux_band(
    fit: Any, energy: ArrayLike, model: Function | None = None, *, samples: Any = None
) -> FluxBand:
    r"""Return the fitted flux with its band: at each energy, the `interval` of the flux there.

    Between energies at which the ends follow the linear error smoothly, they are interpolated to
    a few per cent of that error, which is :math:`\sigma^2(E) = J(E)\, V J(E)^T`.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit.
    energy : array-like
        Where to evaluate.
    model : callable, optional
        ``f(energy, a, b, ...)``, by default the cost's own.
    samples : optional
        As for `propagate`. The band then holds the central 68.27 % of their fluxes.

    Returns
    -------
    FluxBand

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.CStat([100, 50], gl.Response([1, 2, 4]), gl.spectra.power_law)
    >>> gl.flux_band(gl.fit(cost, {"amplitude": 100, "index": 2}), [1, 2]).flux.round()
    array([200.,  50.])
    """
    fit = as_fit(fit)
    energy = checks.array(energy, "energy", unit=fit.objective.unit).flatten()
    flux = spectral_model(fit, model)
    fit, assumed = as_a_flux(fit, flux) if samples is None else (fit, ())
    best = flux(energy, fit.point.x)
    checks.array(best, "the flux at the best fit")

    def fluxes(_: Any) -> Array:
        return flux(energy, np.array(_))

    if samples is not None:
        found = propagate(fluxes, fit, samples=samples)
        lower, upper = np.quantile(np.asarray(found.samples), _ONE_SIGMA, axis=0)
        spread = {"lower": lower, "upper": upper, "error": found.error}
        return FluxBand(
            energy=energy,
            flux=best,
            **spread,
            method="samples",
            energy_unit=fit.objective.energy_unit,
            is_flux=is_flux(fit.objective, model) is not False,
        )

    def ends_at(k: int) -> Ends:
        def the_flux(_: Any) -> Array:
            return flux(energy[[k]], np.array(_))

        return ends_of(fit, the_flux)

    linear = np.linalg.norm(_deviations(fluxes, fit), axis=-1)
    ends = ends_along(energy, best, linear, ends_at)
    error, notes = symmetric_error(best, linear, ends)
    return FluxBand(
        energy=energy,
        flux=best,
        lower=ends.lower,
        upper=ends.upper,
        error=error,
        energy_unit=fit.objective.energy_unit,
        is_flux=is_flux(fit.objective, model) is not False,
        notes=(*assumed, *notes),
    )


def _deviations(function: Callable[[Any], Any], fit: Any) -> Array:
    """Return `Propagated.deviations`, or NaN if the fit has no symmetric errors to propagate."""
    try:
        return propagate(function, fit).deviations
    except ValueError:
        return np.full((*np.shape(function(fit.values)), 1), np.nan)


def integral_flux(
    fit: Any,
    low: float,
    high: float = np.inf,
    model: Function | None = None,
    *,
    cl: float | None = None,
    sigma: float | None = None,
    method: str = "corrected",
) -> IntegralFlux:
    r"""Return :math:`\int f(E)\, dE` with its interval and its limit, in 1/(cm2 s).

    Parameters
    ----------
    fit, model
        As for `flux_band`.
    low, high : float
        The range of true energy.
    cl, sigma, method
        For the upper limit, as in `upper_limit`: 95 % by default.

    Returns
    -------
    IntegralFlux

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.CStat([100, 50], gl.Response([1, 2, 4]), gl.spectra.power_law)
    >>> total = gl.integral_flux(gl.fit(cost, {"amplitude": 100, "index": 2}), 1, 4)
    >>> round(total.value), round(total.error, 1)
    (150, 12.2)
    """
    return _moment(fit, low, high, model, 0, level(cl, sigma, 1).cl, method)


def energy_flux(
    fit: Any,
    low: float,
    high: float = np.inf,
    model: Function | None = None,
    *,
    cl: float | None = None,
    sigma: float | None = None,
    method: str = "corrected",
) -> IntegralFlux:
    r"""Return :math:`\int E f(E)\, dE` with its interval and its limit, in TeV/(cm2 s).

    One TeV is 1.602 erg. For spectra in another ``energy_unit``, that takes the place of TeV.

    Parameters
    ----------
    fit, low, high, model, cl, sigma, method
        As for `integral_flux`.

    Returns
    -------
    IntegralFlux

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.CStat([100, 50], gl.Response([1, 2, 4]), gl.spectra.power_law)
    >>> round(gl.energy_flux(gl.fit(cost, {"amplitude": 100, "index": 2}), 1, 4).value)
    277
    """
    return _moment(fit, low, high, model, 1, level(cl, sigma, 1).cl, method)


@np.errstate(all="ignore")
def _moment(
    fit: Any, low: Any, high: Any, model: Function | None, power: int, cl: float, method: str
) -> IntegralFlux:
    fit = as_fit(fit)
    method_called(method)
    ends = checks.edges([low, high], "(low, high)", fit.objective.unit, checks.NUMBER)
    domain = Domain(ends[None], np.empty(0))
    flux = spectral_model(fit, model)
    fit, assumed = as_a_flux(fit, flux)

    def integral(values: Any) -> float:
        return float(domain.integral(lambda e, x: e**power * flux(e, np.array(x)), list(values)))

    value = _converged(partial(integral, fit.values))
    if not np.isfinite(value):
        raise ValueError(f"the fitted spectrum's integral from {low} to {high} diverges")

    def the_integral(_: Any) -> float:
        return _converged(partial(integral, _))

    deviations = _deviations(the_integral, fit)
    allowed = ends_of(fit, the_integral)
    if np.isnan(allowed.upper) and may_diverge(fit, the_integral, 1.0):
        allowed = lower_end_of(fit, the_integral)
    error, notes = symmetric_error(value, np.linalg.norm(deviations), allowed)
    try:
        found = upper_limit(fit, the_integral, cl, method)
        limit, method = found.value, found.method
        plain = found.value if found.profile is None else found.profile
    except (ValueError, FitError) as refusal:
        is_endless = may_diverge(fit, the_integral, level(cl, None, 1).z)
        limit = plain = np.inf if is_endless else np.nan
        notes += (f"there is no limit: {_ENDLESS if is_endless else refusal}",)
    return IntegralFlux(
        value=value,
        error=float(error),
        method="linear",
        deviations=np.where(np.isnan(error), np.nan, deviations),
        lower=allowed.lower,
        upper=allowed.upper,
        limit=limit,
        profile_limit=plain,
        cl=cl,
        limit_method=method,
        is_energy_flux=power == 1,
        unit=flux_unit(fit.objective.energy_unit, power) if is_flux(fit.objective, model) else "",
        notes=(*assumed, *notes),
    )


def _converged(integral: Callable[[], float]) -> float:
    """Return an integral, or infinity if it diverges."""
    try:
        return float(integral())
    except (IntegrationError, ZeroDivisionError):
        return np.inf
