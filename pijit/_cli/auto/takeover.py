"""A frame that comes to an open gate goes on in a session, as a long call of a jitted function."""

import functools
import threading
import time
import types
from typing import Any

from pijit._cli.auto.history import History, observe
from pijit._cli.auto.stretches import ASSIGNED, Stretch, counters
from pijit._jit import jit
from pijit._runtime import session, tiers
from pijit._runtime.budget import Budget
from pijit._runtime.cursors import trips_left
from pijit._wrapper import dispatcher_of, timed
from pijit.autograd import recorder

CALLS_OBSERVED = 5  # in CPython, to see which sizes vary
FARTHEST_FORESEEN = 30.0  # seconds
GUESSED_GAIN = 0.3  # seconds, for a hot loop that is much faster natively but has no known length
HANDOVER = 10e-6  # seconds; the referee's plain calls pay for it, but those at a closed gate do not


class Takeover:
    """This runs the frames of one function's gated `code`. Its gates are the heads of a plan."""

    def __init__(
        self, code: types.CodeType, whole: Stretch, loops: list[Stretch], budget: Budget
    ) -> None:
        self._code, self._whole, self._loops, self._budget = code, whole, loops, budget
        cells = tuple(types.CellType() for _ in code.co_freevars)  # which keep nothing alive
        function = types.FunctionType(code, {}, code.co_qualname, closure=cells)
        self.dispatcher = dispatcher = dispatcher_of(jit(function))
        dispatcher.context.is_automatic, dispatcher.budget = True, budget
        dispatcher.referee.handicap += HANDOVER
        self._plan = plan = dispatcher.plan(code, is_recording=False)
        plan.cold, plan.history_at = set(whole.points), self._history_at
        plan.heads = plan.points({each.entrance: each.gate for each in (whole, *loops)})
        self._callers: set[int] = set()  # the threads that are in a call which it has taken over

    def _history_at(self, point: int) -> History:
        around = (counters(self._code, loop) for loop in self._loops if point in loop.points)
        return History(ASSIGNED.union(*around))

    def _foresee(self, point: int, stack: list[Any]) -> None:
        """Let the budget count on the time that a loop's remaining trips would take."""
        for loop in self._loops:
            if loop.is_counted and loop.entrance == point and (trips := trips_left(stack)):
                end = time.perf_counter() + min(trips * loop.lap, FARTHEST_FORESEEN)
                self._budget.sure_until = max(self._budget.sure_until, end)

    def open(self, stretch: Stretch) -> None:
        """Open a stretch's gate, and let graphs go on after the breaks within it."""
        stretch.is_tried = True
        self._plan.cold -= stretch.points - self._plan.heads.keys()
        if stretch.entrance in self._plan.heads:
            stretch.gate.open()

    def saved(self) -> float:
        """Return a low estimate of the seconds that the function's graphs have gained."""
        costs = self.dispatcher.estimate()
        gain = max(costs.plain / tiers.SURE_GAIN - costs.native, 0)
        return max(gain, GUESSED_GAIN) if gain and costs.is_guessed else gain

    def run(self, state: tuple[Any, ...]) -> tuple[bool, Any]:
        """Finish a frame, as `encoder.gated` describes."""
        (stack, variables, cells, point, mark), scope, *closure = state
        function = types.FunctionType(self._code, scope, closure=tuple(closure))
        head, earlier = self._plan.heads.get(point), next(self.dispatcher.context.call_count)
        self._foresee(point, stack)
        is_call = point == self._whole.entrance and self._whole.is_tried
        if (is_observed := is_call and earlier < CALLS_OBSERVED) and head:
            observe(head.history, variables)
        latest = [(stack.copy(), dict(variables), cells, point, mark)]
        stack.clear()  # the first frame must not keep the objects alive
        variables.clear()
        if is_nested := (thread := threading.get_ident()) in self._callers:
            for stretch in (self._whole, *self._loops):  # each level would use up more of the stack
                stretch.close()
        finish = functools.partial(
            session.run, self.dispatcher, session.Session.take_over, function, latest
        )
        self._callers.add(thread)
        try:
            if is_observed or is_nested or recorder.is_active():
                return False, finish(False)
            if is_call and self.dispatcher.referee.is_watching:
                return False, timed(self.dispatcher, finish, may_run_plain=True)
            return False, finish(True)
        except BaseException as error:  # noqa: BLE001 - the first frame raises it again
            session.hide_own_frames(error)
            return True, error
        finally:
            if not is_nested:
                self._callers.remove(thread)
            if is_call and (self.dispatcher.referee.has_rejected or point in self._plan.dropped):
                self._whole.close()
