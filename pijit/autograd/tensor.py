"""A Tensor is an array that records what is done with it."""

from __future__ import annotations

import copy
import dis
import functools
import inspect
import math
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pijit._support import remedies
from pijit._support.devices import copy_beside, is_array, is_on_device, module_of, to_host
from pijit._support.errors import GradientError
from pijit._support.source_lines import running_line
from pijit._support.trees import leaves, map_leaves
from pijit.autograd import crossings, eager, engine, joints, printed, shadows, storage
from pijit.autograd.aliases import Arguments, Data, Function, Hook, Keywords
from pijit.autograd.modes import ONLOOKER, RECORDING, WITHIN, Within
from pijit.autograd.nodes import WATCHED, FunctionNode, Slot, is_watched
from pijit.autograd.refusals import refusal
from pijit.executor.queues import RUN
from pijit.ir.types import Array, DType
from pijit.ops.numpy.registry import definition_of

T = TypeVar("T")
_REMAINDERS = {
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(compile("a %= a % a", "", "exec"))
    if step.opname == "BINARY_OP"
}


class HookHandle:
    def __init__(self, slot: Slot, hook: Hook) -> None:
        self._slot, self._hook = slot, functools.partial(hook)  # told apart from a second use
        slot.hooks += (self._hook,)

    def remove(self) -> None:
        self._slot.hooks = tuple(hook for hook in self._slot.hooks if hook is not self._hook)


def _operator(function: Function, reflected: bool = False) -> Function:
    def method(*operands: object) -> object:
        return eager.call(Tensor, function, operands[::-1] if reflected else operands, {})

    return method


def _binary(function: Function) -> tuple[Function, ...]:
    """Return the plain, the reflected and the in-place method for an operator."""

    def in_place(self: Tensor, other: object) -> object:
        result = function(self, other)
        return self._store(result) if is_array(self._data) else result

    return _operator(function), _operator(function, reflected=True), in_place


class Tensor(storage.Boxed):
    """A Tensor holds a copy of `data`, and records NumPy's work on it for `backward()`."""

    __module__ = "pijit"
    __slots__ = ("_grad", "_is_stand_in")

    _grad: Array | None
    _is_stand_in: bool  # whether it was made under a transform, and passes for an array

    _are_in_use = False  # whether the program has made a Tensor, so any function may reach some

    def __init__(self, data: object, requires_grad: bool = False) -> None:
        if isinstance(data, Tensor):
            data = data._plain("Tensor()") if WITHIN.get() is Within.TRANSFORM else data._data
        self._data = copy_beside(data, data)
        if self._data.dtype.kind not in "biufc":
            raise TypeError(f"a Tensor holds numbers, not {self._data.dtype}")
        self._slot = self._grad = self._base = self._views = self._mirror = self._origin = None
        self._is_stand_in, Tensor._are_in_use = False, True
        self.requires_grad = requires_grad

    @classmethod
    def _of(cls, data: Data, slot: Slot | None = None) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor._data, tensor._slot = data, slot
        tensor._grad = tensor._base = tensor._views = tensor._mirror = tensor._origin = None
        tensor._is_stand_in = WITHIN.get() is Within.TRANSFORM
        return tensor

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self._slot is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise GradientError("requires_grad can be changed only on a leaf; use .detach()")
        if wanted and self.dtype.kind not in "fc":
            raise GradientError(
                f"a Tensor of {self.dtype} cannot have a gradient; make it of floats"
            )
        self._slot = Slot() if wanted else None
        if wanted:
            storage.leave_base(self)
            self.retain_grad()

    @property
    def grad_fn(self) -> FunctionNode | None:
        return self._slot.node if self._slot else None

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Array | None:
        """Wait for pending backward passes, and return the summed gradient array, or None."""
        RUN.drain()
        RUN.raise_pending_error()
        return self._grad

    @grad.setter
    def grad(self, gradient: object) -> None:
        if gradient is not None:
            gradient = engine.as_gradient(gradient, self._data, "the gradient")
        engine.in_order(functools.partial(setattr, self, "_grad", gradient), is_small=True)

    def _needed_slot(self, action: str) -> Slot:
        if self._slot is None:
            raise GradientError(
                f"{action} needs a Tensor that depends on one with requires_grad; give your "
                "weights requires_grad=True, and compute it from them outside no_grad()"
            )
        return self._slot

    def backward(self, grad: object = None, retain_graph: bool = False) -> None:
        """Add this Tensor's gradient to the leaves' `.grad`. It may return before that is done."""
        slot = self._needed_slot("backward()")
        joints.forget_conditions()
        if grad is None and math.prod(self.shape) != 1:
            raise GradientError(
                f"backward() needs a gradient for a Tensor of shape {self.shape}; "
                "pass it an array of that shape, or reduce the Tensor first, as with .sum()"
            )
        seed = module_of(self._data).ones(self.shape) if grad is None else unboxed(grad)
        engine.backward(slot, engine.as_gradient(seed, self._data, "the gradient"), retain_graph)

    def retain_grad(self) -> None:
        self._needed_slot("retain_grad()").keeper = weakref.ref(self)

    def register_hook(self, hook: Hook) -> HookHandle:
        """Have `hook(gradient)` run once in each backward pass. It may return a replacement."""
        return HookHandle(self._needed_slot("register_hook()"), hook)

    # Leaving the graph

    def numpy(self) -> Any:
        return np.array(to_host(self._data))

    def detach(self) -> Tensor:
        return Tensor._of(copy_beside(self._data, self._data) if self._base else self._data)

    def item(self, *position: Any) -> Any:
        if self._slot and (WITHIN.get() is not Within.NOTHING or is_watched(self._slot)):
            # The caller takes this Tensor for an array, so the item must keep its gradient.
            number = np.arange(self.size).reshape(self.shape).item(*position)
            kind = complex if self.dtype.kind == "c" else float
            item = eager.call(Tensor, kind, (self.ravel()[number],), {})
            if type(item) is Tensor and (active := shadows.ACTIVE.get()):
                item._is_stand_in = active.has_items = True
            return item
        return np.asarray(to_host(self._data)).item(*position)

    def _plain(self, conversion: str, advice: str | None = None) -> Any:
        if self._slot is None or not RECORDING.get():
            return self._data
        if WITHIN.get() is Within.NOTHING and not is_watched(self._slot):
            advice = (
                "do this step under pijit.jit to keep it, "
                "or use .item() or .numpy() to leave the gradient behind"
            )
        elif advice is None:
            line = running_line()
            conversion += " by code that pijit cannot follow"
            advice = remedies.for_call(line and line.entered)
        raise refusal(f"no gradient can be followed through {conversion}; {advice}", self._slot)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor becomes an array only by copying")
        return np.array(self._plain("a conversion to a plain array"), dtype)

    def __float__(self) -> float:
        if _is_percent_formatting(sys._getframe(1)):
            return float(self._data)
        return float(self._plain("a conversion to float"))

    def __complex__(self) -> complex:
        return complex(self._plain("a conversion to complex"))

    def _discrete(self, result: T) -> T:
        if onlooker := ONLOOKER.get():
            onlooker.see_call((self,), result)
        return result

    def __int__(self) -> int:
        return self._discrete(int(self._data))

    def __index__(self) -> int:
        return operator.index(to_host(self._data))

    def __bool__(self) -> bool:
        joints.note_condition(self)
        return self._discrete(bool(self._data))

    def __round__(self, digits: int | None = None) -> Any:
        return self._discrete(round(self.numpy()[()], digits))

    def __floor__(self) -> Any:
        return self._discrete(math.floor(self._data))

    def __ceil__(self) -> Any:
        return self._discrete(math.ceil(self._data))

    def __hash__(self) -> int:
        if WITHIN.get() is Within.TRANSFORM and not is_array(self._data):
            advice = "call the function without its cache, or use an index as the key"
            return hash(self._plain("a dict key or a cache", advice))  # it passes for a number
        return object.__hash__(self)

    def __format__(self, spec: str) -> str:
        return printed.noted(format(self._data, spec), self)

    def __repr__(self) -> str:
        if self._is_stand_in and WITHIN.get() is not Within.NOTHING:
            return printed.noted(repr(self._data), self)
        text = np.array2string(np.asarray(to_host(self._data)), separator=", ", prefix="Tensor(")
        device = f", device=cuda:{self._data.device.id}" if is_on_device(self._data) else ""
        history = f", grad_fn={self.grad_fn!r}" if self.grad_fn else ", requires_grad=True"
        text = printed.noted(text, self)
        return f"Tensor({text}, dtype={self.dtype}{device}{history * self.requires_grad})"

    def __str__(self) -> str:
        is_disguised = WITHIN.get() is Within.TRANSFORM
        return printed.noted(str(self._data), self) if is_disguised else repr(self)

    def __copy__(self) -> Tensor:
        is_followed = WITHIN.get() is Within.JIT and self._slot and RECORDING.get()
        if is_followed or (self._is_stand_in and WITHIN.get() is Within.TRANSFORM):
            return self.copy() if is_array(self._data) else self
        kind, args = self.__reduce__()
        return kind(*args)

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[type[Tensor], tuple[Any, ...]]:
        is_weight = self.is_leaf and not self._is_disguised()
        return Tensor, (self._data, self.requires_grad) if is_weight else (self._plain("a copy"),)

    # Behaving as an array

    def _is_disguised(self) -> bool:
        """Return whether this Tensor must now pass for a plain array, as it must under `grad`."""
        return WITHIN.get() is Within.TRANSFORM or (self._is_stand_in and bool(WATCHED))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Return the data's class under `grad`, so that `isinstance` sees an array or a number."""
        is_disguised = self._is_disguised() and not _is_ours(sys._getframe(1))
        return type(self._data if is_disguised else self)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self._data))

    @shape.setter
    def shape(self, shape: object) -> None:
        raise refusal("no gradient can be followed through setting .shape; use .reshape()")

    @property
    def dtype(self) -> DType:
        return np.result_type(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, item: object) -> bool:
        return unboxed(item) in to_host(self._data)

    def __getattr__(self, name: str) -> Any:
        if name == "is_integer":
            return self._data.is_integer
        if name in ("hex", "as_integer_ratio") and hasattr(self._data, name):
            return lambda: getattr(self._plain(f".{name}()"), name)()
        descriptor = None if name.startswith("_") else vars(np.ndarray).get(name)
        if descriptor is None:
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        if name in ("resize", "setfield", "setflags"):
            return functools.partial(_refuse_method, name)
        if isinstance(descriptor, types.GetSetDescriptorType):
            return eager.call(Tensor, descriptor, (self,), {})
        return lambda *args, **kwargs: call_on_tensors(descriptor, (self, *args), kwargs)

    def __array_function__(
        self, function: Function, classes: object, args: Arguments, kwargs: Keywords
    ) -> object:
        return call_on_tensors(function, args, kwargs)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        if method == "__call__" and not kwargs:
            return eager.call(Tensor, ufunc, args, {})
        target = ufunc if method == "__call__" else getattr(ufunc, method)
        return call_on_tensors(target, args, kwargs)

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.shape else self.item()

    def __getitem__(self, key: object) -> Any:
        if joints.PASTS:
            joints.select(key, self)
        return storage.get_item(self, key)

    __add__, __radd__, __iadd__ = _binary(operator.add)
    __sub__, __rsub__, __isub__ = _binary(operator.sub)
    __mul__, __rmul__, __imul__ = _binary(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__, __imod__ = _binary(operator.mod)
    __pow__, __rpow__, __ipow__ = _binary(operator.pow)
    __matmul__, __rmatmul__, __imatmul__ = _binary(operator.matmul)
    __and__, __rand__, __iand__ = _binary(operator.and_)
    __or__, __ror__, __ior__ = _binary(operator.or_)
    __xor__, __rxor__, __ixor__ = _binary(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _binary(operator.rshift)
    __divmod__, __rdivmod__ = _operator(divmod), _operator(divmod, reflected=True)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)

    def __setitem__(self, key: object, value: Any) -> None:
        if not is_array(self._data):
            raise TypeError(
                f"'{type(self._data).__name__}' object does not support item assignment"
            )
        if joints.PASTS:
            joints.select(key, self)
        key = storage.plain_key(key)
        if (origins := crossings.origins(self._data, key, storage.data_of(value))) is not None:
            value = value[..., origins]
        if any(isinstance(leaf, Tensor) for leaf in leaves(value)):
            value = _fitted(value, np.shape(self._data[key]), self.dtype)
        storage.set_item(self, key, value)

    def _store(self, result: Tensor) -> Tensor:
        """Write a result into this Tensor, as a ufunc writes into its `out`."""
        if result.dtype != self.dtype or result.shape != self.shape:
            np.copyto(np.empty_like(self._data), unboxed(result))  # for NumPy's own error
        self[...] = result
        return self


def _fitted(value: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """Return the right side of an assignment as a Tensor of the target's shape and dtype."""
    if not isinstance(value, Tensor) or value.dtype != dtype:
        value = eager.call(Tensor, np.array, (value, dtype), {})
    if value.shape == shape:
        return value
    zeros = np.broadcast_to(np.zeros((), dtype), value.shape)
    np.empty(shape, dtype)[()] = zeros  # for NumPy's own error
    return np.broadcast_to(value.reshape(value.shape[max(value.ndim - len(shape), 0) :]), shape)


def _refuse_method(name: str, *args: object, **kwargs: object) -> None:
    problem = f".{name}() changes how an array is stored, which a Tensor cannot follow"
    raise refusal(f"{problem}; make a new array instead")


def _dtype_at(a: Tensor, b: object) -> DType:
    """Return the dtype in which `ufunc.at` computes, where a Python float counts as float64."""
    return np.result_type(a.dtype, *(getattr(x, "dtype", type(x)) for x in leaves(b)))


def _add_at(sign: int, a: Tensor, indices: object, b: object) -> None:
    is_exact = type(b) in (int, float) and np.array(b).astype(a.dtype).item() == b
    if _dtype_at(a, b) != a.dtype and not is_exact:  # each sum is rounded by itself
        return _in_turn(np.add if sign > 0 else np.subtract, a, indices, b)
    part = storage.Part(a.shape, a.dtype, None, storage.plain_key(indices))
    a += sign * storage.scattered(part, _fitted(b, np.shape(a._data[part.key]), a.dtype))


def _in_turn(ufunc: np.ufunc, a: Tensor, indices: object, b: object) -> None:
    positions = np.arange(a.size).reshape(a.shape)[storage.plain_key(indices)]
    operands = np.ravel(_fitted(b, positions.shape, _dtype_at(a, b)))
    for position, operand in zip(positions.flat, operands, strict=True):
        index = np.unravel_index(position, a.shape)
        a[index] = ufunc(a[index], operand).astype(a.dtype)


def _copy_to(
    dst: Tensor, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True
) -> None:
    np.copyto(dst.numpy(), unboxed(src), casting, unboxed(where))  # for NumPy's own errors
    dst[...] = src if where is True else np.where(where, src, dst)


def _place(function: Function, name: str, a: Tensor, /, *args: object, **kwargs: object) -> None:
    """Do a call such as `np.put` on the Tensor `a`, given the `name` of the argument it copies."""
    sources = np.full(a.shape, -1)
    call = inspect.signature(function).bind(sources, *args, **kwargs)
    values = eager.call(Tensor, np.array, (call.arguments[name], a.dtype), {})
    call.arguments[name] = np.arange(values.size).reshape(values.shape)
    function(*unboxed(call.args), **unboxed(call.kwargs))
    a[sources >= 0] = np.ravel(values)[sources[sources >= 0]]


# The functions that write into their first argument.
WRITERS: dict[object, Callable[..., None]] = {
    np.add.at: functools.partial(_add_at, 1),
    np.subtract.at: functools.partial(_add_at, -1),
    **{
        f.at: functools.partial(_in_turn, f)
        for f in (np.multiply, np.divide, np.maximum, np.minimum)
    },
    np.copyto: _copy_to,
    np.ndarray.fill: lambda a, value: a.__setitem__(..., value),
    np.ndarray.sort: lambda a, *args, **kwargs: a.__setitem__(..., np.sort(a, *args, **kwargs)),
    **{
        f: functools.partial(_place, f, name)
        for f, name in ((np.fill_diagonal, "val"), (np.put, "v"), (np.place, "vals"))
    },
}


def call_on_tensors(target: object, args: Arguments, kwargs: Keywords) -> Any:
    if target in WRITERS and args and isinstance(args[0], Tensor):
        return WRITERS[target](*args, **kwargs)
    is_known = isinstance(getattr(target, "__self__", target), np.ufunc) or definition_of(target)
    out = kwargs.pop("out", None) if is_known else None  # `out` may decide a draw's result
    if isinstance(target, np.ufunc) and len(args) > target.nin:
        args, out = args[: target.nin], tuple(args[target.nin :])
    if out is None:
        return eager.call(Tensor, target, tuple(args), kwargs)
    mask = kwargs.pop("where", True) if isinstance(target, np.ufunc) else True
    result = eager.call(Tensor, target, tuple(args), kwargs)
    outs = out if isinstance(out, tuple) else (out,)
    if len(outs) == 1:
        return _stored(result, outs[0], mask)
    return tuple(_stored(*pair, mask) for pair in zip(result, outs, strict=True))


def _stored(result: Any, out: Any, mask: Any) -> object:
    if out is None:
        return result
    target = shadows.for_writing(out, result) if type(out) is np.ndarray else out
    result = result if mask is True else np.where(mask, result, target)
    if isinstance(target, Tensor):
        target._store(result)
    else:
        is_boxed = isinstance(result, Tensor)
        np.copyto(out, result._plain("a write to a plain array") if is_boxed else result)
    return out


def _is_percent_formatting(caller: types.FrameType) -> bool:
    """Return whether a frame is running `"%f" % x`, which wants a float only to make text."""
    return caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] in _REMAINDERS


def _is_ours(caller: types.FrameType) -> bool:
    return bool(caller.f_globals.get("__name__", "").startswith("pijit."))


def is_tensor(thing: object) -> TypeGuard[Tensor]:
    return type(thing) is Tensor


def needs_gradient(thing: object) -> bool:
    return type(thing) is Tensor and thing._slot is not None and RECORDING.get()


def unboxed(tree: object) -> Any:
    """Return nested lists, tuples and dicts with a copy of its data in place of each Tensor."""
    return map_leaves(
        lambda leaf: copy.copy(leaf._data) if isinstance(leaf, Tensor) else leaf, tree
    )
