"""The local minimiser: Levenberg-Marquardt, and for rows that stall a barrier, then MIGRAD."""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.fitting.barrier import has_empty_bins, within_barrier
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.descent import TOLERANCE, descend
from gammalike.fitting.migrad import migrad
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import projected
from gammalike.numerics.arrays import Array, moved

FIRST_ROUNDS = 8
"""Of a descent, after which it shows which valley it is in."""

_SHIFTS = np.outer(4.0 ** np.arange(8), [1, -1]).ravel()  # in errors, to make a start possible
_BARRIER_HEIGHT = 1e-4  # by which a minimum within the barrier may lie above the true one


def minimize(objective: Objective, x: Array, tolerance: float = TOLERANCE) -> Minima:
    """Return the minimum that each row leads to."""
    amounts = Amounts(objective)
    objective, x = amounts.objective, amounts.of(x)
    found = descended(objective, x, tolerance=tolerance)
    rows = np.flatnonzero(np.isinf(found.value) & objective.free.any())
    if rows.size:
        impossible = objective.take(rows)
        x[:, rows] = _possible(impossible, x[:, rows])
        found = found.replacing(rows, descended(impossible, x[:, rows], tolerance=tolerance))
    return amounts.minima_back(finished(objective, x, found))


def roughly(objective: Objective, x: Array) -> Minima:
    """Return where a few rounds lead, which is enough to compare starts."""
    if not objective.has_law:
        return minimize(objective, x)
    amounts = Amounts(objective)
    return amounts.minima_back(descend(amounts.objective, amounts.of(x), rounds=FIRST_ROUNDS))


def descended(objective: Objective, x: Array, **options: Any) -> Minima:
    """Return where `descend` leads. Without a law, the rows stay where they are for MIGRAD."""
    return descend(objective, x, **options) if objective.has_law else unmoved(objective, x)


def unmoved(objective: Objective, x: Array) -> Minima:
    """Return rows as they are, which are minima only if nothing is free."""
    steps = np.repeat(objective.probe.scales[:, None], x.shape[1], axis=1)
    return Minima(x, objective.values(x), steps, np.full(x.shape[1], not objective.free.any()))


def barred(objective: Objective, start: Array, found: Minima) -> Minima:
    """Take the rows that have stalled where a mean touches zero to their minimum."""
    rows = np.flatnonzero(~found.converged & np.isfinite(found.value))
    if not (rows.size and objective.has_law and any(map(has_empty_bins, objective.parts))):
        return found
    inside = within_barrier(objective.take(rows), start[:, rows])
    is_done = inside.converged & (inside.value < found.value[rows] + _BARRIER_HEIGHT)
    return found.replacing(rows[is_done], inside.take(is_done))


def finished(objective: Objective, start: Array, found: Minima) -> Minima:
    """Take the rows that have not converged from their start to a minimum, by slower means."""
    found = barred(objective, start, found)
    rows = np.flatnonzero(~found.converged & np.isfinite(found.value))
    if not rows.size:
        return found
    ends = [migrad(objective.take([row]), found.point(row)) for row in rows]
    return found.replacing(rows, Minima.joined(*ends))


def _possible(objective: Objective, x: Array) -> Array:
    """Seek rows of finite cost, by solving for the amplitudes or moving one parameter."""
    best = projected(objective, x)
    lowest = objective.values(best)
    for shift in _SHIFTS:
        rows = np.flatnonzero(np.isinf(lowest))
        if not rows.size:
            break
        for i in objective.free_positions:
            shifted = x[i, rows] + shift * objective.probe.scales[i]
            trial = objective.clip(moved(x[:, rows], i, shifted))
            found = objective.take(rows).values(trial)
            is_better = found < lowest[rows]
            best = moved(best, (..., rows[is_better]), trial[:, is_better])
            lowest[rows[is_better]] = found[is_better]
    return best
