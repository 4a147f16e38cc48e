"""These are the operators and the reductions of sparse matrices, which change none in place."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT
from pijit.ops.numpy import registry
from pijit.ops.numpy.arguments import Int, Operand
from pijit.ops.numpy.broadcasting import aligned, conformed
from pijit.ops.numpy.indexing import flatnonzero
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype
from pijit.ops.numpy.options import as_dtype
from pijit.ops.numpy.shapes import transpose
from pijit.ops.numpy.statistics import sum_
from pijit.ops.numpy.ufuncs import call_ufunc, if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.runtime import defer_unless, least, require, size_value, static_int
from pijit.ops.primitives.sparse_products import compressed_product
from pijit.ops.sparse.entries import (
    Legacy,
    Matrix,
    as_matrix,
    class_named,
    compressed,
    converted,
    joined,
    looked_up,
    merged,
    pairs,
    to_dense,
)
from pijit.ops.sparse.table import defines, dense_like, like, sampled

Result = Matrix | Value | Legacy
NOT_FINITE = "a zero that SciPy does not store may meet an infinity"


@defines("__neg__")
def negative(matrix: Matrix) -> Matrix:
    return like(sampled("__neg__", matrix), matrix.having(call_ufunc(np.negative, matrix.data)))


def _elementwise(name: str, ufunc: np.ufunc, matrix: Matrix) -> Matrix:
    sample, matrix = sampled(name, matrix), merged(matrix)
    return like(sample, matrix.having(call_ufunc(ufunc, matrix.data)))


defines("__abs__")(functools.partial(_elementwise, "__abs__", np.absolute))
for _name in ("arcsin", "arctan", "expm1", "log1p", "sin", "sinh", "sqrt", "tan", "tanh"):
    defines(f".{_name}")(functools.partial(_elementwise, f".{_name}", getattr(np, _name)))


@defines(".power")
def power(matrix: Matrix, n: Operand) -> Matrix:
    sample, matrix = sampled(".power", matrix, n), merged(matrix)
    require(as_operand(n).ndim, "==", 0, "the exponent is no scalar")
    defer_unless(call_ufunc(np.greater, n, 0), "a zero that SciPy does not store has a power")
    return like(sample, matrix.having(call_ufunc(np.power, matrix.data, n)))


@defines("__pow__")
def raised(matrix: Any, n: Any) -> Result:
    if not isinstance(matrix, Matrix) or isinstance(n, Matrix):
        raise Unsupported("call-form", "a sparse matrix is an exponent")
    if not matrix.is_legacy:
        return power(matrix, n)
    if (count := static_int(n)) < 2:
        raise Unsupported("call-form", "a sparse matrix is compiled with powers of 2 or more")
    factors: list[Matrix | Value] = [matrix] * count
    return functools.reduce(product, factors)


@defines(".todense")
def todense(matrix: Matrix) -> Result:
    return dense_like(sampled(".todense", matrix), to_dense(matrix))


@defines(".sum")
def total(matrix: Matrix, axis: Int | None = None) -> Result:
    axis = None if axis is None else static_int(axis)
    sample = sampled(".sum", matrix, axis)
    data = converted(matrix, as_dtype(sample.dtype)).data
    if axis is None:
        return sum_(data)
    found = move.tally((matrix.columns, matrix.rows)[axis], matrix.shape[::-1][axis], data)
    if sample.ndim == 2:
        found = move.reshaped(found, move.replaced(matrix.shape, axis % 2, 1))
    return dense_like(sample, found)


@defines(".mean")
def mean(matrix: Matrix, axis: Int | None = None) -> Result:
    height, width = matrix.shape
    count = height * width if axis is None else matrix.shape[static_int(axis) % 2]
    require(count, ">=", 1, "the mean is of no elements")
    matrix = converted(matrix, as_dtype(sampled(".mean", matrix).dtype))
    return total(matrix.having(call_ufunc(np.divide, matrix.data, size_value(count))), axis)


@defines(".diagonal")
def diagonal(matrix: Matrix, k: Int = 0) -> Value:
    (height, width), k = matrix.shape, static_int(k)
    require(length := least(height + min(k, 0), width - max(k, 0)), ">=", 0, "it lies outside")
    on_it = matrix.taken(flatnonzero(el.equal(matrix.columns - matrix.rows, k)))
    return move.tally(on_it.rows if k >= 0 else on_it.columns, length, on_it.data)


defines(".trace")(lambda matrix, offset=0: sum_(diagonal(matrix, offset)))


def _require_same_shape(a: Matrix, b: Matrix) -> None:
    for mine, theirs in zip(a.shape, b.shape, strict=True):
        require(mine, "==", theirs, "the sparse operands differ in shape")


def _operands(*things: Any) -> list[Any]:
    return [each if isinstance(each, Matrix) else as_operand(each) for each in things]


def _sum(name: str, left: Any, right: Any) -> Result:
    if any(type(each) is int and each == 0 for each in (left, right)):  # as `sum()` starts with
        own = as_matrix(right if type(left) is int else left)
        own = negative(own) if name == "__sub__" and own is right else own
        return like(sampled(name, left, right), own)
    a, b = _operands(left, right)
    sample = sampled(name, a, b)
    if isinstance(a, Matrix) and isinstance(b, Matrix):
        _require_same_shape(a, b)
        a, b = like(sample, a), like(sample, b)
        return merged(joined([a, negative(b) if name == "__sub__" else b], a.shape))
    shape = (a if isinstance(a, Matrix) else b).shape
    dense = (to_dense(x) if isinstance(x, Matrix) else aligned(x, shape) for x in (a, b))
    return dense_like(sample, registry.apply(getattr(operator, name), tuple(dense), {}))


add = defines("__add__")(functools.partial(_sum, "__add__"))
defines("__sub__")(functools.partial(_sum, "__sub__"))


def _scaled(sample: Any, matrix: Matrix, factor: Any) -> Matrix:
    matrix = like(sample, matrix)
    if isinstance(factor, Matrix):
        _require_same_shape(matrix, factor)
        factor = looked_up(like(sample, factor), matrix.rows, matrix.columns)
    elif factor.shape:
        whole = move.expanded(aligned(factor, matrix.shape), matrix.shape)
        factor = move.gather(whole, matrix.rows, matrix.columns)
    data = call_ufunc(np.multiply, matrix.data, factor, dtype=matrix.data.dtype)
    return matrix.having(if_finite(data, NOT_FINITE))


@defines(".multiply")
def multiply(matrix: Matrix, other: Any) -> Matrix:
    (factor,) = _operands(other)
    if isinstance(factor, Value) and factor.shape and current().decide(factor.type.size, "==", 1):
        raise Unsupported("call-form", "a sparse matrix is multiplied by an array of one element")
    return _scaled(sampled(".multiply", matrix, factor), matrix, factor)


@defines("__mul__")
def times(left: Any, right: Any) -> Result:
    a, b = _operands(left, right)
    matrix, other = (a, b) if isinstance(a, Matrix) else (b, a)
    if not other.shape:
        return _scaled(sampled("__mul__", a, b), matrix, other)
    return product(a, b) if matrix.is_legacy else multiply(matrix, other)


@defines("__truediv__")
def divide(left: Any, right: Any) -> Matrix:
    matrix, divisor = _operands(left, right)
    if not isinstance(matrix, Matrix) or isinstance(divisor, Matrix):
        raise Unsupported("call-form", "the divisor is a sparse matrix")
    factor = registry.apply(operator.truediv, (1.0, divisor), {})
    if divisor.shape:
        return multiply(matrix, factor)
    return _scaled(sampled("__truediv__", matrix, divisor), matrix, factor)


def times_dense(matrix: Matrix, x: Value) -> Value:
    (height, width), rest = matrix.shape, x.shape[1:]
    dtype = common_dtype(matrix.data, x)
    own = matrix.having(el.cast(matrix.data, dtype))
    x = el.cast(conformed(x, (width, *rest)), dtype)
    picked = move.gather(x, own.columns)
    terms = move.reshaped(own.data, own.data.shape + (1,) * len(rest)) * picked
    found = move.add_at(move.filled(0, dtype, (height, *rest)), terms, own.rows)
    if dtype == FLOAT and (stored := compressed(own)):
        indices, starts, is_by_columns = stored
        operands = x, own.data, indices, starts, move.filled(0, FLOAT, (height,))
        found = guided(compressed_product(*operands, is_by_columns=is_by_columns), found)
    return found if matrix.is_exact else if_finite(found, NOT_FINITE)


def _times_sparse(a: Matrix, b: Matrix) -> Matrix:
    if a.is_diagonal:
        return b.having(if_finite(move.gather(a.data, b.rows) * b.data, NOT_FINITE))
    if b.is_diagonal:
        return a.having(if_finite(a.data * move.gather(b.data, a.columns), NOT_FINITE))
    firsts, seconds = pairs(a.columns, b.rows, a.shape[1])
    a, b = a.taken(firsts), b.taken(seconds)
    data = if_finite(a.data * b.data, NOT_FINITE)
    return merged(Matrix(a.kind, data, a.rows, b.columns, (a.shape[0], b.shape[1])))


@defines("__matmul__", ".dot")
def product(left: Any, right: Any) -> Matrix | Value:
    a, b = _operands(left, right)
    if isinstance(a, Matrix) and isinstance(b, Matrix):
        require(a.shape[1], "==", b.shape[0], "the sparse operands do not fit together")
        sample = sampled("__matmul__", a, b)
        return replace(_times_sparse(like(sample, a), like(sample, b)), is_exact=False)
    matrix, x = (a, as_array(b)) if isinstance(a, Matrix) else (b, as_array(a))
    if x.ndim not in (1, 2):
        raise Unsupported("call-form", "a sparse matrix is multiplied by a vector or a matrix")
    if matrix is b:
        found = transpose(times_dense(matrix.transposed(), transpose(x)))
    else:
        found = times_dense(matrix, x)
    if matrix.kind is class_named("coo_array") and found.ndim == 1:
        problem = "SciPy may give a scalar for a COO product of length 1"
        if current().decide(found.shape[0], "==", 1):
            raise Unsupported("call-form", problem)
        require(found.shape[0], "!=", 1, problem)
    return found
