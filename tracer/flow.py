"""What the control-flow graph says: the order of its blocks, its loops, and what is live where."""

import functools
from dataclasses import dataclass
from types import CodeType

from pijit.tracer.decoder import decode
from pijit.tracer.instructions import BRANCHES, Block, Instruction, Op

RETURNED = Block()  # where a frame goes with its result on the stack
_USES = {Op.LOAD_LOCAL, Op.TAKE_LOCAL, Op.MAKE_CELL, Op.LOAD_CELL, Op.STORE_CELL}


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


@functools.lru_cache(maxsize=4096)
def flow_of(code: CodeType) -> Flow:
    blocks = decode(code)
    latches = _add_latches(blocks)
    ranks = {block: rank for rank, block in enumerate([*blocks, RETURNED])}
    collecting = {
        header
        for header, latch in latches.items()
        for block in blocks[ranks[header] : ranks[latch]]
        if any(each.op in (Op.YIELD, Op.GROW) for each in block.instructions)
    }
    return Flow(blocks[0], ranks, latches, collecting, _liveness([*blocks, RETURNED]))


def _add_latches(blocks: list[Block]) -> dict[Block, Block]:
    """Inner loops come first. `continue` in a `while` leads to a second header, just outside."""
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
        latches[header] = latch = Block(
            [Instruction(Op.JUMP, header, sources[-1].instructions[-1].line)]
        )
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
    """Handlers do not count: an exception leaves the graph, and CPython starts afresh."""
    live, changed = dict.fromkeys(blocks, frozenset[str]()), True
    while changed:
        changed = False
        for block in reversed(blocks):
            names = set[str]().union(*(live[each] for each in successors(block)))
            for op, name, _ in reversed(block.instructions):
                if op in _USES:
                    names.add(name)
                elif op is Op.STORE_LOCAL:
                    names.discard(name)
            changed |= names != live[block]
            live[block] = frozenset(names)
    return live


def only_raises(start: Block) -> bool:
    """Whether every path from here ends in an exception that this frame does not handle."""
    blocks = _reachable(start)
    ops = {each.op for block in blocks for each in block.instructions}
    return (
        Op.RAISE in ops and not ops & {Op.RETURN, Op.YIELD} and not any(b.handler for b in blocks)
    )
