"""CPython may have to redo a call after its graph has printed or drawn random numbers.

Neither can be taken back. So the redo skips those prints, and is handed what was drawn.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import SideExit
from pijit.autograd import recorder
from pijit.tracer.models import polyfills_draws

_RESCALED = {"normal": ("loc", "scale"), "uniform": ("low", "high"), "exponential": ("scale",)}
_CHOICE = ("a", "size", "replace", "p")


class Redo:
    """This holds the prints and draws that a graph has made. It is true while any are left."""

    def __init__(self, follow: Callable[[Any], Any]) -> None:
        self._follow, self._shown = follow, 0
        self._draws: collections.deque[Any] = collections.deque()  # three entries for each

    def __bool__(self) -> bool:
        return bool(self._shown or self._draws)

    def begin(self, reason: SideExit) -> None:
        self._shown, self._draws = reason.shown, collections.deque(reason.draws)

    def stand_in(self, target: Any) -> Callable[..., Any] | None:
        """Return what to call in the target's place, if the graph has made that call."""
        if self._shown and recorder.shows(target):
            self._shown -= 1
            is_write = getattr(target, "__name__", None) == "write"
            return len if is_write else lambda *args, **kwargs: None
        if not self._draws:
            return None
        if target is np.random.seed and self._draws[0] is None:
            return lambda *args, **kwargs: self._next_result()
        is_due = self._draws[0] is not None and getattr(target, "__self__", None) is self._draws[0]
        return functools.partial(self._draw, target) if is_due else None

    def _next_result(self) -> Any:
        return [self._draws.popleft() for _ in range(3)][-1]

    def _draw(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Return for a generator's method the random numbers that the graph has already drawn."""
        if not self._draws:
            return method(*args, **kwargs)
        name, (generator, drawn, result) = method.__name__, (self._draws[n] for n in range(3))
        if name in _RESCALED and drawn != name:
            given = dict(zip(_RESCALED[name], args, strict=False)) | kwargs
            given["size"] = result.shape if isinstance(result, np.ndarray) else None
            return self._follow(getattr(polyfills_draws, name))(generator, **given)
        given = dict(zip(_CHOICE, args, strict=False)) | kwargs
        if name == "choice" and np.ndim(given["a"]):
            return self._follow(polyfills_draws.choice)(generator, **given)
        if name == "shuffle" or (name == "permutation" and np.ndim(args[0])):
            return self._follow(getattr(polyfills_draws, name))(generator, *args)
        if name == drawn:
            return self._next_result()
        self._draws.clear()  # rounding has sent the redo another way
        return method(*args, **kwargs)
