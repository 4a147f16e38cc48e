"""Notes where a call on Tensors first compares or rounds a value that has a gradient."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pijit.autograd.modes import ONLOOKER, setting
from pijit.autograd.tensor import needs_gradient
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
        if self.first:
            return
        graph, moved = recorded.graph, tuple([n for n in recorded.boxed if inputs[n]._slot])
        known = _CUTS.get(graph) or _CUTS.setdefault(graph, {})
        if moved not in known:
            active = active_values(graph.nodes, [graph.inputs[number] for number in moved])
            known[moved] = flat.first_cut(graph.nodes, active)
        if cut := known[moved]:
            self.first = cut.position or callers_position()

    def see_call(self, operands: Sequence[Any], result: object) -> None:
        if not self.first and any(map(needs_gradient, operands)):
            self.first = callers_position()
