"""`numpy.linalg`: eigenvalues, singular values, QR and least squares."""

from typing import cast

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import larger
from pijit.ir.types import FLOAT, INT, DType
from pijit.ops.numpy.arguments import Flag, Maybe, Operand, Unset
from pijit.ops.numpy.broadcasting import aligned, conformed
from pijit.ops.numpy.linalg import (
    as_matrices,
    as_solution,
    as_squares,
    narrowed,
    on_squares,
    result_dtype,
    widened,
)
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import as_flag
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.statistics import squared_size, sum_
from pijit.ops.primitives import complexes, decompositions
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked, results
from pijit.ops.primitives.ordering import argsort
from pijit.ops.primitives.runtime import as_size, ensure, require, size_value

PINV_CUTOFF = 1e-15


def _triangle(uplo: str) -> str:
    if uplo not in ("L", "U", "l", "u"):
        raise WouldRaise("UPLO must be 'L' or 'U'")
    return str(uplo).upper()


@implements(np.linalg.eigh)
def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    return EighResult._make(on_squares(decompositions.eigh, a, uplo=_triangle(UPLO)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Operand, UPLO: str = "L") -> Value:
    return on_squares(decompositions.eigvalsh, a, uplo=_triangle(UPLO))[0]


def complex_eig(a: Operand) -> EigResult:
    return EigResult._make(on_squares(decompositions.eig, a))


@implements(np.linalg.eig, retry=complex_eig)
def eig(a: Operand) -> EigResult:
    """Emit `eig`. On a NumPy that gives real arrays if it can, complex ones leave the graph."""
    (x, dtype), found = as_squares(a), complex_eig(a)
    if np.linalg.eigvals(np.ones((1, 1), dtype)).dtype.kind == "c":
        return found
    exact_values, _ = checked(decompositions.eig, x)
    ensure(el.equal(complexes.imag_part(exact_values), 0), "a real matrix has complex eigenvalues")
    return EigResult._make(map(el.real_part, cast("tuple[Value, ...]", found)))


@implements(np.linalg.eigvals, retry=lambda a: complex_eig(a).eigenvalues)
def eigvals(a: Operand) -> object:
    # A separate solver for the values might order them otherwise than the gradient's does.
    return eig(a).eigenvalues


def is_tall(x: Value) -> bool:
    found = current().decide(x.shape[-2], ">=", x.shape[-1])
    if found is None:
        raise Unsupported("run-time-value", "the data decide which side of a matrix is the longer")
    return found


def as_rectangles(a: Operand) -> tuple[Value, DType]:
    """Return matrices in double precision and the result's dtype, marking a square one as such.

    Derivative rules are shorter, and safer at a singular matrix, if they can see that it is square.
    """
    x, _ = as_matrices(a)
    return (as_squares if current().decide(x.shape[-2], "==", x.shape[-1]) else as_matrices)(a)


def _descending(values: Value) -> Value:
    """Return the permutation matrix that sorts a row downwards, breaking ties as NumPy does."""
    order = move.flipped(argsort(values, axis=values.ndim - 1, algorithm=None), values.ndim - 1)
    rows = mat.as_column(move.iota(length=values.shape[-1]))
    return el.cast(el.equal(rows, mat.as_row(order)), FLOAT)


def _hermitian_svd(x: Value, has_vectors: bool) -> tuple[Value, ...]:
    primitive = decompositions.eigh if has_vectors else decompositions.eigvalsh
    values, *vectors = checked(primitive, as_squares(x)[0], uplo="L")
    order = _descending(el.absolute(values))
    signed = mat.chain(mat.as_row(values), order)
    sizes = move.reshaped(el.absolute(signed), values.shape)
    if not vectors:
        return (sizes,)
    u = mat.chain(*vectors, el.cast(order, x.dtype))
    return u, sizes, mat.adjoint(u * el.cast(el.copysign(1, signed), x.dtype))


@implements(np.linalg.svd)
def svd(
    a: Operand, full_matrices: Flag = True, compute_uv: Flag = True, hermitian: Flag = False
) -> Value | SVDResult:
    if not as_flag(compute_uv):
        return singular_values(a, hermitian)
    x, dtype = as_rectangles(a)
    if as_flag(hermitian):
        parts = _hermitian_svd(x, has_vectors=True)
    else:
        parts = checked(decompositions.svd, x, is_tall=is_tall(x), is_full=as_flag(full_matrices))
    return SVDResult._make(narrowed(part, dtype) for part in parts)


def singular_values(a: Operand, hermitian: Flag) -> Value:
    x, dtype = as_rectangles(a)
    if as_flag(hermitian):
        return narrowed(_hermitian_svd(x, has_vectors=False)[0], dtype)
    return narrowed(checked(decompositions.svdvals, x, is_tall=is_tall(x))[0], dtype)


@implements(np.linalg.svdvals)
def svdvals(x: Operand, /) -> Value:
    return singular_values(x, hermitian=False)


@implements(np.linalg.qr)
def qr(a: Operand, mode: str = "reduced") -> Value | QRResult:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported("call-form", f"qr(mode={mode!r}) is not compiled")
    x, dtype = as_rectangles(a)
    parts = checked(decompositions.qr, x, is_tall=is_tall(x), is_full=mode == "complete")
    q, r = (narrowed(part, dtype) for part in parts)
    return r if mode == "r" else QRResult._make((q, r))


def _rounding_of(x: Value, dtype: DType) -> Value:
    return el.cast(size_value(larger(*x.shape[-2:])), FLOAT) * float(np.finfo(dtype).eps)


@implements(np.linalg.pinv)
def pinv(
    a: Operand,
    rcond: Maybe = None,
    hermitian: Flag = False,
    *,
    rtol: Maybe | Unset = ...,
) -> Value:
    if rcond is not None and rtol is not ...:
        raise WouldRaise("`rtol` and `rcond` cannot both be set")
    x, dtype = as_matrices(a)
    if not as_array(a).type.is_inexact:
        require(x.type.size, ">=", 1, "NumPy keeps the dtype of an empty matrix")
        if rtol is None:
            raise WouldRaise("integers have no rounding error")
    if as_flag(hermitian):
        x = mat.hermitian_of(as_squares(x)[0])
    if rcond is None:
        rcond = PINV_CUTOFF if rtol is ... else _rounding_of(x, dtype) if rtol is None else rtol
    cutoff = aligned(el.cast(as_array(rcond), FLOAT), x.shape[:-2])
    return narrowed(checked(decompositions.pinv, x, cutoff, is_tall=is_tall(x))[0], dtype)


@implements(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: Maybe = None) -> tuple[Value, ...]:
    left, right = as_array(a), as_array(b)
    if left.ndim != 2 or right.ndim not in (1, 2):
        raise WouldRaise("lstsq() takes a matrix, and a vector or a matrix")
    dtype, (rows, columns) = result_dtype(left, right), left.shape
    right = mat.as_column(right) if right.ndim == 1 else right
    left, right = widened(left, dtype), widened(conformed(right, (rows, right.shape[1])), dtype)
    cutoff = _rounding_of(left, FLOAT) if rcond is None else el.cast(as_array(rcond), FLOAT)
    cutoff = conformed(cutoff, ())
    cutoff = el.where((cutoff > 0) & (cutoff < 1), cutoff, np.finfo(FLOAT).epsneg)  # as in LAPACK
    x, rank = checked(decompositions.lstsq, left, right, cutoff, is_tall=is_tall(left))
    # These need no check, since `lstsq` has succeeded. So they are dropped if they go unused.
    values, _ = results(decompositions.svdvals, left, is_tall=is_tall(left))
    residuals = sum_(squared_size(right - mat.chain(left, x)), 0)
    if current().decide(columns, ">=", rows):
        residuals = move.along(residuals, 0, 0, 0)
    else:
        has_residuals = el.equal(el.cast(rank, INT), columns) & (size_value(rows - columns) > 0)
        count = as_size(el.where(has_residuals, size_value(right.shape[1]), 0), minimum=0)
        residuals = move.along(residuals, 0, 0, count)
    return as_solution(x, b, dtype), narrowed(residuals, dtype), rank, narrowed(values, dtype)
