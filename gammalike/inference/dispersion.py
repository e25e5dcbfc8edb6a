"""By how much a TS from many ON/OFF bins scatters more than Wilks' theorem says.

Each bin fits its own background from its t counts, ON and OFF together. Without a signal, the ON
counts are binomial given t. The slope of ln L in the signal s then has the variance
s^2 / (alpha t), but its curvature is only (t - 1) / t of that on average.
"""

import numpy as np

from gammalike.fitting.objective import Objective
from gammalike.inference.hypothesis import Hypothesis
from gammalike.numerics.arrays import Array, Mask

_ALLOWED_SIGMAS = 0.2  # by which Li & Ma may overstate too
_DOUBTFUL = (2, 8)  # the sigmas between which a detection could hang on it


def inflation(objective: Objective, null: Array, best: Array) -> Array:
    """Return for each row the factor on a small TS, which is an upper bound for a large one."""
    variances, totals = [np.empty((best.shape[1], 0))], [np.empty((best.shape[1], 0))]
    for part in objective.parts:
        if not part.term.law.counts_off:
            continue
        alpha, without = part.predict(null[part.at])
        _, signal = part.predict(best[part.at])
        total = np.array(np.add(*part.term.data), ndmin=2)
        is_used = (total > 0) & (alpha > 0)
        variances.append(np.where(is_used, (signal - without) ** 2 / (alpha * total), 0.0))
        totals.append(np.where(is_used, total, 1.0))
    variance, total = np.hstack(variances), np.hstack(totals)
    shares = np.nan_to_num(variance / variance.sum(axis=1, keepdims=True))
    # A bin's own share is left out: that part is the step between whole counts, and no scatter.
    return np.asarray(1 / (1 - np.sum(shares * (1 - shares) / total, axis=1)))


@np.errstate(all="ignore")
def sober(objective: Objective, null: Array, best: Array, ts: Array) -> tuple[Array, Mask]:
    """Return each row's significance without that factor, and whether that could matter."""
    sigma = np.sqrt(ts)
    lower = sigma / np.sqrt(inflation(objective, null, best))
    is_doubtful = (_DOUBTFUL[0] < sigma) & (sigma < _DOUBTFUL[1])
    return lower, is_doubtful & (sigma - lower >= _ALLOWED_SIGMAS)


def dispersion_note(hypothesis: Hypothesis) -> tuple[str, ...]:
    """Return a note if the noise of the bins' backgrounds could decide a detection."""
    if not hypothesis.removes_component:
        return ()
    fit, null, ts = hypothesis.fit, hypothesis.point.x, np.array([hypothesis.ts])
    (sigma,), (matters,) = sober(fit.objective, null[:, None], fit.point.x[:, None], ts)
    if not matters:
        return ()
    return (
        f"the backgrounds of many bins rest on few OFF counts, so this may be only {sigma:.1f} "
        "sigma; wider bins settle it, as with min_off=20",
    )
