"""A fit without its cost, as a file can hold it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np
from iminuit.util import Matrix

from gammalike.fitting.minima import Point
from gammalike.fitting.result import Fit
from gammalike.fitting.values import Values
from gammalike.numerics.arrays import Array


def numbers_of(fit: Fit) -> dict[str, Any]:
    """Return the arguments of the `LoadedFit` that stands for a fit."""
    objective = fit.objective
    return {
        "values": fit.values,
        "errors": fit.errors,
        "covariance": np.array(fit.covariance),
        "root": fit.root,
        "scales": fit.scales,
        "free": objective.free,
        "lower": objective.lower,
        "upper": objective.upper,
        "energy_unit": objective.energy_unit,
        "fval": fit.fval,
        "ndof": fit.ndof,
        "at_limit": fit.at_limit,
        "signals": fit.signals,
        "units": getattr(fit, "units", {}),
        "printed_units": fit.printed_units,
        "notes": fit.notes,
        "search": fit.search,
    }


class _NoCost:
    """Stands in for the objective: it knows the parameters, and refuses everything else."""

    is_flux = None

    def __init__(self, best: Point, **known: Any) -> None:
        vars(self).update(known)
        self._best = best

    def __call__(self, x: Array) -> float:
        return self._best.value if x is self._best.x else self._refuse()

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copy and pickle ask for their hooks
            raise AttributeError(name)
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise TypeError(
            "this fit was loaded from a file, which holds neither the data nor the model; "
            "propagate works on it, but for this call fit the cost again, from fit.values.to_dict()"
        )


class LoadedFit(Fit):
    """The numbers of a `Fit`. Whatever needs its cost raises a TypeError."""

    # In a Fit these follow from the cost. Here they are stored.
    fval: float = np.nan
    ndof: float = np.nan
    at_limit: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    units: dict[str, str] = {}  # noqa: RUF012

    def __init__(
        self,
        *,
        values: Values,
        errors: Values,
        covariance: Array,
        root: Array,
        scales: Values,
        free: Array,
        lower: Array,
        upper: Array,
        energy_unit: str,
        fval: float,
        ndof: float,
        at_limit: tuple[str, ...],
        signals: tuple[str, ...],
        units: dict[str, str],
        notes: tuple[str, ...] = (),
        search: bool = True,
        printed_units: dict[str, str] | None = None,
    ) -> None:
        size = len(values.names)
        lengths = {len(part) for part in (errors, root, scales, free, lower, upper)}
        if lengths != {size} or covariance.shape != (size, size):
            raise ValueError("the fit's arrays differ in size")
        matrix = Matrix(values.names)
        matrix[:] = covariance
        matrix.flags.writeable = False
        best = Point(np.array(values), fval, np.array(scales))
        limits = {"free": free, "lower": lower, "upper": upper}
        absent = _NoCost(best, names=values.names, energy_unit=energy_unit, **limits)
        vars(self).update(
            values=values,
            errors=errors,
            covariance=matrix,
            root=root,
            scales=scales,
            fval=fval,
            ndof=ndof,
            at_limit=at_limit,
            signals=signals,
            units=units,
            printed_units=printed_units or units,
            notes=notes,
            point=best,
            generic=best,
            search=search,
            objective=absent,
            bank=absent,
        )

    def _figure(self) -> str:
        return ""
