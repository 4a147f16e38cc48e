"""Python's operators and built-in functions, on the tracer's values."""

import abc
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit._errors import Unsupported, WouldRaise
from pijit._trees import MAPPINGS, leaves
from pijit.ir.sizes import Size
from pijit.ops.functions import name_of
from pijit.ops.functions.creation import range_length
from pijit.ops.functions.operands import conformed
from pijit.ops.functions.scalars import OPERATORS
from pijit.ops.runtime import as_size, least, require
from pijit.tracer import arrays, lists, polyfills
from pijit.tracer.attributes import NoSuchAttribute, load_attribute, special_method
from pijit.tracer.iterators import Counted
from pijit.tracer.values import (
    Array,
    Function,
    Outside,
    Range,
    Rows,
    Symbolic,
    class_of,
    is_atom,
    is_container,
    is_sequence,
)

if TYPE_CHECKING:
    from pijit.tracer.calls import Tracer


# Each takes the tracer and then the real function's arguments.
HANDLERS: dict[Any, Callable[..., Any]] = {}

_HUGE = 2**40
_BY_CLASS_ALONE = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)
_IN_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
}

ARITHMETIC = {*OPERATORS, *_IN_PLACE}


def handles(*targets: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(targets, handler))
        return handler

    return register


def _is_python_number(thing: Any) -> bool:
    return class_of(thing) in (bool, int, float, complex)


def _operate(function: Callable[..., Any], tracer: "Tracer", *args: Any) -> Any:
    has_array = any(map(arrays.is_mutable, args))
    if function in (operator.eq, operator.ne) and not has_array:
        equal = _plainly_equal(tracer, *args)
        if equal is not None:
            return equal == (function is operator.eq)
    has_container = any(is_container(arg) or isinstance(arg, str) for arg in args)
    if function not in (operator.eq, operator.ne) and any(arg is None for arg in args):
        raise WouldRaise("None is an operand")
    if has_array or (any(isinstance(arg, Array | Size) for arg in args) and not has_container):
        return arrays.call_definition(tracer, function, args, {})
    # Joining or repeating containers leaves their items alone. The rest needs constants.
    joins = function in (operator.add, operator.mul, operator.or_)
    joins &= not any(isinstance(arg, np.generic) for arg in args)
    operands = [arg if joins and is_container(arg) else tracer.concrete(arg) for arg in args]
    return tracer.admit(tracer.evaluate(function, *operands))


def _plainly_equal(tracer: "Tracer", *sides: Any) -> bool | None:
    """Equality that needs neither a graph node nor constants on both sides."""
    if len(sides) != 2:
        raise WouldRaise("a comparison takes two operands")
    if all(map(is_sequence, sides)):
        same_kind = isinstance(sides[0], list) == isinstance(sides[1], list)
        return same_kind and bool(tracer.call_polyfill(polyfills.sequences_equal, *sides))
    others = [side for side in sides if not _is_python_number(side)]
    if len(others) == 1 and (others[0] is None or type(others[0]) in (str, tuple, list)):
        return False
    return None


def _operate_in_place(function: Callable[..., Any], tracer: "Tracer", left: Any, right: Any) -> Any:
    plain = _IN_PLACE[function]
    if arrays.is_mutable(left):
        result = tracer.memory.read(tracer.call(plain, (left, right)))
        if plain is operator.matmul and result.ndim != left.held.ndim:
            raise WouldRaise("`@=` must keep the shape of its target")
        keeps_shape = conformed(result, left.held.shape) if plain is operator.matmul else result
        return arrays.update(tracer, left, keeps_shape)
    if type(left) is list and plain is operator.add and is_sequence(right):
        tracer.call(list.extend, (left, right))
        return left
    if isinstance(left, list | dict | set | Outside | Rows):
        raise Unsupported("side-effect", f"this {class_of(left).__name__} is updated in place")
    return tracer.call(plain, (left, right))


_function: Any
for _function in (*OPERATORS, operator.matmul):
    HANDLERS[_function] = partial(_operate, _function)
for _function in _IN_PLACE:
    HANDLERS[_function] = partial(_operate_in_place, _function)


def _special(tracer: "Tracer", owner: Outside, name: str, *args: Any) -> Any:
    method = special_method(tracer, owner, name)
    if method is None:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__} has no {name}")
    return tracer.call(method, args)


@handles(operator.is_)
def is_(tracer: "Tracer", left: Any, right: Any, /) -> bool:
    if left is right:
        return True
    if class_of(left) is not class_of(right):
        return False
    if not all(
        isinstance(side, bool | type | np.ufunc) or _is_named(side) for side in (left, right)
    ):
        raise Unsupported("run-time-value", "the identity of two objects is compared")
    return False


def _is_named(thing: Any) -> bool:
    return is_atom(thing) and hasattr(thing, "__name__" if callable(thing) else "name")


@handles(operator.truth, bool)
def truth(tracer: "Tracer", thing: Any = False, /) -> Any:
    if isinstance(thing, Array | Size):
        return arrays.call_definition(tracer, bool, (thing,), {})
    if isinstance(thing, Range | Rows):
        return truth(tracer, len_(tracer, thing))
    if isinstance(thing, Outside):
        for name in ("__bool__", "__len__"):
            if (method := special_method(tracer, thing, name)) is not None:
                return truth(tracer, tracer.call(method))
    return isinstance(thing, Symbolic) or bool(tracer.evaluate(bool, thing))


@handles(operator.not_)
def not_(tracer: "Tracer", thing: Any, /) -> Any:
    known = truth(tracer, thing)
    if isinstance(known, bool):
        return not known
    return arrays.call_definition(tracer, operator.not_, (known,), {})


@handles(operator.contains)
def contains(tracer: "Tracer", container: Any, item: Any, /) -> Any:
    if isinstance(container, Outside):
        return truth(tracer, _special(tracer, container, "__contains__", item))
    if is_sequence(container) and not tracer.is_constant((container, item)):
        return tracer.call_polyfill(polyfills.sequence_contains, container, item)
    if not isinstance(container, dict | type({}.keys())):
        container = tracer.concrete(container)
    return tracer.evaluate(operator.contains, container, tracer.concrete(item))


def _is_run_time(tracer: "Tracer", index: Any) -> bool:
    is_unknown = isinstance(index, Size) and tracer.builder.hint(index) is None
    return is_unknown or isinstance(index, Array)


@handles(operator.getitem)
def getitem(tracer: "Tracer", owner: Any, key: Any, /) -> Any:
    if isinstance(owner, Array | np.generic):
        return arrays.call_definition(tracer, operator.getitem, (owner, key), {})
    if isinstance(owner, Outside):
        return _special(tracer, owner, "__getitem__", key)
    if isinstance(owner, Rows) or (is_sequence(owner) and _is_run_time(tracer, key)):
        return lists.get(tracer, lists.for_reading(tracer, owner), key)
    owner = tracer.concrete(owner) if isinstance(owner, Range) else owner
    if not is_container(owner) and not isinstance(owner, str | bytes | range):
        raise Unsupported("opaque-call", f"a {class_of(owner).__name__} is subscripted")
    return tracer.evaluate(operator.getitem, owner, tracer.concrete(key))


def _change_item(name: str, tracer: "Tracer", owner: Any, key: Any, /, *value: Any) -> None:
    if isinstance(owner, Array) and value:
        return arrays.set_item(tracer, owner, key, *value)
    if class_of(owner) not in (list, *MAPPINGS) or isinstance(owner, Outside):
        raise Unsupported("side-effect", f"an item of a {class_of(owner).__name__} is changed")
    tracer.call(getattr(class_of(owner), name), (owner, key, *value))


HANDLERS[operator.setitem] = partial(_change_item, "__setitem__")
HANDLERS[np.ndarray.fill] = arrays.fill
HANDLERS[np.fill_diagonal] = arrays.fill_diagonal
HANDLERS[np.copyto] = arrays.copy_to
HANDLERS[np.add.at] = partial(arrays.ufunc_at, np.add)
HANDLERS[np.subtract.at] = partial(arrays.ufunc_at, np.subtract)
HANDLERS[operator.delitem] = partial(_change_item, "__delitem__")


@handles(len)
def len_(tracer: "Tracer", thing: Any, /) -> Any:
    if isinstance(thing, Array):
        return arrays.call_definition(tracer, len, (thing,), {})
    if isinstance(thing, Rows):
        return lists.length(thing)
    if isinstance(thing, Range | range):
        return range_length(thing.start, thing.stop, thing.step)
    if isinstance(thing, Outside):
        return _special(tracer, thing, "__len__")
    return tracer.evaluate(len, thing)


@handles(range)
def range_(tracer: "Tracer", *bounds: Any) -> Any:
    if not any(isinstance(bound, Array | Size) for bound in bounds):
        return tracer.evaluate(range, *tracer.concrete(bounds))
    if len(bounds) > 3:
        raise WouldRaise("range() takes at most 3 arguments")
    dims = [as_size(bound) for bound in arrays.operands(tracer, bounds, "range")]
    start, stop, step = (*([0, *dims] if len(dims) == 1 else dims), 1)[:3]
    if any(isinstance(dim, int) and abs(dim) >= _HUGE for dim in (start, step, stop // 2**23)):
        raise Unsupported("data-type", "a range's numbers may not fit 64 bits")
    if isinstance(stop, int) and abs(stop) >= 2**62:
        require(start * (1 if stop > 0 else -1), ">=", 0, "the length of a range overflows")
    require(step, "!=", 0, "range() has a step of zero")
    return Range(start, stop, step)


@handles(iter)
def iterate(tracer: "Tracer", thing: Any, /) -> Any:
    if isinstance(thing, Outside):
        return iterate(tracer, _special(tracer, thing, "__iter__"))
    if isinstance(thing, Rows):
        return lists.iterate(thing)
    if isinstance(thing, Array):
        return Counted(len_(tracer, thing), partial(getitem, tracer, thing), [thing])
    if (
        isinstance(thing, range)
        and max(map(abs, (thing.start, thing.step, thing.stop >> 23))) >= _HUGE
    ):
        raise Unsupported("data-type", "a range's numbers may not fit 64 bits")
    if isinstance(thing, Range | range):
        start, step = thing.start, thing.step
        return Counted(len_(tracer, thing), lambda index: start + index * step, [])
    if isinstance(thing, type):
        raise Unsupported("opaque-call", "a class is iterated over")
    if isinstance(thing, Iterator):
        tracer.memory.advance(thing)
    iterator = tracer.evaluate(iter, thing)
    tracer.memory.list_iterators += [iterator] * (type(thing) is list)
    return iterator


@handles(next)
def next_(tracer: "Tracer", iterator: Any, /, *default: Any) -> Any:
    if isinstance(iterator, Outside):
        raise Unsupported("side-effect", "an outside iterator is advanced")
    tracer.memory.advance(iterator)
    return tracer.evaluate(next, iterator, *default)


def _over_iterables(function: Any, tracer: "Tracer", *iterables: Any, **options: Any) -> Any:
    iterators = [iterate(tracer, each) for each in iterables]
    return tracer.evaluate(function, *iterators, **tracer.concrete(options))


for _function in (list, tuple, itertools.chain, itertools.product, itertools.pairwise):
    HANDLERS[_function] = partial(_over_iterables, _function)


def _is_counted(thing: Any) -> bool:
    """Whether it can be iterated over by position. An iterator that has a name may be shared."""
    return isinstance(thing, Array | Range | range | Rows) or (
        isinstance(thing, Counted) and thing.is_new
    )


def _counted(tracer: "Tracer", thing: Any) -> Counted:
    counted: Counted = iterate(tracer, thing)
    counted.is_spent = True  # only its items are used from here on
    return counted


@handles(zip)
def zip_(tracer: "Tracer", *iterables: Any, strict: Any = False) -> Any:
    is_distinct = len(set(map(id, (x for x in iterables if isinstance(x, Counted))))) == sum(
        isinstance(x, Counted) for x in iterables
    )
    if not iterables or not all(map(_is_counted, iterables)) or not is_distinct:
        return _over_iterables(zip, tracer, *iterables, strict=strict)
    parts = [_counted(tracer, each) for each in iterables]
    length = functools.reduce(least, (part.length for part in parts))
    for part in parts if tracer.concrete(strict) else ():
        require(part.length, "==", length, "zip() is given different lengths")
    return Counted(length, lambda index: tuple(part.item(index) for part in parts), [*parts])


@handles(enumerate)
def enumerate_(tracer: "Tracer", iterable: Any, start: Any = 0) -> Any:
    if not _is_counted(iterable):
        return tracer.evaluate(enumerate, iterate(tracer, iterable), tracer.concrete(start))
    inner, first = _counted(tracer, iterable), as_size(arrays.operands(tracer, start, "enumerate"))
    return Counted(inner.length, lambda index: (first + index, inner.item(index)), [inner])


@handles(reversed)
def reversed_(tracer: "Tracer", sequence: Any, /) -> Any:
    if isinstance(sequence, Array | Range | range | Rows):
        inner = _counted(tracer, sequence)
        return Counted(inner.length, lambda index: inner.item(inner.length - 1 - index), [inner])
    if isinstance(sequence, Symbolic):
        raise Unsupported("opaque-call", f"a {class_of(sequence).__name__} is reversed")
    return tracer.evaluate(reversed, sequence)


@handles(sorted)
def sorted_(tracer: "Tracer", iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = tracer.call(list, (iterable,))
    ranks = tracer.concrete(items if key is None else [tracer.call(key, (item,)) for item in items])
    order = tracer.evaluate(
        sorted, range(len(items)), key=ranks.__getitem__, reverse=tracer.concrete(reverse)
    )
    return [items[index] for index in order]


@handles(dict)
def dict_(tracer: "Tracer", pairs: Any = (), /, **named: Any) -> dict[Any, Any]:
    if type(pairs) in MAPPINGS:
        return {**pairs, **named}
    if isinstance(pairs, Outside):
        raise Unsupported("opaque-call", f"a dict is made from a {class_of(pairs).__name__}")
    items = [tracer.call(list, (pair,)) for pair in iterate(tracer, pairs)]
    result: dict[Any, Any] = tracer.evaluate(
        dict, [[*tracer.concrete(item[:1]), *item[1:]] for item in items], **named
    )
    return result


@handles(slice)
def slice_(tracer: "Tracer", *parts: Any) -> Any:
    return tracer.evaluate(slice, *parts)


@handles(type)
def type_(tracer: "Tracer", thing: Any, /) -> type:
    if isinstance(thing, Array) and tracer.reader.boxed_class:
        raise Unsupported("run-time-value", "the code asks whether a value is a Tensor")
    return _inspected_class(thing)


def _inspected_class(thing: Any) -> type:
    is_polyfill = isinstance(thing, Function) and thing.globals is vars(polyfills)
    if is_polyfill or isinstance(thing, types.GeneratorType | Counted):  # it may stand for a `map`
        raise Unsupported("run-time-value", "the class of an iterator or a partial is inspected")
    return class_of(thing)


@handles(isinstance)
def isinstance_(tracer: "Tracer", thing: Any, classes: Any, /) -> Any:
    classes = tracer.concrete(classes)
    for each in leaves(classes):
        for kind in each.__args__ if isinstance(each, types.UnionType) else [each]:
            if isinstance(kind, type) and type(kind).__instancecheck__ not in _BY_CLASS_ALONE:
                raise Unsupported("opaque-call", f"{kind.__name__} has its own instance check")
    answer = tracer.evaluate(issubclass, _inspected_class(thing), classes)
    boxed_class = tracer.reader.boxed_class if isinstance(thing, Array) else None
    if boxed_class and issubclass(boxed_class, classes) != answer:
        raise Unsupported("run-time-value", "the code asks whether a value is a Tensor")
    return answer


@handles(callable)
def callable_(tracer: "Tracer", thing: Any, /) -> bool:
    return any("__call__" in vars(base) for base in class_of(thing).__mro__)


@handles(getattr)
def getattr_(tracer: "Tracer", owner: Any, name: Any, /, *default: Any) -> Any:
    if not isinstance(name, str) or len(default) > 1:
        raise WouldRaise("getattr() takes a name and one default")
    depth = len(tracer.frames)
    try:
        return load_attribute(tracer, owner, name)
    except NoSuchAttribute:
        if not default or len(tracer.frames) > depth:  # a property's frame may have handlers
            raise
        return default[0]


@handles(hasattr)
def hasattr_(tracer: "Tracer", owner: Any, name: Any, /) -> bool:
    if isinstance(owner, Array | Size) and not tracer.reader.boxed_inputs:
        return bool(tracer.evaluate(hasattr, class_of(owner), name))
    absent = object()
    return getattr_(tracer, owner, name, absent) is not absent


@handles(np.isscalar)
def isscalar(tracer: "Tracer", element: Any) -> bool:
    return issubclass(class_of(element), np.ScalarType)


def _dtype_query(function: Any, tracer: "Tracer", *args: Any, **options: Any) -> Any:
    def sample(thing: Any) -> Any:
        if _is_python_number(thing):
            return class_of(thing)(1)
        return np.ones((), thing.held.dtype) if isinstance(thing, Array) else tracer.concrete(thing)

    return tracer.evaluate(function, *map(sample, args), **tracer.concrete(options))


for _function in (np.result_type, np.iscomplexobj, np.isrealobj):
    HANDLERS[_function] = partial(_dtype_query, _function)


def call_container_method(
    tracer: "Tracer", method: Any, owner: Any, *args: Any, **kwargs: Any
) -> Any:
    """Methods of lists, tuples, dicts and sets run for real on the tracer's copies."""
    name = name_of(method)
    if name not in _READING and (source := tracer.reader.source_of(owner)):
        raise Unsupported("side-effect", f"{source.label} is changed")
    if class_of(owner) is list and name in lists.METHODS:
        is_later = tracer.memory.birthplace(tracer.memory.note(owner)) is not tracer.builder.graph
        is_placed_late = name == "__setitem__" and _is_run_time(tracer, args[0])
        if isinstance(owner, Rows) or is_later or is_placed_late:
            rows = lists.for_changing(tracer, owner, args[-1] if args and name != "pop" else None)
            return lists.METHODS[name](tracer, rows, *args)
    if isinstance(owner, Rows):
        raise Unsupported(
            "list", f"list.{name}() is not captured on a list that changes at run time"
        )
    if name not in _READING:
        tracer.memory.change(owner)
    if name == "update" and isinstance(owner, dict):
        return tracer.evaluate(method, owner, dict_(tracer, *args, **kwargs))
    if name == "extend":
        args = tuple(tracer.call(list, (arg,)) for arg in args)
    elif isinstance(owner, set | frozenset | slice) or name in ("index", "count"):
        owner = owner if isinstance(owner, set) else tracer.concrete(owner)
        args = tracer.concrete(args)
    elif name not in _CHANGING | _READING:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__}.{name}() is not captured")
    elif name != "append":  # the first argument is a key or a position
        args = (*tracer.concrete(args[:1]), *args[1:])
    return tracer.evaluate(method, owner, *args, **kwargs)


_READING = {"copy", "count", "get", "index", "indices", "items", "keys", "values"}
_CHANGING = {
    *("__delitem__", "__setitem__", "add", "append", "clear", "discard", "extend", "insert"),
    *("pop", "popitem", "reverse", "setdefault", "update"),
}
