"""A test between two models that need not be nested."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gammalike.cost.events import EventCost
from gammalike.cost.pieces import Piece
from gammalike.fitting.fit import as_fit
from gammalike.fitting.minima import Point
from gammalike.fitting.result import Fit
from gammalike.inference.nesting import Pairing, fitted_to_expectation, on_pieces, paired, term_of
from gammalike.inputs.checks import Seed
from gammalike.laws import Arrays
from gammalike.numerics.arrays import Array
from gammalike.printing import Rows
from gammalike.results import result
from gammalike.toys.engine.analysis import Analysis
from gammalike.toys.engine.experiment import Experiment, draw_rows
from gammalike.toys.engine.nodes import Reach, shared_rule
from gammalike.toys.null import ToyTest, counted
from gammalike.toys.runs import Columns, finish, run, toy_count

_TOYS = 2000


@result
class Comparison(ToyTest):
    """The result of `compare`.

    Attributes
    ----------
    observed : float
        -2 ln L of the null's fit less that of the other, which is negative if the null fits better.
    ts : array
        The same for each toy, and NaN if a fit failed.
    delta_aic : float
        The null's Akaike criterion less the other's. It is positive if that favours the other.
    p_value, p_error, significance, n, failed
        As for `null_distribution`, one-sided.
    """

    ts: Array
    delta_aic: float

    def _title(self) -> str:
        return "Likelihood-ratio test between two models (toys of the null)"

    def _rows(self) -> Rows:
        return [("TS", self.observed), ("AIC difference", self.delta_aic), *super()._rows()]


def compare(
    fit: Any, null_fit: Any, *, n: int | None = None, rng: Seed = None, n_jobs: int | None = None
) -> Comparison:
    r"""Test one model against another that need not be nested in it.

    .. math:: \mathrm{TS} = 2 \ln (L / L_\mathrm{null}), \qquad
              \Delta\mathrm{AIC} = \mathrm{TS} - 2\,(k - k_\mathrm{null})

    where :math:`k` counts the free parameters. Toys are drawn at the best fit of the null, and
    fitted with both models. The p-value is the share that reach the observed TS. A small one speaks
    against the null. It does not show that the other model is right, so swap the two as well.
    A line of free position is searched in each toy.

    Parameters
    ----------
    fit, null_fit : Fit or Minuit
        Fits of two models to the same data.
    n, rng, n_jobs
        As for `null_distribution`, with 2000 toys by default.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import gammalike as gl
    >>> counts, x = [95, 52, 20, 11, 2], [1, 2, 3, 4, 5]
    >>> decay = gl.fit(gl.CStat(counts, x, lambda x, a, b: a * b**-x), {"a": 200, "b": 2})
    >>> power = gl.fit(gl.CStat(counts, x, lambda x, a, b: a * x**-b), {"a": 90, "b": 2})
    >>> gl.toys.compare(decay, power, rng=1).significance > 3
    True
    """
    fit = as_fit(fit)
    null = as_fit(null_fit)
    n = _TOYS if n is None else toy_count(n)
    pairing = paired(fit, null)
    if pairing is None:
        raise TypeError(
            "fit and null_fit must both be of costs that can be simulated; iminuit's unbinned "
            "costs need domain= for that"
        )
    _, closest = fitted_to_expectation(fit, pairing, null.point.x)
    truths = closest._replace(steps=fit.point.steps), null.point
    with np.errstate(all="ignore"):
        first, second = (_Rival(own, truth) for own, truth in zip((fit, null), truths, strict=True))
        pairing = _on_finer_nodes(pairing, first, second)
        means = pairing.expected(null.point.x, for_toys=True)
        own = [term_of(piece).data for piece in pairing.first[pairing.shared :]]
        analyses = (
            first.analysis(pairing.first, means[: pairing.shared] + own),
            second.analysis(pairing.second, means),
        )
    contest = _Contest(*analyses, pairing.shared)
    chunk = min(analysis.experiment.chunk for analysis in analyses)
    observed = null.point.value - fit.point.value
    return finish(
        _summary,
        run([contest], chunk, n, rng, n_jobs),
        tuple(dict.fromkeys(fit.caveats + null.caveats)),
        observed=observed,
        delta_aic=observed - 2 * (fit.nfit - null.nfit),
        rivals=np.ravel([analysis.experiment.fingerprint() for analysis in analyses]),
    )


class _Rival:
    """One of the two models, with the values at which it comes closest to the toys."""

    def __init__(self, fit: Fit, truth: Point) -> None:
        self.fit = fit
        self.experiment = Experiment(fit.objective, truth, fit.point.x)
        self.searchable = fit.objective.shapes if fit.search else []

    @cached_property
    def reach(self) -> Reach:
        """Where its fits go."""
        experiment, bank = self.experiment, self.fit.bank
        with self.fit.objective.in_use():
            searched = {
                j: axis.grid()
                for j in Analysis(experiment, bank, self.searchable).searched
                if (axis := bank.axis(j))
            }
        return Reach(self.fit.objective, experiment.centres, experiment.scales, searched)

    def analysis(self, pieces: list[Piece], means: list[Arrays]) -> Analysis:
        """Return the fit of toys that are these terms, drawn about these means."""
        self.experiment.use_for_good(on_pieces(self.fit, pieces).parts, means)
        return Analysis(self.experiment, self.fit.bank, self.searchable)


def _on_finer_nodes(pairing: Pairing, first: _Rival, null: _Rival) -> Pairing:
    """Return the terms with any events on nodes that resolve a line wherever it is searched."""
    ours, theirs = list(pairing.first), list(pairing.second)
    k = 0
    while k < pairing.shared:
        a, b = ours[k], theirs[k]
        if not (isinstance(a.cost, EventCost) and isinstance(b.cost, EventCost)):
            k += 1
            continue
        for one, other in zip(a.cost.event_lists(), b.cost.event_lists(), strict=True):
            rule = shared_rule((one, a.at, first.reach), (other, b.at, null.reach))
            if rule is not None:
                ours[k] = replace(a, function=one.on_nodes(*rule))
                theirs[k] = replace(b, function=other.on_nodes(*rule))
            k += 1
    return Pairing(ours, theirs, pairing.shared)


@dataclass(frozen=True, eq=False)
class _Contest:
    """Draws toys of the null, and fits both models. Their first ``shared`` terms are the same."""

    first: Analysis
    null: Analysis
    shared: int

    def __call__(self, size: int, rng: np.random.Generator) -> Columns:
        toys = self.null.experiment.draw(size, rng)
        first = self.first.experiment
        pairs = zip(first.parts[self.shared :], first.means[self.shared :], strict=True)
        own = [draw_rows(part.term.law, means, size, rng) for part, means in pairs]
        same = first.with_data([part.term.data for part in toys.parts[: self.shared]] + own)
        return {"ts": self.null(toys).sound_value - self.first(same).sound_value}


def _summary(columns: Columns, observed: float, delta_aic: float, **_: Any) -> Comparison:
    ts = columns["ts"]
    return Comparison(ts=ts, delta_aic=delta_aic, **counted(ts, observed, sides=1))
