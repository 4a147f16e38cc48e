"""The life of a call: guards, tracing on a miss, and plain CPython for what has no graph."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from pijit import _settings
from pijit._errors import GradientError, GraphBreakError, SideExit
from pijit._locks import ForkSafeLock
from pijit.autograd.modes import WITHIN, Within, no_grad
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.sweep import keeps_history
from pijit.autograd.tensor import Tensor, unboxed
from pijit.executor.numpy_backend import make_matcher
from pijit.executor.program import Context, Program
from pijit.tracer import decoder
from pijit.tracer.capture import MISS, Break, Capture, Names, capture
from pijit.tracer.outside import SizeHistory

MOST_GRAPHS = 32
MOST_BROKEN_TRACES = 8

Entry = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_tracing = ForkSafeLock()


class Variant(NamedTuple):
    guards: list[str]
    runner: Program | RecordedGraph


def _data_of(thing: Any) -> Any:
    return thing._data if type(thing) is Tensor else None


class Dispatcher:
    """The variants of one jitted function."""

    def __init__(
        self, function: Any, names: Names, context: Context, fullgraph: bool, is_transform: bool
    ) -> None:
        self.name, self._names, self.context = names.function, names, context
        self.variants: list[Variant] = []
        self.breaks: dict[Break, None] = {}  # an ordered set
        self.side_exits: Counter[str] = Counter()
        self._function, self._fullgraph, self._is_transform = function, fullgraph, is_transform
        self._entries: list[Entry] = []
        self._known_breaks: list[tuple[Entry, Break]] = []
        self._gave_up: Break | None = None
        self._history = SizeHistory()

    def wrapper(self) -> Callable[..., Any]:
        """A real function, so that it binds as a method and is cheap to call."""
        function, context, entries = self._function, self.context, self._entries

        def jitted(*args: Any, **kwargs: Any) -> Any:
            context.calls += 1
            seen = len(entries)
            try:
                for entry in entries:
                    result = entry(function, args, kwargs)
                    if result is not MISS:
                        return result
            except SideExit as reason:
                self.side_exits[str(reason)] += 1
                seen = -1
            return self._plain(args, kwargs) if seen < 0 else self._miss(args, kwargs, seen)

        return jitted

    def _plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Nothing outside has been written by a graph, so CPython can redo the whole call."""
        if self._is_transform or WITHIN.get() is not Within.NOTHING:
            return self._function(*args, **kwargs)
        token = WITHIN.set(Within.JIT)
        try:
            return self._function(*args, **kwargs)
        except ValueError as error:
            if isinstance(error.__cause__, GradientError):  # NumPy wraps it in `plain[i] = tensor`
                raise error.__cause__ from None
            raise
        finally:
            WITHIN.reset(token)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any], seen: int) -> Any:
        known = (why for meets, why in self._known_breaks if meets(self._function, args, kwargs))
        if stopped := self._gave_up or next(known, None):
            return self._broken(stopped, args, kwargs)
        if _settings.disabled():
            return self._plain(args, kwargs)
        if not decoder.IS_SUPPORTED:
            _settings.warn_once("python", "this Python's bytecode is unknown; nothing is compiled")
            self._give_up("python-version", "this Python's bytecode is unknown")
            return self._miss(args, kwargs, seen)
        with _tracing:
            outcome = self._trace(args, kwargs) if len(self._entries) == seen else None
        if isinstance(outcome, Exception):
            return self._after_fault(outcome, args, kwargs)
        if outcome and outcome.stopped:
            return self._after_stop(outcome, outcome.stopped, args, kwargs)
        result = self._enter_new(self._entries[seen:], args, kwargs)
        if result is MISS and outcome is None:  # another thread's trace was for other arguments
            return self._miss(args, kwargs, len(self._entries))
        return self._plain(args, kwargs) if result is MISS or result is SideExit else result

    def _enter_new(self, entries: list[Entry], args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            results = (entry(self._function, args, kwargs) for entry in entries)
            return next((result for result in results if result is not MISS), MISS)
        except SideExit as reason:
            self.side_exits[str(reason)] += 1
            return SideExit

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Capture | Exception:
        try:
            captured = capture(self._function, args, kwargs, self._names, self._history, _data_of)
            if not captured.stopped:
                self._add_variant(captured)
        except Exception as error:  # noqa: BLE001 - reported by _after_fault
            return error
        return captured

    def _add_variant(self, captured: Capture) -> None:
        runner: Program | RecordedGraph
        if captured.boxed_inputs:
            runner = RecordedGraph(captured.graph, captured.boxed_inputs, Tensor._of, self.context)
        else:
            runner = Program(captured.graph, self.context)
        entry = captured.entry(runner, self.context)
        self.variants.append(Variant(captured.guards.descriptions, runner))
        is_unboxed = self._is_transform and captured.boxed_inputs
        self._entries.append(_with_plain_results(entry) if is_unboxed else entry)
        if len(self._entries) == MOST_GRAPHS:
            self._give_up("too-many-variants", f"the guards of {MOST_GRAPHS} graphs all miss")

    def _give_up(self, kind: str, reason: str) -> None:
        self._gave_up = Break(kind, f"{reason}, so other calls are no longer traced", None)
        self._known_breaks.clear()

    def _broken(self, stopped: Break, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.breaks[stopped] = None
        if self._fullgraph:
            raise GraphBreakError(str(stopped))
        return self._plain(args, kwargs)

    def _after_stop(self, captured: Capture, stopped: Break, args: Any, kwargs: Any) -> Any:
        if captured.raises:
            result = self._plain(args, kwargs)  # which raises the user's error: no break
            self._remember(captured, stopped)
            return result
        self._remember(captured, stopped)
        return self._broken(stopped, args, kwargs)

    def _remember(self, captured: Capture, stopped: Break) -> None:
        load, matches = captured.inputs(), make_matcher(captured.graph)

        def meets(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            inputs = load(function, args, kwargs)
            if inputs is MISS:
                return False
            return matches(*[each._data if type(each) is Tensor else each for each in inputs])

        self.breaks[stopped] = None
        self._known_breaks.append((meets, stopped))
        if len(self._known_breaks) == MOST_BROKEN_TRACES and not self._fullgraph:
            self._give_up("too-many-variants", f"{MOST_BROKEN_TRACES} traces have ended in a break")

    def _after_fault(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """If the plain call raises too, the tracer merely tripped over the user's error first."""
        result = self._plain(args, kwargs)
        _settings.report_fault("trace", error, f"{self.name} could not be traced and runs plain")
        self._give_up("internal-error", f"the tracer failed with {error!r}")
        assert self._gave_up
        self.breaks[self._gave_up] = None
        return result


def _with_plain_results(entry: Entry) -> Entry:
    def enter(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if keeps_history((args, kwargs)):
            return entry(function, args, kwargs)
        with no_grad():
            return unboxed(entry(function, args, kwargs))

    return enter


def dispatcher_of(function: Any) -> Dispatcher:
    found = getattr(function, "__pijit_dispatcher__", None)
    if not isinstance(found, Dispatcher):
        raise TypeError(f"{function!r} is not a jitted or transformed function")
    return found
