"""`grad`, `value_and_grad` and `vjp`.

Each is plain Python around a `Sweep`. Traced, the sweep adds the backward nodes to the graph; run
for real, it records Tensors.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from pijit._errors import GradientError, WouldRaise
from pijit._jit import jit
from pijit._session import recorded
from pijit._trees import containers, items_of, leaves, leaves_like, with_leaves
from pijit._wrapper import Jitted, compiled
from pijit.autograd import recorder
from pijit.autograd.sweep import EagerSweep
from pijit.ir.types import Type
from pijit.tracer.calls import INTRINSICS, Tracer
from pijit.tracer.gradients import TracedSweep
from pijit.tracer.values import Intrinsic

Argnums = int | Sequence[int]


class Sweep(Protocol):
    def opened(self, tree: Any) -> Any:
        """The tree, ready to be walked."""

    def type_of(self, leaf: Any) -> Type | None: ...

    def watch(self, leaf: Any) -> Any:
        """What the function gets in place of a leaf that is differentiated."""

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def release(self, tree: Any) -> Any:
        """A result of the call, as the caller should see it."""

    def restore(self, original: Any, changed: Any) -> None:
        """The function changed its copy of a list or dict."""

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Any]:
        """From (result, cotangent) pairs to a gradient for each watched leaf."""


def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    wait: bool = False,
    fullgraph: bool = False,
    backend: str | None = None,
) -> Callable[..., Any]:
    """A jitted function that gives the gradient of the scalar `f`, nested like the argument.

    A tuple `argnums` gives a tuple. With `has_aux`, `f` returns `(value, aux)` and the result is
    `(gradient, aux)`. The other options are those of `jit`.
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradients = _differentiate(f, args, kwargs, argnums, has_aux)
        return (gradients, aux) if has_aux else gradients

    result: Callable[..., Any] = compiled(
        gradient,
        f,
        grad,
        argnums=argnums,
        has_aux=has_aux,
        wait=wait,
        fullgraph=fullgraph,
        backend=backend,
    )
    return result


def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    wait: bool = False,
    fullgraph: bool = False,
    backend: str | None = None,
) -> Callable[..., Any]:
    """Like `grad`, but it gives `(value, gradient)`, or `((value, aux), gradient)`."""

    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, gradients = _differentiate(f, args, kwargs, argnums, has_aux)
        return (value, aux) if has_aux else value, gradients

    result: Callable[..., Any] = compiled(
        both,
        f,
        value_and_grad,
        argnums=argnums,
        has_aux=has_aux,
        wait=wait,
        fullgraph=fullgraph,
        backend=backend,
    )
    return result


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and a function from a cotangent of that to the gradients of all arguments."""
    if recorder.is_active():
        f = recorded(f)
    elif not isinstance(f, Jitted):
        code: Any = getattr(f, "__code__", type(f))
        f = functools.partial(_jitted_caller(code), f)
    return _vjp(EagerSweep(args), f, args)


@functools.lru_cache(maxsize=256)
def _jitted_caller(code: Any) -> Callable[..., Any]:
    """Functions with the same code share their graphs, so `vjp` in a loop compiles once."""

    def call(function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    return jit(call)


def _differentiate(f: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Any:
    return _value_aux_gradients(
        EagerSweep((args, kwargs)), recorded(f), args, kwargs, argnums, has_aux
    )


@contextmanager
def _raised_by_the_plain_call() -> Iterator[None]:
    try:
        yield
    except GradientError as error:
        raise WouldRaise(str(error)) from error


def _differentiate_traced(tracer: Tracer, f: Any, args: Any, kwargs: Any, *options: Any) -> Any:
    with _raised_by_the_plain_call():
        return _value_aux_gradients(TracedSweep(tracer), f, args, kwargs, *tracer.concrete(options))


def _vjp_traced(tracer: Tracer, f: Any, *args: Any) -> Any:
    with _raised_by_the_plain_call():
        out, pullback = _vjp(TracedSweep(tracer), f, args)
    return out, Intrinsic(_raised_by_the_plain_call()(pullback))


INTRINSICS[_differentiate.__code__] = _differentiate_traced
INTRINSICS[vjp.__code__] = _vjp_traced


def _value_aux_gradients(
    sweep: Sweep, f: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
) -> tuple[Any, Any, Any]:
    is_single = not isinstance(argnums, Sequence)
    positions = [_position(n, len(args)) for n in ([argnums] if is_single else leaves(argnums))]
    value, pull = _linearize(sweep, f, args, kwargs, positions)
    aux = None
    if has_aux:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise GradientError("with has_aux=True the function must return a pair (value, aux)")
        value, aux = value
    type_ = sweep.type_of(value)
    if type_ is None or type_.shape or not type_.is_float:
        found = type(value).__name__ if type_ is None else f"{type_.dtype} of shape {type_.shape}"
        raise GradientError(f"a gradient needs a function that returns one float, not {found}")
    gradients = pull([(value, 1.0)])
    return sweep.release(value), sweep.release(aux), gradients[0] if is_single else gradients


def _position(argnum: Any, count: int) -> int:
    if not hasattr(argnum, "__index__") or not -count <= argnum < count:
        raise GradientError(f"argnums has {argnum!r}, but {count} arguments were given by position")
    return operator.index(argnum) % count


def _vjp(sweep: Sweep, f: Any, args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    out, pull = _linearize(sweep, f, args, {}, range(len(args)))
    results = leaves(out)

    def pullback(dout: Any) -> tuple[Any, ...]:
        try:
            cotangents = leaves_like(out, sweep.opened(dout))
        except ValueError as error:
            raise GradientError(f"the cotangent is not nested like the result: {error}") from None
        pairs = zip(results, cotangents, strict=True)
        return pull([(x, dx) for x, dx in pairs if dx is not None and _is_float(sweep, x)])

    return sweep.release(with_leaves(out, results)), pullback


def _is_float(sweep: Sweep, leaf: Any) -> bool:
    type_ = sweep.type_of(leaf)
    return type_ is not None and type_.is_inexact


def _linearize(
    sweep: Sweep, f: Any, args: Any, kwargs: Any, positions: Sequence[int]
) -> tuple[Any, Callable[[Sequence[tuple[Any, Any]]], tuple[Any, ...]]]:
    """Call `f` while watching the floats in some arguments. Gives its result and a pullback."""
    chosen = {position: sweep.opened(args[position]) for position in positions}
    given = leaves(chosen)
    are_floats = [_is_float(sweep, leaf) for leaf in given]
    if not any(are_floats):
        places = ", ".join(map(str, chosen))
        raise GradientError(
            f"argument {places} has no gradient: it is not a float or a float array, "
            "nor a list, tuple or dict that holds one"
        )
    pairs = zip(given, are_floats, strict=True)
    watched = with_leaves(chosen, [sweep.watch(x) if is_float else x for x, is_float in pairs])
    outline = with_leaves(chosen, are_floats)
    copies = [
        (original, copy, [*copy, *items_of(copy)])
        for original, copy in zip(containers(chosen), containers(watched), strict=True)
    ]
    result = sweep.call(f, [watched.get(n, arg) for n, arg in enumerate(args)], kwargs)
    for original, copy, before in copies:
        if list(map(id, [*copy, *items_of(copy)])) != list(map(id, before)):
            sweep.restore(original, copy)

    def pull(seeds: Sequence[tuple[Any, Any]]) -> tuple[Any, ...]:
        found = iter(sweep.pull(seeds))
        gradients = with_leaves(outline, [next(found) if wanted else None for wanted in are_floats])
        return tuple(gradients[position] for position in positions)

    return result, pull
