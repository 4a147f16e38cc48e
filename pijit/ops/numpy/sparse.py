"""Sparse matrices as lists of entries. Entries at the same place add up."""

from typing import NamedTuple

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ops.numpy.arguments import Ints, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.calculus import diff
from pijit.ops.numpy.indexing import getitem
from pijit.ops.numpy.operands import as_array, common_dtype
from pijit.ops.numpy.options import as_shape
from pijit.ops.numpy.selecting import as_indices
from pijit.ops.numpy.shapes import run_numbers, transpose
from pijit.ops.numpy.statistics import max_
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, ensure, require


class Pattern(NamedTuple):
    """A pattern holds a sparse matrix's shape, and the in-range row and column of each entry."""

    rows: Value
    columns: Value
    shape: tuple[Dim, Dim]

    def transposed(self) -> "Pattern":
        return Pattern(self.columns, self.rows, (self.shape[1], self.shape[0]))


def _vector(indices: Operand) -> Value:
    found = as_indices(indices)
    require(found.ndim, "==", 1, "the indices must be a vector")
    return found


def _extent(indices: Value) -> Dim:
    ensure(indices >= 0, "a sparse index is negative")
    return as_size(max_(indices) + 1, minimum=0)


def _two_lengths(shape: Ints) -> tuple[Dim, Dim]:
    dims = as_shape(shape)
    if len(dims) != 2:
        raise Unsupported("data-type", "sparse arrays are compiled with two axes")
    return dims[0], dims[1]


def _ensure_within(indices: Value, length: Dim) -> None:
    ensure((indices >= 0) & (indices < length), "a sparse index is out of range")


def from_coordinates(rows: Operand, columns: Operand, shape: Ints | None) -> Pattern:
    first = _vector(rows)
    second = conformed(_vector(columns), first.shape)
    dims = (_extent(first), _extent(second)) if shape is None else _two_lengths(shape)
    _ensure_within(first, dims[0])
    _ensure_within(second, dims[1])
    return Pattern(first, second, dims)


def from_compressed(
    indices: Operand, indptr: Operand, shape: Ints | None, by_columns: bool
) -> Pattern:
    minor, starts = _vector(indices), _vector(indptr)
    (count,), lines = minor.shape, starts.shape[0] - 1
    require(lines, ">=", 0, "the index pointer is empty")
    dims = (lines, _extent(minor)) if shape is None else _two_lengths(shape)
    if by_columns and shape is not None:
        dims = dims[1], dims[0]
    require(lines, "==", dims[0], "the index pointer does not match the shape")
    _ensure_within(minor, dims[1])
    ensure(diff(starts) >= 0, "the index pointer falls")
    spans_all = el.equal(getitem(starts, 0), 0) & el.equal(getitem(starts, -1), count)
    ensure(spans_all, "the index pointer does not span the entries")
    pattern = Pattern(run_numbers(move.along(starts, 0, 1, lines), count), minor, dims)
    return pattern.transposed() if by_columns else pattern


def to_dense(pattern: Pattern, data: Value) -> Value:
    zeros = move.filled(0, data.dtype, pattern.shape)
    return move.add_at(zeros, conformed(data, pattern.rows.shape), pattern.rows, pattern.columns)


def times_dense(pattern: Pattern, data: Value, dense: Operand) -> Value:
    x, (height, width) = as_array(dense), pattern.shape
    if not x.shape:
        raise WouldRaise("a scalar is not an operand of a matrix product")
    if x.ndim > 2:
        raise Unsupported("call-form", "a sparse matrix is multiplied by a vector or a matrix")
    dtype, rest = common_dtype(data, x), x.shape[1:]
    picked = move.gather(el.cast(conformed(x, (width, *rest)), dtype), pattern.columns)
    weights = el.cast(conformed(data, pattern.rows.shape), dtype)
    terms = move.reshaped(weights, weights.shape + (1,) * len(rest)) * picked
    return move.add_at(move.filled(0, dtype, (height, *rest)), terms, pattern.rows)


def dense_times(pattern: Pattern, data: Value, dense: Operand) -> Value:
    return transpose(times_dense(pattern.transposed(), data, transpose(dense)))
