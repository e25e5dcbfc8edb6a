"""The bands of CLs limits where the efficiency is uncertain.

The asymptotic formula lets all of an experiment's luck act through its counts. With a wide
efficiency, much of it acts through that measurement instead: at 0.4 dex the lowest band is half
of what the formula says. For a log-normal efficiency and Gaussian counts the true bands can be
computed, and their ratio to the formula's carries over to other experiments.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.signal import Signal
from gammalike.inputs.checks import Numbers
from gammalike.numerics.arrays import Array, moved
from gammalike.numerics.crossing import crossing
from gammalike.stats.measurements import Measurement
from gammalike.stats.significance import CLS_BANDS, cls_excess, cls_expected_z

_NARROW = 0.21  # a width in ln, up to which the formula is good to 10 %
_WIDTHS = np.array([0.2, 0.3, 0.45, 0.65, 0.9, 1.2, 1.6, 2.1])
_LOPSIDED = 1.3  # the ratio of the two sides from which an efficiency is not log-normal
_HALVED = np.log(2) / 2  # a width below, from which such a one may all but vanish in a toy
_STACKED = 0.5  # toys give bands that are lower by about 0.3 times `Spread.stacking`
_PULLS = np.linspace(-4, 4, 41)
_SIGNALS = np.geomspace(0.03, 1e6, 300)  # in errors of the counts


class Spread(NamedTuple):
    """How far an efficiency's logarithm reaches below and above per sigma, out to 2 sigma."""

    below: Numbers
    above: Numbers
    stacking: float = 0.0
    """How much the luckiest of several targets decides: the sum of -share ln(share) width^2 over
    the efficiencies that each scale a share of the signal."""


@np.errstate(all="ignore")
def efficiency_spread(likelihood: Likelihood) -> Spread:
    """Return the spread that a fit's nuisances give its signal, taken together."""
    fit, i = likelihood.fit, likelihood.amplitude
    assert i is not None
    objective = fit.objective
    x = objective.at_measured(fit.point.x)

    def size(at: Array) -> float:
        signal = Signal(objective, i, at[:, None], is_as_measured=False)
        return float(signal.counts(fit.generic.x[i])[0])

    free = {j: m for j, m in objective.measurements().items() if objective.free[j]}
    lows = np.array([_two_sigma(measured, -1) for measured in free.values()])
    highs = np.array([_two_sigma(measured, 1) for measured in free.values()])

    def ratios(ends: Array) -> Array:
        sizes = [size(moved(x, j, end)) for j, end in zip(free, ends, strict=True)]
        return np.asarray(np.divide(sizes, size(x)))

    def reach(ratios: Array) -> float:
        return float(np.linalg.norm(np.nan_to_num(np.log(ratios)))) / 2

    rises = ratios(highs)
    factors = highs / x[list(free)]
    shares = np.clip((rises - 1) / (factors - 1), 0, 1)
    stacking = np.nansum(scipy.special.entr(shares) * (np.log(factors) / 2) ** 2)
    return Spread(reach(ratios(lows)), reach(rises), float(stacking))


def _two_sigma(measured: Measurement, side: int) -> float:
    term, value = measured.term(), float(measured.value)
    step = side * (0.1 * abs(value) or 1.0)
    bound = measured.limits[side > 0]
    return float(crossing(lambda x: np.sqrt([term(x.tolist())]) - 2, value, -2, step, bound)[0])


def with_spread(expected: Sequence[Numbers], spread: Spread, log_tail: float) -> list[Numbers]:
    """Return the formula's expected limits as toys would give them, or NaN if that is not known."""
    if spread.stacking > _STACKED:
        return [np.nan * limit for limit in expected]
    if not np.any(spread.below + spread.above > 2 * _NARROW):
        return list(expected)
    width = (spread.below + spread.above) / 2
    is_lopsided = spread.below > _LOPSIDED * spread.above
    is_unknown = (is_lopsided & (spread.below > _HALVED)) | (width > _WIDTHS[-1])
    is_corrected = ~np.asarray(is_lopsided) & (width > _NARROW)
    bands = []
    for sigma, limit, ratios in zip(CLS_BANDS, expected, _log_ratios(log_tail).T, strict=True):
        factor = np.where(is_corrected, np.exp(np.interp(width, _WIDTHS, ratios)), 1.0)
        bands.append(np.where(is_unknown, np.nan, limit * factor)[()] if sigma else limit)
    return bands


@lru_cache(maxsize=8)
def _log_ratios(log_tail: float) -> Array:
    """Return ln of the true bands over the formula's, for each of the widths."""
    return np.array([_log_ratio(width, log_tail) for width in _WIDTHS])


@np.errstate(all="ignore")
def _log_ratio(width: float, log_tail: float) -> Array:
    rises = _rises(width)
    asimov = rises[len(_PULLS) // 2]
    logs = np.log(_SIGNALS)
    formula = np.interp(cls_expected_z(log_tail), np.sqrt(asimov), logs)
    excesses = np.maximum.accumulate(cls_excess(rises, asimov, log_tail), axis=1)
    limits = np.array([np.interp(0, excess, logs) for excess in excesses])
    # Another measured efficiency scales the limit, so its logarithm scatters by the width.
    chances = np.exp(-(_PULLS**2) / 2)
    below = scipy.special.ndtr((logs[:, None] - limits) / width) @ chances / chances.sum()
    true = np.interp(scipy.special.ndtr(CLS_BANDS), below, logs)
    return np.asarray(true - formula)


def _rises(width: float) -> Array:
    """Return q-tilde for each pull of the counts and each signal, with the efficiency profiled."""
    excess = _PULLS[:, None, None]
    counts = np.geomspace(1e-3, 20, 400)  # of the signal, at the profiled efficiency
    penalties = (np.log(counts / _SIGNALS[:, None]) / width) ** 2
    lowest = ((counts - excess) ** 2 + penalties).min(axis=-1)
    rises = lowest - np.minimum(excess[..., 0], 0) ** 2
    return np.where(_PULLS[:, None] < _SIGNALS, np.maximum(rises, 0), 0.0)
