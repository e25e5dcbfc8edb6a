"""The result of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.util import Matrix
from numpy.typing import ArrayLike

from gammalike.cost.adapters.convert import exported
from gammalike.cost.base import Additive
from gammalike.fitting import display
from gammalike.fitting.bank import Bank
from gammalike.fitting.coordinates import Amounts
from gammalike.fitting.migrad import near_limits
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import Objective
from gammalike.fitting.regularity import DETECTION, irregular_shapes
from gammalike.fitting.values import Values
from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.inputs.public import Public
from gammalike.numerics.arrays import Array, moved
from gammalike.printing import Header, Rows, as_given, html_table, measured, show, with_unit
from gammalike.results import Table, result

ON_BOUND = "on a bound, so it has no symmetric error; use interval or upper_limit"
FLAT = "without errors, as the minimum is flat or a kink; use interval"
IDLE = "without effect at the best fit"
_UNKNOWN = "undetermined"


@result
class Fit(Table, Public):
    """The result of `fit`, in your own units.

    Attributes
    ----------
    values, errors : Values
        By name or position. The error is 0 for a fixed parameter. It is NaN where no symmetric
        error is sound, as on a bound, and ``notes`` then says why.
    covariance : iminuit.util.Matrix
        Likewise.
    search : bool
        Whether it is the lowest regular minimum, or the one that the start led to.

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(16), {"signal": 9})
    >>> round(fit.values["signal"], 2), round(fit.errors[0], 2), fit.ndof
    (16.0, 4.0, 0)
    """

    values: Values
    errors: Values
    covariance: Matrix
    objective: Objective
    point: Point
    root: Array
    """L with ``L @ L.T`` the covariance, which holds digits that this lacks if it is narrow."""
    search: bool
    generic: Point
    """The cost at a generic point nearby, by which a later change of the model shows."""
    bank: Bank
    other_minima: tuple[Point, ...] = ()
    relocation: tuple[str, ...] = ()
    """The note that this minimum is lower than the one that the user had."""

    _public = """at_limit cost covariance errors fval log_likelihood minuit ndof nfit notes offsets
        parameters scales search signals to_astropy to_dict to_pandas units valid values"""
    valid = True
    """Always true, because a fit that fails raises."""

    @property
    def cost(self) -> Any:
        """A new copy of the cost as it was when fitted, so that no change of it reaches the fit."""
        return exported(self.objective.cost)

    @property
    def caveats(self) -> tuple[str, ...]:
        """The notes that bear on all that is derived from the fit, and not on its errors alone."""
        return tuple(note for note in self.notes if not note.endswith((ON_BOUND, FLAT, IDLE)))

    @property
    def signals(self) -> tuple[str, ...]:
        """The parameters that are treated as signals: as declared, or else as the model shows."""
        objective = self.objective
        parts = zip(objective.names, objective.roles, objective.lower, strict=True)
        return tuple(name for name, role, lower in parts if role.is_signal(lower))

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameter names, in order."""
        return self.objective.names

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter that a model of Gammapy or astropy gave one."""
        cost = self.objective.cost
        return cost.units if isinstance(cost, Additive) else {}

    @cached_property
    def printed_units(self) -> dict[str, str]:
        """The `units`, and those of a built-in spectrum that is known to be a flux."""
        return self.objective.printed_units

    @property
    def fval(self) -> float:
        """The cost at the minimum."""
        return self.point.value * self.objective.errordef

    @property
    def nfit(self) -> int:
        """The number of free parameters."""
        return int(self.objective.free.sum())

    @property
    def ndof(self) -> float:
        """Data points less free parameters: infinite if unbinned, and NaN if not known."""
        return getattr(self.objective.cost, "ndata", np.nan) - self.nfit

    @property
    def at_limit(self) -> tuple[str, ...]:
        """The free parameters whose best value is on a bound."""
        on_bound = self.objective.on_bound(self.point.x)
        return tuple(self.parameters[i] for i in np.flatnonzero(on_bound))

    @cached_property
    def scales(self) -> Values:
        """The units of `minuit`: ``values == offsets + scales * minuit.values``."""
        sizes = np.where(self.objective.free, self.point.steps, np.nan)
        sizes = np.where(np.isfinite(sizes), sizes, np.abs(self.point.x))
        return Values(self.parameters, 10 ** np.round(np.log10(np.where(sizes > 0, sizes, 1))))

    @cached_property
    def offsets(self) -> Values:
        """The origin of `minuit`: 0, except for a value known to over four digits, like a date."""
        far = np.abs(self.point.x) > 1e4 * self.scales
        return Values(self.parameters, np.where(far, self.point.x, 0.0))

    @cached_property
    def minuit(self) -> Minuit:
        """A Minuit in units of `scales`, after MIGRAD and HESSE."""
        objective = self.objective
        scales = np.array(self.scales)
        offsets = np.array(self.offsets)
        minuit = Minuit(
            _Rescaled(objective, scales, offsets),
            *(self.point.x - offsets) / scales,
            name=self.parameters,
        )
        minuit.limits = ((near_limits(objective, self.point.x, scales).T - offsets) / scales).T
        minuit.fixed = ~objective.free | np.isinf(self.point.steps)
        minuit.errors = [0.5] * len(scales)
        minuit.tol = 1e-3
        return minuit.migrad().hesse() if minuit.nfit else minuit.migrad()

    def log_likelihood(self, x: ArrayLike | Mapping[str, float]) -> Numbers:
        """Return ln L, up to a constant, and -inf outside the bounds: what a sampler calls.

        ``x`` holds the free parameters in order, or all of them. With more axes, the parameters
        run along the last, as for emcee's ``vectorize=True``. A dict gives them by name.

        Examples
        --------
        >>> import gammalike as gl
        >>> fit = gl.fit(gl.CStat(16), {"signal": 9})
        >>> round(fit.log_likelihood([20]), 3), fit.log_likelihood([-1])
        (-0.43, -inf)
        """
        if isinstance(x, Mapping):
            x = self._from_names(x)
        points = self.completed(checks.array(x, "x", None), "x")
        with self.objective.in_use():
            costs = [self.objective(point) for point in points.reshape(-1, points.shape[-1])]
        return checks.output(-np.reshape(costs, points.shape[:-1]) / 2)

    def ts_of(self, i: int) -> float:
        """Return the rise without a component that has shapes; infinity if it cannot vanish."""
        objective, role = self.objective, self.objective.roles[i]
        x = moved(self.point.x, i, role.faint)
        if not objective.free[list(role.shapes)].any() or not objective.allows(x):
            return np.inf
        with objective.in_use():
            without = minimize(objective.fixing([i, *role.shapes]), x[:, None], tolerance=1e-3)
        return float(without.value[0] - self.point.value)

    @cached_property
    def branching(self) -> list[int]:
        """The shapes in which a profile may have a second valley, close to a searched minimum."""
        amounts = Amounts(self.objective)
        best = amounts.minima_of(Minima.of(self.point))
        rivals = [p.x for p in self.other_minima if p.value < self.point.value + DETECTION]
        is_apart = np.abs(np.reshape(rivals, (-1, len(best.x))) - self.point.x) > self.point.steps
        rivalled = [j for j in self.objective.shapes if is_apart[:, j].any()]
        with self.objective.in_use():
            irregular = np.flatnonzero(irregular_shapes(amounts.objective, best))
        return sorted({*rivalled, *irregular.tolist()})

    def _from_names(self, values: Mapping[str, float]) -> Array:
        given = self.objective.by_position(values, "x")
        if missing := [i for i in self.objective.free_positions if i not in given]:
            raise ValueError(f"x lacks a value for {self.objective.named(missing)}")
        return moved(self.point.x, list(given), list(given.values()))

    def completed(self, x: Array, name: str) -> Array:
        """Return all parameters along the last axis, from all of them or from the free ones."""
        x = np.atleast_1d(x)
        free = self.objective.free
        if x.shape[-1] == len(free):
            return x
        if x.shape[-1] != self.nfit:
            raise ValueError(
                f"{name} must hold one number for each of {self.objective.named(free)} along its "
                f"last axis, but has shape {x.shape}"
            )
        points = np.tile(self.point.x, (*x.shape[:-1], 1))
        points[..., free] = x
        return points

    def to_dict(self) -> dict[str, Any]:
        """Return the columns ``name``, ``value`` and ``error``, and ``unit`` if any has one."""
        columns = {
            "name": np.array(self.parameters),
            "value": np.array(self.values),
            "error": np.array(self.errors),
        }
        if units := self.units:
            columns["unit"] = np.array([units.get(name, "") for name in self.parameters])
        return columns

    def to_astropy(self) -> Any:
        """Return the columns as an astropy Table, with one of the `units` if there are any."""
        table = super().to_astropy()
        if units := self.units:
            table["unit"] = [units.get(name, "") for name in self.parameters]
        return table

    def _scalars(self) -> dict[str, Any]:
        return {"fval": self.fval, "ndof": self.ndof, "sigma": 1}

    def _title(self) -> str:
        degrees = "degree" if self.ndof == 1 else "degrees"
        dof = f" for {self.ndof:g} {degrees} of freedom" if np.isfinite(self.ndof) else ""
        search = "" if self.search else " (search=False)"
        return f"Maximum-likelihood fit: cost {self.fval:z.2f}{dof}{search}"

    def _rows(self) -> Rows:
        return [(name, self._value(name), self._state(name)) for name in self.parameters]

    def _value(self, name: str) -> str:
        value, error = self.values[name], self.errors[name]
        unit = self.printed_units.get(name, "")
        if error > 0:
            return measured(value, error, unit=unit)
        return with_unit(show(value) if self._state(name) == _UNKNOWN else as_given(value), unit)

    def _state(self, name: str) -> str:
        """Return why a parameter has no error, if it has none."""
        if not self.objective.free[self.parameters.index(name)]:
            return "fixed"
        if self.errors[name] > 0:
            return ""
        return "on its bound" if name in self.at_limit else _UNKNOWN

    def _html(self) -> str:
        bounds = np.column_stack([self.objective.lower, self.objective.upper])
        rows = [
            (
                name,
                value,
                *(as_given(end) if np.isfinite(end) else "" for end in ends),
                state or "free",
            )
            for (name, value, state), ends in zip(self._rows(), bounds, strict=True)
        ]
        kind = "the lowest regular one" if self.search else "the one that the start led to"
        return (
            html_table([("valid minimum", kind), ("signals", ", ".join(self.signals) or "none")])
            + html_table([Header(["name", "value", "lower bound", "upper bound", "state"]), *rows])
            + display.correlations(self.parameters, np.array(self.covariance))
            + self._figure()
        )

    def _figure(self) -> str:
        return display.figure(self.objective.cost, self.point.x)


class _Rescaled:
    """A cost of rescaled parameters, with the attributes that Minuit looks for."""

    def __init__(self, objective: Objective, scales: Array, offsets: Array) -> None:
        self.objective = objective
        self.scales = scales
        self.offsets = offsets
        self.errordef = objective.errordef
        self.ndata = getattr(objective.cost, "ndata", np.nan)

    @np.errstate(all="ignore")
    def __call__(self, *values: float) -> float:
        x = self.objective.clip(self.offsets + self.scales * values)
        return self.objective(x) * self.errordef

    def visualize(self, values: Array) -> None:
        self.objective.cost.visualize(self.offsets + self.scales * np.array(values))
