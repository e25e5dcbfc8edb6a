"""Two ways in which counts fall short of Wilks' theorem, for rows of null and best parameters."""

from __future__ import annotations

import numpy as np

from gammalike.cost.event_laws import EventLaw, LogEventLaw
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.laws import Poisson
from gammalike.numerics.arrays import Array, Mask
from gammalike.stats.dispersion import Residuals, dispersion
from gammalike.stats.kernels import TINY

FEW_NOTE = (
    "fewer than 10 counts or events carry this TS, so Wilks' theorem may not hold; check it with "
    "gl.toys.null_distribution"
)

_FEW = 10  # counts, which Li and Ma ask for
_SLIGHT = 1.05  # a smaller factor on the TS turns 5 % of false alarms into less than 5.5 %
_SMALL_TS = 64  # the factor is that of a small signal, so it is faded out from here to twice this


def sober_ts(objective: Objective, null: Array, best: Array, ts: Array) -> Array:
    """Return the TS without the scatter that a background for each bin adds to it."""
    if not any(part.term.law.profiles_nuisance for part in objective.parts):
        return ts
    terms = []
    for part in objective.parts:
        law, data = part.term.law, part.term.data
        if law.counts_events:
            without = part.predict(null[part.at])
            with_it = part.predict(best[part.at])
            variance, noise = law.residual_variance(data, without)
            # A signal that outshines a bin's background makes the noise of that irrelevant.
            halfway = tuple((a + b) / 2 for a, b in zip(without, with_it, strict=True))
            noise = np.minimum(noise, 2 * law.residual_variance(data, halfway)[1])
            terms.append(Residuals(with_it[-1] - without[-1], variance, noise))
    factor = dispersion(terms)
    widened = np.minimum(ts, 2 * _SMALL_TS - ts).clip(0)
    return np.where(factor > _SLIGHT, ts - (1 - 1 / factor) * widened, ts)


def rests_on_few(objective: Objective, null: Array, best: Array, ts: Array) -> Mask:
    """Return where a TS that could matter comes from few counts.

    With c the change of ln(mean) at each count, the TS is about sum(c^2). So the effective number
    of counts behind it is its square over sum(c^4).
    """
    squares, fourth = np.zeros((2, len(ts)))
    for part in objective.parts:
        for counts, before, after in zip(*_log_means(part, null, best), strict=False):
            change = np.square(np.nan_to_num(after - before))
            squares += np.sum(counts * change, axis=-1)
            fourth += np.sum(counts * change**2, axis=-1)
            if part.term.law.counts_events:  # an empty bin has no c, but adds to the TS like one
                fourth += np.sum(
                    (counts == 0) * np.square(2 * (np.exp(after) - np.exp(before))), axis=-1
                )
    return np.asarray((ts > 1) & (np.maximum(ts, squares) ** 2 < _FEW * fourth))


def _log_means(part: Part, *points: Array) -> list[list[Array]]:
    """Return the members of a part's data that are counts, and ln of their means at some points."""
    law, data = part.term.law, part.term.data
    if not (law.counts_events or isinstance(law, Poisson | EventLaw)):
        return []
    kept = slice(-1 if isinstance(law, EventLaw) else None)
    found = [[counts[..., kept] for counts in data[: 2 if law.counts_off else 1]]]
    for x in points:
        means = [mean[..., kept] for mean in law.means(data, part.predict(x[part.at]))]
        is_log = isinstance(law, LogEventLaw)
        found.append(means if is_log else [np.log(mean + TINY) for mean in means])
    return found
