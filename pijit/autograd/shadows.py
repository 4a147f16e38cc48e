"""The Tensors that stand for plain arrays, once those hold values that have a gradient."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit._trees import leaves
from pijit.autograd import storage
from pijit.autograd.modes import RECORDING
from pijit.autograd.refusals import refusal
from pijit.autograd.storage import Boxed, Window


@dataclass
class Recording:
    callee: Callable[[Any], Any]
    shadows: dict[int, Boxed] = field(default_factory=dict)  # by the id of the memory's owner
    touched: dict[int, Any] = field(default_factory=dict)  # objects that may have been given one


ACTIVE: ContextVar[Recording | None] = ContextVar("pijit recorder", default=None)


def _owner(array: Any) -> Any:
    owner, below = array, array.base
    while below is not None:
        owner = below if isinstance(below, np.ndarray) else owner
        below = getattr(below, "base", None)
    return owner


def lift(thing: Any) -> Any:
    if type(thing) is not np.ndarray or (active := ACTIVE.get()) is None or not active.shadows:
        return thing
    shadow = active.shadows.get(id(_owner(thing)))
    if shadow is None or not thing.size:
        return thing
    if thing.dtype not in (shadow._data.dtype, shadow._data.real.dtype):
        raise refusal("no gradient can be followed through a view with another dtype")
    if thing is shadow._mirror:
        return shadow
    view = storage.view_of(shadow, Window.between(thing, shadow._mirror))
    view._data.flags.writeable = thing.flags.writeable
    view._origin = thing
    return view


def array_behind(tensor: Boxed) -> Any:
    """The reverse of `lift`."""
    if tensor._origin is not None:
        return tensor._origin
    return tensor._base[1].of(tensor._base[0]._mirror) if tensor._base else tensor._mirror


def for_writing(array: Any, value: Any) -> Any:
    """What takes the write: the array's shadow if it has one, or needs one for this value."""
    sources = [x for x in leaves(value) if isinstance(x, Boxed) and x._slot and RECORDING.get()]
    active, owner = ACTIVE.get(), _owner(array)
    if (
        active
        and sources
        and array.dtype.kind in "fc"
        and array.flags.writeable
        and id(owner) not in active.shadows
    ):
        if (
            not (owner.flags.c_contiguous or owner.flags.f_contiguous)
            or owner.dtype.kind not in "fc"
        ):
            raise refusal("no gradient can be followed into an array that is laid out like this")
        mirror = owner if owner.flags.c_contiguous else owner.T
        shadow = active.shadows[id(owner)] = sources[0]._of(np.array(mirror, order="C"))
        shadow._mirror = mirror
    return lift(array)
