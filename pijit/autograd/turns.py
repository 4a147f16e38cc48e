"""This module keeps in order the recorded nodes that contain MPI collectives.

Every rank must transpose the same collectives in the same order, whichever of them its own result
depends on. So a backward pass takes all that were recorded for it, the latest first.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pijit.autograd.modes import RECORDING, setting
from pijit.autograd.nodes import FunctionNode

# This is set in a call that is differentiated, or jitted and given Tensors. There a collective of
# plain floats is recorded too, as it is when the whole call is one graph.
FOLLOWS_ALL = ContextVar("pijit follows all collectives", default=False)


class _Pending(threading.local):
    def __init__(self) -> None:
        self.nodes: list[FunctionNode] = []


_pending, _turns = _Pending(), itertools.count(1)


def follows_all() -> bool:
    return FOLLOWS_ALL.get() and RECORDING.get()


def keep_in_order(node: FunctionNode) -> None:
    """Make a node's backward step wait for all MPI nodes that were recorded after it."""
    node.turn = next(_turns)


def enlist(node: FunctionNode) -> None:
    """Make a node with a collective run in the backward pass, even if no gradient reaches it."""
    keep_in_order(node)
    _pending.nodes.append(node)


def claim(retain_graph: bool) -> list[FunctionNode]:
    """Return the MPI nodes that a `backward()` must run, and forget them unless `retain_graph`."""
    nodes = _pending.nodes.copy()
    if not retain_graph:
        _pending.nodes.clear()
    return nodes


@contextmanager
def apart(follows_all: bool, is_shared: bool = False) -> Iterator[list[FunctionNode]]:
    """Collect the MPI nodes recorded in the block. With `is_shared`, pass them outwards too."""
    outer, own = _pending.nodes, list[FunctionNode]()
    _pending.nodes = own
    try:
        with setting(FOLLOWS_ALL, follows_all):
            yield own
    finally:
        _pending.nodes = outer
        if is_shared:
            outer += own
