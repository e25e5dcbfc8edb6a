"""The floored profile likelihood, with a continuity correction of the counts.

The chance of n Poisson counts or fewer is very nearly the normal tail of the signed root of the
rise at n + 2/3: half a count for the steps between whole numbers, and a sixth for the skew. That of
n or more is likewise the tail at n - 1/3. So a limit is the plain one for counts moved by as much.

Many ON/OFF bins of t counts each also scatter up to t / (t - 1) times more than their likelihood
says, as each fits its own background. The counts are moved further, to make up for that.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.signal import Change, Counted
from gammalike.inputs.checks import Numbers
from gammalike.laws import Arrays
from gammalike.limits.floored import Floored
from gammalike.limits.method import End, Method, OneBin
from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY
from gammalike.stats.significance import Level

ADDED = 2 / 3
"""The ON counts that an upper limit adds."""
REMOVED = 1 / 3
"""The ON counts that a lower limit takes away, and gives to the OFF counts if there are any."""

PLAIN = Floored()
"""The method without the correction."""

_SAME = 1e-4  # of an end's distance from the best value
_SLIGHT_SCATTER = 1.01  # errors too small by this factor make a 95 % limit miss in 5.2 %
_NOISE_MARGIN = 1.75  # with 1, limits from 100 bins of 3 ON and 3 OFF counts miss in about 6 %


class Corrected(Method):
    """The method "corrected"."""

    name = "corrected"
    changes_counts = True

    def excess(self, likelihood: Likelihood, level: Level, side: int, value: Numbers) -> Numbers:
        """Return the plain excess of the data as corrected for this value."""
        change = _change(side * likelihood.growth, level.z)
        return PLAIN.excess(likelihood.recounted(value, change), level, side, value)

    def end(self, likelihood: Likelihood, level: Level, side: int, outermost: bool) -> End:
        """Go on from the plain end, for as far as the corrected data allow."""
        plain = PLAIN.end(likelihood, level, side, outermost)
        start = np.where(likelihood.is_inside(plain.value), plain.value, np.nan)[()]
        if not likelihood.has_events or np.isnan(start).all():
            return plain._replace(profile=plain.value)
        value = likelihood.root(partial(self.excess, likelihood, level, side), side, start=start)
        value = np.where(np.isnan(start), plain.value, value)[()]
        is_same = np.abs(value - plain.value) <= _SAME * np.abs(value - likelihood.best)
        return End(value, plain.floored & is_same, profile=plain.value)

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the end in closed form."""
        if side > 0:
            return PLAIN.one_bin_end(experiment.with_n(experiment.n + ADDED), level, side)
        fewer = experiment.with_n(np.maximum(experiment.n - REMOVED, 0.0))
        return PLAIN.one_bin_end(fewer.with_more_off(REMOVED), level, side)


def _change(side: int, z: float) -> Change:
    return Change(partial(_adding if side > 0 else _removing, z), adds=side > 0)


def _adding(z: float, terms: Sequence[Counted]) -> list[Arrays]:
    shares = _shares(terms, [term.mean for term in terms])
    added = ADDED + z * _counts_for_scatter(terms, shares)
    return [
        (term.data[0] + added * share, *term.data[1:])
        for term, share in zip(terms, shares, strict=True)
    ]


def _removing(z: float, terms: Sequence[Counted]) -> list[Arrays]:
    """Take from the counts that there are, so that none goes negative."""
    on_shares = _shares(terms, [term.data[0] for term in terms])
    off_shares = _shares(terms, [term.mean for term in terms])
    removed = REMOVED + z * _counts_for_scatter(terms, on_shares)
    changed = []
    for term, on_share, off_share in zip(terms, on_shares, off_shares, strict=True):
        on, *others = term.data
        if term.has_off:
            others[0] = others[0] + REMOVED * off_share
        changed.append((np.maximum(on - removed * on_share, 0.0), *others))
    return changed


def _counts_for_scatter(terms: Sequence[Counted], shares: Sequence[Array]) -> Numbers:
    """Return the ON counts, so shared, that move the signal by what its error is too small."""
    if not any(term.has_off for term in terms):
        return 0.0
    variances, noises = zip(*map(_variance_and_noise, terms), strict=True)
    scores = [term.signal / variance for term, variance in zip(terms, variances, strict=True)]
    parts = [score * term.signal for term, score in zip(terms, scores, strict=True)]
    information = _total(parts) + TINY
    weights = [part / information for part in parts]
    # A bin's own weight is left out: that part is the step between whole counts, and no scatter.
    noise = _total([w * (1 - w) * own for w, own in zip(weights, noises, strict=True)])
    shortfall = np.maximum((1 - _NOISE_MARGIN * noise) ** -0.5 - _SLIGHT_SCATTER, 0.0)
    per_count = _total([score * share for score, share in zip(scores, shares, strict=True)])
    return shortfall * np.sqrt(information) / np.where(per_count > 0, per_count, np.inf)


def _variance_and_noise(term: Counted) -> tuple[Array, Numbers]:
    """Return the variance of each bin's excess, and the relative variance of its fitted mean."""
    mean = term.mean + TINY
    if not term.has_off:
        return mean, 0.0
    background = np.maximum(term.mean - term.signal, 0.0)
    total = term.data[0] + term.data[1]
    off = np.maximum(total - term.mean, 1.0)
    return mean + background**2 / off, (background / mean) ** 2 / np.maximum(total, 2.0)


def _total(parts: Sequence[Array]) -> Array:
    return np.asarray(sum(part.sum(axis=-1, keepdims=True) for part in parts))


def _shares(terms: Sequence[Counted], counts: Sequence[Array]) -> list[Array]:
    """Share one count among all bins, by ``counts * (signal / mean) ** 1.5``.

    Sharing it like the signal, with a power of 1, fails where a bin without background decides.
    Sharing it like the information, with 2, makes limits needlessly weak.
    """
    purities = [np.clip(term.signal / (term.mean + TINY), 0, 1) for term in terms]
    weights = [n * purity**1.5 for n, purity in zip(counts, purities, strict=True)]
    total = _total(weights)
    return [weight / (total + TINY) for weight in weights]
