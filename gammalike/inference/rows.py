"""Tests, intervals and limits for each row of `fit_each`.

A batch answers for the rows whose profile has one valley and whose ends are plain crossings. Each
other row is asked alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gammalike.each.batch import Answer, Answers, Chunk, Columns
from gammalike.each.fits import Fits
from gammalike.each.minima import lowest
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.ends import MANY_ERRORS
from gammalike.fitting.held import Parameters
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.minima import Minima
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import Objective
from gammalike.fitting.profile import Profile
from gammalike.fitting.regularity import CLOSE, irregular_shapes
from gammalike.fitting.result import Fit
from gammalike.fitting.search import LOWER
from gammalike.inference.quantities import Question
from gammalike.limits.method import End, Method
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.results import bound_note, floor_note
from gammalike.stats.significance import Level

_SHORT = 0.02  # sigmas; an end with less rise than its level lies at a jump

Noted = tuple[Columns, tuple[str, ...]]


def ends(
    fits: Fits,
    name: Any,
    method: Method,
    level: Level,
    sides: tuple[int, ...],
    alone: Callable[[Fit], Noted],
) -> Answers:
    """Return ``best``, and for each of some sides a row of ``ends``, ``plain`` and ``floored``."""
    if isinstance(name, str):
        fits.like.free_index(name)
    return fits.ask(partial(_ends, name, method, level, sides), lambda fit, _: alone(fit))


def _ends(
    name: Any, method: Method, level: Level, sides: tuple[int, ...], chunk: Chunk
) -> Answer | None:
    # The bands of CLs, and the methods for one bin, are known only for a single fit.
    if callable(name) or not method.has_excess or method.bounds_from_above_only:
        return None
    question = Question.of(chunk.pilot, name, method, is_upper_limit=sides == (1,))
    (i,) = question.quantity.at
    likelihood, holds = _likelihood(chunk, question.fit.objective, i, question.quantity.amplitude)
    found = [method.end(likelihood, level, side, False) for side in sides]
    for side, end in zip(sides, found, strict=True):
        holds &= _is_sound(likelihood, end.value, side, level)
    if likelihood.objective.shapes:
        holds = _without_other_valleys(chunk, likelihood, found, level, holds)
    floored = np.any([np.broadcast_to(end.floored, holds.shape) for end in found], axis=0)
    columns = {
        "best": likelihood.best,
        "ends": np.array([end.value for end in found]),
        "plain": np.array([end.value if end.profile is None else end.profile for end in found]),
        "floored": floored,
    }
    notes = dict.fromkeys(question.notes, holds) | {floor_note(level.floor): floored}
    notes[bound_note("lower", name)] = np.any(columns["ends"] == 0, axis=0)
    return Answer(columns, holds, notes)


def _is_sound(likelihood: Likelihood, end: Array, side: int, level: Level) -> Mask:
    """Return which ends are a bound at 0, a crossing, or where a mean would turn negative."""
    is_zero = (end == 0) & (likelihood.held.lower[0] == 0)
    is_inside = likelihood.is_inside(end)
    is_short = is_inside & ~(np.sqrt(likelihood.rise(end)) > level.z - _SHORT)
    if is_short.any():
        beyond = np.where(is_short, end + side * _SHORT * likelihood.held.widths[0], np.nan)
        x, (own, *_) = likelihood.minimum(beyond).x, likelihood.objective.parts
        is_short &= ~np.any(own.predict(x[own.at])[-1] < 0, axis=-1)
    return np.asarray(is_zero | (is_inside & ~is_short))


def _without_other_valleys(
    chunk: Chunk, likelihood: Likelihood, found: list[End], level: Level, holds: Mask
) -> Mask:
    """Return the rows whose shapes are measured, and at whose ends a search finds nothing."""
    objective, (i,) = likelihood.objective, likelihood.held.positions
    for end in found:
        holds = holds & (
            np.abs(end.value - likelihood.best) < MANY_ERRORS * likelihood.held.widths[0]
        )
    held = objective.fixing([i])
    amounts = Amounts(chunk.objective)
    is_irregular = irregular_shapes(amounts.objective, amounts.minima_of(_best(chunk)[0]))
    rows = np.flatnonzero(holds & (is_irregular[held.shapes] | (level.z**2 >= CLOSE)).any(axis=0))
    if not rows.size:
        return holds
    some, only = chunk.take(rows), moved(np.full(len(holds), np.nan), rows, 1.0)
    for end in found:
        there = likelihood.minimum(only * end.value).take(rows)
        other, is_regular, _ = lowest(some, held.take(rows), there.x, chunk.pilot.search)
        holds[rows] &= is_regular & (other.value > there.value - LOWER)
    if objective.roles[i].shapes:  # which are free to do anything if the component may be absent
        holds[rows] &= likelihood.rise(only * objective.roles[i].faint)[rows] > level.z**2
    return holds


def rises(fits: Fits, name: str, values: Array, alone: Callable[[Fit, Array], Array]) -> Array:
    """Return the profile of a parameter at values shaped (points, rows)."""

    def together(chunk: Chunk) -> Answer | None:
        if chunk.objective.shapes:
            return None
        own, rows = chunk.known["values"], np.arange(chunk.objective.rows)
        copies = np.tile(rows, len(own))
        i = chunk.objective.index(name)
        likelihood, holds = _likelihood(chunk.take(copies), chunk.objective, i)
        found = likelihood.rise(own.ravel()).reshape(own.shape)
        return Answer({"rises": found}, holds[rows] & ~np.isnan(found).any(axis=0), {})

    def single(fit: Fit, known: Columns) -> Noted:
        return {"rises": alone(fit, known["values"])}, ()

    return np.asarray(fits.ask(together, single, values=values).columns["rises"])


def null_minima(chunk: Chunk, held: dict[int, float], idle: list[int]) -> tuple[Minima, Mask]:
    """Return each row's minimum with some values held, and where the TS from it holds."""
    best, holds = _best(chunk)
    objective = chunk.objective.fixing([*held, *idle])
    start = moved(best.x, list(held), np.array([[*held.values()]]).T)
    null, is_regular, _ = lowest(chunk, objective, start, search=True)
    return null, holds & is_regular & (null.value > best.value - LOWER)


def _best(chunk: Chunk) -> tuple[Minima, Mask]:
    """Return the known minima, and which rows have no rival and no bound but 0 in their way."""
    known, objective = chunk.known, chunk.objective
    holds = known["is_plain"] == 1
    holds &= ~np.any(objective.on_bound(known["x"]) & (known["x"] != 0), axis=0)
    x = np.where(holds, known["x"], chunk.pilot.point.x[:, None])
    return Minima(x, known["fval"], known["steps"], holds.copy()), holds


def _likelihood(
    chunk: Chunk, limited: Objective, i: int, amplitude: int | None = None
) -> tuple[Likelihood, Mask]:
    """Return a parameter's profile within the limits of another objective, and where it holds."""
    best, holds = _best(chunk)
    objective = replace(chunk.objective, lower=limited.lower, upper=limited.upper)
    is_changed = (limited.lower != chunk.objective.lower)[:, None]
    x = objective.clip(best.x)
    is_affected = np.any(is_changed & (chunk.objective.on_bound(best.x) | (x != best.x)), axis=0)
    if objective.shapes or objective.roles[i].is_even:
        holds &= ~is_affected
    rows = np.flatnonzero(is_affected & holds)
    if rows.size:
        best = best.replacing(rows, minimize(objective.take(rows), x[:, rows]))
    best = best._replace(x=np.where(holds, best.x, np.nan))

    errors = chunk.known["errors"][i]
    held = Parameters(objective, [i], np.where(errors > 0, errors, best.steps[i])[None])
    return Likelihood(Profile(objective, best, held), amplitude), holds
