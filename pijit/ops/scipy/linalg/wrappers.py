"""The common routines of `scipy.linalg.blas` and `scipy.linalg.lapack`, for real doubles.

Their callers count on a write that `overwrite_` asks for, so those options are not taken. A routine
whose `info` would not be 0 is left to SciPy.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, Kind
from pijit.ops.numpy.arguments import DTypeArg, Flag, Int, Maybe, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.linalg import as_solution, as_squares, as_system
from pijit.ops.numpy.operands import as_array, with_kind
from pijit.ops.numpy.options import as_flag
from pijit.ops.numpy.products import matmul, outer
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.statistics import sum_
from pijit.ops.numpy.ufuncs import if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import linalg
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives.library import checked
from pijit.ops.primitives.reductions import swap_last
from pijit.ops.primitives.runtime import ensure, static_int
from pijit.ops.scipy.linalg import systems
from pijit.ops.scipy.linalg.decompositions import euclidean_length
from pijit.ops.scipy.linalg.systems import in_triangle, not_empty


def _routines(
    find: Callable[..., object],
    names: str | Sequence[str],
    arrays: Sequence[Operand] = (),
    dtype: DTypeArg = None,
) -> object:
    samples = [np.empty(0, as_array(each).dtype) for each in arrays]
    try:
        return find(names, samples, dtype)
    except ValueError as error:
        raise Unsupported("call-form", str(error)) from error


for _find in (scipy.linalg.get_blas_funcs, scipy.linalg.get_lapack_funcs):
    implements(_find)(functools.partial(_routines, _find))


def _real(thing: Operand, *ranks: int) -> Value:
    x = as_array(thing)
    if x.type.is_complex or x.ndim not in ranks:
        raise Unsupported("call-form", "this routine is compiled for real arrays of its own ranks")
    return el.cast(not_empty(x), FLOAT)


def _square(a: Operand) -> Value:
    return as_squares(_real(a, 2))[0]


def _is_transposed(trans: Int) -> bool:
    if (number := static_int(trans)) not in (0, 1, 2):
        raise Unsupported("call-form", "the option `trans` must be 0, 1 or 2")
    return number > 0


def _turned(x: Value, trans: Int) -> Value:
    return swap_last(x) if _is_transposed(trans) else x


def _symmetric(a: Operand, lower: Flag) -> Value:
    return mat.hermitian_of(_square(a) if as_flag(lower) else swap_last(_square(a)))


def _triangle(a: Operand, lower: Flag, is_unit: Flag = False) -> Value:
    x = (mat.lower_part if as_flag(lower) else mat.upper_part)(_square(a))
    return el.where(mat.diagonal_mask(x), 1, x) if as_flag(is_unit) else x


def _scaled(alpha: Operand, product: Value, beta: Operand = 0.0, other: Maybe = None) -> Value:
    """Return `alpha * product + beta * other`, which BLAS computes without reading a term of 0."""
    found = 0 + _term(_real(alpha, 0), product)  # it sums into zeros, so none becomes negative
    if other is not None:
        found += _term(_real(beta, 0), conformed(_real(other, product.ndim), product.shape))
    return if_finite(found, "each BLAS has its own order of work, which decides where NaN arises")


def _term(factor: Value, x: Value) -> Value:
    return factor * el.where(el.equal(factor, 0) & ~el.isfinite(x), 0, x)


@implements(blas.ddot)
def ddot(x: Operand, y: Operand) -> Value:
    return with_kind(matmul(_real(x, 1), _real(y, 1)), Kind.PYTHON)


@implements(blas.dnrm2)
def dnrm2(x: Operand) -> Value:
    return euclidean_length(_real(x, 1))


@implements(blas.dasum)
def dasum(x: Operand) -> Value:
    return with_kind(sum_(el.absolute(_real(x, 1))), Kind.PYTHON)


@implements(blas.dgemv)
def dgemv(
    alpha: Operand, a: Operand, x: Operand, beta: Operand = 0.0, y: Maybe = None, *, trans: Int = 0
) -> Value:
    return _scaled(alpha, matmul(_turned(_real(a, 2), trans), _real(x, 1)), beta, y)


@implements(blas.dsymv)
def dsymv(
    alpha: Operand, a: Operand, x: Operand, beta: Operand = 0.0, y: Maybe = None, *, lower: Flag = 0
) -> Value:
    return _scaled(alpha, matmul(_symmetric(a, lower), _real(x, 1)), beta, y)


@implements(blas.dger)
def dger(alpha: Operand, x: Operand, y: Operand, *, a: Maybe = None) -> Value:
    return _scaled(alpha, outer(_real(x, 1), _real(y, 1)), 1.0, a)


@implements(blas.dgemm)
def dgemm(
    alpha: Operand,
    a: Operand,
    b: Operand,
    beta: Operand = 0.0,
    c: Maybe = None,
    trans_a: Int = 0,
    trans_b: Int = 0,
) -> Value:
    product = matmul(_turned(_real(a, 2), trans_a), _turned(_real(b, 2), trans_b))
    return _scaled(alpha, product, beta, c)


@implements(blas.dsymm)
def dsymm(
    alpha: Operand,
    a: Operand,
    b: Operand,
    beta: Operand = 0.0,
    c: Maybe = None,
    side: Flag = 0,
    lower: Flag = 0,
) -> Value:
    factors = _symmetric(a, lower), _real(b, 2)
    return _scaled(alpha, matmul(*factors[:: -1 if as_flag(side) else 1]), beta, c)


@implements(blas.dsyrk)
def dsyrk(
    alpha: Operand,
    a: Operand,
    beta: Operand = 0.0,
    c: Maybe = None,
    trans: Int = 0,
    lower: Flag = 0,
) -> Value:
    x = _turned(_real(a, 2), trans)
    found = _scaled(alpha, matmul(x, swap_last(x)), beta, c)
    return in_triangle(found, 0 if c is None else conformed(_real(c, 2), found.shape), lower)


@implements(blas.dtrmm)
def dtrmm(
    alpha: Operand,
    a: Operand,
    b: Operand,
    side: Flag = 0,
    lower: Flag = 0,
    trans_a: Int = 0,
    diag: Flag = 0,
) -> Value:
    factors = _turned(_triangle(a, lower, diag), trans_a), _real(b, 2)
    return _scaled(alpha, _finite(matmul(*factors[:: -1 if as_flag(side) else 1])))


def _finite(x: Value) -> Value:
    ensure(el.isfinite(x), "a triangular matrix meets numbers that are not finite")
    return x


@implements(blas.dtrsm)
def dtrsm(
    alpha: Operand,
    a: Operand,
    b: Operand,
    side: Flag = 0,
    lower: Flag = 0,
    trans_a: Int = 0,
    diag: Flag = 0,
) -> Value:
    is_right = int(as_flag(side))
    trans = int(_is_transposed(trans_a) != is_right)
    found, _ = dtrtrs(a, _turned(_real(b, 2), is_right), lower, trans, diag)
    return _scaled(alpha, _turned(found, is_right))


@implements(lapack.dtrtrs)
def dtrtrs(
    a: Operand, b: Operand, lower: Flag = 0, trans: Int = 0, unitdiag: Flag = 0
) -> tuple[Value, int]:
    x = _turned(_triangle(a, lower, unitdiag), trans)
    left, right, dtype = as_system(x, _real(b, 1, 2))
    found = linalg.triangular_solution(left, right, lower=as_flag(lower) != _is_transposed(trans))
    return as_solution(_finite(found), b, dtype), 0


@implements(lapack.dtrtri)
def dtrtri(c: Operand, lower: Flag = 0) -> tuple[Value, int]:
    identity = el.cast(mat.diagonal_mask(x := _square(c)), FLOAT)
    return in_triangle(dtrtrs(x, identity, lower)[0], x, lower), 0


@implements(lapack.dpotrf)
def dpotrf(a: Operand, lower: Flag = 0, clean: Flag = 1) -> tuple[Value, int]:
    factor = _finite(checked(linalg.cholesky, _symmetric(a, lower))[0])
    factor = factor if as_flag(lower) else swap_last(factor)
    return in_triangle(factor, 0 if as_flag(clean) else _square(a), lower), 0


@implements(lapack.dpotrs)
def dpotrs(c: Operand, b: Operand, lower: Flag = 0) -> tuple[Value, int]:
    first = int(not as_flag(lower))
    return dtrtrs(c, dtrtrs(c, b, lower, first)[0], lower, 1 - first)


@implements(lapack.dpotri)
def dpotri(c: Operand, lower: Flag = 0) -> tuple[Value, int]:
    identity = el.cast(mat.diagonal_mask(x := _square(c)), FLOAT)
    return in_triangle(dpotrs(x, identity, lower)[0], x, lower), 0


@implements(lapack.dposv)
def dposv(a: Operand, b: Operand, lower: Flag = 0) -> tuple[Any, ...]:
    factor, _ = dpotrf(a, lower, clean=False)
    return factor, *dpotrs(factor, b, lower)


@implements(lapack.dgetrf)
def dgetrf(a: Operand) -> tuple[Any, ...]:
    return *systems.lu_factor(_square(a)), 0


@implements(lapack.dgetrs)
def dgetrs(lu: Operand, piv: Operand, b: Operand, trans: Int = 0) -> tuple[Value, int]:
    return systems.lu_solve((_square(lu), piv), _real(b, 1, 2), trans), 0


@implements(lapack.dgesv)
def dgesv(a: Operand, b: Operand) -> tuple[Any, ...]:
    lu, piv, _ = dgetrf(a)
    return lu, piv, *dgetrs(lu, piv, b)
