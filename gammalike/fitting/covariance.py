"""The covariance at a minimum: the inverse of the observed information, as from HESSE."""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.fitting.derivatives import hessian
from gammalike.fitting.descent import central_steps
from gammalike.fitting.minima import Minima
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import tried
from gammalike.numerics.arrays import Array, Mask, moved

_STEP = 0.1  # of an error. A shorter step would see the kinks of a table, on which minima lie.
_SHORTER = 10  # for another try, if a step has left the model's domain
_FLAT = 2e-15  # an eigenvalue of a correlation matrix that is mere rounding, per parameter
_ILL_CONDITIONED = 1e-10  # an eigenvalue that rounding moves in its fifth digit
_FLAT_WITHOUT_LAW = 1e-7  # the same where the second differences are those of the cost itself


def covariance_roots(objective: Objective, minima: Minima) -> tuple[Array, Mask]:
    """Return matrices L, shaped (rows, parameters, free), with L @ L.T each row's covariance.

    The mask says which parameters have an error. One has none on a bound or without effect, and
    none has if the minimum is flat. The objective and the minima are in amounts.
    """
    free = objective.free
    has_error = free[:, None] & ~objective.on_bound(minima.x) & np.isfinite(minima.steps)
    has_error &= np.isfinite(minima.value)
    roots = np.zeros((len(minima.value), len(free), free.sum()))
    if not has_error.any():
        return roots, has_error
    patterns, which = np.unique(has_error, axis=1, return_inverse=True)
    for k, use in enumerate(patterns.T):
        rows = np.flatnonzero(which.ravel() == k)
        if use.any():
            held = objective.take(rows).fixing(np.flatnonzero(~use))
            found = _roots(held, minima.x[:, rows], minima.steps[:, rows])
            roots[np.ix_(rows, np.flatnonzero(use), np.arange(use.sum()))] = found
    is_sound: Any = np.isfinite(roots).all(axis=(1, 2))
    return np.where(is_sound[:, None, None], roots, 0.0), has_error & is_sound


def _roots(objective: Objective, x: Array, errors: Array) -> Array:
    """Return the roots for rows in which all free parameters are regular; NaN if one is flat."""
    free = objective.free
    errors = np.where(free[:, None], errors, objective.probe.scales[:, None])
    steps = central_steps(objective, x, errors, _STEP)
    observed, fisher = _curvatures(objective, x, steps)
    is_lost = ~np.isfinite(observed).all(axis=(1, 2))
    if is_lost.any():
        steps = steps / np.where(is_lost, _SHORTER, 1)
        observed, fisher = _curvatures(objective, x, steps)
    roots, smallest = _inverse_roots(observed)
    is_flat = ~(smallest > (0 if objective.has_law else _FLAT_WITHOUT_LAW))
    if objective.has_law:
        is_flat |= ~(np.linalg.eigvalsh(_correlation(fisher))[:, 0] > _FLAT * free.sum())
    if np.any(~is_flat & (smallest < _ILL_CONDITIONED)):
        # As in CholeskyQR2, a second pass along the first one's axes regains the lost digits.
        again = hessian(objective, x, steps, roots.transpose(1, 2, 0)).observed
        roots = roots @ _inverse_roots(again.transpose(2, 0, 1))[0]
    return np.where(is_flat[:, None, None], np.nan, steps[free].T[..., None] * roots)


def _inverse_roots(matrices: Array) -> tuple[Array, Array]:
    """Return roots of the inverses, and the smallest eigenvalues of the correlations."""
    sizes = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
    eigenvalues, axes = np.linalg.eigh(_correlation(matrices))
    return axes / sizes[..., None] / np.sqrt(eigenvalues[:, None]), eigenvalues[:, 0]


def _curvatures(objective: Objective, x: Array, steps: Array) -> tuple[Array, Array]:
    """Return the observed and the expected curvature, with the rows first."""
    if objective.gradient is not None and not objective.has_law:
        observed = _from_gradient(objective, x[:, 0], steps[:, 0])[None]
        return observed, observed
    observed, fisher = hessian(objective, x, steps)
    return observed.transpose(2, 0, 1), fisher.transpose(2, 0, 1)


def _from_gradient(objective: Objective, x: Array, steps: Array) -> Array:
    """Return the curvature from differences of the user's gradient."""
    assert objective.gradient is not None
    columns = []
    for i in objective.free_positions:
        ends = [objective.clip(moved(x, i, x[i] + side * steps[i])) for side in (-1, 1)]
        low, high = (tried(objective.gradient, end, np.nan * x) for end in ends)
        columns.append(((high - low) * steps)[objective.free] * steps[i] / (ends[1] - ends[0])[i])
    return np.asarray((np.array(columns) + np.transpose(columns)) / 4)


def _correlation(matrices: Array) -> Array:
    """Return matrices with a unit diagonal, and zeros for those that have none."""
    sizes = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
    scaled = matrices / sizes[:, None] / sizes[..., None]
    return np.where(np.isfinite(scaled).all(axis=(1, 2), keepdims=True), scaled, 0.0)
