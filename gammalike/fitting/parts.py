"""A cost as a sum of parts, each of which predicts its data for many rows of parameters at once.

Parameters have the shape (parameters, rows). A row is a start, a toy or a point of a profile. Data
have the shape (rows, bins), or (bins,) if all rows share them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gammalike.cost.events import Plan
from gammalike.cost.pieces import Piece
from gammalike.cost.simulation import binned_term
from gammalike.laws import Arrays, FittedLaw, Term
from gammalike.numerics.arrays import BLOCK, Args, Array
from gammalike.stats.measurements import Measurement

_NUMBERS = 4 * BLOCK  # in the predictions of one call, so that they stay in the cache
_CALL = 3000  # bins that take as long as one more call of a model


class NoLaw(FittedLaw):
    """For a cost that shows only its value, which then stands for the prediction of one bin."""

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return the value."""
        return np.asarray(prediction[0])

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return a slope of 1, and no information."""
        return (np.ones(1),), (0.0,)


NO_LAW = NoLaw()


def tried(function: Callable[[Any], Any], args: Any, otherwise: Any = None) -> Any:
    """Call a user's function at values that we chose, and that it need not know.

    Mistakes in a model show at the start values, which are not tried but evaluated.
    """
    try:
        return function(args)
    except Exception:
        return otherwise


@dataclass(frozen=True, eq=False)
class Part:
    """A term with the positions of its parameters.

    Attributes
    ----------
    piece : Piece or None
        What it was made from.
    measurement : Measurement or None
        What it is the constraint of.
    broadcasts : bool
        Whether one call gives the predictions of many rows. Otherwise each row takes a call.
    differs : bool
        Whether the rows have predictions of their own, of which ``term.predict.take`` picks some.
    """

    term: Term
    at: list[int]
    piece: Piece | None = None
    measurement: Measurement | None = None
    broadcasts: bool = False
    differs: bool = False

    @property
    def bins(self) -> int:
        """The size of one row of data."""
        return int(self.term.data[0].shape[-1])

    @property
    def work(self) -> int:
        """The time for one row, in bins."""
        return self.bins if self.broadcasts else self.bins + _CALL

    @property
    def has_rows(self) -> bool:
        """Whether each row has data of its own."""
        return bool(self.term.data[0].ndim > 1)

    def data(self, rows: Any) -> Arrays:
        """Return the data of some rows."""
        return tuple(a[rows] for a in self.term.data) if self.has_rows else self.term.data

    def with_data(self, data: Arrays) -> Part:
        """Return the same for other data."""
        return self._with(data, self.term.predict)

    def take(self, rows: Any) -> Part:
        """Return the same for some rows."""
        if not self.has_rows:
            return self
        predict: Any = self.term.predict
        return self._with(self.data(rows), predict.take(rows) if self.differs else predict)

    def _with(self, data: Arrays, predict: Any) -> Part:
        term = replace(self.term, data=data, predict=predict)
        return Part(term, self.at, self.piece, self.measurement, self.broadcasts, self.differs)

    def blocks(self, rows: int, copies: int = 1) -> Iterator[slice]:
        """Yield as many rows at a time as suit the cache, if each is predicted so many times."""
        size = max(_NUMBERS // (self.bins * copies), 1)
        return (slice(first, first + size) for first in range(0, rows, size))

    def predict(self, own: Array) -> Arrays:
        """Return the prediction for rows of its own parameters; NaN where the model fails.

        What all rows share lacks their axis.
        """
        is_shared = (own == own[:, :1]).all(axis=1).tolist()
        args = [a.item(0) if same else a[:, None] for a, same in zip(own, is_shared, strict=True)]
        if self.differs:
            return self._of_each(args, own.shape[1])
        if all(is_shared):
            return self._one(args)
        if self.broadcasts and own.shape[1] * self.bins <= 16 * _NUMBERS:
            prediction: Arrays | None = tried(self.term.predict, args)
            if prediction is not None:  # otherwise, one row must not fail the others
                return prediction
        return tuple(map(np.array, zip(*map(self._one, own.T.tolist()), strict=True)))

    def _of_each(self, args: Args, size: int) -> Arrays:
        """Return the predictions of the rows, or of so many copies of them one after another."""
        predict: Any = self.term.predict
        copies = predict.take(np.arange(size) % len(self.term.data[0]))
        prediction: Arrays | None = tried(copies, args)
        return prediction or (np.full((size, self.bins), np.nan),) * len(self.term.data)

    def predict_copies(self, own: Array) -> Arrays:
        """Return `predict` for parameters shaped (own, copies, rows)."""
        prediction = self.predict(own.reshape(len(own), -1))
        return tuple(p.reshape(*own.shape[1:], -1) if p.ndim > 1 else p for p in prediction)

    def values(self, own: Array) -> Array:
        """Return each row's statistic."""
        values = np.empty(own.shape[1])
        for block in self.blocks(len(values)):
            some = self.take(block)
            statistic = self.term.law.statistic(some.term.data, some.predict(own[:, block]))
            values[block] = statistic @ np.ones(self.bins)  # quicker than a sum of short rows
        return values

    def _one(self, args: Args) -> Arrays:
        prediction = tried(self.term.predict, args)
        if prediction is None:
            return (np.full(self.bins, np.nan),) * len(self.term.data)
        return *prediction[:-1], np.array(prediction[-1])  # a model may reuse its output array

    def checked(self, own: Array) -> Part:
        """Return the part, with whether one call for these rows gives what separate calls do."""
        if self.term.law is NO_LAW or not self.at:
            return self
        together = tried(self.term.predict, list(own[..., None]))
        separate = replace(self, broadcasts=False).predict(own) if together else ()
        return replace(self, broadcasts=bool(together) and all(map(_agrees, together, separate)))


def _agrees(together: Array, separate: Array) -> bool:
    """Whether one part of a prediction is right, to the accuracy of the integration."""
    shape = np.shape(together)
    if shape != separate.shape and shape != separate.shape[-1:]:
        return False
    sizes = np.abs(separate)
    slack = 1e-5 * sizes + 1e-7 * sizes.max(axis=-1, keepdims=True)
    return not np.any(np.abs(together - separate) > slack) and bool(
        np.all(np.isnan(together) == np.isnan(separate))
    )


def parts_of(
    pieces: Sequence[Piece], measurements: dict[int, Measurement], plan: Plan | None
) -> tuple[Part, ...]:
    """Return the parts of a cost, whose last pieces are the constraints of its measurements.

    Without a ``plan``, only binned data have a law.
    """
    first_constraint = len(pieces) - len(measurements)
    parts = []
    for k, piece in enumerate(pieces):
        measurement = measurements[piece.at[0]] if k >= first_constraint else None
        is_known = measurement is not None  # our own terms broadcast
        parts += [
            Part(term, piece.at, piece, measurement, is_known) for term in _terms(piece, plan)
        ]
    return tuple(parts)


def _terms(piece: Piece, plan: Plan | None) -> list[Term]:
    if (term := binned_term(piece)) is not None:
        return [term]
    terms = None if piece.cost is None or plan is None else piece.cost.fitted_terms(plan)
    return terms or [Term(NO_LAW, (np.zeros(1),), partial(_as_prediction, piece.function))]


def _as_prediction(function: Callable[[Args], float], args: Args) -> Arrays:
    return (np.array([function(args)], float),)
