"""This is NumPy's memory model for the tracer's arrays: views, and writes that all views see.

An array stays a pure value until part of it is written, or all of it if it came from outside. Then
the array that owns the memory gets a buffer, and its views become views of that.
"""

import contextlib
import enum
import itertools
from collections.abc import Callable, Generator, Hashable, Iterator, MappingView
from typing import Any, TypeVar

import numpy as np

from pijit._support.devices import is_aligned, is_array
from pijit._support.errors import Unsupported
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import symbols_in
from pijit.ir.types import BOOL, Kind, Type
from pijit.ops.numpy.operands import as_operand, with_kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import static_int
from pijit.tracer.state.breaks import Aliased, Suspended
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.iterators import Counted, Stepped
from pijit.tracer.state.kinds import map_parts, parts_of
from pijit.tracer.state.memory_orders import Orders
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.pools import Table
from pijit.tracer.state.probes import blank
from pijit.tracer.state.transaction import Transaction
from pijit.tracer.state.values import (
    Array,
    Cell,
    Either,
    Function,
    Growing,
    Instance,
    Intrinsic,
    Made,
    Method,
    Replay,
    Rows,
    Sharing,
    Sparse,
    Super,
    Text,
    Thing,
    View,
)

T = TypeVar("T", bound=Thing)
_NOTED = (list, dict, set, Cell, Function, Method, Iterator, Instance, Made, Super, Text)


def _is_reachable(arrays: list[Array], roots: list[Thing]) -> bool:
    """Return whether the caller or the code may still get at one of the arrays."""
    owners = [owner_of(array) for array in arrays]
    if any(owner.source or owner.replay or owner.aliases or owner.bases for owner in owners):
        return True
    pending, seen = list(roots), set()
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        match thing:
            case Array() if any(owner_of(thing) is owner for owner in owners):
                return True
            case Either(alternatives=parts):
                pending += parts
            case (
                Encoded(parts=part)
                | Sparse(parts=part)
                | Counted(source=part)
                | Growing(tail=part)
                | Made(iterable=part)
            ):
                pending.append(part)
            case Cell() | Function() | Method() | Instance() | Super():
                pending += [part for name, part in vars(thing).items() if name != "globals"]
            case Iterator() | MappingView() | Intrinsic():
                return True
            case _:
                pending += parts_of(thing)
    return False


def _views_above(array: Array) -> Iterator[Array]:
    while array.view:
        yield array
        array = array.view.base


def _sharings(array: Array) -> set[Sharing]:
    return {each.view.sharing for each in _views_above(array) if each.view}


def owner_of(array: Array) -> Array:
    while array.view:
        array = array.view.base
    return array


class Writes(enum.Enum):
    """This says whether a graph writes to outside arrays in place, by a copy, or never."""

    IN_PLACE = enum.auto()
    BY_COPY = enum.auto()  # at the end, so that a gradient can follow it or the call be redone
    NEVER = enum.auto()


class Memory:
    def __init__(self, reader: Reader, roots: Callable[[], list[Thing]], writes: Writes) -> None:
        """Begin with no writes. Calling `roots` gives everything that the frames hold."""
        self._writes = writes
        self.has_written_outside = False
        self.copied: dict[int, Array] = {}  # outside arrays whose writes wait for the end
        self.marks: dict[Value, Value] = {}  # which elements of a copy's buffer are written
        self.transaction = Transaction(reader.builder)
        self.reader, self._builder, self._roots = reader, reader.builder, roots
        self.orders = Orders(reader)
        # What has got a buffer, a new option or a place in the heap, or else its region.
        self.promoted: list[Array | Table | Graph] = []
        self._changed_in: dict[int, tuple[object, Graph]] = {}
        self._births: dict[int, tuple[object, Graph]] = {}
        self._advanced: dict[int, Graph] = {}
        self.latest_call = 0  # the time of a recursive call, which may have written to any buffer
        self._clock = itertools.count(1)

    def now(self) -> int:
        return next(self._clock)

    def read(self, array: Array) -> Value:
        """Return the value that the array holds now, after all writes so far."""
        if not self._is_current(array):
            self._settle(array)
        owner = owner_of(array)
        if owner.is_span and owner.buffer is None:
            self._promote(owner)
        owner.last_read = self.now()
        others = owner.aliases + owner.bases
        if any(self.has_changed_since(each, owner.held_since) for each in others):
            raise Aliased("an array is written while it may have another name")
        return array.held if self._is_current(array) else self._contents(array)

    def value_of(self, thing: Thing) -> Value:
        """Return the graph value of an array, a size or a constant number."""
        return self.read(thing) if isinstance(thing, Array) else as_operand(thing)

    def _is_current(self, array: Array) -> bool:
        """Return whether the value cached in `array.held` reflects all writes to the array."""
        owner = owner_of(array)
        is_in_order = owner.buffer is None or array.birthplace is self._builder.graph
        is_in_order &= owner.buffer is None or array.held_since >= self.latest_call
        return is_in_order and array.held_since >= owner.changed

    def has_changed_since(self, array: Array, time: int) -> bool:
        owner = owner_of(array)
        return owner.changed > time or any(
            self.has_changed_since(each, time) for each in owner.aliases + owner.bases
        )

    def note(self, thing: T, is_outside: object = False) -> T:
        """Remember the region in which a changeable object was first seen."""
        if isinstance(thing, _NOTED) and id(thing) not in self._births:
            is_outside = is_outside or self.reader.source_of(thing)
            is_outside = is_outside or getattr(thing, "outside", None) is not None
            is_outside = is_outside or (isinstance(thing, Cell) and thing.source)
            home = self._builder.root if is_outside else self._builder.graph
            self._births[id(thing)] = thing, home
        return thing

    def birthplace(self, thing: Thing | Table | Graph) -> Graph | None:
        match thing:
            case (
                Array(birthplace=home)
                | Encoded(birthplace=home)
                | Sparse(birthplace=home)
                | Table(home=home)
                | (Graph() as home)
            ):
                return home
            case Rows(pool=pool) if pool.name.is_single:
                return pool.table.home
        return self._births[id(thing)][1] if id(thing) in self._births else None

    def is_older(self, thing: Thing) -> bool:
        """Return whether a changeable object was made outside the region that is being traced."""
        return self.birthplace(self.note(thing)) is not self._builder.graph

    def change(self, thing: Thing) -> None:
        """Raise `Unsupported` if the object about to change was made outside this region."""
        if self.is_older(thing):
            raise Unsupported("merge", f"a {type(thing).__name__} is changed in a branch or loop")

    def assign(self, owner: Thing, entries: dict[Any, Thing], key: Hashable, value: Thing) -> None:
        """Change a dict that belongs to `owner`, or to the outside if that is None."""
        home = None if owner is None else self.birthplace(self.note(owner))
        self.transaction.assign(entries, key, value, home or self._builder.root)
        self.note_change(owner, home)

    def note_change(self, thing: object, home: Graph | None) -> None:
        """Remember in which of the regions in its own region `home` a thing is changed."""
        graphs = self._builder.open_graphs
        if home in graphs[:-1]:
            self._changed_in[id(thing)] = thing, graphs[graphs.index(home) + 1]

    def has_changed_in_open_region(self, thing: object, home: Graph) -> bool:
        """Return whether the branch or loop that is being built in `home` has changed the thing."""
        if id(thing) not in self._changed_in or home is self._builder.graph:
            return False
        _, region = self._changed_in[id(thing)]
        return not any(region in node.regions for node in reversed(home.nodes))

    def advance(self, iterator: Thing) -> None:
        """Note that an iterator steps, or raise `Unsupported` if its position is uncertain."""
        if isinstance(iterator, Stepped):
            return
        graphs = self._builder.open_graphs
        last = self._advanced.get(id(iterator)) or self.birthplace(self.note(iterator))
        if last not in graphs or self._builder.repeating & {*graphs[graphs.index(last) + 1 :]}:
            if isinstance(iterator, Generator):
                raise Suspended("a generator is advanced in a branch or loop")
            raise Unsupported("merge", "an iterator is advanced in a branch or loop")
        self._advanced[id(iterator)] = graphs[-1]

    def is_reachable(self, array: Array) -> bool:
        return _is_reachable([array], self._roots())

    def test_of_namelessness(self, array: Array) -> Callable[[], bool]:
        """Return a test of whether nothing but one stack item refers to the array at present."""
        roots = self._roots()
        others = [each for each in roots if each is not array]
        return lambda: len(others) == len(roots) - 1 and not _is_reachable([array], others)

    def forget_dead_names(self, array: Array) -> None:
        """Let an array own its memory, if nothing refers to those that it may have been."""
        if (owner := owner_of(array)).aliases or owner.bases:
            with contextlib.suppress(Aliased):
                self._claim(owner)

    def _claim(self, owner: Array) -> None:
        """Raise `Aliased` if another name may stand for the memory that is about to be written."""
        others = owner.aliases + owner.bases
        graphs = self._builder.open_graphs
        # The next iteration of a loop may reach an outer array that this one no longer names.
        loops = [depth for depth, graph in enumerate(graphs) if graph in self._builder.repeating]
        is_outer = any(each.birthplace in graphs[: max(loops, default=0)] for each in others)
        if owner.is_shared or is_outer or (others and _is_reachable(others, self._roots())):
            raise Aliased("an array is written while it may have another name")
        owner.aliases, owner.bases = [], []

    def _contents(self, array: Array) -> Value:
        if self._is_in_buffer(array):
            return buffers.read(self._buffer_of(array))
        assert array.view
        return with_kind(_apply(array.view.steps, self.read(array.view.base)), Kind.ARRAY)

    def _is_in_buffer(self, array: Array) -> bool:
        return _sharings(array) <= {Sharing.ALWAYS} and owner_of(array).buffer is not None

    def view(self, base: Array, result: Value, steps: tuple[Node, ...], sharing: Sharing) -> Array:
        """Return the stand-in for a result that view nodes alone have taken from `base`."""
        if sharing is Sharing.ALWAYS and self._is_in_buffer(base):
            # Reading just this part keeps its gradient, and any copy of it, as small as it is.
            result = buffers.read(_apply(steps, self._buffer_of(base)), kind=result.type.kind)
        view = View(base, steps, sharing) if result.type.kind is Kind.ARRAY else None
        return Array(result, view=view, held_since=self.now(), origin=view)

    def replace(self, array: Array, value: Value) -> None:
        self._settle(array)
        self._claim(owner_of(array))
        is_here = array.birthplace is self._builder.graph
        if array.view or array.buffer is not None or array.source or not is_here:
            buffers.store(buffers.write, self.for_writing(array), value)
        else:
            array.held, array.changed = with_kind(value, Kind.ARRAY), self.now()
            array.held_since = self.now()

    def write_back(self, array: Array, copy: Array) -> None:
        """Store into the array the elements that have been written in its copy."""
        if copy.buffer is None:
            self.replace(array, self.read(copy))
            return
        contents, marks = self.read(copy), buffers.read(self.marks[copy.buffer])
        target = self.for_writing(array)
        buffers.store(buffers.write, target, el.where(marks, contents, buffers.read(target)))

    def for_writing(self, array: Array) -> Value:
        """Return the array as a buffer, which the caller is about to write to."""
        self._settle(array)
        if Sharing.READ_ONLY in _sharings(array):
            raise Unsupported("array-write", "a write goes through a view that may be read-only")
        owner = owner_of(array)
        self._claim(owner)
        if owner.buffer is None:
            self._promote(owner)
        owner.changed = self.now()
        self.note_change(owner, owner.birthplace)
        return self._buffer_of(array)

    def expect_writes(self, array: Array) -> None:
        """Give an array of the graph's own a buffer now, so that a loop is not traced twice."""
        if array.held.shape and array.view is None and array.buffer is None and not array.source:
            self._promote(array)

    def _promote(self, owner: Array) -> None:
        if owner.source and self._writes is Writes.NEVER:
            raise Unsupported("array-write", f"{owner.source.label} may overlap another array")
        with self._builder.back_in(owner.birthplace):
            if owner.source and self._writes is Writes.IN_PLACE and self._is_aligned(owner):
                owner.buffer, self.has_written_outside = self._as_input(owner), True
            else:
                owner.buffer = buffers.allocate(owner.held)
                self.copied |= {id(owner): owner} if owner.source else {}
                if is_array(owner.real) or owner.replay:  # a copy, which is written back later
                    marks = move.filled(owner.changed > 0, BOOL, owner.held.shape)
                    self.marks[owner.buffer] = buffers.allocate(marks)
        self.promoted.append(owner)

    def _is_aligned(self, outside: Array) -> bool:
        """Return and guard whether native code can write in place, as to no packed field."""
        if type(outside.real) is not np.ndarray or outside.is_span:
            return True
        assert outside.source
        found, guards = is_aligned(outside.real), self.reader.guards
        if outside.held.type.is_complex:
            why = f"{outside.source.label} is {'' if found else 'un'}aligned"
            guards.require_answer(is_aligned, outside.source, gives=found, why=why)
        else:  # a quicker test
            guards.require("{0}.flags.aligned is {1}", outside.source, found)
        return found

    def _buffer_of(self, array: Array) -> Value:
        if array.view:
            return _apply(array.view.steps, self._buffer_of(array.view.base))
        assert array.buffer is not None
        return array.buffer

    def is_view(self, array: Array, buffer: Value) -> bool:
        return self._is_in_buffer(array) and self._buffer_of(array) is buffer

    def _as_input(self, owner: Array) -> Value:
        """Make an input array a buffer, whose earlier users get a read of it at the start."""
        graph, held = self._builder.root, owner.held
        buffer = Value(Type(held.dtype, held.shape, Kind.BUFFER), held.name)
        graph.inputs[graph.inputs.index(held)] = buffer
        held.name = None
        graph.nodes.insert(0, Node(buffers.read, (buffer,), {}, (held,)))
        self.reader.arrays[buffer] = owner
        self._builder.producers[held] = graph.nodes[0]
        return buffer

    def _settle(self, array: Array) -> None:
        """Decide which of the reshapes that led to this array are views, and which copies."""
        for each in reversed(list(_views_above(array))):
            assert each.view
            if each.view.sharing is Sharing.BY_LAYOUT:
                is_view = self._reshapes_in_place(each, each.view.base)
                each.view = each.view._replace(sharing=Sharing.ALWAYS) if is_view else None
                each.replay = each.replay if is_view else None

    def _reshapes_in_place(self, array: Array, base: Array) -> bool:
        assert array.view and array.replay
        owner = owner_of(base)
        layout, *others = self.orders.exactly(owner).table.values()
        is_c_order = not others and layout.is_dense and layout.is_c_order
        keeps_order = all(step.primitive is move.reshape for step in array.view.steps)
        if base.reference is not None and base.reference.pool.name.detail[2] is None:
            base = owner  # since it is a dense part of that
        if is_c_order and base is owner and keeps_order:
            return True
        views = [each.view for each in _views_above(array) if each.view]
        sizes = [(step.output.shape, *step.attributes.values()) for v in views for step in v.steps]
        is_plain = owner.source and is_array(owner.real)
        is_known = is_plain or (not others and layout.is_dense)
        if is_known and not symbols_in((owner.held.shape, *sizes)):
            if owner.source and is_plain:
                self.reader.guards.require("{0}.strides == {1}", owner.source, owner.real.strides)
            shape = tuple(map(static_int, owner.held.shape))
            sample = owner.real if is_plain else blank(layout, shape, owner.held.dtype)
            is_view = np.may_share_memory(_replayed(array, owner, sample), sample)
            if is_c_order or not is_view:
                return bool(is_view)
        raise Unsupported("array-write", "a write may or may not reach a reshaped array")


def _apply(steps: tuple[Node, ...], x: Value) -> Value:
    for step in steps:
        x = buffers.viewed_like(step, x)
    return x


def _replayed(thing: object, owner: Array, sample: object) -> Any:
    """Repeat on the real array `sample` the calls that took the view `thing` from `owner`."""
    if thing is owner:
        return sample
    if isinstance(thing, Array):
        if thing.replay is None or owner_of(thing) is not owner:
            raise Unsupported("array-write", "a write reaches a view that depends on the data")
        thing = thing.replay
    if isinstance(thing, Replay):
        args, kwargs = _replayed((thing.args, thing.kwargs), owner, sample)
        return thing.function(*args, **kwargs)
    return map_parts(lambda part: _replayed(part, owner, sample), thing)
