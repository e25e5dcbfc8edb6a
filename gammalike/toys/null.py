"""The distribution of a test statistic under its null hypothesis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.inference.wilks import asymptotic_sigma, describe_null
from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers, Seed
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows, measured
from gammalike.results import Test, result
from gammalike.stats.significance import p_to_sigma, sigma_to_p
from gammalike.toys.engine.ratio import TIE, Ratio, reaches
from gammalike.toys.runs import Columns, Simulated, finish, run, toy_count

DEFAULT_TOYS = 10_000
_NEARLY_CERTAIN = -0.01  # ln p, for p above 0.99


@result
class ToyTest(Test, Simulated):
    """Base of tests whose p-value comes from toys.

    Attributes
    ----------
    observed : float
        The statistic of the real data.
    p_error : float
        The statistical error of the p-value.
    """

    observed: float
    p_error: float

    def _rows(self) -> Rows:
        (_, p), significance = super()._rows()
        p = measured(self.p_value, self.p_error) if 0 < self.p_error < self.p_value / 2 else p
        return [("p-value", p), significance, *(self._toys() if self.n else ())]


def counted(statistic: Array, observed: float, sides: int) -> dict[str, Any]:
    """Return the fields of a `ToyTest`, with p = (k + 1) / (n + 1) for k toys as extreme."""
    n = len(statistic)
    k = int(reaches(statistic, observed).sum())
    p = (k + 1) / (n + 1)
    notes = []
    if not k:
        bound = -np.expm1(np.log(0.05) / n)  # solves (1 - p)^n = 0.05
        notes.append(
            f"no toy was as extreme as the data, so all they show is p < {bound:.3g} (95 %)"
        )
    relative_error = np.sqrt((1 - p) / p / n)
    return toy_fields(statistic, observed, sides, np.log(p), relative_error, notes)


def toy_fields(
    statistic: Array,
    observed: float,
    sides: int,
    log_p: float,
    relative_error: float,
    notes: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the fields of a `ToyTest`, given its p-value and the relative error of that."""
    n = len(statistic)
    failed = int(np.isnan(statistic).sum())
    if failed:
        notes = (*notes, failure_note(failed))
    # Half a toy short of p = 1, where a one-sided significance is infinite.
    highest_log_p = np.log1p(-0.5 / (n + 1))
    significance = p_to_sigma(min(log_p, highest_log_p), sides, log=True)
    if sides == 1 and abs(observed) < TIE and log_p > _NEARLY_CERTAIN:
        significance = 0.0  # as in `wilks`, for a fit that prefers no signal at all
    return {
        "observed": observed,
        "log_p": float(log_p),
        "p_error": float(relative_error * np.exp(log_p)),
        "significance": significance,
        "sides": sides,
        "n": n,
        "failed": failed,
        "notes": tuple(notes),
    }


def failure_note(failed: int) -> str:
    """Return what must be said about toys whose fit failed."""
    return f"the {failed} failed toys count as extreme, which can only raise the p-value"


@result
class NullDistribution(ToyTest):
    """The result of `null_distribution`.

    Attributes
    ----------
    ts : array
        The TS of each toy, which is NaN if its fit failed.
    observed, p_value, p_error, significance, sides, n, failed
        The real data's TS, its p-value with error, and the number of all and of failed toys.
    null : dict
        The tested values.
    dof : int
        The number of tested parameters.
    """

    ts: Array
    null: dict[str, float]
    dof: int
    ranked: Array

    def tail(self, ts: ArrayLike) -> Numbers:
        """Return the share of toys that reach each TS, on the tested side."""
        wanted = checks.array(ts, "ts")
        below = np.searchsorted(np.sort(self.ranked), wanted - TIE)
        return checks.output(1 - below / self.n)

    def asymptotic_tail(self, ts: ArrayLike) -> Numbers:
        """Return what Wilks' theorem gives for `tail`, which ignores any search."""
        wanted = checks.array(ts, "ts", checks.NON_NEGATIVE)
        return sigma_to_p(asymptotic_sigma(wanted, self.dof, self.sides == 1), self.sides)

    def _title(self) -> str:
        return f"Likelihood-ratio test of {describe_null(self.null)} (toys)"

    def _rows(self) -> Rows:
        shares = []
        for ts in (1, 4, 9):
            share = f"{self.tail(ts):.3g} (Wilks would give {self.asymptotic_tail(ts):.3g})"
            shares.append((f"fraction above TS {ts}", share))
        return [("TS", self.observed), *super()._rows(), *shares]


def null_distribution(
    fit: Any, null: Any, *, n: int | None = None, rng: Seed = None, n_jobs: int | None = None
) -> NullDistribution:
    r"""Calibrate the test of `gammalike.wilks` with toys.

    Toys are drawn at the fit under the null, and fitted with and without it. If :math:`k` of
    them reach the observed TS, :math:`p = (k + 1) / (n + 1)`. Parameters that the null leaves
    without effect are searched between their limits, in the toys and in the data alike.

    Parameters
    ----------
    fit, null
        As for `gammalike.wilks`.
    n : int, optional
        The number of toys: by default 10,000, or 500 if they must be fitted one by one. More than
        1e9 are refused.
    rng : int or Generator, optional
        The seed. It gives the same toys for any number of workers.
    n_jobs : int, optional
        The number of joblib workers. By default one, or what ``joblib.parallel_config`` says.

    Returns
    -------
    NullDistribution

    See Also
    --------
    tail_probability, look_elsewhere, gammalike.wilks

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> toys = gl.toys.null_distribution(fit, {"signal": 0}, n=100_000, rng=1)
    >>> round(toys.significance, 1), toys.failed
    (2.3, 0)
    """
    n = None if n is None else toy_count(n)
    ratio = Ratio.of(fit, null)
    n = ratio.experiment.count(n, DEFAULT_TOYS)
    done = run([partial(_ranked_ts, ratio)], ratio.experiment.chunk, n, rng, n_jobs)
    return finish(_summary, done, ratio.notes, **setup_of(ratio))


def setup_of(ratio: Ratio) -> dict[str, Any]:
    """Return what defines a test, for its summary and for comparing runs."""
    hypothesis = ratio.hypothesis
    return {
        "observed": float(ratio.ranked(ratio.observed, ratio.best)),
        "null": hypothesis.null,
        "sides": hypothesis.sides,
        "dof": len(hypothesis.tested),
        "cost": ratio.experiment.fingerprint(),
        "limits": np.array([ratio.objective.lower, ratio.objective.upper]),
    }


def _ranked_ts(ratio: Ratio, size: int, rng: np.random.Generator) -> Columns:
    outcome = ratio.simulate(size, rng)
    return {"ts": ratio.ranked(outcome.ts, outcome.best.x)}


def _summary(
    columns: Columns, observed: float, null: dict[str, float], sides: int, dof: int, **_: Any
) -> NullDistribution:
    ranked = columns["ts"]
    fields = counted(ranked, observed, sides)
    fields["observed"] = abs(observed)
    # Without deficits both fields share one array, which halves the memory of a long run.
    ts = np.abs(ranked) if np.any(ranked < 0) else ranked
    return NullDistribution(ts=ts, ranked=ranked, null=null, dof=dof, **fields)
