"""NumPy's memory model on the tracer's arrays: views, and writes that all views see.

An array stays a pure value until part of it is written, or all of it if it came from outside.
Then the array that owns the memory gets a buffer, and its views become views of that.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit._errors import Unsupported, WouldRaise
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import symbols_in
from pijit.ir.types import Kind, Type
from pijit.ops import buffers
from pijit.ops import movement as move
from pijit.ops.functions.operands import with_kind
from pijit.ops.reductions import matmul
from pijit.tracer.outside import Reader
from pijit.tracer.values import Array, Replay, Sharing, View, map_parts


def _views_above(array: Array) -> Iterator[Array]:
    while array.view:
        yield array
        array = array.view.base


def owner_of(array: Array) -> Array:
    while array.view:
        array = array.view.base
    return array


class Memory:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._builder = reader, reader.builder
        self._clock = itertools.count(1)

    def now(self) -> int:
        return next(self._clock)

    def read(self, array: Array) -> Value:
        """What the array holds now."""
        if array.held_since < owner_of(array).changed:
            self._settle(array)
        owner = owner_of(array)
        owner.last_read = self.now()
        if array.held_since < owner.changed:
            array.held, array.held_since = self._contents(array), self.now()
        return array.held

    def _contents(self, array: Array) -> Value:
        if self._is_in_buffer(array):
            return buffers.read(self._buffer_of(array))
        assert array.view
        return with_kind(_apply(array.view.steps, self.read(array.view.base)), Kind.ARRAY)

    def _is_in_buffer(self, array: Array) -> bool:
        is_direct = all(
            each.view and each.view.sharing is Sharing.ALWAYS for each in _views_above(array)
        )
        return is_direct and owner_of(array).buffer is not None

    def view(self, base: Array, result: Value, steps: tuple[Node, ...], sharing: Sharing) -> Array:
        """An array or a scalar that was taken from the value of `base` by view nodes alone."""
        if sharing is Sharing.ALWAYS and self._is_in_buffer(base):
            # Reading just this part keeps its gradient, and any copy of it, as small as it is.
            result = buffers.read(_apply(steps, self._buffer_of(base)), kind=result.type.kind)
        view = View(base, steps, sharing) if result.type.kind is Kind.ARRAY else None
        return Array(result, view=view, held_since=self.now())

    def replace(self, array: Array, value: Value) -> None:
        """Overwrite all of an array."""
        self._settle(array)
        if array.view or array.buffer is not None or array.source:
            buffers.store(buffers.write, self.for_writing(array), value)
        else:
            array.held, array.changed = with_kind(value, Kind.ARRAY), self.now()
            array.held_since = self.now()

    def for_writing(self, array: Array) -> Value:
        """The array as a buffer, which the caller is about to write to."""
        self._settle(array)
        if any(
            each.view and each.view.sharing is Sharing.READ_ONLY for each in _views_above(array)
        ):
            raise WouldRaise("assignment destination is read-only")
        owner = owner_of(array)
        if owner.buffer is None:
            owner.buffer = self._as_input(owner) if owner.source else buffers.allocate(owner.held)
        owner.changed = self.now()
        return self._buffer_of(array)

    def _buffer_of(self, array: Array) -> Value:
        if array.view:
            return _apply(array.view.steps, self._buffer_of(array.view.base))
        assert array.buffer is not None
        return array.buffer

    def is_view(self, array: Array, buffer: Value) -> bool:
        return self._is_in_buffer(array) and self._buffer_of(array) is buffer

    def _as_input(self, owner: Array) -> Value:
        """The input becomes a buffer. What used it so far uses a first read of that."""
        graph, held = self._builder.graph, owner.held
        buffer = Value(Type(held.dtype, held.shape, Kind.BUFFER), held.name)
        graph.inputs[graph.inputs.index(held)] = buffer
        held.name = None
        graph.nodes.insert(0, Node(buffers.read, (buffer,), {}, (held,)))
        self._reader.arrays[buffer] = owner
        self._builder.producers[held] = graph.nodes[0]
        return buffer

    def _settle(self, array: Array) -> None:
        """Find out which reshapes above the array were views. It matters only after a write."""
        for each in reversed(list(_views_above(array))):
            assert each.view
            if each.view.sharing is Sharing.BY_LAYOUT:
                is_view = self._reshapes_in_place(each, each.view.base)
                each.view = each.view._replace(sharing=Sharing.ALWAYS) if is_view else None
                each.replay = each.replay if is_view else None

    def _reshapes_in_place(self, array: Array, base: Array) -> bool:
        assert array.view and array.replay
        owner = owner_of(base)
        is_c_order = self._is_in_c_order(owner)
        keeps_order = all(step.primitive is move.reshape for step in array.view.steps)
        if is_c_order and base is owner and keeps_order:
            return True
        views = [each.view for each in _views_above(array) if each.view]
        sizes = [(step.output.shape, *step.attributes.values()) for v in views for step in v.steps]
        if not symbols_in((owner.held.shape, *sizes)) and (is_c_order or owner.source):
            if owner.source:
                self._reader.guards.require("{0}.strides == {1}", owner.source, owner.real.strides)
            sample = np.empty(np.array(owner.held.shape, int)) if is_c_order else owner.real
            is_view = np.may_share_memory(_replayed(array, owner, sample), sample)
            if is_c_order or not is_view:
                return bool(is_view)
        raise Unsupported("array-write", "a write may or may not reach a reshaped array")

    def _is_in_c_order(self, owner: Array) -> bool:
        """NumPy gives results the order of their operands, so this looks at all that led to it."""
        if owner.source:
            return self._is_contiguous(owner)
        pending, seen = [owner.held], set()
        while pending:
            value = pending.pop()
            node = self._builder.producers.get(value)
            if (
                value in seen
                or value.ndim < 2
                or (node and node.primitive is matmul and value.ndim == 2)
            ):
                continue
            seen.add(value)
            if (outside := self._reader.arrays.get(value)) is not None:
                if not self._is_contiguous(outside):
                    return False
            elif node and node.primitive in (move.transpose, move.gather):
                return False
            elif node:
                pending += node.inputs
        return True

    def _is_contiguous(self, outside: Array) -> bool:
        assert outside.source
        if not isinstance(outside.real, np.ndarray):
            return True  # a Tensor
        is_contiguous = outside.real.flags.c_contiguous
        self._reader.guards.require("{0}.flags.c_contiguous is {1}", outside.source, is_contiguous)
        return bool(is_contiguous)


def _apply(steps: tuple[Node, ...], x: Value) -> Value:
    for step in steps:
        x = buffers.viewed_like(step, x)
    return x


def _replayed(thing: Any, owner: Array, sample: Any) -> Any:
    """Take a view for real, of a sample in place of its owner."""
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
