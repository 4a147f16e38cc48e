"""Defines the keys by which a state (a dict of variables) holds a frame's position and stack."""

from collections.abc import Hashable
from typing import NamedTuple

from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.control.merging import State


class At(NamedTuple):
    """This is the key, in a frame's state, of a flag that is true if the frame is at `block`."""

    block: Block


class OnStack(NamedTuple):
    block: Block
    depth: int


def targets_of(state: State) -> list[Block]:
    return [key.block for key in state if isinstance(key, At)]


def moved(key: Hashable, old: Block, new: Block) -> Hashable:
    return key._replace(block=new) if isinstance(key, At | OnStack) and key.block is old else key


def add_flags(states: list[State]) -> None:
    for block in [block for state in states for block in targets_of(state)]:
        for state in states:
            state.setdefault(At(block), False)


def with_known_flag(state: State) -> State:
    targets = targets_of(state)
    return state | {At(targets[0]): True} if len(targets) == 1 else state
