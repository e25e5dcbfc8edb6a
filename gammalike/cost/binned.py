"""What the binned costs share: a term over the kept bins, its pulls and its toys."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gammalike.cost.data import DataCost
from gammalike.instrument.bins import Bins
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array, Mask


class Binned(DataCost):
    """A cost that is a `Term` over its kept bins."""

    _public = "prediction pulls"
    mask: Mask | None
    """Which data are used: True keeps a point. What came as masked input always stays out."""
    _term: Term
    _bins: Bins

    @property
    def bins(self) -> Bins:
        """Which bins are used, and how they are merged."""
        return self._bins

    def term(self) -> Term:
        """Return the cost as data, prediction and law."""
        return self._term

    def statistic(self, args: Args) -> float:
        """Return -2 ln L of the data, without the constraints."""
        return self._term.__call__(args)  # by name, which Python calls faster

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return a copy with data drawn at these values; without ``rng``, the expected ones."""
        other = copy.copy(self)
        other._term = replace(self._term, data=other._redraw(args, rng))
        return other

    def pulls(self, values: Any) -> Array:
        """Return the signed root of each bin's statistic, which is NaN where masked.

        If bins were merged, there is one pull per group.
        """
        with np.errstate(all="ignore"):
            pulls = self._pulls(self.arguments(values))
        return pulls if self._bins.starts is not None else self._bins.scatter(pulls, np.nan)

    def explain(self, args: Args) -> str | None:
        """Name the first bin in which the prediction is impossible."""
        term = self._term
        prediction = term.predict(args)
        bad = np.flatnonzero(~np.isfinite(term.law.statistic(term.data, prediction)))
        if not bad.size:
            return None
        return (
            f"{self._bins.label(bad[0])} of {type(self).__name__} holds "
            f"{term.data[0][bad[0]]:.6g}, but the prediction is {prediction[-1][bad[0]]:.6g}"
        )

    def axis(self) -> tuple[Array, Array, Array]:
        """Return the start, middle and end of each used bin or group."""
        raise NotImplementedError

    def _redraw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        """Store new data in the form that the user gave, and return them in the term's form."""
        raise NotImplementedError

    def _kept_bins(self, shape: tuple[int, ...], mask: Any, *valid: Mask | None) -> Bins:
        keep = self._keep(shape, mask, *valid)
        if 0 in shape or (keep is not None and not keep.any()):
            raise ValueError(f"{type(self).__name__} has no bins: the data are empty or all masked")
        return Bins.where(shape, keep)

    def _pulls(self, args: Args) -> Array:
        term = self._term
        prediction = term.predict(args)
        sign = np.sign(term.data[0] - term.law.means(term.data, prediction)[0])
        return np.asarray(sign * np.sqrt(np.abs(term.law.statistic(term.data, prediction))))

    def _slopes(self, args: Args) -> Array:
        """Return the statistic's derivative for the last part of the prediction."""
        slopes, _ = self._term.law.derivatives(self._term.data, self._term.predict(args))
        return np.asarray(slopes[-1])

    def _summary(self) -> str:
        used = len(self._bins.kept())
        size = int(np.prod(self._bins.shape))
        return f"{used}{'' if used == size else f' of {size}'} bin{'s' * (size > 1)}"
