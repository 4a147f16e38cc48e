"""This module runs and records NumPy calls on Tensors outside a jitted function.

Each call is a small graph, built from the same definitions as in a trace and cached by signature.
"""

import enum
import functools
import operator
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pijit._support.devices import device_class, is_array, is_on_device, to_host
from pijit._support.errors import SideExit, Unsupported, WouldRaise
from pijit._support.trees import is_named_tuple, leaves, map_leaves
from pijit.autograd import joints, opaque, storage
from pijit.autograd.aliases import Arguments, Keywords
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.storage import Boxed
from pijit.executor.observing import present_position
from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Array, DType, Type, type_of
from pijit.ops.numpy.grids import SUBSCRIPTED
from pijit.ops.numpy.registry import apply, as_callable, definition_of, name_of, view_steps
from pijit.tracer.state.strides import Order, order_of

Signature: TypeAlias = tuple[Any, ...]  # a tag or a container's class, and then the details

_OPERAND = object()
_FLOATS = (float, np.floating)
_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(np.add, np.subtract, np.multiply, np.divide),
}


class _Operation(NamedTuple):
    recorded: RecordedGraph
    follower: joints.Follower
    result: object  # with a Value wherever an output goes
    views: dict[int, int]  # from an output to the argument that it may be a view of
    # The outputs' orders in memory, by the inputs' strides, or None if no output has two axes.
    orders: dict[object, list[Order | None]] | None
    calls_a_library: bool  # so it may refuse a gradient, and is slow enough to note its line


def call(
    kind: type, target: object, args: Arguments, kwargs: Keywords, is_retry: bool = False
) -> Any:
    """Call a NumPy function or an operator, and record it. `kind` is the class of the Tensors."""
    inputs: list[object] = []
    try:
        if len(args) == 2 and int in (type(args[0]), type(args[1])) and target in _ARITHMETIC:
            args = _with_floats(*args)
        named = kwargs and tuple([(k, _signature(x, inputs, True)) for k, x in kwargs.items()])
        positional = tuple, *[_signature(arg, inputs, False) for arg in args]
        operation = _operation(kind, target, positional, named or (), is_retry)
        results = operation and operation.recorded.run(*inputs)
    except (Unsupported, SideExit) as reason:
        if isinstance(reason, SideExit) and not is_retry:
            return call(kind, target, args, kwargs, is_retry=True)
        operation = results = None
    if operation is None or results is None:
        return opaque.call(kind, target, args, kwargs)
    if is_retry:  # for the warnings and errors that the graph was left for
        _on_arrays(target, *map_leaves(lambda x: to_host(storage.data_of(x)), (args, kwargs)))
    outputs = results[1:]
    if operation.calls_a_library:
        for slot in filter(None, map(storage.slot_of, outputs)):
            if slot.node:
                slot.node.origin = slot.node.origin or present_position()
    if operation.views:
        outputs = _share_views(_on_arrays(target, args, kwargs), args, outputs, operation.views)
    elif operation.orders is not None:
        key = tuple([getattr(storage.data_of(x), "strides", None) for x in inputs])
        if key not in operation.orders:
            operation.orders[key] = list(map(order_of, _on_arrays(target, args, kwargs)))
        if any(orders := operation.orders[key]):
            outputs = tuple(map(storage.in_order, outputs, orders))
    if joints.PASTS or operation.follower.probe:
        operation.follower.follow(inputs, outputs)
    if type(operation.result) is Value:
        return outputs[0]
    remaining = iter(outputs)
    return map_leaves(lambda x: next(remaining) if isinstance(x, Value) else x, operation.result)


def _on_arrays(target: object, args: Arguments, kwargs: Keywords) -> list[Array]:
    given, named = map_leaves(storage.data_of, (args, kwargs))
    with np.errstate(all="ignore"):  # the graph has warned
        return leaves(as_callable(target)(*given, **named))


def _share_views(
    real: list[Array], args: tuple[Any, ...], made: Sequence[Boxed], views: dict[int, int]
) -> tuple[Boxed, ...]:
    """Return a call's output Tensors, as views of an argument where NumPy's `real` results are."""
    outputs = list(made)
    for number, place in views.items():
        if real[number] is storage.data_of(args[place]):
            outputs[number] = args[place]
        elif type(real[number]) is np.ndarray or is_on_device(real[number]):
            storage.share(outputs[number], real[number], args[place])
            if not outputs[number]._base:
                outputs[number] = storage.in_order(outputs[number], order_of(real[number]))
    return tuple(outputs)


def _signature(thing: Any, inputs: list[object], is_option: bool) -> Signature:
    """Return a hashable description of an argument, and add its arrays and floats to `inputs`.

    Integers and keyword options decide which graph is built, so their values are part of it.
    """
    is_boxed = type(thing) is not float and issubclass(type(thing), Boxed)
    data = thing._data if is_boxed else thing
    kind = type(data)
    if kind is np.ndarray or (kind is not float and is_on_device(data)):
        inputs.append(thing)
        return _OPERAND, is_boxed, kind, data.dtype, data.shape
    if is_boxed or (not is_option and issubclass(kind, _FLOATS)):
        inputs.append(thing)
        return _OPERAND, is_boxed, kind, None, ()
    if kind in (tuple, list) or is_named_tuple(kind):
        return list if kind is list else tuple, *[_signature(x, inputs, is_option) for x in thing]
    if kind is slice:
        bounds = (thing.start, thing.stop, thing.step)
        return kind, *[_signature(bound, inputs, is_option) for bound in bounds]
    is_fixed = isinstance(thing, _IMMUTABLE) or any(thing is each for each in SUBSCRIPTED)
    if not is_fixed:  # anything else could change behind the cache
        raise Unsupported("data-type", "graphs cannot hold this type")
    return None, kind, thing


def _type_of(kind: type, dtype: DType | None, shape: tuple[int, ...]) -> Type:
    type_ = type_of(kind(0) if dtype is None else np.empty(0, dtype))
    if type_ is None:
        raise Unsupported("data-type", "graphs cannot hold this type")
    return type_._replace(shape=shape)


def _with_floats(left: Any, right: Any) -> Arguments:
    """Turn the 2 in `x * 2` into 2.0 if `x` is a float, so that all ints share one graph."""
    other = storage.data_of(right if type(left) is int else left)
    if not (other.dtype.kind == "f" if is_array(other) else isinstance(other, _FLOATS)):
        return left, right
    return (float(left), right) if type(left) is int else (left, float(right))


@functools.lru_cache(maxsize=4096)
def _operation(
    kind: type[Boxed], target: object, positional: Signature, named: Signature, is_retry: bool
) -> _Operation | None:
    boxed: list[int] = []
    classes: set[type] = set()

    def argument(signature: Signature) -> Any:
        container, *items = signature
        if container is _OPERAND:
            number = len(builder.graph.inputs)
            boxed.extend([number] * items[0])
            classes.add(items[1])
            return builder.add_input(_type_of(*items[1:]), f"x{number}")
        if container is None:
            return items[-1]
        items = [argument(item) for item in items]
        return slice(*items) if container is slice else container(items)

    with Builder(Graph(name_of(target))).active() as builder:
        kwargs = {name: argument(signature) for name, signature in named}
        args = argument(positional)
        try:
            result = apply(target, args, kwargs, is_retry)
        except (Unsupported, WouldRaise):
            return None
        outputs = builder.graph.outputs = [x for x in leaves(result) if isinstance(x, Value)]
        definition, tensors = definition_of(target), [builder.graph.inputs[n] for n in boxed]
        views = {
            number: place
            for place, arg in enumerate(args if definition and definition.may_alias else ())
            for number, value in enumerate(outputs)
            if isinstance(arg, Value) and arg in tensors and view_steps(value, arg) is not None
        }
    is_resident = device_class() in classes
    recorded = RecordedGraph(pruned(builder.graph), boxed, kind._of, None, is_resident)
    are_all_boxed = len(recorded.boxed_outputs) == len(leaves(result))
    has_orders = are_all_boxed and not is_resident and any(value.ndim > 1 for value in outputs)
    calls_a_library = any(node.primitive.is_call for node in recorded.graph.nodes)
    follower = joints.Follower(recorded)
    return _Operation(
        recorded, follower, result, views, {} if has_orders else None, calls_a_library
    )


_IMMUTABLE = (
    *(int, float, complex, str, range, np.number, np.bool_),
    *(types.NoneType, types.EllipsisType, np.dtype, type, enum.Enum),
)
