"""Lowers the primitives that fill or change memory: updates, writes to buffers and joins."""

import functools

from pijit.executor.nests.ir import (
    Buffer,
    Call,
    Element,
    Index,
    Literal,
    Store,
    Strided,
    apply,
    estimate,
)
from pijit.executor.nests.lowering import Formula, Indices, Lowering, allocate, place, reading
from pijit.executor.nests.rules.table import boxed, combined, lowers, picked
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import BOOL, INT
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move

LONGEST_STEPPED_MASK = 512  # a longer one goes to a C routine, and on a GPU to CuPy


@lowers(move.concatenate)
def _concatenate(lowering: Lowering, node: Node) -> Formula:
    result, axis = allocate(node.output.dtype, node.output.shape), node.attributes["axis"]
    starts: Shape = (0,) * node.output.ndim
    for part in node.inputs:
        box = boxed(result, starts, (1,) * part.ndim, part.shape)
        lowering.assign(box, lowering.formula(part))
        starts = move.replaced(starts, axis, starts[axis] + part.shape[axis])
    return result


def _updatable(lowering: Lowering, node: Node) -> Formula:
    """Return a node's first operand in memory that may be overwritten, copied if need be."""
    total = node.inputs[0]
    lowering.updatable.add(node.output)
    if total in lowering.updatable and lowering.uses[total] == 1 and not lowering.is_used(total):
        return lowering.formula(total)
    return lowering.store(lowering.formula(total))


def _accumulate(lowering: Lowering, target: Formula, source: Formula) -> None:
    lowering.nest(source.shape, lambda at: [Store(place(target, at), source.at(at), el.add)])


@lowers(move.add_window)
def _add_window(lowering: Lowering, node: Node) -> Formula:
    total, update = _updatable(lowering, node), lowering.formula(node.inputs[1])
    _accumulate(lowering, boxed(total, **node.attributes, shape=update.shape), update)
    return total


@lowers(move.add_at)
def _add_at(lowering: Lowering, node: Node) -> Formula:
    total, update = _updatable(lowering, node), lowering.formula(node.inputs[1])
    _accumulate(lowering, picked(lowering, total, node.inputs[2:], update.shape), update)
    return total


@lowers(buffers.allocate)
def _allocate(lowering: Lowering, node: Node) -> Formula:
    if "is_overwritten" in node.attributes:
        return allocate(node.output.dtype, node.output.shape)
    return lowering.store(lowering.formula(node.inputs[0]), range(node.output.ndim))


@lowers(buffers.write, buffers.accumulate)
def _write(lowering: Lowering, node: Node) -> None:
    view, value, *indices = node.inputs
    if 0 in view.shape or 0 in value.shape:
        return
    target = lowering.formula(view)
    buffer = place(target, [0] * view.ndim).buffer
    for index in indices:
        lowering.detach(index, buffer)
    if indices:
        target = picked(lowering, target, indices, value.shape)
    combine = el.add if node.primitive is buffers.accumulate else None
    if not (combine or indices) and _rewritten_elsewhere(lowering, view, value):
        return
    lowering.overwrite(target, value, combine, is_picked=bool(indices))


@lowers(buffers.write_where)
def _write_where(lowering: Lowering, node: Node) -> None:
    view, value, mask = node.inputs
    if 0 not in view.shape:
        lowering.overwrite_where(lowering.formula(view), value, mask)


def _rewritten_elsewhere(lowering: Lowering, view: Value, value: Value) -> bool:
    """Try to lower a stencil's write by filling a new buffer and swapping; return whether it did.

    Only the border is then copied, and not the whole result.
    """
    window = lowering.windows.get(view)
    base = window.inputs[0] if window else view
    starts = window.attributes["starts"] if window else (0,) * view.ndim
    if window and set(window.attributes["steps"]) != {1}:
        return False
    old = lowering.formula(base)
    is_most = 4 * estimate(view.type.size) >= 3 * estimate(base.type.size)
    if not (is_most and lowering.gains_by_swap(old, lowering.formula(view), value)):
        return False
    new, ones = allocate(base.dtype, base.shape), (1,) * base.ndim
    lowering.assign(boxed(new, starts, ones, view.shape), lowering.formula(value))
    for axis, (start, length) in enumerate(zip(starts, view.shape, strict=True)):
        for first, end in ((0, start), (start + length, base.shape[axis])):
            corner = (*starts[:axis], first, *[0] * (base.ndim - axis - 1))
            shape = (*view.shape[:axis], end - first, *base.shape[axis + 1 :])
            if end != first:
                lowering.assign(*(boxed(each, corner, ones, shape) for each in (new, old)))
    lowering.swap(old, new)
    return True


@lowers(move.nonzero)
def _nonzero(lowering: Lowering, node: Node) -> Formula:
    """Lower `nonzero` without branches, by writing at a cursor that only true entries move."""
    mask, shape = lowering.formula(node.inputs[0]), node.output.shape
    positions, cursor = Buffer(INT, shape[0] + 4), Element(Buffer(INT, 1))
    if estimate(mask.shape[0]) > LONGEST_STEPPED_MASK:
        # The comparison makes each byte 0 or 1, which those of a viewed array need not be.
        as_flag = functools.partial(apply, el.not_equal, Literal(False, BOOL))
        flags = place(lowering.store(combined(mask.shape, [mask], 1, as_flag)), [0])
        given, found = Strided(flags, mask.shape, (1,)), Strided(Element(positions), shape, (1,))
        work = 3 * mask.shape[0]
        lowering.body.append(
            Call(None, [given], [found], False, "pj_true_places", position=node.position, work=work)
        )
        return reading(positions, shape, [1])
    lowering.body.append(Store(cursor, Literal(0, INT)))

    def step(at: Indices) -> list[Store]:
        moved = apply(el.add, cursor, apply(el.convert, mask.at(at), dtype=INT))
        return [Store(Element(positions, 0, cursor), Index(at[0])), Store(cursor, moved)]

    lowering.nest(mask.shape, step)
    return reading(positions, shape, [1])
