"""These records say where and why a trace hands over to CPython; the exceptions end it there."""

from types import CodeType
from typing import NamedTuple

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Position
from pijit.tracer.bytecode.instructions import Block

# The unit that each frame is at, outermost first. All but the last are calls.
Site = tuple[tuple[CodeType, int], ...]
FOLLOWS = "consequence"  # the kind of a break that only follows from one already reported


class Break(NamedTuple):
    kind: str
    reason: str
    position: Position | None
    columns: tuple[int, int] | None = None
    loop: int | None = None  # the line of the innermost loop around it
    library: str | None = None  # the package that the step calls, or whose object it is given
    about: str | None = None  # the class of a library's object that the frame began with


class Failure(NamedTuple):
    """A failure says why some code could not be traced, and where a break would get round it."""

    why: Break
    error: type[Exception]
    raises: bool  # the error reaches the caller, so this is no break
    chain: Site  # the frames that CPython could go on with
    site: Site  # as many of them as are at points
    last_site: Site  # the latest such site outside all regions
    open_loops: list[Block]
    is_in_region: bool
    concerns_generator: bool  # it is about an iterator, or lies in a loop over a generator
    has_edges: bool  # from exceptions to their handlers, which may be its cause


class Aliased(Unsupported):
    """An array is used in a way that is wrong if a branch or a loop gave it a second name."""

    def __init__(self, reason: str) -> None:
        super().__init__("merge", reason)


class Suspended(Unsupported):
    """A generator would have to pause within a region."""

    def __init__(self, reason: str) -> None:
        super().__init__("iterator", reason)


class IdentityLost(Unsupported):
    """`is` compares numbers or tuples, of which a break may hand CPython only copies."""

    def __init__(self) -> None:
        super().__init__("run-time-value", "the identity of two objects is compared")


class Broken(Unsupported):
    """The trace has reached a break that an earlier attempt planned, but cannot leave there."""

    def __init__(self, why: Break, is_here: bool = True) -> None:
        super().__init__(why.kind, why.reason)
        self.why, self.is_here = why, is_here


class PathEnds(WouldRaise):
    """This path through a region always leaves the graph, so tracing it stops here."""


class TryAgain(Exception):
    """The trace must start again, because the strategy or the history of sizes has changed."""


class TraceEnds(Exception):
    """The trace has reached a break outside all regions."""
