"""A list that changes at run time lives in a buffer, with one row for each item."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import Type
from pijit.ops.primitives import buffers
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.tracer.state.encoded import PACKED, Encoded
from pijit.tracer.state.iterators import LONGEST_UNROLLED, Feed
from pijit.tracer.state.values import Rows


def new_rows(item: Type, length: Dim) -> Rows:
    buffer = buffers.rows(dtype=item.dtype, shape=item.shape)
    buffers.make_room(buffer, length)
    return Rows(buffer, buffers.allocate(size_value(length)), item._replace(equals=None))


def holding(item: Type, values: Value) -> Rows:
    rows = new_rows(item, values.shape[0])
    buffers.store(buffers.write, buffers.some_rows(rows.buffer, 0, values.shape[0]), values)
    return rows


def length_of(rows: Rows) -> Dim:
    return as_size(buffers.read(rows.length), minimum=0)


def contents(rows: Rows) -> Value:
    rows.is_read_widely = True
    return buffers.read(in_use(rows))


def in_use(rows: Rows) -> Value:
    return buffers.some_rows(rows.buffer, 0, length_of(rows))


def feeds(source: Feed) -> bool:
    """Return whether an iterator takes items from a list that changes at run time."""
    return any(feeds(part) if type(part) is tuple else _may_grow(part) for part in source)


def _may_grow(sequence: object) -> bool:
    is_packed = isinstance(sequence, Encoded) and sequence.stands_for in PACKED
    return is_packed or isinstance(sequence, Rows)


def packed(items: Sequence[object], kind: type) -> NDArray[np.generic] | None:
    """Return the items as an array if all are numbers of that class and fit, and else None."""
    if set(map(type, items)) != {kind}:
        return None
    try:
        return np.array(items, kind)
    except OverflowError:
        return None


@dataclass
class Packing:
    """This says which outside lists of floats a trace may read as arrays."""

    is_allowed: bool = True
    sampled: set[str] = field(default_factory=set)  # those of which it needs only a few items

    def spare_sampled(self, lists: Iterable[tuple[Rows, int]]) -> bool:
        """Note the long lists that were copied for a few items, and return whether there is one."""
        found = {
            rows.source.label
            for rows, length in lists
            if rows.source and length > LONGEST_UNROLLED
            if not (rows.is_read_widely or rows.is_iterated)
        }
        self.sampled |= found
        return bool(found)


def require_changeable(rows: Rows) -> None:
    if rows.is_packed:
        raise Unsupported("list", "a list that was read as an array is changed")
