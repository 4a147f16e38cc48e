"""A report explains a break, a fallback or a recompile: where, why, the cost and a fix."""

import linecache
import textwrap
from typing import NamedTuple

from pijit.ir.graph import Node, Position
from pijit.tracer.state.breaks import Break

WIDTH = 88
_STEP = "the result is unchanged, but CPython does this step"
_FIXES = {
    "opaque-call": "move the call out of the loop or the function; if a gradient must pass through "
    "it, give it a derivative with pijit.custom_vjp",
    "call-form": "use a plainer form of the call, as the reason suggests",
    "attribute": "read the attribute outside the function, and pass its value in",
    "data-type": "convert the data to a plain array of bools, integers, floats or complex numbers",
    "run-time-value": "keep the value in arrays and numbers, or pass it in as an argument",
    "side-effect": "return the value, and make the change in the caller",
    "statement": "move the statement to the caller",
    "exception": "test for the case with `if`, or let the handler use only the class of the error",
    "iterator": "loop over a range, an array or a list",
    "long-loop": "loop over the range or the array itself, or use NumPy on all of it",
    "list": "keep numbers, tuples, small arrays and plain objects in it, of a few types",
    "merge": "copy the array before writing to it, or make the object before the branch or loop",
    "array-write": "write to a copy, or to the array itself and not to another name for it",
    "host-call": "make the call before the computation, or after it",
    "result": "return arrays, numbers and containers of them",
    "too-large": "jit the smaller functions that do the numerical work",
    "too-many-variants": "pass what changes as an array or a float, or jit an inner function",
    "python-version": "use CPython 3.11 to 3.15",
    "internal-error": "report it; PIJIT_STRICT=1 gives the traceback",
}
GIVING_UP = ("too-large", "too-many-variants", "python-version", "internal-error")


class Report(NamedTuple):
    title: str
    id: str
    position: Position | None
    why: str
    cost: str
    fix: str
    columns: tuple[int, int] | None = None

    def __str__(self) -> str:
        place = f" in {self.position.function}(), {self.position}" if self.position else ""
        parts = (("why", self.why), ("cost", self.cost), ("fix", self.fix))
        lines = [
            textwrap.fill(
                f"{text}.", WIDTH, initial_indent=f"  {name + ':':6}", subsequent_indent=" " * 8
            )
            for name, text in parts
        ]
        return "\n".join([f"pijit: {self.title} [{self.id}]{place}", *self._quoted(), *lines])

    def _quoted(self) -> list[str]:
        line = linecache.getline(*self.position[:2]).rstrip() if self.position else ""
        if not line or not self.columns:
            return [f"    {line.lstrip()}"] * bool(line)
        # CPython counts columns in bytes.
        start, end = (len(line.encode()[:at].decode(errors="ignore")) for at in self.columns)
        indent = len(line) - len(line.lstrip())
        return [f"    {line.lstrip()}", f"    {' ' * (start - indent)}{'^' * (end - start)}"]


def of_break(why: Break) -> Report:
    cost = f"{_STEP}, between two graphs"
    if why.kind in GIVING_UP:
        cost = "the result is unchanged, but the code is no longer traced and runs in CPython"
    elif why.loop:
        cost = f"{_STEP}, and the loop at line {why.loop} returns to it whenever it gets here"
    if why.kind == "opaque-call":
        cost += "; a gradient cannot pass through compiled code"
    return Report(
        "graph break", why.kind, why.position, why.reason, cost, _FIXES[why.kind], why.columns
    )


def of_host_call(node: Node) -> Report:
    name = node.attributes.get("name", node.primitive.name)
    return Report(
        "fallback",
        "host-call" if "slot" in node.attributes else "library-call",
        node.position,
        f"{name} has no native form, so the graph calls it through Python",
        "about a microsecond each time, on top of the call itself; the code around it stays native",
        "none is needed, unless it is in a tight loop: then call it once for many values",
    )


def of_recompile(position: Position | None, change: str) -> Report:
    return Report(
        "recompile",
        "guard-miss",
        position,
        change,
        "one more trace and compile; until that is done, such calls run on the NumPy back end",
        "none is needed if it is rare; else keep that the same, or pass it as an array or a float",
    )


def of_side_exit(position: Position | None, reason: str) -> Report:
    return Report(
        "fallback",
        "side-exit",
        position,
        f"the running graph met a case that it leaves to CPython: {reason}",
        "CPython does the rest of such a call, or only that trip if the function has a `try`",
        "avoid the case, for example by testing for it or by using NumPy's fixed-width integers",
    )


def of_postponement(position: Position | None) -> Report:
    return Report(
        "fallback",
        "trace-budget",
        position,
        "tracing would have held up the call, compared with the time that the function has run",
        "CPython runs it until it has run for longer; then it is traced, in mid-call if need be",
        "none is needed; pijit.wait() or wait=True has it traced at once",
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


def of_calls(count: int, native: int) -> str:
    if count == 1:
        return f"1 call, {'native' if native else 'not native'}"
    return f"{count} calls, {native} of them native"
