"""Differentiates a branch, a loop or a call, by emitting a backward branch, loop or call.

The forward regions are made to push values on the tape, and the backward ones pop them.
"""

from collections.abc import Callable, Iterable, Sequence

from pijit.bprop import tape
from pijit.bprop.adjoints import Adjoints, open_function
from pijit.ir.analysis import all_nodes, recurs
from pijit.ir.builder import current
from pijit.ir.functions import reclose
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import control
from pijit.ops.primitives.collectives import transposed_results

Sweep = Callable[[Sequence[Node], Graph, set[Value], Adjoints], None]  # reverses a region's nodes
Pairs = Iterable[tuple[Value, Value]]  # values with their cotangents


def reverse_control(node: Node, active: set[Value], adjoints: Adjoints, sweep: Sweep) -> None:
    outer = node.inputs[node.attributes["count"] :] if node.function else node.captures()
    captured = [v for v in dict.fromkeys(outer) if v.type.is_inexact]
    written = (buffer for inner in all_nodes([node]) for buffer in inner.buffers(Effect.WRITE))
    is_reached = any(map(adjoints.has, active.intersection(node.outputs)))
    is_reached |= any(map(adjoints.has_buffer, written)) or any(map(control.is_stack, captured))
    if not (is_reached or transposed_results([node]) or recurs([node])):
        return
    for value in captured:
        if value.type.kind is Kind.BUFFER and not control.is_stack(value):
            adjoints.buffer(value)  # it must outlive the region
    moved = [
        value
        for value in captured
        if value in active
        and value.type.kind is not Kind.BUFFER
        and not adjoints.is_in_buffer(value)
    ]
    for value in moved:
        adjoints.move_to_buffer(value)
    starts = _CONTROL[node.primitive](node, active, adjoints, sweep)
    for value in moved:
        adjoints.move_back(value)
    for value, adjoint in starts:
        adjoints.add(value, adjoint)


def _reverse_region(
    forward: Graph, seeds: Pairs, active: set[Value], outer: Adjoints, sweep: Sweep
) -> Adjoints:
    adjoints = Adjoints(outer.home, outer.depth, outer)
    for result, cotangent in seeds:
        if result in active:
            adjoints.add(result, cotangent)
    position = current().position
    sweep(forward.nodes, forward, active, adjoints)
    current().position = position
    return adjoints


def _reverse_branch(node: Node, active: set[Value], adjoints: Adjoints, sweep: Sweep) -> Pairs:
    cotangents = {k: adjoints.narrow(v) for k, v in enumerate(node.outputs) if adjoints.has(v)}
    regions = [Graph(forward.name) for forward in node.regions]
    for forward, backward in zip(node.regions, regions, strict=True):
        with current().inside(backward):
            seeds = [(forward.outputs[k], cotangent) for k, cotangent in cotangents.items()]
            _reverse_region(forward, seeds, active, adjoints, sweep)
        tape.supply(forward, backward, adjoints.home, None)
    control.emit(control.branch, node.inputs, *regions)
    return []


def _reverse_loop(node: Node, active: set[Value], adjoints: Adjoints, sweep: Sweep) -> Pairs:
    """Emit a loop's backward loop; return each carried variable's first value with its adjoint."""
    builder, (forward,) = current(), node.regions
    trips = node.inputs[0] if forward.outputs[0].literal else node.outputs[0]
    places = [k for k, value in enumerate(forward.inputs) if value in active]
    ends = [adjoints.whole(node.outputs[k]) for k in places]
    backward = Graph("backward", [Value(Type(INT, (), Kind.PYTHON))])
    backward.inputs += [Value(Type(end.dtype, end.shape)) for end in ends]
    with builder.inside(backward):
        index = trips - 1 - backward.inputs[0]
        counting, backward.nodes = backward.nodes, []
        seeds = zip((forward.outputs[k] for k in places), backward.inputs[1:], strict=True)
        inner = _reverse_region(forward, seeds, active, adjoints, sweep)
        backward.outputs = [builder.literal(True, BOOL)]
        backward.outputs += [inner.whole(forward.inputs[k]) for k in places]
    tape.supply(forward, backward, adjoints.home, index)
    backward.nodes[:0] = counting
    _, *starts = control.emit(control.loop, [trips, *ends], backward)
    pairs = zip((node.inputs[k] for k in places), starts, strict=True)
    return [(value, adjoint) for value, adjoint in pairs if value in active]


def _inexact(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.type.is_inexact]


def _reverse_call(node: Node, active: set[Value], adjoints: Adjoints, sweep: Sweep) -> Pairs:
    """Emit the backward call for a `call` node; return each active argument with its adjoint."""
    forward = open_function(node, active)
    backward = Graph(f"{forward.name}_backward")
    backward.inputs = [Value(Type(v.dtype, v.shape)) for v in _inexact(forward.outputs)]
    with current().inside(backward):
        seeds = zip(_inexact(forward.outputs), backward.inputs, strict=True)
        inner = _reverse_region(forward, seeds, active, adjoints, sweep)
        backward.outputs = list(map(inner.whole, _inexact(forward.inputs)))
    tape.supply(forward, backward, adjoints.home, None)
    reclose(node, forward)
    starts = control.emit_call(backward, list(map(adjoints.whole, _inexact(node.outputs))))
    pairs = zip(_inexact(node.inputs[: len(forward.inputs)]), starts, strict=True)
    return [(value, adjoint) for value, adjoint in pairs if value in active]


def reverse_recur(node: Node, active: set[Value], adjoints: Adjoints) -> None:
    """Emit the backward step of a recursive call, even at a zero gradient, to pop its tape."""
    arguments = _inexact(node.inputs[: node.attributes["count"]])
    cotangents = list(map(adjoints.whole, _inexact(node.outputs)))
    starts = control.emit_recur(cotangents, [Type(v.dtype, v.shape) for v in arguments])
    for value, adjoint in zip(arguments, starts, strict=True):
        if value in active:
            adjoints.add(value, adjoint)


_CONTROL = {
    control.branch: _reverse_branch,
    control.loop: _reverse_loop,
    control.call: _reverse_call,
}
