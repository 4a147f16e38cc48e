"""This gathers what each trip of a traced loop returns into arrays with one more axis."""

import functools
from typing import NamedTuple

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape, Size, symbols_in
from pijit.ir.types import BOOL, DType, type_of
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import reduce_max
from pijit.ops.primitives.runtime import ensure
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Array, Either, Thing


class Row(NamedTuple):
    """A row is one trip's number or array, in the widest of the dtypes that it may have."""

    value: Value
    is_wide: Value | None  # whether it has that dtype, if it may have a narrower one

    @property
    def shape(self) -> Shape:
        return self.value.shape


def row_of(tracer: Tracer, thing: Thing) -> Row:
    if not isinstance(thing, Either):
        return Row(_value_of(tracer, thing), None)
    values = [_value_of(tracer, each) for each in thing.alternatives]
    if len({value.shape for value in values}) > 1:
        raise Unsupported("merge", "the shape of a mapped function's result varies")
    dtype = np.result_type(*(value.dtype for value in values))
    chosen, *others = (el.cast(value, dtype) for value in values)
    for number, other in enumerate(others, 1):
        chosen = el.where(el.equal(thing.tag, number), other, chosen)
    narrow = [el.equal(thing.tag, n) for n, value in enumerate(values) if value.dtype != dtype]
    return Row(chosen, ~functools.reduce(el.bitwise_or, narrow) if narrow else None)


def _value_of(tracer: Tracer, thing: Thing) -> Value:
    thing = tracer.reader.force(thing)
    if not (isinstance(thing, Array | Size) or type_of(thing)):
        raise Unsupported("data-type", f"a mapped function returns a {class_of(thing).__name__}")
    return tracer.memory.value_of(thing)


class TracedStack:
    """A stack is a buffer for `count` rows like the first, which lie along `axis`.

    It is allocated in the region at that `depth`, before the loop that is being traced there.
    """

    def __init__(self, tracer: Tracer, depth: int, first: Row, count: Dim, axis: int) -> None:
        builder, self._axis = tracer.builder, axis
        around = builder.open_graphs[:depth]
        if not builder.are_bound_in(symbols_in(first.shape), around):
            raise Unsupported("merge", "the shape of a mapped function's result depends on data")
        with builder.back_in(around[-1]):
            self._rows = _zeros(
                first.value.dtype, (*first.shape[:axis], count, *first.shape[axis:])
            )
            self._are_wide = None if first.is_wide is None else _zeros(BOOL, (count,))

    def put(self, number: Dim, row: Row) -> None:
        is_alike = (row.is_wide is None) == (self._are_wide is None)
        if not is_alike or row.value.dtype != self._rows.dtype:
            raise Unsupported("merge", "the dtype of a mapped function's result varies")
        _write(self._rows, self._axis, number, row.value)
        if self._are_wide is not None and row.is_wide is not None:
            _write(self._are_wide, 0, number, row.is_wide)

    def whole(self) -> Array:
        if self._are_wide is not None:
            is_any_wide = reduce_max(buffers.read(self._are_wide), axes=(0,))
            ensure(is_any_wide, "all slices give a narrower dtype than they might")
        return Array(buffers.read(self._rows))


def _zeros(dtype: DType, shape: Shape) -> Value:
    return buffers.allocate(move.filled(0, dtype, shape))


def _write(buffer: Value, axis: int, number: Dim, value: Value) -> None:
    row = move.along(buffer, axis, number, 1)
    buffers.store(buffers.write, row, move.reshaped(value, row.shape))
