"""Matrices that are either numpy's or SciPy's compressed rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy

from gammalike.numerics.arrays import Array

Matrix: TypeAlias = Any

_ALWAYS_DENSE = 2**22  # elements, or 32 MB
_IN_CACHE = 2**17  # elements, or 1 MB
_QUICKER = 0.15  # share of elements, below which compressed rows are measured to be quicker
_DENSEST = 0.25  # share of elements, above which compressed rows save too little


def is_sparse(matrix: Any) -> bool:
    """Whether it is one of SciPy's, which is slow to import."""
    return type(matrix).__module__.startswith("scipy.sparse")


def compact(matrix: Matrix) -> Matrix:
    """Return a sparse matrix as a dense one, unless it is large and mostly empty."""
    if not is_sparse(matrix):
        return matrix
    size = matrix.shape[0] * matrix.shape[1]
    is_worth_it = size > _ALWAYS_DENSE and matrix.nnz < _DENSEST * size
    return scipy.sparse.csr_array(matrix) if is_worth_it else matrix.toarray()


def product_with(matrix: Matrix) -> Callable[[Array], Array]:
    """Return what multiplies a vector, or rows of them, by a matrix: the quicker of two ways."""
    if not is_sparse(matrix):
        if matrix.size < _IN_CACHE or np.count_nonzero(matrix) > _QUICKER * matrix.size:
            return partial(_times_dense, matrix)
        return partial(_times, scipy.sparse.csr_array(matrix.T))
    return partial(_times, matrix.T)


def _times_dense(matrix: Array, rows: Array) -> Array:
    return np.asarray(rows.dot(matrix))


def _times(transposed: Matrix, rows: Array) -> Array:
    return np.ascontiguousarray((transposed @ rows.T).T)


def scaled_rows(matrix: Matrix, factors: Array) -> Matrix:
    """Multiply each row by a factor."""
    if not is_sparse(matrix):
        return matrix * factors[:, None]
    data = np.repeat(factors, np.diff(matrix.indptr))
    data *= matrix.data
    return scipy.sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def summed_columns(matrix: Matrix, columns: Any, groups: Any) -> Matrix:
    """Add some columns into the groups with these numbers, and drop the others."""
    shape = matrix.shape[1], int(groups.max()) + 1
    return matrix @ scipy.sparse.csr_array((np.ones(len(columns)), (columns, groups)), shape)


def beside(matrices: Sequence[Matrix]) -> Matrix:
    """Join matrices with the same rows."""
    if not any(map(is_sparse, matrices)):
        return np.hstack(matrices)
    return scipy.sparse.hstack([scipy.sparse.csr_array(m) for m in matrices], format="csr")


def are_equal(first: Matrix, second: Matrix) -> bool:
    """Compare two arrays, either of which may also be sparse or None."""
    if not (is_sparse(first) and is_sparse(second)):
        return not (is_sparse(first) or is_sparse(second)) and np.array_equal(first, second)
    return first.shape == second.shape and not (first != second).nnz
