"""These models turn calls into graph nodes: functions of arrays, and writes into arrays."""

import functools
import operator
from typing import Any, TypeGuard

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import leaves
from pijit.ir.graph import Value
from pijit.ir.sizes import Size
from pijit.ir.types import Kind
from pijit.ops.numpy import assignment
from pijit.ops.numpy.grids import SUBSCRIPTED
from pijit.ops.numpy.operands import as_operand
from pijit.ops.numpy.registry import apply, as_callable, definition_of, name_of, view_steps
from pijit.ops.numpy.statistics import as_mask
from pijit.ops.numpy.ufuncs import split_out
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import iota
from pijit.ops.primitives.runtime import least
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import checks, crossings, list_arrays, polyfills
from pijit.tracer.models.registry import handles
from pijit.tracer.restated.deques import Deque
from pijit.tracer.state import elision
from pijit.tracer.state.kinds import class_of, is_atom, is_container, map_parts
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.memory_orders import is_contiguous
from pijit.tracer.state.values import (
    Args,
    Array,
    Growing,
    Kwargs,
    Outside,
    Range,
    Replay,
    Result,
    Rows,
    Sharing,
    Target,
    Thing,
)

_SHARING = {
    **dict.fromkeys(
        (np.reshape, np.ndarray.reshape, np.ravel, np.ndarray.ravel, np.ascontiguousarray),
        Sharing.BY_LAYOUT,
    ),
    **dict.fromkeys((np.broadcast_to, np.broadcast_arrays, np.einsum), Sharing.READ_ONLY),
    **dict.fromkeys((np.diag, np.diagonal, np.ndarray.diagonal), Sharing.READ_ONLY),
}
_LEFT_OUT = type(vars(np)["_NoValue"])  # NumPy's own code passes it on for a missing option
_FILL_IN_STEPS = (np.concatenate, np.stack, np.ptp)  # they read on after a write to `out`
# Views whose nodes pass through a reshape that NumPy does not make, or makes by another rule.
_STRIDED_VIEWS = {
    *(np.einsum, np.diag, np.diagonal, np.ndarray.diagonal),
    *(np.ascontiguousarray, np.ravel, np.ndarray.ravel, np.imag, np.ndarray.imag),
}


def call_definition(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    out, args, kwargs = split_out(target, args, kwargs)
    args, kwargs = tracer.reader.force_all((args, kwargs))
    kwargs = {name: arg for name, arg in kwargs.items() if class_of(arg) is not _LEFT_OUT}
    user = name_of(target)
    values = tuple(
        [
            operands(tracer, x, user, target is operator.getitem and n == 1)
            for n, x in enumerate(args)
        ]
    )
    named_values = operands(tracer, kwargs, user) if kwargs else {}
    result = apply(target, values, named_values, warn=functools.partial(checks.deprecate, tracer))
    if out is not None:
        out = _writable(tracer.reader.force(out))
        if target in _FILL_IN_STEPS and crossings.shares_owner(args, out):
            crossings.refuse(f"an argument of {name_of(target)}()")
        return _fill_out(tracer, target, out, result)
    definition = definition_of(target)
    assert definition
    if definition.may_alias:
        given = zip((*args, *kwargs.values()), (*values, *named_values.values()), strict=True)
        bases = [(arg, value) for arg, value in given if is_mutable(arg)]
        replay = Replay(as_callable(target), args, kwargs)
        if target in (np.array, np.ascontiguousarray) and args and tracer.reader.boxed_inputs:
            replay = Replay(_converted, (target, *args), kwargs)
        found: Thing = _maybe_views(tracer, target, result, replay, bases)
    else:
        found = _stand_ins(result)
    for place, array in enumerate(leaves(found)):
        if isinstance(array, Array) and _is_laid_out_by(target, array, (*args, *kwargs.values())):
            is_plain = definition.is_in_c_order or is_contiguous(target, values, array.held)
            call = None if is_plain else Replay(target, *_as_they_are(tracer, (args, kwargs)))
            takeable = elision.candidates(target, args, array.held.type) if call else []
            reusable = tuple((x, tracer.memory.test_of_namelessness(x)) for x in takeable)
            array.origin = call and Result(call, place, reusable)
    return found


def _converted(function: Any, a: object, /, *args: object, **kwargs: object) -> object:
    """Call a conversion such that a Tensor gives a Tensor, which takes NumPy's `like`."""
    return function(a, *args, **kwargs, like=a if hasattr(a, "__array_function__") else None)


def _is_laid_out_by(target: Target, result: Array, given: Args) -> bool:
    """Return whether the call decides the result's layout, as it does not for most views."""
    is_new = not any(result is each for each in given)
    return is_new and (not result.view or target in _STRIDED_VIEWS)


def _as_they_are(tracer: Tracer, thing: Thing) -> Any:
    """Return a call's arguments in new containers, which later code cannot change."""
    if isinstance(thing, Rows):
        return list_arrays.sample(tracer, thing)
    if isinstance(thing, Range | Outside):
        return operands(tracer, thing, "a call")
    return map_parts(functools.partial(_as_they_are, tracer), thing)


def _maybe_views(
    tracer: Tracer, target: Target, result: Any, replay: Replay, bases: list[tuple[Array, Value]]
) -> Any:
    sharing = _SHARING.get(target, Sharing.ALWAYS)
    if isinstance(result, Value) and any(value.dtype != result.dtype for _, value in bases):
        sharing = Sharing.READ_ONLY  # a part of complex numbers; CPython does a write to it
    is_zeros = target in (np.imag, np.ndarray.imag) and bases and not bases[0][1].type.is_complex
    if is_zeros or (target in (np.broadcast_to, np.diagonal) and not bases):
        constant = tracer.memory.view(Array(result), result, (), Sharing.READ_ONLY)
        constant.replay = replay
        return constant
    if isinstance(result, Value):
        return _view_or_fresh(tracer, result, bases, replay, sharing)
    return type(result)(
        _view_or_fresh(tracer, part, bases, Replay(operator.getitem, (replay, index), {}), sharing)
        for index, part in enumerate(result)
    )


def operands(tracer: Tracer, thing: Thing, user: str, is_index: bool = False) -> Any:
    """Return the thing with graph values in place of arrays. Errors name the function `user`."""
    thing = tracer.reader.force(thing)
    if isinstance(thing, Array):
        return tracer.memory.read(thing)
    if class_of(thing) is Deque and not is_index:
        return operands(tracer, tracer.call(list, (thing,)), user)
    if isinstance(thing, Rows):
        if is_index and class_of(thing) is tuple:
            raise Unsupported("list", "a tuple whose length varies is a subscript")
        return list_arrays.stacked(tracer, thing, is_index)
    if isinstance(thing, Growing):
        tracer.heap.demand(thing.source)
    if isinstance(thing, Range):
        return tracer.concrete(thing)
    if is_container(thing):
        return map_parts(lambda part: operands(tracer, part, user, is_index), thing)
    if isinstance(thing, Outside) and any(thing.real is maker for maker in SUBSCRIPTED):
        return tracer.reader.constant(thing.real, thing.source)
    if not is_atom(thing) and not isinstance(thing, Size):
        raise Unsupported("data-type", f"{user}() is given a {class_of(thing).__name__}")
    return thing


def _stand_ins(result: object) -> Any:
    if not isinstance(result, Value):
        return map_parts(_stand_ins, result)
    if result.literal is not None and result.type.kind is not Kind.ARRAY:
        return result.type.python_class(result.literal)
    return Array(result)


def _view_or_fresh(
    tracer: Tracer,
    result: Value,
    bases: list[tuple[Array, Value]],
    replay: Replay,
    sharing: Sharing,
) -> Any:
    found = [(base, view_steps(result, value)) for base, value in bases]
    views = [(base, steps) for base, steps in found if steps is not None]
    if not views:
        return _stand_ins(result)
    base, steps = views[0]
    if any(other is not base for other, _ in views):
        raise Unsupported("call-form", "views are taken of equal arrays in one call")
    if not steps and sharing is Sharing.ALWAYS:
        return base
    view = tracer.memory.view(base, result, steps, sharing)
    view.replay = replay if view.view else None
    return view


def is_mutable(thing: Thing) -> TypeGuard[Array]:
    return isinstance(thing, Array) and class_of(thing) is np.ndarray


def _writable(thing: Thing) -> Array:
    if not isinstance(thing, Array) or not is_mutable(thing):
        raise WouldRaise(f"a {class_of(thing).__name__} cannot be written to")
    return thing


def _fill_out(tracer: Tracer, target: Target, out: Array, result: Any) -> Array:
    type_ = out.held.type
    fits = isinstance(result, Value) and (result.dtype, result.shape) == (type_.dtype, type_.shape)
    if not isinstance(target, np.ufunc) and not fits:
        raise Unsupported("call-form", "`out=` is compiled only if it has the result's own type")
    if target in (np.dot, np.ndarray.dot) and out.view:
        raise Unsupported("call-form", "dot() may refuse a view as `out=`")
    return update(tracer, out, result)


def update(tracer: Tracer, target: Array, result: Value) -> Array:
    value, view = assignment.stored_as(result, target.held.type), target.view
    steps = [step.primitive for step in view.steps] if view else []
    if view and steps in ([el.real_part], [complexes.imag_part]) and not owner_of(target).source:
        real, imag = complexes.parts(tracer.memory.read(view.base))
        both = (value, imag) if steps == [el.real_part] else (real, value)
        update(tracer, view.base, complexes.make_complex(*both))
    else:
        tracer.memory.replace(target, value)
    return target


def set_item(tracer: Tracer, owner: Thing, index: Thing, given: Thing) -> None:
    key = operands(tracer, index, "an assignment", is_index=True)
    value = operands(tracer, given, "an assignment")
    _check_crossing(tracer, owner := _writable(owner), *tracer.reader.force_all((index, given)))
    buffer = tracer.memory.for_writing(owner)
    # `a[k] += v` ends by assigning the view that it has already updated.
    view = given if isinstance(given, Array) and given.view and _is_basic(key) else None
    if view is None or not tracer.memory.is_view(view, assignment.Target(buffer, key).view):
        assignment.setitem(buffer, key, value)


def _check_crossing(tracer: Tracer, array: Array, index: Thing, given: Thing) -> None:
    is_own_mask = index is not array and crossings.shares_owner(index, array)
    if not is_own_mask and not crossings.shares_owner(given, array):
        return
    key = operands(tracer, index, "an assignment")
    if assignment.is_whole_mask(key, array.held.ndim):
        crossings.refuse("a mask, or what is assigned under it,")
    if _is_basic(key):
        if not isinstance(given, Array):
            crossings.refuse("an item of an assigned sequence")
        target = call_definition(tracer, operator.getitem, (array, index), {})
        if isinstance(target, Array) and target.held.ndim == 1:
            crossings.check_vector(tracer.memory, target, given)


def _is_basic(key: Thing) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return not any(
        isinstance(x, list | tuple) or (isinstance(x, Value) and x.type.kind is Kind.ARRAY)
        for x in items
    )


@handles(np.ndarray.fill)
def fill(tracer: Tracer, owner: Thing, value: Thing, /) -> None:
    if as_operand(operands(tracer, value, "fill")).shape:
        raise WouldRaise("an array is filled with a sequence")
    set_item(tracer, owner, ..., value)


def reorder(
    function: Target, tracer: Tracer, owner: Thing, /, *args: Thing, **options: Thing
) -> None:
    """Trace a method that does in place what `function` does to a copy."""
    if any(each is None for each in (*args, options.get("axis", -1))):
        raise Unsupported("call-form", f".{function.__name__}() is compiled along one axis")
    result = call_definition(tracer, function, (_writable(owner), *args), options)
    update(tracer, _writable(owner), tracer.memory.value_of(result))


@handles(np.fill_diagonal)
def fill_diagonal(tracer: Tracer, a: Thing, val: Thing) -> None:
    shape = _writable(a).held.shape
    if len(shape) != 2 or as_operand(operands(tracer, val, "fill_diagonal")).shape:
        raise Unsupported("call-form", "fill_diagonal() is compiled for a matrix and a scalar")
    diagonal = Array(iota(length=least(*shape)))
    set_item(tracer, a, (diagonal, diagonal), val)


@handles(np.copyto)
def copy_to(tracer: Tracer, dst: Thing, src: Thing, *, where: Thing = True) -> None:
    value, dtype = as_operand(operands(tracer, src, "copyto")), _writable(dst).held.dtype
    is_weak = value.type.kind is Kind.PYTHON
    natural = np.result_type(value.type.python_class(), dtype) if is_weak else value.dtype
    if not np.can_cast(natural, dtype, "same_kind"):
        raise WouldRaise(f"{value.dtype} cannot be copied into {dtype}")
    if where is not True:
        mask = as_mask(operands(tracer, where, "copyto"), tracer.memory.value_of(dst))
        src = Array(
            el.where(
                mask,
                assignment.assigned(value, dtype, mask.shape, is_basic=False),
                tracer.memory.value_of(dst),
            )
        )
    set_item(tracer, dst, ..., src)


def ufunc_at(ufunc: np.ufunc, tracer: Tracer, a: Thing, indices: Thing, b: Thing, /) -> None:
    """Trace `ufunc.at` as a loop, unless it is a plain sum, whose order is free."""
    key, value = operands(tracer, (indices, b), f"{ufunc.__name__}.at")
    if assignment.is_plain_sum(ufunc, _writable(a).held, value):
        assignment.ufunc_at(ufunc, tracer.memory.for_writing(_writable(a)), key, value)
    else:
        tracer.call_polyfill(polyfills.ufunc_at, ufunc, a, indices, b)


handles(np.ndarray.sort)(functools.partial(reorder, np.sort))
handles(np.ndarray.partition)(functools.partial(reorder, np.partition))
for _name in "add subtract multiply divide maximum minimum bitwise_or bitwise_xor".split():
    handles(getattr(np, _name).at)(functools.partial(ufunc_at, getattr(np, _name)))
