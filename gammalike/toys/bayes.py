"""The Bayesian checks of an interval: on average over a prior, and under the posterior."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from gammalike.fitting.fit import as_fit
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.profile import from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference.quantities import Question
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.limits.bounded import Bounded
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows, measured, show
from gammalike.results import Result, ends_of, result, statement_name
from gammalike.toys.coverage import Request, failure_notes, run_coverage, tally
from gammalike.toys.runs import Columns, Simulated, finish, toy_count

_TRUTHS = 200
_PRIOR_QUANTILES = (1e-12, 1e-4, 0.1, 0.5, 0.9, 1 - 1e-4, 1 - 1e-12)
_SIGMAS = (1, 2, 3, 5, 7)
"""Between these quantiles and these sigmas of the likelihood, the posterior is smooth."""


@result
class BayesianCoverage(Simulated):
    """The result of `bayesian_coverage`.

    Attributes
    ----------
    coverage, error : float
        The share of toys that cover their true value, and its statistical error.
    name, cl, kind, method
        What was checked.
    """

    name: str
    coverage: float
    error: float
    cl: float
    kind: str
    method: str

    def _title(self) -> str:
        stated = statement_name(self.cl, self.kind, self.name, self.method)
        return f"Coverage of the {stated}, averaged over the prior"

    def _rows(self) -> Rows:
        return [("coverage", measured(self.coverage, self.error)), *self._toys()]


def bayesian_coverage(
    fit: Any,
    name: str,
    prior: Any,
    *,
    cl: float | None = None,
    sigma: float | None = None,
    kind: str = "interval",
    method: str | Callable[[Fit], Any] | None = None,
    n: int = 10_000,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> BayesianCoverage:
    r"""Measure coverage with true values drawn from a prior: :math:`\int c(\theta)\,\pi\,d\theta`.

    This is what a credible interval for that prior promises. Up to 200 true values share the toys,
    and the error includes the scatter between them.

    Parameters
    ----------
    fit, name, cl, sigma, kind, method, n, rng, n_jobs
        As for `coverage`, with about ``n`` toys in all. Lower that for unbinned costs.
    prior : distribution
        A frozen ``scipy.stats`` distribution, such as ``scipy.stats.uniform(0, 20)``.

    Returns
    -------
    BayesianCoverage

    Examples
    --------
    >>> import scipy.stats
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(50), {"signal": 40})
    >>> round(gl.toys.bayesian_coverage(fit, "signal", scipy.stats.gamma(50), rng=1).coverage, 1)
    0.7
    """
    _check_prior(prior)
    n = toy_count(n, 2)
    generator = checks.generator(rng)
    truths = checks.array(prior.rvs(size=min(n, _TRUTHS), random_state=generator), "prior")
    fit = as_fit(fit)
    for truth in truths:
        fit.objective.check_range({fit.objective.free_index(name): truth}, "prior")
    each = int(np.ceil(n / len(truths)))
    request = Request(name, cl, sigma, kind, method)
    done, setup = run_coverage(fit, request, truths, each, generator, n_jobs)
    return finish(_summary, done, prior=np.asarray(prior.ppf([0.1, 0.5, 0.9])), **setup)


def _summary(columns: Columns, prior: Array, fit: Array, **setup: Any) -> BayesianCoverage:
    share, n, failed = tally(columns["covered"])
    group = np.unique(columns["truth"], return_inverse=True)[1]
    error = float(np.linalg.norm(np.bincount(group, (columns["covered"] == 1) - share))) / n
    return BayesianCoverage(
        coverage=share,
        error=max(error, 0.7 / n),
        n=n,
        failed=failed,
        notes=failure_notes(failed),
        **setup,
    )


def _check_prior(prior: Any) -> None:
    if not all(hasattr(prior, method) for method in ("rvs", "pdf", "ppf")):
        raise TypeError("prior must be a frozen, continuous scipy.stats distribution")


@result
class Credibility(Result):
    """The result of `credibility`.

    Attributes
    ----------
    content : float
        The posterior probability that ``name`` lies between ``lower`` and ``upper``.
    """

    name: str
    lower: float
    upper: float
    content: float

    def _title(self) -> str:
        span = f"{show(self.lower)} < {self.name} < {show(self.upper)}"
        return f"Posterior probability of {span} (other parameters profiled)"

    def _rows(self) -> Rows:
        return [("content", self.content)]


def credibility(fit: Any, name: str, interval: Any, prior: Any = None) -> Credibility:
    r"""Return the posterior probability inside an interval.

    The posterior is :math:`\pi(\theta)\, e^{-\Delta(\theta) / 2}`, with :math:`\Delta` the
    `gammalike.profile`. So other parameters are profiled, which equals integrating them out only
    where the likelihood is Gaussian in them. A signal is bounded at 0.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    name : str
        The parameter.
    interval : Interval, Limit or (float, float)
        The range to weigh.
    prior : distribution, optional
        A frozen ``scipy.stats`` distribution. By default flat within the parameter's bounds.

    Returns
    -------
    Credibility

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(0, background=3), {"signal": 1})
    >>> round(gl.toys.credibility(fit, "signal", gl.upper_limit(fit, "signal")).content, 3)
    0.95
    """
    question = Question.of(as_fit(fit), name, Bounded())
    ends = checks.edges(ends_of(interval, "interval"), "interval", rule=checks.NUMBER)
    lower, upper = ends.tolist()
    if prior is not None:
        _check_prior(prior)

    def weigh(best: Fit) -> Credibility:
        grid, log_density = _posterior(question.quantity.likelihood(best), prior)
        mass = np.r_[0, np.cumsum(np.exp(log_density - log_density.max()) * np.diff(grid))]
        below, above = np.interp([lower, upper], grid, mass / mass[-1])
        return Credibility(name=name, lower=lower, upper=upper, content=float(above - below))

    return from_lowest(question.fit, weigh)


def _posterior(likelihood: Likelihood, prior: Any) -> tuple[Array, Array]:
    """Return the edges of fine cells, and the logarithm of the posterior density in each."""
    knots = np.array([likelihood.reach(z, side) for side in (-1, 1) for z in _SIGMAS])
    if prior is not None:  # it may pull the posterior far from the likelihood
        knots = np.r_[knots, prior.ppf(_PRIOR_QUANTILES)]
        knots = np.clip(knots, *prior.ppf([1e-300, 1]))
        knots = knots[np.isfinite(knots)]
    if np.isinf(knots).any():
        raise ValueError(
            "the likelihood does not fall off, so a flat prior has no posterior; give one"
        )
    knots = np.unique(
        np.clip(np.r_[knots, likelihood.best], likelihood.held.lower, likelihood.held.upper)
    )
    if len(knots) < 2:
        raise ValueError("prior has no probability within the parameter's bounds")
    coarse, grid = (np.unique(np.linspace(knots[:-1], knots[1:], size)) for size in (9, 2001))
    rises = np.minimum(likelihood.curve(coarse), 1e12)
    middle = (grid[1:] + grid[:-1]) / 2
    log_density = -scipy.interpolate.PchipInterpolator(coarse, rises)(middle) / 2
    return grid, log_density if prior is None else log_density + prior.logpdf(middle)
