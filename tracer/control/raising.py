"""An exception that the user's code catches is an edge from where it is raised to its handler.

A check may come in the middle of an instruction, or of a model. So a `Catcher` opens a branch on
the spot, and tracing simply goes on in the side where the check holds. The branch is closed once
that side has got as far as the handler, and its other side is the jump there. An exception that
leaves a function is one of the function's results, and is raised again in the caller.

Whatever cannot be an edge stays a side exit, which is always right.
"""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

from pijit._support.errors import WouldRaise
from pijit._support.libraries import library_of
from pijit.ir.graph import Graph, Value
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import reshaped
from pijit.ops.primitives.runtime import ensure
from pijit.tracer.control import regions
from pijit.tracer.control.locations import add_flags
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.exceptions import being_handled, classes_of
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import Either, Function, Thing
from pijit.tracer.trace import Mark

T = TypeVar("T")
Class = type[BaseException]

DEEPEST_EDGE = regions.DEEPEST_REGION - 12  # which leaves room for the user's own branches
_REASON = "an exception is raised"
_RESULT, _EXCEPTION = "result", "exception"


class _AnyError(LookupError):
    """This stands for a class that is not known yet, and that no handler has let pass."""


class _Branch(NamedTuple):
    """This is a branch whose first side is still being traced."""

    holds: Value
    region: Graph
    mark: Mark
    closing: ExitStack
    assigned: dict[Hashable, Thing]
    failed: State


class Catcher:
    """A catcher makes edges of the exceptions that one piece of code raises.

    `takes` says whether a class is worth an edge, and `failed` gives the state at its other end.
    """

    def __init__(
        self, tracer: Tracer, takes: Callable[[Class], bool], failed: Callable[[Thing], State]
    ) -> None:
        self._tracer, self.takes, self._failed = tracer, takes, failed
        self._graph, self._level = tracer.builder.graph, (len(tracer.frames), tracer.open_sweeps)
        self._branches: list[_Branch] = []
        self._closings = ExitStack()

    @staticmethod
    def current(tracer: Tracer) -> "Catcher | None":
        """Return the catcher of the code being traced, unless a region or a gradient is between."""
        catcher = tracer.builder.catcher
        return catcher if isinstance(catcher, Catcher) and catcher._is_current() else None

    def _is_current(self) -> bool:
        tracer = self._tracer
        is_level = self._level == (len(tracer.frames), tracer.open_sweeps)
        return is_level and tracer.builder.graph is self._graph

    def catches(self, kind: Class) -> bool:
        """Return whether an error that the present instruction raises can become an edge."""
        if not self._is_current() or Cure.LEAVE_AT_ERRORS in self._tracer.strategy.cures:
            return False
        return self.takes(kind) and _means(self._tracer.frames[-1].function, kind)

    def wants_check(self, kind: Class) -> bool:
        tracer = self._tracer
        has_room = len(tracer.builder.open_graphs) < DEEPEST_EDGE
        return tracer.strategy.expects_errors and has_room and self.catches(kind)

    def take_check(self, holds: Value, kind: Class) -> None:
        self.raise_unless(reshaped(holds, ()), self._tracer.exception_of(kind))

    def raise_unless(self, holds: Value, exception: Thing) -> None:
        """Open a branch in which `holds` is true. Its other side raises the exception."""
        tracer, failed = self._tracer, self._failed(exception)
        self._graph, tracer.has_edges = Graph("then"), True
        closing = self._closings.enter_context(ExitStack())
        closing.enter_context(regions.inside(tracer, self._graph))
        assigned = closing.enter_context(tracer.transaction.assignments())
        self._branches.append(_Branch(holds, self._graph, tracer.mark(), closing, assigned, failed))

    def run(
        self, trace: Callable[[], T], go_on: Callable[[T | State], State], is_whole_frame: bool
    ) -> T | State:
        """Return what `trace` gives, or the state after an exception that it is certain to raise.

        If it has opened branches, `go_on` traces the rest of the innermost, and they are closed.
        """
        builder = self._tracer.builder
        outer, builder.catcher = builder.catcher, self
        state: State | None
        with self._closings:
            try:
                outcome = self._outcome(trace)
                if not self._branches:
                    return outcome
                builder.catcher = None
                state = go_on(outcome)
            except WouldRaise as error:
                if not self._branches:
                    raise
                state = None
                regions.end_path(self._tracer, error, self._branches[-1].mark)
            finally:
                builder.catcher = outer
            for holds, region, mark, closing, assigned, failed in reversed(self._branches):
                closing.close()
                builder.position = mark.position
                sides = {region: state and state | assigned, Graph("else"): failed}
                state = regions.join(self._tracer, holds, sides, add_flags, is_whole_frame)
        assert state is not None
        return state

    def _outcome(self, trace: Callable[[], T]) -> T | State:
        try:
            return trace()
        except WouldRaise as error:
            exception: Any = error.raised
            if isinstance(exception, type) and self.catches(exception):
                exception = self._tracer.exception_of(exception)
            if not (self._is_current() and any(map(self.takes, classes_of(exception)))):
                raise
        self._tracer.has_edges = True
        return self._failed(exception)


def _means(function: Function, kind: Class) -> bool:
    """Return whether an error is the real one. A polyfill's mostly just leave a case to CPython."""
    if library_of(function.code.co_filename) != "pijit" or issubclass(kind, StopIteration):
        return True
    is_container = str(function.globals.get("__name__")).startswith("pijit.tracer.restated")
    return is_container and issubclass(kind, LookupError)


def raise_unless(tracer: Tracer, holds: Value, exception: Thing) -> None:
    """Raise an exception that has come out of a call or a branch, unless `holds` is true."""
    if catcher := Catcher.current(tracer):
        catcher.raise_unless(holds, exception)
    else:
        ensure(holds, _REASON)


def may_be_caught(tracer: Tracer) -> bool:
    """Return whether code that can only raise must be traced, to see what becomes of its error."""
    if being_handled(tracer.frames):
        return True
    catcher = Catcher.current(tracer)
    is_caught = catcher is not None and catcher.wants_check(_AnyError)
    tracer.has_edges |= is_caught
    return is_caught


def throw(exception: Thing) -> WouldRaise:
    """Return the signal by which the tracer raises an exception that it knows by its class."""
    return WouldRaise(_REASON, exception)


def for_each_alternative(tracer: Tracer, either: Thing, use: Callable[[Any], Thing]) -> Thing:
    """Return what `use` gives for whichever alternative it is, and pass on what `use` raises."""
    if (outer := Catcher.current(tracer)) is None:
        return regions.for_each_alternative(tracer, either, lambda x: {_RESULT: use(x)})[_RESULT]

    def side(alternative: Thing) -> State:
        catcher = Catcher(tracer, outer.takes, lambda exception: {_EXCEPTION: exception})
        return catcher.run(lambda: {_RESULT: use(alternative), _EXCEPTION: None}, dict, False)

    state = regions.for_each_alternative(tracer, either, side)
    if _RESULT not in state:
        raise throw(state[_EXCEPTION])
    if isinstance(raised := state[_EXCEPTION], Either):
        holds = el.equal(raised.tag, [each is None for each in raised.alternatives].index(True))
        outer.raise_unless(holds, regions.narrowed(raised, lambda each: each is not None))
    return state[_RESULT]
