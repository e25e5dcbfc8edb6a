"""The unified interval of Feldman and Cousins (1998) for a Gaussian measurement."""

from __future__ import annotations

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.numerics.arrays import Array, patch, select
from gammalike.numerics.roots import find_root
from gammalike.results import Interval
from gammalike.stats.significance import Level, level


def feldman_cousins_gaussian(
    value: ArrayLike, error: ArrayLike = 1.0, cl: float | None = None, *, sigma: float | None = None
) -> Interval:
    r"""Unified interval for a Gaussian measurement of a mean that cannot be negative.

    Outcomes are ranked by :math:`L(x \mid \mu) / L(x \mid \max(x, 0))`, as by Feldman and Cousins.

    Parameters
    ----------
    value, error : array-like
        The measurement, which may be negative, and its standard deviation.
    cl, sigma : float, optional
        The level, 68.27 % by default.

    Returns
    -------
    Interval

    References
    ----------
    Feldman and Cousins 1998, Phys. Rev. D 57, 3873.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.feldman_cousins_gaussian([-1, 0, 3], cl=0.9).upper.round(2)
    array([0.81, 1.64, 4.64])
    """
    chosen = level(cl, sigma, 2)
    checks.same_dimension(value=value, error=error)
    measured, keep = checks.masked(value, "value", unit=checks.STANDARD)
    width, keep_width = checks.masked(error, "error", checks.POSITIVE, checks.STANDARD)
    shape = checks.common_shape(value=measured, error=width)
    x = np.ravel(measured / width)
    with np.errstate(all="ignore"):
        upper = _gaussian_upper(x, chosen)
        lower = _gaussian_lower(x, chosen)

    def as_given(in_sigmas: Array) -> Numbers:
        return checks.output(in_sigmas.reshape(shape) * width, keep, keep_width)

    return Interval(
        name="mean",
        lower=as_given(lower),
        upper=as_given(upper),
        best=as_given(np.maximum(x, 0.0)),
        cl=chosen.cl,
        method="feldman-cousins",
    )


def _gaussian_upper(x: Array, chosen: Level) -> Numbers:
    """Return the upper end for a measurement of unit error."""
    z = chosen.z
    best = np.maximum(x, 0.0)
    guess = best + z / (1 + np.maximum(-x, 0.0))  # far below 0, the end falls like 1 / |x|
    return find_root(
        _gaussian_overshoot, (x, z), guess, best, np.inf, inner_value=-z, tolerance=1e-9
    )


def _gaussian_lower(x: Array, chosen: Level) -> Numbers:
    """Return the lower end for a measurement of unit error."""
    z = chosen.z

    def above_zero(x: Array) -> Numbers:
        guess = np.maximum(x - z, x / 2)
        return find_root(
            _gaussian_overshoot, (x, z), guess, x, 0 * x, inner_value=-z, tolerance=1e-9
        )

    # A mean of 0 rejects only high outcomes, so both tails' probability lies on that side.
    excludes_zero = scipy.special.ndtr(-x) < 2 * np.exp(chosen.log_tail)
    return patch(excludes_zero, above_zero, (x,), 0 * x)


def _gaussian_overshoot(mean: Array, x: Array, z: float) -> tuple[Array, None]:
    """Return the two-sided significance with which x rejects a mean, less z."""
    q = select(x < 0, mean * (mean - 2 * x), (x - mean) ** 2)  # -2 ln of the likelihood ratio
    # The distances from the mean to the two outcomes that have this q.
    above = np.sqrt(q)
    below = select(q <= mean**2, above, (q + mean**2) / (2 * mean))
    p_value = scipy.special.ndtr(-above) + scipy.special.ndtr(-below)
    return -scipy.special.ndtri(p_value / 2) - z, None
