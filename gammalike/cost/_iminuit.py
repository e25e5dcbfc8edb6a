"""All contact with iminuit's private names.

``tests/cost/test_contract.py`` guards them, and ``tests/cost/adapters`` those of its own costs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from math import inf
from typing import Any

import iminuit.cost
import numpy as np
from iminuit import Minuit
from numpy import ndarray

from gammalike.inputs.model import Limits
from gammalike.numerics.arrays import Args, Array


class IminuitHooks(iminuit.cost.CostSum):
    """Fills in the hooks of iminuit's costs.

    iminuit's ``+`` would count a constraint of both a and b twice. So to iminuit each of our costs
    and sums is a ``CostSum`` of one term, itself. That makes Python prefer our ``__radd__``, and
    lets `_Terms` step in where iminuit adds sums itself.
    """

    def __init__(self, parameters: Limits) -> None:
        iminuit.cost.Cost.__init__(self, parameters, 0)

    @property
    def limits(self) -> Limits:
        """The limits of each parameter, or None where it has none."""
        return dict(self._parameters)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameter names, in order."""
        return tuple(self._parameters)

    def _evaluate(self, args: Args) -> float:
        raise NotImplementedError

    def _gradient(self, args: Args) -> Array:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def __call__(self, *args: Any) -> float:
        """Return -2 ln L. This is iminuit's two calls in one, since a small cost feels each."""
        if len(args) != len(self._parameters) or (args and type(args[0]) is ndarray):
            args = self._separate(args)
        value = self._evaluate(args)
        if self._verbose:
            print(args, "->", value)
        # MIGRAD retreats from inf, but can get lost in NaN.
        return value if value > -inf else inf

    def _value(self, args: Args) -> float:
        return self(*args)

    @property
    def _takes_array(self) -> bool:
        """Whether a model takes its parameters as one array, so that the cost may too."""
        return False

    def _separate(self, args: Any) -> Any:
        """Return one number for each parameter. Minuit passes one array if it was given one."""
        if len(args) == 1 and np.ndim(args[0]) == 1 and self._takes_array:
            args = np.asarray(args[0], float).tolist()
        if len(args) != len(self._parameters) or (args and np.ndim(args[0])):
            raise TypeError(
                f"the cost takes one number for each of {', '.join(self._parameters)}; "
                "give Minuit the start values by name. If the model takes them as one array, "
                "name them with the cost's name="
            )
        return args

    @np.errstate(all="ignore")
    def _grad(self, args: Args) -> Array:
        return self._gradient(self._separate(args))

    @property
    def _items(self) -> list[Any]:  # type: ignore[override]
        return _Terms([self])

    @property
    def _maps(self) -> list[list[int]]:  # type: ignore[override]
        return [list(range(len(self._parameters)))]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """Be one object to numpy, which would otherwise unpack the sequence of terms for ever."""
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parameters": self._parameters, "_verbose": self._verbose}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)


class _Terms(list[Any]):
    """The terms of one of iminuit's sums, among which ours stay joined as a single term.

    ``CostSum`` collects its terms with ``self._items += item._items``, which ends up here.
    """

    def __radd__(self, earlier: Iterable[Any]) -> _Terms:
        joined = _Terms(earlier)
        joined += self
        return joined

    def __iadd__(self, later: Iterable[Any]) -> _Terms:  # type: ignore[misc]
        for term in later:
            ours = [k for k, known in enumerate(self) if isinstance(known, IminuitHooks)]
            if ours and isinstance(term, IminuitHooks):
                self[ours[0]] += term
            else:
                self.append(term)
        return self


def function_of(minuit: Minuit) -> tuple[Callable[..., float], bool]:
    """Return what a Minuit minimises, and whether that takes its parameters as one array."""
    return minuit.fcn._fcn, bool(minuit.fcn._array_call)


def gradient_of(minuit: Minuit) -> Any:
    """Return the gradient that a Minuit uses, or None."""
    return minuit.fcn._grad


def with_own_data(cost: iminuit.cost.Cost) -> iminuit.cost.Cost:
    """Copy one of iminuit's costs with its data, which its setters change in place."""
    functions = (getattr(cost, name, None) for name in ("_model", "_model_grad"))
    return copy.deepcopy(cost, {id(function): function for function in functions})


def overrides(cost: Any, base: type) -> list[str]:
    """Return what a subclass of one of iminuit's costs does in its own way, apart from drawing."""
    harmless = ("visualize", "_visualize", "_abc_impl")
    names = [name for name in dir(base) if not name.startswith("__") and name not in harmless]
    kind = type(cost)
    return [n for n in ("__call__", *names) if getattr(kind, n) is not getattr(base, n)]


def model_of(cost: Any) -> Callable[..., Any]:
    """Return the function that a cost was given, as it was given."""
    model: Callable[..., Any] = cost._model
    return model


def integration_of(cost: Any) -> str:
    """Return how a binned cost integrates its model: "cdf", "approximate" or "numerical"."""
    return str(cost._pred_impl.__name__).removeprefix("_pred_")


def integrals_of(cost: Any, args: Args) -> Array:
    """Return a binned cost's own integral of its model over each bin."""
    return np.asarray(cost._pred_impl(args))


def effective_scale(cost: Any) -> Array | None:
    """Return each used bin's sum of weights over its variance, if the histogram is weighted."""
    scale: Array | None = cost._bohm_zech_s
    return scale


def components_of(cost: Any) -> list[tuple[Any, Any]]:
    """Return a Template's normalised (values, variances), or (model, number of parameters)."""
    return list(cost._model_data)


def method_of(cost: Any) -> Callable[..., float]:
    """Return the function of a Template's method."""
    method: Callable[..., float] = cost._impl
    return method


def with_components(cost: Any, components: list[tuple[Any, Any]]) -> Any:
    """Copy a Template, with other `components_of`."""
    other: Any = with_own_data(cost)
    other._model_data = components
    return other


def is_logarithmic(cost: Any) -> bool:
    """Whether an unbinned cost's model gives the logarithm of the density."""
    return bool(cost._log)


def events_of(cost: Any) -> Array:
    """Return the events that an unbinned cost uses."""
    return np.asarray(cost._masked, float)


def with_model(cost: Any, model: Callable[..., Any]) -> Any:
    """Copy a cost, with a function in place of its model that takes the same arguments."""
    other: Any = with_own_data(cost)
    other._model = model
    return other


def with_parameters(cost: Any, parameters: Limits) -> Any:
    """Copy a cost, with other names for its parameters, or with names for its one array."""
    other: Any = with_own_data(cost)
    other._parameters = dict(parameters)
    return other


def with_events(cost: Any, events: Array) -> Any:
    """Copy an unbinned cost, with any number of other events and no mask."""
    other = copy.copy(cost)
    other._data = np.array(events)
    other.mask = None
    return other
