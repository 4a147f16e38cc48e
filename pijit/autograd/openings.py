"""Finds the files that a call opens, through Python's audit hook, whatever library it uses."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from pijit.autograd.modes import setting
from pijit.autograd.outlets import path_of
from pijit.autograd.shadows import ACTIVE, LIVE


class Opened(NamedTuple):
    to_read: list[str]
    to_write: list[str]


_OPENED: ContextVar[Opened | None] = ContextVar("pijit opened", default=None)


@functools.cache
def listen() -> None:
    """Install the audit hook. It cannot be removed, so call this only once it is needed."""
    sys.addaudithook(_hear)


@contextlib.contextmanager
def noting() -> Iterator[Opened]:
    """Collect the paths that this thread opens within the block."""
    with setting(_OPENED, opened := Opened([], [])):
        yield opened


def _hear(event: str, args: tuple[Any, ...]) -> None:
    if not LIVE or event not in ("open", "os.rename") or not (path := path_of(args[0])):
        return
    everyone = [each.outlets for each in LIVE.copy().values()]
    if event == "os.rename":
        for outlets in everyone:
            outlets.note_renamed(path, path_of(args[1]))
        return
    opened = _OPENED.get() or Opened([], [])
    if args[2] & (os.O_WRONLY | os.O_RDWR):
        opened.to_write.append(path)
        for outlets in everyone:
            outlets.own.add(path)
    if not args[2] & os.O_WRONLY:
        opened.to_read.append(path)
        for outlets in everyone if ACTIVE.get() is None else ():  # no call is watched there
            outlets.may_have_spread |= outlets.was_written(path)
