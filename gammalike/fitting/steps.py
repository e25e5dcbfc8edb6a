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
    found = np.where(objective.free, np.inf, steps)
    longest = steps * _LEAP**_MOST_LEAPS
    bracket = _Bracket(len(x))
    is_open = objective.free.copy()
    for _ in range(_MOST_ROUNDS):
        taken = representable(objective, x[:, None], steps[:, None])[:, 0]
        sigmas = _either_way(objective, x, taken, is_open)
        is_stuck = np.where(sigmas < 1, np.abs(taken) < steps / 2, np.abs(taken) > 2 * steps)
        has_saturated = bracket.has_saturated(sigmas)
        is_done = (np.abs(np.log(sigmas)) < np.log(_NEAR)) | is_stuck | has_saturated
        steps = np.abs(taken)
        found = np.where(is_open & (sigmas > 0) & (sigmas < np.inf), steps, found)
        found = np.where(is_open & is_done & (sigmas > 1 / _NEAR), steps / sigmas, found)
        found = np.where(is_open & has_saturated, bracket.too_short, found)
        bracket.add(steps, sigmas)
        is_open &= ~is_done & bracket.is_wide & (steps < longest)
        if not is_open.any():
            break
        steps = bracket.next_steps(steps, sigmas)
    return np.where(found > 0, found, np.inf)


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
        is_open = (low == 0) | np.isinf(high)
        return np.asarray(np.where(is_inside | is_open, rescaled, np.sqrt(low * high)))


def _either_way(objective: Objective, x: Array, steps: Array, which: Mask) -> Array:
    """Return `_sigmas`, from the opposite step for one that leaves the model's domain."""
    sigmas = _sigmas(objective, x, steps, which)
    is_lost = np.isinf(sigmas) & (objective.clip(x - steps) == x - steps)
    if not is_lost.any():
        return sigmas
    return np.where(is_lost, _sigmas(objective, x, -steps, is_lost), sigmas)


def _sigmas(objective: Objective, x: Array, steps: Array, which: Mask) -> Array:
    """Return how far some parameters' steps move the prediction, or else the root of the cost.

    A part of each step is tried too, since a line that has moved by its width shows no more.
    """
    squares = np.zeros((int(which.sum()), 2))
    shares = np.array([1, 1 / _NEAR**2])
    for part, own, index in varied(objective, which):
        is_plain = part.term.law is NO_LAW
        lengths = steps[:, None] * shares[: 2 - is_plain]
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
