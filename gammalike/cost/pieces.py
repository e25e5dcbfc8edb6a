"""A sum of costs as functions of few parameters each, so that work is shared or spared."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, runtime_checkable

import iminuit.cost

from gammalike.cost.base import Cost
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array, side_by_side


@runtime_checkable
class Joinable(Protocol):
    """A prediction that can be computed together with others of the same ``key``, if it has one."""

    @property
    def key(self) -> Hashable:
        """What must be equal."""

    def joined(self, others: Sequence[Self]) -> Self:
        """Return one prediction for the bins of all."""

    def signal(self, args: Args) -> Array:
        """Return the signal counts."""

    def __call__(self, args: Args) -> Arrays:
        """Return the prediction."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of -2 ln L.

    Attributes
    ----------
    function : callable
        Of the piece's own parameters. It is a `Term` wherever the data are binned.
    at : list of int
        The positions of those parameters among all.
    cost : Cost or None
        The cost of ours that it comes from; for a joined piece, the first.
    signal : callable or None
        Gives what `Cost.signal` does, for all of the piece's data.
    """

    function: Callable[[Args], float]
    at: list[int]
    cost: Cost | None = None
    signal: Callable[[Args], Array | None] | None = None

    @property
    def term(self) -> Term | None:
        """The piece as data, prediction and law, if it is binned."""
        return self.function if isinstance(self.function, Term) else None

    def layout(self, args: Args) -> Array | None:
        """Return how the model spreads its events across the data, if there are any."""
        if self.cost is None:
            return None
        if self.signal is None or self.signal(args) is None:
            return self.cost.shares(args)
        return self.term.predict(args)[-1] if self.term else self.cost.curve(args)


@dataclass(frozen=True, eq=False)
class Foreign:
    """One of iminuit's costs as a -2 ln L of its values in order."""

    cost: iminuit.cost.Cost

    def __call__(self, args: Args) -> float:
        """Return -2 ln L."""
        return float(self.cost(*args) / self.cost.errordef)


def piece_of(cost: Any, at: list[int]) -> Piece:
    """Return a cost without its constraints."""
    if isinstance(cost, Cost):
        return Piece(_function_of(cost), at, cost, cost.signal)
    return Piece(Foreign(cost), at)


def alike(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Return the pieces in groups that fold one model alike, and so can be `joined`."""
    groups: dict[Hashable, list[Piece]] = {}
    for k, piece in enumerate(pieces):
        groups.setdefault(_joining_key(piece) or k, []).append(piece)
    return list(groups.values())


def stacked(pieces: Sequence[Piece]) -> list[Piece]:
    """Merge terms of one law and the same parameters, so that the law is applied only once."""
    groups: dict[Hashable, list[Piece]] = {}
    for k, piece in enumerate(pieces):
        term = piece.term
        is_stackable = piece.cost is not None and not piece.cost.has_background_model
        groups.setdefault((id(term.law), *piece.at) if term and is_stackable else k, []).append(
            piece
        )
    return [group[0] if len(group) == 1 else _stacked(group) for group in groups.values()]


def _function_of(cost: Cost) -> Callable[[Args], float]:
    """Return the cost's term, unless a subclass has put another statistic in its place."""
    written = (vars(kind).keys() & {"term", "statistic"} for kind in type(cost).__mro__)
    term = cost.term() if "term" in next(filter(None, written)) else None
    return term or cost.statistic


def _joining_key(piece: Piece) -> Hashable:
    term = piece.term
    if term is None or not isinstance(term.predict, Joinable) or term.predict.key is None:
        return None
    return id(term.law), term.predict.key, *piece.at


def joined(group: Sequence[Piece]) -> Piece:
    """Return one piece for a group that is `alike`."""
    if len(group) == 1:
        return group[0]
    first, *others = (term.predict for term in _terms(group))
    assert isinstance(first, Joinable)
    predict = first.joined(others)  # type: ignore[arg-type]
    return Piece(_one_term(group, predict), group[0].at, group[0].cost, predict.signal)


def _stacked(group: Sequence[Piece]) -> Piece:
    predict = partial(_predict_all, _terms(group))
    return Piece(_one_term(group, predict), group[0].at, group[0].cost)


def _terms(group: Sequence[Piece]) -> list[Term]:
    return [piece.term for piece in group if piece.term is not None]


def _one_term(group: Sequence[Piece], predict: Callable[[Args], Arrays]) -> Term:
    terms = _terms(group)
    return Term(terms[0].law, _side_by_side([term.data for term in terms]), predict)


def _predict_all(terms: Sequence[Term], args: Args) -> Arrays:
    return _side_by_side([term.predict(args) for term in terms])


def _side_by_side(parts: Sequence[Arrays]) -> Arrays:
    return tuple(map(side_by_side, zip(*parts, strict=True)))
