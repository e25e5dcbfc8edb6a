"""The coordinates in which the minimiser works: each amplitude is replaced by its amount.

So a fit takes the same steps whether a model has ``a``, ``10**a``, ``a**2`` or ``1 / a``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gammalike.fitting.amounts import NO_AMOUNT, Amount
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import Part
from gammalike.laws import Arrays
from gammalike.numerics.arrays import Args, Array


class Amounts:
    """An objective in these coordinates, with the way there and back."""

    def __init__(self, objective: Objective) -> None:
        self._given = objective
        self.objective = objective
        self.forms: dict[int, Amount] = {}
        lower, upper = objective.lower.copy(), objective.upper.copy()
        for i, amount in objective.probe.amounts.items():
            if not amount.is_linear:
                self.forms[i], lower[i], upper[i] = amount.within(lower[i], upper[i])
        if self.forms:
            linear = dict.fromkeys(objective.probe.amounts, Amount())
            self.objective = replace(objective, lower=lower, upper=upper)
            probe = objective.probe._replace(
                generic=self.of(objective.probe.generic), amounts=linear
            )
            parts = map(self._taking_amounts, objective.parts)
            self.objective = replace(self.objective, probe=probe).on_parts(list(parts))

    def of(self, x: Array) -> Array:
        """Return the coordinates of one point or of rows."""
        x = x.copy()
        for i, form in self.forms.items():
            x[i] = np.clip(form.of(x[i]), self.objective.lower[i], self.objective.upper[i])
        return x

    def back(self, u: Array) -> Array:
        """Return the user's parameters."""
        u = u.copy()
        for i in self.forms:
            u[i] = self.value(i, u[i])
        return u

    def value(self, i: int, amount: Any) -> Any:
        """Return one of the user's parameters, which is on its bound where its amount is."""
        form = self.forms[i]
        limits = self._given.lower[i], self._given.upper[i]
        value = np.clip(form.value(amount), *limits)
        for limit in filter(np.isfinite, limits):
            value = np.where(amount == form.of(limit), limit, value)
        return value if np.ndim(value) else float(value)

    def minima_of(self, minima: Minima) -> Minima:
        """Return minima in these coordinates."""
        u, steps = self.of(minima.x), minima.steps.copy()
        for i, form in self.forms.items():
            u[i] = np.where(np.abs(u[i]) <= 2 * NO_AMOUNT, self.objective.clip(0 * u)[i], u[i])
            known = np.abs(steps[i] / form.slope(u[i]))
            steps[i] = np.where((u[i] != 0) & (known > 0), known, self.objective.probe.scales[i])
        return minima._replace(x=u, steps=steps)

    def minima_back(self, minima: Minima) -> Minima:
        """Return minima in the user's parameters."""
        x, steps = self.back(minima.x), minima.steps.copy()
        for i, form in self.forms.items():
            amount = minima.x[i]
            from_nothing = np.abs(form.value(steps[i]) - x[i])
            steps[i] = np.where(amount == 0, from_nothing, np.abs(steps[i] * form.slope(amount)))
        return minima._replace(x=x, steps=steps)

    def _taking_amounts(self, part: Part) -> Part:
        if self.forms.keys().isdisjoint(part.at):
            return part
        predict = _Taking(self, part.term.predict, part.at)
        return replace(part, term=replace(part.term, predict=predict))


@dataclass(frozen=True, eq=False)
class _Taking:
    """A prediction that takes amounts."""

    amounts: Amounts
    predict: Any
    at: list[int]

    def __call__(self, args: Args) -> Arrays:
        value, forms = self.amounts.value, self.amounts.forms
        pairs = zip(self.at, args, strict=True)
        return tuple(self.predict([value(i, a) if i in forms else a for i, a in pairs]))

    def take(self, rows: Any) -> _Taking:
        return replace(self, predict=self.predict.take(rows))
