"""The base class of all costs."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import singledispatch
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from gammalike.cost._iminuit import IminuitHooks
from gammalike.inputs.adapted import Parameter
from gammalike.inputs.model import Limits, own_parameters
from gammalike.inputs.public import Public
from gammalike.inputs.units import base_units, plain_number, unit_of
from gammalike.laws import Term
from gammalike.numerics.arrays import Args, Array
from gammalike.stats.measurements import Measurement

_RELATIVE_STEP = 1e-6  # of a nuisance, for its derivative


@singledispatch
def draw(cost: Any, args: Args, ax: Any, **options: Any) -> None:
    """Draw a cost. `gammalike.plot` registers how, for each kind."""


@singledispatch
def added(cost: Any, *terms: Any) -> Any:
    """Return the sum of terms, of which ``cost`` is one. `gammalike.cost.sum` registers how."""


class Additive(IminuitHooks, Public):
    """What a cost and a sum have in common: constraints, addition and values by name."""

    _public = "energy_unit limits measurements ndata notes parameters start_values units visualize"
    _measurements: dict[str, Measurement]
    energy_unit: str | None
    source_notes: tuple[str, ...] = ()
    """What was done to the data before the cost got them, to be shown with its fits."""

    @property
    def measurements(self) -> Mapping[str, Measurement]:
        """The auxiliary measurement of each nuisance parameter."""
        return MappingProxyType(self._measurements)

    @property
    def start_values(self) -> dict[str, float]:
        """The values that the cost brings along, from which a fit starts unless told otherwise."""
        own = {name: parameter.value for name, parameter in self.model_parameters.items()}
        return own | {name: measured.value for name, measured in self._measurements.items()}

    @property
    def model_parameters(self) -> dict[str, Parameter]:
        """What a model object of Gammapy or astropy said of each of its parameters."""
        raise NotImplementedError

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter that a model object gave one."""
        return {name: p.unit for name, p in self.model_parameters.items() if p.unit is not None}

    @property
    def is_flux(self) -> bool | None:
        """Whether the model is a differential flux; None if the data do not tell."""
        return None

    def known_units(self, energy_unit: str) -> dict[str, str]:
        """Return the unit of each parameter for which a model object or the data tell it."""
        return self.units

    def unit_for(self, name: str) -> str:
        """Return the unit to which a quantity is converted if it is given for a parameter."""
        unit = self.units.get(name)
        # Until astropy is imported, which is slow, nobody can have a quantity.
        if unit is None and sys.modules.get("astropy.units"):
            unit = self._declared_unit(name)
        return base_units(self.energy_unit) if unit is None else unit

    def _declared_unit(self, name: str) -> str | None:
        """Return the unit of a built-in spectrum's parameter, or of a tabulated one."""
        return None

    def __add__(self, other: Any) -> Any:
        return added(self, self, other)

    def __radd__(self, other: Any) -> Any:
        return added(self, other, self)

    def arguments(self, values: Any) -> list[float]:
        """Return parameter values in order, from a mapping by name or from a sequence.

        In a mapping, those that are left out default to `start_values`.
        """
        names = self.parameters
        values = values.to_dict() if hasattr(values, "to_dict") else values
        if isinstance(values, Mapping):
            given = self.start_values | dict(values)
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"values lacks {', '.join(missing)}")
            values = [given[name] for name in names]
        if isinstance(values, list | tuple) and len(values) == len(names):
            values = list(map(self._plain_value, names, values))
        if np.shape(np.atleast_1d(values)) != (len(names),):
            raise ValueError(f"values must hold one number for each of {', '.join(names)}")
        return [float(value) for value in np.atleast_1d(values)]

    def _plain_value(self, name: str, value: Any) -> Any:
        return value if unit_of(value) is None else plain_number(value, name, self.unit_for(name))

    def visualize(self, args: Any, ax: Any = None, **options: Any) -> None:  # type: ignore[override]
        """Draw data and model, on ``ax`` or the current axes."""
        draw(self, self.arguments(args), ax, **options)

    def _constraint_terms(self) -> list[tuple[Term, int]]:
        """Return each nuisance's constraint and position."""
        position = {name: i for i, name in enumerate(self._parameters)}
        return [(m.term(), position[name]) for name, m in self._measurements.items()]

    def _constraint_gradient(self, args: Args) -> Array:
        gradient = np.zeros(len(args))
        for term, i in self._constraint_terms():
            gradient[i] = self._nuisance_slope(lambda a: term([a[i]]), args, i)  # noqa: B023
        return gradient

    def _nuisance_slope(self, function: Callable[[Args], float], args: Args, i: int) -> float:
        """Differentiate numerically, since a model's gradient does not cover the nuisances."""
        name = self.parameters[i]
        measured = self._measurements[name]
        scale = abs(args[i]) + abs(measured.value) or getattr(measured, "sigma", 1.0)
        ends = args[i] + _RELATIVE_STEP * scale * np.array([-1, 1])
        low, high = np.clip(ends, *self._parameters[name] or (-np.inf, np.inf))
        below, above = (function([*args[:i], x, *args[i + 1 :]]) for x in (low, high))
        return float((above - below) / (high - low))


class Cost(Additive):
    """Base class of the costs, and of your own.

    A binned cost writes `term`, and then works in Minuit, in sums, in every helper and in toys.
    Any other writes `statistic`, and for toys `simulate`.

    Parameters
    ----------
    parameters : dict
        Each parameter's name, with its ``(lower, upper)`` limits or None.
    measurements : dict, optional
        Measurements that constrain some of these parameters, by name.

    Examples
    --------
    >>> import gammalike as gl
    >>> class Parabola(gl.Cost):
    ...     def statistic(self, args):
    ...         return (args[0] - 3) ** 2
    >>> round(gl.fit(Parabola({"x": None}), {"x": 1}).values["x"], 3)
    3.0
    """

    _public = "model signal simulate statistic term"
    model: Callable[..., Any] | None = None
    """The model, whose parameters are the first of the cost's."""
    energy_unit: str | None = None
    """The unit of the model's energies, if it was declared or any came as a quantity."""
    has_background_model = False
    background_parameters: tuple[str, ...] = ()
    """The parameters of a model of the background, which are no signals."""
    x_unit: str | None = None
    """The unit of the data's coordinate, if that came as a quantity."""

    def __init__(
        self, parameters: Limits, measurements: Mapping[str, Measurement] | None = None
    ) -> None:
        super().__init__(dict(parameters))
        self._constrain(measurements or {})

    @property
    def model_parameters(self) -> dict[str, Parameter]:
        """What a model object of Gammapy or astropy said of each of its parameters."""
        return dict(zip(self.parameters, own_parameters(self.model), strict=False))

    def term(self) -> Term | None:
        """Return the cost as data, prediction and law, if it is binned."""
        return None

    def statistic(self, args: Args) -> float:
        """Return -2 ln L of the data, without the constraints, for the values in order."""
        term = self.term()
        if term is None:
            raise NotImplementedError(f"{type(self).__name__} must define term or statistic")
        return term(args)

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Cost:
        """Return the cost of data drawn at these values; without ``rng``, of Asimov data.

        Measurements stay as they are here: `gammalike.toys.simulate` redraws them too.
        """
        term = self.term()
        if term is None:
            raise TypeError(f"{type(self).__name__} cannot be simulated: it has no probability law")
        return _Redrawn(self, replace(term, data=term.draw(args, rng)))

    def fitted_terms(self, plan: Any) -> list[Term] | None:
        """Return terms that let the minimiser treat a cost without a `term` like one with it."""
        return None

    def interactions(self) -> list[list[int]]:
        """Return sets of positions, such that the prediction adds up from a function of each."""
        return [list(range(len(self._parameters)))]

    def signal(self, args: Args) -> Array | None:
        """Return the expected signal counts, if this cost counts events."""
        term = self.term()
        return term.predict(args)[-1] if term is not None and term.law.counts_events else None

    def shares(self, args: Args) -> Array | None:
        """Return the normalised model across the data, if the number of events is fixed."""
        return None

    def nodes(self, args: Args) -> Term | None:
        """Return a list of events as counts, all 0, on integration nodes.

        The nodes resolve the model at these values.
        """
        return None

    def at_events(self) -> Term | None:
        """Return the same list as a count of 1 at each event, with the density as prediction."""
        return None

    def curve(self, args: Args) -> Array | None:
        """Return the model's own values across the data, which show what its parameters do."""
        return None

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the data's coordinate, in which a fit seeks lines and breaks."""
        return None

    def explain(self, args: Args) -> str | None:
        """Return why no result can rest on these values, if that is known."""
        return None

    def is_at_edge(self, args: Args) -> bool:
        """Whether these values are at the end of what the cost knows, such as a table's."""
        return False

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the data, to be shown with the cost and its fits."""
        return ()

    def remeasured(self, measurements: Mapping[str, Measurement]) -> Self:
        """Return a copy whose nuisances have other measured values."""
        other = copy.copy(self)
        other._constrain({name: measurements[name] for name in self._measurements})
        return other

    def renamed(self, old: str, new: str) -> Self:
        """Return a copy in which a parameter of the model has another name."""
        other = copy.copy(self)
        other._parameters = {new if key == old else key: ends for key, ends in self.limits.items()}
        return other

    def _constrain(self, measurements: Mapping[str, Measurement]) -> None:
        self._measurements = dict(measurements)
        self._constraints = self._constraint_terms()

    def _evaluate(self, args: Args) -> float:
        value = self.statistic(args)
        for term, i in self._constraints:
            value += term([args[i]])
        return value

    def _model_gradient(self, args: Args) -> Array:
        """Return the statistic's derivatives for the parameters that are not nuisances."""
        raise NotImplementedError

    def _statistic_gradient(self, args: Args) -> Array:
        nuisances = [i for _, i in self._constraints]
        gradient = np.empty(len(args))
        gradient[nuisances] = [self._nuisance_slope(self.statistic, args, i) for i in nuisances]
        gradient[np.delete(np.arange(len(args)), nuisances)] = self._model_gradient(args)
        return gradient

    def _gradient(self, args: Args) -> Array:
        return self._statistic_gradient(args) + self._constraint_gradient(args)

    def _has_grad(self) -> bool:
        return False

    def _ndata(self) -> float:
        term = self.term()
        return np.inf if term is None else len(term.data[0]) + len(self._measurements)

    def _summary(self) -> str:
        return ""

    def __repr__(self) -> str:
        names = [
            f"{name}={self._measurements[name]}" if name in self._measurements else name
            for name in self.parameters
        ]
        parts = [self._summary(), *self.source_notes, *self.notes, f"parameters {', '.join(names)}"]
        return f"<{type(self).__name__}: {'; '.join(filter(None, parts))}>"


class _Redrawn(Cost):
    """A user's binned cost on other data."""

    def __init__(self, original: Cost, term: Term) -> None:
        super().__init__(original.limits, original.measurements)
        self._original = original
        self._term = term

    def term(self) -> Term:
        return self._term

    def signal(self, args: Args) -> Array | None:
        return self._original.signal(args)
