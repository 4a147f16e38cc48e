"""This module holds a Tensor's data and views, and reads and writes them by subscript.

A read or a write costs as much as the part that it touches, forward and backward. The array is
written in place unless something else, such as a backward pass, still holds it.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import (
    add_at,
    address_of,
    copy_beside,
    is_array,
    is_on_device,
    module_of,
    shares_its_memory,
    to_host,
)
from pijit._support.errors import GradientError
from pijit._support.trees import map_leaves
from pijit.autograd.aliases import Cotangents, Data, Gradients, Pullback, Pushforward, Tangents
from pijit.autograd.modes import RECORDING
from pijit.autograd.nodes import FunctionNode, Slot
from pijit.autograd.refusals import refusal
from pijit.ir.types import Array, DType
from pijit.tracer.state.strides import Order, order_of

SMALLEST_DEVICE_BLOCK = 512  # bytes; CuPy's pool rounds up to it


class Window(NamedTuple):
    """A window says where a view lies in a C-ordered array. Offset and strides are in bytes."""

    shape: tuple[int, ...]
    dtype: DType
    offset: int
    strides: tuple[int, ...]

    @staticmethod
    def between(view: Array, base: Array) -> Window:
        offset = address_of(view) - address_of(base)
        return Window(view.shape, view.dtype, offset if view.size else 0, view.strides)

    @property
    def may_overlap_itself(self) -> bool:
        """Return whether two elements may share memory, as in a broadcast array."""
        reach = self.dtype.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < reach:
                return True
            reach += stride * (size - 1)
        return False

    def of(self, base: Any) -> Any:
        if is_on_device(base):
            return type(base)(self.shape, self.dtype, base.data + self.offset, self.strides)
        return np.ndarray(self.shape, self.dtype, base, self.offset, self.strides)


class Part(NamedTuple):
    """A part describes a subscript of an array, `window.of(array)[key]`, without the array."""

    shape: tuple[int, ...]
    dtype: DType
    window: Window | None
    key: Any

    def within(self, whole: Array) -> Array:
        return whole if self.window is None else self.window.of(whole)

    @property
    def may_repeat(self) -> bool:
        if self.window and self.window.may_overlap_itself:
            return True
        items = self.key if type(self.key) is tuple else (self.key,)
        return any(is_array(item) and item.dtype.kind != "b" for item in items)


class Patch(NamedTuple):
    """A patch is a gradient that has `values` in one part of an array, and is zero elsewhere."""

    part: Part
    values: Array

    def added_to(self, total: Array | None) -> Any:
        part, module = self.part, module_of(self.values)
        total = module.zeros(part.shape, part.dtype) if total is None else _in_c_order(total)
        target = part.within(total)
        if part.may_repeat:
            needs_indices = part.key is ... and is_on_device(target)  # or CuPy uses no atomics
            key = module.arange(len(target)) if needs_indices else part.key
            add_at(target, key, self.values)
        else:
            target[part.key] += self.values
        return total


class Boxed:
    """`Boxed` is the base class of `Tensor`, for the modules that `tensor.py` itself imports."""

    __slots__ = ("__weakref__", "_base", "_data", "_mirror", "_origin", "_slot", "_views")
    _data: Any  # in C order, unless the Tensor is a view
    _slot: Slot | None
    _base: tuple[Boxed, Window] | None
    _views: weakref.WeakValueDictionary[int, Boxed] | None
    _mirror: Any  # for a shadow, the plain array, which gets all its writes too
    _origin: Array | None  # for a view of a shadow, the plain view

    @classmethod
    def _of(cls, data: Data, slot: Slot | None = None) -> Any:
        raise NotImplementedError


def _in_c_order(data: Data) -> Any:
    return module_of(data).asarray(data, order="C")


def _is_writeable(array: Array) -> bool:
    return type(array) is not np.ndarray or array.flags.writeable


def data_of(thing: object) -> Any:
    return thing._data if isinstance(thing, Boxed) else thing


def slot_of(thing: object) -> Slot | None:
    return thing._slot if isinstance(thing, Boxed) else None


def plain_copy(thing: object) -> Any:
    """Return a Tensor's data or any other object, copied if that is an array."""
    return data.copy() if is_array(data := data_of(thing)) else data


def root_of(tensor: Boxed) -> Boxed:
    return tensor._base[0] if tensor._base else tensor


def is_small_view(array: Any) -> bool:
    """Return whether an array is a view that keeps a far larger array alive."""
    if is_on_device(array):
        return bool(4 * max(array.nbytes, SMALLEST_DEVICE_BLOCK) <= array.data.mem.size)
    return type(array.base) is np.ndarray and 4 * array.size <= array.base.size


def plain_key(key: object) -> Any:
    """Return a copy of a subscript, with plain arrays and numbers in place of its Tensors."""
    if type(key) is int:
        return key
    if type(key) is tuple:
        return tuple(map(plain_key, key))
    if type(key) is slice:
        return slice(data_of(key.start), data_of(key.stop), data_of(key.step))
    key = map_leaves(data_of, key)
    if is_on_device(key):
        return key.copy()
    if isinstance(key, np.ndarray | list | range):
        return np.array(key, None if np.size(key) or isinstance(key, np.ndarray) else int)
    return key


def _slot_after(
    name: str, pullback: Pullback, pushforward: Pushforward, size: int, *slots: Slot | None
) -> Slot | None:
    edges = tuple([slot for slot in slots if slot])
    is_recorded = edges and RECORDING.get()
    return Slot(FunctionNode(name, edges, pullback, size, pushforward)) if is_recorded else None


def get_item(tensor: Boxed, key: object) -> Any:
    data = tensor._data
    result = _read(tensor, Part(np.shape(data), np.result_type(data), None, plain_key(key)))
    if is_array(result._data):
        order = order_of(result._data)
        share(result, result._data, tensor)
        return result if result._base else in_order(result, order)
    return result


def copy_of_part(tensor: Boxed, key: slice | Array) -> Any:
    """Return `tensor[key].copy()` for a Tensor on the host, with one node and no view."""
    data = tensor._data
    result = _read(tensor, Part(data.shape, data.dtype, None, key))
    result._data = result._data.copy()
    return result


def _read(tensor: Boxed, part: Part) -> Any:
    if is_on_device(tensor._data):
        _check_indices(part)
    data = part.within(tensor._data)[part.key]
    rules = functools.partial(_scatter_back, part), functools.partial(_read_tangent, part)
    return tensor._of(data, _slot_after("getitem", *rules, data.size, tensor._slot))


def _read_tangent(part: Part, tangents: Tangents, _: object) -> dict[int, Boxed]:
    return {0: _taken(part, tangents[0])}


def part_read_by(node: FunctionNode) -> Part | None:
    match node.pullback:
        case functools.partial(args=(Part() as part,)):
            return part
    return None


def _check_indices(part: Part) -> None:
    """Raise NumPy's error for an index that is out of range, which CuPy would wrap around."""
    items = part.key if type(part.key) is tuple else (part.key,)
    if any(is_array(item) and item.dtype.kind != "b" for item in items):
        shape = part.window.shape if part.window else part.shape
        np.broadcast_to(np.empty((), []), shape)[tuple(map(to_host, items))]


def _scatter_back(part: Part, cotangents: Cotangents, records: bool) -> Gradients:
    (cotangent,) = cotangents.values()
    return [(0, scattered(part, cotangent) if records else Patch(part, cotangent))]


def scattered(part: Part, values: Array | Boxed) -> Any:
    """Return an array of zeros with `values` added at `part`, differentiably for a Tensor."""
    data = Patch(part, data_of(values)).added_to(None)
    if not isinstance(values, Boxed):
        return data

    def gather_back(cotangents: Cotangents, records: bool) -> Gradients:
        return [(0, _taken(part, *cotangents.values()))]

    def scatter(tangents: Tangents, _: object) -> dict[int, Boxed]:
        return {0: scattered(part, tangents[0])}

    return values._of(data, _slot_after("scatter", gather_back, scatter, data.size, values._slot))


def _taken(part: Part, whole: Array | Boxed) -> Any:
    if not isinstance(whole, Boxed):
        return module_of(whole).array(part.within(_in_c_order(whole))[part.key])
    taken = _read(whole._of(_in_c_order(whole._data), whole._slot), part)
    taken._data = module_of(taken._data).array(taken._data)
    return taken


def share(view: Boxed, data: Array, parent: Boxed) -> None:
    """Make `view` a view of the Tensor `parent`, if NumPy's result `data` shares its memory."""
    root = root_of(parent)
    if not is_array(root._data) or not np.may_share_memory(data, root._data):
        view._data = _in_c_order(view._data)
        return
    view._data, view._base = data, (root, Window.between(data, root._data))
    if root._views is None:
        root._views = weakref.WeakValueDictionary()
    root._views[id(view)] = view


def view_of(root: Boxed, window: Window) -> Any:
    view = _read(root, Part(root._data.shape, root._data.dtype, window, ...))
    share(view, view._data, root)
    return view


def in_order(tensor: Boxed, order: Order | None) -> Any:
    """Return a copy of a Tensor with its axes in this order in memory, as NumPy's result has."""
    if order is None:
        return tensor
    inverse = np.argsort(order).tolist()

    def transpose_back(cotangents: Cotangents, records: bool) -> Gradients:
        return [(0, cotangent.transpose(inverse)) for cotangent in cotangents.values()]

    def transpose(tangents: Tangents, _: object) -> dict[int, Boxed]:
        return {0: tangents[0].transpose(order).copy()}

    data = tensor._data.transpose(order).copy()
    slot = _slot_after("transpose", transpose_back, transpose, data.size, tensor._slot)
    return view_of(tensor._of(data, slot), Window.between(data.transpose(inverse), data))


def laid_out(tensor: Boxed, like: Array) -> Any:
    """Copy a Tensor into strides like those of `like`, so `reshape` copies in the same cases."""
    strides, offset, step, dense = [0] * like.ndim, 0, like.itemsize, like.itemsize
    for axis in sorted(range(like.ndim), key=lambda axis: abs(like.strides[axis])):
        size, stride = like.shape[axis], like.strides[axis]
        if size > 1:
            step += like.itemsize * (abs(stride) != dense)
            strides[axis] = -step if stride < 0 else step
            offset += step * (size - 1) * (stride < 0)
            step, dense = step * size, abs(stride) * size
    window = Window(like.shape, like.dtype, offset, tuple(strides))
    root = scattered(Part((step // like.itemsize,), like.dtype, window, ...), tensor)
    return view_of(root, window)


def leave_base(tensor: Boxed) -> None:
    if tensor._base and tensor._base[0]._views:
        del tensor._base[0]._views[id(tensor)]
        tensor._data, tensor._base = tensor._data.copy(), None


def set_item(tensor: Boxed, key: Any, value: object) -> None:
    """Do `tensor[key] = value`. A Tensor `value` must already have the target's dtype and shape."""
    root, window = tensor._base or (tensor, None)
    if RECORDING.get() and root._slot and root._slot.keeper and not root._slot.node:
        raise GradientError(
            "a leaf that needs a gradient can be updated only under no_grad(); "
            "put the update in `with pijit.no_grad():`, or write to a copy"
        )
    if window and not _is_writeable(tensor._data):
        raise ValueError("assignment destination is read-only")
    _write(root, Part(root._data.shape, root._data.dtype, window, key), value)


def _write(root: Boxed, part: Part, value: object) -> None:
    data, slot = data_of(value), slot_of(value)
    if is_on_device(root._data):
        _check_indices(part)
        if slot and RECORDING.get() and part.may_repeat:
            raise refusal(
                "on a device, a write through index arrays has a gradient only under jit; "
                "put it in a jitted function"
            )
    if type(data) is type(root._data) and np.may_share_memory(data, root._data):
        data = data.copy()
    views = [(view, _is_writeable(view._data)) for view in (root._views or {}).values()]
    for view, _ in views:
        view._data = None
    try:
        is_held = sys.getrefcount(root._data) > 2 or shares_its_memory(root._data)
        if is_held or not (root._data.flags.owndata and _is_writeable(root._data)):
            root._data = root._data.copy()
        for whole in (root._data, root._mirror):
            if whole is not None:
                part.within(whole)[part.key] = data
        if RECORDING.get():
            form = part, bool(root._slot), bool(slot)
            rules = (
                functools.partial(_take_and_clear, *form),
                functools.partial(_write_tangent, *form),
            )
            _replace_slot(root, _slot_after("setitem", *rules, np.size(data), root._slot, slot))
    finally:
        for view, is_writeable in views:
            _refresh(view, is_writeable)


def _refresh(view: Boxed, is_writeable: bool) -> None:
    assert view._base
    root, window = view._base
    fresh = _read(root, Part(root._data.shape, root._data.dtype, window, ...))
    view._data = fresh._data
    if not is_writeable:
        view._data.flags.writeable = False
    if RECORDING.get():
        _replace_slot(view, fresh._slot)


def _replace_slot(tensor: Boxed, slot: Slot | None) -> None:
    keeper = tensor._slot.keeper if tensor._slot else None
    if tensor._slot:
        tensor._slot.keeper = None
    tensor._slot = slot
    if slot:
        slot.keeper = keeper


def _take_and_clear(
    part: Part, to_old: bool, to_value: bool, cotangents: Cotangents, records: bool
) -> Gradients:
    (total,) = cotangents.values()
    gradients = []
    if to_value:
        taken = _taken(part, total)
        gradients.append(taken * _survivors(part) if part.may_repeat else taken)
    if to_old:
        if data_of(total) is not total:
            rest = module_of(data_of(total)).ones(part.shape, part.dtype)
            if part.window and part.window.dtype != part.dtype:
                raise refusal(
                    "a write to one part of complex numbers has no second derivative; "
                    "build them as `re + 1j * im`"
                )
            part.within(rest)[part.key] = 0
            total = np.where(rest, total, 0)
        else:
            total = copy_beside(total, total) if records else _in_c_order(total)
            part.within(total)[part.key] = 0
        gradients.insert(0, total)
    return list(enumerate(gradients))


def _write_tangent(
    part: Part, has_old: bool, has_value: bool, tangents: Tangents, _: object
) -> dict[int, Boxed]:
    value = tangents.pop() if has_value else None
    if has_old and tangents[0] is not None:
        root = tangents[0]._of(_in_c_order(tangents[0]._data))
        tangents.clear()  # so that the array is not copied, unless it has other uses
    else:
        assert value is not None
        root = value._of(module_of(value._data).zeros(part.shape, part.dtype))
    _write(root, part, 0 if value is None else value)
    return {0: root}


def _survivors(part: Part) -> Array:
    """Return a mask of the values that a write to `part` keeps: the last at each repeated index."""
    view: Any = part.within(np.empty(part.shape, part.dtype))
    addresses: Any = sum(
        np.broadcast_to(stride * index, view.shape)[part.key]
        for stride, index in zip(view.strides, np.indices(view.shape, sparse=True), strict=True)
    )
    turns = addresses.size - 1 - np.unique(addresses.ravel()[::-1], return_index=True)[1]
    return np.isin(np.arange(addresses.size), turns).reshape(addresses.shape)
