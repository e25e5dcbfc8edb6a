"""Any cost as one function of rows of parameters, in units of -2 ln L."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import iminuit.cost
import numpy as np
from iminuit import Minuit
from iminuit.util import describe

from gammalike.cost._iminuit import function_of, gradient_of
from gammalike.cost.adapters.base import Adapter, Call
from gammalike.cost.adapters.convert import adapted, check_domain_is_used
from gammalike.cost.base import Cost
from gammalike.cost.event_laws import EventLaw
from gammalike.cost.events import Plan
from gammalike.cost.pieces import Piece, stacked
from gammalike.cost.sum import Sum
from gammalike.fitting.amounts import Amount
from gammalike.fitting.parts import NO_LAW, Part, parts_of, tried
from gammalike.inputs import checks
from gammalike.inputs.units import base_units
from gammalike.numerics.arrays import Args, Array, Mask, moved
from gammalike.numerics.quadrature import Survey, surveying
from gammalike.stats.measurements import Measurement


class FitError(RuntimeError):
    """No minimum was found.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.fit(lambda x: x, {"x": 1})
    Traceback (most recent call last):
    gammalike.fitting.objective.FitError: no minimum was found; ...
    """


class Probe(NamedTuple):
    """What a few calls have shown of a cost; see `gammalike.fitting.probing`.

    Attributes
    ----------
    start : array
        The user's start values.
    generic : array
        A point at which no component is off and no two parameters are equal.
    amounts : dict
        The amplitudes in whose amounts the prediction is linear, all at once.
    scales : array
        Rough errors with the other parameters held. An amplitude's is that of its amount.
    reach : array
        The distances over which the prediction changes by about its own size.
    noise : float
        The rounding error of the cost.
    is_idle : array of bool
        Which parameters have no effect even there.
    """

    start: Array
    generic: Array
    amounts: dict[int, Amount]
    scales: Array
    reach: Array
    noise: float
    is_idle: Mask


@dataclass(frozen=True, eq=False)
class Objective:
    """A snapshot of a cost, with the limits of its parameters.

    Attributes
    ----------
    cost : callable
        The user's cost, which gives -2 ln L times ``errordef``.
    pieces : list of Piece
        The same in units of -2 ln L.
    parts : tuple of Part
        What is minimised. These may hold other data, such as rows of toys.
    gradient : callable or None
        That of -2 ln L, if the user gave one and the parts are the cost's own.
    roles : sequence of Role
        What each parameter does; see `gammalike.fitting.roles`.
    """

    cost: Any
    pieces: Sequence[Piece]
    parts: tuple[Part, ...]
    names: tuple[str, ...]
    lower: Array
    upper: Array
    free: Mask
    errordef: float = 1.0
    gradient: Callable[[Array], Array] | None = None
    plan: Plan = field(default_factory=Plan)
    survey: Survey = field(default_factory=partial(Survey, enabled=True))
    probe: Probe = field(default=None)  # type: ignore[assignment]
    roles: Any = ()

    @classmethod
    def of(cls, cost: Any) -> Objective:
        """Take names, limits and errordef from the cost itself."""
        if not callable(cost):
            raise TypeError(f"cost must be a cost function or a Minuit, not {type(cost).__name__}")
        limits = describe(cost, annotations=True)
        ranges = np.array([r or (-np.inf, np.inf) for r in limits.values()], float).reshape(-1, 2)
        gradient = getattr(cost, "grad", None) if getattr(cost, "has_grad", True) else None
        call = _Call(cost, gradient, getattr(cost, "errordef", 1.0), takes_array=False)
        return cls._of(call, tuple(limits), ranges, np.ones(len(limits), bool))

    @classmethod
    def of_minuit(cls, minuit: Minuit) -> Objective:
        """Take them from a Minuit, which is left untouched."""
        cost, takes_array = function_of(minuit)
        call = _Call(cost, gradient_of(minuit), minuit.errordef, takes_array)
        free = ~np.array(minuit.fixed, bool)
        return cls._of(call, minuit.parameters, np.array(minuit.limits, float), free)

    @classmethod
    def _of(cls, call: _Call, names: tuple[str, ...], ranges: Array, free: Mask) -> Objective:
        cost = call.cost
        if call.errordef == getattr(cost, "errordef", 1.0):  # otherwise its law is not the user's
            cost = adapted(cost, _adapters_call(call, names))
        if isinstance(cost, Cost | Sum) and cost is not call.cost:
            pieces, gradient = _as_sum(cost).pieces(), None
        else:
            pieces = [Piece(replace(call, cost=cost).value, list(range(len(names))))]
            gradient = call.gradient if callable(call.grad) else None
        lower, upper = ranges.T
        empty = cls(cost, pieces, (), names, lower, upper, free, call.errordef, gradient)
        return replace(empty, parts=empty._parts(empty.plan))

    def on(self, cost: Cost | Sum) -> Objective:
        """Return the same objective for the same kind of cost on other data."""
        other = replace(self, cost=cost, pieces=_as_sum(cost).pieces(), errordef=1.0)
        return other.on_parts(self.like_ours(other._parts(self.plan)))

    def on_domain(self, given: Any, domain: Any) -> Objective:
        """Return the same objective with the range of iminuit's unbinned costs.

        ``given`` is the cost that it was made from, whose terms may be the keys of ``domain``.
        """
        check_domain_is_used(given, domain)
        call = self.cost.call if isinstance(self.cost, Adapter) else None
        return self.on(adapted(given, call, domain))

    def on_parts(self, parts: Sequence[Part]) -> Objective:
        """Return the same objective with other parts to minimise."""
        return replace(self, parts=tuple(parts), gradient=None)

    def with_probe(self, probe: Probe) -> Objective:
        """Return the objective with what has been found out about it."""
        return replace(self, probe=probe)

    def with_roles(self, roles: Any) -> Objective:
        """Return the objective with the roles of its parameters."""
        return replace(self, roles=roles)

    def planned(self, plan: Plan) -> Objective:
        """Return the objective with the cost's own events placed by another plan."""
        events = [p for p in self.parts if isinstance(p.term.law, EventLaw) and p.piece is not None]
        if not events or plan == self.plan:
            return self
        pieces = list(dict.fromkeys(part.piece for part in events))
        new = iter(self.like_ours(parts_of(pieces, {}, plan)))  # type: ignore[arg-type]
        parts = tuple(next(new) if part in events else part for part in self.parts)
        return replace(self, parts=parts, plan=plan)

    def like_ours(self, parts: Sequence[Part]) -> list[Part]:
        """Return parts of the same models as ours, which broadcast if ours all do."""
        broadcasts = all(part.broadcasts for part in self.parts if part.term.law is not NO_LAW)
        return [
            part
            if part.measurement or part.term.law is NO_LAW
            else replace(part, broadcasts=broadcasts)
            for part in parts
        ]

    def _parts(self, plan: Plan) -> tuple[Part, ...]:
        is_whole = len(self.pieces) == 1 and self.pieces[0].cost is None
        return parts_of(stacked(self.pieces), {} if is_whole else self.measurements(), plan)

    # Values

    def __call__(self, x: Array) -> float:
        """Return the cost's own -2 ln L: infinite outside the limits and where it is undefined."""
        if not self.allows(x):
            return np.inf
        value = sum(tried(piece.function, x[piece.at].tolist(), np.nan) for piece in self.pieces)
        return float(value) if abs(value) < np.inf else np.inf

    def values(self, x: Array) -> Array:
        """Return the sum of the parts for each row, which is infinite where it is undefined."""
        total = sum(part.values(x[part.at]) for part in self.parts)
        return np.where(np.abs(total) < np.inf, total, np.inf)

    @property
    def has_rows(self) -> bool:
        """Whether each row has data of its own."""
        return any(part.has_rows for part in self.parts)

    @property
    def rows(self) -> int:
        """The number of sets of data."""
        return next((len(part.term.data[0]) for part in self.parts if part.has_rows), 1)

    @cached_property
    def has_law(self) -> bool:
        """Whether every part with a free parameter shows its prediction."""
        return not any(part.term.law is NO_LAW and self.free[part.at].any() for part in self.parts)

    def take(self, rows: Any) -> Objective:
        """Return the objective for the data of some rows."""
        if not self.has_rows:
            return self
        return self.on_parts([part.take(rows) for part in self.parts])

    def parts_with(self, positions: Any) -> list[Part]:
        """Return the parts that depend on any of some parameters."""
        wanted = set(positions)
        return [part for part in self.parts if not wanted.isdisjoint(part.at)]

    def pieces_with(self, i: int) -> list[Piece]:
        """Return the pieces that depend on a parameter."""
        return [piece for piece in self.pieces if i in piece.at]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Set the scene for many calls: no floating-point warnings, and no needless survey."""
        with np.errstate(all="ignore"), surveying(self.survey):
            yield

    # Parameters

    def allows(self, x: Array) -> bool:
        """Whether ``x`` is within the limits."""
        return bool(((self.lower <= x) & (x <= self.upper)).all())

    def clip(self, x: Array) -> Array:
        """Return the nearest values within the limits, for one point or for rows."""
        return np.minimum(np.maximum(x.T, self.lower), self.upper).T

    def on_bound(self, x: Array) -> Mask:
        """Return which free parameters lie on a bound, for one point or for rows."""
        values = x.T
        return np.asarray(self.free & ((values <= self.lower) | (values >= self.upper))).T

    @property
    def free_positions(self) -> list[int]:
        """The positions of the free parameters."""
        return np.flatnonzero(self.free).tolist()

    @property
    def has_range(self) -> Mask:
        """Which free parameters are limited on both sides."""
        return self.free & np.isfinite(self.lower) & np.isfinite(self.upper)

    @cached_property
    def is_solved(self) -> Mask:
        """Which parameters are the amplitudes that variable projection solves for."""
        is_amplitude: Mask = moved(np.zeros_like(self.free), list(self.probe.amounts), True)
        return self.free & is_amplitude

    @cached_property
    def shapes(self) -> list[int]:
        """The free parameters that are neither such amplitudes nor measured nuisances."""
        measured = self.measurements()
        return [j for j in self.free_positions if not self.is_solved[j] and j not in measured]

    def switched_off(self, x: Array) -> set[int]:
        """Return the shape parameters of the components whose amplitudes are 0 at ``x``."""
        off = [i for i in np.flatnonzero(x == 0) if self.roles[i].off == 0]
        return {j for i in off for j in self.roles[i].shapes}

    def spans(self, j: int) -> list[tuple[float, float]]:
        """Return the range of the data in each piece that has a parameter, where it is known."""
        found = (piece.cost.span for piece in self.pieces_with(j) if piece.cost is not None)
        return [span for span in found if span is not None]

    def named(self, which: Any) -> str:
        """Return the names at some positions, or where a mask is true."""
        return ", ".join(np.array(self.names, object)[which])

    def describe(self, x: Array) -> str:
        """Put a point into words."""
        return ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.names, x, strict=True))

    def index(self, name: str, argument: str = "name") -> int:
        """Return the position of a parameter."""
        if name not in self.names:
            raise ValueError(
                f"{argument} has {name!r}, but the parameters are {', '.join(self.names)}"
            )
        return self.names.index(name)

    def free_index(self, name: str) -> int:
        """Return the position of a parameter that must be free."""
        i = self.index(name)
        if not self.free[i]:
            raise ValueError(f"{name} is fixed in this fit; free it first")
        return i

    def by_position(self, values: Any, argument: str) -> dict[int, float]:
        """Return checked values by position, from a mapping by name."""
        values = values.to_dict() if hasattr(values, "to_dict") else values
        if not isinstance(values, Mapping):
            raise TypeError(f"{argument} must be a dict of values by parameter name")
        return {
            self.index(name, argument): checks.scalar(
                v, f"{argument}[{name!r}]", unit=self.unit_for(name)
            )
            for name, v in values.items()
        }

    def check_range(self, values: Mapping[int, float], argument: str) -> None:
        """Raise if a value lies outside its parameter's limits."""
        for i, value in values.items():
            if not self.lower[i] <= value <= self.upper[i]:
                raise ValueError(
                    f"{argument} puts {self.names[i]} at {value:g}, outside its limits "
                    f"({self.lower[i]:g}, {self.upper[i]:g})"
                )

    def fixing(self, positions: Any) -> Objective:
        """Return the same objective with these parameters held fixed too."""
        return replace(self, free=moved(self.free, list(positions), False))

    def limiting(self, i: int, low: float, high: float) -> Objective:
        """Return the same objective with other limits on one parameter."""
        return replace(self, lower=moved(self.lower, i, low), upper=moved(self.upper, i, high))

    @property
    def energy_unit(self) -> str:
        """The unit of the model's energies."""
        return getattr(self.cost, "energy_unit", None) or "TeV"

    @property
    def unit(self) -> str:
        """The unit of the data's coordinate, which is an energy unless it came as another."""
        return getattr(self.cost, "x_unit", None) or self.energy_unit

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter that a model object gave one."""
        return self.cost.units if isinstance(self.cost, Cost | Sum) else {}

    @property
    def printed_units(self) -> dict[str, str]:
        """The unit of each parameter for which one is known."""
        return self.cost.known_units(self.energy_unit) if isinstance(self.cost, Cost | Sum) else {}

    @property
    def is_flux(self) -> bool | None:
        """Whether the model is a differential flux; None if the data do not tell."""
        return self.cost.is_flux if isinstance(self.cost, Cost | Sum) else None

    def unit_for(self, name: Any) -> str:
        """Return the unit of a parameter's values: its model's own, or else the base units."""
        if isinstance(self.cost, Cost | Sum):
            return self.cost.unit_for(name)
        return base_units(self.energy_unit)

    def total(self) -> Sum:
        """Return the cost as a sum of terms."""
        if isinstance(self.cost, Sum):
            return self.cost
        if not isinstance(self.cost, iminuit.cost.Cost):
            name = getattr(self.cost, "__name__", type(self.cost).__name__)
            raise TypeError(f"{name} cannot be simulated: it is a plain function, not a cost")
        return Sum(self.cost)

    def split(self, x: Array) -> list[tuple[Any, list[float]]]:
        """Return each term of the cost with its own share of ``x``."""
        if isinstance(self.cost, Sum):
            return list(self.cost.split(x.tolist()))
        return [(self.cost, x.tolist())]

    def measurements(self) -> dict[int, Measurement]:
        """Return the auxiliary measurement of each nuisance, by position."""
        if not isinstance(self.cost, Cost | Sum):
            return {}
        known = self.cost.measurements
        return {i: known[name] for i, name in enumerate(self.cost.parameters) if name in known}

    def at_measured(self, x: Array) -> Array:
        """Return ``x`` with each nuisance at its measured value."""
        measured = self.measurements()
        return moved(x, list(measured), [m.value for m in measured.values()])

    def explain(self, x: Array) -> str:
        """Say why the cost is not finite at ``x``."""
        reasons = (term.explain(own) for term, own in self.split(x) if isinstance(term, Cost))
        return next(filter(None, reasons), "it is infinite or NaN")


@dataclass(frozen=True, eq=False)
class _Call:
    """A user's function and its gradient, as Minuit would call them."""

    cost: Any
    grad: Any
    errordef: float
    takes_array: bool

    def value(self, args: Args) -> float:
        return float(self._call(self.cost, args)) / self.errordef

    def gradient(self, x: Array) -> Array:
        return np.asarray(np.divide(self._call(self.grad, x.tolist()), self.errordef), float)

    def _call(self, function: Any, args: Args) -> Any:
        return function(np.array(args)) if self.takes_array else function(*args)


def _adapters_call(call: _Call, names: tuple[str, ...]) -> Call | None:
    """Return how Minuit calls one of iminuit's costs, whose parameters it may have renamed."""
    if not isinstance(call.cost, iminuit.cost.Cost):
        return None
    limits = list(describe(call.cost, annotations=True).values())
    if len(limits) != len(names):
        limits = [None] * len(names)
    return Call(dict(zip(names, limits, strict=True)), call.takes_array)


def _as_sum(cost: Cost | Sum) -> Sum:
    return cost if isinstance(cost, Sum) else Sum(cost)
