"""Notes where a call on Tensors compares or rounds a value that has a gradient."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pijit.autograd.modes import ONLOOKER, setting
from pijit.autograd.tensor import Tensor, needs_gradient
from pijit.bprop import flat
from pijit.bprop.adjoints import active_values
from pijit.executor.observing import callers_position
from pijit.ir.graph import Graph, Node, Position

# For each graph, by the numbers of the inputs that have gradients.
_CUTS = weakref.WeakKeyDictionary[Graph, dict[tuple[int, ...], Node | None]]()


class Cuts:
    """This onlooker finds the line for the warning of `bprop/flat.py`."""

    def __init__(self) -> None:
        self.first: Position | None = None

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Look on within the block, unless an ODE's solver does."""
        other = ONLOOKER.get()
        with setting(ONLOOKER, self if other is None or type(other) is Cuts else other):
            yield

    def see_graph(self, recorded: Any, inputs: Sequence[Any]) -> None:
        if not self.first and (cut := _first_cut(recorded, inputs)):
            self.first = cut.position or callers_position()

    def see_call(self, operands: Sequence[Any], result: object) -> None:
        if not self.first and any(map(needs_gradient, operands)):
            self.first = callers_position()


class _Compared:
    """This onlooker keeps the Tensors that are compared, and tells the onlooker that it hides."""

    def __init__(self) -> None:
        self.tensors, self._outer = list[Tensor](), ONLOOKER.get()

    def see_graph(self, recorded: Any, inputs: Sequence[Any]) -> None:
        if _first_cut(recorded, inputs):
            self._keep(inputs)
        if self._outer:
            self._outer.see_graph(recorded, inputs)

    def see_call(self, operands: Sequence[Any], result: object) -> None:
        self._keep(operands)
        if self._outer:
            self._outer.see_call(operands, result)

    def _keep(self, things: Sequence[Any]) -> None:
        # A later write gives the user's Tensor another slot.
        self.tensors += [Tensor._of(x._data, x._slot) for x in things if needs_gradient(x)]


@contextmanager
def noting_compared() -> Iterator[list[Tensor]]:
    """Yield a list that gathers the Tensors with gradients which the block compares or rounds."""
    with setting(ONLOOKER, onlooker := _Compared()):
        yield onlooker.tensors


def _first_cut(recorded: Any, inputs: Sequence[Any]) -> Node | None:
    graph, moved = recorded.graph, tuple([n for n in recorded.boxed if inputs[n]._slot])
    known = _CUTS.get(graph) or _CUTS.setdefault(graph, {})
    if moved not in known:
        active = active_values(graph.nodes, [graph.inputs[number] for number in moved])
        known[moved] = flat.first_cut(graph.nodes, active)
    return known[moved]
