"""Makes gradients of a `custom_jvp` rule, for calls that CPython runs on Tensors."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from pijit._runtime.session import follow
from pijit._support.devices import copy_beside, is_array, module_of, to_host
from pijit._support.errors import GradientError
from pijit._support.nested import TREES, Outline
from pijit._transforms import sweeps
from pijit._transforms.reverse import on_tensors
from pijit._transforms.sweeps import Function
from pijit.autograd.custom_rules import is_inexact, with_rule
from pijit.autograd.modes import TRANSPOSING, no_grad, setting
from pijit.autograd.shadows import LIFTING
from pijit.autograd.storage import data_of, plain_copy
from pijit.autograd.sweep import EagerSweep
from pijit.autograd.tensor import is_tensor
from pijit.ir.types import Array
from pijit.ops.numpy.registry import name_of

LINEAR_WITHIN = 1e-3  # of the terms' size, which leaves room for a rule that iterates

_OPEN = ContextVar[tuple[object, ...]]("pijit transposed rules", default=())


def transposed(f: Function, rule: Function, /, *given: Any, **kwargs: object) -> tuple[object, ...]:
    """Serve as the `bprop` of `f`, by pulling `dout` back to the tangents that the rule takes."""
    *inputs, out, dout = given
    arguments, result = TREES.outline(tuple(inputs)), TREES.outline(out)
    cotangents = result.leaves_of(dout)
    who = f"the custom_jvp rule {name_of(rule)}() of {name_of(f)}()"
    plain = TREES.outline((*inputs, out)).mapped(is_tensor, plain_copy)

    def pushed(_: object, __: object, tangents: object) -> tuple[object]:
        found = _fitted(follow(rule)(*plain, tangents, **kwargs), result, who)
        return (result.with_leaves(found),)

    if TRANSPOSING.get() and not any(map(_is_nonzero, cotangents)):
        # Forward mode asks only how the gradient varies with `dout`. That is the rule itself.
        zeros = arguments.with_leaves(map(_zero, arguments.leaves()))
        gradients: Any = with_rule(follow, lambda _: zeros, pushed, (dout,), {})
        return tuple(gradients)
    sweep = EagerSweep([*arguments.leaves(), *result.leaves(), *cotangents])
    family = sweeps.family_of(rule)
    if family in _OPEN.get():  # it applies `f` to a tangent, so only `f` can tell the transpose
        linear = sweeps.linearize(sweep, on_tensors(f), inputs, kwargs, range(len(inputs)))
        return linear.nested(sweep.pull(_seeds(result.leaves_of(linear.result), cotangents)))
    # Not at zero, where a rule that skips zero tangents, or iterates on them, would show nothing.
    numbers = np.random.default_rng(0)
    here, there = ([_drawn(x, numbers) for x in arguments.leaves()] for _ in range(2))
    operands = (*inputs, out, arguments.with_leaves(here))
    linear = sweeps.linearize(sweep, on_tensors(rule), operands, kwargs, [len(operands) - 1])
    seeds = _seeds(_fitted(linear.result, result, who), cotangents)
    with setting(_OPEN, (*_OPEN.get(), family)):
        (gradients,) = linear.nested(sweep.pull(seeds))
    with no_grad(), np.errstate(all="ignore"):
        pushed_there = pushed(None, None, arguments.with_leaves(map(plain_copy, there)))[0]
        forward = _products(result.leaves_of(pushed_there), cotangents)
        backward = _products(arguments.leaves_of(gradients), there)
        slack = LINEAR_WITHIN * (abs(forward).sum() + abs(backward).sum())
        slack += sum(_noise(each) for _, each in seeds)
        is_bent = abs(forward.sum() - backward.sum()) > slack
    if is_bent:
        raise GradientError(
            f"{who} must be linear in the tangents, but is not; "
            "make each of its terms a multiple of one tangent"
        )
    return tuple(gradients)


def _drawn(like: object, numbers: np.random.Generator) -> object:
    """Return a tangent with elements of both signs, none of them near zero."""
    if not is_inexact(like):
        return None
    data = data_of(like)
    values = numbers.uniform(0.5, 2, np.shape(data)) * numbers.choice([-1, 1], np.shape(data))
    return copy_beside(data, values, data.dtype) if is_array(data) else type(data)(values)


def _products(these: Sequence[object], those: Sequence[object]) -> Array:
    """Return the terms of the inner product of two lists of leaves."""
    pairs = ([to_host(data_of(x)) for x in pair] for pair in _seeds(these, those))
    return np.concatenate([[], *((np.conj(x) * y).real.ravel() for x, y in pairs)])


def _noise(cotangent: object) -> float:
    """Return what rounding may leave of a product with a rule whose terms all cancel."""
    data = to_host(data_of(cotangent))
    return float(np.sqrt(np.finfo(np.result_type(data)).eps) * np.abs(data).sum())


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
    if tangent is None:
        raise GradientError(f"{who} returns None; it must return the result's tangent")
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
