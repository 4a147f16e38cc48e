"""Appending nodes to a graph, and deciding conditions on its sizes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pijit.ir.graph import BUILDING, PRIMITIVES, Effect, Graph, Node, Position, Primitive, Value
from pijit.ir.sizes import Condition, Dim, Size, Symbol, substitute
from pijit.ir.types import BOOL, DType, Kind, Type


def current() -> Builder:
    builder = BUILDING.get()
    assert isinstance(builder, Builder)
    return builder


class Builder:
    """Primitives that are called inside `with builder.active():` land in `builder.graph`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.position: Position | None = None
        self.is_backward = False
        self.hints: dict[Symbol, int] = {}  # the input symbols' values in the call being traced
        self.producers = {value: node for node in graph.nodes for value in node.outputs}
        self.ensured: set[Value] = set()
        self.measured: dict[Value, Size] = {}
        self._literals: dict[Hashable, Value] = {}
        self._emitted: dict[Hashable, Node] = {}

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = BUILDING.set(self)
        try:
            yield self
        finally:
            BUILDING.reset(token)

    def add_input(self, type: Type, name: str) -> Value:
        self.graph.inputs.append(Value(type, name))
        return self.graph.inputs[-1]

    def literal(self, data: Any, dtype: DType, kind: Kind = Kind.SCALAR) -> Value:
        with np.errstate(all="ignore"):
            array = np.array(data, dtype, order="C")
        type = Type(dtype, array.shape, Kind.ARRAY if array.ndim else kind)
        key = type, array.tobytes()
        if key not in self._literals:
            array.flags.writeable = False
            self._literals[key] = Value(type, literal=array[()])
        return self._literals[key]

    def emit(
        self, primitive: Primitive, operands: tuple[Any, ...], attributes: dict[str, Any]
    ) -> Node:
        """Add a node, or find its equal. Plain numbers take the dtype of the other operands.

        Three keywords are not attributes: `regions`; `kind`, which overrides that of a result
        with no axes; and `distinct`, which asks for a node that is shared with no other.
        """
        kind, distinct = attributes.pop("kind", None), attributes.pop("distinct", False)
        regions = attributes.pop("regions", ())
        inputs = tuple(o if isinstance(o, Value) else self._lift(o, operands) for o in operands)
        key = primitive, inputs, tuple(attributes.items()), kind
        if not distinct and key in self._emitted:
            return self._emitted[key]
        types = result_types(primitive, inputs, attributes, regions)
        outputs = tuple(Value(_as_kind(each, kind)) for each in types)
        node = Node(
            primitive, inputs, attributes, outputs, regions, self.position, self.is_backward
        )
        self.graph.nodes.append(node)
        self.producers.update(dict.fromkeys(outputs, node))
        if primitive.effect is Effect.NONE and not regions and not distinct:
            self._emitted[key] = node
        return node

    def _lift(self, number: Any, operands: tuple[Any, ...]) -> Value:
        dtypes = [operand.dtype for operand in operands if isinstance(operand, Value)]
        dtype = next((dtype for dtype in dtypes if dtype != BOOL), BOOL)
        if isinstance(number, Size):
            return PRIMITIVES["size"](of=number, dtype=dtype)
        return self.literal(number, dtype)

    def input_symbol(self, hint: int, minimum: int | None) -> Size:
        symbol = Symbol(f"s{len(self.hints)}", minimum)
        self.hints[symbol] = hint
        if minimum is not None:
            self.graph.assumptions.append(Condition(symbol.size, ">=", minimum))
        return symbol.size

    def hint(self, dim: Dim) -> int | None:
        """Its value in the call being traced, unless that depends on the data."""
        value = substitute(dim, self.hints)
        return value if isinstance(value, int) else None

    def decide(self, left: Dim, relation: str, right: Dim) -> bool | None:
        """Whether this holds, which the graph assumes from here on; None if the data decide."""
        condition = Condition(left, relation, right)
        if (settled := condition.settle()) is not None:
            return settled
        gap = self.hint(left - right)
        if gap is None:
            return None
        holds = bool(Condition(gap, relation, 0).settle())
        assumption = condition if holds else condition.negated()
        if assumption not in self.graph.assumptions:
            self.graph.assumptions.append(assumption)
        return holds


def _as_kind(type: Type, kind: Kind | None) -> Type:
    is_open = kind and not type.shape and Kind.BUFFER not in (kind, type.kind)
    return type._replace(kind=kind) if kind and is_open else type


def result_types(
    primitive: Primitive,
    inputs: tuple[Value, ...],
    attributes: dict[str, Any],
    regions: tuple[Graph, ...],
) -> tuple[Type, ...]:
    extra = {"regions": regions} if regions else {}
    types = primitive.infer(*(value.type for value in inputs), **attributes, **extra)
    return (types,) if isinstance(types, Type) else types
