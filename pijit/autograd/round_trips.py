"""Raises where a value loses its gradient by leaving and coming back, as in `float(str(x))`.

It may leave as text, through a file or by way of another process. Leaving is allowed, as logs and
checkpoints need that. The floats that come back are marked: they can be used freely, but a gradient
that flows into one raises an error.
"""

import functools
import io
import logging
import os
import re
import sys
import time
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pijit._support.classes import attributes_of
from pijit._support.contents import contents, holds_floats
from pijit._support.nested import TREES
from pijit._support.trees import leaves, map_leaves
from pijit.autograd import openings, printed
from pijit.autograd.aliases import Arguments, Function, Keywords
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.nodes import Slot
from pijit.autograd.outlets import allows, contents_of, files_in, path_of
from pijit.autograd.refusals import refusal
from pijit.autograd.seals import Sealed, is_sealed, unsealed
from pijit.autograd.shadows import ACTIVE, LIVE, Recording, lift
from pijit.autograd.storage import Boxed, data_of
from pijit.ops.numpy.registry import name_of

# The packages whose calls talk to other processes, and the functions of `os` that do.
_CHANNELS = {
    *("subprocess", "multiprocessing", "_multiprocessing", "joblib", "distributed", "socket"),
    *("_socket", "ssl", "_ssl", "http", "urllib", "urllib3", "requests", "httpx", "xmlrpc"),
    *("sqlite3", "_sqlite3", "zmq"),
}
_LOCAL = re.compile("Thread|dummy|Lock|urllib.parse")  # the parts of those that send no data
_OS = {"os", "posix", "nt"}
_OS_CHANNELS = re.compile("system|popen|spawn|putenv|read|write|fork")
_ABOUT_FILES = {*_OS, "shutil", "time", "pathlib", "genericpath", "posixpath", "ntpath"}
_STRUCTURAL = {"builtins", "collections", "_collections", "_operator", "itertools", "functools"}
_CONVERT = {"float", "complex", "fromhex", "cast", "next"}  # these do make numbers
_FILLERS = {"readinto", "readinto1", "recv_into", "recv_bytes_into", "readv", "read_direct"}
_EXPOSING = {"__array__", "__float__", "__complex__", "__reduce_ex__"}  # compiled code calls these
_PLAIN = (str, bytes, int, float, np.ndarray, np.generic, Boxed, os.PathLike, io.IOBase, type(None))


def have_begun() -> bool:
    """Return whether a value with a gradient has been made into text, or has left the call."""
    active = ACTIVE.get()
    return active is not None and active.departed is not None


def may_begin(target: Any) -> bool:
    """Return whether `target` is `open` or a file's method, which could write a Tensor out."""
    is_compiled = type(target) is types.BuiltinFunctionType
    return target is open or (is_compiled and issubclass(type(target.__self__), io.IOBase))


def may_name_files(args: Arguments, kwargs: Keywords) -> bool:
    return any(issubclass(type(x), str | os.PathLike) for x in (*args, *kwargs.values()))


def note_written(
    target: object, args: Arguments, values: Iterable[object], files: Iterable[object]
) -> None:
    """Note that a call of `target` has written Tensors to these files, or to another process."""
    for recording in printed.note_leaving(values):
        recording.outlets.add(files)
        recording.outlets.may_have_spread |= Call(target, args).is_channel


class Call:
    """A `Call` guesses from a callable's name and module if it uses files or other processes."""

    def __init__(self, target: Any, args: Arguments = ()) -> None:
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
        self.only_passes_on = self.package in _STRUCTURAL and self.name not in _CONVERT
        self.is_about_files = self.package in _ABOUT_FILES and not self.is_channel


def watched(function: Function, target: Function, /, *args: object, **kwargs: object) -> object:
    """Call `function`, pijit's version of `target`, and mark floats that it may have read back."""
    active = ACTIVE.get()  # None if the call was handed to another thread
    if active is None or _handles_other_text(active, target, (*args, *kwargs.values())):
        return function(*args, **kwargs)
    call, outlets, departed = Call(target, args), active.outlets, active.departed
    given = [call.receiver, *leaves((args, kwargs))]
    if is_unsealed := any(map(is_sealed, given)) and not (call.only_passes_on or target is print):
        function, (args, kwargs) = target, _unsealed_arguments(target, args, kwargs)
    parsed = [x for x in given if active.numerals.are_in(x)] if departed is not None else []
    is_prompt = target is input or any(map(_is_standard_input, given))
    is_asked = is_prompt or (call.is_channel and (bool(parsed) or outlets.have_any()))
    is_asked &= departed is not None
    is_read = is_asked or is_unsealed or any(id(x) in active.handles for x in given)
    is_read = is_read or any(map(outlets.covers, _read_by(call, given)))
    outlets.may_have_spread |= is_asked
    outlets.has_waited |= target is time.sleep and departed is not None
    with openings.noting() as opened:
        result = function(*args, **kwargs)
    if target is open and allows(result, "writable") and (path := path_of(result.name)):
        outlets.own.add(path)  # the audit hook may not be there yet
    sources = [path for path in opened.to_read if outlets.covers(path)]
    for path in sources:
        active.numerals.add_answer(contents_of(path))
    is_read |= bool(sources)
    if parsed or is_read or active.departed is not departed:
        outlets.add([*opened.to_write, *_written_by(call, target, given, kwargs)])
    if is_read:
        _note_answer(active, call, result, given)
        if (sources or is_unsealed) and not issubclass(type(call.receiver), _PLAIN):
            active.handles[id(call.receiver)] = call.receiver  # the object may keep what it read
    elif parsed:
        _note_rewritten(active, result)
    if is_read and call.name in _FILLERS and holds_floats(args):
        raise refusal(_problem(target))
    if is_unsealed and _may_have_filled(given, result):
        raise refusal(_problem(target))
    is_drained = target is dict and any(id(x) in active.handles for x in args)
    is_harmless = call.is_about_files or (call.only_passes_on and not is_drained)
    if is_harmless or not (parsed or is_read):
        return result
    return _marked(active, result, target, is_read or bytes in map(type, parsed), is_unsealed)


def _handles_other_text(active: Recording, target: object, args: Arguments) -> bool:
    """Return whether a call only splits or parses text in which no Tensor's value appears."""
    if type(target) is types.BuiltinFunctionType and type(target.__self__) is str:
        args = (target.__self__, *args)
    elif target is not float and target is not int:
        return False
    return all(type(x) is int or (type(x) is str and not active.numerals.are_in(x)) for x in args)


def _unsealed_arguments(target: object, *arguments: object) -> Any:
    """Return a call's arguments with the real objects in place of proxies and Tensors."""
    if any(type(x) in (types.FunctionType, types.MethodType) for x in leaves(arguments)):
        raise refusal(_problem(target))  # a callback would get unmarked floats
    printed.note_leaving(leaves(arguments := map_leaves(lift, arguments)))
    return map_leaves(lambda x: data_of(unsealed(x)), arguments)


def _may_have_filled(given: list[object], result: object) -> bool:
    """Return whether a call such as `np.copyto(b, a)` seems to have written into an argument."""
    targets = [data_of(x) for x in given if not is_sealed(x) and hasattr(type(x), "__setitem__")]
    if result is None:  # as from `b.update(a)` or `np.copyto(b, a)`
        return holds_floats([x for x in targets if any(x is data_of(y) for y in given[:2])])
    arrays, results = (
        [x for x in xs if type(x) is np.ndarray] for xs in (targets, contents(result))
    )
    return any(np.may_share_memory(x, y) for x in arrays for y in results)


def _use_sealed(
    active: Recording, function: Function, /, *args: object, **kwargs: object
) -> object:
    if id(active) not in LIVE:  # the proxy has outlived its call
        args, kwargs = map_leaves(unsealed, (args, kwargs))
    elif ACTIVE.get() is not active or function.__name__ in _EXPOSING:
        raise refusal(_problem(type(unsealed(args[0]))), getattr(active.departed, "_slot", None))
    return watched(function, function, *args, **kwargs)


def _is_standard_input(thing: object) -> bool:
    return thing is not None and (thing is sys.stdin or thing is getattr(sys.stdin, "buffer", None))


def _read_by(call: Call, given: list[object]) -> list[object]:
    """Return the arguments through which a call may read a file without opening it."""
    if call.only_passes_on or call.is_about_files or call.package in ("io", "_io"):
        return [x for x in given if issubclass(type(x), io.IOBase)]
    return given


def _written_by(call: Call, target: object, given: list[object], kwargs: Keywords) -> list[object]:
    if target is print:
        return [kwargs.get("file") or sys.stdout]
    return [] if call.only_passes_on else [x for x in given if not path_of(x)]


def _note_rewritten(active: Recording, result: object) -> None:
    """Remember text that a call such as `rstrip` or `zlib.compress` made from a Tensor's text."""
    if type(result) in (str, bytes) and not active.numerals.are_in(result):
        active.numerals.add_answer(result)


def _note_answer(
    active: Recording, call: Call, result: object, given: Iterable[object] = ()
) -> None:
    """Remember the text that a call has read, and the objects from which more may be read."""
    for leaf in (*leaves(result), *(x for x in given if type(x) is bytearray)):
        active.numerals.add_answer(leaf)
        if not (call.only_passes_on or call.is_about_files or issubclass(type(leaf), _PLAIN)):
            active.handles[id(leaf)] = leaf
            for part in attributes_of(leaf).values():  # such as the output of `subprocess.run`
                active.numerals.add_answer(part)


def _marked(
    active: Recording,
    result: object,
    target: object,
    may_be_objects: bool,
    is_from_sealed: bool = False,
) -> object:
    """Return a result that was read back, with its floats made to raise if a gradient arrives."""
    name, departed, problem = f"{name_of(target)}()", active.departed, _problem(target)

    def has_floats(leaf: object) -> bool:
        if issubclass(type(leaf), np.lib.npyio.NpzFile | Sealed):
            return not is_sealed(leaf)
        is_data = any(hasattr(type(leaf), x) for x in ("__float__", "__complex__", "__array__"))
        is_data |= type(leaf) is memoryview
        if is_from_sealed and not is_data:  # an iterator, say, may hide what it holds
            return not issubclass(type(leaf), (*_PLAIN, type, np.dtype, types.NotImplementedType))
        return (is_data or (may_be_objects and not _is_service(leaf))) and holds_floats(leaf)

    def mark(leaf: object) -> object:
        data = data_of(leaf)
        is_number = type(data) in (float, complex) or issubclass(type(data), np.inexact)
        is_array = type(data) is np.ndarray and type(data.base) is not np.memmap
        if not (is_number or (is_array and data.dtype.kind in "fc")):
            active.has_items = True
            return Sealed(leaf, functools.partial(_use_sealed, active))
        assert departed is not None
        node = dead_end(name, problem, [departed, leaf])
        tensor = departed._of(data if is_number else data.copy(), Slot(node))
        if is_number and data is leaf:
            tensor._is_stand_in = active.has_items = True
        return tensor

    return TREES.outline(result).mapped(has_floats, mark)


def _problem(target: object) -> str:
    return (
        f"no gradient can be followed through the text or bytes that {name_of(target)}() "
        "reads, which may come from a value that has one; pass the number itself, or "
        "write out pijit.stop_gradient of it"
    )


def _is_service(thing: object) -> bool:
    """Return whether `thing` is a process, a connection or a file, whose floats are not data."""
    package = type(thing).__module__.partition(".")[0]
    return package in _CHANNELS or package == "concurrent" or bool(files_in(thing))


def iterated(thing: Any) -> object:
    """Wrap a file or a pool's results for a `for` loop, so floats read back refuse gradients."""
    active = ACTIVE.get()
    if active is None or active.departed is None:
        return thing
    is_read = issubclass(type(thing), io.IOBase) and active.outlets.covers(thing)
    is_read |= _is_standard_input(thing)
    return _checked(active, thing) if is_read or id(thing) in active.handles else thing


def _checked(active: Recording, items: Iterable[object]) -> Iterator[object]:
    for item in items:
        _note_answer(active, Call(next), item)
        yield _marked(active, item, next, may_be_objects=True)
