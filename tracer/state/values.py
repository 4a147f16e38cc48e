"""A `Thing` is anything that the interpreter's stack holds.

Constants stand for themselves. Tuples, lists, dicts, slices and iterators are real ones that hold
other such values. A symbolic integer is a `Size`. The stand-ins here cover the rest.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Size
from pijit.tracer.state.pools import Pool
from pijit.tracer.state.strides import Layout


class Source(NamedTuple):
    """A source says how a value is reached from the call. It gives the guard and the reload."""

    expression: str
    label: str  # in the user's words
    is_trusted: bool = False  # a part of pijit itself, which needs no guard


class Symbolic:
    """This is the base of stand-ins. It refuses `==`, `len` and the like, which would mislead."""

    def _refuse(self, *_: object) -> NoReturn:
        raise Unsupported("opaque-call", "a built-in operation inspects a run-time value")

    __eq__ = __hash__ = __bool__ = __str__ = __format__ = __iter__ = __len__ = _refuse


Target: TypeAlias = Callable[..., object]  # a real callable, as a model gets it
_Data: TypeAlias = int | float | complex | str | bytes | range | np.generic | np.dtype[np.generic]
_Named: TypeAlias = enum.Enum | types.ModuleType | types.CodeType | types.GetSetDescriptorType
Constant: TypeAlias = _Data | _Named | Target | types.EllipsisType | None
Container: TypeAlias = Sequence["Thing"] | Mapping[Any, "Thing"] | Set[Hashable] | slice
Thing: TypeAlias = Symbolic | Size | Constant | Container | Iterator["Thing"]
Args: TypeAlias = tuple[Thing, ...]
Kwargs: TypeAlias = dict[str, Thing]


@dataclass(eq=False)
class Unread(Symbolic):
    """This is an outside value that the code has not looked at, so nothing is guarded yet."""

    real: Any
    source: Source


@dataclass(eq=False)
class Outside(Symbolic):
    """This is an outside object of a guarded class. Its attributes are read through its source."""

    real: Any
    source: Source


class Replay(NamedTuple):
    """A replay is a call to make again on real objects, as for a view with NumPy's own aliasing."""

    function: Callable[..., object]
    args: Args
    kwargs: Kwargs


class Sharing(enum.Enum):
    ALWAYS = enum.auto()
    BY_LAYOUT = enum.auto()  # NumPy copies unless the strides allow a view
    READ_ONLY = enum.auto()


class View(NamedTuple):
    base: Array
    steps: tuple[Node, ...]
    sharing: Sharing


class Result(NamedTuple):
    """This names one result of a call, by its place among the leaves of all of them."""

    call: Replay
    place: int = 0
    # The operands whose memory NumPy may reuse for it, each with a test that nothing refers to it.
    reusable: tuple[tuple[Array, Callable[[], bool]], ...] = ()


class Choice(NamedTuple):
    """This gives an array's layout for each setting of its run-time tags, if it has any."""

    tags: tuple[Value | None, ...]
    table: dict[tuple[int, ...], Layout]


@dataclass(eq=False)
class Array(Symbolic):
    """This stands for an array or a run-time scalar. `Memory` reads and writes it."""

    held: Value  # what it held when it was last read
    source: Source | None = None
    real: Any = None  # if it has a source
    replay: Replay | None = None
    view: View | None = None
    held_since: int = 0
    birthplace: Graph = field(default_factory=lambda: current().graph)
    origin: Result | View | None = None  # what its layout follows from; None for C order
    layout: Choice | None = None  # once `Orders` has been asked
    spare: Array | None = None  # takes the arrays that a loop binds to its name
    reference: Reference | None = None  # if it has moved into the heap
    # Only of an array that owns its memory:
    buffer: Value | None = None
    changed: int = 0
    last_read: int = 0
    is_span: bool = False  # it covers outside arrays that overlap
    # Only of one that comes out of a branch or a loop:
    aliases: list[Array] = field(default_factory=list)  # the arrays that it may be
    alias_tag: Value | None = None  # which of them it is, from 1; 0 for none
    bases: list[Array] = field(default_factory=list)  # those that it may be a view of
    is_shared: bool = False  # it may share memory with another such array
    may_be_outer: bool = False  # it came out of a list, and what it is identical to is unknown


@dataclass(eq=False)
class Either(Symbolic):
    """This stands for one of several things of different types, and `tag` says which."""

    tag: Value
    alternatives: list[Thing]
    number: Value | None = None  # a float64 or an int64 that equals it, whichever it is


@dataclass(eq=False)
class Reference(Symbolic):
    """This stands for a member of one of the heap's pools."""

    pool: Pool
    row: Dim


@dataclass(eq=False)
class Record(Reference):
    """This stands for an object in the heap, or for a dict there whose keys are fixed."""


@dataclass(eq=False)
class Rows(Reference):
    """This stands for a list in the heap, or for a tuple whose length the data decide."""

    is_read_only: bool = False  # it stands in for another list while that is differentiated
    repetition: tuple[Graph, Thing, Dim] | None = None  # where it is still `[item] * count`


@dataclass(eq=False)
class Range(Symbolic):
    """This stands for a range with a symbolic bound."""

    start: Dim
    stop: Dim
    step: Dim


@dataclass(eq=False)
class Cell(Symbolic):
    content: Thing
    source: Source | None = None  # of the real one, if it is from outside


@dataclass(eq=False)
class Function(Symbolic):
    code: types.CodeType
    globals: dict[str, object]
    closure: tuple[Cell, ...] = ()
    defaults: Thing = None
    keyword_defaults: Thing = None
    outside: Outside | None = None
    attributes: dict[str, Thing] = field(default_factory=dict)  # its annotations among them


@dataclass(eq=False)
class Instance(Symbolic):
    """This stands for an object of a plain class that is made during the trace."""

    kind: type
    attributes: dict[str, Thing] = field(default_factory=dict)


# An instance with these attributes stands for a dict that a solver gave. They hold its pickle and
# the keys of its strings. Its other attributes are the items that the trace may use.
PICKLED, TEXTS = "its pickle", "its texts"


@dataclass(eq=False)
class Super(Symbolic):
    after: type
    receiver: Thing


@dataclass(eq=False)
class Growing(Symbolic):
    """This stands for an outside list that the code adds to. Its length is not guarded."""

    real: Any
    source: Source
    tail: list[Thing] = field(default_factory=list)


@dataclass(eq=False)
class Text(Symbolic):
    """This stands for a string that depends on run-time values, and is made only if needed."""

    replay: Replay


@dataclass(eq=False)
class Made(Symbolic):
    """This stands for an object that a host call gives, such as a random generator."""

    kind: type
    slot: int
    iterable: Thing = None  # what it wraps, if it is a progress bar


@dataclass(eq=False)
class Sparse(Symbolic):
    """This stands for a sparse matrix that the trace has made, or for a factorisation of one.

    Its parts are the entries' data, rows and columns, the two lengths, and a factorisation's ticket
    and options. A vector's first length is None. A LIL matrix has a dict of entries and a zero in
    place of the first three, and last a dict that marks the zeros that it was made with.
    """

    stands_for: type
    parts: Args
    is_exact: bool = False  # as in a `Matrix`
    # These give the call that makes the real object, and one that makes a copy as it now is.
    live: Callable[[], Replay] | None = None
    frozen: Callable[[], Replay] | None = None
    origin: Callable[[], Replay] | None = None  # a LIL matrix's `frozen` before any assignment
    watched: list[tuple[Array, int]] = field(default_factory=list)  # must not change after a time
    birthplace: Graph = field(default_factory=lambda: current().graph)


@dataclass(eq=False)
class Unopened(Symbolic):
    """This stands for a sparse matrix that a call makes. Its indices are fetched only if used."""

    stands_for: type
    replay: Replay
    data: Array
    fetch: Callable[[], Any]  # emits its rows and columns, and gives them with its shape
    birthplace: Graph


@dataclass(eq=False)
class Method(Symbolic):
    function: Thing
    receiver: Thing


@dataclass(eq=False)
class Intrinsic(Symbolic):
    """This is a callable that the tracer runs itself, on its own values."""

    run: Callable[..., Thing]
    replay: Replay | None = None  # gives the real one, if there is any


Floatless: TypeAlias = Function | Intrinsic | Made | Range | Size | Text  # with no gradient
Object: TypeAlias = Outside | Instance | Made | Record  # of a class that the tracer has no model of
