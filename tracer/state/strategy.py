"""What the attempts at one trace have learnt, and the next one must do differently."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.state.breaks import Break, Site
from pijit.tracer.state.memory import Writes
from pijit.tracer.state.overlaps import Span


class TryAgain(Exception):
    """The strategy, or the history of sizes, has changed."""


@dataclass
class Strategy:
    library: str | None  # that of the jitted function
    has_tensors: bool = False  # no gradient could follow values that leave in mid-graph
    has_hosts: bool = True
    writes: Writes = Writes.IN_PLACE
    spans: list[Span] = field(default_factory=list)
    unrolled: set[Block] = field(default_factory=set)
    unrolls_all: bool = False
    keeps_aliases: bool = False  # an array that may be an outer one gets a branch at each use
    sets_switches_at_once: bool = False  # by a break, since a loop may then wait for another thread
    breaks: dict[Site, Break] = field(default_factory=dict)  # where it hands over to CPython
    broken_loops: dict[Block, Break] = field(default_factory=dict)  # CPython does their jumps back
    steps: Iterator[int] = field(default_factory=itertools.count)  # copies count along
    started: float = field(default_factory=time.thread_time)

    def must_unroll(self, header: Block) -> bool:
        return self.unrolls_all or header in self.unrolled
