"""Keeps what MPI collectives have received, so that code can run again without sending.

A graph is run again after a side exit, and in a backward pass. The other ranks know nothing of
that. So the second run is handed the first one's results, in order, and sends nothing until it has
used them up.
"""

import collections
import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class _State(threading.local):
    def __init__(self) -> None:
        self.due: collections.deque[object] = collections.deque()
        self.notes: list[object] | None = None
        self.count = 0


_state = _State()


def count() -> int:
    """Return how many collectives this thread has made or replayed."""
    return _state.count


def received(communicate: Callable[[], object]) -> object:
    """Return the next collective's result: a noted one if replaying, or else `communicate()`.

    Notes are copies, because a graph reuses the memory of its results.
    """
    result = copy.copy(_state.due.popleft()) if _state.due else communicate()
    _state.count += 1
    if _state.notes is not None:
        _state.notes.append(copy.copy(result))
    return result


@contextmanager
def noting() -> Iterator[list[object]]:
    """Collect in a list what the collectives in the `with` block receive, for `replaying`."""
    outer, notes = _state.notes, list[object]()
    _state.notes = notes
    try:
        yield notes
    finally:
        _state.notes = outer
    if outer is not None:
        outer += notes


@contextmanager
def replaying(notes: Sequence[object]) -> Iterator[None]:
    """Make the collectives in the `with` block return `notes` in order, instead of sending."""
    others = len(_state.due)
    _state.due.extendleft(reversed(notes))
    try:
        yield
    finally:
        while len(_state.due) > others:
            _state.due.popleft()
