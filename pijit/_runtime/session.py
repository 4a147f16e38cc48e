"""A call that no single graph covers: graphs and CPython take turns, under one loop.

CPython runs variants of the user's code that return here at each stop. So a break in a loop costs
no stack depth. With Tensors about, the variants also pass their operations to the recorder.
"""

import contextlib
import functools
import traceback
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from pijit._runtime import reports, tiers
from pijit._runtime.cursors import make_quick, make_traceable
from pijit._runtime.dispatch import VOID, Dispatcher, Plan
from pijit._runtime.entries import has_tensors
from pijit._runtime.redo import Redo
from pijit._support.codegen import function_like
from pijit._support.errors import GradientError, SideExit
from pijit._support.libraries import is_followed, library_of
from pijit.autograd import recorder, turns
from pijit.autograd.modes import WITHIN, Within, setting
from pijit.autograd.refusals import surfacing_refusals
from pijit.executor.run.program import NotCompiled
from pijit.ops.numpy.registry import definition_of
from pijit.ops.primitives import collectives, journal
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import Hooks, Start, Stopped, encode, suspends
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.deopt.resumption import Outcome, Place
from pijit.tracer.state.callers import Wrapper

DEEPEST_FOLLOWED = 16  # calls; deeper ones would use up the recursion limit too fast
_SESSION: ContextVar["Session | None"] = ContextVar("pijit session", default=None)


def finish(
    dispatcher: Dispatcher,
    start: Any,
    function: Any,
    args: Any,
    kwargs: dict[str, Any],
    session: "Session | None" = None,
) -> Any:
    """Run the rest of a call whose first graph gave an `Outcome`, a `SideExit` or `VOID`."""
    session = session or Session(dispatcher)
    token = _SESSION.set(session)
    try:
        result = session.finish(start, function, args, kwargs)
    except BaseException as error:
        dispatcher.settle_fault(is_excused=True)
        if isinstance(error, ValueError) and isinstance(error.__cause__, GradientError):
            raise _taken_cause(error) from None  # NumPy wraps it in `plain[i] = tensor`
        raise
    finally:
        _SESSION.reset(token)
        _close(session.scope)
    dispatcher.context.native_calls += session.is_native is True
    dispatcher.settle_fault(is_excused=False)
    return result


def _taken_cause(error: BaseException) -> Any:
    """Take an error's cause from it, since raising that would otherwise close a cycle."""
    cause, error.__cause__ = error.__cause__, None
    return cause


def _close(scope: contextlib.ExitStack) -> None:
    try:
        scope.close()
    except GradientError as error:
        traceback.clear_frames(error.__traceback__)  # an ExitStack's own frame holds the error
        raise


def hide_own_frames(error: BaseException) -> None:
    """Take pijit's frames out of a traceback, between a caller and the user's code."""
    step = error.__traceback__
    while step and library_of(step.tb_frame.f_code.co_filename) == "pijit":
        step = step.tb_next
    error.__traceback__ = step or error.__traceback__


def recorded(function: Any) -> Callable[..., Any]:
    """Wrap a function to run under the recorder, for a transform that is not captured whole."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with recorder.recording(follow):
            return recorder.handed_back(follow(function)(*args, **kwargs))

    return call


def follow(target: Any) -> Any:
    """Return what to call in the target's place, so that graphs and the recorder take part."""
    session = _SESSION.get()
    return session.callee(target) if session and cpython.IS_SUPPORTED else target


def unwrapped(target: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return the function that a callable leads to, and a way to put another in its place."""
    kind = type(target)
    if kind is types.MethodType:
        inner, rewrap = unwrapped(target.__func__)
        return inner, lambda new: types.MethodType(rewrap(new), target.__self__)
    if kind is functools.partial:
        inner, rewrap = unwrapped(target.func)
        return inner, lambda new: functools.partial(rewrap(new), *target.args, **target.keywords)
    if isinstance(call := getattr(kind, "__call__", None), types.FunctionType):  # noqa: B004
        return call, lambda new: types.MethodType(new, target)
    return target, lambda new: new


def _may_have_been_inlined(function: Any) -> bool:
    """Return whether it is a library's Python, in which a graph may have made host calls."""
    if type(function) is not types.FunctionType or definition_of(function):
        return False
    return library_of(function.__code__.co_filename) not in ("pijit", "numpy", "scipy", "random.py")


class Session:
    """It runs one call, in which it passes frames back and forth between graphs and CPython."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.scope = contextlib.ExitStack()
        self.is_native: bool | None = None  # until a graph has run
        self._depth = self._resumed = 0  # the open calls that it has followed, and gone on with
        self._redo = Redo(follow)
        self._is_outermost = False  # of those that record
        self._is_given_tensors = False
        self._is_put_off = False  # the call began in CPython for want of a graph

    def finish(self, start: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        dispatcher = self._dispatcher
        # A graph that ran had no need of them, but a collective in the rest of the call has.
        may_matter = not isinstance(start, Outcome) or bool(collectives.TRANSPORT)
        if may_matter and not dispatcher.options.is_transform and _meets_tensors(args, kwargs):
            self._is_given_tensors = dispatcher.records = dispatcher.takes_tensors = True
        if isinstance(start, Outcome):
            return self._lifted(self._resume(self._noted(start).places, not start.has_failed))
        if isinstance(start, SideExit):
            self._note_exit(start)
        if dispatcher.options.is_transform:
            return function(*args, **kwargs)
        if self._is_recording():
            return self._lifted(follow(function)(*args, **kwargs))
        inner, rewrap = unwrapped(function)
        if isinstance(start, NotCompiled) and self._follows(inner):
            (plan := dispatcher.plan(inner.__code__, is_recording=False)).add_heads()
            if plan.heads or plan.calls:
                dispatcher.long_call.close_for(max(dispatcher.root.delay(), tiers.LONG_RUN))
                self._is_put_off, start = True, VOID
        if start is not VOID or not dispatcher.plans or not self._follows(inner):
            return function(*args, **kwargs)
        return self._lifted(rewrap(functools.partial(self._run, inner, True))(*args, **kwargs))

    def _note_exit(self, reason: SideExit) -> None:
        """Prepare for CPython to redo a graph's steps, without repeating its host calls."""
        if isinstance(reason, NotCompiled):
            self.is_native = False
            self._dispatcher.note_put_off()
            return
        self._redo.begin(reason)
        if reason.received:
            self.scope.enter_context(journal.replaying(reason.received))
        self._dispatcher.report(reports.of_side_exit(self._dispatcher.home, str(reason)))

    def _lifted(self, result: Any) -> Any:
        result = recorder.handed_back(result) if recorder.is_active() else result
        return recorder.with_plain_items(result) if self._is_outermost else result

    def _is_recording(self) -> bool:
        if (self._dispatcher.records or self._redo) and not recorder.is_active():
            if WITHIN.get() is Within.NOTHING:
                self.scope.enter_context(setting(WITHIN, Within.JIT))
                self.scope.enter_context(surfacing_refusals())
                self._is_outermost = True
            if self._is_on_tensors():
                self.scope.enter_context(setting(turns.FOLLOWS_ALL, True))
            self.scope.enter_context(recorder.recording(follow))
        return recorder.is_active()

    def _is_on_tensors(self) -> bool:
        """Return whether the call is given Tensors, or is of a function that finds its own."""
        dispatcher = self._dispatcher
        reaches_them = dispatcher.records and not dispatcher.takes_tensors
        return self._is_given_tensors or (reaches_them and not dispatcher.options.is_transform)

    def _follows(self, function: Any) -> bool:
        library = self._dispatcher.options.library
        return type(function) is types.FunctionType and is_followed(
            function.__code__.co_filename, library
        )

    def _noted(self, outcome: Outcome) -> Outcome:
        self.is_native = outcome.is_native and (self._is_put_off or self.is_native is not False)
        self._is_put_off = False
        if outcome.is_outdated:
            site = tuple((place.function.__code__, place.point) for place in outcome.places)
            self._dispatcher.follow(site, recorder.is_active())
        if (outcome.has_failed or outcome.is_outdated) and not outcome.places[-1].error:
            self._dispatcher.report(reports.of_side_exit(self._dispatcher.home, outcome.failure))
        return outcome

    def callee(self, target: Any) -> Any:
        """Return what CPython should call in the target's place."""
        inner, rewrap = unwrapped(target)
        if not recorder.is_active():
            is_followed = self._follows(inner) and not suspends(inner.__code__)
            is_followed &= self._depth < DEEPEST_FOLLOWED
            return rewrap(functools.partial(self._call, inner)) if is_followed else target
        if isinstance(inner, Wrapper):
            plain = inner.plain
            is_transform = (
                hasattr(inner, "_dispatcher")
                and type(plain) is types.FunctionType
                and library_of(plain.__code__.co_filename) == "pijit"
            )
            return rewrap(
                functools.partial(self._call, plain) if is_transform else self.callee(plain)
            )
        if self._redo and (stand_in := self._redo.stand_in(target)):
            return stand_in
        if not (self._follows(inner) or (self._redo and _may_have_been_inlined(inner))):
            return recorder.intercepted(target, inner, lambda each: rewrap(self._variant(each)))
        recorder.touch_scopes(inner)
        is_traced = not (suspends(inner.__code__) or self._redo) and self._depth < DEEPEST_FOLLOWED
        return rewrap(functools.partial(self._call, inner) if is_traced else self._variant(inner))

    def _variant(self, function: types.FunctionType, may_stop: bool = False) -> types.FunctionType:
        plan = self._dispatcher.plan(function.__code__, self._is_recording())
        return function_like(function, self._encoded(plan, None, may_stop))

    def _encoded(self, plan: Plan, start: Start | None, may_stop: bool) -> types.CodeType:
        cache, key = plan.encoded, (start, may_stop, self._is_put_off)
        if (code := cache.get(key)) is None:
            gates = {number: point.gate for number, point in plan.stops.items() if may_stop}
            if self._is_put_off and may_stop:
                gates = dict.fromkeys(plan.heads, self._dispatcher.long_call)
            hooks = Hooks(follow, set(plan.calls) if may_stop else (), gates=gates)
            if plan.is_recording:
                hooks = Hooks(follow, None, recorder.operate, recorder.iterable, recorder.manager)
            with self._dispatcher.spending():
                code = cache[key] = encode(plan.code, start, gates, hooks)
        return code

    def _call(self, function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._dispatcher.plan(function.__code__, self._is_recording()).entry
        self._depth += 1
        try:
            try:
                outcome = VOID if self._is_put_off else entry.enter(function, args, kwargs)
            except SideExit as reason:
                self._note_exit(reason)
                outcome = None
            if isinstance(outcome, Outcome):
                self._noted(outcome)
                return (
                    self._resume(outcome.places, not outcome.has_failed)
                    if outcome.places
                    else outcome.result
                )
            if not self._follows(function):  # a transform
                return function(*args, **kwargs)
            return self._run(function, outcome is VOID, *args, **kwargs)
        except BaseException as error:
            hide_own_frames(error)
            raise
        finally:
            self._depth -= 1

    def _run(
        self, function: types.FunctionType, may_stop: bool, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Run a variant of the function from its start."""
        stopped = [self._variant(function, may_stop)(*args, **kwargs)]
        return self._go_on(function, stopped)

    def _resume(self, places: Sequence[Place], may_stop: bool, /, *_: Any, **__: Any) -> Any:
        """Go on with the frames. An outer frame calls this with arguments that are spent."""
        self._resumed += 1
        try:
            may_stop &= self._resumed < DEEPEST_FOLLOWED
            return self._go_on(places[0].function, [self._step(places, may_stop)])
        except BaseException as error:
            hide_own_frames(error)
            raise
        finally:
            self._resumed -= 1

    def _step(self, places: Sequence[Place], may_stop: bool) -> Any:
        """Run up to the outermost frame's next stop. The places let go of what they hold."""
        place, *inner = places
        if inner:
            assert place.callee is not None
            place.stack[place.callee] = functools.partial(self._resume, inner, may_stop)
        if self._is_put_off:
            make_quick(place.stack)
        start = Start(place.point, tuple(place.variables), place.error is not None)
        state = [*place.variables.values(), *place.stack, place.error]
        place.variables, place.stack, place.error = {}, [], None
        plan = self._dispatcher.plan(place.function.__code__, self._is_recording())
        return function_like(place.function, self._encoded(plan, start, may_stop))(state)

    def _go_on(self, function: types.FunctionType, latest: list[Any]) -> Any:
        """Run a frame to its end. Only `latest` holds what it last gave, so that can be freed."""
        while type(latest[0]) is Stopped:
            outcome = self._enter(place_of(function, latest.pop()))
            if not outcome.places:
                return outcome.result
            latest.append(self._step(outcome.places, not outcome.has_failed))
        return latest[0]

    def _enter(self, place: Place) -> Outcome:
        plan = self._dispatcher.plan(place.function.__code__, self._is_recording())
        point = (plan.heads if self._is_put_off else plan.stops).get(place.point)
        if point is None and plan.is_recording:  # the recorder has only just begun
            plan.extend(place.point, is_call=False)
        if self._is_put_off:
            make_traceable(place.stack)
        try:
            outcome = point.enter(place.function, place.stack, place.variables) if point else VOID
        except SideExit as reason:
            self._note_exit(reason)
            is_put_off = isinstance(reason, NotCompiled)
            if is_put_off and self._is_put_off and point:
                self._dispatcher.long_call.close_for(point.delay())
            return Outcome(False, [place], has_failed=not is_put_off)
        except BaseException as error:
            if not listing_of(plan.code).units[place.point].handler:
                raise
            place.error, outcome = error, VOID  # to be raised again inside the frame's `try`
        return Outcome(False, [place]) if not isinstance(outcome, Outcome) else self._noted(outcome)


def _meets_tensors(args: Any, kwargs: dict[str, Any]) -> bool:
    """Return whether a call may be given Tensors. Those of `vjp` may be hidden in records."""
    is_differentiated = WITHIN.get() is Within.TRANSFORM and not recorder.is_active()
    return is_differentiated or has_tensors(args, kwargs)


def place_of(function: types.FunctionType, stopped: Stopped) -> Place:
    stack, variables, cells, point = stopped
    code = function.__code__
    for name in code.co_freevars:
        variables.pop(name, None)
    variables.update(zip(code.co_cellvars, cells, strict=True))
    return Place(function, point, stack[::-1], variables)
