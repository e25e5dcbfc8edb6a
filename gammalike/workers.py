"""Calls that are spread over workers, and the progress of a long run."""

import importlib.util
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from gammalike.inputs import checks

T = TypeVar("T")

_SCRATCH_FLOATS = 2**21  # 16 MB: above a chunk's arrays, below glibc's largest mmap threshold
_CALLS_PER_WORKER = 8  # at a time, so that few workers wait for the last one
_QUIET_SECONDS = 5  # before a progress bar appears


def results(calls: Iterator[Callable[[], T]], n_jobs: int | None) -> Iterator[T]:
    """Yield the calls' results in order, taking up a call only when a worker is ready for it."""
    # If the caller has not loaded joblib, no parallel_config can be in force.
    if n_jobs == 1 or (n_jobs is None and sys.modules.get("joblib") is None):
        yield from map(_work, calls)
        return
    joblib = checks.optional("joblib", "parallel")
    backend, _ = joblib.parallel.get_active_backend()
    if backend.supports_return_generator:
        parallel = joblib.Parallel(n_jobs=n_jobs, return_as="generator")
        yield from parallel(map(joblib.delayed(_work), calls))
        return
    # Such a backend returns nothing before it has finished all, and may not pickle a lambda.
    portable = partial(joblib.wrap_non_picklable_objects, keep_wrapper=False)
    with joblib.Parallel(n_jobs=n_jobs) as parallel:
        size = _CALLS_PER_WORKER * joblib.effective_n_jobs(parallel.n_jobs)
        while some := list(islice(calls, size)):
            yield from parallel(joblib.delayed(portable(partial(_work, call)))() for call in some)


@np.errstate(all="ignore")
def _work(call: Callable[[], T]) -> T:
    # Freeing one large array makes glibc keep its pages, which spares a third of the time.
    np.empty(_SCRATCH_FLOATS)
    return call()


def with_progress(
    parts: Iterable[T], total: int, size: Callable[[T], int], unit: str
) -> Generator[T, None, None]:
    """Yield the parts of a run, with a progress bar if it is long and tqdm is installed."""
    if importlib.util.find_spec("tqdm") is None:
        yield from parts
        return
    tqdm = checks.optional("tqdm").tqdm
    with tqdm(total=total, unit=unit, delay=_QUIET_SECONDS, leave=False) as bar:
        for part in parts:
            yield part
            bar.update(size(part))
