"""The likelihood of a list of events."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.data import DataCost
from gammalike.cost.events import EventCost, Events, as_total, log_density_sum, sample_points
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Model, Units, check_x_unit
from gammalike.inputs.units import EXPOSURES, standard_unit
from gammalike.instrument.domain import Domain, check_inside, read_bounds, read_events
from gammalike.instrument.nuisances import ONE, Flux, Nuisance, Signature, energy_scale_factor
from gammalike.numerics.arrays import BLOCK, Args, Array, Mask
from gammalike.stats.measurements import Measurement

_ROUNDING = 1e-9  # a density below minus this share of its largest value is negative
_LEAST_EXPOSURE = 10  # a true efficiency is near 1 at most, so a larger one stands for an exposure


class Unbinned(DataCost, EventCost):
    r"""Likelihood of single events, with the model normalised for you.

    .. math:: -2 \ln L = 2 N - 2 \sum_i \ln \rho(x_i), \qquad N = \int \rho\, dx, \qquad
              \rho = \epsilon\, f + k\, b

    Without ``extended``, it is :math:`-2 \sum_i \ln [\rho(x_i) / N]`.

    Parameters
    ----------
    events : array-like
        Shape (n,), or (dimensions, n).
    model : callable
        The event density ``f(x, a, b, ...)``. Each value must depend on its own ``x`` alone.
    domain : array-like
        ``(low, high)``, or one such pair per dimension, up to four. Either end may be infinite.
    extended : bool
        Whether the number of events is part of the likelihood, or only their distribution.
    integral : callable, optional
        ``integral(a, b, ...)`` of the model over the domain, in place of the numerical one.
    background : callable, optional
        A known event density :math:`b(x)`.
    efficiency, background_scale, energy_scale : float or measurement
        As for `CStat`. The energy scale acts on the model's first coordinate. For a model that
        is a flux, ``efficiency`` is the exposure in cm2 s.
    mask : array-like of bool, optional
        True keeps an event. The domain stays as it is, so narrow that to cut on ``x``.
    grad, name
        As for `CStat`.

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> energies = [1.2, 1.5, 2, 3, 7]
    >>> cost = gl.Unbinned(energies, lambda e, index: e**-index, (1, np.inf), extended=False)
    >>> fit = gl.fit(cost, {"index": 2})
    >>> round(fit.values["index"], 2), round(fit.errors["index"], 2)
    (2.16, 0.52)
    """

    _data = ("events", "mask")
    _breaks: Any = ()
    events: Array
    mask: Mask | None
    domain: Array
    extended: bool

    def __init__(
        self,
        events: ArrayLike,
        model: Function,
        domain: ArrayLike,
        *,
        extended: bool = True,
        integral: Function | None = None,
        background: Function | None = None,
        efficiency: Nuisance = 1.0,
        background_scale: Nuisance = 1.0,
        energy_scale: Nuisance = 1.0,
        mask: ArrayLike | None = None,
        grad: Function | None = None,
        name: Sequence[str] | None = None,
    ) -> None:
        checks.same_dimension(events=events, domain=domain)
        self._bounds = read_bounds(domain)
        self._store(domain=frozen(self._bounds.squeeze()), extended=bool(extended))
        function = Model(model, len(self._bounds))
        signature = Signature(function.parameters(name))
        size = len(signature.parameters)
        self._efficiency = signature.add("efficiency", efficiency)
        x_unit = checks.unit_of(events) or checks.unit_of(domain)
        if extended or background is not None:  # a shape alone may have any unit
            factor = efficiency if isinstance(efficiency, Measurement) else self._efficiency
            exposures = EXPOSURES if factor.value >= _LEAST_EXPOSURE else [""]
            function = _as_density(function, x_unit, exposures)
        self._flux = Flux(function, size, energy_scale_factor(signature, energy_scale))
        self._scale = signature.add("background_scale", background_scale)
        if integral is not None and (not callable(integral) or self._flux.scale is not ONE):
            raise ValueError("integral must be a function of the parameters, without energy_scale")
        if background is None and self._scale != ONE:
            raise ValueError("background_scale has nothing to scale: give background as well")
        if background is None and not extended and self._efficiency != ONE:
            raise ValueError("efficiency cancels unless the fit is extended or has a background")
        self._integral = integral
        self._background = None
        if background is not None:
            known = Model(background, len(self._bounds), "background")
            self._background = _as_density(known, x_unit, [""])
        self._weights: Array | None = None  # only Asimov events have any
        super().__init__(signature, model, grad, events=events, mask=mask)

    def _load(self, events: Any, mask: Any) -> None:  # type: ignore[override]
        events, valid = read_events(events, "events", len(self._bounds))
        keep = self._keep(events.shape[-1:], mask, valid)
        check_inside(events, "events", self._bounds, self._valid)
        self._store(events=frozen(events))
        self._used = self.events if keep is None else self.events[..., keep]
        if not self.extended and not self._used.size:
            raise ValueError("events is empty, which leaves a shape-only fit without data")
        self._domain = Domain(self._bounds, self._used, self._breaks)
        self._background_counts = 0.0
        if self._background is not None:
            self._background_counts = self._domain.integral(self._background, ())

    def _reload(self, assigned: str, data: dict[str, Any]) -> None:
        if assigned == "events":
            if self._valid is not None and np.array_equal(data["mask"], self._valid):
                data["mask"] = None  # it came with the old events
            self._valid = self._weights = None
        elif self._weights is not None and data["mask"] is not None:
            raise ValueError("Asimov events cannot be masked")
        self._load(**data)

    @property
    def number(self) -> float:
        """The number of events that are used."""
        return self._used.shape[-1] if self._weights is None else float(self._weights.sum())

    def density(self, x: Array, args: Args) -> Array:
        """Return the expected events per unit of ``x``, signal and background."""
        values: Array = self._efficiency.times(self._flux(x, args), args)
        if self._background is None:
            return values
        return values + self._scale.times(self._background(x, ()), args)

    def expected(self, args: Args) -> Any:
        """Return the integral of `density` over the domain."""
        return self._signal_counts(args) + self._scale.times(self._background_counts, args)

    def curve(self, args: Args) -> Array:
        """Return the model's own values, at some of the events and across the domain."""
        return self._flux.model(sample_points(self._used, self._bounds), args[: self._flux.size])

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the first coordinate, as far as the events reach where it is open."""
        first = np.atleast_2d(sample_points(self._used, self._bounds))[0]
        return (float(first.min()), float(first.max())) if first.size else None

    def signal(self, args: Args) -> Array | None:
        """Return the expected number of signal events, if the fit is extended."""
        return np.array([self._signal_counts(args)]) if self.extended else None

    def shares(self, args: Args) -> Array | None:
        """Return the normalised density across the domain, unless the fit is extended."""
        if self.extended:
            return None
        density = self.density(sample_points(self._used, self._bounds), args)
        return np.asarray(density / self.expected(args))

    def _counted_lists(self) -> tuple[Events]:
        return self.event_lists()

    def statistic(self, args: Args) -> float:
        """Return -2 ln L of the events, without the constraints."""
        total: float = self.expected(args)
        if total < 0 or total == np.inf:
            return np.inf
        log_sum = log_density_sum(self.density, self._used, args, self._weights)
        return 2 * ((total if self.extended else self.number * np.log(total)) - log_sum)

    def explain(self, args: Args) -> str | None:
        """Name the first event at which the density is impossible."""
        values = self.density(self._used, args)
        bad = np.flatnonzero(~(np.isfinite(values) & (values > 0)))
        if not bad.size and np.isfinite(self.statistic(args)):
            return None
        if not bad.size:
            return "the density is negative or undefined in the domain, or its integral diverges"
        index = bad[0] if self.mask is None else np.flatnonzero(self.mask)[bad[0]]
        return (
            f"the density is {values[bad[0]]:.6g} at event {index} (x = {self.events[..., index]})"
        )

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return a copy with events drawn at these values; without ``rng``, Asimov events."""
        (events,) = self.event_lists()
        drawn = events.redrawn(args, rng)
        other = copy.copy(self)
        other._store(events=frozen(drawn.x), mask=None)
        other._used = other.events
        other._weights = drawn.repeats
        other._valid = None
        return other

    def event_lists(self) -> tuple[Events]:
        """Return the events that are used, with their law."""
        law = self._domain, self.density, self.expected, self.extended, self._flux.scale
        return (Events(self._used, self._weights, *law),)

    def _possible_flux(self, x: Array, args: Args) -> Array:
        """Return the model, or infinity if the density is negative: a fit would exploit that."""
        values = self._flux(x, args)
        if not values.min() < 0:
            return values
        density = self.density(x, args)
        largest = density.max(axis=-1, keepdims=True)
        is_negative = density.min(axis=-1, keepdims=True) < -_ROUNDING * largest
        return np.where(is_negative, np.inf, values)

    def _signal_counts(self, args: Args) -> Any:
        if self._integral is None:
            counts = self._domain.integral(self._possible_flux, args, self._flux.scale(args))
        else:
            counts = as_total(self._integral(*self._flux.model.packed(args[: self._flux.size])))
        return self._efficiency.times(counts, args)

    def _model_gradient(self, args: Args) -> Array:
        cells = self._domain.integrator.grid(self._flux, args, self._flux.scale(args))
        rows = self._flux.gradient(self._model_grad, cells.nodes[0], args)
        slope = rows @ cells.node_weights().ravel()
        if not self.extended:
            slope *= self.number / self.expected(args)
        for start in range(0, self._used.shape[-1], BLOCK):
            x = self._used[..., start : start + BLOCK]
            weights = 1.0 if self._weights is None else self._weights[start : start + BLOCK]
            rows = self._flux.gradient(self._model_grad, x, args)
            slope -= rows @ (weights / self.density(x, args))
        return self._efficiency.times(2 * slope, args)

    def _summary(self) -> str:
        return f"{self.number:.0f} events, {'extended' if self.extended else 'shape only'}"


def _as_density(model: Model, x_unit: Any, exposures: Sequence[str]) -> Model:
    """Return a model whose values, if they have a unit, must give events with an exposure."""
    if model.dimensions > 1:
        return model
    given = None if x_unit is None else standard_unit(x_unit, "events")
    check_x_unit(model.function, given)
    x = given or getattr(model.function, "x_unit", None)
    factors = tuple(product([x] if x else ["TeV", "cm", "s"], exposures))
    try:
        return model.in_units(Units(factors=factors), np.ones(1))
    except ValueError as error:
        raise ValueError(
            f"{error}. Unbinned takes a density of events, so for a flux give the exposure in "
            "cm2 s as efficiency=, or fit its shape alone with extended=False"
        ) from None
