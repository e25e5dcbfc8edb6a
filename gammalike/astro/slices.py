"""A factor on one component in a slice of the data, which is an energy band or a time bin.

Each slice is a small cost with the parameter `NORM`, and `fit_each` fits them all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from iminuit.cost import NormalConstraint
from iminuit.util import describe

from gammalike.astro.runs import Run, terms_of
from gammalike.cost.counts import Counts
from gammalike.cost.profiled import Profiled
from gammalike.cost.sum import Sum
from gammalike.counting.factors import factor_of
from gammalike.each.fits import Fits, fit_each
from gammalike.fitting.result import Fit
from gammalike.fitting.steps import guessed
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.stats.measurements import LogNormal, Measurement

NORM = "the flux"
"""The factor's name, which no parameter of a function can have."""

_OF_BACKGROUND = "alpha", "background", "error"  # the columns that its scale multiplies
_STEP = 0.01  # of an error, which is short enough to give a slope
_FELT = 1e-4  # a smaller relative error of the counts is that of their integration

Cut = tuple[Run, Mask]
"""A run, and some of its channels."""


class Channels(NamedTuple):
    """The data of some channels with their options, and the counts that a norm of 1 gives."""

    kind: type[Counts]
    columns: dict[str, Array]
    options: dict[str, Any]
    signal: Array
    rest: Array
    efficiency: float = 1.0
    """The value that the signal and the rest hold, for an efficiency among the options."""

    @classmethod
    def of(cls, cuts: Sequence[Cut], signals: Iterable[Array], **options: Any) -> Channels:
        """Join the channels of runs of one kind."""
        first, _ = cuts[0]
        columns = {
            name: np.concatenate([run.cost.columns()[name][keep] for run, keep in cuts])
            for name in first.cost.columns()
        }
        rest = np.concatenate([run.rest[keep] for run, keep in cuts])
        options["background_scale"] = first.factor("background_scale")
        return cls(type(first.cost), columns, options, np.concatenate([*signals]), rest)

    def uncertain_by(self, efficiency: Measurement | None, run: Run) -> Channels:
        """Return them with the run's own measured efficiency, or another one about 1."""
        is_own = efficiency is run.factor("efficiency")
        value = run.setting.values["efficiency"] if is_own else 1.0
        options = self.options | {"efficiency": efficiency or 1.0}
        return self._replace(options=options, efficiency=value)

    def cost(self, size: int = 0) -> Counts:
        """Return their cost, made up to a size with masked bins, so that slices can be stacked."""
        used = len(self.signal)
        bins = np.minimum(np.arange(max(size, used)), used - 1)
        x = self.signal
        model: Callable[..., Array] = _scaled
        if self.rest.any():
            x, model = np.array([self.signal, self.rest]), _scaled_beside
        columns: dict[str, Any] = {name: column[bins] for name, column in self.columns.items()}
        x, mask = x[..., bins] / self.efficiency, np.arange(len(bins)) < used
        return self.kind(**columns, x=x, model=model, name=[NORM], mask=mask, **self.options)

    def merged(self) -> Channels:
        """Return the groups that their cost would form as channels, which no sum merges again."""
        cost = self.cost()
        if not isinstance(cost, Profiled):
            return self
        groups = cost.bins
        return self._replace(
            columns=cost.as_columns(*cost.channels(is_scaled=False).in_groups(groups)),
            options=self.options | {"min_off": 0},
            signal=groups.reduce(self.signal),
            rest=groups.reduce(self.rest),
        )

    def at(self, values: Mapping[str, float]) -> Channels:
        """Return them with a number for each nuisance: the background's from some values."""
        scale = self.options["background_scale"]
        if isinstance(scale, Measurement):
            scale = values[scale.name or "background_scale"]
        columns = {
            name: column * scale if name in _OF_BACKGROUND else column
            for name, column in self.columns.items()
        }
        options = self.options | {"background_scale": 1.0, "efficiency": 1.0}
        return self._replace(columns=columns, options=options, efficiency=1.0)

    @staticmethod
    def in_rows(each: Sequence[Channels], used: Mask) -> Counts:
        """Return one cost with a row for each of some channels, which have the same options."""

        def padded(arrays: Iterable[Array]) -> Array:
            return moved(np.ones(used.shape), used, np.concatenate([*arrays]))

        first = each[0]
        columns: Any = {name: padded(own.columns[name] for own in each) for name in first.columns}
        x = np.array([padded(own.signal for own in each), padded(own.rest for own in each)])
        options: Any = first.options | {"name": [NORM], "mask": used}
        return first.kind(**columns, x=x, model=_scaled_beside, **options)

    def cost_of(self, model: Callable[..., Array], names: Sequence[str]) -> Counts:
        """Return their cost for ``model(signal, norm, ...)``, with these further parameters."""
        columns: dict[str, Any] = self.columns
        return self.kind(**columns, x=self.signal, model=model, name=[NORM, *names], **self.options)


def _scaled(signal: Array, norm: Any) -> Array:
    return np.asarray(norm * signal)


def _scaled_beside(x: Array, norm: Any) -> Array:
    signal, rest = x
    return np.asarray(norm * signal + rest)


def constraints_of(fit: Fit) -> list[NormalConstraint]:
    """Return the terms of a fit that are iminuit's constraints."""
    return [term for term, _ in terms_of(fit.objective) if isinstance(term, NormalConstraint)]


def limits_of(fit: Fit) -> dict[str, Any]:
    """Return the bounds of a fit's parameters by name."""
    return dict(zip(fit.parameters, np.c_[fit.objective.lower, fit.objective.upper], strict=True))


def concerning(cost: Any, **options: Mapping[str, Any]) -> dict[str, Any]:
    """Return options of `fit` that go by name, with only the names that a cost has."""
    return {
        key: {name: given[name] for name in cost.parameters if name in given}
        for key, given in options.items()
    }


def with_constraints(costs: Sequence[Any], constraints: Iterable[NormalConstraint]) -> Any:
    """Return the sum of some costs, with those constraints that concern their nuisances alone."""
    nuisances = {name for cost in costs for name in getattr(cost, "measurements", ())}
    further = [term for term in constraints if set(describe(term)) <= nuisances]
    return Sum(*costs, *further) if further or len(costs) > 1 else costs[0]


# What else moves the counts of a slice


def others_of(fit: Fit, run: Run) -> list[int]:
    """Return the free parameters on which the counts of a run's other components depend."""
    if not run.of_others:
        return []
    objective, steps = fit.objective, guessed(run.x, fit.point.steps)
    least = _FELT * np.abs(run.signal + run.rest).sum()

    def matters(i: int) -> bool:
        ends = (objective.clip(moved(run.x, i, run.x[i] + side * steps[i])) for side in (-1, 1))
        return bool(np.abs(np.subtract(*map(run.rest_at, ends))).sum() > least)

    return [i for i in run.of_others if objective.free[i] and matters(i)]


def spread_of(
    counts: Callable[[Array], float], fit: Fit, x: Array, root: Array, among: Sequence[int]
) -> float:
    """Return the relative error of some counts, from the covariance root of some parameters."""
    root = moved(np.zeros_like(root), list(among), root[list(among)])
    shifts = [fit.objective.clip(x + _STEP * column) for column in root.T if column.any()]
    return float(np.linalg.norm([counts(shifted) / counts(x) - 1 for shifted in shifts])) / _STEP


def efficiency_of(
    fit: Fit, cuts: Sequence[Cut], factors: Iterable[str], name: str, before: Sequence[int]
) -> Measurement | None:
    """Return the uncertain factor on the signal of runs with the same setting, if it has one.

    It comes from some of the instrument's factors, and from these parameters ``before`` the
    spectrum. Unless that is the efficiency alone, they are taken as one log-normal factor.
    """
    run, _ = cuts[0]
    measured = {key: run.setting.measured[key] for key in factors if key in run.setting.measured}
    spreads = [_spread_by_model(fit, cuts, before) if before else 0.0]
    if "energy_scale" in measured:
        spreads.append(_spread_by_energy_scale(cuts, measured["energy_scale"]))
    if np.linalg.norm(spreads) < _FELT:
        return measured.get("efficiency")
    spreads += [relative_error(measured["efficiency"])] if "efficiency" in measured else []
    return LogNormal(1.0, np.linalg.norm(spreads), name=name)


def _spread_by_model(fit: Fit, cuts: Sequence[Cut], before: Sequence[int]) -> float:
    first, _ = cuts[0]

    def counts(x: Array) -> float:
        return _total((replace(run, x=x), keep) for run, keep in cuts)

    return spread_of(counts, fit, first.x, fit.root, before)


def _spread_by_energy_scale(cuts: Sequence[Cut], measured: Measurement) -> float:
    def scaled(run: Run) -> Run:
        scale = run.setting.values["energy_scale"] * (1 + _STEP * relative_error(measured))
        values = run.setting.values | {"energy_scale": scale}
        return replace(run, setting=replace(run.setting, values=values))

    before, after = _total(cuts), _total((scaled(run), keep) for run, keep in cuts)
    return abs(after / before - 1) / _STEP if before else 0.0


def _total(cuts: Iterable[Cut]) -> float:
    return float(sum(run.signal[keep].sum() for run, keep in cuts))


def relative_error(measured: Measurement) -> float:
    """Return a measurement's error as a share of its value."""
    return float(getattr(factor_of(measured), "spread", 0.0))


@dataclass(frozen=True, eq=False)
class Fitted:
    """The fits of slices, in sets that have the same parameters."""

    sets: list[tuple[Any, Fits]]

    @classmethod
    def of(cls, costs: Sequence[Any], start: dict[str, float], **options: Any) -> Fitted:
        """Fit each cost, with those of the values and limits by name that concern it."""
        by_names: dict[Hashable, list[int]] = {}
        for k, cost in enumerate(costs):
            by_names.setdefault(cost.parameters, []).append(k)
        sets = []
        for rows in by_names.values():
            own = concerning(costs[rows[0]], start=start, **options)
            fits = fit_each([costs[k] for k in rows], signal=NORM, search=False, **own)
            sets.append((np.array(rows), fits))
        return cls(sets)

    @cached_property
    def values(self) -> list[dict[str, float]]:
        """The best values of each slice."""
        found = {
            row: {name: float(column[k]) for name, column in fits.values.items()}
            for rows, fits in self.sets
            for k, row in enumerate(rows)
        }
        return [found[row] for row in sorted(found)]

    def each(self, question: Callable[[Fits], Any]) -> Array:
        """Return the answers to a question for all slices, which run along the last axis."""
        order = np.argsort(np.concatenate([rows for rows, _ in self.sets]))
        answers = [np.asarray(question(fits)) for _, fits in self.sets]
        return np.asarray(np.concatenate(answers, axis=-1)[..., order])
