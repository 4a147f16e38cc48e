"""Puts arrays back where a differentiated function has stored Tensors, as in `self.last = x`."""

import collections
import copy
import gc
import operator
import queue
import types
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from pijit._support.classes import attributes_of, dict_of, slots_of
from pijit._support.trees import is_named_tuple
from pijit.autograd import holders, shadows, storage
from pijit.autograd.aliases import Data
from pijit.autograd.modes import WITHIN, Within
from pijit.autograd.seals import Sealed, unsealed
from pijit.autograd.storage import Boxed
from pijit.autograd.tensor import Tensor

_CONTAINERS = (list, dict, collections.deque, types.SimpleNamespace)
# These hold no Tensors, and are skipped since they fill the globals that each call searches.
_COMMON = (types.FunctionType, types.ModuleType, type, str, int, float, np.ndarray)
# The function here gives what replaces a stored Tensor, or None for a copy of its array.
OUTLIVING = ContextVar[Callable[[Tensor], object]]("pijit outliving", default=lambda tensor: None)


def restore_arrays(holders: Iterable[object]) -> None:
    """Replace the Tensors that pose as arrays by real arrays, in these objects and within them."""
    restorer = _Restorer()
    for holder in holders:
        restorer.clean(holder)
    while restorer.pending:
        restorer.clean(restorer.pending.pop())


def handed_back(result: object) -> object:
    """Return a differentiated call's result, with copies of the containers that hold Tensors.

    The originals cannot be returned, since arrays are about to replace the Tensors in them.
    """
    outline = shadows.LIFTING.outline(result)
    is_copied = WITHIN.get() is Within.TRANSFORM
    ends = (end for end in outline.ends() if type(end.thing) is Tensor)
    return outline.replacing({x: x.thing for x in ends if is_copied or x.thing is not x.given})


def with_plain_items(result: object) -> object:
    """Return a jitted call's result with numbers in place of the Tensors that `.item()` gave."""
    holder, active = [result], shadows.ACTIVE.get()
    if active and active.has_items:
        restore_arrays([holder])
    return holder[0]


class _Restorer:
    def __init__(self) -> None:
        self.pending: list[object] = []
        self._seen: dict[int, object] = {}
        self._arrays: dict[int, tuple[Boxed, Data]] = {}  # the Tensor keeps its id taken

    def clean(self, holder: Any) -> None:
        if id(holder) in self._seen:
            return
        self._seen[id(holder)] = holder
        kind = type(holder)
        if kind is types.CellType:
            for item in gc.get_referents(holder):  # none if it is empty
                holder.cell_contents = self._plain(item)
        elif kind is queue.SimpleQueue:
            for _ in range(holder.qsize()):
                holder.put(self._plain(holder.get_nowait()))
        elif issubclass(kind, dict):
            self._replace(holder, dict.items(holder), dict.__setitem__)
        elif issubclass(kind, list | collections.deque):
            base: Any = list if issubclass(kind, list) else collections.deque
            self._replace(holder, enumerate(base.__iter__(holder)), base.__setitem__)
        elif kind is np.ndarray and holder.dtype == object:
            self._replace(holder, np.ndenumerate(holder), operator.setitem)
        elif issubclass(kind, type):
            self._replace(holder, vars(holder).items(), type.__setattr__)
        elif kind is not Tensor:
            self._clean_attributes(holder)

    def _clean_attributes(self, holder: object) -> None:
        """Put arrays in place of Tensors in an object's attributes, running none of its code."""
        self.pending.append(dict_of(holder))
        attributes = attributes_of(holder)
        for name, slot in slots_of(type(holder)).items():
            if name in attributes:
                slot.__set__(holder, self._plain(attributes[name]))

    def _replace(
        self, holder: object, items: Iterable[tuple[object, object]], store: Callable[..., None]
    ) -> None:
        for key, item in list(items):
            if type(item) not in _COMMON and (plain := self._plain(item)) is not item:
                store(holder, key, plain)

    def _plain(self, item: Any) -> object:
        kind = type(item)
        if kind is Tensor:
            found = OUTLIVING.get()(item) if item._is_stand_in else item
            return self._array(item) if found is None else found
        if holders.is_held(item):
            return holders.released(item, lambda data: type(self._plain(data)) is Tensor)
        if kind is Sealed:
            return unsealed(item)
        if kind is tuple or is_named_tuple(kind):
            items = [self._plain(each) for each in item]
            return item if all(map(operator.is_, items, item)) else tuple.__new__(kind, items)
        if issubclass(kind, _CONTAINERS):
            self.pending.append(item)
        return item

    def _array(self, tensor: Boxed) -> Any:
        """Return the array for a Tensor. Tensors that shared memory give arrays that do too."""
        if id(tensor) not in self._arrays:
            root = storage.root_of(tensor)
            if root._mirror is not None:
                array = shadows.array_behind(tensor)
            elif tensor._base:
                array = tensor._base[1].of(self._array(root))
            else:
                array = copy.copy(tensor._data)
            self._arrays[id(tensor)] = tensor, array
        return self._arrays[id(tensor)][1]
