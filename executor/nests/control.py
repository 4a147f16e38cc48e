"""Lowers branches, loops, and the memory that grows in them."""

from pijit.executor.nests.ir import (
    Bind,
    Buffer,
    Choice,
    Index,
    Move,
    Repeat,
    Reserve,
    Role,
)
from pijit.executor.nests.lowering import Formula, Lowering, allocate, of_indices, place, reading
from pijit.executor.nests.rules import converted, lower_nodes, lowers
from pijit.ir.analysis import nodes_of_a_trip
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Dim, Symbol, as_symbol, product
from pijit.ir.types import BOOL, INT
from pijit.ops.primitives import buffers, control, host


def _buffer(formula: Formula) -> Buffer:
    return place(formula, [0] * len(formula.shape)).buffer


@lowers(control.branch)
def _branch(lowering: Lowering, node: Node) -> None:
    lowering.before_regions(node)
    choice = Choice(lowering.formula(node.inputs[0]).sample(), ([], []), node.position)
    results = [allocate(value.dtype, value.shape) for value in node.outputs]
    for region, body in zip(node.regions, choice.bodies, strict=True):
        with lowering.inside(region, body):
            lower_nodes(lowering, region)
            for result, value in zip(results, region.outputs, strict=True):
                lowering.assign(result, lowering.formula(value))
    lowering.body.append(choice)
    for value, result in zip(node.outputs, results, strict=True):
        lowering.define(value, result)


@lowers(control.loop)
def _loop(lowering: Lowering, node: Node) -> None:
    lowering.before_regions(node)
    (region,), limit, starts = node.regions, node.inputs[0], node.inputs[1:]
    index = as_symbol(region.inputs[0].type.equals)
    assert index
    carried = [lowering.store(lowering.formula(value), range(value.ndim)) for value in starts]
    go_on, trips = allocate(BOOL, ()), allocate(INT, ())
    repeat = Repeat(index, Index(_as_size(lowering, limit, f"{index.name}_limit")), ([],))
    repeat.position = node.position
    repeat.go_on = None if region.outputs[0].literal else place(go_on, [])
    repeat.trips = place(trips, []) if lowering.is_used(node.outputs[0]) else None
    own = {each.primitive for each in nodes_of_a_trip(region)}
    repeat.pauses, repeat.looks = host.pause in own, host.look in own
    with lowering.inside(region, repeat.bodies[0]):
        formulas = [of_indices((), lambda _: index.size), *carried]
        for value, formula in zip(region.inputs, formulas, strict=True):
            lowering.define(value, formula)
        lower_nodes(lowering, region)
        # Each result is stored while the later ones can still read what it replaces.
        for target, value, before in zip(
            [go_on, *carried], region.outputs, region.inputs, strict=True
        ):
            lowering.pass_uses([value])
            if value is not before and (target is not go_on or repeat.go_on):
                _carry(lowering, target, value)
    lowering.body.append(repeat)
    for value, result in zip(node.outputs, [trips, *carried], strict=True):
        lowering.define(value, result)


def _carry(lowering: Lowering, target: Formula, value: Value) -> None:
    if lowering.gains_by_swap(target, target, value):
        lowering.swap(target, lowering.store(lowering.formula(value), range(value.ndim)))
    else:
        lowering.overwrite(target, value)


def _as_size(lowering: Lowering, value: Value, name: str) -> Dim:
    if value.literal is not None:
        return int(value.literal)
    if value.type.equals is not None:
        return value.type.equals
    lowering.body.append(Bind(symbol := Symbol(name), lowering.formula(value).sample()))
    return symbol.size


@lowers(buffers.rows)
def _rows(lowering: Lowering, node: Node) -> Formula:
    rows = allocate(node.output.dtype, node.output.shape)
    _buffer(rows).role = Role.GROWING
    # A buffer lives from its first use, which must not be in a loop that it carries rows round.
    lowering.body.append(Reserve(_buffer(rows), Index(0)))
    return rows


@lowers(buffers.reserve)
def _reserve(lowering: Lowering, node: Node) -> None:
    (rows,), count = node.inputs, node.attributes["count"]
    size = Index(count * product(rows.shape[1:]))
    lowering.body.append(Reserve(_buffer(lowering.formula(rows)), size))


@lowers(control.stack)
def _stack(lowering: Lowering, node: Node) -> Formula:
    return reading(Buffer(node.output.dtype, 0, Role.STACK), (), [])


def _piece(lowering: Lowering, stack: Value, like: Value, is_push: bool) -> Formula:
    """Emit a push or a pop of memory for a value like `like`, and return that memory's formula."""
    piece = allocate(INT if like.dtype == BOOL and not like.shape else like.dtype, like.shape)
    buffer = _buffer(piece)
    buffer.role, buffer.stack = Role.PIECE, _buffer(lowering.formula(stack))
    lowering.body.append(Move(buffer.stack, buffer, is_push))
    return piece


@lowers(control.push)
def _push(lowering: Lowering, node: Node) -> None:
    stack, value = node.inputs
    piece = _piece(lowering, stack, value, is_push=True)
    if value.shape:
        lowering.move_into(value, piece)
    else:
        lowering.assign(piece, converted(lowering.formula(value), _buffer(piece).dtype))


@lowers(control.pop)
def _pop(lowering: Lowering, node: Node) -> Formula:
    piece = _piece(lowering, node.inputs[0], node.output, is_push=False)
    if lowering.kernel.is_recursive:  # an inner call's pops may free the piece
        piece = lowering.store(piece)
    return converted(piece, node.output.dtype)
