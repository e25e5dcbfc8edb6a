"""Result types, and how they print."""

from dataclasses import dataclass, fields
from functools import singledispatch
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.inputs.dimensions import flux_unit
from gammalike.printing import (
    Header,
    Rows,
    beside,
    between,
    html_table,
    measured,
    percent,
    show,
    show_p,
    tag,
    text_table,
    with_unit,
)
from gammalike.stats.significance import CLS_BANDS, p_to_sigma

T = TypeVar("T")

SIDES = {1: "one-sided", 2: "two-sided"}

# Relative steps of a column: four digits show the first, and the second is rounding.
_SHOWN_STEP = 1e-3
_LEAST_STEP = 1e-13
_MOST_ROWS = 24  # that are all printed
_UNCORRECTED = "uncorrected (method bounded)"


@dataclass_transform(frozen_default=True, kw_only_default=True)
def result(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that keeps the printing of `Result`."""
    return dataclass(frozen=True, kw_only=True, repr=False, eq=False)(cls)


class OnDemand:
    """A field that may be given as a function, which is called when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Any, owner: type | None = None) -> Any:
        if result is None:
            return None  # the field's default
        stored = vars(result)
        if callable(stored.get(self._name)):
            stored[self._name] = stored[self._name]()
        return stored.get(self._name)

    def __set__(self, result: Any, value: Any) -> None:
        vars(result)[self._name] = value


@result
class Result:
    """Base of all results, which print as a title, a table and notes.

    Attributes
    ----------
    notes : tuple of str
        Anything that the reader of the numbers should know.
    """

    notes: tuple[str, ...] = ()

    def _title(self) -> str:
        return type(self).__name__

    def _rows(self) -> Rows:
        return [(f.name, getattr(self, f.name)) for f in fields(self) if f.name != "notes"]

    def __repr__(self) -> str:
        notes = [f"  Note: {note}" for note in self.notes]
        return "\n".join([self._title(), *text_table(self._rows()), *notes])

    def _html(self) -> str:
        return html_table(self._rows())

    def _repr_html_(self) -> str:
        notes = "".join(tag("p", f"Note: {note}") for note in self.notes)
        # The classes stop MathJax from reading users' dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{tag("strong", self._title())}'
            f"{self._html()}{notes}</div>"
        )


@result
class Table(Result):
    """Base of results with one row per bin, band or trial value."""

    def to_dict(self) -> dict[str, Any]:
        """Return the columns as plain arrays."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """Return the columns as a pandas DataFrame."""
        return checks.optional("pandas").DataFrame(self.to_dict())

    def to_astropy(self) -> Any:
        """Return the columns as an astropy Table, with their units where those are known.

        Its ``meta`` has the single values, such as ``cl`` and ``method``. The ``comments`` there
        are the title, which states level and method in words, and the notes.
        """
        columns = self.to_dict()
        units = {name: unit for name, unit in self._units().items() if unit and name in columns}
        meta = {name: value for name, value in self._scalars().items() if _fits_a_header(value)}
        meta["comments"] = [self._title(), *self.notes]
        return checks.optional("astropy.table", "fits").Table(columns, units=units, meta=meta)

    def _units(self) -> dict[str, str]:
        """Return the unit of each column that has one. Names of no column are passed over."""
        return {}

    def _scalars(self) -> dict[str, Any]:
        """Return what may go into a table's ``meta``."""
        names = (f.name for f in fields(self) if not f.name.startswith("_"))
        return {name: getattr(self, name) for name in names if not name.endswith("_unit")}

    def _rows(self) -> Rows:
        columns = self.to_dict()
        size = len(next(iter(columns.values())))
        kept = np.arange(size) if size <= _MOST_ROWS else np.r_[:5, size - 5 : size]
        shown = self._shown({name: np.asanyarray(own)[kept] for name, own in columns.items()})
        rows: list[Any] = list(zip(*map(_told_apart, shown.values()), strict=True))
        if size > _MOST_ROWS:
            rows.insert(5, ["..."])
        units = Header(self._units().get(name, "") for name in shown)
        return [Header(shown), *([units] if any(units) else []), *rows]

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Return the columns to print, from those of `to_dict` in the rows that are printed."""
        return columns


def flux_cells(columns: dict[str, Any]) -> list[str]:
    """Return each flux with its errors, or the limit that stands for it."""

    def cell(flux: float, lower: float, upper: float, limit: float, is_limit: bool) -> str:
        if is_limit:
            return f"< {limit:.3g}"
        return "no data" if np.isnan(flux) else measured(flux, lower, upper)

    names = "flux", "flux_errn", "flux_errp", "flux_limit", "is_limit"
    return list(map(cell, *(columns[name] for name in names)))


def _fits_a_header(value: Any) -> bool:
    """Whether a value is a text or a finite number. The notes say what a flag means."""
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return bool(np.isfinite(value))
    return isinstance(value, str)


def _told_apart(column: Any) -> Any:
    """Return a column, such as dates, with the digits that show its steps."""
    values = np.asarray(column)
    if values.dtype.kind != "f" or values.ndim != 1 or values.size < 2:
        return column
    size = np.abs(values).max()
    step = np.diff(np.unique(values)).min(initial=np.inf) if np.isfinite(size) else 0
    if not _LEAST_STEP * size < step < _SHOWN_STEP * size:
        return column
    digits = int(np.log10(size / step)) + 3
    return [f"{value:.{digits}g}" for value in values]


def spectral_units(energy_unit: str, is_flux: bool = True) -> dict[str, str]:
    """Return the units of the columns that tables of differential fluxes may have."""
    fluxes = "flux", "flux_errn", "flux_errp", "flux_limit", "profile_limit"
    bands = "error", "lower", "upper"
    energies = dict.fromkeys(("e_min", "e_max", "energy"), energy_unit)
    return energies | dict.fromkeys(fluxes + bands, flux_unit(energy_unit) if is_flux else "")


@singledispatch
def write_table(table: Table, path: Any) -> None:
    """Write a table in a standard format. `gammalike.io` registers how, for each kind."""
    raise TypeError(f"{type(table).__name__} has no standard format")


@result
class Columnar(Table):
    """A table whose columns are its array fields."""

    def to_dict(self) -> dict[str, Any]:
        """Return the columns as plain arrays."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {key: value for key, value in values.items() if isinstance(value, np.ndarray)}


@result
class Test(Result):
    """Base of the results of a hypothesis test.

    Attributes
    ----------
    log_p : float
        Natural logarithm of the p-value.
    significance : float
        The p-value in sigmas.
    sides : int
        1 if the p-value is one normal tail beyond ``significance``, and 2 if it is both.
    """

    log_p: float
    significance: float
    sides: int

    @property
    def p_value(self) -> float:
        """The p-value. It rounds to 0 beyond 38 sigma, where ``log_p`` still holds."""
        return float(np.exp(self.log_p))

    def _rows(self) -> Rows:
        return verdict(self.log_p, self.significance, self.sides)


def two_sided(log_p: float) -> dict[str, Any]:
    """Return the fields of a two-sided `Test`."""
    return {"log_p": log_p, "significance": p_to_sigma(log_p, 2, log=True), "sides": 2}


def verdict(log_p: float, significance: float, sides: int) -> Rows:
    """Return the rows in which every test states its outcome."""
    side = SIDES[sides]
    return [("p-value", show_p(log_p)), ("significance", f"{significance:z.2f} sigma ({side})")]


@result
class Interval(Result):
    """A two-sided confidence interval.

    Attributes
    ----------
    name : str
        The parameter.
    lower, upper : float or array
        The ends. One that does not exist is infinite, and ``notes`` gives the reason.
    best : float or array
        The best allowed value.
    cl : float
        The two-sided level.
    method : str
        The construction.
    floored : bool or array
        Whether the upper end was raised to the floor on the signal counts.
    has_other_pieces : bool or array
        Whether values around another minimum are allowed too. ``notes`` then says where.
    profile : (lower, upper) or None
        For the method "corrected", the plain ends that "bounded" gives.
    unit : str
        The unit of the ends, if it is known.
    """

    name: str
    lower: Numbers
    upper: Numbers
    best: Numbers
    cl: float
    method: str
    floored: Any = False
    has_other_pieces: Any = False
    profile: Any = OnDemand()
    unit: str = ""

    def _title(self) -> str:
        return f"{percent(self.cl)} interval for {self.name} (two-sided, method {self.method})"

    def _rows(self) -> Rows:
        if np.ndim(self.lower):
            ends = {"lower": self.lower, "best": self.best, "upper": self.upper}
            return [(label, with_unit(show(own), self.unit)) for label, own in ends.items()]
        errors = self.best - self.lower, self.upper - self.best
        rows = [("range", between(self.lower, self.upper, self.unit))]
        if min(errors) >= 0:  # a Feldman-Cousins interval need not hold the best value
            rows.insert(0, ("value", measured(self.best, *errors, unit=self.unit)))
        if self.method == "corrected" and self.profile is not None:
            rows.append((_UNCORRECTED, between(self.profile[0], self.profile[1], self.unit)))
        return rows


@result
class Limit(Result):
    """A one-sided confidence limit. ``float(limit)`` and ``f"{limit:.2g}"`` take its ``value``.

    Attributes
    ----------
    name : str
        The parameter.
    value : float or array
        The limit. One that does not exist is infinite, and ``notes`` gives the reason.
    side : {"upper", "lower"}
        Which values are excluded.
    cl : float
        The one-sided level.
    method : str
        The construction.
    floored : bool or array
        Whether the limit was raised to the floor on the signal counts.
    expected : array or None
        For CLs, the limits expected without a signal at -2, -1, 0, 1 and 2 sigma, along the
        first axis. All but the median are NaN for a `Normal` efficiency wider than 25 %.
    profile : float, array or None
        For the method "corrected", the plain limit that "bounded" gives, which papers quote.
    unit : str
        The unit of the limit, if it is known.
    best : float or None
        The best value, for a limit on one parameter of one experiment.
    """

    name: str
    value: Numbers
    side: str
    cl: float
    method: str
    floored: Any = False
    expected: Any = None
    profile: Any = OnDemand()
    unit: str = ""
    best: Any = None

    def _title(self) -> str:
        if self.method == "feldman-cousins":
            what = f"{percent(self.cl)} unified interval for {self.name}"
            return f"{self.side.capitalize()} end of the {what} (method {self.method})"
        what = f"{self.side} limit on {self.name}"
        return f"{percent(self.cl)} {what} (one-sided, method {self.method})"

    def _rows(self) -> Rows:
        rows = [(self.name, self.value)]
        if self.expected is not None:
            bands = zip(CLS_BANDS, self.expected, strict=True)
            rows += [(f"expected, {n:+d} sigma", value) for n, value in bands]
        if self.method == "corrected" and self.profile is not None:
            rows.append((_UNCORRECTED, self.profile))
        sign = "<" if self.side == "upper" else ">"
        return [
            (label, with_unit(f"{sign} {beside(value, self.best)}", self.unit))
            for label, value in rows
        ]

    def __float__(self) -> float:
        if np.ndim(self.value):
            raise TypeError("this holds a limit for each of several experiments; use its value")
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else str(self)


@result
class Coverage(Table):
    """How often a method's interval or limit holds the true value.

    Attributes
    ----------
    name : str
        The parameter.
    truths, coverage, error : array
        Its true values, the share of experiments that cover each, and the binomial error of that
        share, which is 0 for a sum over outcomes.
    failed : array
        The number of toys without a result at each true value. They count as not covering.
    cl, kind, method
        The level, "interval", "upper" or "lower", and the construction.
    """

    name: str
    truths: Any
    coverage: Any
    error: Any
    failed: Any
    cl: float
    kind: str
    method: str

    def to_dict(self) -> dict[str, Any]:
        """Return the columns ``truths``, ``coverage``, ``error`` and ``failed``."""
        return {key: getattr(self, key) for key in ("truths", "coverage", "error", "failed")}

    def _title(self) -> str:
        return f"Coverage of the {statement_name(self.cl, self.kind, self.name, self.method)}"

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        pairs = zip(columns["coverage"], columns["error"], strict=True)
        cells = [measured(share, error) if error else show(share) for share, error in pairs]
        return {
            f"true {self.name}": columns["truths"],
            "coverage": cells,
            "failed": columns["failed"],
        }


def statement_name(cl: float, kind: str, name: str, method: str) -> str:
    """Put an interval or a limit into words."""
    what = "interval for" if kind == "interval" else f"{kind} limit on"
    return f"{percent(cl)} {what} {name} (method {method})"


KINDS = {"interval": 2, "upper": 1, "lower": 1}
"""The kinds of statement whose coverage can be checked, and their number of sides."""


def ends_of(statement: Any, kind: str) -> tuple[Any, Any]:
    """Return the range that a statement allows, given as a result or as plain numbers."""
    if isinstance(statement, Interval):
        return statement.lower, statement.upper
    if isinstance(statement, Limit):
        statement, kind = statement.value, statement.side
    if statement is None or (kind == "interval" and not hasattr(statement, "__len__")):
        wanted = "a pair (lower, upper)" if kind == "interval" else "a number"
        raise TypeError(
            f"the {kind} statement must be an Interval, a Limit or {wanted}, not {statement!r}"
        )
    if kind == "interval":
        return statement[0], statement[1]
    return (-np.inf, statement) if kind == "upper" else (statement, np.inf)


def open_note(end: str, rise: float) -> str:
    """Return the note for an end that does not exist."""
    return (
        f"there is no {end} end: the profiled cost never rises by {rise:.4g} "
        "(for a signal, that means an efficiency compatible with 0)"
    )


def bands_notes(expected: Any) -> tuple[str, ...]:
    """Return a note if some expected limits were left out."""
    if expected is None or not np.any(np.isnan(expected)):
        return ()
    return ("the efficiency is too uncertain for asymptotic bands; use gl.toys.expected_limits",)


def bound_note(end: str, name: str) -> str:
    """Return the note for an end that is a bound."""
    return f"the {end} end is the bound of {name}"


def floor_note(counts: float) -> str:
    """Return the note for an upper end that was raised to the floor."""
    return f"raised to the floor of {counts:.4g} signal counts, by convention the lowest limit"
