"""The minima of a chunk of rows, by the steps of a single fit, and which of them can be trusted."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gammalike.each.batch import Chunk
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.descent import descend
from gammalike.fitting.minima import Minima
from gammalike.fitting.minimize import barred
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import projected
from gammalike.fitting.regularity import DETECTION, handicaps, in_doubt
from gammalike.fitting.search import Search
from gammalike.numerics.arrays import Array, Mask

_TOLERANCE = 1e-6  # of the cost, which leaves a thousandth of an error


class Lowest(NamedTuple):
    """Each row's minimum, whether it is regular, and whether another one comes close."""

    minima: Minima
    is_regular: Mask
    has_rival: Mask


def lowest(chunk: Chunk, objective: Objective, start: Array, search: bool) -> Lowest:
    """Descend from a start in each row, and search the rows whose shapes are in doubt."""
    amounts = Amounts(objective)
    start = amounts.of(start)
    x = projected(amounts.objective, start, tolerance=0.01)
    own = barred(amounts.objective, start, descend(amounts.objective, x, _TOLERANCE))
    found = Lowest(amounts.minima_back(own), own.converged.copy(), np.zeros(len(own.value), bool))
    if search and objective.shapes:
        is_doubtful = in_doubt(amounts.objective, own).any(axis=0) & own.converged
        found = _searched(chunk, objective, found, np.flatnonzero(is_doubtful))
    has_effect = np.isfinite(found.minima.steps[objective.free]).all(axis=0)
    return found._replace(is_regular=found.is_regular & has_effect)


def _searched(chunk: Chunk, objective: Objective, own: Lowest, rows: Any) -> Lowest:
    """Search some rows with the pilot's bank, which serves those within its range of data."""
    minima, is_regular, has_rival = own
    is_regular[rows] = False
    rows = rows[[_is_within(chunk.experiments[k], chunk.pilot.objective.cost) for k in rows]]
    if not rows.size:
        return own
    bank, some = chunk.pilot.bank, objective.take(rows)
    best, found = Search(bank, objective.shapes)(some, minima.take(rows), may_rise=True)
    amounts = Amounts(some)
    handicap = handicaps(bank, amounts.objective, amounts.minima_of(best), objective.shapes)
    is_regular[rows] = best.converged & (handicap == 0)
    is_close = found.minima.value < best.value[found.rows] + DETECTION
    is_apart = found.minima.are_apart(best.take(found.rows))[objective.shapes].any(axis=0)
    has_rival[rows[found.rows[is_close & is_apart & (found.handicap == 0)]]] = True
    return Lowest(minima.replacing(rows, best), is_regular, has_rival)


def _is_within(cost: Any, pilot: Any) -> bool:
    own, widest = cost.span, pilot.span
    return own == widest or bool(own and widest and widest[0] <= own[0] and own[1] <= widest[1])
