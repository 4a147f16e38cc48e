"""Finds the eigenvalues that belong to Jordan blocks, and so have no derivative."""

import numpy as np

from pijit.ir.graph import Value
from pijit.ir.types import BOOL, Array, Type
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives.library import library
from pijit.ops.primitives.linalg import inverse
from pijit.ops.primitives.reductions import swap_last

# An eigenvalue that moves this much faster than its matrix may come from a rounded Jordan block.
WORST_CONDITION = 1e7


def are_defective(vectors: Value) -> Value:
    """Return a mask of the eigenvalues of `eig` that lack an independent eigenvector."""
    conditions = mat.column_sums(mat.magnitudes(swap_last(inverse(vectors))))
    return ~(conditions < WORST_CONDITION)


def _lacking_by_inverse(vectors: Array) -> Array:
    try:
        return np.asarray(~(abs(np.linalg.inv(vectors)).sum(-1) < WORST_CONDITION))
    except np.linalg.LinAlgError:
        return np.ones(len(vectors), bool)


def _completed(matrix: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    """Return a matrix's eigenvectors, completed to a basis, and a mask of defective eigenvalues.

    The other eigenvalues are recognised by their left eigenvectors, which need no inverse.
    """
    are_lacking = _lacking_by_inverse(vectors)
    if not are_lacking.any() or not np.isfinite(matrix).all():
        return vectors, are_lacking
    others, left = np.linalg.eig(matrix.T)
    left = left[:, abs(values[:, None] - others).argmin(-1)].T
    are_near = abs(values[:, None] - values) <= abs(values).max() / WORST_CONDITION
    are_simple = (are_near.sum(-1) == 1) & (abs((left * vectors.T).sum(-1)) > 1 / WORST_CONDITION)
    if not (are_simple & are_lacking).any():
        return vectors, are_lacking
    basis = vectors.copy()
    basis[:, ~are_simple] = np.linalg.svd(left[are_simple]).Vh[are_simple.sum() :].conj().T
    return basis, ~are_simple


def _completed_basis(matrix: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    basis, are_lacking = np.empty_like(vectors), np.empty(values.shape, bool)
    for at in np.ndindex(values.shape[:-1]):
        basis[at], are_lacking[at] = _completed(matrix[at], values[at], vectors[at])
    return basis, are_lacking


# This gives the vectors of `eig`, and a mask of the eigenvalues with no derivative. If their
# vectors would spoil the inverse for the others, a basis of their invariant subspace is used.
completed_basis = library(
    "completed_basis",
    lambda matrix, values, vectors: (Type(vectors.dtype, vectors.shape), Type(BOOL, values.shape)),
    _completed_basis,
)
