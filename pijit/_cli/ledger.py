"""The ledger counts the calls of the functions that a script jits, even of those that it drops."""

from __future__ import annotations

import itertools
import sys
import traceback
import weakref
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pijit._support.libraries import library_of

if TYPE_CHECKING:
    from pijit._runtime.findings import Findings
    from pijit._runtime.reports import Report
    from pijit._wrapper import Jitted
    from pijit.ir.graph import Position

MOST_KEPT = 8  # of the functions that one definition gives


@dataclass
class Row:
    name: str
    home: Position | None
    kept: deque[Jitted]
    findings: Findings  # of the function that was called most
    calls: int = 0
    native_calls: int = 0
    compiles: int = 0
    cache_hits: int = 0
    reports: Counter[Report] = field(default_factory=Counter)


def _as_the_user_knows_it(name: str, home: Position | None) -> tuple[str, Position | None]:
    """Name a function that pijit jits for itself after the user's call, such as `check_grads`."""
    if home and library_of(home.file) == "pijit":
        for (callee, _), (caller, line) in itertools.pairwise(
            traceback.walk_stack(sys._getframe())
        ):
            file, function = caller.f_code.co_filename, caller.f_code.co_name
            if library_of(file) is None:
                return callee.f_code.co_name, home._replace(file=file, line=line, function=function)
    return name, home


class Ledger:
    """A ledger sums each jitted function's counts. Only `keeps_functions` keeps those alive."""

    def __init__(self, keeps_functions: bool) -> None:
        self._rows: dict[tuple[str, Position | None], Row] = {}
        self._unsettled: dict[object, tuple[Row, Findings]] = {}
        self._most_kept = MOST_KEPT * keeps_functions

    def note(self, jitted: Jitted) -> None:
        dispatcher = jitted._dispatcher
        key = _as_the_user_knows_it(dispatcher.name, dispatcher.home)
        row = self._rows.setdefault(
            key, Row(*key, deque(maxlen=self._most_kept), dispatcher.findings)
        )
        row.kept.append(jitted)
        reference = weakref.ref(dispatcher, self._settle)
        self._unsettled[reference] = row, dispatcher.findings

    def _settle(self, reference: object) -> None:
        if found := self._unsettled.pop(reference, None):
            row, findings = found
            context = findings.context
            row.findings = max(findings, row.findings, key=lambda each: each.context.calls)
            row.calls += context.calls
            row.native_calls += context.native_calls
            row.compiles += context.compiles
            row.cache_hits += context.cache_hits
            row.reports.update(findings.reports)

    def rows(self) -> list[Row]:
        """Return a row for each function that was called. Later calls are not counted."""
        for reference in list(self._unsettled):
            self._settle(reference)
        return [row for row in self._rows.values() if row.calls]

    def functions(self) -> list[Jitted]:
        kept = (jitted for row in list(self._rows.values()) for jitted in row.kept)
        return [jitted for jitted in kept if jitted._dispatcher.context.calls]
