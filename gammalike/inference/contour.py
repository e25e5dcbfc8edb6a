"""Confidence regions for two parameters."""

from typing import Any

import numpy as np

from gammalike.fitting.fit import as_fit
from gammalike.fitting.objective import FitError
from gammalike.fitting.profile import from_lowest, loose_names
from gammalike.fitting.result import Fit
from gammalike.inference.quantities import printed_unit
from gammalike.inference.region import Untraceable, outline
from gammalike.inputs import checks
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows, between, percent
from gammalike.results import Table, result
from gammalike.stats.significance import level, sigma_to_ts


@result
class Contour(Table):
    """The edge of a joint confidence region.

    Attributes
    ----------
    names : (str, str)
        The parameters.
    x, y : array
        Their values along the closed curve.
    best : (float, float)
        Their values at the minimum.
    cl, delta_ts : float
        The level, and the rise of -2 ln L on the curve.
    has_other_pieces : bool
        Whether values around another minimum, outside the curve, are allowed too.
    units : (str, str)
        The parameters' units, where they are known.
    """

    names: tuple[str, str]
    x: Array
    y: Array
    best: tuple[float, float]
    cl: float
    delta_ts: float
    has_other_pieces: bool = False
    units: tuple[str, str] = ("", "")

    @property
    def points(self) -> Array:
        """The curve with shape (points, 2), as from ``Minuit.mncontour``."""
        return np.column_stack([self.x, self.y])

    def to_dict(self) -> dict[str, Any]:
        """Return one column per parameter."""
        return dict(zip(self.names, (self.x, self.y), strict=True))

    def _units(self) -> dict[str, str]:
        return dict(zip(self.names, self.units, strict=True))

    def _title(self) -> str:
        return f"{percent(self.cl)} joint profile contour (rise {self.delta_ts:.3f})"

    def _rows(self) -> Rows:
        columns = zip(self.names, (self.x, self.y), self.units, strict=True)
        return [(name, between(own.min(), own.max(), unit)) for name, own, unit in columns]


def contour(
    fit: Any,
    name1: str,
    name2: str,
    cl: float | None = None,
    *,
    sigma: float | None = None,
    size: int = 48,
) -> Contour:
    r"""Trace the region that covers two parameters jointly, with the others profiled.

    Its edge is at a rise of :math:`-2 \ln(1 - \mathrm{cl})`, or on a parameter's bound.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    name1, name2 : str
        The parameters.
    cl, sigma : float, optional
        The level, 68.27 % by default. The contour whose extent is the 1 sigma interval of each
        parameter has ``cl=0.393``.
    size : int
        Number of points. A region whose shape needs more gets more.

    Returns
    -------
    Contour

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(lambda a, b: a**2 + (b / 2) ** 2, {"a": 1, "b": 1})
    >>> print(gl.contour(fit, "a", "b").y.max().round(2))
    3.03
    """
    fit = as_fit(fit)
    chosen = level(cl, sigma, 2)
    size = checks.integer(size, "size", 4)
    positions = [fit.objective.free_index(name) for name in (name1, name2)]
    if name1 == name2:
        raise ValueError("name1 and name2 must be different parameters")
    delta_ts = sigma_to_ts(chosen.z, 2)

    def draw(best: Fit) -> Contour:
        points, elsewhere = outline(best, positions, np.sqrt(delta_ts), size)
        notes = best.caveats
        if elsewhere is not None:
            where = f"{name1} = {elsewhere[0]:.5g}, {name2} = {elsewhere[1]:.5g}"
            notes += (f"values near {where} are allowed too, around another minimum",)
        x, y = np.vstack([points, points[:1]]).T
        return Contour(
            names=(name1, name2),
            x=x,
            y=y,
            best=(best.values[name1], best.values[name2]),
            cl=chosen.cl,
            delta_ts=delta_ts,
            has_other_pieces=elsewhere is not None,
            units=(printed_unit(best.objective, name1), printed_unit(best.objective, name2)),
            notes=notes,
        )

    try:
        return from_lowest(fit, draw)
    except Untraceable:
        raise FitError(
            f"the region of {name1} and {name2} is too ragged to trace; "
            f"fix {loose_names(fit.objective)}, or give bounds with limits="
        ) from None
