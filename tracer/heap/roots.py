"""This chooses the outside objects that enter the heap, and makes them roots of the census.

A container enters when it is first read, so a trace that finds out later starts again.
"""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import MAPPINGS
from pijit.ir.builder import current
from pijit.ir.sizes import Dim
from pijit.tracer.heap.census import CONTAINERS, NUMBERS, WORDS, Misfit, array_pool
from pijit.tracer.heap.storage import Storage
from pijit.tracer.restated import RESTATED
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.iterators import LARGEST_CONTAINER, LONGEST_UNROLLED
from pijit.tracer.state.kinds import is_plain_key
from pijit.tracer.state.memory import Memory
from pijit.tracer.state.pool_names import PoolName, has_plain_fields
from pijit.tracer.state.pools import Pool
from pijit.tracer.state.strategy import Cure, Strategy
from pijit.tracer.state.values import Outside, Reference, Source, Thing

SHORTEST_VARYING = 8  # a shorter list is more likely to be a few parameters than data


class Roots(Storage, abc.ABC):
    def __init__(self, memory: Memory, strategy: Strategy) -> None:
        has_records = Cure.HASH_DICTS not in strategy.cures
        super().__init__(strategy.pooling, memory.promoted.append, has_records)
        self.memory, self.reader, self.hopeful = memory, memory.reader, strategy.hopeful
        self.keeps_lists = not strategy.cures.isdisjoint([Cure.KEEP_LISTS, Cure.UNROLL_ALL])
        self.roots: list[tuple[Source, Any]] = []  # the outside objects that a census starts from
        self.unsure: dict[Pool, str] = {}  # the long lists that may be needed for only a few items
        self._entered: dict[object, Reference] = {}  # by id, and by source
        self.reader.pooled, self.reader.sampled = self._entered_if_wanted, self.pooling.sampled

    @abc.abstractmethod
    def member(self, pool: Pool, row: Dim) -> Thing:
        """Return the stand-in for a row of a pool."""

    def _entered_if_wanted(self, real: Any, source: Source) -> Thing:
        """Return the stand-in for an object that is being read, or None to leave it outside."""
        kind, pooling = type(real), self.pooling
        if source.is_trusted or pooling.refusal:
            return None
        if kind not in CONTAINERS:
            return self._enter_read(real, source) if kind in pooling.required else None
        is_changeable = kind not in (tuple, frozenset, np.ndarray)
        is_required = source.label in pooling.required or _has_no_other_form(real)
        if is_required or (is_changeable and id(real) in self.census.homes):
            return self._enter_read(real, source)
        if kind not in (list, tuple, dict) or self.keeps_lists or source.label in pooling.sampled:
            return None
        if source.label not in pooling.preferred and not self._is_data(real, source):
            return None
        self.hopeful.add(Cure.KEEP_LISTS)
        found = self._enter_read(real, source)
        assert isinstance(found, Reference)
        if len(real) > LONGEST_UNROLLED and source.label not in pooling.preferred:
            self.unsure[found.pool] = source.label
        return found

    def _is_data(self, real: Sequence[Any], source: Source) -> bool:
        """Return whether it is a list that is very long, or has had other lengths."""
        history = self.reader.history
        if (
            type(real) is not list
            or len(real) < SHORTEST_VARYING
            or source.label in history.growing
        ):
            return False
        varies = history.has_changed((source.label, 1, 0), len(real))  # as for an array
        return (varies or len(real) > LONGEST_UNROLLED) and is_data_class(type(real[0]))

    def _enter_read(self, real: Any, source: Source) -> Thing:
        kind = type(real)
        place = source.label, sum(each.label == source.label for each, _ in self.roots)
        name = PoolName(RESTATED[kind], place) if kind in RESTATED else PoolName(kind)
        if kind in (list, tuple):
            name = PoolName(kind, place, is_single=True)
        elif kind is np.ndarray:
            try:
                name = array_pool(place, real)
            except Misfit as error:
                raise Unsupported("list", f"{source.label} cannot be copied: {error}") from None
        self.reader.guards.require("type({0}) is {1}", source, kind)
        reference = self.enter(real, source, name)
        with current().back_in(current().root):
            return self.member(reference.pool, reference.row)

    def demand(self, source: Source) -> None:
        """Trace again, with an outside container or array in the heap from when it is read."""
        if self.pooling.refusal or source.label in self.pooling.required:
            reason = self.pooling.refusal or "it has two names"
            raise Unsupported("list", f"{source.label} cannot be held in native code: {reason}")
        self.pooling.required.add(source.label)
        raise TryAgain

    def prefer(self, source: Source) -> None:
        """Trace again with an outside sequence in the heap, unless that has been ruled out."""
        pooling = self.pooling
        if not (pooling.refusal or self.keeps_lists or source.label in pooling.preferred):
            pooling.preferred.add(source.label)
            pooling.sampled.discard(source.label)
            raise TryAgain

    def enter(self, real: Any, source: Source, name: PoolName) -> Reference:
        """Make an outside object a root of the census, and return the reference to it."""
        if self.pooling.refusal:
            raise Unsupported("list", f"an object cannot be held: {self.pooling.refusal}")
        census, key = self.census, real if name == WORDS else id(real)
        if source not in self._entered:
            if key not in self._entered:
                name = census.homes.get(key, name)
                row = len({each for each in census.plan.roots if each[0] == name})
                self._entered[key] = Reference(self.pool(name), row)
            self._entered[source] = found = self._entered[key]
            assert isinstance(found.row, int)
            self.roots.append((source, real))
            census.plan.roots.append((found.pool.name, found.row))
            self.survey(found.pool.name, real)
        return self._entered[source]

    def as_outside(self, thing: Thing) -> Thing:
        """Return an `Outside` for a root of the census, and anything else as it is."""
        for (source, real), place in zip(self.roots, self.census.plan.roots, strict=True):
            if isinstance(thing, Reference) and (thing.pool.name, thing.row) == place:
                return Outside(real, source)
        return thing

    def release(self) -> None:
        """Drop the caller's objects."""
        self.roots, self.census = [], type(self.census)(self.census.plan)


def _has_no_other_form(real: Any) -> bool:
    """Return whether the tracer could not hold the container item by item."""
    if isinstance(real, set | frozenset):
        return len(real) > LONGEST_UNROLLED or not set(map(type, real)) <= {int, str}
    if type(real) in MAPPINGS:
        return len(real) > LARGEST_CONTAINER or not all(map(is_plain_key, real))
    return type(real) in RESTATED


def is_data_class(kind: type) -> bool:
    """Return whether many objects of a class are better kept in the heap than one by one."""
    if kind in NUMBERS or issubclass(kind, tuple) or kind in (list, *RESTATED):
        return True
    return kind is not object and has_plain_fields(kind)
