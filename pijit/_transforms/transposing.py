"""Makes gradients of a `custom_jvp` rule, for calls that CPython runs on Tensors."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from pijit._runtime.session import follow
from pijit._support.devices import is_array, module_of
from pijit._support.errors import GradientError
from pijit._support.nested import TREES, Outline
from pijit._transforms import sweeps
from pijit._transforms.reverse import on_tensors
from pijit._transforms.sweeps import Function
from pijit.autograd.custom_rules import is_inexact, with_rule
from pijit.autograd.modes import TRANSPOSING, setting
from pijit.autograd.shadows import LIFTING
from pijit.autograd.storage import data_of, plain_copy
from pijit.autograd.sweep import EagerSweep
from pijit.autograd.tensor import is_tensor
from pijit.ops.numpy.registry import name_of

_OPEN = ContextVar[tuple[object, ...]]("pijit transposed rules", default=())


def transposed(f: Function, rule: Function, /, *given: Any, **kwargs: object) -> tuple[object, ...]:
    """Serve as the `bprop` of `f`, by pulling `dout` back to the tangents that the rule takes."""
    *inputs, out, dout = given
    arguments, result = TREES.outline(tuple(inputs)), TREES.outline(out)
    zeros = arguments.with_leaves(map(_zero, arguments.leaves()))
    cotangents = result.leaves_of(dout)
    who = f"the custom_jvp rule {name_of(rule)}() of {name_of(f)}()"
    if TRANSPOSING.get() and not any(map(_is_nonzero, cotangents)):
        # Forward mode asks only how the gradient varies with `dout`. That is the rule itself.
        plain = TREES.outline((*inputs, out)).mapped(is_tensor, plain_copy)

        def pushed(_: object, __: object, tangents: object) -> tuple[object]:
            found = _fitted(follow(rule)(*plain, tangents, **kwargs), result, who)
            return (result.with_leaves(found),)

        gradients: Any = with_rule(follow, lambda _: zeros, pushed, (dout,), {})
        return tuple(gradients)
    sweep = EagerSweep([*arguments.leaves(), *result.leaves(), *cotangents])
    family = sweeps.family_of(rule)
    if family in _OPEN.get():  # it applies `f` to a tangent, so only `f` can tell the transpose
        linear = sweeps.linearize(sweep, on_tensors(f), inputs, kwargs, range(len(inputs)))
        return linear.nested(sweep.pull(_seeds(result.leaves_of(linear.result), cotangents)))
    operands = (*inputs, out, zeros)
    linear = sweeps.linearize(sweep, on_tensors(rule), operands, kwargs, [len(operands) - 1])
    tangents = _fitted(linear.result, result, who)
    if any(map(_is_nonzero, tangents)):
        raise GradientError(
            f"{who} must be linear in the tangents, but is not zero when they are; "
            "make each of its terms a multiple of a tangent"
        )
    with setting(_OPEN, (*_OPEN.get(), family)):
        (gradients,) = linear.nested(sweep.pull(_seeds(tangents, cotangents)))
    return tuple(gradients)


def _zero(leaf: object) -> object:
    if not is_inexact(leaf):
        return None
    data = data_of(leaf)
    return module_of(data).zeros_like(data) if is_array(data) else type(data)(0)


def _is_nonzero(leaf: object) -> bool:
    """Return whether it has a number besides zero and NaN, which is zero times infinity."""
    return leaf is not None and bool(np.any(abs(data_of(leaf)) > 0))


def _seeds(results: Sequence[object], cotangents: Sequence[object]) -> list[tuple[object, object]]:
    pairs = zip(results, cotangents, strict=True)
    return [(x, dx) for x, dx in pairs if x is not None and dx is not None]


def _fitted(tangent: object, result: Outline, who: str) -> list[object]:
    """Return a rule's tangent for each leaf of the result, or None if it is zero or no float."""
    try:
        given = map(LIFTING.opened, result.leaves_of(tangent))
    except ValueError as error:
        raise GradientError(
            f"{who} gives a tangent not nested like the result: {error}; "
            "return one for each float or array of the result"
        ) from None
    found: list[object] = []
    for end, leaf in zip(result.ends(), given, strict=True):
        found.append(leaf if is_inexact(end.thing) else None)
        if found[-1] is None:
            continue
        where, shape = f"result{result.path_to(end)}", np.shape(data_of(end.thing))
        if TREES.parts(leaf) is not None:
            raise GradientError(
                f"{who} gives a {type(leaf).__name__} as the tangent of {where}; "
                "return a float or an array"
            )
        if np.shape(data_of(leaf)) != shape:
            raise GradientError(
                f"{who} gives a tangent of shape {np.shape(data_of(leaf))}, but {where} has shape "
                f"{shape}; broadcast it to that shape"
            )
    return found
