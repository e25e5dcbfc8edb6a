"""The library's answers to one problem, in the values of its plain form."""

import time
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import gammalike as gl

CALLS = ("fit", "wilks", "interval", "upper_limit", "contour")
RIGHT = "right"
REFUSED = "refused"
WRONG = "wrong"

CONTOUR_SIZE = 24


class Timeout(BaseException):
    """Raised by a guard. It is no Exception, so that the library cannot catch it by accident."""


@dataclass(frozen=True)
class Attempt:
    """The result of a call, or the outcome and the reason if there is none to judge."""

    seconds: float
    result: object = None
    outcome: str | None = None
    reason: str = ""


class Minimum(NamedTuple):
    fit: gl.Fit
    fval: float
    values: dict


class Region(NamedTuple):
    """The two ends of an interval, or the points of a contour."""

    edge: np.ndarray
    has_other_pieces: bool


def minimum(problem):
    fit = problem.fit()
    values = {name: float(fit.values[name]) for name in fit.parameters}
    return Minimum(fit, fit.fval - problem.cost_offset, problem.rewriting.plain_point(values))


def wilks(problem, fit):
    return gl.wilks(fit, problem.rewriting.written_each(problem.null)).ts


def interval(problem, fit):
    found = gl.interval(fit, problem.interval_of, method="bounded")  # which has no floor
    ends = problem.rewriting.plain(problem.interval_of, np.array([found.lower, found.upper]))
    return Region(ends, found.has_other_pieces)


def upper_limit(problem, fit):
    found = gl.upper_limit(fit, problem.limit_of, method="bounded")
    return problem.rewriting.plain(problem.limit_of, found.value)


def contour(problem, fit):
    found = gl.contour(fit, *problem.contour_of, size=CONTOUR_SIZE)
    columns = map(problem.rewriting.plain, problem.contour_of, np.transpose(found.points))
    return Region(np.column_stack(list(columns)), found.has_other_pieces)


def attempt_all(problem, guard):
    """An attempt at each call that the problem has. Each runs within `guard()`."""
    attempts = {"fit": attempt(guard, minimum, problem)}
    found = attempts["fit"].result
    for call in (wilks, interval, upper_limit, *([contour] if problem.contour_of else [])):
        if found is None:
            attempts[call.__name__] = Attempt(0, outcome=REFUSED, reason="there is no fit")
        else:
            attempts[call.__name__] = attempt(guard, call, problem, found.fit)
    return attempts


def attempt(guard, call, *arguments):
    """Run a call. Its time is processor time, which a busy machine does not inflate."""
    result = None
    outcome = None
    reason = ""
    began = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with guard():
                result = call(*arguments)
        except (Exception, Timeout) as error:
            outcome = REFUSED if is_refusal(error) else WRONG
            reason = one_line(error)
    if caught:
        outcome = WRONG
        reason = one_line(caught[0].message)
    return Attempt(time.process_time() - began, result, outcome, reason)


def is_refusal(error):
    # A LinAlgError is a ValueError, but never a deliberate one.
    is_accident = isinstance(error, np.linalg.LinAlgError)
    return isinstance(error, ValueError | gl.FitError) and not is_accident


def one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
