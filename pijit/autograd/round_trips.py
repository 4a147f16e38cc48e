"""A number that leaves a recorded call with a gradient must not return to it as a constant.

It may go as text, through a file or by way of another process. Leaving is allowed, as logs and
checkpoints need that. The call that would make floats of what comes back is refused.
"""

import decimal
import fractions
import functools
import io
import logging
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pijit._contents import holds_floats
from pijit._trees import leaves
from pijit.autograd import texts
from pijit.autograd.outlets import files_in
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE, Recording
from pijit.autograd.storage import Boxed
from pijit.ops.functions import name_of

# The packages whose calls talk to other processes, and the functions of `os` that do.
_CHANNELS = {
    *("subprocess", "multiprocessing", "_multiprocessing", "joblib", "distributed", "socket"),
    *("_socket", "ssl", "_ssl", "http", "urllib", "urllib3", "requests", "httpx", "xmlrpc"),
    *("sqlite3", "_sqlite3", "zmq"),
}
_LOCAL = re.compile("Thread|dummy|Lock|urllib.parse")  # their parts that send no data
_OS = {"os", "posix", "nt"}
_OS_CHANNELS = re.compile("system|popen|spawn|putenv|read|write|fork")
_ABOUT_FILES = {*_OS, "shutil", "time", "pathlib", "genericpath", "posixpath", "ntpath"}
_STRUCTURAL = {"builtins", "collections", "_collections", "_operator", "itertools", "functools"}
_CONVERT = {"float", "complex", "fromhex", "cast"}  # those of theirs that make numbers
# These tell what a call does by its name, as the library may be any.
_SPREADS = re.compile("copy|move|rename|replace|link|sleep")
_WRITES = re.compile("write|dump|save|send|print|_into|^to_?[a-z]+$")
_LOGS = re.compile("debug|info|warning|error|critical|exception|log")
_READS = re.compile("read|recv|load|line|get(?!attr)|result|map|apply")
_TIDIES = re.compile("flush|close|sync|fileno|tell|__enter__|__exit__")
_PARSED = (np.lib.npyio.NpzFile, decimal.Decimal, fractions.Fraction)
_PLAIN = (str, bytes, int, float, np.ndarray, np.generic, Boxed, os.PathLike, io.IOBase, type(None))


def have_begun() -> bool:
    """Whether a value with a gradient has been made into text, or has left the call."""
    active = ACTIVE.get()
    return bool(active and (active.texts or active.outlets.since))


def note_opaque_call(target: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """It took a value with a gradient and gave back nothing but a count, as those that write do."""
    if active := ACTIVE.get():
        active.outlets.add([*args[:2], kwargs.get("file"), kwargs.get("fname")])
        if Call(target, args).is_channel:
            active.outlets.open()


class Call:
    """What the name and the home of a callable say about a call of it."""

    def __init__(self, target: Any, args: tuple[Any, ...] = ()) -> None:
        while type(target) is functools.partial:
            target, args = target.func, (*target.args, *args)
        self.name = str(getattr(target, "__name__", ""))
        receiver = getattr(target, "__self__", None)
        if receiver is None and args and "." in getattr(target, "__qualname__", ""):
            receiver = args[0]
        self.receiver = None if issubclass(type(receiver), types.ModuleType | type) else receiver
        home = receiver if isinstance(receiver, type) else type(receiver)
        module = getattr(target, "__module__", None) or home.__module__
        self.package = module.partition(".")[0]
        names = (base.__name__ for base in type(self.receiver).__mro__)
        is_local = any(map(_LOCAL.search, (self.name, module, *names)))
        self.is_channel = (
            (self.package in _CHANNELS and not is_local)
            or module == "concurrent.futures.process"
            or (self.package in _OS and bool(_OS_CHANNELS.search(self.name)))
        )
        if self.package == "logging" and self.receiver is None:
            self.receiver = logging.root
        is_logged = issubclass(type(self.receiver), logging.Logger) and _LOGS.fullmatch(self.name)
        self.only_passes_on = self.package in _STRUCTURAL and self.name not in _CONVERT
        is_opening = self.is_channel or self.name.startswith(("read", "open", "fdopen"))
        self.is_about_files = self.package in _ABOUT_FILES and not is_opening
        self.writes = bool(is_logged or _WRITES.search(self.name))


def watched(function: Callable[..., Any], target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, which stands in for `target`."""
    if (active := ACTIVE.get()) is None:  # it was handed to another thread
        return function(*args, **kwargs)
    call, outlets = Call(target, args), active.outlets
    given = [call.receiver, *leaves((args, kwargs))]
    parsed = [x for x in given if _may_stem_from_gradients(active, x)]
    if parsed and call.is_channel:
        outlets.open()
    is_asked = call.is_channel and outlets.since is not None
    is_asked |= any(id(x) in active.handles for x in given)
    is_read = any(map(outlets.covers, _read_by(call, given)))
    is_read |= any(type(x) in (io.BytesIO, io.StringIO) for x in _read_by(call, parsed))
    result = function(*args, **kwargs)
    if call.writes and active.texts:
        outlets.add(given if call.package != "builtins" else [kwargs.get("file")])
    if call.is_about_files:
        outlets.may_have_spread |= bool(outlets.since and _SPREADS.search(call.name))
    elif parsed or is_asked or is_read:
        if not call.only_passes_on:
            _require_no_floats(result, call, target)
        if parsed and type(result) is bytes:
            active.texts.append(result)
        if is_asked or is_read:
            _note_answer(active, call, given, result, is_asked)
    if target is input or any(x is sys.stdin for x in given):
        active.has_answers = True
    return result


def _may_stem_from_gradients(active: Recording, thing: Any) -> bool:
    if active.has_answers:
        return texts.may_hold_numbers(thing)
    return texts.has_noted_numbers(active, thing)


def _read_by(call: Call, given: list[Any]) -> list[Any]:
    """A progress bar wraps a file too, but none of its methods reads from that."""
    if call.writes or _TIDIES.search(call.name):
        return []
    given = [x for x in given if _is_readable(x)]
    if call.only_passes_on:
        return [x for x in given if issubclass(type(x), io.IOBase)]
    is_reading = _READS.search(call.name) or issubclass(
        type(call.receiver), io.IOBase | os.PathLike
    )
    return [x for x in given if is_reading or x is not call.receiver]


def _note_answer(active: Recording, call: Call, given: Any, result: Any, is_asked: bool) -> None:
    """From now on, any text may have come from the values that left."""
    active.outlets.may_have_spread |= is_asked
    files = (file for thing in (*given, result) for file in files_in(thing))
    is_open = any(_is_readable(file) and active.outlets.covers(file) for file in files)
    is_reply = is_asked and not issubclass(type(result), int | types.NoneType)  # a mere status
    active.has_answers |= is_reply or is_open or bool(_READS.search(call.name))
    if not call.only_passes_on:
        active.handles |= {id(x): x for x in leaves(result) if not issubclass(type(x), _PLAIN)}


def _is_readable(file: Any) -> bool:
    """Anything but a file may be."""
    try:
        return not issubclass(type(file), io.IOBase) or bool(file.readable())
    except (ValueError, AttributeError):  # it is closed, or is still being made
        return False


def _require_no_floats(result: Any, call: Call, target: Any) -> None:
    """The floats in an object count only if it was read, as those in a `Popen` are its own."""
    for leaf in leaves(result):
        is_data = issubclass(type(leaf), float | complex | memoryview) or hasattr(
            type(leaf), "__array__"
        )
        if issubclass(type(leaf), _PARSED) or (
            (is_data or (_READS.search(call.name) and call.name.islower())) and holds_floats(leaf)
        ):
            raise refusal(
                f"no gradient can be followed through the text or bytes that {name_of(target)}() "
                "reads, which may come from a value that has one; pass the number itself, or "
                "write out pijit.stop_gradient of it"
            )


def iterated(thing: Any) -> Any:
    """What to iterate over in its place. A loop over a file or a pool's results makes no call."""
    active = ACTIVE.get()
    if active is None or active.outlets.since is None:
        return thing
    if issubclass(type(thing), io.IOBase):
        active.has_answers |= active.outlets.covers(thing) or thing is sys.stdin
    return _checked(thing) if id(thing) in active.handles else thing


def _checked(items: Any) -> Iterator[Any]:
    for item in items:
        _require_no_floats(item, Call(map), next)
        yield item
