"""The law of events that each have a density of their own, as with their energy or their error.

For toys on nodes and for Asimov data, events that are alike form a class with a fixed number.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from gammalike.cost.event_laws import EVENTS, Multinomial
from gammalike.cost.events import Events, Plan, with_total
from gammalike.instrument.conditional import Conditions
from gammalike.instrument.domain import CEILING, Domain, is_notable
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array
from gammalike.numerics.cells import Cells
from gammalike.stats.kernels import TINY

_NUMBERS = 2**20  # in a table of events by nodes


@dataclass(frozen=True, eq=False)
class Given(Events):
    """Events with `Conditions`. Their ``density`` is the probability density of all together."""

    conditions: Conditions = field(kw_only=True)
    sizes: Array = field(kw_only=True)
    """The number of events in each class."""

    @classmethod
    def of(cls, x: Array, repeats: Array | None, domain: Domain, conditions: Conditions) -> Self:
        """Return the law of some events."""
        sizes: Any = np.bincount(conditions.labels, repeats).astype(float)
        density = partial(_mixture, conditions.classes, sizes / sizes.sum())
        return cls(x, repeats, domain, density, _one, False, conditions=conditions, sizes=sizes)

    @property
    def identity(self) -> list[Array]:
        """The events and their classes."""
        return [self.x, self.sizes]

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.sizes)

    def at_own(self, args: Args) -> Arrays:
        """Return the density of each event."""
        return (self.conditions.density(self.x, args),)

    def fitted(self, plan: Plan) -> Term:
        """Return the events as the minimiser takes them, none of which can be merged."""
        repeats = np.ones(len(self.x)) if self.repeats is None else self.repeats
        return Term(EVENTS, (np.append(repeats, self.number),), self._with_total)

    def _with_total(self, args: Args) -> Arrays:
        return with_total(self.conditions.density(self.x, args), 0.0)

    def by_class(self, x: Array, args: Args) -> Array:
        """Return the density of each class, up to its own factor."""
        return self.conditions.classes.table(x, args)

    def class_sizes(self) -> Array:
        """Return the number of events in each."""
        return self.sizes

    def on_nodes(self, nodes: Array, weights: Array) -> Term:
        """Return the law of counts on the nodes, with one row of them for each class."""
        law = Multinomial(self.sizes)
        return Term(
            law, (np.zeros(self.classes * len(weights)),), partial(self._means, nodes, weights)
        )

    def _means(self, nodes: Array, weights: Array, args: Args) -> Arrays:
        table = self.by_class(nodes, args)
        totals = table @ weights
        means = table * weights * (self.sizes / np.where(totals > 0, totals, np.nan))[..., None]
        return (means.reshape(*means.shape[:-2], -1) + TINY,)

    def redrawn(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return new coordinates for what is given; without ``rng``, Asimov events."""
        cells = self.cells(args)
        if rng is None:
            nodes = cells.nodes[0]
            (means,) = self._means(nodes, cells.node_weights().ravel(), args)
            label, node = np.divmod(np.flatnonzero(is_notable(means)), len(nodes))
            conditions = self.conditions.classes.take(label)
            return self.of(nodes[node], means[is_notable(means)], self.domain, conditions)
        if self.repeats is not None:
            labels = np.repeat(np.arange(self.classes), self.sizes.round().astype(int))
            events = self.of(
                np.zeros(len(labels)), None, self.domain, self.conditions.classes.take(labels)
            )
            return events.redrawn(args, rng)
        x = [
            self._drawn(cells, some, table, args, rng) for some, table in self._tables(cells, args)
        ]
        return replace(self, x=np.concatenate(x))

    def _tables(self, cells: Cells, args: Args) -> Iterator[tuple[Any, Array]]:
        """Yield some events with their density in the cells' own coordinate, by cell and node."""
        nodes, jacobian = cells.nodes
        for some in np.array_split(
            np.arange(len(self.x)), 1 + len(self.x) * nodes.size // _NUMBERS
        ):
            table = self.conditions.table(nodes, args, some).clip(0)
            yield some, table.reshape(-1, *jacobian.shape) * jacobian

    def _drawn(
        self, cells: Cells, events: Any, table: Array, args: Args, rng: np.random.Generator
    ) -> Array:
        """Draw a coordinate for each event, by rejection within the cells."""
        ceilings = CEILING * table.max(axis=-1)
        cumulative = np.cumsum(ceilings, axis=1)
        if not np.all(cumulative[:, -1] > 0):
            raise ValueError("the density is 0 or undefined all over the domain for some events")
        x, left = np.empty(len(events)), np.arange(len(events))
        while left.size:
            marks = rng.random((len(left), 1)) * cumulative[left, -1:]
            chosen = np.sum(cumulative[left] < marks, axis=1)
            trials, jacobian = cells[chosen].place(rng.random((1, len(left), 1)))
            given = self.conditions.given[:, events[left]]
            heights = self.conditions.unnormalised(trials, given, args) * jacobian[:, 0]
            x[left] = trials
            left = left[~(rng.random(len(left)) * ceilings[left, chosen] < heights)]
        return x

    def quantiles(self, args: Args) -> list[tuple[Array, float]]:
        """Return the quantile of each event in its own density, and their number."""
        cells = self.cells(args)
        cells = cells[np.argsort(cells.low[0])]
        nodes, weights = cells.nodes[0], cells.node_weights().ravel()
        found = []
        for some, table in self._tables(cells, args):
            mass = (table / cells.nodes[1]).reshape(len(some), -1) * weights
            below = (np.cumsum(mass, axis=1) - mass / 2) / mass.sum(axis=1, keepdims=True)
            found += [np.interp(x, nodes, row) for x, row in zip(self.x[some], below, strict=True)]
        return [(np.array(found), self.number)]


def _mixture(classes: Conditions, shares: Array, x: Array, args: Args) -> Array:
    weights = shares / classes.integrals(args)
    return np.asarray(np.einsum("...k,...kx->...x", weights, classes.table(x, args)))


def _one(args: Args) -> float:
    return 1.0
