"""The upper limits that are expected without a signal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from gammalike.cost.base import Cost
from gammalike.cost.sum import Sum
from gammalike.fitting.fit import as_fit, refit
from gammalike.fitting.held import Parameters
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.minimize import minimize
from gammalike.fitting.objective import FitError, Objective
from gammalike.fitting.profile import Profile, from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference.limits import Name, upper_limit
from gammalike.inference.quantities import Question
from gammalike.inputs.checks import Seed
from gammalike.limits import method_called
from gammalike.limits.method import Method
from gammalike.numerics.arrays import Array, moved
from gammalike.printing import Rows, measured, percent
from gammalike.results import Limit, Table, result
from gammalike.stats.significance import CLS_BANDS, Level, level
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.runs import Columns, Simulated, finish, run, toy_count

_TOYS = 1000
_TOYS_ONE_BY_ONE = 200
_CHUNK_ONE_BY_ONE = 10


@result
class ExpectedLimits(Simulated, Table):
    """The result of `expected_limits`.

    Attributes
    ----------
    name : str
        The parameter.
    observed : float
        The upper limit of the real data.
    expected, expected_error : array
        The quantiles of the toys' limits at -2, -1, 0, 1 and 2 sigma, and their statistical errors.
    limits : array
        Each toy's limit, which is NaN if it failed.
    cl, method
        The one-sided level, and the construction.
    """

    name: str
    observed: float
    expected: Array
    expected_error: Array
    limits: Array
    cl: float
    method: str

    def to_dict(self) -> dict[str, Any]:
        """Return the bands as plain arrays, with one element for each number of sigmas."""
        return {
            "sigma": np.array(CLS_BANDS),
            "expected": self.expected,
            "expected_error": self.expected_error,
        }

    def _title(self) -> str:
        what = f"{percent(self.cl)} upper limit on {self.name}"
        return f"Expected {what} without a signal (one-sided, method {self.method})"

    def _rows(self) -> Rows:
        bands = zip(CLS_BANDS, self.expected, self.expected_error, strict=True)
        rows = [(f"expected, {n:+d} sigma", measured(value, error)) for n, value, error in bands]
        return [("observed", self.observed), *rows, *self._toys()]


def expected_limits(
    fit: Any,
    name: Name,
    cl: float | None = None,
    method: str = "corrected",
    *,
    sigma: float | None = None,
    redraw: bool = True,
    n: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> ExpectedLimits:
    r"""Find the median and the bands of an upper limit, from toys without a signal.

    Toys are drawn at the fit in which the signal is off. The band at :math:`k` sigma is the
    quantile :math:`\Phi(k)` of their limits.

    Parameters
    ----------
    fit, name, cl, method, sigma
        As for `gammalike.upper_limit`. ``name`` must measure one signal.
    redraw : bool
        Whether auxiliary measurements, such as a J-factor's, are repeated in each toy. Otherwise
        they keep their real values, and the bands show the scatter of the counts alone.
    n, rng, n_jobs
        As for `null_distribution`. By default there are 1000 toys, or 200 if their limits must be
        found one by one: for a signal whose shape is free, a function of the parameters, and the
        methods "rolke", "feldman-cousins" and "bayes".

    Returns
    -------
    ExpectedLimits

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(14, background=10), {"signal": 1})
    >>> found = gl.toys.expected_limits(fit, "signal", n=20_000, rng=1)
    >>> round(found.observed, 1), found.expected.round(1)
    (11.9, array([ 3. ,  3.8,  7. , 10.7, 15.5]))
    """
    fit = as_fit(fit)
    n = None if n is None else toy_count(n)
    chosen = level(cl, sigma, 1)
    rule = method_called(method)
    statement = partial(upper_limit, name=name, cl=chosen.cl, method=method)
    observed = statement(fit)
    question = Question.of(fit, name, rule, is_upper_limit=True)
    i = _signal_of(question)
    if question.quantity.function is None and question.fit.objective.roles[i].growth < 0:
        raise ValueError(
            f"the signal falls as {name} grows, so it has no upper limit; ask for that of its "
            f"inverse, as in lambda {name}: 1 / {name}"
        )
    experiment = from_lowest(question.fit, partial(_without_signal, question, i, observed.value))
    task: _InBatch | _OneByOne
    if _can_batch(question, rule, experiment):
        reach = observed.value - question.fit.point.x[i]
        width = reach / chosen.z if 0 < reach < np.inf else experiment.scales[i]
        task = _InBatch(experiment, i, rule, chosen, width, redraw)
        n = n or _TOYS
        chunk = experiment.chunk
    else:
        task = _OneByOne(experiment, question.fit, statement, redraw)
        n = n or _TOYS_ONE_BY_ONE
        chunk = _CHUNK_ONE_BY_ONE
    return finish(
        _summary,
        run([task], chunk, n, rng, n_jobs),
        question.fit.caveats,
        name=observed.name,
        observed=observed.value,
        cl=chosen.cl,
        method=observed.method,
        redraw=bool(redraw),
        cost=experiment.fingerprint(),
    )


def _signal_of(question: Question) -> int:
    """Return the position of the parameter that switches the signal off."""
    quantity = question.quantity
    objective = question.fit.objective
    if quantity.amplitude is not None:
        return quantity.amplitude
    bounded = [i for i in quantity.at if objective.lower[i] == 0]
    if len(bounded) != 1:
        raise ValueError(
            f"{quantity.name} must measure one signal, which the toys leave out; name that with "
            "signal= in the fit"
        )
    return bounded[0]


def _without_signal(question: Question, i: int, limit: float, fit: Fit) -> Experiment:
    null = Likelihood.of_parameter(fit, i, i).without_signal().point()
    steps = np.where(np.isfinite(null.steps), null.steps, fit.point.steps)
    is_own_value = question.quantity.function is None and np.isfinite(limit)
    strongest = moved(fit.point.x, i, limit) if is_own_value else fit.generic.x
    return Experiment(fit.objective, null._replace(steps=steps), strongest)


def _can_batch(question: Question, method: Method, experiment: Experiment) -> bool:
    """Whether each toy's profile has one valley, and the limit is one of a parameter."""
    objective, quantity = question.fit.objective, question.quantity
    has_shape = objective.free[list(objective.roles[quantity.at[0]].shapes)].any()
    return method.has_excess and experiment.bins > 0 and quantity.function is None and not has_shape


@dataclass(frozen=True, eq=False)
class _InBatch:
    experiment: Experiment
    i: int
    method: Method
    level: Level
    width: float
    redraw: bool

    def __call__(self, size: int, rng: np.random.Generator) -> Columns:
        toys = self.experiment.draw(size, rng)
        toys = toys if self.redraw else self._with_real_measurements(toys)
        with toys.in_use():
            best = minimize(toys, np.repeat(self.experiment.truth[:, None], size, axis=1))
            profile = Profile(toys, best, Parameters(toys, [self.i], np.array([self.width])))
            limits = self.method.end(Likelihood(profile, self.i), self.level, 1, False).value
        return {"limits": np.where(limits >= toys.upper[self.i], np.inf, limits)}

    def _with_real_measurements(self, toys: Objective) -> Objective:
        """Put back the data of the terms that neither count nor know the signal."""
        return self.experiment.with_data(
            drawn.term.data
            if self.i in real.at or real.term.law.counts_events
            else tuple(np.broadcast_to(a, (toys.rows, real.bins)) for a in real.term.data)
            for real, drawn in zip(self.experiment.parts, toys.parts, strict=True)
        )


@dataclass(frozen=True, eq=False)
class _OneByOne:
    experiment: Experiment
    fit: Fit
    statement: Callable[[Fit], Limit]
    redraw: bool

    def __call__(self, size: int, rng: np.random.Generator) -> Columns:
        limits = np.full(size, np.nan)
        for row, toy in enumerate(self.experiment.singles(size, rng)):
            toy = toy if self.redraw else self._with_real_measurements(toy)
            try:
                limits[row] = self.statement(refit(self.fit, toy, self.fit.generic.x)).value
            except (ValueError, FitError):  # a refusal, which counts as a failed toy
                continue
        return {"limits": limits}

    def _with_real_measurements(self, toy: Objective) -> Objective:
        real = self.experiment.total
        pairs = zip(toy.total(), real, strict=True)
        terms = [a.remeasured(real.measurements) if isinstance(a, Cost) else b for a, b in pairs]
        return toy.on(Sum(*terms) if isinstance(toy.cost, Sum) else terms[0])


def _summary(
    columns: Columns, name: str, observed: float, cl: float, method: str, **_: Any
) -> ExpectedLimits:
    limits = columns["limits"]
    failed = int(np.isnan(limits).sum())
    ranked = np.where(np.isnan(limits), np.inf, limits)
    shares = scipy.special.ndtr(CLS_BANDS)
    share_errors = np.sqrt(shares * (1 - shares) / len(limits))

    def quantiles(of: Array) -> Array:
        return np.quantile(ranked, np.clip(of, 0, 1), method="inverted_cdf")

    with np.errstate(invalid="ignore"):
        errors = (quantiles(shares + share_errors) - quantiles(shares - share_errors)) / 2
    return ExpectedLimits(
        name=name,
        observed=observed,
        expected=quantiles(shares),
        expected_error=errors,
        limits=limits,
        cl=cl,
        method=method,
        n=len(limits),
        failed=failed,
        notes=(f"the {failed} failed toys count as having no limit",) if failed else (),
    )
