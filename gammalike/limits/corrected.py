"""The floored profile likelihood, with a continuity correction of the counts.

The chance of n Poisson counts or fewer is very nearly the normal tail of the signed root of the
rise at n + 2/3: half a count for the steps between whole numbers, and a sixth for the skew. That of
n or more is likewise the tail at n - 1/3. So a limit is the plain one for counts moved by as much.

Where each bin fits its own background, the rise is also divided by the signal's dispersion.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.signal import Change, Counted
from gammalike.inputs.checks import Numbers
from gammalike.laws import Arrays
from gammalike.limits.bounded import Bounded
from gammalike.limits.floored import Floored, is_floored
from gammalike.limits.method import End, Method, OneBin
from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY
from gammalike.stats.significance import Level

ADDED = 2 / 3
"""The ON counts that an upper limit adds."""
REMOVED = 1 / 3
"""The ON counts that a lower limit takes away, and gives to the OFF counts if there are any."""

PLAIN = Bounded()
"""The rule that papers quote, without correction or floor."""

_FLOORED = Floored()


class Corrected(Method):
    """The method "corrected"."""

    name = "corrected"
    changes_counts = True

    def name_for(self, likelihood: Likelihood) -> str:
        """Return "profile" where there are no counts to correct."""
        return self.name if likelihood.has_events else _FLOORED.name

    def excess(self, likelihood: Likelihood, level: Level, side: int, value: Numbers) -> Numbers:
        """Return the floored excess of the data as corrected for this value."""
        adds = side == likelihood.growth
        corrected = likelihood.recounted(value, Change(_adding if adds else _removing, adds))
        z: Any = level.z * np.sqrt(likelihood.dispersion(value))
        return _FLOORED.excess(corrected, level._replace(z=z), side, value)

    def end(self, likelihood: Likelihood, level: Level, side: int, outermost: bool) -> End:
        """Go on from the plain end, for as far as the corrected data allow."""
        plain = PLAIN.end(likelihood, level, side, outermost).value
        start = np.where(likelihood.is_inside(plain), plain, np.nan)[()]
        if not likelihood.has_events or np.isnan(start).all():
            return _FLOORED.end(likelihood, level, side, outermost)._replace(profile=plain)
        value = likelihood.root(partial(self.excess, likelihood, level, side), side, start=start)
        value = np.where(np.isnan(start), plain, value)[()]
        return End(value, is_floored(likelihood, level, side, value), profile=plain)

    def one_bin_end(self, experiment: OneBin, level: Level, side: int) -> End:
        """Return the end in closed form."""
        if side > 0:
            return _FLOORED.one_bin_end(experiment.with_n(experiment.n + ADDED), level, side)
        fewer = experiment.with_n(np.maximum(experiment.n - REMOVED, 0.0))
        return _FLOORED.one_bin_end(fewer.with_more_off(REMOVED), level, side)


def _adding(terms: Sequence[Counted]) -> list[Arrays]:
    shares = _shares(terms, [term.mean for term in terms])
    return [
        (term.data[0] + ADDED * share, *term.data[1:])
        for term, share in zip(terms, shares, strict=True)
    ]


def _removing(terms: Sequence[Counted]) -> list[Arrays]:
    """Take from the counts that there are, so that none goes negative."""
    on_shares = _shares(terms, [term.data[0] for term in terms])
    off_shares = _shares(terms, [term.mean for term in terms])
    changed = []
    for term, on_share, off_share in zip(terms, on_shares, off_shares, strict=True):
        on, *others = term.data
        if term.has_off:
            others[0] = others[0] + REMOVED * off_share
        changed.append((np.maximum(on - REMOVED * on_share, 0.0), *others))
    return changed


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
