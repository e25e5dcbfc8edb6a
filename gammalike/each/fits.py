"""The same fit of many experiments."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from gammalike.each.batch import Alone, Answer, Answers, Batches, Chunk, Columns, Together
from gammalike.each.experiments import experiments_of
from gammalike.each.minima import lowest
from gammalike.fitting.fit import fit, read_arguments
from gammalike.fitting.result import Fit
from gammalike.fitting.start import evaluated
from gammalike.fitting.summary import FLAT, ON_BOUND, errors_at
from gammalike.numerics.arrays import Array, Mask
from gammalike.results import Table, result


@result
class Fits(Table):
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

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameter names, in order."""
        return tuple(self.values)

    def __len__(self) -> int:
        return len(self.fval)

    def __getitem__(self, row: int) -> Fit:
        batches = self._batches
        return batches.fit(batches.experiments[range(len(self))[operator.index(row)]])

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def ask(self, together: Together, alone: Alone, **columns: Array) -> Answers:
        """Put a question to each row, whose minimum is known by then, as are any ``columns``.

        :meta private:
        """
        known = {"x": np.array([*self.values.values()]), "fval": self.fval}
        known["errors"] = np.array([*self.errors.values()])
        return self._batches.ask(together, alone, known | vars(self)["_known"] | columns)

    @property
    def like(self) -> Any:
        """The objective of the first experiment, which can check a question's arguments.

        :meta private:
        """
        return self._batches and vars(self)["_like"]

    @property
    def _batches(self) -> Batches:
        batches: Batches | None = vars(self).get("_source")
        if batches is None:
            raise TypeError("these fits were loaded without their data and model; fit them again")
        return batches

    def to_dict(self) -> dict[str, Any]:
        """Return a column for each parameter and its ``_error``, and ``fval`` and ``valid``."""
        columns: dict[str, Any] = {}
        for name in self.values:
            columns |= {name: self.values[name], f"{name}_error": self.errors[name]}
        return columns | {"fval": self.fval, "valid": self.valid}

    def _units(self) -> dict[str, str]:
        return self.units | {f"{name}_error": unit for name, unit in self.units.items()}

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
    signal: str | Sequence[str] | None = None,
    domain: Any = None,
    search: bool | None = None,
    n_jobs: int | None = None,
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
    start, limits, fixed, signal, domain, search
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
    array([25.4, 14.7,  4.6])
    """
    experiments = experiments_of(costs)
    options: dict[str, Any] = {"start": start, "limits": limits, "fixed": fixed}
    options |= {"signal": signal, "domain": domain, "search": search}
    # A mistake in the arguments or the model shows at once, and not as a failure of each row.
    like, x, *_ = read_arguments(experiments.first, **options)
    evaluated(like, x)
    batches = Batches.of(experiments, partial(fit, **options), n_jobs)
    columns, valid, notes = batches.ask(_together, partial(_alone, like.names), {})
    fits = Fits(
        values=dict(zip(like.names, columns.pop("x"), strict=True)),
        errors=dict(zip(like.names, columns.pop("errors"), strict=True)),
        fval=columns.pop("fval"),
        valid=valid,
        units=like.units,
        notes=notes,
    )
    vars(fits).update(_source=batches, _known=columns, _like=like)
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
        "is_lone": ~has_rival,
    }
    is_flat = ~is_known & ~on_bound
    notes = {
        f"{name}: {remark}": rows
        for remark, concerns in ((ON_BOUND, on_bound), (FLAT, is_flat))
        for name, rows in zip(objective.names, concerns, strict=True)
    }
    # A shape without an error may have run off, or move the model in jumps.
    return Answer(columns, is_regular & ~is_flat[objective.shapes].any(axis=0), notes)


def _alone(names: tuple[str, ...], fit: Fit, _: Columns) -> tuple[Columns, tuple[str, ...]]:
    order = [fit.parameters.index(name) for name in names]
    columns = {
        "x": fit.point.x[order],
        "errors": fit.errors[order],
        "fval": fit.fval,
        "steps": fit.point.steps[order],
        "is_lone": False,
    }
    return columns, fit.notes
