"""A lesson keeps the types that a loop settled to, for when the loops around it are traced again.

Without it, each level of nested loops would double the time that tracing takes.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable

from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.control.merging import Form, Merger, State
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.pools import Pool
from pijit.tracer.state.transaction import Entry, Transaction
from pijit.tracer.state.values import Array, Either, Instance, Rows
from pijit.tracer.trace import FrameState


class Lesson:
    """A lesson keeps the forms that a loop's variables settled to, for the loop's next trace.

    It belongs to one visit of the loop, and holds the lessons of the loops within it.
    """

    def __init__(self) -> None:
        self._forms: dict[Hashable, Form] = {}
        self._arrays: dict[Hashable, list[Array]] = {}  # that each variable may start as
        self._written: list[Hashable] = []  # the variables whose arrays the body writes into
        self._inner: dict[Hashable, Lesson] = defaultdict(Lesson)
        self._moved: list[Hashable] = []  # those whose lists, dicts and sets it moves into the heap
        self._lists: dict[Hashable, list[Pool]] = defaultdict(list)
        self._visits: Counter[Hashable] = Counter()

    def begin_trip(self) -> None:
        self._visits.clear()

    def of_inner_loop(self, header: Block, callers: list[FrameState]) -> Lesson:
        """Return the lesson for this visit of an inner loop; each visit has its own."""
        place = header, *((frame.block, frame.unit) for frame in callers)
        self._visits[place] += 1
        return self._inner[place, self._visits[place]]

    def lists_at(self, place: Hashable) -> list[Pool]:
        """Return where the list that is being made is kept, so that its next trace starts wide."""
        self._visits[place] += 1
        return self._lists[place, self._visits[place]]

    def learn(self, merger: Merger, first: State) -> None:
        self._forms, self._arrays = merger.forms, {key: _arrays_in(x) for key, x in first.items()}
        now = {key: merger.settled(x) for key, x in first.items() if type(x) in (list, dict, set)}
        self._moved = [key for key, x in now.items() if isinstance(x, Instance) or _is_own(x)]
        arrays = {key: thing for key, thing in first.items() if isinstance(thing, Array)}
        self._written = [key for key, x in arrays.items() if owner_of(x).buffer is not None]

    def entries(self, transaction: Transaction) -> State:
        """Return the present values of the attributes and items that the loop's body assigned."""
        entries = (key for key in self._forms if isinstance(key, Entry))
        return {entry: transaction.at(entry) for entry in entries if transaction.is_in_scope(entry)}

    def prepare(self, merger: Merger, first: State) -> set[Hashable]:
        """Widen the variables' forms to last trace's, and return the keys added beyond `first`."""
        for array in map(first.get, self._written):
            if isinstance(array, Array):
                merger.memory.expect_writes(array)
        for thing in (merger.settled(first.get(key)) for key in self._moved):
            if type(thing) in (list, dict, set):
                (merger.heap.as_rows if type(thing) is list else merger.heap.restate)(thing)
        successors = {
            id(old): new
            for key, thing in first.items()
            for old, new in itertools.product(self._arrays.get(key, ()), _arrays_in(thing))
            if old.held.type == new.held.type
        }
        guessed = set()
        for key, earlier in self._forms.items():
            form = merger.forms.get(key) or Form(merger)
            if key in first or not isinstance(key, Entry):
                form.widen_like(earlier, successors)
            if form.options and key not in first:
                merger.forms[key] = form
                guessed.add(key)
        return guessed


def _arrays_in(thing: object) -> list[Array]:
    alternatives = thing.alternatives if isinstance(thing, Either) else [thing]
    return [each for each in alternatives if isinstance(each, Array)]


def _is_own(thing: object) -> bool:
    return isinstance(thing, Rows) and thing.pool.name.is_single
