"""Every call takes this one path from a callable to its model."""

import functools
import inspect
import itertools
import operator
import types
from collections import Counter, OrderedDict, deque
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import is_followed
from pijit._support.trees import is_named_tuple
from pijit.ir.types import FLOAT, INT, DType, Kind
from pijit.ops.numpy.registry import definition_of, name_of
from pijit.tracer.bytecode.encoder import can_be_split
from pijit.tracer.control import raising, recursion, regions
from pijit.tracer.control.interpreter import Frame, bind_arguments
from pijit.tracer.control.paths import Walker
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.census import NUMBERS
from pijit.tracer.models import (
    array_likes,
    constants,
    containers,
    encoded,
    errstates,
    getters,
    handlers,
    objects,
    operators,
    polyfills,
    sparse,
    texts,
)
from pijit.tracer.models import checks as checks
from pijit.tracer.models import combinatorics as combinatorics
from pijit.tracer.models import copies as copies
from pijit.tracer.models import draws as draws  # the rules of these register themselves
from pijit.tracer.models import draws_of_python as draws_of_python
from pijit.tracer.models import inspection as inspection
from pijit.tracer.models import opcodes as opcodes
from pijit.tracer.models import polyfills_numpy as polyfills_numpy
from pijit.tracer.models import polyfills_statistics as polyfills_statistics
from pijit.tracer.models.attributes import load_attribute, special_method
from pijit.tracer.models.registry import Handler, Model, Polyfill, model_of
from pijit.tracer.restated import steps
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.errstates import Errstate, ErrstateExit
from pijit.tracer.state.iterators import Counted
from pijit.tracer.state.kinds import class_of, is_atom, is_container, map_parts, parts_of
from pijit.tracer.state.values import (
    Args,
    Array,
    Either,
    Function,
    Instance,
    Intrinsic,
    Kwargs,
    Made,
    Method,
    Object,
    Outside,
    Record,
    Rows,
    Target,
    Thing,
)

_MOVE_ITEMS = {
    *(dict, enumerate, getattr, iter, len, list, reversed, tuple, zip),
    *(operator.getitem, operator.setitem),
}
# These take the items of a container one by one, or do not look at them.
_SHALLOW = {
    *(set, Counter, deque, itertools.chain.from_iterable),
    *(bool, isinstance, type, operator.is_, operator.is_not, operator.not_),
}
_ON_ITEMS = (operator.getitem, operator.setitem, operator.delitem, operator.contains)
_CONTAINERS = (list, tuple, dict, OrderedDict, set, frozenset, slice)
_ASKING = (polyfills.is_float.__code__, polyfills.has_identity.__code__)  # for the class of a value
_ON_A_LIST = (steps.at.__code__, steps.put.__code__, steps.splice.__code__)
_DESCRIPTORS = (types.GetSetDescriptorType, types.WrapperDescriptorType)
_CACHED = type(functools.cache(id))
_NOT_INLINED = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class PythonTracer(Tracer):
    def call(
        self, target: Thing, args: Args = (), kwargs: Kwargs | None = None, is_tail: bool = False
    ) -> Thing:
        target, kwargs = self.reader.force(target), kwargs or {}
        if (either := _first_either(_inspected(target, args, kwargs))) is not None:
            return self._call_with_either(either, target, args, kwargs)
        if found := array_likes.traced(self, target, args, kwargs):
            return self.reader.force(found[0])
        match target:
            case Method():
                result = self._call_method(target, args, kwargs, is_tail)
            case Function():
                result = self._call_function(target, args, kwargs, is_tail)
            case Intrinsic():
                result = target.run(*args, **kwargs)
            case ErrstateExit():
                result = None
            case Errstate():
                raise Unsupported("call-form", "np.errstate decorates a function during the call")
            case Outside() | Instance() | Made() | Record():
                result = self._call_object(target, args, kwargs, is_tail)
            case _ if target is not None and (is_atom(target) or isinstance(target, _DESCRIPTORS)):
                result = self._call_known(target, args, kwargs)
            case _:
                raise WouldRaise(f"a {class_of(target).__name__} is not callable")
        return self.reader.force(result)

    def _call_with_either(self, either: Either, target: Thing, args: Args, kwargs: Kwargs) -> Thing:
        def call_with(alternative: Thing) -> Thing:
            def replaced(thing: Thing) -> Any:
                if thing is either:
                    return alternative
                return thing if _first_either(thing) is None else map_parts(replaced, thing)

            try:
                result = self.call(*replaced((target, tuple(args), kwargs)))
            except Unsupported as error:
                if alternative is None and error.kind == "data-type":  # a test has ruled it out
                    raise WouldRaise("None is given in place of an array") from None
                raise
            is_filled = class_of(result) in (list, dict, set)  # with values of this branch
            return self.memory.note(result) if is_filled or type(result) is Counted else result

        if _fails_on_none(either, target, args) and not raising.Catcher.current(self):
            rest = regions.narrowed(either, lambda x: x is not None, "None is used as a value")
            if rest is not either:
                return self.call(target, tuple(rest if x is either else x for x in args), kwargs)
        dtype = _common_dtype(either, target, args) if is_atom(target) else None
        if dtype is not None and (number := regions.as_one_number(self, either, dtype)) is not None:
            return call_with(number)
        return raising.for_each_alternative(self, either, call_with)

    def _call_method(self, method: Method, args: Args, kwargs: Kwargs, is_tail: bool) -> Thing:
        match method:
            case Method(Function(outside=Outside() as function), Outside() as receiver):
                bound = types.MethodType(function.real, receiver.real)
                if definition_of(bound):
                    self.reader.constant(receiver.real, receiver.source)
                    args, kwargs = array_likes.converted(self, bound, args, kwargs)
                    return self._call_on_each_alternative(bound, args, kwargs)
        return self.call(method.function, (method.receiver, *args), kwargs, is_tail)

    def _call_function(
        self, function: Function, args: Args, kwargs: Kwargs, is_tail: bool
    ) -> Thing:
        code = function.code
        if function.outside is not None:
            real = function.outside.real
            if self._entered_model(real, args) or definition_of(real):
                # A decorator gives many functions the same code.
                self.reader.constant(real, function.outside.source)
                is_numeric = definition_of(real) or real is np.isscalar or sparse.model_for(real)
                call = self._call_on_each_alternative if is_numeric else self._call_known
                return call(real, args, kwargs)
        if code is errstates.DECORATED:
            return errstates.call_decorated(self, function, args, kwargs)
        if code.co_flags & _NOT_INLINED:
            raise Unsupported("statement", "asynchronous code is not captured")
        can_resume = (
            is_tail and can_be_split(code) and is_followed(code.co_filename, self.strategy.library)
        )
        variables = bind_arguments(self, function, args, kwargs)
        if code.co_flags & inspect.CO_GENERATOR:
            return Walker(Frame(self, function, variables, can_resume)).generator()
        return recursion.call(self, function, variables, can_resume)

    def _call_object(self, target: Object, args: Args, kwargs: Kwargs, is_tail: bool) -> Thing:
        kind: Any = class_of(target)  # a hash of its own would run the user's code
        is_hashable = kind.__hash__ is object.__hash__
        if isinstance(target, Outside) and is_hashable and definition_of(target.real):
            self.reader.constant(target.real, target.source)
            return self._call_known(target.real, args, kwargs)
        if kind is functools.partial:
            part = functools.partial(load_attribute, self, target)
            named = self.as_dict(part("keywords")) | kwargs
            return self.call(part("func"), (*self.unpacked(part("args")), *args), named, is_tail)
        if kind in getters.KINDS:
            return getters.call(self, target, args, kwargs)
        if isinstance(target, Outside) and inspect.isroutine(target.real):
            what = "a cached function" if kind is _CACHED else "compiled code"
            raise Unsupported("opaque-call", f"{target.source.label}() is {what}")
        method = special_method(self, target, "__call__")
        if method is None:
            raise WouldRaise(f"a {class_of(target).__name__} is not callable")
        return self.call(method, args, kwargs, is_tail)

    def _call_on_each_alternative(self, real: object, args: Args, kwargs: Kwargs) -> Thing:
        """Trace a Python function by a model that looks into its arguments, as a builtin's does."""
        return self.call(Intrinsic(lambda *a, **k: self._call_known(real, a, k)), args, kwargs)

    def _call_known(self, target: Any, args: Args, kwargs: Kwargs) -> Thing:
        if texts.formats(target, args) and texts.depends_on_the_run(self, (args, kwargs)):
            return texts.formatted(self, target, args, kwargs)
        if target is abs and len(args) == 1 and sparse.is_sparse(self.reader.force(args[0])):
            return sparse.operate(self, target, *args)
        model = encoded.model_for(self, target, args, kwargs) or self._entered_model(target, args)
        model = model or _model_by_kind(target)
        return model(self, target, args, kwargs)

    def _entered_model(self, real: object, args: Args) -> Model | None:
        found = model_of(real, lambda: class_of(self.reader.force(args[0])) if args else object)
        return found or sparse.model_for(real)


def _model_by_kind(target: Target) -> Model:
    """Return the model for a callable that has no entry of its own."""
    if isinstance(target, type):
        if issubclass(target, BaseException):
            return handlers.make_exception
        if objects.is_plain_class(target):
            return objects.construct
        if is_named_tuple(target) and "_fields" in vars(target):
            return lambda tracer, kind, args, kwargs: tracer.evaluate(kind, *args, **kwargs)
    owner = getattr(target, "__objclass__", None)
    if owner in _CONTAINERS:
        return _call_container_method
    if issubclass(owner or type(getattr(target, "__self__", None)), constants.CLASSES):
        return constants.call_pure
    if not definition_of(target):
        if inspect.isfunction(getattr(target, "_implementation", None)):
            return _call_implementation
        raise Unsupported("opaque-call", f"pijit has no definition of {name_of(target)}()")
    return constants.call_folded


def _call_implementation(tracer: Tracer, target: Any, args: Args, kwargs: Kwargs) -> Thing:
    """Trace NumPy's own Python code for a function that has no definition."""
    source = tracer.reader.fixed(target, target.__name__)
    return tracer.call(tracer.reader.part(target, source, "_implementation"), args, kwargs)


def _call_container_method(tracer: Tracer, method: Target, args: Args, kwargs: Kwargs) -> Thing:
    return Handler(containers.call_container_method)(tracer, method, (method, *args), kwargs)


def _inspected(target: Thing, args: Args, kwargs: Kwargs) -> Thing:
    """Return the parts of a call that its model looks into, rather than only passes on."""
    if isinstance(target, Function | Method):
        is_asked = isinstance(target, Function) and target.code in _ASKING
        is_listed = isinstance(target, Function) and target.code in _ON_A_LIST
        return args if is_asked else _if_either(args[:1]) if is_listed else ()
    if is_atom(target) or isinstance(target, _DESCRIPTORS):
        if getattr(target, "__objclass__", None) in _CONTAINERS:
            return _if_either(args[:1])
        if isinstance(model_of(target), Polyfill):  # which must get a list itself, not a copy
            return ()
        if target in _SHALLOW or getattr(target, "__module__", None) == "itertools":
            return _if_either(args)
        if target in _ON_ITEMS and issubclass(class_of(args[0]), Restated):
            return ()
        if target in (iter, enumerate, reversed, zip):
            others = [x for x in _if_either(args) if not _is_one_of_some_lists(x, target is iter)]
            if len(others) < len(_if_either(args)):
                return others
        if target in (setattr, object.__setattr__):
            return args[:2]
        if target in _MOVE_ITEMS and args and (is_container(args[0]) or isinstance(args[0], Rows)):
            return [arg for arg in args[1:2] if not is_container(arg)]
    return target, args, kwargs


def _is_one_of_some_lists(either: Any, may_move: bool) -> bool:
    """Return whether it is one of several lists or tuples, which one iterator can go over."""
    are_lists = all(isinstance(x, Rows) or type(x) in (list, tuple) for x in either.alternatives)
    return are_lists and (may_move or any(isinstance(x, Rows) for x in either.alternatives))


def _if_either(things: Args) -> Args:
    return tuple(each for each in things if isinstance(each, Either))


def _first_either(thing: Thing) -> Either | None:
    """Return the first value of varying type in some nested containers, if any."""
    if isinstance(thing, Either):
        return thing
    for part in parts_of(thing):
        if (found := _first_either(part)) is not None:
            return found
    return None


def _fails_on_none(either: Either, target: Thing, args: Args) -> bool:
    """Return whether a call is sure to raise if its argument `either` is None."""
    if not is_atom(target) or not any(each is either for each in args):
        return False
    if target in (getattr, setattr) and len(args) == 2 + (target is setattr):
        return args[0] is either and type(args[1]) is str and not hasattr(None, args[1])
    if target in operators.ARITHMETIC and target not in (operator.eq, operator.ne):
        return all(each is either or class_of(each) in NUMBERS for each in args)
    return target in (iter, len, enumerate, reversed, *_ON_ITEMS) and args[0] is either


def _common_dtype(either: Either, target: Thing, args: Args) -> DType | None:
    """Return the dtype to which a call casts the number `either` whatever its type, or None."""
    if target in (range, float):
        return INT if target is range else FLOAT
    if target is operator.setitem:
        met = args[:1] if args[-1] is either and _first_either(args[:-1]) is None else ()
    else:
        met = args if target in operators.ARITHMETIC or isinstance(target, np.ufunc) else ()
    strong = [
        x.held.dtype for x in met if isinstance(x, Array) and x.held.type.kind is not Kind.PYTHON
    ]
    return next((dtype for dtype in (FLOAT, INT) if dtype in strong), None)
