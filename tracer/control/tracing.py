"""The tracer, as the code that it runs sees it. What a call means is left to `calls.py`."""

import abc
import inspect
import itertools
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import library_of
from pijit.ir.graph import Position
from pijit.ir.sizes import Size
from pijit.ops.numpy.operands import as_operand
from pijit.ops.primitives.runtime import static_int
from pijit.tracer.control.lessons import Lesson
from pijit.tracer.deopt.effects import Effects
from pijit.tracer.deopt.exits import Exits
from pijit.tracer.deopt.flags import Flags
from pijit.tracer.deopt.recipes import Slots
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.strategy import Cure, Strategy
from pijit.tracer.state.trace import Trace
from pijit.tracer.state.values import (
    Array,
    Either,
    Function,
    Outside,
    Range,
    Text,
    class_of,
    is_atom,
    is_container,
    is_sequence,
    map_parts,
    parts_of,
)

MOST_STEPS = 300_000  # in all attempts at one trace
MOST_SECONDS = 20  # of the processor, in all attempts
_USERS_ERRORS = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


class OpenFunction(Protocol):
    """A recursive function whose body is being traced."""

    function: Function
    outer_frames: int

    def call_itself(self, function: Function, variables: dict[str, Any]) -> Any: ...


class Tracer(Trace, abc.ABC):
    def __init__(self, reader: Reader, strategy: Strategy) -> None:
        super().__init__(reader, strategy)
        self.effects, self.slots = Effects(self), Slots(reader.guards.namespace.define)
        self.exits = Exits(self, self.effects, self.slots)
        self.flags = Flags(self, self.exits)
        self.lesson = Lesson()  # of the innermost open loop
        self.open_functions: list[OpenFunction] = []
        # For each, a function that traces all of it, given what consumes its items.
        self.generators: dict[object, Callable[[Callable[[Any], Any]], None]] = {}
        self.steps = 0  # the instructions traced so far, in all attempts

    @abc.abstractmethod
    def call(
        self,
        target: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        is_tail: bool = False,
    ) -> Any:
        """Trace a call. `is_tail` says that the result goes straight to one in the user's code."""

    def held(self) -> list[Any]:
        return [*super().held(), *self.effects.held()]

    def needs_at_loop_heads(self) -> tuple[bool, ...]:
        """A loop is traced again if this changes, as its start must then be prepared too."""
        has_written = self.memory.has_written_outside
        return self.exits.has_acted, has_written, bool(self.effects)

    def step(self) -> None:
        """Note where the innermost frame is, and keep the trace within bounds."""
        frame = self.frames[-1]
        code = frame.function.code
        if library_of(code.co_filename) != "pijit":
            position = Position(code.co_filename, frame.line, code.co_name, self._callers[-1])
            self.builder.position = position
        steps = self.steps = next(self.strategy.steps)
        if steps > MOST_STEPS:
            raise Unsupported("too-large", f"tracing takes over {MOST_STEPS} instructions")
        if steps % 64 == 0 and time.thread_time() - self.strategy.started > MOST_SECONDS:
            raise Unsupported("too-large", f"tracing takes over {MOST_SECONDS} s")

    def can_push(self, thing: object) -> bool:
        """Return whether it is a generator that a loop over it should be traced within."""
        if Cure.PUSH_ITEMS not in self.strategy.cures or not inspect.isgenerator(thing):
            return False
        return thing in self.generators and inspect.getgeneratorstate(thing) == inspect.GEN_CREATED

    def call_polyfill(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        stand_in = Function(function.__code__, function.__globals__)
        stand_in.defaults, stand_in.keyword_defaults = (
            function.__defaults__,
            function.__kwdefaults__,
        )
        return self.call(stand_in, args, kwargs)

    def evaluate(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a step for real. If it fails here, it fails in the user's code as well."""
        try:
            with np.errstate(all="raise"):
                return function(*args, **kwargs)
        except FloatingPointError as error:
            raise Unsupported("side-effect", f"NumPy warns about a constant: {error}") from error
        except RecursionError:
            raise
        except (*_USERS_ERRORS, MemoryError, RuntimeError) as error:
            raise WouldRaise(f"{type(error).__name__}: {error}") from error

    def unpacked(self, iterable: Any, most: int | None = None) -> list[Any]:
        """Its items, as a real list. It takes no more of them than CPython would."""
        items = self.reader.force(iterable)
        if not is_sequence(items) and not isinstance(items, Either):
            items = itertools.islice(self.call(iter, (items,)), most)
            return list(self.evaluate(list, items))
        found = self.call(tuple, (items,))
        if not isinstance(found, tuple):
            raise Unsupported("merge", "what is unpacked varies in length")
        return list(found)

    def admit(self, result: Any) -> Any:
        """The result of a real call, as one of the tracer's values."""
        return self.as_array(result) if isinstance(result, np.ndarray) else result

    def as_array(self, constant: Any) -> Array:
        return Array(as_operand(constant))

    def is_constant(self, thing: Any) -> bool:
        thing = self.reader.force(thing)
        if not is_container(thing):
            return is_atom(thing) or isinstance(thing, set | frozenset)
        return all(map(self.is_constant, parts_of(thing)))

    def concrete(self, thing: Any) -> Any:
        """As a real object. The graph assumes the present value of a symbolic integer."""
        thing = self.reader.force(thing)
        if isinstance(thing, Size):
            return static_int(thing)
        if isinstance(thing, Text):
            function, *arguments = thing.replay
            args, kwargs = self.concrete(arguments)
            return self.evaluate(function, *args, **kwargs)
        if isinstance(thing, Outside) and type(thing.real) is str:
            return self.reader.constant(thing.real, thing.source)
        if isinstance(thing, Range):
            return self.evaluate(range, *self.concrete((thing.start, thing.stop, thing.step)))
        if is_container(thing):
            return map_parts(self.concrete, thing)
        if not self.is_constant(thing):
            what = class_of(thing).__name__
            raise Unsupported(
                "run-time-value", f"a run-time {what} is used where Python needs its value"
            )
        return thing
