"""The likelihood of a list of events."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.data import DataCost
from gammalike.cost.events import (
    EventCost,
    Events,
    as_total,
    log_density_sum,
    sample_points,
    thinned,
)
from gammalike.cost.given import Given
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Model, Units, check_x_unit
from gammalike.inputs.units import EXPOSURES, standard_unit
from gammalike.instrument.conditional import Conditions
from gammalike.instrument.domain import (
    Domain,
    are_in,
    check_inside,
    read_bounds,
    read_events,
    read_gti,
)
from gammalike.instrument.nuisances import ONE, Flux, Nuisance, Signature, energy_scale_factor
from gammalike.numerics.arrays import BLOCK, Args, Array, Mask
from gammalike.stats.measurements import Measurement

_ROUNDING = 1e-9  # a density below minus this share of its largest value is negative
_QUANTILES = 17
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
    gti : array-like, optional
        Pairs (start, stop) of the first coordinate, in which alone events were recorded.
    given : array-like, optional
        Shape (n,) or (quantities, n): what is known of each event, such as its energy or its
        error. The model gets the coordinate as ``x[0]`` and these as ``x[1]`` and on. It is
        normalised over the coordinate for each event, and not extended. Toys keep what is given.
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

    _public = "density domain expected extended gti"
    _data = ("events", "given", "mask")
    _breaks: Any = ()
    events: Array
    mask: Mask | None
    domain: Array
    extended: bool
    gti: Array | None
    given: Array | None

    def __init__(
        self,
        events: ArrayLike,
        model: Function,
        domain: ArrayLike,
        *,
        extended: bool | None = None,
        integral: Function | None = None,
        background: Function | None = None,
        efficiency: Nuisance = 1.0,
        background_scale: Nuisance = 1.0,
        energy_scale: Nuisance = 1.0,
        gti: ArrayLike | None = None,
        given: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        grad: Function | None = None,
        name: Sequence[str] | None = None,
    ) -> None:
        checks.same_dimension(events=events, domain=domain, gti=gti)
        self._bounds = read_bounds(domain)
        extended = given is None if extended is None else bool(extended)
        if extended and given is not None:
            raise ValueError("given normalises the density for each event, so it is not extended")
        if gti is not None and integral is not None:
            raise ValueError("integral is over the whole domain, so it cannot be used with gti")
        self._store(domain=frozen(self._bounds.squeeze()), extended=extended, gti=None)
        if gti is not None:
            self._store(gti=frozen(ends := read_gti(gti, *self._bounds[0])))
            self._bounds[0] = ends.min(), ends.max()
        self._quantities = 0 if given is None else len(np.atleast_2d(self._plain(given)))
        if self._quantities and (len(self._bounds) > 1 or integral or grad):
            raise ValueError("given needs events along one axis, and takes no integral or grad")
        dimensions = len(self._bounds) + self._quantities
        function = Model(model, dimensions)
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
            known = Model(background, dimensions, "background")
            self._background = _as_density(known, x_unit, [""])
        self._weights: Array | None = None  # only Asimov events have any
        super().__init__(signature, model, grad, events=events, given=given, mask=mask)

    def _load(self, events: Any, given: Any, mask: Any) -> None:  # type: ignore[override]
        events, valid = read_events(events, "events", len(self._bounds))
        given, has_given = self._read_given(given, events.shape[-1])
        keep = self._keep(events.shape[-1:], mask, valid, has_given)
        check_inside(events, "events", self._bounds, self._valid if self.gti is None else keep)
        if self.gti is not None:
            first = np.atleast_2d(events)[0]
            is_good = are_in(self.gti, first) | (keep is not None and ~keep)
            checks.require(is_good, "events", "inside gti", first)
        self._store(events=frozen(events), given=given)
        self._used = self.events if keep is None else self.events[..., keep]
        if not self.extended and not self._used.size:
            raise ValueError("events is empty, which leaves a shape-only fit without data")
        self._background_counts = 0.0
        self._given: Given | None = None
        if given is not None:
            # Each event's density may be narrow, so the grid is also laid by where they are.
            breaks = np.quantile(self._used, np.linspace(0, 1, _QUANTILES))
            self._domain = Domain(self._bounds, self._used, breaks, self.gti)
            used = np.atleast_2d(given)[:, slice(None) if keep is None else keep]
            conditions = Conditions(used, self.density, self._domain)
            self._given = Given.of(self._used, None, self._domain, conditions)
            return
        self._domain = Domain(self._bounds, self._used, self._breaks, self.gti)
        if self._background is not None:
            self._background_counts = self._domain.integral(self._background, ())

    @staticmethod
    def _plain(given: Any) -> Array:
        return checks.masked(given, "given", None, checks.STANDARD)[0]

    def _read_given(self, given: Any, size: int) -> tuple[Array | None, Mask | None]:
        if (given is None) != (self._quantities == 0):
            raise ValueError("given cannot be added or taken away; make a new Unbinned")
        if given is None:
            return None, None
        values, keep = checks.masked(given, "given", checks.FINITE, checks.STANDARD)
        if np.atleast_2d(values).shape != (self._quantities, size):
            raise ValueError(
                f"given must have shape ({size},) or (quantities, {size}), like the events, "
                f"not {values.shape}"
            )
        return frozen(values), keep if keep is None else np.asarray(np.atleast_2d(keep).all(axis=0))

    def _reload(self, assigned: str, data: dict[str, Any]) -> None:
        if assigned == "events":
            if self._valid is not None and np.array_equal(data["mask"], self._valid):
                data["mask"] = None  # it came with the old events
            self._valid = self._weights = None
        elif self._weights is not None and (assigned == "given" or data["mask"] is not None):
            raise ValueError("Asimov events cannot be masked, nor be given other values")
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
        points = sample_points(self._used, self._bounds)
        if self._given:
            given = thinned(self._given.conditions.given)
            points = np.vstack([points, given[:, np.arange(len(points)) % given.shape[1]]])
        return self._flux.model(points, args[: self._flux.size])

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
        (events,) = self.event_lists()
        density = events.density(sample_points(self._used, self._bounds), args)
        return np.asarray(density / events.expected(args))

    def _counted_lists(self) -> tuple[Events]:
        return self.event_lists()

    def statistic(self, args: Args) -> float:
        """Return -2 ln L of the events, without the constraints."""
        if self._given:
            logs = np.log(self._given.at_own(args)[0])
            value = -2 * (logs.sum() if self._weights is None else logs @ self._weights)
            return np.inf if np.isnan(value) else float(value)
        total: float = self.expected(args)
        if total < 0 or total == np.inf:
            return np.inf
        log_sum = log_density_sum(self.density, self._used, args, self._weights)
        return 2 * ((total if self.extended else self.number * np.log(total)) - log_sum)

    def explain(self, args: Args) -> str | None:
        """Name the first event at which the density is impossible."""
        values = self._given.at_own(args)[0] if self._given else self.density(self._used, args)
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
        if isinstance(drawn, Given):
            other._given = drawn
            given = drawn.conditions.given
            other._store(given=frozen(given[0] if np.ndim(self.given) == 1 else given))  # type: ignore[arg-type]
        return other

    def event_lists(self) -> tuple[Events]:
        """Return the events that are used, with their law."""
        if self._given:
            return (self._given,)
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
