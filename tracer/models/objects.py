"""These models make objects of the user's classes, assign to them, and apply their operators."""

import collections
import functools
import operator
import types
from typing import Any

from pijit._support.classes import ABSENT, class_attribute
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import library_of
from pijit.ops.sparse.entries import is_sparse_class
from pijit.tracer.bytecode.decoder import free_variable
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.census import NUMBERS
from pijit.tracer.models import hosts
from pijit.tracer.models.attributes import of_class, special_method
from pijit.tracer.models.registry import handles
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.kinds import class_of, is_object
from pijit.tracer.state.values import (
    Args,
    Function,
    Instance,
    Kwargs,
    Object,
    Outside,
    Record,
    Replay,
    Super,
    Target,
    Thing,
)

_PLAIN_NEW = (object.__new__, types.SimpleNamespace.__new__)
_PLAIN_SETTERS = (object.__setattr__, types.SimpleNamespace.__setattr__)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def is_plain_class(kind: Any) -> bool:
    is_usual = type(kind).__call__ is type.__call__ and any(kind.__new__ is x for x in _PLAIN_NEW)
    is_abstract = getattr(kind, "__abstractmethods__", ())
    return is_usual and not hasattr(kind, "__del__") and not is_abstract


@handles(object.__new__)
def _new(tracer: Tracer, kind: Any, /) -> Instance:
    if not isinstance(kind, type) or not is_plain_class(kind):
        raise Unsupported("opaque-call", "object.__new__() is captured for a plain class")
    source = tracer.reader.fixed(kind, kind.__name__)
    tracer.reader.guards.require("{0}.__new__ is {1}", source, kind.__new__)
    instance: Instance = tracer.memory.note(Instance(kind))
    return instance


def construct(tracer: Tracer, kind: type, args: Args, kwargs: Kwargs) -> Instance:
    instance = _new(tracer, kind)
    initialise = of_class(tracer, kind, "__init__")
    if initialise is object.__init__ and (args or kwargs):
        raise WouldRaise(f"{kind.__name__}() takes no arguments")
    if tracer.call(initialise, (instance, *args), kwargs) is not None:
        raise WouldRaise("__init__() gives a result")
    return instance


@handles(types.SimpleNamespace.__init__)
def _fill_namespace(tracer: Tracer, namespace: Thing, /, **attributes: Thing) -> None:
    if not isinstance(namespace, Instance):
        raise Unsupported("side-effect", "an outside namespace is initialised again")
    for name, value in attributes.items():
        tracer.memory.assign(namespace, namespace.attributes, name, value)


@handles(functools.partial)
def partial(tracer: Tracer, function: Thing, /, *args: Thing, **keywords: Thing) -> Instance:
    if not tracer.call(callable, (function,)):
        raise WouldRaise("partial() needs a callable")
    return Instance(functools.partial, {"func": function, "args": args, "keywords": keywords})


@handles(collections.namedtuple)
def _named_tuple_class(tracer: Tracer, *args: Thing, **options: Thing) -> Thing:
    """Make the class for the trace to use. A call that shows it makes one of its own."""
    options = {"module": tracer.frames[-1].function.globals.get("__name__"), **options}  # type: ignore[dict-item]
    call = Replay(collections.namedtuple, *tracer.concrete((args, options)))
    kind = tracer.evaluate(call.function, *call.args, **call.kwargs)
    tracer.remade[id(kind)] = kind, call
    return kind


@handles(object.__init__)
def _initialise(tracer: Tracer, instance: Thing, /) -> None:
    pass


@handles(super)
def super_(tracer: Tracer, *args: Thing) -> Super:
    if not args:
        args = _implicit_super_arguments(tracer)
    if len(args) != 2 or not isinstance(args[0], type) or not is_object(args[1]):
        raise Unsupported("call-form", "super() is captured for an instance")
    if args[0] not in class_of(args[1]).__mro__:
        raise WouldRaise("super() is given an object of another class")
    return Super(args[0], args[1])


@handles(setattr)
def set_attribute(tracer: Tracer, owner: Thing, name: Thing, value: Thing, /) -> None:
    name = tracer.concrete(name)
    if type(owner) is types.ModuleType and type(name) is str and not hasattr(type(owner), name):
        return tracer.effects.set_global(vars(owner), name, value)
    if owner is None or class_of(owner) in NUMBERS:
        raise WouldRaise(f".{name} of a {class_of(owner).__name__} is assigned")
    if isinstance(owner, Function) and _is_new_tag(tracer, owner, name, value):
        return tracer.memory.assign(owner, owner.attributes, name, value)
    if not isinstance(owner, Outside | Instance | Record):
        raise Unsupported("side-effect", f".{name} of a {class_of(owner).__name__} is assigned")
    is_own_code = library_of(tracer.frames[-1].function.code.co_filename) == "pijit"
    if issubclass(class_of(owner), Restated) and not is_own_code:
        raise Unsupported("side-effect", f".{name} of a {class_of(owner).__name__} is assigned")
    setter = of_class(tracer, class_of(owner), "__setattr__")
    is_plain = any(setter is each for each in _PLAIN_SETTERS)
    tracer.call(object.__setattr__ if is_plain else setter, (owner, name, value))


def _is_new_tag(tracer: Tracer, function: Function, name: Thing, value: Thing) -> bool:
    """Return whether a function that was just made gets a number, as in `event.terminal = True`."""
    is_new = function.outside is None and tracer.memory.birthplace(function) is tracer.builder.graph
    return is_new and type(name) is str and name[:2] != "__" and class_of(value) in NUMBERS


@handles(object.__setattr__)
def _set_plainly(tracer: Tracer, owner: Thing, name: Thing, value: Thing, /) -> None:
    kind, name = class_of(owner), tracer.concrete(name)
    if (
        not isinstance(owner, Outside | Instance | Record)
        or hosts.is_hosted(kind)
        or type(name) is not str
        or kind is functools.partial
        or (is_sparse_class(kind) and name != "data")  # the rest is read as it was given
    ):
        raise Unsupported("side-effect", f".{name} of a {kind.__name__} is assigned")
    found = class_attribute(kind, name)
    if type(found) is property:
        tracer.call(of_class(tracer, kind, name, "fset"), (owner, value))
        return
    holder = found.__objclass__ if isinstance(found, types.MemberDescriptorType) else None
    is_slot = hasattr(holder, "__slots__")
    is_described = hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")
    if not is_slot and (is_described or not kind.__dictoffset__):
        raise Unsupported("side-effect", f".{name} of a {kind.__name__} is not plain data")
    if found is ABSENT:
        source = tracer.reader.fixed(kind, kind.__name__)
        tracer.reader.guards.require("not hasattr({0}, {1})", source, name)
    if isinstance(owner, Instance):
        tracer.heap.moves_before_a_change(owner)
    if isinstance(owner := tracer.reader.settled(owner), Record):
        tracer.heap.assign(owner, name, value)
    elif isinstance(owner, Instance):
        tracer.memory.assign(owner, owner.attributes, name, value)
    else:
        assert isinstance(owner, Outside)
        tracer.effects.set_attribute(owner.real, owner.source, name, value)


def operate(tracer: Tracer, function: Target, args: Args) -> Thing:
    """Trace an operator that has an object of the user's among its operands."""
    name, (left, *others) = function.__name__.strip("_"), args
    tries = [(left, f"__{name}__", others)]
    if others:
        (right,) = others
        plain = name[1:] if hasattr(operator, f"__{name[1:]}__") and name[0] == "i" else name
        tries += [(left, f"__{plain}__", others)] * (plain != name)
        if class_of(left) is not class_of(right) or plain in _MIRRORED:
            tries.append((right, f"__{_MIRRORED.get(plain, f'r{plain}')}__", [left]))
        is_number = class_of(left) in (bool, int, float, complex, type(None))
        is_derived = issubclass(class_of(right), (class_of(left), int, float, complex))
        if not (is_object(left) or is_number) or (
            is_derived and is_object(right) and class_of(right) is not class_of(left)
        ):
            raise Unsupported("opaque-call", f"a {class_of(right).__name__} is a right operand")
    is_equality = name in ("eq", "ne")
    for owner, method_name, rest in tries:
        if not is_object(owner):
            if owner is left:
                continue  # Python's numbers decline other objects
            if is_equality and (owner is None or class_of(owner) in (int, float, str, tuple)):
                continue
            break
        if is_equality and (found := _inherited_equality(tracer, owner, name, *rest)) is not None:
            if found is not NotImplemented:
                return found
            continue
        method = special_method(tracer, owner, method_name)
        result = NotImplemented if method is None else tracer.call(method, tuple(rest))
        if result is not NotImplemented:
            return result
    else:
        if is_equality:
            return tracer.call(operator.is_ if name == "eq" else operator.is_not, args)
    raise Unsupported("opaque-call", f"no Python method does the operator {name}")


def _inherited_equality(tracer: Tracer, owner: Object, name: str, other: Thing) -> Thing:
    """Return what `object`'s own `==` or `!=` gives, or None if the class has a method for it."""
    kind = class_of(owner)
    if issubclass(kind, Restated):
        raise Unsupported("opaque-call", f"a {kind.__name__} is compared at run time")
    if class_attribute(kind, f"__{name}__") is not vars(object)[f"__{name}__"]:
        return None
    of_class(tracer, kind, f"__{name}__")  # for its guard
    if name == "eq" or _inherited_equality(tracer, owner, "eq", other) is not None:
        return NotImplemented  # type: ignore[no-any-return]
    equal = tracer.call(special_method(tracer, owner, "__eq__"), (other,))
    return equal if equal is NotImplemented else tracer.call(operator.not_, (equal,))


def _implicit_super_arguments(tracer: Tracer) -> Args:
    """Return the class and the object, which a bare `super()` finds in its caller's frame."""
    frame, force = tracer.frames[-1], tracer.reader.force
    code, variables = frame.function.code, frame.variables
    if "__class__" not in code.co_freevars or not code.co_argcount:
        raise WouldRaise("super() is called outside a method")
    first = variables.get(name := code.co_varnames[0])
    first = frame.cell(name).content if name in code.co_cellvars else first
    return force(frame.cell(free_variable("__class__")).content), force(first)
