"""An `Encoded` stands for an object that graphs hold as plain arrays, so the IR knows none of them.

Those are NumPy's and Python's dates, structured arrays and their records, fields of text, packed
sequences such as `array.array`, and some decimals. `pijit/_support/encodings.py` takes them apart.
"""

from __future__ import annotations

import array
import copy
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from pijit._support import encodings
from pijit._support.encodings import TIMES as TIMES
from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.tracer.state.guards import Guards
from pijit.tracer.state.values import Args, Array, Replay, Source, Symbolic, Thing

PACKED = (array.array, bytearray, memoryview)
DATES = (np.datetime64, np.timedelta64)
RECORDS = (np.void, np.record)


class Encoding(NamedTuple):
    """An encoding is all that is fixed about an encoded object. Two with the same one can merge."""

    kind: type
    dtype: Any  # of a packed sequence, the typecode; of a `datetime`, whether it is in UTC
    ndim: int
    base: Hashable = None  # of a view of a table: which table it is, and the fields that it takes

    @property
    def is_value(self) -> bool:
        """Return whether two such objects with the same parts cannot be told apart."""
        is_scalar = issubclass(self.kind, (np.generic, Decimal, *TIMES))
        return is_scalar and (self.kind not in RECORDS or self.base is not None)

    def sample(self) -> Any:
        """Return a small real object, from which NumPy works out the types of results."""
        if self.kind in TIMES:
            return encodings.counted(self.kind, self.dtype, 1)
        if self.kind in (*PACKED, Decimal):
            raise Unsupported("data-type", f"a {self.kind.__name__} is not compiled here")
        ones = np.ones((1,) * self.ndim, self.dtype)
        return ones.view(self.kind) if issubclass(self.kind, np.ndarray) else ones[()]


@dataclass(eq=False)
class Encoded(Symbolic):
    """Its parts are its columns, or else the table that it is a view of and the subscript.

    An outside table has one more part at the end, which only has its shape.
    """

    encoding: Encoding
    parts: Args
    source: Source | None = None
    birthplace: Graph = field(default_factory=lambda: current().graph)
    is_iterated: bool = False

    @property
    def stands_for(self) -> type:
        return self.encoding.kind

    def replay(self, read: Callable[[Array], Value]) -> Replay:
        """Return the call that makes the real object, for one that is not from outside."""
        kind, dtype, _, base = self.encoding
        if base is not None:
            return Replay(operator.getitem, self.parts, {})
        if kind is Decimal:
            return Replay(kind, self.parts, {})
        if kind in TIMES:
            return Replay(encodings.counted, (kind, dtype, *self.parts), {})
        parts = self.parts
        if kind in PACKED or dtype.names:  # they are copied, and then their views come from it
            parts = tuple(_contents(part, read) for part in parts)
        return Replay(encodings.assembled, (kind, dtype, *parts), {})


def _contents(part: Thing, read: Callable[[Array], Value]) -> Thing:
    return replace(part, held=read(part)) if isinstance(part, Array) else part


def is_date(thing: Thing) -> TypeGuard[Encoded]:
    """Return whether it is one date or length of time, of NumPy's or Python's."""
    return isinstance(thing, Encoded) and thing.stands_for in (*DATES, *TIMES)


def date_encoding(real: Any) -> Encoding | None:
    """Return the encoding of a real date, or None if it is in a time zone that is not compiled."""
    if type(real) in DATES:
        return Encoding(type(real), real.dtype, 0)
    return Encoding(type(real), encodings.is_in_utc(real), 0) if is_encodable(real) else None


def counts_of(dates: Sequence[Any]) -> Any:
    """Return the ticks of real dates that have one encoding."""
    if dates and type(dates[0]) in DATES:
        return np.array(dates).view(np.int64)
    return np.fromiter(map(encodings.count_of, dates), np.int64, len(dates))


def dates_of(encoding: Encoding, counts: Any) -> list[Any]:
    if encoding.kind in DATES:
        return [*counts.view(encoding.dtype)]
    return [encodings.counted(encoding.kind, encoding.dtype, each) for each in counts.tolist()]


def is_encodable(real: Any) -> bool:
    kind = type(real)
    if kind in TIMES:
        return encodings.count_of(real) is not None
    if kind in PACKED:
        return encodings.typecode_of(real) is not None
    if kind in (np.ndarray, *DATES) and encodings.is_date(real.dtype):
        return True
    return kind in (np.ndarray, np.recarray, *RECORDS) and encodings.is_table(real.dtype)


def from_outside(
    real: Any, source: Source, guards: Guards, unread: Callable[[object, Source], Thing]
) -> Encoded:
    """Guard an object's encoding. Each column becomes an input only when the code uses it."""

    def part(take: Callable[..., object], *path: encodings.Path) -> Thing:
        label = source.label + "".join(f"[{name!r}]" for names in path for name in names)
        arguments = ", ".join([guards.load(source), *map(repr, path)])
        place = Source(f"{guards.namespace.name(take)}({arguments})", label)
        return unread(take(real, *path), place)

    kind, root = type(real), current().root
    guards.require("type({0}) is {1}", source, kind)
    if kind in TIMES:
        is_utc, why = encodings.is_in_utc(real), f"{source.label} is in the same time zone"
        guards.require_answer(encodings.is_in_utc, source, gives=is_utc, why=why)
        count = guards.call(encodings.count_of, source, label=source.label)
        guards.require("{0} is not None", count, why=why)
        place = guards.call(np.int64, count, label=source.label)  # an int would be a constant
        number = unread(np.int64(encodings.count_of(real) or 0), place)
        return Encoded(Encoding(kind, is_utc, 0), (number,), source, root)
    if kind in PACKED:
        code = encodings.typecode_of(real)
        why = f"{source.label} has the typecode {code!r}"
        guards.require_answer(encodings.typecode_of, source, gives=code, why=why)
        return Encoded(Encoding(kind, code, 1), (part(encodings.column),), source, root)
    dtype = copy.deepcopy(real.dtype)  # the names of fields can be assigned
    guards.require("{0}.dtype == {1}", source, dtype)
    guards.require("{0}.ndim == {1}", source, real.ndim)
    if dtype.names is None:
        parts = [part(encodings.ticks if kind in DATES else encodings.column)]
    else:
        guards.require("{0}.dtype.type is {1}", source, dtype.type)
        fields = encodings.columns_of(dtype)
        parts = [None if x.dtype.hasobject else part(encodings.column, x.path) for x in fields]
        parts.append(part(encodings.hollow))
    return Encoded(Encoding(kind, dtype, real.ndim), tuple(parts), source, root)
