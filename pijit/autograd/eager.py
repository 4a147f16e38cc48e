"""NumPy calls on Tensors outside a jitted function.

Each call is a small graph, built from the same definitions as in a trace and cached by signature.
"""

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from pijit._errors import GradientError, SideExit, Unsupported, WouldRaise
from pijit._trees import leaves, map_leaves, with_leaves
from pijit.autograd.modes import RECORDING
from pijit.autograd.nodes import Slot, without_derivative
from pijit.autograd.recorded import RecordedGraph
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Type, type_of
from pijit.ops.functions import apply, as_callable, definition_of, name_of
from pijit.ops.functions.registry import is_view_of


class Boxed:
    """What this layer knows of a Tensor. Its data is replaced, never changed."""

    __slots__ = ("_data", "_slot")

    _data: Any
    _slot: Slot | None

    @classmethod
    def _of(cls, data: Any, slot: Slot | None = None) -> Any:
        raise NotImplementedError

    def _becomes_view_of(self, base: Any, function: Callable[[Any], Any]) -> None:
        raise NotImplementedError


class _Operand(NamedTuple):
    type: Type
    is_boxed: bool


class _Operation(NamedTuple):
    recorded: RecordedGraph
    result: Any  # with a Value wherever an output goes
    views: list[int]  # the outputs that may be views of the first argument


def call(kind: Any, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`target(*args, **kwargs)`, recorded. Its results are of `kind`, a subclass of `Boxed`."""
    inputs: list[Any] = []
    try:
        named = tuple([(name, _signature(arg, inputs, True)) for name, arg in kwargs.items()])
        operation = _operation(kind, target, _signature(args, inputs, False), named)
        results = operation and operation.recorded.run(*inputs)
    except (Unsupported, SideExit):
        operation = results = None
    if operation is None or results is None:
        return _call_opaque(kind, target, args, kwargs)
    outputs = results[1:]
    for number in operation.views:
        index = None if isinstance(operation.result, Value) else number
        function = functools.partial(
            _view_again, target, _unboxed(args[1:]), _unboxed(kwargs), index
        )
        outputs[number]._becomes_view_of(args[0], function)
    if isinstance(operation.result, Value):
        return outputs[0]
    remaining = iter(outputs)
    return map_leaves(lambda x: next(remaining) if isinstance(x, Value) else x, operation.result)


def _view_again(target: Any, rest: Any, kwargs: Any, index: int | None, base: Any) -> Any:
    view = as_callable(target)(base, *rest, **kwargs)
    return view if index is None else view[index]


def _signature(thing: Any, inputs: list[Any], is_option: bool) -> Any:
    """Arrays and floats join `inputs`. Integers and options shape the graph, so they stay."""
    kind = type(thing)
    if kind in (tuple, list):
        return kind, *[_signature(item, inputs, is_option) for item in thing]
    if kind is slice:
        bounds = (thing.start, thing.stop, thing.step)
        return kind, *[_signature(bound, inputs, is_option) for bound in bounds]
    is_boxed = isinstance(thing, Boxed)
    if (
        is_boxed
        or isinstance(thing, np.ndarray)
        or (isinstance(thing, float | np.floating) and not is_option)
    ):
        type_ = type_of(thing._data if is_boxed else thing)
        if type_ is None:
            raise Unsupported("data-type", "graphs cannot hold this type")
        inputs.append(thing)
        return _Operand(type_, is_boxed)
    if not isinstance(thing, Hashable):
        raise Unsupported("data-type", "graphs cannot hold this type")
    return None, kind, thing


@functools.lru_cache(maxsize=4096)
def _operation(kind: type[Boxed], target: Any, positional: Any, named: Any) -> _Operation | None:
    boxed: list[int] = []

    def argument(signature: Any) -> Any:
        if isinstance(signature, _Operand):
            number = len(builder.graph.inputs)
            boxed.extend([number] * signature.is_boxed)
            return builder.add_input(signature.type, f"x{number}")
        container, *items = signature
        if container is None:
            return items[-1]
        items = [argument(item) for item in items]
        return slice(*items) if container is slice else container(items)

    with Builder(Graph(name_of(target))).active() as builder:
        kwargs = {name: argument(signature) for name, signature in named}
        args = argument(positional)
        try:
            result = apply(target, args, kwargs)
        except (Unsupported, WouldRaise):
            return None
        outputs = builder.graph.outputs = [x for x in leaves(result) if isinstance(x, Value)]
        definition, views = definition_of(target), []
        if (
            definition
            and definition.may_alias
            and args
            and args[0] in [builder.graph.inputs[n] for n in boxed]
        ):
            views = [n for n, value in enumerate(outputs) if is_view_of(value, args[0])]
    return _Operation(RecordedGraph(builder.graph.pruned(), boxed, kind._of, None), result, views)


def _unboxed(tree: Any) -> Any:
    return map_leaves(lambda leaf: read_only(leaf._data) if isinstance(leaf, Boxed) else leaf, tree)


def read_only(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False
    return data


def _call_opaque(kind: type[Boxed], target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy itself runs the call, or raises its own error. The result has no derivative."""
    given = leaves((args, kwargs))
    edges = [x._slot for x in given if isinstance(x, Boxed) and x._slot and RECORDING.get()]
    plain = [x for x in given if isinstance(x, np.ndarray) and x.flags.writeable and edges]
    before = [x.tobytes() for x in plain]
    result = as_callable(target)(*_unboxed(args), **_unboxed(kwargs))
    name = f"{name_of(target)}()"
    if before != [x.tobytes() for x in plain]:
        raise GradientError(f"{name} wrote into a plain array, where no gradient can be followed")
    node = without_derivative(name, edges, "it has no derivative for these arguments")
    outputs = leaves(result)
    for number, output in enumerate(outputs):
        if isinstance(output, np.ndarray | np.generic | float | complex):
            data = output.copy() if isinstance(output, np.ndarray) else output
            is_active = edges and np.result_type(data).kind in "fc"
            outputs[number] = kind._of(data, Slot(node, number) if is_active else None)
        elif edges and not isinstance(output, _CARRY_NO_GRADIENT):
            raise GradientError(f"no gradient can be followed into the result of {name}")
    return with_leaves(result, outputs)


_CARRY_NO_GRADIENT = (int, str, types.NoneType, np.dtype, type)
