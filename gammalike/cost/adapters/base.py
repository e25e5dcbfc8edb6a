"""What the adapters of iminuit's costs share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gammalike.cost._iminuit import model_of, with_parameters
from gammalike.cost.binned import Binned
from gammalike.cost.data import DataCost
from gammalike.inputs.model import Function, Limits
from gammalike.instrument.nuisances import Signature
from gammalike.numerics.arrays import Args, Array


class Call(NamedTuple):
    """How Minuit calls a cost: with which parameters, and whether they come as one array."""

    parameters: Limits
    takes_array: bool = False

    def model_of(self, cost: Any) -> Function:
        """Return the cost's model as ``f(x, a, b, ...)``."""
        return _OfOneArray(model_of(cost)) if self.takes_array else model_of(cost)

    def own_arguments(self, args: Args) -> Args:
        """Return values in the form that the cost takes."""
        return [np.array(args)] if self.takes_array else args


@dataclass(frozen=True)
class _OfOneArray:
    model: Function

    def __call__(self, x: Array, *args: Any) -> Any:
        return self.model(x, np.array(np.broadcast_arrays(*args)))


class Adapter(DataCost):
    """One of iminuit's costs as one of ours, with the same value in units of -2 ln L.

    It holds a copy of that cost, which nobody else can reach.
    """

    _data = ()

    def __init__(self, cost: Any, call: Call) -> None:
        self._cost = cost
        self._call = call
        super().__init__(Signature(call.parameters), None, None)

    @staticmethod
    def flaw(cost: Any) -> str | None:
        """Return why a cost of this kind has no probability law, if it has none."""
        return None

    @property
    def call(self) -> Call:
        """How Minuit calls the cost."""
        return self._call

    @property
    def kind(self) -> str:
        """The name of the cost's class."""
        return type(self._cost).__name__

    def exported(self) -> Any:
        """Return a new cost of iminuit's on the same data, with the fit's names."""
        return with_parameters(self._cost, self._call.parameters)

    def own_value(self, args: Args) -> float:
        """Return iminuit's -2 ln L, which differs from ours only where the data are impossible."""
        return float(self._cost(*self._call.own_arguments(args)) / self._cost.errordef)

    def _ndata(self) -> float:
        return float(self._cost.ndata)

    def _remedy(self) -> str:
        return f"make a new {self.kind}"

    def _in_users_words(self, text: str) -> str:
        return text.replace(type(self).__name__, self.kind, 1)

    def __repr__(self) -> str:
        return self._in_users_words(super().__repr__())


class BinnedAdapter(Adapter, Binned):
    """An adapter of a histogram, or of points with errors."""

    def _use(self, shape: tuple[int, ...], keep: Any = True) -> None:
        """Select the bins that the cost's mask keeps, among those that ``keep`` does."""
        used = np.zeros(shape, bool)
        used.flat[masked_indices(self._cost, shape)] = True
        self._bins = self._kept_bins(shape, used & keep)

    @property
    def independent_data(self) -> int:
        """The number of data that are free to differ from the prediction."""
        return len(self._term.data[0])

    def _ndata(self) -> float:
        """Return iminuit's number, which is wrong for a weighted histogram with a mask."""
        return float(len(masked_indices(self._cost, self._bins.shape)))

    def explain(self, args: Args) -> str | None:
        """Name the first bin in which the prediction is impossible."""
        reason = super().explain(args)
        if reason is None:
            return None
        hides_it = np.isfinite(self.own_value(args))
        remedy = ". iminuit passes over that; mask the bin, or add what is missing to the model"
        return self._in_users_words(reason) + remedy * bool(hides_it)

    def measured(self) -> tuple[Array, Array]:
        """Return the used data and their errors, in the user's units."""
        raise NotImplementedError

    def predicted(self, args: Args) -> Array:
        """Return the prediction for them."""
        raise NotImplementedError


def masked_indices(cost: Any, shape: tuple[int, ...]) -> Any:
    """Return the flat indices that a cost's mask selects, in its order. It may be any index."""
    indices = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return (indices if cost.mask is None else indices[cost.mask]).ravel()


def mask_flaw(cost: Any, shape: tuple[int, ...]) -> str | None:
    """Return the reason if a mask leaves no independent data."""
    indices = masked_indices(cost, shape)
    if not indices.size:
        return "its mask keeps no data"
    return "its mask repeats data" if len(np.unique(indices)) < len(indices) else None
