"""The law from which importance sampling draws its toys.

Data that reach the observed TS mostly lie near the likeliest points on that threshold. Toys are
drawn about those points, which moves every count and measurement and not only the signal, and are
weighted back to the null.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

from gammalike.fitting.objective import Objective
from gammalike.fitting.signal import expected_data
from gammalike.laws import GAUSSIAN, Arrays, Law
from gammalike.numerics.arrays import Array
from gammalike.toys.engine.experiment import predictions
from gammalike.toys.engine.field import Field
from gammalike.toys.engine.ratio import Outcome, Ratio
from gammalike.toys.runs import Columns

MOST_POINTS = 4000
"""Of a search. Each is a component of the mixture, against which every toy must be weighed."""

_NULL_SHARE = 0.05  # of toys from the null itself, which bounds the weights by 20
_LEAST_TS = 1  # below 1 sigma the null itself has enough toys in the tail

# The way to the threshold. It need not be exact: a poor mixture raises the error, but not a bias.
_PILOTS = 64  # for one tested parameter, whose tail has few directions
_MOST_PILOTS = 512
_ITERATIONS = 7
_NO_DIRECTION = 1e-3  # a TS at which the two fits are too alike to give a gradient
_MOST_CORRECTION = 2  # the factor by which one iteration may change a distance
_BISECTION = 8 / 2.0 ** np.arange(14)  # finds a factor between e^-16 and e^16 to 0.1 %
_LEAST_SHARE = 1e-9  # of the null's mean, added to keep the logarithm of no counts finite
_LEAST_MEAN = 1e-300

# The redrawing of bins with a profiled nuisance.
_SPARSE = 3.0  # expected counts, below which a bin is empty more than 5 % of the time
_CANDIDATES = 12
_MOST_STRENGTH = 2  # twice what Gaussian data need


class _Profiled(NamedTuple):
    """A term with a profiled nuisance, and its two fitted predictions for each component."""

    law: Law
    null: Arrays
    best: Arrays


class Mixture:
    """Draws and fits toys about the points of the threshold.

    All parts of all terms stand side by side here. Those of an exponential family are tilted: the
    vector ``tilt`` adds to their natural parameters, so that ``ln(Q / P0)`` is linear in the data.
    """

    @np.errstate(all="ignore")
    def __init__(self, ratio: Ratio) -> None:
        self.ratio = ratio
        self.experiment = ratio.experiment
        terms = [part.term for part in self.experiment.parts]
        self.families = [term.law.family_of(k) for term in terms for k in range(len(term.data))]
        self.null = [mean for parts in self.experiment.means for mean in parts]
        self.observed = float(ratio.ranked(ratio.observed, ratio.best))
        self.profiled: dict[int, _Profiled] = {}

        # The first component is the null itself.
        self.tilts = [np.zeros((1, len(mean))) for mean in self.null]
        with ratio.objective.in_use():
            to_threshold = self._threshold() if self.observed > _LEAST_TS else []
        if to_threshold:
            self.tilts = [np.vstack(pair) for pair in zip(self.tilts, to_threshold, strict=True)]
        self.means = self._tilted(self.tilts)
        self.shares = _shares(len(self.tilts[0]))
        # For each component, ln(Q / P0) = tilt . (data - mean) + distance / 2.
        centre = _dot(self.means, self.tilts)
        self.offsets = np.log(self.shares) + self._distance(self.tilts) / 2 - centre

    def _tilted(self, tilts: list[Array]) -> list[Array]:
        """Return the means of each part under these tilts."""
        means = []
        for family, mean, tilt in zip(self.families, self.null, tilts, strict=True):
            if family is None:
                means.append(mean + 0 * tilt)
            else:
                means.append(family.from_natural(family.natural(mean) + tilt))
        return means

    def _distance(self, tilts: list[Array]) -> Array:
        """Return the deviance of the tilted means from those of the null."""
        total = np.zeros(len(tilts[0]))
        for family, mean, null in zip(self.families, self._tilted(tilts), self.null, strict=True):
            if family is not None:
                total += family.statistic((mean,), (null + _LEAST_MEAN,)).sum(axis=1)
        return total

    def _by_term(self, parts: list[Array]) -> list[tuple[Array, ...]]:
        each = iter(parts)
        return [tuple(next(each) for _ in means) for means in self.experiment.means]

    def _normals(self, sample: Objective, outcome: Outcome) -> list[Array]:
        """Return the direction in which each toy's TS grows fastest.

        The gradient of TS / 2 in the data is the two fits' difference in natural parameters.
        """
        best_means = _parts(expected_data(sample, outcome.best.x))
        null_means = _parts(expected_data(sample, outcome.null.x))
        normals = []
        for k, family in enumerate(self.families):
            if family is None:
                normals.append(0 * best_means[k])
                continue
            least = _LEAST_SHARE * self.null[k]
            best = family.natural(best_means[k] + least)
            null = family.natural(null_means[k] + least)
            normals.append(np.nan_to_num(best - null))
        return normals

    def _pilots(self) -> Objective:
        """Return data in every direction that leads to the tail.

        They are the real data, some fixed toys, and the signal at each point of a search.
        """
        experiment = self.experiment
        size = _PILOTS
        if len(self.ratio.hypothesis.tested) != 1:
            size = min(_MOST_PILOTS, 4 * experiment.chunk)
        fixed_toys = experiment.draw(size, np.random.default_rng(0))
        observed = (
            self._expected(self.ratio.best[:, None])
            if experiment.has_nodes
            else experiment.observed()
        )
        batches = [observed, fixed_toys]
        if (
            self.ratio.shapes
            and self.ratio.hypothesis.fit.search
            and len(self.ratio.hypothesis.tested) == 1
        ):
            x = Field(self.ratio).signals(np.sqrt(self.observed))
            if x.shape[1] > MOST_POINTS:
                raise ValueError(
                    "the search is too wide for importance sampling; use look_elsewhere"
                )
            batches.append(self._expected(x))
        stacked = [np.vstack(part) for part in zip(*map(_parts, batches), strict=True)]
        return experiment.with_data(self._by_term(stacked))

    def _expected(self, x: Array) -> Objective:
        """Return the data that are expected at rows of parameters."""
        means = [tuple(mean[None] for mean in parts) for parts in self.experiment.means]
        return expected_data(self.experiment.with_data(means), x)

    def _threshold(self) -> list[Array]:
        """Push the pilots to the likeliest points at which the TS is the observed one.

        There the tilt is parallel to the gradient of the TS, which is iterated to a fixed point.
        """
        sample = self._pilots()
        outcome = self.ratio(sample)
        tilts: list[Array] = []
        distance = np.full(sample.rows, self.observed)
        for _ in range(_ITERATIONS):
            rows = np.flatnonzero(self.ratio.ranked(outcome.ts, outcome.best.x) > _NO_DIRECTION)
            if not rows.size:
                return []
            normals = [normal[rows] for normal in self._normals(sample, outcome)]
            distance = distance[rows]
            if tilts:
                correction = self.observed / outcome.ts[rows]
                distance *= np.clip(correction, 1 / _MOST_CORRECTION, _MOST_CORRECTION)
                # Turn only half-way, as the whole step can oscillate.
                fresh = self._scaled(normals, distance)
                normals = [new + old[rows] for new, old in zip(fresh, tilts, strict=True)]
            tilts = self._scaled(normals, distance)
            sample = self.experiment.with_data(self._by_term(self._tilted(tilts)))
            outcome = self.ratio(sample)
        if np.all(outcome.ts > _MOST_CORRECTION * self.observed):
            return []  # toys from far beyond the threshold would agree on a p that is too small
        self._prepare_redraws(sample, outcome, tilts)
        return tilts

    def _prepare_redraws(self, sample: Objective, outcome: Outcome, tilts: list[Array]) -> None:
        """Keep what `_redraw` needs for each component.

        The ideal law is P0 exp(strength TS / 2), so tilt = strength * normal. The strength is
        fitted to that by least squares, weighted with the counts.
        """
        normals = self._normals(sample, outcome)
        weighted = [n * mean for n, mean in zip(normals, self._tilted(tilts), strict=True)]
        strength = np.nan_to_num(_dot(tilts, weighted) / _dot(normals, weighted))
        self.strength = np.r_[0, np.clip(strength, 0, _MOST_STRENGTH)]

        rows = np.r_[0, np.arange(sample.rows)]  # any row serves the null, whose strength is 0
        fits = zip(
            predictions(sample, outcome.null.x), predictions(sample, outcome.best.x), strict=True
        )
        for k, ((term, null), (_, best)) in enumerate(fits):
            data = term.data
            if term.law.profiles_nuisance:
                self.profiled[k] = _Profiled(
                    term.law,
                    null=tuple(np.broadcast_to(part, data[0].shape)[rows] for part in null),
                    best=tuple(np.broadcast_to(part, data[0].shape)[rows] for part in best),
                )

    def _scaled(self, tilts: list[Array], distance: Array) -> list[Array]:
        """Stretch each tilt until its `_distance` is as given."""

        def stretched(log_factor: Array) -> list[Array]:
            factor = np.exp(log_factor)[:, None]
            return [
                np.maximum(factor * tilt, family.least_tilt if family else -np.inf)
                for tilt, family in zip(tilts, self.families, strict=True)
            ]

        log_factor = np.zeros(len(distance))
        for step in _BISECTION:
            too_near = self._distance(stretched(log_factor)) < distance
            log_factor += np.where(too_near, step, -step)
        return stretched(log_factor)

    def __call__(self, size: int, rng: np.random.Generator) -> Columns:
        """Return the TS and the logarithmic weight of new toys."""
        chosen = rng.choice(len(self.shares), size, p=self.shares)
        means = self._by_term([mean[chosen] for mean in self.means])
        sample = self.experiment.draw(size, rng, means)
        correction = sum(
            self._redraw(k, sample.parts[k].term.data, chosen, rng) for k in self.profiled
        )
        linear = sum(data @ tilt.T for data, tilt in zip(_parts(sample), self.tilts, strict=True))
        log_q_over_p = scipy.special.logsumexp(linear + self.offsets, axis=1)
        outcome = self.ratio(sample)
        return {
            "ts": self.ratio.ranked(outcome.ts, outcome.best.x),
            "log_weight": correction - log_q_over_p,
        }

    def _redraw(self, k: int, data: Arrays, chosen: Any, rng: np.random.Generator) -> Any:
        """Redraw the sparse bins of term ``k`` in place; return what that adds to the log-weights.

        Their share of the TS is far from linear in the counts, so no tilted law follows it. Each
        bin picks one of several draws by the ratio r of the ideal law to the tilted one, and the
        factor mean(r) / r keeps the estimate unbiased.
        """
        term = self.profiled[k]
        parts = enumerate(self.experiment.means[k])
        counted = [mean for part, mean in parts if term.law.family_of(part) is not GAUSSIAN]
        sparse = np.flatnonzero(np.any(np.less(counted, _SPARSE), axis=0))
        at = np.ix_(chosen, sparse)
        means = tuple(mean[at] for mean in self._by_term(self.means)[k])
        tilts = [tilt[at] for tilt in self._by_term(self.tilts)[k]]
        null = tuple(part[at] for part in term.null)
        best = tuple(part[at] for part in term.best)

        log_sum = np.full((len(chosen), len(sparse)), -np.inf)
        log_picked = log_sum.copy()
        for _ in range(_CANDIDATES):
            draw = term.law.draw(means, rng)
            ts = term.law.statistic(draw, null) - term.law.statistic(draw, best)
            linear = sum(part * tilt for part, tilt in zip(draw, tilts, strict=True))
            log_r = self.strength[chosen, None] * ts / 2 - linear
            # Replacing the pick with the chance r / (sum so far) picks in proportion to r.
            log_sum = np.logaddexp(log_sum, log_r)
            picked = rng.random(log_r.shape) < np.exp(log_r - log_sum)
            log_picked = np.where(picked, log_r, log_picked)
            for counts, new in zip(data, draw, strict=True):
                counts[:, sparse] = np.where(picked, new, counts[:, sparse])
        return np.sum(log_sum - log_picked - np.log(_CANDIDATES), axis=1)


def _shares(components: int) -> Array:
    """Return the chance of each component: a little for the null, and the rest evenly."""
    shares = np.full(components, (1 - _NULL_SHARE) / max(components - 1, 1))
    shares[0] = _NULL_SHARE
    return np.asarray(shares / shares.sum())


def _parts(toys: Objective) -> list[Array]:
    """Return all parts of all terms' data in one list."""
    return [part for own in toys.parts for part in own.term.data]


def _dot(first: list[Array], second: list[Array]) -> Any:
    """Return the scalar product over all parts and bins, for each row."""
    return sum(np.vecdot(a, b) for a, b in zip(first, second, strict=True))
