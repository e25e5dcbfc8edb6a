"""Tiny p-values by importance sampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.inference.wilks import describe_null
from gammalike.inputs.checks import Seed
from gammalike.printing import Rows
from gammalike.results import result
from gammalike.toys.engine.importance import Mixture
from gammalike.toys.engine.ratio import Ratio, reaches
from gammalike.toys.null import ToyTest, setup_of, toy_fields
from gammalike.toys.runs import Columns, finish, run, toy_count

_FEWEST_EFFECTIVE = 25  # unweighted toys in the tail, which give p to 1 / sqrt(25) = 20 %
_LEAST_TOTAL_WEIGHT = 10  # in units of the largest, so that no toy carries over a tenth of p


@result
class TailProbability(ToyTest):
    """The result of `tail_probability`.

    Attributes
    ----------
    observed, p_value, p_error, significance, sides, n, failed
        As in `NullDistribution`.
    relative_error : float
        ``p_error / p_value``, also where those round to 0.
    effective : float
        The number of unweighted toys in the tail that would be as good.
    null : dict
        The tested values.
    """

    relative_error: float
    effective: float
    null: dict[str, float]

    def _title(self) -> str:
        return f"Likelihood-ratio test of {describe_null(self.null)} (importance sampling)"

    def _rows(self) -> Rows:
        return [("TS", self.observed), *super()._rows(), ("effective toys", round(self.effective))]


def tail_probability(
    fit: Any, null: Any, *, n: int = 10_000, rng: Seed = None, n_jobs: int | None = None
) -> TailProbability:
    r"""Find the p-value of `null_distribution` by importance sampling, at 5 sigma and beyond.

    .. math:: p = \frac{1}{n} \sum_{\mathrm{TS}_i \ge \mathrm{TS}} \frac{P_0(d_i)}{Q(d_i)}

    The toys :math:`d_i` come from a mixture :math:`Q` of laws centred on the likeliest data that
    reach the observed TS.

    Parameters
    ----------
    fit, null, n, rng, n_jobs
        As for `null_distribution`, with ``n`` up to 1e9.

    Returns
    -------
    TailProbability

    Raises
    ------
    RuntimeError
        If the weights are too uneven to trust.

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.OnOff(24, 20, 0.25), {"signal": 9})
    >>> tail = gl.toys.tail_probability(fit, {"signal": 0}, n=2000, rng=1)
    >>> round(tail.significance), tail.relative_error < 0.1
    (5, True)
    """
    n = toy_count(n)
    ratio = Ratio.of(fit, null)
    if not ratio.experiment.bins:
        raise TypeError(
            "tail_probability needs toys that are bins or integration nodes, and no nodes resolve "
            "all the shapes of this cost; bound a width, fix a sharp edge, or use null_distribution"
        )
    if np.isinf(ratio.observed):
        raise ValueError("the data are impossible under the null, so their p-value is 0")
    done = run([Mixture(ratio)], ratio.experiment.chunk, n, rng, n_jobs)
    return finish(tail_summary, done, ratio.notes, **setup_of(ratio))


def tail_summary(
    columns: Columns, observed: float, null: dict[str, float], sides: int, **_: Any
) -> TailProbability:
    """Return the result for weighted toys, or raise if a few of them carry it."""
    ts = columns["ts"]
    n = len(ts)
    logs = columns["log_weight"][reaches(ts, observed)]
    weights = np.exp(logs - logs.max(initial=-np.inf))
    effective = weights.sum() ** 2 / np.sum(weights**2) if logs.size else 0.0
    failed = int(np.isnan(ts).sum())
    if effective < _FEWEST_EFFECTIVE or weights.sum() < _LEAST_TOTAL_WEIGHT:
        raise RuntimeError(
            f"the weights are too uneven to trust: the {logs.size} of {n} toys in the tail "
            f"({failed} failed) are worth {effective:.1f} unweighted ones; raise n, or "
            "far above 10 sigma, rely on wilks"
        )
    log_p = min(float(logs.max() + np.log(weights.sum() / n)), 0.0)
    relative = float(np.sqrt(max(1 / effective - 1 / n, 0.0)))
    fields = toy_fields(ts, abs(observed), sides, log_p, relative)
    return TailProbability(relative_error=relative, effective=float(effective), null=null, **fields)
