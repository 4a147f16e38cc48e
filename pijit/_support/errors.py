"""The errors that users see, and the signals that end a capture."""

from typing import Any


class PijitError(Exception):
    """`PijitError` is the base of pijit's own errors. The user's errors keep their types."""


class GraphBreakError(PijitError):
    """A function jitted with `fullgraph=True` could not be captured whole."""


class GradientError(PijitError):
    """The gradient that was asked for does not exist, or cannot be followed."""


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

    def __init__(self, reason: str, has_frames: bool = False) -> None:
        super().__init__(reason)
        self.has_frames = has_frames  # from which CPython goes on; without them it redoes the call
        self.shown = 0  # how many prints and the like must then be skipped
        self.draws: dict[Any, Any] = {}  # what must be drawn again, as `generators.Stretches`
        self.received: list[object] = []  # the results of collectives, which must not run again

    def detached(self) -> "SideExit":
        """Return this exception without its traceback and causes, which would form a cycle."""
        self.__cause__ = self.__context__ = None
        return self.with_traceback(None)
