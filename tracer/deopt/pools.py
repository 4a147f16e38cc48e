"""This writes the part of a recipe that hands the heap's buffers to a `Boxer`."""

from collections.abc import Callable
from typing import Protocol

from pijit._support.codegen import tuple_text
from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ops.primitives import buffers
from pijit.tracer.heap import entrance
from pijit.tracer.heap.boxing import Boxer, Cells, Contents, single_header
from pijit.tracer.heap.moves import Heap
from pijit.tracer.heap.storage import store_of
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.pool_names import ITEMS, Coded, Copied, Same, Tupled
from pijit.tracer.state.pools import Column, Pool
from pijit.tracer.state.values import Reference, Source, Target, Thing


class Writer(Protocol):
    """This is what a recipe offers."""

    statements: list[str]
    name: Callable[[object], str]

    def load(self, source: Source) -> str: ...
    def call(self, function: Target, *arguments: str) -> str: ...
    def expression(self, thing: Thing) -> str: ...
    def take_contents(self, buffer: Value) -> str: ...
    def copies(self, column: Column, buffer: Value) -> str: ...


class Pools:
    def __init__(self, recipe: Writer, heap: Heap) -> None:
        self._recipe, self._heap = recipe, heap
        self._handed: set[Pool] = set()
        self._has_boxer = False

    def _boxer(self) -> str:
        if not self._has_boxer:
            self._has_boxer = self._heap.is_boxed = True
            census = self._recipe.load(entrance.SURVEY)
            self._recipe.statements.append(f"boxer = {self._recipe.call(Boxer, census)}")
        return "boxer"

    def member(self, reference: Reference) -> str:
        recipe, pool = self._recipe, reference.pool
        self._reach(pool)
        return (
            f"{self._boxer()}.member({recipe.name(pool.name)}, {recipe.expression(reference.row)})"
        )

    def own_list(self, pool: Pool) -> str:
        count = pool.table.length()
        cells = self._cells(self._heap.column(pool), count)
        return f"{self._boxer()}.items({cells}, {self._recipe.expression(count)})"

    def write_back(self) -> None:
        """Add the statement that stores the changes to outside members."""
        pools = entrance.changed_pools(self._heap)
        if not pools:
            return
        try:
            for pool in pools:
                self._hand_over(pool)
        except Unsupported as error:
            self._heap.pooling.refusal = str(error)
            raise TryAgain from None
        names = tuple(pool.name for pool in pools)
        opened = tuple(name for name in names if hasattr(name.kind, "stands_for"))
        arguments = ", ".join(map(self._recipe.name, (names, opened)))
        self._recipe.statements.append(f"{self._boxer()}.write_back({arguments})")

    def _reach(self, pool: Pool) -> None:
        pool.is_boxed = True
        if pool.is_read_only:
            raise Unsupported("list", "an array that is handed back may share memory with another")
        if pool.has_new_members:
            self._hand_over(pool)

    def _hand_over(self, pool: Pool) -> None:
        if pool in self._handed:
            return
        self._handed.add(pool)
        recipe, count, pool.is_boxed = self._recipe, pool.table.length(), True
        if self._heap.reader.boxed_inputs or self._heap.reader.tensors.lift:
            raise Unsupported("list", "objects that may hold Tensors are handed back")
        length = pool.runs.length() if pool.header else count
        header = tuple_text(self._taken(each, count) for each in pool.header)
        if pool.name.is_single:
            header, count = recipe.call(single_header, recipe.expression(count)), 1
        fields = {name: self._cells(each, length) for name, each in _shown(pool).items()}
        if pool.name.is_array:
            fields[ITEMS] = self._taken(pool.runs.buffers[0], length)
        elif pool.name.is_sequence and not fields:
            fields[ITEMS] = self._cells(self._heap.column(pool), length)
        mapping = ", ".join(f"{name!r}: {text}" for name, text in fields.items())
        contents = recipe.call(Contents, recipe.expression(count), header, f"{{{mapping}}}")
        recipe.statements.append(f"{self._boxer()}.pools[{recipe.name(pool.name)}] = {contents}")

    def _taken(self, buffer: Value, count: Dim) -> str:
        return self._recipe.take_contents(buffers.some_rows(buffer, 0, count))

    def _cells(self, column: Column, count: Dim) -> str:
        recipe, column.is_consulted = self._recipe, True
        if self._heap.reader.boxed_inputs:
            raise Unsupported("list", "objects that may hold Tensors are handed back")
        stores = {key: self._taken(x, count) for key, x in column.stores.items() if not key.shape}
        options = []
        for number, option in enumerate(column.options):
            if isinstance(option, Same):
                options.append(f"(None, {recipe.expression(option.thing)})")
                continue
            if isinstance(option, Tupled):
                data = tuple_text(self._cells(part, count) for part in column.parts[number])
            elif isinstance(option, Copied):
                rows = buffers.some_rows(column.stores[store_of(option)], 0, count)
                data = recipe.copies(column, rows)
            else:
                data = stores[store_of(option)]
                if (name := getattr(option, "pool", None)) is not None:
                    self._reach(self._heap.pool(name))
            if isinstance(option, Coded) and option.table is not None:
                named = recipe.call(Coded, "None", recipe.expression(option.table))
            else:
                named = recipe.name(option)
            options.append(f"({named}, {data})")
        tags = "None" if column.tags is None else self._taken(column.tags, count)
        return recipe.call(Cells, recipe.name(column.name), tags, tuple_text(options))


def _shown(pool: Pool) -> dict[str, Column]:
    """Return the columns that real objects need, in the order of their attributes."""
    kind = pool.name.kind
    columns = pool.columns | {}
    if (name := getattr(kind, "exact_without", None)) in columns:
        require_exact(kind, columns[name].options == [Same(None)])
    elif hasattr(kind, "stands_for") and pool.has_new_members:
        require_exact(kind, True)
    names = (x for x in (*pool.order, *columns) if x not in getattr(kind, "hidden", ()))
    return {
        name: columns[name]
        for name in names
        if pool.has_new_members or pool.name.is_sequence or columns[name].is_written
    }


def require_exact(kind: type, has_plain_history: bool) -> None:
    """Refuse a restated container whose real one would differ from CPython's."""
    if not (has_plain_history and hasattr(kind, "fill")):
        raise Unsupported("result", f"a {kind.__name__} is handed back, whose order would differ")
