"""`vmap` is a plain loop over slices. The executor gives such a loop threads, lanes and products.

A `Batch` takes the slices and stacks the results, in CPython or else in a trace.
"""

import contextlib
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, Unpack

import numpy as np

from pijit._runtime.session import follow
from pijit._support.devices import is_array, module_of
from pijit._support.errors import WouldRaise
from pijit._support.nested import Outline, Trees
from pijit._transforms.sweeps import Arguments, Function, JitOptions, Keywords, transformed
from pijit.autograd import recorder, shadows
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import is_tensor
from pijit.ir.sizes import Dim, Shape
from pijit.ops.primitives.runtime import require
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.nested import TracedTrees
from pijit.tracer.models.registry import handles
from pijit.tracer.models.stacking import TracedStack, row_of
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Symbolic

P = ParamSpec("P")
InAxes = int | None | Sequence[int | None]
OutAxes = int | Sequence[int]


def vmap(
    f: Callable[P, object],
    in_axes: InAxes = 0,
    out_axes: OutAxes = 0,
    **options: Unpack[JitOptions],
) -> Callable[P, Any]:
    """Return a jitted function that stacks the results of `f` on each slice of its arguments.

    `in_axes` is the axis to slice along, or a tuple with one for each positional argument. An
    argument with `None`, and any given by name, is passed whole. `out_axes` is where the new axis
    goes, or a tuple with one for each item of a tuple result. The other options are those of `jit`.
    """
    _require_axes("in_axes", in_axes, may_be_none=True)
    _require_axes("out_axes", out_axes, may_be_none=False)

    def mapped(*args: object, **kwargs: object) -> Any:
        return _looped(f, args, kwargs, in_axes, out_axes)

    axes = {"in_axes": in_axes, "out_axes": out_axes}
    return transformed(mapped, f, vmap, options, unboxes=False, has_rival=False, **axes)


def _require_axes(name: str, axes: object, may_be_none: bool) -> None:
    for axis in axes if isinstance(axes, (tuple, list)) else (axes,):
        is_int = isinstance(axis, (int, np.integer)) and not isinstance(axis, bool)
        if not (is_int or (may_be_none and axis is None)):
            kinds = "an int or None" if may_be_none else "an int"
            raise TypeError(f"{name} must be {kinds}, or a tuple of those, not {axes!r}")


def _looped(
    f: Function, args: Arguments, kwargs: Keywords, in_axes: InAxes, out_axes: OutAxes
) -> object:
    batch, count = _begun(args, in_axes, out_axes)
    for number in range(count):
        Batch.keep(batch, number, follow(f)(*Batch.slices(batch, number), **kwargs))
    return Batch.stacked(batch)


def _begun(args: Arguments, in_axes: InAxes, out_axes: OutAxes) -> tuple["Batch", Any]:
    batch = Batch(shadows.LIFTING, args, in_axes, out_axes)
    return batch, batch.count


class _Stack:
    def __init__(self, axis: int, module: types.ModuleType) -> None:
        self._axis, self._module, self._rows = axis, module, list[Any]()

    def put(self, number: Dim, row: Any) -> None:
        self._rows.append(row)

    def whole(self) -> object:
        rows = self._rows
        if self._module is not np:  # Python's numbers go to the device too, as in a graph
            rows = [x if is_tensor(x) else self._module.asarray(x) for x in rows]
        return follow(np.stack)(rows, self._axis)


class Batch:
    """A batch is one call of a mapped function. It raises `ValueError` at what does not fit."""

    def __init__(self, trees: Trees, args: Arguments, in_axes: InAxes, out_axes: OutAxes) -> None:
        self._trees, self._args, self._out_axes = trees, args, out_axes
        axes = in_axes if isinstance(in_axes, Sequence) else [in_axes] * len(args)
        if len(axes) != len(args):
            raise ValueError(
                f"in_axes has {len(axes)} entries, but {len(args)} arguments were given by position"
            )
        chosen = {n: axis for n, axis in enumerate(axes) if axis is not None}
        self._mapped = trees.outline({position: args[position] for position in chosen})
        self._axes = {
            end: self._input_axis(end, chosen[position])
            for position, argument in (self._mapped.parts or {}).items()
            for end in _filled_ends(argument)
        }
        self.count = self._common_length()
        self._first: Outline  # the first slice's result
        self._shapes: list[Shape] = []
        self._stacks: list[_Stack | TracedStack] = []

    def _name(self, end: Outline) -> str:
        return f"args{self._mapped.path_to(end)}"

    def _input_axis(self, end: Outline, axis: int) -> int:
        if (shape := self._shape_of(end.thing)) is None:
            raise ValueError(
                f"in_axes has {axis} for {self._name(end)}, which is a {end.kind.__name__} and not "
                "an array; give None for an argument that all slices share, and make a list of "
                "numbers an array"
            )
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"in_axes has {axis}, but {self._name(end)} has the shape {shape}")
        return operator.index(axis) % len(shape)

    def _common_length(self) -> Dim:
        if not self._axes:
            raise ValueError("in_axes maps no array; arguments that are given by name are shared")
        shapes = {end: self._shape_of(end.thing) or () for end in self._axes}

        def described(end: Outline) -> str:
            return f"axis {self._axes[end]} of {self._name(end)}, of shape {shapes[end]}"

        first, *others = self._axes
        count = shapes[first][self._axes[first]]
        for end in others:
            if not self._holds(shapes[end][self._axes[end]], "==", count):
                raise ValueError(f"batch sizes differ: {described(first)}, and {described(end)}")
        if not self._holds(count, "!=", 0):
            raise ValueError(f"there is no slice along {described(first)}, so no result to stack")
        return count

    def slices(self, number: Dim) -> tuple[object, ...]:
        """Return the arguments for one call. Arrays are views, so that writes reach the caller."""
        keys = {end: (*[slice(None)] * axis, number) for end, axis in self._axes.items()}
        sliced = self._mapped.replacing({x: self._item(x.thing, key) for x, key in keys.items()})
        return tuple(sliced.get(position, arg) for position, arg in enumerate(self._args))

    def keep(self, number: Dim, result: object) -> None:
        """Take a copy of one call's result. A trace may come again with a symbolic `number`."""
        outline = self._trees.outline(result)
        is_first = not isinstance(number, int) or number == 0
        ends = _filled_ends(outline) if is_first else self._ends_like(self._first, outline, number)
        rows = [self._row(end.thing) for end in ends]
        if is_first:
            self._first, self._shapes = outline, [row.shape for row in rows]
            axes = self._output_axes(outline)
            self._stacks = [self._stack(row, axis) for row, axis in zip(rows, axes, strict=True)]
        for end, shape, stack, row in zip(ends, self._shapes, self._stacks, rows, strict=True):
            if row.shape != shape:
                raise ValueError(
                    f"result{outline.path_to(end)} has the shape {shape} for slice 0, "
                    f"but {row.shape} for slice {number}"
                )
            stack.put(number, row)

    def _output_axes(self, result: Outline) -> Iterator[int]:
        items: Sequence[Outline] = [result]
        axes = self._out_axes if isinstance(self._out_axes, Sequence) else [self._out_axes]
        if axes is self._out_axes:
            items = [*(result.parts or {}).values()]
            if not issubclass(result.kind, tuple | list) or len(items) != len(axes):
                raise ValueError(f"out_axes has {len(axes)} entries for {_described(result)}")
        ends = [
            (x, axis) for item, axis in zip(items, axes, strict=True) for x in _filled_ends(item)
        ]
        for (end, axis), shape in zip(ends, self._shapes, strict=True):
            if not -len(shape) - 1 <= axis <= len(shape):
                raise ValueError(
                    f"out_axes has {axis}, but result{result.path_to(end)} has the shape {shape}"
                )
            yield operator.index(axis) % (len(shape) + 1)

    def _ends_like(self, first: Outline, other: Outline, number: Dim) -> list[Outline]:
        """Return the leaves of a later result in the first one's order. It must be nested alike."""
        if _nesting(first) != _nesting(other):
            raise ValueError(
                f"result{self._first.path_to(first)} is {_described(first)} for slice 0, "
                f"but {_described(other)} for slice {number}"
            )
        if first.parts is None or other.parts is None:
            return _filled_ends(other)
        pairs = ((part, other.parts[key]) for key, part in first.parts.items())
        return [end for pair in pairs for end in self._ends_like(*pair, number)]

    def stacked(self) -> object:
        wholes = (stack.whole() for stack in self._stacks)
        ends = self._first.ends()
        return self._first.with_leaves([None if x.thing is None else next(wholes) for x in ends])

    def _shape_of(self, leaf: Any) -> Shape | None:
        return leaf.shape if is_array(leaf) or is_tensor(leaf) else None

    def _holds(self, left: Dim, relation: str, right: Dim) -> bool:
        return (left == right) == (relation == "==")

    def _item(self, array: Any, key: Any) -> object:
        return recorder.operate((array, key, operator.getitem))

    def _row(self, leaf: Any) -> Any:
        return leaf.copy() if is_array(leaf) or is_tensor(leaf) else follow(np.array)(leaf)

    def _stack(self, first: Any, axis: int) -> _Stack | TracedStack:
        return _Stack(axis, module_of(data_of(next(iter(self._axes)).thing)))


def _filled_ends(tree: Outline) -> list[Outline]:
    return [end for end in tree.ends() if end.thing is not None]


def _nesting(tree: Outline) -> object:
    return tree.thing is None if tree.parts is None else (tree.kind, tree.parts.keys())


def _described(tree: Outline) -> str:
    name = tree.kind.__name__
    if tree.parts is None:
        return "None" if tree.thing is None else f"one {name}"
    is_sequence = issubclass(tree.kind, tuple | list)
    return f"a {name} of {len(tree.parts)}" if is_sequence else f"a {name} of {[*tree.parts]}"


class _TracedBatch(Batch, Symbolic):
    def __init__(self, tracer: Tracer, args: Any, in_axes: Any, out_axes: Any) -> None:
        self._tracer, self._depth = tracer, len(tracer.builder.open_graphs)
        super().__init__(TracedTrees(tracer), args, *tracer.concrete((in_axes, out_axes)))

    def _shape_of(self, leaf: Any) -> Any:
        is_one = class_of(leaf) is np.ndarray
        return self._tracer.call(getattr, (leaf, "shape")) if is_one else None

    def _holds(self, left: Dim, relation: str, right: Dim) -> bool:
        require(left, relation, right, "the sizes of a batch do not fit")
        return True

    def _item(self, array: Any, key: Any) -> object:
        return self._tracer.call(operator.getitem, (array, key))

    def _row(self, leaf: Any) -> Any:
        return row_of(self._tracer, leaf)

    def _stack(self, first: Any, axis: int) -> TracedStack:
        return TracedStack(self._tracer, self._depth, first, self.count, axis)


@contextlib.contextmanager
def _raised_by_the_plain_call() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise WouldRaise(str(error)) from error


@handles(_begun)
@_raised_by_the_plain_call()
def _begun_traced(tracer: Tracer, args: Any, in_axes: Any, out_axes: Any) -> tuple[Batch, Dim]:
    batch = _TracedBatch(tracer, args, in_axes, out_axes)
    return batch, batch.count


for _step in (Batch.slices, Batch.keep, Batch.stacked):
    handles(_step)(_raised_by_the_plain_call()(lambda tracer, *given, step=_step: step(*given)))
