"""What each parameter does, and above all whether it scales a signal.

The model is asked near the generic point, and only about the parameters that a question concerns.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gammalike.cost.pieces import Piece
from gammalike.fitting.amounts import NO_AMOUNT, PROPORTIONAL, Amount, Exponential
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import tried
from gammalike.fitting.probing import form_of, plain_step, remembering
from gammalike.numerics.arrays import Args, Array, moved

_ROUNDING = 1e-10
_INTEGRATION = 1e-6  # the relative error of a total
_UNEVEN = 0.01  # of the counts that move, which a density at the bins' centres may lose
_LEAST_UNREACHED = 0.1  # of the data; a smooth minimum is level over far less
_FAR = 1e6  # times its size, at which a declared signal has vanished if it does so at infinity


@dataclass(frozen=True)
class Role:
    """The role of one parameter.

    Attributes
    ----------
    amount : Amount or None
        Its form, if it is an amplitude.
    off : float
        The value at which its component vanishes: 0, -inf for a logarithm, inf for a lifetime.
        It is NaN if there is none.
    faint : float
        A finite value that stands for ``off``.
    shapes : tuple of int
        The positions of the parameters that have no effect at ``off``.
    is_alone : bool
        Whether its component is the whole model.
    adds_counts : bool
        Whether its component adds expected counts to some bins, and takes them from none.
    is_share : bool
        Whether it is a component's share of a given number of events, or grows with that share.
    declared : bool or None
        Whether ``signal=`` names it; None if that was not given.
    """

    amount: Amount | None = None
    off: float = np.nan
    faint: float = np.nan
    shapes: tuple[int, ...] = ()
    is_alone: bool = False
    adds_counts: bool = False
    is_share: bool = False
    declared: bool | None = None

    @property
    def is_linear(self) -> bool:
        """Whether its component is proportional to it."""
        return self.amount is not None and self.amount.is_linear

    @property
    def is_even(self) -> bool:
        """Whether its component is the same for a negative value, as for an amplitude's root."""
        return self.amount is not None and self.amount.is_even

    @property
    def has_pole(self) -> bool:
        """Whether its component is infinite at 0 and negative below, as for a lifetime."""
        return self.amount is not None and self.amount.has_pole

    @property
    def growth(self) -> int:
        """1 if the component grows with the parameter, and -1 if it shrinks."""
        return -1 if self.off == np.inf else 1

    @property
    def has_events(self) -> bool:
        """Whether its component consists of counted events, with or without a fixed total."""
        return self.adds_counts or self.is_share

    @property
    def may_be_signal(self) -> bool:
        """Whether it is a signal once the user treats it as one, by asking for its upper limit."""
        return self.has_events if self.declared is None else self.declared

    def is_signal(self, lower: float) -> bool:
        """Whether it is a signal for certain, and not a slope or a background.

        Unless that is declared, its counts must be the whole model's or be unable to go negative.
        """
        if self.declared is not None:
            return self.declared
        is_logarithm = isinstance(self.amount, Exponential)
        return self.has_events and (self.is_alone or self.is_even or lower >= 0 or is_logarithm)

    def without(self, objective: Objective, i: int, view: Callable[[Array], Any], x: Array) -> Any:
        """Return a view without the component, extrapolated if the limits do not let it vanish."""
        nearest = np.clip(self.faint, objective.lower[i], objective.upper[i])
        there = view(moved(x, i, nearest))
        if self.amount is None or abs(self.amount.of(nearest)) <= 2 * NO_AMOUNT:
            return there
        generic = objective.probe.generic[i]
        least, more = self.amount.of(nearest), self.amount.of(generic)
        return there - (view(moved(x, i, generic)) - there) * least / (more - least)


class Roles:
    """The `Role` of each parameter, which is found when it is first asked for.

    ``declared`` are the positions that ``signal=`` named, or None if it was not given.
    """

    def __init__(self, objective: Objective, declared: Collection[int] | None) -> None:
        self.declared = declared
        self._objective = replace(objective, roles=())
        self._x = objective.probe.generic
        self._known: dict[int, Role] = {}
        self._seen: dict[tuple[int, bool, bytes], Array | None] = {}

    def __len__(self) -> int:
        return len(self._x)

    def __iter__(self) -> Iterator[Role]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, i: int) -> Role:
        if i not in self._known:
            with self._objective.in_use():
                self._known[i] = self._role(int(i))
        return self._known[i]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_seen": {}}  # whose keys are addresses

    def _role(self, i: int) -> Role:
        objective = self._objective
        role = Role(declared=None if self.declared is None else i in self.declared)
        if role.declared is None and i in self._of_backgrounds:
            role = Role(declared=False)
        if objective.free[i] and i not in objective.measurements():
            amount = self._amount(i)
            role = self._other(i, role) if amount is None else self._amplitude(i, role, amount)
        if role.declared and np.isnan(role.off):
            role = replace(role, off=0.0, faint=0.0)
        if role.declared is None and self._is_sole_signal(i, role):
            return replace(role, declared=True)
        return role

    @cached_property
    def _of_backgrounds(self) -> set[int]:
        """The parameters that a cost has declared to describe its background."""
        return {
            i
            for piece in self._objective.pieces
            if piece.cost is not None
            for i, name in zip(piece.at, piece.cost.parameters, strict=False)
            if name in piece.cost.background_parameters
        }

    def _amount(self, i: int) -> Amount | None:
        # A narrow line can fall between the points of the curve, but the counts still show it.
        for counted in (False, True):
            view = remembering(partial(self._view, i, counted), self._x, i)
            step = self._step(i)
            if not np.array_equal(view(self._x[i]), view(self._x[i] + step)):
                known = self._objective.probe.amounts.get(i)
                return known or form_of(view, self._x[i], step)
        return None

    def _amplitude(self, i: int, role: Role, amount: Amount) -> Role:
        objective, x = self._objective, self._x
        role = replace(role, amount=amount, off=amount.off, faint=float(amount.value(0.0)))
        (curve, curve_left), (counts, counts_left) = (
            (view(x), role.without(objective, i, view, x))
            for view in (partial(self._view, i, counted) for counted in (False, True))
        )
        if not np.isfinite(curve_left).all():
            return Role(declared=role.declared)
        is_all = _is_nothing(curve_left, curve) and _is_nothing(counts_left, counts)
        is_seen = not np.array_equal(curve, curve_left)
        added = (curve - curve_left if is_seen else counts - counts_left) * np.sign(amount.of(x[i]))
        role = replace(
            role,
            shapes=tuple(j for j in self._neighbours(i) if is_all or self._is_idle(j, i, role)),
            is_alone=_is_nothing(counts_left, counts) if counts.size else is_all,
            adds_counts=bool(counts.size and added.min() >= -PROPORTIONAL * added.max()),
        )
        if role.adds_counts or not _have_one_total(counts, counts_left):
            return role
        return replace(role, is_share=self._is_share(i, role))

    def _other(self, i: int, role: Role) -> Role:
        """Return the role of what is no amplitude, but may switch others off all the same."""
        objective, x = self._objective, self._x
        view = remembering(partial(self._view, i, None), x, i)
        for side, bound in ((-1, objective.lower[i]), (1, objective.upper[i])):
            far = x[i] + side * _FAR * self._step(i) * np.sign(self._step(i))
            if role.declared and np.isinf(bound) and _is_same(view(far), view(2 * far), view(x[i])):
                return replace(role, off=bound, faint=far)
        if not objective.lower[i] <= 0 <= objective.upper[i] or not self._neighbours(i):
            return role
        # What only moves a line out of the data does not come back with its first step from 0.
        if not np.isfinite(view(0.0)).all() or np.allclose(view(0.0), view(x[i] / 100), 1e-6, 0):
            return role
        switch = replace(role, off=0.0, faint=0.0)
        shapes = tuple(j for j in self._neighbours(i) if self._is_idle(j, i, switch))
        return replace(switch, shapes=shapes) if shapes else role

    def _is_idle(self, j: int, i: int, role: Role) -> bool:
        """Whether a parameter has an effect only with the component of another."""
        objective, x = self._objective, self._x
        stepped = moved(x, j, x[j] + self._step(j) / 10)
        view = partial(self._view, j, None)
        before, after = (role.without(objective, i, view, point) for point in (x, stepped))
        left = np.abs(after - before).max()
        change = np.abs(view(stepped) - view(x)).max()
        # What is left of an amplitude's component may have been extrapolated.
        slack = _ROUNDING * np.abs(before).max() + (PROPORTIONAL * change if role.amount else 0.0)
        return bool(left <= slack and left < change)

    def _is_share(self, i: int, role: Role) -> bool:
        """Whether an amplitude that leaves the number of events alone moves some to its component.

        Unless the user treats it as a signal, it must take evenly from a range that the component
        does not reach. That tells it from a slope.
        """
        objective, x = self._objective, self._x
        assert role.amount is not None
        is_signal = role.declared or objective.lower[i] == role.off == 0
        for piece in objective.pieces_with(i):
            here = _layout(piece, x)
            if here is None:
                continue
            rest = _layout(piece, objective.clip(moved(x, i, role.faint)))
            if rest is None or not np.any(rest > 0):
                continue
            change = np.sign(role.amount.of(x[i])) * (here[rest > 0] / rest[rest > 0] - 1)
            is_lowest = change <= change.min() * (1 - PROPORTIONAL)
            is_level = is_lowest.sum() > 1 and is_lowest.mean() >= _LEAST_UNREACHED
            if change.min() < -_ROUNDING and (is_signal or is_level):
                return True
        return False

    def _is_sole_signal(self, i: int, role: Role) -> bool:
        """Whether a component is the only one with free parameters, so the rest is background."""
        objective = self._objective
        unmeasured = set(objective.free_positions).difference(
            objective.measurements(), self._of_backgrounds
        )
        is_source = role.adds_counts or (role.is_alone and bool(objective.is_flux))
        return is_source and unmeasured <= {i, *role.shapes}

    def _neighbours(self, i: int) -> list[int]:
        """Return the other free parameters of the models that occur only together with this one."""
        objective = self._objective
        near = {j for piece in objective.pieces_with(i) for j in piece.at if objective.free[j]}
        apart = {j for piece in objective.pieces if i not in piece.at for j in piece.at}
        return sorted(near - apart - {i})

    def _step(self, i: int) -> float:
        probe = self._objective.probe
        form = probe.amounts.get(i, Amount())
        amount = form.of(self._x[i])
        reach = abs(form.value(amount + np.copysign(probe.reach[i], amount)) - self._x[i])
        return float(plain_step(self._objective, self._x, moved(probe.reach, i, reach))[i])

    def _view(self, i: int, counted: bool | None, x: Array) -> Array:
        """Return the curves or the signal counts of the pieces that have a parameter.

        With None it is both, or the values of the pieces if they show neither.
        """
        pieces = self._objective.pieces_with(i)
        kinds = (False, True) if counted is None else (counted,)
        seen = [self._look(piece, x, kind) for kind in kinds for piece in pieces]
        found = [part for part in seen if part is not None]
        if counted is None and not found:
            return np.array([tried(p.function, x[p.at].tolist(), np.nan) for p in pieces])
        return np.concatenate([np.empty(0), *found])

    def _look(self, piece: Piece, x: Array, counted: bool) -> Array | None:
        key = id(piece), counted, x[piece.at].tobytes()
        if key not in self._seen:
            is_generic = np.array_equal(x[piece.at], self._x[piece.at])
            usual = None if is_generic else self._look(piece, self._x, counted)
            found = _first_of([piece.signal] if counted else _curves(piece), x[piece.at].tolist())
            if found is not None and usual is not None and found.shape != usual.shape:
                found = np.full(usual.shape, np.nan)
            self._seen[key] = found
        return self._seen[key]


def _curves(piece: Piece) -> list[Callable[[Args], Array | None] | None]:
    """Return the views that a piece may give of its model, the most direct first."""
    term = piece.term
    prediction = None if term is None else lambda args: term.predict(args)[-1]
    return [None if piece.cost is None else piece.cost.curve, piece.signal, prediction]


def _first_of(views: list[Any], args: Args) -> Array | None:
    """Return the first view that a piece gives, which is NaN if the model is undefined."""
    for view in filter(None, views):
        found = tried(view, args, np.full(1, np.nan))
        if found is not None:
            return np.array(found, float).ravel()
    return None


def _layout(piece: Piece, x: Array) -> Any:
    return tried(piece.layout, x[piece.at].tolist())


def _have_one_total(counts: Array, others: Array) -> bool:
    """Whether two sets of counts add up to the same, as far as bins and integrals can tell."""
    slack = _UNEVEN * np.abs(counts - others).sum() + _INTEGRATION * np.abs(counts).sum()
    return bool(abs(counts.sum() - others.sum()) <= slack)


def _is_nothing(rest: Array, whole: Array) -> bool:
    return bool(np.all(np.abs(rest) <= _ROUNDING * np.abs(whole)))


def _is_same(a: Array, b: Array, other: Array) -> bool:
    """Whether two views differ far less from each other than from a third."""
    return bool(np.abs(a - b).max() < PROPORTIONAL * np.abs(a - other).max() < np.inf)
