"""The search for the lowest regular minimum: a multistart from the dips of a template bank.

Each component in turn is scanned over its grid with the others in place, and the local minimiser
starts from the best dips. Two components also try each other's values, which neither can do alone.
The data, the points of a profile and toys are all searched by this one class.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from gammalike.fitting.bank import Bank, Grid, Group
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.minima import Minima
from gammalike.fitting.minimize import FIRST_ROUNDS, descended, finished, unmoved
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import projected
from gammalike.fitting.regularity import DETECTION, are_determined, handicaps, in_doubt
from gammalike.fitting.scan import FilteredScan, Scan, ranks
from gammalike.fitting.steps import step_sizes
from gammalike.numerics.arrays import Array, Mask, moved

LOWER = 1e-3
"""By how much a minimum must be lower than another to count as such."""

_LATER_ROUNDS = 40  # of the descents that may still matter after the first
_CLOSE = 0.5  # a descent that has stalled so little above the best may yet win
_TIE = 1e-4  # within which the minimum nearer to the user's start wins
_SAME_CELL = 0.3  # of a grid's step, within which a descent has only come back to the best
_MOST_SWEEPS = 3


class Found(NamedTuple):
    """Minima with the row of data that each belongs to, and its handicap."""

    rows: Any
    minima: Minima
    handicap: Array

    def joined(self, more: Found) -> Found:
        """Return these and more."""
        minima = Minima.joined(self.minima, more.minima)
        return Found(np.r_[self.rows, more.rows], minima, np.r_[self.handicap, more.handicap])


class Search:
    """Searches the groups of a bank that have any of some shape parameters.

    Parameters
    ----------
    margin : float
        Minima up to so far above the lowest are followed to their end.
    expected : (Objective, array), optional
        For rows of toys, the data that they scatter about and the true values. All toys share the
        templates that are made there.
    """

    def __init__(
        self,
        bank: Bank,
        among: Iterable[int],
        margin: float = DETECTION,
        expected: tuple[Objective, Array] | None = None,
    ) -> None:
        self.bank = bank
        self._groups = bank.groups(among)
        self._margin = margin
        self._expected = expected
        self._scans: dict[tuple[tuple[int, ...], ...], Scan] = {}

    def __call__(
        self, objective: Objective, own: Minima, may_rise: bool = False
    ) -> tuple[Minima, Found]:
        """Return each row's best minimum, given its ``own`` one, and all that were found.

        Unless it ``may_rise``, that is never a higher one, even if the own one is irregular.
        """
        # The scales at a minimum that has run off would hide the components everywhere else.
        objective = objective.with_probe(objective.probe._replace(scales=self.bank.probe.scales))
        amounts = Amounts(objective)
        first = amounts.minima_of(own)
        run = _Run(self.bank, amounts.objective, first, self._groups, may_rise)
        planned = objective.planned(self.bank.plan)
        rough = run.objective if planned is objective else Amounts(planned).objective
        grids = [
            (group, grid)
            for group in self._groups
            for grid in self._grids(rough, self._with_shared(rough, group))
        ]
        if any(group.is_part_of(other) for group, other in permutations(self._groups, 2)):
            run.add(*self._pursued(rough, run.best))
        for _ in range(_MOST_SWEEPS):
            before = run.best.value
            for k, (group, grid) in enumerate(grids):
                run.add(*self._scanned(rough, run, group, grid))
                # Only a regular minimum settles the first grid.
                before = np.where((k == 0) & (run.handicap == 0), run.best.value, before)
            run.add(*self._exchanged(run.objective, run.best))
            if len(grids) < 2 or np.mean(run.best.value < before - _CLOSE) < 0.5:
                break
        found = run.found._replace(minima=amounts.minima_back(run.found.minima))
        is_own = np.all(run.best.x == first.x, axis=0)  # the way through amounts would round it
        return amounts.minima_back(run.best).replacing(is_own, own.take(is_own)), found

    def chosen(self, objective: Objective, own: Minima, other: Minima) -> tuple[Minima, Found]:
        """Return each row's own minimum, unless the other is lower and wins; with no search."""
        amounts = Amounts(objective)
        run = _Run(self.bank, amounts.objective, amounts.minima_of(own), self._groups, False)
        run.add(np.flatnonzero(other.converged), amounts.minima_of(other).take(other.converged))
        found = run.found._replace(minima=amounts.minima_back(run.found.minima))
        return amounts.minima_back(run.best), found

    def _grids(self, objective: Objective, shapes: list[int]) -> list[Grid]:
        return self.bank.grids([j for j in shapes if objective.free[j] or j in self.bank.listed])

    def _with_shared(self, objective: Objective, group: Group) -> list[int]:
        """Return a group's shapes, and those that it shares with other components."""
        if not objective.free[group.shapes].any():
            return group.shapes
        shared = [j for other in self._groups if group.is_part_of(other) for j in other.shapes]
        return group.shapes + shared

    def _scanned(
        self, objective: Objective, run: _Run, group: Group, grid: Grid
    ) -> tuple[Any, Minima]:
        """Return where the dips of a grid lead in the parts that have its parameters."""
        best = run.best
        local = _about(objective, list(grid))
        x = self._base(best, group, objective.free)
        scan = self._scan(local, x[:, 0], group, grid)
        at_best = local.values(best.x)
        has_place: Any = np.isfinite(best.steps[list(grid)]).all(axis=0)

        def is_new(rows: Any, found: Minima, cells: float) -> Mask:
            is_best = has_place[rows] & scan.are_same(found.x, best.x[:, rows], cells)
            return np.asarray(~is_best | (found.value < at_best[rows] - _TIE))

        rows, starts = scan.starts(local, x, self._margin)
        # In several dimensions, a neighbouring grid point may well lie in another valley.
        is_kept = is_new(rows, starts, cells=1) | (len(grid) > 1)
        rows = rows[is_kept]
        found = descended(local.take(rows), starts.x[:, is_kept], rounds=FIRST_ROUNDS)
        of_other_parts = np.where(np.isfinite(at_best), best.value - at_best, 0.0)
        is_kept = run.may_matter(rows, found, found.value + of_other_parts[rows], self._margin)
        is_kept &= is_new(rows, found, _SAME_CELL) & scan.are_lowest_in_cell(rows, found)
        is_whole = objective is run.objective and len(local.parts) == len(objective.parts)
        return rows[is_kept], found._replace(converged=found.converged & is_whole).take(is_kept)

    def _pursued(self, objective: Objective, best: Minima) -> tuple[Any, Minima]:
        """Return where matching pursuit leads: from the user's start, each component's best dip.

        A descent would first spoil what components share, such as the width of several lines.
        """
        origin = np.where(objective.free, self.bank.origin, best.x.T).T
        x = projected(objective, origin, tolerance=0.1)
        groups = sorted(self._groups, key=lambda group: len(group.owners))
        grids = [(g, grid) for g in groups for grid in self._grids(objective, g.shapes)]
        for group, grid in grids:
            local = _about(objective, list(grid))
            rows, starts = self._scan(local, x[:, 0], group, grid).starts(local, x, 0.0)
            is_lowest = ranks(rows, starts.value) == 0
            x[:, rows[is_lowest]] = starts.x[:, is_lowest]
            x = projected(objective, x, tolerance=0.1)
        return np.arange(x.shape[1]), unmoved(objective, x)

    def _base(self, best: Minima, group: Group, free: Any) -> Array:
        """Return the best rows, with a component that has lost its shape back at the start."""
        shapes = [j for j in group.shapes if free[j]]
        is_lost = np.isinf(best.steps[shapes]).any(axis=0) | ~best.converged
        for j in shapes:
            if axis := self.bank.axis(j):
                is_lost |= axis.leaves_out(best.x[j])
        restarted = moved(best.x, shapes, self.bank.origin[shapes, None])
        restarted[[i for i in group.owners if free[i]]] = 0.0
        return np.where(is_lost, restarted, best.x)

    def _scan(self, local: Objective, x: Array, group: Group, grid: Grid) -> Scan:
        if any(part.differs for part in local.parts):
            return Scan(grid)
        owners = [i for i in group.owners if local.free[i]]
        if self._expected is None or not local.has_rows:
            return _filtered(local, x, grid, owners)
        key = tuple(grid), tuple(owners)
        if key not in self._scans:
            expected, truth = self._expected
            amounts = Amounts(expected)
            reference = _about(amounts.objective, list(grid))
            x = self._base(_as_minimum(reference, amounts.of(truth)), group, local.free)
            self._scans[key] = _filtered(reference, x[:, 0], grid, owners)
        return self._scans[key]

    def _exchanged(self, objective: Objective, best: Minima) -> tuple[Any, Minima]:
        """Return the rows that are lower with the values of two components' shapes exchanged."""
        shapes = objective.shapes if objective.is_solved.sum() > 1 else []
        pairs = [pair for pair in combinations(shapes, 2) if self._may_exchange(*pair)]
        rows = np.tile(np.arange(len(best.value)), len(pairs))
        x = np.hstack(
            [best.x[:, :0], *(moved(best.x, list(p), best.x[list(p[::-1])]) for p in pairs)]
        )
        is_allowed = np.all(objective.clip(x) == x, axis=0)
        rows, x = rows[is_allowed], x[:, is_allowed]
        each = objective.take(rows)
        found = unmoved(each, projected(each, x, tolerance=0.1) if rows.size else x)
        is_lower = found.value < best.value[rows] - LOWER
        return rows[is_lower], found.take(is_lower)

    def _may_exchange(self, j: int, k: int) -> bool:
        if not any(k in part.at for part in self.bank.objective.parts_with([j])):
            return False
        first, second = self.bank.owners[j], self.bank.owners[k]
        return bool(first and second and set(first).isdisjoint(second))


class _Run:
    """The minima that one search has found so far, and the best of them for each row."""

    def __init__(
        self, bank: Bank, objective: Objective, own: Minima, groups: list[Group], may_rise: bool
    ) -> None:
        self._bank = bank
        self.objective = objective
        self._shapes = [j for group in groups for j in group.shapes if objective.free[j]]
        self._ceiling = None if may_rise else own.value
        self.best = own = self._mirrored(np.arange(len(own.value)), own) if may_rise else own
        self.handicap = handicaps(bank, objective, own, self._shapes)
        self.found = Found(np.arange(len(own.value)), own, self.handicap)

    def may_matter(self, rows: Any, found: Minima, values: Array, margin: float) -> Mask:
        """Return which points, with these whole costs, come within a margin of their row's lowest.

        A point that may yet be passed over has its handicap for a margin, if that is wider.
        """
        highest = self.best.value + np.where(self.handicap > 0, np.inf, margin)
        np.minimum.at(highest, rows, values + np.maximum(self._handicaps(found), margin))
        return np.asarray(values < highest[rows])

    def _handicaps(self, minima: Minima) -> Array:
        return handicaps(self._bank, self.objective, minima, self._shapes)

    def _followed(self, rows: Any, starts: Minima) -> Minima:
        """Descend from the regular starts, and from each row's lowest other one.

        Only a regular one that may win is worth the slower means.
        """
        is_irregular = self._handicaps(starts) > 0
        is_lowest = ranks(rows, np.where(is_irregular, starts.value, np.inf)) == 0
        going = np.flatnonzero(~starts.converged & (~is_irregular | is_lowest))
        if not going.size:
            return starts
        rows, x = rows[going], starts.x[:, going]
        objective = self.objective.take(rows)
        ends = descended(objective, x, rounds=_LATER_ROUNDS)
        may_win = (ends.value < self.best.value[rows] + _CLOSE) | (not objective.has_law)
        slow = np.flatnonzero(~ends.converged & may_win & (self._handicaps(ends) == 0))
        ends = ends.replacing(slow, finished(objective.take(slow), x[:, slow], ends.take(slow)))
        return starts.replacing(going, ends)

    def _mirrored(self, rows: Any, found: Minima) -> Minima:
        """Return the minima with a positive width, or other even shape, if that is as low."""
        for j in self._shapes:
            axis = self._bank.axis(j)
            negative = np.flatnonzero(found.x[j] < 0)
            if axis and axis.is_even and negative.size:
                objective = self.objective.take(rows[negative])
                x = moved(found.x[:, negative], j, -found.x[j, negative])
                x = projected(objective, x, tolerance=_TIE)
                is_equal = objective.values(x) < found.value[negative] + _TIE
                found = found._replace(x=moved(found.x, (..., negative[is_equal]), x[:, is_equal]))
        return found

    def add(self, rows: Any, starts: Minima) -> None:
        """Follow starts to their minima, and choose the best again."""
        if not rows.size:
            return
        found = self._mirrored(rows, self._followed(rows, starts))
        handicap = self._handicaps(found)
        # A higher point that is no minimum still shows what else the data allow.
        is_higher = found.value > self.best.value[rows]
        is_kept = np.isfinite(found.value) & (found.converged | is_higher)
        self.found = self.found.joined(Found(rows[is_kept], found.take(is_kept), handicap[is_kept]))
        chosen = self._choice()
        self.best, self.handicap = self.found.minima.take(chosen), self.found.handicap[chosen]

    def _choice(self) -> Any:
        """Return each row's lowest minimum that no regular one beats, given its handicap."""
        rows, minima, _ = self.found
        is_own = np.arange(len(rows)) < len(self.best.value)
        is_eligible = minima.converged.copy()
        if self._ceiling is not None:
            is_eligible &= minima.value < self._ceiling[rows]
        values = np.where(is_own | is_eligible, minima.value, np.inf)
        values = np.where(self._are_beaten(values), np.inf, values)
        chosen = np.flatnonzero(ranks(rows, values + self._tie_breaks(is_own)) == 0)
        return chosen[np.argsort(rows[chosen])]

    def _are_beaten(self, values: Array) -> Mask:
        """Return which minima have a regular one in their row, within their handicap."""
        rows, minima, handicap = self.found
        is_sound = handicap == 0
        rivals = np.flatnonzero(is_sound & np.isin(rows, rows[~is_sound]) & np.isfinite(values))
        if not rivals.size:
            return np.zeros(len(rows), bool)
        each = self.objective.take(rows[rivals])
        has_shape = are_determined(self._bank, each, minima.take(rivals), self._shapes)

        def lowest(among: Any) -> Array:
            found = np.full(len(self.best.value), np.inf)
            np.minimum.at(found, rows[among], values[among])
            return np.asarray(found[rows])

        # One whose shape is not determined beats only what is no minimum.
        to_beat = np.where(np.isinf(handicap), lowest(rivals), lowest(rivals[has_shape]))
        return np.asarray(~is_sound & (to_beat < values + handicap))

    def _tie_breaks(self, is_own: Mask) -> Array:
        """Return slight costs that favour a row's own minimum, and then those near the start."""
        probe = self._bank.objective.probe
        offsets = (self.found.minima.x.T - probe.generic) / probe.reach
        distance = np.abs(offsets[:, self._shapes]).sum(axis=1)
        return (_TIE + 3 * probe.noise) * np.where(is_own, -1.0, distance / (1 + distance))


def _filtered(objective: Objective, x: Array, grid: Grid, owners: list[int]) -> Scan:
    """Return the scan whose templates are made about a point."""
    x = objective.clip(x)[:, None]
    if not x[owners].any():  # these may be all of the model, as for a spectrum or a wave
        x = projected(objective, x, tolerance=0.1)
    return FilteredScan(objective, x[:, 0], grid, owners)


def _as_minimum(expected: Objective, truth: Array) -> Minima:
    """Return the truth with its errors, which are infinite for the shapes that it hides."""
    steps = step_sizes(expected, truth, expected.probe.scales)
    return Minima(truth[:, None], np.zeros(1), steps[:, None], np.ones(1, bool))


def _about(objective: Objective, shapes: list[int]) -> Objective:
    """Return the parts that have some parameters, with only their very own parameters free."""
    own = objective.parts_with(shapes)
    apart = [part for part in objective.parts if part not in own and len(part.at) > 1]
    is_local = np.zeros(len(objective.free), bool)
    is_local[[i for part in own for i in part.at]] = True
    is_local[[i for part in apart for i in part.at if i not in shapes]] = False
    parts = objective.parts_with([*shapes, *np.flatnonzero(is_local & objective.free)])
    return objective.on_parts(parts).fixing(np.flatnonzero(~is_local))


def searched(
    bank: Bank,
    objective: Objective,
    own: Minima,
    among: Iterable[int],
    margin: float = DETECTION,
    may_rise: bool = False,
) -> tuple[Minima, Found]:
    """Search one row of data in the shapes that are in doubt, at its own or at a later minimum."""
    best, found = own, Found(np.zeros(1, int), own, np.zeros(1))
    among = set(among)
    done: set[int] = set()
    while not (shapes := among.intersection(_doubtful(objective, best))) <= done:
        before = best
        best, more = Search(bank, shapes, margin)(objective, best, may_rise)
        found = found.joined(more) if done else more
        done |= shapes
        if best.value[0] == before.value[0]:
            break
    return best, found


def _doubtful(objective: Objective, own: Minima) -> list[int]:
    if not (own.converged[0] and np.isfinite(own.value[0])):
        return objective.shapes
    amounts = Amounts(objective)
    return np.flatnonzero(in_doubt(amounts.objective, amounts.minima_of(own))).tolist()
