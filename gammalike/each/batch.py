"""A question to each experiment, answered for a chunk of rows at once where that is sound.

One experiment, the pilot, is fitted alone and shows what the parameters do. A row for which the
batch could differ from a fit of its own, as at a run-off or a second minimum, is answered alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gammalike import workers
from gammalike.each.experiments import Experiments
from gammalike.fitting.objective import FitError, Objective
from gammalike.fitting.result import Fit
from gammalike.numerics.arrays import Mask
from gammalike.numerics.quadrature import IntegrationError

Columns = dict[str, Any]
"""Arrays with the rows along their last axis, or the same for one row."""
Remarks = dict[str, list[int]]
"""The rows to which each note applies."""

FAILURES = ValueError, FitError, IntegrationError
"""The refusals of one row, which spare the others."""

_BINS_PER_CHUNK = 2**18
_ALONE_PER_CHUNK = 16
_FEWEST_TOGETHER = 3  # as a batch takes as long as two fits
_PILOT_TRIES = 3
_SHOWN_NOTES = 5
_SHOWN_ROWS = 3


class Chunk(NamedTuple):
    """Some experiments as the rows of an objective, with the columns that are known of them."""

    objective: Objective
    pilot: Fit
    experiments: Experiments
    known: Columns

    def take(self, rows: Any) -> Chunk:
        """Return some rows, which may be repeated."""
        objective, experiments = self.objective.take(rows), self.experiments.take(rows)
        return Chunk(objective, self.pilot, experiments, _of(self.known, rows))


class Answer(NamedTuple):
    """Columns, which rows of them hold, and notes with the rows that they concern."""

    columns: Columns
    holds: Mask
    notes: dict[str, Mask]


Together = Callable[[Chunk], Answer | None]
Alone = Callable[[Fit, Columns], tuple[Columns, tuple[str, ...]]]
"""From a row's fit and known columns to its new columns and notes."""


class Answers(NamedTuple):
    """The columns of all rows, which are NaN in those that are not ``valid``."""

    columns: Columns
    valid: Mask
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Batches:
    """Experiments with the way to fit one, and the sets of rows that share a pilot."""

    experiments: Experiments
    fit: Callable[[Any], Fit]
    sets: list[tuple[Any, Fit]]
    n_jobs: int | None

    @classmethod
    def of(cls, experiments: Experiments, fit: Callable[[Any], Fit], n_jobs: int | None) -> Batches:
        """Fit a pilot for each set of experiments that are alike."""
        sets = [rows for rows in experiments.alike() if len(rows) >= _FEWEST_TOGETHER]
        pilots = [(np.sort(rows), _pilot(experiments, fit, rows)) for rows in sets]
        return cls(experiments, fit, [(rows, p) for rows, p in pilots if p is not None], n_jobs)

    def ask(self, together: Together, alone: Alone, known: Columns) -> Answers:
        """Return the answers of all rows. If none has one, raise the reason of the first."""
        size = len(self.experiments)
        calls = (
            partial(self._job(rows, pilot, known), together, alone)
            for rows, pilot in self._chunks()
        )
        whole = _Collected(np.arange(size))
        parts = workers.results(calls, self.n_jobs)
        for part in workers.with_progress(parts, size, lambda part: len(part.rows), "row"):
            whole.include(part)
        if not whole.valid.any():
            assert whole.error is not None
            raise whole.error
        return Answers(whole.columns, whole.valid, _summed_up(whole.remarks, size))

    def _job(self, rows: Any, pilot: Fit | None, known: Columns) -> _Job:
        return _Job(self.experiments.take(rows), self.fit, pilot, _of(known, rows), rows)

    def _chunks(self) -> Iterator[tuple[Any, Fit | None]]:
        is_left = np.ones(len(self.experiments), bool)
        for rows, pilot in self.sets:
            is_left[rows] = False
            yield from ((some, pilot) for some in _split(rows, _BINS_PER_CHUNK // _bins(pilot)))
        yield from ((some, None) for some in _split(np.flatnonzero(is_left), _ALONE_PER_CHUNK))


def _bins(pilot: Fit) -> int:
    return int(np.prod(pilot.objective.cost.bins.shape))


def _split(rows: Any, size: int) -> Iterator[Any]:
    size = max(size, 1)
    return (rows[first : first + size] for first in range(0, len(rows), size))


def _of(columns: Columns, rows: Any) -> Columns:
    return {name: column[..., rows] for name, column in columns.items()}


def _pilot(experiments: Experiments, fit: Callable[[Any], Fit], rows: Any) -> Fit | None:
    """Return the fit of a row in which every parameter shows, if the model takes rows."""
    for k in rows[:_PILOT_TRIES]:
        with suppress(*FAILURES):
            found = fit(experiments[k])
            objective = found.objective
            if not np.any(objective.free & (objective.probe.is_idle | found.bank.probe.is_idle)):
                return found if objective.parts[0].broadcasts else None
    return None


class _Collected:
    """The answers of some rows so far."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.columns: Columns = {}
        self.valid = np.zeros(len(rows), bool)
        self.remarks: Remarks = {}
        self.error: Exception | None = None

    def put(self, at: Any, columns: Columns) -> None:
        """Keep the columns of the rows at some positions."""
        self.valid[at] = True
        for name, values in columns.items():
            if name not in self.columns:
                self.columns[name] = np.full((*np.shape(values)[:-1], len(self.rows)), np.nan)
            self.columns[name][..., at] = values

    def remark(self, note: str, at: Any) -> None:
        """Keep a note on the rows at some positions."""
        if len(at):
            self.remarks.setdefault(note, []).extend(self.rows[at].tolist())

    def include(self, part: _Collected) -> None:
        """Take over the answers of a part, when these are all rows."""
        self.put(part.rows[part.valid], _of(part.columns, part.valid))
        for note, rows in part.remarks.items():
            self.remark(note, rows)
        self.error = self.error or part.error


@dataclass(frozen=True, eq=False)
class _Job:
    """What a worker needs to answer for one chunk."""

    experiments: Experiments
    fit: Callable[[Any], Fit]
    pilot: Fit | None
    known: Columns
    rows: Any

    def __call__(self, together: Together, alone: Alone) -> _Collected:
        found = _Collected(self.rows)
        if answer := self._together(together):
            found.put(answer.holds, _of(answer.columns, answer.holds))
            for note, concerns in answer.notes.items():
                found.remark(note, np.flatnonzero(concerns & answer.holds))
        for k in np.flatnonzero(~found.valid).tolist():
            try:
                columns, notes = alone(self.fit(self.experiments[k]), _of(self.known, k))
                found.put([k], {name: np.asarray(v)[..., None] for name, v in columns.items()})
            except FAILURES as error:
                found.error = found.error or error
                notes = (f"failed, since {error}",)
            for note in notes:
                found.remark(note, [k])
        return found

    def _together(self, together: Together) -> Answer | None:
        if self.pilot is None:
            return None
        objective = self.pilot.objective
        own, *constraints = objective.parts
        stacked = replace(own, term=self.experiments.stacked(), differs=True)
        objective = objective.on_parts([stacked, *constraints])
        with objective.in_use(), suppress(*FAILURES):  # the pilot's refusal need not be the others'
            if self._is_faithful(objective):
                return together(Chunk(objective, self.pilot, self.experiments, self.known))
        return None

    def _is_faithful(self, objective: Objective) -> bool:
        """Whether some rows have the costs that they have alone, as the model may mix rows."""
        rows = np.unique([0, len(self.rows) // 2, len(self.rows) - 1])
        x, part = objective.probe.generic, objective.parts[0]
        together = part.take(rows).values(np.repeat(x[part.at, None], len(rows), axis=1))
        alone = [self.experiments[k].term()(x[part.at].tolist()) for k in rows]
        return bool(np.allclose(together, alone, rtol=1e-4, atol=1e-4))


def _summed_up(remarks: Remarks, size: int) -> tuple[str, ...]:
    """Return the commonest notes with their rows, failures first."""
    ranked = sorted(remarks, key=lambda note: (not note.startswith("failed"), -len(remarks[note])))
    notes = [_about(sorted(remarks[note]), size) + note for note in ranked[:_SHOWN_NOTES]]
    if others := sorted({row for note in ranked[_SHOWN_NOTES:] for row in remarks[note]}):
        notes.append(f"{_about(others, size)}other notes, which each row shows on its own")
    return tuple(notes)


def _about(rows: list[int], size: int) -> str:
    if len(rows) == size:
        return ""
    more = f" and {len(rows) - _SHOWN_ROWS} more" if len(rows) > _SHOWN_ROWS else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_SHOWN_ROWS]))}{more}: "
