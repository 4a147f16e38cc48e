"""Spells expressions, and the statements that need no memory or function of their own."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from pijit.executor.backends.c import blocks
from pijit.executor.backends.c.spelling import (
    c_form,
    c_literal,
    c_reduction,
    c_size,
    c_type,
    c_variable_type,
)
from pijit.executor.nests.ir import (
    Apply,
    Bind,
    Buffer,
    Call,
    Check,
    Choice,
    Element,
    Expression,
    Index,
    Kernel,
    Literal,
    Loop,
    Move,
    Product,
    Repeat,
    Reserve,
    Role,
    Statement,
    Store,
    Strided,
    Swap,
    apply,
    only_if,
    statements,
)
from pijit.ir.graph import Position
from pijit.ir.sizes import Dim, Symbol, coefficient, substitute, upper_bound
from pijit.ir.types import BOOL, FLOAT, INT, DType, short_name
from pijit.ops.primitives import elementwise as el

LARGEST_ON_STACK = 8192  # bytes, for a buffer private to a loop
LONGEST_KNOWN_STRIDE = 4

_ONE = Symbol("pj_one")


def indent(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def comment(positions: Iterable[Position]) -> str:
    """Return a C comment that names some lines, in characters that cannot end it."""
    words = (f"{_harmless(each.file)}:{each.line}" for each in positions)
    return f"/* {' '.join(dict.fromkeys(words))} */"


@functools.lru_cache(maxsize=64)
def _harmless(file: str) -> str:
    return re.sub(r"[^\w.-]", "_", PurePath(file).name, flags=re.A)


def credited(lines: Iterable[str], position: Position | None) -> list[str]:
    """End each line with a comment that names `position`, unless it names another already."""
    ending = f" {comment([position])}" if position else ""
    return [line if line.endswith("*/") else line + ending for line in lines]


def origin(statement: Statement) -> str | None:
    """Return a C comment that names where a statement and those inside it come from."""
    kinds = Store | Product | Call | Choice | Repeat
    found = [s.position for s in statements([statement]) if isinstance(s, kinds) and s.position]
    return comment(found) if found else None


class _Rank(NamedTuple):
    name: str
    sign: str  # a minus for a minimum


class Speller:
    def __init__(self, kernel: Kernel) -> None:
        self.largest, self._numbers = kernel.largest, itertools.count()
        self._lanes: Symbol | None = None  # the variable of the vector loop being spelt
        self._ranks: dict[Buffer, _Rank] = {}  # of that loop's extremes
        self.block_routines: dict[str, None] = {}  # an ordered set of their definitions
        self.names = {buffer: f"in{number}" for number, buffer in enumerate(kernel.inputs)}
        self.names |= {buffer: f"out{number}" for number, buffer in enumerate(kernel.outputs)}

    def name(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            prefix = "r" if buffer.role is Role.REGISTER else "b"
            self.names[buffer] = f"{prefix}{len(self.names)}"
        return self.names[buffer]

    def fits(self, buffer: Buffer) -> bool:
        return self.most_bytes(buffer) <= LARGEST_ON_STACK

    def most_bytes(self, buffer: Buffer) -> float:
        return upper_bound(buffer.size, self.largest) * buffer.dtype.itemsize

    def declaration(self, buffer: Buffer) -> str:
        if buffer.role is Role.REGISTER:
            return f"{c_variable_type(buffer.dtype)} {self.name(buffer)};"
        size = max(int(upper_bound(buffer.size, self.largest)), 1)
        return f"{c_type(buffer.dtype)} {self.name(buffer)}[{size}]{' PJ_ALIGNED' * (size > 1)};"

    def body(self, loop: Loop) -> Iterator[str]:
        yield from (self.declaration(buffer) for buffer in loop.private if self.fits(buffer))
        for statement in loop.body:
            yield from self.statement(statement)

    def statement(self, statement: Statement) -> list[str]:
        lines: list[str] = []
        match statement:
            case Loop():
                lines += self._loop(statement)
            case Store(target, Apply(primitive, operands)) if primitive is only_if:
                condition, text = (self.value(operand, lines) for operand in operands[:2])
                lines.append(f"if ({condition}) {self.element(target, lines)} = {text};")
            case Store(target, value) if rank := self._ranks.get(target.buffer):
                text = f"{rank.sign}({self.value(value, lines)})"
                lines.append(
                    f"{rank.name} = pj_outrank_{short_name(target.dtype)}({rank.name}, {text});"
                )
            case Store(target, value, combine):
                value = apply(combine, target, value) if combine else value
                text = self.value(value, lines)
                lines.append(f"{self.element(target, lines)} = {text};")
            case Product(result, left):
                sizes = map(c_size, (result.rows, result.columns, left.columns))
                matrices = (
                    f"(pj_matrix){{(void *)&{self.element(m.first, lines)}, "
                    f"{c_size(m.row_stride)}, {c_size(m.column_stride)}}}"
                    for m in statement.matrices
                )
                arguments = [result.first.dtype.itemsize, *sizes, *matrices, int(statement.adds)]
                lines.append(f"rt->product({', '.join(map(str, arguments))});")
            case Call():
                lines += self._call(statement)
            case Check(value, is_bet):
                status = "PJ_LOST_BET" if is_bet else "PJ_SIDE_EXIT"
                lines.append(f"PJ_REQUIRE({self.value(value, lines)}, {status});")
            case Move(stack, piece, is_push):
                size = c_size(piece.size * piece.dtype.itemsize)
                moved = f"pj_{'push' if is_push else 'pop'}(rt, &{self.name(stack)}, {size})"
                placed = f"{self.name(piece)} = {moved}"
                lines.append(f"PJ_REQUIRE({placed}, PJ_NO_MEMORY);" if is_push else f"{placed};")
            case Swap(buffers):
                lines.append(f"PJ_SWAP({', '.join(map(self.name, buffers))});")
            case Reserve(buffer, value):
                name, size = self.name(buffer), self.value(value, lines)
                lines.append(f"PJ_RESERVE({name}, {size} * {buffer.dtype.itemsize});")
            case Bind(symbol, value):
                lines.append(f"{symbol.name} = {self.value(value, lines)};")
        if isinstance(statement, Store | Product | Call):
            return credited(lines, statement.position)
        return lines

    def move(self, loop: Loop) -> str:
        """Spell a loop that `moves_rows` as one call."""
        (store,), first = loop.body, {loop.variable: loop.start}
        assert isinstance(store, Store) and isinstance(store.value, Element)
        ends = (replace(x, offset=substitute(x.offset, first)) for x in (store.target, store.value))
        target, source = (f"&{self.element(each, [])}" for each in ends)
        size = c_size(loop.extent * store.target.dtype.itemsize)
        return credited([f"pj_move({target}, {source}, {size});"], store.position)[0]

    def _call(self, call: Call) -> list[str]:
        arrays = [f"    {self._strided(array)}," for array in call.operands + call.results]
        fails = "1" if call.slot is None else f"rt->call_python(rt, {call.slot}, arrays)"
        if call.routine:
            first, shape, _ = call.operands[0]
            given = "rt", f"'{first.dtype.char}'", len(shape), "arrays", *map(int, call.options)
            fails = f"!{call.routine}({', '.join(map(str, given))}) && {fails}"
        lines = ["pj_array arrays[] = {", *(arrays or ["    {0}"]), "};"]
        if call.leaves:
            lines += [f"{fails};", "PJ_LEAVE(PJ_RAISED);"]
        elif call.defers_errors:
            lines += [f"{fails};"]
        else:
            lines += [f"PJ_REQUIRE(!({fails}), PJ_RAISED);"]
        return ["{", *indent(lines), "}"]

    def _strided(self, array: Strided) -> str:
        strides = [stride * array.first.dtype.itemsize for stride in array.strides]
        shape, steps = (
            f"(int64_t[]){{{', '.join(map(c_size, dims))}}}" if dims else "0"
            for dims in (array.shape, strides)
        )
        return f"{{(void *)&{self.element(array.first, [])}, {shape}, {steps}}}"

    def _loop(self, loop: Loop) -> Iterator[str]:
        if not loop.is_vector:
            yield from self._for(loop)
        elif cut := blocks.in_blocks(loop):
            yield from ["#ifndef PJ_CALLS_BY_BLOCKS", *self._vector_loop(loop)]
            yield from ["#else", *self._blocks(cut), "#endif"]
        else:
            yield from self._vector_loop(loop)

    def _for(self, loop: Loop) -> Iterator[str]:
        i, start, stop = loop.variable.name, c_size(loop.start), c_size(loop.start + loop.extent)
        yield from credited([f"for (int64_t {i} = {start}; {i} < {stop}; {i}++) {{"], loop.position)
        yield from indent(self.body(loop))
        yield "}"

    def _vector_loop(self, loop: Loop) -> Iterator[str]:
        """Spell a loop over lanes. An extreme of floats is found as the greatest of their ranks."""
        clauses, ranked = [], []
        for total, combine in loop.reductions:
            name, operator = self.name(total), c_reduction(combine, total.dtype)
            if total.dtype.kind == "f" and combine in (el.maximum, el.minimum):
                sign, t = "-" * (combine is el.minimum), short_name(total.dtype)
                self._ranks[total] = rank = _Rank(f"rank{next(self._numbers)}", sign)
                yield f"int{8 * total.dtype.itemsize}_t {rank.name} = pj_rank_{t}({sign}{name});"
                ranked.append(f"{name} = pj_of_rank_{t}({rank.name}, {sign}1);")
                name, operator = rank.name, "max"
            clauses.append(f"reduction({operator}: {name})")
        yield f"PJ_VECTOR_LOOP({' '.join(clauses)})"
        self._lanes = loop.variable
        yield from self._for(loop)
        self._lanes, self._ranks = None, {}
        yield from ranked

    def _blocks(self, cut: blocks.Blocks) -> Iterator[str]:
        lines, number = list(map(self.declaration, cut.arrays)), blocks.NUMBER.name
        for step in cut.steps:
            if isinstance(step, Loop):
                lines += self._vector_loop(step)
                continue
            t, dtype = short_name(step.result.dtype), step.result.dtype
            kind = f"{step.function}, {t}, {c_type(dtype)}, {'f' * (dtype.char == 'f')}"
            self.block_routines[f"PJ_BLOCK_OF_{len(step.operands)}({kind})"] = None
            arrays = ", ".join(map(self.name, (step.result, *step.operands)))
            lines.append(f"pj_block_{step.function}_{t}({c_size(step.length)}, {arrays});")
        yield f"for (int64_t {number} = 0; {number} < {c_size(cut.trips)}; {number}++) {{"
        yield from indent(lines)
        yield "}"

    def _as_float(self, whole: Expression, dtype: DType) -> str:
        """Return a template that converts an integer to a float, and that can be vectorised."""
        if whole.dtype == BOOL:
            return f"{{0}} ? {c_literal(1, dtype)} : {c_literal(0, dtype)}"
        return "pj_int_to_double({0})" if self._lanes and dtype == FLOAT else "{0}"

    def element(self, element: Element, lines: list[str]) -> str:
        if element.buffer.role is Role.REGISTER:
            return self.name(element.buffer)
        moved = f" + {self.value(element.indirect, lines)}" if element.indirect else ""
        return f"{self.name(element.buffer)}[{c_size(self._offset(element))}{moved}]"

    def _offset(self, element: Element) -> Dim:
        """Return an element's offset, hiding a large constant stride so that GCC vectorises."""
        stride = coefficient(element.offset, self._lanes) if self._lanes else 0
        if self._lanes and isinstance(stride, int) and abs(stride) > LONGEST_KNOWN_STRIDE:
            return element.offset + (_ONE.size - 1) * stride * self._lanes.size
        return element.offset

    def value(self, expression: Expression, lines: list[str]) -> str:
        """Return a C name or literal for an expression, adding the steps it needs to `lines`."""
        dtype, first = expression.dtype, len(lines)
        match expression:
            case Literal(value):
                is_negative_zero = dtype.kind == "f" and value == 0 and np.signbit(value)
                return (
                    f"({c_type(dtype)})pj_negative_zero"
                    if is_negative_zero
                    else c_literal(value, dtype)
                )
            case Index(of):
                text = c_size(of)
            case Element():
                text = self.element(expression, lines)
                if expression.buffer.role is Role.REGISTER:
                    return text
            case Apply(el.convert, (operand,)) if dtype.kind == "f" and operand.dtype in (
                BOOL,
                INT,
            ):
                text = self._as_float(operand, dtype).format(self.value(operand, lines))
            case Apply(el.convert, (operand,)) if dtype.kind in "iu" and operand.dtype.kind == "f":
                text = f"PJ_CAST({c_type(dtype)}, {self.value(operand, lines)})"
            case Apply(primitive, operands, _, attributes):
                own = operands[-1].dtype
                text = c_form(primitive, own).format(
                    *(self.value(operand, lines) for operand in operands),
                    t=short_name(own) if own.kind in "fc" else "i" if own.kind == "i" else "u",
                    f="f" * (own.char in "fF"),
                    **attributes,
                )
        name = f"v{next(self._numbers)}"
        lines.append(f"{c_variable_type(dtype)} {name} = {text};")
        if isinstance(expression, Apply) and expression.position:
            lines[first:] = credited(lines[first:], expression.position)
        return name
