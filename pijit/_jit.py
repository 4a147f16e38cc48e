"""`jit` wraps a function, and `stats` and `explain` tell what became of its calls."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar, overload

from pijit._runtime.explanation import explanation
from pijit._runtime.session import follow
from pijit._wrapper import compiled, dispatcher_of
from pijit.ir.analysis import host_calls
from pijit.tracer.models.registry import handles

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
    f: object = None, *, wait: bool = False, fullgraph: bool = False, backend: str | None = None
) -> object:
    """Run `f` as native code, which is built in the background while calls go on.

    `wait=True` compiles before running. `fullgraph=True` raises `GraphBreakError` where `f` would
    otherwise run in CPython. `backend` is `"c"`, `"numpy"` or `"cuda"`. CuPy's arrays run on their
    GPU without being told to.
    """
    if f is None:
        return functools.partial(jit, wait=wait, fullgraph=fullgraph, backend=backend)
    return compiled(f, f, jit, wait=wait, fullgraph=fullgraph, backend=backend)


# Within a trace everything is inlined anyway.
handles(follow, compiled)(lambda tracer, function, *_, **keywords: function)


@dataclass(frozen=True)
class Stats:
    calls: int
    native_calls: int  # calls that ran at least one graph, and all their graphs as machine code
    graphs: int  # captured forward graphs
    breaks: int  # distinct places and reasons
    compiles: int  # runs of the C compiler or of NVRTC
    background_bprops: int  # backward graphs that the generate queue built
    fallback_ops: int  # host calls inside its graphs
    cache_hits: int  # graphs loaded from disk


def stats(f: Callable[..., object]) -> Stats:
    """Return the counters of a jitted or transformed function."""
    dispatcher = dispatcher_of(f)
    context = dispatcher.context
    return Stats(
        calls=context.calls,
        native_calls=context.native_calls,
        graphs=len(dispatcher.variants),
        breaks=len(dispatcher.breaks),
        compiles=context.compiles,
        background_bprops=context.background_bprops,
        cache_hits=context.cache_hits,
        fallback_ops=sum(len(host_calls(each.runner.graph)) for each in dispatcher.variants),
    )


def explain(f: Callable[..., object]) -> str:
    """Say how much of the time is native, what change would gain most, and what holds it back.

    Each break, fallback and recompile has its line, reason, cost and a fix, the costliest first.
    """
    return explanation(dispatcher_of(f).findings)
