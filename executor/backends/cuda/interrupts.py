"""Delays Ctrl-C during a GPU run until CPython can take over and run the user's handlers.

That is at the head of a loop, where all variables are known. Only the loops that Python drives stop
for it: a kernel cannot be interrupted.
"""

import signal
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

import numpy as np

from pijit.ir.analysis import all_nodes
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Symbol, as_symbol
from pijit.ir.types import BOOL, Type
from pijit.ops.primitives import host, runtime


def has_pauses(graph: Graph) -> bool:
    return any(node.primitive is host.pause for node in all_nodes(graph.nodes))


def pausing_only_in(graph: Graph, loops: Container[Symbol | None]) -> Graph:
    """Return the graph with Ctrl-C's `pause` nodes disabled, except in loops with these indices."""
    may_pause = bool(graph.inputs) and as_symbol(graph.inputs[0].type.equals) in loops

    def changed(node: Node) -> Node:
        if node.primitive is host.pause and not may_pause:
            holds = Value(Type(BOOL), literal=np.True_)
            return replace(node, primitive=runtime.check, inputs=(holds,))  # keeps its number
        return replace(node, regions=tuple(pausing_only_in(each, loops) for each in node.regions))

    return replace(graph, nodes=list(map(changed, graph.nodes)))


@contextmanager
def holding_ctrl_c(held: list[KeyboardInterrupt]) -> Iterator[None]:
    """Put the first Ctrl-C in `held` and raise it after the block. A second is raised at once."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except KeyboardInterrupt as interrupt:
            if held:
                raise
            held.append(interrupt)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold:  # unless the user's handler has set another
            signal.signal(signal.SIGINT, usual)
        if held:
            raise held[0]
