"""Norms of vectors and matrices, and the measures that are made of singular values."""

import math
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import larger, product
from pijit.ir.types import INT
from pijit.ops.numpy.arguments import Axes, Flag, Int, Maybe, Operand
from pijit.ops.numpy.decompositions import singular_values, svdvals
from pijit.ops.numpy.linalg import as_matrices, inv, narrowed, result_dtype
from pijit.ops.numpy.operands import as_array, as_operand
from pijit.ops.numpy.options import as_axes, as_flag
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.shapes import moveaxis, size
from pijit.ops.numpy.statistics import max_, min_, squared_size, sum_
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import defer_unless, ensure, require, size_value, static_int

Order = float | str | Int | None

# Before NumPy 2.3, a norm that is a maximum raises if there is nothing to choose from.
LEAST_NORM = 0 if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else None


@implements(np.linalg.norm)
def norm(x: Operand, ord: Order = None, axis: Axes = None, keepdims: Flag = False) -> Value:
    a = as_array(x)
    a, axes = el.cast(a, result_dtype(a)), as_axes(axis, a.ndim)
    order = ord if ord is None or isinstance(ord, str | float | Value) else static_int(ord)
    rank = len(axes)
    if rank not in (1, 2) and (order is not None or axis is not None):
        raise WouldRaise("improper number of dimensions to norm")
    if order is None or (rank, order) in ((1, 2), (2, "fro"), (2, "f")):
        return el.sqrt(sum_(squared_size(a), axis, keepdims=keepdims))
    if rank == 2:
        return _with_axes(_matrix_norm(moveaxis(a, axes, (-2, -1)), order), a, axes, keepdims)
    if isinstance(order, str) or as_operand(order).shape:
        raise Unsupported("call-form", f"norm(ord={ord!r}) is not compiled")
    return _vector_norm(mat.magnitudes(a), order, axis, keepdims)


def _with_axes(norms: Value, x: Value, axes: list[int], keepdims: Flag) -> Value:
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    return move.reshaped(norms, kept) if as_flag(keepdims) else norms


def _matrix_norm(x: Value, order: float | str | Value) -> Value:
    if isinstance(order, Value) and order.type.is_float and not order.shape:
        ensure(el.isinf(order), "the order of a matrix norm is a finite float")
        return el.where(order > 0, _matrix_norm(x, math.inf), _matrix_norm(x, -math.inf))
    if isinstance(order, Value):
        order = static_int(order)
    if order not in ("nuc", 2, -2, 1, -1, math.inf, -math.inf):
        raise WouldRaise("invalid norm order for matrices")
    if order in ("nuc", 2, -2):
        sizes = el.absolute(svdvals(x))  # for its slope of 0 at 0
    else:
        sizes = sum_(mat.magnitudes(x), -2 if order in (1, -1) else -1)
    if isinstance(order, str):
        return sum_(sizes, -1)
    return max_(sizes, -1, initial=LEAST_NORM) if order > 0 else min_(sizes, -1)


def _vector_norm(sizes: Value, order: float | Value, axis: Axes, keepdims: Flag) -> Value:
    def total(function: Callable[..., Value], terms: Value, **options: float) -> Value:
        return function(terms, axis, keepdims=keepdims, **options)

    special = {
        0: lambda: total(sum_, el.cast(el.not_equal(sizes, 0), sizes.dtype)),
        1: lambda: total(sum_, sizes),
        math.inf: lambda: total(max_, sizes, initial=0),
        -math.inf: lambda: total(min_, sizes, initial=math.inf),
    }
    if isinstance(order, Value) or order == -math.inf:
        is_filled = size_value(size(sizes, axis)) > 0
        is_least = call_ufunc(np.equal, order, -math.inf)
        ensure(is_filled | ~is_least, "an empty array has no minimum")
    if order in special:
        return special[order]()
    power = el.cast(as_operand(order), sizes.dtype)
    chosen = {number: el.equal(power, number) for number in special if isinstance(order, Value)}
    for is_chosen in chosen.values():
        power = el.where(is_chosen, 1, power)  # so that the branch not taken cannot warn
    found = el.power(total(sum_, el.power(sizes, power)), 1 / power)
    for number, is_chosen in chosen.items():
        found = el.where(is_chosen, special[number](), found)
    return found


@implements(np.linalg.vector_norm)
def vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: Flag = False, ord: Order = 2
) -> Value:
    a = as_array(x)
    axes = as_axes(axis, a.ndim)
    moved = moveaxis(a, axes, range(len(axes)))
    vectors = move.reshaped(moved, (product(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))
    return _with_axes(norm(vectors, ord, 0), a, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Operand, /, *, keepdims: Flag = False, ord: Order = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Operand, p: Order = None) -> Value:
    a, dtype = as_matrices(x)
    require(product(a.shape[-2:]), ">=", 1, "cond is not defined on empty arrays")
    if p not in (None, 2, -2):
        found = matrix_norm(a, ord=p) * matrix_norm(inv(a), ord=p)
        defer_unless(~el.isnan(found), "a condition number is NaN")
        return narrowed(found, dtype)
    values = svdvals(a)
    largest, smallest = max_(values, -1), min_(values, -1)
    ensure(smallest > 0, "the matrix is singular")
    return narrowed(smallest / largest if p == -2 else largest / smallest, dtype)


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: Operand, tol: Maybe = None, hermitian: Flag = False, *, rtol: Maybe = None
) -> Value:
    x = as_array(A)
    if x.ndim < 2 or (tol is not None and rtol is not None):
        raise Unsupported("call-form", "matrix_rank() is compiled for matrices and one tolerance")
    values = singular_values(x, hermitian)
    if tol is None:
        if rtol is None:
            rtol = el.cast(size_value(larger(*x.shape[-2:])), values.dtype)
            rtol *= np.finfo(values.dtype).eps
        tol = call_ufunc(np.multiply, max_(values, -1), as_array(rtol))
    return sum_(call_ufunc(np.greater, values, mat.as_column(as_array(tol))), -1, INT)
