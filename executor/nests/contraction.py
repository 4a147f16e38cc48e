"""Shrinks what fusion has made local, and merges loops that walk memory as one."""

from functools import partial

from pijit.executor.nests.dependence import Access, accesses, loops_in, span
from pijit.executor.nests.edits import of_kind, rewrite_elements, substitute_in
from pijit.executor.nests.ir import (
    Buffer,
    Element,
    Loop,
    Role,
    Statement,
    addresses,
    expressions,
    inside,
    substituted,
)
from pijit.ir.sizes import Dim, coefficient, is_nonnegative


def contract(body: list[Statement], shared: set[Buffer]) -> list[Statement]:
    """Shrink scratch to one piece where each trip of a loop fills a piece and uses it up."""
    own = [b for b in accesses(body) if b.role is Role.SCRATCH and b not in shared]
    _contract_into_loops(body, own)
    for loop in loops_in([*of_kind(Loop, body)]):
        keep_in_registers(loop)
    return body


def _contract_into_loops(body: list[Statement], buffers: list[Buffer]) -> list[Buffer]:
    """Make buffers private to the loops that can own them, and return the rest."""
    touched = [accesses(inside(statement)) for statement in body]
    homes = {
        buffer: [n for n, found in enumerate(touched) if buffer in found] for buffer in buffers
    }
    moved: set[Buffer] = set()
    for number, loop in enumerate(body):
        if not isinstance(loop, Loop):
            continue
        local = (buffer for buffer in touched[number] if homes.get(buffer) == [number])
        pieces = {buffer: _piece_size(touched[number][buffer], loop) for buffer in local}
        shrunk = {buffer: size for buffer, size in pieces.items() if size is not None}
        if shrunk:
            rewrite_elements(loop.body, shrunk, partial(substituted, values={loop.variable: 0}))
            for buffer, size in shrunk.items():
                buffer.size = size
            loop.private = _contract_into_loops(loop.body, list(shrunk))
            moved.update(shrunk)
    return [buffer for buffer in buffers if buffer not in moved]


def _piece_size(group: set[Access], loop: Loop) -> Dim | None:
    strides = set()
    for each in {span(access, loop) for access in group}:
        if each is None or each.strides_over:
            return None
        if not (is_nonnegative(each.low) and is_nonnegative(each.stride - 1 - each.high)):
            return None
        strides.add(each.stride)
    return strides.pop() if len(strides) == 1 else None


def keep_in_registers(loop: Loop) -> None:
    """Turn each private buffer whose addresses are all constant into one register an element."""
    touched = accesses(loop.body) if loop.private else {}
    fixed = {b for b in loop.private if all(isinstance(a.offset, int) for a in touched[b])}
    registers: dict[tuple[Buffer, Dim], Buffer] = {}

    def change(element: Element) -> Element:
        register = Buffer(element.dtype, 1, Role.REGISTER)
        return Element(registers.setdefault((element.buffer, element.offset), register))

    if fixed:
        rewrite_elements(loop.body, fixed, change)
        loop.private = [b for b in loop.private if b not in fixed] + list(registers.values())


def collapse(body: list[Statement]) -> list[Statement]:
    """Merge nested loops that walk memory as one. Longer loops suit vectors and threads better."""
    return [_collapsed(s) if isinstance(s, Loop) else s for s in body]


def _collapsed(outer: Loop) -> Loop:
    outer.body = collapse(outer.body)
    inner = outer.body[0]
    if len(outer.body) > 1 or outer.private or not isinstance(inner, Loop):
        return outer
    for address in addresses(expressions(inner.body)):
        step = coefficient(address, inner.variable)
        if step is None or coefficient(address, outer.variable) != step * inner.extent:
            return outer
    substitute_in(inner.body, {outer.variable: 0})
    inner.extent = outer.extent * inner.extent
    return inner
