"""The errors that users see, and the signals that end a capture."""

import re
from typing import Any

from pijit._support.source_lines import Line, line_named, running_line

_MENTION = re.compile(r" at ((?:(?! at )[^:])+):(\d+)")


class PijitError(Exception):
    """`PijitError` is the base of pijit's own errors. The user's errors keep their types."""


class GraphBreakError(PijitError):
    """A function jitted with `fullgraph=True` could not be captured whole."""


class GradientError(PijitError):
    """The gradient that was asked for does not exist, or cannot be followed.

    Its message is given as "problem; remedy". It is shown with a line of the user's: the one that
    the problem mentions, or else the `line` at fault, or else the one that is running.
    """

    def __init__(self, *args: object, line: Line | None = None) -> None:
        super().__init__(*args)
        self.line, self._running = line, None if line else running_line()
        self.__suppress_context__ = True  # the error that pijit met on the way is no news

    def __str__(self) -> str:
        problem, _, remedy = super().__str__().partition("; ")
        line = self.line or self._running
        if mention := _MENTION.search(problem):
            if str(line) != f"{mention[1]}:{mention[2]}":
                line = line_named(mention[1], int(mention[2]))
        elif line:
            callee = line.callee() or (line.entered or "").rpartition(".")[2]
            is_named = not callee or f"{callee.rpartition('.')[2]}()" in problem.split()
            problem += f" (at {line})" if is_named else f" (in {callee}() at {line})"
        quote = line.quoted() if line else []
        return "\n".join([problem, *quote, *[f"  fix: {remedy}"] * bool(remedy)])


class CompileError(PijitError):
    """Native code could not be built or loaded."""


for _public in (PijitError, GraphBreakError, GradientError, CompileError):
    _public.__module__ = "pijit"  # as tracebacks and pickles name them


class Unsupported(Exception):
    """The user's code is valid, but cannot be put in a graph. Raising this makes a graph break."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class WouldRaise(Exception):
    """The traced code is certain to raise, so CPython runs it and the user gets the real error."""

    def __init__(self, reason: str, raised: object = None) -> None:
        super().__init__(reason)
        self.raised = (
            raised  # the error's class if that is certain, so that a handler can be traced
        )


class SideExit(Exception):
    """A running graph met a case that it leaves to CPython, such as a bad index."""

    def __init__(self, reason: str, has_frames: bool = False, position: Any = None) -> None:
        super().__init__(reason)
        self.has_frames = has_frames  # from which CPython goes on; without them it redoes the call
        self.position = position  # of the check in the user's code, if that is known
        self.shown = 0  # how many prints and the like must then be skipped
        self.draws: dict[Any, Any] = {}  # what must be drawn again, as `generators.Stretches`
        self.received: list[object] = []  # the results of collectives, which must not run again

    def detached(self) -> "SideExit":
        """Return this exception without its traceback and causes, which would form a cycle."""
        self.__cause__ = self.__context__ = None
        return self.with_traceback(None)
