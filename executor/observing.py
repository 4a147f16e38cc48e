"""Lets the profiler and the debugger get between a program and its code.

A steady call jumps straight to its code and tests nothing. A tool takes all those shortcuts away
when it starts, and each program sets its own up again once no tool is left.
"""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Protocol

from pijit._support.locks import ForkSafeLock
from pijit.ir.graph import Node, Position

TOOLS: list[object] = []  # that are in use, in any thread
# While a backward pass runs, the line of the forward call whose gradient is being computed.
ORIGIN: ContextVar[Position | None] = ContextVar("pijit origin", default=None)
IN_BACKWARD = ContextVar("pijit in backward", default=False)


Entry = Callable[..., tuple[object, ...] | None]  # runs a graph, or refuses its inputs


class Observer(Protocol):
    """An observer is called before and after each node of a run on the NumPy back end."""

    def before(self, node: Node, inputs: tuple[object, ...]) -> None: ...

    def after(self, node: Node, outputs: tuple[object, ...]) -> None: ...


class Runnable(Protocol):
    run: Entry

    def choose_and_run(self, *inputs: object) -> tuple[object, ...] | None: ...


_with_shortcuts: weakref.WeakSet[Runnable] = weakref.WeakSet()
_lock = ForkSafeLock()


def offer_shortcut(program: Runnable, code: Entry) -> None:
    with _lock:
        if not TOOLS:
            program.run = code
            _with_shortcuts.add(program)


@contextlib.contextmanager
def in_use(tool: object) -> Iterator[None]:
    with _lock:
        TOOLS.append(tool)
        for program in _with_shortcuts:
            program.run = program.choose_and_run
        _with_shortcuts.clear()
    try:
        yield
    finally:
        TOOLS.remove(tool)


def callers_position() -> Position:
    """Return the position of the innermost frame that is not pijit's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "pijit.").startswith("pijit."):
        frame = frame.f_back
    return Position(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def present_position() -> Position | None:
    """Return the position to report for a node that has none, such as an eager operation's."""
    return ORIGIN.get() if IN_BACKWARD.get() else callers_position()
