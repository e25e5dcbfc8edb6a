"""Solving one equation per element of an array. Callers turn numpy's warnings off."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gammalike.numerics.arrays import select, take

_MAX_STEPS = 400
_FREE_STEPS = 8
"""Beyond this step, every second one bisects, so that the bracket is sure to shrink."""
_MAX_LAST_STEP = 1e-2
"""Relative size of a last step above which it comes from a slope lost in rounding."""
_GROWTH = 3
"""While the outer end is infinite, the next move is this many times the last."""
_RELATIVE_WIDTH = 4e-16
"""About twice the machine epsilon: a narrower bracket cannot be halved any further."""
_ABSOLUTE_WIDTH = 1e-25
"""The narrowest bracket at 0, where no relative width is ever reached."""


def find_root(
    function: Callable[..., tuple[Any, Any]],
    args: tuple[Any, ...],
    guess: Any,
    inner: Any,
    outer: Any,
    inner_value: Any = np.nan,
    tolerance: float = 1e-7,
    width: float = _RELATIVE_WIDTH,
) -> Any:
    """Return where ``function(x, *args)`` changes from negative, at ``inner``, to positive.

    The function returns its value and its slope, or None for secant steps, which start from
    ``inner_value``. Steps that leave the bracket are replaced by bisection. ``outer`` may be
    infinite. One more step is taken once the value is within ``tolerance``; a jump is located to
    the relative ``width``, and the result is on its negative side.
    """
    x = guess
    last_x = inner
    last_value = inner_value
    # Once solved elements are set aside, `places` says where in `result` the others belong.
    result = places = None
    for step in range(_MAX_STEPS):
        value, slope = function(x, *args)
        if slope is None:
            slope = (value - last_value) / (x - last_x)
        next_x = x - value / slope

        converged = np.abs(value) < tolerance
        if converged.any():
            small_step = np.abs(next_x - x) < _MAX_LAST_STEP * np.abs(x)
            next_x = select(converged & ~small_step, x, next_x)
            if converged.all():
                x = next_x
                break

        negative = value < 0
        last_inner = inner
        inner = select(negative, x, inner)
        outer = select(negative, outer, x)

        accepted = (next_x - inner) * (outer - next_x) > 0
        if step > _FREE_STEPS and step % 2:
            accepted = accepted & False
        done = converged
        if not accepted.all():
            bisected, collapsed = _bisect(x, last_inner, inner, outer, width)
            next_x = select(accepted, next_x, select(converged, x, bisected))
            done = converged | collapsed

        last_x = x
        last_value = value
        x = next_x
        if done.all():
            break

        # Dropping the solved elements copies every array, so it waits until they are the majority.
        if done.ndim and 2 * np.count_nonzero(done) > len(done):
            if result is None:
                result = np.empty(len(done))
                places = np.arange(len(done))
            result[places] = x
            state = places, x, inner, outer, last_x, last_value, args
            places, x, inner, outer, last_x, last_value, args = take(state, np.flatnonzero(~done))

    if result is None:
        return x
    result[places] = x
    return result


def _bisect(x: Any, last_inner: Any, inner: Any, outer: Any, width: float) -> tuple[Any, Any]:
    """Return the next point to try, and whether the bracket has collapsed onto ``inner``."""
    further = x + _GROWTH * (x - last_inner)
    middle = select(np.isinf(outer), further, (inner + outer) / 2)
    collapsed = np.abs(outer - inner) <= width * np.abs(inner) + _ABSOLUTE_WIDTH
    return select(collapsed, inner, middle), collapsed


def last_true(condition: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """Return the last whole number in ``[low, high]`` that meets a condition, as ``low`` does."""
    while np.any(low < high):
        middle = np.ceil((low + high) / 2)
        met = condition(middle) | (middle <= low)
        low = select(met, middle, low)
        high = select(met, high, middle - 1)
    return low
