"""Chooses what the recorder calls in place of a builtin or a library's callable.

A stand-in gives the callable's own result, and keeps the gradients that pass through it.
"""

import collections
import copy
import functools
import itertools
import json
import math
import operator
import queue
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.classes import split_method
from pijit._support.libraries import library_of
from pijit._support.trees import leaves
from pijit.autograd import (
    array_likes,
    disguises,
    draws,
    elsewhere,
    layers,
    round_trips,
)
from pijit.autograd.aliases import Function
from pijit.autograd.modes import WITHIN, Within
from pijit.autograd.recorder import (
    OPERATORS,
    access,
    as_operation,
    call_numerical,
    iterable,
    python_method,
    reporting,
    stepped,
    touch,
)
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE
from pijit.autograd.tensor import Tensor
from pijit.ops.numpy.registry import definition_of, is_hashable
from pijit.ops.sparse.entries import is_factors_class
from pijit.tracer.models import hosts, polyfills, polyfills_draws
from pijit.tracer.models.registry import Polyfill, model_of
from pijit.tracer.restated import polynomials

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
_HOLDERS = (list, dict, collections.deque, queue.SimpleQueue)
_CACHED = type(functools.cache(id))
# These replace functions that pijit does not import, by module and name. Each takes the original.
REPLACED: dict[tuple[str, str], Function] = {
    ("numpy.polynomial.polyutils", "trimseq"): array_likes.untrimmed
}
# These modules of pijit's own are followed as the user's code is.
FOLLOWED_MODULES = {polyfills.__name__, polyfills_draws.__name__}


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
        return functools.partial(reporting(target.func), *target.args, **target.keywords)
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
        return functools.partial(draws.call, call_numerical, reporting, function, *receiver)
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
                followed = functools.partial(reporting, target._implementation)
            return functools.partial(_call_library, "numpy", target, followed)
    elif definition_of(target) or definition_of(function) or library in _COMPILED_LIBRARIES:
        function, receiver = (target, ()) if definition_of(target) else (function, receiver)
        call = functools.partial(call_numerical, function, *receiver)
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
    return functools.partial(call_numerical, function, *receiver) if callable(target) else target


def _call_by_method(function: Function, /, *args: object, **kwargs: object) -> object:
    if args and array_likes.has_shadow(args[0]):
        is_loop = function in (iter, reversed)
        return function(iterable(*args)) if is_loop else call_numerical(function, *args, **kwargs)
    if len(args) == 1 and (method := python_method(args[0], function.__name__)):
        return method(**kwargs)
    if function is next and args and python_method(args[0], "next"):
        return next(stepped(args[0]), *args[1:])
    call = call_numerical if definition_of(function) else _call_structural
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
        kwargs["key"] = reporting(kwargs["key"])
    is_consumer = any(split_method(target)[0] is each for each in _CONSUMERS)
    prepare = iterable if is_consumer else functools.partial(array_likes.passed_on, target)
    return target(*map(prepare, args), **kwargs)


def _constructor(kind: Any, is_followed: bool = False) -> Any:
    module = kind.__module__.partition(".")[0]
    if module in _COMPILED_LIBRARIES and not (is_followed or polynomials.is_followed(kind)):
        return functools.partial(call_numerical, kind)
    if type(kind).__call__ is not type.__call__ or type(kind.__init__) is not types.FunctionType:
        if module == "array":
            return functools.partial(call_numerical, kind)
        return functools.partial(_call_structural, kind) if module in _STRUCTURAL else kind

    def construct(*args: object, **kwargs: object) -> object:
        is_plain = kind.__new__ is object.__new__
        made = kind.__new__(kind) if is_plain else kind.__new__(kind, *args, **kwargs)
        if isinstance(made, kind):
            reporting(type(made).__init__)(made, *args, **kwargs)
        touch(made)
        return made

    return kind if module == "pijit" else construct


def _accumulate(
    iterable_: object, func: Function | None = None, *, initial: object = None
) -> object:
    return itertools.accumulate(
        iterable(iterable_), reporting(func or operator.add), initial=initial
    )


def _starmap(function: Function, rows: object, /) -> object:
    return itertools.starmap(reporting(function), map(iterable, iterable(rows)))


def _get_attribute(owner: object, name: str, /, *default: object) -> object:
    try:
        return access(getattr, owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


_RESTATED: dict[object, Function] = {
    **{each: functools.partial(disguises.inspected, each) for each in (type, isinstance, hasattr)},
    **{each: functools.partial(disguises.serialise, each) for each in (json.dump, json.dumps)},
    math.fsum: lambda items: reporting(float)(reporting(sum)(items)),
    copy.copy: array_likes.copied,
    copy.deepcopy: array_likes.deep_copy,
    itertools.accumulate: _accumulate,
    itertools.starmap: _starmap,
    itertools.chain: lambda *parts: itertools.chain.from_iterable(map(iterable, parts)),
    itertools.chain.from_iterable: lambda parts: itertools.chain.from_iterable(
        map(iterable, iterable(parts))
    ),
    **{
        getattr(owner, f"__{name}__"): functools.partial(as_operation, getattr(operator, name))
        for name in OPERATORS
        for owner in (operator, np.ndarray)
    },
    setattr: functools.partial(as_operation, setattr),
    getattr: _get_attribute,
}
