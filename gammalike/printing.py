"""Numbers as a paper writes them, and tables as text and as HTML."""

import html
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Rows: TypeAlias = Sequence[Sequence[Any]]

_PLAIN = range(-3, 7)  # the powers of ten that are written without an exponent
_TWO_DIGITS_BELOW = 3.55  # an error's leading digits, as the Particle Data Group rounds
_MOST_DECIMALS = 16
_SHORT = 60  # characters; longer texts are sentences
_MOST_ELEMENTS = 12  # of an array that is printed whole


class Header(tuple[str, ...]):
    """A row that names the columns below it."""


def show(value: Any) -> str:
    """Format a number that has no error, or an array, briefly."""
    if isinstance(value, np.ndarray) and value.ndim:
        if value.ndim == 1 and value.size <= _MOST_ELEMENTS:
            return f"[{', '.join(map(show, value))}]"
        first = ", ".join(map(show, value.ravel()[:3]))
        return f"[{first}, ...] of shape {value.shape}"
    if not isinstance(value, float | np.floating):
        return str(value)
    if 100 <= abs(float(value)) < 10**_PLAIN.stop:  # a date keeps its day
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return f"{value:.4g}"


def measured(value: Any, error: Any, upper: Any = None, *, unit: str = "") -> str:
    """Format a value with its error, or with its lower and ``upper`` one, rounded to them.

    >>> measured(7.282e-12, 5e-13, 5.2e-13, unit="1 / (cm2 s TeV)")
    '(7.3 +0.5 -0.5)e-12 / (cm2 s TeV)'
    >>> measured(60000.12341, 0.0012)
    '60000.1234 +- 0.0012'
    """
    errors = [error] if upper is None else [upper, error]
    if not (np.isfinite([value, *errors]).all() and max(errors) > 0):
        return with_unit(_joined(show(value), [show(own) for own in errors]), unit)
    exponent = _exponent(max(abs(value), *errors))
    exponent = 0 if exponent in _PLAIN else exponent
    decimals = _decimals(min(own for own in errors if own > 0)) + exponent
    decimals = min(decimals, _MOST_DECIMALS)
    rounded = (round(float(number) / 10.0**exponent, decimals) for number in (value, *errors))
    best, *spread = (f"{number:z.{max(decimals, 0)}f}" for number in rounded)
    text = _joined(best, spread)
    if exponent:
        return with_unit(f"({text})e{exponent}", unit)
    return with_unit(f"({text})" if unit else text, unit)


def beside(value: Any, other: Any) -> str:
    """Format a number with the digits that tell it from another, as a limit from the best fit."""
    if other is None or np.ndim(value) or not 0 < abs(value - other) < abs(value) / 10:
        return show(value)
    digits = _exponent(abs(value)) - _exponent(abs(value - other)) + 3
    return f"{value:.{digits}g}"


def between(lower: Any, upper: Any, unit: str = "") -> str:
    """Format a range, with the digits that tell its ends apart."""
    return with_unit(f"{beside(lower, upper)} to {beside(upper, lower)}", unit)


def as_given(value: float) -> str:
    """Format a number that the user chose, such as a bound, without losing its digits."""
    return f"{value:.12g}"


def with_unit(text: str, unit: str) -> str:
    """Append a unit, in which "1 / s" becomes "/ s"."""
    if unit[:1].isdigit() and not unit.startswith("1 /"):
        return f"{text} x {unit}"
    return f"{text} {unit.removeprefix('1 ')}".rstrip()


def _joined(value: str, errors: list[str]) -> str:
    return f"{value} +- {errors[0]}" if len(errors) == 1 else f"{value} +{errors[0]} -{errors[1]}"


def _exponent(number: float) -> int:
    return math.floor(math.log10(number))


def _decimals(error: float) -> int:
    """Return the decimal place to which an error is rounded."""
    mantissa, exponent = f"{error:.2e}".split("e")
    return (float(mantissa) < _TWO_DIGITS_BELOW) - int(exponent)


def percent(cl: float) -> str:
    """Format a confidence level, with enough digits that it never reads 100 %."""
    digits = max(4, 2 - int(np.log10(max(1 - cl, 1e-15))))
    return f"{100 * cl:.{digits}g} %"


def show_p(log_p: float) -> str:
    """Format a p-value from its logarithm, also where it would underflow."""
    if log_p > -700 or np.isinf(log_p):
        return f"{np.exp(log_p):.3g}"
    exponent, fraction = divmod(log_p / np.log(10), 1)
    return f"{10**fraction:.2f}e{exponent:.0f}"


def text_table(rows: Rows) -> list[str]:
    """Return the lines of a table whose columns are aligned."""
    cells = [[show(cell) for cell in row] for row in rows]
    count = max(map(len, cells), default=0)
    widths = [max(len(row[i]) for row in cells if i < len(row)) for i in range(count)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def tag(name: str, content: Any, style: str = "") -> str:
    """Return an HTML element, in which a user's text stays text."""
    text = html.escape(show(content)).replace(" +- ", " &plusmn; ")
    if len(text) < _SHORT:  # a number must not break at its minus sign
        style += "white-space: nowrap;"
    return f'<{name} style="text-align: left;{style}">{text}</{name}>'


def html_table(rows: Rows) -> str:
    """Return a table. Without a `Header`, the first cell of each row is its heading."""
    has_header = any(isinstance(row, Header) for row in rows)

    def cells(row: Sequence[Any]) -> str:
        headings = len(row) if isinstance(row, Header) else 0 if has_header else 1
        return "".join(tag("th" if i < headings else "td", cell) for i, cell in enumerate(row))

    return f"<table>{''.join(f'<tr>{cells(row)}</tr>' for row in rows)}</table>"
