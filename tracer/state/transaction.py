"""The transaction logs what a trace changes in its own objects, so that it can be taken back.

A branch or a loop is traced once but may run any number of times. So what it assigns is taken back
when it ends, and becomes one of its results. A region that cannot be traced is rolled back
altogether, and tracing goes on from before it. Guards, inputs and buffers that it added stay, since
they can only be needless.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from pijit.ir.builder import Builder
from pijit.ir.graph import Graph
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.state.values import Thing

MOVED = object()


class Entry(NamedTuple):
    """An entry is a key of a dict that regions may assign. It is merged as a variable is."""

    table: int  # the dict's id
    key: Hashable


class _Change(NamedTuple):
    table: Any
    key: object
    old: object
    entry: Entry | None = None


@dataclass
class _Contents:
    """This makes all that a container holds one item, under any key."""

    container: Any

    def __getitem__(self, _: Any) -> Any:
        return self.container.copy()

    def __setitem__(self, _: object, contents: Any) -> None:
        self.container.clear()
        getattr(self.container, "extend" if type(self.container) is list else "update")(contents)


class Transaction:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._log: list[_Change] = []
        self._tables: dict[int, tuple[dict[Any, Thing], Graph]] = {}  # each with its birthplace

    def mark(self) -> int:
        return len(self._log)

    def roll_back(self, mark: int) -> None:
        _undo(self._log[mark:])
        del self._log[mark:]

    def replace(self, table: Any, key: object, value: object) -> None:
        """Set `table[key]` for the rest of the trace, unless this is rolled back."""
        self._log.append(_Change(table, key, table[key]))
        table[key] = value

    def spoil(self, container: object) -> None:
        """Leave only a marker in a list, dict or set that has moved, so that a stale use fails."""
        if isinstance(container, list | dict | set):
            self.replace(_Contents(container), None, {MOVED: MOVED})

    def assign(self, table: dict[Any, Thing], key: Hashable, value: Thing, home: Graph) -> None:
        """Set `table[key]` as the user's code does. The table was made in the region `home`."""
        self._tables[id(table)] = table, home
        self.put(Entry(id(table), key), value)

    def put(self, entry: Entry, value: Thing) -> None:
        table, _ = self._tables[entry.table]
        self._log.append(_Change(table, entry.key, self.at(entry), entry))
        table[entry.key] = value

    def at(self, entry: Entry) -> Thing:
        return self._tables[entry.table][0].get(entry.key, NULL)

    def is_in_scope(self, entry: Entry) -> bool:
        """Return whether the entry's table was made in a region that is still being traced."""
        return self._tables[entry.table][1] in self._builder.open_graphs

    @contextmanager
    def assignments(self) -> Iterator[dict[Hashable, Thing]]:
        """Undo, when the block ends, what it has assigned to entries outside the present region.

        The dict that this gives is then filled with what those entries held at the end.
        """
        mark, assigned = self.mark(), dict[Hashable, Thing]()
        try:
            yield assigned
        finally:
            changes, around = self._log[mark:], self._builder.open_graphs[:-1]
            outer = (c.entry for c in changes if c.entry and self._tables[id(c.table)][1] in around)
            assigned.update({entry: self.at(entry) for entry in outer})
            _undo([change for change in changes if change.entry in assigned])
            self._log[mark:] = [change for change in changes if change.entry not in assigned]


def _undo(changes: list[_Change]) -> None:
    for table, key, old, _ in reversed(changes):
        table[key] = old
