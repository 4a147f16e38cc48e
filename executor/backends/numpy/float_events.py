"""Issues the floating-point warnings that were noted during a run, at the user's line."""

import collections
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pijit._support.errors import SideExit
from pijit._support.float_modes import CATEGORIES, raising
from pijit.executor.observing import callers_position
from pijit.ir.graph import Position
from pijit.ir.types import Array

_INVALID = 1 << CATEGORIES.index("invalid")

_Registry = dict[str | tuple[str, type[Warning], int], int]  # what `warnings` has shown of a file
_registries: dict[str, _Registry] = collections.defaultdict(dict)


class Event(NamedTuple):
    message: str  # NumPy's own, which starts with the category
    position: Position | None


def modes_of(flags: int) -> set[str]:
    """Return what the caller's `np.errstate` does about these status flags."""
    modes: Mapping[str, object] = np.geterr()
    return {str(modes[category]) for bit, category in enumerate(CATEGORIES) if flags >> bit & 1}


def flags_that_raise() -> int:
    return sum(1 << CATEGORIES.index(category) for category in raising())


def _has_nan(values: list[Array]) -> bool:
    return any(np.isnan(value).any() for value in values)


def unplaced(flags: int, name: str, given: list[Array], made: list[Array]) -> list[Event]:
    """Return a warning event, with no source line, for each floating-point flag of a native run.

    Comparing a NaN sets "invalid" too, so that flag counts only if the run has made a new NaN.
    """
    if flags & _INVALID and (_has_nan(given) or not _has_nan(made)):
        flags -= _INVALID
    texts = ("divide by zero", "overflow", "underflow", "invalid value")
    return [
        Event(f"{text} encountered in {name}", None)
        for bit, text in enumerate(texts)
        if flags >> bit & 1
    ]


def issue(events: Iterable[Event], can_rerun: bool) -> None:
    """Warn of floating-point events, or raise if they are errors: `SideExit` if `can_rerun`."""
    modes: Mapping[str, object] = np.geterr()
    wanted = []
    for event in events:
        mode = next(modes[name] for name in CATEGORIES if event.message.startswith(name))
        if mode not in ("ignore", "warn"):
            raise (SideExit if can_rerun else FloatingPointError)(event.message)
        wanted += [event] * (mode == "warn")
    for message, position in wanted:
        file, line = (position or callers_position())[:2]
        try:
            warnings.warn_explicit(message, RuntimeWarning, file, line, registry=_registries[file])
        except RuntimeWarning as error:
            if not can_rerun:
                raise
            raise SideExit(message) from error
