"""This turns the exception that ended a trace into a failure, in the user's own names and lines."""

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import is_followed, library_of
from pijit.ir.graph import Position
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.deopt.exits import Exits
from pijit.tracer.state.breaks import Break, Broken, Failure
from pijit.tracer.state.exceptions import is_in_try
from pijit.tracer.trace import Trace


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
        entered = entered if library_of(code.co_filename) == "pijit" else code.co_name
    if entered and kind != "exception":
        kind = "opaque-call"
        reason = f"{entered}() is library code that pijit cannot trace ({reason})"
    causes = filter(None, (trace.strategy.inlined.get(frame.function.code) for frame in frames))
    if kind == "too-large" and (cause := next(causes, None)):
        reason += f", in a recursion that must be inlined: {cause}"
    if not frames:
        return Break(kind, reason, trace.builder.position)
    frame, code, columns = frames[-1], frames[-1].function.code, None
    location = listing_of(code).units[frame.unit].instrs[-1].location
    if location and location.lineno == location.end_lineno and location.end_col_offset:
        columns = location.col_offset or 0, location.end_col_offset
    shown = (x for x in reversed(frames) if library_of(x.function.code.co_filename) != "pijit")
    loops = (each.flow.loop_line(each.block, each.function.code) for each in shown)
    position = Position(code.co_filename, frame.line, code.co_name)
    return Break(kind, reason, position, columns, next(filter(None, loops), None))
