"""Brings one call's inputs to a device, and performs the nodes that reach outside the graph."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pijit._support import devices
from pijit._support.errors import SideExit
from pijit.executor.backends.cuda import batches, forms
from pijit.executor.backends.cuda.mirrors import Mirror
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import Kind
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS
from pijit.ops.primitives import host, runtime

BETWEEN_COPIES = 1.0  # seconds


class Uses(NamedTuple):
    """`Uses` numbers the inputs that a graph reads and writes, except Python's scalars."""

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


def is_used_in_place(array: Any) -> bool:
    return devices.is_on_device(array) and array.flags.c_contiguous


class Arguments:
    """`Arguments` holds a call's inputs as `values`, on the GPU and in C order if they are read.

    An input that is not already so is copied. If the caller `is_resident`, it passed device arrays,
    and gets its results as device arrays too.
    """

    def __init__(self, given: Sequence[Any], uses: Uses, is_resident: bool) -> None:
        self.values, self._is_resident = list(given), is_resident
        self._mirrors: list[Mirror] = []
        self._passed_on = time.monotonic()
        upload = functools.partial(devices.cupy().array, order="C")
        for number in uses.read:
            if is_used_in_place(each := given[number]):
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
        self._passed_on = time.monotonic()

    def handed_out(self, value: Value, data: object) -> object:
        """Convert a result for the caller: it stays on the GPU if the inputs were there."""
        if self._is_resident and value.type.kind is not Kind.PYTHON:
            return forms.uploaded(data)
        on_host = forms.downloaded(value, data)
        return on_host.item() if value.type.kind is Kind.PYTHON else on_host

    def perform(
        self, node: Node, operands: Sequence[object], attributes: dict[str, object]
    ) -> Sequence[object]:
        """Run one node on CuPy or on the host, and return its results."""
        if node.primitive is runtime.check:
            return () if operands[0] else self._leave(node, operands[1:])
        if node.primitive is host.pause:
            self.give_frames(node, operands)
            raise KeyboardInterrupt
        if node.primitive in (host.host, host.draw) and not self._is_an_early_look(node):
            self.pass_on_writes()  # its code, or another thread, may look at the caller's arrays
        may_use_cupy = self._is_resident or forms.agrees_with_numpy(node)
        return forms.evaluate(node, operands, attributes, may_use_cupy)

    def _is_an_early_look(self, node: Node) -> bool:
        """Return whether a node only rechecks guards, too soon to copy writes back again."""
        return "is_look" in node.attributes and time.monotonic() < self._passed_on + BETWEEN_COPIES

    def give_frames(self, node: Node, state: Sequence[object]) -> None:
        """Pass the variables in `state` and all writes to the caller, so CPython can go on here."""
        values = node.inputs[len(node.inputs) - len(state) :]
        frames = tuple(
            self.handed_out(value, data)
            if value.type.python_class is np.ndarray
            else forms.downloaded(value, data)
            for value, data in zip(values, state, strict=True)
        )
        self.pass_on_writes()
        host.HOST.get().call(node.attributes["slot"], frames)

    def _leave(self, node: Node, state: Sequence[object]) -> NoReturn:
        """Raise `SideExit` for a failed check, or `IndexError` where CuPy would wrap an index."""
        reason, has_frames = node.attributes["otherwise"], node.attributes.get("slot") is not None
        is_bad_index = self._is_resident and reason in (OUT_OF_BOUNDS, runtime.BAD_INDEX_HERE)
        if has_frames and not (is_bad_index and reason == OUT_OF_BOUNDS):
            self.give_frames(node, state)
        if is_bad_index:
            place = f" at {node.position}, in {node.position.function}()" if node.position else ""
            raise IndexError(OUT_OF_BOUNDS + place)
        raise SideExit(reason, has_frames)
