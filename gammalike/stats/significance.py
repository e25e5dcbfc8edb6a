"""Conversions between p-values, sigmas, test statistics and confidence levels.

Tails are handled as logarithms, so nothing underflows at high significance.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY

TS_ROUNDING = 1e-3
"""A TS this far below zero is what a converged fit leaves. Anything lower is a failed fit."""

CLS_BANDS = (-2, -1, 0, 1, 2)
"""The background fluctuations, in sigma, at which expected CLs limits are given."""

FAR_TAIL = 1e-280
"""A smaller tail is close to underflow, at 1e-308, and comes from a continued fraction."""

_LOWEST_LOG_P = -600
"""The lowest ln p that is handed to SciPy as p itself: exp(-600) = 3e-261 does not underflow."""
_NEWTON_STEPS = 8
_FRACTION_DEPTH = 20
_DEFAULT_LIMIT_CL = 0.95


def p_to_sigma(p: ArrayLike, sides: int = 1, *, log: bool = False) -> Numbers:
    r"""Significance of a p-value: :math:`\sigma = -\Phi^{-1}(p / \mathrm{sides})`.

    Parameters
    ----------
    p : array-like
        The p-value.
    sides : {1, 2}
        Whether ``p`` is one normal tail, as for a detection, or both.
    log : bool
        Whether ``p`` is given as its natural logarithm.

    Returns
    -------
    float or array
        The significance.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.p_to_sigma(2.87e-7), 3), round(gl.p_to_sigma(0.05, sides=2), 3)
    (5.0, 1.96)
    """
    checks.choice(sides, "sides", (1, 2))
    values, keep = checks.masked(p, "p", checks.NUMBER if log else checks.PROBABILITY)
    if log:
        log_p = values if keep is None else np.where(keep, values, 0.0)
        checks.require(log_p <= 0, "p", "at most 0 with log=True", log_p)
    else:
        with np.errstate(divide="ignore"):
            log_p = np.log(values)
    sigma = 0.0 - scipy.special.ndtri_exp(log_p - np.log(sides))  # a plain minus gives -0.0
    return checks.output(sigma, keep)


def sigma_to_p(sigma: ArrayLike, sides: int = 1, *, log: bool = False) -> Numbers:
    r"""P-value of a significance: :math:`p = \mathrm{sides} \cdot \Phi(-\sigma)`.

    Parameters
    ----------
    sigma : array-like
        The significance, which may be negative if one-sided.
    sides : {1, 2}
        Whether to count one normal tail or both.
    log : bool
        Return ln p. Beyond 38 sigma, p itself rounds to 0.

    Returns
    -------
    float or array
        The p-value.

    Examples
    --------
    >>> import gammalike as gl
    >>> f"{gl.sigma_to_p(5):.3g}", round(gl.sigma_to_p(100, log=True), 1)
    ('2.87e-07', -5005.5)
    """
    checks.choice(sides, "sides", (1, 2))
    values, keep = checks.masked(sigma, "sigma", checks.NUMBER)
    if sides == 2:
        checks.require(values >= 0, "sigma", "non-negative with sides=2", values)
    if log:
        return checks.output(scipy.special.log_ndtr(-values) + np.log(sides), keep)
    return checks.output(sides * scipy.special.ndtr(-values), keep)


def ts_to_p(ts: ArrayLike, dof: ArrayLike = 1, *, log: bool = False) -> Numbers:
    r"""P-value of a test statistic: :math:`p = P(\chi^2_\mathrm{dof} \ge \mathrm{TS})`.

    Parameters
    ----------
    ts : array-like
        The rise of -2 ln L. Down to -0.001 it counts as 0; anything lower is an error.
    dof : array-like
        Degrees of freedom.
    log : bool
        Return ln p.

    Returns
    -------
    float or array
        The p-value.

    Examples
    --------
    >>> import gammalike as gl
    >>> f"{gl.ts_to_p(25, dof=2):.4g}"
    '3.727e-06'
    """
    values, keep = checks.masked(ts, "ts", checks.NUMBER)
    checks.require(values >= -TS_ROUNDING, "ts", "non-negative (did a fit fail?)", values)
    dof, keep_dof = checks.masked(dof, "dof", checks.POSITIVE)
    checks.common_shape(ts=values, dof=dof)
    log_p = log_chi2_tail(np.maximum(values, 0.0), dof)
    return checks.output(log_p if log else np.exp(log_p), keep, keep_dof)


def ts_to_sigma(ts: ArrayLike, dof: ArrayLike = 1) -> Numbers:
    r"""Two-sided significance of a test statistic: :math:`2\Phi(-\sigma) = p`.

    Here p is `ts_to_p`, so one degree of freedom gives :math:`\sqrt{\mathrm{TS}}`.

    Parameters
    ----------
    ts : array-like
        The rise of -2 ln L.
    dof : array-like
        Degrees of freedom.

    Returns
    -------
    float or array
        The significance.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.ts_to_sigma(2000, dof=[1, 2]).round(3)
    array([44.721, 44.631])
    """
    return p_to_sigma(ts_to_p(ts, dof, log=True), sides=2, log=True)


def sigma_to_ts(sigma: ArrayLike, dof: ArrayLike = 1) -> Numbers:
    r"""Test statistic of a two-sided significance: the inverse of `ts_to_sigma`.

    Parameters
    ----------
    sigma : array-like
        The significance. One degree of freedom gives :math:`\sigma^2`.
    dof : array-like
        Degrees of freedom.

    Returns
    -------
    float or array
        The TS.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.sigma_to_ts([1, 2], dof=2).round(2)
    array([2.3 , 6.18])
    """
    values, keep = checks.masked(sigma, "sigma", checks.NON_NEGATIVE)
    dof, keep_dof = checks.masked(dof, "dof", checks.POSITIVE)
    checks.common_shape(sigma=values, dof=dof)
    values, dof = np.broadcast_arrays(values, dof)
    return checks.output(_chi2_quantile(values, dof), keep, keep_dof)


def _chi2_quantile(sigma: Array, dof: Array) -> Array:
    """Return the chi-square value that has a two-sided significance, unchecked."""
    log_p = np.asarray(sigma_to_p(sigma, sides=2, log=True))
    # Small sigmas have p near 1, so there the precision is in the level 1 - p.
    cl = scipy.special.erf(sigma / np.sqrt(2))
    from_cl = 2 * scipy.special.gammaincinv(dof / 2, cl)
    from_p = scipy.special.chdtri(dof, np.exp(np.maximum(log_p, _LOWEST_LOG_P)))
    ts: Array = np.where(sigma < 1, from_cl, from_p)

    far = log_p < _LOWEST_LOG_P
    if far.any():
        # ln p is nearly straight here, with the slope -_gamma_fraction / ts.
        for _ in range(_NEWTON_STEPS):
            miss = log_chi2_tail(ts[far], dof[far]) - log_p[far]
            ts[far] += miss * ts[far] / _gamma_fraction(dof[far] / 2, ts[far] / 2)
    return ts


def delta_ts(
    cl: ArrayLike | None = None,
    dof: ArrayLike = 1,
    sides: int = 2,
    *,
    sigma: ArrayLike | None = None,
) -> Numbers:
    r"""Rise of -2 ln L at the edge of a confidence region: the :math:`\chi^2` quantile.

    Parameters
    ----------
    cl : array-like
        Confidence level, as a probability.
    dof : array-like
        Number of parameters that the region is for.
    sides : {2, 1}
        1 for a one-sided limit on one parameter: the quantile at ``2 * cl - 1``.
    sigma : array-like, optional
        The level in sigmas, in place of ``cl``.

    Returns
    -------
    float or array
        The increase of -2 ln L.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.delta_ts(0.95, sides=1), 4), round(gl.delta_ts(0.95), 4)
    (2.7055, 3.8415)
    """
    checks.choice(sides, "sides", (1, 2))
    if sides == 1 and np.any(np.asarray(dof) != 1):
        raise ValueError("sides=1 needs dof=1: a region in several parameters has no one side")
    if (cl is None) == (sigma is None):
        raise ValueError("give either cl or sigma")
    if sigma is not None:
        return sigma_to_ts(sigma, dof)
    values, keep = checks.masked(cl, "cl")
    if keep is not None:
        values = np.where(keep, values, 0.9)  # any valid level will do under the mask
    lowest = 0.5 if sides == 1 else 0
    rule = f"a probability above {lowest} and below 1 (use sigma= for sigmas)"
    checks.require((values > lowest) & (values < 1), "cl", rule, values)
    two_sided_cl = values if sides == 2 else 2 * values - 1
    z = np.sqrt(2) * scipy.special.erfinv(two_sided_cl)
    return sigma_to_ts(checks.output(z, keep), dof)


class Level(NamedTuple):
    """A confidence level, in each of the forms that the methods need."""

    cl: float
    z: float
    """Square root of the rise of -2 ln L at an end."""
    log_tail: float
    """ln of the probability beyond one end."""

    @property
    def floor(self) -> float:
        """Signal counts that no counting experiment can exclude: exp(-floor) is the tail."""
        return -self.log_tail


def level(cl: float | None, sigma: float | None, sides: int) -> Level:
    """Check a level. The default is 95 % for a limit (one side), and 1 sigma for an interval."""
    if cl is not None and sigma is not None:
        raise ValueError("give either cl or sigma, not both")
    if cl is None and sigma is None and sides == 1:
        cl = _DEFAULT_LIMIT_CL
    elif cl is not None:
        cl = checks.scalar(cl, "cl")

    if cl is None:
        z = 1.0 if sigma is None else checks.scalar(sigma, "sigma", checks.POSITIVE)
        cl = float(1 - sides * scipy.special.ndtr(-z))
    else:
        if not 1 - sides / 2 < cl < 1:
            delta_ts(cl, sides=sides)  # raises with the reason
        z = float(-scipy.special.ndtri((1 - cl) / sides))
    return Level(cl=cl, z=z, log_tail=float(scipy.special.log_ndtr(-z)))


def log_cls(q: Any, q_asimov: Any) -> Array:
    """Return ln CLs in the asymptotic limit, from the observed and the Asimov q-tilde."""
    z_asimov = np.sqrt(np.maximum(q_asimov, TINY))
    # Where the unbounded estimate is negative, q-tilde is linear in it and no longer a square.
    z = np.where(q <= q_asimov, np.sqrt(np.maximum(q, 0.0)), (q + q_asimov) / (2 * z_asimov))
    log_cl_sb = scipy.special.log_ndtr(-z)
    log_cl_b = scipy.special.log_ndtr(z_asimov - z)
    return np.asarray(log_cl_sb - log_cl_b)


def cls_excess(q: Numbers, q_asimov: Numbers, log_tail: float) -> Numbers:
    """Return how far CLs is below the tail, in a form that is nearly linear in the signal."""
    return np.sqrt(np.abs(log_cls(q, q_asimov)))[()] - np.sqrt(-log_tail)


def cls_expected_z(log_tail: float) -> Array:
    """Return the root of the Asimov q-tilde at the expected limit for each of `CLS_BANDS`."""
    bands = np.array(CLS_BANDS)
    # In band N, CLs = Phi(N - z) / Phi(N).
    log_cl_sb = log_tail + scipy.special.log_ndtr(bands)
    return np.asarray(bands - scipy.special.ndtri_exp(log_cl_sb))


def log_chi2_tail(ts: Array, dof: Array) -> Array:
    """Return ln of the chi-square tail, unchecked."""
    a, x = np.broadcast_arrays(dof / 2, ts / 2)
    tail = scipy.special.gammaincc(a, x)
    with np.errstate(divide="ignore"):
        from_complement = np.log1p(-scipy.special.gammainc(a, x))
        log_p = np.where(tail > 0.5, from_complement, np.log(tail))
    far = (tail < FAR_TAIL) & np.isfinite(x)
    if far.any():
        a = a[far]
        x = x[far]
        log_prefactor = a * np.log(x) - x - scipy.special.gammaln(a)
        log_p[far] = log_prefactor - np.log(_gamma_fraction(a, x))
    return np.asarray(log_p + 0.0)  # adding 0 turns -0.0 into 0.0


def _gamma_fraction(a: Array, x: Array) -> Array:
    """Return x^a exp(-x) / Gamma(a, x) far in the tail, from Legendre's continued fraction."""
    fraction = x - a + (2 * _FRACTION_DEPTH + 1)
    for k in range(_FRACTION_DEPTH, 0, -1):
        fraction = x - a + 2 * k - 1 - k * (k - a) / fraction
    return fraction
