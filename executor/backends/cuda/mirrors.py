"""Keeps a copy that a graph writes to in place of the caller's array."""

from collections.abc import Callable

import numpy as np

from pijit._support.devices import copy_beside, module_of


class Mirror:
    """A mirror is a copy of the caller's array that a graph writes to instead."""

    def __init__(self, target: np.ndarray, copy: Callable[[object], object]) -> None:
        """Make `values`, the array that the graph writes to, as `copy(target)`."""
        self._target, self._passed_on = target, copy_beside(target, target)
        self.values = copy(self._passed_on)

    def pass_on(self) -> None:
        """Copy back only the elements that have changed, as other threads may own the rest."""
        latest = copy_beside(self._target, self.values)
        arrays = self._target, latest, self._passed_on
        for target, new, old in zip(*map(_real_parts, arrays), strict=True):
            bits = f"u{new.itemsize}"  # which tell NaNs and zeros apart too
            changed = new.view(bits) != old.view(bits)
            module_of(target).copyto(target.view(bits), new.view(bits), where=changed)
        self._passed_on = latest


def _real_parts(array: np.ndarray) -> tuple[np.ndarray, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)
