"""What a few calls, all within the limits, show of a cost before it is fitted.

They give each parameter's scale, the amplitudes in which the prediction is linear, a generic
point, the rounding error, and whether the model takes many rows at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gammalike.fitting.amounts import PROPORTIONAL, Amount, Exponential, amount_of
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.objective import Objective, Probe
from gammalike.fitting.parts import NO_LAW, Part
from gammalike.fitting.projection import projected
from gammalike.fitting.steps import guessed, step_sizes
from gammalike.numerics.arrays import Array, moved
from gammalike.numerics.quadrature import Survey, surveying

_SWITCHED_ON = 3  # sigmas, to which a faint component is raised at the generic point
_PLAIN_SHARE = 0.3  # of its value and of its reach, by which a parameter moves to show its form
_SHORTER = 30  # the factor on a step that has left the model's domain
_NOISE_SPACING = 1e-3  # errors, over which the cost's fourth difference is mere rounding
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / np.sqrt(70)  # of unit variance for noise


def probed(objective: Objective, x: Array) -> tuple[Objective, Array]:
    """Return the objective with its `Probe`, and the start with its amplitudes brought to size."""
    objective = _surveyed(objective, x)
    with objective.in_use():
        if not objective.survey.enabled:  # a call for many rows makes no survey
            parts = checked(objective, objective.parts, x, guessed(x, np.nan * x))
            objective = replace(objective, parts=parts)
        found, start = _probed(objective, x)
        # A component that mixes the rows, as by a sum without an axis, shows only once it is on.
        trusted = [part for part in objective.parts if part.broadcasts]
        again = checked(objective, trusted, found.probe.generic, np.abs(found.probe.generic) / 100)
        if not all(part.broadcasts for part in again):
            parts = tuple(replace(p, broadcasts=bool(p.measurement)) for p in objective.parts)
            found, start = _probed(replace(objective, parts=parts), x)
    return _with_noise(_surveyed(found, found.probe.generic)), start


def checked(
    objective: Objective, parts: Sequence[Part], x: Array, steps: Array
) -> tuple[Part, ...]:
    """Find out which parts take rows, on three near ``x`` in which all free parameters differ."""
    rows = np.transpose([nearby(objective, x, k * steps, turn=k) for k in (1, 2, 3)])
    return tuple(part if part.measurement else part.checked(rows[part.at]) for part in parts)


def _probed(objective: Objective, x: Array, is_first: bool = True) -> tuple[Objective, Array]:
    steps = step_sizes(objective, x, np.nan * x)
    near = x
    if np.isinf(steps).any():  # a parameter at 0 may have switched others off
        near = np.where(x == 0, nearby(objective, x, np.where(np.isinf(steps), 0.0, steps)), x)
        steps = step_sizes(objective, near, steps)
    scales = guessed(near, steps)
    reach = _reach(objective, near, scales)
    amounts = _joint_amounts(objective, near, steps, reach)
    for i, amount in amounts.items():
        growth = -1 if amount.off == np.inf and isinstance(amount, Exponential) else 1
        scales[i] = abs(amount.of(near[i] + growth * steps[i]) - amount.of(near[i]))
    objective = objective.with_probe(Probe(x, near, amounts, scales, reach, 0.0, np.isinf(steps)))

    coordinates = Amounts(objective)
    start = projected(coordinates.objective, coordinates.of(x)[:, None], tolerance=1.0)[:, 0]
    probe = generic_point(coordinates.objective, start, np.full(len(x), np.inf))
    if is_first and np.any(objective.free & np.isinf(steps) & ~probe.is_idle):
        # The model has changed its form, as when a break that only scaled it enters the data.
        return _probed(objective, coordinates.back(start), is_first=False)
    probe = probe._replace(generic=coordinates.back(probe.generic), amounts=amounts)
    return objective.with_probe(probe), coordinates.back(start)


def generic_point(objective: Objective, x: Array, steps: Array) -> Probe:
    """Return the probe of an objective in amounts, moved to near a point with these errors."""
    is_amplitude = objective.is_solved
    if np.isinf(steps[objective.free]).any() or np.any(np.abs(x) < steps, where=is_amplitude):
        steps = step_sizes(objective, x, objective.probe.scales)
        least = _SWITCHED_ON * np.where(np.isinf(steps), objective.probe.scales, steps)
        is_faint = is_amplitude & (np.abs(x) < least)
        if is_faint.any():
            x = np.where(is_faint, objective.clip(np.where(objective.upper > 0, least, -least)), x)
            steps = step_sizes(objective, x, steps)
    scales = np.where(np.isinf(steps) | ~objective.free, objective.probe.scales, steps)
    reach = _reach(objective, x, scales)
    for share in (1, 0.1, 1e-3, 0):
        generic = nearby(objective, x, share * scales)
        if objective.values(generic[:, None])[0] < np.inf:
            break
    return objective.probe._replace(
        generic=generic, scales=scales, reach=reach, is_idle=np.isinf(steps)
    )


def nearby(objective: Objective, x: Array, steps: Array, turn: int = 0) -> Array:
    """Return a point within the limits, an uneven share of each step away from 0."""
    golden = (np.sqrt(5) - 1) / 2
    shares = 0.3 + 0.4 * (golden * (np.arange(1, len(x) + 1) + turn * np.pi) % 1)
    return np.where(objective.free, x + shares * _inward(objective, x, steps), x)


def plain_step(objective: Objective, x: Array, reach: Array) -> Array:
    """Return steps that show each parameter's effect plainly, and can be taken three times."""
    return _inward(objective, x, 4 * _PLAIN_SHARE * np.maximum(np.abs(x), reach)) / 4


def form_of(view: Callable[[float], Array], value: float, step: float) -> Amount | None:
    """Return `amount_of`, with shorter steps if the model does not reach that far."""
    for _ in range(3):
        if np.isfinite(view(value + 2 * step)).all():
            return amount_of(view, value, step)
        step /= _SHORTER
    return None


def remembering(view: Callable[[Array], Array], x: Array, i: int) -> Callable[[float], Array]:
    """Return a view as a function of one parameter, which is asked for each value only once."""
    known: dict[float, Array] = {}

    def along(value: float) -> Array:
        if value not in known:
            known[value] = view(moved(x, i, value))
        return known[value]

    return along


def _surveyed(objective: Objective, x: Array) -> Objective:
    """Return the objective with the samples of its integrals, and a survey if it needs one."""
    with surveying(Survey(enabled=True, takes_samples=True)) as survey:
        objective.values(x[:, None])
    parts = [replace(p, broadcasts=False) if survey.found else p for p in objective.parts]
    return replace(
        objective, survey=Survey(survey.found, samples=survey.samples), parts=tuple(parts)
    )


def _inward(objective: Objective, x: Array, sizes: Array) -> Array:
    """Return steps away from 0, unless there is more room on the other side."""
    above, below = objective.upper - x, x - objective.lower
    is_upward = np.where(
        x >= 0, above >= np.minimum(sizes, below), below < np.minimum(sizes, above)
    )
    return np.where(is_upward, np.minimum(sizes, above), -np.minimum(sizes, below))


def _reach(objective: Objective, x: Array, scales: Array) -> Array:
    """Return the scales times the size of the prediction, in its errors."""
    squares = np.full(len(x), float(_SWITCHED_ON**2))
    for part in objective.parts:
        prediction = part.predict(x[part.at, None])
        _, weights = part.term.law.derivatives(part.data(0), prediction)
        squares[part.at] += np.nansum(np.square(weights[-1] * prediction[-1]))
    return np.asarray(scales * np.sqrt(squares))


def _joint_amounts(
    objective: Objective, x: Array, scales: Array, reach: Array
) -> dict[int, Amount]:
    """Return the amplitudes in whose amounts the prediction is linear, all at once."""
    measured = objective.measurements()
    steps = plain_step(objective, x, reach)
    forms = {}
    for i in objective.free_positions:
        parts = objective.parts_with([i])
        if i in measured or np.isinf(scales[i]) or any(part.term.law is NO_LAW for part in parts):
            continue
        view = _View(objective, i)
        along = remembering(view, x, i)
        form = form_of(along, x[i], steps[i])
        # The logarithm of a faint component shows its form only from where that can be seen.
        for side in (1, -1):
            seen = x[i] + side * scales[i]
            has_room = objective.allows(moved(x, i, seen + side * scales[i]))
            if form is None and scales[i] > abs(x[i]) / 2 and has_room:
                form = amount_of(along, seen, side * scales[i] / 4)
                steps[i] = side * 1.5 * scales[i]
        if form:
            forms[i] = form, view
    amounts: dict[int, Amount] = {}
    # Of two that multiply each other, such as a level and a depth, the larger component is taken.
    for i in sorted(forms, key=lambda i: (not forms[i][0].is_linear, -abs(x[i]) / scales[i])):
        form, view = forms[i]
        others = [k for k in amounts if any(k in part.at for part in view.parts)]
        far = moved(x, others, (x + steps)[others])
        if not others or _adds(view, x, far, i, x[i] + steps[i]):
            amounts[i] = form
    return amounts


def _adds(view: _View, x: Array, far: Array, i: int, value: float) -> bool:
    """Whether a parameter's step has the same effect at two points."""
    views = [view(point) for point in (x, moved(x, i, value), far, moved(far, i, value))]
    here, there = views[1] - views[0], views[3] - views[2]
    rounding = PROPORTIONAL**1.5 * np.abs(views[3]).max()
    return bool(np.abs(there - here).max() <= PROPORTIONAL * np.abs(here).max() + rounding)


class _View:
    """The predictions of the parts that have a parameter."""

    def __init__(self, objective: Objective, i: int) -> None:
        self.parts = objective.parts_with([i])

    def __call__(self, x: Array) -> Array:
        return np.concatenate([part.predict(x[part.at, None])[-1] for part in self.parts])


def _with_noise(objective: Objective) -> Objective:
    """Measure the rounding of the cost, from a fourth difference, as More and Wild do."""
    with objective.in_use():
        coordinates = Amounts(objective)
        probe = coordinates.objective.probe
        way = (
            nearby(coordinates.objective, probe.generic, _NOISE_SPACING * probe.scales)
            - probe.generic
        )
        rows = probe.generic[:, None] + way[:, None] * np.arange(5)
        values = coordinates.objective.values(coordinates.objective.clip(rows))
    noise = np.nan_to_num(abs((values - values[0]) @ _FOURTH_DIFFERENCE), posinf=0.0)
    return replace(objective, probe=objective.probe._replace(noise=float(noise)))
