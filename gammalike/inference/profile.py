"""The profile likelihood as a curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.fitting.fit import as_fit
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.profile import from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference.quantities import Quantity, printed_unit
from gammalike.inputs import checks
from gammalike.numerics.arrays import Array
from gammalike.printing import show
from gammalike.results import Table, result

_OPEN_SPAN = 5  # a side that never reaches its level is shown this many times as far as expected


@result
class Profile(Table):
    """A profile likelihood curve.

    Attributes
    ----------
    name : str
        The parameter.
    values, delta_ts : array
        Its trial values, and the rise of -2 ln L at each.
    best : float
        Its value at the minimum.
    unit : str
        The unit of the values, if it is known.
    """

    name: str
    values: Array
    delta_ts: Array
    best: float
    unit: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Return the columns ``values`` and ``delta_ts``."""
        return {"values": self.values, "delta_ts": self.delta_ts}

    def _units(self) -> dict[str, str]:
        return {"values": self.unit}

    def _title(self) -> str:
        return f"Profile likelihood of {self.name} (best {show(self.best)})"


def profile(
    fit: Any,
    name: str | Callable[..., Any],
    values: ArrayLike | None = None,
    *,
    sigma: float = 3.0,
    size: int = 41,
) -> Profile:
    r"""Scan the profile likelihood of one parameter.

    .. math:: \Delta(\theta) = \min_\nu [-2 \ln L(\theta, \nu)] + 2 \ln L_\mathrm{max}

    If the scan finds a better minimum, it counts from there and says so.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    name : str or callable
        The parameter, or a function of the parameters as for `propagate`.
    values : array-like, optional
        Where to evaluate. By default, ``size`` values that span the ``sigma`` interval.
    sigma, size : float
        See ``values``.

    Returns
    -------
    Profile

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(9), {"signal": 5})
    >>> gl.profile(fit, "signal", [6, 9, 12]).delta_ts.round(2)
    array([1.3 , 0.  , 0.82])
    """
    fit = as_fit(fit)
    quantity = Quantity.of(fit, name)
    z = checks.scalar(sigma, "sigma", checks.POSITIVE)
    size = checks.integer(size, "size", 2)
    given = None
    if values is not None:
        unit = fit.objective.unit_for(name) if quantity.unit is None else quantity.unit
        given = checks.array(values, "values", unit=unit).flatten()
        for value in given if quantity.function is None else ():
            fit.objective.check_range({quantity.at[0]: value}, "values")

    def scan(best: Fit) -> Profile:
        likelihood = quantity.likelihood(best)
        grid = _spanning(likelihood, z, size) if given is None else given
        return Profile(
            name=quantity.name,
            values=grid,
            delta_ts=likelihood.curve(grid),
            best=likelihood.best,
            unit=printed_unit(best.objective, name),
            notes=best.caveats,
        )

    return from_lowest(fit, scan)


def _spanning(likelihood: Likelihood, z: float, size: int) -> Array:
    ends = np.array([likelihood.reach(z, -1), likelihood.reach(z, 1)])
    open_ends = likelihood.best + np.array([-1, 1]) * _OPEN_SPAN * z * likelihood.held.widths
    low, high = np.where(np.isfinite(ends), ends, open_ends)
    return np.linspace(low, high, size)
