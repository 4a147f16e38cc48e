"""These models trace the operators and reductions of `datetime64` and `timedelta64`."""

import operator
from functools import partial
from typing import Any

import numpy as np

from pijit._support.encodings import is_date
from pijit._support.errors import Unsupported
from pijit.ops.numpy import scalars
from pijit.ops.numpy.registry import as_callable, name_of, require_fit
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_dates as polyfills
from pijit.tracer.models.encoded import columns
from pijit.tracer.models.encoded.columns import Table, asked, enters, in_unit, refuse, sample_of
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Target, Thing

MODELS: Table = {}
IN_PLACE = {
    getattr(operator, f"i{name}"): getattr(operator, name)
    for name in "add sub mul truediv floordiv mod".split()
}
_UFUNCS: dict[Target, np.ufunc] = {**scalars.OPERATORS, abs: np.absolute}
OPERATORS = {*_UFUNCS, *IN_PLACE}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)

# By the ufunc, or by it and the kind of its second operand: what to do to the ticks.
_RULES: dict[object, tuple[Any, ...]] = {
    np.add: (polyfills.add,),
    np.subtract: (polyfills.subtract,),
    np.multiply: (polyfills.multiply,),
    np.divide: (polyfills.divide,),
    np.floor_divide: (polyfills.divide,),
    (np.divide, "m"): (polyfills.ratio,),
    (np.floor_divide, "m"): (polyfills.quotient,),
    np.remainder: (polyfills.remainder,),
    **{ufunc: (polyfills.compare, ufunc) for ufunc in _COMPARISONS},
}
# NaT is the least integer and its own negative, so these need no more than a plain call.
_PLAIN: dict[object, tuple[Any, ...]] = {
    **{ufunc: (ufunc,) for ufunc in (np.negative, np.positive, np.absolute, np.minimum)},
    np.fmax: (np.maximum,),
    **dict.fromkeys((np.isnat, np.isnan), (np.equal, polyfills.NAT)),
    np.isfinite: (np.not_equal, polyfills.NAT),
}
_BY_RANK = {np.maximum: np.maximum, np.fmin: np.minimum}


def is_dates(thing: Thing) -> bool:
    return isinstance(thing, Encoded) and is_date(thing.encoding.dtype)


def ticks_of(tracer: Tracer, target: Target, thing: Thing) -> tuple[Any, Thing]:
    """Return the dtype and the ticks of the dates that `target` is called on."""
    if not isinstance(thing, Encoded) or not is_dates(thing):
        raise refuse(f"{name_of(target)}()", thing)
    return thing.encoding.dtype, columns.column(tracer, thing)


@enters(MODELS, *_UFUNCS, *_PLAIN, *_BY_RANK, *(x for x in _RULES if isinstance(x, np.ufunc)))
def operate(target: Target, tracer: Tracer, *args: Thing) -> Thing:
    ufunc: Any = _UFUNCS.get(target, target)
    encoded = next(each for each in args if isinstance(each, Encoded))
    if target in (operator.eq, operator.ne) and encoded.encoding.dtype.kind in "SU":
        return _compare_texts(target, tracer, encoded, args[args[0] is encoded])
    if any(each is None for each in args) and target in _UFUNCS and not encoded.encoding.ndim:
        return tracer.evaluate(target, *sample_of(tracer, args))
    samples = [sample_of(tracer, each) for each in args]
    is_numeric = all(isinstance(x, np.ndarray | np.generic | int | float) for x in samples)
    if not is_numeric or len(args) != ufunc.nin or not is_dates(encoded):
        raise refuse(f"this use of {name_of(target)}()", encoded)
    given = [type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in samples]
    *loop, result = asked(tracer, ufunc.resolve_dtypes, (*given, None))
    if any(is_date(to) and not is_dates(x) for x, to in zip(args, loop, strict=True)):
        asked(tracer, ufunc, *samples)  # from NumPy 2.5 it warns of an int with no unit
    plain = [_operand(tracer, *pair) for pair in zip(args, loop, strict=True)]
    if ufunc is np.multiply and not is_date(loop[0]):
        plain.reverse()
    if ufunc in _PLAIN:
        function, *more = _PLAIN[ufunc]
        found = tracer.call(function, (*plain, *more))
    elif ufunc in _BY_RANK:
        found = tracer.call_polyfill(polyfills.by_rank, _BY_RANK[ufunc], tuple(plain))
    else:
        found = tracer.call_polyfill(*_RULES.get((ufunc, loop[-1].kind), _RULES[ufunc]), *plain)
    return columns.like(tracer, result, found)


def _operand(tracer: Tracer, thing: Thing, dtype: Any) -> Thing:
    """Return an operand in the dtype of a ufunc's loop, with ticks for dates."""
    if isinstance(thing, Encoded):
        if not is_date(dtype):
            raise refuse(f"a conversion to {dtype}", thing)
        own = thing.encoding.dtype
        return in_unit(tracer, thing, np.dtype(own.str[:2] + dtype.str[2:]))
    return tracer.call(np.float64 if dtype.kind == "f" else np.int64, (thing,))


def _compare_texts(target: Target, tracer: Tracer, text: Encoded, other: Thing) -> Thing:
    """Trace `==` or `!=` of a field of text, with a constant or with text of the same dtype."""
    dtype = text.encoding.dtype
    if not isinstance(other, Encoded):
        other = tracer.concrete(other)
        if (
            type(other) is not {"U": str, "S": bytes}[dtype.kind]
            or np.array(other, dtype)[()] != other
        ):
            raise refuse(f"a comparison with {other!r}", text)
    plain = (columns.column(tracer, text), *columns.converted(tracer, other, dtype))
    found = tracer.call(
        np.all if target is operator.eq else np.any, (tracer.call(target, plain), -1)
    )
    has_array = np.ndarray in (class_of(text), class_of(other))
    return found if has_array else tracer.call(bool, (found,))


@enters(MODELS, *IN_PLACE)
def _operate_in_place(target: Target, tracer: Tracer, left: Thing, right: Thing, /) -> Thing:
    if not issubclass(class_of(left), np.ndarray | list):
        return tracer.call(IN_PLACE[target], (left, right))
    ticks_of(tracer, target, left)
    asked(tracer, target, sample_of(tracer, left), sample_of(tracer, right))
    tracer.call(operator.setitem, (left, ..., tracer.call(IN_PLACE[target], (left, right))))
    return left


@enters(MODELS, bool, operator.truth, operator.not_)
def _truth(target: Target, tracer: Tracer, thing: Encoded, /) -> Thing:
    dtype, ticks = ticks_of(tracer, target, thing)
    if dtype.kind == "M":
        raise refuse("a test of truth", thing)
    return tracer.call(target, (ticks,))


def _checked(
    target: Target, tracer: Tracer, a: Thing, args: Args, options: dict[str, Thing]
) -> Any:
    """Return a reduction's function, dtype and ticks, if its only options are about its shape."""
    dtype, ticks = ticks_of(tracer, target, a)
    if args[1:] or not options.keys() <= {"axis", "keepdims"}:
        raise Unsupported("call-form", f"options of {name_of(target)}() on dates are not compiled")
    asked(tracer, as_callable(target), sample_of(tracer, a))
    return getattr(np, target.__name__) if "__objclass__" in dir(target) else target, dtype, ticks


@enters(MODELS, "min amin max amax nanmin nanmax sum cumsum argmin argmax")
@enters(MODELS, np.minimum.accumulate, np.maximum.accumulate, np.minimum.reduce, np.maximum.reduce)
def _reduce(target: Target, tracer: Tracer, a: Thing, /, *args: Thing, **options: Thing) -> Thing:
    function, dtype, ticks = _checked(target, tracer, a, args, options)
    name = name_of(function)
    if name in ("sum", "cumsum") or name.startswith("nan"):
        polyfill = polyfills.total if "sum" in name else polyfills.skipping
        found = tracer.call_polyfill(polyfill, function, ticks, *args, **options)
    elif "max" in name and name != "argmax":
        found = tracer.call_polyfill(polyfills.by_rank, function, (ticks,), *args, **options)
    else:
        keys = tracer.call_polyfill(polyfills.ranks, ticks) if name == "argmax" else ticks
        found = tracer.call(function, (keys, *args), options)
    return found if name.startswith("arg") else columns.like(tracer, dtype, found)


@enters(MODELS, "unique")
def _unique(target: Target, tracer: Tracer, ar: Thing, **options: Thing) -> Thing:
    dtype, ticks = ticks_of(tracer, target, ar)
    if not all(name.startswith("return_") for name in options):
        raise Unsupported("call-form", "options of unique() on dates are not compiled")
    found = tracer.call_polyfill(polyfills.by_rank, target, (ticks,), **options)
    if isinstance(found, tuple):
        return columns.like(tracer, dtype, found[0]), *found[1:]
    return columns.like(tracer, dtype, found)


@enters(MODELS, "searchsorted")
def _search(target: Target, tracer: Tracer, a: Thing, v: Thing, side: Thing = "left") -> Thing:
    dtype = asked(tracer, np.promote_types, *(ticks_of(tracer, target, x)[0] for x in (a, v)))
    plain = (columns.converted(tracer, each, dtype)[0] for each in (a, v))
    keys = [tracer.call_polyfill(polyfills.ranks, each) for each in plain]
    return tracer.call(np.searchsorted, (*keys, side))


def _restated(
    polyfill: Target, target: Target, tracer: Tracer, *args: Thing, **options: Thing
) -> Thing:
    require_fit(target, polyfill, len(args), *options)
    return tracer.call_polyfill(polyfill, *args, **options)


for _name in "mean median ptp diff clip array_equal".split():
    enters(MODELS, _name)(partial(_restated, getattr(polyfills, _name)))
enters(MODELS, divmod, np.divmod)(partial(_restated, polyfills.divide_with_remainder))
enters(MODELS, operator.contains)(partial(_restated, polyfills.contains))
