"""A sparse matrix is a list of entries, in any order. Those at the same place add up."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import DType
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.indexing import flatnonzero
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.shapes import run_numbers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import results
from pijit.ops.primitives.ordering import stable_order
from pijit.ops.primitives.reductions import cumsum, reduce_sum
from pijit.ops.primitives.runtime import as_size, defer_unless, ensure, require, size_value
from pijit.ops.primitives.sparse_systems import distinct

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
CLASSES = {f"{form}_{flavour}" for form in FORMATS for flavour in ("array", "matrix")}
MOST_PAIRS = 2**24  # beyond a few for each entry; SciPy needs no memory for them


@dataclass(frozen=True, eq=False)
class Matrix:
    kind: type  # SciPy's class
    data: Value
    rows: Value  # in range
    columns: Value
    shape: tuple[Dim, Dim]
    is_view: bool = False  # SciPy's may share memory with the operands that it was made from
    is_exact: bool = False  # SciPy stores each of its entries
    ndim: int = 2  # a vector has one row

    @property
    def format(self) -> str:
        return self.kind.__name__[:3]

    @property
    def is_legacy(self) -> bool:
        """Return whether it is like `np.matrix`, whose `*` is the matrix product."""
        return self.kind.__name__.endswith("matrix")

    @property
    def count(self) -> Dim:
        return self.rows.shape[0]

    @property
    def is_diagonal(self) -> bool:
        """Return whether it is known to be square, with just its diagonal's entries in order."""
        maker = current().producers.get(self.rows)
        is_in_order = (
            self.rows is self.columns and maker is not None and maker.primitive is move.iota
        )
        return is_in_order and self.shape == (self.count, self.count)

    def transposed(self) -> "Matrix":
        return replace(self, rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def having(self, data: Value) -> "Matrix":
        return replace(self, data=data, is_view=False)

    def taken(self, picks: Value) -> "Matrix":
        data, rows, columns = (move.gather(x, picks) for x in (self.data, self.rows, self.columns))
        return Matrix(self.kind, data, rows, columns, self.shape)


@dataclass(frozen=True, eq=False)
class Factors:
    """This stands for a `SuperLU`. One that was made outside has a matrix with no entries."""

    matrix: Matrix
    ticket: Value
    options: str

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return self.matrix.shape


class Legacy(NamedTuple):
    """This is a dense result that SciPy gives as an `np.matrix`."""

    value: Value


def is_sparse_class(kind: object) -> bool:
    if not isinstance(kind, type) or kind.__name__ not in CLASSES:
        return False
    return class_named(kind.__name__) is kind


def class_named(name: str) -> type:
    return getattr(sys.modules.get("scipy.sparse"), name, object)


def is_factors_class(kind: object) -> bool:
    return kind is getattr(sys.modules.get("scipy.sparse.linalg"), "SuperLU", Factors)


def is_operator_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("scipy.sparse.linalg"), "LinearOperator", ()))


def as_constant(x: Value) -> Value:
    """Mark an array as having no gradient, so that a sparse matrix need not keep its zeros."""
    current().known[as_constant, x] = True
    return x


def note_compressed(major: Value, minor: Value, indices: Value, starts: Value) -> None:
    """Remember the arrays, as SciPy stores them, that the entries' places have come from."""
    if indices.dtype == starts.dtype and indices.dtype in (np.int32, np.int64):
        current().known[note_compressed, major, minor] = conformed(indices, minor.shape), starts


def compressed(matrix: Matrix) -> tuple[Value, Value, bool] | None:
    """Return a matrix's indices, its index pointer and whether it is by columns, if known."""
    for places in ((matrix.rows, matrix.columns), (matrix.columns, matrix.rows)):
        if found := current().known.get((note_compressed, *places)):
            indices, starts = found
            is_by_columns = places[0] is matrix.columns
            if starts.shape[0] - 1 == matrix.shape[is_by_columns]:
                return indices, starts, is_by_columns
    return None


def as_matrix(thing: object, keeps_zeros: bool = False) -> Matrix:
    """Return a sparse operand as it is, and a dense one as a list of entries."""
    if isinstance(thing, Matrix):
        return thing
    x = as_array(thing)
    if x.ndim != 2:
        raise Unsupported("data-type", "sparse arrays are compiled with two axes")
    data, (height, width) = move.reshaped(x, (x.type.size,)), x.shape
    rows = flat(move.reshaped(move.iota(length=height), (height, 1)), x.shape)
    columns = flat(move.iota(length=width), x.shape)
    whole = Matrix(class_named("coo_array"), data, rows, columns, (height, width))
    is_constant = x.literal is not None or (as_constant, x) in current().known
    is_whole = keeps_zeros or (x.type.is_inexact and not is_constant)
    return whole if is_whole else whole.taken(flatnonzero(data))


def flat(x: Value, shape: tuple[Dim, ...]) -> Value:
    whole = move.expanded(x, shape)
    return move.reshaped(whole, (whole.type.size,))


def total_of(x: Value) -> Value:
    return move.reshaped(reduce_sum(x, axes=(0,)), ())


def converted(matrix: Matrix, dtype: DType) -> Matrix:
    """Return a copy of another dtype, or leave that to SciPy if it matters when entries add up."""
    own, found = matrix.data.dtype, matrix.having(el.cast(matrix.data, dtype))
    rounds = dtype.kind in "biu" and not np.can_cast(own, dtype)
    if not (rounds or (matrix.format == "coo" and _saturates(own) and own != dtype)):
        return found
    found, slots = _merged(found)
    added_first = el.cast(move.tally(slots, found.count, matrix.data), dtype)
    ensure(el.equal(found.data, added_first), "repeated sparse entries change their dtype")
    return found


def _saturates(dtype: DType) -> bool:
    """Return whether a sum of a few such numbers may be out of their range."""
    return dtype.itemsize < 4


def summed(matrix: Matrix) -> Matrix:
    """Add up repeated entries where SciPy does. For most dtypes that can wait."""
    return merged(matrix) if _saturates(matrix.data.dtype) else matrix


def joined(parts: Sequence[Matrix], shape: tuple[Dim, Dim]) -> Matrix:
    """Return a matrix with the entries of all these, which have one dtype."""
    if len(parts) == 1:
        return Matrix(parts[0].kind, parts[0].data, parts[0].rows, parts[0].columns, shape)
    fields = zip(*((x.data, x.rows, x.columns) for x in parts), strict=True)
    data, rows, columns = (move.concatenate(*each, axis=0) for each in fields)
    return Matrix(parts[0].kind, data, rows, columns, shape)


def merged_with(matrix: Matrix, rows: Value, columns: Value) -> tuple[Matrix, Value]:
    """Return the matrix with one entry at each place, these included, and which entry each has."""
    zeros = move.filled(0, matrix.data.dtype, rows.shape)
    both = joined([matrix, Matrix(matrix.kind, zeros, rows, columns, matrix.shape)], matrix.shape)
    found, slots = _merged(both)
    return found, move.along(slots, 0, matrix.count, rows.shape[0])


def merged(matrix: Matrix) -> Matrix:
    return _merged(matrix)[0]


def _merged(matrix: Matrix) -> tuple[Matrix, Value]:
    require(matrix.shape[0] * matrix.shape[1], "<", 2**62, "there are too many places to number")
    width = size_value(matrix.shape[1])
    keys = matrix.rows * width + matrix.columns
    slots, firsts, number = results(distinct, keys)
    count = as_size(number, minimum=0)
    keys, width = move.gather(keys, move.along(firsts, 0, 0, count)), el.maximum(width, 1)
    data = move.tally(slots, count, matrix.data)
    return Matrix(matrix.kind, data, keys // width, keys % width, matrix.shape), slots


def looked_up(matrix: Matrix, rows: Value, columns: Value) -> Value:
    found, slots = merged_with(matrix, rows, columns)
    return move.gather(found.data, slots)


def pairs(left: Value, right: Value, limit: Dim) -> tuple[Value, Value]:
    """Return all pairs of positions at which two vectors of numbers below `limit` are equal."""
    counts = move.tally(right, limit)
    each = move.gather(counts, left)
    ends, total = cumsum(each, axis=0), total_of(each)
    most = size_value(MOST_PAIRS + 16 * (left.shape[0] + right.shape[0]))
    defer_unless(total <= most, "a sparse product has very many terms")
    count = as_size(total, minimum=0)
    firsts, shifts = run_numbers(ends, count), move.gather(cumsum(counts, axis=0), left) - ends
    ranks = move.gather(shifts, firsts) + move.iota(length=count)
    return firsts, move.gather(stable_order(right, 0), ranks)


def to_dense(matrix: Matrix) -> Value:
    zeros = move.filled(0, matrix.data.dtype, matrix.shape)
    return move.add_at(zeros, matrix.data, matrix.rows, matrix.columns)
