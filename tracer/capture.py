"""Tracing one call: its graph, its guards, and the code that rebuilds its result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pijit._codegen import Namespace, tuple_text
from pijit._errors import SideExit, Unsupported, WouldRaise
from pijit._trees import MAPPINGS
from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Position, Value
from pijit.ir.sizes import Size
from pijit.ir.types import Kind
from pijit.ops.runtime import size_value
from pijit.tracer import lists
from pijit.tracer.calls import Tracer
from pijit.tracer.instructions import Block
from pijit.tracer.memory import Memory
from pijit.tracer.outside import Guards, Reader, SizeHistory, Unbox
from pijit.tracer.values import (
    Array,
    Either,
    Function,
    Outside,
    Range,
    Replay,
    Rows,
    Source,
    Unread,
    class_of,
    is_atom,
    is_sequence,
)

MISS = object()

_CURED_BY_UNROLLING = (
    "run-time-value",
    "merge",
    "list",
)  # a loop's result may be needed as a constant


class Names(NamedTuple):
    """What the user calls a function and its positional parameters."""

    function: str
    parameters: list[str]

    def source(self, position: int) -> Source:
        expression = f"args[{position}]"
        is_named = position < len(self.parameters)
        return Source(expression, self.parameters[position] if is_named else expression)


class Break(NamedTuple):
    kind: str
    reason: str
    position: Position | None

    def __str__(self) -> str:
        place = f" in {self.position.function}(), {self.position}" if self.position else ""
        return f"graph break [{self.kind}]{place}: {self.reason}"


@dataclass
class Capture:
    """After a break the graph is empty, but it still states the input types that led there."""

    graph: Graph
    guards: Guards
    input_variables: list[str]
    boxed_inputs: list[int]  # those that are Tensors
    epilogue: list[str]
    stopped: Break | None = None
    raises: bool = False  # it stopped at an error that reaches the caller

    def entry(self, runner: Any, counters: Any) -> Callable[..., Any]:
        """A function of `(function, args, kwargs)` that gives the call's result, or `MISS`.

        `runner.run(*inputs)` gives None for inputs of other types, or else whether it ran
        natively followed by the outputs.
        """
        name = self.guards.namespace.name
        return self._guarded(
            f"out = {name(runner)}.run({', '.join(self.input_variables)})",
            "if out is None: return MISS",
            f"{name(counters)}.native_calls += out[0]",
            *self.epilogue,
        )

    def inputs(self) -> Callable[..., Any]:
        """Likewise, but it gives the graph's inputs."""
        return self._guarded(f"return {tuple_text(self.input_variables)}")

    def _guarded(self, *statements: str) -> Callable[..., Any]:
        body = [
            "try:",
            *(f"    {statement}" for statement in self.guards.statements),
            "except (AttributeError, LookupError, ValueError):",
            "    return MISS",
            *statements,
        ]
        return self.guards.namespace.define("guards", ["function", "args", "kwargs"], body)


def capture(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: Names,
    history: SizeHistory,
    unbox: Unbox,
) -> Capture:
    """Loops stay loops where they can. One that cannot, as it fills a dict, is unrolled."""
    attempt = functools.partial(_attempt, function, args, kwargs, names, history, unbox)
    unrolled: set[Block] = set()
    captured, loops = attempt(unrolled.__contains__)
    first = captured
    while (
        captured.stopped
        and not captured.raises
        and (loop := next((b for b in reversed(loops) if b not in unrolled), None))
    ):
        unrolled.add(loop)
        captured, loops = attempt(unrolled.__contains__)
    if captured.stopped and captured.stopped.kind in _CURED_BY_UNROLLING:
        captured, _ = attempt(lambda _: True)
    return (
        first
        if captured.stopped and captured.stopped.kind in ("long-loop", "too-large")
        else captured
    )


def _attempt(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: Names,
    history: SizeHistory,
    unbox: Unbox,
    must_unroll: Callable[[Block], bool],
) -> tuple[Capture, list[Block]]:
    """Also gives the loops that were open when it stopped."""
    builder, guards = Builder(Graph(names.function)), Guards(Namespace(MISS=MISS))
    reader = Reader(builder, guards, history, unbox)
    tracer = Tracer(reader, must_unroll)
    results = _Results(reader, tracer.memory)
    guards.require("len({0}) == {1}", Source("args", "args"), len(args))
    guards.require(
        "list({0}) == {1}" if kwargs else "not {0}", Source("kwargs", "kwargs"), [*kwargs]
    )
    stopped, raises = None, False
    try:
        with builder.active():
            result = tracer.call(
                Unread(function, Source("function", names.function)),
                tuple(Unread(arg, names.source(index)) for index, arg in enumerate(args)),
                {key: Unread(arg, Source(f"kwargs[{key!r}]", key)) for key, arg in kwargs.items()},
            )
            results.statements.append(f"return {results.expression(result)}")
            _guard_outside_writes(reader)
    except Unsupported as error:
        stopped = Break(error.kind, str(error), builder.position)
    except WouldRaise as error:
        stopped = Break("exception", f"an exception is expected: {error}", builder.position)
        raises = not any(frame.block.handler for frame in tracer.frames)
    except RecursionError:
        stopped = Break("too-large", "calls or containers nest too deeply", builder.position)
    if stopped:
        builder.graph.nodes, builder.graph.outputs = [], []
    graph = pruned(builder.graph)
    captured = Capture(
        graph,
        guards,
        reader.input_variables,
        reader.boxed_inputs,
        results.statements,
        stopped,
        raises,
    )
    return captured, tracer.open_loops


def _guard_outside_writes(reader: Reader) -> None:
    kinds = [value.type.kind for value in reader.builder.graph.inputs]
    if Kind.BUFFER not in kinds:
        return
    if any(kinds[number] is Kind.BUFFER for number in reader.boxed_inputs):
        raise Unsupported("array-write", "a Tensor is updated in place")
    written, only_read = (
        tuple_text(
            name for name, kind in zip(reader.input_variables, kinds, strict=True) if kind is wanted
        )
        for wanted in (Kind.BUFFER, Kind.ARRAY)
    )
    reader.guards.statements.append(
        f"{reader.guards.namespace.name(_before_writing)}({written}, {only_read})"
    )


def _before_writing(written: tuple[Any, ...], only_read: tuple[Any, ...]) -> None:
    """Leave to CPython what could raise midway, and arrays that may overlap a written one."""
    if not {"ignore", "warn"}.issuperset(np.geterr().values()):
        raise SideExit("floating-point errors raise")
    for number, array in enumerate(written):
        if type(array) is not np.ndarray:
            return  # the graph's own entry refuses it
        others = (other for other in written[:number] + only_read if type(other) is np.ndarray)
        if not array.flags.behaved or any(np.may_share_memory(array, other) for other in others):
            raise SideExit("a written array is read-only, unaligned or shared")


class _Results:
    """Writes the statements that rebuild a result from the graph's outputs, `out`."""

    def __init__(self, reader: Reader, memory: Memory) -> None:
        self.statements: list[str] = []
        self._reader, self._memory = reader, memory
        self._name = reader.guards.namespace.name
        self._shared = 0
        self._variables: dict[int, tuple[Any, str]] = {}

    def expression(self, thing: Any) -> str:
        """One stand-in gives one object, however often it appears."""
        if is_atom(thing):
            return self._name(thing)
        thing = self._reader.force(thing) if type(thing) is list else thing
        if id(thing) not in self._variables:
            text = self._rebuild(thing)
            variable = f"r{len(self._variables)}"
            self._variables[id(thing)] = thing, variable
            self.statements.append(f"{variable} = {text}")
        return self._variables[id(thing)][1]

    def _output(self, value: Value) -> str:
        outputs = self._reader.builder.graph.outputs
        outputs.append(value)
        return f"out[{len(outputs)}]"

    def _owner(self, array: Array, value: Value) -> str:
        self._shared += array.is_shared
        if array.bases or array.may_be_outer or self._shared > 1:
            raise Unsupported("merge", "a returned array may share memory with another")
        if not array.aliases:
            return self._output(value)
        choices = tuple_text([self._output(value), *map(self.expression, array.aliases)])
        return f"{choices}[{self._output(array.alias_tag)}]"

    def _items(self, items: Any) -> str:
        return tuple_text([self.expression(item) for item in items])

    def _rebuild(self, thing: Any) -> str:
        load = self._reader.guards.load
        match thing:
            case Unread(source=source) | Outside(source=source) | Array(source=Source() as source):
                return load(source)
            case Function(outside=Outside(source=source)):
                return load(source)
            case Array():
                value = self._memory.read(thing)  # this also finds out if a reshape was a copy
                return self.expression(thing.replay) if thing.replay else self._owner(thing, value)
            case Either(tag, alternatives):
                return f"{self._items(alternatives)}[{self._output(tag)}]"
            case Rows(item=item):
                self._shared += item.kind is Kind.ARRAY
                if thing.has_outer_items or self._shared > 1:
                    raise Unsupported(
                        "list", "a returned list may share arrays with something else"
                    )
                rows = self._output(lists.contents(thing))
                return f"{rows}.tolist()" if item.kind is Kind.PYTHON else f"list({rows})"
            case Range(start, stop, step):
                return f"range{self._items([start, stop, step])}"
            case Size():
                return self._output(size_value(thing))
            case Replay(function, args, kwargs):
                return f"{self._name(function)}(*{self._items(args)}, **{self.expression(kwargs)})"
            case slice():
                return f"slice{self._items([thing.start, thing.stop, thing.step])}"
        kind = type(thing)
        if outside := self._reader.source_of(thing):
            return load(outside)
        if kind is tuple:
            return self._items(thing)
        if kind in (list, set, frozenset):
            return f"{kind.__name__}({self._items(thing)})"
        if is_sequence(thing):
            return f"tuple.__new__({self._name(kind)}, {self._items(thing)})"
        if kind in MAPPINGS:
            pairs = (f"{self._name(key)}: {self.expression(item)}" for key, item in thing.items())
            text = f"{{{', '.join(pairs)}}}"
            return text if kind is dict else f"{self._name(kind)}({text})"
        raise Unsupported("result", f"a {class_of(thing).__name__} is returned")
