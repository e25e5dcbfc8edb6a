"""Each parameter's scale: the step that changes the prediction by about one standard deviation.

A step is rescaled in proportion to what it has shown, within a bracket that is halved in the
logarithm. So any scale is found in a few calls, also from a start at 0.
"""

from __future__ import annotations

import numpy as np

from gammalike.fitting.derivatives import changes, representable, varied, whitened
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import NO_LAW
from gammalike.numerics.arrays import Array, Mask

_NEAR = 4  # the factor from one standard deviation within which a step is rescaled and taken
_LEAP = 1e6  # for a step that shows nothing, or that leaves the model's domain
_MOST_LEAPS = 7
_MOST_ROUNDS = 30


def guessed(x: Array, steps: Array) -> Array:
    """Return the steps, with a guess for those that are not known."""
    is_known = np.isfinite(steps) & (steps > 0)
    return np.where(is_known, steps, np.where(x == 0, 0.1, 0.01 * np.abs(x)))


def step_sizes(objective: Objective, x: Array, guesses: Array) -> Array:
    """Return the steps of the free parameters; infinity for one that has no effect."""
    steps = guessed(x, guesses)
    found, is_short = _bracketed(objective, x, steps, objective.free, side=1)
    # A parameter may be at the edge of the model, or be the logarithm of a faint component.
    is_short &= (objective.lower < x) & (x < objective.upper)
    if is_short.any():
        opposite, is_short_too = _bracketed(objective, x, steps, is_short, side=-1)
        found = np.where(is_short & ~is_short_too, opposite, found)
    return np.where(objective.free, found, steps)


def _bracketed(
    objective: Objective, x: Array, steps: Array, which: Mask, side: int
) -> tuple[Array, Mask]:
    """Return some parameters' steps to one side, and which of them show too little there."""
    found = np.full(len(x), np.inf)
    longest = steps * _LEAP**_MOST_LEAPS
    bracket = _Bracket(len(x))
    is_open, is_short = which.copy(), which.copy()
    for _ in range(_MOST_ROUNDS):
        taken = representable(objective, x[:, None], steps[:, None])[:, 0]
        taken = taken if side > 0 else objective.clip(x - taken) - x
        sigmas = _sigmas(objective, x, taken, is_open)
        is_stuck = np.where(sigmas < 1, np.abs(taken) < steps / 2, np.abs(taken) > 2 * steps)
        has_saturated = bracket.has_saturated(sigmas)
        is_done = (np.abs(np.log(sigmas)) < np.log(_NEAR)) | is_stuck | has_saturated
        is_seen = is_open & (sigmas > 0) & (sigmas < np.inf)
        is_plain = is_seen & (sigmas > 1 / _NEAR)
        steps = np.abs(taken)
        is_linear = is_plain & is_done & ~bracket.has_both_ends  # or rescaling would have hit
        cases = [is_open & has_saturated, is_linear, is_seen]
        found = np.select(cases, [bracket.too_short, steps / sigmas, steps], found)
        is_short &= ~is_plain
        bracket.add(steps, sigmas)
        is_open &= ~is_done & bracket.is_wide & (steps < longest)
        if not is_open.any():
            break
        steps = bracket.next_steps(steps, sigmas)
    return np.where(found > 0, found, np.inf), is_short


class _Bracket:
    """For each parameter, the steps that have shown less and more than one standard deviation."""

    def __init__(self, size: int) -> None:
        self.too_short = np.zeros(size)
        self._too_long = np.full(size, np.inf)
        self._shown = np.zeros(size)

    @property
    def is_wide(self) -> Mask:
        """Whether it has not closed, as it does on a jump."""
        return self._too_long > 1.02 * self.too_short

    @property
    def has_both_ends(self) -> Mask:
        """Whether one step was too short and another too long."""
        return np.asarray((self.too_short > 0) & (self._too_long < np.inf))

    def has_saturated(self, sigmas: Array) -> Mask:
        """Return whether a longer step has shown little more than the last."""
        is_level = (sigmas > 0) & (sigmas < np.minimum(1, 1.5 * self._shown))
        return np.asarray(is_level & np.isinf(self._too_long))

    def add(self, steps: Array, sigmas: Array) -> None:
        """Narrow the bracket."""
        is_short = sigmas < 1
        self.too_short = np.where(is_short, steps, self.too_short)
        self._too_long = np.where(is_short, self._too_long, steps)
        self._shown = np.where(is_short, sigmas, self._shown)

    def next_steps(self, steps: Array, sigmas: Array) -> Array:
        """Return the rescaled steps, or the middle of the bracket if they come near its ends."""
        low, high = self.too_short, self._too_long
        rescaled = steps / np.select([sigmas == 0, sigmas < np.inf], [1 / _LEAP, sigmas], _LEAP)
        is_inside = (rescaled > _NEAR * low) & (rescaled < high / _NEAR)
        return np.asarray(np.where(is_inside | ~self.has_both_ends, rescaled, np.sqrt(low * high)))


def _sigmas(objective: Objective, x: Array, steps: Array, which: Mask) -> Array:
    """Return how far some parameters' steps move the prediction, or else the root of the cost.

    A part of each step is tried too, since a line that has moved by its width shows no more.
    """
    squares = np.zeros((int(which.sum()), 2))
    shares = np.array([1, 1 / _NEAR**2])
    for part, own, index in varied(objective, which):
        is_plain = part.term.law is NO_LAW
        lengths = steps[:, None] * (1.0 if is_plain else shares)
        here, by_member = changes(part, own, x[:, None] + 0 * lengths, lengths)
        if by_member and is_plain:
            rounding = 1e-9 * abs(here[0].item())
            squares[index] += np.abs(by_member[0][..., 0]) / max(1.0, rounding)
        elif by_member:
            _, weights = part.term.law.derivatives(part.data(0), here)
            squares[index] += np.square(whitened(weights, by_member)).sum(axis=2) / shares**2
    squares = squares.max(axis=1)
    sigmas = np.ones(len(x))
    sigmas[which] = np.sqrt(np.where(np.isnan(squares), np.inf, squares))
    return sigmas
