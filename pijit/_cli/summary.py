"""`summary` gives the text that `pijit run` prints at the end."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from pijit._cli.ledger import Row
from pijit._cli.sampling import Line, Times
from pijit._support.settings import cache_size

MOST_ROWS, MOST_REPORTS, MOST_TIMES = 20, 10, 8
SMALLEST_SHARE = 0.02


def summary(rows: Sequence[Row], times: Times, seconds: float, if_empty: str, is_auto: bool) -> str:
    parts = [
        [f"pijit: the script took {seconds:.2f} s"],
        _functions(rows) if rows else [f"  nothing was compiled: {if_empty}"],
        _reports(rows, is_auto) if rows else [],
        _times(times, seconds),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def _functions(rows: Sequence[Row]) -> list[str]:
    from pijit.executor.build.builds import is_pending  # only a script that has jitted needs it

    cells = [["function", "at", "calls", "native", "compiled", "from cache", "breaks"]]
    for row in sorted(rows, key=lambda row: -row.calls)[:MOST_ROWS]:
        breaks = sum(each.is_break for each in row.reports)
        numbers = row.calls, row.native_calls, row.compiles, row.cache_hits, breaks
        cells.append([row.name, str(row.home or ""), *(f"{number:,}" for number in numbers)])
    again = "  A second run takes the native code from the cache, so time that one."
    is_cold = cache_size() and any(row.compiles or is_pending(row.findings.context) for row in rows)
    return _table(cells, "<<>>>>>") + _more(len(rows) - MOST_ROWS) + [again] * bool(is_cold)


def _reports(rows: Sequence[Row], is_auto: bool) -> list[str]:
    """Return a line for each report, the costliest first, and then the best change in full."""
    from pijit._runtime import explanation, reports

    found, best = [], []
    for row in rows:
        items, sheet = explanation.ranked(row.findings), row.findings.timesheet
        change = explanation.best_change(row.findings, items)
        weighed = [
            (x.seconds * row.calls / (sheet.calls or 1), x.report.is_break, x) for x in items
        ]
        found += [each for each in weighed if not each[2].report.is_passing]
        best += [each for each in weighed if each[2] is change]
    found.sort(key=lambda each: each[:2], reverse=True)
    lines = list(dict.fromkeys(f"  {reports.in_a_line(item.report)}" for *_, item in found))
    advice = f"  `pijit dump{' --auto' * is_auto} --stage breaks` gives the cost of each, and a fix"
    lines = lines and [*lines[:MOST_REPORTS], *_more(len(lines) - MOST_REPORTS), advice]
    if best:
        first = max(best, key=lambda each: each[:2])[2]
        lines += ["", "  The change that would gain most:", textwrap.indent(str(first), "  ")]
    return lines


def _times(times: Times, total: float) -> list[str]:
    """Return a table of the time spent under each function, with its busiest line."""
    functions: dict[tuple[str, ...], dict[Line, float]] = defaultdict(dict)
    for (activity, line), seconds in times.seconds.copy().items():
        functions[activity, line.file, line.function][line] = seconds
    cells = [["seconds", "share", "spent in", "under", "mostly at"]]
    for (activity, *_), lines in sorted(functions.items(), key=lambda x: -sum(x[1].values())):
        seconds = sum(lines.values())
        if (share := seconds / total) >= SMALLEST_SHARE:
            line = max(lines, key=lines.__getitem__)
            place = f"{PurePath(line.file).name}:{line.number}"
            cells.append([f"{seconds:.2f}", f"{share:.0%}", activity, line.function, place])
    return _table(cells[: 1 + MOST_TIMES], ">><<<") if cells[1:] else []


def _table(cells: list[list[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    return ["  " + "  ".join(map(format, row, formats)).rstrip() for row in cells]


def _more(count: int) -> list[str]:
    return [f"  and {count} more"] * (count > 0)
