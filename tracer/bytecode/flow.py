"""This analyses the control-flow graph: the order of its blocks, its loops, and what is live."""

from collections.abc import Collection
from dataclasses import dataclass
from types import CodeType

from pijit.tracer.bytecode.decoder import decode, free_variable
from pijit.tracer.bytecode.instructions import BRANCHES, Block, Instruction, Op
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.bytecode.memo import per_code

RETURNED = Block()  # where a frame goes with its result on the stack
_USES = {Op.LOAD_LOCAL, Op.TAKE_LOCAL, Op.DELETE_LOCAL, Op.MAKE_CELL, Op.LOAD_CELL, Op.STORE_CELL}


def successors(block: Block) -> list[Block]:
    targets = [each.argument for each in block.instructions if each.op in BRANCHES]
    return [*targets, *([block.following] if block.following else [])]


@dataclass
class Flow:
    entry: Block
    ranks: dict[Block, int]  # every edge leads to a higher rank, except from a latch
    latches: dict[Block, Block]  # for each loop's header, the one block that leads back to it
    collecting: set[Block]  # the headers of loops that yield, or that are comprehensions
    live: dict[Block, frozenset[str]]  # the variables that may be read from there on
    points: dict[int, tuple[Block, int]]  # by unit, where in which block each begins
    always_live: frozenset[str]

    def live_before(self, point: int) -> frozenset[str]:
        return _live_before(*self.points[point], self.live) | self.always_live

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
        found = [target for block in body for target in successors(block)]
        found += [RETURNED for block in body for each in block.instructions if each.op is Op.RETURN]
        return [block for block in dict.fromkeys(found) if not self.is_in_loop(block, header)]

    def loop_line(self, block: Block, code: CodeType) -> int | None:
        """Return the line at which the innermost loop around a block begins."""
        for header in self.latches:
            if self.is_in_loop(block, header):
                while not header.instructions and header.following:
                    header = header.following
                return code.co_firstlineno + header.instructions[0].line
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

    def heads(self) -> set[int]:
        """Return the first point in each loop that neither yields nor is a comprehension."""
        loops = (header for header in self.latches if header not in self.collecting)
        inner = ([n for n, (b, _) in self.points.items() if self.is_in_loop(b, h)] for h in loops)
        return {min(points) for points in inner if points}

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
    blocks = decode(code)
    latches = _add_latches(blocks)
    ranks = {block: rank for rank, block in enumerate([*blocks, RETURNED])}
    collecting = {header for block in blocks for header in _collectors(block, latches, ranks)}
    units = listing_of(code).units
    points = {
        each.unit: (block, index)
        for block in _reachable(blocks[0])
        for index, each in enumerate(block.instructions)
        if each.is_first and units[each.unit].is_point
    }
    always = set(code.co_cellvars)
    if "__class__" in code.co_freevars:  # `super()` finds these in the frame
        always |= {free_variable("__class__"), *code.co_varnames[: min(code.co_argcount, 1)]}
    live = {block: names | always for block, names in _liveness([*blocks, RETURNED]).items()}
    live[RETURNED] = frozenset()
    return Flow(blocks[0], ranks, latches, collecting, live, points, frozenset(always))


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
    reachable, latches = set(_reachable(blocks[0])), dict[Block, Block]()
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


def _reachable(start: Block) -> list[Block]:
    found = {start: None}
    pending = [start]
    while pending:
        new = [block for block in successors(pending.pop()) if block not in found]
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


def only_raises(start: Block) -> bool:
    """Return whether every path from here ends in an exception that this frame does not handle."""
    blocks = _reachable(start)
    ops = {each.op for block in blocks for each in block.instructions}
    is_handled = any(block.handler for block in blocks)
    return Op.RAISE in ops and not ops & {Op.RETURN, Op.YIELD} and not is_handled
