"""From a minimum to its `Fit`: the errors, the other minima, and what must be said about them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from iminuit.util import Matrix

from gammalike.cost.base import Additive
from gammalike.fitting.bank import Bank
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.covariance import covariance_roots
from gammalike.fitting.edges import edge_error, edge_near
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.objective import Objective
from gammalike.fitting.probing import generic_point
from gammalike.fitting.result import FLAT, IDLE, ON_BOUND, Fit
from gammalike.fitting.roles import Roles
from gammalike.fitting.search import LOWER, Found
from gammalike.fitting.steps import step_sizes
from gammalike.fitting.values import Values
from gammalike.inputs.frozen import frozen
from gammalike.numerics.arrays import Array, Mask

_JUMP = 10  # times what its slope suggests, by which a step must change the model


def fit_at(
    objective: Objective,
    bank: Bank,
    best: Minima,
    found: Found,
    signals: Collection[int] | None,
    search: bool,
) -> Fit:
    """Return the result for one row."""
    best = _with_idle_at_start(objective, bank, best)
    jumps = _jumps(objective, best.point())[:, None]
    smooth = best._replace(steps=np.where(np.isnan(jumps), best.steps, np.inf))
    roots, have_errors = errors_at(objective, smooth)
    root, has_error = roots[..., 0], have_errors[:, 0]
    best = best._replace(steps=np.fmin(best.steps, jumps))
    point = best.point()
    if not has_error.any() and (i := edge_near(objective, point)) is not None:
        raise edge_error(objective, point.x, objective.names[i])
    covariance = Matrix(objective.names)
    is_known = has_error | ~objective.free
    is_lacking = ~np.outer(is_known, is_known) & np.outer(objective.free, objective.free)
    covariance[...] = np.where(is_lacking, np.nan, root @ root.T)
    covariance.flags.writeable = False
    notes = _notes(objective, bank, best, has_error) + _passed_over(objective, point, found)

    amounts = Amounts(objective)
    in_amounts = amounts.minima_of(best).point()
    probe = generic_point(amounts.objective, in_amounts.x, in_amounts.steps)
    probe = probe._replace(generic=amounts.back(probe.generic), amounts=objective.probe.amounts)
    objective = objective.with_probe(probe)
    objective = objective.with_roles(Roles(objective, signals))
    return Fit(
        values=Values(objective.names, point.x),
        errors=Values(objective.names, np.where(is_known, np.linalg.norm(root, axis=1), np.nan)),
        covariance=covariance,
        objective=objective,
        point=Point(frozen(point.x), point.value, frozen(point.steps)),
        root=frozen(root[:, : has_error.sum()]),
        search=search,
        generic=Point(probe.generic, objective(probe.generic), point.steps),
        bank=bank,
        other_minima=_others(objective, point, found),
        notes=tuple(dict.fromkeys(notes)),
    )


def errors_at(objective: Objective, minima: Minima) -> tuple[Array, Mask]:
    """Return `covariance_roots` in the user's parameters, with the rows last."""
    amounts = Amounts(objective)
    in_amounts = amounts.minima_of(minima)
    roots, has_error = covariance_roots(amounts.objective, in_amounts)
    roots = roots.transpose(1, 2, 0)
    for i, form in amounts.forms.items():
        roots[i] *= np.where(has_error[i], form.slope(in_amounts.x[i]), 0.0)
    return roots, has_error


def _with_idle_at_start(objective: Objective, bank: Bank, best: Minima) -> Minima:
    """Put back the shapes that ran wild while their amplitude went to zero."""
    is_idle = objective.free[:, None] & np.isinf(best.steps)
    if not is_idle.any():
        return best
    x = np.where(is_idle, bank.probe.start[:, None], best.x)
    return best._replace(x=x) if objective.values(x)[0] <= best.value[0] + 1e-9 else best


def _jumps(objective: Objective, best: Point) -> Array:
    """Return the steps of the shapes that move the model in jumps, and NaN for all others.

    Such a shape changes the model far more over a step than its slope suggests.
    """
    shapes = [j for j in objective.shapes if not objective.probe.is_idle[j]]
    level = [j for j in shapes if best.steps[j] > _JUMP * objective.probe.scales[j]]
    jumps = np.full(len(best.x), np.nan)
    if level:
        others = np.setdiff1d(objective.free_positions, level)
        found = step_sizes(objective.fixing(others), best.x, objective.probe.scales)
        longest = np.minimum(best.steps / _JUMP, objective.probe.reach)
        jumps[level] = np.where(found < longest, found, np.nan)[level]
    return jumps


def _notes(objective: Objective, bank: Bank, best: Minima, has_error: Mask) -> list[str]:
    x, _, steps = best.point()
    amounts = Amounts(objective)
    is_idle = objective.free & np.isinf(steps)
    on_bound = objective.on_bound(x) & ~is_idle
    has_faded = amounts.objective.on_bound(amounts.minima_of(best).x[:, 0]) & ~on_bound & ~is_idle
    has_faded &= x != 0  # a root has no amount at 0, and stays there
    is_flat = objective.free & ~has_error & ~on_bound & ~is_idle & ~has_faded
    remarks = {
        ON_BOUND: on_bound,
        IDLE: is_idle,
        "runs off towards infinity, so its value means little; bound it with limits=": has_faded
        | (bank.has_run_off(x) & ~is_idle),
        FLAT: is_flat,
    }
    notes = [f"{objective.named(at)}: {remark}" for remark, at in remarks.items() if at.any()]
    if isinstance(objective.cost, Additive):
        notes += [*objective.cost.source_notes, *objective.cost.notes]  # type: ignore[attr-defined]
    return notes


def _passed_over(objective: Objective, best: Point, found: Found) -> list[str]:
    """Return a note if a lower point was not taken."""
    lowest = found.minima.point(int(found.minima.value.argmin()))
    if not lowest.value < best.value - 100 * LOWER:
        return []
    return [
        f"the cost is lower by {best.value - lowest.value:.3g} at {objective.describe(lowest.x)}, "
        "which was passed over as a spike or a run-off; bounds on the shape settle what is meant"
    ]


def _others(objective: Objective, best: Point, found: Found) -> tuple[Point, ...]:
    """Return the other sound minima, without copies of the best such as a phase one turn later.

    A copy that differs in limited parameters alone is a minimum of its own, as it was asked for.
    """
    is_loose = objective.free & ~objective.has_range
    others = []
    for k in np.flatnonzero(found.handicap == 0):
        point = found.minima.point(k)
        differs = Minima.of(point).are_apart(Minima.of(best))[:, 0]
        is_copy = abs(point.value - best.value) < LOWER and np.any(differs & is_loose)
        if differs[objective.free].any() and not is_copy and np.isfinite(point.value):
            others.append(point)
    return tuple(others)
