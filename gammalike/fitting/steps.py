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
    too_short, shown_there = np.zeros((2, len(x)))
    too_long = np.full(len(x), np.inf)
    longest = steps * _LEAP**_MOST_LEAPS
    is_open = objective.free.copy()
    for _ in range(_MOST_ROUNDS):
        taken = representable(objective, x[:, None], steps[:, None])[:, 0]
        sigmas = _sigmas(objective, x, taken, is_open)
        is_short = sigmas < 1
        has_saturated = is_short & (sigmas > 0) & (sigmas < 1.5 * shown_there) & np.isinf(too_long)
        is_stuck = np.where(is_short, np.abs(taken) < steps / 2, np.abs(taken) > 2 * steps)
        is_done = (np.abs(np.log(sigmas)) < np.log(_NEAR)) | is_stuck | has_saturated
        steps = np.abs(taken)
        found = np.where(is_open & (sigmas > 0) & (sigmas < np.inf), steps, found)
        found = np.where(is_open & is_done & (sigmas > 1 / _NEAR), steps / sigmas, found)
        found = np.where(is_open & has_saturated, too_short, found)
        too_short, too_long = (
            np.where(is_short, steps, too_short),
            np.where(is_short, too_long, steps),
        )
        shown_there = np.where(is_short, sigmas, shown_there)
        is_open &= ~is_done & (too_long > 1.02 * too_short) & (steps < longest)
        if not is_open.any():
            break
        rescaled = steps / np.where(
            sigmas == 0, 1 / _LEAP, np.where(sigmas < np.inf, sigmas, _LEAP)
        )
        is_bracketed = (too_short > 0) & (too_long < np.inf)
        is_inside = (rescaled > _NEAR * too_short) & (rescaled < too_long / _NEAR)
        steps = np.where(is_inside | ~is_bracketed, rescaled, np.sqrt(too_short * too_long))
    return np.where(found > 0, found, np.inf)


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
