"""Verdicts on the library's answers to one problem.

An answer is too narrow only if the reference shows a regular point that it left out. It is too wide
only if a thorough search, which may leave the plausible ranges, finds no allowed point at its end.

The library's minimum enters in one way. If the reference likelihood is lower there than at the
reference's best, a rise may count from either, or from between them.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from tests.differential.calls import RIGHT, WRONG, attempt_all
from tests.differential.polygon import CHORD_SLACK, CORNER_SLACK, is_outside
from tests.differential.problem import show
from tests.differential.reference import Reference

# The rise of -2 ln L at each call's default level.
INTERVAL_RISE = 1.0
LIMIT_RISE = chi2.ppf(0.9, 1)
CONTOUR_RISE = chi2.ppf(chi2.cdf(1, 1), 2)

# An error of this much in the cost moves the end of a 1 sigma interval by 1.5 %.
TOLERANCE = 0.03
# A large TS inherits the relative error of the library's integration.
RELATIVE_TOLERANCE = 1e-5
# Relative distance from a bound that is put down to rounding.
ROUNDING = 1e-9
# An amplitude that can be this factor from its best value may be reported to reach 0 or infinity.
FAR_FACTOR = 1000
# A spike must be this much lower than every regular minimum to be the right answer.
SPIKE_MARGIN = 25

# So many points of a contour are checked against the profile.
CONTOUR_SAMPLE = 6
# Allowed points are also sought this share of the polygon's extent beyond each of its four sides.
CONTOUR_MARGIN = 0.1


class Fault(NamedTuple):
    """What is wrong, and by how much in the cost. That is infinite if it cannot be measured."""

    reason: str
    size: float = np.inf


@dataclass(frozen=True)
class Verdict:
    number: int
    kind: str
    call: str
    outcome: str
    reason: str
    size: float
    seconds: float
    source_ts: float

    def __str__(self):
        outcome = f"{self.outcome} by {self.size:.3g}" if self.outcome == WRONG else self.outcome
        head = f"problem {self.number} ({self.kind}) {self.call}: {outcome}"
        return f"{head} ({self.seconds:.1f} s, source TS {self.source_ts:.0f}) {self.reason}"


def judge(problem, guard=nullcontext):
    """A verdict for each call of the problem. Each call of the library runs within `guard()`."""
    return verdicts_on(problem, attempt_all(problem, guard))


def verdicts_on(problem, attempts):
    reference = Reference(problem)
    faults = faults_of(reference, attempts)
    best = reference.best or reference.lowest_point({}, enough=np.inf)
    source_ts = reference.no_signal().cost - best.cost
    verdicts = []
    for call, tried in attempts.items():
        fault = faults.get(call)
        outcome = tried.outcome or (WRONG if fault else RIGHT)
        reason, size = fault or Fault(tried.reason, np.inf if outcome == WRONG else 0.0)
        verdicts.append(
            Verdict(
                problem.number, problem.kind, call, outcome, reason, size, tried.seconds, source_ts
            )
        )
    return verdicts


def faults_of(reference, attempts):
    if attempts["fit"].result is None:
        return {}
    checks = Checks(reference, reference.at(attempts["fit"].result.values))
    # The fit comes last, as the other checks may come upon a lower minimum.
    return {
        call: getattr(checks, call)(tried.result)
        for call, tried in reversed(attempts.items())
        if tried.outcome is None
    }


class Checks:
    """A check for each call, which returns a Fault or None. `answer` is the library's minimum."""

    def __init__(self, reference, answer):
        self.reference = reference
        self.problem = reference.problem
        self.answer = answer

    @property
    def best(self):
        """The highest point from which a rise may count."""
        return self.reference.best or self.answer

    @property
    def floor(self):
        """The lowest cost from which a rise may count."""
        return min(self.best.cost, self.answer.cost)

    def fit(self, minimum):
        for name, value in minimum.values.items():
            if fault := self.bounds_fault(name, value):
                return fault
        fval = minimum.fval
        if not (error := abs(self.answer.cost - fval)) <= TOLERANCE:
            return Fault(f"fval is {fval:.3f}, but the reference has {self.answer}", error)
        gain = self.best.cost - self.answer.cost
        if gain < -TOLERANCE:
            return Fault(f"stopped with {self.answer}; the reference has {self.best}", -gain)
        if TOLERANCE < gain < SPIKE_MARGIN and self.is_false_spike(minimum.values):
            return Fault(f"took a spike with {self.answer} for the regular {self.best}", gain)
        # A strong source must be found also if it is too narrow to be a regular minimum.
        truth = self.reference.at(self.problem.truth)
        if (excess := self.answer.cost - truth.cost) > SPIKE_MARGIN:
            return Fault(f"stopped with {self.answer}; the truth has {truth}", excess)
        return None

    def is_false_spike(self, values):
        """Where the true source is all but a spike itself, it is no fault to find one."""
        return self.reference.is_spike(values) and self.reference.has_regular_truth()

    def wilks(self, ts):
        if not np.isfinite(ts):
            return Fault(f"TS is {ts}")
        held = {name: (value, value) for name, value in self.problem.null.items()}
        tolerance = TOLERANCE + RELATIVE_TOLERANCE * abs(ts)
        null = self.reference.minimum(held, self.reference.likelihood.starts // 2)
        if null and (excess := ts - (null.cost - self.floor)) > tolerance:
            return Fault(f"TS is {ts:.3f}; the null has {null}, the best {self.best}", excess)
        enough = self.best.cost + ts + tolerance
        if not null or null.cost > enough:
            null = self.reference.lowest_point(held, enough)
        if null.cost > enough:
            lack = null.cost - self.best.cost - ts
            return Fault(f"TS is {ts:.3f}; the null has {null}, the best {self.best}", lack)
        return None

    def interval(self, region):
        name = self.problem.interval_of
        lower, upper = region.edge
        if not lower <= upper:
            return Fault(f"the interval of {name} runs from {lower} to {upper}")
        faults = [self.edge_fault({name: end}, INTERVAL_RISE) for end in region.edge]
        if not region.has_other_pieces:
            faults.append(self.beyond_fault(name, lower, -1, INTERVAL_RISE))
            faults.append(self.beyond_fault(name, upper, 1, INTERVAL_RISE))
        return largest(faults)

    def upper_limit(self, end):
        name = self.problem.limit_of
        if np.isnan(end):
            return Fault(f"the limit on {name} is NaN")
        at_end = self.edge_fault({name: end}, LIMIT_RISE)
        return largest([at_end, self.beyond_fault(name, end, 1, LIMIT_RISE)])

    def contour(self, region):
        points = region.edge
        if not np.isfinite(points).all():
            return Fault("the contour has points that are not finite")
        sample = points[np.linspace(0, len(points), CONTOUR_SAMPLE, endpoint=False).astype(int)]
        named = [dict(zip(self.problem.contour_of, point, strict=True)) for point in sample]
        faults = [self.edge_fault(values, CONTOUR_RISE) for values in named]
        if not region.has_other_pieces:
            faults.append(self.outside_fault(points))
        return largest(faults)

    def outside_fault(self, polygon):
        """Look for allowed points that a contour leaves out."""
        names = self.problem.contour_of
        ceiling = self.floor + CONTOUR_RISE
        allowed = self.reference.allowed_points(ceiling - TOLERANCE)
        for name, column in zip(names, polygon.T, strict=True):
            margin = CONTOUR_MARGIN * np.ptp(column)
            for side, end in ((-1, column.min() - margin), (1, column.max() + margin)):
                found = self.minimum_beyond(name, end, side)
                allowed += [found] if self.is_allowed(found, CONTOUR_RISE) else []
        pairs = np.reshape([[point.values[name] for name in names] for point in allowed], (-1, 2))
        outside = is_outside(polygon, self.chord_slacks(polygon), pairs)
        missed = [allowed[i] for i in np.flatnonzero(outside)]
        if not missed:
            return None
        deepest = min(missed, key=lambda point: point.cost)
        return Fault(
            f"the contour of {' and '.join(names)} leaves out {len(missed)} of {len(allowed)} "
            f"allowed points, as {self.describe(deepest)}",
            ceiling - deepest.cost,
        )

    def bounds_fault(self, name, value):
        low, high = self.reference.bounds[name]
        if low <= value <= high or self.is_on(name, value, low) or self.is_on(name, value, high):
            return None
        return Fault(f"{name}={value:.6g} is outside of its bounds")

    def edge_fault(self, values, rise):
        """Check that the profile has risen by `rise` here, or by no more than that on a bound."""
        if fault := largest(self.bounds_fault(*item) for item in values.items()):
            return fault
        far = {name: self.range_at_bound(name, value) for name, value in values.items()}
        held = {name: far[name] or (value, value) for name, value in values.items()}
        found = self.reference.minimum(held)
        if not any(far.values()) and self.is_allowed(found, rise):
            reason = f"ends at {show(values)}, short of a rise of {rise:.2f}"
            return Fault(f"{reason}: {self.describe(found)}", self.floor + rise - found.cost)
        enough = self.best.cost + rise + TOLERANCE
        if not found or found.cost > enough:
            found = self.reference.lowest_point(held, enough)
        if found.cost > enough:
            reason = f"ends at {show(values)}, past a rise of {rise:.2f}"
            return Fault(f"{reason}: {self.describe(found)}", found.cost - self.best.cost - rise)
        return None

    def beyond_fault(self, name, end, side, rise):
        found = self.minimum_beyond(name, end, side)
        if not self.is_allowed(found, rise):
            return None
        reason = f"ends at {name}={end:.6g}, but beyond it there is {self.describe(found)}"
        return Fault(reason, self.floor + rise - found.cost)

    def minimum_beyond(self, name, end, side):
        """The lowest regular minimum below (side -1) or above (side 1) a value, if there is one."""
        low, high = self.reference.plausible[name]
        if side < 0 and end > low and not self.is_on(name, end, low):
            return self.reference.minimum({name: (low, min(end, high))})
        if side > 0 and end < high and not self.is_on(name, end, high):
            return self.reference.minimum({name: (max(end, low), high)})
        return None

    def is_allowed(self, point, rise):
        return point is not None and point.cost < self.floor + rise - TOLERANCE

    def describe(self, point):
        return f"a rise of {point.cost - self.best.cost:.3f} with {point}"

    def is_on(self, name, value, bound):
        """Whether a value is a bound, but for rounding."""
        size = abs(self.problem.truth[name])
        return bool(np.isclose(value, bound, rtol=ROUNDING, atol=ROUNDING * size))

    def range_at_bound(self, name, value):
        """The values that stand for a bound, or None if this value is not on one.

        A limit stands for itself. Infinity stands for all far values. So does 0, where the profile
        need not be continuous: an ever steeper index makes up for any amplitude but 0.
        """
        problem = self.problem
        low, high = self.reference.bounds[name]
        # The intervals of an amplitude stop at 0, also if it has no limits.
        if name in problem.amplitudes and name not in problem.limits:
            low = 0
        if not (self.is_on(name, value, low) or self.is_on(name, value, high)):
            return None
        if name in problem.limits:
            return (value, value)
        if name in self.reference.likelihood.plausible:
            far_below, far_above = self.reference.plausible[name]
        else:
            sizes = np.abs([self.best.values[name], problem.truth[name]])
            far_above = sizes.max() * FAR_FACTOR
            far_below = sizes.min() / FAR_FACTOR if low == 0 else -far_above
        return (low, far_below) if self.is_on(name, value, low) else (far_above, high)

    def chord_slacks(self, polygon):
        """The slack of the chord from each point to the next."""
        x_on_bound, y_on_bound = (
            np.array([self.range_at_bound(name, value) is not None for value in column])
            for name, column in zip(self.problem.contour_of, polygon.T, strict=True)
        )
        cuts = (x_on_bound & np.roll(y_on_bound, -1)) | (y_on_bound & np.roll(x_on_bound, -1))
        return np.where(cuts, CORNER_SLACK, CHORD_SLACK)


def largest(faults):
    return max(filter(None, faults), key=lambda fault: fault.size, default=None)
