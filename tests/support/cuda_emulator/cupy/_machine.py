"""The emulated GPUs: memory, and the order among streams.

Work is done at once. But each stream keeps a vector clock, so a use of memory that nothing orders
after a conflicting one raises `Fault`, as does a use of memory that was given back.
"""

import bisect
import collections
import ctypes
import itertools
import os
import threading

DEVICES = 2
IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")

lock = threading.RLock()
counts = collections.Counter()  # of launches, replays, waits, and bytes copied each way
limit = None  # on the bytes in use
in_use = 0
host_clock = {}  # of each stream, how much the host knows to be done

_libc = ctypes.CDLL(None)
_starts, _blocks = [], {}
_pools = collections.defaultdict(list)
_numbers = itertools.count()
_returned = collections.deque()  # finalizers may run in the middle of anything


class Fault(AssertionError):
    """On a GPU this would give wrong numbers, or only sometimes right ones."""


class OutOfMemoryError(MemoryError):
    pass


class _Local(threading.local):
    def __init__(self):
        self.device, self.streams = 0, []


local = _Local()


def merge(clock, other):
    for stream, time in other.items():
        clock[stream] = max(clock.get(stream, 0), time)


class Timeline:
    """What a stream is, apart from CuPy's names for it."""

    def __init__(self):
        self.number, self.clock, self.captured = next(_numbers), {}, None

    def enqueue(self, reads=(), writes=()):
        if self.captured is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        with lock:
            merge(self.clock, host_clock)
            now = self.clock[self.number] = self.clock.get(self.number, 0) + 1
            for block in (*reads, *writes):
                block.require_order(self.clock, block in writes)
            for block in reads:
                block.reads[self.number] = now
            for block in writes:
                block.write, block.reads = {self.number: now}, {}

    def wait(self):
        self.enqueue()
        with lock:
            counts["waits"] += 1
            merge(host_clock, self.clock)


class Block:
    def __init__(self, size, pool):
        address = ctypes.c_void_p()
        if _libc.posix_memalign(ctypes.byref(address), 512, ctypes.c_size_t(size)):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.address, self.size, self.pool = address.value, size, pool
        self.write, self.reads, self.is_free = {}, {}, False
        bisect.insort(_starts, self.address)
        _blocks[self.address] = self

    def require_order(self, clock, is_write):
        earlier = [*self.write.items(), *(self.reads.items() if is_write else ())]
        if self.is_free:
            raise Fault("memory is used after it was given back")
        if any(clock.get(stream, 0) < time for stream, time in earlier):
            raise Fault("memory is used while another stream may be using it")


def allocate(size, pool):
    """As in CuPy, a block that comes back is at once free for its own pool. It holds NaNs."""
    global in_use
    size = -(-size // 4) * 4
    with lock:
        collect()
        if limit is not None and in_use + size > limit:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        block = _pools[pool, size].pop() if _pools[pool, size] else Block(size, pool)
        block.is_free, in_use = False, in_use + size
        ctypes.memset(block.address, 0xFF, size)
        return block


release = _returned.append


def collect():
    global in_use
    with lock:
        while _returned:
            block = _returned.popleft()
            block.is_free, in_use = True, in_use - block.size
            _pools[block.pool, block.size].append(block)


def block_at(address):
    with lock:
        collect()
        block = _blocks[_starts[max(bisect.bisect(_starts, address) - 1, 0)]]
    if not block.address <= address <= block.address + block.size:
        raise Fault("an address is not in the device's memory")
    return block
