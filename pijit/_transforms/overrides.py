"""`stop_gradient`, `custom_vjp`, `custom_jvp` and `checkpoint` change how derivatives are found."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack

from pijit._runtime.session import follow
from pijit._transforms.sweeps import Arguments, Function, JitOptions, Keywords, transformed
from pijit._transforms.transposing import transposed
from pijit._wrapper import Decorated
from pijit.autograd import custom_rules
from pijit.ops.numpy.registry import require_fit
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import overrides as traced
from pijit.tracer.models.registry import handles, register
from pijit.tracer.state.values import Args, Intrinsic, Kwargs, Thing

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
    return ruled(custom_vjp, _with_vjp, f, bprop)


def custom_jvp(f: Callable[P, T], rule: Callable[..., object]) -> Callable[P, T]:
    """Return `f` with the tangent that `rule(*inputs, out, tangents)` gives, in both modes.

    `tangents` has an entry for each input, and the rule must be linear in them. `f` may be opaque.
    It must leave its arguments as they are. Within a nested tangent, None stands for zero.
    """
    return ruled(custom_jvp, _with_jvp, f, rule)


def ruled(make: Function, apply: Function, f: Callable[P, T], rule: Function) -> Callable[P, T]:
    """Return the result of `make(f, rule)`, whose calls are `apply(f, rule, args, kwargs)`."""
    names = _, keyword = [*inspect.signature(make).parameters]
    for name, each in zip(names, (f, rule), strict=True):
        if not callable(each):
            kind = type(each).__name__
            raise TypeError(f"{make.__name__}() needs a callable as {name}, not {kind}")

    @functools.wraps(f, updated=())
    def call(*args: object, **kwargs: object) -> object:
        return apply(f, rule, args, kwargs)

    decorated = Decorated(call)
    decorated.imitate(f, call, functools.partial(make, **{keyword: rule}), {})
    return decorated


def traces_ruled(make: Function, apply: Function, model: Callable[..., Thing]) -> None:
    """Enter the model of `apply`, for a function that `ruled` made before a trace or within it."""

    def called(tracer: Tracer, f: Thing, rule: Thing, args: Args, kwargs: Kwargs) -> Thing:
        # The tracer calls an `Intrinsic` once for each type that an argument may have.
        run = Intrinsic(lambda *args, **kwargs: model(tracer, f, rule, args, kwargs))
        return tracer.call(run, args, kwargs)

    def made(tracer: Tracer, target: Function, args: Args, kwargs: Kwargs) -> Intrinsic:
        require_fit(target, make, len(args), *kwargs)
        f, rule = inspect.signature(make).bind(*args, **kwargs).args
        return Intrinsic(lambda *args, **kwargs: model(tracer, f, rule, args, kwargs))

    handles(apply)(called)
    register(made, make)


def _with_vjp(f: Function, bprop: Function, args: Arguments, kwargs: Keywords) -> object:
    return custom_rules.with_rule(follow, f, bprop, tuple(args), kwargs)


def _with_jvp(f: Function, rule: Function, args: Arguments, kwargs: Keywords) -> object:
    bprop = functools.partial(transposed, f, rule)
    return custom_rules.with_rule(follow, f, bprop, tuple(args), kwargs, "custom_jvp")


def checkpoint(f: Callable[P, T], **options: Unpack[JitOptions]) -> Callable[P, T]:
    """Jit `f` so that a backward pass keeps only its inputs, and computes the rest again."""

    def call(*args: object, **kwargs: object) -> Any:
        return _recomputed(f, args, kwargs)

    return transformed(call, f, checkpoint, options, unboxes=False)


def _recomputed(f: Function, args: Arguments, kwargs: Keywords) -> object:
    """Call `f`. When traced, this instead marks `f`'s nodes to be recomputed by backward."""
    return follow(f)(*args, **kwargs)


handles(stop_gradient)(traced.stopped)
handles(_recomputed)(traced.recomputed)
traces_ruled(custom_vjp, _with_vjp, traced.with_vjp)
traces_ruled(custom_jvp, _with_jvp, traced.with_jvp)
