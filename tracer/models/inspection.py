"""These are the models of the builtins that ask what a value is, or what it has."""

import abc
import types
import weakref
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pijit._support.classes import class_attribute
from pijit._support.devices import device_class
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import library_of
from pijit._support.trees import leaves
from pijit.ir.sizes import Size
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills
from pijit.tracer.models.attributes import NoSuchAttribute, load_attribute
from pijit.tracer.models.operators import is_python_number
from pijit.tracer.models.registry import handles
from pijit.tracer.state.kinds import class_of, is_object, real_class
from pijit.tracer.state.values import Array, Symbolic, Target, Thing

_NO_ITERATORS = (dict, frozenset, list, set, str, tuple, np.ndarray)
_OWN_CLASS = vars(object)["__class__"]
_BY_CLASS_ALONE = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)


@handles(type)
def type_(tracer: Tracer, thing: Thing, /) -> type:
    if isinstance(thing, Array) and tracer.reader.boxed_class:
        raise Unsupported("run-time-value", "the code asks whether a value is a Tensor")
    _refuse_if_cupy_differs(tracer, thing, lambda kind: kind)
    return _inspected_class(thing)


def _refuse_if_cupy_differs(tracer: Tracer, thing: Thing, ask: Callable[[type], object]) -> None:
    """Refuse a question that CuPy's arrays answer otherwise, if any is an input."""
    is_numpys = isinstance(thing, Array) and not is_python_number(thing)
    device = device_class() if is_numpys and tracer.reader.is_resident else None
    is_own_code = device and library_of(tracer.frames[-1].function.code.co_filename) == "pijit"
    if device and not is_own_code and ask(device) != ask(class_of(thing)):
        raise Unsupported("run-time-value", "the code asks whether a value is CuPy's or NumPy's")


def _inspected_class(thing: Thing) -> type:
    if isinstance(thing, Iterator):  # it may stand for one of another class
        raise Unsupported("run-time-value", "the class of an iterator is inspected")
    return real_class(class_of(thing))


@handles(isinstance)
def isinstance_(tracer: Tracer, thing: Thing, classes: Thing, /) -> Thing:
    classes = tracer.concrete(classes)
    for kind in _classes_in(classes):
        if isinstance(kind, type) and type(kind).__instancecheck__ not in _BY_CLASS_ALONE:
            raise Unsupported("opaque-call", f"{kind.__name__} has its own instance check")
    if is_object(thing) and (
        class_attribute(class_of(thing), "__class__") is not _OWN_CLASS
        or class_of(thing) in weakref.ProxyTypes
    ):
        raise Unsupported("attribute", f"a {class_of(thing).__name__} may claim another class")
    if isinstance(thing, Iterator) and all(x in _NO_ITERATORS for x in _classes_in(classes)):
        return False
    answer = issubclass_(tracer, _inspected_class(thing), classes)
    _refuse_if_cupy_differs(tracer, thing, lambda kind: issubclass(kind, classes))
    boxed_class = tracer.reader.boxed_class if isinstance(thing, Array) else None
    if boxed_class and issubclass(boxed_class, classes) != answer:
        raise Unsupported("run-time-value", "the code asks whether a value is a Tensor")
    return answer


@handles(issubclass)
def issubclass_(tracer: Tracer, kind: Thing, classes: Thing, /) -> Thing:
    kind, classes = tracer.concrete((kind, classes))
    answer = tracer.evaluate(issubclass, kind, classes)
    if any(type(each) is not type for each in _classes_in(classes)):  # they may register others
        source = tracer.reader.fixed(kind, getattr(kind, "__name__", "a class"))
        tracer.reader.guards.require(f"issubclass({{0}}, {{1}}) is {answer}", source, classes)
    return answer


def _classes_in(classes: object) -> list[object]:
    unions = (x.__args__ if isinstance(x, types.UnionType) else [x] for x in leaves(classes))
    return [kind for union in unions for kind in union]


@handles(callable)
def callable_(tracer: Tracer, thing: Thing, /) -> bool:
    return any("__call__" in vars(base) for base in class_of(thing).__mro__)


@handles(getattr)
def getattr_(tracer: Tracer, owner: Thing, name: Thing, /, *default: Thing) -> Thing:
    name = tracer.concrete(name)
    if not isinstance(name, str) or len(default) > 1:
        raise WouldRaise("getattr() takes a name and one default")
    _refuse_if_cupy_differs(tracer, owner, lambda kind: hasattr(kind, name))
    depth = len(tracer.frames)
    try:
        return load_attribute(tracer, owner, name)
    except NoSuchAttribute:
        if not default or len(tracer.frames) > depth:  # a property's frame may have handlers
            raise
        return default[0]


@handles(hasattr)
def hasattr_(tracer: Tracer, owner: Thing, name: Thing, /) -> bool:
    if isinstance(owner, Array | Size) and not tracer.reader.boxed_inputs:
        _refuse_if_cupy_differs(tracer, owner, lambda kind: tracer.evaluate(hasattr, kind, name))
        return bool(tracer.evaluate(hasattr, class_of(owner), name))
    absent = Symbolic()
    return getattr_(tracer, owner, name, absent) is not absent


@handles(polyfills.has_flag)
def has_flag(tracer: Tracer, kind: type, flag: int, /) -> bool:
    return polyfills.has_flag(kind, flag)


@handles(polyfills.is_float)
def is_float(tracer: Tracer, thing: Thing, /) -> bool:
    return issubclass(class_of(thing), float | np.inexact)


@handles(polyfills.has_identity)
def has_identity(tracer: Tracer, thing: Thing, /) -> bool:
    return not issubclass(class_of(thing), int | float | complex | str | tuple | np.generic)


@handles(np.isscalar)
def isscalar(tracer: Tracer, element: Thing) -> bool:
    _refuse_if_cupy_differs(tracer, element, lambda kind: issubclass(kind, np.ScalarType))
    return issubclass(class_of(element), np.ScalarType)


def _dtype_query(function: Target, tracer: Tracer, *args: Thing, **options: Thing) -> Thing:
    def sample(thing: Thing) -> object:
        if is_python_number(thing):
            return class_of(thing)(1)
        return np.ones((), thing.held.dtype) if isinstance(thing, Array) else tracer.concrete(thing)

    return tracer.evaluate(function, *map(sample, args), **tracer.concrete(options))


_function: Callable[..., object]
for _function in (np.result_type, np.iscomplexobj, np.isrealobj):
    handles(_function)(partial(_dtype_query, _function))
