"""A report explains a break, a fallback or a recompile: where, why, the cost and a fix."""

import re
import textwrap
from typing import NamedTuple

from pijit._runtime import fixes
from pijit._support.libraries import library_of, package_of
from pijit._support.source_lines import Columns, Line
from pijit.ir.graph import Node, Position
from pijit.tracer.state.breaks import Break

WIDTH = 88
GIVING_UP = ("too-large", "too-many-variants", "python-version", "internal-error")
NO_FIX = "none is needed"


class Report(NamedTuple):
    title: str
    id: str
    position: Position | None
    why: str
    cost: str
    fix: str
    columns: Columns | None = None
    loop: int | None = None  # the line of the innermost loop around a break

    @property
    def is_break(self) -> bool:
        return self.title == "graph break"

    @property
    def line(self) -> Line | None:
        return self.position and Line(self.position.file, self.position.line, self.columns)

    @property
    def needs_a_fix(self) -> bool:
        return not self.fix.startswith(NO_FIX)

    @property
    def is_passing(self) -> bool:
        """It is true if the report only says that native code has not yet arrived."""
        return self.id == "backend" and not self.needs_a_fix

    def __str__(self) -> str:
        place = f" in {self.position.function}(), {self.position}" if self.position else ""
        quote = self.line.quoted() if self.line else []
        parts = map(labelled, ("why", "cost", "fix"), (self.why, self.cost, self.fix))
        return "\n".join([f"pijit: {self.title} [{self.id}]{place}", *quote, *parts])


def labelled(label: str, text: str) -> str:
    """Return a sentence as an indented paragraph behind its label, which may be empty."""
    first = f"  {label + ':':5} " if label else " " * 8
    return textwrap.fill(
        f"{text}.", WIDTH, initial_indent=first, subsequent_indent=" " * 8, break_on_hyphens=False
    )


def shortened(code: str) -> str:
    return code if len(code) <= WIDTH else f"{code[: WIDTH - 4]} ..."


def in_a_line(report: Report) -> str:
    place = f"{report.position}: " if report.position else ""
    return f"{place}{report.title} [{report.id}]: {report.why}"


def _in_users_code(position: Position | None) -> Position | None:
    """Return the user's line that has led to a position, which may lie in a library."""
    found = position
    while found and library_of(found.file):
        found = found.caller
    return (found := found or position) and Position(*found[:3])


def _unnumbered(text: str) -> str:
    """Replace the tracer's name for a value on the stack, which the user has never seen."""
    return re.sub(r"\boperand \d+", "an operand", text)


def of_break(why: Break) -> Report:
    cost = "CPython does this step, with the same result"
    if why.kind in GIVING_UP:
        cost = "the code is no longer traced and runs in CPython, with the same result"
    elif why.loop:
        cost += f", and the loop at line {why.loop} leaves native code whenever it gets here"
    reason, _, own_fix = _unnumbered(why.reason).partition("; ")
    if why.kind in GIVING_UP or "(" in reason.rpartition(")")[2]:  # it quotes another text
        reason, own_fix = _unnumbered(why.reason), ""
    fix = own_fix or fixes.for_break(why)
    return Report("graph break", why.kind, why.position, reason, cost, fix, why.columns, why.loop)


def of_expected_error(why: Break) -> Report:
    return Report(
        "fallback",
        "expected-error",
        why.position,
        why.reason,
        "CPython runs such a call, so that an error is the genuine one",
        "give the step what the reason asks for, even if the library itself accepts this",
        why.columns,
    )


def of_host_call(node: Node, is_in_loop: bool) -> Report:
    name = node.attributes.get("name", node.primitive.name)
    return Report(
        "fallback",
        "host-call" if "slot" in node.attributes else "library-call",
        _in_users_code(node.position),
        f"{name} has no native form, so the graph calls it through Python",
        "about a microsecond each time, on top of the call itself. The code around it stays native",
        "call it less often, or once for many values outside the loop" if is_in_loop else NO_FIX,
    )


def of_recompile(position: Position | None, change: str, is_frequent: bool = False) -> Report:
    fix = "keep that the same, or pass it as an array or a float"
    return Report(
        "recompile",
        "guard-miss",
        position,
        _unnumbered(change),
        "one more trace and compile. Until that is done, such calls are not native",
        fix if is_frequent else f"{NO_FIX} if it is rare. Else {fix}",
    )


def of_side_exit(position: Position | None, reason: str) -> Report:
    users = _in_users_code(position)
    library = (
        package_of(position.file) if position and users and users.file != position.file else None
    )
    within = f" within {library}" if library else ""
    return Report(
        "fallback",
        "side-exit",
        users,
        f"the running graph met a case{within} that it leaves to CPython: {reason}",
        "CPython does the rest of such a call, or only that trip if the function has a `try`",
        fixes.for_side_exit(reason, library),
    )


def of_postponement(position: Position | None) -> Report:
    return Report(
        "fallback",
        "trace-budget",
        position,
        "tracing would have held up the call, compared with the time that the function has run",
        "CPython runs it until it has run for longer. Then it is traced, in mid-call if need be",
        "pass wait=True to jit, or call pijit.wait(), to have it traced at once. "
        "fullgraph=True also stops at the first step that cannot be compiled, and names it",
    )


def of_slow_graphs(position: Position | None) -> Report:
    return Report(
        "fallback",
        "no-gain",
        position,
        "its calls were timed, and took longer with its graphs than in CPython",
        "CPython runs it, and it is timed again now and then",
        "mend its breaks, or jit a caller, so that each graph does more of the work",
    )


def of_slow_stretch(position: Position | None) -> Report:
    return Report(
        "fallback",
        "no-gain",
        position,
        "the graph from here saves less than going to it and back costs",
        "CPython runs this stretch too",
        "mend the break before it",
    )


def of_copying(position: Position | None) -> Report:
    return Report(
        "fallback",
        "copying",
        position,
        "each call checks the lists, dicts and objects that it reads, and copies them in and out",
        "it grows with their size, however little of them the call uses",
        "keep large data in arrays, or jit the loop around the calls so that it is copied once",
    )


def of_backend(position: Position | None, why: str, fix: str) -> Report:
    return Report("fallback", "backend", position, why, "NumPy or CPython does the work", fix)


def of_generator(position: Position | None) -> Report:
    return Report(
        "fallback",
        "generator",
        position,
        "a generator or a coroutine pauses, so on its own it is never compiled",
        "CPython runs it",
        "jit the function that loops over it, or return a list or an array",
    )


def of_calls(count: int, native: int) -> str:
    if count == 1:
        return f"1 call, {'native' if native else 'not native'}"
    return f"{count} calls, {native} of them native"
