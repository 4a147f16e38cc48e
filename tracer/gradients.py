"""Differentiating a call while it is traced: backward joins forward in the same graph."""

from collections.abc import Sequence
from typing import Any

from pijit._errors import GradientError, Unsupported
from pijit._trees import leaves
from pijit.bprop.budget import bounded
from pijit.bprop.linear import Linear
from pijit.ir.analysis import dependents
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Size
from pijit.ir.types import FLOAT, Kind, Type, type_of
from pijit.ops import elementwise as el
from pijit.ops.collectives import transposed_results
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
        self.memory_budget: int | None = None
        self._tracer, self._memory = tracer, tracer.memory
        self._sources: list[Value] = []
        self._weights: list[Array] = []
        self._stand_ins: list[tuple[Array, Array]] = []
        self._results: dict[int, Value] = {}  # as they were returned
        self._linear: Linear

    def _value(self, thing: Any) -> Value:
        if isinstance(thing, Either):
            thing = regions.as_one_number(self._tracer, thing, FLOAT)
        return as_operand(arrays.operands(self._tracer, thing, "a gradient"))

    def opened(self, tree: Any) -> Any:
        return self._tracer.reader.force_all(tree)

    def constant(self, option: Any) -> Any:
        return self._tracer.concrete(option)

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
            watched.origin = View(leaf, (), Sharing.ALWAYS)
            self._stand_ins.append((leaf, watched))
        return watched

    def _is_tensor(self, array: Array) -> bool:
        return self._tracer.reader.tensors.unbox(array.real) is not None

    def watch_weight(self, weight: Any) -> None:
        reader = self._tracer.reader
        if not isinstance(weight, Array) or not weight.source or not self._is_tensor(weight):
            raise GradientError("weights must be Tensors from outside the jitted function")
        reader.guards.require("{0}.requires_grad is {1}", weight.source, weight.real.requires_grad)
        reader.identities.note_change(weight.real)
        is_frozen = not weight.real.requires_grad
        self._sources.append(el.identity(weight.held, distinct=True) if is_frozen else weight.held)
        self._weights.append(weight)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        graph, start = self._tracer.builder.graph, self._memory.now()
        earlier = self._unaffected(graph.nodes)
        self._tracer.open_sweeps += 1
        result = self.opened(self._tracer.call(function, tuple(args), kwargs))
        self._tracer.open_sweeps -= 1
        floats = (x for x in leaves(result) if isinstance(x, Array | Either) and self.type_of(x))
        self._results = {id(x): self._value(x) for x in floats}
        nodes = [node for node in graph.nodes if node not in earlier]
        self._linear = Linear(bounded(nodes, self._sources, self.memory_budget), self._sources)
        self._pass_on_writes(start)
        if self._weights:
            self._require_direct_use_of_weights()
        return result

    def _unaffected(self, nodes: list[Node]) -> set[Node]:
        """The nodes from before the call that are no part of it. With weights, most may be."""
        if not self._weights:
            return set(nodes)
        if transposed_results(nodes):
            raise Unsupported("merge", "a collective comes before a gradient in weights")
        outer = [node for graph in self._tracer.builder.open_graphs[:-1] for node in graph.nodes]
        if dependents(outer, self._sources, lambda value: True) - {*self._sources}:
            raise Unsupported(
                "merge", "weights are used both before a loop and in a gradient in it"
            )
        return {node for node in nodes if node.outputs and node.outputs[0] in self._sources}

    def _require_direct_use_of_weights(self) -> None:
        """Only the recorder sees whether a Tensor with a history was made from a weight."""
        reader = self._tracer.reader
        for array in {id(each): each for each in reader.arrays.values()}.values():
            if array.source and self._is_tensor(array):
                is_weight = any(array is weight for weight in self._weights)
                if not is_weight:
                    reader.guards.require("{0}.is_leaf is {1}", array.source, array.real.is_leaf)
                if array.changed or not (is_weight or array.real.is_leaf):
                    raise Unsupported(
                        "array-write", f"{array.source.label} is changed or has a history"
                    )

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

    def _as_returned(self, results: Sequence[Any]) -> list[Value]:
        return [self._results[id(x)] if id(x) in self._results else self._value(x) for x in results]

    def _fitted(self, given: Any, like: Value) -> Value:
        return conformed(el.cast(self._value(given), like.dtype), like.shape)

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Array]:
        results = self._as_returned([result for result, _ in seeds])
        cotangents = [self._fitted(dx, x) for x, (_, dx) in zip(results, seeds, strict=True)]
        return list(map(_like, self._linear.pull(results, cotangents), self._sources))

    def push(self, tangents: Sequence[Any], results: Sequence[Any]) -> list[Array]:
        pairs = zip(tangents, self._sources, strict=True)
        fitted = [None if dx is None else self._fitted(dx, x) for dx, x in pairs]
        values = self._as_returned(results)
        return list(map(_like, self._linear.push(values, fitted), values))

    def jacobian(self, results: Sequence[Any]) -> list[list[Array]]:
        rows = self._linear.jacobian(self._as_returned(results))
        return [list(map(_like, row, self._sources)) for row in rows]


def _like(derivative: Value, primal: Value) -> Array:
    return Array(
        with_kind(derivative, Kind.ARRAY if primal.type.kind is Kind.ARRAY else Kind.SCALAR)
    )
