"""These are the models of Python's operators."""

import operator
from functools import partial

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import MAPPINGS
from pijit.ir.sizes import Size
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.scalars import OPERATORS
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import arrays, lists, objects, polyfills, sparse
from pijit.tracer.models.attributes import special_method
from pijit.tracer.models.registry import handles
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.exceptions import Raised
from pijit.tracer.state.kinds import class_of, is_atom, is_container, is_object, is_sequence
from pijit.tracer.state.values import (
    Array,
    Growing,
    Instance,
    Object,
    Outside,
    Range,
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

ARITHMETIC = {*OPERATORS, *_IN_PLACE}


def is_python_number(thing: Thing) -> bool:
    return class_of(thing) in (bool, int, float, complex)


def _operate(function: Target, tracer: Tracer, *args: Thing) -> Thing:
    if any(map(sparse.is_sparse, args)):
        return sparse.operate(tracer, function, *args)
    if any(map(is_object, args)):
        return objects.operate(tracer, function, args)
    args = tuple(tracer.concrete(arg) if isinstance(arg, Text) else arg for arg in args)
    has_array = any(map(arrays.is_mutable, args))
    if function is operator.add and not has_array and any(isinstance(x, Rows) for x in args):
        return tracer.call_polyfill(polyfills.joined, *args)
    if function is operator.mul:
        items, times = args if type(args[0]) is list else args[::-1]
        if (rows := lists.repeated(tracer, items, times)) is not None:
            return rows
    if function in (operator.eq, operator.ne) and not has_array:
        equal = _plainly_equal(tracer, *args)
        if equal is not None:
            return equal == (function is operator.eq)
    has_container = any(is_container(arg) or isinstance(arg, str | Rows) for arg in args)
    has_number = any(isinstance(arg, Array | Size) for arg in args)
    if has_number and any(x is None for x in args) and function not in (operator.eq, operator.ne):
        raise WouldRaise("None is an operand", TypeError)
    if has_array or (has_number and not has_container):
        return arrays.call_definition(tracer, function, args, {})
    # Joining or repeating containers leaves their items alone. The rest needs constants.
    joins = function in (operator.add, operator.mul, operator.or_)
    joins &= not any(isinstance(arg, np.generic) for arg in args)
    operands = [arg if joins and is_container(arg) else tracer.concrete(arg) for arg in args]
    return tracer.admit(tracer.evaluate(function, *operands))


def _plainly_equal(tracer: Tracer, *sides: Thing) -> bool | None:
    """Compare two things for equality by their kinds or items, or return None if unclear."""
    if len(sides) != 2:
        raise WouldRaise("a comparison takes two operands")
    if all(map(is_sequence, sides)):
        same_kind = isinstance(sides[0], list) == isinstance(sides[1], list)
        return same_kind and bool(tracer.call_polyfill(polyfills.sequences_equal, *sides))
    others = [side for side in sides if not is_python_number(side)]
    if len(others) == 1 and (others[0] is None or type(others[0]) in (str, tuple, list)):
        return False
    return None


def _operate_in_place(function: Target, tracer: Tracer, left: Thing, right: Thing) -> Thing:
    plain = _IN_PLACE[function]
    if arrays.is_mutable(left):
        result = tracer.memory.value_of(tracer.call(plain, (left, right)))
        if plain is operator.matmul and result.ndim != left.held.ndim:
            raise WouldRaise("`@=` must keep the shape of its target")
        keeps_shape = conformed(result, left.held.shape) if plain is operator.matmul else result
        return arrays.update(tracer, left, keeps_shape)
    if is_object(left):
        return objects.operate(tracer, function, (left, right))
    if class_of(left) is list and plain is operator.add and class_of(right) in (list, tuple):
        tracer.call(list.extend, (left, right))
        return left
    if isinstance(left, list | dict | set | Growing | Rows | sparse.Sparse):
        raise Unsupported("side-effect", f"this {class_of(left).__name__} is updated in place")
    return tracer.call(plain, (left, right))


for _function in (*OPERATORS, operator.matmul):
    handles(_function)(partial(_operate, _function))
for _function in _IN_PLACE:
    handles(_function)(partial(_operate_in_place, _function))


def call_special(tracer: Tracer, owner: Object, name: str, *args: Thing) -> Thing:
    method = special_method(tracer, owner, name)
    if method is None:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__} has no {name}")
    return tracer.call(method, args)


def _is_new(thing: Thing) -> bool:
    return isinstance(thing, Instance) or (isinstance(thing, Rows) and thing.source is None)


@handles(operator.is_)
def is_(tracer: Tracer, left: Thing, right: Thing, /) -> bool:
    if left is right and not isinstance(left, Raised):  # which stands for all of its class
        return True
    if class_of(left) is not class_of(right):
        return False
    if isinstance(left, Outside) and isinstance(right, Outside):
        tracer.reader.guards.require_identity(left.source, right.source, left.real is right.real)
        return left.real is right.real
    if _is_new(left) or _is_new(right):
        return False
    if not (_is_named(left) and _is_named(right)):
        raise Unsupported("run-time-value", "the identity of two objects is compared")
    return False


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
    if isinstance(thing, Range | Rows | Growing):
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
    if is_sequence(container) and not tracer.is_constant((container, item)):
        return tracer.call_polyfill(polyfills.sequence_contains, container, item)
    if not isinstance(container, dict | type({}.keys())):
        container = tracer.concrete(container)
    return tracer.evaluate(operator.contains, container, tracer.concrete(item))


def is_run_time(tracer: Tracer, index: Thing) -> bool:
    is_unknown = isinstance(index, Size) and tracer.builder.hint(index) is None
    return is_unknown or isinstance(index, Array)


@handles(operator.getitem)
def getitem(tracer: Tracer, owner: Thing, key: Thing, /) -> Thing:
    if isinstance(owner, Array | np.generic):
        return arrays.call_definition(tracer, operator.getitem, (owner, key), {})
    if is_object(owner):
        return call_special(tracer, owner, "__getitem__", key)
    if isinstance(owner, Growing):
        return lists.get_from_growing(tracer, owner, key)
    if isinstance(owner, Rows) or (is_sequence(owner) and is_run_time(tracer, key)):
        return lists.get(tracer, lists.for_reading(tracer, owner), key)
    owner = tracer.concrete(owner) if isinstance(owner, Range | Text) else owner
    if not is_container(owner) and not isinstance(owner, str | bytes | range | tuple):
        raise Unsupported("opaque-call", f"a {class_of(owner).__name__} is subscripted")
    return tracer.evaluate(operator.getitem, owner, tracer.concrete(key))


def _change_item(name: str, tracer: Tracer, owner: Thing, key: Thing, /, *value: Thing) -> None:
    if isinstance(owner, Array) and value:
        return arrays.set_item(tracer, owner, key, *value)
    if is_object(owner):
        call_special(tracer, owner, name, key, *value)
        return None
    if class_of(owner) not in (list, *MAPPINGS):
        raise Unsupported("side-effect", f"an item of a {class_of(owner).__name__} is changed")
    tracer.call(getattr(class_of(owner), name), (owner, key, *value))


handles(operator.setitem)(partial(_change_item, "__setitem__"))
handles(operator.delitem)(partial(_change_item, "__delitem__"))
