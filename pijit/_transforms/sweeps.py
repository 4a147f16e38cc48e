"""What all transforms share. Each is plain Python around a `Sweep`.

Traced, the sweep adds nodes to the graph; run for real, it records Tensors.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypedDict

from pijit._errors import GradientError, WouldRaise
from pijit._session import recorded
from pijit._trees import containers, items_of, leaves, with_leaves
from pijit._wrapper import compiled
from pijit.autograd.sweep import EagerSweep
from pijit.ir.types import Type
from pijit.tracer.calls import INTRINSICS, Tracer
from pijit.tracer.gradients import TracedSweep

Argnums = int | Sequence[int]


class JitOptions(TypedDict, total=False):
    wait: bool
    fullgraph: bool
    backend: str | None


class Sweep(Protocol):
    memory_budget: int | None  # bytes of tape

    def opened(self, tree: Any) -> Any:
        """The tree, ready to be walked."""

    def constant(self, option: Any) -> Any: ...

    def type_of(self, leaf: Any) -> Type | None: ...

    def watch(self, leaf: Any) -> Any:
        """What the function gets in place of a leaf that is differentiated."""

    def watch_weight(self, weight: Any) -> None:
        """A Tensor that the function reaches by itself."""

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def release(self, tree: Any) -> Any:
        """A result of the call, as the caller should see it."""

    def restore(self, original: Any, changed: Any) -> None:
        """The function changed its copy of a list or dict."""

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Any]:
        """From (result, cotangent) pairs to a gradient for each that is watched."""

    def push(self, tangents: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """From a tangent, or None, for each that is watched to one for each of the results."""

    def jacobian(self, results: Sequence[Any]) -> list[list[Any]]:
        """For each of the results, its derivative in each that is watched."""


def transformed(function: Any, f: Any, make: Any, options: JitOptions, **keywords: Any) -> Any:
    """`function`, jitted, as the result of `make(f, **keywords, **options)`."""
    if unknown := options.keys() - JitOptions.__optional_keys__:
        raise TypeError(f"{make.__name__}() got an unexpected keyword argument {min(unknown)!r}")
    defaults = JitOptions(wait=False, fullgraph=False, backend=None)
    return compiled(function, f, make, **(defaults | options), **keywords)


def swept(method: Callable[..., Any], f: Any, args: Any, kwargs: Any, *options: Any) -> Any:
    return method(EagerSweep((args, kwargs)), recorded(f), args, kwargs, *options)


@contextmanager
def raised_by_the_plain_call() -> Iterator[None]:
    try:
        yield
    except GradientError as error:
        raise WouldRaise(str(error)) from error


def _swept_traced(tracer: Tracer, method: Any, f: Any, *arguments: Any) -> Any:
    with raised_by_the_plain_call():
        return method.outside.real(TracedSweep(tracer), f, *arguments)


INTRINSICS[swept.__code__] = _swept_traced
INTRINSICS[transformed.__code__] = lambda tracer, function, *_, **keywords: function


def is_float(sweep: Sweep, leaf: Any) -> bool:
    type_ = sweep.type_of(leaf)
    return type_ is not None and type_.is_inexact


def positions_of(argnums: Argnums, count: int) -> list[int]:
    numbers = leaves(argnums) if isinstance(argnums, Sequence) else [argnums]
    for number in numbers:
        if not hasattr(number, "__index__") or not -count <= number < count:
            raise GradientError(
                f"argnums has {number!r}, but {count} arguments were given by position"
            )
    return [operator.index(number) % count for number in numbers]


class Linearized(NamedTuple):
    result: Any
    positions: Sequence[int]
    outline: dict[int, Any]  # the chosen arguments, with True for each leaf that is watched

    def nested(self, derivatives: Sequence[Any]) -> tuple[Any, ...]:
        """One for each watched leaf, in the arguments' form. The other leaves get None."""
        found = iter(derivatives)
        trees = with_leaves(
            self.outline, [next(found) if x else None for x in leaves(self.outline)]
        )
        return tuple(trees[position] for position in self.positions)


def linearize(sweep: Sweep, f: Any, args: Any, kwargs: Any, positions: Sequence[int]) -> Linearized:
    """Call `f` while watching the floats in some arguments."""
    chosen = {position: sweep.opened(args[position]) for position in positions}
    given = leaves(chosen)
    are_floats = [is_float(sweep, leaf) for leaf in given]
    if chosen and not any(are_floats):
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
    return Linearized(result, positions, outline)
