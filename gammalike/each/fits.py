"""The same fit of many experiments."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gammalike.each.batch import FAILED, Alone, Answer, Answers, Batches, Chunk, Columns, Together
from gammalike.each.experiments import experiments_of
from gammalike.each.minima import lowest
from gammalike.fitting.amounts import PROPORTIONAL
from gammalike.fitting.fit import fit, read_arguments, with_keywords
from gammalike.fitting.objective import Objective
from gammalike.fitting.result import FLAT, ON_BOUND, Fit
from gammalike.fitting.start import evaluated
from gammalike.fitting.summary import errors_at
from gammalike.inputs.public import Public
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.printing import measured, show
from gammalike.results import Table, result

_NO_EFFECT = "no parameter has an effect on its data"


class _Source(NamedTuple):
    """What later questions need: the data, more columns, and the first experiment's objective."""

    batches: Batches
    known: Columns
    like: Objective


@result
class Fits(Table, Public):
    """The result of `fit_each`, with one element per experiment in each array.

    ``fits[i]`` fits that experiment alone, and gives its `Fit`, or raises why it has none.

    Attributes
    ----------
    values, errors : dict of arrays
        By name, as for a `Fit`.
    fval : array
        The cost at each minimum.
    valid : array of bool
        False where the fit has failed. The numbers of such a row are NaN.
    units : dict
        As for a `Fit`.

    Examples
    --------
    >>> import gammalike as gl
    >>> fits = gl.fit_each(gl.CStat([4, 16, 25]), {"signal": 9})
    >>> fits.errors["signal"].round(2), round(fits[1].values["signal"], 2)
    (array([2., 4., 5.]), 16.0)
    """

    values: dict[str, Array]
    errors: dict[str, Array]
    fval: Array
    valid: Mask
    units: dict[str, str] = field(default_factory=dict)
    printed_units: dict[str, str] = field(default_factory=dict)

    _public = "errors fval notes parameters to_astropy to_dict to_pandas units valid values"

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameter names, in order."""
        return tuple(self.values)

    def __len__(self) -> int:
        return len(self.fval)

    def __getitem__(self, row: int) -> Fit:
        batches, row = self._source.batches, range(len(self))[operator.index(row)]
        found = batches.fit(batches.experiments[row])
        if self.valid[row]:
            x = np.array([column[row] for column in self.values.values()])
            _refuse_changed(self.parameters, found, x, self.fval[row])
        return found

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def ask(self, together: Together, alone: Alone, **columns: Array) -> Answers:
        """Put a question to each row, whose minimum is known by then, as are any ``columns``."""
        known = {"x": np.array([*self.values.values()]), "fval": self.fval}
        known["errors"] = np.array([*self.errors.values()])
        answers = self._source.batches.ask(
            partial(_if_unchanged_together, together),
            partial(_if_unchanged_alone, self.parameters, alone),
            known | self._source.known | columns,
            self.valid,
        )
        failures = [note for note in self.notes if FAILED in note]
        return answers._replace(notes=(*failures, *answers.notes))

    @property
    def like(self) -> Any:
        """The objective of the first experiment, which can check a question's arguments."""
        return self._source.like

    @property
    def _source(self) -> _Source:
        source: _Source | None = vars(self).get("source")  # no field, so that it is not saved
        if source is None:
            raise TypeError("these fits were loaded without their data and model; fit them again")
        return source

    def to_dict(self) -> dict[str, Any]:
        """Return a column for each parameter and its ``_error``, and ``fval`` and ``valid``."""
        columns: dict[str, Any] = {}
        for name in self.values:
            columns |= {name: self.values[name], f"{name}_error": self.errors[name]}
        status = {"fval": self.fval, "valid": self.valid}
        return columns | {f"fit_{key}" if key in columns else key: status[key] for key in status}

    def _units(self) -> dict[str, str]:
        units = self.printed_units | self.units
        return units | {f"{name}_error": unit for name, unit in units.items()}

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        def cell(value: float, error: float) -> str:
            return measured(value, error) if error > 0 else show(value)

        cells = {
            name: [*map(cell, columns[name], columns[f"{name}_error"])] for name in self.values
        }
        *_, fval, valid = columns
        return cells | {fval: columns[fval].round(2), valid: columns[valid]}

    def _title(self) -> str:
        return f"Maximum-likelihood fits of {len(self)} experiments, of which {self._failed} failed"

    @property
    def _failed(self) -> int:
        return int(np.sum(~self.valid))


def fit_each(
    costs: Any,
    start: Mapping[str, float] | None = None,
    *,
    limits: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
    signal: str | Sequence[str] | float | None = None,
    domain: Any = None,
    search: bool | None = None,
    n_jobs: int | None = None,
    **values: Any,
) -> Fits:
    r"""Fit the same parameters to each of many experiments, such as sources, pixels or time bins.

    Row :math:`k` is :math:`\arg\min_\theta C_k(\theta)`, as `fit` gives it for that cost alone.
    `wilks`, `interval`, `upper_limit` and `lower_limit` take the result, and hold arrays.

    Parameters
    ----------
    costs : sequence of costs, or one cost
        Costs with the same parameters, each with its own data and response. Or one `CStat`, `OnOff`
        or `PGStat` whose first axis holds the experiments. Its ``x`` is cut along the same axis,
        counted from the last as numpy broadcasts.
    start, limits, fixed, signal, domain, search, **values
        As for `fit`, and the same for all rows.
    n_jobs : int, optional
        As for toys. The helpers use it too.

    Returns
    -------
    Fits
        A row that fails is marked, and ``notes`` says why. If all fail, that is raised.

    Notes
    -----
    Count costs with the same model, nuisances and number of bins are fitted together, which is far
    faster. Other costs are fitted one by one, and so is a row with a run-off or an idle parameter.

    Examples
    --------
    >>> import gammalike as gl
    >>> fits = gl.fit_each(gl.OnOff([21, 12, 4], [20, 20, 20], 0.25), {"signal": 5})
    >>> gl.wilks(fits, {"signal": 0}).significance.round(2)
    array([4.44, 2.28, 0.  ])
    >>> gl.upper_limit(fits, "signal").value.round(1)
    array([25.4, 14.7,  4.5])
    """
    experiments = experiments_of(costs)
    start, signal = with_keywords(start, signal, values)
    options: dict[str, Any] = {"start": start, "limits": limits, "fixed": fixed, "signal": signal}
    options = copy.deepcopy(options) | {"domain": domain, "search": search}
    # A mistake in the arguments or the model shows at once, and not as a failure of each row.
    like, x, *_ = read_arguments(experiments.first, **options)
    evaluated(like, x)
    batches = Batches.of(experiments, partial(fit, **options), n_jobs)
    wanted = np.ones(len(experiments), bool)
    columns, valid, notes = batches.ask(_together, partial(_alone, like.names), {}, wanted)
    fits = Fits(
        values=dict(zip(like.names, columns.pop("x"), strict=True)),
        errors=dict(zip(like.names, columns.pop("errors"), strict=True)),
        fval=columns.pop("fval"),
        valid=valid,
        units=like.units,
        printed_units=like.printed_units,
        notes=notes,
    )
    vars(fits)["source"] = _Source(batches, columns, like)
    return fits


def _together(chunk: Chunk) -> Answer:
    objective, pilot = chunk.objective, chunk.pilot
    start = np.repeat(pilot.bank.probe.start[:, None], objective.rows, axis=1)
    best, is_regular, has_rival = lowest(chunk, objective, start, pilot.search)
    roots, has_error = errors_at(objective, best)
    on_bound = objective.on_bound(best.x)
    is_known = has_error | ~objective.free[:, None]
    columns = {
        "x": best.x,
        "errors": np.where(is_known, np.linalg.norm(roots, axis=1), np.nan),
        "fval": best.value,
        "steps": best.steps,
        "is_plain": ~has_rival & _has_pilots_signs(objective),
    }
    is_flat = ~is_known & ~on_bound
    notes = {
        f"{name}: {remark}": rows
        for remark, concerns in ((ON_BOUND, on_bound), (FLAT, is_flat))
        for name, rows in zip(objective.names, concerns, strict=True)
    }
    # A shape without an error may have run off, or move the model in jumps.
    holds = is_regular & ~is_flat[objective.shapes].any(axis=0)
    is_blank = _are_blank(objective, best.steps) & (not objective.shapes)
    return Answer(columns, holds & ~is_blank, notes, {_NO_EFFECT: is_blank})


def _are_blank(objective: Objective, steps: Array) -> Mask:
    """Return the rows in which the model's free parameters do nothing, as without exposure."""
    is_own = moved(objective.free, list(objective.measurements()), False)
    return np.asarray(np.isinf(steps[is_own]).all(axis=0) & is_own.any())


def _has_pilots_signs(objective: Objective) -> Mask:
    """Return the rows in which each amplitude only adds counts if it does so in the pilot."""
    x, part = objective.probe.generic, objective.parts[0]
    found = np.ones(objective.rows, bool)

    def signal(point: Array) -> Array:
        stacked: Any = part.term.predict
        return np.asarray(stacked.signal(stacked.which, point[part.at].tolist()))

    for i in objective.free_positions:
        if (role := objective.roles[i]).amount:
            added = signal(x) - role.without(objective, i, signal, x)
            added *= np.sign(role.amount.of(x[i]))
            found &= (added.min(axis=1) >= -PROPORTIONAL * added.max(axis=1)) == role.adds_counts
    return found


def _alone(names: tuple[str, ...], fit: Fit, _: Columns) -> tuple[Columns, tuple[str, ...]]:
    if _are_blank(fit.objective, fit.point.steps):
        raise ValueError(_NO_EFFECT)
    order = [fit.parameters.index(name) for name in names]
    columns = {
        "x": fit.point.x[order],
        "errors": fit.errors[order],
        "fval": fit.fval,
        "steps": fit.point.steps[order],
        "is_plain": False,
    }
    return columns, fit.notes


def _if_unchanged_together(together: Together, chunk: Chunk) -> Answer | None:
    values = chunk.objective.values(chunk.known["x"])
    return together(chunk) if _are_same(values, chunk.known["fval"]) else None


def _if_unchanged_alone(
    names: tuple[str, ...], alone: Alone, fit: Fit, known: Columns
) -> tuple[Columns, tuple[str, ...]]:
    _refuse_changed(names, fit, known["x"], known["fval"])
    return alone(fit, known)


def _refuse_changed(names: tuple[str, ...], fit: Fit, x: Array, fval: float) -> None:
    """Raise unless a row's new fit has the old cost at the old minimum."""
    objective = fit.objective
    with objective.in_use():
        value = objective.values(x[[names.index(name) for name in fit.parameters], None])
    if not _are_same(value * objective.errordef, fval):
        raise ValueError("the model or the data have changed since fit_each; fit again")


def _are_same(costs: Any, others: Any) -> bool:
    """Compare costs, which a batch and a single fit may integrate differently."""
    return bool(np.allclose(costs, others, rtol=1e-4, atol=1e-2))
