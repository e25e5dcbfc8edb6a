"""Simulated data, and the bias and pulls of fits to them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gammalike.cost.adapters.convert import exported
from gammalike.cost.simulation import redraw
from gammalike.cost.sum import Sum
from gammalike.fitting.fit import as_fit
from gammalike.fitting.objective import Objective
from gammalike.fitting.start import check_domains
from gammalike.fitting.summary import errors_at
from gammalike.fitting.values import Values
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows, measured
from gammalike.results import Table, result
from gammalike.toys.engine.analysis import Analysis
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.engine.weak import refuse_undetermined
from gammalike.toys.null import DEFAULT_TOYS
from gammalike.toys.runs import Columns, Simulated, finish, run, toy_count


def simulate(cost: Any, values: Any, *, rng: Seed = None) -> Any:
    """Return the same cost on simulated data.

    Auxiliary measurements are repeated too, a shared one once. An `OnOff` cost takes its true
    background from its own counts, and keeps its groups. iminuit's ``Template`` gets new
    templates too.

    Parameters
    ----------
    cost : cost
        One of ours or of iminuit's, or any sum of them. For iminuit's unbinned costs, pass the
        ``cost`` of a fit with ``domain=``.
    values : dict or sequence
        The true values, such as ``fit.values``. In a dict, nuisances default to their measurement.
    rng : int or Generator, optional
        The seed.

    Returns
    -------
    cost
        Of the same kind.

    Examples
    --------
    >>> import gammalike as gl
    >>> toy = gl.toys.simulate(gl.CStat([0, 0, 0], background=2), {"signal": 98}, rng=1)
    >>> bool(all(abs(toy.counts - 100) < 50))
    True
    """
    return _redrawn(cost, values, checks.generator(rng))


def asimov(cost: Any, values: Any) -> Any:
    """Return the same cost on data that equal their expectation.

    Tests and limits on them give the median result of real experiments.

    Parameters
    ----------
    cost, values
        As for `simulate`.

    Returns
    -------
    cost
        Of the same kind.

    References
    ----------
    Cowan, Cranmer, Gross and Vitells 2011, arXiv:1007.1727.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.toys.asimov(gl.CStat([0, 0], background=2), {"signal": 1.5}).counts
    array([3.5, 3.5])
    """
    return _redrawn(cost, values, None)


@np.errstate(all="ignore")
def _redrawn(cost: Any, values: Any, rng: np.random.Generator | None) -> Any:
    if not callable(cost):
        raise TypeError(f"cost must be a cost, such as fit.cost, not {type(cost).__name__}")
    objective = Objective.of(cost)
    total = objective.total()
    for name in values if isinstance(values, dict) else ():
        objective.index(name, "values")
    args = total.arguments(values)
    objective.check_range(dict(enumerate(args)), "values")
    check_domains(objective, np.array(args))
    try:
        drawn = redraw(total, args, rng)
    except ValueError as error:  # numpy's, for a negative or NaN mean
        reason = objective.explain(np.array(args))
        raise ValueError(f"the cost cannot be simulated at these values: {reason}") from error
    return exported(drawn if len(drawn) > 1 or isinstance(cost, Sum) else drawn[0])


@result
class Estimates(Simulated, Table):
    """The result of `estimates`, for the free parameters.

    Attributes
    ----------
    truth : Values
        The values at which the toys were drawn.
    values, errors, pulls : dict of arrays
        Each toy's estimate, its parabolic error and (estimate - truth) / error. All are NaN if the
        fit failed. The last two are also NaN on a bound.
    bias, bias_error, spread : Values
        The mean estimate less the truth, the error of that, and the standard deviation.
    pull_mean, pull_width : Values
        Near 0 and 1 if the errors are right.
    """

    truth: Values
    values: dict[str, Array]
    errors: dict[str, Array]
    pulls: dict[str, Array]
    bias: Values
    bias_error: Values
    spread: Values
    pull_mean: Values
    pull_width: Values

    def to_dict(self) -> dict[str, Any]:
        """Return the summary, with one row per parameter."""
        keys = "truth", "bias", "bias_error", "spread", "pull_mean", "pull_width"
        return {"name": np.array(self.truth.names)} | {k: np.array(getattr(self, k)) for k in keys}

    def _title(self) -> str:
        return f"Estimates from {self.n} toys, of which {self.failed} failed"

    def _rows(self) -> Rows:
        return Table._rows(self)

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        return {
            "name": columns["name"],
            "truth": columns["truth"],
            "bias": [*map(measured, columns["bias"], columns["bias_error"])],
            "spread": columns["spread"],
            "mean pull": columns["pull_mean"].round(2),
            "width of pulls": columns["pull_width"].round(2),
        }


def estimates(
    fit: Any, *, n: int | None = None, rng: Seed = None, n_jobs: int | None = None
) -> Estimates:
    r"""Refit toys drawn at the best fit, to measure bias and pulls.

    A pull is :math:`(\hat\theta - \theta) / \hat\sigma`, with each toy's own parabolic error. For
    another truth, pass a fit to `asimov` data.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    n, rng, n_jobs
        As for `null_distribution`, with ``n`` up to 1e9.

    Returns
    -------
    Estimates

    Examples
    --------
    >>> import gammalike as gl
    >>> toys = gl.toys.estimates(gl.fit(gl.CStat(400), {"signal": 300}), rng=1)
    >>> round(toys.spread["signal"]), round(toys.pull_width["signal"], 1)
    (20, 1.0)
    """
    n = None if n is None else toy_count(n)
    fit = as_fit(fit)
    if not fit.nfit:
        raise ValueError("fit has no free parameter to estimate")
    experiment = Experiment(fit.objective, fit.point)
    refuse_undetermined(experiment)
    task = partial(
        _refit, Analysis(experiment, fit.bank, fit.objective.shapes if fit.search else ())
    )
    done = run([task], experiment.chunk, experiment.count(n, DEFAULT_TOYS), rng, n_jobs)
    free = fit.objective.free
    names = tuple(np.array(fit.parameters)[free].tolist())
    return finish(
        _summary,
        done,
        fit.caveats,
        names=names,
        truth=fit.point.x[free],
        cost=experiment.fingerprint(),
    )


def _refit(analysis: Analysis, size: int, rng: np.random.Generator) -> Columns:
    values, errors = [], []
    for toys in analysis.experiment.samples(size, rng):
        found = analysis(toys)
        with toys.in_use():
            roots, has_error = errors_at(toys, found)
        values.append(np.where(found.converged, found.x, np.nan)[toys.free])
        errors.append(
            np.where(has_error & found.converged, np.linalg.norm(roots, axis=1), np.nan)[toys.free]
        )
    return {"values": np.hstack(values).T, "errors": np.hstack(errors).T}


def _summary(columns: Columns, names: tuple[str, ...], truth: Array, cost: Array) -> Estimates:
    values = columns["values"]
    errors = columns["errors"]
    pulls = (values - truth) / errors
    failed = int(np.isnan(values[:, 0]).sum())
    offsets = np.ma.masked_invalid(values - truth)
    known_pulls = np.ma.masked_invalid(pulls)
    dof = max(len(values) - failed - 1, 1)

    def named(numbers: Any) -> Values:
        return Values(names, np.ma.filled(numbers, np.nan))

    def by_name(per_toy: Array) -> dict[str, Array]:
        return dict(zip(names, per_toy.T, strict=True))

    lacking = np.isnan(errors).sum(axis=0) - failed
    notes = [
        f"{name} has no pull in {count} toys, being on a bound or undetermined"
        for name, count in zip(names, lacking, strict=True)
        if count
    ]
    return Estimates(
        truth=named(truth),
        values=by_name(values),
        errors=by_name(errors),
        pulls=by_name(pulls),
        bias=named(offsets.mean(axis=0)),
        bias_error=named(offsets.std(axis=0) / np.sqrt(dof)),
        spread=named(offsets.std(axis=0)),
        pull_mean=named(known_pulls.mean(axis=0)),
        pull_width=named(known_pulls.std(axis=0)),
        n=len(values),
        failed=failed,
        notes=tuple(notes),
    )
