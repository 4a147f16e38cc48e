"""Cuts a long body into stages, each a loop of its own over a block of elements.

The operations on one element form a chain. A processor overlaps the chains of several only if the
body is short. Bytes are widened in a stage apart, since a vector holds as many elements as fit of
the narrowest type, and the wide ones would then spill.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from pijit.executor.nests.dependence import accesses, written_in
from pijit.executor.nests.edits import of_kind, rewrite_elements, with_loops_replaced
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Element,
    Expression,
    Loop,
    Role,
    Statement,
    Store,
    converted,
    estimate,
    expressions,
    work,
)
from pijit.executor.nests.vectors import is_independent
from pijit.ir.sizes import Dim, Symbol, ceil_divide, symbols_in
from pijit.ir.types import BOOL, DType
from pijit.ops.primitives import elementwise as el

BLOCK, SHORTEST = 64, 16
STAGE_WORK = 45

_BLOCK = Symbol("stage_block")


def stage(body: list[Statement]) -> list[Statement]:
    return with_loops_replaced(body, lambda loop: loop.is_innermost and _gains(loop), _cut)


def _gains(loop: Loop) -> bool:
    steps = of_kind(Apply, expressions(loop.body))
    has_long_chain = any(step.primitive.cost >= el.INLINED for step in steps)
    is_one_block = loop.usual is not None and loop.likely_extent <= BLOCK // 2  # as of lanes
    is_heavy = (has_long_chain or is_one_block) and estimate(work(loop.body)) >= 2 * STAGE_WORK
    is_plain = all(buffer.role is Role.REGISTER for buffer in loop.private)
    return is_heavy and is_plain and loop.likely_extent >= SHORTEST and is_independent(loop)


def _cut(loop: Loop) -> list[Loop]:
    """Turn the loop into one over blocks, whose body is a loop for each stage."""
    variable, registers = loop.variable, set(loop.private)
    piece = Loop(variable, loop.extent, [], loop.start)
    piece.restrict_to_piece(_BLOCK, BLOCK)
    sizes = (part.dtype.itemsize for part in expressions(loop.body) if part.dtype.kind == "f")
    wide = np.dtype(f"i{max(sizes, default=8)}")
    stages = _grouped(_with_named_steps(loop.body, registers))
    stages = [each for each in (_widened(loop, stages, wide, registers), *stages) if each]
    uses = Counter(buffer for each in stages for buffer in accesses(each) if buffer in registers)
    arrays = {
        buffer: Buffer(wide if buffer.dtype == BOOL else buffer.dtype, BLOCK)
        for buffer, count in uses.items()
        if count > 1
    }

    def in_array(register: Element) -> Element:
        return Element(arrays[register.buffer], variable.size - piece.start)

    loop.body = []
    for stores in stages:
        for store in of_kind(Store, stores):
            store.target = in_array(store.target) if store.target.buffer in arrays else store.target
            rewrite_elements([store], arrays, lambda each: converted(in_array(each), each.dtype))
            store.value = converted(store.value, store.target.dtype)
        private = [buffer for buffer in accesses(stores) if buffer in registers]
        loop.body.append(replace(piece, body=stores, private=private, reductions=[]))
    loop.usual = None if loop.usual is None else ceil_divide(loop.usual, BLOCK)
    loop.variable, loop.start, loop.extent = _BLOCK, 0, ceil_divide(loop.extent, BLOCK)
    loop.private, loop.is_vector = list(arrays.values()), False
    return [loop]


def _in_register(
    value: Expression, like: Store, stores: list[Statement], registers: set[Buffer]
) -> Element:
    registers.add(register := Buffer(value.dtype, 1, Role.REGISTER))
    stores.append(Store(Element(register), value, position=like.position))
    return Element(register)


def _with_named_steps(body: list[Statement], registers: set[Buffer]) -> list[Statement]:
    """Give each costly function a store of its own, after which a stage can end."""
    stores: list[Statement] = []

    def shortened(value: Expression, store: Store) -> Expression:
        if not isinstance(value, Apply):
            return value
        step = replace(value, operands=tuple(shortened(x, store) for x in value.operands))
        is_named = step.primitive.cost >= el.INLINED and value is not store.value
        return _in_register(step, store, stores, registers) if is_named else step

    for store in of_kind(Store, body):
        stores.append(replace(store, value=shortened(store.value, store)))
    return stores


def _grouped(stores: list[Statement]) -> list[list[Statement]]:
    stages: list[list[Statement]] = [[]]
    for store in stores:
        if stages[-1] and estimate(work([*stages[-1], store])) > STAGE_WORK:
            stages.append([])
        stages[-1].append(store)
    return stages


def _widened(
    loop: Loop, stages: list[list[Statement]], wide: DType, registers: set[Buffer]
) -> list[Statement]:
    """Return a stage that converts small elements to dtype `wide`, and make the others use it."""
    unchanged = accesses(loop.body).keys() - written_in(loop.body) - registers
    narrow, first = {b for b in unchanged if b.dtype.itemsize <= 2}, list[Statement]()
    loaded: dict[tuple[Buffer, Dim], Element] = {}

    def change(leaf: Element) -> Expression:
        if leaf.indirect or loop.variable not in symbols_in(leaf.offset):
            return leaf
        if (key := (leaf.buffer, leaf.offset)) not in loaded:
            loaded[key] = _in_register(converted(leaf, wide), Store(leaf, leaf), first, registers)
        return converted(loaded[key], leaf.dtype)

    for stores in stages:
        rewrite_elements(stores, narrow, change)
    return first
