"""These helpers on stacks of matrices are what the derivatives of linear algebra are written in."""

import functools

from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import matmul, reduce_max, reduce_sum, swap_last


def adjoint(x: Value) -> Value:
    return el.conjugated(swap_last(x))


def chain(*factors: Value) -> Value:
    return functools.reduce(matmul, factors)


def real(x: Value) -> Value:
    return el.real_part(x) if x.type.is_complex else x


def as_row(x: Value) -> Value:
    return move.reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return move.reshaped(x, (*x.shape, 1))


def as_factor(x: Value) -> Value:
    """Reshape one number for each matrix to `(..., 1, 1)`, so that it scales a stack of them."""
    return move.reshaped(x, (*x.shape, 1, 1))


def heights(rows: Dim, columns: Dim, k: Dim = 0) -> Value:
    """Return the matrix `column - row - k`, which is 0 on the k-th diagonal and positive above."""
    column, row = move.iota(length=columns), as_column(move.iota(length=rows))
    return column - (row if k == 0 else row + k)


def diagonal_mask(x: Value) -> Value:
    return el.equal(heights(*x.shape[-2:]), 0)


def on_diagonal(x: Value, elsewhere: Value | float = 0) -> Value:
    return el.where(diagonal_mask(x), x, elsewhere)


def lower_part(x: Value) -> Value:
    return el.where(heights(*x.shape[-2:]) <= 0, x, 0)


def upper_part(x: Value) -> Value:
    return el.where(heights(*x.shape[-2:]) >= 0, x, 0)


def traces(x: Value) -> Value:
    """Return the trace of each matrix, with its two axes kept at length 1."""
    return reduce_sum(on_diagonal(x), axes=(x.ndim - 2, x.ndim - 1))


def reversed_rows(x: Value) -> Value:
    return move.flipped(x, x.ndim - 2)


def half_turned(x: Value) -> Value:
    """Reverse the rows and the columns, which makes a lower triangle an upper one."""
    return move.flipped(reversed_rows(x), x.ndim - 1)


def folded_down(gradient: Value) -> Value:
    """Turn the gradient of a Hermitian matrix into that of the lower triangle that stores it."""
    both = gradient + adjoint(gradient)
    return lower_part(on_diagonal(0.5 * both, both))


def hermitian_of(lower: Value) -> Value:
    """Return the Hermitian matrix that has this lower triangle."""
    half = lower_part(on_diagonal(0.5 * lower, lower))
    return half + adjoint(half)


def magnitudes(x: Value) -> Value:
    return el.hypot(*complexes.parts(x)) if x.type.is_complex else el.absolute(x)


def largest_magnitudes(x: Value) -> Value:
    """Return the largest magnitude in each matrix, or 0 if it is empty, keeping the two axes."""
    *batch, rows, columns = x.shape
    flat = move.reshaped(magnitudes(x), (*batch, 1, rows * columns))
    flat = move.concatenate(flat, move.filled(0, flat.dtype, (*batch, 1, 1)), axis=x.ndim - 1)
    return reduce_max(flat, axes=(x.ndim - 1,))


def column_sums(x: Value) -> Value:
    return reduce_sum(x, axes=(x.ndim - 2,))


def column_lengths(x: Value) -> Value:
    return el.sqrt(column_sums(el.square(magnitudes(x))))


def columns_of(x: Value, start: Dim, stop: Dim) -> Value:
    if (start, stop) == (0, x.shape[-1]):
        return x
    return move.along(x, x.ndim - 1, start, stop - start)


def rows_of(x: Value, start: Dim, stop: Dim) -> Value:
    if (start, stop) == (0, x.shape[-2]):
        return x
    return move.along(x, x.ndim - 2, start, stop - start)


def side_by_side(*blocks: Value) -> Value:
    return move.concatenate(*blocks, axis=blocks[0].ndim - 1)


def zeros_like(x: Value) -> Value:
    return move.filled(0, x.dtype, x.shape)
