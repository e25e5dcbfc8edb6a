"""The Levenberg-Marquardt method on the Fisher information, for many rows at once.

Parameters are scaled as by More: in their errors, but so that a unit grows only slowly, which
holds back a parameter that loses its effect. Where a step gains much less than expected, the
amplitudes are solved for again, which straightens the valley of an amplitude and its shape. Rows
that linger near their minimum go on with the observed Hessian.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gammalike.fitting.derivatives import Quadratic, hessian, representable, scoring
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.projection import bounded_step, projected
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.linear import diagonal, solve_symmetric
from gammalike.stats.kernels import TINY

TOLERANCE = 1e-5
"""How far above its minimum the cost may be left."""

_MOST_ROUNDS = 150
_SCORING_ROUNDS = 4  # before any row takes the Hessian
_MOST_IDLE_ROUNDS = 10  # in a row without gain, after which a row has stalled
_POOR, _GOOD = 0.25, 0.75  # the usual ratios of actual to expected gain, in a trust region
_UNIT_GROWTH = 3  # per round
_LEAST_MISMATCH = 0.04  # of that ratio from 1, as the two may agree by chance
_NO_EFFECT = 1e12  # scales; a larger error is rounding
_SHORTER_AT_BOUND = 10  # the most by which a step shrinks, rather than move its centre
_LINEAR_STEP = 1e-4  # of an amplitude. A long step is exact there, and has less rounding.


def descend(
    objective: Objective, x: Array, tolerance: float = TOLERANCE, rounds: int = _MOST_ROUNDS
) -> Minima:
    """Go downhill from each row. The objective is in amounts, and its parts have laws."""
    rows = x.shape[1]
    steps = np.repeat(objective.probe.scales[:, None], rows, axis=1)
    found = Minima(x.copy(), objective.values(x), steps, np.zeros(rows, bool))
    if not objective.free.any():
        return found._replace(converged=np.ones(rows, bool))
    tolerance = max(tolerance, 3 * objective.probe.noise)
    going = np.flatnonzero(np.isfinite(found.value))
    state = _State(
        x[:, going], found.value[going], x[:, going], steps[:, going], *np.zeros((2, going.size))
    )
    objective = objective.take(going) if going.size < rows else objective
    for count in range(rounds):
        if not going.size:
            break
        step = _Round(objective, state, tolerance, may_use_hessian=count >= _SCORING_ROUNDS)
        state = step.state
        found.x[:, going], found.value[going] = state.x, state.value
        found.steps[np.flatnonzero(objective.free)[:, None], going] = step.errors
        found.converged[going] = step.has_converged
        left = np.flatnonzero(~step.has_converged & ~step.has_stalled)
        if left.size < going.size:
            going, objective = going[left], objective.take(left)
            state = _State(*(part[..., left] for part in state))
    return found


def difference_steps(objective: Objective, x: Array, errors: Array, share: float) -> Array:
    """Return steps for finite differences: a share of the errors, and more for amplitudes."""
    long = np.maximum(share * errors, _LINEAR_STEP * np.maximum(np.abs(x), errors))
    return np.where(objective.is_solved[:, None], long, share * errors)


def forward_steps(objective: Objective, x: Array, errors: Array) -> Array:
    """Return steps for first differences, which balance rounding against curvature."""
    share = np.clip(30 * np.sqrt(objective.probe.noise), 1e-5, 0.05)
    return representable(objective, x, difference_steps(objective, x, errors, share))


def central_steps(objective: Objective, x: Array, errors: Array, share: float) -> Array:
    """Return steps for second differences, which fit between the limits."""
    share = max(share, min(100 * objective.probe.noise**0.5, 1.0))
    widest = (objective.upper - objective.lower)[:, None] / 2
    # The fourth root of the rounding suits a second difference, however small an error is.
    least = 1e-4 * objective.probe.reach[:, None] * (errors / objective.probe.scales[:, None])
    steps = np.maximum(difference_steps(objective, x, errors, share), least)
    room = np.minimum(x - objective.lower[:, None], objective.upper[:, None] - x)
    steps = np.clip(room, steps / _SHORTER_AT_BOUND, steps)
    return np.asarray(np.minimum((x + steps) - x, widest))


class _State(NamedTuple):
    """The rows that are still going."""

    x: Array
    value: Array
    start: Array
    units: Array
    damping: Array
    idle_rounds: Array


class _Trial(NamedTuple):
    """Where a share of the step has led. ``edm`` is the estimated distance to the minimum."""

    x: Array
    share: Array
    expected: Array
    gain: Array
    curvature: Array
    edm: Array


class _Round:
    """One step of each row. Its arrays hold the free parameters only."""

    def __init__(
        self, objective: Objective, state: _State, tolerance: float, may_use_hessian: bool
    ) -> None:
        self._objective = objective
        self._before = state
        self._tolerance = tolerance
        free = self._free = objective.free
        self._here = state.x[free]
        self._low, self._high = objective.lower[free, None], objective.upper[free, None]
        self._is_shape = ~objective.is_solved[free, None]
        travelled = np.abs(self._here - state.start[free])
        self._reach = np.maximum(objective.probe.reach[free, None], 2 * travelled)

        model = self._scoring()
        step = self._step(model)
        if may_use_hessian:
            model = self._with_hessian(model, np.flatnonzero(_expected(model, step) < 1))
            step = self._step(model)
        self._take(model, step)

    def _scoring(self) -> Quadratic:
        """Measure the errors, and return the Fisher model in the units that follow from them."""
        objective, state, free = self._objective, self._before, self._free
        steps = forward_steps(objective, state.x, state.units)
        model = scoring(objective, state.x, steps)
        self._is_at_edge = ~np.isfinite(model.gradient).all(axis=0)
        model = model.cleaned()
        errors = np.abs(steps[free]) / np.sqrt(diagonal(model.curvature))
        sizes = np.where(self._is_shape, self._reach, np.maximum(self._reach, np.abs(self._here)))
        has_effect = errors < _NO_EFFECT * np.maximum(state.units[free], sizes)
        self.errors = np.where(has_effect, errors, np.inf)
        largest = np.minimum(_UNIT_GROWTH * state.units[free], self._reach)
        units = np.where(has_effect & ~self._is_shape, errors, np.minimum(self.errors, largest))
        self._units = state.units.copy()
        self._units[free] = units
        return model.rescaled(np.where(has_effect, units / steps[free], 0.0))

    def _with_hessian(self, model: Quadratic, rows: Any) -> Quadratic:
        """Put in the observed curvature for some rows, where it is positive."""
        if not rows.size:
            return model
        x, units = self._before.x[:, rows], self._units[:, rows]
        steps = central_steps(self._objective, x, units, share=0.01)
        observed = hessian(self._objective.take(rows), x, steps).observed
        factors = (units / steps)[self._free]
        observed = observed * factors * factors[:, None]
        here = self._here[:, rows]
        is_held = (here <= self._low) | (here >= self._high) | np.isinf(self.errors[:, rows])
        is_used = solve_symmetric(observed, 0 * here, is_held)[1] & np.isfinite(
            observed.sum((0, 1))
        )
        # A parameter on its bound keeps the Fisher information, by which it may leave it.
        is_known = ~is_held & ~is_held[:, None]
        curvature = model.curvature.copy()
        curvature[..., rows] = np.where(is_used & is_known, observed, curvature[..., rows])
        return Quadratic(model.gradient, curvature)

    def _step(self, model: Quadratic) -> Array:
        at_bounds = self._here <= self._low, self._here >= self._high
        return bounded_step(model, self._before.damping, *at_bounds)

    def _take(self, model: Quadratic, step: Array) -> None:
        """Try the step, and judge each row by what it has gained."""
        state = self._before
        share = self._share_of(step * self._units[self._free])
        expected = _expected(model, share * step)
        x, value = self._trial(share * step * self._units[self._free], expected)
        # The damping has cut the whole step's gain by its share of the curvature along the step.
        curvature = np.abs(_bending(model, step)) / (np.square(step).sum(axis=0) + TINY)
        edm = _expected(model, step) * (1 + state.damping / (curvature + TINY))
        trial = _Trial(x, share, expected, state.value - value, curvature, edm)

        idle_rounds = np.where(trial.gain > self._tolerance, 0, state.idle_rounds + 1)
        is_futile = (trial.gain <= 0) & (expected < self._tolerance) & (share == 1)
        self.has_stalled: Mask = (idle_rounds > _MOST_IDLE_ROUNDS) | is_futile | self._is_at_edge
        self.has_converged = self._has_converged(trial) & ~self._is_at_edge
        x = np.where(trial.gain > 0, x, state.x)
        value = np.minimum(value, state.value)
        self.state = _State(x, value, state.start, self._units, self._damping(trial), idle_rounds)

    def _has_converged(self, trial: _Trial) -> Mask:
        tolerance, gain, edm = self._tolerance, trial.gain, trial.edm
        was_close = (edm < tolerance) & (gain < 2 * edm + tolerance)
        # A model that is wrong by a share e leaves about e^2 of the EDM.
        mismatch = np.abs(gain / trial.expected - 1) + _LEAST_MISMATCH
        left = edm * np.where(trial.share < 1, 1.0, mismatch**2)
        is_close = (left < tolerance / 2) & (self._before.damping <= trial.curvature)
        is_long = self._is_shape & (np.abs(trial.x[self._free] - self._here) > self._reach / 30)
        has_levelled_off = is_long.any(axis=0) & (np.abs(gain) < tolerance) & (edm > tolerance)
        is_in_noise = self.has_stalled & (edm < 10 * max(tolerance, TOLERANCE))
        return np.asarray(was_close | is_close | has_levelled_off | is_in_noise)

    def _damping(self, trial: _Trial) -> Array:
        """Return less damping after a good step, and enough to halve or quarter a poor one."""
        damping, ratio = self._before.damping, trial.gain / trial.expected
        factor = np.where(trial.gain > 0, 2, 4) / trial.share
        more = (damping + trial.curvature) * factor - trial.curvature
        less = np.where(ratio > _GOOD, damping / 10, damping)
        return np.where((ratio >= _POOR) | (trial.expected == 0), less, more)

    def _share_of(self, move: Array) -> Array:
        """Return how much of a move keeps the shapes within reach, and ends on any bound."""
        room = np.where(move > 0, self._high - self._here, self._here - self._low) * (1 + 1e-12)
        shares = np.where(self._is_shape, np.minimum(room, self._reach) / np.abs(move), 1.0)
        return np.asarray(np.fmin.reduce(shares, axis=0, initial=1.0))

    def _trial(self, move: Array, expected: Array) -> tuple[Array, Array]:
        """Return where a move leads, with the amplitudes solved for if it has gained too little."""
        objective, state = self._objective, self._before
        x = state.x.copy()
        x[self._free] = np.clip(self._here + np.nan_to_num(move), self._low, self._high)
        value = objective.values(x)
        is_poor = (state.value - value < _GOOD * expected) & (expected > self._tolerance)
        is_poor &= (state.value - value < _POOR * expected) | (expected > 1)
        rows = np.flatnonzero(is_poor)
        if rows.size and not self._is_shape.all():
            poor = objective.take(rows)
            solved = projected(poor, x[:, rows], state.x[:, rows], tolerance=self._tolerance)
            found = poor.values(solved)
            is_better = found < value[rows]
            x[:, rows[is_better]], value[rows[is_better]] = solved[:, is_better], found[is_better]
        return x, value


def _bending(model: Quadratic, step: Array) -> Array:
    return np.asarray(np.sum(np.sum(model.curvature * step, axis=1) * step, axis=0))


def _expected(model: Quadratic, step: Array) -> Array:
    """Return by how much the quadratic model falls over a step."""
    return np.asarray(-np.sum(model.gradient * step, axis=0) - _bending(model, step))
