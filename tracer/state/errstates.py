"""This follows `np.errstate` and `np.seterr` through a trace, without carrying them out.

What they set goes into the position of each node under them. NumPy's own settings change only once
the graph has ended, or has been left for CPython.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.float_modes import Modes
from pijit.ir.graph import Graph
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.values import Replay, Symbolic, Thing

PLAIN_MODES = ("ignore", "warn", "raise")  # the others run code, or print


@dataclass(eq=False)
class Errstate(Symbolic):
    """This stands for an `np.errstate`, which can be entered once."""

    modes: Modes
    home: Graph | None  # where it was made, until it is entered
    stands_for = np.errstate


@dataclass(eq=False)
class ErrstateExit(Symbolic):
    """This stands for the exit method of an `np.errstate`, which holds while it is on a stack."""

    modes: Modes


exit_of = functools.cache(ErrstateExit)  # so that each trace of a loop has the same one


class Errstates:
    def __init__(self, reader: Reader) -> None:
        self._guards = reader.guards
        self.are_used = self.are_set = False  # at all, and by `np.seterr`
        self._callers: dict[str, Thing] = {}
        self._settings: dict[str, Thing] = {}

    def settings(self) -> dict[str, Thing]:
        """Return the table that `np.seterr` assigns to, and guard what it starts from."""
        if not self._callers:
            self._callers.update({name: str(mode) for name, mode in np.geterr().items()})
            self._settings.update(self._callers)
            why = f"np.geterr() is {self._callers}"
            self._guards.require_answer(np.geterr, gives=np.geterr(), why=why)
        if any(mode not in PLAIN_MODES for mode in self._callers.values()):
            raise Unsupported("call-form", "floating-point errors are set to run code")
        self.are_used = True
        return self._settings

    def modes(self, stacks: Iterable[list[Thing]]) -> Modes:
        """Return what now takes the place of the caller's settings, given the frames' stacks."""
        found: dict[str, str] = {}
        for category, mode in self._settings.items():
            if not isinstance(mode, str):
                raise Unsupported("merge", "the data decide what np.seterr() has set")
            found |= {category: mode} if mode != self._callers[category] else {}
        for each in (each for stack in stacks for each in stack if isinstance(each, ErrstateExit)):
            found.update(each.modes)
        return tuple(sorted(found.items()))

    def waiting_calls(self) -> list[Replay]:
        """Return a function that carries out what `np.seterr` has set, if it has been called."""
        return [Replay(_setter, (), dict(self._settings))] if self.are_set else []


def _setter(**modes: Any) -> Callable[[], object]:
    return functools.partial(np.seterr, **modes)
