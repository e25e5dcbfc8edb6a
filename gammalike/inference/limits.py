"""Confidence intervals and one-sided limits from the profile likelihood."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gammalike.each.fits import Fits
from gammalike.fitting.fit import as_fit
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.profile import from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference import rows
from gammalike.inference.monotonic import Monotonic, along, range_between
from gammalike.inference.one_bin import end_of
from gammalike.inference.quantities import Question, label_of, printed_unit
from gammalike.limits import method_called
from gammalike.limits.method import End, Method
from gammalike.printing import show
from gammalike.results import Interval, Limit, bands_notes, bound_note, floor_note, open_note
from gammalike.stats.significance import Level, level

Name = str | Callable[..., Any]


def interval(
    fit: Any,
    name: Name,
    cl: float | None = None,
    method: str = "profile",
    *,
    sigma: float | None = None,
) -> Interval:
    r"""Two-sided interval from the profile likelihood, as from MINOS.

    The ends are where :math:`-2 \ln L` has risen by `delta_ts` ``(cl)``, which is 1 by default.

    Parameters
    ----------
    fit : Fit, Minuit or Fits
        The fit, which is left untouched. `Fits` give arrays, with NaN where a row is refused.
    name : str or callable
        The parameter, or a function of the parameters as for `propagate`.
    cl, sigma : float, optional
        The two-sided level, 68.27 % by default.
    method : str
        As for `upper_limit`, except "cls". With "corrected", each end holds its half of the tail.

    Returns
    -------
    Interval
        The values around the best fit. If others are allowed too, it says so.

    See Also
    --------
    upper_limit, contour, profile, gammalike.toys.interval

    Examples
    --------
    >>> import gammalike as gl
    >>> ends = gl.interval(gl.fit(gl.CStat(25, background=10), {"signal": 9}), "signal")
    >>> round(ends.lower, 2), round(ends.upper, 2)
    (10.33, 20.34)
    >>> fit = gl.fit(gl.CStat(25), {"signal": 9})
    >>> round(gl.interval(fit, lambda signal: signal**0.5).upper, 2)
    5.51
    """
    chosen, rule = level(cl, sigma, 2), method_called(method)
    rule.check_side(-1)
    if isinstance(fit, Fits):
        return _intervals(fit, name, chosen, rule)
    return _one_interval(fit, name, chosen, rule)


def _one_interval(fit: Any, name: Name, chosen: Level, rule: Method) -> Interval:
    question = Question.of(as_fit(fit), name, rule)
    found = from_lowest(question.fit, partial(_interval, question, rule, chosen))
    return replace(found, unit=printed_unit(question.fit.objective, name))


def upper_limit(
    fit: Any,
    name: Name,
    cl: float | None = None,
    method: str = "corrected",
    *,
    sigma: float | None = None,
) -> Limit:
    r"""One-sided upper limit, which covers at its level also with few counts.

    It lies where :math:`-2 \ln L` has risen by 2.7055 for 95 %, after 2/3 of a count has been added
    to the data that count the signal. The plain value, without that and without a floor, is printed
    beside it.

    A parameter that scales a signal is bounded at 0, whether or not you set that limit, unless the
    method is "unbounded". The limit lies beyond all allowed values, also around other minima.

    Parameters
    ----------
    fit : Fit, Minuit or Fits
        The fit, which is left untouched. `Fits` give arrays, with NaN where a row is refused.
    name : str or callable
        The parameter, or a function of the parameters as for `propagate`.
    cl, sigma : float, optional
        The one-sided level, 95 % by default.
    method : str
        "bounded" counts the rise from the best allowed value, and "unbounded" from the best fit
        without a lower bound, so that it can be negative. "profile" is "bounded", but never below
        :math:`-\ln(1 - \mathrm{cl})` signal counts. "corrected" is "profile" with the added count,
        and is titled "profile" where nothing is counted. "cls" is asymptotic CLs, with its bands.
        "rolke" is "unbounded", extrapolated from 1 and 2 counts if there are none, and with counts
        added until it is positive. "feldman-cousins" is the upper end of the unified interval at
        ``cl``, for a known background. These two need a single bin. "bayes" has a flat prior on
        the signal, and needs a single bin or a single free parameter.

    Returns
    -------
    Limit

    Raises
    ------
    ValueError
        If the parameter's own upper bound, or the edge of the model, comes first. Also if zero is
        allowed and leaves an unlimited parameter without effect: a non-detection needs an
        assumed index.

    See Also
    --------
    interval, Counting, gammalike.toys.expected_limits, gammalike.toys.coverage

    References
    ----------
    Rolke, Lopez and Conrad 2005, arXiv:physics/0403059.

    Cowan, Cranmer, Gross and Vitells 2011, arXiv:1007.1727.

    Examples
    --------
    >>> import gammalike as gl
    >>> print(gl.upper_limit(gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5}), "signal"))
    95 % upper limit on signal (one-sided, method corrected)
      signal                        < 14.66
      uncorrected (method bounded)  < 13.84
    """
    return _limit(fit, name, level(cl, sigma, 1), method_called(method), 1)


def lower_limit(
    fit: Any,
    name: Name,
    cl: float | None = None,
    method: str = "corrected",
    *,
    sigma: float | None = None,
) -> Limit:
    r"""One-sided lower limit, which covers at its level also with few counts.

    It lies where :math:`-2 \ln L` has risen by 2.7055 for 95 %, after 1/3 of a count has been taken
    from the data that count the signal, and as much added to any OFF counts.

    Parameters
    ----------
    fit, name, cl, sigma, method
        As for `upper_limit`. A lifetime's lower limit is the upper one on its signal, with the
        floor, and only such a one can be "cls".

    Returns
    -------
    Limit
        With the value 0, and a note, if a bound at 0 is not excluded.

    Examples
    --------
    >>> import gammalike as gl
    >>> round(gl.lower_limit(gl.fit(gl.CStat(25), {"signal": 9}), "signal").value, 2)
    17.37
    """
    return _limit(fit, name, level(cl, sigma, 1), method_called(method), -1)


def _limit(fit: Any, name: Name, chosen: Level, method: Method, side: int) -> Limit:
    if isinstance(fit, Fits):
        return _limits(fit, name, chosen, method, side)
    question = Question.of(as_fit(fit), name, method, is_upper_limit=side > 0)
    found = from_lowest(question.fit, partial(_one_end, question, method, chosen, side))
    best = question.fit.values[name] if isinstance(name, str) else None
    return replace(found, unit=printed_unit(question.fit.objective, name), best=best)


def _intervals(fits: Fits, name: Name, chosen: Level, method: Method) -> Interval:
    def alone(fit: Fit) -> rows.Noted:
        found = _one_interval(fit, name, chosen, method)
        ends = found.lower, found.upper
        columns = {"best": found.best, "ends": ends, "plain": found.profile or ends}
        flags = {"floored": found.floored, "has_other_pieces": found.has_other_pieces}
        return columns | flags, found.notes

    columns, valid, notes = rows.ends(fits, name, method, chosen, (-1, 1), alone)
    return Interval(
        name=label_of(name),
        unit=printed_unit(fits.like, name),
        lower=columns["ends"][0],
        upper=columns["ends"][1],
        best=columns["best"],
        cl=chosen.cl,
        method=_name_for(fits, name, method, -1),
        floored=columns["floored"] == 1,
        has_other_pieces=valid & (columns.get("has_other_pieces") == 1),
        profile=tuple(columns["plain"]) if method.changes_counts else None,
        notes=notes,
    )


def _limits(fits: Fits, name: Name, chosen: Level, method: Method, side: int) -> Limit:
    def alone(fit: Fit) -> rows.Noted:
        found = _limit(fit, name, chosen, method, side)
        plain = found.value if found.profile is None else found.profile
        columns = {"ends": [found.value], "plain": [plain], "floored": found.floored}
        bands = {} if found.expected is None else {"expected": found.expected}
        return columns | bands, found.notes

    columns, _, notes = rows.ends(fits, name, method, chosen, (side,), alone)
    return Limit(
        name=label_of(name),
        unit=printed_unit(fits.like, name),
        value=columns["ends"][0],
        side="upper" if side > 0 else "lower",
        cl=chosen.cl,
        method=_name_for(fits, name, method, side),
        floored=columns["floored"] == 1,
        expected=columns.get("expected"),
        profile=columns["plain"][0] if method.changes_counts else None,
        notes=notes,
    )


def _name_for(fits: Fits, name: Name, method: Method, side: int) -> str:
    """Return the method's name for the first row that has a fit."""
    if not method.changes_counts:
        return method.name
    try:
        question = Question.of(fits[int(fits.valid.argmax())], name, method, side > 0)
    except ValueError:  # a refusal of that row alone
        return method.name
    return from_lowest(question.fit, lambda fit: method.name_for(question.quantity.likelihood(fit)))


def _interval(question: Question, method: Method, chosen: Level, fit: Fit) -> Interval:
    statement, function = _statement(question, method, chosen, fit)
    found = statement.interval()
    if function is None:
        return found
    lower, upper = sorted(map(function, (found.lower, found.upper)))
    plain = found.profile and tuple(sorted(map(function, found.profile)))
    name, best = question.quantity.name, function(found.best)
    return replace(found, name=name, lower=lower, upper=upper, best=best, profile=plain)


def _one_end(question: Question, method: Method, chosen: Level, side: int, fit: Fit) -> Limit:
    statement, function = _statement(question, method, chosen, fit)
    if function is None:
        return statement.limit(side)
    found = statement.limit(side * function.direction)
    return replace(
        found,
        name=question.quantity.name,
        side="upper" if side > 0 else "lower",
        value=function(found.value),
        profile=None if found.profile is None else function(found.profile),
        expected=None if found.expected is None else np.array([*map(function, found.expected)]),
    )


def _statement(
    question: Question, method: Method, chosen: Level, fit: Fit
) -> tuple["_Statement", Monotonic | None]:
    """Return the statement; for a monotonic function of one parameter, that on the parameter."""
    quantity = question.quantity
    if quantity.function is not None and len(quantity.at) == 1:
        parameter = replace(quantity, name=fit.parameters[quantity.at[0]], function=None)
        statement = _Statement(replace(question, quantity=parameter), fit, method, chosen)
        if function := Monotonic.of(statement.likelihood, quantity.function, chosen.z):
            return statement, function
        if not method.bounds_from_above_only:
            ends = statement.interval()
            of_value = along(statement.likelihood, quantity.function)
            span = range_between(of_value, ends.lower, ends.upper)
            if span and not ends.has_other_pieces:
                return _Statement(question, fit, method, chosen, span), None
    return _Statement(question, fit, method, chosen), None


class _Statement:
    """Finds the ends for one quantity, unless they are ``known``, and collects notes on them."""

    def __init__(
        self,
        question: Question,
        fit: Fit,
        method: Method,
        chosen: Level,
        known: tuple[float, float] | None = None,
    ) -> None:
        self.known = known
        self.quantity = question.quantity
        self.likelihood: Likelihood = question.quantity.likelihood(fit)
        self.fit = fit
        self.method = method
        self.level = chosen
        self.notes = [*fit.caveats, *question.notes]

    def interval(self) -> Interval:
        """Return the allowed values around the best fit."""
        self._refuse_free_shape()
        ends, others = {}, []
        for side in (1, -1):
            ends[side] = self._end(side, outermost=False)
            others.append(self._allowed_beyond(ends[side].value, side))
        elsewhere = [show(value) for value in others[::-1] if value is not None]
        if elsewhere:
            where = " and ".join(elsewhere)
            self.notes.append(f"values near {where} are allowed too, around another minimum")
        return Interval(
            lower=ends[-1].value,
            upper=ends[1].value,
            best=self.likelihood.best,
            floored=ends[1].floored or ends[-1].floored,
            profile=(ends[-1].profile, ends[1].profile)
            if self.method.changes_counts and self.known is None
            else None,
            has_other_pieces=bool(elsewhere),
            **self._description(),
        )

    def limit(self, side: int) -> Limit:
        """Return the end beyond which nothing is allowed."""
        self.method.check_side(side * self.likelihood.growth)
        if side == self.likelihood.growth:
            self._refuse_free_shape()
        end = self._end(side, outermost=True)
        bound = self._bound(side)
        values = [end.value, *([] if end.expected is None else end.expected)]
        is_whole = bound == 1 and self.fit.objective.roles[self.quantity.at[0]].is_share
        if np.isfinite(bound) and bound in values and (side > 0 or bound != 0) and not is_whole:
            name = self.quantity.name
            raise ValueError(
                f"the limit on {name} lies beyond its bound, {bound:g}; widen that with limits="
            )
        self.notes += bands_notes(end.expected)
        return Limit(
            value=end.value,
            side="upper" if side > 0 else "lower",
            floored=end.floored,
            expected=end.expected,
            profile=end.profile,
            **self._description(),
        )

    def _description(self) -> dict[str, Any]:
        return {
            "name": self.quantity.name,
            "cl": self.level.cl,
            "method": self.method.name_for(self.likelihood),
            "notes": tuple(self.notes),
        }

    def _bound(self, side: int) -> float:
        held = self.likelihood.held
        return float((held.upper if side > 0 else held.lower)[0])

    def _end(self, side: int, outermost: bool) -> End:
        if self.known is not None:
            return End(self.known[side > 0])
        end = end_of(self.likelihood, self.method, self.level, side, outermost)
        word = "upper" if side > 0 else "lower"
        if np.isinf(end.value):
            self.notes.append(self._open_note(word, side))
        elif end.value == self._bound(side):
            self.notes.append(bound_note(word, self.quantity.name))
        elif (
            side < 0
            and end.value < 0
            and self.method.bounds_signal
            and self.likelihood.held.positions
        ):
            self.notes += undeclared_note(self.fit, self.quantity.at[0])
        elif side > 0 and outermost and end.value < 0 and self._may_be_uncounted_signal():
            name = self.quantity.name
            self.notes.append(f"if {name} is a signal, fit with signal={name!r} to bound it at 0")
        if end.floored:
            self.notes.append(floor_note(self.level.floor))
        return end._replace(value=float(end.value), floored=bool(end.floored))

    def _may_be_uncounted_signal(self) -> bool:
        role = self.fit.objective.roles[self.quantity.at[0]]
        is_own = self.quantity.function is None and self.method.bounds_signal
        return is_own and role.is_linear and role.declared is None

    def _open_note(self, word: str, side: int) -> str:
        loose = self._loose_shapes()
        if self.quantity.amplitude is not None and side == self.likelihood.growth and not loose:
            return open_note(word, self.level.z**2)
        remedy = f"; bounds on {self.fit.objective.named(loose)} might give one" if loose else ""
        rise = f"{self.level.z**2:.4g}"
        return f"there is no {word} end: the profiled cost never rises by {rise}{remedy}"

    def _allowed_beyond(self, end: float, side: int) -> float | None:
        if not self.method.has_excess or self.known is not None:
            return None
        excess = partial(self.method.excess, self.likelihood, self.level, side)
        return self.likelihood.allowed_beyond(excess, end, side)

    def _loose_shapes(self) -> list[int]:
        """Return the unlimited shape parameters of the components that the quantity scales."""
        objective = self.fit.objective
        shapes = {j for i in self.quantity.at for j in objective.roles[i].shapes}
        return [j for j in sorted(shapes) if objective.free[j] and not objective.has_range[j]]

    def _refuse_free_shape(self) -> None:
        """Raise if a component may be absent, since its amplitude is then as free as its shape."""
        objective = self.fit.objective
        for i in self.quantity.at:
            loose = [j for j in self._loose_shapes() if j in objective.roles[i].shapes]
            if loose and self.fit.ts_of(i) <= self.level.z**2:
                raise ValueError(
                    f"{objective.names[i]} = {objective.roles[i].off:g} is allowed and leaves "
                    f"{objective.named(loose)} without effect, so no upper limit is defined; fix "
                    f"{objective.names[loose[0]]} at an assumed value, or bound it with limits="
                )


def undeclared_note(fit: Fit, i: int) -> tuple[str, ...]:
    """Return a note if a parameter adds counts, but was not taken for a signal."""
    role = fit.objective.roles[i]
    if not role.may_be_signal or role.is_signal(fit.objective.lower[i]):
        return ()
    name = fit.parameters[i]
    return (
        f"{name} adds counts, but might be a slope or a background; if it is a signal, fit with "
        f"signal={name!r} or the limits (0, None)",
    )
