"""Takes the calls of `sin`, `pow` and the like out of a vector loop, to be made for whole blocks.

Only GCC with glibc can vectorise such a call. With any other compiler or C library, one of them
would leave its whole loop scalar. `blocks.h` has the routines for a block. Both forms of the loop
are printed, and the preprocessor chooses.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from pijit.executor.backends.c.spelling import c_form
from pijit.executor.nests.dependence import accesses
from pijit.executor.nests.edits import of_kind, rewrite_elements
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Element,
    Expression,
    Loop,
    Role,
    Store,
    addresses,
    converted,
    parts,
)
from pijit.ir.sizes import Dim, Symbol, ceil_divide, symbols_in
from pijit.ir.types import BOOL, INT
from pijit.ops.primitives.elementwise import LIBRARY

BLOCK, SHORTEST = 128, 8
FUNCTIONS = """
    sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh
    exp2 expm1 log2 log10 log1p pow cbrt hypot erf erfc
""".split()
NUMBER = Symbol("call_block")


class BlockCall(NamedTuple):
    function: str
    result: Buffer
    operands: list[Buffer]
    length: Dim


class Blocks(NamedTuple):
    """These steps run for each `NUMBER` up to `trips`, and pass on their values in the arrays."""

    trips: Dim
    arrays: list[Buffer]
    steps: list[Loop | BlockCall]


def in_blocks(loop: Loop) -> Blocks | None:
    """Return a vector loop cut at its calls, or None if it has none or is too short to gain."""
    is_plain = all(buffer.role is Role.REGISTER for buffer in loop.private)
    if not is_plain or loop.likely_extent < SHORTEST:
        return None
    cutter = _Cutter(loop)
    for store in of_kind(Store, loop.body):
        value = cutter.without_calls(store.value)
        cutter.pieces[-1].body.append(replace(store, value=value))
    return cutter.blocks() if cutter.calls else None


def _function_of(step: Apply) -> str | None:
    if step.dtype.kind != "f" or step.primitive.cost < LIBRARY:
        return None
    name = re.split("[({]", c_form(step.primitive, step.operands[-1].dtype))[0]
    return name if name in FUNCTIONS else None


class _Cutter:
    """A call follows each of the pieces but the last."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._arrays = loop, list[Buffer]()
        self._empty = Loop(loop.variable, loop.extent, [], loop.start, is_vector=True)
        self._empty.restrict_to_piece(NUMBER, BLOCK)
        self.pieces, self.calls = [replace(self._empty, body=[])], list[BlockCall]()

    def without_calls(self, value: Expression) -> Expression:
        """Return the value with an element of an array in place of each call."""
        if not isinstance(value, Apply):
            return value
        operands = tuple(map(self.without_calls, value.operands))
        if not ((function := _function_of(value)) and self._varies(value)):
            return replace(value, operands=operands)
        result, *given = (self._new_array(Buffer(x.dtype, BLOCK)) for x in (value, *operands))
        self.pieces[-1].body += map(Store, given, operands)
        arrays = [each.buffer for each in given]
        self.calls.append(BlockCall(function, result.buffer, arrays, self._empty.extent))
        self.pieces.append(replace(self._empty, body=[]))
        return result

    def _varies(self, value: Expression) -> bool:
        """Return whether a value may differ between trips. The compiler hoists any other."""
        is_own = any(each.buffer in self._loop.private for each in of_kind(Element, parts(value)))
        return is_own or self._loop.variable in symbols_in(tuple(addresses(parts(value))))

    def _new_array(self, array: Buffer) -> Element:
        self._arrays.append(array)
        return Element(array, self._loop.variable.size - self._empty.start)

    def blocks(self) -> Blocks:
        """Give an array to each register that several pieces use, and return the steps."""
        uses = Counter(buffer for piece in self.pieces for buffer in accesses(piece.body))
        shared = {
            each: self._new_array(Buffer(INT if each.dtype == BOOL else each.dtype, BLOCK))
            for each in self._loop.private
            if uses[each] > 1
        }
        steps: list[Loop | BlockCall] = []
        for number, piece in enumerate(self.pieces):
            for store in of_kind(Store, piece.body):
                store.target = shared.get(store.target.buffer, store.target)
            rewrite_elements(piece.body, shared, lambda x: converted(shared[x.buffer], x.dtype))
            used = accesses(piece.body)
            piece.private = [each for each in self._loop.private if each in used]
            piece.reductions = [each for each in self._loop.reductions if each[0] in used]
            steps += [piece, *self.calls[number : number + 1]]
        return Blocks(ceil_divide(self._loop.extent, BLOCK), self._arrays, steps)
