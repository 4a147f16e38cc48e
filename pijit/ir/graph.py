"""Defines the parts of the IR: values, primitives, nodes and graphs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from pijit._support.float_modes import Modes
from pijit.ir.sizes import Condition, Shape, Size, Symbol, as_symbol, symbols_in
from pijit.ir.types import DType, Kind, Type


class Position(NamedTuple):
    """A position is a line of the user's code, with the inlined call that led to it."""

    file: str
    line: int
    function: str
    caller: Position | None = None
    modes: Modes = ()  # for floating-point errors, where the code has set its own

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    def method(*operands: Scalar) -> Value:
        return PRIMITIVES[name](*(operands[::-1] if reflected else operands))

    return method


class Value:
    """A value is a graph's input, a node's output or a literal. It is defined once.

    The operators emit one primitive each, with no promotion, so that derivative rules read like the
    maths. `==` is identity.
    """

    __slots__ = ("literal", "name", "type")
    __array_ufunc__ = None

    def __init__(self, type: Type, name: str | None = None, literal: Any = None) -> None:
        self.type = type
        self.name = name
        self.literal = literal

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is only known at run time")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __rshift__ = _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __invert__ = _operator("negative"), _operator("invert")


class Effect(enum.Enum):
    """An effect is what a node does besides computing. Such nodes never move or merge."""

    NONE = "none"
    EXIT = "exit"  # may hand the call back to CPython
    ALLOCATE = "allocate"
    READ = "read"  # of the buffer that is its first operand
    WRITE = "write"  # likewise
    HOST = "host"  # does something outside the graph, such as printing
    CALL = "call"  # may exit, and may read and write each buffer among its operands


class Regions(enum.Enum):
    """This says whether a node's regions are the sides of a branch or the body of a loop."""

    SIDES = "sides"  # one of the two runs, once
    BODY = "body"  # it runs any number of times, with the index and the carried values as inputs


Scalar: TypeAlias = Value | Size | complex | np.generic  # as an operand, a number becomes a literal

# What a derivative rule gives one operand: nothing, a value to add to its adjoint, or a function
# that adds to part of the adjoint so far.
Contribution: TypeAlias = Value | Callable[[Value], Value] | None

PRIMITIVES: dict[str, Primitive] = {}


class Emitter(Protocol):
    def emit(
        self, primitive: Primitive, operands: tuple[Scalar, ...], attributes: dict[str, Any]
    ) -> Node: ...


BUILDING: ContextVar[Emitter] = ContextVar("pijit graph being built")


@dataclass(eq=False, repr=False)
class Primitive:
    name: str
    infer: Callable[..., Type | tuple[Type, ...]]  # (*operand types, **attributes)
    numpy: Callable[..., Any]  # (*operands, **attributes); the reference for other back ends
    # (node, operand, cotangent); with several results, a tuple of cotangents with None for zero
    vjp: Callable[[Node, int, Any], Contribution] | None = None
    c: str | Mapping[str, str] | None = None  # the C form if elementwise, maybe by dtype kind
    cost: int = 1  # rough cycles an element, for fusion, threading and what backward saves
    is_view: bool = False  # NumPy's result may share the first operand's memory
    is_linear: bool = False  # in its float operands together, so that it maps tangents as well
    takes_out: bool = False  # `numpy` can put its result in a spent operand, passed as `out=`
    effect: Effect = Effect.NONE
    regions: Regions | None = None
    is_call: bool = False  # native code calls `numpy` through Python
    routine: str | None = None  # of `routines.h`, tried before `numpy`
    constants: Callable[[Node], tuple[int, ...]] | None = None  # that the routine is given
    communicates: bool = False  # other ranks take part, so it must run exactly once
    keeps: bool = False  # it uses the run's store of objects, as in `_support/keeping.py`

    def __post_init__(self) -> None:
        assert self.name not in PRIMITIVES, f"{self.name} is defined twice"
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def is_elementwise(self) -> bool:
        return self.c is not None

    def __call__(self, *operands: Scalar, **attributes: object) -> Value:
        """Emit a node with one output into the graph being built."""
        return BUILDING.get().emit(self, operands, attributes).output


@dataclass(eq=False, slots=True)
class Node:
    primitive: Primitive
    inputs: tuple[Value, ...]
    attributes: dict[str, Any]
    outputs: tuple[Value, ...]
    regions: tuple[Graph, ...] = ()
    position: Position | None = None
    is_backward: bool = False  # then `position` is that of the node it differentiates
    groups: tuple[int, ...] = ()  # backward recomputes the neighbours that share the first

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def modes(self) -> Modes:
        return self.position.modes if self.position else ()

    def uses(self) -> Iterator[Value]:
        yield from self.inputs
        yield from self.captures()

    def captures(self) -> Iterator[Value]:
        """Yield the outer values that the node's regions use."""
        for region in self.regions:
            yield from region.captures()

    @property
    def function(self) -> Graph | None:
        """Return the function that this node calls. A `recur` node names none."""
        return self.attributes.get("function")

    @property
    def callbacks(self) -> tuple[Graph, ...]:
        """Return the closed graphs that the solver of this node calls."""
        graphs: tuple[Graph, ...] = self.attributes.get("callbacks", ())
        return graphs

    @property
    def recurs(self) -> bool:
        return self.primitive.effect is Effect.CALL and self.function is None

    @property
    def may_exit(self) -> bool:
        return self.primitive.effect in (Effect.EXIT, Effect.CALL)

    def buffers(self, effect: Effect) -> tuple[Value, ...]:
        """Return the buffer operands that the node may read, or may write, as `effect` says."""
        if self.primitive.effect is Effect.CALL:
            return tuple(value for value in self.inputs if value.type.kind is Kind.BUFFER)
        return self.inputs[:1] if self.primitive.effect is effect else ()

    @property
    def calls_python(self) -> bool:
        """Return whether native code may have to call Python in order to run this node."""
        return self.primitive.is_call or "slot" in self.attributes

    def binds(self) -> Symbol | None:
        """Return the symbol whose value this node finds at run time, if there is one."""
        return as_symbol(self.attributes.get("binds"))

    def symbols(self) -> set[Symbol]:
        """Return the symbols in the node's types, attributes and regions."""
        types = tuple(value.type for value in self.inputs + self.outputs)
        inner = (node.symbols() for region in self.regions for node in region.nodes)
        return symbols_in((types, tuple(self.attributes.values()))).union(*inner)


@dataclass(eq=False)
class Graph:
    """A graph is ordered nodes, valid for inputs that meet its assumptions. Outputs are fresh."""

    name: str
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    assumptions: list[Condition] = field(default_factory=list)

    def captures(self) -> Iterator[Value]:
        """Yield the values that the graph uses but does not define, once for each use."""
        inner = {*self.inputs, *(out for node in self.nodes for out in node.outputs)}
        used = [*(value for node in self.nodes for value in node.uses()), *self.outputs]
        return (value for value in used if value not in inner and value.literal is None)

    def input_symbols(self) -> dict[Symbol, tuple[int, int | None]]:
        """Map each symbol read from an input to that input's number and axis (None for an int)."""
        found: dict[Symbol, tuple[int, int | None]] = {}
        for index, value in enumerate(self.inputs):
            for axis, dim in [(None, value.type.equals), *enumerate(value.shape)]:
                if symbol := as_symbol(dim):
                    found.setdefault(symbol, (index, axis))
        return found
