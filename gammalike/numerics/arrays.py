"""Array types, and elementwise work in blocks that fit the cache.

The inputs of a problem are nested tuples whose leaves are scalars or 1-D arrays of one length.
Callers turn numpy's warnings off.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Scalar = TypeVar("Scalar", bound=np.generic)
Args: TypeAlias = Sequence[Any]
"""Parameter values in order: floats, or arrays of shape (toys, 1)."""

BLOCK = 16384
"""Elements worked on at a time, so that temporaries stay in the processor's cache."""


def leafwise(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to every array in nested tuples, and keep the scalars."""
    if isinstance(tree, tuple):
        items = [leafwise(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return function(tree) if isinstance(tree, np.ndarray) and tree.ndim else tree


def take(tree: Any, index: Any) -> Any:
    """Select elements of every array."""
    return leafwise(lambda array: array[index], tree)


def select(condition: Any, a: Any, b: Any) -> Any:
    """``np.where``, but keeping scalars scalar, on which arithmetic is ten times quicker."""
    return np.where(condition, a, b) if condition.ndim else (a if condition else b)


def patch(where: Any, function: Callable[..., Any], args: tuple[Any, ...], others: Any) -> Any:
    """Return ``function(*args)`` where a condition holds, computing it only there."""
    if not where.any():
        return others
    if where.all():
        return function(*args)
    result = np.array(np.broadcast_to(others, where.shape), dtype=float)
    result[where] = function(*take(args, where))
    return result


def blockwise(
    function: Callable[..., tuple[Any, ...]],
    inputs: tuple[Any, ...],
    shape: tuple[int, ...],
    outputs: tuple[type, ...],
    block: int,
) -> tuple[Any, ...]:
    """Apply a function to inputs of any shape and dtype, a flat float64 block at a time."""
    if not shape:
        return function(*inputs)
    arrays: list[Any] = []
    leafwise(arrays.append, inputs)
    results: list[Any] = [np.empty(shape, dtype) for dtype in outputs]
    access: Any = [["readonly"]] * len(arrays) + [["writeonly"]] * len(results)
    with np.nditer(
        [*arrays, *results],
        ["external_loop", "buffered", "zerosize_ok"],
        access,
        [float] * len(arrays) + list(outputs),
        casting="unsafe",
        buffersize=block,
    ) as blocks:
        for parts in blocks:
            pieces = iter(parts)
            values = function(*leafwise(lambda _: next(pieces), inputs))  # noqa: B023
            for target, value in zip(pieces, values, strict=True):
                target[...] = value
    return tuple(results)


def compact_copy(values: Any) -> Any:
    """Return a deep copy; of an array of small counts, in the least memory that holds them."""
    if isinstance(values, np.ndarray) and values.size and 0 <= values.max() < 2**16:
        small = values.astype(np.min_scalar_type(int(values.max())))
        if np.array_equal(small, values):
            return small
    return copy.deepcopy(values)


def side_by_side(parts: Sequence[Array]) -> Array:
    """Join arrays along their last axis. One that all rows share may lack the axis of rows."""
    rows = max(part.shape[:-1] for part in parts)
    if rows:
        parts = [np.broadcast_to(part, (*rows, part.shape[-1])) for part in parts]
    return np.concatenate(parts, axis=-1)


def moved(x: NDArray[Scalar], i: Any, value: Any) -> NDArray[Scalar]:
    """Return a copy of ``x`` with other values at ``i``."""
    x = x.copy()
    x[i] = value
    return x
