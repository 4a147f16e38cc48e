"""Implements `debug()`, which runs graphs op by op, with callbacks and a check for new NaNs."""

import contextlib
import linecache
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import read_only
from pijit.executor import observing
from pijit.executor.backends.numpy.code import can_warn
from pijit.executor.queues import RUN
from pijit.ir.analysis import buffer_owners, every_node
from pijit.ir.graph import Effect, Graph, Node, Position, Value
from pijit.ops.primitives import control


@dataclass(frozen=True)
class Event:
    """An event describes one op. Its arrays are read-only; `outputs` is empty until it has run."""

    op: str
    source: str  # "file:line"; in a backward pass, that of the op that is differentiated
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    is_backward: bool


Callback = Callable[[Event], object]
Mask = np.ndarray | np.bool_


class Debugger(NamedTuple):
    check_nan: bool
    before: Callback | None
    after: Callback | None


DEBUGGERS: ContextVar[tuple[Debugger, ...]] = ContextVar("pijit debuggers", default=())


@contextlib.contextmanager
def debug(
    *, check_nan: bool = True, before: Callback | None = None, after: Callback | None = None
) -> Iterator[None]:
    """Run this thread's graphs and backward passes op by op, on NumPy.

    `before` and `after` get an event with `.op`, `.source`, `.inputs`, `.outputs` and
    `.is_backward`. With `check_nan`, an op that makes a new NaN raises `FloatingPointError`.
    """
    for name, callback in [("before", before), ("after", after)]:
        if callback is not None and not callable(callback):
            raise TypeError(f"debug() needs a callable for {name}, not {type(callback).__name__}")
    RUN.drain()
    debugger = Debugger(check_nan, before, after)
    with observing.in_use(object()), _using((*DEBUGGERS.get(), debugger)):
        yield


@contextlib.contextmanager
def _using(debuggers: tuple[Debugger, ...]) -> Iterator[None]:
    token = DEBUGGERS.set(debuggers)
    try:
        yield
    finally:
        DEBUGGERS.reset(token)


def checks_nan() -> bool:
    return any(debugger.check_nan for debugger in DEBUGGERS.get())


def _nans(data: object) -> Mask | None:
    if not isinstance(data, np.ndarray | np.inexact | float | complex):
        return None
    mask = np.isnan(data) if np.result_type(data).kind in "fc" else np.False_
    return mask if mask.any() else None


def _message(op: str, position: Position | None, is_backward: bool, operands: str) -> str:
    what = f"{op} made a NaN" + " in the backward pass" * is_backward + operands
    if position is None:
        return what
    text = linecache.getline(position.file, position.line).strip()
    lines = [f"{what} at {position}, in {position.function}()", *[f"    {text}"] * bool(text)]
    while position := position.caller:
        lines.append(f"  called from {position}, in {position.function}()")
    return "\n".join(lines)


def _operands_at(where: Mask, inputs: Sequence[Any]) -> str:
    """Describe the operands of the first element that an elementwise op turned into a NaN."""
    index = tuple(map(int, np.unravel_index(np.argmax(where), np.shape(where))))
    values = ", ".join(str(np.broadcast_to(each, np.shape(where))[index]) for each in inputs)
    return f" from ({values})" + f" for element {list(index)}" * bool(index)


def check_sum(total: np.ndarray, gradient: np.ndarray, position: Position | None) -> None:
    """Raise if adding these two gradients would make a new NaN."""
    if _nans(total) is None and _nans(gradient) is None and _nans(total + gradient) is not None:
        raise FloatingPointError(_message("adding gradients", position, True, ""))


class Stepper:
    """A stepper watches one run of a graph under `debug()`: it calls back, and looks for NaNs.

    A backward pass makes NaNs that it then multiplies by a zero cotangent, which gives zero. And a
    NaN in Python's own numbers may be followed by a check that has CPython raise `ValueError`. So
    those NaNs are tracked, and reported only if they reach a result.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._debuggers, self._checks = graph, DEBUGGERS.get(), checks_nan()
        self._in_backward, self._here = observing.IN_BACKWARD.get(), observing.present_position()
        self._errstate: Any = np.geterr() | {"call": np.geterrcall()}
        self._owners = buffer_owners(every_node(graph))
        self._inputs: tuple[object, ...] = ()
        self._overwritten_nans: Mask | None = None
        # For a value with a NaN, the message about the op to blame; None if it came from outside.
        self._causes: dict[Value, str | None] = dict.fromkeys(graph.inputs)
        self._latest_cause: str | None = None  # for a value that came through a region or a tape

    def before(self, node: Node, inputs: tuple[object, ...]) -> None:
        self._inputs = inputs
        if self._checks and node.primitive.effect is Effect.WRITE:
            self._overwritten_nans = _nans(inputs[0])
        self._tell([each.before for each in self._debuggers], node, ())

    def after(self, node: Node, outputs: tuple[object, ...]) -> None:
        self._tell([each.after for each in self._debuggers], node, outputs)
        if self._checks:
            self._check(node, outputs)

    def finish(self, outputs: Sequence[object]) -> None:
        for value, data in zip(self._graph.outputs, outputs, strict=True):
            if self._checks and _nans(data) is not None and (cause := self._cause_of(value)):
                raise FloatingPointError(cause)

    def _tell(
        self, callbacks: list[Callback | None], node: Node, outputs: tuple[object, ...]
    ) -> None:
        if any(callbacks):
            position = node.position or self._here
            event = Event(
                node.primitive.name,
                f"{position.file}:{position.line}" if position else "",
                tuple(map(read_only, self._inputs)),
                tuple(map(read_only, outputs)),
                self._in_backward or node.is_backward,
            )
            with _using(()), np.errstate(**self._errstate):  # a callback may run graphs itself
                for callback in filter(None, callbacks):
                    callback(event)

    def _cause_of(self, value: Value) -> str | None:
        if value.literal is not None:
            return None
        return self._causes.get(self._owners.get(value, value), self._latest_cause)

    def _check(self, node: Node, outputs: tuple[object, ...]) -> None:
        primitive, is_write = node.primitive, node.primitive.effect is Effect.WRITE
        if primitive.is_view and node.inputs[0] in self._owners:
            return  # looking at the whole buffer would make an element's access cost as much
        values, data = (node.inputs[:1], self._inputs[:1]) if is_write else (node.outputs, outputs)
        masks = zip(values, map(_nans, data), strict=True)
        made = [(value, mask) for value, mask in masks if mask is not None]
        if not made or primitive is control.pop:
            return
        given = list(map(_nans, self._inputs))
        given[:1] = [self._overwritten_nans] if is_write else given[:1]
        carriers = [v for v, mask in zip(node.inputs, given, strict=True) if mask is not None]
        new = made[0][1]
        for mask in (each for each in given if each is not None):
            new = new & ~mask if primitive.is_elementwise else np.False_
        if new.any():
            operands = _operands_at(new, self._inputs) if primitive.is_elementwise else ""
            is_backward = self._in_backward or node.is_backward
            cause: str | None
            cause = _message(primitive.name, node.position or self._here, is_backward, operands)
            if can_warn(node) and not is_backward:
                raise FloatingPointError(cause)
        else:
            cause = next(filter(None, map(self._cause_of, carriers)), None)
        if cause and is_write and self._owners[node.inputs[0]] in self._graph.inputs:
            raise FloatingPointError(cause)
        self._causes.update({self._owners.get(value, value): cause for value, _ in made})
        self._latest_cause = cause or self._latest_cause
