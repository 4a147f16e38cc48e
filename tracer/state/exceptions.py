"""These stand for exceptions in a trace, and find the handlers that may catch one.

The tracer knows an exception only by its class. Code that asks for more is left to CPython, which
raises the genuine one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pijit.tracer.bytecode.instructions import NULL, Block
from pijit.tracer.state.errstates import ErrstateExit
from pijit.tracer.state.values import Either, Symbolic, Thing


@dataclass(eq=False)
class Raised(Symbolic):
    """This stands for any exception of one class. A trace has one for each class."""

    stands_for: type[BaseException]


class Handling(NamedTuple):
    """This lies on the stack while a handler runs, where CPython keeps the exception before."""

    handler: Thing  # its first block
    exception: Thing


class _Frame(Protocol):
    block: Block
    stack: list[Thing]


def classes_of(exception: Thing) -> list[type[BaseException]]:
    """Return the classes that an exception may have, or none if the thing is anything else."""
    options = exception.alternatives if isinstance(exception, Either) else [exception]
    classes = [each.stands_for for each in options if isinstance(each, Raised)]
    return classes if len(classes) == len(options) else []


def being_handled(frames: Iterable[_Frame]) -> Handling | None:
    """Return the innermost handler that is running in these frames, if any is."""
    running = [each for frame in frames for each in frame.stack if isinstance(each, Handling)]
    return running[-1] if running else None


def handlers_of(frame: _Frame) -> Iterator[Block]:
    """Yield the handlers that an exception would pass through in this frame, innermost first.

    Those of `np.errstate` are left out, since a graph enters none.
    """
    handler = frame.block.handler
    while handler:
        if not handler.ends_with or not _holds_an_errstate(frame.stack[: handler.depth]):
            yield handler
        elif handler.next_handler:
            handler = handler.next_handler  # which only cleans up after it
        handler = handler.next_handler


def _holds_an_errstate(stack: list[Thing]) -> bool:
    return isinstance(next(each for each in reversed(stack) if each is not NULL), ErrstateExit)


def is_in_try(frames: Iterable[_Frame]) -> bool:
    return any(next(handlers_of(frame), None) for frame in frames if frame.block.handler)
