"""Published likelihood curves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.curves import Curves, TableLaw, read_table
from gammalike.cost.data import DataCost
from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Limits, Model, flat, own_parameters
from gammalike.inputs.units import base_units
from gammalike.instrument.nuisances import ONE, Nuisance, Signature
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array


class Tabulated(DataCost):
    r"""A tabulated -2 ln L, for combining experiments without their data.

    .. math:: -2 \ln L = \sum_i \Delta_i(\epsilon\, f(x_i))

    :math:`\Delta_i` is a cubic spline through row i, kept from overshooting. The cost is infinite
    outside the table, and a fit, test or limit that needs more raises. Only a row that stops so
    near 0 that it is straight there is continued to 0.

    Parameters
    ----------
    values, delta_ts : array-like
        Ordered values of the tabulated quantity, and -2 ln L at each, as from `profile`.
        A table of ln L must be multiplied by -2. With several bands, each has a row. Rows may
        differ in length, and masked points are left out. So are infinite ones at a row's ends.
    x : float or array-like, optional
        What the model gets for each row, such as a flux point's energy. Its shape is (bands,),
        or (dimensions, bands).
    model : callable, optional
        ``f(x, a, b, ...)``, which predicts the tabulated quantity. Without one, that quantity is
        the parameter ``signal``. If the table has no negative values, a parameter without limits
        that multiplies the whole model is kept non-negative.
    efficiency : float or measurement
        :math:`\epsilon`, such as an uncertain J-factor.
    name : str or sequence of str, optional
        Other names for the parameters.
    energy_unit : str, optional
        The unit of the model's energies, to which quantities are converted. By default TeV.

    Examples
    --------
    >>> import gammalike as gl
    >>> ours = gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> table = gl.profile(ours, "signal").to_dict()  # plain arrays, to be published
    >>> joint = gl.fit(gl.Tabulated(**table) + gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> round(gl.upper_limit(joint, "signal").value, 2)
    12.04
    """

    _public = "predicted"
    _data = ("delta_ts",)
    _follows_energy_unit = True
    values: Array
    delta_ts: Array
    x: Numbers | None

    def __init__(
        self,
        values: ArrayLike,
        delta_ts: ArrayLike,
        x: ArrayLike | None = None,
        model: Function | None = None,
        *,
        efficiency: Nuisance = 1.0,
        name: str | Sequence[str] | None = None,
        energy_unit: str | None = None,
    ) -> None:
        if (x is None) != (model is None):
            raise TypeError("x and model go together")
        self._store(energy_unit=None if energy_unit is None else str(energy_unit))
        signature = Signature(Model(flat if model is None else model).parameters(name))
        self._model_size = len(signature.parameters)
        self._efficiency = signature.add("efficiency", efficiency)
        super().__init__(signature, model, None, values=values, delta_ts=delta_ts, x=x)
        self._narrow(self._own_limits() if model is None else self._amplitude_limits())

    def _load(self, delta_ts: Any, **first: Any) -> None:  # type: ignore[override]
        """``first`` holds the values and x, which cannot be assigned later."""
        unit = base_units(self.energy_unit)
        values, rises = read_table(first["values"] if first else self.values, delta_ts, unit)
        self._curves = Curves(values, rises)
        x = first["x"] if first else self.x
        self._x = _read_x(x, len(self._curves.low), unit)
        is_one_number = values.ndim == self._x.ndim == 1
        stored = self._x.item() if is_one_number else self._x
        self._store(values=values, delta_ts=rises, x=None if x is None else stored)
        units = replace(self._model_units, result=self._units.get("values"))
        function = Model(flat if self.model is None else self.model, self._x.ndim)
        self._function = function.in_units(units, self._x[..., :1])

    def _own_limits(self) -> Limits:
        """Return the range of a parameter that is the tabulated quantity itself."""
        low = float(self._curves.low.max())
        high = float(self._curves.high.min())
        if self._efficiency == ONE:
            return {self.parameters[0]: (low, high)}
        return {self.parameters[0]: (0.0, np.inf)} if low == 0 else {}

    @np.errstate(all="ignore")
    def _amplitude_limits(self) -> Limits:
        """Return a bound of 0 for a factor of the whole model, which a deficit would run into."""
        if self._curves.low.min() < 0 or not np.any(self._curves.low == 0):
            return {}
        typical = [p.value or 1.0 for p in own_parameters(self.model)] or [1.0] * self._model_size
        limits = self.limits
        return {
            name: (0.0, np.inf)
            for i, name in enumerate(self.parameters[: self._model_size])
            if limits[name] is None and _is_factor(self._function, self._x, typical, i)
        }

    def curve(self, args: Args) -> Array:
        """Return the model's value for each row."""
        return self._function(self._x, args[: self._model_size])

    def predicted(self, args: Args) -> Numbers:
        """Return the tabulated quantity for these values: one number, or one for each row."""
        values = self._predict(args)
        return values.item() if self.values.ndim == 1 else values

    def statistic(self, args: Args) -> float:
        """Return the interpolated -2 ln L, or NaN outside the table."""
        return float(np.add.reduce(self._curves(self._predict(args))))

    def fitted_terms(self, plan: Any) -> list[Term]:
        """Return the table as the minimiser takes it: continued, so that a fit finds its way in."""
        return [Term(TableLaw(self._curves), (self._curves.typical,), self._as_prediction)]

    def _as_prediction(self, args: Args) -> Arrays:
        return (self._predict(args),)

    def simulate(self, args: Args, rng: np.random.Generator | None) -> NoReturn:
        """Refuse, as a table does not say how its data scatter."""
        raise TypeError(
            f"{type(self).__name__} cannot be simulated: a table of likelihoods holds no data, so "
            "it has no toys and no goodness of fit. For points from read_flux_points, use "
            "cost(model, scans=False)"
        )

    def is_at_edge(self, args: Args) -> bool:
        """Whether a prediction is at an end of its row, other than a physical one at 0."""
        return bool(self._curves.at_edge(self._predict(args)).any())

    def explain(self, args: Args) -> str | None:
        """Say so if the table is too short."""
        needed = self._predict(args)
        rows = np.flatnonzero(self._curves.at_edge(needed))
        if not rows.size:
            return None
        k = rows[0]
        where = "" if self.values.ndim == 1 else f"row {k} of "
        return (
            f"{where}Tabulated covers {self._curves.low[k]:.4g} to {self._curves.high[k]:.4g} and "
            f"does not extrapolate, but {needed[k]:.4g} or beyond is needed"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Says so if the table was continued to 0."""
        if not self._curves.is_bridged.any():
            return ()
        return ("a table stops just above 0, and was continued to 0 as a straight line",)

    def _predict(self, args: Args) -> Array:
        return self._efficiency.times(self.curve(args), args)

    def _summary(self) -> str:
        size = " x ".join(map(str, self.values.shape))
        return f"{size} values from {self.values.min():.4g} to {self.values.max():.4g}"


def _read_x(x: Any, rows: int, unit: str) -> Array:
    """Return what the model gets, with one element for each row along the last axis."""
    if x is None:
        return frozen(np.zeros(rows))
    given = np.atleast_1d(checks.array(x, "x", unit=unit))
    if given.ndim > 2 or given.shape[-1] != rows:
        raise ValueError(
            f"x must have shape ({rows},) or (dimensions, {rows}), for the table's rows, "
            f"but has shape {given.shape}"
        )
    return frozen(given)


def _is_factor(model: Model, x: Array, typical: list[float], i: int) -> bool:
    """Whether a positive model changes its sign with one parameter, and nothing else."""
    size = abs(typical[i])
    try:
        plus, minus = (
            np.array(model(x, [*typical[:i], a, *typical[i + 1 :]])) for a in (size, -size)
        )
    except Exception:  # the model need not know values that we chose
        return False
    return bool(plus.min() >= 0 and plus.max() > 0 and np.array_equal(minus, -plus))
