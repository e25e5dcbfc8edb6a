"""A question to each experiment, answered for a chunk of rows at once where that is sound.

One experiment, the pilot, is fitted alone and shows what the parameters do. A row for which the
batch could differ from a fit of its own, as at a run-off or a second minimum, is answered alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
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
FAILED = "failed, since "

_BINS_PER_CHUNK = 2**18
_NUMBERS_PER_BIN = 16  # roughly, while it is fitted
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
    """Columns, which rows of them hold, and notes and refusals with the rows that they concern."""

    columns: Columns
    holds: Mask
    notes: dict[str, Mask]
    refusals: Mapping[str, Mask] = {}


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

    def ask(self, together: Together, alone: Alone, known: Columns, wanted: Mask) -> Answers:
        """Return the answers of the wanted rows. If none has one, raise the reason of the first."""
        size = len(self.experiments)
        calls = (
            partial(self._job(rows, pilot, known), together, alone)
            for rows, pilot in self._chunks(wanted)
        )
        whole = _Collected(np.arange(size))
        parts = workers.results(calls, self.n_jobs)
        for part in workers.with_progress(
            parts, int(wanted.sum()), lambda part: len(part.rows), "row"
        ):
            whole.include(part)
        if not whole.valid.any():
            assert whole.error is not None
            raise whole.error
        return Answers(whole.columns, whole.valid, _summed_up(whole.remarks, size))

    def _job(self, rows: Any, pilot: Fit | None, known: Columns) -> _Job:
        return _Job(self.experiments.take(rows), self.fit, pilot, _of(known, rows), rows)

    def _chunks(self, wanted: Mask) -> Iterator[tuple[Any, Fit | None]]:
        is_left = wanted.copy()
        for members, pilot in self.sets:
            rows = members[wanted[members]]
            is_left[rows] = False
            yield from ((some, pilot) for some in _split(rows, _BINS_PER_CHUNK // _bins(pilot)))
        yield from ((some, None) for some in _split(np.flatnonzero(is_left), _ALONE_PER_CHUNK))


def _bins(pilot: Fit) -> int:
    """Return the memory that a row takes, in bins."""
    cost = pilot.objective.cost
    matrix = getattr(cost.term().predict.source, "matrix", None)
    numbers = 0 if matrix is None else matrix.size
    return int(np.prod(cost.bins.shape) + numbers // _NUMBERS_PER_BIN)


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

    def refuse(self, error: Exception, at: Any) -> None:
        """Keep why the rows at some positions have no answer."""
        if len(at):
            self.error = self.error or error
            self.remark(f"{FAILED}{error}", at)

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
        is_left = np.ones(len(self.rows), bool)
        if answer := self._together(together):
            found.put(answer.holds, _of(answer.columns, answer.holds))
            for note, concerns in answer.notes.items():
                found.remark(note, np.flatnonzero(concerns & answer.holds))
            for reason, concerns in answer.refusals.items():
                found.refuse(ValueError(reason), np.flatnonzero(concerns))
            is_left = ~np.any([answer.holds, *answer.refusals.values()], axis=0)
        for k in np.flatnonzero(is_left).tolist():
            try:
                columns, notes = alone(self.fit(self.experiments[k]), _of(self.known, k))
            except FAILURES as error:
                found.refuse(error, [k])
                continue
            found.put([k], {name: np.asarray(v)[..., None] for name, v in columns.items()})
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
        """Whether some rows are predicted as they are alone, since the model may mix rows."""
        part = objective.parts[0]
        args = objective.probe.generic[part.at].tolist()
        stacked: Any = part.term.predict
        totals = stacked.signal(stacked.which, args).sum(axis=1)
        for k in {0, int(totals.argmin()), int(totals.argmax())}:
            own = self.experiments[k].term()
            together = totals[k], part.take([k]).values(np.array([args]).T)[0]
            alone = np.sum(own.predict.source.counts(args)), own(args)
            if not np.allclose(together, alone, rtol=1e-4, atol=1e-4):
                return False
        return True


def _summed_up(remarks: Remarks, size: int) -> tuple[str, ...]:
    """Return the commonest notes with their rows, failures first."""
    ranked = sorted(remarks, key=lambda note: (not note.startswith(FAILED), -len(remarks[note])))
    notes = [_about(sorted(remarks[note]), size) + note for note in ranked[:_SHOWN_NOTES]]
    if others := sorted({row for note in ranked[_SHOWN_NOTES:] for row in remarks[note]}):
        notes.append(f"{_about(others, size)}other notes, which each row shows on its own")
    return tuple(notes)


def _about(rows: list[int], size: int) -> str:
    if len(rows) == size:
        return ""
    more = f" and {len(rows) - _SHOWN_ROWS} more" if len(rows) > _SHOWN_ROWS else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_SHOWN_ROWS]))}{more}: "
