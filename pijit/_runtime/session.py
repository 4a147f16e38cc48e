"""A call that no single graph covers: graphs and CPython take turns, under one loop.

CPython runs variants of the user's code that return here at each stop. So a break in a loop costs
no stack depth. With Tensors about, the variants also pass their operations to the recorder.
"""

import contextlib
import functools
import time
import traceback
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from pijit._runtime import reports, tiers
from pijit._runtime.catching import Rounds
from pijit._runtime.cursors import make_quick, make_traceable
from pijit._runtime.dispatch import Dispatcher, Plan, Point
from pijit._runtime.entries import VOID, has_tensors
from pijit._runtime.redo import Redo
from pijit._runtime.timesheet import Spent
from pijit._support.codegen import function_like
from pijit._support.errors import GradientError, GraphBreakError, SideExit
from pijit._support.libraries import is_followed, library_of
from pijit.autograd import array_likes, leftovers, recorder, stand_ins, turns
from pijit.autograd.modes import WITHIN, Within, setting
from pijit.autograd.refusals import surfacing_refusals
from pijit.executor.run.program import NeverCompiled, NotCompiled
from pijit.ir.graph import Position
from pijit.ops.numpy.registry import definition_of
from pijit.ops.primitives import collectives, journal
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import STOPPED, Hooks, Start, encode, suspends
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.deopt.resumption import Outcome, Place
from pijit.tracer.state.callers import Wrapper

DEEPEST_FOLLOWED = 16  # calls; deeper ones would use up the recursion limit too fast
_SESSION: ContextVar["Session | None"] = ContextVar("pijit session", default=None)


def run(dispatcher: Dispatcher, task: Callable[..., Any], *arguments: Any) -> Any:
    """Run the rest of a call in a new session. The task is its `finish` or its `take_over`."""
    session = Session(dispatcher)
    token = _SESSION.set(session)
    try:
        result = task(session, *arguments)
    except BaseException as error:
        dispatcher.settle_fault(is_excused=True)
        if isinstance(error, ValueError) and isinstance(error.__cause__, GradientError):
            raise _taken_cause(error) from None  # NumPy wraps it in `plain[i] = tensor`
        raise
    finally:
        _SESSION.reset(token)
        if session.scope:
            _close(session.scope)
    if session.is_native:
        next(dispatcher.context.native_count)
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
    """Take pijit's frames out of a traceback, between a caller and the user's code.

    A refusal loses them all, since its message says where the fault lies.
    """
    if isinstance(error, GradientError | GraphBreakError):
        error.__traceback__ = _without_own_frames(error.__traceback__)
        return
    step = error.__traceback__
    while step and library_of(step.tb_frame.f_code.co_filename) == "pijit":
        step = step.tb_next
    error.__traceback__ = step or error.__traceback__


def _without_own_frames(step: types.TracebackType | None) -> types.TracebackType | None:
    kept = []
    while step:
        kept += [step] * (
            library_of(step.tb_frame.f_code.co_filename) not in ("pijit", "contextlib.py")
        )
        step = step.tb_next
    for each in reversed(kept):
        each.tb_next, step = step, each
    return step


def recorded(function: Any, look: Callable[[object], None] | None = None) -> Callable[..., Any]:
    """Wrap a function to run under the recorder, for a transform that is not captured whole.

    `look` is given the result while the recorder still knows the shadows in it.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        with recorder.recording(follow):
            result = follow(function)(*args, **kwargs)
            if look:
                look(result)
            result = leftovers.handed_back(result)
        if (session := _SESSION.get()) and not recorder.is_active():
            session.note_forward_pass()
        return result

    vars(call)["__wrapped__"] = function  # for its names in errors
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
        self.scope: contextlib.ExitStack | None = None  # most calls need none
        self.is_native: bool | None = None  # until a graph has run
        self._depth = self._resumed = 0  # the open calls that it has followed, and gone on with
        self._redo: Redo | None = None
        self._rounds: Rounds | None = None
        self._is_outermost = False  # of those that record
        self._owns_recorder = False  # which ends with this call
        self._is_given_tensors = False
        self._is_put_off = False  # the call began in CPython for want of a graph
        self._left_head_at = self._wasted = 0.0  # by a graph from there whose work CPython redoes

    def finish(self, start: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Finish a call whose first graph gave an `Outcome`, a `SideExit` or `VOID`."""
        dispatcher = self._dispatcher
        # A graph that ran had no need of them, but a collective in the rest of the call has.
        may_matter = not isinstance(start, Outcome) or bool(collectives.TRANSPORT)
        if may_matter and not dispatcher.options.is_transform and _meets_tensors(args, kwargs):
            self._is_given_tensors = dispatcher.records = dispatcher.takes_tensors = True
        if isinstance(start, Outcome):
            return self._lifted(self._resume(self._noted(start).places, not start.has_failed))
        if isinstance(start, SideExit):
            self._note_exit(start)
        else:
            dispatcher.timesheet.account = Spent.START
        if dispatcher.options.is_transform:
            return function(*args, **kwargs)
        if self._is_recording():
            return self._lifted(follow(function)(*args, **kwargs))
        inner, rewrap = unwrapped(function)
        is_awaited = isinstance(start, NotCompiled) and not isinstance(start, NeverCompiled)
        if is_awaited and self._follows(inner):
            (plan := dispatcher.plan(inner.__code__, is_recording=False)).add_heads()
            if plan.heads or plan.calls:
                dispatcher.long_call.close_for(max(dispatcher.root.delay(), tiers.LONG_RUN))
                self._is_put_off, start = True, VOID
        if start is not VOID or not dispatcher.plans or not self._follows(inner):
            return function(*args, **kwargs)
        return self._lifted(rewrap(functools.partial(self._run, inner, True))(*args, **kwargs))

    def take_over(self, function: types.FunctionType, latest: list[Any], may_enter: bool) -> Any:
        """Finish a frame that has stopped at a head in code that `--auto` has given gates."""
        self._is_put_off = True
        if may_enter:
            return self._go_on(function, latest)
        return self._resume([_place_of(function, *latest.pop())], False)

    def _note_exit(self, reason: SideExit) -> None:
        """Prepare for CPython to redo a graph's steps, without repeating its host calls."""
        if isinstance(reason, NotCompiled):
            if not self._dispatcher.context.is_automatic:  # where all calls begin in CPython
                self.is_native = False
            if not isinstance(reason, NeverCompiled):
                self._dispatcher.note_put_off()
            self._dispatcher.timesheet.switch(Spent.WAITING)
            return
        self._redo = Redo(follow)
        self._redo.begin(reason)
        if reason.received:
            self._keep(journal.replaying(reason.received))
        self._dispatcher.timesheet.account = Spent.EXIT  # with the graph's run, which was in vain
        self._report_exit(reason.position, str(reason))

    def _report_exit(self, position: Position | None, reason: str) -> None:
        dispatcher = self._dispatcher
        dispatcher.findings.add(reports.of_side_exit(position or dispatcher.home, reason))

    def note_forward_pass(self) -> None:
        """Note that a transform has recorded its function, so that the rest of it pulls back."""
        if self._dispatcher.options.is_transform:
            self._dispatcher.timesheet.switch(Spent.BACKWARD)

    def _keep(self, context: contextlib.AbstractContextManager[Any]) -> None:
        """Enter a context for the rest of the call."""
        self.scope = self.scope or contextlib.ExitStack()
        self.scope.enter_context(context)

    def _lifted(self, result: Any) -> Any:
        if self._owns_recorder and WITHIN.get() is Within.TRANSFORM:
            array_likes.refuse_hidden(result, "the caller of a jitted function")
        result = leftovers.handed_back(result) if recorder.is_active() else result
        return leftovers.with_plain_items(result) if self._is_outermost else result

    def _is_recording(self) -> bool:
        if (self._dispatcher.records or self._redo) and not recorder.is_active():
            if WITHIN.get() is Within.NOTHING:
                self._keep(setting(WITHIN, Within.JIT))
                self._keep(surfacing_refusals())
                self._is_outermost = True
            if self._is_on_tensors():
                self._keep(setting(turns.FOLLOWS_ALL, True))
            self._keep(recorder.recording(follow))
            self._owns_recorder = True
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
            self._report_exit(outcome.failed_at, outcome.failure)
        if self._dispatcher.timesheet.is_timing:
            self._dispatcher.timesheet.note_outcome(outcome)
        if self._dispatcher.catching.has_tries and outcome.failure and not outcome.is_outdated:
            outcome.has_failed = not self._comes_back_after(outcome)
        return outcome

    def _comes_back_after(self, failure: Outcome) -> bool:
        """Let graphs take over again after a trip whose error may be caught, if that pays."""
        dispatcher = self._dispatcher
        dispatcher.catching.note_failure()
        for place in failure.places:
            plan = dispatcher.plan(place.function.__code__, recorder.is_active())
            plan.add_ways_back(place.point)
        self._rounds = self._rounds or Rounds(dispatcher.root.costs.plain)
        pays = self._rounds.still_pay(failure.seconds, dispatcher.disturbances)
        return pays or not (dispatcher.is_tiered or dispatcher.context.is_automatic)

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
            return stand_ins.intercepted(target, inner, lambda each: rewrap(self._variant(each)))
        recorder.touch_scopes(inner)
        is_traced = not (suspends(inner.__code__) or self._redo) and self._depth < DEEPEST_FOLLOWED
        return rewrap(functools.partial(self._call, inner) if is_traced else self._variant(inner))

    def _plan(self, function: types.FunctionType) -> Plan:
        return self._dispatcher.plan(function.__code__, self._is_recording())

    def _variant(self, function: types.FunctionType, may_stop: bool = False) -> types.FunctionType:
        return function_like(function, self._encoded(self._plan(function), may_stop))

    def _encoded(
        self, plan: Plan, may_stop: bool, point: int | None = None, raises: bool = False
    ) -> types.CodeType:
        cache, key = plan.encoded, (point, raises, may_stop, self._is_put_off)
        if (code := cache.get(key)) is None:
            is_waiting = may_stop and self._is_put_off
            points = plan.stops if may_stop and not is_waiting else {}
            if is_waiting or self._dispatcher.context.is_automatic:
                points = points | plan.heads
            gates = {number: each.gate for number, each in points.items()}
            hooks = Hooks(follow, set(plan.calls) if may_stop else (), gates=gates)
            if plan.is_recording:
                hooks = Hooks(follow, None, recorder.operate, recorder.iterable, recorder.manager)
            start = None if point is None else Start(point, raises)
            with self._dispatcher.spending():
                code = cache[key] = encode(plan.code, start, gates, hooks)
        return code

    def _call(self, function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._plan(function).entry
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
            function = places[0].function
            return self._go_on(function, [self._resumer(places, may_stop)(places[0])])
        except BaseException as error:
            hide_own_frames(error)
            raise
        finally:
            self._resumed -= 1

    def _resumer(self, places: Sequence[Place], may_stop: bool) -> types.FunctionType:
        """Return a function that empties the outermost place, and runs up to its next stop."""
        place, function = places[0], places[0].function
        if place.callee is not None:
            place.stack[place.callee] = functools.partial(self._resume, places[1:], may_stop)
        if self._is_put_off or not may_stop:
            make_quick(place.stack)
        code = self._encoded(self._plan(function), may_stop, place.point, place.error is not None)
        return types.FunctionType(code, function.__globals__, None, None, function.__closure__)

    def _go_on(self, function: types.FunctionType, latest: list[Any]) -> Any:
        """Run a frame to its end. Only `latest` holds what it last gave, so that can be freed.

        Each break takes one trip of this loop. So while graphs end as usual, it keeps the plan and
        the resumers, and calls nothing else.
        """
        dispatcher, resumers = self._dispatcher, dict[int, types.FunctionType]()
        plan: Any = None
        while type(stopped := latest.pop()) is tuple and stopped and stopped[-1] is STOPPED:
            stack, variables, cells, number, _ = stopped
            if cells is not None:
                _place_of(function, *stopped)
            if dispatcher.records or not resumers or (point := plan.stops.get(number)) is None:
                encoded = (plan := self._plan(function)).encoded
                point = self._point_at(plan, number, stack)
                resumers.clear()
            try:
                outcome = point.enter(function, stack, variables) if point else VOID
            except BaseException as error:
                is_caught = (
                    isinstance(error, SideExit) or listing_of(plan.code).units[number].handler
                )
                if not is_caught:
                    raise
                outcome = error.detached() if isinstance(error, SideExit) else error
            if type(outcome) is not Outcome:
                outcome = self._without_graph(plan, _place_of(function, *stopped), outcome)
                resumers.clear()
            elif not resumers or outcome.failure or outcome.is_native is not self.is_native:
                self._noted(outcome)
            elif dispatcher.timesheet.is_timing:
                dispatcher.timesheet.note_outcome(outcome)
            if not (places := outcome.places):
                return outcome.result
            stopped = stack = variables = cells = None
            place = places[0]
            is_usual = place.callee is None and place.error is None and not outcome.has_failed
            if not (
                is_usual and plan.encoded is encoded and (resumer := resumers.get(place.point))
            ):
                if outcome.has_failed and point and dispatcher.context.is_automatic:
                    point.back_off(self._wasted)  # since the frame comes back by way of a head
                resumer = self._resumer(places, not outcome.has_failed)
                if is_usual and plan.encoded is encoded and not self._is_put_off:
                    resumers[place.point] = resumer
                else:
                    resumers.clear()
            latest.append(resumer(place))
        return stopped

    def _point_at(self, plan: Plan, number: int, stack: list[object]) -> Point | None:
        point = None if self._is_put_off else plan.stops.get(number)
        if point is None and (point := plan.heads.get(number)):
            make_traceable(stack)
            self._wasted, self._left_head_at = 0.0, time.thread_time()
        elif point is None and plan.is_recording:  # the recorder has only just begun
            plan.extend(number, is_call=False)
        return point

    def _without_graph(self, plan: Plan, place: Place, reason: Any) -> Outcome:
        """Return the outcome of a stop that gave `VOID`, a `SideExit` or an error."""
        is_void, is_exit = reason is VOID, isinstance(reason, SideExit)
        has_failed = is_exit and not isinstance(reason, NotCompiled)
        if is_exit:
            self._note_exit(reason)
        elif not is_void:
            place.error = reason  # to be raised again inside the frame's `try`
        elif plan.is_deserted(place.point):
            make_quick(place.stack)
        if self._dispatcher.context.is_automatic and place.point not in plan.stops:
            self._is_put_off = not is_void  # a loop with no graph from its head has other stops
            self._wasted = (time.thread_time() - self._left_head_at) * has_failed
        return Outcome(False, [place], has_failed=has_failed)


def _meets_tensors(args: Any, kwargs: dict[str, Any]) -> bool:
    """Return whether a call may be given Tensors. Those of `vjp` may be hidden in records."""
    is_differentiated = WITHIN.get() is Within.TRANSFORM and not recorder.is_active()
    return is_differentiated or has_tensors(args, kwargs)


def _place_of(
    function: types.FunctionType, stack: Any, variables: Any, cells: Any, number: int, _: object
) -> Place:
    """Return a stopped frame's place. Its `variables` get its own cells, and lose its closure."""
    if cells is not None:
        for name in function.__code__.co_freevars:
            variables.pop(name, None)
        variables.update(zip(function.__code__.co_cellvars, cells, strict=True))
    return Place(function, number, stack, variables)
