"""The recorder follows gradients through code that CPython runs, where Tensors alone cannot.

That code is rewritten to report its operations and calls here. A plain array that is given a value
with a gradient gets a shadow, which is then used wherever the array or a view of it is.
"""

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit._support import remedies
from pijit._support.classes import class_attribute
from pijit._support.devices import is_on_device
from pijit._support.trees import SEQUENCES, leaves, map_leaves
from pijit.autograd import (
    array_likes,
    disguises,
    matrices,
    opaque,
    printed,
    round_trips,
    shadows,
    storage,
)
from pijit.autograd.aliases import Arguments, Data, Follow, Function
from pijit.autograd.excerpts import Excerpt
from pijit.autograd.leftovers import restore_arrays
from pijit.autograd.modes import WITHIN, Within, is_nested, setting
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE, Recording, lift
from pijit.autograd.tensor import WRITERS, Tensor, call_on_tensors, needs_gradient, unboxed
from pijit.ops.numpy.registry import definition_of, is_hashable, name_of
from pijit.tracer.state.callers import Tensors

_NUMBERS = (Tensor, np.ndarray, np.float64, float, int)
_REFLECTED = {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"}
OPERATORS = (*_REFLECTED, *(f"i{name}" for name in _REFLECTED), "neg", "getitem", "setitem")
_ON_ARRAYS = set(OPERATORS) - {"getitem"}


def is_active() -> bool:
    return ACTIVE.get() is not None


@contextlib.contextmanager
def recording(callee: Follow) -> Iterator[None]:
    """Follow gradients through plain Python in the block, or join a recorder that is running.

    `callee` rewrites a callable so that it reports to the recorder.
    """
    if is_active():
        yield
        return
    active = Recording(callee)
    shadows.LIVE[id(active)] = active
    try:
        with setting(ACTIVE, active):
            yield
        shadows.check_mirrors(active)
    finally:
        del shadows.LIVE[id(active)]
        if WITHIN.get() is Within.TRANSFORM or active.has_items:
            restore_arrays(active.touched.values())
        active.touched.clear()  # a seal among these refers back to the recording
        active.handles.clear()


def tensors(is_recording: bool) -> Tensors:
    """Return the functions by which the tracer reads, writes and inspects Tensors."""
    hooks = (lift, touch, array_likes.hides, array_likes.mirrored) if is_recording else ()
    return Tensors(
        _data_of, overwrite, _are_apart, needs_gradient, is_nested, matrices.call, *hooks
    )


def _data_of(thing: object) -> Data | None:
    return thing._data if type(thing) is Tensor else None


def overwrite(target: Any, value: Any, mask: Any = None) -> None:
    """Copy `value` into `target` only where `mask` is true, as other threads may write the rest."""
    if type(value) is Excerpt:
        value.write_to(target)
        return
    key = ... if mask is None or (mask := unboxed(mask)).all() else mask
    _set_item(target, key, value if key is ... else value[key])


def _are_apart(written: Arguments, only_read: Arguments) -> bool:
    roots = [id(storage.root_of(x)) if type(x) is Tensor else None for x in written + only_read]
    return all(root is None or roots.count(root) == 1 for root in roots[: len(written)])


def lifted(tree: object) -> Any:
    """Return nested values with each plain array that carries a gradient replaced by its Tensor."""
    if is_active() and any(lift(leaf) is not leaf for leaf in leaves(tree)):
        return map_leaves(lift, tree)
    return tree


def iterable(thing: Any) -> Any:
    """Return what a loop should iterate over, so that its items keep their gradients."""
    if type(thing) is np.ndarray and thing.ndim == 1 and thing.dtype.kind in "fc":
        return (lift(thing)[index] for index in range(len(thing)))  # a shadow may be made midway
    if array_likes.has_shadow(thing):
        return array_likes.iterable(thing)
    thing = round_trips.iterated(thing)
    if method := python_method(thing, "iter"):
        thing = method()
    is_stepped = python_method(thing, "next") and not hasattr(thing, "send")
    return stepped(thing) if is_stepped else lift(thing)


def stepped(iterator: object) -> Iterator[object]:
    """Yield the items of an iterator, with the recorder following its `__next__`."""
    with contextlib.suppress(StopIteration):
        while step := python_method(iterator, "next"):
            yield step()


class _Manager:
    """A `_Manager` wraps a context manager, so the recorder follows `__enter__` and `__exit__`."""

    def __init__(self, enter: Function, leave: Function) -> None:
        self._enter, self._leave = enter, leave

    def __enter__(self) -> object:
        return self._enter()

    def __exit__(self, *error: object) -> object:
        return self._leave(*error)


def manager(thing: object) -> object:
    enter, leave = python_method(thing, "enter"), python_method(thing, "exit")
    return _Manager(enter, leave) if enter and leave else thing


def python_method(thing: object, name: str) -> Function | None:
    """Return the method `__name__` of `thing`, rewritten for the recorder; None if not Python."""
    method = getattr(type(thing), f"__{name}__", None)
    if type(method) is not types.FunctionType or type(thing) is Tensor:
        return None
    return functools.partial(reporting(method), thing)


def touch(holder: object) -> None:
    """Note an object in which a Tensor may have been stored, to put an array back afterwards."""
    if active := ACTIVE.get():
        active.touched[id(holder)] = holder


def touch_scopes(function: types.FunctionType) -> None:
    for holder in (function.__globals__, *(function.__closure__ or ())):
        touch(holder)


def reporting(function: Function) -> Function:
    """Return the function in a form that reports to the recorder, if one is running."""
    active = ACTIVE.get()
    return active.callee(function) if active else function


def operate(step: tuple[Any, ...]) -> Any:
    """Apply an operator, a subscript or an attribute access, given as `(*operands, function)`."""
    *operands, function = step
    first = operands[0]
    if (result := matrices.operated(function, operands)) is not NotImplemented:
        return result
    if function not in (getattr, setattr) and array_likes.is_due(function, operands, {}):
        return array_likes.call(
            function, tuple(operands), {}, functools.partial(as_operation, function)
        )
    if function is operator.setitem:
        return _set_item(*operands)
    if function is operator.mod and type(first) is str:
        return printed.noted(first % unboxed(operands[1]), operands[1])
    if function in (setattr, operator.iadd, operator.ior) and type(first) not in _NUMBERS:
        touch(first)
    if function in (getattr, setattr):
        return access(function, *operands)
    result = _by_python_method(function.__name__.strip("_"), operands)
    if result is not NotImplemented:
        return result
    if type(first) in (np.flatiter, memoryview):
        return call_numerical(function, *operands)
    if function.__name__.strip("_") in _ON_ARRAYS and np.ndarray in map(type, operands):
        # NumPy looks into lists, and asks other objects for their arrays.
        operands = [call_numerical(np.asarray, x) if type(x) in SEQUENCES else x for x in operands]
        if shadows.hidden_in(*map(lift, operands)):
            return call_numerical(function, *operands)
    return function(*map(lift, operands))


def access(function: Function, owner: object, name: str, *value: object) -> Any:
    """Get or set an attribute, with the recorder following properties and `__getattr__`."""
    kind: Any = type(owner)
    if kind is Tensor and name == "__class__" and not value:
        return disguises.inspected(type, owner)
    is_data = array_likes.is_array_like(owner) and not inspect.isroutine(
        class_attribute(kind, name)
    )
    if is_data and array_likes.is_due(function, (owner, name, *value), {}):
        return array_likes.call(function, (owner, name, *value), {}, None)
    if kind is Tensor or kind is np.ndarray:
        return function(lift(owner), name, *value)
    found = class_attribute(kind, name)
    if value:
        is_set = type(found) is property and found.fset
        return reporting(found.fset)(owner, *value) if is_set else setattr(owner, name, *value)
    fallback = python_method(owner, "getattr")
    try:
        if type(found) is property and found.fget:
            return reporting(found.fget)(owner)
        if (get := python_method(found, "get")) and name not in getattr(owner, "__dict__", ()):
            return get(owner, kind)
        return kind.__getattribute__(owner, name) if fallback else getattr(owner, name)
    except AttributeError:
        if not fallback:
            raise
    return fallback(name)


def _by_python_method(name: str, operands: list[object]) -> object:
    owner, *others = operands
    if name[1:] in _REFLECTED and not hasattr(type(owner), f"__{name}__"):  # `+=` with only `+`
        name = name[1:]
    if name in _REFLECTED and _defers(owner, others[0]):
        name, owner, others = f"r{name}", others[0], [owner]
    method = python_method(owner, name)
    return method(*others) if method else NotImplemented


def _defers(left: object, right: object) -> bool:
    """Return whether `left + right` goes to `right.__radd__`, for a number or an array `left`."""
    if type(left) not in _NUMBERS or type(right) in _NUMBERS:
        return False
    is_python = type(left._data if type(left) is Tensor else left) in (int, float)
    return is_python or getattr(type(right), "__array_ufunc__", True) is None


def _set_item(target: Any, key: object, value: object) -> None:
    if type(target) is np.ndarray:
        if target.dtype == object:
            touch(target)
        value = lifted(value)
        target = shadows.for_writing(target, value)
    elif type(target) is Tensor:
        value = lifted(value)
    elif is_on_device(target):
        what = "a write into a plain CuPy array"
        value = map_leaves(lambda x: x._plain(what) if type(x) is Tensor else x, value)
    elif method := python_method(target, "setitem"):
        method(key, value)
        return
    else:
        touch(target)
        value = iterable(value) if type(key) is slice and type(target) is list else value
    target[key] = value


def call_numerical(function: Function, /, *args: object, **kwargs: object) -> object:
    """Call a function that computes on numbers, and record that if it is given Tensors."""
    if (found := matrices.called(function, args, kwargs)) is not NotImplemented:
        return found
    if array_likes.is_due(function, args, kwargs):
        return array_likes.call(function, args, kwargs, functools.partial(call_numerical, function))
    args, kwargs = lifted((args, kwargs))
    if hidden := shadows.hidden_in(args, kwargs, None if definition_of(function) else function):
        return opaque.call(Tensor, function, args, kwargs, [shadow for _, shadow in hidden])
    if not any(type(leaf) is Tensor for leaf in leaves((args, kwargs))):
        if WITHIN.get() is Within.TRANSFORM and not definition_of(function):
            args = tuple(map(disguises.for_compiled_code, args))
            kwargs = {name: disguises.for_compiled_code(x) for name, x in kwargs.items()}
        try:
            return function(*args, **kwargs)
        except TypeError as error:  # an argument may hold a Tensor
            if "Tensor" not in str(error):
                raise
            problem = f"no gradient can be followed through {name_of(function)}()"
            raise refusal(f"{problem}; {remedies.for_callable(function)}") from None
    if not is_hashable(function):
        return opaque.call(Tensor, function, args, kwargs)
    if function in WRITERS and args and type(args[0]) is np.ndarray:
        args = (shadows.for_writing(args[0], args[1:]), *args[1:])
    return call_on_tensors(function, args, kwargs)


def as_operation(function: Function, *operands: object) -> object:
    return operate((*operands, function))
