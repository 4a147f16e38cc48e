"""This turns the exception that ended a trace into a failure, in the user's own names and lines."""

import collections
import sys
from types import BuiltinFunctionType, CodeType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import is_followed, library_of, package_of
from pijit._support.source_lines import Line, columns_of
from pijit.ir.graph import Position
from pijit.ir.types import type_of
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.deopt.exits import Exits
from pijit.tracer.state.breaks import Break, Broken, Failure
from pijit.tracer.state.exceptions import is_in_try
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Method, Outside, Source, Symbolic, Thing, Unread
from pijit.tracer.trace import FrameState, Trace

_HELD: tuple[type, ...] = (
    *(bool, int, float, complex, NoneType, range, slice, type(iter(range(0))), type(iter([]))),
    *(list, tuple, dict, set, frozenset, collections.deque, ModuleType),
)


def failure_of(exits: Exits, error: Unsupported | WouldRaise | RecursionError) -> Failure:
    """Describe an error while the frames are still where it was raised.

    If that is in a loop which is unrolled because it failed as a loop, the first failure counts.
    """
    trace = exits.trace
    for header, failure in trace.strategy.unrolled.items():
        if any(frame.flow.is_in_loop(frame.block, header) for frame in trace.frames):
            return failure
    match error:
        case Broken():
            why = error.why
        case Unsupported():
            why = _described(trace, error.kind, str(error))
        case WouldRaise():
            why = _described(trace, "exception", f"an exception is expected: {error}")
        case RecursionError():
            why = _described(trace, "too-large", "calls or containers nest too deeply")
    return Failure(
        why,
        type(error),
        raises=isinstance(error, WouldRaise) and not is_in_try(trace.frames),
        chain=exits.chain(),
        site=() if isinstance(error, Broken) and not error.is_here else exits.site(),
        last_site=exits.last_site,
        open_loops=list(trace.open_loops),
        is_in_region=trace.failed_in_region,
        concerns_generator=why.kind == "iterator" or any(f.fed_loops for f in trace.frames),
        has_edges=trace.has_edges,
    )


def _described(trace: Trace, kind: str, reason: str) -> Break:
    """Return a break at the user's own line, even if the cause lies inside a library."""
    frames, entered = list(trace.frames), None
    while frames and not is_followed(frames[-1].function.code.co_filename, trace.strategy.library):
        code = frames.pop().function.code
        entered = entered if library_of(code.co_filename) == "pijit" else code
    line = line_of(frames[-1].function.code, frames[-1].unit) if frames else None
    if entered:
        kind = kind if kind == "exception" else "opaque-call"
        name = (line and line.callee()) or (None if line and line.columns else entered.co_name)
        subject = f"{name}() is" if name else "this step runs"
        reason = f"{subject} library code that pijit cannot trace ({reason})"
    causes = filter(None, (trace.strategy.inlined.get(frame.function.code) for frame in frames))
    if kind == "too-large" and (cause := next(causes, None)):
        reason += f", in a recursion that must be inlined: {cause}"
    if not line:
        return Break(kind, reason, trace.builder.position)
    frame, code = frames[-1], frames[-1].function.code
    shown = (x for x in reversed(frames) if library_of(x.function.code.co_filename) != "pijit")
    loops = (each.flow.loop_line(each.block, each.function.code) for each in shown)
    position = Position(code.co_filename, frame.line, code.co_name)
    columns = line.columns if line.number == frame.line else None
    operands = _operands(frame)
    packages = [entered and package_of(entered.co_filename), *map(_package_behind, operands)]
    library = next(filter(None, packages), None)
    about = next(filter(None, map(_given_class, operands)), None)
    return Break(kind, reason, position, columns, next(filter(None, loops), None), library, about)


def line_of(code: CodeType, unit: int) -> Line:
    """Return the line of a unit, with the columns of the step that it makes."""
    step = listing_of(code).units[unit].instrs[-1]
    at, file = step.location, code.co_filename
    if not (at and at.lineno):
        return Line(file, code.co_firstlineno)
    columns = columns_of(file, at.lineno, at.end_lineno, at.col_offset, at.end_col_offset)
    return Line(file, at.lineno, columns)


def _operands(frame: FrameState) -> list[Thing]:
    """Return what the frame's present unit takes from the stack, with a method's object for it."""
    before, following = frame.stack_before, listing_of(frame.function.code).units[frame.unit + 1 :]
    depth = min(len(following[0].stack or ()) if following else 0, len(before))
    return [x.receiver if isinstance(x, Method) else x for x in before[max(depth - 1, 0) :]]


def _package_behind(thing: Thing) -> str | None:
    """Return the package of a function or of an object's class, or "str" for run-time text."""
    real = _owner(thing.real if isinstance(thing, Outside | Unread) else thing)
    kind = type(real) if isinstance(thing, Outside | Unread) else class_of(thing)
    if kind is str and isinstance(thing, Symbolic):
        return "str"
    named = real if issubclass(type(real), type | BuiltinFunctionType) else kind
    package = _module_of(named).partition(".")[0]
    return None if package in ("builtins", "numpy", "pijit", "__main__") else package


def _module_of(named: object) -> str:
    return str(getattr(named, "__module__", ""))


def _owner(real: Any) -> Any:
    """Return the object that a method is bound to, and anything else as it is."""
    is_method = type(real) in (MethodType, BuiltinFunctionType)
    return real.__self__ if is_method and type(real.__self__) is not ModuleType else real


def _given_class(thing: Thing) -> str | None:
    """Return the `foreign_class` of a thing that was in the frame when the trace began."""
    source = getattr(thing, "source", None)
    if not isinstance(source, Source) or not source.expression.startswith(("args[", "kwargs[")):
        return None
    return foreign_class(thing.real) if isinstance(thing, Outside | Unread) else None


def foreign_class(real: Any) -> str | None:
    """Return the name of a value's class if no graph can hold such a value, or else None."""
    kind = type(real := _owner(real))
    if kind is np.ndarray or issubclass(kind, np.generic):
        return None if type_of(real) else f"array of {real.dtype}"
    file = getattr(sys.modules.get(module := _module_of(kind)), "__file__", None)
    is_users = module == "__main__" or (type(file) is str and library_of(file) in (None, "pijit"))
    is_held = is_users or callable(real) or any(kind is each for each in _HELD)
    return None if is_held else kind.__qualname__
