"""CPython may have to redo a call after its graph has printed or drawn random numbers.

Neither can be taken back. So the redo skips those prints, and makes those draws again from a copy
of each generator as it was. The generators themselves only ever move forward.
"""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit._support import generators
from pijit._support.errors import SideExit
from pijit.autograd import stand_ins


@dataclass
class _Stretch:
    """A stretch is some draws from one generator, among which nobody else drew."""

    start: generators.State
    left: int
    twin: Any = None  # it makes them again


class Redo:
    """This holds the prints and draws that a graph has made. It is true while any are left."""

    def __init__(self, follow: Callable[[Any], Any]) -> None:
        self._follow, self._shown = follow, 0
        self._due: dict[int, collections.deque[_Stretch]] = {}  # by the generator's id

    def __bool__(self) -> bool:
        return bool(self._shown or self._due)

    def begin(self, reason: SideExit) -> None:
        self._shown, self._due = reason.shown, {}
        for (generator, _), (start, count) in reason.draws.items():
            self._due.setdefault(id(generator), collections.deque()).append(_Stretch(start, count))

    def stand_in(self, target: Any) -> Callable[..., Any] | None:
        """Return what to call in the target's place, if the graph has made that call."""
        if self._shown and stand_ins.shows(target):
            self._shown -= 1
            is_write = getattr(target, "__name__", None) == "write"
            return len if is_write else lambda *args, **kwargs: None
        if not self._due:
            return None
        is_global = target is np.random.seed
        generator = np.random.mtrand._rand if is_global else getattr(target, "__self__", None)
        is_due = id(generator) in self._due
        return functools.partial(self._draw, generator, target) if is_due else None

    def _draw(self, generator: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if stretches := self._due.get(id(generator)):
            stretch = stretches[0]
            stretch.twin = stretch.twin or generators.copy_at(generator, stretch.start)
            method, stretch.left = getattr(stretch.twin, method.__name__), stretch.left - 1
            if not stretch.left:
                stretches.popleft()
            if not stretches:
                del self._due[id(generator)]
        return self._follow(method)(*args, **kwargs)
