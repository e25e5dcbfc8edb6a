"""Goodness of fit."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gammalike.cost.adapters.base import BinnedAdapter
from gammalike.cost.events import EventCost
from gammalike.cost.simulation import redraw, terms_of
from gammalike.fitting.fit import as_fit
from gammalike.fitting.result import Fit
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows
from gammalike.results import result
from gammalike.stats.significance import ts_to_p, ts_to_sigma
from gammalike.toys.engine.analysis import Analysis
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.engine.misfit import misfits
from gammalike.toys.engine.weak import undetermined
from gammalike.toys.null import ToyTest, counted
from gammalike.toys.runs import Columns, finish, run, toy_count

_NAMES = {
    "chi2": "chi-square distribution",
    "toys": "the cost, by toys",
    "distribution": "Anderson-Darling, by toys",
    "binned": "equally likely bins, by toys",
}
_TOYS = 2000
_TOYS_ONE_BY_ONE = 300
_GREATEST_RARITY = 1 / 5  # the usual rule for chi-square: five expected counts in every bin
_GREATEST_BIAS = 0.05  # in standard deviations of chi-square, which moves p by 0.02 at most


@result
class GoodnessOfFit(ToyTest):
    """The result of `goodness_of_fit`.

    Attributes
    ----------
    statistic : float
        The cost at the minimum, or for events the statistic of the chosen test.
    ndof : float
        Data points less free parameters, or NaN for events.
    p_value, p_error, significance, n, failed
        The chance of a worse fit, with the error from the ``n`` toys, and in two-sided sigmas.
    method : str
        The test that was made.
    """

    statistic: float
    ndof: float
    method: str

    def _title(self) -> str:
        return f"Goodness of fit ({_NAMES[self.method]})"

    def _rows(self) -> Rows:
        dof = [("degrees of freedom", f"{self.ndof:g}")] if np.isfinite(self.ndof) else []
        return [("statistic", self.statistic), *dof, *super()._rows()]


def goodness_of_fit(
    fit: Any,
    method: str = "auto",
    *,
    n: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> GoodnessOfFit:
    r"""Test whether the fitted model describes the data.

    With few counts the minimum :math:`C` of a cost does not follow :math:`\chi^2`, and mostly
    reflects the fitted normalisation. So :math:`C - \mathrm{E}[C \mid \hat\theta]`, over its
    standard deviation, is compared with the same quantity in refitted toys.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    method : {"auto", "chi2", "toys", "distribution", "binned"}
        For binned data, "auto" is the chi-square distribution where that holds, and otherwise
        "toys". For events it is "distribution", the Anderson-Darling statistic of each coordinate,
        calibrated by refitted toys. "binned" takes CSTAT in equally likely bins in its place.
        "chi2" takes any cost with ``ndata``, your own too.
    n : int, optional
        The number of toys: by default 2000, or 300 if they are fitted one by one, as events in
        several dimensions are. More than 1e9 are refused.
    rng, n_jobs
        As for `gammalike.toys.null_distribution`.

    Returns
    -------
    GoodnessOfFit

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.Chi2([1, 2, 3], [2, 3, 4], 0.5, lambda x, mean: mean), {"mean": 1})
    >>> print(gl.goodness_of_fit(fit))
    Goodness of fit (chi-square distribution)
      statistic           8
      degrees of freedom  2
      p-value             0.0183
      significance        2.36 sigma (two-sided)
    """
    n = None if n is None else toy_count(n)
    fit = as_fit(fit)
    checks.choice(method, "method", ("auto", *_NAMES))
    terms = [term for term, _ in fit.objective.split(fit.point.x)]
    events = any(isinstance(term, EventCost) for term in terms)
    if not events and method != "chi2" and terms_of(fit.objective.total()) is None:
        redraw(fit.objective.total(), fit.point.x.tolist(), None)  # names what has no law
    method = _chosen(fit, method, events)
    if method == "chi2":
        return _by_chi2(fit)

    experiment = Experiment(fit.objective, fit.point)
    loose = undetermined(experiment)
    if loose:
        experiment = Experiment(fit.objective.fixing(loose), fit.point)
    analysis = Analysis(experiment, fit.bank, experiment.objective.shapes if fit.search else ())
    lists = [own for term in terms if isinstance(term, EventCost) for own in term.event_lists()]
    if any(own.domain.dimensions > 1 for own in lists):  # nodes keep the order along one axis only
        experiment.use(None)
    if n is None:
        n = _TOYS if experiment.bins else _TOYS_ONE_BY_ONE
    notes = [f"the signal is too weak to refit {fit.parameters[j]} in the toys" for j in loose]
    with np.errstate(all="ignore"):
        observed = float(misfits(experiment.observed(), fit.point.x[:, None], method, None)[0])
    done = run([partial(_refit, analysis, method)], experiment.chunk, n, rng, n_jobs)
    statistic = observed if events else fit.point.value
    ndof = np.nan if events else float(_ndof(fit))
    return finish(
        _summary,
        done,
        [*fit.caveats, *notes],
        observed=observed,
        statistic=statistic,
        ndof=ndof,
        method=method,
    )


def _by_chi2(fit: Fit) -> GoodnessOfFit:
    value = fit.point.value
    return GoodnessOfFit(
        statistic=value,
        observed=value,
        ndof=_ndof(fit),
        log_p=ts_to_p(value, _ndof(fit), log=True),
        p_error=0.0,
        significance=ts_to_sigma(value, _ndof(fit)),
        sides=2,
        method="chi2",
        n=0,
        failed=0,
        notes=fit.caveats,
    )


def _chosen(fit: Fit, method: str, events: bool) -> str:
    if events:
        checks.choice(method, "for events, method", ("auto", "distribution", "binned"))
        return "distribution" if method == "auto" else method
    checks.choice(method, "for binned data, method", ("auto", "chi2", "toys"))
    if np.isnan(_ndof(fit)):
        raise ValueError("the cost must give its number of data points as the attribute ndata")
    if not 0 < _ndof(fit) < np.inf:
        raise ValueError(
            f"the fit has {_ndof(fit):g} degrees of freedom, so its goodness cannot be tested"
        )
    if method != "auto":
        return method
    return "chi2" if chi2_holds(fit) else "toys"


def chi2_holds(fit: Fit) -> bool:
    """Whether the minimum of a binned cost follows the chi-square distribution."""
    total = fit.objective.total()
    if not np.isfinite(fit.errors).all():
        return False
    terms = terms_of(total)
    if terms is None:
        return False
    by_term = []
    with np.errstate(all="ignore"):
        for term, positions in terms:
            prediction = term.predict(fit.point.x[positions].tolist())
            by_term.append(term.law.rarity(term.data, prediction))
    return are_common(np.concatenate(by_term), _ndof(fit))


def are_common(rarity: Array, dof: float) -> bool:
    """Whether bins of this `Law.rarity` have enough counts for the chi-square distribution."""
    bias = rarity.sum() / 6  # a bin's deviance has the mean 1 + 1 / (6 mu)
    spread = np.sqrt(2 * dof)
    return bool(rarity.max() <= _GREATEST_RARITY and bias < _GREATEST_BIAS * spread)


def _ndof(fit: Fit) -> float:
    """Return the degrees of freedom. iminuit also counts ignored bins, and a fixed total."""
    adapted = [
        term for term, _ in fit.objective.split(fit.point.x) if isinstance(term, BinnedAdapter)
    ]
    return fit.ndof - sum(term.ndata - term.independent_data for term in adapted)


def _refit(analysis: Analysis, method: str, size: int, rng: np.random.Generator) -> Columns:
    found = []
    for toys in analysis.experiment.samples(size, rng):
        best = analysis(toys)
        misfit = np.full(toys.rows, np.nan)
        rows = np.flatnonzero(best.converged)
        if rows.size:
            with toys.in_use():
                misfit[rows] = misfits(toys.take(rows), best.x[:, rows], method, rng)
        found.append(misfit)
    return {"misfit": np.concatenate(found)}


def _summary(columns: Columns, observed: float, **setup: Any) -> GoodnessOfFit:
    return GoodnessOfFit(**counted(columns["misfit"], observed, 2), **setup)
