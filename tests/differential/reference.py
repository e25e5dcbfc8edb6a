"""A multi-start search that shares no code with the library, and never sees its answers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.differential.descent import Descent
from tests.differential.likelihood import STRETCH
from tests.differential.problem import show

# Random starts for a profile, which also starts from the known minima.
PROFILE_STARTS = 24
# Random points drawn for each start. Half of the starts are the best of them.
CANDIDATES = 6
# Starts in which one component of the best minimum is drawn anew.
COMPONENT_STARTS = 16
# How many of the lowest minima are kept as starts, and how many of the last points of a profile.
KNOWN_MINIMA = 10
RECENT_POINTS = 2
# Costs that differ by less than this belong to the same minimum.
SAME_COST = 0.005
# The number of steps in which a valley is followed from the best minimum to a held value.
VALLEY_STEPS = 8

WALKERS = 80
WALK_STEPS = 50


@dataclass(frozen=True)
class Point:
    cost: float
    values: dict

    def __str__(self):
        return f"cost {self.cost:.3f} at {show(self.values)}"


class Reference:
    """Minima of a problem's likelihood.

    `best` is the lowest regular minimum, or None if there is none. Such a minimum is a point at
    which a descent has converged, that the likelihood calls regular, and that lies inside the
    plausible ranges or on a limit of the problem. One that the edge of a plausible range holds is a
    run-off.
    """

    def __init__(self, problem):
        self.problem = problem
        self.likelihood = problem.likelihood()
        self.descent = Descent(self.likelihood)
        self.names = self.likelihood.names
        self.rng = np.random.default_rng(problem.number)
        self.bounds = {name: problem.bounds(name) for name in self.names}
        self.plausible = {name: self.plausible_range(name) for name in self.names}

        start = dict.fromkeys(problem.nuisances, 1) | problem.start | problem.fixed
        self.given = self.descent.to_x([self.row(problem.truth), self.row(start)])
        self.minima = self.recent = np.empty((0, len(self.names)))
        self.best = None
        self.add_minima(
            np.vstack([self.given, self.starts(self.plausible, self.likelihood.starts)])
        )
        for component in self.likelihood.components:
            self.add_minima(self.redrawn(component, self.known()[0]))

    def plausible_range(self, name):
        low, high = self.bounds[name]
        if not self.problem.is_unlimited(name):
            return low, high
        return tuple(np.clip(self.likelihood.plausible.get(name, (low, high)), low, high))

    def stretched(self):
        ranges = {}
        for name, (low, high) in self.plausible.items():
            wider = (low / STRETCH if low > 0 else low * STRETCH, high * STRETCH)
            ranges[name] = tuple(np.clip(wider, *self.bounds[name]))
        return ranges

    def row(self, values):
        return np.array([values[name] for name in self.names], float)

    def at(self, values):
        return Point(float(self.likelihood(self.row(values)[None])[0]), values)

    def point(self, x):
        return self.at(dict(zip(self.names, self.descent.to_points(x)[0].tolist(), strict=True)))

    def is_spike(self, values):
        return bool(self.likelihood.is_spike(self.row(values)[None])[0])

    def has_regular_truth(self):
        return bool(self.likelihood.is_regular(self.row(self.problem.truth)[None])[0])

    def is_regular(self, x, held=()):
        """Which rows are regular, and clear of the plausible edges of the parameters not held."""
        lower, upper = self.descent.box(self.plausible)
        least, most = self.descent.box(self.bounds)
        is_on_edge = ((x <= lower) & (lower > least)) | ((x >= upper) & (upper < most))
        runs_off = is_on_edge[:, ~np.isin(self.names, held)].any(axis=1)
        return ~runs_off & self.likelihood.is_regular(self.descent.to_points(x))

    def is_no_pole(self, x):
        if not self.likelihood.has_poles:
            return np.ones(len(x), bool)
        return ~self.likelihood.is_spike(self.descent.to_points(x))

    # Starts

    @np.errstate(all="ignore")
    def draw(self, ranges, count):
        points = self.likelihood.draw(self.rng, ranges, count)
        return self.descent.to_x(points).clip(*self.descent.box(ranges))

    def starts(self, ranges, count):
        return self.chosen(self.draw(ranges, count * CANDIDATES), count)

    def chosen(self, candidates, count):
        """So many starts: half of them blind, and half the lowest of the other candidates."""
        blind, others = np.split(candidates, [count // 2])
        return np.vstack([blind, others[np.argsort(self.descent.costs(others))[: count // 2]]])

    def redrawn(self, component, x):
        drawn = self.draw(self.plausible, 2 * COMPONENT_STARTS * CANDIDATES)
        rows = np.where(np.isin(self.names, component), drawn, x)
        return self.chosen(rows, COMPONENT_STARTS)

    def known(self):
        """The points to start from in every search, the best minimum first."""
        return np.vstack([self.minima, self.recent, self.given[:1]])

    # Regular minima

    def regular_ends(self, starts, ranges):
        """The regular minima within these ranges that the starts lead to, the lowest first."""
        held = [name for name, (low, high) in ranges.items() if low == high]
        is_regular = partial(self.is_regular, held=held)
        ends, has_converged = self.descent.descend(starts, *self.descent.box(ranges), is_regular)
        return ends[has_converged & is_regular(ends)]

    def distinct(self, x):
        costs = self.descent.costs(x)
        order = np.argsort(costs)
        return x[order[np.diff(costs[order], prepend=-np.inf) > SAME_COST]]

    def add_minima(self, starts):
        """Keep the minima that these starts lead to. A new best must also outlast a simplex."""
        ends = self.regular_ends(starts, self.plausible)
        if not len(ends):
            return
        ends = self.distinct(ends)
        while len(ends) and self.is_new_best(self.point(ends[0])):
            polished = self.descent.polish(ends[0], *self.descent.box(self.plausible))
            confirmed = self.regular_ends(polished[None], self.plausible)
            ends = np.vstack([confirmed, ends[1:]])
            if len(confirmed):
                self.best = self.point(confirmed[0])
        if len(ends):
            self.minima = self.distinct(np.vstack([self.minima, ends]))[:KNOWN_MINIMA]

    def is_new_best(self, point):
        return self.best is None or point.cost < self.best.cost - SAME_COST

    def minimum(self, ranges, count=PROFILE_STARTS):
        """The lowest regular minimum with these parameters in these ranges, or None."""
        ranges = self.plausible | ranges
        ends = self.regular_ends(np.vstack([self.known(), self.starts(ranges, count)]), ranges)
        if not len(ends):
            return None
        self.recent = np.vstack([ends[:1], self.recent])[:RECENT_POINTS]
        found = self.point(ends[0])
        if self.is_new_best(found):
            self.add_minima(ends[:1])
        return found

    def no_signal(self):
        absent = {name: (0, 0) for name in self.likelihood.signals if name in self.names}
        return self.point(self.lowest_end(self.given, self.plausible | absent))

    # Points of any kind, which can speak for the library but never against it

    def lowest_end(self, starts, ranges):
        ends, _ = self.descent.descend(starts, *self.descent.box(ranges), self.is_no_pole)
        return ends[np.argmax(self.is_no_pole(ends))]

    def lowest_point(self, ranges, enough):
        """The lowest point with these parameters in these ranges, and the others within bounds.

        Ever slower searches are tried until one finds a cost of `enough` or less.
        """
        bounds = self.bounds | ranges
        count = 2 * self.likelihood.starts
        searches = (
            self.known,
            lambda: self.along_valley(bounds),
            *(lambda own=own: self.redrawn(own, x) for own in self.likelihood.components),
            lambda: self.starts(self.plausible | ranges, count),
            lambda: self.starts(self.stretched() | ranges, count),
        )
        x = self.known()[0]
        for starts in searches:
            x = self.lowest_end(np.vstack([x, starts()]), bounds)
            if self.point(x).cost <= enough:
                return self.point(x)
        polished = self.descent.polish(x, *self.descent.box(bounds))
        return self.point(polished if self.is_no_pole(polished[None])[0] else x)

    def along_valley(self, ranges):
        """The point reached by moving the best minimum into these ranges in small steps."""
        x = first = self.known()[0]
        last = first.clip(*self.descent.box(ranges))
        is_moved = last != first
        lower, upper = self.descent.box(self.bounds)
        for held in np.linspace(first, last, VALLEY_STEPS + 1)[1:]:
            box = np.where(is_moved, held, lower), np.where(is_moved, held, upper)
            x = self.descent.descend(x[None], *box, self.is_no_pole)[0][0]
        return x

    def allowed_points(self, ceiling):
        """Regular points below a cost, spread out by a random walk from the regular minima."""
        if not len(self.minima):
            return []
        costs = self.descent.costs
        lower, upper = self.descent.box(self.plausible)
        known = self.minima[costs(self.minima) < ceiling]
        if not len(known):
            return []
        walkers = self.rng.choice(known, WALKERS)
        for _ in range(WALK_STEPS):
            # Differences between walkers follow the region's shape. Noise separates them, and has
            # many sizes so that some of it fits into the narrowest valley.
            difference = self.rng.permutation(walkers) - self.rng.permutation(walkers)
            sizes = 10 ** self.rng.uniform(-6, -2, (WALKERS, 1))
            noise = sizes * self.descent.scales * self.rng.normal(size=walkers.shape)
            trials = walkers + self.rng.random((WALKERS, 1)) * difference + noise
            trials = trials.clip(lower, upper)
            accepted = costs(trials) < ceiling
            walkers[accepted] = trials[accepted]
        return [self.point(x) for x in np.vstack([known, walkers[self.is_regular(walkers)]])]
