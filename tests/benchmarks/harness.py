"""Timing, and the rows that every benchmark yields."""

import importlib.util
import os
import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    task: str
    against: str
    ours: str
    theirs: str
    result: str
    target: str


class Unavailable(Exception):
    """A benchmark lacks its peer or its data."""


def need(module):
    if importlib.util.find_spec(module) is None:
        raise Unavailable(f"needs {module}")
    return importlib.import_module(module)


def data_folder():
    if not (root := os.environ.get("GAMMALIKE_DATA")):
        raise Unavailable("needs GAMMALIKE_DATA")
    return Path(root)


def hess_files():
    if not (root := os.environ.get("GAMMAPY_DATA")):
        raise Unavailable("needs GAMMAPY_DATA")
    return sorted(Path(root).glob("joint-crab/spectra/hess/pha_obs*.fits"))


def best_times(*functions, rounds=5):
    """Seconds per call of each function: the best of several rounds, in which they take turns."""

    def clock(function, calls):
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    calls = [max(1, int(0.1 / clock(function, 1))) for function in functions]
    times = [[clock(*pair) for pair in zip(functions, calls, strict=True)] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        if seconds >= size or unit == "ns":
            return f"{seconds / size:.3g} {unit}"


def race(task, against, ours, theirs, target, sizes=(1, 1), rounds=5):
    """How many times faster ours is, per element if the two handle different numbers of them."""
    mine, other = (
        t / n for t, n in zip(best_times(ours, theirs, rounds=rounds), sizes, strict=True)
    )
    ratio = other / mine
    shown = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.2g}"
    return Row(task, against, duration(mine), duration(other), f"{shown}x", f"{target:g}x")


def working_memory(function):
    """The most bytes that a call holds at once, beyond those of its result."""
    tracemalloc.start()
    result = function()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept


def peak_memory(function):
    """The most bytes that a call holds at once."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
