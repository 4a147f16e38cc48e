"""This policy keeps a jitted function from being much slower, or later, than in CPython.

Tracing holds up the caller, so it has a budget. A `Referee` times a function's calls with its
graphs and without, and leaves it to CPython if that is quicker.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pijit._runtime.budget import Budget
from pijit.executor.run.program import NotCompiled
from pijit.ir.analysis import all_nodes, repeats
from pijit.tracer.driver.capture import Capture
from pijit.tracer.driver.costs import Costs
from pijit.tracer.state.breaks import Break
from pijit.tracer.state.guards import Entry
from pijit.tracer.state.strategy import OutOfTime

CREDIT, SHARE = 0.18, 0.2  # tracing may take these seconds, and this share of the time run
FINE = 3  # a trace that gives no graph is charged this many times more
SHORTEST_TRACE = 0.02  # seconds; with less left, none is begun
REGROWTH = 3  # a trace that was cut short is tried again once it can have this many times as long
LONG_RUN = 0.5  # seconds; a run that takes longer should wait for its native code
SLOW_ON_NUMPY, NOTICEABLE = 1.3, 0.002  # times CPython's time, and seconds in all
SURE_GAIN = 3  # times; an estimated gain of this much needs no trial
DOUBTFUL_COPY = 2e-6  # seconds for each item; a quicker call may consist of copying its containers
ENOUGH_TIME = 0.005  # seconds of calls, for a verdict
SHORTEST_CALL = 20e-6  # each counts as this much more, so that a few hundred are enough
TOLERANCE = 1.02  # times CPython's time
RESTLESS_GRAPHS, RESTLESS_TIME = 6, 0.5  # and seconds; a function that goes on tracing gets a trial
RESTLESS_TOLERANCE = 2  # times CPython's time, since such calls may yet become quicker
TIMING = 4e-6  # the seconds that a call with graphs takes longer while it is timed
MOST_LOSS = 0.01  # the share of the time that repeated trials may cost
LONGER_CALL, LONG_CALL = 4, 0.0005  # times and seconds; such a call may be of another kind
UNTIL_NEXT_LOOK = 0.05  # seconds for which a stop is passed by, while its graph is being compiled
UNPROVEN_GRAPHS, VISITS_EACH = 3, 10  # under `--auto`, a point gets more only if they are used
MOST_WASTE = 0.03  # the share of the time for graphs whose work CPython redoes, under `--auto`
FIRST_PAUSE, PAUSE_GROWTH, LONGEST_PAUSE = 0.005, 1.5, 5.0  # after failures under `--auto`
COPIES_IN_A_RUN = 4  # the censuses that it costs to rehash, and to store changes back
USUAL_GAIN, MOST_TOLL = 10, 0.05  # times, of native code; and seconds that copying may lose


class NotTraced(NotCompiled):
    """A trace has been put off until its budget has grown."""


def steps(budget: Budget) -> Iterator[int]:
    """Return a count for a trace's steps, which raises `OutOfTime` when nothing is left."""
    return _steps_until(time.thread_time() + max(budget.left, SHORTEST_TRACE))


def _steps_until(deadline: float) -> Iterator[int]:
    for step in itertools.count():
        if step % 32 == 0 and time.thread_time() > deadline:
            raise OutOfTime
        yield step


def is_slow_on_numpy(costs: Costs) -> bool:
    return costs.numpy > SLOW_ON_NUMPY * costs.plain


def time_on_numpy(costs: Costs, can_be_taken_over: bool) -> float:
    """Return the seconds of runs on the NumPy back end after which CPython waits for native code.

    A long run starts there, as it then moves to native code soonest. So does one that may be long,
    if CPython's could not move in mid-call.
    """
    if not is_slow_on_numpy(costs):
        return math.inf
    if costs.plain > LONG_RUN or (costs.is_guessed and not can_be_taken_over):
        return NOTICEABLE
    return 0.0 if costs.is_guessed or costs.numpy > NOTICEABLE else NOTICEABLE


def unless_hopeless(captured: Capture) -> Capture:
    """Return the capture, but void if calls to Python would make its loops slower than CPython."""
    loops = filter(repeats, all_nodes(captured.graph.nodes))
    inner = (node for loop in loops for node in all_nodes(loop.regions[0].nodes))
    call = next(
        (node for node in inner if node.primitive.is_call and "gives" in node.attributes), None
    )
    if call is None or captured.work.native < captured.work.plain:
        return captured
    why = Break("host-call", f"{call.attributes['name']}() would slow a native loop", call.position)
    return replace(captured, is_void=True, breaks=[why], sites=[])


class _Times(list[float]):
    total = 0.0

    def add(self, seconds: float) -> None:
        self.append(seconds)
        self.total += seconds

    @property
    def typical(self) -> float:
        """Return the mean without the slowest quarter, which may have been interrupted."""
        usual = sorted(self)[: max(len(self) * 3 // 4, 1)]
        return sum(usual) / len(usual)


class Referee:
    """A referee is asked before each call whether that runs plain, and is then told its time.

    A trial is a few plain calls, just after a few with graphs. There is one only if the estimates
    leave doubt, since a plain call may take a hundred times as long.
    """

    def __init__(self, estimate: Callable[[], Costs]) -> None:
        self._estimate, self._patience = estimate, 1.0
        self._latest = math.inf  # the seconds of the latest call
        self._doubtful = 0.0  # seconds; a quicker call may gain nothing, whatever is guessed
        self._restless = _Times()  # of calls that still traced, which no new graph makes it forget
        self.handicap = -TIMING  # added to the time of each call with graphs
        self.reopen()

    def reopen(self) -> None:
        """Forget the verdict and the times, as the graphs or the calls have changed."""
        self.is_watching, self.runs_plain = True, False
        self.has_rejected = False  # the graphs, so that calls run plain
        self._until_next_trial = self._longest = 0.0
        self._with_graphs, self._plain = _Times(), _Times()
        self._done_before = 0.0  # the graphs' work when the timing began, in CPython's seconds
        self._tolerance: float = TOLERANCE
        self._has_won = False  # a trial, by a narrow margin

    def note_graph(self, captured: Capture) -> None:
        """Doubt a graph that copies containers, all the more if a break may cut its work short."""
        if captured.copied_items:
            doubtful = math.inf if captured.breaks else captured.copied_items * DOUBTFUL_COPY
            self._doubtful = max(self._doubtful, doubtful)

    def prefers_to_wait(self) -> bool:
        """Return whether a call should run plain while native code is being made."""
        costs = self._estimate()
        is_short = self._latest < LONG_RUN and costs.plain <= SURE_GAIN * costs.native
        return is_short and is_slow_on_numpy(costs)

    def note_odd_call(self, seconds: float) -> None:
        """Note a call that says nothing of the graphs' speed, as it traced or had to wait."""
        self._latest = seconds

    def note_restless_call(self, seconds: float) -> None:
        """Note an odd call of a function that has many graphs, and may never stop adding more."""
        self._latest, times = seconds, self._restless
        times.add(seconds)
        is_due = len(times) > 1 and times.total > self._patience * RESTLESS_TIME
        if is_due and self._estimate().plain * USUAL_GAIN < times.total:
            self._with_graphs, self._restless = times, _Times()
            self._tolerance, self._patience = RESTLESS_TOLERANCE, 2 * self._patience
            self.is_watching = self.runs_plain = True

    def note_call(self, seconds: float) -> None:
        times = self._with_graphs
        times.add(seconds)
        if len(times) == 1:
            self._done_before = self._estimate().plain
        elif times.total + len(times) * SHORTEST_CALL >= ENOUGH_TIME:
            costs, taken = self._estimate(), (times.typical + self.handicap) * (len(times) - 1)
            taken *= SURE_GAIN if costs.is_guessed else 1
            is_sure = costs.plain > 0 and costs.plain >= self._done_before + taken
            is_sure |= costs.is_guessed and costs.plain > SURE_GAIN * costs.native
            is_sure &= not costs.is_guessed or times.typical > self._doubtful
            self.is_watching = self.runs_plain = not is_sure

    def note_rejected_call(self, seconds: float) -> None:
        """Note a plain call after a trial was lost. In time, or after a long one, try again."""
        self._until_next_trial -= seconds
        if self._until_next_trial < 0.0 or seconds > self._longest:
            self._patience *= 2
            self.reopen()

    def note_plain_call(self, seconds: float) -> float | None:
        """Note a plain call in a trial. At its end, return how many times as fast graphs are."""
        plain, others = self._plain, self._with_graphs
        plain.add(seconds)
        if plain.total < min(others.total, ENOUGH_TIME) and len(plain) < len(others):
            return None
        speed = plain.typical / max(others.typical + self.handicap, others.typical / 2)
        if (
            others.typical + self.handicap <= self._tolerance * plain.typical
            and self._estimate().plain
        ):
            is_sure = self._has_won or SURE_GAIN * others.typical < plain.typical
            self.reopen()
            self.is_watching, self._has_won = not is_sure, True
            return speed
        self.has_rejected = True
        self._longest = self._patience * max(LONGER_CALL * max(plain), LONG_CALL)
        self._until_next_trial = self._patience * others.total / MOST_LOSS
        return speed


class Toll:
    """A toll weighs the copying of containers around each run of a graph in mid-call.

    Each passage copies them whole, so with frequent breaks a call would take quadratic time.
    """

    def __init__(self, runner: Any, give_up: Callable[[], None]) -> None:
        self._runner, self._give_up = runner, give_up
        self._loss = self._ran = 0.0

    @property
    def is_native(self) -> bool:
        return bool(self._runner.is_native)

    def run(self, *inputs: object) -> object:
        began = time.thread_time()
        try:
            return self._runner.run(*inputs)
        finally:
            self._ran = time.thread_time() - began

    def around(self, entry: Entry) -> Entry:
        """Return the entry, timed. What it spends outside the run is mostly the census."""

        def enter(*call: Any) -> Any:
            began, self._ran = time.thread_time(), 0.0
            result = entry(*call)
            spent = time.thread_time() - began
            useful = max(self._ran - COPIES_IN_A_RUN * (spent - self._ran), 0.0)
            saved = useful * (USUAL_GAIN if self.is_native else 1)
            self._loss = max(self._loss + spent - saved, -MOST_TOLL)
            if self._loss > MOST_TOLL:
                self._give_up()
            return result

        return enter
