"""One-bin experiments: summed over all outcomes, or drawn where a measurement is continuous."""

from collections import defaultdict
from functools import partial

import numpy as np
from scipy import stats

import gammalike as gl
from tests.calibration.harness import Exact, Simulation, alarms, between, covers, holds

TITLE = "Counting"
BATCH = 2000
SIGMAS = (2, 3, 5)
LI_MA_SIGMAS = 0.2  # the formula is asymptotic, and stays the default because papers quote it


def outcomes(largest_mean):
    return np.arange(int(largest_mean + 8 * np.sqrt(largest_mean) + 20))


class Outcomes:
    """Every outcome up to given means. The background is known if there is no alpha."""

    def __init__(self, signal, background, alpha):
        self.alpha = alpha
        self.n_on = outcomes(signal + background)
        if alpha is None:
            self.counting = gl.Counting(self.n_on[:, None], background=background)
        else:
            self.n_off = outcomes(background / alpha)
            self.counting = gl.Counting(self.n_on[:, None], self.n_off, alpha)

    def chance(self, happens, signal, background):
        off = [1] if self.alpha is None else stats.poisson.pmf(self.n_off, background / self.alpha)
        return stats.poisson.pmf(self.n_on, signal + background) @ happens @ off


def significances(low, high, alpha):
    rates = defaultdict(list)
    for background in np.geomspace(low, high, 60):
        table = Outcomes(0, background, alpha)
        found = table.counting.significance()
        for sigma in SIGMAS:
            promise = alarms(f"`significance` ≥ {sigma}", stats.norm.sf(sigma))
            if alpha is not None:
                promise = promise._replace(sigmas=LI_MA_SIGMAS)
            rates[promise].append(table.chance(found >= sigma, 0, background))
        exact = table.counting.significance("exact")
        promise = alarms('`significance("exact")` ≥ 3', stats.norm.sf(3))
        rates[promise].append(table.chance(exact >= 3, 0, background))
    for promise, rate in rates.items():
        yield promise, np.mean(rate), max(rate)


def ends(backgrounds, alpha):
    coverages = [dict(_coverages(background, alpha)) for background in backgrounds]
    for promise in coverages[0]:
        found = np.array([each[promise] for each in coverages])
        if "interval" in promise.statement:
            yield promise, found.mean(), found.min()
        else:
            yield promise, found.min()


def _coverages(background, alpha):
    signals = np.linspace(0.01, 20 + 5 * np.sqrt(background), 400)
    table = Outcomes(signals[-1], background, alpha)

    def coverage(lower, upper):
        return [table.chance((lower <= s) & (s <= upper), s, background) for s in signals]

    interval = table.counting.interval()
    yield covers("`interval`"), coverage(interval.lower, interval.upper)
    for cl in (0.95, 0.99):
        yield covers("`upper_limit`", cl), coverage(-np.inf, table.counting.upper_limit(cl).value)
    yield covers("`lower_limit`", 0.95), coverage(table.counting.lower_limit().value, np.inf)


def with_nuisance(draw, rng):
    """Judge experiments with signals from 0 to 30, and as many without one."""
    signal = rng.uniform(0, 30, BATCH)
    counts = draw(signal, rng)
    empty = draw(np.zeros(BATCH), rng)
    return {
        alarms("`significance` ≥ 3", stats.norm.sf(3)): lambda: empty.significance() >= 3,
        covers("`interval`"): lambda: holds(counts.interval(), signal),
        covers("`upper_limit`", 0.95): lambda: between(0, signal, counts.upper_limit().value),
        covers("`lower_limit`", 0.95): lambda: between(counts.lower_limit().value, signal, np.inf),
    }


def measured_background(signal, rng):
    measured = gl.Normal(rng.normal(10, 2, BATCH).clip(0), 2)
    return gl.Counting(rng.poisson(signal + 10), background=measured)


def uncertain_alpha(signal, rng):
    scale = gl.Normal(rng.normal(1, 0.05, BATCH), 0.05)
    n_off = rng.poisson(1000, BATCH)
    return gl.Counting(rng.poisson(signal + 200), n_off, 0.2, background_scale=scale)


def uncertain_efficiency(signal, rng):
    efficiency = gl.LogNormal(rng.lognormal(0, 0.3, BATCH), 0.3)
    return gl.Counting(rng.poisson(signal + 3), rng.poisson(15, BATCH), 0.2, efficiency=efficiency)


def summed_runs(rng):
    alpha = np.array([0.05, 0.2, 1.0])
    cost = gl.OnOff(rng.poisson([50, 20, 50]), rng.poisson([50, 20, 50] / alpha), alpha)
    promise = alarms("`summed(...).significance` ≥ 1.645", 0.05)
    return {promise: lambda: gl.summed(cost).significance() >= stats.norm.isf(0.05)}


def _background_from(alpha):
    return "known" if alpha is None else f"from OFF counts at alpha {alpha}"


ALPHAS = (None, 0.1, 1, 3)
STUDIES = [
    *(
        Exact(
            f"No signal, background {low} to {high}, {_background_from(alpha)}",
            partial(significances, low, high, alpha),
        )
        for alpha in ALPHAS
        for low, high in ((0.1, 3), (3, 50))
    ),
    *(
        Exact(
            f"Any signal, background {backgrounds[0]} to {backgrounds[-1]}, "
            + _background_from(alpha),
            partial(ends, backgrounds, alpha),
        )
        for alpha in ALPHAS
        for backgrounds in ((0, 0.1, 0.5, 1), (3, 10, 30))
    ),
    Simulation("Background 10 ± 2", partial(with_nuisance, measured_background), 50),
    Simulation("Background 200, alpha ± 5 %", partial(with_nuisance, uncertain_alpha), 50),
    Simulation("Background 3, efficiency ± 30 %", partial(with_nuisance, uncertain_efficiency), 50),
    Simulation("No signal in three runs, alpha 0.05 to 1", summed_runs, 5000),
]
