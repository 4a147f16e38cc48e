"""What a running graph hands to CPython: frames in progress, and the objects in them."""

import enum
import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pijit._errors import SideExit
from pijit.ops.host import HOST
from pijit.tracer.instructions import NULL
from pijit.tracer.iterators import item_at


@dataclass(slots=True)
class Place:
    """A frame that is about to run one unit of its code. Its stack holds no NULLs."""

    function: types.FunctionType
    point: int
    stack: list[Any]
    variables: dict[str, Any]  # a cell variable holds its cell
    callee: int | None = None  # where on the stack the call in progress is, in an outer frame
    error: BaseException | None = None  # to be raised there instead


@dataclass(slots=True)
class Outcome:
    """How a graph ended: with the frames that are left, outermost first, or else a result."""

    is_native: bool
    places: Sequence[Place] = ()
    result: Any = None
    has_failed: bool = False  # then CPython does the rest, as the graph would only fail again
    failure: str = ""


class Act(enum.Enum):
    """What it takes to repeat a run without repeating one of its host calls."""

    NOTHING = enum.auto()
    SHOWS = enum.auto()  # skipping it
    TICKS = enum.auto()  # likewise, but a redo by CPython may show progress again
    DRAWS = enum.auto()  # putting the generator back


class Invocation:
    """One run of a graph that has slots. Their code finds the guards' variables in `found`."""

    def __init__(
        self, slots: Callable[[int], Any], found: dict[str, Any], may_repeat: bool
    ) -> None:
        self._slots, self.found, self.may_repeat = slots, found, may_repeat
        self.made: dict[int, Any] = {}  # the objects that host calls gave, by slot
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        self._reached = {Act.SHOWS: 0, Act.TICKS: 0}
        self._done = self._reached.copy()
        self._restorers: dict[int, Callable[[], None]] = {}

    def call(self, slot: int, values: tuple[Any, ...]) -> Any:
        return self._slots(slot)(self, values)

    def is_due(self, act: Act) -> bool:
        self._reached[act] += 1
        return self._reached[act] > self._done[act]

    def before_drawing(self, generator: Any) -> None:
        if self.may_repeat and id(generator) not in self._restorers:
            self._restorers[id(generator)] = _restorer(generator)

    def rewind(self) -> None:
        for restore in self._restorers.values():
            restore()
        self._done = {act: max(self._done[act], count) for act, count in self._reached.items()}
        self._reached = dict.fromkeys(self._reached, 0)

    def run(self, runner: Any, inputs: tuple[Any, ...]) -> Any:
        """As `runner.run`, but leaving with frames gives an `Outcome`."""
        token = HOST.set(self)
        try:
            return runner.run(*inputs)
        except BaseException as error:
            outcome, self.outcome = self.outcome, None
            if outcome:
                outcome.is_native, outcome.failure = runner.is_native, str(error)
                outcome.places[-1].error = self.error if isinstance(error, SideExit) else error
                return outcome
            if isinstance(self.error, KeyboardInterrupt):
                raise self.error from None
            if isinstance(error, SideExit):
                self.rewind()
                error.shown = self._done[Act.SHOWS]
            raise
        finally:
            self.error = None
            HOST.reset(token)


def _restorer(generator: Any) -> Callable[[], None]:
    if hasattr(generator, "bit_generator"):
        bits = generator.bit_generator
        return functools.partial(setattr, bits, "state", bits.state)
    if hasattr(generator, "get_state"):
        return functools.partial(generator.set_state, generator.get_state(legacy=False))
    return functools.partial(generator.setstate, generator.getstate())


class Cursor(map):  # type: ignore[type-arg]
    """The iterator of a loop that a graph has left. A trace can take the loop up again."""

    source: tuple[Any, ...]
    stop: int
    _positions: Iterator[int]

    @staticmethod
    def at(source: tuple[Any, ...], position: int, stop: int) -> "Cursor":
        positions = iter(range(position, stop))
        cursor = Cursor(functools.partial(item_at, operator.getitem, source), positions)
        cursor.source, cursor.stop, cursor._positions = source, stop, positions
        return cursor

    @property
    def position(self) -> int:
        return self.stop - operator.length_hint(self._positions)


def bound(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if value is not NULL}


def fill_cell(cell: types.CellType, content: Any) -> None:
    if content is not NULL:
        cell.cell_contents = content


def store(setter: Callable[..., None], owner: Any, name: str, value: Any) -> None:
    if value is not NULL:
        setter(owner, name, value)


def make_function(
    code: types.CodeType, scope: dict[str, Any], closure: tuple[Any, ...], parts: dict[str, Any]
) -> types.FunctionType:
    function = types.FunctionType(code, scope, closure=closure)
    for name, part in parts.items():
        is_paired = name == "__annotations__"
        setattr(
            function, name, dict(zip(part[::2], part[1::2], strict=True)) if is_paired else part
        )
    return function
