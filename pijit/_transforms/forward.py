"""`jvp` pushes tangents through a function; `jacobian` and `hessian` give whole matrices."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack

import numpy as np

from pijit._runtime.session import follow
from pijit._support.errors import GradientError
from pijit._support.nested import Outline
from pijit._transforms import naming, sweeps
from pijit._transforms.reverse import grad
from pijit._transforms.sparse.jacobians import sparse_jacobian
from pijit._transforms.sparse.plans import Plan
from pijit._transforms.sweeps import Argnums, Arguments, Function, JitOptions, Keywords, Sweep
from pijit.tracer.models.registry import restates

P = ParamSpec("P")
R = TypeVar("R")


def jvp(f: Callable[..., R], args: Sequence[object], tangents: Sequence[object]) -> tuple[R, Any]:
    """Return `f(*args)`, and its derivative along the tangents, which are nested like `args`."""
    return _jitted_jvp(sweeps.family_of(f))(f, args, tangents)


@restates(jvp)
def _along(f: Function, args: object, tangents: object) -> tuple[object, object]:
    if not isinstance(args, tuple | list) or tangents is None:
        raise GradientError(
            "jvp() takes its arguments, and their tangents, in a tuple or a list; "
            "write jvp(f, [x], [dx])"
        )
    return sweeps.swept(_jvp, f, args, {"tangents": tangents})


@functools.lru_cache(maxsize=256)
def _jitted_jvp(family: Hashable) -> Callable[..., tuple[Any, object]]:
    return sweeps.transformed(_along, lambda f, args, tangents: None, jvp, {})


def _jvp(sweep: Sweep, f: Function, args: Arguments, given: Keywords) -> tuple[object, object]:
    outline = sweep.trees.outline(args := list(args))
    try:
        tangents = outline.leaves_of(given["tangents"])
    except ValueError as error:
        problem = f"the tangents are not nested like the arguments: {error}"
        raise GradientError(f"{problem}; give one for each, with None for zeros") from None

    def name(end: Outline) -> str:
        return f"the tangent of {naming.of_argument(f, outline.path_to(end))}"

    for end, tangent in zip(outline.ends(), tangents, strict=True):
        if tangent is not None:
            sweeps.require_real(sweep, tangent, end.thing, functools.partial(name, end))
    linearized = sweeps.linearize(sweep, f, args, {}, range(len(args)), tangents)
    out, push = linearized.result, functools.partial(sweep.push, linearized.tangents)
    return sweep.release(out), _over_floats(sweep, out, push)


def _over_floats(sweep: Sweep, tree: object, derive: Callable[[Arguments], Arguments]) -> object:
    """Return a nested result with its floats replaced by `derive(floats)`, and the rest by None."""
    outline = sweep.trees.outline(tree)
    numbers = {end: sweep.numbers_in(end.thing) for end in outline.ends()}
    floats = {end: x for end, x in numbers.items() if sweeps.is_float(sweep, x)}
    derived = dict(zip(floats, derive([*floats.values()]), strict=True))
    for end in outline.ends():
        if end not in derived:
            sweeps.require_no_floats(sweep, end, lambda end: f"`result{outline.path_to(end)}`")
    return outline.with_leaves(map(derived.get, outline.ends()))


def jacobian(
    f: Callable[P, object],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    sparse: bool = False,
    **options: Unpack[JitOptions],
) -> Callable[P, Any]:
    """Return a jitted function that gives all first derivatives, with the result's axes first.

    Each float or array of the result is replaced by derivatives nested like the argument. With
    `sparse`, each is a `scipy.sparse.csr_array` of shape `(result.size, argument.size)`, and a
    result that is a list or a tuple of numbers counts as one array. With `has_aux`, `f` returns
    `(value, aux)` and the result is `(jacobian, aux)`. `f` runs once.
    """
    function = _with_numbers_joined(f, has_aux) if sparse else f
    derivatives = _derivatives(function, argnums, has_aux, sparse, options.get("backend"))
    keywords = {"argnums": argnums, "has_aux": has_aux, "sparse": sparse}
    return sweeps.transformed(derivatives, f, jacobian, options, **keywords)


def hessian(
    f: Callable[P, object],
    argnums: Argnums = 0,
    *,
    sparse: bool = False,
    **options: Unpack[JitOptions],
) -> Callable[P, Any]:
    """Return the `jacobian` of the gradient of the scalar `f`."""
    derivatives = _derivatives(grad(f, argnums), argnums, False, sparse, options.get("backend"))
    return sweeps.transformed(derivatives, f, hessian, options, argnums=argnums, sparse=sparse)


def _with_numbers_joined(f: Function, has_aux: bool) -> Function:
    """Return `f` with a list or a tuple of numbers as one vector, as SciPy's solvers take it."""

    def joined(value: Any) -> object:
        is_flat = type(value) in (list, tuple) and all([_is_number(each) for each in value])
        return follow(np.array)(value) if is_flat and value else value

    def function(*args: object, **kwargs: object) -> object:
        found: Any = follow(f)(*args, **kwargs)
        if not has_aux:
            return joined(found)
        is_pair = type(found) in (list, tuple) and len(found) == 2
        return (joined(found[0]), found[1]) if is_pair else found

    return function


def _is_number(thing: object) -> bool:
    return isinstance(thing, int | float) or getattr(thing, "ndim", None) == 0


def _derivatives(
    f: Function, argnums: Argnums, has_aux: bool, sparse: bool, backend: str | None
) -> Function:
    latest: list[Plan] = []

    def derivatives(*args: object, **kwargs: object) -> object:
        options = argnums, has_aux, sparse, backend
        return sweeps.swept(_jacobian, f, args, kwargs, options, latest)

    return derivatives


def _jacobian(
    sweep: Sweep, f: Function, args: Arguments, kwargs: Keywords, options: object, latest: Any
) -> object:
    argnums, has_aux, sparse, backend = sweep.constant(options)
    sweep.expect_push(None)
    linearized = sweeps.linearize(sweep, f, args, kwargs, sweeps.positions_of(argnums, len(args)))
    value, aux = sweeps.value_and_aux(f, linearized.result, has_aux)

    def blocks(results: Arguments) -> Arguments:
        types = [sweep.type_of(each) for each in results]
        if not results or any(each and each.is_complex for each in types):
            raise GradientError(
                f"a Jacobian needs a function that returns real floats, unlike "
                f"{naming.of_function(f)}; return floats, or np.stack([z.real, z.imag])"
            )
        sources = [*itertools.compress(linearized.arguments.leaves(), linearized.are_watched)]
        found = (
            sparse_jacobian(sweep, results, sources, latest, backend)
            if sparse
            else sweep.jacobian(results)
        )
        rows = [linearized.nested(row) for row in found]
        return rows if isinstance(argnums, Sequence) else [row[0] for row in rows]

    derivatives = _over_floats(sweep, value, blocks)
    return (derivatives, sweep.release(aux)) if has_aux else derivatives
