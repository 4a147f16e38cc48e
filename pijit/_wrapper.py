"""This module defines the callable that `jit` and the transforms return, and its fast path."""

import functools
import inspect
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any, Self

from pijit._runtime import session
from pijit._runtime.deep_calls import bypassed, direct, is_deep
from pijit._runtime.dispatch import Dispatcher, Options
from pijit._runtime.entries import VOID, has_tensors
from pijit._runtime.hot_calls import CALLS_BETWEEN_LOOKS, Shortcuts
from pijit._runtime.observers import OBSERVERS
from pijit._runtime.timesheet import Spent
from pijit._support import devices, settings, timeline
from pijit._support.codegen import function_like
from pijit._support.errors import SideExit
from pijit._support.libraries import library_of
from pijit.autograd.modes import WITHIN, Within
from pijit.autograd.tensor import Tensor
from pijit.executor.queues import GENERATE
from pijit.executor.run.program import Context
from pijit.ir.graph import Position
from pijit.tracer.bytecode.encoder import suspends
from pijit.tracer.deopt.resumption import Outcome
from pijit.tracer.driver.attempt import Names
from pijit.tracer.state.callers import Wrapper
from pijit.tracer.state.guards import MISS

_FORWARDED = ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__")


class Decorated(functools.partial, Wrapper):  # type: ignore[type-arg]
    """This is a decorated function. It is a `partial`, to be cheap to call and to pickle."""

    __wrapped__: Any
    __qualname__: str
    _twin: Any
    _made_by: tuple[Any, ...]  # the decorator, and its keywords

    def imitate(self, like: Any, plain: Any, make: Any, keywords: dict[str, Any]) -> None:
        """Copy the name of `like`, and note for pickle that `make(like, **keywords)` made this."""
        functools.update_wrapper(self, like, updated=())
        self.plain, self._made_by = plain, (make, keywords)
        # What `custom_vjp` runs is a function with the name of `like`, whatever that is.
        named = next((each.plain for each in (self, like) if type(each) is Decorated), like)
        self._twin = _twin_of(named) if type(named) is types.FunctionType else None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED:
            return getattr(self.__wrapped__, name)
        raise AttributeError(f"a function has no attribute {name!r}")

    def __copy__(self, *_: Any) -> Self:
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by reference to the wrapped function.

        A decorator rebinds that function's name to this object, so pickle cannot find it. A copy
        under another name then stands in for it.
        """
        is_rebound = self._twin and _named_as(self._twin) is self
        return _unpickled, (self._twin if is_rebound else self.__wrapped__, *self._made_by)


class Jitted(Decorated):
    __module__ = "pijit"
    _dispatcher: Dispatcher
    _shortcuts: Shortcuts

    @property
    def func(self) -> Any:
        """Return a callable that keeps the jit, for libraries such as Dask that unwrap partials."""
        inner = super().func
        return inner if inner is self.plain else _Whole(self)

    def __repr__(self) -> str:
        return f"<jitted {self._dispatcher.name}>"


class _Whole:
    """This calls a jitted function, but is not a `partial` that a library could take apart."""

    def __init__(self, jitted: Jitted) -> None:
        self._jitted, self.__name__ = jitted, jitted._dispatcher.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(*args, **kwargs)


def _named_as(function: Any) -> Any:
    found = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix("._twin").split("."):
        found = getattr(found, name, None)
    return found


def _twin_of(function: types.FunctionType) -> types.FunctionType:
    twin = function_like(function, function.__code__)
    twin.__module__, twin.__qualname__ = function.__module__, f"{function.__qualname__}._twin"
    return twin


def _unpickled(wrapped: Any, make: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    """Return the unpickled function, the same each time, so that a worker compiles it once."""
    if type(wrapped) is not types.FunctionType:
        return make(wrapped, **keywords)
    if getattr(_named_as(wrapped), "_twin", None) is wrapped:
        return _named_as(wrapped)
    return _remade(wrapped, make, pickle.dumps(keywords))


@functools.lru_cache(maxsize=64)
def _remade(wrapped: Any, make: Callable[..., Any], keywords: bytes) -> Any:
    return make(wrapped, **pickle.loads(keywords))


def compiled(
    function: Any,
    like: Any,
    make: Callable[..., Any],
    unboxes: bool = True,
    has_rival: bool = True,
    **keywords: Any,
) -> Any:
    """Return `function` jitted, under the name of `like`, as the result of `make(like, ...)`.

    With `unboxes`, a transform returns arrays, and Tensors only where an outer gradient needs them.
    Neither that nor a function that `has_rival=False` is left to CPython for the sake of speed.
    """
    is_transform = function is not like and unboxes
    if isinstance(like, staticmethod | classmethod) and function is like:
        return type(like)(make(like.__func__, **keywords))
    if not callable(like):
        raise TypeError(f"{make.__name__}() needs a callable, not {type(like).__name__}")
    name = getattr(like, "__name__", type(like).__name__)
    name = like._dispatcher.name if isinstance(like, Jitted) else name
    names = Names(f"{make.__name__}({name})" if function is not like else name, parameters_of(like))
    code = code_of(like)
    home = code and Position(code.co_filename, code.co_firstlineno, code.co_name)
    library = code and library_of(code.co_filename)
    options = Options(
        names,
        None if library == "pijit" else library,
        keywords["fullgraph"],
        is_transform,
        has_rival and not is_transform,
    )
    context = Context(settings.choose_backend(keywords["backend"]), keywords["wait"])
    if context.backend == "cuda" and not settings.disabled():
        devices.require_gpu()
    dispatcher = Dispatcher(options, context, home)
    is_lazy = type(function) is types.FunctionType and suspends(function.__code__)
    dispatcher.findings.is_generator = is_lazy
    call = _caller(dispatcher, function, lambda: itself())
    jitted = Jitted(function if is_lazy else call)
    itself = weakref.ref(jitted)
    vars(jitted).update(vars(like) if isinstance(like, types.FunctionType) else {})
    jitted.imitate(like, function, make, keywords)
    jitted._dispatcher = dispatcher
    jitted._shortcuts = Shortcuts(function, call, functools.partial(_resumed, dispatcher, function))
    for observer in OBSERVERS:
        observer(jitted)
    return jitted


def _caller(
    dispatcher: Dispatcher, function: Any, wrapper: Callable[[], Any]
) -> Callable[..., Any]:
    calls, root = dispatcher.context.call_count, dispatcher.root
    entries, referee, timesheet = root.entries, dispatcher.referee, dispatcher.timesheet

    def call(*args: Any, **kwargs: Any) -> Any:
        number = next(calls)
        if dispatcher.open_calls and is_deep(dispatcher):
            with bypassed(wrapper(), direct(function, dispatcher.options.library)) as plain:
                return plain(*args, **kwargs)
        try:
            if referee.is_watching:
                may_run_plain = not (Tensor._are_in_use and _may_meet_tensors(args, kwargs))
                if not (referee.has_rejected and may_run_plain):
                    run = functools.partial(_run, dispatcher, function, args, kwargs)
                    return timed(dispatcher, run, may_run_plain)
                dispatcher.open_calls.append(None)
                began = perf_counter()
                try:
                    return function(*args, **kwargs)
                finally:
                    dispatcher.open_calls.pop()
                    referee.note_rejected_call(perf_counter() - began)
            if timesheet.is_due:
                return _rest_of_call(dispatcher, MISS, 0, function, args, kwargs)
            if not number % CALLS_BETWEEN_LOOKS and (jitted := wrapper()):
                jitted._shortcuts.renew(jitted, dispatcher)
            seen, result = len(entries), MISS
            try:
                for entry in entries:
                    result = entry(function, args, kwargs)
                    if result is not MISS:
                        if result is not VOID and type(result) is not Outcome:
                            return result
                        break
            except SideExit as reason:
                result, seen = _after_exit(dispatcher, reason), 0
            return _rest_of_call(dispatcher, result, seen, function, args, kwargs)
        except BaseException as error:
            session.hide_own_frames(error)
            raise

    return call


def _after_exit(dispatcher: Dispatcher, reason: SideExit) -> object:
    return MISS if dispatcher.catching.tries_again(reason) else reason.detached()


def _resumed(dispatcher: Dispatcher, function: Any, raised: BaseException, *args: Any) -> Any:
    """Go on with a call whose graph has raised within a shortcut."""
    next(dispatcher.context.call_count)
    try:
        if not isinstance(raised, SideExit):
            raise raised
        return _rest_of_call(dispatcher, _after_exit(dispatcher, raised), 0, function, args, {})
    except BaseException as error:
        session.hide_own_frames(error)
        raise
    finally:
        del raised  # whose traceback has this frame


def timed(dispatcher: Dispatcher, run: Callable[[bool], Any], may_run_plain: bool) -> Any:
    """Make a call as the referee asks, and tell it the time. `run(False)` uses no graphs."""
    referee, is_alone = dispatcher.referee, not dispatcher.open_calls
    is_idle, before = GENERATE.is_idle, dispatcher.disturbances
    waits = not (is_idle or referee.runs_plain) and dispatcher.waits_in_cpython()
    is_plain = (waits or referee.runs_plain) and may_run_plain
    began = perf_counter()
    result = run(not is_plain)
    seconds = perf_counter() - began
    if is_plain and not waits:
        if is_alone and (speed := referee.note_plain_call(seconds)):
            dispatcher.findings.note_trial(speed, referee.has_rejected)
        return result
    if is_plain:
        dispatcher.note_put_off()
    is_typical = is_alone and is_idle and before == dispatcher.disturbances and not timeline.ACTIVE
    if is_typical and not referee.runs_plain:
        referee.note_call(seconds)
    elif is_alone and not (is_plain or timeline.ACTIVE) and dispatcher.is_restless:
        referee.note_restless_call(seconds)
    else:
        referee.note_odd_call(seconds)
    return result


def _run(dispatcher: Dispatcher, function: Any, args: Any, kwargs: Any, uses_graphs: bool) -> Any:
    if uses_graphs:
        return _rest_of_call(dispatcher, MISS, 0, function, args, kwargs)
    dispatcher.open_calls.append(None)
    try:
        return function(*args, **kwargs)
    finally:
        dispatcher.open_calls.pop()


def _may_meet_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return has_tensors(args, kwargs) or WITHIN.get() is not Within.NOTHING


def _rest_of_call(
    dispatcher: Dispatcher, result: Any, seen: int, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """Finish a call that the fast path could not, after its `seen` entries gave `result`."""
    root = dispatcher.root
    is_first = not dispatcher.open_calls
    dispatcher.open_calls.append(None)
    is_urgent = is_first and dispatcher.begin_call()
    if is_first:
        dispatcher.timesheet.begin(result is MISS)
    try:
        if result is MISS:
            has_others = root.entries or dispatcher.plans or dispatcher.records
            if root.is_given_up and not (has_others or dispatcher.options.is_transform):
                dispatcher.timesheet.account = Spent.START
                return function(*args, **kwargs)
            try:
                result = root.enter(function, args, kwargs, seen)
            except SideExit as reason:
                result = reason.detached()
            else:
                if result is not VOID and type(result) is not Outcome:
                    return result
        return session.run(dispatcher, session.Session.finish, result, function, args, kwargs)
    finally:
        dispatcher.open_calls.pop()
        if is_first:
            if dispatcher.timesheet.is_timing:
                dispatcher.timesheet.end()
            dispatcher.end_call(is_urgent)


def code_of(function: Any) -> types.CodeType | None:
    while isinstance(function, Jitted | functools.partial):
        function = function.__wrapped__ if isinstance(function, Jitted) else function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code if isinstance(code, types.CodeType) else None


def parameters_of(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-in functions have no signature
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def dispatcher_of(function: Any) -> Dispatcher:
    found = getattr(function, "_dispatcher", None)
    if not isinstance(found, Dispatcher):
        raise TypeError(f"{function!r} is not a jitted or transformed function")
    return found
