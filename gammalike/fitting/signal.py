"""The counts of one signal, and the same objective for changed or for expected counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gammalike.cost.event_laws import EVENTS, Coupled, EventLaw
from gammalike.cost.events import with_total
from gammalike.cost.simulation import redraw
from gammalike.fitting.amounts import Amount
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part, tried
from gammalike.laws import Arrays, FittedLaw, Term
from gammalike.numerics.arrays import Args, Array, moved
from gammalike.numerics.crossing import crossing
from gammalike.stats.dispersion import Residuals, dispersion


class Counted(NamedTuple):
    """The bins of a term that counts events, at the parameters under test."""

    data: Arrays
    mean: Array
    """Of the first part of the data, which holds the signal."""
    signal: Array
    has_off: bool


class Change(NamedTuple):
    """How counts are changed."""

    new_data: Callable[[Sequence[Counted]], list[Arrays]]
    """From all terms that count the signal to their new data."""
    adds: bool
    """Whether it adds counts wherever they could be, or else takes from those that there are."""


class Signal:
    """The component of the parameter at ``i``, with the shapes of each row's best fit.

    Attributes
    ----------
    x : array
        The best parameters, with the nuisances as they were measured.
    """

    def __init__(
        self, objective: Objective, i: int, best: Array, is_as_measured: bool = True
    ) -> None:
        self._objective = objective
        self._i = i
        self._role = objective.roles[i]
        self._parts = objective.parts_with([i])
        self.x = best.copy()
        for part in objective.parts:
            if is_as_measured and part.measurement is not None:
                self.x[part.at[0]] = part.measurement.value_of(part.term.data[0][..., 0])

    def counts(self, amplitude: Any) -> Array:
        """Return the signal's counts at a value of its parameter."""
        if self._role.is_share:
            x = self._objective.clip(moved(self.x, self._i, np.nan_to_num(amplitude)))
            each = (self._counts_of_share(part, x) for part in self._shared_out)
            return np.asarray(sum(each, np.zeros(x.shape[1])))
        if self._role.amount is not None:
            return np.asarray(self._role.amount.of(amplitude) * self._counts_per_amount)
        return self._all_counts(moved(self.x, self._i, amplitude)) - self._counts_without

    def uncounted_rise(self, amplitude: Any) -> Array:
        """Return the rise of the parts that measure the signal without counting it."""
        there = moved(self.x, self._i, np.where(np.isnan(amplitude), self.x[self._i], amplitude))
        there = self._objective.clip(there)
        parts = [
            part
            for part in self._parts
            if part.piece and part not in self._shared_out and self._counts_in(part, self.x) is None
        ]
        rises = (part.values(there[part.at]) - part.values(self.x[part.at]) for part in parts)
        return np.asarray(sum(rises, np.zeros(self.x.shape[1])))

    def amplitude_with(self, counts: float) -> float:
        """Return the value of its parameter that gives so many counts, for one set of data."""
        amount = self._role.amount
        if counts <= 0 and not self._role.is_linear:
            return float(self._role.off)
        if amount is not None:
            form, *_ = amount.within(self._objective.lower[self._i], self._objective.upper[self._i])
            return float(form.value(counts / self._counts_per_amount[0]))
        return self.amplitude_at(lambda a: np.log(self.counts(a)[0] / counts))

    def amplitude_at(self, surplus: Callable[[float], float]) -> float:
        """Return the root of a function of its parameter that grows with the signal."""
        limits = self._objective.lower[self._i], self._objective.upper[self._i]
        form, least, most = (self._role.amount or Amount()).within(*limits)
        start = abs(form.of(self._objective.probe.generic[self._i]))
        at_start = surplus(float(form.value(start)))
        side = 1 if at_start < 0 else -1

        def along(amount: Array) -> Array:
            return np.array([side * surplus(float(form.value(amount[0])))])

        bound = most if side > 0 else max(least, 0.0)
        return float(form.value(crossing(along, start, -abs(at_start), side * start / 2, bound)[0]))

    @cached_property
    def is_recountable(self) -> bool:
        """Whether any part holds counts of the signal, which could be changed."""
        return self._role.has_events and any(self._as_counts(p, self.x, False) for p in self._parts)

    def dispersion(self, x: Array) -> Array:
        """Return the factor on the signal's variance, given each row's parameters under test."""
        parts = [part for part in self._parts if part.term.law.counts_events]
        if not any(part.term.law.profiles_nuisance for part in parts):
            return np.ones(x.shape[1])
        terms = []
        for part in parts:
            prediction = part.predict(x[part.at])
            variances = part.term.law.residual_variance(part.term.data, prediction)
            terms.append(Residuals(prediction[-1] - self._counts_of_others(part, x), *variances))
        return dispersion(terms) + np.zeros(x.shape[1])

    def recounted(self, x: Array, change: Change) -> Objective:
        """Return the objective for changed counts, given each row's parameters under test."""
        counted: dict[Part, Part] = {}
        for part in self._parts:
            # The lists of events in one cost share their places, which must change only once.
            is_repeat = isinstance(part.term.law, FittedLaw) and any(
                part.piece is other.piece for other in counted
            )
            if not is_repeat and (own := self._as_counts(part, x, change.adds)):
                counted[part] = own
        new_data = change.new_data([self._counted(own, x) for own in counted.values()])
        parts = list(self._objective.parts)
        for (part, own), data in zip(counted.items(), new_data, strict=True):
            if own is part:
                rows = np.broadcast_arrays(*data)
                parts[parts.index(part)] = part.with_data(tuple(rows))
            else:
                repeats = np.append(data[0] - own.term.data[0], 0.0)
                term = Term(EVENTS, (repeats,), partial(_as_events, own.term))
                parts.append(Part(term, part.at, broadcasts=part.broadcasts))
        return self._objective.on_parts(parts)

    def _as_counts(self, part: Part, x: Array, adds: bool) -> Part | None:
        """Return a part if it counts the signal. Events become counts at some places."""
        if isinstance(part.term.law, FittedLaw):
            cost = part.piece and part.piece.cost
            term = cost and (cost.nodes(x[part.at, 0].tolist()) if adds else cost.at_events())
            if not term:
                return None
            part = Part(term, part.at)
        law = part.term.law
        is_counted_share = self._role.is_share and isinstance(law, Coupled)
        return part if law.counts_events or is_counted_share else None

    def _counted(self, part: Part, x: Array) -> Counted:
        law, data, prediction = part.term.law, part.term.data, part.predict(x[part.at])
        without = self._counts_of_others(part, x)
        return Counted(
            data, law.means(data, prediction)[0], prediction[-1] - without, law.counts_off
        )

    @cached_property
    def _shared_out(self) -> list[Part]:
        """The parts of whose events the signal has a share."""
        parts = self._parts if self._role.is_share else []
        return [part for part in parts if _shares_in(part, self.x[:, :1]) is not None]

    def _counts_of_share(self, part: Part, x: Array) -> Array:
        """Return -N ln(1 - share): the Poisson signal that is as likely to give no event."""
        law, (counts, *_) = part.term.law, part.term.data
        number: Any = counts.sum(axis=-1) if isinstance(law, Coupled) else counts[..., -1]
        number = self._counts_in(part, self.x) if law.counts_events else number
        shares: Any = partial(_shares_in, part)
        rest = self._without(shares, x)
        left = np.where(rest > 0, shares(x) / rest, 1.0).min(axis=-1)
        return np.asarray(-number * np.log(left.clip(0)))

    def _counts_of_others(self, part: Part, x: Array) -> Array:
        return self._without(lambda rows: part.predict(rows[part.at])[-1], x)

    def _without(self, view: Callable[[Array], Array], x: Array) -> Array:
        return np.asarray(self._role.without(self._objective, self._i, view, x))

    @cached_property
    def _counts_without(self) -> Array:
        return self._without(self._all_counts, self.x)

    @cached_property
    def _counts_per_amount(self) -> Array:
        value = self._objective.probe.generic[self._i]
        counts = self._all_counts(moved(self.x, self._i, value)) - self._counts_without
        return np.asarray(counts / self._role.amount.of(value))

    def _all_counts(self, x: Array) -> Array:
        found = (self._counts_in(part, x) for part in self._parts)
        return np.asarray(sum((c for c in found if c is not None), np.zeros(x.shape[1])))

    def _counts_in(self, part: Part, x: Array) -> Array | None:
        """Return all that a part expects in each row, if it counts events."""
        law, own = part.term.law, x[part.at]
        if law.counts_events:
            return np.asarray(part.predict(own)[-1].sum(axis=-1))
        signal = part.piece and part.piece.signal
        if not signal or tried(signal, own[:, 0].tolist()) is None:
            return None
        if isinstance(law, EventLaw):
            return np.asarray(part.predict(own)[-1][..., -1])
        return np.array([np.sum(tried(signal, row, np.nan)) for row in own.T.tolist()])


def _shares_in(part: Part, x: Array) -> Array | None:
    """Return how each row's model spreads its events across the data, if there are any."""
    law = part.term.law
    if law.counts_events:
        return np.asarray(part.predict(x[part.at])[-1])
    if isinstance(law, Coupled):
        return np.asarray(law.means(part.term.data, part.predict(x[part.at]))[0])
    if not isinstance(law, EventLaw) or not part.piece:
        return None
    rows = [part.piece.layout(row) for row in x[part.at].T.tolist()]
    return None if rows[0] is None else np.array(rows)


def _as_events(places: Term, args: Args) -> Arrays:
    return with_total(places.predict(args)[0], 0.0)


def expected_data(objective: Objective, x: Array) -> Objective:
    """Return the objective for the Asimov data of each row."""
    if not objective.has_rows:
        return objective.on(redraw(objective.total(), x[:, 0].tolist(), None))
    parts = []
    for part in objective.parts:
        means = part.term.law.means(part.term.data, part.predict(x[part.at]))
        parts.append(
            part.with_data(tuple(np.broadcast_to(m, (x.shape[1], part.bins)) for m in means))
        )
    return objective.on_parts(parts)
