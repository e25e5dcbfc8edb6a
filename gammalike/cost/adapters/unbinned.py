"""iminuit's ``ExtendedUnbinnedNLL`` and ``UnbinnedNLL``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import iminuit.cost
import numpy as np

from gammalike.cost._iminuit import events_of, is_logarithmic, model_of, with_events, with_model
from gammalike.cost.adapters.base import Adapter
from gammalike.cost.event_laws import EVENTS, LOG_EVENTS, Leaky, Multinomial
from gammalike.cost.events import (
    EventCost,
    Events,
    Plan,
    as_total,
    on_rule,
    sample_points,
    thinned,
    with_total,
)
from gammalike.inputs.model import Function, as_floats, broadcast
from gammalike.instrument.domain import Domain, check_inside, read_bounds
from gammalike.laws import POISSON, Arrays, Term
from gammalike.numerics.arrays import Args, Array

_TINY = np.finfo(float).tiny  # iminuit adds it to each density
_FEW_EVENTS = 30  # that may all miss a component of the model
# Events that the model places outside the domain bias a fit by a few times their number over the
# root of all events, in standard errors.
_MOST_LEAK = 0.02
_INTEGRAL_ERROR = 1e-5  # relative
_LEAKY = Leaky()


@dataclass(frozen=True, eq=False)
class OnDomain:
    """A model with its domain. iminuit's costs have no other place in which to keep that."""

    model: Function
    bounds: Array

    def __call__(self, *args: Any) -> Any:
        """Call the model."""
        return self.model(*args)


def _on_domain(cost: Any, domain: Any) -> Any:
    """Return a copy of an unbinned cost that knows the range of its events."""
    bounds = read_bounds(domain)
    events = events_of(cost)
    if len(bounds) != len(np.atleast_2d(events)):
        raise ValueError(f"domain has {len(bounds)} axes, for events of shape {events.shape}")
    check_inside(events, "events", bounds, None)
    model = model_of(cost)
    return with_model(cost, OnDomain(model.model if isinstance(model, OnDomain) else model, bounds))


class EventList(Adapter, EventCost):
    """Events whose model states its own integral.

    Without a domain the model is called at the events alone, as iminuit calls it.
    """

    extended: bool

    def _load(self) -> None:  # type: ignore[override]
        model = model_of(self._cost)
        self._bounds = model.bounds if isinstance(model, OnDomain) else None
        self._events = events_of(self._cost)
        self._repeats: Array | None = None
        self._store(extended=isinstance(self._cost, iminuit.cost.ExtendedUnbinnedNLL))
        self._model = _Model(
            self._call.model_of(self._cost), self.extended, is_logarithmic(self._cost)
        )
        self._real_events = self._events

    @property
    def has_domain(self) -> bool:
        """Whether the range of the events was given."""
        return self._bounds is not None

    @property
    def number(self) -> float:
        """The number of events that are used."""
        return self._events.shape[-1] if self._repeats is None else float(self._repeats.sum())

    def on(self, domain: Any) -> Self:
        """Return the cost on a domain. Asimov events keep the one that they were made on."""
        if self._repeats is not None:
            return copy.copy(self)
        return type(self)(_on_domain(self._cost, domain), self._call)

    def exported(self) -> Any:
        """Return iminuit's cost on the same events, or ours if they are weighted Asimov events."""
        return super().exported() if self._repeats is None else copy.copy(self)

    def statistic(self, args: Args) -> float:
        """Return -2 ln L."""
        total, values = self._model.as_given(self._events, args)
        if not self._model.is_logarithmic:
            if values.min(initial=0) < 0:
                return np.inf
            values = np.log(values + _TINY)
        log_sum = values.sum() if self._repeats is None else values @ self._repeats
        return float(2 * (self.extended * total - log_sum))

    def fitted_terms(self, plan: Plan) -> list[Term]:
        """Return the events as the minimiser takes them, which needs no domain."""
        is_logarithmic = self._model.is_logarithmic
        plan = plan._replace(guards=plan.guards and not is_logarithmic)
        bounds = np.array([[-np.inf, np.inf]]) if self._bounds is None else self._bounds
        x, repeats = plan.places(self._events, self._repeats, bounds)
        data = (np.append(repeats, self.number),)
        predict = plan.guarded(partial(self._fitted, x), self._model, x)
        return [Term(LOG_EVENTS if is_logarithmic else EVENTS, data, predict)]

    def _fitted(self, x: Array, args: Args) -> Arrays:
        total, values = self._model.as_given(x, args)
        return with_total(values + _TINY, self.extended * total)

    def expected(self, args: Args) -> Any:
        """Return the integral that the model states."""
        return self._model.as_given(self._real_events, args)[0]

    def signal(self, args: Args) -> Array | None:
        """Return the expected number of events, if the fit is extended."""
        return np.array([self.expected(args)]) if self.extended else None

    def curve(self, args: Args) -> Array:
        """Return the density at some of the events, and across the domain if that is known."""
        if self._bounds is None:
            density = thinned(self._model(self._events, args))
        else:
            density = self._model(sample_points(self._events, self._bounds), args)
        is_blind = self.extended and len(density) < _FEW_EVENTS
        return np.append(density, self.expected(args)) if is_blind else density

    def shares(self, args: Args) -> Array | None:
        """Return the density across the data, unless the fit is extended."""
        return None if self.extended else self.curve(args)

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the first coordinate, as far as the events reach where it is not known."""
        x = self._events if self._bounds is None else sample_points(self._events, self._bounds)
        first = np.atleast_2d(x)[0]
        return (float(first.min()), float(first.max())) if first.size else None

    def explain(self, args: Args) -> str | None:
        """Name the first event at which the density is impossible."""
        values = self._model(self._events, args)
        bad = np.flatnonzero(~(np.isfinite(values) & (values > 0)))
        if not bad.size:
            return None
        return f"the density is {values[bad[0]]:.6g} at x = {self._events[..., bad[0]]}"

    def event_lists(self) -> tuple[Events]:
        """Return the events with their law, which needs the domain."""
        if self._bounds is None:
            raise TypeError(
                f"{self.kind} cannot be simulated without the range of its events; give that once, "
                "as in gl.fit(minuit, domain=(low, high)), and use this fit or its cost"
            )
        return (self._events_on(self._domain),)

    def nodes(self, args: Args) -> Term | None:
        """Return the expected counts on nodes; without a domain, between the outermost events.

        If the model cannot be integrated there, the events are the nodes, with a count each.
        """
        with suppress(ValueError):  # the model holds a column of each event's own, or many axes
            if (found := super().nodes(args)) is not None:
                return found
        if (events := self.at_events()) is None:
            return None
        (density,) = events.predict(args)
        predict = partial(_on_events, self._model, self._events, 1 / density)
        return Term(events.law, (np.zeros_like(density),), predict)

    def at_events(self) -> Term | None:
        """Return a count at each event, with the density there. That needs no domain."""
        if not self._events.size:
            return None
        ones = np.ones(self._events.shape[-1])
        counts = ones if self._repeats is None else self._repeats
        law = POISSON if self.extended else Multinomial(np.array([self.number], float))
        return Term(law, (counts,), partial(_on_events, self._model, self._events, ones))

    def _counted_lists(self) -> Sequence[Events]:
        if self._bounds is not None:
            return self.event_lists()
        rows = np.atleast_2d(self._events)
        if not rows.size or not np.ptp(rows, axis=1).all():
            return ()
        hull = Domain(np.column_stack([rows.min(axis=1), rows.max(axis=1)]), self._events)
        return (self._events_on(hull),)

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return a copy with events drawn at these values; without ``rng``, Asimov events."""
        (events,) = self.event_lists()
        drawn = events.redrawn(args, rng)
        other = copy.copy(self)
        other._events = drawn.x
        other._repeats = drawn.repeats
        if rng is not None:
            other._cost = with_events(self._cost, drawn.x)
        return other

    def check_domain(self, args: Args) -> None:
        """Raise if the model is not normalised on its domain, if it has one."""
        if self._bounds is None:
            return
        stated = self.expected(args)
        self._refuse_fixed_size(args)
        found = self._domain.integral(self._model, args)
        events = max(stated if self.extended else self.number, 1.0)
        if not abs(found - stated) <= (_MOST_LEAK / np.sqrt(events) + _INTEGRAL_ERROR) * stated:
            gaps = "" if self._cost.mask is None else ", with 0 in any range that is masked"
            raise ValueError(
                f"the density of {self.kind} integrates to {found:.6g} over the domain, but must "
                f"give {stated:.6g}; correct the domain, or normalise the model on it{gaps}"
            )

    def _refuse_fixed_size(self, args: Args) -> None:
        try:
            self._model(np.tile(self._events, 2), args)
        except ValueError as error:
            raise ValueError(
                f"with a domain, the model of {self.kind} must work for any number of events; "
                "make what each event has of its own, such as its error, a row of the data"
            ) from error

    @cached_property
    def _domain(self) -> Domain:
        assert self._bounds is not None
        return Domain(self._bounds, self._real_events)

    def _events_on(self, domain: Domain) -> Events:
        law = domain, self._model, self.expected, self.extended
        return _Stated(self._events, self._repeats, *law)


@dataclass(frozen=True, eq=False)
class _Model:
    """The density of either cost, also for a batch of toys."""

    function: Function
    is_extended: bool
    is_logarithmic: bool

    def as_given(self, x: Array, args: Args) -> tuple[Any, Array]:
        """Return the stated integral, and the density or its logarithm."""
        found = self.function(x.copy(), *args)
        total, values = found if self.is_extended else (1.0, found)
        values = as_floats(values, "model")
        if values.shape != x.shape[-1:]:
            values = broadcast(values, "model's result", args, x.shape[-1:])
        return as_total(total), values

    def with_total(self, x: Array, args: Args) -> tuple[Any, Array]:
        """Return the stated integral and the density."""
        total, values = self.as_given(x, args)
        return total, np.exp(values) if self.is_logarithmic else values

    def __call__(self, x: Array, args: Args) -> Array:
        return self.with_total(x, args)[1]


def _on_events(model: _Model, events: Array, weights: Array, args: Args) -> Arrays:
    return (on_rule(weights, model(events, args)),)


class _Stated(Events):
    """Events whose toys take the model's word for its integral, as the fit of the data does.

    The two can differ away from the best fit, as when a line is sought near an end of the domain.
    """

    density: _Model

    def on_nodes(self, nodes: Array, weights: Array) -> Term:
        """Return the law of counts on the nodes."""
        if self.extended:
            return Term(_LEAKY, (np.zeros(len(weights) + 1),), partial(self._leaky, nodes, weights))
        predict = partial(self.node_means, nodes, self.number * weights)
        return Term(Multinomial(np.array([self.number])), (np.zeros(len(weights)),), predict)

    def _leaky(self, nodes: Array, weights: Array, args: Args) -> Arrays:
        total, density = self.density.with_total(nodes, args)
        means = on_rule(weights, density)
        return (np.concatenate([means, total - means.sum(axis=-1, keepdims=True)], axis=-1),)
