"""Prepares a graph for kernels, by handing to the driver the nodes that a kernel cannot do."""

from dataclasses import replace

from pijit.executor.backends.cuda.exits import mapped, with_device_exits
from pijit.ir.analysis import all_nodes, pruned
from pijit.ir.graph import PRIMITIVES, Graph, Node
from pijit.ir.sizes import product
from pijit.ir.types import Type
from pijit.ops.primitives import host
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.library import library

LONGEST_SERIAL_SCAN = 512
ENOUGH_SCANS = 1024  # side by side, to keep a device busy with one thread each


def _delegated(x: object, of: str, types: tuple[Type, ...], **attributes: object) -> object:
    return PRIMITIVES[of].numpy(x, **attributes)


# This stands for a scan that CuPy does in parallel, where its loop nest would run in one thread.
delegated = library("delegated", lambda x, types, **_: types, _delegated)


def has_kernels(graph: Graph) -> bool:
    """Return whether the graph can become kernels, which have no complex numbers and no calls."""
    if any(node.function for node in all_nodes(graph.nodes)):
        return False
    values = (value for node in all_nodes(graph.nodes) for value in node.inputs + node.outputs)
    return not any(value.type.is_complex for value in (*values, *graph.inputs, *graph.outputs))


def for_kernels(graph: Graph, is_resident: bool) -> Graph:
    graph = replace(graph, nodes=mapped(graph.nodes, lambda node: [_for_the_driver(node)]))
    return pruned(with_device_exits(graph, is_resident))


def _for_the_driver(node: Node) -> Node:
    """Turn a node that no kernel does well, such as a long `cumsum`, into a call of Python."""
    if node.primitive is host.look:  # the driver asks on every trip
        attributes = node.attributes | {"types": (node.output.type,), "is_look": True}
        return replace(node, primitive=host.host, attributes=attributes)
    if _is_long_scan(node):
        own = {"count": None} if node.primitive is move.nonzero else node.attributes
        attributes = {"of": node.primitive.name, "types": (node.output.type,), **own}
        return replace(node, primitive=delegated, attributes=attributes)
    return node


def _is_long_scan(node: Node) -> bool:
    if node.primitive not in (reduce.cumsum, reduce.cumprod, move.nonzero):
        return False
    shape, axis = node.inputs[0].shape, node.attributes.get("axis", 0)
    length, others = shape[axis], product(move.replaced(shape, axis))
    is_long = not isinstance(length, int) or length > LONGEST_SERIAL_SCAN
    return is_long and isinstance(others, int) and others < ENOUGH_SCANS
