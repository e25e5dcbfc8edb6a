"""Many small symmetric systems at once, by Gaussian elimination across all of them."""

import numpy as np

from gammalike.numerics.arrays import Array, Mask

LEAST_PIVOT = 1e-15
"""Beside a diagonal of 1, a smaller pivot is rounding."""


def solve_symmetric(matrix: Array, right: Array, frozen: Mask) -> tuple[Array, Mask]:
    """Solve ``matrix @ x = right`` along the first axes; also return where that is positive.

    Unknowns that are ``frozen`` stay 0. Pivots are made positive, so a Newton step leads downhill
    even where the matrix is singular or indefinite.
    """
    matrix = matrix.copy()
    x = right.copy()
    inverse = np.empty_like(x)
    for i in range(len(x)):
        inverse[i] = ~frozen[i] / np.maximum(np.abs(matrix[i, i]), LEAST_PIVOT)
        if i + 1 < len(x):
            factors = matrix[i + 1 :, i] * inverse[i]
            matrix[i + 1 :, i + 1 :] -= factors[:, None] * matrix[i, i + 1 :]
            x[i + 1 :] -= factors * x[i]
    for i in reversed(range(len(x))):
        x[i] *= inverse[i]
        if i:
            x[:i] -= matrix[:i, i] * x[i]
    return x, np.asarray(((diagonal(matrix) >= 0) | frozen).all(axis=0))


def diagonal(matrix: Array) -> Array:
    """Return the diagonal over the first two axes, as the first axis."""
    return np.asarray(np.einsum("ii...->i...", matrix))
