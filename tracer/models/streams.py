"""This emits random draws, whichever library's generator they come from.

Each call of a generator's method becomes exactly one node, a host call that native code may spare
with a C routine. So the method itself is the reference and raises its own errors, and a redo can
count the calls. A draw of items takes their places in that one node, and then only indexes.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pijit._support import generators
from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import FLOAT, INT, Type
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS
from pijit.ops.numpy.operands import as_operand
from pijit.ops.primitives.runtime import as_size
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import Act
from pijit.tracer.models import arrays, hosts, polyfills_draws
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Made, Outside, Target, Thing

MOST_STREAMS = 64  # as in `streams.h`
_CLASSES = (np.random.Generator, np.random.RandomState, random.Random)


class Routine(NamedTuple):
    """This names a function of `distributions.h`, or else of `picks.h`."""

    name: str
    constants: tuple[int, ...] = ()  # they follow the parameters
    is_by_element: bool = True


def operand(tracer: Tracer, thing: Thing) -> Value:
    return as_operand(arrays.operands(tracer, thing, "a random draw"))


def fits(value: Value, is_whole: bool = False) -> bool:
    """Return whether C converts a parameter to an int64 or a double as NumPy does."""
    return bool(np.can_cast(value.dtype, INT if is_whole else FLOAT))


def may_be_active(tracer: Tracer, name: str, parameters: Sequence[Value]) -> bool:
    """Return whether a gradient that is being traced may be wanted for a location or a scale."""
    parameters = parameters[name.startswith("gamma") :]  # its first is a shape
    is_varied = any(each.literal is None and each.type.is_float for each in parameters)
    return is_varied and bool(tracer.open_sweeps)


def draw(
    tracer: Tracer,
    method: Target,
    generator: Thing,
    parameters: Sequence[Value],
    gives: Type,
    routine: Routine | None,
    options: Kwargs | None = None,
) -> Array:
    """Emit `method(generator, *parameters, **options)`, which the routine does in native code."""
    generator = tracer.reader.force(generator)
    native: dict[str, object] | None = None
    number, key = _numbered(tracer, generator)
    if routine and class_of(generator) in _CLASSES and number < MOST_STREAMS:
        native = {
            "routine": routine.name,
            "stream": (number, key, 0) if isinstance(key, str) else (number, None, key),
            "arity": len(parameters),
            "constants": routine.constants,
            "is_by_element": routine.is_by_element,
        }
    args = generator, *map(Array, parameters)
    drawn = hosts.call(tracer, method, args, options or {}, gives, Act.DRAWS, native)
    assert isinstance(drawn, Array)
    return drawn


def in_python(
    tracer: Tracer, method: Target, args: Args, kwargs: Kwargs, gives: Type | None = None
) -> Thing:
    """Emit a call of a generator's method that has no C routine, such as `seed`."""
    _numbered(tracer, tracer.reader.force(args[0]))
    return hosts.call(tracer, method, args, kwargs, gives, Act.DRAWS)


def _numbered(tracer: Tracer, generator: Thing) -> tuple[int, str | int]:
    """Return a generator's number in this trace, and its guards' variable or its slot."""
    if not isinstance(generator, Made | Outside) or hosts.has_own_methods(class_of(generator)):
        raise Unsupported("opaque-call", "the generator's class has methods of the program's own")
    known, guards = tracer.exits.generators, tracer.reader.guards
    if isinstance(generator, Outside):  # all the functions of `random`, for one, lead to the same
        same = (x for x in known.values() if isinstance(x, Outside) and x.real is generator.real)
        if (first := next(same, generator)) is not generator:
            guards.require_identity(first.source, generator.source, is_same=True)
        key: str | int = guards.load(first.source)
    else:
        key = generator.slot
    known.setdefault(key, generator)
    return list(known).index(key), key


def can_draw_again(tracer: Tracer) -> bool:
    """Return whether a redo could repeat the trace's draws, and guard it if so."""
    guards, test = tracer.reader.guards, generators.can_be_copied
    outside = [each for each in tracer.exits.generators.values() if isinstance(each, Outside)]
    if not all(test(each.real) for each in outside):
        return False
    for each in outside:
        why = f"{each.source.label} has one of the usual bit generators"
        guards.require_answer(test, each.source, gives=True, why=why)
    return True


@contextmanager
def within_bounds(tracer: Tracer) -> Iterator[None]:
    """Emit no checks of the block's indices, which are drawn places.

    Such a check would lie between a draw and the user's next instruction, where it has no frames.
    """
    builder, usual = tracer.builder, tracer.builder.takes_check
    builder.takes_check = lambda holds, reason: reason == OUT_OF_BOUNDS or usual(holds, reason)
    try:
        yield
    finally:
        builder.takes_check = usual


def length_of(tracer: Tracer, items: Thing) -> Dim:
    return as_size(arrays.operands(tracer, tracer.call(len, (items,)), "len"), minimum=0)


def reorder(tracer: Tracer, items: Thing, order: Array) -> None:
    """Put the items of an array or a list in a drawn order."""
    is_array = arrays.is_mutable(items)
    restated = polyfills_draws.reorder_array if is_array else polyfills_draws.reorder_list
    with within_bounds(tracer):
        tracer.call_polyfill(restated, items, order)


def new_generator(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    """Emit the making of a generator. Nothing outside may share its state."""
    for seed in map(tracer.reader.force, (*args, *kwargs.values())):
        is_own_bits = isinstance(seed, Made) and issubclass(seed.kind, np.random.BitGenerator)
        if hosts.is_hosted(class_of(seed)) and not is_own_bits:
            raise Unsupported("call-form", "a generator is made from another")
    kind = target if isinstance(target, type) else np.random.Generator
    if hosts.has_own_methods(kind):
        raise Unsupported("opaque-call", "the generator's class has methods of the program's own")
    return hosts.call(tracer, target, args, kwargs, kind)
