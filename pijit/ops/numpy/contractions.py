"""Products over chosen axes, and of many matrices."""

import functools
from collections.abc import Sequence

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ops.numpy.arguments import Axis, Flag, Int, Ints, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.einsum import Term, contracted, likely_size
from pijit.ops.numpy.indexing import getitem
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import SEQUENCES, as_axes, as_axis, as_flag
from pijit.ops.numpy.products import dot, matmul, outer
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.shapes import expand_dims, matrix_transpose, moveaxis, stack
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import require, static_int

implements(np.linalg.matmul)(matmul)
implements(np.linalg.matrix_transpose, may_alias=True)(matrix_transpose)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: Int | Sequence[Ints] = 2) -> Value:
    x, y = as_array(a), as_array(b)
    if not isinstance(axes, SEQUENCES):
        axes = range(-static_int(axes), 0), range(static_int(axes))
    if len(axes) != 2:
        raise WouldRaise("axes must be a number or a pair")
    own, other = as_axes(axes[0], x.ndim), as_axes(axes[1], y.ndim)
    if len(own) != len(other):
        raise WouldRaise("shape mismatch for sum")
    partners = dict(zip(other, own, strict=True))
    shape = tuple(x.shape[partners[n]] if n in partners else d for n, d in enumerate(y.shape))
    labels = [partners.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    output = [label for label in (*range(x.ndim), *labels) if label not in own]
    return asarray(contracted([Term(x, range(x.ndim)), Term(conformed(y, shape), labels)], output))


@implements(np.inner)
def inner(a: Operand, b: Operand, /) -> Value:
    x, y = as_array(a), as_array(b)
    return dot(x, matrix_transpose(y) if x.shape and y.ndim > 1 else y)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Operand, x2: Operand, /) -> Value:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise WouldRaise("the arrays must be one-dimensional")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Operand, b: Operand) -> Value:
    x, y = as_array(a), as_array(b)
    rank = max(x.ndim, y.ndim)
    coarse, fine = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x = move.reshaped(x, tuple(each for dim in coarse for each in (dim, 1)))
    y = move.reshaped(y, tuple(each for dim in fine for each in (1, dim)))
    shape = tuple(blocks * block for blocks, block in zip(coarse, fine, strict=True))
    return move.reshaped(call_ufunc(np.multiply, x, y), shape)


@implements(np.vecdot)
def vecdot(x1: Operand, x2: Operand, /, *, axis: Int = -1, keepdims: Flag = False) -> Value:
    x, y = (moveaxis(each, static_int(axis), -1) for each in (x1, x2))
    y = conformed(y, (*y.shape[:-1], x.shape[-1]))
    terms = [Term(each, range(-each.ndim, 0)) for each in (el.conjugated(x), y)]
    found = contracted(terms, range(-max(x.ndim, y.ndim), -1))
    return expand_dims(found, axis) if as_flag(keepdims) else found


@implements(np.linalg.vecdot)
def vecdot_along(x1: Operand, x2: Operand, /, *, axis: Int = -1) -> Value:
    return vecdot(x1, x2, axis=axis)


def matvec(x1: Operand, x2: Operand, /) -> Value:
    if as_array(x1).ndim < 2 or not as_array(x2).shape:
        raise WouldRaise("the operands have too few dimensions")
    columns = matmul(x1, expand_dims(x2, -1))
    return move.reshaped(columns, columns.shape[:-1])


def vecmat(x1: Operand, x2: Operand, /) -> Value:
    return matvec(matrix_transpose(x2), el.conjugated(as_array(x1)))


for _definition in (matvec, vecmat):
    if hasattr(np, _definition.__name__):  # from NumPy 2.2
        implements(getattr(np, _definition.__name__))(_definition)


@implements(np.cross)
def cross(
    a: Operand, b: Operand, axisa: Int = -1, axisb: Int = -1, axisc: Int = -1, axis: Axis = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = moveaxis(a, static_int(axisa), -1), moveaxis(b, static_int(axisb), -1)
    if static_int(x.shape[-1]) != 3 or static_int(y.shape[-1]) != 3:
        raise Unsupported("call-form", "cross() is compiled for vectors of three elements")

    def term(i: int, j: int) -> Value:
        return call_ufunc(np.multiply, getitem(x, (..., i)), getitem(y, (..., j)))

    parts = [call_ufunc(np.subtract, term(i, j), term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, as_axis(axisc, parts[0].ndim + 1))


@implements(np.linalg.cross)
def cross_along(x1: Operand, x2: Operand, /, *, axis: Int = -1) -> Value:
    return cross(x1, x2, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Operand) -> Value:
    if not isinstance(arrays, SEQUENCES):
        raise Unsupported("call-form", "multi_dot() is compiled for a list or a tuple")
    factors = list(map(as_array, arrays))
    require(len(factors), ">=", 2, "expecting at least two arrays")
    if len(factors) == 2:
        return dot(*factors)
    first, *middle, last = factors
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in middle):
        raise WouldRaise("the arrays must be two-dimensional")
    edges: list[Dim] = [first.shape[0] if first.ndim == 2 else 1]
    edges += [*(x.shape[0] for x in factors[1:]), last.shape[1] if last.ndim == 2 else 1]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the least work to multiply factors `start` to `stop`, and where to split them."""

        def work(cut: int) -> int:
            own = likely_size(edges[at] for at in (start, cut, stop))
            return own + cheapest(start, cut)[0] + cheapest(cut, stop)[0]

        return min(((work(cut), cut) for cut in range(start + 1, stop)), default=(0, start))

    def multiplied(start: int, stop: int) -> Value:
        cut = cheapest(start, stop)[1]
        return factors[cut] if cut == start else dot(multiplied(start, cut), multiplied(cut, stop))

    return multiplied(0, len(factors))
