"""What the attempts at one trace have learnt, and the next one must do differently."""

import enum
import itertools
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType

from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.state.breaks import FOLLOWS, Aliased, Break, Failure, Site, Suspended
from pijit.tracer.state.guards import Guards
from pijit.tracer.state.memory import Writes
from pijit.tracer.state.overlaps import Span
from pijit.tracer.state.pool_names import ColumnName, Option, PoolName

_CURED_BY_UNROLLING = ("run-time-value", "merge", "list", "iterator", "call-form")


class OutOfTime(BaseException):
    """A trace has used up its budget. This is no `Exception`, which would count as a fault."""

    guards: Guards  # of what it had read

    def __init__(self, site: Site = (), seconds: float = 0.0) -> None:
        self.site, self.seconds = (
            site,
            seconds,
        )  # where it had got to, and how long that took


class Cure(enum.Enum):
    """A cure is a costlier way to trace, which is taken only if it spares a break."""

    KEEP_ALIASES = enum.auto()  # an array that may be an outer one gets a branch at each use
    CARRY_ARRAYS = enum.auto()  # no rebound name keeps its buffer; see `control/recycling.py`
    PUSH_ITEMS = enum.auto()  # a loop over a generator is traced within it, at each `yield`
    STEP_GENERATORS = enum.auto()  # each has a state that loops carry; see `control/stepping.py`
    LEAVE_AT_ERRORS = enum.auto()  # no exception is an edge; see `control/raising.py`
    SHARE_ARRAYS = enum.auto()  # a list refers to its arrays, in place of holding copies
    HASH_DICTS = enum.auto()  # no dict in the heap is a record with fixed keys
    KEEP_LISTS = enum.auto()  # a list enters the heap only if it must, however long it is
    UNROLL_ALL = enum.auto()  # the result of a loop or a recursion may be needed as a constant


_FOR_LISTS = (Cure.SHARE_ARRAYS, Cure.HASH_DICTS)
_CURES: dict[type[Exception], list[Cure]] = {
    Aliased: [Cure.KEEP_ALIASES],
    Suspended: [Cure.PUSH_ITEMS, Cure.STEP_GENERATORS],
}


@dataclass
class Pooling:
    """This is what the attempts at one trace have learnt about its heap."""

    options: dict[ColumnName, list[Option]] = field(default_factory=dict)  # of outside objects
    shapes: dict[PoolName, tuple[int | None, ...]] = field(default_factory=dict)
    # The outside objects that enter the heap as soon as they are read, by label or by class:
    required: set[str | type] = field(default_factory=set)
    preferred: set[str] = field(default_factory=set)  # unless lists are kept item by item
    sampled: set[str] = field(default_factory=set)  # long lists of which few items are needed
    escaping: set[type] = field(default_factory=set)  # they enter it before a region changes them
    is_solitude_asked: bool = False  # a choice has depended on whether other threads run
    walked: set[int] = field(
        default_factory=set
    )  # the places where what is iterated over must move
    numbers: dict[Hashable, int] = field(default_factory=dict)  # of places and of constant keys
    refusal: str | None = None  # why no outside object may enter it


@dataclass
class Strategy:
    library: str | None  # that of the jitted function
    has_tensors: bool = False  # no gradient could follow values that leave in mid-graph
    has_hosts: bool = True
    expects_errors: bool = False  # a graph has failed a check, so checks lead to their handlers
    # The handlers that CPython must run, each with a class that it lets pass, or None for all.
    uncaught: set[tuple[object, type | None]] = field(default_factory=set)
    pooling: Pooling = field(default_factory=Pooling)
    writes: Writes = Writes.IN_PLACE
    spans: list[Span] = field(default_factory=list)
    cures: set[Cure] = field(default_factory=set)
    hopeful: set[Cure] = field(default_factory=set)  # those that would undo a choice of the trace
    unrolled: dict[Block, Failure] = field(default_factory=dict)  # and why each is no loop
    # The loops, and the places where lists are iterated over, that are too heavy to unroll:
    rolled: set[Block | int] = field(default_factory=set)
    reused_generators: set[CodeType] = field(default_factory=set)  # after a loop over them
    recursive: set[CodeType] = field(default_factory=set)  # the functions that are not inlined
    peeled: set[CodeType] = field(default_factory=set)  # those whose first level is
    inlined: dict[CodeType, str] = field(default_factory=dict)  # those of which all is, and why
    sets_switches_at_once: bool = False  # by a break, since a loop may then wait for another thread
    breaks: dict[Site, Break] = field(default_factory=dict)  # where it hands over to CPython
    broken_loops: dict[Block, Break] = field(default_factory=dict)  # CPython does their jumps back
    steps: Iterator[int] = field(default_factory=itertools.count)
    started: float = field(default_factory=time.thread_time)

    def must_unroll(self, header: Block) -> bool:
        return Cure.UNROLL_ALL in self.cures or header in self.unrolled

    def has_own_cure(self, failure: Failure) -> bool:
        return not self.cures.issuperset(self._own_cures(failure))

    def may_unroll_for(self, failure: Failure) -> bool:
        """Return whether unrolling a loop is the next thing to try against this failure."""
        is_open = failure.why not in self.breaks.values() and not self.has_own_cure(failure)
        return is_open and failure.why.kind in _CURED_BY_UNROLLING

    def _own_cures(self, failure: Failure) -> list[Cure]:
        own = [*_CURES.get(failure.error, [])]
        is_about_lists = failure.why.kind == "list" or failure.error is Aliased
        apt = (x for x in Cure if x is Cure.CARRY_ARRAYS or (is_about_lists and x in _FOR_LISTS))
        own += [cure for cure in apt if cure in self.hopeful]
        return own + [Cure.LEAVE_AT_ERRORS] * failure.has_edges

    def add_a_cure(self, failure: Failure, has_looped: bool) -> bool:
        """Take up the mildest untried cure that may help, and return whether there is one."""
        hopeful = self._own_cures(failure)
        if failure.why.kind not in ("opaque-call", FOLLOWS):
            hopeful += self.hopeful & {Cure.KEEP_LISTS}
        if has_looped and self.may_unroll_for(failure):
            hopeful.append(Cure.UNROLL_ALL)
        untried = [cure for cure in hopeful if cure not in self.cures]
        if untried and untried[0] in (*_FOR_LISTS, Cure.KEEP_LISTS):
            self.unrolled = {}
            self.pooling.options.clear()
        self.cures.update(untried[:1])
        return bool(untried)

    def add_a_break(self, failure: Failure) -> bool:
        """Plan a break that gets round the failure, and return whether there is a place for one.

        The graph is left in place if the loops around can go on without it, or else before them.
        """
        if failure.raises or failure.why.kind == "too-large":
            return False
        self.cures, self.unrolled, self.hopeful = set(), {}, set()
        self.pooling.required, self.pooling.preferred, self.pooling.walked = set(), set(), set()
        is_known = failure.why in self.breaks.values()
        can_leave = not failure.is_in_region or (failure.open_loops and not self.has_tensors)
        loops = [header for header in failure.open_loops if header not in self.broken_loops]
        candidates = [failure.site[:depth] for depth in range(len(failure.site), 0, -1)]
        candidates = [site for site in candidates if can_leave and site not in self.breaks]
        if loops and (is_known or not candidates):
            self.broken_loops[loops[-1]] = failure.why
            return True
        site = next(iter(candidates), failure.last_site)
        if not site or site in self.breaks:
            return False
        self.breaks[site] = failure.why
        return True
