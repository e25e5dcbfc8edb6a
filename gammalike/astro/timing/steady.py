"""The steady components beside a source that varies.

A fit of a constant source lets them take up some of a flare. So they are fitted again, with an
amplitude of the source for each run.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gammalike.astro.runs import Run, Setting, is_run, terms_of
from gammalike.astro.slices import limits_of, others_of
from gammalike.astro.timing.shape import Shape
from gammalike.cost.counts import Counts
from gammalike.cost.sum import Sum
from gammalike.fitting.fit import fit as minimum
from gammalike.fitting.result import FLAT, Fit
from gammalike.numerics.arrays import Array, moved


def steady_fit(fit: Fit, shape: Shape) -> tuple[Array, Fit] | None:
    """Return the new values, and the fit with their errors; None if there is no such need."""
    objective, names = fit.objective, fit.parameters
    terms = terms_of(objective)
    runs = {
        k: Run(cost, Setting.of(cost, at, objective, shape.x), shape.part, objective, shape.x, at)
        for k, (cost, at) in enumerate(terms)
        if isinstance(cost, Counts) and is_run(cost)
    }
    runs = {k: run for k, run in runs.items() if run.off and len(run.off) == 1}
    others = {i for run in runs.values() for i in others_of(fit, run)}
    if len(runs) < 2 or not others:
        return None
    (i,) = {i for run in runs.values() for i in run.off or {}}
    own = {k: f"{names[i]} in run {k}" for k in runs}
    costs = [c.renamed(names[i], own[k]) if k in own else c for k, (c, _) in enumerate(terms)]
    total = Sum(*costs)

    # Bounds at 0 would make empty runs lower the others, and a factor before the spectrum is idle.
    limits = limits_of(fit)
    ends = None if objective.roles[i].is_linear else limits[names[i]]
    limits |= dict.fromkeys(own.values(), ends)
    is_free = moved(np.zeros(len(names), bool), [*others, *objective.measurements()], True)
    is_free[shape.part[1]] |= not shape.is_assumed
    start = dict(zip(names, shape.x.tolist(), strict=True))
    fixed = {name: start[name] for name in np.array(names)[~(is_free & objective.free)]}
    start |= dict.fromkeys(own.values(), start[names[i]])
    given = {"start": start, "limits": limits, "fixed": fixed}
    options: Any = {key: _among(values, total.parameters) for key, values in given.items()}
    found = minimum(total, **options, search=False)
    if _is_flat(found) and not _is_flat(fit):
        raise ValueError(
            f"the runs cannot tell {objective.named(sorted(others))} from a source that varies; "
            "fix or constrain that in the fit"
        )

    shared = [j for j, name in enumerate(names) if j != i]
    there = [found.parameters.index(names[j]) for j in shared]
    root = moved(np.zeros((len(names), found.root.shape[1])), shared, found.root[there])
    return moved(shape.x, shared, found.point.x[there]), replace(fit, root=root)


def _is_flat(fit: Fit) -> bool:
    return any(note.endswith(FLAT) for note in fit.notes)


def _among(values: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}
