"""These models trace pandas' Series and DataFrames, `np.matrix` and masked arrays.

One from outside stays an `Outside`. What only selects from such data, or sums it up, is a *query*:
the guards have pandas itself answer it. Anything else goes by a *rule* in `restated/`,
and what that makes is an `Instance` of a restatement. The recorder uses the same rules.
"""

import inspect
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.classes import ABSENT, class_attribute
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import leaves
from pijit.ops.numpy.registry import definition_of, name_of, require_fit
from pijit.ops.numpy.scalars import OPERATORS
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.attributes import of_class
from pijit.tracer.models.registry import handles, register_names
from pijit.tracer.restated import array_likes as rules
from pijit.tracer.restated import grouped, labelled, polynomials
from pijit.tracer.restated.array_likes import Masked, Matrix, RestatedArray, restatement_of
from pijit.tracer.restated.grouped import FrameGroups
from pijit.tracer.restated.labelled import Frame, Labelled, Series
from pijit.tracer.state.kinds import class_of, is_container, map_parts
from pijit.tracer.state.values import (
    Args,
    Array,
    Function,
    Instance,
    Kwargs,
    Method,
    Outside,
    Source,
    Target,
    Thing,
    Unread,
)

RestatedClass = type[RestatedArray]

IN_PLACE = {
    getattr(operator, f"i{name}"): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "pow", "floordiv", "mod")
}
_REDUCTIONS = {x: x for x in "sum prod mean std var min max".split()} | {
    "amin": "min",
    "amax": "max",
}
_OF_THE_FIRST = (getattr, len, operator.getitem)
_PRODUCTS = (operator.matmul, np.matmul, np.dot)
_KEEPING_MATRICES = (
    np.linalg.inv,
    np.linalg.solve,
    np.linalg.cholesky,
    np.linalg.pinv,
    np.transpose,
)
_MAKERS: dict[tuple[str, str], Target] = {
    ("numpy", "matrix"): rules.new_matrix,
    ("numpy", "asmatrix"): rules.as_matrix_view,
    ("numpy", "poly1d"): polynomials.new_poly1d,
    ("numpy.ma", "masked_invalid"): rules.masked_invalid,
    ("numpy.ma", "array"): rules.masked_array,
    ("numpy.ma", "masked_array"): rules.masked_array,
    ("numpy.ma", "masked_where"): rules.masked_where,
}
_MAKERS_TAKE: dict[Target, RestatedClass | None] = {
    rules.new_matrix: Matrix,
    rules.as_matrix_view: Matrix,
    polynomials.new_poly1d: None,
}
# These take the array out of an array-like, and ignore its labels or its class.
_CONVERTING = {np.asarray, np.array, np.ascontiguousarray, np.shape, np.ndim, np.size, np.outer}
_CONVERTING |= {np.linalg.norm, np.linalg.det, np.linalg.slogdet, np.linalg.eigvalsh, np.trace}
_CONVERTING |= {np.convolve}
_CONVERTING_LABELLED = {
    getattr(np, name)
    for name in """
    append asanyarray atleast_1d atleast_2d average bincount column_stack concatenate
    corrcoef correlate cov diag diff einsum gradient histogram hstack inner interp median nanmax
    nanmean nanmin nanstd nansum nanvar ones_like full_like percentile polyval quantile ravel
    sort stack tensordot trapezoid vander vdot vstack where zeros_like
    """.split()
}
_CONVERTING_PACKAGES = ("numpy.linalg", "numpy.fft", "scipy.")
_KEEPING_LABELS = ("scipy.special", "scipy.stats._stats_py")
_ASKED_ATTRIBUTES = {*"columns data empty iloc index loc mask name ndim shape size".split()}
_ASKED_METHODS = {
    *"between count diff drop dropna head isin isna max mean median min notna".split(),
    *"reset_index set_index shift sort_index sort_values std sum tail var".split(),
    *"agg aggregate cumcount cumsum first get_group groupby last ngroup size transform".split(),
}
_ASKED_OPERATORS = {
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(operator.and_, operator.or_, operator.invert, operator.getitem, len),
}
# An object of a restatement must not answer these for the real one.
_INSPECTING = {
    *(bool, callable, delattr, hasattr, isinstance, operator.not_, operator.truth, setattr, type),
    *(operator.contains, operator.delitem, operator.setitem),
}
_OWN_MODULES = (rules.__name__, grouped.__name__, labelled.__name__, polynomials.__name__)


class Rule(NamedTuple):
    function: Target
    leading: tuple[Any, ...] = ()  # the arguments that come before the call's own
    restates: slice = slice(None)  # the arguments that it takes as objects of a restatement


def maker_rule(function: Any) -> Rule | None:
    """Return the rule for a function that makes an array-like from plain ones, if it is one."""
    for (module, name), rule in _MAKERS.items():
        if function is vars(sys.modules.get(module, sys)).get(name, ABSENT):
            return Rule(rule)
    is_ufunc = type(function).__name__ == "_MaskedUnaryOperation"
    return Rule(rules.masked_ufunc, (function.f,)) if is_ufunc else None


def converts(function: Target, restatements: Sequence[RestatedClass]) -> bool:
    """Return whether a function does to such arrays just what it does to their plain ones."""
    if function in _CONVERTING:
        return True
    if not all(issubclass(each, Labelled) for each in restatements) or isinstance(
        function, np.ufunc
    ):
        return False
    module = str(getattr(function, "__module__", ""))
    is_plain = not module.startswith(_KEEPING_LABELS) or name_of(function) == "logsumexp"
    is_numeric = module.startswith(_CONVERTING_PACKAGES) and bool(definition_of(function))
    return function in _CONVERTING_LABELLED or (is_plain and is_numeric)


def rule_for(
    function: Any, args: Sequence[Any], restatements: Sequence[RestatedClass | None]
) -> Rule | None:
    """Return the rule for a call, if any, given the restatements of its positional arguments."""
    if rule := maker_rule(function):
        return rule if {*restatements} <= {None, _MAKERS_TAKE.get(rule.function, Masked)} else None
    first, found = restatements[0], [each for each in restatements if each]
    if function in _OF_THE_FIRST:
        return _rule_of_the_first(function, first, args) if first else None
    if first is Series and function is first.real_class().groupby:
        return Rule(grouped.groups_of, restates=slice(1))
    if len({Labelled if issubclass(each, Labelled) else each for each in found}) != 1:
        return None
    if function in _PRODUCTS:
        return Rule(_plain(found[0].product), (found[0], function))
    is_ufunc = isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
    if function in (*OPERATORS, abs) or (is_ufunc and len(args) == function.nin):
        return Rule(_plain(found[0].elementwise), (found[0], function))
    if function in IN_PLACE:
        return Rule(rules.updated, (IN_PLACE[function],)) if first else None
    if found[0] is Matrix and function in _KEEPING_MATRICES:
        return Rule(rules.as_matrix, (function,))
    name = name_of(function)
    is_method = bool(first and getattr(first.real_class(), name, None) is function)
    is_masked = first is Masked and getattr(np.ma, name, None) is function
    if name in _REDUCTIONS and first and (is_method or is_masked or getattr(np, name) is function):
        return Rule(rules.reduced, (_REDUCTIONS[name], is_method))
    own = class_attribute(first, name) if first and (is_method or is_masked) else None
    is_restated = inspect.isfunction(own) and name not in ("__init__", *vars(RestatedArray))
    return Rule(own) if is_restated and own else None


def _plain(method: Any) -> Target:
    function: Target = method.__func__
    return function


def _rule_of_the_first(
    function: Target, restatement: RestatedClass, args: Sequence[Any]
) -> Rule | None:
    if function is not getattr:
        return Rule(restatement.length if function is len else restatement.get, restates=slice(1))
    found = class_attribute(restatement, args[1]) if len(args) == 2 else None
    if type(found) is property and found.fget and hasattr(restatement.real_class(), args[1]):
        return Rule(rules.attribute)
    return None


def restatement_in(thing: Thing) -> RestatedClass | None:
    """Return the restatement of what a thing stands for, without reading and so guarding it."""
    if isinstance(thing, Unread | Outside):
        return restatement_of(type(thing.real))
    return restatement_of(thing.kind) if isinstance(thing, Instance) else None


def is_array_like(thing: Thing) -> bool:
    return restatement_in(thing) is not None


def restated(tracer: Tracer, thing: Thing) -> Thing:
    """Return an array-like as an object of its restatement, and anything else as it is."""
    restatement = restatement_in(thing)
    if restatement is None or isinstance(thing := tracer.reader.force(thing), Instance):
        return thing
    lift = tracer.reader.read(rules.unchanged, tracer.reader.fixed(rules.unchanged, "unchanged"))
    return tracer.call_polyfill(_plain(restatement.from_real), restatement, thing, lift)


def items(tracer: Tracer, thing: Thing) -> Thing:
    return tracer.call_polyfill(rules.items, restated(tracer, thing))


def _unwrapped(tracer: Tracer, thing: Thing) -> Any:
    if is_array_like(thing):
        return tracer.call_polyfill(rules.unwrapped, restated(tracer, thing))
    return (
        map_parts(lambda part: _unwrapped(tracer, part), thing)
        if _restatements_among(thing)
        else thing
    )


def converted(tracer: Tracer, function: Target, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Return a call's arguments, with plain arrays for the array-likes if it would take those."""
    is_due = (restatements := _restatements_among((args, kwargs))) and converts(
        function, restatements
    )
    found: tuple[Args, Kwargs] = _unwrapped(tracer, (args, kwargs)) if is_due else (args, kwargs)
    return found


def _restatements_among(things: object) -> list[RestatedClass]:
    return [restatement for restatement in map(restatement_in, leaves(things)) if restatement]


def _real_behind(target: Thing) -> Any:
    outside = target.outside if isinstance(target, Function) else target
    return outside.real if isinstance(outside, Outside) else outside


def traced(tracer: Tracer, target: Thing, args: Args, kwargs: Kwargs) -> tuple[Thing] | None:
    """Trace a call that takes or makes an array-like. Return None for any other call."""
    function, outside = _real_behind(target), getattr(target, "outside", target)
    is_numeric = str(getattr(function, "__module__", "")).startswith(("numpy", "scipy"))
    among = (
        _restatements_among((args, kwargs))
        if is_numeric
        else [*filter(None, map(restatement_in, args))]
    )
    if not (among or maker_rule(function)) or not _is_known(function, among):
        return None
    if tracer.frames and tracer.frames[-1].function.globals.get("__name__") in _OWN_MODULES:
        return None
    if isinstance(outside, Outside):
        tracer.reader.constant(function, outside.source)
    if among and converts(function, among):
        return (tracer.call(target, *_unwrapped(tracer, (args, kwargs))),)
    if function is operator.getitem and isinstance(tracer.reader.force(args[0]), Array):
        return (tracer.call(target, _unwrapped(tracer, args)),)
    if (function in _OF_THE_FIRST or function in _INSPECTING) and not is_array_like(args[0]):
        return None
    args = tuple(map(tracer.reader.force, args))
    if function in _INSPECTING and not isinstance(args[0], Instance):
        return None
    if function in IN_PLACE and not is_array_like(args[0]) and class_of(args[0]) is not np.ndarray:
        function = IN_PLACE[function]
    return (_by_query_or_rule(tracer, function, args, kwargs),)


def _is_known(function: Any, restatements: Sequence[RestatedClass]) -> bool:
    """Return whether a callable looks into array-likes, rather than only passing them on."""
    if isinstance(function, Method | Instance) or not callable(function):
        return False
    name = name_of(function)
    if any(getattr(each.real_class(), name, None) is function for each in restatements):
        return True
    if type(function).__hash__ not in (object.__hash__, type(len).__hash__):
        return False
    is_numpys = str(getattr(function, "__module__", "")).startswith("numpy")
    is_numpys &= not polynomials.is_followed(function)
    tables = (_INSPECTING, _OF_THE_FIRST, IN_PLACE, OPERATORS, _PRODUCTS)
    return is_numpys or any(function in each for each in tables) or bool(definition_of(function))


def _by_query_or_rule(tracer: Tracer, function: Any, args: Args, kwargs: Kwargs) -> Thing:
    restatements = [*map(restatement_in, args)]
    if function is isinstance and restatements[0]:
        return tracer.call(issubclass, (restatements[0].real_class(), *args[1:]))
    if function is getattr and restatements[0]:
        args = (args[0], tracer.concrete(args[1]), *args[2:])
        kind, name = restatements[0].real_class(), str(args[1])
        if inspect.isroutine(found := class_attribute(kind, name)) and callable(found):
            return Method(of_class(tracer, kind, name), args[0])
    if _is_query(tracer, function, args, kwargs):
        return _asked(tracer, function, args, kwargs)
    if (
        function is getattr
        and restatements[0] is Frame
        and not hasattr(Frame.real_class(), str(args[1]))
    ):
        function = operator.getitem
    if not args or (rule := rule_for(function, args, restatements)) is None:
        what = f".{args[1]}" if function is getattr else f"{name_of(function)}()"
        kind = next((each.home[1] for each in restatements if each), "array-like")
        raise Unsupported("data-type", f"{what} of a {kind} is not compiled")
    require_fit(function, rule.function, len(rule.leading) + len(args), *kwargs)
    given = [restated(tracer, each) for each in args[rule.restates]]
    return tracer.call_polyfill(rule.function, *rule.leading, *given, *args[len(given) :], **kwargs)


def _is_query(tracer: Tracer, function: Any, args: Args, kwargs: Kwargs) -> bool:
    restatement = restatement_in(args[0]) if args and isinstance(args[0], Outside) else None
    if restatement is None or (not _is_of_pandas(restatement) and function is not getattr):
        return False
    if function is getattr:
        is_column = (
            restatement in (Frame, FrameGroups)
            and class_attribute(restatement.real_class(), str(args[1])) is ABSENT
        )
        is_pure = len(args) == 2 and (is_column or args[1] in _ASKED_ATTRIBUTES)
        is_pure &= not (restatement is Matrix and args[1] == "data")
    else:
        is_method = getattr(restatement.real_class(), name := name_of(function), None) is function
        is_pure = function in _ASKED_OPERATORS or (is_method and name in _ASKED_METHODS)
    given = tracer.reader.force_all([*args, *kwargs.values()])
    are_fixed = all(_is_fixed(tracer, each) for each in leaves(given))
    return is_pure and are_fixed and "inplace" not in kwargs and not _hides(tracer, given)


def _is_of_pandas(restatement: RestatedClass) -> bool:
    return restatement.home[0].startswith("pandas")


def _is_fixed(tracer: Tracer, thing: Thing) -> bool:
    if isinstance(thing, Outside):
        return class_of(thing).__module__.startswith(("pandas", "numpy"))
    return tracer.is_constant(thing) and not callable(thing)


def _hides(tracer: Tracer, things: object) -> bool:
    """Return whether the recorder has put a gradient into the memory of these outside objects."""
    found = set()
    for thing in leaves(things):
        if (
            (hides := tracer.reader.tensors.hides)
            and isinstance(thing, Outside)
            and is_array_like(thing)
        ):
            found.add(held := hides(thing.real))
            why = f"{thing.source.label} holds {held}"
            tracer.reader.guards.require_answer(hides, thing.source, gives=held, why=why)
    if "Tensors" in found:
        raise Unsupported("data-type", "pandas has taken Tensors for its arrays")
    return "a shadow" in found


def answer(lines: object, function: Target, /, *args: object, **kwargs: object) -> object:
    """Answer a query in the guards. `lines` keeps apart the objects that two statements get."""
    try:
        return function(*args, **kwargs)
    except (TypeError, ArithmeticError) as error:
        raise ValueError(error) from error  # which the guards take for a miss


def _asked(tracer: Tracer, function: Target, args: Args, kwargs: Kwargs) -> Thing:
    guards, named = tracer.reader.guards, tracer.reader.guards.namespace.name
    args, kwargs = tracer.reader.force_all((args, kwargs))

    def real(thing: Thing) -> Any:
        if isinstance(thing, Outside):
            return thing.real
        return map_parts(real, thing) if is_container(thing) else tracer.concrete(thing)

    def text(thing: Any) -> str:
        if isinstance(thing, Outside):
            return guards.load(thing.source)
        if isinstance(thing, slice):
            return f"slice({', '.join(map(text, (thing.start, thing.stop, thing.step)))})"
        if type(thing) in (list, tuple):
            return f"{type(thing).__name__}([{', '.join(map(text, thing))}])"
        if is_container(thing):
            raise Unsupported("call-form", "pandas is given a mapping")
        return repr(found) if type(found := real(thing)) in (int, str) else named(found)

    if tracer.memory.has_written_outside and _reads_numbers(function, args):
        raise Unsupported("array-write", "pandas reads data after a write that may have changed it")
    try:
        found = tracer.evaluate(function, *real(args), **real(kwargs))
    except WouldRaise as error:  # which no guard would repeat
        raise Unsupported("opaque-call", f"pandas raises {error}") from error
    is_own = tracer.frames[-1].function.globals.get("__name__") in _OWN_MODULES
    lines = () if is_own else tuple(frame.line for frame in tracer.frames)
    texts = [*map(text, args), *(f"{name}={text(each)}" for name, each in kwargs.items())]
    expression = f"{named(answer)}({lines}, {named(function)}, {', '.join(texts)})"
    return tracer.reader.read(found, Source(expression, _label(function, args)))


def _reads_numbers(function: Target, args: Args) -> bool:
    """Return whether a query's answer would go stale if the numbers changed, unlike a view."""
    if function is operator.getitem:
        return restatement_in(args[0]) not in (Frame, FrameGroups) or type(args[1]) is not str
    if function is labelled.numbers_in:
        return restatement_in(args[0]) is Frame
    if function.__module__ == grouped.__name__:
        return True
    return function not in (getattr, len, np.asarray) and function.__module__ not in _OWN_MODULES


def _label(function: Target, args: Args) -> str:
    labels = [x.source.label if isinstance(x, Outside) else repr(x) for x in args]
    if function is getattr:
        return f"{labels[0]}.{args[1]}"
    if function is operator.getitem:
        return f"{labels[0]}[{labels[1]}]"
    is_array = function in (labelled.numbers_in, np.asarray)
    return labels[0] if is_array else f"{name_of(function)}({', '.join(labels)})"


@handles(rules.ask)
def _ask(tracer: Tracer, function: Any, /, *args: Thing) -> Thing:
    real = _real_behind(function)
    has_shadow = real in (labelled.numbers_in, np.asarray) and _hides(tracer, args)
    if real is grouped.grouping_of and _hides(tracer, args):
        raise Unsupported("data-type", "the keys of groups have a gradient")
    found = _asked(tracer, real, args, {})
    is_tensor = isinstance(found, Array) and tracer.reader.tensors.unbox(found.real) is not None
    if has_shadow and not is_tensor:
        raise Unsupported("data-type", "a gradient lies where pandas copies it from")
    return found


register_names(
    "numpy.polynomial.polyutils",
    "trimseq",
    lambda tracer, target, args, kwargs: tracer.call_polyfill(polynomials.trimseq, *args, **kwargs),
)
handles(labelled.is_recorded)(lambda tracer: False)
