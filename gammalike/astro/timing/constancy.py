"""The likelihood ratio of a flux for each time bin to a constant one, from the bins' channels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from gammalike.astro.slices import NORM, Channels, Fitted
from gammalike.each.experiments import experiments_of
from gammalike.fitting.fit import fit
from gammalike.fitting.minimize import minimize
from gammalike.fitting.result import Fit
from gammalike.fitting.steps import guessed
from gammalike.inputs.checks import Seed
from gammalike.laws import Term
from gammalike.numerics.arrays import Array, Mask
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.goodness import are_common
from gammalike.toys.runs import Columns, Run, run

_STEP = 1e-4  # of an error, for a slope
_INSIDE = 1 - 1e-6  # of the way to a bound, on which the cost may be infinite
_SLOPE = 1e-2  # per error, at which the cost is within 1e-4 of its minimum


def varying(costs: Sequence[Any], constant: Fit, limits: dict[str, Any]) -> tuple[float, Fitted]:
    """Return the lowest cost with a norm for each bin, and the bins' fits there.

    The nuisances that bins share are minimised outside of the bins' own fits, so the work grows
    only as the bins do. Their slopes need no refit, as all else is at its minimum.
    """
    uses = Counter(name for cost in costs for name in cost.parameters)
    names = [name for name in uses if uses[name] > 1 and name != NORM]
    at = [constant.parameters.index(name) for name in names]
    origin, steps = constant.point.x[at], guessed(constant.point.x, constant.point.steps)[at]
    start = constant.values.to_dict()

    def shared(pulls: Array) -> dict[str, float]:
        return dict(zip(names, (origin + pulls * steps).tolist(), strict=True))

    def total(fitted: Fitted, pulls: Array) -> float:
        """Add each bin's gain to the constant's cost, which has each constraint once."""
        tried = start | shared(pulls)
        gains = (
            _value(cost, own | shared(pulls)) - _value(cost, tried)
            for cost, own in zip(costs, fitted.values, strict=True)
        )
        return _value(constant.objective.cost, tried) + sum(gains)

    def refitted(pulls: Array) -> Fitted:
        return Fitted.of(costs, start, fixed=shared(pulls), limits=limits)

    def with_slopes(pulls: Array) -> tuple[float, Array]:
        held = partial(total, refitted(pulls))
        return held(pulls), scipy.optimize.approx_fprime(pulls, held, _STEP)

    pulls = np.zeros(len(names))
    if names:
        ends = constant.objective.lower[at], constant.objective.upper[at]
        bounds = np.transpose((ends - origin) / steps) * _INSIDE
        options = {"bounds": bounds, "options": {"gtol": _SLOPE}}
        pulls = scipy.optimize.minimize(with_slopes, pulls, jac=True, **options).x
    fitted = refitted(pulls)
    return total(fitted, pulls), fitted


def _value(cost: Any, values: dict[str, float]) -> float:
    return float(cost(*(values[name] for name in cost.parameters)))


@np.errstate(all="ignore")
def has_enough_counts(bins: Sequence[Channels], norm: float) -> bool:
    """Whether the ratio is chi-square distributed. A channel counts as much as it informs."""
    rarity = []
    for channels in bins:
        term = channels.cost().term()
        prediction = term.predict([norm])
        *_, weights = term.law.derivatives(term.data, prediction)[1]
        information = np.square(weights * channels.signal)
        shares = information / information.sum()
        rarity.append(np.sum(shares**2 * term.law.rarity(term.data, prediction), where=shares > 0))
    return are_common(np.array(rarity), len(bins) - 1)


def toys_of(bins: Sequence[Channels], n: int, rng: Seed) -> Run:
    """Return the ratio in toys of a constant source, with no flux below 0."""
    sizes = np.array([len(channels.signal) for channels in bins])
    used = np.arange(sizes.max()) < sizes[:, None]
    cost = Channels.in_rows(bins, used)
    constant = fit(cost, {NORM: 1.0}, limits={NORM: (0, None)})
    experiment = Experiment(constant.objective, constant.point)
    rows = experiments_of(cost).stacked()
    return run([partial(_toys, experiment, rows, used)], experiment.chunk, n, rng, None)


def _toys(
    experiment: Experiment, rows: Term, used: Mask, size: int, rng: np.random.Generator
) -> Columns:
    toys = experiment.draw(size, rng)
    constant = minimize(toys, np.repeat(experiment.truth[:, None], size, axis=1))
    (part,) = toys.parts
    data = np.zeros((len(rows.data), size, *used.shape))
    data[:, :, used] = part.term.data
    predict = rows.predict.take(np.tile(np.arange(len(used)), size))  # type: ignore[attr-defined]
    term = Term(rows.law, tuple(data.reshape(len(data), -1, used.shape[1])), predict)
    each = toys.on_parts([replace(part, term=term, differs=True)])
    free = minimize(each, np.repeat(constant.x, len(used), axis=1))
    return {"ts": constant.sound_value - free.sound_value.reshape(size, -1).sum(axis=1)}
