"""Copies an ODE's right-hand side with the objects it refers to, safe from later assignments.

A loop often rebinds a variable that the right-hand side of an earlier solve closes over. The copy
is bounded, and shares whatever is large or belongs to a library, so its results must be checked.
"""

import sys
import types
from typing import Any

import numpy as np

from pijit._support.classes import ABSENT, attributes_of, class_attribute
from pijit._support.libraries import library_of
from pijit._support.nested import TREES

_MOST_THINGS, _MOST_DEPTH = 2000, 12
_MOST_PARTS, _MOST_ELEMENTS = 256, 4096  # of a container, and of an array


class Snapshot:
    def __init__(self) -> None:
        # By identity. Each original is kept, so that its identity is not reused.
        self._copies: dict[int, tuple[object, object]] = {}

    def copy(self, thing: object, depth: int = _MOST_DEPTH) -> Any:
        if id(thing) not in self._copies:
            if not depth or len(self._copies) > _MOST_THINGS:
                return thing
            self._copies[id(thing)] = thing, thing  # which is what a cycle gets
            self._copies[id(thing)] = thing, self._made(thing, depth - 1)
        return self._copies[id(thing)][1]

    def _made(self, thing: Any, depth: int) -> object:
        kind = type(thing)
        if kind is np.ndarray:
            return thing.copy("K") if thing.size <= _MOST_ELEMENTS else thing
        if kind is types.CellType:
            is_empty = thing == types.CellType()
            return thing if is_empty else types.CellType(self.copy(thing.cell_contents, depth))
        if kind is types.MethodType:
            return kind(self.copy(thing.__func__, depth), self.copy(thing.__self__, depth))
        if kind is types.FunctionType:
            return thing if library_of(thing.__code__.co_filename) else self._function(thing, depth)
        if issubclass(kind, list | tuple | dict) and len(thing) > _MOST_PARTS:
            return thing
        parts = attributes_of(thing) if _is_plain(kind) else TREES.parts(thing)
        if parts is None:
            return thing
        return TREES.built(kind, {key: self.copy(part, depth) for key, part in parts.items()})

    def _function(self, function: types.FunctionType, depth: int) -> types.FunctionType:
        code, names = function.__code__, dict(function.__globals__)
        names |= {name: self.copy(names[name], depth) for name in code.co_names if name in names}
        closure = tuple(self.copy(cell, depth) for cell in function.__closure__ or ())
        made = types.FunctionType(code, names, closure=closure)
        made.__defaults__ = self.copy(function.__defaults__, depth)
        made.__kwdefaults__ = self.copy(function.__kwdefaults__, depth)
        vars(made).update(vars(function))
        return made


def _is_plain(kind: Any) -> bool:
    """Return whether `kind` is a user's class whose instances are their attributes alone."""
    if kind.__new__ is not object.__new__ or class_attribute(kind, "__del__") is not ABSENT:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return library_of(file) is None if file else kind.__module__ == "__main__"
