"""How often intervals and limits hold the true value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gammalike.fitting.fit import as_fit, refit
from gammalike.fitting.held import Parameters
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.objective import FitError, Objective
from gammalike.fitting.profile import Profile, from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference.hypothesis import Hypothesis
from gammalike.inference.limits import interval, lower_limit, upper_limit
from gammalike.inference.quantities import Question
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.limits import default_method, method_called
from gammalike.limits.method import Method
from gammalike.numerics.arrays import Array
from gammalike.results import KINDS, Coverage, Interval, Limit, ends_of, result
from gammalike.stats.significance import Level, level
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.engine.ratio import Ratio
from gammalike.toys.engine.weak import refuse_undetermined
from gammalike.toys.runs import Columns, Run, Simulated, finish, run, toy_count

_SIDES = {"interval": (-1, 1), "upper": (1,), "lower": (-1,)}
_STATEMENTS = {"interval": interval, "upper": upper_limit, "lower": lower_limit}
_TOYS = 4000
_TOYS_ONE_BY_ONE = 200
_CHUNK_ONE_BY_ONE = 20


@result
class ToyCoverage(Coverage, Simulated):
    """The result of `coverage`; ``n`` and ``failed`` hold one number per true value."""


def coverage(
    fit: Any,
    name: str,
    truths: ArrayLike,
    *,
    cl: float | None = None,
    sigma: float | None = None,
    kind: str = "interval",
    method: str | Callable[[Fit], Any] | None = None,
    n: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> ToyCoverage:
    r"""Measure how often an interval or a limit covers each of some true values.

    For each, toys are drawn with the other parameters fitted at that value. A share :math:`c` of
    :math:`n` toys has the error :math:`\sqrt{c (1 - c) / n}`.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    name, truths
        The parameter, and its true values.
    cl, sigma : float, optional
        The level: by default 68.27 % for an interval, and 95 % for a limit.
    kind : {"interval", "upper", "lower"}
        What is stated.
    method : str or callable, optional
        A method of `gammalike.upper_limit`, by default that of the statement: "profile" for an
        interval, and "corrected" for a limit. Or your own function of a toy's `Fit`. That
        returns plain numbers, or an interval or limit, which then gives the kind and the level.
    n, rng, n_jobs
        As for `null_distribution`, with ``n`` toys for each true value: by default 4000, or 200 if
        they are fitted one by one, as for your own function, "rolke", "feldman-cousins" and
        "bayes".

    Returns
    -------
    ToyCoverage

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> gl.toys.coverage(fit, "signal", [1, 10], kind="upper", n=40_000, rng=1).coverage.round(2)
    array([1.  , 0.96])
    """
    fit = as_fit(fit)
    values = checks.array(truths, "truths", unit=fit.objective.unit_for(name)).flatten()
    if not values.size:
        raise ValueError("truths is empty")
    request = Request(name, cl, sigma, kind, method)
    done, setup = run_coverage(fit, request, values, n, rng, n_jobs)
    return finish(_summary, done, fit.caveats, truths=values, **setup)


class Request(NamedTuple):
    """The statement whose coverage is wanted, as the user gave it."""

    name: str
    cl: float | None
    sigma: float | None
    kind: str
    method: Any


def run_coverage(
    fit: Fit, request: Request, truths: Array, n: int | None, rng: Seed, n_jobs: int | None
) -> tuple[Run, dict[str, Any]]:
    """Return for each toy its true value and whether that was covered, and the settings."""
    name = request.name
    kind = request.kind
    method = request.method
    checks.choice(kind, "kind", KINDS)
    method = default_method(kind) if method is None else method
    n = None if n is None else toy_count(n)
    chosen = level(request.cl, request.sigma, KINDS[kind])
    i = fit.objective.free_index(name)
    judge: _ByExcess | _ByStatement
    own_ends = np.empty(0)
    if callable(method):
        stated = method(fit)  # shows a mistake at once, which the toys would only count
        if isinstance(stated, Interval | Limit):
            kind = getattr(stated, "side", "interval")
            chosen = level(stated.cl, None, KINDS[kind])
        own_ends = np.array(ends_of(stated, kind), float)
        judge = _ByStatement(method, kind)
    else:
        fit, judge, method = _judge_of(fit, name, method_called(method), chosen, kind)
    for truth in truths:
        fit.objective.check_range({i: truth}, "truths")
    ratios = [from_lowest(fit, partial(_ratio_at, name, truth)) for truth in truths.tolist()]
    experiment = ratios[0].experiment
    if isinstance(judge, _ByStatement):
        n = n or _TOYS_ONE_BY_ONE
        chunk = _CHUNK_ONE_BY_ONE
    else:
        n = experiment.count(n, _TOYS)
        chunk = experiment.chunk
    setup = {
        "name": name,
        "cl": chosen.cl,
        "kind": kind,
        "method": getattr(method, "__name__", "supplied") if callable(method) else method,
        "fit": np.r_[Experiment(fit.objective, fit.point).fingerprint(), own_ends],
    }
    tasks = [partial(_covered, judge, ratio, i) for ratio in ratios]
    return run(tasks, chunk, n, rng, n_jobs), setup


def _judge_of(
    fit: Fit, name: str, method: Method, chosen: Level, kind: str
) -> tuple[Fit, _ByExcess | _ByStatement, str]:
    """Return the fit within a method's bounds, what decides whether that covers, and its name."""
    question = Question.of(fit, name, method, is_upper_limit=kind == "upper")
    if not method.has_excess:
        return question.fit, _by_statement(question.fit, name, method, chosen, kind), method.name
    likelihood = question.quantity.likelihood(question.fit)
    for side in _SIDES[kind]:
        method.check_side(side * likelihood.growth)
    judge = _ByExcess(method, chosen, kind, question.quantity.amplitude is not None)
    with question.fit.objective.in_use():
        return question.fit, judge, method.name_for(likelihood)


def _by_statement(fit: Fit, name: str, method: Method, chosen: Level, kind: str) -> _ByStatement:
    statement = partial(_STATEMENTS[kind], name=name, cl=chosen.cl, method=method.name)
    statement(fit)  # refuses at once if the method is not defined for this fit
    return _ByStatement(statement, kind)


def _ratio_at(name: str, truth: float, fit: Fit) -> Ratio:
    ratio = Ratio(Hypothesis.of(fit, {name: truth}))
    refuse_undetermined(ratio.experiment)
    return ratio


def _covered(
    judge: _ByExcess | _ByStatement, ratio: Ratio, i: int, size: int, rng: np.random.Generator
) -> Columns:
    truth = float(ratio.experiment.truth[i])
    return {"truth": np.full(size, truth), "covered": judge(ratio, truth, size, rng)}


@dataclass(frozen=True, eq=False)
class _ByExcess:
    """A toy covers the truth unless the method excludes it, so no end needs to be found."""

    method: Method
    level: Level
    kind: str
    is_signal: bool

    def __call__(self, ratio: Ratio, truth: float, size: int, rng: np.random.Generator) -> Array:
        samples = ratio.experiment.samples(size, rng)
        return np.concatenate([self._covered(ratio, toys, truth) for toys in samples])

    def _covered(self, ratio: Ratio, toys: Objective, truth: float) -> Array:
        (i,) = ratio.hypothesis.tested
        outcome = ratio(toys)
        with toys.in_use():
            profile = Profile(
                toys, outcome.best, Parameters(toys, [i], ratio.experiment.scales[[i]])
            )
            profile.remember(outcome.null, outcome.null.x[[i]], np.arange(toys.rows))
            likelihood = Likelihood(profile, i if self.is_signal else None)
            sides = _SIDES[self.kind]
            excess = np.max(
                [self.method.excess(likelihood, self.level, s, truth) for s in sides], axis=0
            )
        return np.where(np.isnan(excess + outcome.ts), np.nan, excess <= 0)


@dataclass(frozen=True, eq=False)
class _ByStatement:
    """Each toy is fitted as the data were, and handed to a function that makes the statement."""

    statement: Callable[[Fit], Any]
    kind: str

    def __call__(self, ratio: Ratio, truth: float, size: int, rng: np.random.Generator) -> Array:
        covered = np.full(size, np.nan)
        for row, objective in enumerate(ratio.experiment.singles(size, rng)):
            try:
                toy = refit(ratio.hypothesis.fit, objective, ratio.experiment.truth)
                lower, upper = ends_of(self.statement(toy), self.kind)
            except (ValueError, FitError):  # a refusal, which counts as a failed toy
                continue
            if not np.isnan([lower, upper]).any():
                covered[row] = lower <= truth <= upper
        return covered


def tally(covered: Array) -> tuple[float, int, int]:
    """Return the share of toys that cover, their number, and the number that failed."""
    return float(np.mean(covered == 1)), len(covered), int(np.isnan(covered).sum())


def failure_notes(failed: Any) -> tuple[str, ...]:
    """Return what must be said about failed toys."""
    return (f"the {np.sum(failed)} failed toys count as not covering",) if np.any(failed) else ()


def _summary(columns: Columns, truths: Array, fit: Array, **setup: Any) -> ToyCoverage:
    tallies = [tally(columns["covered"][columns["truth"] == truth]) for truth in truths]
    share, n, failed = map(np.array, zip(*tallies, strict=True))
    smoothed = (share * n + 0.5) / (n + 1)  # keeps the error above 0 when every toy covers
    return ToyCoverage(
        truths=truths,
        coverage=share,
        error=np.sqrt(smoothed * (1 - smoothed) / n),
        n=n,
        failed=failed,
        notes=failure_notes(failed),
        **setup,
    )
