"""A running graph hands these to CPython: frames in progress, and the objects in them."""

import contextlib
import contextvars
import enum
import functools
import operator
import pickle
import time
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit._support import generators
from pijit._support.errors import SideExit
from pijit.ir.graph import Position
from pijit.ir.types import DTYPES, PYTHON_DTYPES
from pijit.ops.primitives.host import HOST
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.state.iterators import Feed, item_at
from pijit.tracer.state.values import Target

_NUMBERS = {*PYTHON_DTYPES, *(dtype.type for dtype in DTYPES)}
_UNNOTED = contextlib.nullcontext()


@dataclass(slots=True)
class Place:
    """A place is a real frame that is about to run one unit. Its stack holds no NULLs."""

    function: types.FunctionType
    point: int
    stack: list[object]
    variables: dict[str, object]  # a cell variable holds its cell
    callee: int | None = None  # where on the stack the call in progress is, in an outer frame
    error: BaseException | None = None  # to be raised there instead


@dataclass(slots=True)
class Outcome:
    """An outcome holds the frames that a graph leaves, outermost first, or else its result."""

    is_native: bool
    places: Sequence[Place] = ()
    result: object = None
    has_failed: bool = False  # then CPython does the rest, as the graph would only fail again
    failure: str = ""
    seconds: float = 0.0  # for which the graph had run before that
    is_outdated: bool = False  # the outside has changed, so the rest needs a trace of its own
    errstates: Sequence[Callable[[], object]] = ()  # these make NumPy's settings the frames' own
    failed_at: Position | None = None  # the check's position, if that is known

    def with_errstates(self) -> "Outcome":
        """Change NumPy's settings, which must wait until the back end has put back its own."""
        for change in self.errstates:
            change()
        return self


class Act(enum.Enum):
    """This says whether a host call prints, draws random numbers, or needs no care in a redo."""

    NOTHING = enum.auto()
    SHOWS = enum.auto()  # skipping it
    PACES = enum.auto()  # none; its result says only when to make the call again
    DRAWS = enum.auto()  # drawing the same again, from a copy of the generator


class Invocation:
    """This is one run of a graph that calls Python, with the guards' variables in `found`."""

    def __init__(
        self, slots: Callable[[int], Target], found: dict[str, object], may_be_redone: bool
    ) -> None:
        self._slots, self.found = slots, found
        self.made: dict[int, object] = {}  # the objects that host calls gave, by slot
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        self.shown, self._called_at, self.seconds_in_python = 0, 0.0, 0.0
        self.looks: list[float] = []  # the times of the first and the latest, as in `flags.py`
        self.is_outdated = False  # a look has found a change
        self.callers_context = contextvars.copy_context()  # a back end sets its own `np.errstate`
        self.stretches: generators.Stretches | None = {} if may_be_redone else None

    def call(self, slot: int, values: tuple[object, ...]) -> object:
        self._called_at = time.perf_counter()
        result = self._slots(slot)(self, values)
        self.seconds_in_python += time.perf_counter() - self._called_at
        return result

    def drawing(self, generator: object) -> contextlib.AbstractContextManager[None]:
        """Return a context for one draw, which notes it if a redo may have to repeat it."""
        return _UNNOTED if self.stretches is None else generators.noting(self.stretches, generator)

    def run(self, runner: Any, inputs: tuple[object, ...]) -> object:
        """Return what `runner.run` does, or an `Outcome` if the graph is left with frames."""
        token, began = HOST.set(self), time.perf_counter()
        try:
            return runner.run(*inputs)
        except BaseException as error:
            outcome, self.outcome = self.outcome, None
            if outcome:
                outcome.is_native, outcome.failure = runner.is_native, str(error)
                outcome.failed_at = error.position if isinstance(error, SideExit) else None
                outcome.places[-1].error = self.error if isinstance(error, SideExit) else error
                outcome.is_outdated, outcome.seconds = self.is_outdated, self._called_at - began
                return outcome.with_errstates()
            if isinstance(self.error, KeyboardInterrupt):
                raise self.error from None
            if isinstance(error, SideExit):
                error.shown, error.draws = self.shown, self.stretches or {}
            raise
        finally:
            self.error = None
            HOST.reset(token)


def _item_or_stop(sequence: Any, position: Any) -> Any:
    try:
        return sequence[position]
    except IndexError:  # a list ends wherever it does by now
        raise StopIteration from None


class Cursor(map):  # type: ignore[type-arg]
    """This is the real iterator of a loop that a graph has left. A trace can take it up again."""

    source: Feed
    stop: int
    _positions: Iterator[int]

    @staticmethod
    def at(source: Feed, position: int, stop: int) -> "Cursor":
        positions = iter(range(position, stop))
        if source[0] == "range":  # whose items CPython finds without a call of Python code
            item: Any = range(source[1], source[1] + stop * source[2], source[2]).__getitem__
        else:
            item = functools.partial(item_at, _item_or_stop, source)
        cursor = Cursor(item, positions)
        cursor.source, cursor.stop, cursor._positions = source, stop, positions
        return cursor

    @property
    def position(self) -> int:
        return self.stop - operator.length_hint(self._positions)


def bound(variables: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in variables.items() if value is not NULL}


def is_unchanged(value: object, old: object) -> bool:
    """Return whether `value` is the object `old`, or a number of the same type and value."""
    kind = type(value)
    if value is old or kind is not type(old) or kind not in _NUMBERS:
        return value is old
    is_plain = value and value == value
    return bool(value == old) if is_plain else repr(value) == repr(old)


def store(setter: Target, owner: object, key: object, value: object, old: object) -> None:
    if value is not NULL and not is_unchanged(value, old):
        setter(owner, key, value)


def unpickled(data: Any, items: dict[str, object] | None = None) -> Any:
    """Return a solver's result, with the graph's own arrays and dicts among its items."""
    result = pickle.loads(np.asarray(data).data)  # the data may be a Tensor
    for key, item in (items or {}).items():
        if isinstance(item, np.ndarray | list | dict) or result.get(key, 0) is None:
            result[key] = item
    return result


def make_function(
    code: types.CodeType,
    scope: dict[str, object],
    closure: tuple[types.CellType, ...],
    parts: dict[str, Any],
) -> types.FunctionType:
    function = types.FunctionType(code, scope, closure=closure)
    for name, part in parts.items():
        if name == "__annotations__":
            part = dict(zip(part[::2], part[1::2], strict=True))
        setattr(function, name, part)
    return function
