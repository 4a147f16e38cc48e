"""This is the heap's storage: pools of objects, with a growing buffer for each kind of field.

A column gains options as the trace goes on. Code that was traced before stays right, because it
runs before any such item exists, unless it lies in a loop. Such loops are traced again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Shape, symbols_in
from pijit.ir.types import INT, DType, Kind, Type
from pijit.ops.primitives import buffers
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, size, size_value
from pijit.tracer.state.pool_names import ColumnName, Option, PoolName
from pijit.tracer.state.strides import Layout


class Table:
    """A table is buffers that grow together, and have a row for each of the same things."""

    def __init__(self) -> None:
        self.home = current().graph
        self.used = buffers.allocate(size_value(0))  # how many rows
        self.buffers: list[Value] = []
        self._growths: list[tuple[Graph, Node]] = []

    @property
    def has_grown(self) -> bool:
        return bool(self._growths)

    def length(self) -> Dim:
        return as_size(buffers.read(self.used), minimum=0)

    def set_length(self, length: Dim) -> None:
        buffers.store(buffers.write, self.used, size_value(length))

    def extend(self, count: Dim) -> Dim:
        """Add rows at the end, and return the number of the first."""
        first = self.length()
        self.make_room(first + count)
        self.set_length(first + count)
        return first

    def make_room(self, count: Dim) -> None:
        # The first node only marks the place, for the buffers that are added later.
        self._growths.append((current().graph, _mark(count)))
        for buffer in self.buffers:
            buffers.make_room(buffer, count)

    def new_buffer(self, dtype: DType, shape: Shape = ()) -> Value:
        """Add a buffer of zeros, which also grows wherever the others have grown so far."""
        builder = current()
        outer = builder.open_graphs[: builder.open_graphs.index(self.home) + 1]
        is_known = symbols_in(shape) <= builder.hints.keys()
        if not is_known and (self._growths or not builder.are_bound_in(symbols_in(shape), outer)):
            raise Unsupported("list", "the items of a list change shape at run time")
        with builder.back_in(self.home):
            buffer = buffers.rows(dtype=dtype, shape=shape)
        if is_known:
            nodes, first = self.home.nodes, builder.producers[self.used]
            nodes[-1].groups = first.groups
            nodes.insert(nodes.index(first), nodes.pop())
        for graph, mark in (each for each in self._growths if each[1] in each[0].nodes):
            count = {"count": mark.attributes["of"]}
            twin = replace(mark, primitive=buffers.reserve, inputs=(buffer,), attributes=count)
            graph.nodes.insert(graph.nodes.index(mark), replace(twin, outputs=()))
        self.buffers.append(buffer)
        return buffer


def _mark(count: Dim) -> Node:
    return current().emit(size, (), {"of": count, "dtype": INT, "distinct": True})


def read_cell(buffer: Value, row: Dim, kind: Kind = Kind.SCALAR) -> Value:
    cell = move.reshape(buffers.some_rows(buffer, row, 1), shape=buffer.shape[1:])
    return buffers.read(cell, kind=kind)


def read_count(buffer: Value, row: Dim) -> Dim:
    return as_size(read_cell(buffer, row), minimum=0)


def read_cells(buffer: Value, first: Dim, count: Dim) -> Value:
    return buffers.read(buffers.some_rows(buffer, first, count))


def write_cells(buffer: Value, first: Dim, values: Value) -> None:
    buffers.store(buffers.write, buffers.some_rows(buffer, first, values.shape[0]), values)


def fill_cells(buffer: Value, first: Dim, value: Value | Dim, count: Dim = 1) -> None:
    value = value if isinstance(value, Value) else size_value(value)
    row = move.reshaped(value, (1, *value.shape))
    write_cells(buffer, first, move.expanded(row, (count, *value.shape)))


@dataclass(eq=False)
class Column:
    """A column holds one field of a pool's objects, or the items of its lists."""

    name: ColumnName
    table: Table
    options: list[Option] = field(default_factory=list)
    tags: Value | None = None  # which option each row has, if there are several
    stores: dict[Type, Value] = field(default_factory=dict)  # options of one dtype share one
    parts: dict[int, list[Column]] = field(default_factory=dict)  # by the number of a tuple option
    is_consulted: bool = False  # some traced code depends on its present options
    is_written: bool = False  # in a row that was there before
    # Only with arrays that are stored by value:
    layouts: list[Layout] = field(default_factory=list)
    has_outer_items: bool = False  # they are also known by another name

    def with_parts(self) -> Iterator[Column]:
        yield self
        for parts in self.parts.values():
            for part in parts:
                yield from part.with_parts()


class Spares(NamedTuple):
    """These are the rows of a pool that were found to be garbage, and can be used again."""

    table: Table
    rows: Value
    credit: Value  # how many words the pool may still hand out before garbage is looked for


@dataclass(eq=False)
class Pool:
    """A pool holds objects of one class, a row for each, so that a reference is a row's number.

    The items of lists and the elements of arrays lie in a second table, in one run for each.
    """

    name: PoolName
    table: Table
    runs: Table
    outside: Value  # a buffer for the number of outside members, which come first
    spares: Spares | None = None  # once a loop or a recursion has made a member
    columns: dict[str, Column] = field(default_factory=dict)
    # Where each run starts, how much room it has, and then its length along each axis.
    header: list[Value] = field(default_factory=list)
    shape: list[Dim | None] | None = None  # the lengths that all members share
    is_measured: bool = False  # some traced code depends on that shape
    resizes: int = 0  # the changes of a list's length that have been traced
    has_shifts: bool = False  # a list may have lost items, or have got some before its end
    order: list[str] = field(default_factory=list)  # of the attributes of new members
    gains_late: str | None = None  # the attribute that a member may get after it is made
    has_new_members: bool = False  # made by the graph
    is_boxed: bool = False  # some traced code needs all of its fields
    is_read_only: bool = False  # its members are copies, whose originals live on
