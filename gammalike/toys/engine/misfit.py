"""The statistics by which goodness of fit ranks the data among its toys."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gammalike.cost.events import EventCost
from gammalike.cost.simulation import terms_of
from gammalike.cost.sum import Sum
from gammalike.fitting.objective import Objective
from gammalike.numerics.arrays import Array
from gammalike.stats import kernels
from gammalike.stats.moments import Moments
from gammalike.toys.engine.experiment import predictions
from gammalike.toys.engine.nodes import OnNodes

ShapeTest: TypeAlias = Callable[[Array], float]

# With very few counts the cost is a function of their total alone, and no variance is left.
_LEAST_SHARE_LEFT = 0.01
_LEAST_VARIANCE = 1e-6  # for a prediction of no counts at all
_LEAST_QUANTILE = 1e-12  # keeps the logarithm finite for an event on the domain's edge


def misfits(toys: Objective, x: Array, method: str, rng: np.random.Generator | None) -> Array:
    """Return the statistic of each toy at its fitted parameters. Only nodes need ``rng``."""
    shape_test = _equal_bins if method == "binned" else _anderson_darling
    if not toys.has_rows:
        return np.array([_misfit_with_events(toys.total(), x[:, 0].tolist(), shape_test)])
    if method == "toys":
        by_term = [term.law.moments(term.data, own) for term, own in predictions(toys, x)]
        return _standardised(Moments(*np.sum(by_term, axis=0)))
    assert rng is not None
    total = np.zeros(toys.rows)
    for term, prediction in predictions(toys, x):
        data = term.data
        if isinstance(term, OnNodes):
            means = np.broadcast_to(term.law.means(data, prediction)[0], data[0].shape)
            for row, pair in enumerate(
                zip(term.by_node(data[0]), term.by_node(means), strict=True)
            ):
                total[row] += _misfit_of_list(_quantiles(*pair, rng), pair[1].sum(), shape_test)
        else:
            total += term.law.moments(data, prediction).excess
    return total


def _quantiles(counts: Array, means: Array, rng: np.random.Generator) -> Array:
    """Return the quantiles of events that are spread evenly over their nodes' shares."""
    shares = means / means.sum(axis=1, keepdims=True)
    nodes = np.repeat(np.arange(counts.size), counts.ravel().astype(int))
    below = np.cumsum(shares, axis=1).ravel()[nodes]
    return np.asarray(below - rng.random(len(nodes)) * shares.ravel()[nodes])


def _misfit_of_list(quantiles: Array, expected: float, shape_test: ShapeTest) -> float:
    """Return the misfit of events along one axis, in shape and in number."""
    in_number = float(kernels.deviance(np.array([quantiles.size]), expected)[0])
    return in_number + (shape_test(quantiles) if quantiles.size else 0.0)


def _standardised(moments: Moments) -> Array:
    """Return (C - E[C]) / sqrt(Var[C | N]), as a fit matches the total counts N.

    Var[C | N] = Var[C] - Cov[C, N]^2 / Var[N].
    """
    explained = moments.covariance**2 / (moments.counts + kernels.TINY)
    left = np.maximum(moments.variance - explained, _LEAST_SHARE_LEFT * moments.variance)
    return np.asarray(moments.excess / np.sqrt(left + _LEAST_VARIANCE))


def _misfit_with_events(total: Sum, args: list[float], shape_test: ShapeTest) -> float:
    """Add up the misfits of event lists, in shape and in number, and of any binned terms."""
    misfit = 0.0
    for cost, own in total.split(args):
        if isinstance(cost, EventCost):
            axes = [axis for events in cost.event_lists() for axis in events.quantiles(own)]
            misfit += sum(_misfit_of_list(*axis, shape_test) for axis in axes)
            continue
        terms = terms_of(Sum(cost))
        if terms is None:
            raise TypeError(f"{type(cost).__name__} is neither binned nor a list of events")
        for term, positions in terms:
            prediction = term.predict([own[i] for i in positions])
            misfit += float(term.law.moments(term.data, prediction).excess)
    return misfit


def _anderson_darling(quantiles: Array) -> float:
    """Return A^2 = -n - sum((2 i - 1) (ln u_i + ln(1 - u_(n + 1 - i)))) / n, for sorted u."""
    size = len(quantiles)
    u = np.clip(np.sort(quantiles), _LEAST_QUANTILE, 1 - _LEAST_QUANTILE)
    odd_numbers = np.arange(1, 2 * size, 2)
    return float(-size - odd_numbers @ (np.log(u) + np.log1p(-u[::-1])) / size)


def _equal_bins(quantiles: Array) -> float:
    """Return CSTAT less its degrees of freedom, in about 2 n^0.4 equally likely bins."""
    bins = max(2, round(2 * len(quantiles) ** 0.4))
    counts, _ = np.histogram(quantiles, bins, (0, 1))
    return float(kernels.cstat(counts, counts.mean()).sum()) - (bins - 1)
