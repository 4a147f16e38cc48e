"""Turns a graph into plain data in which every value has a name, and that data into text."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias, TypedDict

import numpy as np

from pijit.ir.analysis import buffer_owners, every_node
from pijit.ir.graph import Effect, Graph, Node, Position, Regions, Value
from pijit.ir.types import short_name

COMMENT_COLUMN = 72
_TAPE = ("stack", "push")  # the reverse sweep makes these, but the forward pass runs them

Place: TypeAlias = tuple[str, int, str]  # file, line, function


class ValueRecord(TypedDict):
    name: str
    type: str


class NodeRecord(TypedDict):
    id: int
    op: str
    inputs: list[str]  # names and literals
    attributes: dict[str, str]
    outputs: list[ValueRecord]
    regions: list["GraphRecord"]
    places: list[Place]  # its own line, and then the inlined calls that led there
    is_backward: bool
    after: list[int]  # the latest nodes to write the memory that it uses


class GraphRecord(TypedDict):
    name: str
    inputs: list[ValueRecord]
    assumptions: list[str]
    nodes: list[NodeRecord]
    outputs: list[str]


def record_graph(graph: Graph) -> GraphRecord:
    return _Recorder(graph).graph(graph, is_backward=False)


def nodes_of(graph: GraphRecord) -> Iterator[NodeRecord]:
    for node in graph["nodes"]:
        yield node
        for region in node["regions"]:
            yield from nodes_of(region)


def places_of(position: Position | None) -> list[Place]:
    return [position[:3], *places_of(position.caller)] if position else []


def graph_lines(
    graph: GraphRecord, keyword: str = "graph", indent: str = ""
) -> Iterator[tuple[str, str, NodeRecord | None]]:
    """Yield the code of each line, its comment, and the node that it shows."""
    yield f"{indent}{keyword} {graph['name']}({_defined(graph['inputs'])}):", "", None
    yield from ((f"{indent}  assume {each}", "", None) for each in graph["assumptions"])
    for node in graph["nodes"]:
        code, comment = f"{indent}  {node_text(node)}", ""
        if node["places"]:
            origin = f"{'gradient of ' * node['is_backward']}{Position(*node['places'][0])}"
            comment = f"{' ' * (COMMENT_COLUMN - len(code))}  # {origin}"
        yield code, comment, node
        for region in node["regions"]:
            yield from graph_lines(region, "region", f"{indent}    ")
    yield f"{indent}  return {', '.join(graph['outputs'])}".rstrip(), "", None


def node_text(node: NodeRecord) -> str:
    attributes = (f"{name}={text}" for name, text in node["attributes"].items())
    text = f"{node['op']}({', '.join([*node['inputs'], *attributes])})"
    return f"{_defined(node['outputs'])} = {text}" if node["outputs"] else text


def _defined(values: Iterable[ValueRecord]) -> str:
    return ", ".join(f"{value['name']}: {value['type']}" for value in values)


class _Recorder:
    def __init__(self, root: Graph) -> None:
        self._names: dict[Value, str] = {}
        self._wishes = _borrowed_names(root)
        self._taken: Counter[str] = Counter()
        self._numbers, self._ids = itertools.count(), itertools.count()
        self._owners = buffer_owners(every_node(root))
        self._shown: set[Graph] = set()  # a function is written out only at its first call
        self._writers: dict[Value, set[int]] = {}

    def graph(self, graph: Graph, is_backward: bool) -> GraphRecord:
        return GraphRecord(
            name=graph.name,
            inputs=list(map(self._define, graph.inputs)),
            assumptions=[assumption.render() for assumption in graph.assumptions],
            nodes=[self._node(node, is_backward) for node in graph.nodes],
            outputs=list(map(self._use, graph.outputs)),
        )

    def _node(self, node: Node, is_backward: bool) -> NodeRecord:
        number = next(self._ids)
        is_backward |= node.is_backward and node.primitive.name not in _TAPE
        return NodeRecord(
            id=number,
            op=node.primitive.name,
            inputs=list(map(self._use, node.inputs)),
            attributes={name: _attribute(item) for name, item in node.attributes.items()},
            outputs=list(map(self._define, node.outputs)),
            regions=self._regions(node, is_backward),
            places=places_of(node.position),
            is_backward=is_backward,
            after=self._latest_writers(node, number),
        )

    def _regions(self, node: Node, is_backward: bool) -> list[GraphRecord]:
        """Return records of a node's inner graphs, and note the buffers that any of them writes."""
        graphs = (item for item in node.attributes.values() if isinstance(item, Graph))
        rules = [graph for graph in (*graphs, *node.callbacks) if graph not in self._shown]
        self._shown.update(rules)
        before, records = self._writers, []
        merged: dict[Value, set[int]] = {}
        for region in (*node.regions, *rules):
            self._writers = dict(before)
            records.append(self.graph(region, is_backward))
            for owner, writers in self._writers.items():
                merged[owner] = merged.get(owner, set()) | writers
        self._writers = merged if records else before
        return records

    def _latest_writers(self, node: Node, number: int) -> list[int]:
        touched = (*node.buffers(Effect.READ), *node.buffers(Effect.WRITE))
        writers = {n for x in touched for n in self._writers.get(self._owners.get(x, x), ())}
        self._writers |= {self._owners.get(x, x): {number} for x in node.buffers(Effect.WRITE)}
        return sorted(writers)

    def _define(self, value: Value) -> ValueRecord:
        wish = value.name or self._wishes.get(value) or str(next(self._numbers))
        self._taken[wish] += 1
        self._names[value] = name = f"%{wish}" + f"~{self._taken[wish]}" * (self._taken[wish] > 1)
        return ValueRecord(name=name, type=str(value.type))

    def _use(self, value: Value) -> str:
        if value.literal is None:
            return self._names[value]
        if value.shape:
            return " ".join(np.array2string(value.literal, separator=", ", threshold=8).split())
        return str(value.literal)


def _borrowed_names(root: Graph) -> dict[Value, str]:
    """Name the values that stand for one of the user's variables but were not read from it."""
    names: dict[Value, str] = {}
    for node in every_node(root):
        if node.primitive.name == "identity" and node.inputs[0].name:  # a watched argument
            names[node.output] = f"{node.inputs[0].name}'"
        elif node.primitive.regions is Regions.BODY:
            (body,) = node.regions
            carried = zip(body.inputs[1:], body.outputs[1:], node.outputs[1:], strict=True)
            for old, new, last in carried:
                if name := old.name or last.name:
                    names |= dict.fromkeys((old, new, last), name)
    return names


def _attribute(item: object) -> str:
    if isinstance(item, Graph):
        return item.name
    if isinstance(item, tuple) and item and isinstance(item[0], Graph):
        return f"({', '.join(map(_attribute, item))})"
    return short_name(item) if isinstance(item, np.dtype) else repr(item)
