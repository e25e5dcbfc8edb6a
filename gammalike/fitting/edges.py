"""The edge of a model's domain, beyond which it raises or gives NaN. No result may rest on it."""

from __future__ import annotations

import numpy as np

from gammalike.cost.base import Cost
from gammalike.fitting.minima import Point
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import NO_LAW, tried
from gammalike.numerics.arrays import Array, moved

_EDGE_DISTANCES = np.outer([1e-3, 3e-2], [1, -1]).ravel()  # in errors


def is_undefined(objective: Objective, x: Array) -> bool:
    """Whether the model raises or gives no number, so that nothing is known of the cost.

    A mean that is negative or overflows is not undefined but impossible, which is knowledge.
    """
    for part in objective.parts:
        prediction = part.predict(x[part.at, None])
        if part.term.law is NO_LAW:
            prediction = (np.where(np.isinf(prediction[0]), 0.0, prediction[0]),)
        if not all(np.isfinite(member).all() for member in prediction):
            return not overflows(objective, x)
    return False


def overflows(objective: Objective, x: Array) -> bool:
    """Whether the model's numbers leave the range of floating point."""
    try:
        with np.errstate(over="raise"):
            for part in objective.parts:
                part.term.predict(x[part.at].tolist())
    except Exception as error:
        return isinstance(error, FloatingPointError | OverflowError)
    return False


def edge_near(objective: Objective, point: Point) -> int | None:
    """Return a parameter that cannot move a little without the model becoming undefined."""
    for i in np.flatnonzero(objective.free & np.isfinite(point.steps)):
        for offset in _EDGE_DISTANCES * point.steps[i]:
            x = moved(point.x, i, point.x[i] + offset)
            if objective.allows(x) and is_undefined(objective, x):
                return int(i)
    return None


def refuse_table_end(objective: Objective, x: Array) -> None:
    """Raise if a point lies at or beyond the end of what a term knows."""
    for term, own in objective.split(x):
        if isinstance(term, Cost) and tried(term.is_at_edge, own):
            raise ValueError(term.explain(own))


def edge_error(objective: Objective, x: Array, name: str) -> ValueError:
    """Return the error for a result that is where it is only because the model ends there."""
    return ValueError(
        f"the result would rest on the edge of the model, which raises or gives NaN at or just "
        f"beyond {objective.describe(x)}; extend the model, or bound {name} with limits= "
        "if that edge is physical"
    )
