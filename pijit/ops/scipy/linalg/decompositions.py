"""`scipy.linalg`: eigenvalues, singular values, QR, least squares and norms."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.linalg

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, INT, DType, Kind, Type
from pijit.ops.numpy import decompositions as twins
from pijit.ops.numpy import norms
from pijit.ops.numpy.arguments import Axes, Flag, Int, Maybe, Operand, Results
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.delegation import real_call, unchecked
from pijit.ops.numpy.deprecations import deprecated
from pijit.ops.numpy.linalg import as_squares, narrowed, result_dtype, widened
from pijit.ops.numpy.operands import as_array, with_kind
from pijit.ops.numpy.options import as_flag, only_default
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.statistics import max_, min_
from pijit.ops.primitives import complexes, decompositions, linalg
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.library import checked
from pijit.ops.primitives.runtime import ensure, require, size_value, static_int
from pijit.ops.scipy.linalg.systems import GIVES_ARRAYS, as_pair, not_empty, one_matrix, operand

# Singular values this close to the cutoff, as a multiple of it, leave the rank to rounding.
_CLEAR_OF_THE_CUTOFF = 4
_FOR_SUBSETS = (None, "evr", "evx", "gvx")  # the drivers of `eigh` that take one


def _if_double(x: Value) -> Value:
    if x.dtype.char in "fF":
        raise Unsupported("data-type", "SciPy chooses its vectors in single precision")
    return not_empty(x)


def _standard_form(a: Value, b: Value, kind: int) -> tuple[Value, Value]:
    """Return a matrix with the eigenvalues of a generalised problem, and b's Cholesky factor."""
    (factor,) = checked(linalg.cholesky, b)
    if kind != 1:
        return mat.chain(mat.adjoint(factor), a, factor), factor
    half_done = linalg.triangular_solution(factor, a, lower=True)
    return linalg.triangular_solution(factor, mat.adjoint(half_done), lower=True), factor


def _hermitian_problem(
    a: Operand, b: Maybe, lower: Flag, check_finite: Flag
) -> tuple[list[Value], DType]:
    """Return the one or two matrices that `eigh` reads, and the dtype of its results."""
    given = [one_matrix(each, check_finite) for each in (a, b) if each is not None]
    dtype, shape = result_dtype(*given), as_squares(given[0])[0].shape
    wide = (widened(conformed(each, shape), dtype) for each in given)
    return [mat.hermitian_of(x if as_flag(lower) else mat.adjoint(x)) for x in wide], dtype


@implements(scipy.linalg.eigh)
def eigh(
    a: Operand,
    b: Maybe = None,
    *,
    lower: Flag = True,
    eigvals_only: Flag = False,
    overwrite_a: Flag = False,
    overwrite_b: Flag = False,
    type: Int = 1,
    check_finite: Flag = True,
    subset_by_index: Sequence[Int] | None = None,
    driver: str | None = None,
) -> Results:
    matrices, dtype = _hermitian_problem(a, b, lower, check_finite)
    kind, (side, _) = static_int(type), matrices[0].shape
    first, last = (0, side - 1) if subset_by_index is None else as_pair(subset_by_index)
    subset = None if subset_by_index is None else (static_int(first), static_int(last))
    drivers = (None, "ev", "evd", "evr", "evx") if b is None else (None, "gv", "gvd", "gvx")
    if driver not in drivers or kind not in (1, 2, 3) or (subset and driver not in _FOR_SUBSETS):
        raise WouldRaise("eigh() does not take these options")
    if subset:
        first, last = subset
        require(side, ">=", last + 1, "the subset is out of range")
        require(min(first, last - first), ">=", 0, "the subset is out of range")
    has_vectors, count = not as_flag(eigvals_only), last + 1 - first
    if has_vectors:
        _if_double(as_array(a) if b is None else el.cast(matrices[0], dtype))
    options = {"lower": as_flag(lower), "form": kind, "subset": subset, "driver": driver}
    is_guide = b is not None or bool(subset)  # then SciPy has a quicker way to the value
    with unchecked() if is_guide else nullcontext():
        values, *vectors = _spectrum(matrices, has_vectors, options)
    found = [narrowed(move.along(values, 0, first, count), dtype)]
    found += [mat.columns_of(each, first, last + 1) for each in vectors]
    if is_guide:
        named = {"lower": as_flag(lower), "type": kind, "subset_by_index": subset, "driver": driver}
        types = [Type(each.dtype, each.shape) for each in found]
        given = tuple(as_array(each) for each in (a, b) if each is not None)
        named |= {"eigvals_only": not has_vectors, "check_finite": False}
        *own, is_accepted = real_call(scipy.linalg.eigh, types, given, named)
        ensure(is_accepted, "eigh() rejects its data")
        found = [*map(guided, own, found)]
    return tuple(found) if has_vectors else found[0]


def _spectrum(
    matrices: list[Value], has_vectors: bool, options: dict[str, Any]
) -> tuple[Value, ...]:
    """Return all the eigenvalues, and their vectors if those are wanted."""
    kind, problem = options["form"], matrices if matrices[1:] else []
    x, factor = _standard_form(problem[0], problem[1], kind) if problem else (matrices[0], None)
    if not has_vectors:
        return checked(decompositions.eigvalsh, x, uplo="L")
    values, vectors = checked(decompositions.scipy_eigh, x, *problem, uplo="L", **options)
    if factor is not None and kind == 3:
        vectors = mat.chain(factor, vectors)
    elif factor is not None:
        vectors = linalg.triangular_solution(mat.adjoint(factor), vectors, lower=False)
    return values, vectors


@implements(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Operand,
    b: Maybe = None,
    *,
    lower: Flag = True,
    overwrite_a: Flag = False,
    overwrite_b: Flag = False,
    type: Int = 1,
    check_finite: Flag = True,
    subset_by_index: Sequence[Int] | None = None,
    driver: str | None = None,
) -> Results:
    return eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        type=type,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
        driver=driver,
    )


@implements(scipy.linalg.eigvals)
def eigvals(
    a: Operand, b: None = None, overwrite_a: Flag = False, check_finite: Flag = True
) -> Results:
    return _complex_eig(a, b, right=False, check_finite=check_finite)


def _complex_eig(
    a: Operand,
    b: None = None,
    left: Flag = False,
    right: Flag = True,
    overwrite_a: Flag = False,
    check_finite: Flag = True,
) -> Results:
    only_default(b=b, left=as_flag(left) or None)
    x = as_squares(_if_double(one_matrix(a, check_finite)))[0]
    values, vectors = checked(decompositions.eig, x, is_scipys=True)
    return (values, vectors) if as_flag(right) else values


@implements(scipy.linalg.eig, retry=_complex_eig)
def eig(
    a: Operand,
    b: None = None,
    left: Flag = False,
    right: Flag = True,
    overwrite_a: Flag = False,
    check_finite: Flag = True,
) -> Results:
    """Emit `eig`. SciPy gives real vectors if it can, so complex ones leave the graph."""
    found = _complex_eig(a, b, left, right, check_finite=check_finite)
    if isinstance(found, Value) or as_array(a).type.is_complex:
        return found
    values, vectors = found
    ensure(el.equal(complexes.imag_part(values), 0), "a real matrix has complex eigenvalues")
    return values, el.real_part(vectors)


@implements(scipy.linalg.svd)
def svd(
    a: Operand,
    full_matrices: Flag = True,
    compute_uv: Flag = True,
    overwrite_a: Flag = False,
    check_finite: Flag = True,
    lapack_driver: str = "gesdd",
) -> Results:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise WouldRaise("there is no such driver")
    if not as_flag(compute_uv):
        return svdvals(a, check_finite=check_finite)
    x = twins.as_rectangles(_if_double(one_matrix(a, check_finite)))[0]
    options = {"is_full": as_flag(full_matrices), "driver": lapack_driver}
    return checked(decompositions.scipy_svd, x, is_tall=twins.is_tall(x), **options)


@implements(scipy.linalg.svdvals)
def svdvals(a: Operand, overwrite_a: Flag = False, check_finite: Flag = True) -> Value:
    return twins.svdvals(not_empty(one_matrix(a, check_finite)))


@implements(scipy.linalg.qr)
def qr(
    a: Operand,
    overwrite_a: Flag = False,
    *,
    mode: str = "full",
    pivoting: Flag = False,
    check_finite: Flag = True,
) -> Results:
    only_default(pivoting=as_flag(pivoting) or None)
    if mode not in ("full", "economic", "r"):
        raise Unsupported("call-form", f"qr(mode={mode!r}) is not compiled")
    x = twins.as_rectangles(_if_double(one_matrix(a, check_finite)))[0]
    q, r = checked(decompositions.qr, x, is_tall=twins.is_tall(x), is_full=mode == "full")
    if mode == "r" and twins.is_tall(x):
        zeros = move.filled(0, r.dtype, (x.shape[0] - x.shape[1], x.shape[1]))
        r = move.concatenate(r, zeros, axis=0)
    return (r,) if mode == "r" else (q, r)


@implements(scipy.linalg.pinv)
def pinv(a: Operand, *, rtol: Maybe = None, check_finite: Flag = True) -> Value:
    return _pseudo_inverse(one_matrix(a, check_finite), rtol, is_hermitian=False)


@implements(scipy.linalg.pinvh)
def pinvh(
    a: Operand, *, rtol: Maybe = None, lower: Flag = True, check_finite: Flag = True
) -> Value:
    x = one_matrix(a, check_finite)
    return _pseudo_inverse(x if as_flag(lower) else mat.adjoint(x), rtol, is_hermitian=True)


def _pseudo_inverse(x: Value, rtol: Maybe, is_hermitian: bool) -> Value:
    if rtol is not None:
        ensure(conformed(as_array(rtol), ()) >= 0, "a tolerance is negative")
    return twins.pinv(el.cast(not_empty(x), result_dtype(x)), hermitian=is_hermitian, rtol=rtol)


@implements(scipy.linalg.lstsq)
def lstsq(
    a: Operand,
    b: Operand,
    cond: Maybe = None,
    overwrite_a: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> Results:
    """Emit `lstsq` for a matrix of full rank. SciPy's results have other shapes for the others."""
    left, right = not_empty(one_matrix(a, check_finite)), not_empty(operand(b, check_finite))
    x, residuals, rank, values = twins.lstsq(left, right, -1 if cond is None else cond)
    rounding = float(np.finfo(values.dtype).eps) * el.cast(size_value(sum(left.shape)), FLOAT)
    cutoff = rounding if cond is None else el.maximum(el.cast(as_array(cond), FLOAT), rounding)
    is_clear = min_(values) > _CLEAR_OF_THE_CUTOFF * cutoff * max_(values)
    ensure(is_clear, "a least-squares problem may lack full rank")
    if twins.is_tall(left) and not twins.is_tall(mat.adjoint(left)):
        residuals = conformed(residuals, right.shape[1:] or (1,))
        residuals = move.reshaped(residuals, right.shape[1:])
        if GIVES_ARRAYS:
            residuals = with_kind(el.cast(residuals, x.dtype), Kind.ARRAY)
        else:
            residuals = with_kind(residuals, Kind.SCALAR)
    else:
        residuals = el.cast(residuals, x.dtype)
    rank = with_kind(el.cast(rank, INT), Kind.SCALAR if GIVES_ARRAYS else Kind.PYTHON)
    return x, residuals, rank, values


def euclidean_length(x: Value) -> Value:
    """Return a vector's length as a Python float. As in BLAS, the squares cannot overflow."""
    largest = el.cast(max_(mat.magnitudes(x), initial=0), FLOAT)
    is_extreme = (largest > 0) & (largest < math.inf) & ((largest < 1e-100) | (largest > 1e100))
    unit = el.exp2(el.floor(el.log2(el.where(is_extreme, largest, 1))))
    wide = widened(x, x.dtype)
    length = narrowed(unit * norms.norm(wide / el.cast(unit, wide.dtype)), x.dtype)
    return with_kind(el.cast(length, FLOAT), Kind.PYTHON)


@implements(scipy.linalg.norm)
def norm(
    a: Operand,
    ord: norms.Order = None,
    axis: Axes = None,
    keepdims: Flag = False,
    check_finite: Flag = True,
) -> Value:
    """Emit `norm`, which is a Python float where SciPy has BLAS or LAPACK compute it."""
    x = operand(a, check_finite)
    if not x.type.is_inexact or axis is not None or as_flag(keepdims):
        return norms.norm(x, ord, axis, keepdims)
    if isinstance(ord, Value):  # such as `np.inf`, which a graph takes as an input
        ensure(el.not_equal(ord, 2), "SciPy has BLAS compute this norm")
    elif x.ndim == 1 and ord in (None, 2):
        return euclidean_length(not_empty(x))
    found = norms.norm(not_empty(x), ord)
    return with_kind(el.cast(found, FLOAT), Kind.PYTHON) if _is_lapacks(x, ord) else found


def _is_lapacks(x: Value, ord: norms.Order) -> bool:
    return x.type.is_inexact and x.ndim == 2 and (isinstance(ord, Value) or ord in (1, math.inf))


def _sample_of_norm(
    a: Operand,
    ord: norms.Order = None,
    axis: Axes = None,
    keepdims: Flag = False,
    check_finite: Flag = True,
) -> str | None:
    """Give a sample where SciPy calls the deprecated `np.isfortran`, on its way to LAPACK."""
    warns = axis is None and not as_flag(keepdims) and _is_lapacks(as_array(a), ord)
    return "scipy.linalg.norm([[0.0]], 1)" if warns else None


deprecated(scipy.linalg.norm, _sample_of_norm, since_numpy="2.6.0")
