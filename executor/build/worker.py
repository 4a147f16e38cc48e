"""Runs in the worker process. It imports NumPy and the passes only once `cc` is at work."""

import base64
import contextlib
import dataclasses
import functools
import json
import os
import queue
import threading
import time
import traceback
from types import ModuleType
from typing import IO

from pijit._support import timeline
from pijit._support.platforms import PLATFORM
from pijit.executor.backends.c import toolchain
from pijit.executor.build import cache, fingerprints
from pijit.executor.build.orders import Order, Reply, unpacked

LONGEST_AFTERLIFE = 60  # seconds that it may outlive its parent
LONGEST_WAIT = 60  # seconds, for another process that builds the same and may be suspended


@functools.cache
def _jobs() -> ModuleType:
    with timeline.span("worker start", "imports"):
        from pijit.executor.build import jobs

    return jobs


def _made(order: Order) -> bytes:
    if order.job == "runtime":
        with timeline.span("compile", "the runtime library"):
            return toolchain.with_any(
                order.terms.compilers,
                lambda cc: toolchain.build_runtime(cc, order.terms.time_limit),
            )
    result: bytes = _jobs().JOBS[order.job](order.terms, *order.arguments)
    return result


def _fulfil(order: Order, reply: Reply, own_code: str) -> None:
    """Carry out an order into `reply`, under a lock that spares other processes the same work."""
    folder, patience = order.terms.cache_folder, min(order.terms.time_limit, LONGEST_WAIT)
    with cache.claimed(folder, order.key(), patience) if folder else contextlib.nullcontext():
        _load_or_make(order, reply, own_code)


def _load_or_make(order: Order, reply: Reply, own_code: str) -> None:
    """Put an order's result or error in `reply`, from the cache or else by building it."""
    terms, key = order.terms, order.key()
    try:
        # Another process may have been quicker.
        result = cache.load(terms.cache_folder, key) if terms.cache_folder else None
        reply["was_cached"] = result is not None
        result = _made(order) if result is None else result
    except Exception as error:  # noqa: BLE001 - raised again by whoever asked
        is_stuck = toolchain.is_stuck(error)
        reply |= {"error": str(error), "traceback": traceback.format_exc(), "is_stuck": is_stuck}
        return
    reply["result"] = base64.b64encode(result).decode()
    if terms.cache_folder and not reply["was_cached"]:
        try:
            # If pijit was upgraded meanwhile, it is unknown which version made the result.
            if terms.own_code == own_code == fingerprints.own_code():
                cache.store(terms.cache_folder, key, result, terms.cache_size)
        except OSError as error:
            reply["cache_error"] = str(error)


def fulfil(orders: list[Order], own_code: str) -> list[Reply]:
    """Carry out all the orders at once, the last in this thread, and return their replies."""
    replies: list[Reply] = [{} for _ in orders]
    *others, last = ((*pair, own_code) for pair in zip(orders, replies, strict=True))
    threads = [threading.Thread(target=_fulfil, args=each, daemon=True) for each in others]
    for thread in threads:
        thread.start()
    _fulfil(*last)
    for thread in threads:
        thread.join()
    return replies


def _listen(parent: IO[bytes], requests: queue.SimpleQueue[bytes]) -> None:
    """Pass on the parent's requests. This thread sees the parent end even if a compiler hangs."""
    with contextlib.suppress(OSError):
        for line in parent:
            if line.endswith(b"\n"):
                requests.put(line)
    requests.put(b"")
    time.sleep(LONGEST_AFTERLIFE)
    PLATFORM.kill_worker(os.getpid())


def _carry_out_will(will: IO[bytes], own_code: str) -> None:
    """Carry out and cache the orders that the parent process left in this file when it ended."""
    will.seek(0)
    orders = unpacked(will.read())
    for order in orders:  # which grows meanwhile
        (reply,) = fulfil([order], own_code)
        if reply.get("is_stuck") or "cache_error" in reply:
            return
        if order.sequel and "result" in reply:
            orders += _jobs().sequels(order, base64.b64decode(reply["result"]))


def serve(incoming: int, outgoing: int, will: int) -> None:
    """Answer the orders that come through a pipe, which closes when the parent ends.

    The file `will` then holds the orders that the parent left behind.
    """
    parent, answers = PLATFORM.inherited(incoming, "rb"), PLATFORM.inherited(outgoing, "wb")
    requests = queue.SimpleQueue[bytes]()
    try:
        threading.Thread(target=_listen, args=(parent, requests), daemon=True).start()
        own_code = fingerprints.own_code()
        while request := requests.get():
            with timeline.recording(noted := timeline.Timeline()):
                replies = fulfil(unpacked(request), own_code)
            spans = list(map(dataclasses.astuple, noted.spans))
            with contextlib.suppress(OSError):
                answers.write(json.dumps([replies, spans]).encode() + b"\n")
                answers.flush()
        _carry_out_will(PLATFORM.inherited(will, "rb"), own_code)
    finally:
        PLATFORM.kill_worker(os.getpid())
