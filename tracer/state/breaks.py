"""Where a trace hands over to CPython and why, and the exceptions that end a path there."""

from types import CodeType
from typing import NamedTuple

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Position

# The unit that each frame is at, outermost first. All but the last are calls.
Site = tuple[tuple[CodeType, int], ...]
FOLLOWS = "consequence"  # the kind of a break that only follows from one already reported


class Break(NamedTuple):
    kind: str
    reason: str
    position: Position | None
    columns: tuple[int, int] | None = None
    loop: int | None = None  # the line of the innermost loop around it


class Broken(Unsupported):
    """A break that an earlier attempt has found."""

    def __init__(self, why: Break, is_here: bool = True) -> None:
        super().__init__(why.kind, why.reason)
        self.why, self.is_here = why, is_here


class PathEnds(WouldRaise):
    """The graph is always left here, for a break."""


class TraceEnds(Exception):
    """It has reached a break outside all regions."""
