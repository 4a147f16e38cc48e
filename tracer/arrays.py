"""Calls that become graph nodes, and the identity of the arrays that they make."""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit._errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Size
from pijit.ir.types import Kind
from pijit.ops.functions import apply, as_callable, definition_of, name_of
from pijit.ops.functions.registry import is_view_of
from pijit.ops.functions.ufuncs import split_out, stored_as
from pijit.tracer.values import Array, Replay, class_of, is_atom, is_container, map_parts

if TYPE_CHECKING:
    from pijit.tracer.calls import Tracer


def call_definition(tracer: "Tracer", target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    out, args, kwargs = split_out(target, args, kwargs)
    args, kwargs = tracer.reader.force_all((args, kwargs))
    result = apply(target, *_operands((args, kwargs), target))
    if out is not None:
        return update(tracer.reader.force(out), result)
    definition = definition_of(target)
    assert definition
    if not definition.may_alias:
        return _stand_ins(result)
    replay = Replay(as_callable(target), args, kwargs)
    bases = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Array)]
    if isinstance(result, Value):
        return _view_or_fresh(result, bases, replay)
    return type(result)(
        _view_or_fresh(part, bases, Replay(operator.getitem, (replay, index), {}))
        for index, part in enumerate(result)
    )


def _operands(thing: Any, target: Any) -> Any:
    if isinstance(thing, Array):
        return thing.value
    if is_container(thing):
        return map_parts(lambda part: _operands(part, target), thing)
    if not is_atom(thing) and not isinstance(thing, Size):
        what = class_of(thing).__name__
        raise Unsupported("data-type", f"{name_of(target)}() is given a {what}")
    return thing


def _stand_ins(result: Any) -> Any:
    if not isinstance(result, Value):
        return map_parts(_stand_ins, result)
    if result.literal is not None and result.type.kind is not Kind.ARRAY:
        return result.type.python_class(result.literal)
    return Array(result)


def _view_or_fresh(result: Value, candidates: list[Array], replay: Replay) -> Any:
    bases = [base for base in candidates if is_view_of(result, base.value)]
    if not bases or result.type.kind is not Kind.ARRAY:
        return _stand_ins(result)
    if len(bases) == 1 and bases[0].value is result:
        return bases[0]
    return Array(result, replay=replay, bases=[(base, base.value) for base in bases])


def is_mutable(thing: Any) -> bool:
    return class_of(thing) is np.ndarray


def update(target: Any, result: Value) -> Array:
    """Overwrite a whole array. If the function made it, nobody else can see the old value."""
    if not isinstance(target, Array) or target.source or target.replay:
        raise Unsupported("array-write", "an argument, outside array or view is updated in place")
    target.current = stored_as(result, target.value.type)
    return target
