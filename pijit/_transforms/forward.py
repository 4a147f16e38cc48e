"""`jvp`, `jacobian` and `hessian`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack

from pijit._errors import GradientError
from pijit._transforms.reverse import grad
from pijit._transforms.sweeps import (
    Argnums,
    JitOptions,
    Sweep,
    is_float,
    linearize,
    positions_of,
    swept,
    transformed,
)
from pijit._trees import leaves, leaves_like, with_leaves
from pijit.tracer.calls import INTRINSICS, Tracer

P = ParamSpec("P")
R = TypeVar("R")


def jvp(f: Callable[..., R], args: Sequence[Any], tangents: Sequence[Any]) -> tuple[R, Any]:
    """`f(*args)`, and its derivative along the tangents, which are nested like the arguments."""
    code: Any = getattr(f, "__code__", type(f))
    result: tuple[R, Any] = _jitted_jvp(code)(f, args, tangents)
    return result


def _along(f: Any, args: Any, tangents: Any) -> Any:
    if not isinstance(args, tuple | list):
        raise GradientError("jvp() takes its arguments, and their tangents, in a tuple or a list")
    return swept(_jvp, f, args, {"tangents": tangents})


@functools.lru_cache(maxsize=256)
def _jitted_jvp(code: Any) -> Any:
    """Functions with the same code share their graphs."""
    return transformed(_along, lambda f, args, tangents: None, jvp, {})


def _jvp_traced(tracer: Tracer, f: Any, args: Any, tangents: Any) -> Any:
    return tracer.call_polyfill(_along, f, args, tangents)


INTRINSICS[jvp.__code__] = _jvp_traced


def _jvp(sweep: Sweep, f: Any, args: Any, given: dict[str, Any]) -> tuple[Any, Any]:
    args = list(args)
    try:
        tangents = leaves_like(sweep.opened(args), sweep.opened(given["tangents"]))
    except ValueError as error:
        raise GradientError(f"the tangents are not nested like the arguments: {error}") from None
    linearized = linearize(sweep, f, args, {}, range(len(args)))
    pairs = zip(tangents, leaves(linearized.outline), strict=True)
    watched = [tangent for tangent, is_watched in pairs if is_watched]
    out = linearized.result
    return sweep.release(out), _over_floats(sweep, out, functools.partial(sweep.push, watched))


def _over_floats(sweep: Sweep, tree: Any, derive: Callable[[list[Any]], Sequence[Any]]) -> Any:
    """With what `derive` makes of its floats in their places, and None for the rest."""
    derived = iter(derive([leaf for leaf in leaves(tree) if is_float(sweep, leaf)]))
    return with_leaves(tree, [next(derived) if is_float(sweep, x) else None for x in leaves(tree)])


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
