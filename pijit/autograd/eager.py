"""NumPy calls on Tensors outside a jitted function.

Each call is a small graph, built from the same definitions as in a trace and cached by signature.
"""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pijit._errors import SideExit, Unsupported, WouldRaise
from pijit._trees import is_named_tuple, leaves, map_leaves, with_leaves
from pijit.autograd.modes import RECORDING
from pijit.autograd.nodes import Slot, without_derivative
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.refusals import refusal
from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Type, type_of
from pijit.ops.functions import apply, as_callable, definition_of, name_of
from pijit.ops.functions.registry import view_steps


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

    def _overwrite(self, new: Any) -> None:
        raise NotImplementedError


class _Operand(NamedTuple):
    type: Type
    is_boxed: bool


class _Operation(NamedTuple):
    recorded: RecordedGraph
    result: Any  # with a Value wherever an output goes
    views: dict[int, int]  # from an output to the argument that it may be a view of


def call(
    kind: Any, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_retry: bool = False
) -> Any:
    """`target(*args, **kwargs)`, recorded. Its results are of `kind`, a subclass of `Boxed`."""
    inputs: list[Any] = []
    try:
        named = tuple([(name, _signature(arg, inputs, True)) for name, arg in kwargs.items()])
        operation = _operation(kind, target, _signature(args, inputs, False), named, is_retry)
        results = operation and operation.recorded.run(*inputs)
    except (Unsupported, SideExit) as reason:
        definition = definition_of(target)
        if isinstance(reason, SideExit) and definition and definition.retry and not is_retry:
            return call(kind, target, args, kwargs, is_retry=True)
        operation = results = None
    if operation is None or results is None:
        return _call_opaque(kind, target, args, kwargs)
    outputs = results[1:]
    for number, place in operation.views.items():
        index = None if isinstance(operation.result, Value) else number
        outputs[number]._becomes_view_of(args[place], _viewer(target, args, kwargs, place, index))
    if isinstance(operation.result, Value):
        return outputs[0]
    remaining = iter(outputs)
    return map_leaves(lambda x: next(remaining) if isinstance(x, Value) else x, operation.result)


def _viewer(
    target: Any, args: Any, kwargs: Any, place: int, index: int | None
) -> Callable[[Any], Any]:
    """Takes the same view of another array, of any dtype, in the place of one argument."""
    if name_of(target) in ("asarray", "astype", "view"):
        return lambda base: base
    before, after, named = _unboxed((args[:place], args[place + 1 :], kwargs))

    def view_again(base: Any) -> Any:
        view = as_callable(target)(*before, base, *after, **named)
        return view if index is None else view[index]

    return view_again


def _signature(thing: Any, inputs: list[Any], is_option: bool) -> Any:
    """Arrays and floats join `inputs`. Integers and options shape the graph, so they stay."""
    kind = tuple if is_named_tuple(type(thing)) else type(thing)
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
    if not isinstance(thing, _IMMUTABLE):  # anything else could change behind the cache
        raise Unsupported("data-type", "graphs cannot hold this type")
    return None, kind, thing


@functools.lru_cache(maxsize=4096)
def _operation(
    kind: type[Boxed], target: Any, positional: Any, named: Any, is_retry: bool
) -> _Operation | None:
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
    return _Operation(RecordedGraph(pruned(builder.graph), boxed, kind._of, None), result, views)


def _unboxed(tree: Any) -> Any:
    return map_leaves(lambda leaf: read_only(leaf._data) if isinstance(leaf, Boxed) else leaf, tree)


def read_only(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False
    return data


def _call_opaque(kind: type[Boxed], target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy itself runs the call, or raises its own error. The result has no derivative."""
    boxed = [x for x in leaves((args, kwargs)) if isinstance(x, Boxed)]
    edges = [x._slot for x in boxed if x._slot and RECORDING.get()]
    name = f"{name_of(target)}()"
    # Tensors in a container of another kind would send the call back here for ever.
    function = as_callable(target if boxed else getattr(target, "_implementation", target))
    result, written = _run_guarded(function, name, args, kwargs, is_active=bool(edges))
    if edges and name == "view()" and result.dtype != args[0].dtype:
        raise refusal("no gradient can be followed through a view with another dtype")
    node = without_derivative(name, edges, "it has no derivative for these arguments")
    outputs = leaves(result)

    def box(data: Any, number: int) -> Any:
        is_active = edges and np.result_type(data).kind in "fc"
        return kind._of(data, Slot(node, number) if is_active else None)

    if written is not None:
        args[0]._overwrite(box(written, len(outputs)))
    for number, output in enumerate(outputs):
        if written is not None and output is written:
            outputs[number] = args[0]
        elif isinstance(output, _NUMERIC) and np.result_type(output).kind in "biufc":
            outputs[number] = box(
                output.copy() if isinstance(output, np.ndarray) else output, number
            )
            if (place := _base_of(output, number, args)) is not None:
                viewer = _viewer(target, args, kwargs, place, None if output is result else number)
                outputs[number]._becomes_view_of(args[place], viewer)
        elif edges and not isinstance(output, _CARRY_NO_GRADIENT):
            raise refusal(f"no gradient can be followed into the result of {name}")
    return with_leaves(result, outputs)


def _run_guarded(
    function: Any, name: str, args: Any, kwargs: dict[str, Any], is_active: bool
) -> tuple[Any, Any]:
    """The result, and new data for the first argument if the call writes to that Tensor.

    Read-only views find the writes. Comparing would miss one that leaves the same numbers.
    """
    given, named = _unboxed((args, kwargs))
    if is_active:
        given, named = map_leaves(read_only, (given, named))
    first = args[0] if args else None
    if not name.endswith(".at()"):  # `ufunc.at` may ignore the flag
        try:
            return function(*given, **named), None
        except ValueError as error:
            if not _is_refused_write(error):
                raise
    if not isinstance(first, Boxed):
        if not is_active and name.endswith(".at()"):
            return function(*given, **named), None
        raise refusal(f"{name} writes into an array in a way that no gradient can follow")
    written = np.array(first._data)
    try:
        return function(written, *given[1:], **named), written
    except ValueError as error:
        if not _is_refused_write(error):
            raise
        raise refusal(f"{name} writes into an array in a way that no gradient can follow") from None


def _is_refused_write(error: ValueError) -> bool:
    return "read-only" in str(error) or "output array is not acceptable" in str(error)


def _base_of(output: Any, number: int, args: Any) -> int | None:
    """The place of the Tensor that a result is a view of. If one comes twice, they go in pairs."""
    places = [
        place
        for place, arg in enumerate(args if isinstance(output, np.ndarray) else ())
        if isinstance(arg, Boxed) and np.result_type(arg._data) == output.dtype
        if np.may_share_memory(output, arg._data)
    ]
    return number if number in places else next(iter(places), None)


_IMMUTABLE = (
    *(int, float, complex, str, range, np.number, np.bool_),
    *(types.NoneType, types.EllipsisType, np.dtype, type),
)
_NUMERIC = (np.ndarray, np.generic, float, complex)
_CARRY_NO_GRADIENT = (int, str, types.NoneType, np.dtype, type)
