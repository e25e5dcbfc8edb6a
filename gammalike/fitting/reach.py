"""A check of the score equation: an extended fit must be able to match the number of events."""

from __future__ import annotations

from dataclasses import replace

from gammalike.cost.adapters.base import Adapter
from gammalike.cost.adapters.histograms import ExtendedHistogram
from gammalike.cost.adapters.unbinned import EventList
from gammalike.cost.counts import Counts
from gammalike.cost.events import EventCost
from gammalike.fitting.minima import Point
from gammalike.fitting.objective import Objective
from gammalike.fitting.probing import probed
from gammalike.fitting.roles import Roles
from gammalike.numerics.arrays import Args
from gammalike.stats.kernels import cstat

# A normalised density expects at most 1 event. That is 4 sigma from 8 events, and a poor model of
# many events is seldom off by a factor of 2.
_IMPOSSIBLE_TS = 16
_IMPOSSIBLE_FACTOR = 2


def refuse_unreachable(objective: Objective, best: Point) -> None:
    """Raise if a term is far from its number of events, and has no parameter that scales it.

    The shape would bend to make up for the missing events, and give a precise, wrong result.
    """
    for piece in objective.pieces:
        observed, expected = _totals(piece.cost, best.x[piece.at].tolist())
        if not objective.free[piece.at].any() or not _is_impossible(observed, expected):
            continue
        # A fixed amplitude counts too, since the fit of a null hypothesis may well be poor.
        all_free, _ = probed(replace(objective, free=objective.lower < objective.upper), best.x)
        roles = Roles(all_free, None)
        # Counts with only their signal free have no shape to bend, and the fit notes the bound.
        may_bend = objective.free.sum() > 1 or not isinstance(piece.cost, Counts)
        is_capped = objective.free & (best.x >= objective.upper) & may_bend
        if any(roles[i].adds_counts and not is_capped[i] for i in piece.at):
            continue
        cost = piece.cost
        name = cost.kind if isinstance(cost, Adapter) else type(cost).__name__
        by_shape = "UnbinnedNLL or BinnedNLL" if isinstance(cost, Adapter) else "extended=False"
        remedy = "" if isinstance(cost, Counts) else f", or fit only the shape with {by_shape}"
        raise ValueError(
            f"{name} is extended and holds {observed:.6g} events, but its model expects "
            f"{expected:.3g} and has no parameter that scales it within its limits; multiply "
            f"the model by a free number of events{remedy}"
        )


def _totals(cost: object, args: Args) -> tuple[float, float]:
    """Return the observed and expected events of an extended cost, and otherwise zeros."""
    if isinstance(cost, ExtendedHistogram | Counts) and not cost.has_background_model:
        return cost.term().data[0].sum(), cost.term().means(args)[0].sum()
    if isinstance(cost, EventList):
        return (cost.number, cost.expected(args)) if cost.extended else (0.0, 0.0)
    lists = [e for e in cost.event_lists() if e.extended] if isinstance(cost, EventCost) else []
    return sum(events.number for events in lists), sum(events.expected(args) for events in lists)


def _is_impossible(observed: float, expected: float) -> bool:
    if max(observed, expected) <= _IMPOSSIBLE_FACTOR * min(observed, expected):
        return False
    return bool(cstat(observed, expected) > _IMPOSSIBLE_TS)
