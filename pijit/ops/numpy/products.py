"""Vector and matrix products."""

import operator

import numpy as np

from pijit._support.errors import WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Shape, product
from pijit.ir.types import Kind
from pijit.ops.numpy.arguments import Operand
from pijit.ops.numpy.broadcasting import aligned, common_shape, conformed
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.shapes import moveaxis, ravel
from pijit.ops.numpy.ufuncs import call_ufunc, loop_dtypes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.runtime import defer_unless


def _result(x: Value, shape: Shape) -> Value:
    if x.type.is_complex:  # BLAS scales by a complex 1, which turns part of an infinity into NaN
        defer_unless(~call_ufunc(np.isinf, x), "a product of complex matrices is infinite")
    return move.reshaped(x, shape) if shape else move.reshape(x, shape=(), kind=Kind.SCALAR)


@implements(np.matmul, operator.matmul)
def matmul(x1: Operand, x2: Operand, /) -> Value:
    operands = [as_array(x1), as_array(x2)]
    a, b = map(el.cast, operands, loop_dtypes(np.matmul, operands))
    if not a.shape or not b.shape:
        raise WouldRaise("matmul needs at least one dimension")
    if b.ndim <= 2:
        # The batch joins the rows: one large product, and no sum over it in the gradient.
        depth, columns = a.shape[-1], b.shape[1:]
        rows = move.reshaped(a, (product(a.shape[:-1]), depth))
        right = move.reshaped(conformed(b, (depth, *columns)), (depth, product(columns)))
        return _result(reduce.matmul(rows, right), (*a.shape[:-1], *columns))
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    left = a if a.ndim > 1 else move.reshaped(a, (1, *a.shape))
    right = conformed(b, move.replaced(b.shape, b.ndim - 2, a.shape[-1]))
    left, right = (aligned(x, batch + x.shape[-2:]) for x in (left, right))
    left, right = (
        move.reshaped(x, (1,) * (len(batch) + 2 - x.ndim) + x.shape) for x in (left, right)
    )
    return _result(reduce.matmul(left, right), (*batch, *a.shape[-2:-1], b.shape[-1]))


def _scaled(x: Value, y: Value) -> Value:
    """Return `np.dot` of an array and a scalar. A NaN is left to NumPy, whose BLAS may skip it."""
    scaled = call_ufunc(np.multiply, x, y)
    if not scaled.type.is_inexact or scaled.ndim > 2 or scaled.type.size == 1:
        return scaled
    defer_unless(~call_ufunc(np.isnan, scaled), "dot() with a scalar meets a NaN")
    return scaled + 0


@implements(np.dot, np.ndarray.dot)
def dot(a: Operand, b: Operand) -> Value:
    x, y = as_array(a), as_array(b)
    if not x.shape or not y.shape:
        return _scaled(x, y)
    if y.ndim <= 2:
        return matmul(x, y)
    y = moveaxis(y, -2, 0)
    columns = move.reshaped(y, (y.shape[0], product(y.shape[1:])))
    return _result(matmul(x, columns), (*x.shape[:-1], *y.shape[1:]))


@implements(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Value:
    return matmul(el.conjugated(ravel(a)), ravel(b))


@implements(np.outer)
def outer(a: Operand, b: Operand) -> Value:
    x = ravel(a)
    return call_ufunc(np.multiply, move.reshaped(x, (*x.shape, 1)), ravel(b))
