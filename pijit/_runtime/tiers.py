"""The policy by which a function is never much slower, or later, than in CPython.

A `Budget` limits the time for which tracing holds up the caller. A `Referee` times a function's
calls with its graphs and without, and leaves it to CPython if that is quicker.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from pijit.executor.run.program import NotCompiled
from pijit.ir.analysis import all_nodes, repeats
from pijit.tracer.driver.capture import Capture
from pijit.tracer.driver.costs import Costs, costs_of
from pijit.tracer.state.breaks import Break
from pijit.tracer.state.strategy import OutOfTime

T = TypeVar("T")

CREDIT, SHARE = 0.18, 0.2  # tracing may take these seconds, and this share of the time run
FINE = 3  # a trace that gives no graph is charged this many times more
SHORTEST_TRACE = 0.02  # seconds; with less left, none is begun
REGROWTH = 3  # a trace that was cut short is tried again once it can have this many times as long
LONG_RUN = 0.5  # seconds; a run that takes longer should wait for its native code
SLOW_ON_NUMPY, NOTICEABLE = 1.3, 0.0005  # times CPython's time, and seconds beyond that
SURE_GAIN = 3  # times; an estimated gain of this much needs no trial
ENOUGH_TIME, FEWEST_CALLS = 0.005, 2  # for a verdict; the first is in seconds
TOLERANCE = 1.02  # times CPython's time
MOST_LOSS = 0.01  # the share of the time that repeated trials may cost
LONGER_CALL, LONG_CALL = 4, 0.0005  # times and seconds; such a call may be of another kind


class NotTraced(NotCompiled):
    """A trace has been put off until the budget holds the `wanted` seconds."""

    def __init__(self, wanted: float) -> None:
        super().__init__("tracing must wait for its budget")
        self.wanted = wanted


class Budget:
    """It holds the seconds for which traces may still hold up their caller."""

    def __init__(self, extra: float = 0.0) -> None:
        self._balance = CREDIT + extra
        self._running_since: float | None = None

    @property
    def left(self) -> float:
        since = self._running_since
        return self._balance + (0 if since is None else SHARE * (time.perf_counter() - since))

    def start(self) -> None:
        """Let the budget grow from now on, as the code runs."""
        self._running_since = time.perf_counter()

    def stop(self) -> None:
        self._balance, self._running_since = self.left, None

    def fine(self, seconds: float) -> None:
        self._balance -= FINE * seconds

    def spend(self, trace: Callable[[Iterator[int]], T]) -> T:
        """Run a trace, with a count of its steps that raises `OutOfTime` when nothing is left."""
        began, before = time.thread_time(), self.left
        try:
            return trace(_steps_until(began + max(before, SHORTEST_TRACE)))
        finally:
            earned = self.left - before  # which tracing must not
            self._balance -= earned + time.thread_time() - began


def _steps_until(deadline: float) -> Iterator[int]:
    for step in itertools.count():
        if step % 32 == 0 and time.thread_time() > deadline:
            raise OutOfTime
        yield step


def starts_in_cpython(costs: Costs) -> bool:
    """Return whether a graph should leave its calls to CPython until it has native code.

    A run that may be long starts on the NumPy back end, from which it can always move on.
    """
    return is_slow_on_numpy(costs) and not costs.is_guessed and costs.plain < LONG_RUN


def is_slow_on_numpy(costs: Costs) -> bool:
    return costs.numpy > SLOW_ON_NUMPY * costs.plain + NOTICEABLE


def unless_hopeless(captured: Capture) -> Capture:
    """Return the capture, but void if calls to Python would make its loops slower than CPython."""
    loops = filter(repeats, all_nodes(captured.graph.nodes))
    inner = (node for loop in loops for node in all_nodes(loop.regions[0].nodes))
    call = next(
        (node for node in inner if node.primitive.is_call and "gives" in node.attributes), None
    )
    if (
        call is None
        or (costs := costs_of(captured.graph.nodes, captured.hint)).native < costs.plain
    ):
        return captured
    why = Break("host-call", f"{call.attributes['name']}() would slow a native loop", call.position)
    return replace(captured, is_void=True, breaks=[why], sites=[])


class _Times(list[float]):
    """It lists the seconds that some calls took."""

    total = 0.0

    def add(self, seconds: float) -> None:
        self.append(seconds)
        self.total += seconds

    @property
    def typical(self) -> float:
        """It is the mean without the longest, which may have been interrupted."""
        usual = sorted(self)[: max(len(self) * 3 // 4, 1)]
        return sum(usual) / len(usual)


class Referee:
    """A referee is asked before each call whether that runs plain, and is then told its time.

    A trial is a few plain calls, just after a few with graphs. There is one only if the estimates
    leave doubt, since a plain call may take a hundred times as long.
    """

    def __init__(self, estimate: Callable[[], Costs]) -> None:
        self._estimate, self._patience = estimate, 1.0
        self.reopen()

    def reopen(self) -> None:
        """Forget the verdict and the times, as the graphs or the calls have changed."""
        self.is_watching, self.runs_plain = True, False
        self.verdict: tuple[float, float] | None = None  # the times that sent it to CPython
        self._with_graphs, self._plain = _Times(), _Times()
        self._until_next_trial, self._longest = math.inf, 0.0

    def note_call(self, seconds: float) -> None:
        times = self._with_graphs
        times.add(seconds)
        if len(times) >= FEWEST_CALLS and times.total >= ENOUGH_TIME:
            costs = self._estimate()
            self.is_watching = self.runs_plain = costs.plain <= SURE_GAIN * costs.native

    def note_plain_call(self, seconds: float) -> bool:
        """Return whether this call has just decided a trial for CPython."""
        if self.verdict:
            self._until_next_trial -= seconds
            if self._until_next_trial < 0 or seconds > self._longest:
                self._patience *= 2
                self.reopen()
            return False
        plain, others = self._plain, self._with_graphs
        plain.add(seconds)
        if plain.total < min(others.total, ENOUGH_TIME) and len(plain) < len(others):
            return False
        if others.typical <= TOLERANCE * plain.typical:
            self.is_watching = self.runs_plain = False
            return False
        self.verdict = others.typical, plain.typical
        self._longest = self._patience * max(LONGER_CALL * max(plain), LONG_CALL)
        self._until_next_trial = self._patience * others.total / MOST_LOSS
        return True
