"""This is the policy for functions whose `try` may catch what a failed check raises.

Their first graphs ignore the `try`, so that it costs nothing. After one failure they are traced
again, with edges to the handlers. CPython makes the trips that still fail, while that pays.
"""

import math
import time
from collections.abc import Callable

from pijit._support.errors import SideExit
from pijit.executor.run.program import NotCompiled

USUAL_GAIN, EMPTY_RUN = 10, 3e-6  # how much faster a graph is taken to be; seconds of one's entry
SHARE, LEAST_ALLOWANCE = 0.05, 1e-3  # of a call's plain time, and seconds, that may be lost
FEWEST_ROUNDS = 4  # that can use up the allowance, since one may be slow for other reasons


class Catching:
    """This says whether a function's traces expect errors. `forget` drops its graphs."""

    def __init__(self, forget: Callable[[], None]) -> None:
        self.has_tries = self.expects_errors = False
        self._forget = forget

    def note_failure(self) -> bool:
        """Return whether this is the first failed check that may be caught."""
        if self.expects_errors or not self.has_tries:
            return False
        self.expects_errors = True
        self._forget()
        return True

    def tries_again(self, reason: SideExit) -> bool:
        """Return whether a new graph, rather than CPython, should redo a call after a side exit."""
        has_acted = reason.shown or reason.draws or reason.received
        return not isinstance(reason, NotCompiled) and self.note_failure() and not has_acted


class Rounds:
    """This weighs, in one call, the time between failures against what the graphs save in it."""

    def __init__(self, plain_seconds: float) -> None:
        self._allowance = max(SHARE * plain_seconds, LEAST_ALLOWANCE)
        self._lost, self._latest, self._disturbances = 0.0, math.inf, -1

    def still_pay(self, graph_seconds: float, disturbances: int) -> bool:
        """Note a failure after a run of this length. A round with a trace in it does not count."""
        now = time.perf_counter()
        if disturbances == self._disturbances:
            cost = min(now - self._latest - graph_seconds, self._allowance / FEWEST_ROUNDS)
            self._lost += cost - USUAL_GAIN * max(graph_seconds - EMPTY_RUN, 0)
        self._latest, self._disturbances = now, disturbances
        return self._lost < self._allowance
