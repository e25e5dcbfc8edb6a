"""Running toys in chunks: seeds, workers, progress, interrupts and merging."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gammalike import workers
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.printing import Rows
from gammalike.results import Result, result

Columns: TypeAlias = dict[str, Any]
"""Arrays with one entry per toy along the first axis."""
Task: TypeAlias = Callable[[int, "np.random.Generator"], Columns]
S = TypeVar("S", bound="Simulated")

MOST_TOYS = 10**9
"""Of one call. Each number that a result keeps per toy then takes 8 GB."""

_SAME_SETTING = 1e-4  # relative; settings come from fits, which differ a little between machines


@dataclass(frozen=True, eq=False)
class Run:
    """What the toys gave, and the seeds that they came from."""

    columns: Columns
    seeds: tuple[int, ...]
    notes: tuple[str, ...] = ()


def toy_count(n: Any, minimum: int = 1) -> int:
    """Return the argument ``n`` as a number of toys, or refuse more than `MOST_TOYS`."""
    count = checks.integer(n, "n", minimum)
    if count > MOST_TOYS:
        raise ValueError(
            f"n asks for {count:.10g} toys in all, but the limit is {MOST_TOYS:.0e}; lower n, "
            "and for a tiny p-value use tail_probability, which needs about 10,000"
        )
    return count


def run(
    tasks: Sequence[Task],
    chunk: int,
    n: Any,
    rng: Seed,
    n_jobs: int | None,
    is_enough: Callable[[Columns], bool] | None = None,
) -> Run:
    """Call each ``task(size, rng)`` for ``n`` toys, in chunks. A task must not change itself.

    Each chunk has a random stream of its own, so the result does not depend on the workers. The
    run ends early once ``is_enough``, which is shown each chunk in turn, says so.
    """
    n = checks.integer(n, "n")
    total = toy_count(n * len(tasks))
    seed = int(checks.generator(rng).integers(2**63))
    results = workers.results(_jobs(tasks, chunk, n, seed), n_jobs)
    parts: list[Columns] = []
    notes: tuple[str, ...] = ()
    try:
        with closing(workers.with_progress(results, total, _size, "toy")) as finished:
            for part in finished:
                parts.append(part)
                if is_enough and is_enough(part):
                    break
    except KeyboardInterrupt:
        if len(parts) < len(tasks):
            raise
        notes = (f"interrupted after {sum(map(_size, parts))} of {total} toys",)
    return Run(_joined(parts), (seed,), notes)


def _jobs(tasks: Sequence[Task], chunk: int, n: int, seed: int) -> Iterator[Callable[[], Columns]]:
    """Yield the chunks with the tasks taking turns, so that an interrupt leaves toys of each."""
    for first in range(0, n, chunk):
        for k, task in enumerate(tasks):
            yield partial(_work, task, min(chunk, n - first), (seed, k, first))


def _work(task: Task, size: int, key: tuple[int, ...]) -> Columns:
    return task(size, np.random.default_rng(key))


def _size(part: Columns) -> int:
    return len(next(iter(part.values())))


def _joined(parts: Sequence[Columns]) -> Columns:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


@result
class Simulated(Result):
    """Base of the results of toys, which `merge` can combine.

    Attributes
    ----------
    n, failed : int
        The number of toys, and of those among them whose fit failed.
    """

    n: Any
    failed: Any
    origin: Any = field(default=None)

    def _toys(self) -> Rows:
        return [("toys", f"{np.sum(self.n)}, of which {np.sum(self.failed)} failed")]


def finish(summary: Callable[..., S], done: Run, notes: Sequence[str] = (), **setup: Any) -> S:
    """Return ``summary(columns, **setup)``, which remembers how to do so again for more toys.

    Pickled results name this function, `Run` and their ``summary``, so none of them may move.
    """
    made = summary(done.columns, **setup)
    vars(made).update(
        notes=(*notes, *done.notes, *made.notes),
        origin=(partial(finish, summary, notes=tuple(notes), **setup), done),
    )
    return made


def merge(*results: S) -> S:
    """Combine separate runs of one call, made with different seeds.

    Parameters
    ----------
    *results
        From `null_distribution`, `tail_probability`, `look_elsewhere`, `compare`, `estimates`,
        `coverage`, `bayesian_coverage`, `expected_limits` or `gammalike.goodness_of_fit`. They can
        be saved and loaded in between.

    Returns
    -------
    The same kind of result, from all the toys.

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> runs = [gl.toys.null_distribution(fit, {"signal": 0}, n=500, rng=k) for k in (1, 2)]
    >>> gl.toys.merge(*runs).n
    1000
    """
    if not results or any(getattr(r, "origin", None) is None for r in results):
        raise TypeError(
            "merge takes one or more results of toys; for a list, write merge(*results)"
        )
    makers, runs = zip(*(r.origin for r in results), strict=True)
    for maker in makers:
        _require_same_call(makers[0], maker)
    seeds = tuple(seed for done in runs for seed in done.seeds)
    if len(set(seeds)) < len(seeds):
        raise ValueError("two of these runs had the same rng, so they hold the same toys")
    notes = tuple(note for done in runs for note in done.notes)
    columns = _joined([done.columns for done in runs])
    merged: S = makers[0](Run(columns, seeds, notes))
    return merged


def _require_same_call(first: partial[Any], other: partial[Any]) -> None:
    """Raise unless two calls of `finish` have the same summary and settings."""
    if other.args != first.args:
        raise ValueError("these are different kinds of result, so they cannot be merged")
    for key, value in other.keywords.items():
        # Stored results may lack a setting that is recorded today.
        if key != "notes" and not _same(value, first.keywords.get(key, value)):
            raise ValueError(f"these runs differ in {key}, so they cannot be merged")


def _same(a: Any, b: Any) -> bool:
    """Compare settings, which may differ by rounding between machines."""
    if isinstance(a, Mapping):
        return list(a) == list(b) and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, float | np.ndarray):
        if np.shape(a) != np.shape(b):
            return False
        return np.allclose(a, b, rtol=_SAME_SETTING, atol=0, equal_nan=True)
    return bool(a == b)
