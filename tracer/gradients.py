"""Differentiating a call while it is traced: backward joins forward in the same graph."""

from collections.abc import Sequence
from typing import Any

from pijit._errors import Unsupported
from pijit._trees import leaves
from pijit.bprop.reverse import backpropagate
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Size
from pijit.ir.types import FLOAT, Kind, Type, type_of
from pijit.ops import elementwise as el
from pijit.ops import movement as move
from pijit.ops.functions.operands import as_operand, conformed, with_kind
from pijit.tracer import arrays, regions
from pijit.tracer.calls import Tracer
from pijit.tracer.memory import owner_of
from pijit.tracer.values import Array, Either, Replay, Sharing, View, class_of


def _itself(thing: Any) -> Any:
    return thing


class TracedSweep:
    """One differentiated call, on the tracer's values.

    The function gets a stand-in for each watched array, with memory of its own. So a gradient
    belongs to an argument's position and to its value on entry. Writes are passed on afterwards.
    """

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._memory = tracer, tracer.memory
        self._sources: list[Value] = []
        self._stand_ins: list[tuple[Array, Array]] = []
        self._nodes: list[Node] = []
        self._graph = tracer.builder.graph
        self._results: dict[int, Value] = {}  # as they were returned

    def _value(self, thing: Any) -> Value:
        if isinstance(thing, Either):
            thing = regions.as_double(self._tracer, thing)
        return as_operand(arrays.operands(self._tracer, thing, "a gradient"))

    def opened(self, tree: Any) -> Any:
        return self._tracer.reader.force_all(tree)

    def type_of(self, leaf: Any) -> Type | None:
        if isinstance(leaf, Array):
            return leaf.held.type
        if isinstance(leaf, Either):
            kinds = [class_of(each) for each in leaf.alternatives]
            if not all(issubclass(kind, float) for kind in kinds):
                raise Unsupported("merge", "a value that is differentiated varies in type")
            return Type(FLOAT, (), Kind.SCALAR)
        return self._value(leaf).type if isinstance(leaf, Size) else type_of(leaf)

    def watch(self, leaf: Any) -> Array:
        self._sources.append(el.identity(self._value(leaf), distinct=True))
        watched = Array(self._sources[-1], replay=Replay(_itself, (leaf,), {}))
        if arrays.is_mutable(leaf):
            self._stand_ins.append((leaf, watched))
        return watched

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        graph, start = self._tracer.builder.graph, self._memory.now()
        earlier = set(graph.nodes)
        self._tracer.open_sweeps += 1
        result = self.opened(self._tracer.call(function, tuple(args), kwargs))
        self._tracer.open_sweeps -= 1
        floats = (x for x in leaves(result) if isinstance(x, Array | Either) and self.type_of(x))
        self._results = {id(x): self._value(x) for x in floats}
        self._nodes = [node for node in graph.nodes if node not in earlier]
        self._pass_on_writes(start)
        return result

    def _pass_on_writes(self, start: int) -> None:
        owners = [owner_of(leaf) for leaf, _ in self._stand_ins]
        for owner, (_, watched) in zip(owners, self._stand_ins, strict=True):
            is_shared = owner.last_read > start or sum(other is owner for other in owners) > 1
            if owner.changed > start or (watched.changed and is_shared):
                raise Unsupported(
                    "array-write", "a differentiated array is changed and has two names"
                )
        for leaf, watched in self._stand_ins:
            if watched.changed:
                self._memory.replace(leaf, self._memory.read(watched))
            watched.view, watched.buffer = View(leaf, (), Sharing.ALWAYS), None

    def release(self, tree: Any) -> Any:
        return tree

    def restore(self, original: Any, changed: Any) -> None:
        raise Unsupported("side-effect", "a list or dict that is differentiated is changed")

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Array]:
        if self._graph is not self._tracer.builder.graph:
            raise Unsupported("merge", "a pullback is called in a branch or loop")
        pairs = []
        for result, cotangent in seeds:
            value = (
                self._results[id(result)] if id(result) in self._results else self._value(result)
            )
            given = el.cast(self._value(cotangent), value.dtype)
            pairs.append((value, conformed(given, value.shape)))
        gradients = backpropagate(self._nodes, pairs, self._sources)
        return [Array(_like(*pair)) for pair in zip(gradients, self._sources, strict=True)]


def _like(gradient: Value | None, source: Value) -> Value:
    if gradient is None:
        gradient = move.filled(0, source.dtype, source.shape)
    return with_kind(gradient, Kind.ARRAY if source.type.kind is Kind.ARRAY else Kind.SCALAR)
