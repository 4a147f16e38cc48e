"""The recorder follows gradients through code that CPython runs, where Tensors alone cannot.

That code is rewritten to report its operations and calls here. A plain array that is given a value
with a gradient gets a shadow, which is then used wherever the array or a view of it is.
"""

import collections
import contextlib
import copy
import functools
import inspect
import itertools
import json
import math
import operator
import queue
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pijit._support import remedies
from pijit._support.classes import class_attribute, split_method
from pijit._support.devices import is_on_device
from pijit._support.libraries import library_of
from pijit._support.trees import SEQUENCES, leaves, map_leaves
from pijit.autograd import (
    array_likes,
    disguises,
    draws,
    elsewhere,
    layers,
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
from pijit.ops.sparse.entries import is_factors_class
from pijit.tracer.models import hosts, polyfills, polyfills_draws
from pijit.tracer.models.registry import Polyfill, model_of
from pijit.tracer.restated import polynomials
from pijit.tracer.state.callers import Tensors

_COMPILED_LIBRARIES = ("numpy", "scipy")
# These modules' functions only pass objects on, or use them through their own methods.
_STRUCTURAL = {
    *("builtins", "_operator", "itertools", "_functools", "_collections", "collections"),
    *("_heapq", "_bisect", "_contextvars", "_thread", "_queue", "_weakref", "_abc", "sys"),
}
_READ_THEIR_CALLER = {super, locals, vars, globals, dir, eval, exec, warnings.warn}
_CONSUMERS = (iter, list, tuple, set, sorted, zip, enumerate, collections.deque, list.extend)
# The built-in functions that only call their argument's method of the same name.
_BY_METHOD = {abs, float, complex, iter, len, next, reversed, round}
_NUMBERS = (Tensor, np.ndarray, np.float64, float, int)
_HOLDERS = (list, dict, collections.deque, queue.SimpleQueue)
_CACHED = type(functools.cache(id))
_REFLECTED = {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"}
_OPERATORS = (*_REFLECTED, *(f"i{name}" for name in _REFLECTED), "neg", "getitem", "setitem")
_ON_ARRAYS = set(_OPERATORS) - {"getitem"}
# These replace functions that pijit does not import, by module and name. Each takes the original.
REPLACED: dict[tuple[str, str], Function] = {
    ("numpy.polynomial.polyutils", "trimseq"): array_likes.untrimmed
}
# These modules of pijit's own are followed as the user's code is.
FOLLOWED_MODULES = {polyfills.__name__, polyfills_draws.__name__}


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
    if method := _python_method(thing, "iter"):
        thing = method()
    is_stepped = _python_method(thing, "next") and not hasattr(thing, "send")
    return _stepped(thing) if is_stepped else lift(thing)


def _stepped(iterator: object) -> Iterator[object]:
    with contextlib.suppress(StopIteration):
        while step := _python_method(iterator, "next"):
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
    enter, leave = _python_method(thing, "enter"), _python_method(thing, "exit")
    return _Manager(enter, leave) if enter and leave else thing


def _python_method(thing: object, name: str) -> Function | None:
    """Return the method `__name__` of `thing`, rewritten for the recorder; None if not Python."""
    method = getattr(type(thing), f"__{name}__", None)
    if type(method) is not types.FunctionType or type(thing) is Tensor:
        return None
    return functools.partial(_reporting(method), thing)


def touch(holder: object) -> None:
    """Note an object in which a Tensor may have been stored, to put an array back afterwards."""
    if active := ACTIVE.get():
        active.touched[id(holder)] = holder


def touch_scopes(function: types.FunctionType) -> None:
    for holder in (function.__globals__, *(function.__closure__ or ())):
        touch(holder)


def _reporting(function: Function) -> Function:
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
            function, tuple(operands), {}, functools.partial(_as_operation, function)
        )
    if function is operator.setitem:
        return _set_item(*operands)
    if function is operator.mod and type(first) is str:
        return printed.noted(first % unboxed(operands[1]), operands[1])
    if function in (setattr, operator.iadd, operator.ior) and type(first) not in _NUMBERS:
        touch(first)
    if function in (getattr, setattr):
        return _access(function, *operands)
    result = _by_python_method(function.__name__.strip("_"), operands)
    if result is not NotImplemented:
        return result
    if type(first) in (np.flatiter, memoryview):
        return _call_numerical(function, *operands)
    if function.__name__.strip("_") in _ON_ARRAYS and np.ndarray in map(type, operands):
        # NumPy looks into lists, and asks other objects for their arrays.
        operands = [_call_numerical(np.asarray, x) if type(x) in SEQUENCES else x for x in operands]
        if shadows.hidden_in(*map(lift, operands)):
            return _call_numerical(function, *operands)
    return function(*map(lift, operands))


def _access(function: Function, owner: object, name: str, *value: object) -> Any:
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
        return _reporting(found.fset)(owner, *value) if is_set else setattr(owner, name, *value)
    fallback = _python_method(owner, "getattr")
    try:
        if type(found) is property and found.fget:
            return _reporting(found.fget)(owner)
        if (get := _python_method(found, "get")) and name not in getattr(owner, "__dict__", ()):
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
    method = _python_method(owner, name)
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
    elif method := _python_method(target, "setitem"):
        method(key, value)
        return
    else:
        touch(target)
        value = iterable(value) if type(key) is slice and type(target) is list else value
    target[key] = value


def shows(target: object) -> bool:
    function, receiver = split_method(target)
    return hosts.shows(function, type(receiver[0]) if receiver else object)


def intercepted(
    target: Function, inner: Any, variant: Callable[[types.FunctionType], Function]
) -> object:
    """Return what differentiated code calls in place of a builtin or a library's callable.

    `inner` is the function that `target` wraps. `variant` rewrites one to report to the recorder.
    """
    if type(target) is weakref.ref:  # whose hash is that of its object, which may have none
        return target
    found = _stand_in(target, inner, variant)
    if not (round_trips.have_begun() or shows(target) or round_trips.may_begin(target)):
        return found
    is_ours = str(getattr(inner, "__module__", "")).startswith("pijit")
    is_direct = is_ours or any(target is each for each in _READ_THEIR_CALLER) or not callable(found)
    return found if is_direct else functools.partial(round_trips.watched, found, target)


def _stand_in(target: Any, inner: Any, variant: Callable[[Any], Function]) -> Any:
    if type(target) is functools.partial:
        return functools.partial(_reporting(target.func), *target.args, **target.keywords)
    function, receiver = split_method(target)
    key = function if is_hashable(function) else None
    if key in _RESTATED:
        return functools.partial(_RESTATED[function], *receiver)
    if key is not None and isinstance(model := model_of(key), Polyfill):
        return variant(model.function)
    for (module, name), replacement in REPLACED.items():
        if hasattr(loaded := sys.modules.get(module), name) and target is getattr(loaded, name):
            return functools.partial(array_likes.call_replaced, replacement, target)
    if getattr(function, "__module__", None) in FOLLOWED_MODULES and not isinstance(inner, type):
        return variant(inner)
    if layers.is_followed(inner):
        is_class = isinstance(inner, type)
        follow = functools.partial(_constructor, is_followed=True) if is_class else variant
        return functools.partial(layers.call, target, inner, follow)
    if receiver and draws.is_restated(function, receiver[0]):
        return functools.partial(draws.call, _call_numerical, _reporting, function, *receiver)
    if key in _BY_METHOD:
        return functools.partial(_call_by_method, function)
    active = ACTIVE.get()
    if key in (eval, exec) and active and (active.shadows or active.departed is not None):
        problem = f"no gradient can be followed through {function.__name__}()"
        raise refusal(f"{problem}; have it define a function beforehand, and call that")
    if shows(target) and WITHIN.get() is Within.TRANSFORM and key not in _READ_THEIR_CALLER:
        return target if function is print else functools.partial(disguises.show, target)
    library = library_of(inner.__code__.co_filename) if type(inner) is types.FunctionType else None
    if library == "pijit" or key in _READ_THEIR_CALLER:
        return target
    if polynomials.is_followed(inner) and callable(target) and not definition_of(target):
        if not isinstance(target, type):
            followed = functools.partial(variant, inner)
            if hasattr(target, "_implementation"):
                followed = functools.partial(_reporting, target._implementation)
            return functools.partial(_call_library, "numpy", target, followed)
    elif definition_of(target) or definition_of(function) or library in _COMPILED_LIBRARIES:
        function, receiver = (target, ()) if definition_of(target) else (function, receiver)
        call = functools.partial(_call_numerical, function, *receiver)
        is_conversion = any(function is each for each in disguises.CONVERSIONS)
        return functools.partial(disguises.converted, function, call) if is_conversion else call
    if library:
        for holder in receiver:
            touch(holder)
        if library in elsewhere.LIBRARIES:
            return functools.partial(elsewhere.call, target)
        return functools.partial(_call_library, library, target, functools.partial(variant, inner))
    if type(function) is _CACHED and WITHIN.get() is Within.TRANSFORM:
        disguises.require_no_type_tests(function)
    if isinstance(target, type):
        return _constructor(target)
    owner = type(receiver[0]) if receiver and not isinstance(receiver[0], type) else target
    home = getattr(getattr(function, "__objclass__", owner), "__module__", None)
    if home in _STRUCTURAL and not is_factors_class(owner):  # which claims to be built in
        return functools.partial(_call_structural, target)
    return functools.partial(_call_numerical, function, *receiver) if callable(target) else target


def _call_numerical(function: Function, /, *args: object, **kwargs: object) -> object:
    """Call a function that computes on numbers, and record that if it is given Tensors."""
    if (found := matrices.called(function, args, kwargs)) is not NotImplemented:
        return found
    if array_likes.is_due(function, args, kwargs):
        return array_likes.call(
            function, args, kwargs, functools.partial(_call_numerical, function)
        )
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


def _call_by_method(function: Function, /, *args: object, **kwargs: object) -> object:
    if args and array_likes.has_shadow(args[0]):
        is_loop = function in (iter, reversed)
        return function(iterable(*args)) if is_loop else _call_numerical(function, *args, **kwargs)
    if len(args) == 1 and (method := _python_method(args[0], function.__name__)):
        return method(**kwargs)
    if function is next and args and _python_method(args[0], "next"):
        return next(_stepped(args[0]), *args[1:])
    call = _call_numerical if definition_of(function) else _call_structural
    return call(function, *args, **kwargs)


def _call_library(
    library: str,
    target: Function,
    variant: Callable[[], Function],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """Call a library's Python function, under the recorder if a Tensor may reach it."""
    function, receiver = split_method(target)
    if library == "pandas" and array_likes.is_due(function, (*receiver, *args), kwargs):
        return array_likes.call(function, (*receiver, *args), kwargs, None)
    active = ACTIVE.get()
    is_new = active and library not in active.libraries
    if active and is_new and disguises.are_within_reach(target, args, kwargs):
        active.libraries.add(library)
    is_involved = any(type(x) is Tensor or callable(x) for x in leaves((args, kwargs)))
    is_involved |= bool(active and (active.shadows or library in active.libraries))
    return (variant() if is_involved else target)(*args, **kwargs)


def _call_structural(target: Function, /, *args: object, **kwargs: object) -> object:
    """Call a builtin like `list.append` that only moves objects; note containers it may fill."""
    for holder in split_method(target)[1] or args[:1]:  # as in `heappush(holder, item)`
        if issubclass(type(holder), _HOLDERS):
            touch(holder)
    if "key" in kwargs and callable(kwargs["key"]):
        kwargs["key"] = _reporting(kwargs["key"])
    is_consumer = any(split_method(target)[0] is each for each in _CONSUMERS)
    prepare = iterable if is_consumer else functools.partial(array_likes.passed_on, target)
    return target(*map(prepare, args), **kwargs)


def _constructor(kind: Any, is_followed: bool = False) -> Any:
    module = kind.__module__.partition(".")[0]
    if module in _COMPILED_LIBRARIES and not (is_followed or polynomials.is_followed(kind)):
        return functools.partial(_call_numerical, kind)
    if type(kind).__call__ is not type.__call__ or type(kind.__init__) is not types.FunctionType:
        if module == "array":
            return functools.partial(_call_numerical, kind)
        return functools.partial(_call_structural, kind) if module in _STRUCTURAL else kind

    def construct(*args: object, **kwargs: object) -> object:
        is_plain = kind.__new__ is object.__new__
        made = kind.__new__(kind) if is_plain else kind.__new__(kind, *args, **kwargs)
        if isinstance(made, kind):
            _reporting(type(made).__init__)(made, *args, **kwargs)
        touch(made)
        return made

    return kind if module == "pijit" else construct


def _accumulate(
    iterable_: object, func: Function | None = None, *, initial: object = None
) -> object:
    return itertools.accumulate(
        iterable(iterable_), _reporting(func or operator.add), initial=initial
    )


def _starmap(function: Function, rows: object, /) -> object:
    return itertools.starmap(_reporting(function), map(iterable, iterable(rows)))


def _get_attribute(owner: object, name: str, /, *default: object) -> object:
    try:
        return _access(getattr, owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


def _as_operation(function: Function, *operands: object) -> object:
    return operate((*operands, function))


_RESTATED: dict[object, Function] = {
    **{each: functools.partial(disguises.inspected, each) for each in (type, isinstance, hasattr)},
    **{each: functools.partial(disguises.serialise, each) for each in (json.dump, json.dumps)},
    math.fsum: lambda items: _reporting(float)(_reporting(sum)(items)),
    copy.copy: array_likes.copied,
    copy.deepcopy: array_likes.deep_copy,
    itertools.accumulate: _accumulate,
    itertools.starmap: _starmap,
    itertools.chain: lambda *parts: itertools.chain.from_iterable(map(iterable, parts)),
    itertools.chain.from_iterable: lambda parts: itertools.chain.from_iterable(
        map(iterable, iterable(parts))
    ),
    **{
        getattr(owner, f"__{name}__"): functools.partial(_as_operation, getattr(operator, name))
        for name in _OPERATORS
        for owner in (operator, np.ndarray)
    },
    setattr: functools.partial(_as_operation, setattr),
    getattr: _get_attribute,
}
