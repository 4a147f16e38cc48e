"""These operations make sparse matrices: from stored arrays, from diagonals, and from blocks."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import INT
from pijit.ops.numpy.arguments import DTypeArg, Flag, Int, Ints, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.calculus import diff
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.indexing import flatnonzero, getitem
from pijit.ops.numpy.operands import as_array, common_dtype
from pijit.ops.numpy.options import SEQUENCES, as_dtype, as_flag, as_length, as_shape
from pijit.ops.numpy.selecting import as_indices
from pijit.ops.numpy.shapes import run_numbers
from pijit.ops.numpy.statistics import max_
from pijit.ops.numpy.ufuncs import if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import (
    as_size,
    defer_unless,
    ensure,
    least,
    require,
    size_test,
    size_value,
    static_int,
)
from pijit.ops.sparse.arithmetic import NOT_FINITE, add
from pijit.ops.sparse.conversions import in_format
from pijit.ops.sparse.entries import (
    CLASSES,
    Matrix,
    as_matrix,
    class_named,
    converted,
    flat,
    joined,
    merged,
    note_compressed,
    summed,
    total_of,
)
from pijit.ops.sparse.table import defines, function_named, like, sampled

Grid = Sequence[Sequence[object]]


def stored_in(kind: type, part: Callable[[str], Any]) -> tuple[Any, ...]:
    """Return the argument that makes a matrix again, given a function that reads its attributes."""
    if (form := kind.__name__[:3]) in ("dok", "lil"):
        raise Unsupported("data-type", f"a {kind.__name__} from outside is not compiled")
    if form == "coo":
        return part("data"), (part("row"), part("col"))
    return part("data"), *map(part, ["offsets"] if form == "dia" else ["indices", "indptr"])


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


def _from_coordinates(kind: type, data: Value, places: Any, shape: Ints | None) -> Matrix:
    rows, columns = (conformed(_vector(each), data.shape) for each in places)
    dims = (_extent(rows), _extent(columns)) if shape is None else _two_lengths(shape)
    _ensure_within(rows, dims[0])
    _ensure_within(columns, dims[1])
    return Matrix(kind, data, rows, columns, dims)


def _lines(indices: Operand, indptr: Operand, count: Dim) -> tuple[Value, Value, Dim]:
    """Return each entry's line and its place in that, and the number of lines."""
    minor, starts = conformed(_vector(indices), (count,)), _vector(indptr)
    require(lines := starts.shape[0] - 1, ">=", 0, "the index pointer is empty")
    ensure(diff(starts) >= 0, "the index pointer falls")
    spans_all = el.equal(getitem(starts, 0), 0) & el.equal(getitem(starts, -1), count)
    ensure(spans_all, "the index pointer does not span the entries")
    major = run_numbers(move.along(starts, 0, 1, lines), count)
    note_compressed(major, minor, as_array(indices), as_array(indptr))
    return major, minor, lines


def _from_compressed(kind: type, data: Value, indices: Any, shape: Ints | None) -> Matrix:
    form = kind.__name__[:3]
    require(data.ndim, "==", 3 if form == "bsr" else 1, "the data have the wrong rank")
    major, minor, lines = _lines(indices[0], indices[1], data.shape[0])
    tall, wide = data.shape[1:] or (1, 1)
    dims = (lines * tall, _extent(minor) * wide) if shape is None else _two_lengths(shape)
    dims = dims[::-1] if form == "csc" and shape is not None else dims
    require(lines * tall, "==", dims[0], "the index pointer does not match the shape")
    if form == "bsr":
        major, minor = (move.reshaped(x, (*x.shape, 1, 1)) for x in (major, minor))
        major = flat(major * tall + move.reshaped(move.iota(length=tall), (tall, 1)), data.shape)
        minor = flat(minor * wide + move.iota(length=wide), data.shape)
    _ensure_within(minor, dims[1])
    found = Matrix(kind, flat(data, data.shape), major, minor, dims)
    return found.transposed() if form == "csc" else found


def _from_bands(kind: type, data: Value, offsets: Operand, shape: Ints | None) -> Matrix:
    if shape is None or data.ndim != 2:
        raise Unsupported("call-form", "diagonals are compiled as a matrix, and with a shape")
    shifts, (height, width) = conformed(_vector(offsets), data.shape[:1]), _two_lengths(shape)
    column = move.reshaped(shifts, (*shifts.shape, 1))
    equal = flat(el.cast(el.equal(column, shifts), INT), shifts.shape * 2)
    ensure(el.equal(total_of(equal), shifts.shape[0]), "an offset is repeated")
    steps = move.iota(length=data.shape[1])
    rows, columns = flat(steps - column, data.shape), flat(steps, data.shape)
    whole = Matrix(kind, flat(data, data.shape), rows, columns, (height, width))
    return whole.taken(flatnonzero((rows >= 0) & (rows < height) & (columns < width)))


def _is_integer(thing: object) -> bool:
    if isinstance(thing, Value):
        return not thing.shape and thing.dtype.kind in "iu"
    return isinstance(thing, int | np.integer | Size)


def construct(
    name: str, arg1: Any, shape: Ints | None = None, dtype: DTypeArg = None, copy: Flag = False
) -> Matrix:
    kind, form = class_named(name), name[:3]
    if type(arg1) is not tuple:
        found = as_matrix(arg1)
        for have, want in zip(found.shape, _two_lengths(shape or found.shape), strict=True):
            require(have, "==", want, "the shape is not that of the matrix")
        is_view = found is arg1 and in_format(found, form).is_view and not as_flag(copy)
        if is_view and form in ("dok", "lil"):
            raise Unsupported("call-form", f"{name}() shares the entries of another")
        found = summed(found) if found is arg1 and found.format == "coo" != form else found
        found = replace(found, kind=kind, is_view=is_view)
        is_kept = dtype is None or as_dtype(dtype) == found.data.dtype
        return found if is_kept else converted(found, as_dtype(dtype))
    if len(arg1) == 2 and all(map(_is_integer, arg1)) and shape is None:
        none, data = move.filled(0, INT, (0,)), move.filled(0, as_dtype(dtype), (0,))
        return Matrix(kind, data, none, none, _two_lengths(arg1))
    if not arg1:
        raise WouldRaise(f"{name}() is given an empty tuple")
    given, *indices = arg1
    is_pair = len(indices) == 1 and isinstance(indices[0], SEQUENCES) and len(indices[0]) == 2
    data = asarray(given, dtype)
    if form == "dia" and len(indices) == 1:
        found = _from_bands(kind, data, indices[0], shape)
    elif form in ("bsr", "csc", "csr") and len(indices) == 2:
        found = _from_compressed(kind, data, indices, shape)
    elif form in ("coo", "csc", "csr") and is_pair:
        found = _from_coordinates(kind, data, indices[0], shape)
    else:
        raise Unsupported("call-form", f"{name}() is not compiled with these arguments")
    is_converted = len(indices) == 1 and form in ("csc", "csr")
    found = summed(found) if is_converted else found
    return replace(found, is_view=not (is_converted or as_flag(copy)), is_exact=form != "dia")


def _band(kind: type, diagonal: Value, offset: Dim, shape: tuple[Dim, Dim]) -> Matrix:
    first, start = (-offset, 0) if current().decide(offset, "<", 0) else (0, offset)
    require(start, ">=", 0, "the sign of an offset depends on the data")
    length = least(shape[0] - first, shape[1] - start)
    require(length, ">=", 0, "an offset is out of bounds")
    if diagonal.shape and not current().decide(diagonal.shape[0], "==", 1):
        require(diagonal.shape[0], ">=", length, "a diagonal is too short")
        data = move.along(diagonal, 0, 0, length)
    else:
        data = move.expanded(move.reshaped(diagonal, ()), (length,))
    steps = move.iota(length=length)
    rows, columns = (steps if shift == 0 else steps + shift for shift in (first, start))
    return Matrix(kind, data, rows, columns, shape)


def _items(thing: Any) -> list[Any]:
    if isinstance(thing, Value) and thing.shape:
        return [getitem(thing, k) for k in range(static_int(thing.shape[0]))]
    if not isinstance(thing, SEQUENCES):
        raise Unsupported("call-form", "diagonals and their offsets are compiled as sequences")
    return list(thing)


def _diagonals(
    name: str,
    diagonals: Any,
    offsets: Any = 0,
    shape: Ints | None = None,
    format: str | None = None,
    dtype: DTypeArg = None,
) -> Matrix:
    if _is_integer(offsets):
        diagonals, offsets = [as_array(diagonals)], [offsets]
        require(diagonals[0].ndim, "==", 1, "one offset needs one diagonal")
    parts, shifts = [*map(as_array, _items(diagonals))], [*map(as_size, _items(offsets))]
    if not parts or len(parts) != len(shifts) or any(part.ndim > 1 for part in parts):
        raise WouldRaise("the diagonals do not match their offsets")
    for one, other in itertools.combinations(shifts, 2):
        require(one, "!=", other, "an offset is repeated")
    if dtype is None and common_dtype(*parts).kind not in "fc":
        if inspect.signature(function_named(name)).parameters["dtype"].default is not None:
            raise Unsupported("data-type", f"this SciPy warns that {name}() casts integers")
        dtype = sampled(name, np.ones(2, common_dtype(*parts))).dtype
    if shape is None:
        sign = -1 if current().decide(shifts[0], "<", 0) else 1
        shape = ((parts[0].shape or (1,))[0] + sign * shifts[0],) * 2
    target, dims = as_dtype(common_dtype(*parts) if dtype is None else dtype), _two_lengths(shape)
    kind = type(sampled(name, np.ones(2), format=format))
    bands = (_band(kind, el.cast(x, target), k, dims) for x, k in zip(parts, shifts, strict=True))
    return joined([*bands], dims)


@defines("diags_array")
def diags_array(diagonals: Any, /, **options: Any) -> Matrix:
    if not options.keys() <= {"offsets", "shape", "format", "dtype"}:
        raise WouldRaise("diags_array() is given an unknown option")
    return _diagonals("diags_array", diagonals, **options)


@defines("spdiags")
def spdiags(
    data: Any, diags: Any, m: Any = None, n: Int | None = None, format: str | None = None
) -> Matrix:
    kind = type(sampled("spdiags", np.ones((1, 2)), [0], 2, 2, format))
    bands = as_array(data)
    if m is None and n is None:
        require(bands.ndim, "==", 2, "the diagonals have no length")
        m = n = bands.shape[1]
    bands = move.reshaped(bands, (1, *bands.shape)) if bands.ndim == 1 else bands
    found = _from_bands(
        kind, bands, [diags] if _is_integer(diags) else diags, m if n is None else (m, n)
    )
    return replace(found, is_view=found.format == "dia")


def _eye(
    name: str,
    m: Int,
    n: Int | None = None,
    k: Int = 0,
    dtype: DTypeArg = float,
    format: str | None = None,
) -> Matrix:
    sample, shape = sampled(name, 2, dtype=dtype, format=format), (m, m if n is None else n)
    one = current().literal(1, as_dtype(sample.dtype))
    return _band(type(sample), one, as_size(k), (as_length(shape[0]), as_length(shape[1])))


@defines("eye_array")
def eye_array(
    m: Int, n: Int | None = None, *, k: Int = 0, dtype: DTypeArg = float, format: str | None = None
) -> Matrix:
    return _eye("eye_array", m, n, k, dtype, format)


@defines("identity")
def identity(n: Int, dtype: DTypeArg = float, format: str | None = None) -> Matrix:
    return _eye("identity", n, None, 0, dtype, format)


def _has_blocks(a: Matrix, b: Matrix, is_dense: bool) -> bool:
    """Return and check whether `kron` gives BSR, which it does if `b` is at least half full."""
    size = b.shape[0] * b.shape[1]
    if not (is_dense or current().decide(2 * b.count, ">=", size)):
        defer_unless(size_test(2 * b.count, "<", size), "kron() may give blocks")
        return False
    left, right = (total_of(el.cast(el.not_equal(merged(x).data, 0), INT)) for x in (a, b))
    defer_unless((left > 0) & (2 * right >= size_value(size)), "kron() may not give blocks")
    return True


@defines("kron")
def kron(A: Any, B: Any, format: str | None = None) -> Matrix:
    a, b = as_matrix(A), as_matrix(B)
    inner = np.eye(3, dtype=b.data.dtype)
    if format is None and _has_blocks(a, b, b is not B):
        inner[:] = 1
    outer = A if a is A else np.ones((2, 2), a.data.dtype)
    sample = sampled("kron", outer, b.kind(inner) if b is B else inner, format)
    a, b = like(sample, a), like(sample, b)

    def outer_of(combine: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
        return flat(combine(move.reshaped(x, (a.count, 1)), y), (a.count, b.count))

    rows = outer_of(el.add, a.rows * b.shape[0], b.rows)
    columns = outer_of(el.add, a.columns * b.shape[1], b.columns)
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    data = if_finite(outer_of(el.multiply, a.data, b.data), NOT_FINITE)
    return Matrix(a.kind, data, rows, columns, shape)


@defines("kronsum")
def kronsum(A: Matrix, B: Matrix, format: str | None = None) -> Matrix:
    if not isinstance(A, Matrix) or not isinstance(B, Matrix):
        raise Unsupported("call-form", "kronsum() is compiled for sparse operands")
    name, dtype = (
        "eye" if A.is_legacy and B.is_legacy else "eye_array",
        common_dtype(A.data, B.data),
    )
    first, second = (_eye(name, x.shape[0], dtype=dtype, format="coo") for x in (B, A))
    found = add(kron(first, A, format), kron(B, second, format))
    assert isinstance(found, Matrix)
    return in_format(found, format).having(found.data)


def _starts(lines: Grid, axis: int) -> list[Dim]:
    """Return where each row or column of blocks starts, and last where they all end."""
    starts: list[Dim] = [0]
    for line in lines:
        lengths = [block.shape[axis] for block in line if isinstance(block, Matrix)] or [0]
        for length in lengths:
            require(length, "==", lengths[0], "the blocks do not fit together")
        starts.append(starts[-1] + lengths[0])
    return starts


def _tiled(sample: Any, grid: Grid) -> Matrix:
    blocks = [[x if x is None else like(sample, as_matrix(x)) for x in line] for line in grid]
    tops, lefts = _starts(blocks, 0), _starts([*zip(*blocks, strict=True)], 1)
    parts = [
        replace(block, rows=block.rows + top, columns=block.columns + left)
        for line, top in zip(blocks, tops, strict=False)
        for block, left in zip(line, lefts, strict=False)
        if block is not None
    ]
    if not parts:
        raise Unsupported("call-form", "a sparse matrix is made of no blocks")
    return joined(parts, (tops[-1], lefts[-1]))


_GRIDS: dict[str, Callable[[Any], Grid]] = {
    "bmat": lambda blocks: blocks,
    "block_array": lambda blocks: blocks,
    "hstack": lambda blocks: [blocks],
    "vstack": lambda blocks: [[block] for block in blocks],
    "block_diag": lambda blocks: [
        [block if n == k else None for k in range(len(blocks))] for n, block in enumerate(blocks)
    ],
}


def _from_blocks(name: str, blocks: Any, /, *args: object, **options: object) -> Matrix:
    grid: Any = _GRIDS[name](blocks) if isinstance(blocks, list | tuple) else [None]
    if not all(isinstance(line, list | tuple) for line in grid):
        raise Unsupported("call-form", f"{name}() is compiled for lists of blocks")
    if name != "block_diag" and not any(isinstance(x, Matrix) for line in grid for x in line):
        raise Unsupported("call-form", f"{name}() is compiled if a block is sparse")
    return _tiled(sampled(name, blocks, *args, **options), grid)


def _triangle(name: str, A: Any, k: Int = 0, format: str | None = None) -> Matrix:
    matrix = like(sampled(name, A, 0, format), as_matrix(A))
    gaps = matrix.columns - matrix.rows - as_size(k)
    return matrix.taken(flatnonzero(gaps <= 0 if name == "tril" else gaps >= 0))


def _define_each(names: Iterable[str], function: Callable[..., Matrix]) -> None:
    for name in names:
        defines(name)(functools.partial(function, name))


_define_each(CLASSES, construct)
_define_each(["diags"], _diagonals)
_define_each(["eye"], _eye)
_define_each(_GRIDS, _from_blocks)
_define_each(["tril", "triu"], _triangle)
