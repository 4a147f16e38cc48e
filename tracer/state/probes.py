"""Asks NumPy how the result of a call lies in memory, by making the call on small samples.

The answer differs from function to function, and between versions, so no table could be trusted.
"""

import contextlib
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import leaves
from pijit.ir.builder import current
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import Kind, Type
from pijit.ops.numpy.registry import as_callable, name_of
from pijit.tracer.state.kinds import map_parts
from pijit.tracer.state.strides import Layout, c_layout, is_unit, layout_of
from pijit.tracer.state.values import Array, Result

SHORT, LONG = 6, 64  # the second stands for a length that depends on the data
_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, Warning)


class _Trial(NamedTuple):
    is_short: bool
    integer: int  # in each integer or boolean that only the running graph knows
    offset: float | None  # of floats, which are otherwise between 0 and 1; with None they are 1


# A function may refuse a sample, for an option that fits only the true sizes or for its values.
_TRIALS = [
    _Trial(is_short, *values)
    for is_short in (True, False)
    for values in ((2, 0), (1, 0), (0, 0), (2, 50), (2, None))
]


def probed(result: Result, shape: tuple[Dim, ...], laid: Callable[[Array], Layout]) -> Layout:
    """Find a call's result's layout by running it on samples, laid out as `laid` says."""
    target, args, kwargs = result.call
    if target is operator.getitem:
        args = args[0], _with_whole_slices(args[1])
    found = None
    for trial in _TRIALS:
        if trial.offset is None and found is not None:  # a matrix of ones may draw a warning
            continue
        given, named = _sampled((args, kwargs), trial, laid)
        # No filter of warnings is set, since that would reach other threads. The samples are tame.
        with np.errstate(all="ignore"), contextlib.suppress(*_REFUSALS):
            made = leaves(as_callable(target)(*given, **named))[result.place]
            found = _within(layout_of(made) or c_layout(len(shape)), shape)
            pairs = zip(np.shape(made), shape, strict=True)
            if all(length > 1 or length == current().hint(dim) for length, dim in pairs):
                break  # each axis that can step has shown its place
    if found is None:
        raise Unsupported("call-form", f"the layout of {name_of(target)}()'s result is unknown")
    return found


def _within(layout: Layout, shape: tuple[Dim, ...]) -> Layout:
    """Return the layout with each axis of length 1 moved back to its place in C order."""
    stepping = (axis for axis in layout.order if shape[axis] != 1)
    order = tuple(axis if dim == 1 else next(stepping) for axis, dim in enumerate(shape))
    return layout._replace(order=order)


def _with_whole_slices(key: Any) -> tuple[Any, ...]:
    """Return a subscript with `:` for each slice and 0 for each integer."""
    items = key if isinstance(key, tuple) else (key,)
    return tuple(
        slice(None) if isinstance(item, slice) else 0 if isinstance(item, int | Size) else item
        for item in items
    )


def _length(dim: Dim, trial: _Trial) -> int:
    hint = 1 if is_unit(dim) else current().hint(dim)
    length = LONG if hint is None else hint
    return max(-SHORT, min(length, SHORT)) if trial.is_short else length


def _sampled(thing: Any, trial: _Trial, laid: Callable[[Array], Layout]) -> Any:
    if isinstance(thing, Size):
        return trial.integer if current().hint(thing) is None else _length(thing, trial)
    if not isinstance(thing, Array):
        return map_parts(lambda part: _sampled(part, trial, laid), thing)
    type_, literal = thing.held.type, thing.held.literal
    shape = tuple(_length(dim, trial) for dim in type_.shape)
    is_given = literal is not None and literal.shape == shape and not type_.is_inexact
    data = literal if is_given else _contents(type_, shape, trial)
    if type_.kind is not Kind.ARRAY:
        return type_.python_class(data)
    sample = blank(laid(thing), shape, type_.dtype)
    sample[...] = data
    return sample


def _contents(type_: Type, shape: tuple[int, ...], trial: _Trial) -> Any:
    """Return a sample's elements. Most matrices are well conditioned and positive definite."""
    diagonal = np.eye(shape[-2], shape[-1]) if shape[1:] else None
    if type_.dtype == np.int32 and len(shape) == 1:  # perhaps pivots, which LAPACK does not check
        return min(trial.integer, max(shape[0] - 1, 0))
    if not type_.is_inexact:
        return trial.integer if diagonal is None else trial.integer // (2 - diagonal)
    if trial.offset is None:
        return 1
    noise = np.random.default_rng(0).uniform(0.1, 0.12, shape)
    if len(shape) == 2 and shape[0] == shape[1]:  # as the weights of a Riccati equation must be
        noise = np.maximum(noise, noise.T)
    return trial.offset + noise + (0.4 if diagonal is None else 0.8 * diagonal)


def blank(layout: Layout, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return an uninitialised array with this layout, over memory of its own."""
    strides: Any = layout.strides(shape)
    reach = [strides.get(axis, 0) * max(length - 1, 0) for axis, length in enumerate(shape)]
    memory = np.empty(1 + sum(map(abs, reach)), dtype)
    steps = [strides.get(axis, 0) * memory.itemsize for axis in range(len(shape))]
    offset = -sum(n for n in reach if n < 0) * memory.itemsize
    return np.ndarray(shape, dtype, memory, offset, steps)
