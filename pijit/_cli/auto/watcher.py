"""A `Watcher` holds the gates of one function. It needs the rest of pijit only once one opens."""

import functools
import types
from typing import TYPE_CHECKING

from pijit._cli.auto.stretches import Stretch, stretches_of
from pijit._runtime.budget import Budget
from pijit.tracer.bytecode.encoder import gated

if TYPE_CHECKING:
    from pijit._cli.auto.takeover import Takeover

SHORTEST_CALL = 30e-6  # seconds; taking a call over takes some 10 µs


class Watcher:
    """`code` is the function's code with gates added."""

    def __init__(self, code: types.CodeType, budget: Budget) -> None:
        self.whole, self.loops = stretches_of(code)
        gates = {each.entrance: each.gate for each in (self.whole, *self.loops)}
        self.code = gated(code, gates, lambda state: self.takeover.run(state))
        self._budget = budget

    @functools.cached_property
    def takeover(self) -> "Takeover":
        from pijit._cli.auto.takeover import Takeover

        return Takeover(self.code, self.whole, self.loops, self._budget)

    @property
    def is_spent(self) -> bool:
        """Return whether the function has been tried, and has proved best left to CPython."""
        return self.whole.is_closed and not any(loop.is_tried for loop in self.loops)

    def has_short_calls(self, stretch: Stretch) -> bool:
        counts_calls = stretch is self.whole and all(x.gate is not stretch.gate for x in self.loops)
        return counts_calls and stretch.lap < SHORTEST_CALL
