"""Errors call a differentiated function and its arguments by the names that the user gave them."""

import functools
import inspect
import re

from pijit._wrapper import parameters_of


def of_function(f: object) -> str:
    """Return a name such as `loss()`. In a trace it is not known, as CPython raises the error."""
    inner = inspect.unwrap(f) if callable(f) else None
    while isinstance(inner, functools.partial):
        inner = inspect.unwrap(inner.func)
    name = getattr(inner, "__name__", type(inner).__name__)
    return f"{name}()" if inner is not None and name != "<lambda>" else "the function"


def of_argument(f: object, path: str | None) -> str:
    """Turn a path into the positional arguments, such as `[1].w`, into `model.w`."""
    names = parameters_of(f) if callable(f) else []
    found = re.fullmatch(r"\[(\d+)\](.*)", path or "", re.DOTALL)
    is_named = found and int(found[1]) < len(names)
    return f"`{names[int(found[1])]}{found[2]}`" if found and is_named else f"`args{path}`"
