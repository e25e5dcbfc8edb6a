"""Point-spread functions: densities per square degree at an angle in degrees from the source."""

from typing import Annotated, Any

import numpy as np

from gammalike.inputs.checks import Numbers

__all__ = ["double_gaussian", "gaussian", "king"]

Width = Annotated[float, 0:]
"""iminuit reads such a slice as the limits of a parameter."""


def gaussian(r: Any, sigma: Width) -> Numbers:
    r"""Gaussian: :math:`e^{-r^2 / 2\sigma^2} / (2\pi\sigma^2)`.

    Parameters
    ----------
    r : array-like
        The angle.
    sigma : float
        The standard deviation along one axis. 68 % of the events lie within 1.51 times this.

    Returns
    -------
    float or array
        The density per square degree.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(gl.psf.gaussian(0, 0.1).round(2))
    15.92
    """
    return np.exp(-0.5 * np.divide(r, sigma) ** 2) / (2 * np.pi * sigma**2)


def double_gaussian(
    r: Any, sigma1: Width, sigma2: Width, fraction: Annotated[float, 0:1]
) -> Numbers:
    r"""Two Gaussians: :math:`f\, G(r; \sigma_1) + (1 - f)\, G(r; \sigma_2)`.

    Parameters
    ----------
    r : array-like
        The angle.
    sigma1, sigma2, fraction : float
        The two widths, and the share of the events in the first.

    Returns
    -------
    float or array
        The density per square degree.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(gl.psf.double_gaussian(0, 0.1, 0.2, 0.5).round(2))
    9.95
    """
    return fraction * gaussian(r, sigma1) + (1 - fraction) * gaussian(r, sigma2)


def king(r: Any, sigma: Width, gamma: Annotated[float, 1.01:1000]) -> Numbers:
    r"""King profile, with a power-law tail.

    .. math:: \frac{1 - 1/\gamma}{2\pi\sigma^2} (1 + r^2 / 2\gamma\sigma^2)^{-\gamma}

    Parameters
    ----------
    r : array-like
        The angle.
    sigma, gamma : float
        The core's width, and the tail's index. A large index gives a Gaussian.

    Returns
    -------
    float or array
        The density per square degree.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(gl.psf.king(0, 0.1, 2).round(2))
    7.96
    """
    peak = (1 - 1 / gamma) / (2 * np.pi * sigma**2)
    falloff = (1 + np.divide(r, sigma) ** 2 / (2 * gamma)) ** -gamma
    return peak * falloff
