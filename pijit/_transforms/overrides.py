"""`stop_gradient`, `custom_vjp` and `checkpoint` change what a backward pass does."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack

from pijit._runtime.session import follow
from pijit._transforms.sweeps import Arguments, Function, JitOptions, Keywords, transformed
from pijit._wrapper import Decorated
from pijit.autograd import custom_rules
from pijit.tracer.models import overrides as traced
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import Intrinsic

P = ParamSpec("P")
T = TypeVar("T")


def stop_gradient(x: T) -> T:
    """Return a copy of an array, a number or a tree of them that no gradient passes through."""
    stopped: T = custom_rules.stopped(x)
    return stopped


def custom_vjp(f: Callable[P, T], bprop: Callable[..., tuple[object, ...]]) -> Callable[P, T]:
    """Return `f` with the gradients that `bprop(*inputs, out, dout)` gives, one for each input.

    `f` may be opaque. It must leave its arguments as they are. None stands for zero.
    """
    for name, each in (("f", f), ("bprop", bprop)):
        if not callable(each):
            raise TypeError(f"custom_vjp() needs a callable as {name}, not {type(each).__name__}")

    @functools.wraps(f, updated=())
    def call(*args: object, **kwargs: object) -> object:
        return custom_rules.with_rule(follow, f, bprop, args, kwargs)

    decorated = Decorated(call)
    decorated.imitate(f, call, functools.partial(custom_vjp, bprop=bprop), {})
    return decorated


def checkpoint(f: Callable[P, T], **options: Unpack[JitOptions]) -> Callable[P, T]:
    """Jit `f` so that a backward pass keeps only its inputs, and computes the rest again."""

    def call(*args: object, **kwargs: object) -> Any:
        return _recomputed(f, args, kwargs)

    return transformed(call, f, checkpoint, options, unboxes=False)


def _recomputed(f: Function, args: Arguments, kwargs: Keywords) -> object:
    """Call `f`. When traced, this instead marks `f`'s nodes to be recomputed by backward."""
    return follow(f)(*args, **kwargs)


handles(stop_gradient)(traced.stopped)
handles(custom_rules.with_rule)(lambda tracer, follow, *rest: traced.with_rule(tracer, *rest))
handles(_recomputed)(traced.recomputed)
handles(custom_vjp)(
    lambda tracer, f, bprop: Intrinsic(
        lambda *args, **kwargs: traced.with_rule(tracer, f, bprop, args, kwargs)
    )
)
