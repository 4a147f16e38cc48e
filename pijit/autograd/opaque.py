"""A call on Tensors that pijit has no definition of runs on their arrays, with no derivative."""

import inspect
import os
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit._support import remedies
from pijit._support.devices import copy_beside, is_on_device, read_only, to_host
from pijit._support.trees import leaves, map_leaves
from pijit.autograd import openings, printed, round_trips, shadows, storage
from pijit.autograd.aliases import Arguments, Data, Function, Keywords
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.modes import ONLOOKER, RECORDING
from pijit.autograd.nodes import Slot
from pijit.autograd.refusals import refusal
from pijit.autograd.storage import Boxed
from pijit.ir.types import Array
from pijit.ops.numpy.registry import as_callable, name_of
from pijit.tracer.state.strides import order_of

_NUMERIC = (np.ndarray, np.generic, float, complex)
_CARRY_NO_GRADIENT = (int, types.NoneType, np.dtype, type)
_WRITE_ERRORS = (ValueError, TypeError, BufferError)
_SAVERS = ("write", "dump", "save")
_RETURN_IT = f"call it in a function that returns a new array, and {remedies.OWN_RULE}"


def call(
    kind: type[Boxed], target: object, args: Any, kwargs: Keywords, hidden: Sequence[Boxed] = ()
) -> object:
    """Call an unknown function on the Tensors' arrays; a gradient through its result will raise.

    `hidden` are Tensors that it can reach in other ways. GPU arrays go to the host, where a write
    to them can be caught.
    """
    data = map(storage.data_of, leaves((args, kwargs)))
    resident = next(filter(is_on_device, data), None)
    boxed = [x for x in leaves((args, kwargs)) if isinstance(x, Boxed)]
    edges = [x._slot for x in (*boxed, *hidden) if x._slot and RECORDING.get()]
    name, remedy = f"{name_of(target)}()", remedies.for_callable(target)
    # Tensors in a container of another kind would send the call back here for ever.
    function = as_callable(target if boxed else getattr(target, "_implementation", target))
    if edges and round_trips.may_name_files(args, kwargs):
        openings.listen()
    with openings.noting() as opened:
        result, written = _run_guarded(function, name, args, kwargs, is_active=bool(edges))
    if edges and name == "view()" and result.dtype != args[0].dtype:
        raise refusal(shadows.OTHER_DTYPE)
    is_method = result is None and args and not name.startswith(_SAVERS)
    if edges and is_method and _may_keep_values(args[0]):
        raise refusal(
            f"{name} may keep values in an object where no gradient can follow them; "
            f"keep them in arrays, or {remedy}"
        )
    if edges and (result is None or type(result) is int):  # as a call that writes gives
        files = [*args[:2], kwargs.get("file"), kwargs.get("fname"), *opened.to_write]
        round_trips.note_written(target, args, (*boxed, *hidden), files)
    elif edges and opened.to_write:
        round_trips.note_written(target, args, (*boxed, *hidden), opened.to_write)
    problem = f"pijit cannot differentiate {name}; {remedy}"
    node, outputs = dead_end(name, problem, (*boxed, *hidden)), leaves(result)
    if onlooker := ONLOOKER.get():
        for output in outputs:
            if isinstance(output, (int, *_NUMERIC)) and np.asarray(output).dtype.kind in "biu":
                onlooker.see_call((*boxed, *hidden), output)

    def box(data: Data, number: int) -> Any:
        is_active = edges and np.result_type(data).kind in "fc"
        data = data if resident is None else copy_beside(resident, data)
        return kind._of(data, Slot(node, number) if is_active else None)

    if written is not None:
        storage.set_item(args[0], ..., box(written, len(outputs)))
    for number, output in enumerate(outputs):
        if written is not None and output is written:
            outputs[number] = args[0]
        elif type(output) is np.ndarray and output.dtype.kind in "biufc":
            if (tensor := _view_among(boxed, output)) is None:
                tensor = storage.in_order(box(output.copy(), number), order_of(output))
            outputs[number] = tensor
        elif isinstance(output, _NUMERIC) and not isinstance(output, np.ndarray):
            if np.result_type(output).kind in "biufc":
                outputs[number] = box(output, number)
        elif isinstance(output, str | bytes):
            printed.noted(output, (*boxed, *hidden))
        elif edges and not isinstance(output, _CARRY_NO_GRADIENT):
            raise refusal(f"no gradient can be followed into the result of {name}; {remedy}")
    remaining = iter(outputs)
    return map_leaves(lambda _: next(remaining), result)


def _may_keep_values(thing: object) -> bool:
    """Return whether a method of `thing` could store floats in it. Files do not count."""
    is_file = isinstance(thing, str | bytes | os.PathLike) or hasattr(thing, "write")
    is_value = isinstance(thing, (Boxed, list, tuple, dict, range, *_NUMERIC, *_CARRY_NO_GRADIENT))
    return not (is_file or is_value or is_on_device(thing) or inspect.isroutine(thing))


def _view_among(tensors: list[Boxed], output: Array) -> Any:
    """If the array `output` is a view of one of the Tensors, return it as a Tensor view."""
    for tensor in tensors:
        root = storage.root_of(tensor)
        if is_on_device(root._data):
            continue
        if np.result_type(root._data) == output.dtype and np.may_share_memory(output, root._data):
            return storage.view_of(root, storage.Window.between(output, root._data))
    return None


def _run_guarded(
    function: Function, name: str, args: Arguments, kwargs: Keywords, is_active: bool
) -> tuple[Any, Array | None]:
    """Call the function on plain arrays. Return its result, and `args[0]`'s new data if written.

    Writes are found by passing read-only views. Comparing would miss a write of equal numbers.
    """

    def guarded(leaf: object) -> object:
        is_guarded = is_active or isinstance(leaf, Boxed) or is_on_device(leaf)
        return read_only(to_host(storage.data_of(leaf))) if is_guarded else leaf

    given, named = map_leaves(guarded, (args, kwargs))
    first = args[0] if args else None
    problem = f"{name} writes into an array in a way that no gradient can follow; {_RETURN_IT}"
    if not name.endswith(".at()"):  # `ufunc.at` may ignore the flag
        try:
            return function(*given, **named), None
        except _WRITE_ERRORS as error:
            if not _is_refused_write(error):
                raise
    if not isinstance(first, Boxed):
        if not is_active and name.endswith(".at()"):
            return function(*given, **named), None
        raise refusal(problem)
    written = np.array(to_host(first._data))
    try:
        return function(written, *given[1:], **named), written
    except _WRITE_ERRORS as error:
        if not _is_refused_write(error):
            raise
        raise refusal(problem) from None


def _is_refused_write(error: Exception) -> bool:
    signs = ("read-only", "read-write", "writable", "output array is not acceptable")
    return any(sign in str(error) for sign in signs)
