"""The table from real callables to their definitions, and `apply`, which emits a call."""

import contextlib
import functools
import importlib
import inspect
import operator
import pkgutil
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ir.types import Kind
from pijit.ops.numpy.deprecations import sample_of
from pijit.ops.primitives.buffers import view_step
from pijit.ops.primitives.complexes import refuse_what_is_real_only
from pijit.ops.primitives.runtime import defer_unless, never_defer, unknown_errors

_WITH_KNOWN_ERRORS = {*"amax amin argmax argmin cholesky inv max min solve".split()}

Function = Callable[..., object]
F = TypeVar("F", bound=Function)


class Definition(NamedTuple):
    function: Function
    may_alias: bool  # the real function can return its argument, or a view of it
    retry: Function | None = None  # for data that make `function` leave the graph
    is_in_c_order: bool = False  # the real function's result is, however its arguments lie


DEFINITIONS: dict[object, Definition] = {}
LAZY_MODULES = {
    f"scipy.{module.name}": f"pijit.ops.scipy.{module.name}"
    for module in pkgutil.iter_modules([str(Path(__file__).parents[1] / "scipy")])
}
_loaded: set[str] = set()
_other_ufuncs: list[Function] = []


def implements(
    *targets: object,
    may_alias: bool = False,
    retry: Function | None = None,
    is_in_c_order: bool = False,
) -> Callable[[F], F]:
    """Register the decorated function as pijit's version of `targets`, such as `np.sum`."""

    def register(function: F) -> F:
        definition = Definition(function, may_alias, retry, is_in_c_order)
        DEFINITIONS.update(dict.fromkeys(targets, definition))
        return function

    return register


def implements_other_ufuncs(function: F) -> F:
    """Register the definition for elementwise ufuncs that have none. It takes the ufunc first."""
    _other_ufuncs.append(function)
    return function


def followed_by(step: Callable[[Value], object], first: Callable[..., Value]) -> Function:
    """Make a function with the signature of `first` that returns `step(first(...))`."""
    return functools.wraps(first)(lambda *args, **kwargs: step(first(*args, **kwargs)))


def is_hashable(thing: object) -> bool:
    """Return whether a thing can be a key. A `ctypes` function has a `__hash__`, which raises."""
    try:
        hash(thing)
    except TypeError:
        return False
    return True


def definition_of(target: object) -> Definition | None:
    if not is_hashable(target):
        return None
    if target not in DEFINITIONS:
        load_lazy_modules()
        if target not in DEFINITIONS and isinstance(target, np.ufunc) and not target.signature:
            return _any_ufunc(target)
    return DEFINITIONS.get(target)


@functools.cache
def _any_ufunc(ufunc: np.ufunc) -> Definition:
    return Definition(functools.partial(_other_ufuncs[0], ufunc), may_alias=False)


def load_lazy_modules() -> None:
    for package, module in LAZY_MODULES.items():
        if package not in _loaded and sys.modules.get(package):
            importlib.import_module(module)
            _loaded.add(package)


def name_of(target: object) -> str:
    name = str(getattr(target, "__name__", type(target).__name__))
    if isinstance(owner := getattr(target, "__self__", None), np.ufunc):
        return f"{owner.__name__}.{name}"
    return name


def as_callable(target: object) -> Any:
    """Turn a descriptor such as `np.ndarray.T` into a function that works on any object."""
    if isinstance(target, types.GetSetDescriptorType):
        return operator.attrgetter(target.__name__)
    if isinstance(target, types.MethodDescriptorType):
        return functools.partial(_call_method, target.__name__)
    return target


def _call_method(name: str, receiver: object, /, *args: object, **kwargs: object) -> object:
    return getattr(receiver, name)(*args, **kwargs)


def require_fit(target: object, function: Callable[..., object], count: int, *names: str) -> None:
    """Raise `Unsupported` unless `function` accepts `count` arguments and the keywords `names`."""
    if problem := _misfit(function, count, names):
        raise Unsupported("call-form", f"pijit's {name_of(target)}() {problem}")


@functools.lru_cache(maxsize=4096)
def _misfit(function: Callable[..., object], count: int, names: tuple[str, ...]) -> str | None:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError as error:
        return str(error)
    return None


def apply(
    target: object,
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    is_retry: bool = False,
    warn: Callable[[str], None] = lambda sample: defer_unless(False, "the call is deprecated"),
) -> Any:
    """Emit the nodes for `target(*args, **kwargs)`.

    If the call is deprecated, `warn` is given its sample, and emits what gives NumPy's warning.
    """
    definition = definition_of(target)
    if definition is None:
        raise Unsupported("opaque-call", f"pijit has no definition of {name_of(target)}()")
    require_fit(target, definition.function, len(args), *kwargs)
    nodes = current().graph.nodes
    if is_retry:
        never_defer()
    function = definition.retry if is_retry and definition.retry else definition.function
    with contextlib.nullcontext() if _has_known_errors(target) else unknown_errors():
        start, result = len(nodes), function(*args, **kwargs)
    refuse_what_is_real_only(nodes[start:])
    if sample := sample_of(target, args, kwargs):
        warn(sample)
    return result


def _has_known_errors(target: object) -> bool:
    """Return whether the classes that a definition's checks name are those of the real call.

    Other definitions index and divide for their own ends, where the library may do otherwise.
    """
    is_pythons = getattr(target, "__module__", None) in ("builtins", "_operator", "math")
    return is_pythons or name_of(target) in _WITH_KNOWN_ERRORS


def view_steps(result: Value, base: Value) -> tuple[Node, ...] | None:
    """Return the view nodes that lead from `base` to `result`, or None if there is a copy."""
    steps: list[Node] = []
    while result is not base:
        if (node := view_step(result)) is None:
            return None
        steps.append(node)
        result = node.inputs[0]
    return tuple(reversed(steps)) if base.type.kind is Kind.ARRAY else None
