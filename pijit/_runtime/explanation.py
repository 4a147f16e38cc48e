"""`explanation` turns a function's findings into a verdict, and its reports ranked by cost."""

from dataclasses import dataclass, field

from pijit._runtime import reports
from pijit._runtime.findings import Findings
from pijit._runtime.reports import Report, labelled
from pijit._runtime.timesheet import Account, Spent
from pijit._support import settings
from pijit._support.source_lines import Line
from pijit.executor.build import builds

MOST_FOLDED, MANY_ITEMS = 5, 200
NOTABLE = 0.1  # the share of the time from which a change is worth advising
SHORT_CALL = 5e-6  # seconds, of which a call's own overhead is a large part
_ACCOUNTS = {
    "side-exit": Spent.EXIT,
    "expected-error": Spent.START,
    "trace-budget": Spent.WAITING,
    "guard-miss": Spent.TRACING,
    "host-call": Spent.HOST,
    "copying": Spent.ENTRY,
    "backend": Spent.NUMPY,
}
_BLOCKING = ("side-exit", "expected-error", "no-gain", "generator")
_IN_CPYTHON = (Spent.START, Spent.EXIT, Spent.WAITING)


@dataclass(eq=False)
class Item:
    """An item is a report together with those that only follow from it, and the time of all."""

    report: Report
    count: int
    folded: list[Report] = field(default_factory=list)
    seconds: float = 0.0
    share: float = 0.0
    partners: list[Report] = field(default_factory=list)  # which were timed together with it

    def costed(self) -> Report:
        """Return the report with the item's share of the time, if that is known."""
        if not self.seconds:
            return self.report
        places = dict.fromkeys(str(each.position) for each in self.partners)
        shared = f", as roughly split from {', '.join(places)}" * bool(places)
        cost = f"{_percent(self.share)} of the time{shared}: {self.report.cost}"
        return self.report._replace(cost=cost)

    def __str__(self) -> str:
        lines = [str(self.costed())]
        lines += [f"  seen: {self.count} times."] * (self.count > 1)
        alike: dict[object, list[Report]] = {}
        for each in sorted(self.folded, key=lambda x: x.is_break, reverse=True):
            alike.setdefault((str(each.position), each.id, each.is_break and each.why), []).append(
                each
            )
        folded = [
            reports.in_a_line(last)
            + f" (and {len(others)} like it)" * bool(others and not last.is_break)
            for *others, last in alike.values()
        ]
        for number, text in enumerate(folded[:MOST_FOLDED]):
            lines.append(labelled("" if number else "then", text))
        more = len(folded) - MOST_FOLDED
        return "\n".join(lines + [labelled("", f"and {more} more")] * (more > 0))


def explanation(findings: Findings) -> str:
    context, items = findings.context, ranked(findings)
    heading = f"{findings.name}: {reports.of_calls(context.calls, context.native_calls)}"
    heading += "; no break, fallback or recompile" * (not items and context.calls > 0)
    verdict = [labelled(*part) for part in _verdict(findings, items) if part[1]]
    return "\n\n".join(["\n".join([heading, *verdict]), *map(str, items)]) + "\n"


def ranked(findings: Findings) -> list[Item]:
    """Return the items, the costliest first, and else breaks in loops before other breaks."""
    counts = {**dict.fromkeys(_standing_reports(findings), 1), **findings.reports}
    items: dict[object, Item] = {}
    owners: dict[Report, Item] = {}
    for report, count in counts.items():  # a cause comes before what follows from it
        key = report.position, report.fix if report.is_break else report.id  # told together
        if owner := owners.get(findings.causes.get(report, report)) or items.get(key):
            owner.folded.append(report)
        else:
            owner = items[key] = Item(report, count)
        owners[report] = owner
    seconds = (sheet := findings.timesheet).seconds
    for account, spent in seconds.items():
        sharing = [*dict.fromkeys(_charged(account, [*counts], findings))]
        # Steps with no graph between them were timed apart only once, when they were traced.
        weights = [(x.line and sheet.first_seconds.get(x.line)) or 1e-9 for x in sharing]
        for report, weight in zip(sharing, weights, strict=True):
            item = owners[report]
            item.seconds += spent * weight / sum(weights)
            item.share = item.seconds / (sum(seconds.values()) or 1)
            item.partners += [other for other in sharing if owners[other] is not item]
    return sorted(items.values(), key=_weight, reverse=True)


def best_change(findings: Findings, items: list[Item]) -> Item | None:
    """Return the item whose fix would gain most, unless none would gain much."""
    seconds = findings.timesheet.seconds
    # The time of a plain call, or of a backward pass on Tensors, is due to all the breaks.
    is_known = seconds and Spent.BACKWARD not in seconds and not findings.is_left_to_cpython
    blocking = (x for x in items if x.report.is_break or x.report.id in _BLOCKING)
    worth = (x for x in items if x.share >= NOTABLE) if is_known else blocking
    return next((x for x in worth if x.report.needs_a_fix), None)


def _weight(item: Item) -> tuple[float, bool, bool]:
    return item.seconds, item.report.is_break, bool(item.report.loop)


def _charged(account: Account, known: list[Report], findings: Findings) -> list[Report]:
    """Return the reports that an account's time is due to."""
    joined = [report for report, other in findings.joined.copy().items() if other == account]
    if isinstance(account, Spent):
        own = (x for x in known if _ACCOUNTS.get(x.id) is account and not x.is_break)
        return [*joined, *own]
    breaks = [each for each in known if each.is_break]
    on_line = [x for x in breaks if x.position and x.position[:2] == account[:2]]
    found = [x for x in on_line if x.columns == account.columns] or on_line
    # A graph also ends at the head of a loop that a break within it leaves to CPython.
    in_loops = [x for x in breaks if x.loop == account.number] or [x for x in breaks if x.loop]
    return [*found, *joined] or in_loops or breaks


def _standing_reports(findings: Findings) -> list[Report]:
    """Return the reasons that no event has reported: the state of the back end, and copying."""
    context, seconds, home = findings.context, findings.timesheet.seconds, findings.home
    if findings.is_generator:
        return [reports.of_generator(home)]
    if not context.calls:
        return []
    if settings.disabled() and not context.native_calls:
        return [reports.of_backend(home, "PIJIT_DISABLE is set", "unset it")]
    found = []
    is_waiting = Spent.WAITING in seconds and all(x.id != "trace-budget" for x in findings.reports)
    obstacle = builds.obstacle_to(context)
    is_unexplained = not context.native_calls and (obstacle or not findings.reports)
    if Spent.NUMPY in seconds or is_waiting or is_unexplained:
        found.append(reports.of_backend(home, *(obstacle or _delay(context))))
    is_settled = Spent.TRACING not in seconds and findings.timesheet.calls > 1
    is_costly = seconds.get(Spent.ENTRY, 0.0) > NOTABLE * sum(seconds.values())
    if is_settled and is_costly and findings.most_items >= MANY_ITEMS:
        found.append(reports.of_copying(home))
    return found


def _delay(context: builds.Context) -> tuple[str, str]:
    """Return why graphs have not run natively although nothing prevents it, and the fix."""
    if builds.is_pending(context):
        return (
            "its native code is still being built",
            f"{reports.NO_FIX}. pijit.wait() waits for it",
        )
    why = "the latest call came before its native code was ready, or was under debug()"
    return why, f"{reports.NO_FIX}. The next call can be native"


def _verdict(findings: Findings, items: list[Item]) -> list[tuple[str, str]]:
    if not findings.context.calls:
        unused = "it has not been called, unless by a jitted function. Explain that one instead"
        return [("time", unused * (not findings.is_generator))]
    best, sheet = best_change(findings, items), findings.timesheet
    advice = ""
    if best:
        advice = f"at {best.report.position}, " * bool(best.report.position) + best.report.fix
    elif 0 < sum(sheet.seconds.values()) < SHORT_CALL * sheet.calls:
        advice = "its calls are so short that making them costs most, so jit the loop around them"
    speed = (
        f"its graphs were timed at {findings.speed:.2g}x the speed of plain Python"
        if findings.speed
        else ""
    )
    return [("time", _time(findings)), ("gain", speed), ("best", advice)]


def _time(findings: Findings) -> str:
    """Say what share of the time is native, and where the rest goes."""
    sheet, parts = findings.timesheet, {Spent.NATIVE.value: 0.0}
    for account, seconds in sheet.seconds.items():
        is_cpython = isinstance(account, Line) or account in _IN_CPYTHON
        name = account.value if isinstance(account, Spent) and not is_cpython else "in CPython"
        parts[name] = parts.get(name, 0.0) + seconds
    if not (total := sum(parts.values())):
        return ""
    native, *others = parts.items()
    shown = [native, *sorted((x for x in others if x[1] >= total / 200), key=lambda x: -x[1])]
    shares = ", ".join(f"{_percent(seconds / total)} {name}" for name, seconds in shown)
    calls = f"{sheet.calls} timed calls" if sheet.calls > 1 else "the latest timed call"
    plain = (
        "none in native code, since it runs plain. With its graphs it was "
        * findings.is_left_to_cpython
    )
    return f"{plain}{shares} ({_duration(total)} in {calls})"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 or not share else "under 1%"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"
