"""The likelihood of the norm in each band.

Without other components, that is the band's own counts. With them it is the whole fit, in which the
band's part of the one component is set free. So the data outside still measure the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from iminuit.cost import NormalConstraint

from gammalike.astro.runs import Run, unshared_before
from gammalike.astro.slices import (
    NORM,
    Channels,
    Cut,
    Fitted,
    constraints_of,
    limits_of,
    others_of,
    relative_error,
    with_constraints,
)
from gammalike.astro.spectral.bands import Band
from gammalike.cost.counts import Counts
from gammalike.cost.pool import Placed
from gammalike.fitting.regularity import DETECTION
from gammalike.fitting.result import Fit
from gammalike.numerics.arrays import Array, side_by_side
from gammalike.stats.measurements import Measurement


class BandCosts:
    """The costs of bands that have data. ``terms`` are those of the fit that are no such runs.

    Attributes
    ----------
    others : list of int
        The free parameters of the other components, and of any factors before the spectrum in
        which the runs differ, since those are measured by the other runs.
    """

    def __init__(self, fit: Fit, bands: list[Band], terms: list[Placed], runs: list[Run]) -> None:
        self.fit = fit
        self.bands = bands
        self._terms = terms
        self._runs = runs
        self._before = unshared_before(runs)
        self.others = sorted(self._before.union(*(others_of(fit, run) for run in runs)))

    @cached_property
    def channels(self) -> list[list[Counts]]:
        """For each band, the costs of its own counts with the other components as fitted."""
        return self._own_costs(())

    def measures(self, factors: Sequence[str]) -> bool:
        """Whether the fit left any of some factors free."""
        return any(name in run.setting.measured for run in self._runs for name in factors)

    def fitted(self, factors: Sequence[str] = ()) -> Fitted:
        """Fit each band, with the errors of the background and of some other factors."""
        objective, constraints = self.fit.objective, constraints_of(self.fit)
        start = self.fit.values.to_dict() | {NORM: 1.0}
        limits = limits_of(self.fit) | {NORM: (0, None)}
        if not self.others:
            own = self._own_costs(factors) if factors else self.channels
            costs = [with_constraints(some, constraints) for some in own]
            return Fitted.of(costs, start, limits=limits)
        costs = [with_constraints(self._with_outside(b, factors), constraints) for b in self.bands]
        start = {name: 0.0 for cost in costs for name in cost.parameters} | start
        held = {objective.names[i]: self.fit.values[i] for i in self._held}
        return Fitted.of(costs, start, limits=limits, fixed=held)

    def _own_costs(self, factors: Sequence[str]) -> list[list[Counts]]:
        each = [[own for own, _ in band.channels(self.fit, factors)] for band in self.bands]
        size = max(len(channels.signal) for own in each for channels in own)
        return [[channels.cost(size) for channels in own] for own in each]

    @cached_property
    def _free(self) -> list[int]:
        """The free parameters of the runs' models."""
        free = self.fit.objective.free
        return sorted(
            {i for run in self._runs for i in (*run.setting.whole[1], *run.of_others) if free[i]}
        )

    @cached_property
    def _held(self) -> list[int]:
        """The fixed parameters, the instrument's factors, and the shapes that would run off."""
        fit, objective = self.fit, self.fit.objective
        weak = [i for i in self._free if objective.roles[i].shapes and fit.ts_of(i) < DETECTION]
        shapes = {j for i in weak for j in objective.roles[i].shapes}
        backgrounds = [run.setting.measured.get("background_scale") for run in self._runs]
        factors = [i for i, m in objective.measurements().items() if m not in backgrounds]
        return sorted({*np.flatnonzero(~objective.free).tolist(), *shapes, *factors})

    def _with_outside(self, band: Band, factors: Sequence[str]) -> list[Any]:
        """Return the band's costs, those of the channels outside, and terms that bear on them."""
        costs = [term for term, at in self._terms if not set(at).isdisjoint(self._free)]
        for channels, cuts in band.channels(self.fit, factors, profiled=self._before):
            costs += self._inside(channels, cuts, f"log factor {len(costs)}")
        inside = dict(band.parts)
        for run in self._runs:
            outside = run.used & ~inside.get(run, np.False_)
            costs += [run.cost.changed(mask=outside)] if outside.any() else []
        return costs

    def _inside(self, channels: Channels, cuts: list[Cut], label: str) -> list[Any]:
        """Return the cost of some channels, in which a factor's error concerns the signal alone."""
        names = [self.fit.parameters[i] for i in self.others]
        factor = channels.options["efficiency"]
        certain = channels.uncertain_by(None, cuts[0][0])

        def rest(values: dict[int, Any]) -> Array:
            x = _with(self.fit.point.x, values)
            return side_by_side([run.rest_at(x)[..., keep] for run, keep in cuts])

        def passed(values: dict[int, Any]) -> Array:
            values = {i: values[i] for i in self._before}
            return side_by_side([_passed(run, values)[..., keep] for run, keep in cuts])

        def model(signal: Array, *values: Any) -> Array:
            norm, log_factor, *others = values
            given = dict(zip(self.others, others, strict=True))
            seen = signal * passed(given) if self._before else signal
            return np.asarray(norm * np.exp(log_factor) * seen + rest(given))

        if not isinstance(factor, Measurement):
            return [certain.cost_of(lambda signal, *x: model(signal, x[0], 0, *x[1:]), names)]
        constraint = NormalConstraint(label, 0.0, relative_error(factor))
        return [certain.cost_of(model, [label, *names]), constraint]


def _passed(run: Run, values: dict[int, Any]) -> Array:
    """Return the factor on a run's signal, if what is before the spectrum has other values."""
    if values.keys().isdisjoint(run.before):
        return np.ones(len(run.signal))
    signal = run.signal_at(_with(run.x, values))
    return np.asarray(np.where(run.signal != 0, signal / run.signal, 1.0))


def _with(x: Array, values: dict[int, Any]) -> list[Any]:
    return [values.get(i, value) for i, value in enumerate(x)]
