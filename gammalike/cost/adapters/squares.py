"""iminuit's ``LeastSquares``."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gammalike.cost._iminuit import with_own_data
from gammalike.cost.adapters.base import BinnedAdapter, mask_flaw, masked_indices
from gammalike.cost.counts import range_of
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Model
from gammalike.laws import GAUSSIAN, Arrays, Term
from gammalike.numerics.arrays import Args, Array


class Squares(BinnedAdapter):
    """Points with Gaussian errors."""

    @staticmethod
    def flaw(cost: Any) -> str | None:
        """Return why the cost is no Gaussian likelihood, if it is none."""
        if cost.loss != "linear":
            name = getattr(cost.loss, "__name__", cost.loss)
            return f"its loss {name!r} is not the likelihood of any data; use loss='linear'"
        if not np.all(np.abs(cost.yerror[masked_indices(cost, cost.y.shape)]) > 0):
            return "some of its errors are 0 or NaN"
        return mask_flaw(cost, cost.y.shape)

    def _load(self) -> None:  # type: ignore[override]
        cost = self._cost
        self._store(model=self._call.model_of(cost))
        self._use(cost.y.shape)
        # The model gets the points in the order of the mask, as it does from iminuit.
        indices = masked_indices(cost, cost.y.shape)
        x = frozen(cost.x[..., indices])
        order = None if np.all(np.diff(indices) > 0) else np.argsort(indices)
        self._curve = partial(_in_order, Model(self._call.model_of(cost), x.ndim), x, order)
        self._x = frozen(self._bins.select(cost.x))
        self._errors = frozen(np.abs(self._bins.select(cost.yerror)))
        predict = partial(_in_errors, self._curve, self._errors)
        self._term = Term(GAUSSIAN, (self._bins.select(cost.y) / self._errors,), predict)

    def curve(self, args: Args) -> Array:
        """Return the model at the used points."""
        return self._curve(args)

    predicted = curve

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the used points' first coordinate."""
        return range_of(self._x, self._errors.shape)

    def axis(self) -> tuple[Array, Array, Array]:
        """Return the start, middle and end of each used point."""
        x = self._x if self._x.ndim == 1 else self._bins.kept()
        return x, x, x

    def measured(self) -> tuple[Array, Array]:
        """Return the used points' values and errors."""
        return self._bins.select(self._cost.y), self._errors

    def _redraw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        (drawn,) = self._term.draw(args, rng)
        self._cost = with_own_data(self._cost)
        self._cost.y = self._bins.scatter(drawn * self._errors, self._cost.y)
        return (drawn,)


def _in_order(model: Model, x: Array, order: Any, args: Args) -> Array:
    values = model(x, args)
    return values if order is None else values[..., order]


def _in_errors(curve: Any, errors: Array, args: Args) -> Arrays:
    return (curve(args) / errors,)
