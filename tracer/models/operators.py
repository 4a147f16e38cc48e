"""These are the models of Python's operators."""

import operator
from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import MAPPINGS
from pijit.ir.sizes import Size
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.indexing import position_in
from pijit.ops.numpy.scalars import OPERATORS
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import unpickled
from pijit.tracer.heap.cells import reference_of
from pijit.tracer.models import arrays, keys, lists, objects, polyfills, sparse, tables
from pijit.tracer.models.attributes import special_method
from pijit.tracer.models.keys import is_run_time
from pijit.tracer.models.registry import handles
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.breaks import IdentityLost
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.exceptions import Raised
from pijit.tracer.state.kinds import (
    class_of,
    is_atom,
    is_container,
    is_object,
    is_sequence,
    real_class,
)
from pijit.tracer.state.values import (
    PICKLED,
    TEXTS,
    Array,
    Growing,
    Instance,
    Object,
    Outside,
    Range,
    Record,
    Replay,
    Rows,
    Symbolic,
    Target,
    Text,
    Thing,
)

_IN_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
}

_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_TAKING_NONE = (operator.eq, operator.ne)
ARITHMETIC = {*OPERATORS, *_IN_PLACE}


def is_python_number(thing: Thing) -> bool:
    return class_of(thing) in (bool, int, float, complex)


def _operate(function: Target, tracer: Tracer, *args: Thing) -> Thing:
    if any(map(sparse.is_sparse, args)):
        return sparse.operate(tracer, function, *args)
    if function in (operator.eq, operator.ne) and len(args) == 2 and _have_rows(*args):
        same = keys.same_key(tracer, *args)
        return same if function is operator.eq else not_(tracer, same)
    if any(map(is_object, args)):
        is_set = type(args[0]) is set and issubclass(class_of(args[-1]), Restated)
        return objects.operate(
            tracer, function, (tracer.heap.restate(args[0]), *args[1:]) if is_set else args
        )
    for each in args:
        if isinstance(each, Growing):
            tracer.heap.demand(each.source)
    args = tuple(tracer.concrete(arg) if isinstance(arg, Text) else arg for arg in args)
    has_array = any(map(arrays.is_mutable, args))
    are_sequences = len(args) == 2 and all(map(_is_any_sequence, args))
    if function is operator.add and are_sequences and any(isinstance(x, Rows) for x in args):
        return tracer.call_polyfill(polyfills.joined, *args)
    if function in _ORDERINGS:
        keys.require_order_in_a_sort(tracer, args)
    if function in _ORDERINGS and are_sequences and not tracer.is_constant(args):
        if len({issubclass(class_of(each), list) for each in args}) > 1:
            raise WouldRaise("a list is compared with a tuple")
        return tracer.call_polyfill(polyfills.sequences_ordered, function, *args)
    if function is operator.mul:
        items, times = args if class_of(args[0]) is list else args[::-1]
        if (rows := lists.repeated(tracer, items, times)) is not None:
            return rows
    if function in (operator.eq, operator.ne) and not has_array:
        equal = _plainly_equal(tracer, *args)
        if equal is not None:
            return equal if function is operator.eq else tracer.call(operator.not_, (equal,))
    has_container = any(is_container(arg) or isinstance(arg, str | Rows) for arg in args)
    has_number = any(isinstance(arg, Array | Size) for arg in args)
    is_known = has_number or any(map(_is_any_sequence, args))
    if is_known and any(x is None for x in args) and function not in _TAKING_NONE:
        raise WouldRaise("None is an operand", TypeError)
    is_mixed = any(map(_is_any_sequence, args)) and any(map(is_python_number, args))
    if is_mixed and function is not operator.mul:
        raise WouldRaise("a sequence is combined with a number")
    is_numpys = any(issubclass(class_of(arg), np.generic) for arg in args)
    is_spread = is_numpys and function is not operator.mul and any(map(_is_any_sequence, args))
    if (
        has_array
        or (has_number and not has_container)
        or (is_spread and not tracer.is_constant(args))
    ):
        return arrays.call_definition(tracer, function, args, {})
    # Joining or repeating containers leaves their items alone. The rest needs constants.
    joins = function in (operator.add, operator.mul, operator.or_)
    joins &= not any(isinstance(arg, np.generic) for arg in args)
    operands = [arg if joins and is_container(arg) else tracer.concrete(arg) for arg in args]
    return tracer.admit(tracer.evaluate(function, *operands))


def _plainly_equal(tracer: Tracer, *sides: Thing) -> Thing:
    """Compare two things for equality by their kinds or items, or return None if unclear."""
    if len(sides) != 2:
        raise WouldRaise("a comparison takes two operands")
    if all(map(_is_any_sequence, sides)):
        same_kind = len({issubclass(class_of(each), list) for each in sides}) == 1
        return same_kind and tracer.call_polyfill(polyfills.sequences_equal, *sides)
    others = [side for side in sides if not is_python_number(side)]
    if len(others) == 1 and (others[0] is None or class_of(others[0]) in (str, tuple, list)):
        return False
    if any(map(_is_any_sequence, sides)) and any(x is None or type(x) is str for x in sides):
        return False
    return None


def _is_any_sequence(thing: Thing) -> bool:
    return is_sequence(thing) or isinstance(thing, Rows)


def _have_rows(a: Thing, b: Thing) -> bool:
    """Return whether `==` compares the two by their rows, as strings in the heap or by identity."""
    is_word = any(isinstance(x, Record) and class_of(x) is str for x in (a, b))
    is_plain = (keys.has_a_row(x) or x is None or is_python_number(x) for x in (a, b))
    return is_word and all(is_plain)


def _operate_in_place(function: Target, tracer: Tracer, left: Thing, right: Thing) -> Thing:
    plain = _IN_PLACE[function]
    if sparse.is_sparse(left) or (sparse.is_sparse(right) and arrays.is_mutable(left)):
        return sparse.operate(tracer, function, left, right)
    if arrays.is_mutable(left):
        result = tracer.memory.value_of(tracer.call(plain, (left, right)))
        if plain is operator.matmul and result.ndim != left.held.ndim:
            raise WouldRaise("`@=` must keep the shape of its target")
        keeps_shape = conformed(result, left.held.shape) if plain is operator.matmul else result
        return arrays.update(tracer, left, keeps_shape)
    is_changeable = (
        issubclass(kind := class_of(left), Restated) and real_class(kind) is not frozenset
    )
    if is_changeable and not hasattr(kind, f"__{function.__name__}__"):  # it must not just rebind
        raise Unsupported("side-effect", f"this {kind.__name__} is updated in place")
    if is_object(left):
        return objects.operate(tracer, function, (left, right))
    if class_of(left) is list and plain is operator.add and class_of(right) in (list, tuple, range):
        tracer.call(list.extend, (left, right))
        return left
    if type(left) is set and plain in (operator.or_, operator.sub, operator.and_):
        return objects.operate(tracer, function, (tracer.heap.restate(left), right))
    if class_of(left) is list and plain is not operator.mul and is_python_number(right):
        raise WouldRaise("a list is combined with a number")
    if class_of(left) in (list, set, *MAPPINGS):
        raise Unsupported("side-effect", f"this {class_of(left).__name__} is updated in place")
    return tracer.call(plain, (left, right))


for _function in (*OPERATORS, operator.matmul):
    handles(_function)(partial(_operate, _function))
for _function in _IN_PLACE:
    handles(_function)(partial(_operate_in_place, _function))


def call_special(tracer: Tracer, owner: Object, name: str, *args: Thing) -> Thing:
    if isinstance(owner, Record) and class_of(owner) is dict:
        return tables.call_record_method(tracer, owner, name, args, {})
    if isinstance(owner, Outside) and class_of(owner) in (dict, tuple):  # which was left closed
        tracer.heap.demand(owner.source)
    method = special_method(tracer, owner, name)
    if method is None:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__} has no {name}")
    return tracer.call(method, args)


@handles(operator.is_)
def is_(tracer: Tracer, left: Thing, right: Thing, /) -> Thing:
    if left is right and not isinstance(left, Raised):  # which stands for all of its class
        return True
    kind, sides = real_class(class_of(left)), (left, right)
    if kind is not real_class(class_of(right)):
        return False
    sources = [
        x.source if isinstance(x, Outside | Growing) else tracer.reader.source_of(x) for x in sides
    ]
    if sources[0] and sources[1] and kind not in (tuple, frozenset, str):
        is_same = (
            isinstance(left, Outside) and isinstance(right, Outside) and left.real is right.real
        )
        tracer.reader.guards.require_identity(sources[0], sources[1], is_same)
        return is_same  # as a container has only one stand-in
    references = [each for each in map(reference_of, sides) if each is not None]
    if references and kind not in (str, tuple):
        references = [tracer.heap.reference(x, None) for x in sides] if any(sources) else references
        if len(references) == 2 and not any(each.pool.is_read_only for each in references):
            a, b = references
            return a.pool is b.pool and tracer.call(operator.eq, (a.row, b.row))
    if kind in (list, dict) or any(isinstance(each, Instance) for each in sides):
        return False  # one of them is the tracer's own
    if _is_named(left) and _is_named(right):
        return False
    if issubclass(kind, int | float | complex | np.number | tuple):
        raise IdentityLost
    raise Unsupported("run-time-value", "the identity of two objects is compared")


@handles(operator.index)
def index(tracer: Tracer, number: Thing, /) -> Thing:
    is_array = isinstance(number, Array) and number.held.dtype.kind in "iu" and not number.held.ndim
    if not (is_array or issubclass(class_of(number), int | np.integer)):
        raise Unsupported("call-form", f"a {class_of(number).__name__} is taken for an index")
    return tracer.call(int, (number,))


@handles(operator.is_not)
def is_not(tracer: Tracer, left: Thing, right: Thing, /) -> Thing:
    return not_(tracer, is_(tracer, left, right))


def _is_named(thing: Thing) -> bool:
    has_name = is_atom(thing) and hasattr(thing, "__name__" if callable(thing) else "name")
    return has_name or isinstance(thing, bool | type | np.ufunc)


@handles(operator.truth, bool)
def truth(tracer: Tracer, thing: Thing = False, /) -> Thing:
    if isinstance(thing, Encoded):
        raise Unsupported("data-type", f"the truth of a {class_of(thing).__name__} is tested")
    if isinstance(thing, Array | Size):
        return arrays.call_definition(tracer, bool, (thing,), {})
    if isinstance(thing, Text):
        return bool(tracer.concrete(thing))
    if isinstance(thing, Range | Rows | Growing) or (
        isinstance(thing, Record) and class_of(thing) is dict
    ):
        return truth(tracer, tracer.call(len, (thing,)))
    if is_object(thing):
        for name in ("__bool__", "__len__"):
            if (method := special_method(tracer, thing, name)) is not None:
                return truth(tracer, tracer.call(method))
    return isinstance(thing, Symbolic) or bool(tracer.evaluate(bool, thing))


@handles(operator.not_)
def not_(tracer: Tracer, thing: Thing, /) -> Thing:
    known = truth(tracer, thing)
    if isinstance(known, bool):
        return not known
    return arrays.call_definition(tracer, operator.not_, (known,), {})


@handles(operator.contains)
def contains(tracer: Tracer, container: Thing, item: Thing, /) -> Thing:
    if is_object(container):
        return truth(tracer, call_special(tracer, container, "__contains__", item))
    if isinstance(container, dict | set | frozenset) and is_run_time(tracer, item):
        if not container or type(container) is dict or len(container) > lists.MOST_SELECTED:
            return tables.call_method(tracer, container, "__contains__", item)
        keys.place_of(tracer, item)  # for its errors
        return tracer.call_polyfill(polyfills.sequence_contains, tuple(container), item)
    if isinstance(container, Range | range) and is_run_time(tracer, item) and class_of(item) is int:
        return tracer.call_polyfill(
            polyfills.is_in_range, item, container.start, container.stop, container.step
        )
    if isinstance(container, Rows | Growing) or (
        is_sequence(container) and not tracer.is_constant((container, item))
    ):
        return tracer.call_polyfill(polyfills.sequence_contains, container, item)
    if not isinstance(container, dict | type({}.keys())):
        container = tracer.concrete(container)
    return tracer.evaluate(operator.contains, container, tracer.concrete(item))


@handles(operator.getitem)
def getitem(tracer: Tracer, owner: Thing, key: Thing, /) -> Thing:
    if isinstance(owner, Array | np.generic):
        return arrays.call_definition(tracer, operator.getitem, (owner, key), {})
    if isinstance(owner, Instance) and PICKLED in owner.attributes:
        return _item_of_a_result(tracer, owner.attributes, tracer.concrete(key))
    if sparse.is_sparse(owner):
        return sparse.operate(tracer, operator.getitem, owner, key)
    if is_object(owner):
        return call_special(tracer, owner, "__getitem__", key)
    if isinstance(owner, Growing):
        return lists.get_from_growing(tracer, owner, key)
    if isinstance(owner, Rows) or (is_sequence(owner) and is_run_time(tracer, key)):
        return lists.get(tracer, owner, key)
    if type(owner) is dict and is_run_time(tracer, key):
        return tables.call_method(tracer, owner, "__getitem__", key)
    is_computed = isinstance(owner, Range) or (type(owner) is range and is_run_time(tracer, key))
    if is_computed and isinstance(owner, Range | range) and not isinstance(key, slice):
        items: Any = tracer.call(iter, (owner,))  # which refuses numbers that may overflow
        return owner.start + position_in(lists.index(tracer, key), items.length) * owner.step
    owner = tracer.concrete(owner) if isinstance(owner, Range | Text) else owner
    if owner is None or is_python_number(owner):
        raise WouldRaise(f"a {class_of(owner).__name__} is subscripted")
    if not is_container(owner) and not isinstance(owner, str | bytes | range | tuple):
        raise Unsupported("opaque-call", f"a {class_of(owner).__name__} is subscripted")
    return tracer.evaluate(operator.getitem, owner, tracer.concrete(key))


def _item_of_a_result(tracer: Tracer, items: dict[str, Thing], key: str) -> Thing:
    if key in tracer.concrete(items[TEXTS]):
        return Text(Replay(operator.getitem, (Replay(unpickled, (items[PICKLED],), {}), key), {}))
    if key not in items:
        raise Unsupported("attribute", f"`{key}` of a solver's result is not captured")
    return items[key]


def _change_item(name: str, tracer: Tracer, owner: Thing, key: Thing, /, *value: Thing) -> None:
    if isinstance(owner, Array) and value:
        return arrays.set_item(tracer, owner, key, *value)
    if sparse.is_sparse(owner) and value:
        sparse.operate(tracer, operator.setitem, owner, key, *value)
        return None
    if is_object(owner):
        call_special(tracer, owner, name, key, *value)
        return None
    if owner is None or class_of(owner) is tuple or is_python_number(owner):
        raise WouldRaise(f"an item of a {class_of(owner).__name__} is changed")
    if class_of(owner) not in (list, *MAPPINGS):
        raise Unsupported("side-effect", f"an item of a {class_of(owner).__name__} is changed")
    tracer.call(getattr(class_of(owner), name), (owner, key, *value))


handles(operator.setitem)(partial(_change_item, "__setitem__"))
handles(operator.delitem)(partial(_change_item, "__delitem__"))
