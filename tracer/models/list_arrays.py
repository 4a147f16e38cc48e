"""This makes the array that NumPy would make of a list in the heap."""

import functools

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, product
from pijit.ir.types import FLOAT, INT, Kind, Type
from pijit.ops.numpy.operands import from_python_numbers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import as_size, ensure, require, size_value
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.cells import like_an_item
from pijit.tracer.heap.storage import LENGTH, START, store_of
from pijit.tracer.models import lists
from pijit.tracer.state.pool_names import Copied, Member, Number, Tupled
from pijit.tracer.state.pools import Column, Pool, read_cells
from pijit.tracer.state.probes import SHORT
from pijit.tracer.state.values import Rows, Thing

Places = Value | tuple[Dim, Dim]  # the rows of a column: any, or else the first and their count


def stacked(tracer: Tracer, rows: Rows, is_index: bool = False) -> Value:
    heap, count = tracer.heap, lists.length_of(tracer, rows)
    heap.unsure.pop(rows.pool, None)
    column = heap.column(rows.pool)
    if not column.options:
        column.is_consulted = True
        return move.filled(0, INT if is_index else FLOAT, (0,))
    value = _values(tracer, column, (heap.start(rows.pool, rows.row), count))
    if value.ndim > 1 or value.dtype != (INT if is_index else FLOAT):
        require(count, ">=", 1, "an empty list has no type of item")
    is_python = all(
        type(x) is Number and not issubclass(x.kind, np.generic) for x in column.options
    )
    return from_python_numbers(value) if is_python else value


def sample(tracer: Tracer, rows: Rows) -> list[Thing]:
    """Return a short list that NumPy would lay out as it does this one."""
    column = tracer.heap.column(rows.pool)
    if column.options and isinstance(copied := column.options[0], Copied):
        return [like_an_item(column, Value(copied.type))] * SHORT
    value = stacked(
        tracer, rows, is_index=column.options in ([], [Number(int)], [Number(np.int64)])
    )
    item = Type(value.dtype, value.shape[1:], Kind.ARRAY if value.ndim > 1 else Kind.SCALAR)
    return [like_an_item(column, Value(item))] * SHORT


def _taken(tracer: Tracer, column: Column, buffer: Value, places: Places) -> Value:
    if isinstance(places, tuple):
        return read_cells(buffer, *places)
    return move.gather(read_cells(buffer, 0, column.table.length()), places)


def _values(tracer: Tracer, column: Column, places: Places) -> Value:
    column.is_consulted, options = True, column.options
    if options and all(type(option) is Number for option in options):
        return _numbers(tracer, column, places)
    match options:
        case [Copied() as option]:
            return _taken(tracer, column, column.stores[store_of(option)], places)
        case [Tupled(_, length)] if length:
            parts = [_values(tracer, part, places) for part in column.parts[0]]
            axis = 1 if isinstance(places, tuple) else places.ndim
            if len({part.shape for part in parts}) == 1:
                dtype = np.result_type(*(part.dtype for part in parts))
                shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
                return move.concatenate(
                    *(move.reshaped(el.cast(part, dtype), shape) for part in parts), axis=axis
                )
        case [Member(name) as option] if (name.is_sequence or name.is_array) and not name.is_single:
            members = _taken(tracer, column, column.stores[store_of(option)], places)
            return _runs(tracer, tracer.heap.pool(name), members)
    raise Unsupported("list", "an array is made of a list whose items differ in kind")


def _numbers(tracer: Tracer, column: Column, places: Places) -> Value:
    """Return the numbers in the widest of their dtypes, which one of them must then have."""
    options = [option for option in column.options if isinstance(option, Number)]
    dtype = functools.reduce(np.promote_types, (option.dtype for option in options))
    stores = [column.stores[store_of(option)] for option in options]
    values = {store: el.cast(_taken(tracer, column, store, places), dtype) for store in stores}
    if column.tags is None or len(values) == 1:
        return values[stores[0]]
    tags = _taken(tracer, column, column.tags, places)
    widest = [el.equal(tags, n) for n, option in enumerate(options) if option.dtype == dtype]
    if not widest:
        raise Unsupported("list", "an array is made of numbers of which none has its dtype")
    is_wide = el.cast(functools.reduce(el.bitwise_or, widest), INT)
    count = reduce_sum(is_wide, axes=tuple(range(tags.ndim)))
    is_empty = el.equal(size_value(tags.type.size), 0)
    ensure((count > 0) | is_empty, "a list's numbers have a narrower dtype than they might")
    return lists.selected(tags, [values[store] for store in stores])


def _runs(tracer: Tracer, pool: Pool, members: Value) -> Value:
    """Return the lists or arrays in some rows of a pool, after a check that they have one shape."""

    def header(part: int) -> Value:
        return move.gather(read_cells(pool.header[part], 0, pool.table.length()), members)

    pool.is_measured, shape = True, []
    require(members.type.size, ">=", 1, "an empty list has no type of item")
    for axis, known in enumerate(pool.shape or [None] * len(pool.header[LENGTH:])):
        if known is None:
            lengths = move.reshaped(header(LENGTH + axis), (members.type.size,))
            first = move.reshaped(move.along(lengths, 0, 0, 1), ())
            ensure(el.equal(lengths, first), "an array is made of sequences of unequal length")
            known = as_size(first, minimum=0)
        shape.append(known)
    starts = move.reshaped(header(START), (*members.shape, *[1] * len(shape)))
    steps = move.reshaped(move.iota(length=product(shape)), (*[1] * members.ndim, *shape))
    if pool.name.is_array:
        return move.gather(read_cells(pool.runs.buffers[0], 0, pool.runs.length()), starts + steps)
    value = _values(tracer, tracer.heap.column(pool), starts + steps)
    if value.ndim > steps.ndim or value.dtype != FLOAT:
        require(shape[0], ">=", 1, "an empty list has no type of item")
    return value
