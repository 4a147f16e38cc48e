"""Finds loops that may wait for another thread to set an element of an array.

Kernels keep such an element in a register, and a copy of the array never changes at all.
"""

from pijit.ir.analysis import all_nodes, buffer_owners, repeats
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import symbols_in
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import movement as move


def polled_inputs(graph: Graph) -> list[int]:
    """Return the numbers of the input buffers that a loop may poll, waiting for another thread."""
    owners, found = buffer_owners(graph.nodes), set[Value]()
    reshapes = (node for node in all_nodes(graph.nodes) if node.primitive is move.reshape)
    operands = {node.output: node.inputs[0] for node in reshapes}

    def unshaped(view: Value) -> Value:
        return unshaped(operands[view]) if view in operands else view

    for loop in filter(repeats, all_nodes(graph.nodes)):
        (body,) = loop.regions
        if not body.outputs[0].literal:
            branches = (node for node in all_nodes(body.nodes) if node.primitive is control.branch)
            tests = [body.outputs[0], *(node.inputs[0] for node in branches)]
            own = {unshaped(node.inputs[0]) for node in body.nodes if _overwrites(node)}
            elements = set(map(unshaped, _fixed_elements_behind(tests, body))) - own
            found |= {owners[each] for each in elements} - own
    return [number for number, value in enumerate(graph.inputs) if value in found]


def _overwrites(node: Node) -> bool:
    """Return whether a node writes or accumulates into a whole buffer, without index arrays."""
    return node.primitive in (buffers.write, buffers.accumulate) and len(node.inputs) == 2


def _fixed_elements_behind(tests: list[Value], body: Graph) -> set[Value]:
    """Return the buffers that a loop's `tests` read, if nothing else in a test varies by trip."""
    varying, symbols = set(body.inputs), symbols_in(body.inputs[0].type)
    sources: dict[Value, set[Value]] = {}
    for node in all_nodes(body.nodes):
        if _may_vary(node) or varying.intersection(node.inputs) or symbols & node.symbols():
            varying.update(node.outputs, *(region.inputs for region in node.regions))
            indices = (index.type.equals for region in node.regions for index in region.inputs[:1])
            symbols |= symbols_in((node.binds(), *indices))
        elif node.primitive is buffers.read:
            sources[node.output] = {node.inputs[0]}
        else:
            behind = set[Value]().union(*(sources.get(value, ()) for value in node.inputs))
            sources.update(dict.fromkeys(node.outputs, behind))
    return set[Value]().union(*(sources.get(test, ()) for test in tests))


def _may_vary(node: Node) -> bool:
    if node.primitive is buffers.read:
        return node.output.type.size != 1
    return bool(node.regions) or node.primitive.effect is not Effect.NONE
