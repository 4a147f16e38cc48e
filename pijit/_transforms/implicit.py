"""`implicit` differentiates a solver at its solution, and not through its iterations.

The solution and the residual are packed into real vectors here. `root` then gives the vector its
derivatives, in a trace or on Tensors, with the linear solver of `linear_systems.py`.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from pijit._jit import jit
from pijit._runtime.session import follow
from pijit._support.devices import as_array, is_array
from pijit._support.errors import GradientError
from pijit._transforms.linear_systems import Origin, Vector, refuse_if, solver
from pijit._transforms.overrides import ruled, traces_ruled
from pijit._transforms.sweeps import Arguments, Function, Keywords, family_of
from pijit.autograd import eager, roots
from pijit.autograd.custom_rules import called_on_copies, is_inexact
from pijit.autograd.modes import RECORDING, WITHIN, Within, no_grad
from pijit.autograd.shadows import LIFTING
from pijit.autograd.storage import data_of, plain_copy
from pijit.autograd.tensor import Tensor, is_tensor, needs_gradient
from pijit.ops.numpy.registry import name_of
from pijit.tracer.models import roots as traced
from pijit.tracer.models.registry import handles

P = ParamSpec("P")
T = TypeVar("T")


def implicit(solve: Callable[P, T], residual: Callable[..., object]) -> Callable[P, T]:
    """Return `solve`, differentiated as the `x` at which `residual(x, *args)` is zero.

    `solve` may be opaque, bisect, or start warm. It must leave its arguments as they are. A
    derivative raises `GradientError` if the residual is not small, or its Jacobian is singular.
    """
    return ruled(implicit, _solved, solve, residual)


def _solved(solve: Function, residual: Function, args: Arguments, kwargs: Keywords) -> object:
    given = LIFTING.outline(args)
    has_tensors = any(map(is_tensor, given.leaves()))
    if not (has_tensors or (RECORDING.get() and _may_reach_tensors())):
        return follow(solve)(*args, **kwargs)
    with no_grad():
        if not has_tensors:
            result = follow(solve)(*args, **kwargs)
        else:
            named = LIFTING.outline(kwargs).mapped(is_tensor, plain_copy)
            result, has_written = called_on_copies(follow(solve), given, named)
            if has_written:
                raise GradientError(
                    f"implicit({name_of(solve)}) must not write to an argument; "
                    "have it work on a copy"
                )
    x = LIFTING.outline(result).mapped(is_tensor, plain_copy)
    if any(map(needs_gradient, given.leaves())) or (
        RECORDING.get()  # the residual may reach Tensors by itself
        and any(map(needs_gradient, LIFTING.outline(follow(residual)(x, *args, **kwargs)).leaves()))
    ):
        return follow(_jitted_at_root(family_of(residual)))(residual, x, args, kwargs)
    boxed = LIFTING.outline(x).mapped(is_inexact, lambda leaf: Tensor._of(plain_copy(leaf)))
    return boxed if has_tensors else result


def _may_reach_tensors() -> bool:
    return Tensor._are_in_use or WITHIN.get() is Within.TRANSFORM


@functools.lru_cache(maxsize=256)
def _jitted_at_root(family: Hashable) -> Function:
    return jit(at_root)


def at_root(
    residual: Function, x: object, args: Arguments, kwargs: Keywords, origin: Origin | None = None
) -> Any:
    """Return a copy of the solution `x` with the derivatives that the residual implies."""
    parts = _floats_of(x)

    def equations(vector: Vector) -> Any:
        found = _floats_of(follow(residual)(_unpacked(vector, x, parts), *args, **kwargs))
        if not found or (packed := _packed(found)).size != vector.size:
            raise _misfit(residual, found, parts)
        return packed.astype(vector.dtype)

    if not parts:
        raise GradientError(
            f"the solution that {name_of(residual)}() is given holds no floats; "
            "have the solver return floats or float arrays"
        )
    eps = max([float(np.finfo(part.dtype).eps) for part in parts])
    solution = _packed(parts)
    if not solution.size:
        return x
    found = root(equations, solution, lambda linearised, at: solver(linearised, at, eps, origin))
    return _unpacked(found, x, parts)


def root(equations: Callable[[Vector], Vector], x: Vector, inverter: roots.Solver) -> Any:
    """Return the real vector `x`, at which `equations` are zero, with its derivatives.

    They are in all that `equations` reads. `inverter` is like `linear_systems.solver`.
    """
    return roots.recorded(equations, x, inverter)


def _packed(parts: list[Any]) -> Any:
    reals = [x for p in parts for x in ((p.real, p.imag) if p.dtype.kind == "c" else (p,))]
    return np.concatenate([np.ravel(x) for x in reals])


def _unpacked(vector: Vector, like: object, parts: list[Any]) -> object:
    pieces, start = [], 0
    for part in parts:
        piece, start = vector[start : start + part.size], start + part.size
        if part.dtype.kind == "c":
            piece, start = piece + 1j * vector[start : start + part.size], start + part.size
        pieces.append(piece.reshape(part.shape).astype(part.dtype))
    return _with_floats(like, pieces)


def _floats_of(tree: object) -> list[Any]:
    """Return the floats and float arrays in a solution or a residual, each as an array."""
    leaves = LIFTING.outline(tree).leaves()
    for leaf in leaves:
        if not is_inexact(leaf) and LIFTING.holds_floats(data_of(leaf)):
            raise GradientError(
                f"implicit() cannot reach the floats inside a {type(leaf).__name__}; the solution "
                "and the residual must be arrays, floats, or nested containers of them"
            )
    return [x if is_tensor(x) else as_array(x) for x in leaves if is_inexact(x)]


def _with_floats(tree: object, arrays: list[Any]) -> object:
    """Return a tree with its floats replaced by these arrays, each made a number where one was."""
    remaining = iter(arrays)

    def replacement(leaf: object) -> object:
        new, kind = next(remaining), type(leaf)
        if kind in (float, complex):
            return eager.call(Tensor, kind, (new,), {}) if is_tensor(new) else kind(new)
        return new if is_array(leaf) else new[()]

    return LIFTING.outline(tree).mapped(is_inexact, replacement)


def _misfit(residual: Function, found: list[Any], parts: list[Any]) -> GradientError:
    given, needed = (
        " and ".join(f"{x.dtype} of shape {x.shape}" for x in each) for each in (found, parts)
    )
    return GradientError(
        f"the residual {name_of(residual)}() must give one equation for each unknown, but it gives "
        f"{given or 'no floats'}, and the solution is {needed}; "
        "return values shaped like the solution"
    )


traces_ruled(implicit, _solved, functools.partial(traced.solved, at_root, _may_reach_tensors))
handles(root)(traced.root)
handles(_floats_of)(traced.floats_of)
handles(_with_floats)(traced.with_arrays)
handles(refuse_if)(traced.refuse_if)
