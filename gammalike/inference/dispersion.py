"""By how much a TS from many ON/OFF bins scatters more than Wilks' theorem says.

Each bin fits its own background from its t counts, ON and OFF together. Without a signal, the ON
counts are binomial given t. The slope of ln L in the signal s then has the variance
s^2 / (alpha t), but its curvature is only (t - 1) / t of that on average.
"""

import numpy as np

from gammalike.inference.hypothesis import Hypothesis

_ALLOWED_SIGMAS = 0.2  # by which Li & Ma may overstate too
_DOUBTFUL = (2, 8)  # the sigmas between which a detection could hang on it


def inflation(hypothesis: Hypothesis) -> float:
    """Return the factor on a small TS, which is an upper bound for a large one."""
    variances, totals = [np.empty(0)], [np.empty(0)]
    for part in hypothesis.fit.objective.parts:
        if not part.term.law.counts_off:
            continue
        alpha, without = part.predict(hypothesis.point.x[part.at, None])
        _, signal = part.predict(hypothesis.fit.point.x[part.at, None])
        total = np.add(*part.term.data)
        is_used = (total > 0) & (alpha > 0)
        variances.append(((signal - without) ** 2 / (alpha * total))[is_used])
        totals.append(total[is_used])
    variance, total = np.concatenate(variances), np.concatenate(totals)
    if not variance.any():
        return 1.0
    shares = variance / variance.sum()
    # A bin's own share is left out: that part is the step between whole counts, and no scatter.
    return float(1 / (1 - np.sum(shares * (1 - shares) / total)))


def dispersion_note(hypothesis: Hypothesis) -> tuple[str, ...]:
    """Return a note if the noise of the bins' backgrounds could decide a detection."""
    sigma = np.sqrt(hypothesis.ts)
    if not hypothesis.removes_component or not _DOUBTFUL[0] < sigma < _DOUBTFUL[1]:
        return ()
    sober = sigma / np.sqrt(inflation(hypothesis))
    if sigma - sober < _ALLOWED_SIGMAS:
        return ()
    return (
        f"the backgrounds of many bins rest on few OFF counts, so this may be only {sober:.1f} "
        "sigma; wider bins settle it, as with min_off=20",
    )
