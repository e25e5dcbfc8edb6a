"""Likelihood kernels, per bin.

`cstat` and `wstat` check their input. The others are their unchecked cores, which callers run with
numpy's warnings off.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.numerics.arrays import Array

_ABOVE_MINUS_ONE = np.nextafter(-1.0, 0.0)
TINY = 1e-300
"""Added to a denominator that may be 0. Any other value absorbs it in rounding."""


def deviance(n: Any, mu: Any) -> Array:
    """Poisson deviance ``2 [mu - n + n ln(n / mu)]``, for ``mu >= 0``."""
    # log1p avoids the cancellation in n ln n - n ln mu at large counts. fmax keeps the logarithm
    # finite at n = 0, also where 0 / 0 gave NaN.
    excess = n - mu
    result: Array = np.log1p(np.fmax(excess / mu, _ABOVE_MINUS_ONE))
    # In place, to allocate no further arrays.
    result *= n
    result -= excess
    result += result
    return result


def poisson_deviance(n: Any, mu: Any) -> Array:
    """Poisson deviance for any ``mu``: infinite where that is negative or NaN."""
    if mu.size and mu.item(mu.argmin()) > 0:  # quicker than min, and also finds NaN
        return deviance(n, mu)
    return np.where(mu >= 0, deviance(n, np.abs(mu)), np.inf)


def binomial_deviance(passed: Any, total: Any, p: Any) -> Array:
    """Binomial deviance, which is that of two Poisson counts with a fixed sum."""
    failed = total - passed
    return deviance(passed, total * p) + deviance(failed, total * (1 - p))


def onoff_means(n_on: Any, n_off: Any, alpha: Any, signal: Any) -> tuple[Array, Array]:
    """Return the ON and OFF means, with the background at its likeliest for this signal."""
    if type(signal) is float and signal == 0:
        mu_off = (n_on + n_off) / (1.0 + alpha)
        return alpha * mu_off, mu_off
    # The ON background b solves b^2 - (on + off - signal) b - off signal = 0. The discriminant
    # is written as a sum of squares, and the root so that nothing cancels at a large signal.
    on_share = alpha / (1.0 + alpha)
    on = on_share * n_on
    off = on_share * n_off
    gap = on - signal
    linear = gap + off
    gap = gap - off
    root = np.sqrt(gap * gap + 4.0 * on * off) + np.abs(linear)
    background = np.maximum(linear, 0.0) + 2.0 * off * signal / (root + TINY)
    # `on` and `off` are exact lower bounds, which rounding must not cross.
    background = np.maximum(background, off)
    mu_on = np.maximum(signal + background, on)
    return mu_on, background / alpha


def onoff_deviance(n_on: Any, n_off: Any, alpha: Any, signal: Any) -> Array:
    """ON/OFF deviance with the background profiled."""
    mu_on, mu_off = onoff_means(n_on, n_off, alpha, signal)
    return deviance(n_on, mu_on) + deviance(n_off, mu_off)


def onoff_slope(n_on: Any, n_off: Any, alpha: Any, signal: Any, mu_on: Any, mu_off: Any) -> Array:
    """Return the derivative of `onoff_deviance` for the signal, given `onoff_means`."""
    slope: Array = 2.0 - 2.0 * n_on / (mu_on + TINY)
    # A negative signal can pin the ON mean at 0, and then it moves the OFF mean instead.
    pinned = np.logical_and(n_on == 0, signal < 0)
    if pinned.any():
        off_slope = 2.0 * (n_off / mu_off - 1.0) / alpha
        return np.where(pinned, np.minimum(2.0, off_slope), slope)
    return slope


def pgstat_means(n: Any, measured: Any, error: Any, signal: Any) -> tuple[Array, Array]:
    """Return the mean of the counts and the background, at its likeliest for this signal.

    The background and its Gaussian estimate, ``measured``, are in units of ``error``.
    """
    # The mean solves mu^2 - linear mu - error^2 n = 0, written so that nothing cancels.
    linear = signal + error * (measured - error)
    constant = error * error * n
    root = np.sqrt(linear * linear + 4.0 * constant) + np.abs(linear)
    mean = np.maximum(linear, 0.0) + 2.0 * constant / (root + TINY)
    mean = np.maximum(mean, signal)
    # (mean - signal) / error would lose its digits at a small error.
    stationary = measured + error * n / (mean + TINY) - error
    least = np.maximum(-signal, 0.0) / (error + TINY)  # keeps background and mean non-negative
    return mean, np.maximum(stationary, least)


def pgstat_deviance(n: Any, measured: Any, error: Any, signal: Any) -> Array:
    """Deviance of counts and a Gaussian estimate of their background, which is profiled."""
    mean, background = pgstat_means(n, measured, error, signal)
    saturated = np.minimum(measured, 0.0) ** 2
    return np.asarray(deviance(n, mean) + (measured - background) ** 2 - saturated)


def cstat(n: ArrayLike, mu: ArrayLike) -> Numbers:
    r"""Poisson statistic of each bin, measured from the saturated model.

    .. math:: C(n, \mu) = 2\,[\mu - n + n \ln(n / \mu)]

    Parameters
    ----------
    n : array-like
        Observed counts. They need not be whole numbers.
    mu : array-like
        Expected counts.

    Returns
    -------
    float or array
        -2 ln L. It is infinite for an impossible prediction: negative, or zero with ``n > 0``.

    References
    ----------
    Cash 1979, ApJ 228, 939.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.cstat([0, 4, 5], [2.5, 5, 5]).round(4)
    array([5.    , 0.2149, 0.    ])
    """
    checks.same_bins(n=n, mu=mu)
    counts, keep_n = checks.masked(n, "n", checks.NON_NEGATIVE)
    mean, keep_mu = checks.masked(mu, "mu")
    checks.common_shape(n=counts, mu=mean)
    with np.errstate(all="ignore"):
        values = np.maximum(poisson_deviance(counts, mean), 0.0)
    return checks.output(values, keep_n, keep_mu)


def wstat(n_on: ArrayLike, n_off: ArrayLike, alpha: ArrayLike, signal: ArrayLike) -> Numbers:
    r"""ON/OFF statistic of each bin, with its background profiled.

    .. math:: W = \min_{b \ge 0}\; C(n_\mathrm{on}, s + \alpha b) + C(n_\mathrm{off}, b)

    where :math:`C` is `cstat` and the ON mean is not negative.

    Parameters
    ----------
    n_on, n_off : array-like
        Counts in the ON and OFF regions.
    alpha : array-like
        ON exposure over OFF exposure.
    signal : array-like
        Expected signal counts, which may be negative.

    Returns
    -------
    float or array
        -2 ln L, which is 0 at ``signal = n_on - alpha * n_off``.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.wstat(7, 0, 0.2, 0) ** 0.5, 4)
    5.0085
    """
    checks.same_bins(n_on=n_on, n_off=n_off)
    n_on, keep_on = checks.masked(n_on, "n_on", checks.NON_NEGATIVE)
    n_off, keep_off = checks.masked(n_off, "n_off", checks.NON_NEGATIVE)
    alpha, keep_alpha = checks.masked(alpha, "alpha", checks.POSITIVE)
    signal, keep_signal = checks.masked(signal, "signal")
    checks.common_shape(n_on=n_on, n_off=n_off, alpha=alpha, signal=signal)
    with np.errstate(all="ignore"):
        values = np.maximum(onoff_deviance(n_on, n_off, alpha, signal), 0.0)
    return checks.output(values, keep_on, keep_off, keep_alpha, keep_signal)
