"""The source of toys: a cost with true parameter values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gammalike.cost.simulation import binned_term, redraw
from gammalike.cost.sum import Sum
from gammalike.fitting.bank import Bank
from gammalike.fitting.minima import Point
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part, parts_of
from gammalike.fitting.probing import checked
from gammalike.fitting.steps import guessed
from gammalike.laws import Arrays, Law, Term
from gammalike.numerics.arrays import Array
from gammalike.toys.engine.nodes import Reach, terms_on_nodes
from gammalike.toys.runs import toy_count

_BINS_PER_CHUNK = 120_000  # so that a chunk's arrays stay in the processor's cache
_FEWEST_PER_CHUNK = 20
_MOST_PER_CHUNK = 10_000
_SLOWER_UNBINNED = 20  # the default number of toys is this much lower if they cannot be batched


def draw_rows(law: Law, means: Arrays, size: int, rng: np.random.Generator) -> Arrays:
    """Return data with a row for each of ``size`` toys."""
    return law.draw(tuple(np.broadcast_to(mean, (size, mean.shape[-1])) for mean in means), rng)


def predictions(toys: Objective, x: Array) -> Iterator[tuple[Term, Arrays]]:
    """Yield each term of some toys with its prediction."""
    return ((part.term, part.predict(x[part.at])) for part in toys.parts)


class Experiment:
    """Draws toys of a cost at the true values ``truth.x``.

    Toys are the rows of an objective. Events are drawn as counts on nodes, which resolve the model
    from the truth to ``best``. Where none do, each toy is an objective of its own.

    Attributes
    ----------
    scales : array
        Rough errors of the parameters.
    means : list of tuples, or None
        For each part, the means about which rows of toys are drawn.
    """

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, truth: Point, best: Array | None = None) -> None:
        self.objective = objective
        self.truth = truth.x
        self.total = objective.total()
        span = (objective.upper - objective.lower) / 100
        is_known = np.isfinite(truth.steps) | ~np.isfinite(span) | (span == 0)
        self.scales = np.where(is_known, guessed(truth.x, truth.steps), span)
        self.centres = [truth.x] if best is None else [truth.x, best]
        self.has_events = any(piece.at and not binned_term(piece) for piece in objective.pieces)
        self._is_settled = False
        self.resolve({})
        self.samples(1, np.random.default_rng(0))  # refuses at once what cannot be simulated

    def resolve(self, searched: dict[int, Array]) -> None:
        """Lay the nodes of any events, for fits in which parameters take these values."""
        if self._is_settled:
            return None
        objective = self.objective
        reach = Reach(objective, self.centres, self.scales, searched)
        parts: list[Part] = []
        for part in parts_of(objective.pieces, objective.measurements(), None):
            piece = part.piece
            assert piece is not None
            if binned_term(piece):
                parts.append(part)
            elif piece.at:
                terms = terms_on_nodes(reach, piece)
                if terms is None:
                    return self.use(None)
                parts += [Part(term, piece.at, piece) for term in terms]
        return self.use(parts)

    def use(self, parts: Sequence[Part] | None, means: list[Arrays] | None = None) -> None:
        """Draw toys of these parts, about their own means or others; of none, one by one."""
        self.parts = [] if parts is None else self.objective.like_ours(parts)
        with self.objective.in_use():
            if self.has_events:  # on nodes, a model needs no integral that would keep it from rows
                generic = self.objective.probe.generic
                self.parts = list(checked(self.objective, self.parts, generic, self.scales / 10))
            own = (part.term.toy_means(self.truth[part.at].tolist()) for part in self.parts)
            self.means = means or [tuple(map(np.array, parts)) for parts in own]
        self.bins = sum(part.bins for part in self.parts)
        size = _BINS_PER_CHUNK // self.bins if self.bins else 0
        self.chunk = int(np.clip(size, _FEWEST_PER_CHUNK, _MOST_PER_CHUNK))

    def use_for_good(self, parts: Sequence[Part], means: list[Arrays]) -> None:
        """Draw toys of parts that another model shares, so that no nodes may be laid anew."""
        self.use(parts, means)
        self._is_settled = True

    @property
    def has_nodes(self) -> bool:
        """Whether counts on nodes stand for events."""
        return self.bins > 0 and self.has_events

    def with_data(self, data: Iterable[Arrays]) -> Objective:
        """Return the objective for given data of each part."""
        pairs = zip(self.parts, data, strict=True)
        return self.objective.on_parts([part.with_data(own) for part, own in pairs])

    def observed(self) -> Objective:
        """Return the real data: as a row like the toys', unless they are events."""
        if self.has_events:
            return self.objective
        return self.with_data(tuple(a[None] for a in part.term.data) for part in self.parts)

    def expected(self) -> Objective:
        """Return the objective for the data about which toys scatter."""
        if self.bins:
            return self.with_data(self.means)
        return self._on(redraw(self.total, self.truth.tolist(), None))

    def bank_like(self, bank: Bank) -> Bank:
        """Return the bank of the real data, or for toys on nodes one with the same start."""
        if not self.has_nodes:
            return bank
        return Bank(replace(self.expected(), probe=bank.probe), bank.listed)

    def draw(
        self, size: int, rng: np.random.Generator, means: list[Arrays] | None = None
    ) -> Objective:
        """Return new toys as rows, about other ``means`` if given."""
        pairs = zip(self.parts, means or self.means, strict=True)
        return self.with_data(draw_rows(part.term.law, own, size, rng) for part, own in pairs)

    def singles(self, size: int, rng: np.random.Generator) -> list[Objective]:
        """Return new toys, each with a cost like that of the real data."""
        return [self._on(redraw(self.total, self.truth.tolist(), rng)) for _ in range(size)]

    def samples(self, size: int, rng: np.random.Generator) -> list[Objective]:
        """Return new toys: as the rows of one objective if that can be, and else one by one."""
        return [self.draw(size, rng)] if self.bins else self.singles(size, rng)

    def _on(self, total: Sum) -> Objective:
        return self.objective.on(total if isinstance(self.objective.cost, Sum) else total[0])

    def count(self, n: int | None, usual: int) -> int:
        """Return the number of toys, which by default is lower if they cannot be batched."""
        if n is not None:
            return toy_count(n)
        return usual if self.bins else usual // _SLOWER_UNBINNED

    def fingerprint(self) -> Array:
        """Return numbers that differ between experiments, so that their toys are not merged."""
        x = self.objective.clip(self.truth * 1.01)
        with np.errstate(all="ignore"):
            return np.array([1 + self.objective(at) for at in (self.truth, x)])
