"""Gaussian measurements, such as published flux points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.binned import Binned
from gammalike.cost.counts import range_of
from gammalike.cost.errors import Whitening, check_units, read_errors, read_points
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Model
from gammalike.inputs.units import base_units
from gammalike.instrument.bins import Bins, spans_decades
from gammalike.instrument.folding import Folded, folding
from gammalike.instrument.nuisances import Factor, Flux, Nuisance, Signature, energy_scale_factor
from gammalike.instrument.response import Response
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array, Mask


class Chi2(Binned):
    r"""Gaussian likelihood of measured values.

    .. math:: \chi^2 = r^T V^{-1} r, \qquad r_i = y_i - \epsilon\, f(x_i / k) / k - d

    The systematics :math:`\epsilon`, :math:`k` and :math:`d` move all points together, and act on
    the model. A relative error that is built from the data would pull the fit down.

    Parameters
    ----------
    x, y : array-like
        Positions and values. ``x`` has shape (n,), or (dimensions, n). If it is a `Response`, the
        model is a differential flux, and ``y`` are counts or rates with Gaussian errors.
    yerror : float or array-like
        Standard deviations, or the (n, n) covariance matrix :math:`V`.
    model : callable
        ``f(x, a, b, ...)``.
    yerror_upper : array-like, optional
        Upper errors, which count where the model is above the point. ``yerror`` are then the
        lower ones.
    is_limit : array-like of bool, optional
        Points whose ``y`` is an upper limit, with ``limit_cl`` its one-sided level. Each counts
        as a measurement of 0 with the error that reproduces its limit. Its ``yerror`` is not used.
    limit_cl : float, optional
        Needed with ``is_limit``.
    efficiency, energy_scale, offset : float or measurement
        :math:`\epsilon`, :math:`k` and :math:`d`. A 15 % systematic on the flux is
        ``efficiency=Normal(1, 0.15)``. ``energy_scale`` takes the model for a differential flux.
        A known ``offset`` may be a quantity if ``y`` is one.
    mask, grad, name
        As for `CStat`.
    energy_unit : str, optional
        The unit of the model's energies, to which quantities are converted. By default TeV.

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.Chi2([1, 2, 3], [2, 3, 4], 0.5, lambda x, mean: mean)
    >>> fit = gl.fit(cost, {"mean": 1})
    >>> round(fit.values["mean"], 3), round(fit.errors["mean"], 3)
    (3.0, 0.289)
    """

    _data = ("x", "y", "yerror", "yerror_upper", "is_limit", "limit_cl", "mask")
    _follows_energy_unit = True
    x: Any
    y: Array
    yerror: Array
    yerror_upper: Array | None
    is_limit: Mask

    def __init__(
        self,
        x: ArrayLike | Response,
        y: ArrayLike,
        yerror: ArrayLike,
        model: Function,
        *,
        yerror_upper: ArrayLike | None = None,
        is_limit: ArrayLike | None = None,
        limit_cl: float | None = None,
        efficiency: Nuisance = 1.0,
        energy_scale: Nuisance = 1.0,
        offset: Nuisance = 0.0,
        mask: ArrayLike | None = None,
        grad: Function | None = None,
        name: Sequence[str] | None = None,
        energy_unit: str | None = None,
    ) -> None:
        self._store(energy_unit=None if energy_unit is None else str(energy_unit))
        signature = Signature(Model(model).parameters(name))
        self._model_size = len(signature.parameters)
        self._efficiency = signature.add("efficiency", efficiency)
        self._energy_scale = energy_scale_factor(signature, energy_scale)
        if checks.unit_of(y) is not None and checks.unit_of(offset) is not None:
            checks.same_dimension(y=y, offset=offset)
            offset = checks.scalar(offset, "offset", unit=base_units(self.energy_unit))
        self._offset = signature.add("offset", offset, checks.FINITE, signed=True)
        check_units(y, yerror, yerror_upper)
        errors = {"yerror": yerror, "yerror_upper": yerror_upper}
        limits = {"is_limit": is_limit, "limit_cl": limit_cl}
        super().__init__(signature, model, grad, x=x, y=y, mask=mask, **errors, **limits)

    def _load(self, x: Any, y: Any, mask: Any, **given: Any) -> None:  # type: ignore[override]
        assert self.model is not None
        unit = base_units(self.energy_unit)
        response = x if isinstance(x, Response) else None
        if response and np.shape(y) != (len(x.edges) - 1,):
            raise ValueError(f"x has {len(x.edges) - 1} bins, but y has shape {np.shape(y)}")
        if response and self._units.get("y"):
            raise ValueError(
                "with a Response, y must be plain counts, or rates for an exposure of 1 s"
            )
        x, y, valid = read_points(_middles(response.edges) if response else x, y, unit)
        self._x = x
        self._errors = read_errors(y, valid, unit, **given)
        self._store(
            x=response or x,
            y=y,
            yerror=self._errors.lower,
            yerror_upper=self._errors.upper,
            is_limit=self._errors.is_limit,
            limit_cl=given["limit_cl"],
        )
        self._bins = self._kept_bins(y.shape, mask, valid, self._errors.valid)
        whiten = self._errors.whitening(self._bins)
        if response:
            model = response.as_flux(Model(self.model), self.energy_unit)
        else:
            units = replace(self._model_units, result=self._units.get("y"))
            model = Model(self.model, x.ndim).in_units(units, self._bins.select(x)[..., :1])
        flux: Any = Flux(model, self._model_size, self._energy_scale)
        flux = _Folding(flux, response, self._bins) if response else flux
        self._predict = _Whitened(flux, self._efficiency, self._offset, x, self._bins, whiten)
        measured = self._bins.select(np.where(self.is_limit, 0.0, y))
        self._term = Term(self._errors.law(self._bins), (whiten(measured),), self._predict)

    def _reload(self, assigned: str, data: dict[str, Any]) -> None:
        if assigned == "is_limit":  # the points that were limits have no errors of their own
            data["yerror"] = np.where(self.is_limit, np.nan, self.yerror)
        self._load(**data)

    def prediction(self, values: Any) -> Array:
        """Return the model at every point, with the systematics applied."""
        predict = self._predict
        if isinstance(self.x, Response):
            whole: Any = replace(predict.flux, bins=Bins(self.y.shape))  # type: ignore[call-arg]
            predict = replace(predict, flux=whole)
        return np.array(predict.values(self.arguments(values)))

    def curve(self, args: Args) -> Array:
        """Return the model's own values at the used points."""
        if isinstance(self._predict.flux, _Folding):
            return self._predict.flux.folded.curve(args)
        return self._bins.select(self._predict.flux.model(self._x, args[: self._model_size]))

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the used points' first coordinate."""
        if isinstance(self.x, Response):
            ends = [self._bins.select(part) for part in (self.x.edges[:-1], self.x.edges[1:])]
            return float(np.min(ends)), float(np.max(ends))
        return range_of(self._bins.select(self._x), self.y.shape)

    def points(self) -> tuple[Array, Array, Array, Mask]:
        """Return the used points: x, y, lower and upper errors, and which are limits."""
        select = self._bins.select
        errors = np.array([select(sigma) for sigma in self._errors.sigmas()])
        return self.axis()[1], select(self.y), errors, self.is_limit[self._bins.kept()]

    def axis(self) -> tuple[Array, Array, Array]:
        """Return the start, middle and end of each used point."""
        x = self._bins.select(self._x) if self._x.ndim == 1 else self._bins.kept()
        return x, x, x

    def _redraw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        (whitened,) = self._term.draw(args, rng)
        y = self._bins.scatter(self._predict.whiten.undo(whitened), self.y)
        self._store(y=frozen(y), is_limit=frozen(np.zeros(y.shape), bool))
        self._valid = self.mask  # the other points hold no data now
        return (whitened,)

    def _pulls(self, args: Args) -> Array:
        if self.yerror.ndim == 1:
            return super()._pulls(args)
        return self._bins.select((self.y - self.prediction(args)) / self._errors.sigmas()[0])

    def _model_gradient(self, args: Args) -> Array:
        rows = self._bins.select(self._predict.flux.gradient(self._model_grad, self._x, args))
        return self._efficiency.times(self._predict.whiten(rows) @ self._slopes(args), args)


def _middles(edges: Array) -> Array:
    low, high = edges[:-1], edges[1:]
    return np.sqrt(low * high) if spans_decades(low, high) else (low + high) / 2


@dataclass(frozen=True, eq=False)
class _Folding:
    """Stands for a `Flux`, and gives its counts in the channels that are used; 0 in the others."""

    flux: Flux
    response: Response
    bins: Bins

    @cached_property
    def folded(self) -> Folded:
        return folding(self.flux, self.response, self.bins)

    def __call__(self, x: Array, args: Args) -> Array:
        return self._in_all(self.folded.counts(args))

    def gradient(self, grad: Function, x: Array, args: Args) -> Array:
        return self._in_all(self.folded.gradient(grad, args))

    def _in_all(self, used: Array) -> Array:
        counts = np.zeros((*used.shape[:-1], *self.bins.shape))
        counts[..., self.bins.kept()] = used
        return counts


@dataclass(frozen=True, eq=False)
class _Whitened:
    """The prediction in units of the errors, with correlations taken out."""

    flux: Flux
    efficiency: Factor
    offset: Factor
    x: Array
    bins: Bins
    whiten: Whitening

    def values(self, args: Args) -> Array:
        values: Array = self.efficiency.times(self.flux.__call__(self.x, args), args)
        offset = self.offset(args)
        return values if type(offset) is float and offset == 0 else values + offset

    def __call__(self, args: Args) -> Arrays:
        return (self.whiten(self.bins.select(self.values(args))),)
