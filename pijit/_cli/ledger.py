"""What became of the functions that a script has jitted, those that it has dropped included."""

import weakref
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from pijit._runtime.reports import Report
from pijit._wrapper import Jitted, dispatcher_of
from pijit.executor.run.program import Context
from pijit.ir.graph import Position

MOST_KEPT = 8  # of the functions that one definition gives


@dataclass
class Row:
    name: str
    home: Position | None
    calls: int = 0
    native_calls: int = 0
    compiles: int = 0
    cache_hits: int = 0
    reports: Counter[Report] = field(default_factory=Counter)

    def add(self, context: Context, reports: Counter[Report]) -> None:
        self.calls += context.calls
        self.native_calls += context.native_calls
        self.compiles += context.compiles
        self.cache_hits += context.cache_hits
        self.reports.update(reports)


class Ledger:
    """Unless it `keeps_functions`, it keeps none of the script's objects alive."""

    def __init__(self, keeps_functions: bool) -> None:
        self._rows: dict[tuple[str, Position | None], Row] = {}
        self._unsettled: dict[object, tuple[Row, Context, Counter[Report]]] = {}
        self._kept: dict[int, deque[Jitted]] = defaultdict(
            lambda: deque(maxlen=MOST_KEPT * keeps_functions)
        )

    def note(self, jitted: Jitted) -> None:
        dispatcher = dispatcher_of(jitted)
        key = dispatcher.name, dispatcher.home
        row = self._rows.setdefault(key, Row(*key))
        self._kept[id(row)].append(jitted)
        reference = weakref.ref(dispatcher, self._settle)
        self._unsettled[reference] = row, dispatcher.context, dispatcher.reports

    def _settle(self, reference: object) -> None:
        if found := self._unsettled.pop(reference, None):
            found[0].add(*found[1:])

    def rows(self) -> list[Row]:
        """Of the functions that were called. Later calls are not counted."""
        for reference in list(self._unsettled):
            self._settle(reference)
        return [row for row in self._rows.values() if row.calls]

    def functions(self) -> list[Jitted]:
        kept = (jitted for each in list(self._kept.values()) for jitted in each)
        return [jitted for jitted in kept if dispatcher_of(jitted).context.calls]
