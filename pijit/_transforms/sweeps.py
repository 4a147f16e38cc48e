"""What all transforms share. Each is plain Python around a `Sweep`.

Traced, the sweep adds nodes to the graph; run for real, it records Tensors.
"""

import itertools
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypedDict

from pijit._runtime.session import recorded
from pijit._support.contents import shares_floats
from pijit._support.errors import GradientError, WouldRaise
from pijit._support.nested import Outline, Parts, Trees
from pijit._support.trees import leaves
from pijit._wrapper import compiled
from pijit.autograd.sweep import EagerSweep
from pijit.ir.types import Type
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.gradients import TracedSweep
from pijit.tracer.models.registry import handles

Argnums = int | Sequence[int]


class JitOptions(TypedDict, total=False):
    wait: bool
    fullgraph: bool
    backend: str | None


class Sweep(Protocol):
    memory_budget: int | None  # bytes of tape

    @property
    def trees(self) -> Trees:
        """What takes its arguments and results apart."""

    def constant(self, option: Any) -> Any: ...

    def type_of(self, leaf: Any) -> Type | None: ...

    def watch(self, leaf: Any) -> Any:
        """What the function gets in place of a leaf that is differentiated."""

    def watch_weight(self, weight: Any) -> None:
        """A Tensor that the function reaches by itself."""

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def release(self, tree: Any) -> Any:
        """A result of the call, as the caller should see it."""

    def restore(self, container: Any, parts: Parts) -> None:
        """The function gave its copy of a list, a dict or a record these parts."""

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


@handles(swept)
def _swept_traced(tracer: Tracer, method: Any, f: Any, *arguments: Any) -> Any:
    with raised_by_the_plain_call():
        return method.outside.real(TracedSweep(tracer), f, *arguments)


handles(transformed)(lambda tracer, function, *_, **keywords: function)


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


def require_no_floats(sweep: Sweep, end: Outline, tree: Outline, name: str) -> None:
    """For a leaf of the tree that gets None as its derivative."""
    if sweep.trees.holds_floats(end.thing) or shares_floats(end.kind):
        path = next(path for path, part in tree.paths() if part is end)
        is_container = sweep.trees.parts(end.thing) is not None
        raise GradientError(
            f"{name}{path} is a {end.kind.__name__} that holds floats{' and itself' * is_container}"
            ", so they cannot be differentiated; keep them in nested lists, tuples, dicts, named "
            "tuples, dataclasses or SimpleNamespaces, or let the function reach the object by "
            "closure if they are constants"
        )


class Linearized(NamedTuple):
    result: Any
    positions: Sequence[int]
    arguments: Outline  # of a dict of the chosen ones, by position
    are_watched: list[bool]  # for each of its leaves

    def nested(self, derivatives: Sequence[Any]) -> tuple[Any, ...]:
        """One for each watched leaf, in the arguments' form. The other leaves get None."""
        found = iter(derivatives)
        trees = self.arguments.with_leaves([next(found) if x else None for x in self.are_watched])
        return tuple(trees[position] for position in self.positions)


def linearize(
    sweep: Sweep,
    f: Any,
    args: Any,
    kwargs: Any,
    positions: Sequence[int],
    constants: Container[int] = (),
) -> Linearized:
    """Call `f` while watching the floats in some arguments. The `constants` are leaves' numbers."""
    chosen = sweep.trees.outline({position: args[position] for position in positions})
    ends = chosen.ends()
    are_floats = [is_float(sweep, end.thing) for end in ends]
    for number, end in enumerate(ends):
        if not are_floats[number] and number not in constants:
            require_no_floats(sweep, end, chosen, "args")
    if positions and not any(are_floats):
        raise GradientError(
            f"argument {', '.join(map(str, chosen.thing))} has no gradient: it is not a float or a "
            "float array, nor a container that holds one"
        )
    are_watched = [x and number not in constants for number, x in enumerate(are_floats)]
    copies = {end: sweep.watch(end.thing) for end in itertools.compress(ends, are_watched)}
    watched = chosen.replacing(copies)
    result = sweep.call(f, [watched.get(n, arg) for n, arg in enumerate(args)], kwargs)
    _pass_on_changes(sweep, chosen, copies)
    return Linearized(result, positions, chosen, are_watched)


def _pass_on_changes(sweep: Sweep, chosen: Outline, copies: dict[Outline, Any]) -> None:
    """The function had copies of the containers, and the caller must see what it did to them."""
    trees, mutable = sweep.trees, [x for x in copies if x.parts and x is not chosen]
    if not mutable:
        return
    originals = {id(copy): part.given for part, copy in copies.items()}

    def put_back(part: Any) -> Any:
        outline = trees.outline(part, closed=originals)
        new = {}
        for end in outline.ends():
            found = (
                originals[id(end.given)] if id(end.given) in originals else sweep.release(end.given)
            )
            new.update({} if found is end.given else {end: found})
        return outline.replacing(new)

    changes = []
    for container in mutable:
        parts = trees.parts(copies[container]) or {}
        parts = {key: originals.get(id(part), part) for key, part in parts.items()}
        is_changed = not container.holds(parts, {})
        twins = (x for x in mutable if trees.identity(x.thing) == trees.identity(container.thing))
        if not container.holds(trees.parts(container.thing), {}) or (
            is_changed and len([*twins]) > 1
        ):
            path = next(path for path, part in chosen.paths() if part is container)
            raise GradientError(f"args{path} is differentiated and changed, but has another name")
        changes += [(container, parts)] * is_changed
    for container, parts in changes:
        own = {id(part.given) for part in (container.parts or {}).values()}
        parts = {k: x if id(x) in own else put_back(x) for k, x in parts.items()}
        sweep.restore(container.thing, parts)
