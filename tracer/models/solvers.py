"""This traces the call of a solver with callbacks, as one node that holds their graphs."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from types import NoneType
from typing import Any, NamedTuple, cast

import numpy as np

from pijit._support.codegen import tuple_text
from pijit._support.errors import Unsupported
from pijit.bprop import integrals
from pijit.ir.functions import free_symbols
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import FLOAT, INT, Kind, Type
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.runtime import as_size, ensure
from pijit.ops.primitives.solvers import Field, SolverCall
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt import resumption
from pijit.tracer.models import overrides
from pijit.tracer.models.array_likes import is_array_like, restatement_in
from pijit.tracer.restated.labelled import Labelled
from pijit.tracer.state.kinds import class_of, is_sequence
from pijit.tracer.state.values import (
    PICKLED,
    TEXTS,
    Args,
    Array,
    Either,
    Function,
    Instance,
    Method,
    Replay,
    Rows,
    Symbolic,
    Target,
    Text,
    Thing,
)


class Site(NamedTuple):
    """This is one call of a library's function in the user's code."""

    solver: str  # as `pkgutil.resolve_name` takes it
    name: str
    label: str  # the name and the place, for messages


class Shaped(NamedTuple):
    """This describes an array in a solver's result. A length of None is found at run time."""

    shape: tuple[Any, ...]
    dtype: Any = float


class Fields(NamedTuple):
    """This describes a dict in a solver's result, by its class's name and the items to trace."""

    kind: str
    items: dict[str, Any]


class Made(NamedTuple):
    """This stands for an object that is made anew for a solver, from these named arguments."""

    kind: str  # as `pkgutil.resolve_name` takes it
    parts: dict[str, Any]


@dataclass(eq=False)
class _Callback(Symbolic):
    graph: Graph
    read: list[Value]


def callback(
    tracer: Tracer,
    function: Thing,
    *samples: Thing,
    is_tuple: bool = False,
    is_converted: bool = True,
) -> Thing:
    types = (tracer.memory.value_of(each).type._replace(equals=None) for each in samples)
    graph, position = Graph("callback", [*map(Value, types)]), tracer.builder.position

    def evaluated() -> list[Value]:
        given = tuple(map(Array, graph.inputs))
        found = tracer.call(function, given)
        if any(each.changed for each in given):
            raise Unsupported("array-write", "a callback writes to the solver's array")
        if is_array_like(found) and not is_converted:
            raise Unsupported("data-type", "a solver computes with a Series or the like")
        return [value_of(tracer, x) for x in (tracer.unpacked(found) if is_tuple else [found])]

    sweeps, tracer.open_sweeps = tracer.open_sweeps, 0  # no derivative passes through this graph
    try:
        return _Callback(*overrides.traced_apart(tracer, graph, evaluated))
    finally:
        tracer.open_sweeps, tracer.builder.position = sweeps, position


def value_of(tracer: Tracer, found: Thing) -> Value:
    """Return a number, an array or a list of them as one value, as a solver converts it."""
    if (
        is_sequence(found := tracer.reader.force(found))
        or isinstance(found, Rows)
        or _is_labelled(found)
    ):
        found = tracer.call(np.asarray, (found,))
    if isinstance(found, Either):
        found = regions.as_one_number(tracer, found, FLOAT)
    if not isinstance(found, Array | Size | int | float | complex | np.generic):
        raise Unsupported("result", "a solver is given no number or array of one type")
    return tracer.memory.value_of(found)


def _is_labelled(thing: Thing) -> bool:
    restatement = restatement_in(thing)
    return restatement is not None and issubclass(restatement, Labelled)


def size_of(tracer: Tracer, function: _Callback) -> Dim:
    return function.graph.outputs[0].type.size


def like_result(tracer: Tracer, function: _Callback) -> Array:
    type_ = function.graph.outputs[0].type._replace(equals=None)
    return Array(Value(type_ if type_.is_inexact else type_._replace(dtype=FLOAT)))


def solved(tracer: Tracer, site: Site, arguments: Thing, like: Thing) -> Thing:
    if tracer.reader.is_resident:
        raise Unsupported("opaque-call", f"{site.name}() takes no arrays on a device")
    call = SolverCall(site.name)
    text = f"quickened({site.solver!r})(**{_spelt(tracer, call, tracer.as_dict(arguments))})"
    like = tracer.reader.force_all(like)
    wanted = [*_fields(tracer, like, "result", "the result")]
    known = [each for each in wanted if None not in each.type.shape]
    *values, ticket = call.emit(text, known, may_fail=True)
    ensure(el.not_equal(ticket, 0), f"{site.name}() raises, or its result has another form")
    found = dict(zip(known, values, strict=True))
    ordered = [found[x] if x in found else _fetched(call, text, x, ticket) for x in wanted]
    return _built(tracer, like, iter(ordered))


def _spelt(tracer: Tracer, call: SolverCall, thing: Any) -> str:
    """Return an expression for an argument, with its numbers and arrays as operands."""
    thing = tracer.reader.force(thing)
    kind = class_of(thing)
    if isinstance(thing, _Callback):
        return call.callback(thing.graph, thing.read)
    if isinstance(thing, Array | Size | float | complex | np.generic | Either) or _is_labelled(
        thing
    ):
        return call.operand(value_of(tracer, thing))
    if kind in (bool, int, str, NoneType):
        return repr(tracer.concrete(thing))
    if isinstance(thing, Rows):
        return f"list({call.operand(value_of(tracer, thing))})"
    if isinstance(thing, Made):
        return f"named({thing.kind!r})(**{_spelt(tracer, call, thing.parts)})"
    if is_sequence(thing):
        items = tuple_text(_spelt(tracer, call, each) for each in thing)
        return f"list({items})" if kind is list else items
    if type(thing) is dict:
        pairs = (f"{_spelt(tracer, call, k)}: {_spelt(tracer, call, x)}" for k, x in thing.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(thing, type) and thing.__module__.startswith("scipy."):
        return f"named('{thing.__module__}:{thing.__qualname__}')"
    raise Unsupported("opaque-call", f"a solver is given a {kind.__name__} that cannot be traced")


def _fields(tracer: Tracer, like: Any, text: str, label: str) -> Iterator[Field]:
    """Yield the numbers and arrays to take from the part of a result that `like` describes."""
    if isinstance(like, Shaped):
        yield Field(label, text, Type(np.dtype(like.dtype), tuple(like.shape)))
    elif isinstance(like, Fields) or like is str:
        yield Field(label, f"pickled({text})", Type(np.dtype(np.uint8), (None,)))  # type: ignore[arg-type]
        for name, item in like.items.items() if isinstance(like, Fields) else ():
            if item is not str:
                yield from _fields(tracer, item, f"{text}[{name!r}]", f"`{name}`")
    elif type(like) in (list, tuple):
        for number, item in enumerate(like):
            yield from _fields(tracer, item, f"{text}[{number}]", f"item {number} of {label}")
    elif like is not None:
        yield Field(label, text, tracer.memory.value_of(like).type._replace(equals=None))


def _fetched(call: SolverCall, text: str, field: Field, ticket: Value) -> Value:
    """Emit the nodes for an array whose lengths are not all known before the solver has run."""
    axes = [axis for axis, dim in enumerate(field.type.shape) if dim is None]
    sizes = [Field("", f"np.shape({field.text})[{axis}]", Type(INT)) for axis in axes]
    lengths = iter(call.emit(text, sizes, ticket))
    shape = tuple(as_size(next(lengths), 0) if dim is None else dim for dim in field.type.shape)
    return call.emit(text, [field._replace(type=field.type._replace(shape=shape))], ticket)[0]


def _built(tracer: Tracer, like: Any, values: Iterator[Value]) -> Thing:
    if like is str:
        return Text(Replay(resumption.unpickled, (Array(next(values)),), {}))
    if isinstance(like, Fields):
        texts = tuple(name for name, item in like.items.items() if item is str)
        parts: dict[str, Thing] = {PICKLED: Array(next(values)), TEXTS: texts}
        parts |= {k: _built(tracer, x, values) for k, x in like.items.items() if k not in texts}
        return tracer.memory.note(Instance(pkgutil.resolve_name(like.kind), parts))
    if type(like) in (list, tuple):
        items: Thing = type(like)(_built(tracer, item, values) for item in like)
        return tracer.memory.note(items)
    return None if like is None else Array(next(values))


def amended(tracer: Tracer, result: Instance, **items: Thing) -> Instance:
    return tracer.memory.note(Instance(result.kind, result.attributes | items))


def is_differentiated(tracer: Tracer, *_: Thing) -> bool:
    return overrides.orders_wanted(tracer) > 0


def leave_to_cpython(tracer: Tracer, reason: str) -> None:
    raise Unsupported("call-form", tracer.concrete(reason))


def count_of_arguments(count: Target, tracer: Tracer, function: Thing) -> int:
    if isinstance(function, Method):
        return count_of_arguments(count, tracer, tracer.reader.force(function.function)) - 1
    if not isinstance(function, Function):
        raise Unsupported("call-form", "the parameters of a model must be counted")
    if (outside := function.outside) is None:
        return function.code.co_argcount
    found, why = count(outside.real), f"{outside.source.label} has as many parameters"
    tracer.reader.guards.require_answer(count, outside.source, gives=found, why=why)
    return cast(int, found)


def integral(
    tracer: Tracer, integrand: Thing, found: Thing, operands: Args, *options: Thing
) -> Array:
    label, weight, limit = tracer.concrete(options)
    graph, whole = (
        Graph("integrand", [Value(Type(FLOAT, (), Kind.PYTHON))]),
        value_of(tracer, found),
    )

    def evaluated() -> list[Value]:
        height = value_of(tracer, tracer.call(integrand, (Array(graph.inputs[0]),)))
        return [el.cast(conformed(height, whole.shape), whole.dtype)]

    rule, read = overrides.traced_apart(tracer, graph, evaluated)
    depth, sizes = overrides.orders_wanted(tracer) - 1, tuple(x.size for x in free_symbols(rule))
    value = stop_gradient(whole, kind=whole.type.kind)
    attributes = {"label": label, "weight": weight, "limit": limit, "sizes": sizes, "depth": depth}
    given = (value_of(tracer, each) for each in operands)
    return Array(integrals.integral(value, *given, *read, count=1, rule=rule, **attributes))
