"""The inputs of one call on a device, and the nodes that reach outside the graph."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit import _devices
from pijit.executor.cuda import batches, forms
from pijit.executor.cuda.mirrors import Mirror
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import Kind
from pijit.ops import host, runtime
from pijit.ops.functions.indexing import OUT_OF_BOUNDS


class Uses(NamedTuple):
    """The numbers of a graph's inputs, apart from Python's numbers."""

    read: list[int]
    written: list[int]

    @staticmethod
    def of(graph: Graph) -> "Uses":
        used = {*graph.outputs, *(value for node in graph.nodes for value in node.uses())}
        kinds = {n: value.type.kind for n, value in enumerate(graph.inputs) if value in used}
        return Uses(
            [n for n, kind in kinds.items() if kind is not Kind.PYTHON],
            [n for n, kind in kinds.items() if kind is Kind.BUFFER],
        )


class Arguments:
    """`values` are in C order on the device, if the graph reads them. Others stand in as copies.

    The caller `is_resident` if it has device arrays, and so takes them too.
    """

    def __init__(self, given: Sequence[Any], uses: Uses, is_resident: bool) -> None:
        self.values, self._is_resident = list(given), is_resident
        self._mirrors: list[Mirror] = []
        upload = functools.partial(_devices.cupy().array, order="C")
        for number in uses.read:
            if _devices.is_on_device(each := given[number]) and each.flags.c_contiguous:
                continue
            if number in uses.written:
                self._mirrors.append(mirror := Mirror(each, upload))
                self.values[number] = mirror.values
            else:
                self.values[number] = upload(each)
        batches.note_reads(given[number] for number in uses.read)

    def pass_on_writes(self) -> None:
        for mirror in self._mirrors:
            mirror.pass_on()

    def handed_out(self, value: Value, data: Any) -> Any:
        """As in CuPy, a NumPy scalar becomes an array without axes, so nothing waits for it."""
        if self._is_resident and value.type.kind is not Kind.PYTHON:
            return forms.uploaded(data)
        data = forms.downloaded(value, data)
        return data.item() if value.type.kind is Kind.PYTHON else data

    def perform(self, node: Node, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """Gives the node's results."""
        if node.primitive is runtime.check:
            return () if operands[0] else self._leave(node, operands[1:])
        if node.primitive is host.host:  # its code may look at the caller's arrays
            self.pass_on_writes()
        may_use_cupy = self._is_resident or forms.agrees_with_numpy(node)
        return forms.evaluate(node, operands, attributes, may_use_cupy)

    def _leave(self, node: Node, state: Sequence[Any]) -> None:
        if self._is_resident and node.attributes["otherwise"] == OUT_OF_BOUNDS:
            # CuPy would wrap the index around, so the call cannot be left to it.
            place = f" at {node.position}, in {node.position.function}()" if node.position else ""
            raise IndexError(OUT_OF_BOUNDS + place)
        self.pass_on_writes()
        frames = (
            self.handed_out(value, data)
            if value.type.python_class is np.ndarray
            else forms.downloaded(value, data)
            for value, data in zip(node.inputs[1:], state, strict=True)
        )
        node.primitive.numpy(False, *frames, **node.attributes)
