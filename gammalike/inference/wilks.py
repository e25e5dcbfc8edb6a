"""Likelihood-ratio tests by Wilks' theorem."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gammalike.each.batch import Answer, Chunk, Columns
from gammalike.each.fits import Fits
from gammalike.fitting.fit import as_fit
from gammalike.fitting.objective import FitError, Objective
from gammalike.fitting.profile import from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference.asymptotics import FEW_NOTE, rests_on_few, sober_ts
from gammalike.inference.hypothesis import Hypothesis, null_values
from gammalike.inference.limits import undeclared_note
from gammalike.inference.nesting import Nesting, nesting, paired
from gammalike.inference.rows import Noted, null_minima
from gammalike.inputs.checks import output
from gammalike.numerics.arrays import Array, Mask
from gammalike.printing import Rows, as_given
from gammalike.results import SIDES, Result, result, verdict
from gammalike.stats.significance import TS_ROUNDING, p_to_sigma, sigma_to_p, ts_to_p

_SOBER_NOTE = "the significance is below sqrt(TS), since each of many bins fits its own background"


@result
class Wilks(Result):
    """The result of `wilks`. For `Fits`, the TS and what follows from it are arrays.

    Attributes
    ----------
    ts : float
        Twice the logarithm of the likelihood ratio.
    dof : int
        The number of tested parameters.
    sides : int
        1 for a test for a signal or against a bound, and otherwise 2.
    local_significance : float
        The significance if the theorem holds. Where it does not, this ignores the search over
        the parameters that the null leaves without effect.
    null : dict
        The tested values.
    obstacle : str or None
        Why the theorem does not hold, if it does not.
    """

    ts: Any
    dof: int
    sides: int
    local_significance: Any
    null: dict[str, float]
    obstacle: str | None = None

    @property
    def significance(self) -> Any:
        """The significance in sigmas. Raises where the theorem does not hold."""
        if self.obstacle:
            raise ValueError(self.obstacle)
        return self.local_significance

    @property
    def log_p(self) -> Any:
        """The natural logarithm of the p-value."""
        sigma = self.significance if self.sides == 1 else abs(self.significance)
        log_p = sigma_to_p(np.nan_to_num(sigma, posinf=np.inf), self.sides, log=True)
        return output(np.where(np.isnan(sigma), np.nan, log_p))

    @property
    def p_value(self) -> Any:
        """The p-value. It rounds to 0 beyond 38 sigma, where ``log_p`` still holds."""
        return output(np.exp(self.log_p))

    def _title(self) -> str:
        return f"Likelihood-ratio test of {describe_null(self.null)} (Wilks)"

    def _rows(self) -> Rows:
        rows = [("TS", self.ts), ("degrees of freedom", self.dof)]
        if np.ndim(self.ts):
            label = f"{'local ' if self.obstacle else ''}significance ({SIDES[self.sides]})"
            return [*rows, (label, self.local_significance)]
        if self.obstacle:
            local = f"{self.local_significance:z.2f} sigma"
            return [*rows, ("local significance", local), ("p-value", self.obstacle)]
        return [*rows, *verdict(self.log_p, self.significance, self.sides)]


def describe_null(null: Mapping[str, float]) -> str:
    """Put a null hypothesis into words."""
    values = (f"{name} = {as_given(value)}" for name, value in null.items())
    return ", ".join(values) or "a nested model"


def wilks(fit: Any, null: Any) -> Wilks:
    r"""Test a null hypothesis by the likelihood ratio.

    .. math:: \mathrm{TS} = 2 \ln (L_\mathrm{max} / L_\mathrm{null})

    TS follows :math:`\chi^2_k` for :math:`k` tested parameters, or the even mixture of
    :math:`\chi^2_{k-1}` and :math:`\chi^2_k` if one is tested on its bound. One tested parameter
    gives :math:`\sqrt{\mathrm{TS}}` sigma, which is negative for a deficit of a component that adds
    counts. The p-value is one-sided if that is known to be a signal; see `Fit.signals`.

    Many bins that each fit a background to few counts widen the law of TS. The significance of a
    signal allows for that, with a note. Another note says when a few counts carry the TS.

    Parameters
    ----------
    fit : Fit, Minuit or Fits
        The fit of the full model, which is left untouched. `Fits` give arrays, and need a dict.
    null : dict, Fit or Minuit
        The tested values by name, or the fit of a nested model to the same data.

    Returns
    -------
    Wilks
        If the null leaves a parameter without effect, such as the index at zero amplitude, the
        theorem does not hold, and reading ``p_value`` or ``significance`` raises.

    Raises
    ------
    ValueError
        If ``null`` is a fit whose predictions the full model cannot give. `gammalike.toys.compare`
        tests such models.

    See Also
    --------
    gammalike.toys.null_distribution, gammalike.toys.look_elsewhere, gammalike.toys.compare

    Examples
    --------
    >>> import gammalike as gl
    >>> print(gl.wilks(gl.fit(gl.OnOff(21, 20, 0.25), {"signal": 9}), {"signal": 0}))
    Likelihood-ratio test of signal = 0 (Wilks)
      TS                  19.71
      degrees of freedom  1
      p-value             4.51e-06
      significance        4.44 sigma (one-sided)
    """
    if isinstance(fit, Fits):
        return _of_each(fit, null)
    fit = as_fit(fit)
    values = null_values(fit, null)
    if values is None:
        return _unlocated(fit, as_fit(null))
    return from_lowest(fit, lambda best: _asymptotic(Hypothesis.of(best, values)))


def _asymptotic(hypothesis: Hypothesis) -> Wilks:
    """Apply Wilks' theorem."""
    dof = len(hypothesis.tested)
    fit, ts = hypothesis.fit, np.array([hypothesis.ts])
    points = hypothesis.point.x[:, None], fit.point.x[:, None]
    sigmas, remarks = _judged(hypothesis, fit.objective, *points, ts)
    notes = hypothesis.notes + tuple(note for note, rows in remarks.items() if rows[0])
    if hypothesis.removes_component:
        notes += undeclared_note(hypothesis.fit, hypothesis.tested[0])
    return Wilks(
        ts=hypothesis.ts,
        dof=dof,
        sides=hypothesis.sides,
        local_significance=float(sigmas[0]),
        null=hypothesis.null,
        obstacle=_obstacle(hypothesis),
        notes=notes,
    )


def _judged(
    hypothesis: Hypothesis, objective: Objective, null: Array, best: Array, ts: Array
) -> tuple[Array, dict[str, Mask]]:
    """Return the significance of each row, and notes with the rows that they concern."""
    sober = sober_ts(objective, null, best, ts) if hypothesis.removes_component else ts
    sigma = asymptotic_sigma(sober, len(hypothesis.tested), bool(hypothesis.bounded))
    notes = {_SOBER_NOTE: sober < ts, FEW_NOTE: rests_on_few(objective, null, best, ts)}
    return np.where(hypothesis.is_deficit_at(best), -sigma, sigma), notes


def _of_each(fits: Fits, null: Any) -> Wilks:
    """Test each row. One whose test is of another kind than that of most has no significance."""
    values = fits.like.by_position(null, "null")
    fits.like.check_range(values, "null")
    columns, valid, notes = fits.ask(partial(_together, null), partial(_alone, null))
    kinds, first, counts = np.unique(
        columns["kind"][:, valid], axis=1, return_index=True, return_counts=True
    )
    is_usual = np.all(columns["kind"] == kinds[:, [counts.argmax()]], axis=0)
    if np.any(valid & ~is_usual):
        notes += ("the significance is NaN where the null leaves other parameters without effect",)
    return replace(
        wilks(fits[np.flatnonzero(valid)[first[counts.argmax()]]], null),
        ts=columns["ts"],
        local_significance=np.where(is_usual, columns["significance"], np.nan),
        notes=notes,
    )


def _kind(test: Wilks) -> Array:
    return np.array([test.dof, test.sides, test.obstacle is None], float)


def _alone(null: Any, fit: Fit, _: Columns) -> Noted:
    test = wilks(fit, null)
    return {"ts": test.ts, "significance": test.local_significance, "kind": _kind(test)}, test.notes


def _together(null: Any, chunk: Chunk) -> Answer:
    hypothesis = from_lowest(chunk.pilot, lambda best: Hypothesis.of(best, null))
    held = chunk.objective.by_position(null, "null")
    found, holds = null_minima(chunk, held, hypothesis.idle)
    best, ts = chunk.known["x"], np.maximum(found.value - chunk.known["fval"], 0.0)
    ts[~holds] = 0.0
    sigma, notes = _judged(hypothesis, chunk.objective, found.x, best, ts)
    if hypothesis.removes_component:
        notes |= dict.fromkeys(undeclared_note(hypothesis.fit, hypothesis.tested[0]), holds)
    columns = {
        "ts": ts,
        "significance": sigma,
        "kind": np.repeat(_kind(_asymptotic(hypothesis))[:, None], len(ts), axis=1),
    }
    return Answer(columns, holds, notes)


def _obstacle(hypothesis: Hypothesis) -> str | None:
    names = hypothesis.fit.parameters
    if hypothesis.idle:
        idle = hypothesis.fit.objective.named(hypothesis.idle)
        return _idle_obstacle(idle, "null_distribution or look_elsewhere")
    if len(hypothesis.bounded) > 1:
        return (
            f"Wilks' theorem does not hold, as the null puts "
            f"{' and '.join(names[i] for i in hypothesis.bounded)} on their bounds; test one at a "
            "time, or calibrate with toys (gl.toys.null_distribution)"
        )
    return None


def _idle_obstacle(names: str, calls: str) -> str:
    return (
        f"Wilks' theorem does not hold, as the null leaves {names} without effect; fix that in "
        f"the fit, or calibrate with toys (gl.toys.{calls})"
    )


def asymptotic_sigma(ts: Any, dof: int, on_bound: bool) -> Any:
    """Return the significance of a TS: one-sided for a null on a bound, and else two-sided."""
    if dof == 1:
        return np.sqrt(ts)
    log_p = ts_to_p(ts, dof, log=True)
    if not on_bound:
        return p_to_sigma(log_p, sides=2, log=True)
    mixture = np.logaddexp(log_p, ts_to_p(ts, dof - 1, log=True)) - np.log(2)
    return p_to_sigma(np.minimum(mixture, 0.0), log=True)


def _unlocated(fit: Fit, nested: Fit) -> Wilks:
    """Test a model that no parameter's value turns the full one into, if it is nested at all."""
    pairing = paired(fit, nested)
    notes: tuple[str, ...] = ()
    if pairing is None:
        notes = ("the cost shows no model, so null is taken to be nested, and inside the bounds",)
    idle, is_on_edge = Nesting([], False) if pairing is None else nesting(fit, nested, pairing)
    ts = nested.point.value - fit.point.value
    dof = fit.nfit - nested.nfit
    if ts < -TS_ROUNDING:
        raise FitError(f"null fits better than the full model (TS {ts:.4g}), so it is not nested")
    ts = max(ts, 0.0)
    return Wilks(
        ts=ts,
        dof=dof,
        sides=1 if is_on_edge else 2,
        local_significance=float(asymptotic_sigma(ts, dof, is_on_edge)),
        null={},
        # A single parameter without effect is the tested one, at infinity.
        obstacle=_idle_obstacle(fit.objective.named(idle), "compare") if idle and dof > 1 else None,
        notes=notes,
    )
