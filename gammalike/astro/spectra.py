"""Spectral models, as differential fluxes.

Energies are in TeV and fluxes in 1/(cm2 s TeV), unless you use other units throughout. Every model
takes the keyword ``unit``, in which its amplitude is counted. A plain ``Minuit`` needs parameters
near 1, so give it ``functools.partial(power_law, unit=1e-12)``; `gammalike.fit` works at any scale.
"""

from typing import Annotated, Any

import numpy as np

from gammalike.inputs.checks import Numbers
from gammalike.inputs.dimensions import DIFFERENTIAL, ENERGY, INTEGRAL, PER_ENERGY, PURE, spectrum
from gammalike.inputs.model import as_floats, smooth
from gammalike.inputs.units import plain_number
from gammalike.stats.kernels import TINY

__all__ = [
    "band",
    "broken_power_law",
    "cutoff_power_law",
    "gaussian_line",
    "log_parabola",
    "power_law",
]

NonNegative = Annotated[float, 0:]


def _log_ratio(energy: Any, reference: Any) -> Numbers:
    energy = as_floats(energy, "energy", "TeV")
    if type(reference) is float and reference == 1:
        return np.log(energy)
    return np.log(energy / as_floats(reference, "reference", "TeV"))


@smooth
@spectrum(amplitude=DIFFERENTIAL, index=PURE)
def power_law(
    energy: Any, amplitude: NonNegative, index: float, *, reference: Any = 1.0, unit: float = 1.0
) -> Numbers:
    r"""Power law: :math:`A\,(E / E_0)^{-\Gamma}`.

    Parameters
    ----------
    energy : array-like
        :math:`E`.
    amplitude, index : float
        :math:`A \ge 0`, the flux at the reference energy, and :math:`\Gamma`.
    reference, unit : float
        :math:`E_0`, and the unit of the amplitude.

    Returns
    -------
    float or array
        The differential flux.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(f"{gl.spectra.power_law(2, 4, 2, unit=1e-11):.3g}")
    1e-11
    """
    return amplitude * unit * np.exp(-index * _log_ratio(energy, reference))


@smooth
@spectrum(amplitude=DIFFERENTIAL, alpha=PURE, beta=PURE)
def log_parabola(
    energy: Any,
    amplitude: NonNegative,
    alpha: float,
    beta: float,
    *,
    reference: Any = 1.0,
    unit: float = 1.0,
) -> Numbers:
    r"""Log-parabola: :math:`A\,(E / E_0)^{-\alpha - \beta \ln(E / E_0)}`.

    The logarithm is the natural one. A beta published for log10 is ln 10 times this one.

    Parameters
    ----------
    energy, amplitude, reference, unit
        As for `power_law`.
    alpha, beta : float
        The index at the reference energy, and the curvature.

    Returns
    -------
    float or array
        The differential flux.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(f"{gl.spectra.log_parabola(10, 1, 2, 0.1):.3g}")
    0.00588
    """
    log = _log_ratio(energy, reference)
    return amplitude * unit * np.exp((-alpha - beta * log) * log)


@smooth
@spectrum(amplitude=DIFFERENTIAL, index=PURE, lambda_=PER_ENERGY)
def cutoff_power_law(
    energy: Any,
    amplitude: NonNegative,
    index: float,
    lambda_: float,
    *,
    reference: Any = 1.0,
    unit: float = 1.0,
) -> Numbers:
    r"""Power law with an exponential cutoff: :math:`A\,(E / E_0)^{-\Gamma} e^{-\lambda E}`.

    Parameters
    ----------
    energy, amplitude, index, reference, unit
        As for `power_law`.
    lambda_ : float
        One over the cutoff energy. It has no bound, so that 0 is an ordinary null hypothesis.

    Returns
    -------
    float or array
        The differential flux.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(f"{gl.spectra.cutoff_power_law(10, 1, 2, 0.1):.3g}")
    0.00368
    """
    energy = as_floats(energy, "energy", "TeV")
    exponent = (
        -index * _log_ratio(energy, reference)
        - plain_number(lambda_, "lambda_", "1 / TeV") * energy
    )
    return amplitude * unit * np.exp(exponent)


@spectrum(amplitude=DIFFERENTIAL, index1=PURE, index2=PURE, e_break=ENERGY)
def broken_power_law(
    energy: Any,
    amplitude: NonNegative,
    index1: float,
    index2: float,
    e_break: NonNegative,
    *,
    unit: float = 1.0,
) -> Numbers:
    r"""Broken power law: :math:`A\,(E / E_b)^{-\Gamma_1}` below the break, :math:`\Gamma_2` above.

    Parameters
    ----------
    energy, unit
        As for `power_law`.
    amplitude, e_break : float
        The flux at the break, and its energy :math:`E_b`.
    index1, index2 : float
        The indices below and above the break.

    Returns
    -------
    float or array
        The differential flux.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.spectra.broken_power_law([1, 2, 4], 1, 1, 3, 2).round(3)
    array([2.   , 1.   , 0.125])
    """
    log = _log_ratio(energy, e_break)
    return amplitude * unit * np.exp(-np.where(log < 0, index1, index2) * log)


@spectrum(amplitude=DIFFERENTIAL, alpha=PURE, beta=PURE, e_peak=ENERGY)
def band(
    energy: Any,
    amplitude: NonNegative,
    alpha: Annotated[float, -2:],
    beta: Annotated[float, :-2],
    e_peak: NonNegative,
    *,
    reference: Any = 100.0,
    unit: float = 1.0,
) -> Numbers:
    r"""The Band function of gamma-ray bursts.

    .. math:: A\,(E / E_0)^{\alpha}\, e^{-E / E_c}, \qquad E_c = E_\mathrm{peak} / (2 + \alpha)

    up to :math:`(\alpha - \beta) E_c`, where it goes over smoothly into :math:`E^\beta`.

    Parameters
    ----------
    energy, amplitude, unit
        As for `power_law`.
    alpha, beta : float
        The exponents at low and at high energies. As is usual for bursts, and unlike the index of
        `power_law`, they have their sign: :math:`\beta \le -2 \le \alpha`.
    e_peak : float
        The energy at which :math:`E^2 f(E)` peaks.
    reference : float
        :math:`E_0`. The default is the usual one for a spectrum in keV.

    Returns
    -------
    float or array
        The differential flux.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.spectra.band([100, 1000], 0.01, -1, -2.5, 200).round(6)
    array([6.065e-03, 3.700e-05])
    """
    e_peak = plain_number(e_peak, "e_peak", "TeV")
    folds, step = as_floats(energy, "energy", "TeV") * (2 + alpha) / e_peak, alpha - beta
    beyond = np.log(np.maximum(folds / (step + TINY), 1.0))
    exponent = alpha * _log_ratio(energy, reference) - np.minimum(folds, step) - step * beyond
    return amplitude * unit * np.exp(exponent)


@spectrum(amplitude=INTEGRAL, mean=ENERGY, sigma=ENERGY)
def gaussian_line(
    energy: Any, amplitude: NonNegative, mean: float, sigma: NonNegative, *, unit: float = 1.0
) -> Numbers:
    r"""Gaussian line: :math:`A\, e^{-(E - \mu)^2 / 2\sigma^2} / (\sqrt{2\pi}\,\sigma)`.

    Parameters
    ----------
    energy, unit
        As for `power_law`.
    amplitude : float
        The integral flux of the line, in 1/(cm2 s).
    mean, sigma : float
        Its position and standard deviation.

    Returns
    -------
    float or array
        The differential flux.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.Response([1, 10]).fold(gl.spectra.gaussian_line, 7, 3, 1e-4).round(6)
    array([7.])
    """
    pull = (as_floats(energy, "energy", "TeV") - mean) / sigma
    return amplitude * unit / np.sqrt(2 * np.pi) / sigma * np.exp(-0.5 * pull * pull)
