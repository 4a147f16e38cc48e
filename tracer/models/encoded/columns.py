"""This finds the columns of dates and structured arrays, and reads and writes them by subscript.

A view of a structured array, such as a record, holds only its base and its subscript. So each use
of a field reaches the base's memory as it is then, and the fields that are not used cost nothing.
"""

import math
import operator
import re
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pijit._support import encodings
from pijit._support.encodings import Path, columns_of, is_date, is_number
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import leaves
from pijit.ir.sizes import Size
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_dates
from pijit.tracer.models.arrays import is_mutable
from pijit.tracer.models.attributes import NoSuchAttribute
from pijit.tracer.state.encoded import DATES, RECORDS, Encoded, Encoding
from pijit.tracer.state.kinds import class_of, is_sequence, map_parts
from pijit.tracer.state.memory_orders import Orders
from pijit.tracer.state.strides import GAP
from pijit.tracer.state.values import Array, Method, Replay, Sharing, Target, Thing

F = TypeVar("F", bound=Target)
Table = dict[object, Callable[..., Thing]]  # each model takes the callable, and then the tracer

MODELS: Table = {}
# It leaves out "now" and "today", and time zones, of which NumPy warns.
_FIXED_DATE = re.compile(r"\s*([-+]?\d+(-\d\d(-\d\d([T ][\d:.]+)?)?)?|nat|)", re.IGNORECASE)


def enters(table: Table, *targets: object) -> Callable[[F], F]:
    """Return a decorator that enters a model. A string names functions and methods of NumPy's."""
    names = [name for each in targets if isinstance(each, str) for name in each.split()]
    named = [
        vars(owner)[name] for name in names for owner in (np, np.ndarray) if name in vars(owner)
    ]

    def enter(model: Any) -> Any:
        table.update(
            dict.fromkeys([*named, *(x for x in targets if not isinstance(x, str))], model)
        )
        return model

    return enter


def attribute(tracer: Tracer, owner: Thing, name: str) -> Any:
    return tracer.call(getattr, (owner, name))


def refuse(what: str, thing: Thing) -> Unsupported:
    name = thing.encoding.dtype if isinstance(thing, Encoded) else class_of(thing).__name__
    return Unsupported("data-type", f"{what} is not compiled for {name}")


def sample_of(tracer: Tracer, thing: Thing) -> Any:
    """Return a real object of the thing's class and dtype, with ones for its run-time contents."""
    thing = tracer.reader.force(thing)
    if isinstance(thing, Encoded):
        return thing.encoding.sample()
    if is_mutable(thing):
        return np.ones((1,) * thing.held.ndim, thing.held.dtype)
    if isinstance(thing, Array | Size):
        return class_of(thing)(1)
    if is_sequence(thing):
        return map_parts(lambda part: sample_of(tracer, part), thing)
    return tracer.concrete(thing)


def asked(tracer: Tracer, function: Target, *args: object, **kwargs: object) -> Any:
    """Make a call on samples. If NumPy refuses those, it may yet have a rule for the real ones."""
    try:
        return tracer.evaluate(function, *args, **kwargs)
    except WouldRaise as error:
        raise Unsupported("data-type", f"NumPy may refuse these operands ({error})") from None


def made(kind: type, dtype: Any, ndim: int, columns: list[Thing]) -> Thing:
    """Return the stand-in for an array or a scalar with these columns, which it takes over."""
    if is_number(dtype):
        return columns[0]
    if dtype.hasobject:
        raise Unsupported("data-type", "a structured array with a field of objects is made")
    return Encoded(Encoding(kind, dtype, ndim), tuple(columns))


def like(tracer: Tracer, dtype: Any, plain: Thing) -> Thing:
    """Return dates or text whose class and shape follow from their one column."""
    ndim = attribute(tracer, plain, "ndim") - columns_of(dtype)[0].plain.ndim
    is_array = ndim or (class_of(plain) is np.ndarray and is_date(dtype))
    return made(np.ndarray if is_array else dtype.type, dtype, ndim, [plain])


def constant(tracer: Tracer, value: Thing, dtype: Any, make: Target = np.array) -> Encoded:
    """Return the stand-in for `make(value, dtype)` of a constant, such as the text of a date."""
    value = tracer.concrete(value)
    texts = [each for each in leaves(value) if isinstance(each, str | bytes)]
    are_fixed = all(isinstance(each, str) and _FIXED_DATE.fullmatch(each) for each in texts)
    if not are_fixed and (make is not np.array or dtype.kind in "Mm"):
        raise Unsupported("data-type", "a date depends on the clock or on a time zone")
    real: Any = tracer.evaluate(make, value, *[dtype] * (dtype is not None))
    plain: Any = encodings.ticks(real) if type(real) in DATES else encodings.column(real)
    return Encoded(Encoding(type(real), real.dtype, real.ndim), (tracer.admit(plain),))


def column(tracer: Tracer, thing: Encoded, path: Path | None = ()) -> Thing:
    """Return a field's plain array. For no path, return any array that starts with the shape."""
    if thing.encoding.base is None:
        return _own_column(tracer, thing, path)
    base, key = _base_and_key(thing)
    if isinstance(key, str):
        first = columns_of(thing.encoding.dtype)[0].path
        return column(tracer, base, (key, *(first if path is None else path)))
    whole = column(tracer, base, path)
    return whole if _is_names(key) else _subscripted(tracer, whole, base, key)


def all_columns(tracer: Tracer, thing: Encoded) -> list[Thing]:
    return [column(tracer, thing, each.path) for each in columns_of(thing.encoding.dtype)]


def _base_and_key(view: Encoded) -> tuple[Encoded, Thing]:
    base, key = view.parts
    if not isinstance(base, Encoded):
        raise Unsupported("merge", "a view may belong to either of two structured arrays")
    return base, key


def _own_column(tracer: Tracer, owner: Encoded, path: Path | None) -> Thing:
    dtype = owner.encoding.dtype
    paths = [each.path for each in columns_of(dtype)]
    part = tracer.reader.force(owner.parts[-1 if path is None else paths.index(path)])
    if part is None:
        raise Unsupported("data-type", "a field of a structured array holds objects")
    if owner.source or path is None or not dtype.names:
        return part
    assert isinstance(part, Array)
    _spread_out(tracer.memory.orders, part)
    return exposed(tracer, part, Replay(encodings.column, (owner, path), {}))


def _spread_out(orders: Orders, part: Array) -> None:
    """Note that other fields lie between a column's elements, so that `ravel` copies it."""
    choice = orders.exactly(part)
    table = {
        case: layout._replace(spacings=(GAP,) * part.held.ndim)
        for case, layout in choice.table.items()
    }
    part.layout = choice._replace(table=table)


def exposed(tracer: Tracer, part: Array, replay: Replay) -> Array:
    """Return a view of a whole part, which CPython would get from the real object by `replay`."""
    view = tracer.memory.view(part, tracer.memory.read(part), (), Sharing.ALWAYS)
    view.replay = replay
    return view


def _padded(tracer: Tracer, plain: Thing, owner: Encoded, key: Thing) -> Thing:
    """Return a subscript that leaves alone the axes which a column has after the owner's."""
    extra = attribute(tracer, plain, "ndim") - owner.encoding.ndim
    items = key if isinstance(key, tuple) else (key,)
    return (*items, *[...] * (not _has_ellipsis(key)), *[slice(None)] * extra) if extra else key


def _has_ellipsis(key: Thing) -> bool:
    return any(item is ... for item in (key if isinstance(key, tuple) else (key,)))


def _subscripted(tracer: Tracer, plain: Thing, owner: Encoded, key: Thing) -> Thing:
    return tracer.call(operator.getitem, (plain, _padded(tracer, plain, owner, key)))


def _is_names(key: Thing) -> bool:
    return type(key) is list and bool(key) and all(type(name) is str for name in key)


def _is_basic(key: Thing) -> bool:
    """Return whether a subscript gives a view."""
    kinds = [class_of(item) for item in (key if isinstance(key, tuple) else (key,))]
    return not any(
        issubclass(kind, np.ndarray | list | tuple | range | bool | np.bool_) for kind in kinds
    )


def _as_key(tracer: Tracer, owner: Encoded, key: Thing) -> Any:
    """Return the subscript with its parts read, and with a name for a record's position."""
    key = tracer.reader.force_all(key)
    if class_of(key) is str:
        return tracer.concrete(key)
    if owner.stands_for in RECORDS and not _is_names(key):
        if class_of(key) is not int:
            raise refuse("this subscript of a record", owner)
        return tracer.evaluate(operator.getitem, owner.encoding.dtype.names, tracer.concrete(key))
    if not issubclass(owner.stands_for, (np.ndarray, *RECORDS)):
        raise refuse("a subscript of a scalar", owner)
    return key


def _field(tracer: Tracer, table: Encoded, key: Any) -> Thing:
    """Return one field, or a view of several."""
    real: Any = tracer.evaluate(operator.getitem, table.encoding.sample(), key)
    dtype = table.encoding.dtype[key].base if isinstance(key, str) else real.dtype
    if dtype.names:
        names = key if isinstance(key, str) else tuple(key)
        encoding = Encoding(type(real), real.dtype, real.ndim, (id(table), names))
        return Encoded(encoding, (table, key if isinstance(key, str) else key[:]))
    plain = column(tracer, table, (key,))
    if not isinstance(real, np.ndarray):
        plain = _as_scalar(tracer, plain, dtype)
    return made(type(real), dtype, real.ndim, [plain])


def _as_scalar(tracer: Tracer, plain: Thing, dtype: Any) -> Thing:
    """Return an element's column, which no later write reaches."""
    if not is_date(dtype) and not is_number(dtype):
        if dtype.kind not in "SU":
            raise Unsupported("data-type", f"an element of {dtype} is not compiled")
        return tracer.call(np.array, (plain,))
    return tracer.call(operator.getitem, (plain, ())) if class_of(plain) is np.ndarray else plain


@enters(MODELS, operator.getitem)
def get_item(_: Target, tracer: Tracer, owner: Encoded, key: Thing, /) -> Thing:
    key, (kind, dtype, ndim, _base) = _as_key(tracer, owner, key), owner.encoding
    if isinstance(key, str) or _is_names(key):
        return _field(tracer, owner, key)
    whole = column(tracer, owner, None)
    part = _subscripted(tracer, whole, owner, key)  # which checks the bounds
    ndim += attribute(tracer, part, "ndim") - attribute(tracer, whole, "ndim")
    if is_scalar := not ndim and not _has_ellipsis(key):
        kind = dtype.type
    if dtype.names is None:
        return made(kind, dtype, ndim, [_as_scalar(tracer, part, dtype) if is_scalar else part])
    if _is_basic(key):
        return Encoded(Encoding(kind, dtype, ndim, (id(owner), None)), (owner, key))
    if is_scalar:
        raise refuse("an index that is an array with no axes", owner)
    parts = [_subscripted(tracer, each, owner, key) for each in all_columns(tracer, owner)]
    return made(kind, dtype, ndim, parts)


@enters(MODELS, operator.setitem)
def set_item(_: Target, tracer: Tracer, owner: Encoded, key: Thing, value: Thing, /) -> None:
    key = _as_key(tracer, owner, key)
    if owner.stands_for in RECORDS and _is_names(key):
        raise refuse("an assignment to several fields of a record", owner)
    if isinstance(key, str) or _is_names(key):
        real: Any = tracer.evaluate(operator.getitem, owner.encoding.sample(), key)
        dtype = owner.encoding.dtype[key].base if isinstance(key, str) else real.dtype
        prefix, key = (key,) if isinstance(key, str) else (), ...
    else:
        dtype, prefix = owner.encoding.dtype, ()
    fields, values = columns_of(dtype), converted(tracer, value, dtype)
    if fields[1:]:  # a store to one column must not reach what the next one reads
        key, values = _copied(tracer, (key, values))
    for field, plain in zip(fields, values, strict=True):
        _store(tracer, owner, prefix + field.path, key, plain)


def _copied(tracer: Tracer, thing: Thing) -> Any:
    if is_mutable(thing):
        return Array(tracer.memory.read(thing))
    return map_parts(lambda part: _copied(tracer, part), thing)


def _store(tracer: Tracer, owner: Encoded, path: Path, key: Thing, value: Thing) -> None:
    if key is ... and owner.encoding.base is not None:  # a record's column is only a copy
        base, key = _base_and_key(owner)
        if isinstance(key, str) or _is_names(key):
            path, key = (key, *path) if isinstance(key, str) else path, ...
        _store(tracer, base, path, key, value)
    elif (plain := column(tracer, owner, path)) is not value or key is not ...:
        tracer.call(operator.setitem, (plain, _padded(tracer, plain, owner, key), value))


def converted(tracer: Tracer, value: Thing, dtype: Any) -> list[Thing]:
    """Return what goes into each column, when the value is assigned to elements of this dtype."""
    value = tracer.reader.force(value)
    if isinstance(value, Encoded) and not isinstance(value.encoding.dtype, np.dtype):
        raise Unsupported("data-type", f"a {class_of(value).__name__} is converted to {dtype}")
    if dtype.names:
        return _split(tracer, value, dtype)
    if is_number(dtype) and not isinstance(value, Encoded):
        return [value]
    if isinstance(value, Encoded):
        if is_date(dtype) and is_date(value.encoding.dtype):
            return [in_unit(tracer, value, dtype)]
        if value.encoding.dtype == dtype:
            return [column(tracer, value)]
    elif tracer.is_constant(value) and not dtype.hasobject:
        return [*constant(tracer, value, dtype).parts]
    elif is_sequence(value):
        return [[converted(tracer, item, dtype)[0] for item in value]]
    elif is_date(dtype) and np.asarray(sample_of(tracer, value)).dtype.kind == "i":
        return [value]
    raise refuse(f"a conversion to {dtype}", value)


def _split(tracer: Tracer, value: Thing, dtype: Any) -> list[Thing]:
    """Return the columns of a value for a structured dtype. Fields match by their positions."""
    fields = [dtype[name] for name in dtype.names]
    if class_of(value) is list:
        value = tracer.call(np.array, (value, dtype))
    if isinstance(value, Encoded) and (names := value.encoding.dtype.names):
        parts = [_field(tracer, value, name) for name in names]
        fits = [each.shape for each in fields] == [value.encoding.dtype[x].shape for x in names]
    else:
        parts = [*value] if isinstance(value, tuple) else [value] * len(fields)
        ranks = [
            0 if isinstance(x, tuple) and each.names else _rank(tracer, x)
            for x, each in zip(parts, fields, strict=False)
        ]
        limits = [each.ndim * isinstance(value, tuple) for each in fields]
        fits = len(parts) == len(fields) and all(map(operator.le, ranks, limits))
    if not fits:
        raise refuse(f"a conversion to {dtype}", value)
    pairs = zip(parts, fields, strict=True)
    return [plain for part, each in pairs for plain in converted(tracer, part, each.base)]


def _rank(tracer: Tracer, thing: Thing) -> Any:
    return asked(tracer, np.ndim, sample_of(tracer, thing))


def in_unit(tracer: Tracer, dates: Encoded, dtype: Any, is_explicit: bool = False) -> Thing:
    """Return the ticks of dates in the unit of `dtype`."""
    ticks, own = column(tracer, dates), dates.encoding.dtype
    if own.kind != dtype.kind:
        raise refuse(f"a conversion to {dtype}", dates)
    if own == dtype or np.datetime_data(own)[0] == "generic":
        return ticks
    asked(tracer, np.ones(1, own).astype, dtype, casting="unsafe" if is_explicit else "same_kind")
    if np.datetime_data(dtype)[0] == "generic" or not (steps := polyfills_dates.steps(own, dtype)):
        raise refuse(f"a conversion to {dtype}", dates)
    return tracer.call_polyfill(polyfills_dates.in_unit, ticks, *steps)


def shape_of(tracer: Tracer, thing: Encoded) -> Any:
    return attribute(tracer, column(tracer, thing, None), "shape")[: thing.encoding.ndim]


def _is_field(owner: Encoded, name: str) -> bool:
    has_them = owner.stands_for in (np.recarray, np.record)
    return has_them and name in owner.encoding.dtype.names and not hasattr(owner.stands_for, name)


@enters(MODELS, getattr)
def get_attribute(
    _: Target, tracer: Tracer, owner: Encoded, name: Thing, /, *default: Thing
) -> Thing:
    if _is_field(owner, name := tracer.concrete(name)):
        return _field(tracer, owner, name)
    if not hasattr(owner.stands_for, name) and owner.stands_for is not np.recarray:
        if default:
            return default[0]
        raise NoSuchAttribute(name)
    found = vars(np.ndarray).get(name)
    if isinstance(found, types.GetSetDescriptorType):
        return tracer.call(found, (owner,))
    if not isinstance(found, types.MethodDescriptorType) or issubclass(
        owner.stands_for, str | bytes
    ):
        raise refuse(f".{name}", owner)
    return Method(found, owner)


@enters(MODELS, setattr)
def set_attribute(_: Target, tracer: Tracer, owner: Encoded, name: Thing, value: Thing, /) -> None:
    if not _is_field(owner, tracer.concrete(name)):
        raise refuse("an assignment to an attribute", owner)
    set_item(_, tracer, owner, name, value)


@enters(MODELS, len, "shape ndim size dtype itemsize nbytes")
def describe(target: Target, tracer: Tracer, owner: Encoded, /) -> Any:
    kind, dtype, ndim, _ = owner.encoding
    name = target.__name__
    if issubclass(kind, str | bytes):  # its dtype is as long as its text
        raise refuse(name, owner)
    if name == "len":
        return shape_of(tracer, owner)[0] if ndim else tracer.evaluate(len, owner.encoding.sample())
    if name in ("size", "nbytes"):
        unit = dtype.itemsize if name == "nbytes" else 1
        return tracer.call(math.prod, ((*shape_of(tracer, owner), unit),))
    if name == "shape":
        return shape_of(tracer, owner)
    return {"ndim": ndim, "dtype": dtype, "itemsize": dtype.itemsize}[name]
