"""This is the tracer as models and control flow use it. `models/calls.py` adds what calls mean."""

import abc
import inspect
import itertools
import operator
import time
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np

from pijit._support.company import is_from_a_signal
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import library_of
from pijit.ir.graph import Position, Value
from pijit.ir.sizes import Size
from pijit.ops.numpy.operands import as_operand
from pijit.ops.primitives.runtime import require, static_int
from pijit.tracer.control.lessons import Lesson
from pijit.tracer.deopt.effects import Effects
from pijit.tracer.deopt.exits import Exits
from pijit.tracer.deopt.flags import Flags
from pijit.tracer.deopt.recipes import Slots
from pijit.tracer.heap.entrance import changed_pools
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.iterators import Stepped
from pijit.tracer.state.kinds import (
    class_of,
    is_atom,
    is_container,
    is_sequence,
    map_parts,
    parts_of,
)
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.strategy import Cure, Strategy
from pijit.tracer.state.values import (
    Args,
    Array,
    Either,
    Function,
    Kwargs,
    Outside,
    Range,
    Rows,
    Source,
    Target,
    Text,
    Thing,
)
from pijit.tracer.trace import Trace

MOST_STEPS = 300_000  # in all attempts at one trace
MOST_SECONDS = 20  # of the processor, in all attempts
_ABOUT_VALUES = (ArithmeticError, LookupError, StopIteration, ValueError)


class Pusher(Protocol):
    """This traces all of a generator, and returns its state at the end if it may raise."""

    def __call__(
        self, consume: Callable[[Thing], Thing], takes: Callable[[type[BaseException]], bool]
    ) -> dict[Hashable, Thing]: ...


class OpenFunction(Protocol):
    """This is a recursive function whose body is being traced."""

    function: Function
    outer_frames: int

    def call_itself(self, function: Function, variables: dict[str, Thing]) -> Thing: ...


class Tracer(Trace, abc.ABC):
    def __init__(self, reader: Reader, strategy: Strategy) -> None:
        super().__init__(reader, strategy)
        self.effects, self.slots = Effects(self), Slots(reader.guards.namespace.define)
        # Another process must trace anew if this trace has warned, or has seen the order of a set.
        self.is_portable = True
        self.open_rules: list[object] = []  # the code of the `custom_jvp` rules being traced
        self.sweep_sources: set[Value] = set()  # what transforms have differentiated in so far
        self.has_left_out_rules = False  # of calls before which no gradient was in sight
        self.exits = Exits(self, self.effects, self.slots)
        self.flags = Flags(self, self.exits)
        self.lesson = Lesson()  # of the innermost open loop
        self.heap.earlier_lists = lambda place: self.lesson.lists_at(place)
        self.open_functions: list[OpenFunction] = []
        self.generators: dict[object, Pusher] = {}
        # By id, the iterators over what the heap could hold, with their places and lengths.
        self.rollable: dict[int, tuple[int, Thing, int]] = {}
        self.steps = 0  # the instructions traced so far, in all attempts

    @abc.abstractmethod
    def call(
        self, target: Thing, args: Args = (), kwargs: Kwargs | None = None, is_tail: bool = False
    ) -> Thing:
        """Trace a call. `is_tail` says that the result goes straight to one in the user's code."""

    def held(self) -> list[Thing]:
        return [*super().held(), *self.effects.held()]

    def needs_at_loop_heads(self) -> tuple[int, ...]:
        """Return which kinds of effect the trace has had. A loop that adds one is retraced."""
        has_written = self.memory.has_written_outside
        columns = (x for pool in changed_pools(self.heap) for x in (None, *pool.columns.values()))
        changes = sum(each is None or each.is_written for each in columns)
        needs_rules = self.has_left_out_rules and bool(self.reader.boxed_inputs)
        return self.exits.has_acted, has_written, bool(self.effects), changes, needs_rules

    def step(self) -> None:
        """Note where the innermost frame is, and keep the trace within bounds."""
        frame = self.frames[-1]
        code = frame.function.code
        if library_of(code.co_filename) != "pijit":
            position = Position(code.co_filename, frame.line, code.co_name, self._callers[-1])
            self.builder.position = position
        if self.errstates.are_used and self.builder.position:
            self.builder.position = self.builder.position._replace(modes=self.float_modes())
        steps = self.steps = next(self.strategy.steps)
        if steps > MOST_STEPS:
            raise Unsupported("too-large", f"tracing takes over {MOST_STEPS} instructions")
        if steps % 64 == 0 and time.thread_time() - self.strategy.started > MOST_SECONDS:
            raise Unsupported("too-large", f"tracing takes over {MOST_SECONDS} s")

    def can_push(self, thing: object) -> bool:
        """Return whether the thing is a generator that a run-time loop can take items from."""
        if isinstance(thing, Stepped):
            return True
        if Cure.PUSH_ITEMS not in self.strategy.cures or not inspect.isgenerator(thing):
            return False
        return thing in self.generators and inspect.getgeneratorstate(thing) == inspect.GEN_CREATED

    def note_method(self, container: Source, name: str) -> None:
        """Trace again with no guard on an outside container's length, if this method adds to it."""
        if name in ("append", "extend") and container.label not in self.reader.history.growing:
            self.reader.history.growing.add(container.label)
            raise TryAgain

    def call_polyfill(self, function: Target, /, *args: Thing, **kwargs: Thing) -> Thing:
        defaults = function.__defaults__, function.__kwdefaults__
        stand_in = Function(function.__code__, function.__globals__, (), *defaults)
        return self.call(stand_in, args, kwargs)

    def evaluate(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Thing:
        """Run a step for real. If it fails here, it fails in the user's code as well."""
        if function is not operator.contains:
            self.is_portable &= not any(type(arg) in (set, frozenset) for arg in args)
        try:
            ignored: Any = {name: mode for name, mode in self.float_modes() if mode == "ignore"}
            with np.errstate(all="raise", **ignored):
                result: Thing = function(*args, **kwargs)
                return result
        except FloatingPointError as error:
            raise Unsupported("side-effect", f"NumPy warns about a constant: {error}") from error
        except RecursionError:
            raise
        except (*_ABOUT_VALUES, AttributeError, TypeError, MemoryError, RuntimeError) as error:
            if is_from_a_signal(error):
                raise
            # A stand-in may cause an error that its real object would not.
            is_certain = isinstance(error, _ABOUT_VALUES) or (
                isinstance(error, TypeError) and all(map(is_atom, (*args, *kwargs.values())))
            )
            kind = type(error) if is_certain else None
            raise WouldRaise(f"{type(error).__name__}: {error}", kind) from error

    def unpacked(self, iterable: Thing, most: int | None = None) -> list[Thing]:
        """Return a real list of an iterable's items, taking no more of them than CPython would."""
        items = self.reader.force(iterable)
        if isinstance(items, Rows) and isinstance(count := self.call(len, (items,)), Size):
            if most is None:
                raise Unsupported("list", "a list whose length varies is unpacked")
            require(count, "==", most - 1, "the wrong number of values to unpack")
            return [self.call(operator.getitem, (items, place)) for place in range(most - 1)]
        if not is_sequence(items) and not isinstance(items, Either):
            items = self.evaluate(itertools.islice, self.call(iter, (items,)), most)
            found = self.evaluate(tuple, items)
        else:
            found = self.call(tuple, (items,))
        if not isinstance(found, tuple):
            raise Unsupported("merge", "what is unpacked varies in length")
        return list(found)

    def as_dict(self, /, *mapping: Thing, **named: Thing) -> dict[Any, Thing]:
        """Return a real dict with the items of a mapping."""
        found = self.call(dict, mapping, named)
        if not isinstance(found, dict):
            raise Unsupported("merge", "the keys of a dict vary at run time")
        return found

    def admit(self, result: Thing) -> Thing:
        """Return the result of a real call as one of the tracer's values."""
        return self.as_array(result) if isinstance(result, np.ndarray) else result

    def as_array(self, constant: Thing) -> Array:
        return Array(as_operand(constant))

    def is_constant(self, thing: Thing) -> bool:
        thing = self.reader.force(thing)
        if not is_container(thing):
            return is_atom(thing) or isinstance(thing, set | frozenset)
        return all(map(self.is_constant, parts_of(thing)))

    def concrete(self, thing: Thing) -> Any:
        """Return the real object that a thing stands for. A size is assumed to keep its value."""
        thing = self.reader.force(thing)
        if isinstance(thing, Size):
            return static_int(thing)
        if isinstance(thing, Text):
            function, args, kwargs = thing.replay
            return self.evaluate(function, *self.concrete(args), **self.concrete(kwargs))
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
