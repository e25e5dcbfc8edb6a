"""The law of a list of events, which all unbinned costs share.

Events are a Poisson process, or a fixed number of draws from a density. Sums over them have the
same cumulants as sums over counts on the nodes of an integration rule, whose means are the nodes'
weights times the density. In that form a list of events is one more binned `Term`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gammalike.cost.base import Cost
from gammalike.cost.event_laws import EVENTS, Multinomial
from gammalike.instrument.domain import Domain, is_notable
from gammalike.instrument.nuisances import ONE, Factor
from gammalike.laws import POISSON, Arrays, Poisson, Term
from gammalike.numerics.arrays import BLOCK, Args, Array, side_by_side
from gammalike.numerics.cells import Cells
from gammalike.numerics.quadrature import Integrand
from gammalike.stats.kernels import TINY

_FACTORS = 8  # densities that share one logarithm
_SAFE_RANGE = 1e35  # so many factors within this range neither overflow nor underflow
_GUARDS = 128  # places at which a searched density must not be negative
_SAMPLE = 1000  # events, and also even steps, at which a model's shape is examined

Predict = Callable[[Args], Arrays]


class Plan(NamedTuple):
    """At which places a fit evaluates a list of events along one axis.

    Attributes
    ----------
    guards : bool
        Whether to add even steps without events, so that the density cannot be negative there.
    cells : int or None
        If there are more events, neighbours are merged into about so many.
    """

    guards: bool = False
    cells: int | None = None

    def places(self, x: Array, repeats: Array | None, bounds: Array) -> tuple[Array, Array]:
        """Return the places, and the number of events at each."""
        repeats = np.ones(x.shape[-1]) if repeats is None else repeats
        if x.ndim > 1 or not x.size:
            return x, repeats
        if self.cells and len(x) > self.cells:
            x, repeats = _merged(x, repeats, self.cells)
        if not self.guards:
            return x, repeats
        low, high = np.where(np.isfinite(bounds[0]), bounds[0], [x.min(), x.max()])
        guards = low + (high - low) * (np.arange(_GUARDS) + 0.5) / _GUARDS
        return np.concatenate([x, guards]), np.concatenate([repeats, np.zeros(_GUARDS)])

    def guarded(self, predict: Predict, density: Integrand, x: Array) -> Predict:
        """Return the prediction at some `places`, with a guard at each parameter's value too."""
        if not self.guards or x.ndim > 1 or not x.size:
            return predict
        return partial(_with_dips, predict, density, x[-_GUARDS], x[-1])


def _with_dips(predict: Predict, density: Integrand, low: float, high: float, args: Args) -> Arrays:
    """Put a negative dip, which may be narrower than any gap, in the place of the last guard."""
    (prediction,) = predict(args)
    places = np.hstack(np.broadcast_arrays(*args)).clip(low, high)
    lowest = density(places, args).min(axis=-1)
    if np.any(lowest < 0):
        prediction[..., -2] = np.where(lowest < 0, lowest, prediction[..., -2])
    return (prediction,)


def _merged(x: Array, repeats: Array, cells: int) -> tuple[Array, Array]:
    """Return the mean place and the number of events in cells, half even and half equally full."""
    even = np.linspace(x.min(), x.max(), cells // 2)
    edges = np.union1d(even, np.sort(x)[:: len(x) // (cells // 2)])
    index = np.searchsorted(edges, x)
    counts = np.bincount(index, repeats).astype(float)
    return np.bincount(index, repeats * x)[counts > 0] / counts[counts > 0], counts[counts > 0]


def as_total(given: Any) -> Any:
    """Return what a model states as its integral: a float, or a column for rows of parameters."""
    total = np.asarray(given, float)
    return total.item() if total.size == 1 else total


def with_total(density: Array, total: Any) -> Arrays:
    """Return the prediction for `EventLaw`: the densities, and then their total."""
    rows = np.broadcast_shapes(density.shape[:-1], np.shape(total)[:-1])
    prediction = np.empty((*rows, density.shape[-1] + 1))
    prediction[..., :-1] = density
    prediction[..., -1:] = total
    return (prediction,)


@dataclass(frozen=True, eq=False)
class Events:
    """A list of events with its law.

    Attributes
    ----------
    x : array
        The events that are used.
    repeats : array or None
        For Asimov data, how many events each stands for.
    density, expected : callable
        ``density(x, args)`` and its integral ``expected(args)``, of all the cost's parameters.
    extended : bool
        Whether the number of events is Poisson, or else fixed.
    stretch : Factor
        The energy scale, by which a feature lies away from its parameter's value.
    """

    x: Array
    repeats: Array | None
    domain: Domain
    density: Integrand
    expected: Callable[[Args], Any]
    extended: bool
    stretch: Factor = ONE

    @property
    def number(self) -> float:
        """The number of events."""
        return self.x.shape[-1] if self.repeats is None else float(self.repeats.sum())

    @property
    def identity(self) -> list[Array]:
        """What is equal for lists whose counts on nodes can stand for each other."""
        return [self.x]

    @property
    def classes(self) -> int:
        """The number of classes of events, if each is judged by a density of its own."""
        return 1

    def by_class(self, x: Array, args: Args) -> Array:
        """Return a row of the density for each class."""
        return self.density(x, args)[None]

    def class_sizes(self) -> Array:
        """Return the number of events in each class."""
        return np.array([self.number])

    def at_own(self, args: Args) -> Arrays:
        """Return the density at the events, in events also if their number is fixed."""
        return self.expected_at(self.x, np.ones(self.x.shape[-1]), args)

    def fitted(self, plan: Plan) -> Term:
        """Return the events as the minimiser takes them."""
        x, repeats = plan.places(self.x, self.repeats, self.domain.bounds)
        predict = plan.guarded(partial(self._fitted, x), self.density, x)
        return Term(EVENTS, (np.append(repeats, self.number),), predict)

    def _fitted(self, x: Array, args: Args) -> Arrays:
        total = self.expected(args)
        density = self.density(x, args)  # last, as a model may reuse its output array
        # An infinite total stands for a density that is negative somewhere.
        if self.extended:
            return with_total(density, np.where(total == np.inf, -1.0, total))
        return with_total(density / np.where(total > 0, total, -1.0), 0.0)

    def cells(self, args: Args) -> Cells:
        """Return cells on which the integration rule resolves the density."""
        return self.domain.integrator.grid(self.density, args, self.stretch(args))

    def redrawn(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return events drawn at these values; without ``rng``, Asimov events."""
        stretch = self.stretch(args)
        if rng is None:
            x, repeats = self.domain.asimov(self.density, args, stretch)
            scale = 1.0 if self.extended else self.number / self.expected(args)
            return replace(self, x=x, repeats=scale * repeats)
        size = rng.poisson(self.expected(args)) if self.extended else round(self.number)
        x = self.domain.sample(self.density, args, size, rng, stretch)
        return replace(self, x=x, repeats=None)

    def quantiles(self, args: Args) -> list[tuple[Array, float]]:
        """Return, per axis, the events' quantiles in the model, and their expected number."""
        asimov = self.redrawn(args, None)
        assert asimov.repeats is not None
        axes = zip(np.atleast_2d(self.x), np.atleast_2d(asimov.x), strict=True)
        return [(distribution_function(x, row, asimov.repeats), asimov.number) for x, row in axes]

    def on_nodes(self, nodes: Array, weights: Array) -> Term:
        """Return the law of counts on the nodes of an integration rule, with no counts yet."""
        predict = partial(self.node_means, nodes, weights)
        empty = (np.zeros(len(weights)),)
        if self.extended:
            return Term(POISSON, empty, predict)
        law = Multinomial(np.array([self.number], float))
        return Term(law, empty, partial(_normalised, law, predict))

    @property
    def law(self) -> Poisson:
        """The law of counts along the list."""
        return POISSON if self.extended else Multinomial(np.array([self.number], float))

    def expected_at(self, nodes: Array, weights: Array, args: Args) -> Arrays:
        """Return `node_means` as events, also if their number is fixed."""
        scale = 1.0 if self.extended else self.number / self.expected(args)
        return self.node_means(nodes, scale * weights, args)

    def node_means(self, nodes: Array, weights: Array, args: Args) -> Arrays:
        """Return what each node adds to the density's integral."""
        return (on_rule(weights, self.density(nodes, args)),)


def on_rule(weights: Array, density: Array) -> Array:
    """Return the nodes' means. A tail that underflows must not make Asimov counts impossible."""
    means = weights * density
    means += TINY
    return means


class EventCost(Cost):
    """A cost of one or more lists of events."""

    def event_lists(self) -> Sequence[Events]:
        """Return each list with its law."""
        raise NotImplementedError

    @property
    def follows_its_law(self) -> bool:
        """Whether the statistic is that of `event_lists`, and not a subclass's own."""
        own = {"statistic", "simulate", "event_lists"}
        written = (vars(kind).keys() & own for kind in type(self).__mro__)
        return "event_lists" in next(filter(None, written))

    def fitted_terms(self, plan: Plan) -> list[Term] | None:
        """Return a term for each list, unless a subclass has a statistic of its own."""
        return (
            [events.fitted(plan) for events in self.event_lists()] if self.follows_its_law else None
        )

    def nodes(self, args: Args) -> Term | None:
        """Return the expected counts on the integration nodes, for the lists that are counted."""
        lists = self._counted_lists()
        return _expected_on_nodes(lists, args) if lists else None

    def at_events(self) -> Term | None:
        """Return a count at each event, with the density there, for the same lists."""
        lists = self._counted_lists()
        if not lists:
            return None
        counts = [np.ones(e.x.shape[-1]) if e.repeats is None else e.repeats for e in lists]
        parts = [events.at_own for events in lists]
        return Term(lists[0].law, (np.concatenate(counts),), partial(_side_by_side, parts))

    def _counted_lists(self) -> Sequence[Events]:
        lists = self.event_lists()
        return lists if all(events.extended for events in lists) else ()


def _expected_on_nodes(lists: Sequence[Events], args: Args) -> Term:
    """Return one term without counts, on nodes that resolve these lists at ``args``."""
    parts = []
    for events in lists:
        cells = events.cells(args)
        nodes, weights = cells.nodes[0], cells.node_weights().ravel()
        can_occur = is_notable(weights * events.density(nodes, args))
        parts.append(partial(events.expected_at, nodes[..., can_occur], weights[can_occur]))
    predict = partial(_side_by_side, parts)
    return Term(lists[0].law, (np.zeros_like(predict(args)[0]),), predict)


def _side_by_side(parts: Sequence[Predict], args: Args) -> Arrays:
    return (side_by_side([part(args)[0] for part in parts]),)


def _normalised(law: Multinomial, predict: Predict, args: Args) -> Arrays:
    return (law.normalised(predict(args)[0]),)


def log_density_sum(density: Any, events: Array, args: Args, weights: Array | None) -> float:
    """Sum the logarithm of the density over the events, in blocks that fit the cache."""
    total = 0.0
    for start in range(0, events.shape[-1], BLOCK):
        values = density(events[..., start : start + BLOCK], args)
        if weights is not None:
            total += np.log(values) @ weights[start : start + BLOCK]
        elif len(values) == BLOCK and values.min() > 1 / _SAFE_RANGE and values.max() < _SAFE_RANGE:
            total += np.log(values.reshape(_FACTORS, -1).prod(axis=0)).sum()
        else:
            total += np.log(values).sum()
    return float(total)


def distribution_function(x: Array, nodes: Array, weights: Array) -> Array:
    """Return the share of the weighted ``nodes`` that lies below each ``x``."""
    places, index = np.unique(nodes, return_inverse=True)
    mass = np.bincount(index, weights)
    return np.asarray(np.interp(x, places, (np.cumsum(mass) - mass / 2) / mass.sum()))


def thinned(values: Array) -> Array:
    """Return the values at some of the events, if those are many."""
    return values[..., :: values.shape[-1] // _SAMPLE + 1]


def sample_points(events: Array, bounds: Array) -> Array:
    """Return some of the events and, along a single finite axis, even steps as well."""
    some = thinned(events)
    if len(bounds) > 1 or not np.isfinite(bounds).all():
        return some
    low, high = bounds[0]
    return np.concatenate([some, low + (high - low) * (np.arange(_SAMPLE) + 0.5) / _SAMPLE])
