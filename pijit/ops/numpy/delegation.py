"""Definitions that leave the value to the real function, and spell only a formula to differentiate.

Such a definition is a generator. It yields the types of the results, and then a formula for them,
or nothing more if these options have no derivative. The real call has accepted the arguments by
then, so the formula checks nothing. If that call raises, or gives other types, CPython makes it.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np

from pijit._support.trees import leaves
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Size
from pijit.ir.types import FLOAT, Kind, Type
from pijit.ops.numpy.arguments import Operand, Results
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.operands import as_array, as_operand
from pijit.ops.numpy.options import SEQUENCES, as_dtype
from pijit.ops.numpy.registry import implements, name_of
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.guides import Form, delegate, guided
from pijit.ops.primitives.library import results
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.runtime import ensure

Steps: TypeAlias = Iterator[Type | Value | tuple[Type, ...] | tuple[Value, ...]]
S = TypeVar("S", bound=Callable[..., Steps])

_TAGS = {Kind.ARRAY: "array", Kind.SCALAR: "scalar", Kind.PYTHON: "number"}


def delegates(*targets: Any, is_in_c_order: bool = False) -> Callable[[S], S]:
    """Register the decorated generator as the definition of `targets`."""

    def register(steps: S) -> S:
        for target in targets:
            definition = functools.wraps(steps)(functools.partial(_emit, target, steps))
            implements(target, is_in_c_order=is_in_c_order)(definition)
        return steps

    return register


def _emit(target: Any, steps: Callable[..., Steps], /, *args: object, **kwargs: object) -> Results:
    remaining = steps(*args, **kwargs)
    *found, is_accepted = real_call(target, _each(next(remaining)), args, kwargs)
    ensure(is_accepted, f"{name_of(target)}() rejects its arguments")
    varying = (x for x in leaves((args, kwargs)) if isinstance(x, Value) and x.literal is None)
    if found[0].type.is_inexact and any(x.type.is_inexact for x in varying):
        with unchecked():
            for number, formula in enumerate(_each(next(remaining, ()))):
                like = found[number]
                found[number] = guided(like, conformed(el.cast(formula, like.dtype), like.shape))
    return tuple(found) if found[1:] else found[0]


@contextmanager
def unchecked() -> Iterator[None]:
    """Emit a guide without its checks, which would keep it in the graph that is to run."""
    builder = current()
    takes_check, builder.takes_check = builder.takes_check, lambda holds, otherwise: True
    try:
        yield
    finally:
        builder.takes_check = takes_check


def _each(one_or_many: Any) -> tuple[Any, ...]:
    return one_or_many if type(one_or_many) is tuple else (one_or_many,)


def real_call(
    target: Any, types: Sequence[Type], args: tuple[object, ...], kwargs: Mapping[str, object]
) -> tuple[Value, ...]:
    """Emit a call of a module's function. Return its results, and whether it gave these types."""
    operands = [filled(0, each.dtype, (0, *each.shape)) for each in types]
    given = _form(args, operands)
    named = tuple((key, _form(thing, operands)) for key, thing in kwargs.items())
    name = f"{target.__module__}:{target.__name__}"
    return results(delegate, *operands, name=name, count=len(types), given=given, named=named)


def _form(thing: Any, operands: list[Value]) -> Form:
    """Describe an argument, and add the graph values in it to `operands`."""
    if isinstance(thing, SEQUENCES):
        return "tuple" if isinstance(thing, tuple) else "list", *(_form(x, operands) for x in thing)
    if thing is None or type(thing) in (bool, int, str):
        return "constant", thing
    if isinstance(thing, type | np.dtype):
        return "constant", as_dtype(thing)
    operands.append(as_operand(thing))
    return (_TAGS[operands[-1].type.kind],)


def widened(*operands: Operand) -> list[Value]:
    """Return the operands as arrays of doubles, which are all complex if one is."""
    arrays = list(map(as_array, operands))
    dtype = as_dtype(np.result_type(FLOAT, *(x.dtype for x in arrays)))
    return [el.cast(x, dtype) for x in arrays]


def as_real(number: object) -> Value:
    """Return a real number or size as a double."""
    return el.cast(as_array(number), FLOAT)


def constant_of(number: object) -> Any:
    """Return a number as Python's own if it is known while tracing, and else None."""
    x = None if isinstance(number, Size) else as_operand(number)
    return None if x is None or x.literal is None or x.shape else x.literal.item()
