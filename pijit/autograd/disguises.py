"""Code that asks what a Tensor is must hear of the array or the number that it stands for.

`isinstance` asks the Tensor itself, but `type` does not. So code that the recorder does not follow,
such as a thread's, runs in a variant whose calls of `type` come here.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.classes import class_attribute
from pijit._support.codegen import function_like
from pijit._support.libraries import library_of
from pijit.autograd import shadows
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE
from pijit.autograd.tensor import Tensor
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import Hooks, encode

CONVERSIONS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_AWARE = ("pijit", "numpy", "scipy")  # they meet Tensors only through NumPy's protocols


def inspected(function: Callable[..., Any], thing: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type`, `isinstance` or `hasattr`."""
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


def converted(function: Any, follow: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """One of the `CONVERSIONS`, of which `follow` is the form that keeps the gradient.

    A library may convert the user's Tensor again and again, until it has an array.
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


def are_within_reach(*things: Any) -> bool:
    """Whether code that is given these things could come upon a stand-in."""
    return any(type(x) is Tensor and x._is_stand_in for x in shadows.reachable(*things))


def for_compiled_code(thing: Any) -> Any:
    """An argument of a compiled function, which may call it back."""
    if not callable(thing):
        return thing
    method = class_attribute(type(thing), "__call__")
    is_python = _is_python(thing) or (type(method) is types.FunctionType and not _is_aware(method))
    return unfollowed(thing) if is_python and are_within_reach(thing) else thing


def require_no_type_tests(cached: Any) -> None:
    """A function behind `functools.cache` cannot be replaced by a variant."""
    functions = (x for x in shadows.reachable(cached) if type(x) is types.FunctionType)
    if any("type" in x.__code__.co_names for x in functions) and are_within_reach(cached):
        raise refusal(
            f"the cached function {cached.__name__}() could call type() on a value that has a "
            "gradient, and would not see an array; use isinstance(), or drop the cache"
        )


def _is_python(thing: Any) -> bool:
    return type(thing) in (types.FunctionType, types.MethodType, functools.partial)


def unfollowed(target: Any) -> Any:
    """What such code calls in the target's place."""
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


def _by_name(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The code may have looked the method up on what `type` gave."""
    bound = getattr(owner, method.__name__) if type(owner) is Tensor else method.__get__(owner)
    return bound(*args, **kwargs)


def _constructed(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = object.__new__(kind)
    unfollowed(kind.__init__)(made, *args, **kwargs)
    return made


def _is_aware(function: Any) -> bool:
    return library_of(function.__code__.co_filename) in _AWARE


def _variant(function: types.FunctionType) -> types.FunctionType:
    code = function.__code__
    if _is_aware(function) or not cpython.IS_SUPPORTED:
        return function
    return function_like(function, _encoded(code, code.co_filename))


@functools.lru_cache(maxsize=1024)
def _encoded(code: types.CodeType, file: str) -> types.CodeType:
    """Equal code may come from two files."""
    return encode(code, None, (), Hooks(unfollowed, None))
