"""A `Watcher` takes over a function's frames at its open gates, for as long as that pays."""

import functools
import threading
import time
import types
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pijit._cli.auto.history import History
from pijit._cli.auto.stretches import Stretch, stretches_of
from pijit._jit import jit
from pijit._runtime import session
from pijit._runtime.cursors import make_quick, make_traceable
from pijit._runtime.dispatch import Dispatcher, Plan
from pijit._runtime.tiers import Budget, NotTraced
from pijit._support.errors import SideExit
from pijit._wrapper import dispatcher_of
from pijit.autograd import recorder
from pijit.executor.queues import GENERATE
from pijit.executor.run.program import NotCompiled
from pijit.tracer.bytecode.encoder import Hooks, Start, encode, gated
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.deopt.resumption import Outcome, Place

FIRST_PAUSE, PAUSE_GROWTH = 0.005, 1.5  # seconds with closed gates after a setback, and each next
# The compiler has a low priority. Where it finds no free core, the script takes turns with it.
PATIENCE = 1.0  # seconds
# Going to a graph and back takes some 10 µs, so a loop that does so more often must prove its gain.
SHORTEST_VISIT, VISITS_JUDGED = 60e-6, 200
SHORTEST_CALL, CALLS_TIMED, TIME_FOR_TIMING = 30e-6, 30, 0.02

_ASSIGNED: set[str] = set()  # the attributes, globals and cells that any function assigns


class Trial:
    """A trial times a function's calls in CPython and then natively, to see which is faster."""

    def __init__(self) -> None:
        self.plain: list[float] = []
        self.native: list[float] = []

    @staticmethod
    def has_enough(times: list[float]) -> bool:
        return len(times) >= CALLS_TIMED or sum(times) > TIME_FOR_TIMING

    @property
    def has_failed(self) -> bool:
        if not self.has_enough(self.plain):
            return False
        plain = _typical(self.plain)
        return plain < SHORTEST_CALL or (
            self.has_enough(self.native) and _typical(self.native) > plain
        )


def _typical(times: list[float]) -> float:
    """Return the mean without the longest, which may have been first or been interrupted."""
    usual = sorted(times)[: max(len(times) * 9 // 10, 1)]
    return sum(usual) / len(usual)


class Watcher:
    """A watcher decides when one function runs in graphs. `code` is its code with gates added."""

    def __init__(self, code: types.CodeType, budget: Budget) -> None:
        self.whole, self.loops = stretches_of(code)
        self.gates = {each.entrance: each.gate for each in (self.whole, *self.loops)}
        self.code = gated(code, self.gates, self.take_over)
        self.hot: list[Stretch] = []
        self.paused_until: float | None = None
        self._budget, self._trial = budget, Trial()
        self._histories: dict[int, History] = {}
        self._callers: set[int] = set()  # the threads that are in a call which it has taken over
        self._waits = self._has_long_calls = False
        self._visits: Counter[int | None] = Counter()  # to graphs, by point; None is for callees
        self._pause, self._visits_began = FIRST_PAUSE, 0.0
        if code.co_name != "__init__":
            _ASSIGNED.update(self._stored(self.whole, "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"))

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:
        """Return a dispatcher for the code, with no closure or globals for it to keep alive."""
        cells = tuple(types.CellType() for _ in self.code.co_freevars)
        function = types.FunctionType(self.code, {}, self.code.co_qualname, closure=cells)
        dispatcher = dispatcher_of(jit(function))
        dispatcher.context.is_automatic, dispatcher.budget = True, self._budget
        return dispatcher

    @property
    def is_spent(self) -> bool:
        """Return whether the function has been tried, and has proved best left to CPython."""
        return self.whole.is_tried and not self.hot and not self._has_long_calls

    def has_short_calls(self, stretch: Stretch) -> bool:
        counts_calls = stretch is self.whole and all(x.gate is not stretch.gate for x in self.loops)
        return counts_calls and stretch.lap < SHORTEST_CALL

    def open(self, stretch: Stretch) -> None:
        stretch.is_tried = True
        self._has_long_calls |= stretch is not self.whole
        self.hot.append(stretch)
        self.reopen(waits=False)

    def reopen(self, waits: bool) -> None:
        self.paused_until, self._waits = None, waits
        self._visits = Counter()
        for stretch in self.hot:
            stretch.gate[:] = [True]

    def pause(self) -> None:
        for stretch in self.hot:
            stretch.gate.clear()
        self.paused_until = time.perf_counter() + self._pause
        self._pause *= PAUSE_GROWTH

    def close(self, *stretches: Stretch) -> None:
        self.hot = [each for each in self.hot if each not in stretches]
        for stretch in stretches:
            stretch.is_tried = True
            stretch.gate.clear()

    def postpone(self, point: int, seconds: float) -> None:
        """Close the gates around a point until the budget for tracing holds this many seconds."""
        for stretch in [each for each in self.hot if point in each.points] or self.hot:
            self.close(stretch)
            stretch.is_tried, stretch.trace_time = False, seconds

    def is_hot_at(self, point: int) -> bool:
        return self.paused_until is None and any(point in each.points for each in self.hot)

    def take_over(self, state: tuple[Any, ...]) -> tuple[bool, Any]:
        stopped, scope, *cells = state
        function = types.FunctionType(self.code, scope, closure=tuple(cells))
        place = session.place_of(function, stopped)
        place.variables = dict(place.variables)
        stopped[0].clear()  # the first frame must not keep the objects alive
        stopped[1].clear()
        thread = threading.get_ident()
        if was_in_call := thread in self._callers:  # each level would use up more of the stack
            self.close(self.whole, *self.loops)
        self._callers.add(thread)
        try:
            return False, self._finish(place, stays_in_cpython=was_in_call)
        except BaseException as error:  # noqa: BLE001 - the first frame raises it again
            session.hide_own_frames(error)
            return True, error
        finally:
            if not was_in_call:
                self._callers.remove(thread)

    def _finish(self, place: Place, stays_in_cpython: bool) -> Any:
        dispatcher, trial = self.dispatcher, self._trial
        dispatcher.context.calls += 1
        is_whole = place.point == self.whole.entrance and self.whole in self.hot
        is_timed = is_whole and not trial.has_enough(trial.native)
        is_plain = is_timed and not trial.has_enough(trial.plain)
        if is_plain:
            self._history_at(place.point).observe(place.variables)
        own = _Session(self, stays_in_cpython or is_plain)
        graphs, began = len(dispatcher.variants), time.thread_time()
        result = session.finish(dispatcher, place, place.function, (), {}, own)
        if is_timed and self.paused_until is None and graphs == len(dispatcher.variants):
            (trial.plain if is_plain else trial.native).append(time.thread_time() - began)
            if trial.has_failed:
                self.close(self.whole)
        return result

    def prepare(self, place: Place) -> None:
        """Prepare for a graph to be run from a place, and close loops that stop too often."""
        if self._waits:
            self._waits = False
            GENERATE.drain(PATIENCE)
        is_own = place.function.__code__ is self.code
        if is_own:
            self._prepare_stop(place)
        if not self._visits:
            self._visits_began = time.process_time()
        self._visits[place.point if is_own else None] += 1
        if self._visits.total() >= VISITS_JUDGED:
            seconds = time.process_time() - self._visits_began
            if seconds < VISITS_JUDGED * SHORTEST_VISIT:
                self.close(*(loop for loop in self.hot if not self._gains(loop, seconds)))
            self._visits.clear()

    def _gains(self, stretch: Stretch, seconds: float) -> bool:
        """Return whether a stretch gains for certain, although it keeps coming back to CPython."""
        inner = (loop.points for loop in self.loops if loop.entrance > stretch.entrance + 1)
        laps = max(self._visits[point] for point in stretch.points.difference(*inner))
        return stretch is self.whole or 1.5 * seconds < laps * stretch.lap

    def _prepare_stop(self, place: Place) -> None:
        plan = self.dispatcher.plan(self.code, False)
        if place.point in self.gates:
            make_traceable(place.stack)
            if place.point in plan.dropped:
                self.close(*(each for each in self.hot if each.entrance == place.point))
            elif place.point not in plan.stops:
                plan.add_stops([place.point])
        if point := plan.stops.get(place.point):
            point.history = self._history_at(place.point)

    def _history_at(self, point: int) -> History:
        if point not in self._histories:
            loops = (loop for loop in self.loops if point in loop.points)
            counters = _ASSIGNED.union(*(self._stored(loop, "STORE_FAST") for loop in loops))
            self._histories[point] = History(counters)
        return self._histories[point]

    def _stored(self, stretch: Stretch, *kinds: str) -> set[str]:
        units = listing_of(self.code).units
        stores = (units[point] for point in stretch.points if units[point].name in kinds)
        return {getattr(unit.argument, "name", unit.argument) for unit in stores}


class _Session(session.Session):
    """This session runs graphs only within the loops and functions whose gates are open."""

    def __init__(self, watcher: Watcher, stays_in_cpython: bool) -> None:
        super().__init__(watcher.dispatcher)
        self._watcher, self._stays_in_cpython = watcher, stays_in_cpython
        self._latest_exit: SideExit | None = None

    def finish(self, start: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        outcome = self._enter(start)
        if not outcome.places:
            return outcome.result
        return self._resume(outcome.places, not outcome.has_failed)

    def callee(self, target: Any) -> Any:
        """Follow no call but in a redo, since other functions have gates of their own."""
        return super().callee(target) if self._redo else target

    def _is_recording(self) -> bool:
        self._dispatcher.records = False  # Tensors would behave otherwise under the recorder
        return super()._is_recording()

    def _note_exit(self, reason: SideExit) -> None:
        self._latest_exit = reason.detached()
        if not isinstance(reason, NotCompiled):
            super()._note_exit(reason)

    def _enter(self, place: Place) -> Outcome:
        watcher, outcome = self._watcher, Outcome(False, [place], has_failed=True)
        self._latest_exit = None
        if self._stays_in_cpython:
            self._stays_in_cpython = False
            return outcome
        if not recorder.is_active():
            watcher.prepare(place)
            outcome = super()._enter(place)
        outcome.has_failed |= self._latest_exit is not None
        if isinstance(self._latest_exit, NotTraced):
            watcher.postpone(place.point, self._latest_exit.wanted)
        elif outcome.has_failed:
            watcher.pause()
        return outcome

    def _step(self, places: Sequence[Place], may_stop: bool) -> Any:
        if places[0].function.__code__ is self._watcher.code:
            may_stop &= self._watcher.is_hot_at(places[0].point)
        for place in places:
            plan = self._dispatcher.plan(place.function.__code__, False)
            if not may_stop or place.point in plan.dropped:
                make_quick(place.stack)
        return super()._step(places, may_stop)

    def _encoded(self, plan: Plan, start: Start | None, may_stop: bool) -> types.CodeType:
        """Return bytecode that stops only at open gates, so that stops can be turned off and on."""
        watcher = self._watcher
        if plan.code is not watcher.code or plan.is_recording:
            return super()._encoded(plan, start, may_stop)
        key = start, may_stop, *watcher.hot
        if (code := plan.encoded.get(key)) is None:
            gates = {loop.entrance: loop.gate for loop in watcher.loops}
            for stretch in watcher.hot:
                # With no graph from its head, a loop comes back by the stops in its body.
                if may_stop or (stretch.entrance in plan.dropped and stretch is not watcher.whole):
                    gates |= dict.fromkeys(stretch.points & plan.stops.keys(), stretch.gate)
            gates = {point: gate for point, gate in gates.items() if point not in plan.dropped}
            hooks = Hooks(session.follow, (), gates=gates)
            code = plan.encoded[key] = encode(plan.code, start, gates, hooks)
        return code
