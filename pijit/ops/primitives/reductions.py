"""Primitives that combine elements: reductions, scans and the matrix product.

A reduction keeps its axes, with length 1.
"""

from collections.abc import Callable

import numpy as np

from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.sizes import product, smaller
from pijit.ir.types import INT, Array, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import (
    along,
    concatenate,
    filled,
    flipped,
    replaced,
    reshaped,
    transposed,
    unexpanded,
)

Rule = Callable[[Node, int, Value], Value]
COMBINERS: dict[Primitive, Primitive] = {}  # the elementwise step of each reduction and scan


def _reduced_type(x: Type, axes: tuple[int, ...]) -> Type:
    return Type(x.dtype, tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape)))


def _reduction(name: str, ufunc: np.ufunc, vjp: Rule, cost: int) -> Primitive:

    def reduce(x: Array, axes: tuple[int, ...]) -> object:
        return ufunc.reduce(x, axes, x.dtype, keepdims=True)

    primitive = Primitive(name, _reduced_type, reduce, vjp, cost=cost, is_linear=ufunc is np.add)
    COMBINERS[primitive] = el.UFUNCS[ufunc]
    return primitive


def _extreme_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    (x,) = node.inputs
    hit = el.equal(x, node.output)
    ties = reduce_sum(el.where(hit, el.constant(1, x), 0), **node.attributes)
    return el.where(hit, cotangent / ties, 0)


def _prod_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    """Return the cotangent times the product of all other elements, found without dividing."""
    (x,), axes = node.inputs, node.attributes["axes"]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    order, last = [*kept, *axes], len(kept)
    moved = transposed(x, order)
    rows = reshaped(moved, (*moved.shape[:last], product(moved.shape[last:])))
    before = _delayed(cumprod(rows, axis=last), last, 1)
    after = flipped(_delayed(cumprod(flipped(rows, last), axis=last), last, 1), last)
    others = reshaped(el.mul_zero(before, after), moved.shape)
    return el.scale(cotangent, transposed(others, [order.index(a) for a in range(x.ndim)]))


def _delayed(x: Value, axis: int, first: float) -> Value:
    """Shift `x` by one position along the axis, dropping the last and putting `first` in front."""
    lead = smaller(1, x.shape[axis])
    front = filled(first, x.dtype, replaced(x.shape, axis, lead))
    return concatenate(front, along(x, axis, 0, x.shape[axis] - lead), axis=axis)


reduce_sum = _reduction("sum", np.add, lambda node, operand, ct: unexpanded(ct), cost=8)
reduce_prod = _reduction("prod", np.multiply, _prod_vjp, cost=8)
# Rated cheap so that backward finds them again from the very numbers it compares them with.
reduce_max = _reduction("max", np.maximum, _extreme_vjp, cost=1)
reduce_min = _reduction("min", np.minimum, _extreme_vjp, cost=1)


def _arg_extreme(function: Callable[..., object]) -> Primitive:
    return Primitive(
        function.__name__,
        lambda x, axis: Type(INT, replaced(x.shape, axis, 1)),
        lambda x, axis: function(x, axis, keepdims=True),
        cost=8,
    )


argmax, argmin = _arg_extreme(np.argmax), _arg_extreme(np.argmin)


def _scan(name: str, ufunc: np.ufunc, vjp: Rule) -> Primitive:
    primitive = Primitive(
        name, lambda x, axis: x, lambda x, axis: ufunc.accumulate(x, axis, x.dtype), vjp, cost=8
    )
    primitive.is_linear = ufunc is np.add
    COMBINERS[primitive] = el.UFUNCS[ufunc]
    return primitive


def _cumsum_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    axis = node.attributes["axis"]
    return flipped(cumsum(flipped(cotangent, axis), axis=axis), axis)


def _recurrence_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    """Pull a cotangent back through a linear recurrence, or through `cumprod`, its special case."""
    axis, gains = node.attributes["axis"], node.inputs[0]
    later_gains = _delayed(flipped(gains, axis), axis, 0)
    adjoint = flipped(recurrence(later_gains, flipped(cotangent, axis), axis=axis), axis)
    if operand == 1:
        return adjoint
    return el.scale(adjoint, _delayed(node.output, axis, node.primitive is cumprod))


def _recurrence(gains: Array, drive: Array, axis: int) -> Array:
    result = drive.copy()
    steps, step_gains = np.moveaxis(result, axis, 0), np.moveaxis(gains, axis, 0)
    for index in range(1, len(steps)):
        steps[index] += step_gains[index] * steps[index - 1]
    return result


def _running_extreme_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    """Pull a cotangent back through a running maximum or minimum, sharing it among ties."""
    (x,), out, axis = node.inputs, node.output, node.attributes["axis"]
    hit = el.equal(x, out)
    goes_on = el.cast(el.equal(out, _delayed(out, axis, 0)), x.dtype)
    ties = el.maximum(recurrence(goes_on, el.cast(hit, x.dtype), axis=axis), 1)
    later = _delayed(flipped(goes_on, axis), axis, 0)
    shares = recurrence(later, flipped(cotangent / ties, axis), axis=axis)
    return el.where(hit, flipped(shares, axis), 0)


cummax = _scan("cummax", np.maximum, _running_extreme_vjp)
cummin = _scan("cummin", np.minimum, _running_extreme_vjp)
cumsum = _scan("cumsum", np.add, _cumsum_vjp)
cumprod = _scan("cumprod", np.multiply, _recurrence_vjp)
# y[i] = gains[i] * y[i - 1] + drive[i]: the derivative of cumprod, and of itself.
recurrence = Primitive(
    "recurrence", lambda gains, drive, axis: drive, _recurrence, _recurrence_vjp, cost=8
)


def _matmul_type(a: Type, b: Type) -> Type:
    assert a.dtype == b.dtype and len(a.shape) == len(b.shape) >= 2 and a.shape[-1] == b.shape[-2]
    batch = el.broadcast_shape(a.shape[:-2], b.shape[:-2])
    return Type(a.dtype, (*batch, a.shape[-2], b.shape[-1]))


def swap_last(x: Value) -> Value:
    return transposed(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _matmul_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    a, b = map(el.conjugated, node.inputs)
    return matmul(cotangent, swap_last(b)) if operand == 0 else matmul(swap_last(a), cotangent)


def _matmul(a: Array, b: Array) -> Array:
    # NumPy leaves BLAS for a slow loop when a matrix is a broadcast view.
    return np.matmul(*(x.copy() if 0 in x.strides[-2:] else x for x in (a, b)))


matmul = Primitive("matmul", _matmul_type, _matmul, _matmul_vjp, cost=50)
