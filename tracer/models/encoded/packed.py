"""These models trace `array.array`, `bytearray` and `memoryview`, whose items are Python numbers.

One from outside is read and written in place, through a NumPy array over its memory. One that the
function makes is held in an array too, or in a list if the function changes its length.
"""

import array
import operator
import types
from functools import partial
from typing import Any

import numpy as np

from pijit._support import encodings
from pijit._support.errors import Unsupported
from pijit.ops.numpy.operands import as_operand
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_packed as polyfills
from pijit.tracer.models.encoded.columns import Table, enters, exposed
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.encoded import PACKED, Encoded, Encoding
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Array, Method, Replay, Target, Thing

MODELS: Table = {}


def _methods(names: str) -> list[object]:
    return [vars(kind)[name] for name in names.split() for kind in PACKED if name in vars(kind)]


def _refuse(what: str, thing: Thing) -> Unsupported:
    return Unsupported("data-type", f"{what} is not compiled for this {class_of(thing).__name__}")


def _items(tracer: Tracer, sequence: Encoded) -> Thing:
    return tracer.reader.force(sequence.parts[0])


def _label(encoding: Encoding) -> str:
    return f"a new {encoding.kind.__name__} of {encoding.dtype!r}"


def _made(tracer: Tracer, encoding: Encoding, items: Thing) -> Encoded:
    """Return a new sequence that takes over an array of the right dtype."""
    if encoding.kind is memoryview:
        raise Unsupported("data-type", "a slice of a memoryview is not compiled")
    if _label(encoding) in tracer.reader.history.growing:
        items = tracer.call_polyfill(polyfills.listed, items)
    return Encoded(encoding, (items,))


def _as_array(tracer: Tracer, sequence: Encoded) -> Thing:
    return tracer.call(np.asarray, (_items(tracer, sequence), np.dtype(sequence.encoding.dtype)))


def _from_bytes(data: bytes, typecode: str) -> Array:
    return Array(as_operand(np.frombuffer(data, typecode)))


def _of_its_kind(tracer: Tracer, own: Encoded, other: Thing) -> Thing:
    """Return the items of a sequence that can be joined to `own`, or stored in a slice of it."""
    if isinstance(other, Encoded) and other.encoding == own.encoding:
        return _as_array(tracer, other)
    if type(other) is not bytes or own.stands_for is not bytearray:
        raise _refuse(f"an operand of class {class_of(other).__name__}", own)
    return _from_bytes(other, "B")


@enters(MODELS, array.array)
def _array(kind: type, tracer: Tracer, typecode: Thing, items: Thing = (), /) -> Encoded:
    sample = tracer.evaluate(kind, tracer.concrete(typecode))
    if (code := encodings.typecode_of(sample)) is None or class_of(items) in (str, bytearray):
        raise Unsupported("data-type", "an array.array is compiled for numbers")
    if type(items) is bytes:
        tracer.evaluate(kind, code, items)
        return _made(tracer, Encoding(kind, code, 1), _from_bytes(items, code))
    return _from_items(tracer, Encoding(kind, code, 1), items)


@enters(MODELS, bytearray)
def _bytearray(kind: type, tracer: Tracer, items: Thing = 0, /) -> Encoded:
    encoding = Encoding(kind, "B", 1)
    if issubclass(class_of(items), int | np.integer):
        return _made(tracer, encoding, tracer.call(np.zeros, (items, np.uint8)))
    if type(items) is bytes:
        return _made(tracer, encoding, _from_bytes(items, "B"))
    if issubclass(class_of(items), np.ndarray | np.generic | str | array.array | memoryview):
        raise _refuse("bytearray()", items)
    return _from_items(tracer, encoding, items)


def _from_items(tracer: Tracer, encoding: Encoding, items: Thing) -> Encoded:
    found = tracer.call_polyfill(polyfills.packed, items, np.dtype(encoding.dtype))
    return _made(tracer, encoding, found)


@enters(MODELS, len, bool, operator.truth, operator.not_)
def _length(target: Target, tracer: Tracer, sequence: Encoded, /) -> Thing:
    length = tracer.call(len, (_items(tracer, sequence),))
    return length if target is len else tracer.call(target, (length,))


def _position(key: Thing) -> Thing:
    if not issubclass(class_of(key), int | np.integer) or class_of(key) is bool:
        raise _refuse("a subscript", key)
    return key


@enters(MODELS, operator.getitem)
def _get(target: Target, tracer: Tracer, sequence: Encoded, key: Thing, /) -> Thing:
    if isinstance(key, slice):
        part = tracer.call(target, (_as_array(tracer, sequence), key))
        return _made(tracer, sequence.encoding, tracer.call(np.array, (part,)))
    item = tracer.call(target, (_items(tracer, sequence), _position(key)))
    return tracer.call(float if sequence.encoding.dtype in "fd" else int, (item,))


def _fitted(tracer: Tracer, sequence: Encoded, value: Thing) -> Thing:
    return tracer.call_polyfill(polyfills.fitted, value, np.dtype(sequence.encoding.dtype))


@enters(MODELS, operator.setitem)
def _set(target: Target, tracer: Tracer, sequence: Encoded, key: Thing, value: Thing, /) -> Thing:
    items = _items(tracer, sequence)
    if not isinstance(key, slice):
        return tracer.call(target, (items, _position(key), _fitted(tracer, sequence, value)))
    if class_of(items) is list:
        raise _refuse("an assignment to a slice", sequence)
    return tracer.call_polyfill(polyfills.store, items, key, _of_its_kind(tracer, sequence, value))


@enters(MODELS, operator.add, operator.mul, operator.eq, operator.ne)
def _operate(target: Target, tracer: Tracer, left: Thing, right: Thing, /) -> Thing:
    is_left = isinstance(left, Encoded) and left.stands_for in PACKED
    own, other = (left, right) if is_left else (right, left)
    assert isinstance(own, Encoded)
    if own.stands_for is memoryview or (target is operator.add and not is_left):
        raise _refuse("an operator", own)
    items = _as_array(tracer, own)
    if target is operator.mul:
        if class_of(other) is not int:
            raise _refuse(f"a product with a {class_of(other).__name__}", own)
        return _made(tracer, own.encoding, tracer.call_polyfill(polyfills.repeated, items, other))
    both = items, _of_its_kind(tracer, own, other)
    if target is operator.add:
        return _made(tracer, own.encoding, tracer.call(np.concatenate, (both,)))
    return tracer.call(target, (tracer.call(np.array_equal, both), True))


@enters(MODELS, operator.imul)
def _repeat_in_place(_: Target, tracer: Tracer, left: Thing, right: Thing, /) -> Thing:
    raise _refuse("`*=`", left)


@enters(MODELS, getattr)
def _get_attribute(_: Target, tracer: Tracer, owner: Encoded, name: Thing, /) -> Any:
    found, code = vars(owner.stands_for).get(name := tracer.concrete(name)), owner.encoding.dtype
    if isinstance(found, types.MethodDescriptorType):
        return Method(found, owner)
    if found is None or name not in ("typecode", "format", "itemsize"):
        raise _refuse(f".{name}", owner)
    return np.dtype(code).itemsize if name == "itemsize" else code


def _for_resizing(tracer: Tracer, sequence: Encoded) -> Thing:
    """Return the list that holds a sequence, tracing again if it is in an array so far."""
    if sequence.source:
        raise Unsupported("side-effect", f"{sequence.source.label} changes its size")
    if sequence.is_iterated:
        raise _refuse("a change of size after a loop over it has begun", sequence)
    if _label(sequence.encoding) not in tracer.reader.history.growing:
        tracer.reader.history.growing.add(_label(sequence.encoding))
        raise TryAgain
    return _items(tracer, sequence)


@enters(MODELS, *_methods("append"))
def _append(_: Target, tracer: Tracer, sequence: Encoded, item: Thing, /) -> Thing:
    items = _for_resizing(tracer, sequence)
    return tracer.call(list.append, (items, _fitted(tracer, sequence, item)))


@enters(MODELS, *_methods("pop"))
def _pop(_: Target, tracer: Tracer, sequence: Encoded, /, *position: Thing) -> Thing:
    return tracer.call(list.pop, (_for_resizing(tracer, sequence), *position))


@enters(MODELS, operator.iadd, *_methods("extend"))
def _extend(target: Target, tracer: Tracer, sequence: Thing, more: Thing, /) -> Thing:
    if not isinstance(sequence, Encoded) or sequence.stands_for not in PACKED:
        raise _refuse("`+=` of a packed sequence", sequence)
    if target is operator.iadd or class_of(more) in (bytes, *PACKED):
        more = _of_its_kind(tracer, sequence, more)
    elif class_of(more) is np.ndarray and sequence.stands_for is bytearray:
        raise _refuse("extend() by an array", sequence)
    dtype = np.dtype(sequence.encoding.dtype)
    tracer.call_polyfill(polyfills.extend, _for_resizing(tracer, sequence), more, dtype)
    return sequence if target is operator.iadd else None


def _restated(
    polyfill: Target, _: Target, tracer: Tracer, sequence: Encoded, /, *args: Thing
) -> Thing:
    numbers = int | np.integer if sequence.stands_for is bytearray else int | float | np.number
    if len(args) + 1 != polyfill.__code__.co_argcount or not all(
        issubclass(class_of(each), numbers) for each in args
    ):
        raise _refuse(f"this use of {polyfill.__name__}()", sequence)
    if args and sequence.stands_for is bytearray:
        _fitted(tracer, sequence, *args)
    return tracer.call_polyfill(polyfill, sequence, *args)


for _name in ("count", "index", "reverse", "tolist"):
    enters(MODELS, *_methods(_name))(partial(_restated, getattr(polyfills, _name)))
enters(MODELS, operator.contains)(partial(_restated, polyfills.contains))


@enters(MODELS, np.array, np.asarray, np.frombuffer)
def _to_numpy(target: Target, tracer: Tracer, sequence: Thing, /, dtype: Thing = None) -> Thing:
    if not isinstance(sequence, Encoded):
        raise _refuse("an array of packed sequences", sequence)
    own: Any = np.dtype(sequence.encoding.dtype)
    usual = np.dtype(float) if target is np.frombuffer else own
    goal = usual if dtype is None else tracer.evaluate(np.dtype, tracer.concrete(dtype))
    if target is np.array or (target is np.asarray and goal != own):
        return tracer.call(np.array, (_as_array(tracer, sequence), goal))
    items = _items(tracer, sequence)
    is_strided = target is np.frombuffer and sequence.stands_for is memoryview
    if goal != own or not isinstance(items, Array) or is_strided:
        raise _refuse(f"{target.__name__}()", sequence)
    return exposed(tracer, items, Replay(target, (sequence, own), {}))
