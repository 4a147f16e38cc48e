"""Recorded calls form a graph of nodes. Edges point only to inputs, so there are no cycles."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pijit.autograd.aliases import Data, Hook, Pullback, Pushforward
from pijit.autograd.modes import NESTED, TRAIL
from pijit.executor.observing import TOOLS, present_position

PUSHING: set[object] = set()  # the sweeps that may go forward, while their functions run
_serials = itertools.count(1)


class Slot:
    """A slot is where the gradient of one value is summed. It is a node's output, or a leaf."""

    __slots__ = ("__weakref__", "hooks", "index", "keeper", "node")

    def __init__(self, node: FunctionNode | None = None, index: int = 0) -> None:
        self.node, self.index = node, index
        self.hooks: tuple[Hook, ...] = ()
        self.keeper: weakref.ref[Any] | None = None  # the Tensor whose `.grad` receives it
        if PUSHING and node and (trail := TRAIL.get()):
            trail.note(self, node)

    def tensor(self) -> Any:
        return self.keeper() if self.keeper else None

    @property
    def is_trainable(self) -> bool:
        """Return whether the value depends on a Tensor that the user gave `requires_grad`."""
        return self.node.is_trainable if self.node else self.keeper is not None


class FunctionNode:
    """A node records one call on Tensors: of a NumPy function, or of a whole jitted graph."""

    __slots__ = (
        *("edges", "is_trainable", "name", "origin", "pullback", "pushforward", "serial", "size"),
        *("turn", "uses"),
    )

    def __init__(
        self,
        name: str,
        edges: tuple[Slot, ...],
        pullback: Pullback,
        size: int,
        pushforward: Pushforward | None = None,
    ) -> None:
        self.name, self.edges, self.serial = name, edges, next(_serials)
        self.pushforward = pushforward
        self.pullback: Pullback | None = pullback  # None once a backward pass has freed it
        self.size = size  # of its arrays, in elements
        self.turn = 0  # its place among those that may communicate; see `turns.py`
        self.origin = present_position() if TOOLS else None  # for the tools, and for errors
        # `uses(output)` numbers the edges that an output depends on. None means all of them.
        self.uses: Callable[[int], list[int]] | None = None
        self.is_trainable: bool = False
        for slot in edges:  # `Slot.is_trainable`, spelt out because each operation pays for it
            if slot.node.is_trainable if slot.node else slot.keeper:
                self.is_trainable = True
                break

    def __repr__(self) -> str:
        return f"<FunctionNode {self.name}>"

    def __str__(self) -> str:
        return "\n".join(_describe(self))


class RuleNode(FunctionNode):
    """A rule's node knows the form of its `results`, so forward mode can transpose its pullback."""

    __slots__ = ("__weakref__", "results")

    def __init__(
        self, name: str, edges: tuple[Slot, ...], pullback: Pullback, results: Sequence[Data]
    ) -> None:
        super().__init__(name, edges, pullback, 0)
        self.results = results


class ForegroundNode(RuleNode):
    """A foreground node's pullback reads the user's variables, so no other thread may run it."""

    __slots__ = ()


def count_dependencies(
    roots: Iterable[Slot], stops: frozenset[Slot] = frozenset(), since: int = 0
) -> dict[FunctionNode, int]:
    """Map each node that the `roots` depend on to the number of uses of its results.

    Nodes that are older than the one with the serial number `since` are left out.
    """
    counts = {x.node: 0 for x in roots if x.node and x not in stops and x.node.serial >= since}
    pending = list(counts)
    while pending:
        for slot in pending.pop().edges:
            if slot.node and slot not in stops and slot.node.serial >= since:
                if slot.node not in counts:
                    pending.append(slot.node)
                counts[slot.node] = counts.get(slot.node, 0) + 1
    return counts


def leaves_behind(root: Slot) -> set[Slot]:
    edges = (slot for node in count_dependencies([root]) for slot in node.edges)
    return {slot for slot in (root, *edges) if slot.node is None}


WATCHED: set[Slot] = set()  # the sources of the transforms whose function is running now


def is_watched(slot: Slot) -> bool:
    """Return whether a slot depends on an argument of a `grad` that is running in any thread."""
    return bool(WATCHED) and not WATCHED.isdisjoint(leaves_behind(slot))


def has_second_order(edges: Iterable[Slot]) -> bool:
    """Return whether the gradient through a new node with these inputs may be differentiated again.

    Under `grad` it may if an input depends on a Tensor that the user gave `requires_grad`.
    Forward mode needs the same of a node: that it keeps all its inputs.
    """
    if WATCHED:
        for slot in edges:
            if slot.is_trainable:
                return True
    return NESTED.get() or bool(PUSHING)


def _describe(root: FunctionNode) -> Iterator[str]:
    """Yield the lines of `str(tensor.grad_fn)`: one for each node behind it, and each leaf."""
    counts = count_dependencies([Slot(root)])
    numbers = {node: number for number, node in enumerate(counts)}
    leaves: dict[Slot, str] = {}

    def name(slot: Slot) -> str:
        if slot.node is None:
            return leaves.setdefault(slot, f"leaf{len(leaves)}")
        return f"#{numbers[slot.node]}" + (f".{slot.index}" if slot.index else "")

    for node, count in counts.items():
        state = "" if node.pullback else ", freed"
        inputs = ", ".join(map(name, node.edges))
        yield f"#{numbers[node]} {node.name}({inputs})  [dependencies: {count}{state}]"
    for slot, label in leaves.items():
        tensor = slot.tensor()
        yield label if tensor is None else f"{label} Tensor {tensor.dtype}{list(tensor.shape)}"
