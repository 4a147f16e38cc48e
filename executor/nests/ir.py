"""Defines the loop-nest IR, whose statements store expressions into flat buffers.

An address is a polynomial in loop variables and sizes, plus an optional run-time part. A loop's
variable is named by its depth, so fusing loops renames nothing.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pijit.ir.graph import Graph, Position, Primitive
from pijit.ir.sizes import (
    Dim,
    Shape,
    Symbol,
    coefficient,
    exact_quotient,
    smaller,
    substitute,
    symbols_in,
)
from pijit.ir.types import INT, DType
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.control import ENDLESS

TYPICAL_SIZE = 1000
CALL_WORK = 1000
UNDISTURBED = Symbol("undisturbed")
LOOK_IS_DUE = Symbol("look_is_due")
LANES = Symbol("PJ_LANES", 1)  # floats in a vector, which only the C compiler knows
LONG_LOOP = 100_000  # trips, for want of a better guess

# As a store's value, with its target last: nothing is stored where the condition is false.
only_if = replace(el.where, name="only_if")


class Role(enum.Enum):
    INPUT = enum.auto()
    CONSTANT = enum.auto()
    OUTPUT = enum.auto()
    SCRATCH = enum.auto()
    REGISTER = enum.auto()  # one element, local to a loop
    GROWING = enum.auto()
    STACK = enum.auto()
    PIECE = enum.auto()  # lies on a stack
    SWAPPED = enum.auto()  # scratch that trades its memory with another


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: Dim
    role: Role = Role.SCRATCH
    data: Any = None  # the elements of a constant
    stack: Buffer | None = None  # the one that a piece lies on


@dataclass(frozen=True, eq=False)
class Literal:
    value: Any
    dtype: DType


@dataclass(frozen=True, eq=False)
class Index:
    of: Dim
    dtype: DType = INT


@dataclass(frozen=True, eq=False)
class Element:
    buffer: Buffer
    offset: Dim = 0
    indirect: Expression | None = None

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


@dataclass(frozen=True, eq=False)
class Apply:
    primitive: Primitive
    operands: tuple[Expression, ...]
    dtype: DType
    attributes: dict[str, object] = field(default_factory=dict)
    position: Position | None = None


Expression: TypeAlias = Literal | Index | Element | Apply


@dataclass(eq=False)
class Store:
    target: Element
    value: Expression
    combine: Primitive | None = None  # with the old value; such stores may be reordered
    position: Position | None = None
    is_careful: bool = False  # a sum whose error must not grow with its length


class Matrix(NamedTuple):
    """This says where a matrix lies in a buffer. One of its two strides is 1."""

    first: Element
    rows: Dim
    columns: Dim
    row_stride: Dim
    column_stride: Dim

    def turned(self) -> Matrix:
        return Matrix(self.first, self.columns, self.rows, self.column_stride, self.row_stride)


@dataclass(eq=False)
class Product:
    """This statement computes `result = left @ right`, by the runtime library or cuBLAS."""

    result: Matrix
    left: Matrix
    right: Matrix
    position: Position | None = None
    adds: bool = False  # it is `result += left @ right`

    @property
    def matrices(self) -> tuple[Matrix, Matrix, Matrix]:
        return self.result, self.left, self.right


@dataclass(eq=False)
class Check:
    """This statement takes a side exit unless the value is true."""

    value: Expression
    is_bet: bool = False  # then the graph is run again instead, as `rewrites/bets.py` says


class Strided(NamedTuple):
    first: Element
    shape: Shape
    strides: Shape  # in elements


@dataclass(eq=False)
class Call:
    """This statement hands arrays to a C routine, or to the Python function with this number."""

    slot: int | None  # None if the routine takes every case
    operands: list[Strided]
    results: list[Strided]
    is_ordered: bool  # it has effects outside the kernel, or may end it
    routine: str | None = None
    leaves: bool = False  # it always ends the kernel
    position: Position | None = None
    defers_errors: bool = False  # to the check that follows it, which has the frames
    work: Dim = CALL_WORK
    options: tuple[int, ...] = ()  # for the routine


@dataclass(eq=False, kw_only=True)
class Invoke(Call):
    """This calls a function of the kernel. `results` begin with the buffers it may change."""

    function: Kernel
    sizes: list[Dim]  # for the function's `symbols`


@dataclass(eq=False)
class Bind:
    symbol: Symbol
    value: Expression


@dataclass(eq=False)
class Loop:
    variable: Symbol
    extent: Dim
    body: list[Statement]
    start: Dim = 0
    is_vector: bool = False
    private: list[Buffer] = field(default_factory=list)  # each iteration has its own
    reductions: list[tuple[Buffer, Primitive]] = field(default_factory=list)  # of a vector loop
    usual: Dim | None = None  # the extent to plan with, if it varies from one piece to the next
    position: Position | None = None  # if it runs the trips of a loop of the user's

    @property
    def likely_extent(self) -> int:
        return estimate(self.extent if self.usual is None else self.usual)

    @property
    def is_innermost(self) -> bool:
        return all(isinstance(statement, Store) for statement in self.body)

    def restrict_to_piece(self, number: Symbol, length: Dim) -> None:
        """Cover only the piece with that number. The last one may be shorter."""
        skipped = number.size * length
        is_even = exact_quotient(self.extent, length) is not None
        self.start, self.usual = self.start + skipped, length
        self.extent = length if is_even else smaller(length, self.extent - skipped)


@dataclass(eq=False)
class Move:
    """This statement pushes a piece of memory onto a stack, or pops it."""

    stack: Buffer
    piece: Buffer
    is_push: bool

    @property
    def buffers(self) -> tuple[Buffer, Buffer]:
        return self.stack, self.piece


@dataclass(eq=False)
class Swap:
    """This statement makes two buffers of one size trade their contents."""

    buffers: tuple[Buffer, Buffer]


@dataclass(eq=False)
class Reserve:
    """This statement grows a buffer to at least `value` elements. New ones are zero."""

    buffer: Buffer
    value: Expression


@dataclass(eq=False)
class Choice:
    value: Expression
    bodies: tuple[list[Statement], list[Statement]]
    position: Position | None = None


@dataclass(eq=False)
class Repeat:
    """This runs a loop of the user's in order, from `start` to `value`, while `go_on` is set."""

    index: Symbol
    value: Index
    bodies: tuple[list[Statement]]
    go_on: Element | None = None
    trips: Element | None = None  # where it leaves their number
    start: Dim = 0
    pauses: bool = False  # after Ctrl-C the body leaves by itself, on seeing `UNDISTURBED` false
    looks: bool = False  # the body asks `LOOK_IS_DUE`
    links: dict[Buffer, Primitive | None] | None = None  # between its trips, if they are known
    position: Position | None = None

    @property
    def is_counted(self) -> bool:
        """Return whether the number of trips is known before the first."""
        return not (self.go_on or self.trips or self.pauses) and self.value.of != ENDLESS


@dataclass(eq=False)
class Tasks:
    """This statement has the thread pool do `value` chunks of work, in any order."""

    index: Symbol
    value: Index
    bodies: tuple[list[Statement]]
    work: Dim  # that of all chunks together


Control: TypeAlias = Choice | Repeat | Tasks  # its bodies hold whole nests, as the kernel's does
Statement: TypeAlias = (
    Store | Product | Call | Check | Bind | Loop | Move | Swap | Reserve | Control
)


@dataclass(eq=False)
class Kernel:
    graph: Graph
    inputs: list[Buffer]
    outputs: list[Buffer]
    strides: dict[Symbol, tuple[int, int]]  # read on entry from an input's axis
    body: list[Statement]
    work: Dim = 0
    largest: dict[Symbol, int] = field(default_factory=dict)  # upper bounds, where any are known
    symbols: list[Symbol] = field(default_factory=list)  # those that a function is given
    is_recursive: bool = False
    pauses: bool = False  # as for a `Repeat`


class Scope(NamedTuple):
    """A scope tells a pass what lies around a body."""

    shared: set[Buffer]  # those that are also used outside it
    largest: dict[Symbol, int]


def loop_variable(depth: int) -> Symbol:
    return Symbol(f"i{depth}")


def estimate(dim: Dim) -> int:
    """Return a number to plan with, by giving each symbol a typical size."""
    guess = substitute(dim, dict.fromkeys(symbols_in(dim), TYPICAL_SIZE))
    assert isinstance(guess, int)
    return guess


def apply(primitive: Primitive, *operands: Expression, dtype: DType | None = None) -> Apply:
    return Apply(primitive, operands, operands[-1].dtype if dtype is None else dtype)


def converted(value: Expression, dtype: DType) -> Expression:
    return value if value.dtype == dtype else apply(el.convert, value, dtype=dtype)


def neutral(combine: Primitive, dtype: DType, zero: float = 0.0) -> Literal:
    """Return the start of a reduction. Only a sum from -0.0 keeps the sign of a lone zero."""
    if combine is el.add and dtype.kind == "f":
        return Literal(zero, dtype)
    if combine in (el.add, el.multiply):
        return Literal(int(combine is el.multiply), dtype)
    low = -math.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype).min
    high = math.inf if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype).max
    return Literal(low if combine is el.maximum else high, dtype)


def may_be_minus_zero(term: Expression) -> bool:
    if isinstance(term, Apply) and term.dtype.kind == "f":
        is_product = term.primitive in (el.square, el.multiply)
        return not (is_product and term.operands[0] == term.operands[-1])
    return term.dtype.kind in "fc"


def parts(expression: Expression) -> Iterator[Expression]:
    """Yield the expression and all that it contains."""
    pending = [expression]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, Apply):
            pending += part.operands
        elif isinstance(part, Element) and part.indirect:
            pending.append(part.indirect)


def inside(statement: Statement) -> list[Statement]:
    """Return a loop's body, or else a list of the statement itself."""
    return statement.body if isinstance(statement, Loop) else [statement]


def statements(body: list[Statement]) -> Iterator[Statement]:
    """Yield the statements of a body at every depth."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements(statement.body)
        for inner in statement.bodies if isinstance(statement, Control) else ():
            yield from statements(inner)


def expressions(body: list[Statement]) -> Iterator[Expression]:
    for statement in statements(body):
        if isinstance(statement, Store):
            yield from parts(statement.target)
        if isinstance(statement, Product):
            yield from (matrix.first for matrix in statement.matrices)
        elif isinstance(statement, Call):
            yield from (array.first for array in statement.operands + statement.results)
        elif not isinstance(statement, Loop | Move | Swap):
            yield from parts(statement.value)


def moves_rows(loop: Loop) -> bool:
    """Return whether a loop only copies one run of items into or out of a growing buffer."""
    match loop.body:
        case [Store(target, Element() as source, None)] if target.dtype == source.dtype:
            ends = target, source
            are_runs = all(
                coefficient(x.offset, loop.variable) == 1 and not x.indirect for x in ends
            )
            return are_runs and any(each.buffer.role is Role.GROWING for each in ends)
    return False


def walks_an_array(body: list[Statement], index: Symbol) -> bool:
    """Return whether a loop's index moves through an array, whose size then limits the trips."""
    elements = (part for part in expressions(body) if isinstance(part, Element))
    return any(coefficient(each.offset, index) not in (None, 0) for each in elements)


def addresses(found: Iterator[Expression]) -> set[Dim]:
    """Return the polynomials in some expressions."""
    leaves = (part for part in found if isinstance(part, Element | Index))
    return {leaf.of if isinstance(leaf, Index) else leaf.offset for leaf in leaves}


def rewrite(body: list[Statement], change: Callable[[Any], Any]) -> None:
    """Replace, in place, every Element and Index by what `change` makes of it."""

    def changed(expression: Any) -> Any:
        if isinstance(expression, Apply):
            return replace(expression, operands=tuple(map(changed, expression.operands)))
        if isinstance(expression, Element) and expression.indirect:
            expression = replace(expression, indirect=changed(expression.indirect))
        return expression if isinstance(expression, Literal) else change(expression)

    for statement in statements(body):
        if isinstance(statement, Store):
            statement.target = changed(statement.target)
        if isinstance(statement, Product):
            matrices = (m._replace(first=changed(m.first)) for m in statement.matrices)
            statement.result, statement.left, statement.right = matrices
        elif isinstance(statement, Call):
            for arrays in (statement.operands, statement.results):
                arrays[:] = [array._replace(first=changed(array.first)) for array in arrays]
        elif not isinstance(statement, Loop | Move | Swap):
            statement.value = changed(statement.value)


def substituted(leaf: Element | Index, values: Mapping[Symbol, Dim]) -> Element | Index:
    if isinstance(leaf, Index):
        return replace(leaf, of=substitute(leaf.of, values))
    return replace(leaf, offset=substitute(leaf.offset, values))


def polynomial(expression: Expression) -> Dim | None:
    """Return an integer expression as a size, or None if it is not one."""
    match expression:
        case _ if expression.dtype != INT:
            return None
        case Index(of):
            return of
        case Literal(value):
            return int(value) if abs(int(value)) < 2**32 else None  # so that nothing wraps
        case Apply(el.convert, (operand,)):
            return polynomial(operand)
        case Apply(el.add | el.subtract as primitive, (a, b)):
            left, right = polynomial(a), polynomial(b)
            if left is not None and right is not None:
                return left + right if primitive is el.add else left - right
    return None


def copied(loop: Loop, at: Dim) -> Loop:
    """Copy a nest of stores, with private buffers of its own and `at` in place of its variable."""
    fresh: dict[Buffer, Buffer] = {}

    def copy(each: Loop) -> Loop:
        fresh.update({buffer: replace(buffer) for buffer in each.private})
        private = [fresh[buffer] for buffer in each.private]
        body = [copy(inner) if isinstance(inner, Loop) else replace(inner) for inner in each.body]
        return replace(each, body=body, private=private, reductions=[])

    def change(leaf: Element | Index) -> Element | Index:
        if isinstance(leaf, Element):
            leaf = replace(leaf, buffer=fresh.get(leaf.buffer, leaf.buffer))
        return substituted(leaf, {loop.variable: at})

    result = copy(loop)
    rewrite(result.body, change)
    return result


def work(body: list[Statement], open_trips: int = LONG_LOOP) -> Dim:
    """Return a rough count of operations. Ten of them take about a nanosecond.

    `open_trips` stands for those of a loop that may end at any time.
    """
    total: Dim = 0
    for statement in body:
        if isinstance(statement, Loop):
            trips = statement.extent if statement.usual is None else statement.usual
            total += trips * substitute(work(statement.body), {statement.variable: 0})
        elif isinstance(statement, Tasks):
            total += statement.work
        elif isinstance(statement, Control):
            trips = 1
            if isinstance(statement, Repeat):
                trips = statement.value.of - statement.start if statement.is_counted else open_trips
            total += trips * sum(work(each, open_trips) for each in statement.bodies)
        elif isinstance(statement, Product):
            total += statement.result.rows * statement.result.columns * statement.left.columns // 3
        elif isinstance(statement, Call):
            total += 0 if statement.leaves else statement.work
        else:
            total += sum(_cost(part) for part in expressions([statement]))
    return total


def _cost(part: Expression) -> int:
    return part.primitive.cost if isinstance(part, Apply) else isinstance(part, Element)


def cost_of(expression: Expression) -> int:
    return sum(map(_cost, parts(expression)))
