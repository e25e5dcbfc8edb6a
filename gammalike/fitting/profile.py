"""The profile likelihood by continuation: each minimum starts from the nearest that is known.

Every test, interval, limit, contour and toy rests on it. Its rows are either sets of data, each
with its own value, or several values for one set of data. The search runs only where a result
comes to rest, and any valley that it finds is followed from then on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gammalike.fitting.bank import Bank
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.edges import edge_error, edge_near, is_undefined, refuse_table_end
from gammalike.fitting.fit import refit, relocated
from gammalike.fitting.held import Held
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.minimize import minimize, roughly
from gammalike.fitting.objective import FitError, Objective
from gammalike.fitting.projection import projected
from gammalike.fitting.regularity import CLOSE
from gammalike.fitting.result import Fit
from gammalike.fitting.search import LOWER, searched
from gammalike.numerics.arrays import Array

T = TypeVar("T")

_MOST_RELOCATIONS = 4
_MOST_REFITS = 2  # from points of one profile that lead to a spike or a run-off, and so in vain
_MARGIN = 3  # above the lowest point, within which a search follows a valley to its end
_MOST_VALLEYS = 8
_CREEP = 0.015  # a gain along a flat valley that moves no end by 1 %, and would recur without end
_NEAR = 0.3  # errors, within which a point is a good start from either side
_FAR = 3  # errors, up to which the correlations at the best fit show the way
_SLACK = 0.5  # sigmas by which a start may lie above what the errors suggest


class _BetterMinimum(Exception):
    def __init__(self, fit: Fit) -> None:
        self.fit = fit


def from_lowest(fit: Fit, task: Callable[[Fit], T]) -> T:
    """Run a task on a fit, and start again from any better minimum that its profiles come upon."""
    for _ in range(_MOST_RELOCATIONS):
        try:
            with fit.objective.in_use():
                return task(fit)
        except _BetterMinimum as found:
            fit = relocated(found.fit)
    loose = loose_names(fit.objective)
    raise FitError(f"there are ever lower minima; fix {loose}, or give bounds with limits=")


def loose_names(objective: Objective) -> str:
    """Name the parameters without limits that are the likeliest to make trouble."""
    return objective.named(
        [j for j in objective.shapes if not objective.has_range[j]] or objective.free
    )


class Profile:
    """Minimises an objective with some quantities held, at values shaped (quantities, rows).

    Attributes
    ----------
    best : Minima
        The minimum of each set of data, with nothing held.
    bank : Bank or None
        What `lowest` searches.
    fit : Fit or None
        The fit that it belongs to. Use it within `from_lowest` then.
    """

    def __init__(
        self, objective: Objective, best: Minima, held: Held, bank: Bank | None = None
    ) -> None:
        self.objective = objective
        self.best = best
        self.held = held
        self.bank = bank
        self.fit: Fit | None = None
        self.has_rows = objective.has_rows or len(best.value) > 1
        self.at_best = held.of(best.x)
        self._known = best
        self._known_at = self.at_best
        self._valleys: list[Array] = []
        self._refits_left = _MOST_REFITS

    @classmethod
    def of(cls, fit: Fit, held: Held) -> Profile:
        """Return the profile of a fit, which is searched if that was."""
        profile = cls(fit.objective, Minima.of(fit.point), held, fit.bank if fit.search else None)
        profile.fit = fit
        return profile

    def on(self, objective: Objective, *starts: Array) -> Profile:
        """Return the profile of the same quantity for other data, fitted from some starts."""
        first, *others = (minimize(objective, x) for x in starts)
        for other in others:
            first = first.or_lower(other)
        profile = Profile(objective, first, self.held, self.bank)
        profile._valleys = list(self._valleys)
        return profile

    def rise(self, minima: Minima) -> Array:
        """Return by how much minima lie above the best."""
        return np.asarray(np.maximum(minima.value - self.best.value, 0.0))

    def at(self, values: Array) -> Minima:
        """Return the minima in the valleys known when first asked for. Rows of NaN are left out."""
        rows = np.flatnonzero(~np.isnan(values[0]))
        shape = len(self.best.x), values.shape[1]
        left_out = Minima(
            np.full(shape, np.nan),
            np.nan * values[0],
            np.full(shape, np.nan),
            np.zeros(shape[1], bool),
        )
        own = rows if self.has_rows else 0 * rows
        return left_out.replacing(rows, self._at(values[:, rows], own)) if rows.size else left_out

    def lowest(self, values: Array, bank: Bank | None = None) -> Minima:
        """Return the lowest minima at values for one set of data, with a search at each."""
        found = self.at(values)
        for row in range(values.shape[1]):
            if self.finds_lower(values[:, [row]], found.take([row]), bank):
                found = found.replacing([row], self.at(values[:, [row]]))
        return found

    def finds_lower(self, values: Array, known: Minima, bank: Bank | None = None) -> bool:
        """Whether a search at one value comes upon a lower valley, which is then followed too."""
        bank = bank or self.bank
        if bank is None or self.has_rows:
            return False
        objective = self.held.objective_at(self.objective, values)
        objective = objective.fixing(self._idle(known.x[:, 0]))
        among = objective.shapes
        if self.fit is not None and self.fit.search and self.rise(known)[0] < CLOSE:
            # The fit vouches for a shape only nearby, not once components have changed places.
            is_far = np.abs(known.x[:, 0] - self.fit.point.x) > CLOSE**0.5 * self.fit.errors
            among = [j for j in among if j in self.fit.branching or is_far[j]]
        if not among:
            return False
        own = known if self.held.positions else minimize(objective, known.x)
        found, _ = searched(bank, objective, own, among, _MARGIN)
        if not found.value[0] < own.value[0] - LOWER:
            return False
        self.follow(found.x[:, 0])
        lower = self.held.minimum(self.objective, found.x, values)
        if lower.value[0] < known.value[0]:
            self.remember(lower, values, np.zeros(1, int))
        return bool(lower.value[0] < known.value[0] - LOWER)

    def start_at(self, near: Minima, values: Array) -> None:
        """Minimise at some values from the minima of a like objective, which saves steps."""
        rows = np.flatnonzero(~np.isnan(values[0]))
        if rows.size:
            found = self.held.minimum(self.objective.take(rows), near.x[:, rows], values[:, rows])
            self.remember(found, values[:, rows], rows)

    def follow(self, x: Array) -> None:
        """Follow the valley of a point too, from now on. The oldest ones give way."""
        self._valleys = [*self._valleys, x][-_MOST_VALLEYS:]

    def refuse_unsound(self, minima: Minima) -> None:
        """Raise unless results may rest on these minima for one set of data."""
        for row in range(len(minima.value)):
            self._refuse_unsound(minima.point(row), bool(minima.converged[row]))

    def _refuse_unsound(self, point: Point, has_converged: bool) -> None:
        objective = self.held.objective_at(self.objective, self.held.of(point.x[:, None]))
        refuse_table_end(objective, point.x)
        if np.isinf(point.value):
            if is_undefined(objective, point.x):
                raise edge_error(objective, point.x, self.held.name)
        elif not has_converged:
            if (i := edge_near(objective, point)) is not None:
                raise edge_error(objective, point.x, objective.names[i])
            raise self.unsettled()

    def unsettled(self) -> FitError:
        """Return the error for a profile that cannot be followed."""
        loose = loose_names(self.objective.fixing(self.held.positions))
        return FitError(
            f"the profile of {self.held.name} does not settle, as other parameters run off or have "
            f"too many minima; fix {loose}, or give bounds with limits="
        )

    def _idle(self, x: Array) -> list[int]:
        """Return the shapes of the components that are held at 0."""
        off = [i for i in self.held.positions if x[i] == 0 and self.objective.roles[i].off == 0]
        return [j for i in off for j in self.objective.roles[i].shapes]

    def _at(self, values: Array, rows: Any) -> Minima:
        """Minimise at values for some of the sets of data, which may be repeated."""
        nearest = self._nearest(values, rows)
        is_known = np.all(self._known_at[:, nearest] == values, axis=0)
        if is_known.all():
            return self._known.take(nearest)
        objective = self.objective.take(rows)
        start = self._start(objective, rows, nearest, values)
        if self._valleys:
            others = (np.where(objective.free, x, start.T).T for x in self._valleys)
            starts = [self.held.start(x, values) for x in (self.best.x[:, rows], *others)]
            start = self._most_promising(objective, [start, *starts], values)
        found = self.held.minimum(objective, start, values)
        self.remember(found, values, rows)
        return found

    def _most_promising(self, objective: Objective, starts: list[Array], values: Array) -> Array:
        """Return for each row the lowest point that a few steps reach from any of its starts."""
        rows = np.arange(values.shape[1])
        copies = np.tile(rows, len(starts))
        held = self.held.objective_at(objective.take(copies), values[:, copies])
        found = roughly(held, np.hstack(starts))
        lowest = found.value.reshape(len(starts), -1).argmin(axis=0)
        return found.x[:, lowest * len(rows) + rows]

    def _nearest(self, values: Array, rows: Any) -> Any:
        """Return the known minima to start from. One farther out may have lost the valley."""
        if self.has_rows:
            return rows
        widths = self.held.widths[:, None]
        known, wanted = ((v - self.at_best) / widths for v in (self._known_at, values))
        distances = np.square(known[:, ::-1, None] - wanted[:, None]).sum(axis=0)
        is_inner = np.square(known[:, ::-1, None]).sum(axis=0) <= np.square(wanted).sum(axis=0)
        distances = np.where(is_inner | (distances < _NEAR**2), distances, np.inf)
        return known.shape[1] - 1 - distances.argmin(axis=0)  # of equal ones, the latest

    def _start(self, objective: Objective, rows: Any, nearest: Any, values: Array) -> Array:
        """Return the nearest minima, moved along the valley's direction if that is lower."""
        near, shift = self._known.x[:, nearest], values - self._known_at[:, nearest]
        plain = self.held.start(near, values)
        if not self.held.trend.any():
            return plain
        held = self.held.objective_at(objective, values)
        x = self.held.start(objective.clip(near + self.held.trend @ shift), values)
        if not held.free.any():
            return x
        value = held.values(x)
        best = self.best.value[rows]
        widths = (
            self.held.widths[:, rows] if self.held.widths.ndim > 1 else self.held.widths[:, None]
        )
        sigmas = np.sqrt(np.maximum(self._known.value[nearest] - best, 0.0)) + _SLACK
        distance = np.linalg.norm(shift / widths, axis=0)
        if not self.has_rows and distance.max() > _FAR:  # a valley is seldom straight for so long
            return self._most_promising(objective, [x, plain], values)
        if np.all(value < best + (sigmas + distance) ** 2):
            return x
        amounts = Amounts(held.take(np.tile(np.arange(len(value)), 2)))
        both = projected(amounts.objective, amounts.of(np.hstack([x, plain])), tolerance=0.1)
        along, still = np.split(amounts.objective.values(both), 2)
        return amounts.back(np.where(along < still, *np.split(both, 2, axis=1)))

    def remember(self, found: Minima, values: Array, rows: Any) -> None:
        """Keep the minima of some rows, as answers and as starts."""
        is_sound = np.isfinite(found.value)
        if self.has_rows:
            self._known = self._known.replacing(rows[is_sound], found.take(is_sound))
            self._known_at = self._known_at.copy()
            self._known_at[:, rows[is_sound]] = values[:, is_sound]
            return
        self._known = Minima.joined(self._known, found.take(is_sound))
        self._known_at = np.hstack([self._known_at, values[:, is_sound]])
        lowest = found.point(int(found.value.argmin()))
        if lowest.value < self.best.value[0] - 2 * LOWER:
            self._relocate(lowest)

    def _relocate(self, lower: Point) -> None:
        """Count from a point below the best one, if it leads to a regular minimum."""
        fit = self.fit
        if fit is None:
            self.best = self.best.or_lower(minimize(self.objective, lower.x[:, None]))
            self.at_best = self.held.of(self.best.x)
            return
        is_creep = not np.isfinite(fit.errors).all() and lower.value > fit.point.value - _CREEP
        if self._refits_left and not is_creep:
            self._refits_left -= 1
            better = refit(fit, fit.objective, lower.x, keeps_own=True)
            if better.point.value < fit.point.value - LOWER:
                raise _BetterMinimum(better)
