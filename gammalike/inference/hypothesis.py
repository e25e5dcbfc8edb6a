"""A null hypothesis within a fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from iminuit import Minuit

from gammalike.fitting.fit import as_fit
from gammalike.fitting.held import Parameters
from gammalike.fitting.minima import Point
from gammalike.fitting.profile import Profile, from_lowest
from gammalike.fitting.result import Fit
from gammalike.fitting.search import LOWER
from gammalike.fitting.steps import step_sizes
from gammalike.numerics.arrays import Array, moved

_SAME_COST = 0.01  # within which a nested fit is recognised as the full one with values held


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """Tested values, with their constrained minimum.

    Attributes
    ----------
    idle : list of int
        Free parameters that have no effect under the null.
    tested : list of int
        The others among those that the null holds.
    bounded : list of int
        Tested parameters that the null puts on a bound.
    notes : tuple of str
        The fit's caveats, and whether the null rests on another minimum than the user's.
    """

    fit: Fit
    null: dict[str, float]
    point: Point
    tested: list[int]
    idle: list[int]
    bounded: list[int]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, fit: Fit, null: Any) -> Hypothesis:
        """Fit the null, given as values by name. Call this within `from_lowest`."""
        objective = fit.objective
        values = objective.by_position(null, "null")
        if not values:
            raise ValueError("null must give the value of at least one parameter")
        objective.check_range(values, "null")
        for i, value in values.items():
            objective.free_index(objective.names[i])
            is_capped = fit.point.x[i] == objective.upper[i] and fit.point.x[i] not in (0, value)
            if is_capped and (objective.roles[i].amount or not objective.has_law):
                raise ValueError(
                    f"the best fit of {objective.names[i]} lies on its upper bound, "
                    f"{fit.point.x[i]:g}, which would decide the TS; widen that with limits="
                )
        point, notes = _null_fit(fit, values)
        removed = [i for i, value in values.items() if _is_as_good_as_off(fit, i, value)]
        shapes = {j for i in removed for j in objective.roles[i].shapes if objective.free[j]}
        idle = sorted({*_idle(fit, point, values), *shapes}.difference(removed))
        tested = [i for i in values if i not in idle] or list(values)
        ends = np.column_stack([objective.lower, objective.upper])
        bounded = [i for i in tested if values[i] in ends[i] or i in removed]
        named = {objective.names[i]: value for i, value in values.items()}
        return cls(fit, named, point, tested, idle, bounded, (*fit.caveats, *notes))

    @property
    def ts(self) -> float:
        """The test statistic."""
        return max(self.point.value - self.fit.point.value, 0.0)

    @property
    def removes_component(self) -> bool:
        """Whether the null just switches off what adds counts or was declared a signal."""
        i, *others = self.tested
        role = self.fit.objective.roles[i]
        return (
            not others and self.point.x[i] == role.off and (role.has_events or bool(role.declared))
        )

    def is_deficit_at(self, best: Array) -> Any:
        """Whether that component is below zero at a best fit, or at each of some rows."""
        return (self.removes_component and self._can_be_negative) & (best[self.tested[0]] < 0)

    @property
    def signed(self) -> bool:
        """Whether one signal is tested at 0 and may go below it."""
        return self._tests_signal and self._can_be_negative and not self.bounded

    @property
    def sides(self) -> int:
        """Whether the test is one- or two-sided."""
        return 1 if self.bounded or self._tests_signal else 2

    @property
    def _tests_signal(self) -> bool:
        i, objective = self.tested[0], self.fit.objective
        return self.removes_component and objective.roles[i].is_signal(objective.lower[i])

    @property
    def _can_be_negative(self) -> bool:
        """Whether a negative value means a deficit, which it does not for a signal's root."""
        return not self.fit.objective.roles[self.tested[0]].is_even


def null_values(fit: Fit, null: Any) -> Any:
    """Return a null as values by name, or None for a nested fit in which they cannot be seen."""
    if not isinstance(null, Fit | Minuit):
        fit.objective.by_position(null, "null")
        return null
    nested = as_fit(null)
    _refuse_unlike(fit, nested)
    return from_lowest(fit, lambda best: _locate(best, nested))


def _null_fit(fit: Fit, values: dict[int, float]) -> tuple[Point, tuple[str, ...]]:
    """Return the minimum under a null. It is always searched, since a trapped one overstates."""
    profile = Profile.of(fit, Parameters.in_fit(fit, list(values)))
    held = np.array([list(values.values())]).T
    nearest = profile.at(held)
    found = profile.lowest(held, fit.bank)
    profile.refuse_unsound(found)
    if fit.search or not found.value[0] < nearest.value[0] - LOWER:
        return found.point(), ()
    where = fit.objective.describe(found.x[:, 0])
    return found.point(), (f"the null fits best at another minimum, {where}, which is used",)


def _is_as_good_as_off(fit: Fit, i: int, value: float) -> bool:
    """Whether a logarithm or a lifetime, which cannot get to zero signal, leaves next to none."""
    objective = fit.objective
    role = objective.roles[i]
    if not np.isinf(role.off):
        return False
    # At one point, a signal may fit just as well as none by chance.
    points = np.transpose([fit.point.x, fit.generic.x])
    without = role.without(objective, i, objective.values, points)
    return bool(np.all(np.abs(objective.values(moved(points, i, value)) - without) < _SAME_COST))


def _idle(fit: Fit, point: Point, held: Any) -> list[int]:
    """Return the free parameters that have no effect at a constrained minimum."""
    objective = fit.objective
    is_unmeasured = moved(~np.isfinite(point.steps), list(held), True)
    unmeasured = objective.fixing(np.flatnonzero(~is_unmeasured))
    is_idle = unmeasured.free & np.isinf(step_sizes(unmeasured, point.x, fit.point.steps))
    by_role = objective.switched_off(point.x).intersection(objective.free_positions)
    return sorted({*np.flatnonzero(is_idle).tolist(), *by_role})


def _refuse_unlike(fit: Fit, nested: Fit) -> None:
    if nested.nfit >= fit.nfit:
        raise ValueError(
            "null must have fewer free parameters than fit; are the two swapped? Models that are "
            "not nested need gl.toys.compare"
        )
    full, part = (getattr(f.objective.cost, "ndata", None) for f in (fit, nested))
    if full != part and len(fit.objective.measurements()) == len(nested.objective.measurements()):
        raise ValueError(
            f"fit has {full} data points and null {part}; use the same data, and if they merge "
            "sparse OFF counts differently, give both the same number as min_off"
        )


def _locate(fit: Fit, nested: Fit) -> dict[str, float] | None:
    """Return the values at which the full model becomes the nested one, if they can be found."""
    objective, inner = fit.objective, nested.objective
    free = [fit.parameters[i] for i in np.flatnonzero(objective.free)]
    extra = [name for name in free if name not in inner.names]
    shared = [name for name in free if name in inner.names]
    held = {name: nested.values[name] for name in shared if not inner.free[inner.index(name)]}
    # A parameter that the nested model lacks is probably 0: any one of them, or all.
    choices = [held | dict.fromkeys(names, 0.0) for names in (*([n] for n in extra), extra)]
    for null in filter(None, choices):
        values = objective.by_position(null, "null")
        x = moved(fit.point.x, list(values), list(values.values()))
        if extra and np.isinf(objective(x)):
            continue
        profile = Profile.of(fit, Parameters.in_fit(fit, list(values)))
        point = profile.lowest(np.array([list(values.values())]).T, fit.bank).point()
        lost = {*values, *_idle(fit, point, values)}
        is_same = abs(point.value - nested.point.value) < _SAME_COST
        if is_same and len(lost) >= fit.nfit - nested.nfit:
            return null
    if not extra:
        raise ValueError(
            "null is not this fit with parameters fixed: the data or models differ. Models that "
            "are not nested need gl.toys.compare"
        )
    return None
