"""This analyses the control-flow graph: the order of its blocks, its loops, and what is live."""

import itertools
import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import CodeType

from pijit.tracer.bytecode.decoder import decode, free_variable
from pijit.tracer.bytecode.instructions import BRANCHES, Block, Instruction, Op
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.bytecode.memo import per_code

RETURNED = Block()  # where a frame goes with its result on the stack
RAISED = Block()  # and with an exception that its caller may catch
_USES = {Op.LOAD_LOCAL, Op.TAKE_LOCAL, Op.DELETE_LOCAL, Op.MAKE_CELL, Op.LOAD_CELL, Op.STORE_CELL}


def successors(block: Block) -> list[Block]:
    targets = [each.argument for each in block.instructions if each.op in BRANCHES]
    return [*targets, *([block.following] if block.following else [])]


def _all_successors(block: Block) -> list[Block]:
    return [*successors(block), *([block.handler] if block.handler and block.instructions else [])]


@dataclass
class Flow:
    entry: Block
    ranks: dict[Block, int]  # every edge leads to a higher rank, except from a latch
    latches: dict[Block, Block]  # for each loop's header, the one block that leads back to it
    collecting: set[Block]  # the headers of loops that yield, or that are comprehensions
    yielding: set[Block]  # of those, the former
    live: dict[Block, frozenset[str]]  # the variables that may be read from there on
    points: dict[int, tuple[Block, int]]  # by unit, where in which block each begins
    starts: dict[int, tuple[Block, int]]  # those, and where CPython can take over in a handler
    always_live: frozenset[str]
    catching: set[Block]  # the handlers that may end without raising
    tries: set[int]  # the first unit that each of those protects
    _ways_back: dict[int, set[int]] = field(default_factory=dict)

    def live_before(self, start: int) -> frozenset[str]:
        return _live_before(*self.starts[start], self.live) | self.always_live

    def is_in_loop(self, block: Block, header: Block) -> bool:
        latch = self.latches.get(header)
        return latch is not None and self.ranks[header] <= self.ranks[block] <= self.ranks[latch]

    def share_a_loop(self, point: int, others: Collection[int]) -> bool:
        """Return whether any of the other points lies in a loop around this one."""
        around = (each for each in self.latches if self.is_in_loop(self.points[point][0], each))
        return any(self.is_in_loop(self.points[n][0], header) for header in around for n in others)

    def ways_out(self, header: Block) -> list[Block]:
        """Return the blocks outside a loop that its body leads to."""
        body = [block for block in self.ranks if self.is_in_loop(block, header)][1:]
        found = [RAISED, *(target for block in body for target in _all_successors(block))]
        ops = {each.op for block in body for each in block.instructions}
        found += [RETURNED] * bool(ops & {Op.RETURN, Op.YIELD})  # its consumer may stop at a yield
        return [block for block in dict.fromkeys(found) if not self.is_in_loop(block, header)]

    def loop_line(self, block: Block, code: CodeType) -> int | None:
        """Return the line at which the innermost loop around a block begins."""
        for header in self.latches:
            if self.is_in_loop(block, header):
                return code.co_firstlineno + header.first_filled.instructions[0].line
        return None

    def leaves(self, start: Block, header: Block) -> bool:
        """Return whether every path from `start` leaves the loop at `header` before it repeats."""
        if header not in self.latches:
            return False
        latch, pending, seen = self.latches[header], [start], {start}
        while pending:
            if (block := pending.pop()) is latch:
                return False
            if self.ranks[header] <= self.ranks[block] < self.ranks[latch]:
                pending += set(successors(block)) - seen
                seen.update(pending)
        return True

    def catches(self, start: Block, header: Block) -> bool:
        """Return whether every path from `start` raises, to a handler that may repeat the loop."""
        if header not in self.latches or not ends_by_raising(start):
            return False
        outside = (block for block in self.ranks if not self.is_in_loop(block, header))
        ends = {*outside, header}
        inner = _reachable(start, lambda block: [] if block in ends else _all_successors(block))
        return self.latches[header] in inner

    def heads(self) -> set[int]:
        """Return the first point in each loop that neither yields nor is a comprehension."""
        loops = (header for header in self.latches if header not in self.collecting)
        inner = ([n for n, (b, _) in self.points.items() if self.is_in_loop(b, h)] for h in loops)
        return {min(points) for points in inner if points}

    def ways_back(self, start: int) -> set[int]:
        """Return the points at which a graph can take over once CPython has made one trip.

        Those are the heads of the loops around a unit, and the starts of the outermost loops.
        """

        def loops_around(unit: int) -> list[Block]:
            return [each for each in self.latches if self.is_in_loop(self.starts[unit][0], each)]

        if start not in self._ways_back:
            heads = (n for n in self.heads() if loops_around(n)[0] in loops_around(start))
            outermost = (n for n in self.loop_starts() if {*loops_around(n)} <= {self.points[n][0]})
            self._ways_back[start] = {*heads, *outermost}
        return self._ways_back[start]

    def loop_starts(self) -> set[int]:
        """Return the points at which loops begin: a `for`'s call of `iter`, or a `while`'s head."""
        starts = set()
        for point, (block, index) in self.points.items():
            is_for = block.instructions[index][:2] == (Op.APPLY, (iter, 1))
            is_header = not index and block in self.latches
            is_while = is_header and block.instructions[0].op is not Op.NEXT
            starts |= {point} if is_for or is_while else set()
        return starts


@per_code
def flow_of(code: CodeType) -> Flow:
    blocks = _with_handlers_in_place(decode(code))
    latches = _add_latches(blocks)
    ranks = {block: rank for rank, block in enumerate([*blocks, RETURNED])}
    ranks[RAISED] = ranks[RETURNED]
    collecting = {header for block in blocks for header in _collectors(block, latches, ranks)}
    listing, reachable = listing_of(code), _reachable(blocks[0], _all_successors)
    starts = {
        each.unit: (block, index)
        for block in reachable
        for index, each in enumerate(block.instructions)
        if each.is_first and (unit := listing.units[each.unit]).can_start
        if unit.is_point or not listing.may_raise_in_handler(unit)  # which would show the exception
    }
    points = {unit: place for unit, place in starts.items() if listing.units[unit].is_point}
    protected = {h: b for b in reversed(blocks) if b.instructions for h in _handlers_around(b)}
    catching = set(filter(_may_end, protected))
    tries = {protected[handler].instructions[0].unit for handler in catching}
    always = set(code.co_cellvars)
    if "__class__" in code.co_freevars:  # `super()` finds these in the frame
        always |= {free_variable("__class__"), *code.co_varnames[: min(code.co_argcount, 1)]}
    live = {block: names | always for block, names in _liveness([*blocks, RETURNED]).items()}
    live[RETURNED] = live[RAISED] = frozenset()
    yields = (block for block in blocks if any(x.op is Op.YIELD for x in block.instructions))
    yielding = {header for block in yields for header in _collectors(block, latches, ranks)}
    analyses = ranks, latches, collecting, yielding, live, points, starts
    return Flow(blocks[0], *analyses, frozenset(always), catching, tries)


def _with_handlers_in_place(blocks: list[Block]) -> list[Block]:
    """Put what only an exception leads to right after the code that may raise it.

    From 3.12 it lies at the end, where its jumps back would be taken for loops.
    """
    usual, reachable = set(_reachable(blocks[0])), set(_reachable(blocks[0], _all_successors))
    places: dict[Block, int] = {}
    numbers = {block: number for number, block in enumerate(blocks)}
    for block, number in numbers.items():
        place = places[block] = number if block in usual else places.get(block, number)
        for target in _all_successors(block) if block in reachable else ():
            if target not in usual and numbers[target] > number:
                places[target] = max(place, places.get(target, 0))
    return sorted(blocks, key=lambda block: (places[block], block not in usual))


def _handlers_around(block: Block) -> Iterator[Block]:
    handler = block.handler
    while handler:
        yield handler
        handler = handler.next_handler


def _may_end(handler: Block) -> bool:
    """Return whether a handler may drop its exception, as `finally` does not."""
    ops = ([each.op for each in block.instructions] for block in _reachable(handler))
    pairs = (pair for each in ops for pair in itertools.pairwise([*each, None]))
    return any(op is Op.END_HANDLING and following is not Op.RERAISE for op, following in pairs)


def _collectors(block: Block, latches: dict[Block, Block], ranks: dict[Block, int]) -> list[Block]:
    """Return the headers of the loops whose items this block yields or adds to a comprehension.

    A comprehension's container lies under its loops' iterators. A display such as `[0, 0, 1]` grows
    too, but on top of the stack.
    """
    around = [h for h, latch in latches.items() if ranks[h] <= ranks[block] < ranks[latch]]
    if any(each.op is Op.YIELD for each in block.instructions):
        return around
    depths = (each.argument[-1] for each in block.instructions if each.op is Op.GROW)
    return around[: max(depths, default=1) - 1]


def _add_latches(blocks: list[Block]) -> dict[Block, Block]:
    """Give each loop one block that jumps back, and return those by header, inner first.

    A `continue` in a `while` leads to a second header, just outside the first.
    """
    reachable, latches = set(_reachable(blocks[0], _all_successors)), dict[Block, Block]()
    for start in reversed(range(len(blocks))):
        header = blocks[start]
        sources = [b for b in blocks[start:] if b in reachable and header in successors(b)]
        if not sources:
            continue
        end = blocks.index(sources[-1])
        for inner, inner_latch in reversed(latches.items()):
            if blocks.index(inner) <= end:
                end = max(end, blocks.index(inner_latch))
        line = sources[-1].instructions[-1].line
        latches[header] = latch = Block([Instruction(Op.JUMP, header, line)])
        for source in sources:
            source.instructions[-1] = source.instructions[-1]._replace(argument=latch)
        blocks.insert(end + 1, latch)
    return latches


def _reachable(start: Block, edges: Callable[[Block], list[Block]] = successors) -> list[Block]:
    found = {start: None}
    pending = [start]
    while pending:
        new = [block for block in edges(pending.pop()) if block not in found]
        found.update(dict.fromkeys(new))
        pending += new
    return list(found)


def _liveness(blocks: list[Block]) -> dict[Block, frozenset[str]]:
    live, changed = dict.fromkeys(blocks, frozenset[str]()), True
    while changed:
        changed = False
        for block in reversed(blocks):
            names = _live_before(block, 0, live)
            changed |= names != live[block]
            live[block] = names
    return live


def _live_before(block: Block, index: int, live: dict[Block, frozenset[str]]) -> frozenset[str]:
    names = set[str]().union(*(live[each] for each in successors(block)))
    for op, name, *_ in reversed(block.instructions[index:]):
        if op in _USES:
            names.add(name)
        elif op is Op.STORE_LOCAL:
            names.discard(name)
    return frozenset(names).union(live[block.handler] if block.handler else ())


@per_code
def compares_identities(code: CodeType) -> bool:
    """Return whether this code, or code within it, has an `is` with no constant on its right."""
    pairs = (pair for x in flow_of(code).ranks for pair in itertools.pairwise(x.instructions))
    return any(
        test.op is Op.APPLY and test.argument[0] is operator.is_
        for operand, test in pairs
        if operand.op not in (Op.LOAD_CONST, Op.LOAD_GLOBAL)
    ) or any(compares_identities(each) for each in code.co_consts if isinstance(each, CodeType))


def only_raises(start: Block) -> bool:
    """Return whether every path from here ends in an exception that this frame does not handle."""
    return ends_by_raising(start) and not any(block.handler for block in _reachable(start))


def ends_by_raising(start: Block) -> bool:
    """Return whether every path from here ends in a `raise`, caught or not."""
    ops = {each.op for block in _reachable(start) for each in block.instructions}
    return Op.RAISE in ops and not ops & {Op.RETURN, Op.YIELD}
