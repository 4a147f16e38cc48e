"""`scipy.linalg`: linear systems, their factorisations, inverses and determinants."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, DType, Kind
from pijit.ops.numpy import linalg as numpy_linalg
from pijit.ops.numpy.arguments import Flag, Int, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.linalg import (
    as_solution,
    as_squares,
    as_system,
    narrowed,
    one_norms,
    result_dtype,
    widened,
)
from pijit.ops.numpy.operands import as_array, with_kind
from pijit.ops.numpy.options import SEQUENCES, as_flag
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.ufuncs import call_ufunc, if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import linalg, matrix_equations
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked
from pijit.ops.primitives.reductions import swap_last
from pijit.ops.primitives.runtime import defer_unless, ensure, require, size_test, static_int

_IRRATIONALS = np.sqrt([2.0, 3.0, 5.0, 7.0]) % 1
# A probe shows at least this share of the inverse's norm, but for one matrix in about 50 ** 4.
_SAFE_SHARE = 1 / 50
_NOT_FINITE = "the solution of a triangular system is not finite"
# SciPy 1.14 raises for stacks of matrices, and for the structures that have longer names.
_IS_OLDEST = np.lib.NumpyVersion(scipy.__version__) < "1.15.0"
# From SciPy 1.18, `lstsq` gives its residuals as an array, and its rank as one of NumPy's integers.
# `cho_factor` gives its flag as an array.
GIVES_ARRAYS = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"


def operand(a: Operand, check_finite: Flag = False) -> Value:
    x = as_array(a)
    if x.dtype.itemsize < 4:
        raise Unsupported("data-type", f"SciPy's versions differ in how they promote {x.dtype}")
    if x.type.is_inexact and as_flag(check_finite):
        ensure(call_ufunc(np.isfinite, x), "the array must be finite")
    return x


def one_matrix(a: Operand, check_finite: Flag = False) -> Value:
    x = operand(a, check_finite)
    if x.ndim != 2:
        raise Unsupported("call-form", "this function of SciPy's is compiled for one matrix")
    return x


def not_empty(x: Value) -> Value:
    require(x.type.size, ">=", 1, "SciPy has rules of its own for an empty array")
    return x


def in_triangle(found: Value, others: Value | float, lower: Flag) -> Value:
    heights = mat.heights(*found.shape)
    return el.where(heights <= 0 if as_flag(lower) else heights >= 0, found, others)


def _matrices(a: Operand, check_finite: Flag) -> Value:
    return (one_matrix if _IS_OLDEST else operand)(a, check_finite)


def as_pair(thing: object) -> Sequence[Any]:
    if not isinstance(thing, SEQUENCES) or len(thing) != 2:
        raise Unsupported("call-form", "a pair is compiled as a list or a tuple of two items")
    return thing


def _by_factor(lower: Value, b: Value) -> Value:
    half_done = linalg.triangular_solution(lower, b, lower=True)
    return linalg.triangular_solution(mat.adjoint(lower), half_done, lower=False)


def _as_read(a: Value, structure: str | None, lower: bool) -> Value:
    """Return the matrix that `solve` takes `a` for, such as its mirrored triangle if symmetric."""
    match structure:
        case None | "gen" | "general":
            return a
        case "pos" | "positive definite" | "her" | "hermitian":
            return mat.hermitian_of(a if lower else mat.adjoint(a))
        case "sym" | "symmetric":
            is_given = mat.heights(*a.shape[-2:]) * (-1 if lower else 1) >= 0
            return el.where(is_given, a, swap_last(a))
        case "lower triangular":
            return mat.lower_part(a)
        case "upper triangular":
            return mat.upper_part(a)
    raise Unsupported("call-form", f"assume_a={structure!r} is not compiled")


def _structured_solution(a: Value, b: Value, structure: str | None) -> Value:
    if structure in ("pos", "positive definite"):
        return _by_factor(checked(linalg.cholesky, a)[0], b)
    if structure in ("lower triangular", "upper triangular"):
        return linalg.triangular_solution(a, b, lower=structure.startswith("lower"))
    return linalg.solution(a, b)


def _probes(like: Value) -> Value:
    """Make a few test vectors in [-1, 1], with no pattern that a matrix is likely to have."""
    counter = el.cast(mat.as_column(move.iota(length=like.shape[-2])), FLOAT) + 1
    turns = counter * counter * current().literal(_IRRATIONALS, FLOAT)
    columns = el.cast(2 * (turns - el.floor(turns)) - 1, like.dtype)
    return move.expanded(columns, (*like.shape[:-1], len(_IRRATIONALS)))


def _defer_if_ill_conditioned(a: Value, undone: Value, dtype: DType) -> None:
    """Leave a matrix to SciPy if its condition number may pass 1 / eps, at which SciPy warns.

    `undone` is the inverse, or the inverse times a few test vectors, which shows its norm.
    """
    condition = one_norms(a) * one_norms(undone)
    limit = _SAFE_SHARE / float(np.finfo(dtype).eps)
    defer_unless(condition < limit, "a matrix may be ill-conditioned")


@implements(scipy.linalg.solve)
def solve(
    a: Operand,
    b: Operand,
    lower: Flag = False,
    overwrite_a: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
    assume_a: str | None = None,
    transposed: Flag = False,
) -> Value:
    if _IS_OLDEST and assume_a not in (None, "gen", "pos", "her", "sym"):
        raise Unsupported("call-form", f"this SciPy does not know assume_a={assume_a!r}")
    left, right, dtype = as_system(_matrices(a, check_finite), operand(b, check_finite))
    if as_flag(transposed):
        if left.type.is_complex or assume_a not in (None, "gen", "general"):
            raise Unsupported("call-form", "transposed=True is compiled for general real matrices")
        left = swap_last(left)
    left, count = _as_read(left, assume_a, as_flag(lower)), right.shape[-1]
    # A few more columns cost far less than the inverse, or a second factorisation.
    found = _structured_solution(left, mat.side_by_side(right, _probes(right)), assume_a)
    _defer_if_ill_conditioned(left, mat.columns_of(found, count, found.shape[-1]), dtype)
    return as_solution(mat.columns_of(found, 0, count), b, dtype)


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Operand,
    b: Operand,
    trans: Int | str = 0,
    lower: Flag = False,
    unit_diagonal: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> Value:
    left, right, dtype = as_system(_matrices(a, check_finite), operand(b, check_finite))
    form, is_lower = trans if isinstance(trans, str) else static_int(trans), as_flag(lower)
    if form not in (0, 1, 2, "N", "T", "C"):
        raise WouldRaise(f"invalid trans {trans!r}")
    if form not in (0, "N"):
        left, is_lower = swap_last(left) if form in (1, "T") else mat.adjoint(left), not is_lower
    if as_flag(unit_diagonal):
        left = el.where(mat.diagonal_mask(left), 1, left)
    found = linalg.triangular_solution(left, right, lower=is_lower)
    return as_solution(if_finite(found, _NOT_FINITE), b, dtype)


@implements(scipy.linalg.cholesky)
def cholesky(
    a: Operand, lower: Flag = False, overwrite_a: Flag = False, check_finite: Flag = True
) -> Value:
    return numpy_linalg.cholesky(_matrices(a, check_finite), upper=not as_flag(lower))


@implements(scipy.linalg.cho_factor)
def cho_factor(
    a: Operand, lower: Flag = False, overwrite_a: Flag = False, check_finite: Flag = True
) -> tuple[Value, Flag]:
    # The other triangle keeps the elements of `a`; SciPy does not promise its contents.
    factor = cholesky(one_matrix(a), lower, check_finite=check_finite)
    given = conformed(el.cast(as_array(a), factor.dtype), factor.shape)
    flag = with_kind(as_array(lower), Kind.ARRAY) if GIVES_ARRAYS else lower
    return in_triangle(factor, given, lower), flag


@implements(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Operand, Flag],
    b: Operand,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> Value:
    c, lower = as_pair(c_and_lower)
    factor, right, dtype = as_system(operand(c, check_finite), operand(b, check_finite))
    if isinstance(lower, Value) and lower.literal is None and not lower.shape:
        factor = el.where(el.not_equal(lower, 0), factor, mat.adjoint(factor))
    elif not as_flag(lower):
        factor = mat.adjoint(factor)
    return as_solution(if_finite(_by_factor(factor, right), _NOT_FINITE), b, dtype)


@implements(scipy.linalg.inv)
def inv(a: Operand, overwrite_a: Flag = False, check_finite: Flag = True) -> Value:
    x, dtype = as_squares(_matrices(a, check_finite))
    _defer_if_ill_conditioned(x, inverse := linalg.inverse(x), dtype)
    return narrowed(inverse, dtype)


@implements(scipy.linalg.det)
def det(a: Operand, overwrite_a: Flag = False, check_finite: Flag = True) -> Value:
    """Return the determinant in double precision, as SciPy does and NumPy does not."""
    return linalg.det(as_squares(operand(a, check_finite))[0])


@implements(scipy.linalg.lu_factor)
def lu_factor(
    a: Operand, overwrite_a: Flag = False, check_finite: Flag = True
) -> tuple[Value, ...]:
    x = one_matrix(a, check_finite)
    if x.dtype.char in "fF":
        raise Unsupported("data-type", "SciPy chooses its pivots in single precision")
    return checked(matrix_equations.lu, as_squares(not_empty(x))[0])


@implements(scipy.linalg.lu)
def lu(
    a: Operand, permute_l: Flag = False, overwrite_a: Flag = False, check_finite: Flag = True
) -> tuple[Value, ...]:
    factors, swaps = lu_factor(a, check_finite=check_finite)
    _, way_back = checked(matrix_equations.row_order, swaps)
    is_diagonal = mat.diagonal_mask(factors)
    lower, upper = el.where(is_diagonal, 1, mat.lower_part(factors)), mat.upper_part(factors)
    if as_flag(permute_l):
        return move.gather(lower, way_back), upper
    return move.gather(el.cast(is_diagonal, FLOAT), way_back), lower, upper


@implements(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Sequence[Operand],
    b: Operand,
    trans: Int = 0,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> Value:
    both, piv = as_pair(lu_and_piv)
    factors, x, dtype = as_system(one_matrix(both), _right_side(b, check_finite))
    swaps, form = conformed(as_array(piv), factors.shape[:1]), static_int(trans)
    if swaps.dtype.kind not in "iu" or form not in (0, 1, 2):
        raise WouldRaise("lu_solve() does not take these pivots or this option")
    order, way_back = checked(matrix_equations.row_order, swaps)
    lower = el.where(mat.diagonal_mask(factors), 1, factors)
    if form:
        turned = swap_last if form == 1 else mat.adjoint
        x = linalg.triangular_solution(turned(factors), x, lower=True)
        x = move.gather(linalg.triangular_solution(turned(lower), x, lower=False), way_back)
    else:
        x = linalg.triangular_solution(lower, move.gather(x, order), lower=True)
        x = linalg.triangular_solution(factors, x, lower=False)
    return as_solution(if_finite(x, _NOT_FINITE), b, dtype)


def _right_side(b: Operand, check_finite: Flag) -> Value:
    right = operand(b, check_finite)
    return one_matrix(mat.as_column(right) if right.ndim == 1 else right)


def _banded_solution(
    bands: Value, below: int, above: int, b: Operand, check_finite: Flag, **options: object
) -> Value:
    right = _right_side(b, check_finite)
    dtype, side = result_dtype(bands, right), bands.shape[1]
    bands = widened(conformed(bands, (below + above + 1, side)), dtype)
    right = widened(conformed(right, (side, right.shape[1])), dtype)
    defer_unless(size_test(side, "!=", 1), "SciPy has a rule of its own for one equation")
    (x,) = checked(matrix_equations.banded_solve, bands, right, below=below, above=above, **options)
    return as_solution(x, b, dtype)


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Sequence[Int],
    ab: Operand,
    b: Operand,
    overwrite_ab: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> Value:
    below, above = map(static_int, as_pair(l_and_u))
    return _banded_solution(one_matrix(ab, check_finite), below, above, b, check_finite)


def _halves(bands: Value, lower: Flag) -> tuple[Value, Value, int]:
    """Return a banded triangle and its adjoint, the upper one first, and their width."""
    width = static_int(bands.shape[0]) - 1
    if as_flag(lower):
        return matrix_equations.banded_adjoint(bands, width, 0), bands, width
    return bands, matrix_equations.banded_adjoint(bands, 0, width), width


@implements(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Operand,
    b: Operand,
    overwrite_ab: Flag = False,
    overwrite_b: Flag = False,
    lower: Flag = False,
    check_finite: Flag = True,
) -> Value:
    above, below, width = _halves(one_matrix(ab, check_finite), lower)
    diagonal = el.cast(mat.real(mat.rows_of(below, 0, 1)), below.dtype)
    parts = mat.rows_of(above, 0, width), diagonal, mat.rows_of(below, 1, width + 1)
    bands = move.concatenate(*parts, axis=0)
    return _banded_solution(bands, width, width, b, check_finite, is_positive=True)


@implements(scipy.linalg.cho_solve_banded)
def cho_solve_banded(
    cb_and_lower: tuple[Operand, Flag],
    b: Operand,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> Value:
    factor, lower = as_pair(cb_and_lower)
    above, below, width = _halves(one_matrix(factor, check_finite), lower)
    half_done = _banded_solution(below, width, 0, b, check_finite)
    return _banded_solution(above, 0, width, half_done, False)
