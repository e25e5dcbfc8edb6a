"""Tests for a pulse in photon phases."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.rounding import refuse_angles, refuse_coarse_phases
from gammalike.numerics.arrays import Array, Mask
from gammalike.printing import Rows, show_p
from gammalike.results import Test, result, two_sided
from gammalike.stats.harmonics import asymptotic_log_p, h_handicaps, log_tail, z2_handicaps
from gammalike.stats.pulses import phase_sums


def read_weighted(
    values: Any, name: str, weights: Any, unit: str = ""
) -> tuple[Array, Array, Mask | None]:
    """Return one number and one weight per event, and which events are not masked.

    Without a ``unit`` the numbers are phases, and are returned in turns.
    """
    given_unit = checks.unit_of(values)
    if not unit and given_unit and given_unit.is_equivalent("cycle"):
        unit = "cycle"
    numbers, keep = checks.masked(values, name, unit=unit)
    if numbers.ndim != 1:
        raise ValueError(f"{name} must list one number per event, but has shape {numbers.shape}")
    given, keep_weights = checks.masked(
        1.0 if weights is None else weights, "weights", checks.NON_NEGATIVE
    )
    given = checks.to_shape(given, "weights", numbers.shape)
    keep = checks.keep_all(keep, keep_weights)
    if not np.any(given if keep is None else given[keep]):
        raise ValueError(f"{name} has no events, or none with a weight")
    if not unit:
        refuse_angles(numbers if keep is None else numbers[keep], name)
    return numbers, given, keep


def kept_events(values: Any, name: str, weights: Any, unit: str = "") -> tuple[Array, Array]:
    """Return the unmasked events, and their weights scaled to a unit sum of squares."""
    numbers, given, keep = read_weighted(values, name, weights, unit)
    if keep is not None:
        numbers = numbers[keep]
        given = given[keep]
    given = given / given.max()
    return numbers, given / np.linalg.norm(given)


@result
class Pulsation(Test):
    """The result of `z2_test`.

    Attributes
    ----------
    z2 : float
        The summed power of the harmonics.
    harmonics : int
        Their number.
    p_value, significance : float
        The chance that uniform phases give as much, and that in two-sided sigmas.
    asymptotic_log_p : float
        ln of the p-value for infinitely many events, which other programs quote.
    """

    z2: float
    harmonics: int
    asymptotic_log_p: float

    def _title(self) -> str:
        return "Z^2 test of uniform phases"

    def _rows(self) -> Rows:
        return [
            ("Z^2", self.z2),
            ("harmonics", self.harmonics),
            *super()._rows(),
            ("asymptotic p-value", show_p(self.asymptotic_log_p)),
        ]


@result
class HTest(Pulsation):
    """The result of `h_test`: a `Pulsation` at the best number of harmonics.

    Attributes
    ----------
    h : float
        The H statistic.
    """

    h: float

    def _title(self) -> str:
        return "H test of uniform phases"

    def _rows(self) -> Rows:
        return [("H", self.h), *super()._rows()[1:]]


def _powers(phases: Any, weights: Any, harmonics: int) -> tuple[Array, Array]:
    """Return Z^2 for 1, 2, ... harmonics, and the events' scaled weights."""
    phases, weights = kept_events(phases, "phases", weights)
    refuse_coarse_phases(phases, harmonics)
    sums = phase_sums(phases % 1, weights, harmonics)
    return 2 * np.cumsum(np.abs(sums) ** 2), weights


def _chances(value: float, handicaps: Array, weights: Array) -> dict[str, Any]:
    """Return the fields of a `Pulsation` that state its p-values."""
    return {
        "asymptotic_log_p": asymptotic_log_p(value, handicaps),
        **two_sided(log_tail(value, handicaps, weights)),
    }


def z2_test(
    phases: ArrayLike, weights: ArrayLike | None = None, *, harmonics: int = 2
) -> Pulsation:
    r"""Test phases for a pulse with a fixed number of harmonics; one gives the Rayleigh test.

    .. math:: Z^2_m = \frac{2}{\sum w_j^2} \sum_{k=1}^m \Big|\sum_j w_j e^{2\pi i k \phi_j}\Big|^2

    For many uniform phases it follows :math:`\chi^2_{2m}`. The p-value is that for the given number
    of events and their weights. Where that law is not close, it comes from toys with a fixed seed.

    Parameters
    ----------
    phases : array-like
        In turns, which may run beyond 1, or an angle with its unit.
    weights : array-like, optional
        Such as each photon's probability of coming from the source.
    harmonics : int
        :math:`m`.

    Returns
    -------
    Pulsation

    Raises
    ------
    ValueError
        If plain phases span just the range of radians or degrees, or are rounded so coarsely that
        the rounding would pass for a pulse.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.z2_test([0.1] * 40 + [0.6] * 20, harmonics=1).z2, 2)
    13.33
    """
    harmonics = checks.integer(harmonics, "harmonics")
    powers, weights = _powers(phases, weights, harmonics)
    z2 = float(powers[-1])
    return Pulsation(z2=z2, harmonics=harmonics, **_chances(z2, z2_handicaps(harmonics), weights))


def h_test(phases: ArrayLike, weights: ArrayLike | None = None, *, harmonics: int = 20) -> HTest:
    r"""Test phases for a pulse of unknown shape: :math:`H = \max_m [Z^2_m - 4 (m - 1)]`.

    For many events, and up to :math:`M` harmonics,

    .. math:: p = e^{-H/2} \sum_{k=0}^{M-1} \frac{H (H + 4k)^{k-1}}{k!\,(2 e^2)^k}

    That law overstates a narrow pulse of few events, so the p-value is found as in `z2_test`.

    Parameters
    ----------
    phases, weights
        As for `z2_test`.
    harmonics : int
        :math:`M`.

    Returns
    -------
    HTest

    See Also
    --------
    z2_test, PulseTemplate, frequency_search

    References
    ----------
    Kerr 2011, arXiv:1103.2128.

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> found = gl.h_test(np.r_[np.linspace(0, 1, 80, endpoint=False), np.linspace(0.2, 0.3, 20)])
    >>> round(found.h, 1), found.harmonics, round(found.significance, 1)
    (12.6, 4, 2.7)
    """
    handicaps = h_handicaps(checks.integer(harmonics, "harmonics"))
    powers, weights = _powers(phases, weights, len(handicaps))
    best = int(np.argmax(powers - handicaps))
    h = float(powers[best] - handicaps[best])
    return HTest(h=h, z2=float(powers[best]), harmonics=best + 1, **_chances(h, handicaps, weights))
