"""The order in memory that NumPy would give a result. It decides what a later reshape shares."""

from typing import Any

import numpy as np

from pijit._devices import is_on_device
from pijit.ir.graph import Node, Value
from pijit.ops import buffers, control
from pijit.ops import elementwise as el
from pijit.ops import movement as move
from pijit.tracer.outside import Reader

Order = tuple[int, ...]  # the axes, slowest first
LONGEST_CHAIN = 200


def order_of(array: Any) -> Order | None:
    """None for C order."""
    if not (type(array) is np.ndarray or is_on_device(array)) or array.flags.c_contiguous:
        return None
    order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
    return None if order == tuple(range(array.ndim)) else order


class Orders:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._found: dict[Value, Order] = {}

    def of(self, value: Value, depth: int = 0) -> Order:
        if value not in self._found:
            is_plain = sum(dim != 1 for dim in value.shape) < 2 or depth > LONGEST_CHAIN
            found = None if is_plain else self._derived(value, depth + 1)
            self._found[value] = found or tuple(range(value.ndim))
        return self._found[value]

    def _derived(self, value: Value, depth: int) -> Order | None:
        outside, node = self._reader.arrays.get(value), self._reader.builder.producers.get(value)
        if outside is not None and outside.source:
            data, guards = self._reader.tensors.unbox(outside.real), self._reader.guards
            order = order_of(outside.real if data is None else data)
            array = guards.load(outside.source) + "._data" * (data is not None)
            guards.require_text(
                f"{guards.namespace.name(order_of)}({array}) == {order}",
                f"{outside.source.label} has the same order in memory",
            )
            return order
        if node is None or node.is_backward or node.primitive is el.copy:
            return None
        if node.primitive is move.transpose:
            return tuple(map(node.attributes["axes"].index, self.of(node.inputs[0], depth)))
        # An elementwise result follows its operands, if they agree.
        orders = (self.of(each, depth) for each in _followed(node, value))
        first = next(orders, None)
        is_usual = first is None or first == tuple(range(value.ndim))
        return None if is_usual or any(other != first for other in orders) else first


def _followed(node: Node, value: Value) -> list[Value]:
    if node.primitive is control.loop:
        return [node.inputs[node.outputs.index(value)]]
    if node.primitive in (move.window, buffers.read, buffers.allocate):
        return [node.inputs[0]]
    is_elementwise = node.primitive.is_elementwise
    return [each for each in node.inputs if is_elementwise and each.shape == value.shape]
