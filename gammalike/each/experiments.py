"""The two forms in which experiments are given: a list of costs, or the rows of one cost."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.util import describe

from gammalike.cost.counts import Counts
from gammalike.cost.profiled import Profiled
from gammalike.each.stack import STACKABLE, form_of, rows_of, stack_of_list, stack_of_rows
from gammalike.fitting.result import Fit
from gammalike.instrument.response import Response
from gammalike.laws import Term


class Experiments(ABC):
    """Costs with the same parameters."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, k: int) -> Any: ...

    @property
    @abstractmethod
    def first(self) -> Any:
        """The first cost that has data."""

    @abstractmethod
    def take(self, rows: Any) -> Experiments:
        """Return some of them."""

    @abstractmethod
    def alike(self) -> list[Any]:
        """Return the sets of rows that can be stacked, each in falling order of counts."""

    @abstractmethod
    def stacked(self) -> Term:
        """Return one term for all, which must be alike."""


def experiments_of(costs: Any) -> Experiments:
    """Read the argument ``costs``."""
    if isinstance(costs, STACKABLE) and costs.bins.shape and not isinstance(costs.x, Response):
        return _Rows.of(costs)
    if (
        callable(costs)
        or isinstance(costs, Fit | Minuit | Mapping)
        or not isinstance(costs, Iterable)
    ):
        raise TypeError(
            "costs must be a list of costs, or one CStat, OnOff or PGStat of arrays whose first "
            f"axis holds the experiments, not this {type(costs).__name__}; for the terms of a sum, "
            "pass list(costs)"
        )
    listed = [copy.copy(cost) if isinstance(cost, Counts) else cost for cost in costs]
    if not listed:
        raise ValueError("costs is empty")
    names = _parameters(listed[0], 0)
    for k, cost in enumerate(listed):
        if set(own := _parameters(cost, k)) != set(names):
            raise ValueError(
                f"costs must have the same parameters, but costs[0] has {', '.join(names)} and "
                f"costs[{k}] has {', '.join(own)}"
            )
    if len(units := {getattr(cost, "energy_unit", None) for cost in listed} - {None}) > 1:
        raise ValueError(
            f"costs are in {' and '.join(sorted(map(str, units)))}; use one energy_unit"
        )
    return _Listed(listed)


def _parameters(cost: Any, k: int) -> Any:
    if not (callable(cost) or isinstance(cost, Fit | Minuit)):
        raise TypeError(f"costs[{k}] must be a cost or a Minuit, not {type(cost).__name__}")
    return getattr(cost, "parameters", None) or describe(cost)


@dataclass(frozen=True, eq=False)
class _Listed(Experiments):
    costs: list[Any]

    def __len__(self) -> int:
        return len(self.costs)

    def __getitem__(self, k: int) -> Any:
        return self.costs[k]

    @property
    def first(self) -> Any:
        return self.costs[0]

    def take(self, rows: Any) -> _Listed:
        return _Listed([self.costs[k] for k in rows])

    def alike(self) -> list[Any]:
        by_form: dict[Hashable, list[int]] = {}
        order = tuple(_parameters(self.first, 0))
        for k, cost in enumerate(self.costs):
            if (form := form_of(cost)) and cost.parameters == order:
                by_form.setdefault(form, []).append(k)
        return [np.array(sorted(rows, key=self._fewer_counts)) for rows in by_form.values()]

    def _fewer_counts(self, k: int) -> float:
        return float(-self.costs[k].term().data[0].sum())

    def stacked(self) -> Term:
        return stack_of_list(self.costs)


@dataclass(frozen=True, eq=False)
class _Rows(Experiments):
    """The arrays of a cost by the names of their arguments, and the cost of one of their rows."""

    like: Counts
    arrays: dict[str, Any]

    @classmethod
    def of(cls, cost: Counts) -> _Rows:
        if cost.has_background_model:
            raise TypeError("costs must be a list, if their background has parameters")
        whole = cls(cost, cost.columns() | {"x": cost.x, "mask": cost.mask})
        shape = cost.bins.shape
        for x in cost.x if isinstance(cost.x, tuple) else [cost.x]:
            if np.ndim(x) >= len(shape) and x.shape[-len(shape)] not in (1, shape[0]):
                raise ValueError(
                    f"x has the shape {x.shape}, which cannot be cut like counts of the shape "
                    f"{shape}; give it an axis of length 1 for the experiments"
                )
        return replace(whole, like=whole[int(np.argmax(whole._kept().any(axis=1)))])

    @property
    def _counts(self) -> Any:
        return next(iter(self.arrays.values()))

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, k: int) -> Counts:
        return self.like.changed(**self.take(k).arrays)

    @property
    def first(self) -> Counts:
        return self.like

    def take(self, rows: Any) -> _Rows:
        arrays = {name: rows_of(a, rows, self._counts.ndim) for name, a in self.arrays.items()}
        return _Rows(self.like, arrays)

    def alike(self) -> list[Any]:
        kept = self._kept()
        order = np.argsort(-np.sum(self._counts.reshape(kept.shape), axis=1, where=kept))
        order = order[kept.any(axis=1)[order]]
        may_merge = self._may_merge()[order]
        return [order[~may_merge], order[may_merge]]

    def stacked(self) -> Term:
        if self._may_merge().any():
            return stack_of_list([self[k] for k in range(len(self))])
        unmerged = {"min_off": 0} if isinstance(self.like, Profiled) else {}
        return stack_of_rows(self.like, self.like.changed(**self.arrays, **unmerged))

    def _kept(self) -> Any:
        mask = self.arrays["mask"]
        kept = np.broadcast_to(True if mask is None else mask, self._counts.shape)
        return kept.reshape(len(self), -1)

    def _may_merge(self) -> Any:
        """Return the rows whose bins may be merged when they are alone."""
        if not isinstance(self.like, Profiled) or self._counts.ndim == 1:
            return np.zeros(len(self), bool)
        least = self.like.min_off
        may_merge = self.like.may_hide(self.arrays) if least == "auto" else least > 0
        by_row = np.broadcast_to(may_merge, self._counts.shape).reshape(len(self), -1)
        return np.any(by_row, axis=1, where=self._kept())
