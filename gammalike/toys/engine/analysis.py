"""The fit of each toy, which repeats that of the real data: its minimiser and its search.

A search costs many fits, so it is spared where it cannot matter. That is so if the expected data
leave no shape in doubt, or if a pilot sample of toys shows no second minimum.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gammalike.fitting.bank import MOST_NUMBERS, Bank
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.minima import Minima
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import Objective
from gammalike.fitting.regularity import DETECTION, in_doubt, irregular_shapes
from gammalike.fitting.search import Search
from gammalike.numerics.arrays import Array
from gammalike.toys.engine.experiment import Experiment

_PILOT_TOYS = 32
_PILOT_SINGLES = 4
_MARGIN = 0.1  # above a toy's lowest start, beyond the grid's roughness, within which others count
_MOST_TRIALS = 100_000


class Analysis:
    """Fits the toys of an experiment, with some shape parameters searched if that can matter.

    Attributes
    ----------
    searched : list of int
        Those for which it does.
    """

    def __init__(self, experiment: Experiment, bank: Bank, searchable: Iterable[int]) -> None:
        self.experiment = experiment
        self.bank = self._given_bank = bank
        self._searches: dict[bytes, Search] = {}
        with experiment.objective.in_use():
            self.searched = self._worth_searching(set(searchable))

    def __call__(
        self, toys: Objective, start: Array | None = None, searches: bool = True
    ) -> Minima:
        """Return the minimum of each toy, from the truth unless another start is given."""
        if start is None:
            start = np.repeat(self.experiment.truth[:, None], toys.rows, axis=1)
        with toys.in_use():
            own = minimize(toys, start)
            among = [j for j in self.searched if toys.free[j] or j in self.bank.listed]
            if not (searches and among):
                return own
            is_whole = np.array_equal(toys.free, self.experiment.objective.free)
            return self._search(toys, among)(toys, own, may_rise=is_whole)[0]

    def _search(self, toys: Objective, among: list[int]) -> Search:
        """Return the search for toys with these free parameters, whose templates are made once."""
        key = toys.free.tobytes()
        if key not in self._searches:
            experiment = self.experiment
            expected = replace(experiment.expected(), free=toys.free)
            self._searches[key] = Search(self.bank, among, _MARGIN, (expected, experiment.truth))
        return self._searches[key]

    def _worth_searching(self, searchable: set[int]) -> list[int]:
        experiment = self.experiment
        if not searchable:
            return []
        expected = experiment.expected()
        amounts = Amounts(expected)
        best = amounts.minima_of(minimize(expected, experiment.truth[:, None]))
        idle = expected.switched_off(experiment.truth) | set(np.flatnonzero(np.isinf(best.steps)))
        unsure = np.flatnonzero(in_doubt(amounts.objective, best))
        doubtful = searchable.intersection([*unsure, *idle])
        doubtful = {j for j in doubtful if j in self.bank.listed or self.bank.axis(j)}
        if experiment.has_events:  # nodes for a search take long to lay
            doubtful -= self._beyond_rivalry(doubtful - idle)
        self._resolve(doubtful)
        needed = (doubtful & idle) | self._with_rivals(doubtful - idle)
        if needed != doubtful:
            self._resolve(needed)
        return sorted(needed)

    def _beyond_rivalry(self, shapes: set[int]) -> set[int]:
        """Return the shapes whose other minima, in a toy of real events, are far too high."""
        if not shapes:
            return shapes
        (toy,) = self.experiment.singles(1, np.random.default_rng(0))
        own = minimize(toy, self.experiment.truth[:, None])
        amounts = Amounts(toy)
        best = amounts.minima_of(own)
        regular = shapes.difference(np.flatnonzero(irregular_shapes(amounts.objective, best)))
        found = Search(self.bank, regular, 2 * DETECTION)(toy, own)[1].minima
        is_close = found.value < own.value + 2 * DETECTION
        return {j for j in regular if not np.any(found.are_apart(own)[j] & is_close)}

    def _resolve(self, shapes: set[int]) -> None:
        """Lay the nodes of any events for a search, or refuse one that is too large."""
        experiment, bank = self.experiment, self._given_bank
        grids = [grid for group in bank.groups(shapes) for grid in bank.grids(group.shapes)]
        size = max(
            (np.prod([len(values) for values in grid.values()]) for grid in grids), default=0
        )
        if experiment.has_events:
            experiment.resolve({j: values for grid in grids for j, values in grid.items()})
            if size * experiment.bins > MOST_NUMBERS:
                experiment.use(None)
        if size > _MOST_TRIALS or size * experiment.bins > MOST_NUMBERS:
            raise ValueError(f"the search needs {size} trials; narrow a range, or fix a parameter")
        self.bank = experiment.bank_like(bank)

    def _with_rivals(self, shapes: set[int]) -> set[int]:
        """Return the shapes whose search finds a second minimum in any toy of a pilot sample."""
        experiment = self.experiment
        groups = self.bank.groups(shapes)
        rivalled: set[int] = set()
        if not groups:
            return rivalled
        size = _PILOT_TOYS if experiment.bins else _PILOT_SINGLES
        expected = experiment.expected(), experiment.truth
        for toys in experiment.samples(size, np.random.default_rng(0)):
            own = minimize(toys, np.repeat(experiment.truth[:, None], toys.rows, axis=1))
            for group in groups:
                search = Search(self.bank, group.shapes, expected=expected)
                rows, found, handicap = search(toys, own)[1]
                is_apart = found.are_apart(own.take(rows))[group.shapes].any(axis=0)
                may_win = (handicap == 0) | (found.value < own.value[rows])
                if np.any(is_apart & may_win):
                    rivalled |= shapes.intersection(group.shapes)
        return rivalled
