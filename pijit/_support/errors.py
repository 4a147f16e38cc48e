"""The errors that users see, and the signals that end a capture."""


class PijitError(Exception):
    """Base of pijit's own errors. Errors of the user's code keep their types."""

    __module__ = "pijit"


class GraphBreakError(PijitError):
    """A function jitted with `fullgraph=True` could not be captured whole."""

    __module__ = "pijit"


class GradientError(PijitError):
    """The gradient that was asked for does not exist, or cannot be followed."""

    __module__ = "pijit"


class CompileError(PijitError):
    """Native code could not be built or loaded."""

    __module__ = "pijit"


class Unsupported(Exception):
    """The code is valid but has no graph form: a graph break."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class WouldRaise(Exception):
    """The code is certain to raise. CPython redoes it, so the user gets the genuine error."""


class SideExit(Exception):
    """A running graph met a case that it leaves to CPython, such as a bad index."""

    def __init__(self, reason: str, has_frames: bool = False) -> None:
        super().__init__(reason)
        self.has_frames = has_frames  # to go on from; else the call is redone
        self.shown = 0  # how many prints and the like must then be skipped
        self.draws: list[object] = []  # of each random draw: its generator, method and result
        self.received: list[object] = []  # from collectives, which must not be made again
