"""`numpy.linalg`: linear systems, powers, determinants and traces."""

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from pijit._support.errors import WouldRaise
from pijit.ir.graph import Primitive, Value
from pijit.ir.sizes import product
from pijit.ir.types import FLOAT, DType
from pijit.ops.numpy.arguments import Axes, DTypeArg, Flag, Int, Operand
from pijit.ops.numpy.broadcasting import aligned, common_shape, conformed
from pijit.ops.numpy.creation import eye
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import SEQUENCES, as_axes, as_flag, one_or_many
from pijit.ops.numpy.products import matmul
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.shapes import diagonal_span, moveaxis, ravel, reshape
from pijit.ops.numpy.statistics import max_, sum_
from pijit.ops.numpy.ufuncs import if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import linalg
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked, results
from pijit.ops.primitives.reductions import swap_last
from pijit.ops.primitives.runtime import as_size, require, static_int


def result_dtype(*operands: Value) -> DType:
    return np.result_type(*(x.dtype if x.type.is_inexact else FLOAT for x in operands))


def widened(x: Value, dtype: DType) -> Value:
    """Cast `x` to double precision, complex if `dtype` is, as `np.linalg` does before it works."""
    return el.cast(x, np.promote_types(dtype, FLOAT))


def narrowed(x: Value, dtype: DType) -> Value:
    """Cast `x` to the precision of `dtype`, keeping `x` real or complex as it is."""
    real = np.finfo(dtype).dtype
    return el.cast(x, np.promote_types(real, np.complex64) if x.type.is_complex else real)


def as_matrices(a: Operand) -> tuple[Value, DType]:
    """Return a stack of matrices in double precision, and the dtype that results are to have."""
    x = as_array(a)
    if x.ndim < 2:
        raise WouldRaise("the array must be at least two-dimensional")
    return widened(x, result_dtype(x)), result_dtype(x)


def as_squares(a: Operand) -> tuple[Value, DType]:
    x, dtype = as_matrices(a)
    return conformed(x, (*x.shape[:-1], x.shape[-2])), dtype


def on_squares(primitive: Primitive, a: Operand, **attributes: object) -> list[Value]:
    """Run a primitive on square matrices in double precision; give its results `a`'s precision."""
    x, dtype = as_squares(a)
    return [narrowed(part, dtype) for part in checked(primitive, x, **attributes)]


def as_system(a: Operand, b: Operand) -> tuple[Value, Value, DType]:
    """Prepare `a` and `b` for solving `a @ x = b`: stacks of matrices, and the result's dtype."""
    left, right = as_array(a), as_array(b)
    dtype = result_dtype(left, right)
    left, right = as_squares(left)[0], mat.as_column(right) if right.ndim == 1 else right
    right = as_matrices(right)[0]
    right = conformed(right, move.replaced(right.shape, right.ndim - 2, left.shape[-1]))
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    left, right = (
        move.expanded(aligned(widened(x, dtype), batch + x.shape[-2:]), batch + x.shape[-2:])
        for x in (left, right)
    )
    return left, right, dtype


def as_solution(x: Value, b: Operand, dtype: DType) -> Value:
    return narrowed(move.reshaped(x, x.shape[:-1]) if as_array(b).ndim == 1 else x, dtype)


def one_norms(x: Value) -> Value:
    """Return each matrix's largest sum of magnitudes in a column, keeping the two axes."""
    return max_(mat.column_sums(mat.magnitudes(x)), -1, keepdims=True, initial=0)


@implements(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Value:
    left, right, dtype = as_system(a, b)
    return as_solution(linalg.solution(left, right), b, dtype)


@implements(np.linalg.inv)
def inv(a: Operand) -> Value:
    return on_squares(linalg.inv, a)[0]


@implements(np.linalg.tensorinv)
def tensorinv(a: Operand, ind: Int = 2) -> Value:
    x, cut = as_array(a), static_int(ind)
    require(cut, ">=", 1, "invalid ind argument")
    front, back = x.shape[:cut], x.shape[cut:]
    return reshape(inv(reshape(x, (product(front), product(back)))), back + front)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Operand, b: Operand, axes: Axes = None) -> Value:
    x, right = as_array(a), as_array(b)
    if axes is not None:
        if not isinstance(axes, SEQUENCES) and not as_array(axes).shape:
            raise WouldRaise("the axes are not a sequence")
        x = moveaxis(x, axes, range(-len(one_or_many(axes)), 0))
    shape = x.shape[right.ndim - x.ndim :]
    return reshape(solve(reshape(x, (product(shape),) * 2), ravel(right)), shape)


@implements(np.linalg.matrix_power, may_alias=True)
def matrix_power(a: Operand, n: Int) -> Value:
    x, exponent = as_array(a), static_int(n)
    shape = as_squares(x)[0].shape
    if exponent == 0:
        return move.expanded(eye(shape[-1], dtype=x.dtype), shape)
    return _positive_power(inv(x) if exponent < 0 else x, abs(exponent))


def _positive_power(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    root = _positive_power(x, exponent // 2)
    return matmul(matmul(root, root), x) if exponent % 2 else matmul(root, root)


@implements(np.linalg.cholesky)
def cholesky(a: Operand, /, *, upper: Flag = False) -> Value:
    if not as_flag(upper):
        return on_squares(linalg.cholesky, a)[0]
    as_squares(a)  # for its checks
    factor = cholesky(swap_last(as_array(a)))
    return swap_last(if_finite(factor, "a Cholesky factor is not finite"))


@implements(np.linalg.det)
def det(a: Operand) -> Value:
    x, dtype = as_squares(a)
    return narrowed(linalg.det(x), dtype)


@implements(np.linalg.slogdet)
def slogdet(a: Operand) -> tuple[Value, ...]:
    x, dtype = as_squares(a)
    return SlogdetResult._make(narrowed(part, dtype) for part in results(linalg.slogdet, x))


@implements(np.trace, np.ndarray.trace)
def trace(
    a: Operand, offset: Int = 0, axis1: Int = 0, axis2: Int = 1, dtype: DTypeArg = None
) -> Value:
    x, shift = as_array(a), as_size(offset)
    pair = as_axes((axis1, axis2), x.ndim)
    x = move.transposed(x, [*pair, *(axis for axis in range(x.ndim) if axis not in pair)])
    *starts, count = diagonal_span(x.shape[0], x.shape[1], shift)
    steps = move.iota(length=count)
    return sum_(move.gather(x, *(steps if at == 0 else steps + at for at in starts)), 0, dtype)


@implements(np.linalg.trace)
def trace_of_matrices(x: Operand, /, *, offset: Int = 0, dtype: DTypeArg = None) -> Value:
    return trace(x, offset, -2, -1, dtype)
