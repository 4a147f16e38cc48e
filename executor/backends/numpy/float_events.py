"""Issues the floating-point warnings that were noted during a run, at the user's line."""

import collections
import contextvars
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pijit._support.errors import SideExit
from pijit._support.float_modes import CATEGORIES, Modes, mode_of, raising_under
from pijit.executor.observing import callers_position
from pijit.ir.graph import Position
from pijit.ir.types import Array

UNDERFLOW, _INVALID = (1 << CATEGORIES.index(name) for name in ("under", "invalid"))

_Registry = dict[str | tuple[str, type[Warning], int], int]  # what `warnings` has shown of a file
_registries: dict[str, _Registry] = collections.defaultdict(dict)


class Event(NamedTuple):
    message: str  # NumPy's own, which starts with the category
    position: Position | None
    modes: Modes


def unlogged(function: Callable[..., object], modes: Modes) -> Callable[..., object]:
    """Return a function that runs under the user's `np.errstate`, and not that of a graph's run.

    A node with callbacks needs this, as their programs issue their own events.
    """
    own: Any = dict(modes)
    function = np.errstate(**own)(function)

    def call(*args: object, **kwargs: object) -> object:
        context = getattr(np.geterrcall(), "callers_context", None) or contextvars.copy_context()
        return context.run(function, *args, **kwargs)

    return call


def _flags(categories: Iterable[str]) -> int:
    return sum(1 << CATEGORIES.index(category) for category in set(categories))


class Listeners(NamedTuple):
    """These are the modes of a graph's nodes that may warn, and of all that may set a flag."""

    warning: set[Modes]
    flagging: set[Modes]

    def raising(self) -> int:
        return _flags(name for modes in self.warning for name in raising_under(modes))

    def heard(self) -> int:
        """Return the floating-point status flags that some node does not ignore."""
        return _flags(c for modes in self.warning for c in _not_ignored(modes))

    def muted(self) -> int:
        """Return the flags that a node may have set which ignores them."""
        everything = set(CATEGORIES)
        return _flags(c for modes in self.flagging for c in everything - _not_ignored(modes))

    def loudest(self) -> Modes:
        """Return the strictest mode that any node has for each category."""
        found = ({mode_of(name, modes) for modes in self.warning} for name in CATEGORIES)
        strictest = (
            max(each, key=lambda mode: (mode != "ignore", mode != "warn")) for each in found
        )
        return tuple(zip(CATEGORIES, strictest, strict=True))


def _not_ignored(modes: Modes) -> set[str]:
    return {name for name, mode in (dict(np.geterr()) | dict(modes)).items() if mode != "ignore"}


def _has_nan(values: list[Array]) -> bool:
    return any(np.isnan(value).any() for value in values)


def unplaced(
    flags: int, name: str, given: list[Array], made: list[Array], modes: Modes
) -> list[Event]:
    """Return a warning event, with no source line, for each floating-point flag of a native run.

    Comparing a NaN sets "invalid" too, so that flag counts only if the run has made a new NaN.
    """
    if flags & _INVALID and (_has_nan(given) or not _has_nan(made)):
        flags -= _INVALID
    texts = ("divide by zero", "overflow", "underflow", "invalid value")
    return [
        Event(f"{text} encountered in {name}", None, modes)
        for bit, text in enumerate(texts)
        if flags >> bit & 1
    ]


def issue(events: Iterable[Event], can_rerun: bool) -> None:
    """Warn of floating-point events, or raise if they are errors: `SideExit` if `can_rerun`."""
    wanted = []
    for event in events:
        mode = next(
            mode_of(name, event.modes) for name in CATEGORIES if event.message.startswith(name)
        )
        if mode not in ("ignore", "warn"):
            raise (SideExit if can_rerun else FloatingPointError)(event.message)
        wanted += [event] * (mode == "warn")
    for message, position, _ in wanted:
        file, line = (position or callers_position())[:2]
        try:
            warnings.warn_explicit(message, RuntimeWarning, file, line, registry=_registries[file])
        except RuntimeWarning as error:
            if not can_rerun:
                raise
            raise SideExit(message) from error
