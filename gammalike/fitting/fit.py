"""The maximum-likelihood fit: probe the cost, descend, search, and take the errors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from iminuit import Minuit

from gammalike.cost._iminuit import function_of
from gammalike.cost.base import Additive
from gammalike.cost.events import Plan
from gammalike.fitting.bank import Bank
from gammalike.fitting.edges import edge_error, edge_near, refuse_table_end
from gammalike.fitting.minima import Minima, Point
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import FitError, Objective
from gammalike.fitting.probing import probed
from gammalike.fitting.reach import refuse_unreachable
from gammalike.fitting.result import Fit
from gammalike.fitting.search import LOWER, Found, Search, searched
from gammalike.fitting.start import check_domains, checked_start
from gammalike.fitting.summary import fit_at
from gammalike.inputs import checks
from gammalike.numerics.arrays import Array, moved

_TOLERANCE = 1e-8  # of the cost
_UNCHANGED = 1e-6  # how closely a cost must repeat its value, to be the one that was fitted


def fit(
    cost: Any,
    start: Mapping[str, float] | None = None,
    *,
    limits: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
    signal: str | Sequence[str] | float | None = None,
    domain: Any = None,
    search: bool | None = None,
    **values: Any,
) -> Fit:
    r"""Find the minimum of a cost, at any parameter scale, and the covariance there.

    The covariance is :math:`2 H^{-1}`, with :math:`H` the Hessian of :math:`-2 \ln L`.

    Parameters
    ----------
    cost : cost or Minuit
        Any cost or sum of costs, iminuit's included. A Minuit brings its own values, bounds and
        fixed parameters, and is left untouched.
    start : dict
        Start values. A nuisance starts at its measured value unless given.
    limits : dict, optional
        Bounds ``(lower, upper)`` by name, with None for an open end. They replace the cost's own.
    fixed : dict, optional
        The values at which to hold parameters.
    signal : str or sequence of str, optional
        The parameters that scale a signal. Their tests are one-sided, and their intervals and
        limits stop at zero signal. By default that is read off the model; see `Fit.signals`.
    domain : array-like or dict, optional
        The range of the events of iminuit's unbinned costs, as for `Unbinned`. Toys, CLs and
        goodness of fit need it. If the terms of a sum differ in it, give a dict by term.
    search : bool, optional
        True finds the lowest regular minimum: between any bounds, and across the data for a line
        or a break. False keeps the one that the start leads to. The default is False for a
        converged Minuit, as given for a `Fit`, and otherwise True. Helpers and toys follow it.
    **values : float
        Start values by keyword, as for Minuit. ``signal=10`` is one too, since it is a number.

    Returns
    -------
    Fit

    Raises
    ------
    FitError
        If no minimum is found.
    ValueError
        If the minimum lies on an edge beyond which the model raises or gives NaN, or if the model
        of an extended cost cannot reach its number of events.

    See Also
    --------
    fit_each, wilks, interval, upper_limit, goodness_of_fit

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.CStat(25, 5e12, lambda exposure, flux: exposure * flux, background=10)
    >>> print(gl.fit(cost, flux=0, limits={"flux": (0, None)}))
    Maximum-likelihood fit: cost 0.00 for 0 degrees of freedom
      flux  (3.0 +- 1.0)e-12
    """
    start, signal = with_keywords(start, signal, values)
    found = fit_afresh(*read_arguments(cost, start, limits, fixed, signal, domain, search))
    with found.objective.in_use():
        check_domains(found.objective, found.point.x)
        refuse_unreachable(found.objective, found.point)
        is_as_given = start is None and limits is None and fixed is None
        if is_as_given and _has_converged(cost):
            # MIGRAD may stop a few times its goal above the minimum that it is in.
            gain = found.objective(np.array(cost.values)) - found.point.value
            return relocated(found) if abs(gain) > 100 * LOWER else found
    return found


def with_keywords(start: Any, signal: Any, values: dict[str, Any]) -> tuple[Any, Any]:
    """Return the start values, with those given by keyword, and what is left of ``signal``."""
    if isinstance(signal, Real) and not isinstance(signal, bool):
        signal, values = None, values | {"signal": signal}
    if not values:
        return start, signal
    if twice := values.keys() & _by_name(start, "start").keys():
        raise TypeError(f"{', '.join(sorted(twice))} is given both in start and by keyword")
    return {**_by_name(start, "start"), **values}, signal


def read_arguments(
    cost: Any, start: Any, limits: Any, fixed: Any, signal: Any, domain: Any, search: Any
) -> tuple[Objective, Array, list[int] | None, bool]:
    """Check the arguments of `fit`, and return those of `fit_afresh`."""
    objective, x = _read_cost(cost)
    search = _read_search(cost, search)
    if not objective.names:
        causes = getattr(cost, "source_notes", ()) or ["free one, or multiply the model by a norm"]
        raise ValueError(f"the cost has no parameters; {'; '.join(causes)}")
    if domain is not None:
        objective = objective.on_domain(_given_cost(cost), domain)
    for name, ends in _by_name(limits, "limits").items():
        i = objective.index(name, "limits")
        objective = objective.limiting(i, *_range(ends, name, objective.unit_for(name)))
    held = objective.by_position({} if fixed is None else fixed, "fixed")
    if any(isinstance(value, bool) for value in _by_name(fixed, "fixed").values()):
        raise TypeError("fixed takes the value to hold a parameter at, not True or False")
    given = objective.by_position({} if start is None else start, "start") | held
    objective.check_range(given, "start or fixed")
    x = moved(objective.clip(x), list(given), list(given.values()))
    if np.isnan(x).any():
        raise ValueError(f"start lacks a value for {objective.named(np.isnan(x))}")
    pinned = np.flatnonzero(objective.lower == objective.upper)
    return objective.fixing([*held, *pinned]), x, _read_signal(objective, signal), search


def as_fit(given: Any) -> Fit:
    """Return what a helper was given as a `Fit`, which still describes its model."""
    if isinstance(given, Fit):
        _refuse_changed(given)
        return given
    if not isinstance(given, Minuit):
        raise TypeError(f"fit must be a Minuit or a result of gl.fit, not {type(given).__name__}")
    return fit(given)


def relocated(better: Fit) -> Fit:
    """Return a fit with the note that it replaces the one that the user had."""
    note = f"there is a better minimum, cost {better.fval:.3f} at {better.values}, which is used"
    others = [other for other in better.notes if other not in better.relocation]
    return replace(better, relocation=(note,), notes=(note, *others))


@np.errstate(all="ignore")
def fit_afresh(
    objective: Objective, x: Array, signals: Collection[int] | None, search: bool
) -> Fit:
    """Probe the cost at a start, and find the minimum."""
    objective, x = checked_start(objective.planned(Plan()), x)
    guarded = objective.planned(Plan(guards=True)) if search else objective
    if guarded is not objective and guarded.values(x[:, None])[0] < np.inf:
        objective = guarded
    objective, start = probed(objective, x)
    found = _solve(objective, start, signals, search)
    return _revived(found, signals) if np.any(objective.free & objective.probe.is_idle) else found


def _revived(fit: Fit, signals: Collection[int] | None) -> Fit:
    """Probe again where a parameter has an effect, if it had none at the start.

    That is at the minimum for a line that has entered the data, and with the break among the data
    for an index beyond it.
    """
    was_idle = fit.objective.free & fit.bank.probe.is_idle
    is_alive = np.any(was_idle & np.isfinite(fit.point.steps))
    if not (is_alive or fit.search):
        return fit
    objective, start = probed(fit.objective, fit.point.x if is_alive else _in_the_middle(fit))
    if np.all(objective.probe.is_idle[was_idle]):
        return fit
    again = _solve(objective, start, signals, fit.search)
    return again if is_alive or again.point.value < fit.point.value - LOWER else fit


def _in_the_middle(fit: Fit) -> Array:
    """Return the best values, with each shape parameter in the middle of its axis."""
    with fit.objective.in_use():
        middles = {j: axis.middle for j in fit.objective.shapes if (axis := fit.bank.axis(j))}
        x = moved(fit.point.x, list(middles), list(middles.values()))
        return x if fit.objective(x) < np.inf else fit.point.x


def refit(fit: Fit, objective: Objective, x: Array | None = None, keeps_own: bool = False) -> Fit:
    """Fit again with other limits or other data, from the best fit or from ``x``.

    With ``keeps_own``, the best fit stays unless ``x`` leads to a better minimum.
    """
    probe = fit.bank.probe
    probe = probe._replace(start=objective.clip(probe.start), generic=objective.clip(probe.generic))
    objective = replace(objective, probe=probe)
    start = objective.clip(fit.point.x if x is None else x)
    own = fit.point if keeps_own else None
    found = _solve(objective, start, fit.objective.roles.declared, fit.search, own)
    return replace(found, relocation=fit.relocation, notes=(*fit.relocation, *found.notes))


def _solve(
    objective: Objective,
    start: Array,
    signals: Collection[int] | None,
    search: bool,
    own: Point | None = None,
) -> Fit:
    """Fit an objective that has been probed."""
    bank = Bank(objective)
    with objective.in_use():
        best = minimize(objective, start[:, None], _TOLERANCE)
        found = Found(np.zeros(1, int), best, np.zeros(1))
        if own is not None:
            best, found = Search(bank, objective.shapes).chosen(objective, Minima.of(own), best)
        if search and (own is None or best.value[0] < own.value):
            first = best
            best, found = searched(bank, objective, best, objective.shapes, may_rise=own is None)
            if best.converged[0] and best.value[0] != first.value[0]:
                best = best.or_lower(minimize(objective, best.x, _TOLERANCE))
        _refuse_unsound(objective, start, best)
        return fit_at(objective, bank, best, found, signals, search)


def _refuse_unsound(objective: Objective, start: Array, best: Minima) -> None:
    point = best.point()
    if np.isinf(point.value):
        raise ValueError(f"the cost is not finite at the start values: {objective.explain(start)}")
    refuse_table_end(objective, point.x)
    if best.converged[0]:
        return
    if (i := edge_near(objective, point)) is not None:
        raise edge_error(objective, point.x, objective.names[i])
    travelled = np.nan_to_num(np.abs(point.x - start) / objective.probe.reach)
    suspects = objective.shapes or objective.free_positions
    name = objective.names[suspects[int(np.argmax(travelled[suspects]))]]
    raise FitError(
        f"no minimum was found; the cost still falls at {objective.describe(point.x)}. "
        f"Fix {name}, or bound it with limits="
    )


def _by_name(given: Any, argument: str) -> Mapping[str, Any]:
    given = given.to_dict() if hasattr(given, "to_dict") else given
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{argument} must be a dict by parameter name")
    return given or {}


def _has_converged(cost: Any) -> bool:
    return isinstance(cost, Minuit) and cost.fmin is not None and cost.fmin.is_valid


def _read_search(cost: Any, search: Any) -> bool:
    if search is None:
        return cost.search if isinstance(cost, Fit) else not _has_converged(cost)
    if not isinstance(search, bool | np.bool_):
        raise TypeError(f"search must be True or False, not {search!r}")
    return bool(search)


def _read_cost(cost: Any) -> tuple[Objective, Array]:
    """Return the objective and the values that a cost brings, which are NaN if it has none."""
    if isinstance(cost, Fit):
        return cost.objective, cost.point.x
    if isinstance(cost, Minuit):
        return Objective.of_minuit(cost), np.array(cost.values)
    objective = Objective.of(cost)
    known = cost.start_values if isinstance(cost, Additive) else {}
    return objective, np.array([known.get(name, np.nan) for name in objective.names], float)


def _given_cost(cost: Any) -> Any:
    if isinstance(cost, Fit):
        return cost.objective.cost
    return function_of(cost)[0] if isinstance(cost, Minuit) else cost


def _read_signal(objective: Objective, signal: Any) -> list[int] | None:
    if signal is None:
        return objective.roles.declared if objective.roles else None
    names = [signal] if isinstance(signal, str) else signal
    if not isinstance(names, Collection) or isinstance(names, Mapping):
        raise TypeError(f"signal must be a parameter's name or a list of names, not {signal!r}")
    positions = [objective.index(name, "signal") for name in names]
    if measured := sorted(set(positions) & set(objective.measurements())):
        raise ValueError(f"signal names {objective.named(measured)}, which is a nuisance")
    return positions


def _refuse_changed(fit: Fit) -> None:
    x, expected, _ = fit.generic
    with fit.objective.in_use():
        value = fit.objective(x)
    if value != expected and not abs(value - expected) <= _UNCHANGED * max(1, 1e-3 * abs(expected)):
        raise ValueError(
            "the model or the data behind this fit have changed since it was made, or the model "
            "is random; fit again, with a model that depends on its arguments alone"
        )


def _range(ends: Any, name: str, unit: str) -> tuple[float, float]:
    label = f"limits[{name!r}]"
    if ends is not None and (not hasattr(ends, "__len__") or len(ends) != 2):
        raise ValueError(f"{label} must be (lower, upper), not {ends!r}")
    low, high = (
        default if end is None else checks.scalar(end, label, checks.NUMBER, unit)
        for end, default in zip(
            (None, None) if ends is None else ends, (-np.inf, np.inf), strict=True
        )
    )
    if low > high:
        raise ValueError(f"{label} must be (lower, upper), but is ({low:g}, {high:g})")
    return low, high
