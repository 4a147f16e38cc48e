"""`jvp`, `jacobian` and `hessian`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack

from pijit._support.errors import GradientError
from pijit._transforms.reverse import grad
from pijit._transforms.sweeps import (
    Argnums,
    JitOptions,
    Sweep,
    is_float,
    linearize,
    positions_of,
    require_no_floats,
    swept,
    transformed,
)
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.registry import handles

P = ParamSpec("P")
R = TypeVar("R")


def jvp(f: Callable[..., R], args: Sequence[Any], tangents: Sequence[Any]) -> tuple[R, Any]:
    """`f(*args)`, and its derivative along the tangents, which are nested like the arguments."""
    code: Any = getattr(f, "__code__", type(f))
    result: tuple[R, Any] = _jitted_jvp(code)(f, args, tangents)
    return result


def _along(f: Any, args: Any, tangents: Any) -> Any:
    if not isinstance(args, tuple | list) or tangents is None:
        raise GradientError("jvp() takes its arguments, and their tangents, in a tuple or a list")
    return swept(_jvp, f, args, {"tangents": tangents})


@functools.lru_cache(maxsize=256)
def _jitted_jvp(code: Any) -> Any:
    """Functions with the same code share their graphs."""
    return transformed(_along, lambda f, args, tangents: None, jvp, {})


@handles(jvp)
def _jvp_traced(tracer: Tracer, f: Any, args: Any, tangents: Any) -> Any:
    return tracer.call_polyfill(_along, f, args, tangents)


def _jvp(sweep: Sweep, f: Any, args: Any, given: dict[str, Any]) -> tuple[Any, Any]:
    args = list(args)
    try:
        tangents = sweep.trees.outline(args).leaves_of(given["tangents"])
    except ValueError as error:
        raise GradientError(f"the tangents are not nested like the arguments: {error}") from None
    constants = {number for number, tangent in enumerate(tangents) if tangent is None}
    linearized = linearize(sweep, f, args, {}, range(len(args)), constants)
    watched = [*itertools.compress(tangents, linearized.are_watched)]
    out = linearized.result
    return sweep.release(out), _over_floats(sweep, out, functools.partial(sweep.push, watched))


def _over_floats(sweep: Sweep, tree: Any, derive: Callable[[list[Any]], Sequence[Any]]) -> Any:
    """With what `derive` makes of its floats in their places, and None for the rest."""
    outline = sweep.trees.outline(tree)
    floats = [end for end in outline.ends() if is_float(sweep, end.thing)]
    derived = dict(zip(floats, derive([end.thing for end in floats]), strict=True))
    for end in outline.ends():
        if end not in derived:
            require_no_floats(sweep, end, outline, "result")
    return outline.with_leaves(map(derived.get, outline.ends()))


def jacobian(
    f: Callable[P, Any], argnums: Argnums = 0, **options: Unpack[JitOptions]
) -> Callable[P, Any]:
    """A jitted function that gives dense derivatives, with the result's axes first.

    In place of each float of the result stands a tree like the argument. `f` runs once.
    """

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        return swept(_jacobian, f, args, kwargs, argnums)

    result: Callable[P, Any] = transformed(derivatives, f, jacobian, options, argnums=argnums)
    return result


def hessian(
    f: Callable[P, Any], argnums: Argnums = 0, **options: Unpack[JitOptions]
) -> Callable[P, Any]:
    """The `jacobian` of the gradient of the scalar `f`."""
    gradient = grad(f, argnums)

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        return swept(_jacobian, gradient, args, kwargs, argnums)

    result: Callable[P, Any] = transformed(derivatives, f, hessian, options, argnums=argnums)
    return result


def _jacobian(sweep: Sweep, f: Any, args: Any, kwargs: Any, argnums: Argnums) -> Any:
    argnums = sweep.constant(argnums)
    linearized = linearize(sweep, f, args, kwargs, positions_of(argnums, len(args)))

    def blocks(results: list[Any]) -> list[Any]:
        types = [sweep.type_of(each) for each in results]
        if not results or any(each and each.is_complex for each in types):
            raise GradientError("a Jacobian needs a function that returns real floats")
        rows = [linearized.nested(row) for row in sweep.jacobian(results)]
        return rows if isinstance(argnums, Sequence) else [row[0] for row in rows]

    return _over_floats(sweep, linearized.result, blocks)
