"""Each transform is plain Python around a `Sweep`, the object that differentiates one call.

In a trace a `Sweep` adds nodes to the graph. When CPython runs it, it records Tensors.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypedDict, TypeVar

from pijit._runtime.session import recorded
from pijit._support.contents import shares_floats
from pijit._support.errors import GradientError, WouldRaise
from pijit._support.nested import Outline, Parts, Trees
from pijit._support.trees import leaves
from pijit._transforms import naming
from pijit._wrapper import compiled
from pijit.autograd.sweep import EagerSweep
from pijit.ir.types import Type
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.gradients import TracedSweep
from pijit.tracer.models.registry import handles

Argnums = int | Sequence[int]
Function = Callable[..., object]
Arguments = Sequence[object]
Keywords = dict[str, object]
F = TypeVar("F", bound=Function)
T = TypeVar("T")


class JitOptions(TypedDict, total=False):
    wait: bool
    fullgraph: bool
    backend: str | None


class Sweep(Protocol):
    memory_budget: int | None  # bytes of tape

    @property
    def trees(self) -> Trees: ...

    def constant(self, option: object) -> Any: ...

    def type_of(self, leaf: object) -> Type | None: ...

    def watch(self, leaf: object) -> object:
        """Mark a float or an array for differentiation, and return what to pass in its place."""

    def watch_weight(self, weight: object) -> None:
        """Mark for differentiation a Tensor that the function uses but is not passed."""

    def call(self, function: Function, args: Arguments, kwargs: Keywords) -> object: ...

    def numbers_in(self, leaf: object) -> object:
        """Return the array of a Series or a DataFrame in the result, after `expect_push`.

        Any other leaf is returned as it is.
        """

    def release(self, tree: object) -> Any:
        """Return a result with plain arrays in it, except where an outer gradient needs Tensors."""

    def restore(self, container: object, parts: Parts) -> None:
        """Refill the caller's list, dict or dataclass with what the function left in its copy."""

    def pull(self, seeds: Sequence[tuple[object, object]]) -> Sequence[object]:
        """Return the gradient of each value given to `watch`, for (result, cotangent) pairs."""

    def expect_push(self, tangents: Sequence[object] | None) -> Sequence[object]:
        """Be told before the call that `push` may follow, and with which tangents if just once.

        Return copies of those, since the call may write to them.
        """

    def push(self, tangents: Sequence[object], results: Sequence[object]) -> Sequence[object]:
        """Return the tangent of each result, from one (or None) for each value given to `watch`."""

    def jacobian(self, results: Sequence[object]) -> Sequence[Sequence[object]]:
        """Return the dense derivative of each result in each value that was given to `watch`."""


def transformed(function: F, f: object, make: Function, options: JitOptions, **keywords: Any) -> F:
    """Jit the `function` that a transform such as `grad`, `make`, has derived from `f`."""
    if unknown := options.keys() - JitOptions.__optional_keys__:
        raise TypeError(f"{make.__name__}() got an unexpected keyword argument {min(unknown)!r}")
    defaults = JitOptions(wait=False, fullgraph=False, backend=None)
    jitted: F = compiled(function, f, make, **(defaults | options), **keywords)
    return jitted


def swept(
    method: Callable[..., T], f: Function, args: Arguments, kwargs: Keywords, *rest: object
) -> T:
    """Call `method(sweep, f, args, kwargs, *rest)` with a `Sweep` that can differentiate `f`."""
    sweep = EagerSweep((args, kwargs))
    return method(sweep, recorded(f, sweep.note_result), args, kwargs, *rest)


@contextmanager
def raised_by_the_plain_call() -> Iterator[None]:
    try:
        yield
    except GradientError as error:
        raise WouldRaise(str(error)) from error


@handles(swept)
def _swept_traced(tracer: Tracer, method: Any, *arguments: object) -> object:
    with raised_by_the_plain_call():
        return method.outside.real(TracedSweep(tracer), *arguments)


handles(transformed)(lambda tracer, function, *_, **keywords: function)


def family_of(f: object) -> Hashable:
    """Return a cache key for `f` that all lambdas from one line share, so they compile once."""
    kind: type = type(f)
    return getattr(f, "__code__", kind)


def is_float(sweep: Sweep, leaf: object) -> bool:
    type_ = sweep.type_of(leaf)
    return type_ is not None and type_.is_inexact


def positions_of(argnums: Argnums, count: int) -> list[int]:
    numbers = leaves(argnums) if isinstance(argnums, Sequence) else [argnums]
    for number in numbers:
        if not hasattr(number, "__index__") or not -count <= number < count:
            raise GradientError(
                f"argnums has {number!r}, but {count} arguments were given by position; "
                "pass each argument that is differentiated by position, not by name"
            )
    return [operator.index(number) % count for number in numbers]


def value_and_aux(f: Function, result: object, has_aux: bool) -> Arguments:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise GradientError(
            f"with has_aux=True {naming.of_function(f)} must return a pair (value, aux); "
            "return one, with all other results in aux, or leave has_aux out"
        )
    return result


def described(sweep: Sweep, leaf: object) -> str:
    """Say what a value is in an error, as in "an array of float64 with shape (3,)"."""
    if (type_ := sweep.type_of(leaf)) is None:
        return "None" if leaf is None else f"a {type(leaf).__name__}"
    if type_.shape:
        return f"an array of {type_.dtype} with shape {type_.shape}"
    return {"b": "a bool", "f": "a float", "c": "a complex number"}.get(type_.dtype.kind, "an int")


def require_real(sweep: Sweep, given: object, of: object, name: Callable[[], str]) -> None:
    """Raise `GradientError` if a tangent or a cotangent is complex, but its value `of` is real."""
    own, other = sweep.type_of(of), sweep.type_of(given)
    if own and other and own.is_float and other.is_complex:
        raise GradientError(
            f"{name()} is complex, but the value itself is real; "
            "make that complex too, or take the real and imaginary parts in two calls"
        )


def require_no_floats(sweep: Sweep, end: Outline, name: Callable[[Outline], str]) -> None:
    """Raise `GradientError` if an object that pijit cannot take apart, `end`, holds floats."""
    if sweep.trees.holds_floats(end.thing) or shares_floats(end.kind):
        itself = " and itself" * (sweep.trees.parts(end.thing) is not None)
        raise GradientError(
            f"{name(end)} is a {end.kind.__name__} that holds floats{itself}"
            ", so they cannot be differentiated; keep them in nested lists, tuples, dicts, named "
            "tuples, dataclasses or SimpleNamespaces, or let the function reach the object by "
            "closure if they are constants"
        )


class Linearized(NamedTuple):
    result: object
    positions: Sequence[int]
    arguments: Outline  # of a dict of the chosen ones, by position
    are_watched: list[bool]  # for each of its leaves
    tangents: Sequence[object]  # of the watched ones as they were on entry, in forward mode

    def nested(self, derivatives: Sequence[object]) -> tuple[object, ...]:
        """Arrange the derivatives like the arguments, with None for undifferentiated leaves."""
        found = iter(derivatives)
        trees = self.arguments.with_leaves([next(found) if x else None for x in self.are_watched])
        return tuple(trees[position] for position in self.positions)


def linearize(
    sweep: Sweep,
    f: Function,
    args: Arguments,
    kwargs: Keywords,
    positions: Sequence[int],
    tangents: Sequence[object] | None = None,
) -> Linearized:
    """Call `f`, marking for differentiation the floats in the arguments at `positions`.

    Forward mode gives the leaves' `tangents`, and those with None are left out.
    """
    constants = {number for number, tangent in enumerate(tangents or ()) if tangent is None}
    chosen = sweep.trees.outline({position: args[position] for position in positions})
    ends = chosen.ends()

    def name(part: Outline) -> str:
        return naming.of_argument(f, chosen.path_to(part))

    are_floats = [is_float(sweep, end.thing) for end in ends]
    for number, end in enumerate(ends):
        if not are_floats[number] and number not in constants:
            require_no_floats(sweep, end, name)
    if positions and not any(are_floats):
        found = [f"{name(end)} is {described(sweep, end.thing)}" for end in ends[:3]]
        raise GradientError(
            f"{naming.of_function(f)} is differentiated in no float: "
            f"{', '.join(found) or 'the argument is empty'}; pass floats, as in `1.0` or "
            "`np.asarray(x, dtype=float)`, or choose another argument with argnums"
        )
    are_watched = [x and number not in constants for number, x in enumerate(are_floats)]
    copies = {end: sweep.watch(end.thing) for end in itertools.compress(ends, are_watched)}
    watched = chosen.replacing(copies)
    if tangents is not None:
        tangents = sweep.expect_push([*itertools.compress(tangents, are_watched)])
    result = sweep.call(f, [watched.get(n, arg) for n, arg in enumerate(args)], kwargs)
    _pass_on_changes(sweep, chosen, copies, name)
    return Linearized(result, positions, chosen, are_watched, tangents or ())


def _pass_on_changes(
    sweep: Sweep, chosen: Outline, copies: dict[Outline, object], name: Callable[[Outline], str]
) -> None:
    """Change the caller's lists and dicts as the differentiated function changed its copies."""
    trees, mutable = sweep.trees, [x for x in copies if x.parts and x is not chosen]
    if not mutable:
        return
    originals = {id(copy): part.given for part, copy in copies.items()}

    def original_of(thing: object) -> object:
        return originals[id(thing)] if id(thing) in originals else sweep.release(thing)

    def put_back(part: object) -> object:
        outline = trees.outline(part, closed=originals)
        new = {end: original_of(end.given) for end in outline.ends()}
        return outline.replacing({end: x for end, x in new.items() if x is not end.given})

    changes = []
    for container in mutable:
        if trees.is_intact(copies[container]):
            continue
        parts = trees.parts(copies[container]) or {}
        parts = {key: originals.get(id(part), part) for key, part in parts.items()}
        is_changed = not container.holds(parts, {})
        twins = (x for x in mutable if trees.identity(x.thing) == trees.identity(container.thing))
        is_shared = is_changed and len([*twins]) > 1
        if is_shared or not container.holds(trees.parts(container.thing), {}):
            problem = f"{name(container)} is differentiated and changed, but has another name"
            raise GradientError(f"{problem}; pass a copy of it")
        changes += [(container, parts)] * is_changed
    for container, parts in changes:
        own = {id(part.given) for part in (container.parts or {}).values()}
        parts = {k: x if id(x) in own else put_back(x) for k, x in parts.items()}
        sweep.restore(container.thing, parts)
