"""These models trace the objects of Python's `datetime`, each as its count of microseconds.

One may be naive or in UTC. `pijit/_support/encodings.py` says where each count starts.
"""

import operator
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Any

import numpy as np

from pijit._support.classes import class_attribute
from pijit._support.encodings import TIMES, count_of
from pijit._support.errors import Unsupported
from pijit.ops.numpy.registry import name_of, require_fit
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_times as polyfills
from pijit.tracer.models.encoded.columns import Table, enters
from pijit.tracer.models.encoded.dates import IN_PLACE
from pijit.tracer.state.encoded import Encoded, Encoding
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Method, Outside, Target, Thing

MODELS: Table = {}
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ADD, _SUBTRACT = operator.add, operator.sub

# By the operator and its operands' classes, the class of the result. None is a plain number.
_RESULTS: dict[tuple[object, ...], type | None] = {
    **{(test, kind, kind): None for test in _COMPARISONS for kind in TIMES},
    **{(_ADD, timedelta, kind): kind for kind in (date, datetime)},
    **{(sign, x, timedelta): x for sign in (_ADD, _SUBTRACT) for x in (date, datetime, timedelta)},
    **{(_SUBTRACT, kind, kind): timedelta for kind in (date, datetime)},
    **{(each, timedelta): timedelta for each in (operator.neg, operator.pos, abs)},
    **{(each, timedelta): None for each in (bool, operator.not_)},
    **{(each, timedelta, timedelta): None for each in (operator.truediv, operator.floordiv)},
    **{(each, timedelta, int): timedelta for each in (operator.mul, operator.floordiv)},
    (operator.mul, int, timedelta): timedelta,
    (operator.mod, timedelta, timedelta): timedelta,
}
# These take the count. Each is a property or a method, as the class has it.
_MEMBERS: dict[str, tuple[Target, type | None]] = {
    **{name: (getattr(polyfills, name), None) for name in polyfills.NUMBERS},
    "date": (polyfills.whole_days, date),
    "time": (polyfills.time_of_day, time),
}


def _refuse(what: str) -> Unsupported:
    return Unsupported("data-type", f"{what} is not compiled for these dates or times")


def _count(tracer: Tracer, thing: Encoded) -> Thing:
    return tracer.call(int, thing.parts)


def _made(tracer: Tracer, kind: type | None, count: Thing, is_utc: bool = False) -> Thing:
    if kind in (date, datetime):
        tracer.call_polyfill(polyfills.require_year, count)
    return (
        count
        if kind is None
        else Encoded(Encoding(kind, is_utc, 0), (tracer.call(np.int64, (count,)),))
    )


@enters(MODELS, *{key[0] for key in _RESULTS}, *IN_PLACE)
def _operate(target: Target, tracer: Tracer, *args: Thing) -> Thing:
    key = IN_PLACE.get(target, target), *map(class_of, args)
    own = [each.encoding for each in args if isinstance(each, Encoded)]
    zones = {each.dtype for each in own if each.kind is datetime}
    if any(each is None for each in args):
        return tracer.evaluate(target, *(None if x is None else own[0].sample() for x in args))
    if key not in _RESULTS or len(zones) > 1:
        raise _refuse(f"{name_of(target)}()")
    counts = [_count(tracer, each) if isinstance(each, Encoded) else each for each in args]
    if _RESULTS[key] is date:  # which takes only the days of a length of time
        counts = [tracer.call_polyfill(polyfills.whole_days, each) for each in counts]
    found = tracer.call(key[0], tuple(counts))
    return _made(tracer, _RESULTS[key], found, _RESULTS[key] is datetime and True in zones)


def _is_the_utc(zone: object) -> bool:
    return zone is UTC


def _is_utc(tracer: Tracer, zone: Thing) -> bool:
    """Return whether a time zone is UTC rather than None, which are the two that are compiled."""
    if isinstance(zone, Outside):
        why = f"{zone.source.label} is the same time zone"
        tracer.reader.guards.require_answer(
            _is_the_utc, zone.source, gives=_is_the_utc(zone.real), why=why
        )
    if zone is not None and not (isinstance(zone, Outside) and _is_the_utc(zone.real)):
        raise _refuse("a time zone other than UTC")
    return zone is not None


@enters(MODELS, date, datetime, timedelta)
def _make(kind: type, tracer: Tracer, *args: Thing, **fields: Thing) -> Thing:
    is_utc = kind is datetime and _is_utc(tracer, fields.pop("tzinfo", None))
    if tracer.is_constant((args, fields)):
        real = tracer.evaluate(kind, *tracer.concrete(args), **tracer.concrete(fields))
        if (count := count_of(real)) is not None:
            return _made(tracer, kind, count, is_utc)
    polyfill = getattr(polyfills, f"new_{kind.__name__}")
    require_fit(kind, polyfill, len(args), *fields)
    if any(class_of(each) is not int for each in (*args, *fields.values())):
        raise _refuse(f"{kind.__name__}() of anything but ints")
    return _made(tracer, kind, tracer.call_polyfill(polyfill, *args, **fields), is_utc)


@enters(MODELS, getattr)
def _get_attribute(_: Target, tracer: Tracer, owner: Encoded, name: Thing, /) -> Thing:
    found = class_attribute(owner.stands_for, name := tracer.concrete(name))
    if name == "tzinfo" and owner.stands_for in (datetime, time):
        reader = tracer.reader
        zone = reader.guards.child(reader.fixed(timezone, "timezone"), ".utc")
        return reader.read(UTC, zone) if owner.encoding.dtype else None
    if found not in MODELS:
        raise _refuse(f".{name}")
    return Method(found, owner) if callable(found) else _member(found, tracer, owner)


@enters(MODELS, *(vars(kind)[name] for kind in TIMES for name in _MEMBERS if name in vars(kind)))
def _member(target: Target, tracer: Tracer, owner: Encoded, /) -> Thing:
    polyfill, kind = _MEMBERS[target.__name__]
    return _made(tracer, kind, tracer.call_polyfill(polyfill, _count(tracer, owner)))


@enters(MODELS, datetime.utcoffset)
def _offset(_: Target, tracer: Tracer, owner: Encoded, /) -> Thing:
    return _made(tracer, timedelta, 0) if owner.encoding.dtype else None


@enters(MODELS, datetime.astimezone)
def _in_zone(_: Target, tracer: Tracer, owner: Encoded, /, tz: Thing = None) -> Encoded:
    if not (owner.encoding.dtype and _is_utc(tracer, tz)):
        raise _refuse("local time")
    return owner


@enters(MODELS, datetime.timestamp)
def _timestamp(_: Target, tracer: Tracer, owner: Encoded, /) -> Any:
    if not owner.encoding.dtype:
        raise _refuse("local time")
    return tracer.call_polyfill(polyfills.total_seconds, _count(tracer, owner))
