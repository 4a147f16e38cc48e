"""These models trace the rounding of a number to a whole one by `decimal`, as for rounding half up.

Only a `Decimal` that equals a float or an int is traced, and it is held as that number.
"""

import decimal
from decimal import Decimal
from typing import Any

from pijit._support.errors import Unsupported
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_math
from pijit.tracer.models.encoded.columns import Table, enters
from pijit.tracer.state.encoded import Encoded, Encoding
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Method, Target, Thing

MODELS: Table = {}
_ENCODING = Encoding(Decimal, None, 0)
_MODES = {name for name in vars(decimal) if name.startswith("ROUND_")} - {decimal.ROUND_05UP}


def _refuse() -> Unsupported:
    return Unsupported("data-type", "a Decimal is compiled only for rounding to a whole number")


def _is_usual_context() -> bool:
    context = decimal.getcontext()
    traps = (context.traps[x] for x in (decimal.FloatOperation, decimal.Inexact, decimal.Rounded))
    is_wide = min(context.prec, context.Emax) >= 28
    return is_wide and context.rounding == decimal.ROUND_HALF_EVEN and not any(traps)


@enters(MODELS, Decimal)
def _make(_: Target, tracer: Tracer, value: Thing, /) -> Encoded:
    is_usual, why = _is_usual_context(), "decimal's context is as it was"
    tracer.reader.guards.require_answer(_is_usual_context, gives=is_usual, why=why)
    value = int(value) if type(value) is str and value.isdecimal() else value
    if not is_usual or not issubclass(class_of(value), int | float):
        raise _refuse()
    return Encoded(_ENCODING, (value,))


@enters(MODELS, getattr)
def _get_attribute(_: Target, tracer: Tracer, owner: Encoded, name: Thing, /) -> Method:
    if (method := vars(Decimal).get(tracer.concrete(name))) not in MODELS:
        raise _refuse()
    return Method(method, owner)


@enters(MODELS, Decimal.to_integral_value)
def _rounded(_: Target, tracer: Tracer, number: Encoded, /, rounding: Thing = None) -> Encoded:
    mode: Any = decimal.ROUND_HALF_EVEN if rounding is None else tracer.concrete(rounding)
    if mode not in _MODES:
        raise _refuse()
    return Encoded(_ENCODING, (tracer.call_polyfill(polyfills_math.rounded, *number.parts, mode),))


@enters(MODELS, Decimal.quantize)
def _quantize(
    target: Target, tracer: Tracer, number: Encoded, /, exp: Thing, rounding: Thing = None
) -> Encoded:
    unit = exp.parts[0] if isinstance(exp, Encoded) and exp.encoding == _ENCODING else exp
    if class_of(unit) is not int:
        raise _refuse()
    return _rounded(target, tracer, number, rounding)


@enters(MODELS, int, float, bool)
def _convert(target: Target, tracer: Tracer, number: Encoded, /) -> Thing:
    return tracer.call(target, number.parts)
