"""This hashes and compares the keys of dicts and sets that change at run time, without branches."""

import enum
import functools
import operator
import types
from collections.abc import Sequence

import numpy as np

from pijit._support.classes import class_attribute
from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Size
from pijit.ir.types import BOOL, FLOAT, INT, Kind, Type
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import control, heaps
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, ensure, size_value
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.census import NUMBERS
from pijit.tracer.heap.storage import store_of
from pijit.tracer.models import list_arrays, lists
from pijit.tracer.models.lists import selected
from pijit.tracer.models.polyfills_dates import NAT
from pijit.tracer.models.registry import handles
from pijit.tracer.restated import orders, steps
from pijit.tracer.state.encoded import DATES, TIMES, Encoded, is_date
from pijit.tracer.state.kinds import class_of, is_atom, is_sequence, leaves_of, real_class
from pijit.tracer.state.pool_names import Number
from pijit.tracer.state.pools import write_cells
from pijit.tracer.state.values import Array, Either, Instance, Outside, Reference, Thing

_SCRAMBLER = -0x61C8864680B583EB  # 2**64 over the golden ratio, as a signed number
_DIGITS = 2.0**62


def is_run_time(tracer: Tracer, key: Thing) -> bool:
    """Return whether a key or an index is known only to the running graph."""
    leaves = [key] if isinstance(key, Either) else leaves_of(tracer.reader.force_all(key))
    is_tagged = isinstance(key, tuple) and any(is_run_time(tracer, part) for part in key)
    return is_tagged or any(
        tracer.builder.hint(leaf) is None
        if isinstance(leaf, Size)
        else isinstance(leaf, Array | Either | Encoded | Reference | Instance | Outside)
        for leaf in leaves
    )


@handles(steps.place_of)
def place_of(tracer: Tracer, key: Thing) -> Thing:
    """Let near ints keep near places, as in CPython, which suits the processor's caches."""
    whole = _hash(tracer, key)
    high = el.right_shift(el.right_shift(whole, 31) * _SCRAMBLER, 33)
    return as_size((whole + high) & (2**31 - 1), minimum=0)


def _hash(tracer: Tracer, key: Thing) -> Value:
    key, literal = _as_its_value(tracer.reader.force(key)), current().literal
    kind = class_of(key)
    if isinstance(key, Either):
        return selected(key.tag, [_hash(tracer, each) for each in key.alternatives])
    if kind in NUMBERS:
        return _hash_of_number(tracer.memory.value_of(key))
    if is_date(key):
        ensure(_has_no_nan(tracer, key), "a key is NaT, which is found only by its identity")
        return _ticks(tracer, key)
    if getattr(kind, "stands_for", kind).__hash__ is None:
        raise WouldRaise(f"a {kind.__name__} is not hashable")
    if isinstance(key, tuple) and class_attribute(kind, "__hash__") is tuple.__hash__:
        total = literal(len(key), INT)
        for item in key:
            total = total * _SCRAMBLER
            total = el.bitwise_xor(total, el.right_shift(total, 29)) + _hash(tracer, item)
        return total
    if has_a_row(key):
        return size_value(tracer.heap.reference(key, None).row)
    if is_atom(key) and (key is None or _is_equal_to_itself_alone(key)):
        numbers = tracer.heap.pooling.numbers
        return literal(numbers.setdefault(id(key), len(numbers)), INT)
    raise Unsupported("run-time-value", f"a {kind.__name__} is a key at run time")


def _as_its_value(key: Thing) -> Thing:
    """Return the int, float or string that a dict takes a constant for, as it does an `IntEnum`."""
    for kind in (int, float, str) if is_atom(key) and class_of(key) not in NUMBERS else ():
        if isinstance(key, kind) and class_attribute(type(key), "__eq__") is kind.__eq__:
            plain = kind.__getnewargs__(key)[0]  # type: ignore[arg-type]
            return plain if hash(plain) == hash(key) else key
    return key


def _is_equal_to_itself_alone(key: object) -> bool:
    is_named = isinstance(key, enum.Enum | types.BuiltinFunctionType)
    return is_named or class_attribute(type(key), "__eq__") is object.__eq__


def _ticks(tracer: Tracer, date: Encoded) -> Value:
    return tracer.memory.value_of(tracer.call(np.int64, date.parts))


def has_a_row(key: Thing) -> bool:
    """Return whether two such keys are equal just if they have the same row in the same pool."""
    kind = real_class(class_of(key))
    is_plain = all(class_attribute(kind, x) is vars(object)[x] for x in ("__eq__", "__hash__"))
    return kind is str or (is_plain and isinstance(key, Instance | Outside | Reference))


def _hash_of_number(number: Value) -> Value:
    if number.type.is_complex:
        raise Unsupported("run-time-value", "a complex number is a key at run time")
    if not number.type.is_float:
        return el.cast(number, INT)
    number = el.cast(number, FLOAT)
    ensure(el.equal(number, number), "a key is NaN, which is found only by its identity")
    number = el.where(el.absolute(number) < 2 * _DIGITS, number, 0)
    total = el.cast(whole := el.trunc(number), INT)
    for _ in range(2):  # a whole number has no more digits, so it hashes as the int does
        number = (number - whole) * _DIGITS
        digits = el.cast(whole := el.trunc(number), INT)
        total = total + el.bitwise_xor(digits, el.right_shift(digits, 31))
    return total


@handles(steps.fill_slots)
def fill_slots(tracer: Tracer, slots: Thing, places: Thing) -> None:
    hashes = list_arrays.stacked(tracer, tracer.heap.as_rows(places), is_index=True)
    ones = size_value(3 * hashes.shape[0]) | 7
    for shift in (1, 2, 4, 8, 16, 32):
        ones = ones | el.right_shift(ones, shift)
    count = as_size(ones + 1, minimum=8)
    lists.splice(tracer, slots, 0, lists.length_of(tracer, slots), count)
    heap, rows = tracer.heap, tracer.heap.as_rows(slots)
    heap.number_of(column := heap.column(rows.pool), Number(int))
    filled = heaps.slots(hashes, size_value(count), shape=(count,))
    write_cells(column.stores[store_of(Number(int))], heap.start(rows.pool, rows.row), filled)


@handles(steps.probe)
def probe(tracer: Tracer, slots: Thing, keys: Thing, key: Thing, place: Thing) -> Thing:
    """Emit the loop directly, since tracing it for each use of a dict would take long."""
    heap, builder, keys = tracer.heap, tracer.builder, tracer.heap.as_rows(keys)
    column, mask = heap.column(keys.pool), size_value(lists.length_of(tracer, slots) - 1)
    with builder.back_in(column.table.home):
        column.table.make_room(1)  # for the read that a free slot leads to
    first, before = tracer.memory.value_of(place), size_value(heap.start(keys.pool, keys.row) - 1)
    stride = heaps.stride_of(first)
    with builder.inside(body := Graph("probe")):
        step = builder.loop_index(None)
        body.inputs = [Value(Type(INT, (), Kind.PYTHON, step)), *map(Value, [Type(INT)] * 2)]
        slot = (first + body.inputs[0] * stride) & mask
        entry = tracer.memory.value_of(lists.item_at(tracer, slots, as_size(slot, minimum=0)))
        goes_on, column.is_consulted = el.not_equal(entry, 0), True
        if column.options:
            other = heap.load(column, as_size(el.where(entry > 0, before + entry, 0), minimum=0))
            goes_on = goes_on & ~((entry > 0) & _are_same(tracer, other, key))
        body.outputs = [goes_on, slot, entry]
    zero = builder.literal(0, INT)
    _, *found = control.emit(control.loop, [size_value(control.ENDLESS), zero, zero], body)
    return tuple(as_size(each, minimum=0) for each in found)


def same_key(tracer: Tracer, a: Thing, b: Thing) -> Thing:
    return _as_thing(_are_same(tracer, a, b))


def _as_thing(truth: Value) -> Thing:
    return Array(with_kind(truth, Kind.PYTHON)) if truth.literal is None else bool(truth.literal)


def _are_same(tracer: Tracer, a: Thing, b: Thing) -> Value:
    (a, b), literal = (_as_its_value(tracer.reader.force(x)) for x in (a, b)), current().literal
    if isinstance(a, Either):
        return selected(a.tag, [_are_same(tracer, each, b) for each in a.alternatives])
    if isinstance(b, Either):
        return _are_same(tracer, b, a)
    if class_of(a) in NUMBERS and class_of(b) in NUMBERS:
        is_equal = tracer.memory.value_of(tracer.call(operator.eq, (a, b)))
        if class_of(a) is class_of(b) or not any(
            issubclass(class_of(x), np.floating) for x in (a, b)
        ):
            return is_equal
        return is_equal & el.equal(_hash(tracer, a), _hash(tracer, b))  # as NumPy's `==` rounds
    if is_date(a) and is_date(b) and a.encoding == b.encoding:
        return el.equal(_ticks(tracer, a), _ticks(tracer, b))
    if any(map(is_date, (a, b))) and all(class_of(x) in (*NUMBERS, *DATES, *TIMES) for x in (a, b)):
        raise Unsupported("run-time-value", "dates of several kinds or units are keys")
    if is_sequence(a) and is_sequence(b) and len(a) == len(b):
        pairs = (_are_same(tracer, *pair) for pair in zip(a, b, strict=True))
        return functools.reduce(el.bitwise_and, pairs, literal(True, BOOL))
    if is_atom(a) and is_atom(b):
        return literal(hash(a) == hash(b) and bool(a == b), BOOL)
    if class_of(a) is class_of(b) and has_a_row(a):
        return el.equal(*(size_value(tracer.heap.reference(x, None).row) for x in (a, b)))
    return literal(False, BOOL)


def require_order_in_a_sort(tracer: Tracer, sides: Sequence[Thing]) -> None:
    """Leave the graph if an object's own `<` meets a NaN, since each way to sort then differs."""
    codes = [frame.function.code for frame in tracer.frames]
    first = next(
        (depth for depth, code in enumerate(codes) if code is orders.sort.__code__), len(codes)
    )
    if any(code.co_name in ("__lt__", "__gt__") for code in codes[first:]):
        for side in (each for each in sides if class_of(each) in NUMBERS):
            ensure(_has_no_nan(tracer, side), "a NaN is sorted")


@handles(steps.is_ordered)
def is_ordered(tracer: Tracer, item: Thing) -> Thing:
    return _as_thing(_has_no_nan(tracer, item))


def _has_no_nan(tracer: Tracer, item: Thing) -> Value:
    item, true = tracer.reader.force(item), current().literal(True, BOOL)
    if isinstance(item, Either):
        return selected(item.tag, [_has_no_nan(tracer, each) for each in item.alternatives])
    if isinstance(item, tuple):
        return functools.reduce(el.bitwise_and, (_has_no_nan(tracer, x) for x in item), true)
    if issubclass(class_of(item), list | tuple | np.ndarray) or hasattr(
        class_of(item), "stands_for"
    ):
        raise Unsupported("list", f"{class_of(item).__name__}s are sorted at run time")
    if is_date(item):
        return el.not_equal(_ticks(tracer, item), NAT)
    if issubclass(class_of(item), float | np.floating):
        return el.equal(value := tracer.memory.value_of(item), value)
    return true
