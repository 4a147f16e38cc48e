"""An error for a lost gradient reaches the user once, even if code catches or prints it."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pijit._support.errors import GradientError
from pijit._support.source_lines import Line, running_line, users_frame
from pijit.autograd.modes import setting
from pijit.autograd.nodes import Slot, leaves_behind
from pijit.ir.graph import Position

# These print an error that compiled code, a callback or a thread has no way to pass on.
_PRINTERS = ((sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook"))


class _Refused:
    """This holds a call's first refusal, and keeps it from being printed before it is raised."""

    def __init__(self) -> None:
        self.first: tuple[str, Line | None] | None = None
        self._hooks: list[tuple[Any, str, Any, Any]] = []
        self._is_over = False

    def note(self, message: str, line: Line | None) -> None:
        if self.first or self._is_over:
            return
        self.first = message, line
        for owner, name in _PRINTERS:
            quiet = self._quiet(usual := getattr(owner, name))
            self._hooks.append((owner, name, usual, quiet))
            setattr(owner, name, quiet)

    def _quiet(self, usual: Callable[..., object]) -> Callable[..., None]:
        def hook(*given: Any) -> None:
            error = given[1] if len(given) > 1 else given[0].exc_value
            causes = error, getattr(error, "__cause__", None)
            if self._is_over or not any(isinstance(each, GradientError) for each in causes):
                usual(*given)

        return hook

    def close(self) -> None:
        self._is_over = True
        while self._hooks:
            owner, name, usual, quiet = self._hooks.pop()
            if getattr(owner, name) is quiet:
                setattr(owner, name, usual)


_REFUSED: ContextVar[_Refused | None] = ContextVar("pijit refused", default=None)
_BY_SOURCE: dict[Slot, _Refused] = {}  # for other threads, which do not see the context


def users_position() -> Position | None:
    frame, _ = users_frame()
    return frame and Position(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def refusal(message: str, about: Slot | None = None) -> GradientError:
    """Return a `GradientError`, and note it so that it is raised again if the code catches it."""
    return _noted(message, running_line(), about)


def _noted(message: str, line: Line | None, about: Slot | None = None) -> GradientError:
    if (refused := _REFUSED.get()) is not None:
        refused.note(message, line)
    elif about and _BY_SOURCE:
        for owner in filter(None, map(_BY_SOURCE.get, leaves_behind(about))):
            owner.note(message, line)
    return GradientError(message, line=line)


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
    refused = _Refused()
    _BY_SOURCE.update(dict.fromkeys(sources, refused))
    try:
        try:
            with setting(_REFUSED, refused):
                yield
        finally:
            refused.close()
            for source in [each for each, owner in list(_BY_SOURCE.items()) if owner is refused]:
                _BY_SOURCE.pop(source, None)
    except Exception as error:
        if refused.first and not isinstance(error, GradientError):
            raise _noted(*refused.first).with_traceback(error.__traceback__) from None
        if refused.first:
            _noted(*refused.first)  # an enclosing call must not swallow it either
        raise
    if refused.first:
        raise _noted(*refused.first)
