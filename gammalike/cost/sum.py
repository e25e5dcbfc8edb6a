"""Sums of costs."""

from __future__ import annotations

import numbers
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import iminuit.cost
import numpy as np
from iminuit.util import describe

from gammalike.cost.adapters.base import Adapter
from gammalike.cost.base import Additive, Cost, added
from gammalike.cost.data import DataCost
from gammalike.cost.pieces import Piece, alike, joined, piece_of
from gammalike.cost.pool import Placed, Pool, pooled
from gammalike.inputs.adapted import Parameter, check_linked, check_shared, check_unit
from gammalike.inputs.frozen import Frozen
from gammalike.inputs.units import check_shared_dimension
from gammalike.laws import Term
from gammalike.numerics.arrays import Args, Array
from gammalike.stats.measurements import Measurement


class _Compiled(NamedTuple):
    """What a sum evaluates, for as long as its costs have these terms."""

    terms: list[Term | None]
    parts: list[Placed]
    pieces: list[Piece]


class Sum(Frozen, Additive):
    """A sum of costs, ours or iminuit's, in which a shared nuisance is constrained once."""

    energy_unit: str | None = None

    def __init__(self, *items: Any) -> None:
        super().__init__({})
        self._terms: list[Any] = []
        self._positions: list[list[int]] = []
        self._position: dict[str, int] = {}
        self._measurements = {}
        self._model_parameters: dict[str, Parameter] = {}
        self._unmeasured: set[str] = set()  # names that some model of ours has as a parameter
        self._plain: set[str] = set()  # names that some model takes as plain numbers
        self._first_with: dict[str, DataCost] = {}  # of the terms that know a parameter's dimension
        self._compiled: _Compiled | None = None
        if items and isinstance(items[0], Sum):
            self._continue(items[0])  # so that adding n costs one by one takes n steps, not n^2
            items = items[1:]
        for term in _flatten(items):
            self._include(term)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("_verbose" if name == "verbose" else name, value)

    def _remedy(self) -> str:
        return "assign to the terms of the sum instead"

    def __len__(self) -> int:
        return len(self._terms)

    def __getitem__(self, key: Any) -> Any:
        return self._terms[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._terms)

    def __repr__(self) -> str:
        pools = [cost for cost, _ in self.parts() if isinstance(cost, Pool)]
        notes = [f"Note: {note}" for pool in pools for note in pool.notes]
        return "\n".join(["\n+ ".join(map(repr, self)), *notes])

    @property
    def model_parameters(self) -> dict[str, Parameter]:
        """What the terms' model objects said of their parameters; of two, the first counts."""
        return dict(self._model_parameters)

    @property
    def x_unit(self) -> str | None:
        """The unit of the data's coordinate, if the terms that have one agree on it."""
        units = {cost.x_unit for cost in self._terms if isinstance(cost, Cost)} - {None}
        return units.pop() if len(units) == 1 else None

    @property
    def is_flux(self) -> bool | None:
        """Whether the models are differential fluxes, as far as any term tells."""
        costs = [term for term in self._terms if isinstance(term, Cost)]
        backgrounds = {name for cost in costs for name in cost.background_parameters}
        sources = [c for c in costs if not (backgrounds and backgrounds.issuperset(c.parameters))]
        told = {cost.is_flux for cost in sources} - {None}
        return all(told) if told else None

    def known_units(self, energy_unit: str) -> dict[str, str]:
        """Return the unit of each parameter for which any term tells it."""
        known = [term.known_units(energy_unit) for term in self._terms if isinstance(term, Cost)]
        return {name: unit for units in known for name, unit in units.items()} | self.units

    def _declared_unit(self, name: str) -> str | None:
        first = self._first_with.get(name)
        return first.dimension_of(name) if first is not None else None

    def split(self, args: Args) -> Iterator[tuple[Any, list[Any]]]:
        """Yield each term with its own share of the values."""
        for term, positions in zip(self, self._positions, strict=True):
            yield term, [args[i] for i in positions]

    def pieces(self) -> list[Piece]:
        """Return the functions that add up to the cost, constraints included."""
        return self._compile().pieces

    def parts(self) -> list[Placed]:
        """Return the costs that count: the terms, with runs of sparse OFF counts pooled."""
        return self._compile().parts

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the data, to be shown with the cost and its fits."""
        costs = [cost for cost, _ in self.parts() if isinstance(cost, Cost)]
        return tuple(dict.fromkeys(note for cost in costs for note in cost.notes))

    @property
    def source_notes(self) -> tuple[str, ...]:  # type: ignore[override]
        """What was done to the data before the terms got them."""
        costs = [cost for cost in self._terms if isinstance(cost, Cost | NoData)]
        return tuple(dict.fromkeys(note for cost in costs for note in cost.source_notes))

    def _compile(self) -> _Compiled:
        # A cost has a new term once its data or its mask were assigned.
        current = [cost.term() for cost in self._terms if isinstance(cost, Cost)]
        if self._compiled is None or self._compiled.terms != current:
            parts = pooled(list(zip(self._terms, self._positions, strict=True)))
            pieces = [joined(group) for group in alike([piece_of(*part) for part in parts])]
            constraints = [Piece(term, [i]) for term, i in self._constraint_terms()]
            self._compiled = _Compiled(current, parts, pieces + constraints)
        return self._compiled

    def _continue(self, earlier: Sum) -> None:
        self._parameters = earlier._parameters.copy()
        self._terms = earlier._terms.copy()
        self._positions = earlier._positions.copy()
        self._position = earlier._position.copy()
        self._measurements = earlier._measurements.copy()
        self._model_parameters = earlier._model_parameters.copy()
        self._unmeasured = earlier._unmeasured.copy()
        self._plain = earlier._plain.copy()
        self._first_with = earlier._first_with.copy()
        self._store(energy_unit=earlier.energy_unit)

    def _include(self, term: Any) -> None:
        limits = term.limits if isinstance(term, Cost) else describe(term, annotations=True)
        for name, ends in limits.items():
            self._parameters[name] = _overlap(name, self._parameters.get(name), ends)
            self._position.setdefault(name, len(self._position))
        self._terms.append(term)
        self._positions.append([self._position[name] for name in limits])
        # iminuit's costs share a nuisance by its name alone, as they do in their own form.
        if isinstance(term, Cost) and not isinstance(term, Adapter):
            self._include_unit(term.energy_unit)
            check_linked(term.model_parameters, self._model_parameters)
            for name, parameter in term.model_parameters.items():
                check_shared(name, parameter, self._model_parameters)
                self._include_model_parameter(name, parameter)
            for name in limits:
                self._include_parameter(name, term.measurements.get(name))
        if _has_model(term):
            self._include_plain(limits, term.units if isinstance(term, Cost) else {})
        if isinstance(term, DataCost):
            self._include_dimensions(term)

    def _include_dimensions(self, term: DataCost) -> None:
        for name in term.with_dimension:
            first = self._first_with.setdefault(name, term)
            # Without any quantity nothing can clash, and astropy need not be installed.
            if first is not term and (first.has_quantities or term.has_quantities):
                check_shared_dimension(name, first.dimension_of(name), term.dimension_of(name))

    def _include_model_parameter(self, name: str, parameter: Parameter) -> None:
        first = self._model_parameters.setdefault(name, parameter)
        check_unit(name, parameter.unit, first.unit, self.energy_unit)
        if name in self._plain:
            check_unit(name, parameter.unit, None, self.energy_unit)

    def _include_plain(self, names: Iterable[str], with_unit: Container[str]) -> None:
        for name in names:
            if name not in with_unit:
                self._plain.add(name)
                if name in self._model_parameters:
                    check_unit(name, self._model_parameters[name].unit, None, self.energy_unit)

    def _include_unit(self, unit: str | None) -> None:
        if unit and self.energy_unit not in (None, unit):
            units = " and ".join(sorted([unit, str(self.energy_unit)]))
            raise ValueError(
                f"the terms of the sum are in {units}; use one energy_unit for all of them. "
                "Quantities are converted to TeV unless their cost is given another"
            )
        self._store(energy_unit=unit or self.energy_unit)

    def _include_parameter(self, name: str, measurement: Measurement | None) -> None:
        """Refuse any clash of names, so that systematics are never correlated by accident."""
        if measurement is None:
            self._unmeasured.add(name)
        elif not self._measurements.setdefault(name, measurement).shared_with(measurement):
            raise ValueError(
                f"two measurements are both called {name!r}: {self._measurements[name]} and "
                f"{measurement}. If they are one nuisance, pass the same object to both "
                "costs; if they are independent, give each its own name="
            )
        known = self._measurements.get(name)
        if known is not None and known.name is None and name in self._unmeasured:
            raise ValueError(
                f"{name!r} is a model parameter of one cost and a nuisance of another; "
                "give the measurement its own name="
            )

    def _evaluate(self, args: Args) -> float:
        total = 0.0
        for piece in self.pieces():
            total += piece.function([args[i] for i in piece.at])
        return total

    def _gradient(self, args: Args) -> Array:
        gradient = self._constraint_gradient(args)
        for cost, positions in self.parts():
            own = [args[i] for i in positions]
            if isinstance(cost, Cost):
                gradient[positions] += cost._statistic_gradient(own)
            else:
                gradient[positions] += np.asarray(cost.grad(*own)) / cost.errordef
        return gradient

    @property
    def _takes_array(self) -> bool:
        return any(cost._takes_array for cost in self if isinstance(cost, Cost))

    def _has_grad(self) -> bool:
        return all(cost.has_grad for cost in self)

    def _ndata(self) -> float:
        costs = [cost for cost, _ in self.parts()]
        constraints = sum(len(cost.measurements) for cost in costs if isinstance(cost, Cost))
        repeats = constraints - len(self._measurements)
        return sum(cost.ndata for cost in costs) - repeats


@added.register
def _(cost: Additive, *terms: Any) -> Sum:
    return Sum(*terms)


def _has_model(term: Any) -> bool:
    """Whether a term describes data. A mere constraint is in the unit of its parameter."""
    if isinstance(term, Cost):
        return isinstance(term, DataCost) or term.model is not None
    return not isinstance(term, iminuit.cost.NormalConstraint)


def _flatten(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, iminuit.cost.CostSum) and not isinstance(item, Cost):
            yield from _flatten(item)
        elif isinstance(item, iminuit.cost.Cost):
            yield item
        elif not isinstance(item, numbers.Real):
            raise TypeError(f"only costs and numbers can be added to a cost, not {item!r}")
        elif item != 0:
            yield iminuit.cost.Constant(float(item))


def _overlap(name: str, known: Any, new: Any) -> Any:
    """Return the range that two terms both allow a parameter; None allows any value."""
    if not known or not new:
        return known or new
    low = max(known[0], new[0])
    high = min(known[1], new[1])
    if low > high:
        raise ValueError(f"the terms' limits on {name} do not overlap")
    return low, high


class NoData(iminuit.cost.Constant):
    """Stands for data of which nothing can be used. It adds only its note to a sum."""

    def __init__(self, note: str) -> None:
        super().__init__(0.0)
        self.source_notes = (note,)

    def __add__(self, other: Any) -> Any:
        return self if isinstance(other, int) and other == 0 else Sum(self, other)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"<{self.source_notes[0]}>"
