"""Copies of nodes, with values of their own. Symbols keep their names, and are bound again."""

from collections.abc import Iterable
from dataclasses import replace

from pijit.ir.analysis import all_nodes
from pijit.ir.builder import current
from pijit.ir.graph import Effect, Graph, Node, Value

Copies = dict[Value, Value]


def can_repeat(nodes: Iterable[Node]) -> bool:
    """Whether copies would compute the same, which random draws would not.

    Collectives are copied as they are, so the caller must see to those.
    """
    hosts = (node for node in all_nodes(nodes) if node.primitive.effect is Effect.HOST)
    return not any(node.attributes.get("gives") for node in hosts)


def emit_copies(nodes: Iterable[Node], copies: Copies) -> list[Node]:
    """Into the graph being built, without host calls or frames. `copies` gains their values."""
    cloned = _cloned(nodes, copies)
    builder = current()
    builder.graph.nodes += cloned
    builder.producers.update({value: node for node in all_nodes(cloned) for value in node.outputs})
    return cloned


def _cloned(nodes: Iterable[Node], copies: Copies) -> list[Node]:
    def fresh(values: Iterable[Value]) -> list[Value]:
        made = {value: Value(value.type) for value in values}
        copies.update(made)
        return list(made.values())

    def region(original: Graph) -> Graph:
        inputs, body = fresh(original.inputs), _cloned(original.nodes, copies)
        return Graph(original.name, inputs, body, [copies.get(v, v) for v in original.outputs])

    cloned = []
    for node in nodes:
        inputs, attributes = node.inputs, node.attributes
        is_asked = "slot" in attributes and bool(node.outputs)
        if is_asked or (node.primitive.effect is Effect.HOST and not node.primitive.communicates):
            # It succeeded the first time.
            copies.update({flag: current().literal(True, flag.dtype) for flag in node.outputs})
            continue
        if "slot" in attributes:
            if "otherwise" not in attributes:
                continue
            inputs, attributes = inputs[:1], {"otherwise": attributes["otherwise"]}
        copy = replace(node, inputs=tuple(copies.get(v, v) for v in inputs), attributes=attributes)
        copy.regions = tuple(map(region, node.regions))
        copy.outputs, copy.is_backward = tuple(fresh(node.outputs)), True
        cloned.append(copy)
    return cloned
