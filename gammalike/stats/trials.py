"""Trials: the chance that any of several independent searches fluctuates as far.

The hazards ``-ln(1 - p)`` of independent trials add. Their logarithm keeps its precision both near
p = 1 and at 100 sigma.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.numerics.arrays import Array

# Below the machine epsilon of 2e-16, the hazard equals p. These two mark that range: 9 sigma is
# p = 1e-19, and exp(-40) is 4e-18.
_FAR_SIGMA = 9
_FAR_LOG_HAZARD = -40


def post_trial_p(p: ArrayLike, trials: ArrayLike = 1, *, axis: int | None = None) -> Numbers:
    r"""P-value after independent trials: :math:`1 - (1 - p)^N`.

    Parameters
    ----------
    p : array-like
        The p-value of one trial.
    trials : array-like
        :math:`N \ge 1`, which need not be whole.
    axis : int, optional
        Combine trials of unequal p along this axis: :math:`1 - \prod_i (1 - p_i)^{N_i}`.

    Returns
    -------
    float or array
        The global p-value.

    Examples
    --------
    >>> import gammalike as gl
    >>> f"{gl.post_trial_p(1e-18, 1e6):.3g}", round(gl.post_trial_p([0.1, 0.2], axis=0), 3)
    ('1e-12', 0.28)
    """
    return _with_trials(p, _P_VALUE, trials, power=1, axis=axis)


def pre_trial_p(p: ArrayLike, trials: ArrayLike) -> Numbers:
    r"""P-value that one trial needs for a given post-trial one: :math:`1 - (1 - p)^{1/N}`.

    Parameters
    ----------
    p, trials : array-like
        The post-trial p-value, and :math:`N`.

    Returns
    -------
    float or array
        The local p-value.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.pre_trial_p(0.19, 2), 6)
    0.1
    """
    return _with_trials(p, _P_VALUE, trials, power=-1)


def post_trial_sigma(
    sigma: ArrayLike, trials: ArrayLike = 1, *, axis: int | None = None
) -> Numbers:
    r"""One-sided significance after independent trials: :math:`\Phi^{-1}[\Phi(\sigma)^N]`.

    Parameters
    ----------
    sigma : array-like
        The one-sided significance of one trial.
    trials, axis
        As for `post_trial_p`.

    Returns
    -------
    float or array
        The global significance.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.post_trial_sigma([5, 40], [1000, 1e6]).round(3)
    array([ 3.444, 39.653])
    """
    return _with_trials(sigma, _SIGMA, trials, power=1, axis=axis)


def pre_trial_sigma(sigma: ArrayLike, trials: ArrayLike) -> Numbers:
    r"""Significance that one trial needs: :math:`\Phi^{-1}[\Phi(\sigma)^{1/N}]`, one-sided.

    Parameters
    ----------
    sigma, trials : array-like
        The post-trial significance, and :math:`N`.

    Returns
    -------
    float or array
        The local significance.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.pre_trial_sigma(5, 1000), 2)
    6.2
    """
    return _with_trials(sigma, _SIGMA, trials, power=-1)


@np.errstate(all="ignore")
def effective_trials(log_local: float, log_global: float) -> float:
    """Return the number of independent trials that turns one p-value into the other."""
    local_sigma = -scipy.special.ndtri_exp(log_local)
    global_sigma = -scipy.special.ndtri_exp(log_global)
    log_trials = log_hazard(global_sigma) - log_hazard(local_sigma)
    return float(np.exp(log_trials)) if np.isfinite(log_trials) else np.nan


def log_hazard(sigma: Any) -> Array:
    """Return ``ln(-ln(1 - p))`` for a one-sided significance."""
    near = np.log(-scipy.special.log_ndtr(np.minimum(sigma, _FAR_SIGMA)))
    far = scipy.special.log_ndtr(-sigma)
    return np.asarray(np.where(sigma > _FAR_SIGMA, far, near))


def hazard_sigma(log_h: Any) -> Array:
    """Invert `log_hazard`."""
    near = scipy.special.ndtri_exp(-np.exp(log_h))
    far = -scipy.special.ndtri_exp(np.minimum(log_h, _FAR_LOG_HAZARD))
    return np.asarray(np.where(log_h < _FAR_LOG_HAZARD, far, near))


class _Scale(NamedTuple):
    """A way to state a chance: as a p-value or in sigmas."""

    name: str
    rule: str
    to_log_hazard: Callable[[Array], Array]
    from_log_hazard: Callable[[Array], Array]


_P_VALUE = _Scale(
    name="p",
    rule=checks.PROBABILITY,
    to_log_hazard=lambda p: np.log(-np.log1p(-p)),
    from_log_hazard=lambda log_h: -np.expm1(-np.exp(log_h)),
)
_SIGMA = _Scale(
    name="sigma", rule=checks.NUMBER, to_log_hazard=log_hazard, from_log_hazard=hazard_sigma
)


@np.errstate(all="ignore")
def _with_trials(
    value: ArrayLike, scale: _Scale, trials: ArrayLike, power: int, axis: int | None = None
) -> Numbers:
    """Multiply the hazard by ``trials**power``, and sum it along an axis if one is given."""
    values, keep_values = checks.masked(value, scale.name, scale.rule)
    trials, keep_trials = checks.masked(trials, "trials", checks.AT_LEAST_ONE)
    checks.common_shape(**{scale.name: values}, trials=trials)
    keep = checks.keep_all(keep_values, keep_trials)

    log_h = scale.to_log_hazard(values) + power * np.log(trials)
    if axis is None:
        return checks.output(scale.from_log_hazard(log_h), keep)
    if keep is not None:
        log_h = np.where(keep, log_h, -np.inf)
    return checks.output(scale.from_log_hazard(np.logaddexp.reduce(log_h, axis=axis)))
