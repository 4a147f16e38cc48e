"""Appends nodes to a graph, and decides conditions on its sizes."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from pijit.ir.analysis import all_nodes
from pijit.ir.graph import (
    BUILDING,
    PRIMITIVES,
    Effect,
    Graph,
    Node,
    Position,
    Primitive,
    Scalar,
    Value,
)
from pijit.ir.sizes import (
    Condition,
    Dim,
    Size,
    Symbol,
    coefficient,
    is_nonnegative,
    substitute,
    symbols_in,
    without_floor,
)
from pijit.ir.types import BOOL, DType, Kind, Type


def current() -> Builder:
    builder = BUILDING.get()
    assert isinstance(builder, Builder)
    return builder


class Catcher(Protocol):
    """This leads a failed check to a handler in the user's code, instead of out of the graph."""

    def wants_check(self, kind: type[BaseException]) -> bool: ...

    def take_check(self, holds: Value, kind: type[BaseException]) -> None: ...


class Builder:
    """A builder appends to its graph the primitives called inside `with builder.active():`."""

    def __init__(self, graph: Graph, prefix: str = "dd") -> None:
        self._prefix = prefix  # of new symbols; a trace has its own, as passes copy its nodes in
        self.open_graphs = [graph]  # the regions being built, outermost first
        self.repeating: set[Graph] = set()  # the regions that may run many times
        self.position: Position | None = None
        self.is_backward = False
        # A hook that may emit a check in its own way, and returns whether it has done so.
        self.takes_check: Callable[[Value, str], bool] = lambda holds, otherwise: False
        self.catcher: Catcher | None = None
        self._groups = itertools.count()
        self.changes = 0  # how many nodes that write or act have been emitted
        self.hints: dict[Symbol, int] = {}  # the input symbols' values in the call being traced
        self.producers: dict[Value, Node] = {}
        self.adopt(graph.nodes)
        self._scopes: dict[Symbol, Graph] = {}  # where the other symbols are bound
        self._limits: dict[Symbol, Dim | None] = {}  # the open loops' trips, by their indices
        self._literals: dict[Hashable, Value] = {}
        self._types: dict[Hashable, list[Type]] = {}  # results' types, by what decides them
        self.known: ChainMap[Hashable, Any] = ChainMap()  # what need not be emitted again

    @property
    def graph(self) -> Graph:
        return self.open_graphs[-1]

    @property
    def root(self) -> Graph:
        return self.open_graphs[0]

    @property
    def is_repeating(self) -> bool:
        return not self.repeating.isdisjoint(self.open_graphs)

    @contextmanager
    def inside(self, region: Graph) -> Iterator[None]:
        outer = self.known, self._limits
        self.open_graphs.append(region)
        self.known, self._limits = self.known.new_child(), dict(self._limits)
        try:
            yield
        finally:
            self.open_graphs.pop()
            self.known, self._limits = outer

    @contextmanager
    def back_in(self, graph: Graph) -> Iterator[None]:
        """Emit the block's nodes into an enclosing `graph`, before the region now open in it."""
        inner = self.open_graphs, self.known, self._limits
        depth = self.open_graphs.index(graph) + 1
        self.open_graphs, self._limits = self.open_graphs[:depth], {}
        self.known = ChainMap(*self.known.maps[-depth:])
        try:
            yield
        finally:
            self.open_graphs, self.known, self._limits = inner

    def emit_again(self, region: Graph, visit: Callable[[Node], None]) -> None:
        """Empty a region, and let `visit` emit what takes the place of each of its nodes."""
        nodes, outer = region.nodes.copy(), (self.open_graphs, self.known, self.position)
        region.nodes.clear()
        if region is self.graph:  # whose later nodes must not be taken for new ones
            self.known = ChainMap({}, *self.known.maps[1:])
        else:
            self.open_graphs, self.known = [*self.open_graphs, region], self.known.new_child()
        try:
            for node in nodes:
                self.position = node.position
                visit(node)
        finally:
            self.open_graphs, self.known, self.position = outer

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = BUILDING.set(self)
        try:
            yield self
        finally:
            BUILDING.reset(token)

    def adopt(self, nodes: Iterable[Node]) -> None:
        """Record which node produces each value, for nodes that were added without `emit`."""
        self.producers.update({value: node for node in all_nodes(nodes) for value in node.outputs})

    def add_input(self, type: Type, name: str) -> Value:
        self.root.inputs.append(Value(type, name))
        return self.root.inputs[-1]

    def literal(self, data: Any, dtype: DType, kind: Kind = Kind.SCALAR) -> Value:
        if type(data) in (int, float) and abs(data) > 0:  # zeros and NaN have no sound equality
            number = type(data) is int, data, dtype, kind
            if number not in self._literals:
                self._literals[number] = self._literal(data, dtype, kind)
            return self._literals[number]
        return self._literal(data, dtype, kind)

    def _literal(self, data: object, dtype: DType, kind: Kind) -> Value:
        with np.errstate(all="ignore"):
            array = np.array(data, dtype, order="C")
        type = Type(dtype, array.shape, Kind.ARRAY if array.ndim else kind)
        key = type, array.tobytes()
        if key not in self._literals:
            array.flags.writeable = False
            self._literals[key] = Value(type, literal=array[()])
        return self._literals[key]

    def emit(
        self, primitive: Primitive, operands: tuple[Scalar, ...], attributes: dict[str, Any]
    ) -> Node:
        """Add a node to the graph and return it, or return an equal node that is already there.

        Plain numbers take the dtype of the other operands. Three keywords are not attributes:
        `regions`; `kind`, for a result with no axes; and `distinct`, which forces a new node.
        """
        kind, distinct = attributes.pop("kind", None), attributes.pop("distinct", False)
        regions = attributes.pop("regions", ())
        inputs = tuple([o if type(o) is Value else self._lift(o, operands) for o in operands])
        items = tuple(attributes.items())
        key = primitive, inputs, items, kind, self.position.modes if self.position else ()
        for known in () if distinct else self.known.maps:
            if key in known:
                equal: Node = known[key]
                return equal
        form = primitive, tuple([value.type for value in inputs]), items, kind, regions
        if (types := self._types.get(form)) is None:
            found = result_types(primitive, inputs, attributes, regions)
            types = self._types[form] = [_as_kind(each, kind) if kind else each for each in found]
        outputs = tuple(map(Value, types))
        node = Node(
            primitive, inputs, attributes, outputs, regions, self.position, self.is_backward
        )
        self.open_graphs[-1].nodes.append(node)
        for value in outputs:
            self.producers[value] = node
        if primitive.effect is not Effect.NONE:
            self.changes += primitive.effect in (Effect.WRITE, Effect.HOST, Effect.CALL)
        elif not regions and not distinct:
            self.known.maps[0][key] = node
        return node

    def _lift(self, number: Scalar, operands: tuple[Scalar, ...]) -> Value:
        dtypes = [operand.dtype for operand in operands if isinstance(operand, Value)]
        dtype = next((dtype for dtype in dtypes if dtype != BOOL), BOOL)
        if isinstance(number, Size):
            return PRIMITIVES["size"](of=number, dtype=dtype)
        return self.literal(number, dtype)

    def new_group(self) -> int:
        return next(self._groups)

    def input_symbol(self, hint: int, minimum: int | None) -> Size:
        symbol = Symbol(f"s{len(self.hints)}", minimum)
        self.hints[symbol] = hint
        if minimum is not None:
            self.root.assumptions.append(Condition(symbol.size, ">=", minimum))
        return symbol.size

    def run_time_symbol(self, minimum: int | None) -> Size:
        symbol = Symbol(next(self._unused_names), minimum)
        self._scopes[symbol] = self.graph
        return symbol.size

    @functools.cached_property
    def _unused_names(self) -> Iterator[str]:
        """Give names for new symbols, none of which hides one that another builder has made."""
        nodes = [node for graph in self.open_graphs for node in all_nodes(graph.nodes)]
        graphs = [*self.open_graphs, *(region for node in nodes for region in node.regions)]
        symbols = symbols_in(tuple(value.type for graph in graphs for value in graph.inputs))
        taken = {symbol.name for symbol in (*symbols, *filter(None, map(Node.binds, nodes)))}
        return (name for n in itertools.count() if (name := f"{self._prefix}{n}") not in taken)

    def loop_index(self, limit: Dim | None) -> Size:
        """Return a new symbol for the index of the loop being built, which stays below `limit`."""
        index = self.run_time_symbol(minimum=0)
        self.repeating.add(self.graph)
        self._limits[next(reversed(self._scopes))] = None if limit is None else without_floor(limit)
        return index

    def are_bound_in(self, symbols: Iterable[Symbol], graphs: list[Graph]) -> bool:
        return all(self._scopes.get(symbol, self.root) in graphs for symbol in symbols)

    def hint(self, dim: Dim) -> int | None:
        """Return a size's value in the call being traced, or None if it depends on the data."""
        if isinstance(dim, int):
            return dim
        value = substitute(dim, self.hints) if symbols_in(dim) <= self.hints.keys() else None
        return value if isinstance(value, int) else None

    def decide(self, left: Dim, relation: str, right: Dim) -> bool | None:
        """Compare two sizes and assume the outcome in the graph, or give None if data decide."""
        condition = Condition(left, relation, right)
        if (settled := condition.settle()) is not None:
            return settled
        gap = self.hint(left - right)
        if gap is None:
            return self._decide_over_loops(left - right, relation)
        if self.hint(left) is None:  # what the data decide cancels out
            condition = Condition(left - right, relation, 0)
        holds = bool(Condition(gap, relation, 0).settle())
        assumption = condition if holds else condition.negated()
        if assumption not in self.root.assumptions:
            self.root.assumptions.append(assumption)
        return holds

    def _decide_over_loops(self, gap: Dim, relation: str) -> bool | None:
        if self._is_never_negative(-gap - 1):
            return relation in ("<", "!=")
        if self._is_never_negative(gap - (relation in ("==", "!="))):
            return relation in (">=", "!=")
        return None

    def _is_never_negative(self, dim: Dim) -> bool:
        """Return whether a size is known to be at least 0 in every trip of the enclosing loops."""
        for index, limit in reversed(self._limits.items()):
            slope = coefficient(dim, index)
            if slope is not None and is_nonnegative(slope):
                dim = substitute(dim, {index: 0})
            elif slope is not None and is_nonnegative(-slope) and limit is not None:
                dim = substitute(dim, {index: limit - 1})
            else:
                return False
        hint = self.hint(dim)
        if hint is None or hint < 0:
            return is_nonnegative(dim)
        return bool(self.decide(dim, ">=", 0))


def _as_kind(type: Type, kind: Kind) -> Type:
    is_open = not type.shape and Kind.BUFFER not in (kind, type.kind)
    return type._replace(kind=kind) if is_open else type


def result_types(
    primitive: Primitive,
    inputs: tuple[Value, ...],
    attributes: dict[str, Any],
    regions: tuple[Graph, ...],
) -> tuple[Type, ...]:
    extra = {"regions": regions} if regions else {}
    types = primitive.infer(*[value.type for value in inputs], **attributes, **extra)
    return (types,) if isinstance(types, Type) else types
