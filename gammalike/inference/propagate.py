"""Errors of quantities derived from fitted parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.fitting.fit import as_fit
from gammalike.fitting.result import Fit
from gammalike.fitting.values import Values
from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers, Seed
from gammalike.inputs.model import as_floats
from gammalike.numerics.arrays import Array, moved
from gammalike.numerics.derivatives import directional_derivatives
from gammalike.printing import Rows, measured
from gammalike.results import Result, result

_MOST_NUMBERS = 10**8  # in all draws and their results, which is 800 MB for each copy


@dataclass(frozen=True, eq=False)
class Estimate:
    """Parameter values with a covariance, from a fit or given directly.

    ``root @ root.T`` is the covariance of those that have a symmetric error.
    """

    values: Values
    covariance: Array
    root: Array
    lower: Any = -np.inf
    upper: Any = np.inf
    steps: Any = None

    @classmethod
    def of(cls, fit: Any, covariance: ArrayLike | None) -> Estimate:
        """Read a fit, or values with their ``covariance``."""
        if covariance is None:
            fit = as_fit(fit)
            return cls(
                values=fit.values,
                covariance=np.array(fit.covariance),
                root=fit.root,
                lower=fit.objective.lower,
                upper=fit.objective.upper,
                steps=np.array(fit.scales),
            )
        given = fit.to_dict() if hasattr(fit, "to_dict") else fit
        named = isinstance(given, Mapping)
        values = np.atleast_1d(checks.array(list(given.values()) if named else given, "fit"))
        matrix = np.atleast_2d(checks.array(covariance, "covariance"))
        if matrix.shape != values.shape * 2:
            raise ValueError(f"covariance has shape {matrix.shape}, for {values.shape} values")
        used = matrix.any(axis=0) | matrix.any(axis=1)
        root = np.zeros((len(values), used.sum()))
        if used.any():
            root[used] = checks.cholesky(matrix[np.ix_(used, used)], "covariance")
        names = list(given) if named else [f"x{i}" for i in range(len(values))]
        return cls(Values(names, values), matrix, root)

    def refuse_missing_errors(self, function: Callable[[Array], Array]) -> None:
        """Raise if a function depends on a parameter without a symmetric error."""
        x = np.array(self.values)
        for i in np.flatnonzero(np.isnan(np.diag(self.covariance))):
            step = self.steps[i] * (-0.1 if x[i] >= self.upper[i] else 0.1)
            if not np.array_equal(function(moved(x, i, x[i] + step)), function(x), equal_nan=True):
                raise ValueError(
                    f"{self.values.names[i]} has no symmetric error in this fit (see its notes), "
                    "so none can be propagated; use interval or upper_limit"
                )

    def shifts(self, function: Callable[[Array], Array]) -> Array:
        """Return the function's linear change for each independent 1 sigma, along the last axis."""
        self.refuse_missing_errors(function)
        x = np.array(self.values)
        shape = np.shape(function(x))

        def within_limits(at: Array) -> Array:
            is_allowed = np.all((at >= self.lower) & (at <= self.upper))
            return function(at) if is_allowed else np.full(shape, np.nan)

        return directional_derivatives(within_limits, x, self.root.T, shape)


@result
class Propagated(Result):
    """A derived quantity with its error.

    Attributes
    ----------
    value, error : float or array
        The function at the best fit, and its standard deviation.
    method : str
        "linear", "mc" or "samples".
    samples : array or None
        Unless linear, the function's values, with the draws along the first axis.
    unit : str
        The unit of all these, if the function returned a quantity.
    """

    value: Numbers
    error: Numbers
    method: str
    deviations: Array
    samples: Array | None = None
    unit: str = ""

    @property
    def covariance(self) -> Numbers:
        """The covariance of the flattened values, or the variance of one value."""
        rows = self.deviations.reshape(np.size(self.value), -1)
        return rows @ rows.T if np.ndim(self.value) else self.error**2

    def _title(self) -> str:
        return f"Propagated 1 sigma error (method {self.method})"

    def _rows(self) -> Rows:
        if not np.ndim(self.value):
            return [("value", measured(self.value, self.error, unit=self.unit))]
        unit = [("unit", self.unit)] if self.unit else []
        return [("value", self.value), ("error", self.error), *unit]


def propagate(
    function: Callable[..., Any],
    fit: Any,
    method: str = "linear",
    *,
    covariance: ArrayLike | None = None,
    n: int = 10_000,
    rng: Seed = None,
    samples: Any = None,
) -> Propagated:
    r"""Propagate the errors of a fit to a function of its parameters.

    The linear method gives the covariance :math:`J V J^T`, with :math:`J` the Jacobian.

    Parameters
    ----------
    function : callable
        Returns a number or an array. It takes parameters by their names, as in
        ``lambda amplitude, index: ...``, or else one array that also reads by name. If it
        returns a quantity, the result is in that quantity's unit.
    fit : Fit, Minuit, dict or sequence
        A fit, or plain values with ``covariance``.
    method : {"linear", "mc"}
        "mc" draws ``n`` Gaussian parameter sets, and keeps those within the bounds.
    covariance : array-like, optional
        The covariance of plain values.
    n, rng : optional
        The number of draws, and their seed or generator. Draws and results may hold 1e8 numbers.
    samples : array-like, dict or DataFrame, optional
        Parameter sets to use in place of the covariance, such as a chain that was sampled from
        `Fit.log_likelihood`. The parameters run along the last axis, or are given by name.

    Returns
    -------
    Propagated

    See Also
    --------
    interval

    Examples
    --------
    >>> import gammalike as gl
    >>> ratio = gl.propagate(lambda a, b: a / b, {"a": 6, "b": 2}, covariance=[[1, 0], [0, 0.01]])
    >>> ratio.value, round(ratio.error, 3)
    (3.0, 0.522)
    """
    checks.choice(method, "method", ("linear", "mc"))
    if samples is not None and (covariance is not None or method != "linear"):
        raise TypeError("samples take the place of method and covariance; give only samples")
    fit = as_fit(fit) if covariance is None else fit
    estimate = Estimate.of(fit, covariance)
    call = of_parameters(function, estimate.values.names)
    value = call(np.array(estimate.values))
    checks.array(value, "the function at the best fit")
    notes = _array_note(function, estimate.values.names, value)
    draws = None
    if samples is not None:
        method = "samples"
        draws = _read_samples(samples, fit)
    elif method == "mc":
        n = checks.integer(n, "n", 2)
        _refuse_too_many(n, len(estimate.values) + value.size)
        estimate.refuse_missing_errors(call)
        draws = _draws(estimate, n, checks.generator(rng))
        if len(draws) < n:
            notes += (f"{n - len(draws)} of {n} draws fell outside the bounds and were left out",)
    outcomes = None if draws is None else np.array([call(x) for x in draws])
    deviations = estimate.shifts(call) if outcomes is None else _deviations(outcomes, value)
    if not np.isfinite(deviations).all():
        raise ValueError("the function is not finite for some parameters within their errors")
    return Propagated(
        value=checks.output(value),
        error=checks.output(np.linalg.norm(deviations, axis=-1)),
        method=method,
        deviations=deviations,
        samples=outcomes,
        unit=call.unit or "",
        notes=(*getattr(fit, "caveats", ()), *notes),
    )


def _refuse_too_many(n: int, numbers_each: int) -> None:
    most = _MOST_NUMBERS // numbers_each
    if n > most:
        raise ValueError(
            f"n is {n:.3g}, but the draws and their results fit in memory only up to {most:.3g}; "
            "lower n, as 10,000 already give an error to 1 %"
        )


def _draws(estimate: Estimate, n: int, rng: np.random.Generator) -> Array:
    normal = rng.normal(size=(n, estimate.root.shape[1]))
    draws = np.array(estimate.values) + normal @ estimate.root.T
    is_allowed = np.all((draws >= estimate.lower) & (draws <= estimate.upper), axis=1)
    return np.asarray(draws[is_allowed])


def _read_samples(samples: Any, fit: Fit) -> Array:
    """Return a row of all parameters for each sample."""
    objective = fit.objective
    names = np.array(fit.parameters)
    free = names[objective.free].tolist()
    if (given_names := _column_names(samples)) is not None:
        if missing := [name for name in free if name not in given_names]:
            raise ValueError(f"samples lacks {', '.join(missing)}")
        columns = [_read_column(samples[name], name, fit) for name in free]
        given = np.moveaxis(checks.array(columns, "samples"), 0, -1)
    elif fit.nfit == 1 and checks.unit_of(samples) is not None:
        given = _read_column(samples, free[0], fit)
    else:
        given = checks.array(samples, "samples")
    if given.ndim == 1 and fit.nfit == 1:
        given = given[:, None]
    draws = fit.completed(given, "samples").reshape(-1, len(fit.parameters))
    if len(draws) < 2:
        raise ValueError("samples must hold at least two sets of parameters")
    is_outside = np.any((draws < objective.lower) | (draws > objective.upper), axis=0)
    if is_outside.any():
        raise ValueError(
            f"samples has {', '.join(names[is_outside])} outside the fit's limits; "
            f"are the parameters in the order {', '.join(fit.parameters)}?"
        )
    return draws


def _column_names(samples: Any) -> Any:
    """Return the names in a dict, a table or a structured array, and otherwise None."""
    if isinstance(samples, np.ndarray):
        return samples.dtype.names
    return samples.keys() if hasattr(samples, "keys") else None


def _read_column(values: Any, name: str, fit: Fit) -> Array:
    label = f"samples[{name!r}]"
    if checks.unit_of(values) is None:  # a loaded fit has no cost to ask for the unit
        return checks.array(values, label)
    return checks.array(values, label, unit=fit.objective.unit_for(name))


def _deviations(outcomes: Array, value: Array) -> Array:
    """Return the scatter along a last axis, scaled so that its norm is the standard deviation."""
    offsets = outcomes - value  # taken first, as the mean of large values would be rounded
    centred = offsets - offsets.mean(axis=0)
    return np.asarray(np.moveaxis(centred, 0, -1) / np.sqrt(len(outcomes) - 1))


def _array_note(
    function: Callable[..., Any], names: tuple[str, ...], value: Array
) -> tuple[str, ...]:
    """Return a note if a misspelt name may have made the function act on all parameters."""
    first, *others = inspect.signature(function).parameters
    if others or first in names or len(names) == 1 or value.shape != (len(names),):
        return ()
    return (f"{first!r} is no parameter's name, so it got all of them as one array",)


class InOwnUnit:
    """A function whose results become plain numbers, all in the ``unit`` of the first."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self._function = function
        self.unit: str | None = None

    def __call__(self, x: Array) -> Array:
        """Return the function's values."""
        given = self._function(x)
        if self.unit is None and (unit := checks.unit_of(given)) is not None:
            self.unit = str(unit)
        if hasattr(given, "unit") and str(given.unit) == self.unit:
            given = given.value  # so that units without a factor, such as magnitudes, work too
        return as_floats(given, "the function's result", self.unit or "")


def of_parameters(function: Callable[..., Any], names: tuple[str, ...]) -> InOwnUnit:
    """Return the function as one of the parameter vector, whichever way it takes them."""
    arguments = inspect.signature(function).parameters.values()
    wanted = [a.name for a in arguments if a.name in names]
    others = [
        a.name
        for a in arguments
        if a.name not in names and a.default is a.empty and a.kind is not a.VAR_KEYWORD
    ]
    if wanted and others:
        raise ValueError(f"function takes {others[0]!r}, but the parameters are {', '.join(names)}")
    if len(others) > 1 and (len(others) != len(names) or names[0] != "x0"):
        raise ValueError(f"function must name its arguments after {', '.join(names)}")

    def call(x: Array) -> Any:
        values = Values(names, x)
        if len(others) == 1:
            return function(values)
        return function(*x) if others else function(**{k: values[k] for k in wanted or names})

    return InOwnUnit(call)
