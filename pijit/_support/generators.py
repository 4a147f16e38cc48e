"""This knows where random generators keep their states, and notes what a run has drawn from them.

Native code draws from a generator's own memory, so `spare_offset` first checks the layouts that
`executor/backends/c/streams.h` declares against what the generators say of themselves.
"""

import copy
import ctypes
import functools
import random
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, BitGenerator, Generator, Philox
from numpy.random import RandomState as Legacy

from pijit._support.platforms import PLATFORM

# The bytes of a generator's object that hold its bits, and its spare Gaussian number if it has one.
State: TypeAlias = tuple[bytes, float | None]
# For each stretch of draws with none of another's among them: the generator and its state
# afterwards, mapped to its state before and the number of draws. Native code adds to this too.
Stretches: TypeAlias = dict[tuple[Any, State], tuple[State, int]]

_OWN_BITS = (MT19937, PCG64, PCG64DXSM, Philox, SFC64)  # these keep all their state in the object
_REENTRANT = type(threading.RLock())


class _Spare(ctypes.Structure):
    _fields_ = (("is_there", ctypes.c_int), ("value", ctypes.c_double))


def _bits_of(generator: Any) -> tuple[int, int]:
    """Return the address and the size of the bytes that hold a generator's bits."""
    kind: Any = random.Random.__base__
    if type(generator) is not random.Random:
        kind = type(generator := generator._bit_generator)
    start = kind.__base__.__basicsize__
    return id(generator) + start, kind.__basicsize__ - start


@functools.cache
def spare_offset() -> int | None:
    """Return where a `RandomState` keeps its spare Gaussian, or None if any layout is unknown."""
    python, legacy, pcg = random.Random(0), Legacy(twister := MT19937(0)), PCG64(0)
    legacy.standard_normal()
    Generator(pcg).random(dtype="f4")
    *words, position = python.getstate()[1]
    key, at, halves = *twister.state["state"].values(), pcg.state  # type: Any, Any, Any
    pointer, *half = struct.unpack("PiI", ctypes.string_at(pcg.ctypes.state_address, 16))
    wide = (divmod(halves["state"][name], 2**64) for name in ("state", "inc"))
    step = 1 if PLATFORM.is_high_word_first else -1
    counters = b"".join(struct.pack("QQ", *each[::step]) for each in wide)
    own = ctypes.string_at(id(legacy), Legacy.__basicsize__)
    offset = own.find(struct.pack("d", legacy.get_state(legacy=False)["gauss"])) - 8
    is_known = (
        ctypes.string_at(*_bits_of(python)).startswith(struct.pack("i624I", position, *words))
        and ctypes.string_at(twister.ctypes.state_address, 2500) == struct.pack("624Ii", *key, at)
        and 0 < pointer - id(pcg) <= PCG64.__basicsize__ - len(counters)
        and ctypes.string_at(pointer, len(counters)) == counters
        and half == [1, halves["uinteger"]]
        and offset > 0
        and _Spare.from_buffer_copy(own, offset).is_there == 1
    )
    return offset if is_known else None


def _spare_of(legacy: Legacy) -> _Spare:
    return _Spare.from_address(id(legacy) + (spare_offset() or 0))


def can_be_copied(generator: Any) -> bool:
    """Return whether `copy_at` can make a generator that repeats this one's draws."""
    kinds: dict[type, tuple[type[BitGenerator], ...]] = {Generator: _OWN_BITS, Legacy: (MT19937,)}
    bits = type(getattr(generator, "_bit_generator", None))
    is_usual = type(generator) is random.Random or bits in kinds.get(type(generator), ())
    return is_usual and spare_offset() is not None


def state_of(generator: Any) -> State:
    spare = getattr(generator, "gauss_next", None)
    if type(generator) is Legacy and (held := _spare_of(generator)).is_there:
        spare = held.value
    return ctypes.string_at(*_bits_of(generator)), spare


def copy_at(generator: Any, state: State) -> Any:
    """Return a new generator that goes on as this one did from an earlier state."""
    twin, (bits, spare) = copy.deepcopy(generator), state
    address, size = _bits_of(twin)
    words = (ctypes.c_uint64 * (size // 8)).from_address(address)
    for place, (word,) in enumerate(struct.iter_unpack("Q", bits)):
        if not address <= words[place] < address + size:  # a pointer into the object must stay
            words[place] = word
    if type(twin) is Legacy:
        held = _spare_of(twin)
        held.is_there, held.value = spare is not None, spare or 0.0
    elif type(twin) is random.Random:
        vars(twin)["gauss_next"] = spare
    return twin


@contextmanager
def noting(stretches: Stretches, generator: Any) -> Iterator[None]:
    """Add to the stretches the one draw that the block makes from this generator."""
    lock = getattr(getattr(generator, "_bit_generator", None), "lock", None)
    with lock if type(lock) is _REENTRANT else nullcontext():
        before = state_of(generator)
        try:
            yield
        finally:
            first, count = stretches.pop((generator, before), (before, 0))
            stretches[generator, state_of(generator)] = first, count + 1
