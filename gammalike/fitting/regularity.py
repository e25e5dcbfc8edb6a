"""Which minima are regular, and which fits are so strong and smooth that they need no search.

The lowest point is not always a minimum that means anything. A mixture's likelihood has no bottom
as a width goes to 0, an index can put all counts in one bin, and two lines can cancel ever more
closely. Such a point has a handicap: it wins against a regular minimum only by more than chance
could give it. Objectives are in amounts.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.cost.event_laws import EventLaw
from gammalike.fitting.bank import FEW_EVENTS, Bank
from gammalike.fitting.derivatives import changes, scoring, varied, whitened
from gammalike.fitting.descent import forward_steps
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import projected
from gammalike.laws import FittedLaw
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.numerics.linear import diagonal

DETECTION = 25.0
"""The TS of 5 sigma, beyond which a feature is not put down to chance."""
CLOSE = DETECTION / 2
"""The rise up to which a smooth minimum without rivals vouches for its profiles."""

_NARROWER = 3  # than at the user's start, for a feature on few events to count as a spike
_CANCELLING = 3  # times the whole model, which only components that cancel each other can reach
_RIDGE = 1e-14  # keeps a singular correlation invertible
_LIKE_PARABOLA = 2  # the factor within which the cost at 5 sigma must be that of its errors


def handicaps(bank: Bank, objective: Objective, minima: Minima, shapes: list[int]) -> Array:
    """Return each row's handicap, judged by some shape parameters. It is 0 if it is sound."""
    found = np.zeros(len(minima.value))
    for j in shapes:
        if axis := bank.axis(j):
            amounts = minima.x[bank.owners[j]]
            is_on = (amounts != 0).any(axis=0) | (len(amounts) == 0)
            is_lost = axis.leaves_out(minima.x[j]) | np.isinf(minima.steps[j])
            found[is_on & is_lost] = DETECTION
    owners = sorted({i for j in shapes for i in bank.owners[j] if objective.free[i]})
    found[_cancel(bank, minima, owners)] = DETECTION
    if any(isinstance(part.term.law, EventLaw) for part in objective.parts):
        is_narrow = minima.steps[shapes] * _NARROWER < bank.objective.probe.scales[shapes, None]
        for k, row in zip(*np.nonzero(is_narrow), strict=True):
            events = _events_behind(objective, minima.point(row), shapes[k])
            # The chance of a clump of n events falls as exp(-TS (n - 1) / 2 n), not exp(-TS / 2).
            if events < FEW_EVENTS:
                found[row] = max(found[row], DETECTION * events / np.float64(events - 1))
    if shapes and all(_has_floor(objective, j) for j in objective.free_positions):
        # A deviance is negative only if probabilities add up to more than 1.
        found[minima.value < -DETECTION] = np.inf
    return np.where((found > 0) & ~minima.converged, np.inf, found)


def are_determined(bank: Bank, objective: Objective, minima: Minima, shapes: list[int]) -> Mask:
    """Return the rows in which the error of each shape is less than the length of its axis.

    A minimum that is flat, or whose component is off, says no more than a run-off does.
    """
    errors = np.abs(diagonal(_ways(objective, minima)))
    found = np.isfinite(minima.steps[shapes]).all(axis=0)
    for j in shapes:
        if (axis := bank.axis(j)) and not objective.has_range[j]:
            found &= errors[j] < np.ptp(axis.values)
    return np.asarray(found)


def _cancel(bank: Bank, minima: Minima, amplitudes: list[int]) -> Mask:
    """Return the rows in which a component is far larger than the whole model, in sigmas."""
    probe = bank.objective.probe
    whole = probe.reach[amplitudes] / probe.scales[amplitudes]
    sizes = np.abs(minima.x[amplitudes]) / minima.steps[amplitudes]
    return np.asarray(np.sum(sizes > _CANCELLING * whole[:, None], axis=0) > 1)


def _events_behind(objective: Objective, point: Point, j: int) -> float:
    """Return the effective number of data that carry the information on a parameter."""
    x = point.x[:, None]
    steps = forward_steps(objective, x, np.fmin(point.steps, objective.probe.scales)[:, None])
    squares = [np.empty(0)]
    for part, own, _ in varied(objective, moved(np.zeros(len(x), bool), j, True)):
        here, by_member = changes(part, own, x, steps)
        if by_member:
            weights = part.term.law.derivatives(part.data(0), here)[1]
            squares.append(np.square(whitened(weights, by_member)).ravel())
    shares = np.concatenate(squares)
    return float(max(np.nan_to_num(shares.sum() ** 2 / (shares @ shares)), 1.0))


def in_doubt(objective: Objective, best: Minima) -> Mask:
    """Return for each parameter and row whether it is a shape with perhaps a lower minimum.

    It has none if the cost follows its errors out to 5 sigma, and then climbs by more than all that
    is left to explain. That needs a cost with a known floor. One with a range is always in doubt.
    """
    found = _shapes_of(objective, best)
    shapes = [j for j in objective.shapes if not objective.has_range[j]]
    shapes = [j for j in shapes if _has_floor(objective, j)]
    if not shapes:
        return found
    values = {part: part.values(best.x[part.at]) for part in objective.parts}
    left = np.array([sum(values[part] for part in objective.parts_with([j])) for j in shapes])
    wanted = np.array([0 * left, left]) + DETECTION
    sigmas = np.sqrt(wanted) * [[[1]], [[_LIKE_PARABOLA]]]
    (near, far), (is_near_inside, is_far_inside) = _rises(objective, best, shapes, sigmas)
    # Beyond a limit there is nothing to find.
    is_smooth = np.abs(np.log(near / DETECTION)) < np.log(_LIKE_PARABOLA)
    is_sure = is_smooth & is_near_inside & ((far > wanted[1]) | ~is_far_inside)
    found[shapes] = ~is_sure.all(axis=0)
    return found


def irregular_shapes(objective: Objective, best: Minima) -> Mask:
    """Return likewise the shapes along which the cost does not follow its errors up to `CLOSE`."""
    found, shapes = _shapes_of(objective, best), objective.shapes
    if not shapes or not objective.has_law:
        return found
    sigmas = np.full((1, *found[shapes].shape), np.sqrt(CLOSE))
    (rises,), (is_inside,) = _rises(objective, best, shapes, sigmas)
    # A width is lopsided, and a steep side hides less than a shallow one.
    is_like = (rises > CLOSE / _LIKE_PARABOLA) & (rises < CLOSE * _LIKE_PARABOLA**2)
    found[shapes] = ~np.all(is_like & is_inside, axis=0)
    return found


def _shapes_of(objective: Objective, best: Minima) -> Mask:
    return moved(np.zeros(best.x.shape, bool), objective.shapes, True)


def _rises(
    objective: Objective, best: Minima, shapes: list[int], sigmas: Array
) -> tuple[Array, Mask]:
    """Return the rises at so many errors of each shape, and whether those are within its limits.

    ``sigmas`` are shaped (distances, shapes, rows), and the results (distances, sides, ...).
    """
    distances = sigmas[:, None] * np.reshape([1, -1], (2, 1, 1))
    aims = best.x[:, None, None, None] + _ways(objective, best)[:, None, None, shapes] * distances
    x = objective.clip(aims.reshape(len(aims), -1))
    rows = np.arange(x.shape[1]) % len(best.value)
    each = objective.take(rows)
    values = each.values(projected(each, x, best.x[:, rows], tolerance=0.1))
    is_inside = (x.reshape(aims.shape) == aims)[shapes, :, :, np.arange(len(shapes))]
    return values.reshape(distances.shape) - best.value, np.moveaxis(is_inside, 0, 2)


def _ways(objective: Objective, best: Minima) -> Array:
    """Return in each column how all parameters move when one does by its Fisher error, if any."""
    free = objective.free
    is_regular = free[:, None] & ~objective.on_bound(best.x) & np.isfinite(best.steps)
    errors = np.where(is_regular, best.steps, objective.probe.scales[:, None])
    steps = forward_steps(objective, best.x, errors)
    information = scoring(objective, best.x, steps).cleaned().curvature
    units = np.nan_to_num(is_regular[free] / np.sqrt(diagonal(information)), posinf=0.0)
    correlation = (information * units * units[:, None]).T
    covariance: Any = np.linalg.inv(correlation + _RIDGE * np.eye(len(units))).T
    in_errors = covariance / np.sqrt(diagonal(covariance))
    ways = np.zeros((len(free), *best.x.shape))
    ways[np.ix_(free, free)] = in_errors * (steps[free] * units)[:, None]
    return np.nan_to_num(ways, posinf=0.0, neginf=0.0)


def _has_floor(objective: Objective, j: int) -> bool:
    """Whether the parts with a parameter are deviances, which no model can make negative."""
    return not any(isinstance(part.term.law, FittedLaw) for part in objective.parts_with([j]))
