"""The decorrelation energy of a spectrum, and uncorrelated combinations of any parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import scipy
from iminuit.util import describe
from numpy.typing import ArrayLike

from gammalike.cost.base import Additive, Cost
from gammalike.fitting.fit import as_fit
from gammalike.fitting.objective import Objective
from gammalike.fitting.result import Fit
from gammalike.inference.propagate import Estimate
from gammalike.inputs import checks
from gammalike.inputs.adapted import check_unit
from gammalike.inputs.dimensions import dimensions_of, flux_unit
from gammalike.inputs.model import Function, Model, Units, own_parameters
from gammalike.numerics.arrays import Array
from gammalike.printing import Header, Rows, measured, with_unit
from gammalike.results import Result, result

Placed = tuple[Model, list[int]]
"""A model, and the positions of its parameters among those of a fit."""

_LOG_ENERGIES = np.sinh(np.linspace(-7.2, 7.2, 7201))
"""Dense where spectra are measured, and reaching e^670, near the largest float."""
_LEAST_FLUX = 1e-250  # below this, a step in a parameter may take the flux into underflow
_NOISE_MARGIN = 1 + 1e-4  # numerical derivatives make the relative error ripple by less


@result
class DecorrelationEnergy(Result):
    """Where a spectrum is measured best.

    Attributes
    ----------
    energy : float
        The energy of the smallest relative error.
    flux, relative_error : float
        The model and its relative 1 sigma error there.
    minima, minima_errors : array
        The energy and relative error of every local minimum, deepest first.
    energy_unit, flux_unit : str
        The units, if the model is known to be a flux.
    """

    energy: float
    flux: float
    relative_error: float
    minima: Array
    minima_errors: Array
    energy_unit: str = ""
    flux_unit: str = ""

    def _title(self) -> str:
        return "Decorrelation energy (linear propagation, 1 sigma)"

    def _rows(self) -> Rows:
        rows = [
            ("energy", with_unit(f"{self.energy:.3g}", self.energy_unit)),
            ("flux", measured(self.flux, self.flux * self.relative_error, unit=self.flux_unit)),
            ("relative error", f"{100 * self.relative_error:.2g} %"),
        ]
        return [*rows, ("other minima", self.minima[1:])] if len(self.minima) > 1 else rows


def spectral_model(
    fit: Fit | Estimate | Objective, model: Function | None
) -> Callable[[Array, Array], Array]:
    """Return ``flux(energy, all parameters)`` for a model, by default the cost's own."""
    function, positions = model_and_positions(fit, model)
    return lambda energy, x: function(energy, x[positions].tolist())


def model_and_positions(fit: Fit | Estimate | Objective, model: Function | None) -> Placed:
    """Return a model, by default the cost's own, and where its parameters are among the fit's."""
    source = fit.objective if isinstance(fit, Fit) else fit
    if model is None:
        return _only_model(source)
    units = Units(energy=None if isinstance(source, Estimate) else source.energy_unit)
    function = Model(model, units=units)
    positions = _positions(function, source)
    if not isinstance(source, Estimate):
        known = fit.units if isinstance(fit, Fit) else source.units
        own = [parameter.unit for parameter in own_parameters(function.function)]
        for i, unit in zip_longest(positions, own):
            check_unit(source.names[i], unit, known.get(source.names[i]), source.energy_unit)
    return function, positions


def is_flux(objective: Objective, model: Function | None) -> bool | None:
    """Whether a spectrum is a flux, as only the cost's own and built-in ones are known to be."""
    if model is None or not objective.is_flux or dimensions_of(model):
        return objective.is_flux
    key = Model(model, units=Units(energy=objective.energy_unit)).key
    return any(own.key == key for own, _ in _own_models(objective))


def own_model(term: Any, at: Sequence[float], objective: Objective) -> Placed:
    """Return the model of a term whose parameters are at these positions."""
    model = Model(term.model, units=Units(energy=objective.energy_unit))
    return model, [int(i) for i in at[: _model_size(term)]]


def _own_models(objective: Objective) -> list[Placed]:
    """Return the model of each term that has one."""
    terms = objective.split(np.arange(len(objective.names), dtype=float))
    backgrounds = {name for term, _ in terms for name in getattr(term, "background_parameters", ())}
    return [
        own_model(term, at, objective)
        for term, at in terms
        if getattr(term, "model", None) is not None
        and not (backgrounds and set(describe(term)) <= backgrounds)
    ]


def _only_model(source: Objective | Estimate) -> Placed:
    """Return the one model that all terms share, and the positions of its parameters."""
    placed = [] if isinstance(source, Estimate) else _own_models(source)
    found = {(model.key, *positions): (model, positions) for model, positions in placed}
    if len(found) != 1:
        raise ValueError(f"the fit has {len(found)} models; pass the spectrum as model=")
    return found.popitem()[1]


def _positions(model: Model, source: Objective | Estimate) -> list[int]:
    """Return where a model's parameters are among those of a fit."""
    names = source.values.names if isinstance(source, Estimate) else source.names
    cost = source.cost if isinstance(source, Objective) else None
    known = cost.model_parameters if isinstance(cost, Additive) else {}
    wanted = list(model.parameters())
    may_take_array = model.takes_array(len(names)) and wanted[0] not in names
    if may_take_array and (positions := _positions_in_terms(model, source)):
        return positions
    if names[0] == "x0" and len(wanted) == len(names):
        return list(range(len(names)))
    # A component of a compound model knows its parameters by other names than the fit does.
    for k, parameter in enumerate(own_parameters(model.function)):
        same = [name for name, other in known.items() if other.origin == parameter.origin]
        wanted[k] = same[0] if len(same) == 1 else parameter.name
    if missing := [name for name in wanted if name not in names]:
        raise ValueError(f"model takes {missing[0]!r}, but the parameters are {', '.join(names)}")
    return [names.index(name) for name in wanted]


def _positions_in_terms(model: Model, source: Objective | Estimate) -> list[int]:
    """Return the parameters that the cost gives to this model, if it uses it."""
    if isinstance(source, Estimate):
        return []
    found = {tuple(at) for own, at in _own_models(source) if own.key == model.key}
    if len(found) > 1:
        raise ValueError(
            "the terms give model different parameters; pass a function that names them"
        )
    return list(found.pop()) if found else []


def _model_size(term: Any) -> int:
    nuisances = len(term.measurements) if isinstance(term, Cost) else 0
    return getattr(term, "model_size", len(describe(term)) - nuisances)


def decorrelation_energy(
    fit: Any, model: Function | None = None, *, covariance: ArrayLike | None = None
) -> DecorrelationEnergy:
    r"""Find the energy at which the fitted flux has its smallest relative error.

    For a power law :math:`A (E / E_0)^{-\Gamma}` that is
    :math:`E_0 \exp[\mathrm{cov}(A, \Gamma) / (A \sigma_\Gamma^2)]`, where flux and index are
    uncorrelated. Any model is searched numerically, over all energies that a float can hold.

    Parameters
    ----------
    fit : Fit, Minuit or dict
        A fit, or plain values with ``covariance``.
    model : callable, optional
        ``f(energy, a, b, ...)``, by default the cost's own.
    covariance : array-like, optional
        The covariance of plain values.

    Returns
    -------
    DecorrelationEnergy

    Examples
    --------
    >>> import gammalike as gl
    >>> values, covariance = {"amplitude": 2, "index": 2.5}, [[0.04, 0.012], [0.012, 0.01]]
    >>> pivot = gl.decorrelation_energy(values, gl.spectra.power_law, covariance=covariance)
    >>> round(pivot.energy, 3), round(pivot.relative_error, 3)
    (1.822, 0.08)
    """
    fit = as_fit(fit) if covariance is None else fit
    estimate = Estimate.of(fit, covariance)
    flux = spectral_model(fit if covariance is None else estimate, model)

    @np.errstate(all="ignore")
    def relative_error(log_energy: Any) -> Any:
        def log_flux(x: Array) -> Array:
            values = flux(np.exp(np.atleast_1d(log_energy)), x)
            return np.log(np.where(values > _LEAST_FLUX, values, np.nan))

        return np.linalg.norm(estimate.shifts(log_flux), axis=-1)

    grid = _LOG_ENERGIES
    brackets = _dips(relative_error(grid))
    if not brackets:
        raise ValueError(
            "the flux's relative error has no minimum in energy, as when the index is fixed"
        )
    found = [
        scipy.optimize.minimize_scalar(
            lambda t: relative_error(t)[0], bounds=grid[[k - 1, k + 1]], options={"xatol": 1e-8}
        )
        for k in brackets
    ]
    errors, places = np.array(sorted((f.fun, f.x) for f in found)).T
    energies = np.exp(places)
    told = is_flux(fit.objective, model) if covariance is None else None
    return DecorrelationEnergy(
        energy=float(energies[0]),
        flux=float(flux(energies[:1], np.array(estimate.values))[0]),
        relative_error=float(errors[0]),
        minima=energies,
        minima_errors=errors,
        energy_unit=fit.objective.energy_unit if told else "",
        flux_unit=flux_unit(fit.objective.energy_unit) if told else "",
        notes=fit.caveats if covariance is None else (),
    )


def _dips(curve: Array) -> list[int]:
    """Return the local minima from which the curve rises on both sides by more than its noise."""
    dips = []
    top = -np.inf  # the highest value since the last dip
    bottom = None  # the lowest point since the curve has clearly fallen from there
    for k, value in enumerate(curve.tolist()):
        if not np.isfinite(value):
            top = -np.inf
            bottom = None
        elif bottom is None:
            top = max(top, value)
            bottom = k if value * _NOISE_MARGIN < top else None
        elif value < curve[bottom]:
            bottom = k
        elif value > curve[bottom] * _NOISE_MARGIN:
            dips.append(bottom)
            top = value
            bottom = None
    return dips


@result
class Decorrelated(Result):
    """Uncorrelated linear combinations of parameters.

    Attributes
    ----------
    names : tuple of str
        The parameters.
    matrix, inverse : array
        ``matrix @ parameters`` gives the combinations, and ``inverse`` leads back.
    values, errors : array
        The combinations and their errors, the best measured first.
    """

    names: tuple[str, ...]
    matrix: Array
    inverse: Array
    values: Array
    errors: Array

    def _title(self) -> str:
        return "Uncorrelated combinations (principal axes of the correlation matrix)"

    def _rows(self) -> Rows:
        def formula(weights: Array) -> str:
            terms = zip(weights, self.names, strict=True)
            return " ".join(f"{weight:+.4g} {name}" for weight, name in terms)

        rows = zip(map(formula, self.matrix), map(measured, self.values, self.errors), strict=True)
        return [Header(["combination", "value"]), *rows]


def decorrelate(
    fit: Any, names: Sequence[str] | None = None, *, covariance: ArrayLike | None = None
) -> Decorrelated:
    r"""Find the linear transformation that makes fitted parameters uncorrelated.

    It is :math:`T = U^T \mathrm{diag}(1 / \sigma)`, with :math:`U` the eigenvectors of the
    correlation matrix, so that :math:`T V T^T` is diagonal whatever the parameters' units.

    Parameters
    ----------
    fit : Fit, Minuit, dict or sequence
        A fit, or plain values with ``covariance``.
    names : sequence of str, optional
        The parameters, by default all free ones.
    covariance : array-like, optional
        The covariance of plain values.

    Returns
    -------
    Decorrelated

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.decorrelate([1, 2], covariance=[[1, 0.8], [0.8, 1]]).errors.round(3)
    array([0.447, 1.342])
    """
    estimate = Estimate.of(fit, covariance)
    known = estimate.values.names
    variance = np.diag(estimate.covariance)
    names = [n for n, v in zip(known, variance, strict=True) if v != 0] if names is None else names
    for name in names:
        checks.choice(name, "names", known)
        if not variance[known.index(name)] > 0:
            raise ValueError(f"{name} is fixed or has no symmetric error; leave it out of names")
    at = [known.index(name) for name in names]
    sigma = np.sqrt(variance[at])
    variances, axes = np.linalg.eigh(estimate.covariance[np.ix_(at, at)] / sigma / sigma[:, None])
    matrix = axes.T / sigma
    return Decorrelated(
        names=tuple(names),
        matrix=matrix,
        inverse=axes * sigma[:, None],
        values=matrix @ estimate.values[at],
        errors=np.sqrt(variances),
    )
