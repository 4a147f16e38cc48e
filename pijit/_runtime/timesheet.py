"""A timesheet says where the time of a function's calls goes, for `explain`.

The first calls after each change are timed. Later ones are only where that costs next to nothing,
so a short call keeps its fast path.
"""

import contextlib
import enum
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from pijit._support.source_lines import Line
from pijit.executor.queues import GENERATE
from pijit.executor.run.program import Context
from pijit.tracer.deopt.failures import line_of
from pijit.tracer.deopt.resumption import Outcome

FIRST_CALLS = 4
UNTIMED_CALLS = 100  # of those that leave the fast path, between two that are timed
MOST_RUNS = 10_000  # of graphs in one call, after which the rest of it is not timed
FOR_A_CALL, FOR_A_RUN, MOST_LOSS = 5e-6, 0.5e-6, 0.002  # the seconds that timing takes; a share


class Spent(enum.Enum):
    """These are the accounts, beside one for each line at which a graph is left."""

    NATIVE = "in native code"
    NUMPY = "on the NumPy back end"
    HOST = "in calls from graphs to Python"
    ENTRY = "on checking and copying its inputs"
    TRACING = "on tracing and compiling"
    WAITING = "in CPython for want of native code"
    START = "in CPython before any graph"
    EXIT = "in CPython after a side exit"
    BACKWARD = "in the backward pass"

    __hash__ = object.__hash__  # that of an enum is written in Python


Account = Spent | Line


class Timesheet:
    """It sums the seconds of the calls since the function was last traced or changed its tier."""

    def __init__(self, context: Context) -> None:
        self._context, self._waited = context, 0.0
        self.seconds: dict[Account, float] = {}
        self.first_seconds: dict[Account, float] = {}  # of each account's very first stretch
        self.calls = 0  # that the seconds come from
        self.is_due = True  # the next call is to be timed
        self.is_timing = False
        self.account: Account = Spent.ENTRY  # of the time since `_since`
        self._since, self._runs, self._untimed = 0.0, 0, 0
        self._call: dict[Account, float] = defaultdict(float)
        self._lines: dict[tuple[int, int], Line] = {}  # by a code's id, since its hash is slow

    def begin(self, is_at_start: bool) -> None:
        """Begin to time a call if that is due, unless the fast path has already run a graph."""
        if is_at_start:
            if self.is_due:
                self._call, self._runs, self.account = defaultdict(float), 0, Spent.ENTRY
                self._waited = self._context.seconds_waited
                self.is_timing, self._since = True, perf_counter()
        elif (untimed := self._untimed + 1) < UNTIMED_CALLS:
            self._untimed = untimed
        else:
            self.is_due, self._untimed = True, 0

    def switch(self, account: Account) -> None:
        """Charge the time so far to the present account, and open another."""
        now = perf_counter()
        if self.is_timing:
            self._call[self.account] += now - self._since
            self.first_seconds.setdefault(self.account, now - self._since)
        self.account, self._since = account, now

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Charge the block to tracing, and have the next calls timed, as they will differ."""
        self.switch(self.account)
        try:
            yield
        finally:
            account, self.account, self.is_due = self.account, Spent.TRACING, True
            self.switch(account)

    def note_run(self, began: float, out: Any, in_python: float = 0.0) -> None:
        """Note a graph's run, which gave results, an `Outcome`, or None if it did not fit."""
        if out is None:
            return
        call, now = self._call, perf_counter()
        is_native = out.is_native if type(out) is Outcome else out[0]
        call[self.account] += max(began - self._since, 0.0)  # another thread may have come between
        call[Spent.NATIVE if is_native else Spent.NUMPY] += now - began - in_python
        if in_python:
            call[Spent.HOST] += in_python
        self.account, self._since = Spent.ENTRY, now
        self._runs += 1
        if self._runs == MOST_RUNS and self.is_timing:
            self.end()

    def note_outcome(self, outcome: Outcome) -> None:
        """Charge the time since the latest graph ended to the line at which it was left."""
        if outcome.has_failed or outcome.is_outdated:
            self.account = Spent.EXIT
        elif outcome.places:
            code, unit = outcome.places[-1].function.__code__, outcome.places[-1].point
            key = id(code), unit
            self.account = self._lines.get(key) or self._lines.setdefault(key, line_of(code, unit))

    def end(self) -> None:
        self.switch(Spent.ENTRY)
        self.is_timing, call = False, dict(self._call)
        call[Spent.ENTRY] = max(call.get(Spent.ENTRY, 0.0) - FOR_A_CALL, 0.0)
        if waited := self._context.seconds_waited - self._waited:  # within some graph's run
            call[Spent.NATIVE] = max(call.get(Spent.NATIVE, 0.0) - waited, 0.0)
            call[Spent.TRACING] = call.get(Spent.TRACING, 0.0) + waited
        if Spent.TRACING in call or _stage(call) != _stage(self.seconds):
            self.seconds, self.calls = {}, 0
        self.seconds = self.seconds | {x: self.seconds.get(x, 0.0) + call[x] for x in call}
        self.calls += 1
        is_free = FOR_A_CALL + FOR_A_RUN * self._runs < MOST_LOSS * sum(call.values())
        self.is_due = self.calls < FIRST_CALLS or is_free or not GENERATE.is_idle


def _stage(seconds: dict[Account, float]) -> list[bool]:
    """Return which of the accounts of a function that is still warming up are in use."""
    return [each in seconds for each in (Spent.TRACING, Spent.WAITING, Spent.NUMPY)]
