"""Implements `prefetch()`, which runs a source of batches ahead in a thread of its own."""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import functools
import operator
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

import numpy as np

from pijit._support import timeline
from pijit._support.platforms import PLATFORM
from pijit._support.trees import leaves, map_leaves
from pijit.executor.backends.c import loader
from pijit.executor.backends.cuda.batches import DeviceQueue, Placer

T = TypeVar("T")
CLOSING_PATIENCE = 2.0  # seconds, for a source that is in the middle of a batch


def _own_copy(batch: T, place: Placer = lambda array: None) -> T:
    """Copy a batch, whose buffers the source may fill again. `place` may copy its arrays."""
    twin: T = map_leaves(functools.partial(_leaf_copy, place), batch)
    return twin


def _leaf_copy(place: Placer, leaf: Any) -> object:
    if isinstance(leaf, np.ndarray):
        return _array_copy(place, leaf)
    if isinstance(leaf, dict | list | collections.deque):
        twin: Any = copy.copy(leaf)
        for key in leaf.keys() if isinstance(leaf, dict) else range(len(leaf)):
            twin[key] = _own_copy(leaf[key], place)
        return twin
    if isinstance(leaf, types.MappingProxyType):
        return types.MappingProxyType(_own_copy(dict(leaf), place))
    if isinstance(leaf, type | types.ModuleType):
        return leaf
    deep, shallow = (functools.partial(each, place) for each in (_leaf_copy, _array_copy))
    if dataclasses.is_dataclass(leaf):
        return _with_copies(leaf, [field.name for field in dataclasses.fields(leaf)], deep)
    if isinstance(leaf, types.SimpleNamespace):
        return _with_copies(leaf, vars(leaf), deep)
    is_array_like = hasattr(leaf, "shape") and callable(getattr(leaf, "copy", None))
    if is_array_like or isinstance(leaf, bytearray):
        return leaf.copy()
    # The other objects that it refers to are not followed: one may be the whole data set.
    names = [
        name
        for name, value in _attributes(leaf).items()
        if any(isinstance(each, np.ndarray) for each in leaves(value))
    ]
    return _with_copies(leaf, names, shallow) if names else leaf


def _attributes(holder: object) -> dict[str, object]:
    slots = [
        name
        for base in type(holder).__mro__
        for name, member in (vars(base).items() if "__slots__" in vars(base) else ())
        if isinstance(member, types.MemberDescriptorType)
    ]
    return {**getattr(holder, "__dict__", {}), **{n: getattr(holder, n, None) for n in slots}}


def _array_copy(place: Placer, leaf: object) -> object:
    if isinstance(leaf, np.ndarray) and (placed := place(leaf)) is not None:
        return placed
    if isinstance(leaf, np.memmap):
        return np.array(leaf)  # which does the reading
    if isinstance(leaf, np.ndarray):
        return copy.deepcopy(leaf) if leaf.dtype.hasobject else leaf.copy(order="K")
    return leaf


def _with_copies(holder: T, names: Iterable[str], copied: Callable[[object], object]) -> T:
    twin = copy.copy(holder)
    for name in names:
        if hasattr(holder, name):
            object.__setattr__(twin, name, map_leaves(copied, getattr(holder, name)))
    return twin


def _send_on_the_host(batch: T) -> Callable[[], T]:
    """Copy a batch into pijit's memory pool, and return a function that gives the copy."""
    runtime = loader.runtime()
    with runtime.pooling() if runtime else contextlib.nullcontext():
        twin = _own_copy(batch)
    return lambda: twin


class _Actor(Generic[T]):
    """This thread loads batches, and fills a bounded mailbox with functions that each give one.

    It holds no reference to the consumer, so dropping the consumer can close it.
    """

    def __init__(
        self, source: Iterator[T], send: Callable[[T], Callable[[], T]], depth: int
    ) -> None:
        self._source, self._send, self._depth = source, send, depth
        self._mailbox: collections.deque[Callable[[], T]] = collections.deque()
        self._changed = threading.Condition()
        self._is_closed = self._has_ended = False
        self._error: BaseException | None = None
        self._process = os.getpid()
        # The source sees the `np.errstate` and the like under which it was handed over.
        act = functools.partial(contextvars.copy_context().run, self._act)
        self._thread = threading.Thread(target=act, name="pijit prefetch", daemon=True)
        self._thread.start()

    def _act(self) -> None:
        try:
            while self._await_room() and self._load():
                pass
            if self._is_closed and hasattr(self._source, "close"):
                self._source.close()
        except BaseException as error:  # noqa: BLE001 - raised in the consumer
            self._error = error
        with self._changed:
            self._source, self._has_ended = iter(()), True
            self._changed.notify_all()

    def _await_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or len(self._mailbox) < self._depth)
            return not self._is_closed

    def _load(self) -> bool:
        with timeline.span("data load", "prefetch"):
            try:
                batch = next(self._source)
            except StopIteration:
                return False
            take = self._send(batch)
        with self._changed:
            self._mailbox.extend([] if self._is_closed else [take])
            self._changed.notify_all()
        return True

    def receive(self) -> Callable[[], T]:
        if os.getpid() != self._process:
            raise RuntimeError("prefetch() was called before a fork; call it in this process")
        with self._changed:
            if not self._has_news():
                with timeline.span("data wait", "prefetch"):
                    PLATFORM.wait_for(self._changed, self._has_news, None)
            if self._mailbox:
                self._changed.notify_all()
                return self._mailbox.popleft()
            try:
                raise self._error if self._error and not self._is_closed else StopIteration
            finally:
                self._error = None

    def _has_news(self) -> bool:
        return bool(self._mailbox) or self._has_ended or self._is_closed

    def close(self, patience: float = 0) -> None:
        if os.getpid() == self._process:
            with self._changed:
                self._is_closed = True
                self._mailbox.clear()
                self._changed.notify_all()
            if patience and threading.current_thread() is not self._thread:
                self._thread.join(patience)


class Prefetcher(Generic[T]):
    """This is the iterator that `prefetch` gives. As a context manager it closes itself."""

    __module__ = "pijit"

    def __init__(self, actor: _Actor[T]) -> None:
        self._actor = actor
        weakref.finalize(self, actor.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        take = self._actor.receive()
        return take()

    def close(self) -> None:
        """Drop the waiting batches and close the source, once it has made its present one."""
        self._actor.close(CLOSING_PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def prefetch(batches: Iterable[T], depth: int = 2, device: str | None = None) -> Prefetcher[T]:
    """Iterate over `batches` in a thread, at most `depth` ahead of the consumer.

    Each batch is a copy, so the source may reuse its buffers. An exception of the source is raised
    after the batches that came before it. With `device="cuda"` its arrays arrive as CuPy's.
    """
    if operator.index(depth) < 1:
        raise ValueError(f"prefetch() needs a depth of at least 1, not {depth}")
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be None or one of cpu, cuda, not {device!r}")
    send = DeviceQueue[T](_own_copy).send if device == "cuda" else _send_on_the_host
    return Prefetcher(_Actor(iter(batches), send, depth))
