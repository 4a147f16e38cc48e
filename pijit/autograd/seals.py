"""Guards an object, such as a data frame, that was read back and may hold a Tensor's values.

The floats inside cannot be replaced, so differentiated code gets a proxy. Every use of the object
then passes through one function, which makes the floats that come out refuse gradients.
"""

import builtins
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()
_SPECIAL = [
    *(side + name for name in _ARITHMETIC for side in ("", "r", "i")),
    *("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert", "round", "hash"),
    *("getitem", "setitem", "delitem", "setattr", "delattr", "contains", "len", "reversed"),
    *("iter", "next", "enter", "exit", "call", "array_ufunc", "array_function"),
    *("bool", "int", "float", "complex", "str", "repr", "format"),
]


class Sealed:
    """A `Sealed` is a proxy for `thing` that turns each use into `use(function, proxy, *args)`."""

    __slots__ = ("__weakref__", "_parts")

    def __init__(self, thing: object, use: Callable[..., object]) -> None:
        object.__setattr__(self, "_parts", (thing, use))

    def __getattribute__(self, name: str) -> object:
        thing, use = object.__getattribute__(self, "_parts")
        if name == "__class__":
            return type(thing)
        if name in ("__array_struct__", "__array_interface__"):  # they would show its memory
            raise AttributeError(name)
        if inspect.isroutine(getattr(type(thing), name, None)):
            return functools.partial(_call_method, self, name)
        return use(lambda real: getattr(real, name), self)


def is_sealed(thing: object) -> bool:
    return type(thing) is Sealed


def unsealed(thing: Any) -> Any:
    return object.__getattribute__(thing, "_parts")[0] if type(thing) is Sealed else thing


def _call_method(sealed: Sealed, name: str, /, *args: object, **kwargs: object) -> object:
    def method(real: object, /, *args: object, **kwargs: object) -> object:
        if hasattr(real, name):
            return getattr(real, name)(*args, **kwargs)
        if generic := getattr(operator, name, None) or getattr(builtins, name.strip("_"), None):
            return generic(real, *args)  # Python falls back on another method, or raises
        raise TypeError(f"a {type(real).__name__} has no {name}")

    method.__name__ = method.__qualname__ = name
    return object.__getattribute__(sealed, "_parts")[1](method, sealed, *args, **kwargs)


for _name in _SPECIAL:
    setattr(Sealed, f"__{_name}__", functools.partialmethod(_call_method, f"__{_name}__"))
