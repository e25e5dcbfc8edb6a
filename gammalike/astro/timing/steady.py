"""The steady components beside a source that varies.

A fit of a constant source lets them take up some of a flare. So they are fitted again, with an
amplitude of the source for each run.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gammalike.astro.runs import Run, Setting, is_run, terms_of
from gammalike.astro.slices import concerning, limits_of, others_of
from gammalike.astro.timing.shape import Shape
from gammalike.cost.counts import Counts
from gammalike.cost.sum import Sum
from gammalike.fitting.fit import fit as minimum
from gammalike.fitting.regularity import DETECTION
from gammalike.fitting.result import Fit
from gammalike.numerics.arrays import Array, moved


class Steady(NamedTuple):
    """New values of a fit's parameters, and the root of their covariance."""

    x: Array
    root: Array


def steady_fit(fit: Fit, shape: Shape) -> Steady | None:
    """Fit again, if several runs see the source beside a free component."""
    objective, names = fit.objective, fit.parameters
    runs = {
        k: Run(cost, Setting.of(cost, at, objective, shape.x), shape.part, objective, shape.x, at)
        for k, (cost, at) in enumerate(terms_of(objective))
        if isinstance(cost, Counts) and is_run(cost)
    }
    runs = {k: run for k, run in runs.items() if run.off and len(run.off) == 1}
    others = sorted({i for run in runs.values() for i in others_of(fit, run)})
    if len(runs) < 2 or not others:
        return None
    (amplitude,) = {i for run in runs.values() for i in run.off or {}}
    # The shape of a weak source would run off. It is held, and only the old errors allow for it.
    is_weak = fit.ts_of(amplitude) < DETECTION
    free = [*others, *([] if is_weak else shape.part[1]), *objective.measurements()]
    found = _with_own_amplitudes(fit, shape.x, amplitude, list(runs), free)

    shared = [i for i in range(len(names)) if i != amplitude]
    there = [found.parameters.index(names[i]) for i in shared]
    _refuse_unknown(found, [names[i] for i in others])
    root = moved(np.zeros((len(names), found.root.shape[1])), shared, found.root[there])
    return Steady(moved(shape.x, shared, found.point.x[there]), fit.root if is_weak else root)


def _with_own_amplitudes(
    fit: Fit, x: Array, amplitude: int, terms: list[int], free: list[int]
) -> Fit:
    """Fit an amplitude for each of some terms, and those of ``free`` that the fit left so."""
    objective, name = fit.objective, fit.parameters[amplitude]
    own = {k: f"{name} in run {k}" for k in terms}
    costs = [cost for cost, _ in terms_of(objective)]
    total = Sum(*(c.renamed(name, own[k]) if k in own else c for k, c in enumerate(costs)))

    start = dict(zip(fit.parameters, x.tolist(), strict=True))
    is_free = moved(np.zeros(len(x), bool), free, True) & objective.free
    fixed = {key: start[key] for key in np.array(fit.parameters)[~is_free]}
    start |= dict.fromkeys(own.values(), start[name])
    # Bounds at 0 would make empty runs lower the other components.
    limits = limits_of(fit)
    ends = None if objective.roles[amplitude].is_linear else limits[name]
    limits |= dict.fromkeys(own.values(), ends)
    options = concerning(total, start=start, limits=limits, fixed=fixed)
    return minimum(total, **options, search=False)


def _refuse_unknown(found: Fit, names: list[str]) -> None:
    """Raise for a parameter that has an effect and is on no bound, but has no error."""
    for name in names:
        has_effect = np.isfinite(found.point.steps[found.parameters.index(name)])
        if has_effect and np.isnan(found.errors[name]) and name not in found.at_limit:
            raise ValueError(
                f"the runs cannot tell {name} from a source that varies; fix or constrain it"
            )
