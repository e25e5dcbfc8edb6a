"""The look-elsewhere effect: the significance of the best of many correlated trials."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gammalike.fitting.fit import as_fit, fit_afresh, relocated
from gammalike.fitting.result import Fit
from gammalike.fitting.search import LOWER
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows, show
from gammalike.results import result
from gammalike.stats.significance import sigma_to_p
from gammalike.stats.trials import effective_trials
from gammalike.toys.engine.field import Field
from gammalike.toys.engine.importance import MOST_POINTS, Mixture
from gammalike.toys.engine.ratio import Ratio, reaches
from gammalike.toys.engine.upcrossings import LEVELS, count_excursions, expected_excursions
from gammalike.toys.null import DEFAULT_TOYS, ToyTest, counted, setup_of, toy_fields
from gammalike.toys.runs import Columns, Task, finish, run, toy_count
from gammalike.toys.tail import tail_summary

_ENOUGH = 100  # toys beyond a TS, which give its p-value to 10 %
_USELESS_MISFIT = np.log(3)  # a formula that misses the toys by this factor is not used
_HARMLESS_MISFIT = 0.03  # in ln p, which is 0.01 sigma at 3 sigma
_LOG_RARE = -30  # below this ln N, 1 - exp(-N) is N to 13 digits


@result
class LookElsewhere(ToyTest):
    """The result of `look_elsewhere` and `correlated_trials`.

    Attributes
    ----------
    observed, local_significance : float
        The largest TS of the search, and its root.
    p_value, p_error, significance : float
        The global p-value with its statistical error, and the global significance.
    trials : float
        The number of independent trials that would give this global p-value.
    method : str
        How the p-value was found.
    best : dict
        Where the TS is largest.
    ts : array
        The largest TS of each toy, if the toys are not weighted.
    """

    local_significance: float
    trials: float
    method: str
    best: dict[str, float]
    ts: Array

    def _title(self) -> str:
        return f"Global significance of a search ({self.method})"

    def _rows(self) -> Rows:
        where = "".join(f", at {name} = {show(value)}" for name, value in self.best.items())
        local = ("local significance", f"{self.local_significance:z.2f} sigma{where}")
        return [local, ("effective trials", f"{self.trials:.3g}"), *super()._rows()]


def look_elsewhere(
    fit: Any,
    null: Any,
    over: Mapping[str, Any] | None = None,
    *,
    n: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> LookElsewhere:
    r"""Find the global significance of a search for a signal of unknown position or shape.

    The data and every toy are searched alike. If fewer than 100 toys reach the observed TS, the
    p-value is extrapolated from the mean number :math:`N` of upcrossings of a low level
    :math:`u_0`, as by Gross and Vitells (2010):

    .. math:: p = p_\mathrm{local} + N\, e^{-(\mathrm{TS} - u_0) / 2}

    Two or three parameters use the Euler characteristic likewise. If the formula disagrees with
    the toys where they can check it, as it may with few counts, it is scaled to them. Lists of
    trial values use `tail_probability` instead, if the cost is binned.

    Parameters
    ----------
    fit : Fit or Minuit
        A fit with the signal, which need not be at the best position.
    null : dict
        The value of the amplitude that removes the signal.
    over : dict, optional
        For each searched parameter ``(low, high)``, or a list of three or more trial values. By
        default, the bounds of the parameters that the null leaves without effect.
    n, rng, n_jobs
        As for `null_distribution`, with ``n`` up to 1e9.

    Returns
    -------
    LookElsewhere

    Raises
    ------
    ValueError
        If the search needs more than 100,000 trials, or more than 3e7 trials times bins.

    See Also
    --------
    correlated_trials, gammalike.post_trial_sigma

    References
    ----------
    Gross and Vitells 2010, arXiv:1005.1891.

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> x = np.arange(50)
    >>> def line(x, height, position):
    ...     return height * np.exp(-((x - position) ** 2) / 2)
    >>> cost = gl.CStat(100 + line(x, 40, 20), x, line, background=100)
    >>> fit = gl.fit(cost, {"height": 10, "position": 20})
    >>> found = gl.toys.look_elsewhere(fit, {"height": 0}, {"position": (0, 49)}, n=2000, rng=1)
    >>> round(found.local_significance, 1), round(found.significance, 1)
    (5.1, 4.2)
    """
    n = None if n is None else toy_count(n)
    ratio = _search(as_fit(fit), null, {} if over is None else over)
    experiment = ratio.experiment
    field = Field(ratio)
    best = {ratio.objective.names[j]: float(ratio.best[j]) for j in ratio.shapes}
    task: Task = partial(_excursions, ratio, field)
    summary: Callable[..., LookElsewhere] = _summary
    # Separate trials have no upcrossings to count, but importance sampling serves them exactly.
    if ratio.listed and experiment.bins and field.signals(1).shape[1] <= MOST_POINTS:
        task = Mixture(ratio)
        summary = _weighted_summary
    done = run([task], experiment.chunk, experiment.count(n, DEFAULT_TOYS), rng, n_jobs)
    return finish(summary, done, ratio.notes, best=best, **setup_of(ratio))


def _search(fit: Fit, null: Any, over: Mapping[str, Any]) -> Ratio:
    """Free the searched parameters within their ranges, and prepare the test."""
    if not isinstance(over, Mapping):
        raise TypeError("over must be a dict such as {'position': (low, high)}")
    objective = fit.objective
    x = fit.point.x.copy()
    discrete: dict[int, Array] = {}
    for name, given in over.items():
        j = objective.index(name, "over")
        values = checks.edges(given, f"over[{name!r}]", objective.unit_for(name))
        objective = objective.limiting(j, values[0], values[-1])
        objective = replace(objective, free=objective.free | (np.arange(len(x)) == j))
        x[j] = np.clip(x[j], values[0], values[-1])
        if len(values) > 2:
            discrete[j] = values
    if over or not fit.search:
        own = fit
        fit = fit_afresh(objective, x, objective.roles.declared, search=True)
        if not own.search and own.nfit == fit.nfit and fit.fval < own.fval - 100 * LOWER:
            fit = relocated(fit)
    ratio = Ratio.of(fit, null, discrete)
    wanted = {objective.index(name) for name in over}
    if len(ratio.hypothesis.tested) != 1 or not ratio.shapes or not wanted.issubset(ratio.shapes):
        raise ValueError(
            "null must fix one amplitude, and leave all that is searched without effect"
        )
    return ratio


def _excursions(ratio: Ratio, field: Field, size: int, rng: np.random.Generator) -> Columns:
    samples = ratio.experiment.samples(size, rng)
    return {
        "ts": np.concatenate([ratio(toys).ts for toys in samples]),
        "euler": np.concatenate([count_excursions(field.heights(toys)) for toys in samples]),
    }


def _summary(
    columns: Columns, observed: float, sides: int, best: dict[str, float], **_: Any
) -> LookElsewhere:
    ts = columns["ts"]
    fitted = np.sort(ts[~np.isnan(ts)])
    # The formula is checked on the top 5 % of the toys, or up to 10 % if that is not enough.
    top = max(len(fitted) // 20, min(_ENOUGH, len(fitted) // 10))
    direct = counted(ts, observed, sides)
    if reaches(ts, observed).sum() >= min(top, _ENOUGH) or len(best) > len(LEVELS):
        return _result(direct, "toys", best, ts)
    fields = _extrapolated(columns["euler"], fitted, top, observed, sides)
    if fields is None:
        direct["notes"] += ("upcrossings do not describe these toys; try tail_probability",)
        return _result(direct, "toys", best, ts)
    fields["n"] = len(ts)
    fields["failed"] = len(ts) - len(fitted)
    return _result(fields, "upcrossings", best, ts)


def _extrapolated(
    euler: Array, ts: Array, top: int, observed: float, sides: int
) -> dict[str, Any] | None:
    """Return the fields of a test by upcrossings, or None if those miss the ``top`` sorted toys.

    The number of excursions is Poisson with mean N, so p = 1 - exp(-N).
    """
    check_ts = ts[-top]
    log_formula, formula_error = expected_excursions(euler, check_ts, sides)
    log_toys = np.log(-np.log1p(-reaches(ts, check_ts).mean()))
    misfit = log_toys - log_formula
    if abs(misfit) > _USELESS_MISFIT:
        return None

    log_count, error = expected_excursions(euler, observed, sides)
    misfit_error = np.sqrt(1 / top + formula_error**2)
    notes = []
    if abs(misfit) > 2 * misfit_error + _HARMLESS_MISFIT:
        # The misfit may stay or grow with the root of the TS. The larger p-value is taken.
        shifts = misfit * np.array([1, np.sqrt(observed / max(check_ts, 1.0))])
        log_count += shifts.max()
        error = np.hypot(top**-0.5, np.ptp(shifts))
        scale = np.exp(shifts.max())
        notes.append(f"scaled by {scale:.2g} to meet the toys; tail_probability is more exact")
    log_p = np.log(-np.expm1(-np.exp(log_count))) if log_count > _LOG_RARE else log_count
    return toy_fields(ts, observed, sides, float(log_p), error, notes)


def _weighted_summary(columns: Columns, best: dict[str, float], **setup: Any) -> LookElsewhere:
    tail = tail_summary(columns, **setup)
    fields = toy_fields(columns["ts"], tail.observed, tail.sides, tail.log_p, tail.relative_error)
    return _result(fields, "importance sampling", best, np.empty(0))


def _result(fields: Columns, method: str, best: dict[str, float], ts: Array) -> LookElsewhere:
    local = float(np.sqrt(fields["observed"]))
    trials = effective_trials(sigma_to_p(local, fields["sides"], log=True), fields["log_p"])
    return LookElsewhere(
        local_significance=local, trials=trials, method=method, best=best, ts=ts, **fields
    )
