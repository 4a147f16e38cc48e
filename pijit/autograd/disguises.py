"""Makes a Tensor pass for the plain array or number that differentiated code expects.

`isinstance` asks the Tensor itself, but `type` does not. So code that the recorder does not follow,
such as a thread's, is rewritten to send its calls of `type` here. Logs and JSON get plain numbers.
"""

import functools
import sys
import types
from typing import Any

import numpy as np

from pijit._support.classes import class_attribute
from pijit._support.codegen import function_like
from pijit._support.libraries import library_of
from pijit._support.trees import leaves
from pijit.autograd import printed, round_trips, shadows
from pijit.autograd.aliases import Function
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE, LIFTING, lift
from pijit.autograd.tensor import Tensor, is_tensor, unboxed
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import Hooks, encode

CONVERSIONS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_AWARE = ("pijit", "numpy", "scipy")  # they meet Tensors only through NumPy's protocols


def inspected(function: Function, thing: object, /, *args: object, **kwargs: object) -> object:
    """Call `type`, `isinstance` or `hasattr`, but on its data for a Tensor posing as an array."""
    if type(thing) is not Tensor:
        return function(thing, *args, **kwargs)
    if thing._is_stand_in:
        return function(thing._data, *args, **kwargs)
    answer, active = function(thing, *args, **kwargs), ACTIVE.get()
    if active and id(thing) in active.converted and answer != function(thing._data, *args):
        raise refusal(
            "a library needs a plain array here, and no gradient can be followed into one; "
            "compute with NumPy's functions, or give it .numpy() to leave the gradient behind"
        )
    return answer


def show(function: Function, /, *args: object, **kwargs: object) -> object:
    printed.note_leaving(map(lift, leaves(args)))  # the logger makes the text
    return function(*unboxed(args), **unboxed(kwargs))


def serialise(function: Function, obj: object, *args: object, **kwargs: object) -> object:
    """Call `json.dump` or `json.dumps` with floats in place of Tensors, which JSON cannot take."""
    outline = LIFTING.outline(obj)
    text = function(outline.mapped(is_tensor, unboxed), *args, **kwargs)
    if text is None:
        round_trips.note_written(function, args, outline.leaves(), [*args[:1], kwargs.get("fp")])
    return text and printed.noted(text, outline.leaves())


def converted(function: Function, follow: Function, /, *args: object, **kwargs: object) -> object:
    """Call a conversion such as `np.asarray`, through `follow` if it must keep a gradient.

    A Tensor that a library gets from it is noted, so that `inspected` raises if the library then
    tests its type. The library might otherwise try to convert the Tensor for ever.
    """
    tensor, active = args[0] if args else None, ACTIVE.get()
    if not active or type(tensor) is not Tensor or tensor._is_stand_in or not _is_in_a_library():
        return follow(*args, **kwargs)
    if not tensor.requires_grad:
        return function(*args, **kwargs)
    result = follow(*args, **kwargs)
    result = result[...] if result is tensor else result  # the user's own stays a Tensor
    active.converted[id(result)] = result
    return result


def _is_in_a_library() -> bool:
    frame = sys._getframe(1)
    while (library := library_of(frame.f_code.co_filename)) == "pijit" and frame.f_back:
        frame = frame.f_back
    return library is not None


def are_within_reach(*things: object) -> bool:
    """Return whether any of these objects is, or refers to, a Tensor that poses as an array."""
    return any(type(x) is Tensor and x._is_stand_in for x in shadows.reachable(*things))


def for_compiled_code(thing: object) -> object:
    """Prepare an argument for compiled code: a Python callback must see Tensors as arrays."""
    if not callable(thing):
        return thing
    method = class_attribute(type(thing), "__call__")
    is_python = _is_python(thing) or (type(method) is types.FunctionType and not _is_aware(method))
    return unfollowed(thing) if is_python and are_within_reach(thing) else thing


def require_no_type_tests(cached: Function) -> None:
    """Raise if an `lru_cache` function, which cannot be rewritten, may call `type` on a Tensor."""
    functions = (x for x in shadows.reachable(cached) if type(x) is types.FunctionType)
    if any("type" in x.__code__.co_names for x in functions) and are_within_reach(cached):
        raise refusal(
            f"the cached function {cached.__name__}() could call type() on a value that has a "
            "gradient, and would not see an array; use isinstance(), or drop the cache"
        )


def _is_python(thing: object) -> bool:
    return type(thing) in (types.FunctionType, types.MethodType, functools.partial)


def unfollowed(target: Any) -> Any:
    """Return a version of a callable in which `type(x)` takes `grad`'s Tensors for arrays."""
    kind = type(target)
    if target is type or target is isinstance or target is hasattr:
        return functools.partial(inspected, target)
    if kind is types.MethodDescriptorType and target.__objclass__ is np.ndarray:
        return functools.partial(_by_name, target)
    if kind is types.MethodType:
        return types.MethodType(unfollowed(target.__func__), target.__self__)
    if kind is functools.partial:
        return functools.partial(unfollowed(target.func), *target.args, **target.keywords)
    if kind is types.FunctionType:
        return _variant(target)
    if kind is type and target.__new__ is object.__new__ and _is_python(target.__init__):
        return functools.partial(_constructed, target)
    method = class_attribute(kind, "__call__")
    is_python = type(method) is types.FunctionType
    return types.MethodType(_variant(method), target) if is_python else target


def _by_name(
    method: types.MethodDescriptorType, owner: object, /, *args: object, **kwargs: object
) -> object:
    """Call a method such as `np.ndarray.sum` on `owner`, which may be a Tensor."""
    bound = getattr(owner, method.__name__) if type(owner) is Tensor else method.__get__(owner)
    return bound(*args, **kwargs)


def _constructed(kind: type[object], /, *args: object, **kwargs: object) -> object:
    made = object.__new__(kind)
    unfollowed(kind.__init__)(made, *args, **kwargs)
    return made


def _is_aware(function: types.FunctionType) -> bool:
    return library_of(function.__code__.co_filename) in _AWARE


def _variant(function: types.FunctionType) -> types.FunctionType:
    code = function.__code__
    if _is_aware(function) or not cpython.IS_SUPPORTED:
        return function
    return function_like(function, _encoded(code, code.co_filename))


@functools.lru_cache(maxsize=1024)
def _encoded(code: types.CodeType, file: str) -> types.CodeType:
    """Rewrite code to pass its callees through `unfollowed`. `file` only keys the cache."""
    return encode(code, None, (), Hooks(unfollowed, None))
