"""`stop_gradient`, `custom_vjp` and `checkpoint`: changing what a backward pass does."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack

from pijit._runtime.session import follow
from pijit._transforms.sweeps import JitOptions, transformed
from pijit._wrapper import Decorated
from pijit.autograd import overrides
from pijit.tracer.models import overrides as traced
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import Intrinsic

P = ParamSpec("P")
T = TypeVar("T")


def stop_gradient(x: T) -> T:
    """A copy of an array, a number or a tree of them that no gradient passes through."""
    stopped: T = overrides.stopped(x)
    return stopped


def custom_vjp(f: Callable[P, T], bprop: Callable[..., tuple[Any, ...]]) -> Callable[P, T]:
    """`f`, whose gradients `bprop(*inputs, out, dout)` gives, as a tuple with one for each input.

    `f` may be opaque. It must leave its arguments as they are. None stands for zero.
    """
    for name, each in (("f", f), ("bprop", bprop)):
        if not callable(each):
            raise TypeError(f"custom_vjp() needs a callable as {name}, not {type(each).__name__}")

    @functools.wraps(f, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = _with_rule(f, bprop, args, kwargs)
        return result

    decorated = Decorated(call)
    decorated.imitate(f, call, functools.partial(custom_vjp, bprop=bprop), {})
    return decorated


def _with_rule(f: Any, bprop: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return overrides.with_rule(follow, f, bprop, args, kwargs)


def checkpoint(f: Callable[P, T], **options: Unpack[JitOptions]) -> Callable[P, T]:
    """`f`, jitted. A backward pass keeps only its inputs, and computes the rest again."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return _recomputed(f, args, kwargs)

    result: Callable[P, T] = transformed(call, f, checkpoint, options, unboxes=False)
    return result


def _recomputed(f: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What is not captured whole cannot be repeated safely, so it is recorded as usual."""
    return follow(f)(*args, **kwargs)


handles(stop_gradient)(traced.stopped)
handles(_with_rule)(traced.with_rule)
handles(_recomputed)(traced.recomputed)
handles(custom_vjp)(
    lambda tracer, f, bprop: Intrinsic(
        lambda *args, **kwargs: traced.with_rule(tracer, f, bprop, args, kwargs)
    )
)
