"""Lets a definition such as `polyval` repeat a step, without a copy of it for each repeat."""

from collections.abc import Callable

from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import control
from pijit.ops.primitives.runtime import size_value

MOST_UNROLLED = 16  # steps
STEPS_PER_TRIP = 8  # they fuse into one sweep of the memory, and share one entry on the tape

Step = Callable[[Dim, Value], Value]


def folded(count: Dim, step: Step, first: Value) -> Value:
    """Emit `value = step(index, value)` for each index below `count`. The type must not change."""
    if isinstance(count, int) and count <= MOST_UNROLLED:
        return _unrolled(0, count, step, first)
    trips, spare = count // STEPS_PER_TRIP, count % STEPS_PER_TRIP

    def trip(index: Dim, value: Value) -> Value:
        return _unrolled(spare + index * STEPS_PER_TRIP, STEPS_PER_TRIP, step, value)

    return _looped(trips, trip, _looped(spare, step, first) if spare != 0 else first)


def _unrolled(start: Dim, count: int, step: Step, value: Value) -> Value:
    for offset in range(count):
        value = step(start + offset, value)
    return value


def _looped(count: Dim, step: Step, first: Value) -> Value:
    builder = current()
    with builder.inside(body := Graph("body")):
        index = builder.loop_index(count)
        carried = Value(first.type._replace(equals=None))
        body.inputs = [Value(Type(INT, (), Kind.PYTHON, index)), carried]
        body.outputs = [builder.literal(True, BOOL), step(index, carried)]
    return control.emit(control.loop, [size_value(count), first], body)[1]
