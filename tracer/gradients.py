"""Differentiating a call while it is traced: backward joins forward in the same graph."""

from collections.abc import Sequence
from typing import Any

from pijit._errors import Unsupported
from pijit.bprop.reverse import backpropagate
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Size
from pijit.ir.types import Kind, Type, type_of
from pijit.ops import elementwise as el
from pijit.ops import movement as move
from pijit.ops.functions.operands import as_operand, conformed, with_kind
from pijit.tracer.calls import Tracer
from pijit.tracer.values import Array, Replay


def _itself(thing: Any) -> Any:
    return thing


def _value(leaf: Any) -> Value:
    if isinstance(leaf, list | tuple):
        return as_operand([_value(item) for item in leaf])
    return leaf.value if isinstance(leaf, Array) else as_operand(leaf)


class TracedSweep:
    """One differentiated call, on the tracer's values."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._sources: list[Value] = []
        self._nodes: list[Node] = []

    def opened(self, tree: Any) -> Any:
        return self._tracer.reader.force_all(tree)

    def type_of(self, leaf: Any) -> Type | None:
        return _value(leaf).type if isinstance(leaf, Array | Size) else type_of(leaf)

    def watch(self, leaf: Any) -> Array:
        """A new value, so that the same array elsewhere, or an outer gradient, stays apart."""
        self._sources.append(el.identity(_value(leaf), distinct=True))
        bases = [(leaf, leaf.value)] if isinstance(leaf, Array) else []
        return Array(self._sources[-1], replay=Replay(_itself, (leaf,), {}), bases=bases)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        nodes = self._tracer.builder.graph.nodes
        start = len(nodes)
        result = self._tracer.call(function, tuple(args), kwargs)
        self._nodes = nodes[start:]
        return self.opened(result) if self.type_of(result) is None else result

    def release(self, tree: Any) -> Any:
        return tree

    def restore(self, original: Any, changed: Any) -> None:
        raise Unsupported("side-effect", "a list or dict that is differentiated is changed")

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Array]:
        pairs = []
        for result, cotangent in seeds:
            value, given = _value(result), _value(self.opened(cotangent))
            pairs.append((value, conformed(el.cast(given, value.dtype), value.shape)))
        gradients = backpropagate(self._nodes, pairs, self._sources)
        return [Array(_like(*pair)) for pair in zip(gradients, self._sources, strict=True)]


def _like(gradient: Value | None, source: Value) -> Value:
    if gradient is None:
        gradient = move.filled(0, source.dtype, source.shape)
    return with_kind(gradient, Kind.ARRAY if source.type.kind is Kind.ARRAY else Kind.SCALAR)
