"""`jit` and `stats`."""

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, overload

from pijit import _settings
from pijit._dispatch import Dispatcher, dispatcher_of
from pijit.executor.program import Context
from pijit.ir.analysis import host_calls
from pijit.tracer.calls import INTRINSICS
from pijit.tracer.capture import Names
from pijit.tracer.outside import STANDS_FOR

P = ParamSpec("P")
R = TypeVar("R")


@overload
def jit(
    f: Callable[P, R], *, wait: bool = False, fullgraph: bool = False, backend: str | None = None
) -> Callable[P, R]: ...


@overload
def jit(
    *, wait: bool = False, fullgraph: bool = False, backend: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...


def jit(
    f: Any = None, *, wait: bool = False, fullgraph: bool = False, backend: str | None = None
) -> Any:
    """Run `f` as native code, which is built in the background while calls go on.

    `wait=True` compiles before running. `fullgraph=True` raises `GraphBreakError` where `f` would
    otherwise run in CPython. `backend` is `"c"` or `"numpy"`.
    """
    if f is None:
        return functools.partial(jit, wait=wait, fullgraph=fullgraph, backend=backend)
    return compiled(f, f, "", wait, fullgraph, backend)


def compiled(
    function: Any, like: Any, transform: str, wait: bool, fullgraph: bool, backend: str | None
) -> Any:
    """A jitted `function` that looks like `like`."""
    if isinstance(like, staticmethod | classmethod) and function is like:
        inner = compiled(like.__func__, like.__func__, transform, wait, fullgraph, backend)
        return type(like)(inner)
    if not callable(like):
        raise TypeError(f"{transform or 'jit'}() needs a callable, not {type(like).__name__}")
    name = getattr(like, "__name__", type(like).__name__)
    context = Context(_settings.choose_backend(backend), wait)
    names = Names(f"{transform}({name})" if transform else name, _parameters(like))
    dispatcher = Dispatcher(function, names, context, fullgraph, is_transform=bool(transform))
    attributes = functools.WRAPPER_UPDATES if isinstance(like, types.FunctionType) else ()
    wrapper: Any = functools.update_wrapper(dispatcher.wrapper(), like, updated=attributes)
    vars(wrapper).update(
        {"__pijit_dispatcher__": dispatcher, STANDS_FOR: (wrapper.__code__, function)}
    )
    return wrapper


def _parameters(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-in functions have no signature
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


# Within a trace everything is inlined anyway.
INTRINSICS[compiled.__code__] = lambda tracer, function, *options: function


@dataclass(frozen=True)
class Stats:
    calls: int
    native_calls: int  # calls that ran at least one graph, and all their graphs as machine code
    graphs: int  # captured forward graphs
    breaks: int  # distinct places and reasons
    compiles: int  # runs of the C compiler
    background_bprops: int  # backward graphs that the generate queue built
    fallback_ops: int  # host calls inside its graphs
    cache_hits: int = 0  # graphs loaded from disk


def stats(f: Callable[..., Any]) -> Stats:
    """The counters of a jitted or transformed function."""
    dispatcher = dispatcher_of(f)
    context = dispatcher.context
    return Stats(
        calls=context.calls,
        native_calls=context.native_calls,
        graphs=len(dispatcher.variants),
        breaks=len(dispatcher.breaks),
        compiles=context.compiles,
        background_bprops=context.background_bprops,
        fallback_ops=sum(len(host_calls(each.runner.graph)) for each in dispatcher.variants),
    )
