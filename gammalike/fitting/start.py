"""The user's start values, at which the mistakes of a model must show."""

from __future__ import annotations

import numpy as np

from gammalike.cost.adapters.base import Adapter
from gammalike.cost.adapters.template import Templates
from gammalike.cost.adapters.unbinned import EventList
from gammalike.cost.pieces import Piece
from gammalike.cost.sum import Sum
from gammalike.fitting.migrad import migrad
from gammalike.fitting.minima import Point
from gammalike.fitting.objective import Objective, Probe
from gammalike.fitting.parts import parts_of
from gammalike.numerics.arrays import Array, moved

_OFF_BOUND = np.outer([1, -1], 10.0 ** np.arange(-40, 41, 2)).ravel()  # a bound shows no scale


def checked_start(objective: Objective, x: Array) -> tuple[Objective, Array]:
    """Return a start of finite cost, or raise with the reason why there is none."""
    value, again = (evaluated(objective, x) for _ in range(2))
    if abs(value - again) > 1e-12 * abs(value):
        raise ValueError(
            f"the model is random: the cost is {value:.10g} and then {again:.10g} at the same "
            "values. Give it a fixed seed or sample, so that it depends on its arguments alone"
        )
    if not np.isfinite(value):
        objective = _with_templates_at(objective, x)
        x = _lenient(objective, _off_bounds(objective, x))
        if np.isinf(objective.values(x[:, None])[0]):
            raise ValueError(f"the cost is not finite at the start values: {objective.explain(x)}")
    return objective, x


@np.errstate(all="ignore")
def evaluated(objective: Objective, x: Array) -> float:
    """Return the cost, and let any mistake in the model raise."""
    try:
        return float(sum(part.term(x[part.at].tolist()) for part in objective.parts))
    except TypeError as error:
        if "scalar" not in str(error):
            raise
        raise TypeError(
            f"{error}. A model gets all its points as one array: use numpy's functions in place of "
            "those of math, or wrap it in np.vectorize"
        ) from error


def _off_bounds(objective: Objective, x: Array) -> Array:
    """Step off a bound on which the cost is infinite, as zero flux is without a background."""
    for i in np.flatnonzero(objective.on_bound(x)):
        rows = objective.clip(np.transpose([moved(x, i, x[i] + d) for d in (0, *_OFF_BOUND)]))
        x = rows[:, objective.values(rows).argmin()]
    return x


def _lenient(objective: Objective, x: Array) -> Array:
    """Follow iminuit's own value, which stays finite if a bin with counts expects none."""
    if not any(isinstance(piece.cost, Adapter) for piece in objective.pieces):
        return x
    if objective.values(x[:, None])[0] < np.inf:
        return x
    pieces = [
        Piece(p.cost.own_value, p.at) if isinstance(p.cost, Adapter) else p
        for p in objective.pieces
    ]
    lenient = objective.on_parts(parts_of(pieces, {}, objective.plan))
    start = Point(x, lenient.values(x[:, None])[0], np.nan * x)
    if np.isinf(start.value):
        return x
    unknown = Probe(x, x, {}, start.steps, start.steps, 0.0, np.isnan(x))
    found = migrad(lenient.with_probe(unknown), start).x
    return found[:, 0] if objective.values(found)[0] < np.inf else x


def _with_templates_at(objective: Objective, x: Array) -> Objective:
    """Leave out the bins for which a Template expects nothing, as iminuit does."""
    terms = [t.filled_at(own) if isinstance(t, Templates) else t for t, own in objective.split(x)]
    if not any(isinstance(term, Templates) for term in terms):
        return objective
    return objective.on(Sum(*terms) if isinstance(objective.cost, Sum) else terms[0])


def check_domains(objective: Objective, x: Array) -> None:
    """Raise if the model of one of iminuit's unbinned costs is not normalised on its domain."""
    for cost, own in objective.split(x):
        if isinstance(cost, EventList):
            cost.check_domain(own)
