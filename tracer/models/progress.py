"""A loop over one of tqdm's bars stays native, and tells the bar its position only now and then."""

import time
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.types import INT, Kind, Type
from pijit.ops.numpy.operands import as_array, with_kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.tracer.control import regions
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import Act
from pijit.tracer.models import arrays, hosts
from pijit.tracer.state.iterators import Counted
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Made, Target, Thing

BETWEEN_TICKS = 0.005  # seconds
LONGEST_STRIDE = 4096  # trips, which is also how far the bar can lag if they become slow


class Ticker:
    """A ticker moves a bar to a loop's position. It stands for the bar's own iterator."""

    def __init__(self, bar: Any, length: int) -> None:
        self._bar, self._length = bar, length
        self._latest, self._shown, self._due, self._stride = -1, 0, 0, 1
        self._time = time.monotonic()

    def __getitem__(self, position: int) -> int:
        """Note that this item is taken, and return the next position that is worth telling."""
        self._latest = position
        if position >= self._due:
            self._show(position)
            before, self._time = self._time, time.monotonic()
            is_soon = self._time - before < BETWEEN_TICKS
            self._stride = min(2 * self._stride, LONGEST_STRIDE) if is_soon else 1
            self._due = position + self._stride
        return self._due

    def _show(self, count: int) -> None:
        count, self._shown = count - self._shown, count
        if count > 0:
            self._bar.update(count)

    def close(self, position: int = -1) -> None:
        """End the loop at the item that it took last. The final item counts as done."""
        latest = max(position, self._latest)
        self._show(latest + (latest >= self._length - 1))
        self._bar.close()

    __del__ = close


def _marks(tracer: Tracer, ticker: Thing) -> tuple[Value, Value]:
    """Return the buffers that hold a ticker's latest position, and the next at which it is due."""
    builder, key = tracer.builder, (Ticker, id(ticker))
    with builder.back_in(builder.root):
        if key not in builder.known:
            marks = (buffers.allocate(builder.literal(-1, INT)) for _ in range(2))
            builder.known[key] = *marks, ticker  # which keeps its id from being reused
        latest, due, _ = builder.known[key]
    return latest, due


def _tick(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> None:
    latest, due = _marks(tracer, args[0])
    position = as_array(arrays.operands(tracer, args[1], "a progress bar"))
    buffers.store(buffers.write, latest, position)

    def tell() -> State:
        answer = hosts.call(tracer, target, args, kwargs, Type(INT, (), Kind.SCALAR), Act.PACES)
        buffers.store(buffers.write, due, tracer.memory.value_of(answer))
        return {}

    if position.literal is None:
        regions.fork(tracer, el.equal(position, 0) | (position >= buffers.read(due)), (tell, dict))
    else:  # an unrolled loop has no end at which the bar could catch up
        tell()


def _close(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> None:
    latest, _ = _marks(tracer, args[0])
    hosts.call(tracer, target, (*args, Array(with_kind(buffers.read(latest), Kind.PYTHON))), kwargs)


def _bar(tracer: Tracer, target: type, args: Args, kwargs: Kwargs) -> Made:
    """Emit the making of a bar. It gets its items only if it is handed to CPython."""
    kwargs = dict(kwargs)
    items = tracer.reader.force(args[0] if args else kwargs.pop("iterable", None))
    is_sized = class_of(items) in (list, tuple, range, np.ndarray)
    if not (is_sized or items is None or isinstance(items, Counted)):
        raise Unsupported("iterator", f"a progress bar goes over a {class_of(items).__name__}")
    blank = tracer.call(range, (tracer.call(len, (items,)),)) if is_sized else None
    bar = hosts.call(tracer, target, (blank, *args[1:]), kwargs, gives=target)
    assert isinstance(bar, Made)
    bar.iterable = items
    return bar


_METHODS = "update close refresh set_description set_postfix set_postfix_str"
hosts.register("tqdm.std.tqdm", "__init__", _bar)
hosts.register("tqdm.std.tqdm", _METHODS, hosts.call)
hosts.register(f"{__name__}.Ticker", "__getitem__", _tick)
hosts.register(f"{__name__}.Ticker", "close", _close)
