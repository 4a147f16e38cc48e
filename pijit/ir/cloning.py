"""Copies nodes, giving them values of their own. Symbols keep their names, and are bound again."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from pijit.ir.analysis import every_node, recurs
from pijit.ir.builder import current
from pijit.ir.graph import Effect, Graph, Node, Value

Copies = dict[Value, Value]
Adapter = Callable[[Node, Copies], Node | None]  # gives what to copy in a node's place, if anything


def copied(region: Graph, copies: Copies, adapt: Adapter = lambda node, _: node) -> Graph:
    """Return a copy of a region, with its inputs and outer values replaced as `copies` says.

    `copies` gains the other values of the region.
    """
    inputs = [copies.setdefault(value, Value(value.type)) for value in region.inputs]
    nodes = []
    for node in filter(None, (adapt(each, copies) for each in region.nodes)):
        copy = replace(node, inputs=tuple(copies.get(value, value) for value in node.inputs))
        copies.update({value: Value(value.type) for r in node.regions for value in r.inputs})
        copy.regions = tuple(copied(inner, copies, adapt) for inner in node.regions)
        copy.outputs = tuple(Value(value.type) for value in node.outputs)
        copies.update(zip(node.outputs, copy.outputs, strict=True))
        nodes.append(copy)
    return Graph(region.name, inputs, nodes, [copies.get(v, v) for v in region.outputs])


def can_repeat(nodes: Iterable[Node]) -> bool:
    """Return whether copies of the nodes would compute the same. Draws and `recur` would not.

    Collectives are copied as they are, so the caller must see to those.
    """
    nodes = list(nodes)
    inner = every_node(Graph("some", nodes=nodes))
    hosts = (node for node in inner if node.primitive.effect is Effect.HOST)
    return not (recurs(nodes) or any(node.attributes.get("gives") for node in hosts))


def emit_copies(nodes: Iterable[Node], copies: Copies) -> list[Node]:
    """Emit copies of the nodes for a backward pass, less host calls and side exits' saved state."""
    again = copied(Graph("again", nodes=list(nodes)), copies, _for_a_second_run).nodes
    current().graph.nodes += again
    current().adopt(again)
    return again


def _for_a_second_run(node: Node, copies: Copies) -> Node | None:
    bare = without_slots(node, copies)
    return bare and replace(bare, is_backward=True)


def without_slots(node: Node, copies: Copies) -> Node | None:
    """Adapt a node for a copy that makes no host calls, and whose side exits save no state."""
    is_asked = "slot" in node.attributes and bool(node.outputs)
    if is_asked or (node.primitive.effect is Effect.HOST and not node.primitive.communicates):
        # It succeeded the first time.
        copies.update({flag: current().literal(True, flag.dtype) for flag in node.outputs})
        return None
    if "slot" in node.attributes:
        if "otherwise" not in node.attributes:
            return None
        reason = {"otherwise": node.attributes["otherwise"]}
        node = replace(node, inputs=node.inputs[:1], attributes=reason)
    return node
