"""Findings are what has been noted of one function for `explain`, without the function itself."""

import sys
from collections import Counter
from collections.abc import Iterable

from pijit._runtime.reports import Report, of_slow_graphs
from pijit._runtime.timesheet import Account, Spent, Timesheet
from pijit._support import settings
from pijit.executor.run.program import Context
from pijit.ir.graph import Position
from pijit.tracer.deopt.failures import foreign_class


class Findings:
    def __init__(self, name: str, home: Position | None, context: Context) -> None:
        self.name, self.home, self.context = name, home, context
        self.reports: Counter[Report] = Counter()
        self.causes: dict[Report, Report] = {}  # of those that only follow from another
        self.timesheet = Timesheet(context)
        self.joined: dict[Report, Account] = {}  # the stretches of breaks with no graph before
        self.speed: float | None = None  # as a multiple of plain Python's, if a trial has shown it
        self.most_items = 0  # that a graph's entry checks or copies
        self.is_generator = self.is_left_to_cpython = False
        self._breaks: list[Report] = []
        self._makers: dict[str, Report | None] = {}  # the break after which each class first showed

    def add(self, report: Report, cause: Report | None = None) -> None:
        self.reports[report] += 1
        if self.reports[report] == 1:
            if cause:
                self.causes[report] = cause
            if settings.logs():
                print(report, file=sys.stderr)

    def add_break(
        self, report: Report, about: str | None, is_void: bool, cause: Report | None
    ) -> None:
        """Add a break. It also follows from the one that gave the class that it is `about`."""
        if is_void:
            self._join(report)
        cause = cause or (self._makers.get(about) if about else None)
        if is_void and report.id == "data-type":  # the same data, a step later
            cause = cause or next((x for x in self._breaks[-1:] if x.fix == report.fix), None)
        if about and not cause:
            self._makers[about] = report
        self._breaks.append(report)
        self.add(report, cause)

    def _join(self, report: Report) -> None:
        """Note that a break lies in the stretch that CPython is running, and time it apart once."""
        sheet = self.timesheet
        earlier = (stretch for other, stretch in self.joined.items() if other.line == sheet.account)
        stretch = next(earlier, sheet.account)
        self.joined[report] = Spent.START if stretch is Spent.ENTRY else stretch
        sheet.account = report.line or Spent.START

    def note_trial(self, speed: float, is_lost: bool) -> None:
        """Note the speed of calls with graphs as a multiple of plain ones."""
        self.speed, self.is_left_to_cpython = speed, is_lost
        if is_lost:
            self.add(of_slow_graphs(self.home), self._breaks[0] if self._breaks else None)

    def cause_of(self, position: Position | None) -> Report | None:
        """Return the break or the side exit that has led to a trace from this place in mid-call."""
        exits = [each for each in list(self.reports) if each.id == "side-exit"]
        nearby = [each for each in self._breaks if position and each.position == position]
        return next(reversed(nearby or self._breaks or exits), None)

    def note_values(self, values: Iterable[object], cause: Report | None) -> None:
        """Note the values that a trace starts with, so as to know which break gave each class."""
        for name in filter(None, map(foreign_class, values)):
            self._makers.setdefault(name, cause)
