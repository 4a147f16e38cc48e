"""Tells whether other threads or signal handlers could touch data while a graph runs."""

import contextlib
import itertools
import threading
import traceback
import weakref
from collections.abc import Iterable, Iterator

from pijit._support.locks import ForkSafeLock
from pijit._support.platforms import PLATFORM
from pijit._support.signals import has_handlers

_OWN_THREADS = ("pijit generate queue", "pijit run queue")

_claims: "weakref.WeakValueDictionary[int, threading.RLock]" = weakref.WeakValueDictionary()
_looking_up = ForkSafeLock()
PLATFORM.around_forks(after_in_child=_claims.clear)


def has_other_threads() -> bool:
    """Return whether any thread but this one may run the program's code."""
    own = threading.get_ident()
    for thread in threading.enumerate():
        is_known = thread.ident == own or thread.name in _OWN_THREADS
        if not (is_known or type(thread).__module__.startswith("tqdm.")):
            return True
    return False


def is_alone() -> bool:
    """Return whether the program has neither another thread nor a signal handler of its own."""
    return not (has_other_threads() or has_handlers())


def is_from_a_signal(error: BaseException) -> bool:
    """Return whether a signal handler raised `error`. A handler is passed its caller's frame."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in itertools.pairwise(frames):
        groups = (x if type(x) is tuple else (x,) for x in frame.f_locals.values())
        if any(each is interrupted for group in groups for each in group):
            return True
    return False


@contextlib.contextmanager
def claiming(owners: Iterable[object]) -> Iterator[None]:
    """Lock these objects for the block, after waiting for any thread that has locked one."""
    with _looking_up:
        locks = [_claims.setdefault(key, threading.RLock()) for key in sorted(map(id, owners))]
    with contextlib.ExitStack() as held:
        for lock in locks:
            held.enter_context(lock)
        yield
