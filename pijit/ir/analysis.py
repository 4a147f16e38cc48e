"""Finds what depends on what in a graph, through values, memory and regions."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pijit._support.trees import walk
from pijit.ir.graph import Effect, Graph, Node, Regions, Value
from pijit.ir.sizes import Symbol, symbols_in
from pijit.ir.types import Kind


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes in order, each followed by those in its regions."""
    for node in nodes:
        yield node
        for region in node.regions:
            yield from all_nodes(region.nodes)


def every_node(graph: Graph) -> Iterator[Node]:
    """Yield the nodes of a graph, each followed by those in its regions or its function."""
    for node in all_nodes(graph.nodes):
        yield node
        if node.function:
            yield from every_node(node.function)


def nodes_of_a_trip(body: Graph) -> Iterator[Node]:
    """Yield the nodes of a loop's body and of its branches, but not those in its inner loops."""
    for node in body.nodes:
        yield node
        for side in () if repeats(node) else node.regions:
            yield from nodes_of_a_trip(side)


def python_calls(graph: Graph) -> list[Node]:
    """Return the nodes for which native code may call Python. Their index here identifies them."""
    return [node for node in every_node(graph) if node.calls_python]


def host_calls(graph: Graph) -> list[Node]:
    """Return the nodes that always call Python, because they have no native form."""
    calls = (node for node in python_calls(graph) if node.primitive.is_call)
    return [node for node in calls if not (node.primitive.routine or node.primitive.communicates)]


def messages(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in all_nodes(nodes) if node.primitive.communicates]


def keeps_objects(graph: Graph) -> bool:
    return any(node.primitive.keeps for node in every_node(graph))


def repeats(node: Node) -> bool:
    return node.primitive.regions is Regions.BODY


def may_run_long(graph: Graph) -> bool:
    """Return whether a graph has a loop or a call, so that its sizes do not limit its time."""
    return any(repeats(node) or node.function for node in all_nodes(graph.nodes))


def recurs(nodes: Iterable[Node]) -> bool:
    return any(node.recurs for node in all_nodes(nodes))


def may_start_afresh(node: Node) -> bool:
    """Return whether a node has a side exit that makes CPython redo the call from its start."""
    exits = (each for each in all_nodes([node]) if each.may_exit)
    return any("slot" not in each.attributes for each in exits)


def has_host_effects(nodes: Iterable[Node]) -> bool:
    inner = every_node(Graph("some", nodes=list(nodes)))
    return any(node.primitive.effect is Effect.HOST for node in inner)


def buffer_owners(
    nodes: Iterable[Node], known: Mapping[Value, Value] | None = None
) -> dict[Value, Value]:
    """Map each buffer that the nodes mention to the allocation or input whose memory it is."""
    owners, buffer = dict(known or {}), Kind.BUFFER
    for node in all_nodes(nodes):
        for value in node.inputs + node.outputs:
            if value.type.kind is buffer and value not in owners:
                is_view = node.primitive.is_view and value in node.outputs
                owners[value] = owners[node.inputs[0]] if is_view else value
    return owners


def written_buffers(node: Node, owners: Mapping[Value, Value]) -> list[Value]:
    return [owners[each] for inner in all_nodes([node]) for each in inner.buffers(Effect.WRITE)]


def acts_before_a_call_ends(graph: Graph) -> bool:
    """Return whether the graph may change something outside before its last `call` is over."""
    nodes = list(graph.nodes)
    while nodes and not any(node.function for node in all_nodes(nodes[-1:])):
        nodes.pop()
    owners = buffer_owners(nodes)
    written = {owner for node in nodes for owner in written_buffers(node, owners)}
    return has_host_effects(nodes) or not written.isdisjoint(graph.inputs)


def exits_after_message(graph: Graph) -> bool:
    later = itertools.dropwhile(lambda node: not messages([node]), graph.nodes)
    return any(map(may_start_afresh, later))


def dependents(
    nodes: Sequence[Node],
    sources: Iterable[Value],
    carries: Callable[[Value], bool],
) -> set[Value]:
    """Return the values that depend on `sources`, following only those that `carries` accepts."""
    reached, owners = set(sources), buffer_owners(nodes)

    def visit(node: Node) -> None:
        if not node.regions and not reached.isdisjoint(map(owners.get, node.inputs, node.inputs)):
            written = (owners[buffer] for buffer in node.buffers(Effect.WRITE))
            reached.update(filter(carries, (*node.outputs, *written)))
        size = -1
        while node.regions and size != len(reached):
            size = len(reached)
            for region in node.regions:
                flows = _flows(node, region)
                reached.update(to for origin, to in flows if origin in reached and carries(to))
                for inner in region.nodes:
                    visit(inner)

    for node in nodes:
        visit(node)
    return reached


def influences(
    nodes: Sequence[Node], ends: Iterable[Value], carries: Callable[[Value], bool]
) -> set[Value]:
    """Return the values that `ends` depend on, following only those that `carries` accepts."""
    origins: dict[Value, list[Value]] = defaultdict(list)
    for node in all_nodes(nodes):
        for region in node.regions:
            for origin, to in _flows(node, region):
                origins[to].append(origin)
        for value in () if node.regions else (*node.outputs, *node.buffers(Effect.WRITE)):
            origins[value] += node.inputs
        if node.primitive.is_view and node.output.type.kind is Kind.BUFFER:
            origins[node.inputs[0]].append(node.output)  # which may be written to
    return set(walk(ends, lambda value: origins[value] if carries(value) else ()))


def _flows(node: Node, region: Graph) -> list[tuple[Value, Value]]:
    """Return each value that enters or leaves a region, with the value that it becomes."""
    return [
        *zip(node.inputs, region.inputs, strict=False),
        *zip(region.outputs[1:], region.inputs[1:], strict=False),
        *zip(region.inputs, node.outputs, strict=False),
        *zip(region.outputs, node.outputs, strict=True),
    ]


def brought_forward(graph: Graph, values: Sequence[Value], first: Node) -> bool:
    """Move what computes the values before the node `first`, and return whether that can be."""
    start = graph.nodes.index(first) if values else len(graph.nodes)
    needed, moved, later = set(values), list[Node](), graph.nodes[start:]
    for node in reversed(later):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            moved.insert(0, node)
    owners, bound = buffer_owners(graph.nodes), {node.binds() for node in later}
    written = {owner for node in later for owner in written_buffers(node, owners)}
    for node in moved:
        is_read = node.primitive.effect is Effect.READ and owners[node.inputs[0]] not in written
        is_pure = node.primitive.effect is Effect.NONE and not node.regions
        if not (is_pure or is_read) or not bound.isdisjoint(node.symbols()):
            return False
    own = set(moved)
    graph.nodes[start:] = [*moved, *(node for node in later if node not in own)]
    return True


def pruned(graph: Graph) -> Graph:
    """Return the graph without the nodes that nothing needs, or whose results are inputs."""
    pruner = _Pruner(graph)
    pruner.need(graph.outputs)
    return replace(graph, nodes=pruner.keep(graph.nodes))


class _Pruner:
    def __init__(self, graph: Graph) -> None:
        self._given, self._bound = set(graph.inputs), graph.input_symbols().keys()
        self._owners = buffer_owners(graph.nodes)
        self._has_binders = any("binds" in node.attributes for node in all_nodes(graph.nodes))
        self._needed: set[Value] = set()
        self._kept: set[Node] = set()
        self._symbols: set[Symbol] = set()
        self._observed = {value for value in graph.inputs if value.type.kind is Kind.BUFFER}

    def need(self, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self._given:
                self._needed.add(value)
            if value in self._owners:
                self._observed.add(self._owners[value])
            if self._has_binders:
                self._symbols |= symbols_in(value.type)

    def keep(self, nodes: Sequence[Node]) -> list[Node]:
        kept = [self._control(n) if n.regions else self._plain(n) for n in reversed(nodes)]
        return [node for node in reversed(kept) if node]

    def _plain(self, node: Node) -> Node | None:
        if node not in self._kept:  # a loop's nodes come again until nothing more is needed
            if self._needed.isdisjoint(node.outputs) and not self._matters_by_itself(node):
                return None
            self._kept.add(node)
            self.need(node.inputs)
            if self._has_binders:
                self._symbols |= node.symbols()
        return node

    def _matters_by_itself(self, node: Node) -> bool:
        effect, symbol = node.primitive.effect, node.binds()
        is_seen = effect is Effect.WRITE and self._owners[node.inputs[0]] in self._observed
        is_seen |= effect in (Effect.EXIT, Effect.HOST, Effect.CALL)
        return is_seen or (symbol in self._symbols and symbol not in self._bound)

    def _control(self, node: Node) -> Node | None:
        is_loop = repeats(node)
        while True:
            size = len(self._needed), len(self._observed)
            carried = node.regions[0].inputs or node.outputs
            places = [
                place
                for place, pair in enumerate(zip(node.outputs, carried, strict=True))
                if not self._needed.isdisjoint(pair)
            ]
            bodies = []
            for region in node.regions:
                self.need(region.outputs[place] for place in places)
                bodies.append(self.keep(region.nodes))
            if not places and not any(bodies):
                return None
            self.need(carried[:1] if is_loop else ())
            if not is_loop or size == (len(self._needed), len(self._observed)):
                break
        inputs = tuple(node.inputs[place] for place in places) if is_loop else node.inputs
        self.need(inputs)
        regions = tuple(
            Graph(
                region.name,
                [region.inputs[place] for place in places if is_loop],
                body,
                [region.outputs[place] for place in places],
            )
            for region, body in zip(node.regions, bodies, strict=True)
        )
        outputs = tuple(node.outputs[place] for place in places)
        return replace(node, inputs=inputs, outputs=outputs, regions=regions)


def with_own_regions(node: Node) -> Node:
    """Copy a node and the nodes of its regions, so that edits leave the original alone."""
    regions = (replace(r, nodes=list(map(with_own_regions, r.nodes))) for r in node.regions)
    return replace(node, regions=tuple(regions))
