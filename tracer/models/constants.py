"""The tracer makes these calls for real, since their results follow from constants alone."""

import cmath
import math
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import leaves
from pijit.ir.sizes import Size
from pijit.ops.numpy.registry import definition_of, require_fit
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import arrays
from pijit.tracer.models.polyfills_math import POLYFILLS
from pijit.tracer.models.registry import register
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Target, Thing

CLASSES = (str, bytes, int, float, complex, range, np.dtype)  # whose methods are all pure
_OPERATORS = (abs, divmod, pow, round)  # their definitions would take a list for an array
_MATH = (*vars(math).values(), *vars(cmath).values())


def call_pure(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    """Make a call that has no effects, or emit its definition if an argument is not constant."""
    kinds = {class_of(tracer.reader.force(arg)) for arg in args} if target in _OPERATORS else set()
    if np.ndarray not in kinds and any(issubclass(kind, list | tuple) for kind in kinds):
        raise Unsupported("call-form", f"{target.__name__}() is given a sequence")
    if target in POLYFILLS and not (target is math.hypot and len(args) == 2):
        if not all(_is_settled(tracer, each) for each in leaves(tracer.reader.force_all(args))):
            require_fit(target, POLYFILLS[target], len(args), *kwargs)
            return tracer.call_polyfill(POLYFILLS[target], *args)
    elif definition_of(target) and not tracer.is_constant((args, kwargs)):
        return arrays.call_definition(tracer, target, args, kwargs)
    args = tracer.concrete(args)
    if target in (float, complex) and tracer.reader.tensors.lift and _has_digits(args):
        raise Unsupported("call-form", "the text may hold a number that has a gradient")
    return tracer.admit(tracer.evaluate(target, *args, **tracer.concrete(kwargs)))


def _is_settled(tracer: Tracer, thing: Thing) -> bool:
    """Return whether it is a constant, or a size whose present value the graph can assume."""
    is_known = isinstance(thing, Size) and tracer.builder.hint(thing) is not None
    return is_known or tracer.is_constant(thing)


def _has_digits(args: tuple[object, ...]) -> bool:
    return any(type(arg) is str and any(map(str.isdigit, arg)) for arg in args)


def call_folded(tracer: Tracer, target: Callable[..., Thing], args: Args, kwargs: Kwargs) -> Thing:
    """Emit a definition. A scalar from constants, such as `np.sqrt(2)`, is a constant."""
    result = arrays.call_definition(tracer, target, args, kwargs)
    is_scalar = isinstance(result, Array) and not arrays.is_mutable(result)
    if not is_scalar or not tracer.is_constant((args, kwargs)):
        return result
    try:
        with np.errstate(all="raise"):
            return target(*tracer.concrete(args), **tracer.concrete(kwargs))
    except FloatingPointError:  # it must warn on every call
        return result


register(
    call_pure,
    *(ascii, bin, bytes, chr, complex, float, format, frozenset, hex, int, ord, repr),
    *(str, *_OPERATORS, np.broadcast_shapes, np.can_cast, np.dtype, np.finfo),
    *(
        np.iinfo,
        np.isdtype,
        np.issubdtype,
        np.promote_types,
        np.lib.array_utils.normalize_axis_index,
    ),
    *(each for each in _MATH if callable(each) and each is not math.prod),
)
