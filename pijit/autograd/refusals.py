"""An error for a lost gradient names the user's line, and reaches them even if code catches it."""

import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from pijit._support.errors import GradientError
from pijit._support.libraries import library_of
from pijit.autograd.modes import setting
from pijit.autograd.nodes import Slot, leaves_behind
from pijit.ir.graph import Position

_REFUSED: ContextVar[list[str] | None] = ContextVar("pijit refused", default=None)
_BY_SOURCE: dict[Slot, list[str]] = {}  # for other threads, which do not see the context
_PLACE = re.compile(r" at [^;]*:\d")


def users_call() -> tuple[Position | None, str | None]:
    """Return the user's innermost running line, and the library's function that it has entered."""
    callee = None
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if (library := library_of(code.co_filename)) is None:
            return Position(code.co_filename, line, code.co_name), callee
        callee = callee if library == "pijit" else code.co_name
    return None, None


def located(message: str) -> str:
    """Return a message with the user's line before its advice, unless it already names a line."""
    position, callee = users_call()
    if position is None or _PLACE.search(message):
        return message
    problem, separator, advice = message.partition("; ")
    within = f"in {callee}() " if callee and f"{callee}()" not in problem.split() else ""
    return f"{problem} ({within}at {position}){separator}{advice}"


def refusal(message: str, about: Slot | None = None) -> GradientError:
    """Return a `GradientError`, and note it so that it is raised again if the code catches it."""
    message = located(message)
    for source in leaves_behind(about) if about and _BY_SOURCE and _REFUSED.get() is None else ():
        _BY_SOURCE.get(source, []).append(message)
    if (refused := _REFUSED.get()) is not None:
        refused.append(message)
    return GradientError(message)


def expect_from_threads(slot: Slot) -> None:
    """Make the running call fail too if another thread loses the gradient of this slot's value."""
    if (refused := _REFUSED.get()) is not None:
        for source in leaves_behind(slot):
            _BY_SOURCE.setdefault(source, refused)


@contextmanager
def surfacing_refusals(sources: Sequence[Slot] = ()) -> Iterator[None]:
    """Raise the first error for a lost gradient in the block, even if the code caught it.

    NumPy turns some into a ValueError, and a handler would take a path that plain arrays do not.
    """
    refused: list[str] = []
    _BY_SOURCE.update(dict.fromkeys(sources, refused))
    try:
        with setting(_REFUSED, refused):
            yield
    except Exception as error:
        if refused and not isinstance(error, GradientError):
            raise refusal(refused[0]) from error
        if refused:
            refusal(refused[0])  # an enclosing call must not swallow it either
        raise
    finally:
        for source in [each for each, owner in list(_BY_SOURCE.items()) if owner is refused]:
            _BY_SOURCE.pop(source, None)
    if refused:
        raise refusal(refused[0])
