"""These operations take and assign parts of a sparse matrix."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import DType, Kind
from pijit.ops.numpy.arguments import Int
from pijit.ops.numpy.broadcasting import aligned, broadcast_together, common_shape, conformed
from pijit.ops.numpy.indexing import flatnonzero, getitem, position_in, slice_box
from pijit.ops.numpy.operands import as_array, fitted, with_kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, least, require, size_value, static_int
from pijit.ops.sparse.entries import (
    Legacy,
    Matrix,
    flat,
    looked_up,
    merged_with,
    pairs,
    to_dense,
    total_of,
)
from pijit.ops.sparse.table import defines, dense_like, like, sampled

MOST_SEARCHED = 2**14  # entries, for one row in each trip of a loop, which SciPy need not search
SMALL = 2**10  # places

Shape = tuple[Dim, Dim]


class Places(NamedTuple):
    """These are the rows and columns that a subscript picks. They broadcast to `shape`."""

    rows: Value
    columns: Value
    shape: tuple[Dim, ...]
    sample: tuple[Any, ...]  # a subscript of the same form, for a small matrix

    def flattened(self) -> tuple[Value, Value]:
        return flat(self.rows, self.shape), flat(self.columns, self.shape)


def _pair(key: Any) -> tuple[Any, Any]:
    items = key if type(key) is tuple else (key, slice(None))
    if len(items) != 2 or any(each is None or each is ... for each in items):
        raise Unsupported("call-form", "a sparse matrix is compiled with two subscripts")
    return items[0], items[1]


def _picks(item: Any, length: Dim) -> Value:
    if isinstance(item, slice) or as_array(item).shape:
        return getitem(move.iota(length=length), item)
    return size_value(position_in(as_size(item), length))


def places(shape: Shape, key: Any) -> Places:
    items = _pair(key)
    picks = [_picks(item, length) for item, length in zip(items, shape, strict=True)]
    sample = tuple(
        slice(None) if type(item) is slice else np.zeros([1 + (n != 1) for n in x.shape], int)[()]
        for item, x in zip(items, picks, strict=True)
    )
    rows, columns = picks
    if slice in map(type, items):
        if max(rows.ndim, columns.ndim) > 1:
            raise Unsupported("call-form", "a sparse matrix has a slice beside a matrix of indices")
        rows = move.reshaped(rows, (rows.type.size, 1))
    rows, columns = broadcast_together(rows, columns)
    return Places(rows, columns, common_shape(rows.shape, columns.shape), sample)


def is_block(at: Places) -> bool:
    """Return whether the places are where some rows cross some columns."""
    return at.rows.shape[1:] == (1,) and at.columns.shape[:-1] in ((), (1,))


def is_small_block(at: Places) -> bool:
    count = current().hint(at.shape[0] * at.shape[-1])
    return is_block(at) and count is not None and count <= SMALL


def _require_quick_search(matrix: Matrix) -> None:
    if current().is_repeating and (current().hint(matrix.count) or 0) > MOST_SEARCHED:
        raise Unsupported("call-form", "a loop takes single lines of a large sparse matrix")


def _run_of_rows(matrix: Matrix, start: Dim, length: Dim) -> Matrix:
    moved = replace(matrix, rows=matrix.rows - start, shape=(length, matrix.shape[1]))
    return moved.taken(flatnonzero((moved.rows >= 0) & (moved.rows < length)))


def _some_rows(matrix: Matrix, item: Any, picks: Value) -> Matrix:
    height, width = matrix.shape
    if isinstance(item, slice) and item.step is None:
        if item.start is None and item.stop is None:
            return matrix
        start, _, length = slice_box(item, height)
        return _run_of_rows(matrix, start, length)
    entries, rows = pairs(matrix.rows, flat(picks, picks.shape), height)
    return replace(matrix.taken(entries), rows=rows, shape=(picks.type.size, width))


@defines("__getitem__")
def subscripted(matrix: Matrix, key: Any) -> Matrix | Value | Legacy:
    at, items = places(matrix.shape, key), _pair(key)
    sample = sampled("__getitem__", matrix, at.sample)
    if at.shape[:1] in ((), (1,)) or at.shape[1:] == (1,):
        _require_quick_search(matrix)
    if not at.shape:
        is_there = el.equal(matrix.rows, at.rows) & el.equal(matrix.columns, at.columns)
        return with_kind(total_of(el.where(is_there, matrix.data, 0)), Kind.SCALAR)
    if isinstance(sample, np.ndarray):
        found = looked_up(matrix, *at.flattened())
        return dense_like(sample, move.reshaped(found, (1,) * (sample.ndim - 1) + found.shape))
    is_single = [isinstance(each, np.integer) for each in at.sample]
    if any(is_single) and max(map(np.ndim, at.sample)) < 2:
        turned, items = (matrix, items) if is_single[0] else (matrix.transposed(), items[::-1])
        column = _row(turned, items[0]).transposed()
        line = _some_rows(column, items[1], _picks(items[1], column.shape[0])).transposed()
        line = line if sample.ndim == 1 or sample.shape[0] == 1 else line.transposed()
        return replace(line, kind=type(sample), ndim=sample.ndim)
    if not is_block(at):
        raise Unsupported("call-form", "scattered entries become a sparse matrix")
    some = _some_rows(like(sample, matrix), items[0], at.rows).transposed()
    return _some_rows(some, items[1], at.columns).transposed()


def _row(matrix: Matrix, number: Int) -> Matrix:
    _require_quick_search(matrix)
    return _run_of_rows(matrix, position_in(as_size(number), matrix.shape[0]), 1)


@defines(".getrow")
def getrow(matrix: Matrix, i: Int) -> Matrix:
    return _row(like(sampled(".getrow", matrix, 0), matrix), i)


@defines(".getcol")
def getcol(matrix: Matrix, j: Int) -> Matrix:
    return _row(like(sampled(".getcol", matrix, 0), matrix).transposed(), j).transposed()


def assignment(shape: Shape, dtype: DType, key: Any, given: Any) -> tuple[Value, Value, Value]:
    """Return the rows, the columns and the values of `matrix[key] = given`, as vectors."""
    at = places(shape, key)
    if isinstance(given, Matrix):
        value = conformed(to_dense(given), at.shape)
    else:
        value = as_array(given)
        require(len(at.shape) if at.shape else -value.ndim, ">=", 0, "an item is given a sequence")
        own, wanted = (tuple(n for n in each if n != 1) for each in (value.shape, at.shape))
        if len(own) == len(wanted):
            value = move.reshaped(conformed(move.reshaped(value, own), wanted), at.shape)
    return *at.flattened(), flat(aligned(fitted(value, dtype), at.shape), at.shape)


def new_diagonal(shape: Shape, dtype: DType, values: Any, k: Int = 0) -> tuple[Value, Value, Value]:
    """Return the rows, the columns and the values of `matrix.setdiag(values, k)`."""
    value, k = fitted(as_array(values), dtype), static_int(k)
    length = least(shape[0] + min(k, 0), shape[1] - max(k, 0))
    require(length if value.ndim < 2 else 0, ">=", 1, "the diagonal does not fit")
    if value.shape:
        value = move.along(value, 0, 0, length := least(length, value.shape[0]))
    steps = move.iota(length=length)
    return steps - min(k, 0), steps + max(k, 0), flat(value, (length,))


ASSIGNMENTS: dict[str, Any] = {"__setitem__": assignment, ".setdiag": new_diagonal}


def _assigned(matrix: Matrix, rows: Value, columns: Value, values: Value) -> Matrix:
    found, slots = merged_with(matrix, rows, columns)
    buffers.store(buffers.write, data := buffers.allocate(found.data), values, slots)
    return found.having(buffers.read(data))


@defines("__setitem__")
def after_assignment(matrix: Matrix, key: Any, given: Any) -> Matrix:
    return _assigned(matrix, *assignment(matrix.shape, matrix.data.dtype, key, given))


@defines(".setdiag")
def after_setdiag(matrix: Matrix, values: Any, k: Int = 0) -> Matrix:
    return _assigned(matrix, *new_diagonal(matrix.shape, matrix.data.dtype, values, k))
