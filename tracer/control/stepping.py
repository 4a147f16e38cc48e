"""A generator that a loop advances item by item is traced as a machine with a state.

Between two items, its variables and its position lie in a dict, which the regions around carry as
they do attributes. Each step is a branch on that position, whose sides run to the next `yield`.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from pijit.ir.sizes import Dim, larger
from pijit.ir.types import Kind
from pijit.ops.primitives.runtime import as_size
from pijit.tracer.bytecode.flow import RETURNED
from pijit.tracer.bytecode.instructions import NULL, Block, Op
from pijit.tracer.control import regions
from pijit.tracer.control.interpreter import Frame
from pijit.tracer.control.locations import At, OnStack
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Pusher
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.iterators import Counted, Stepped
from pijit.tracer.state.values import Array, Thing

_ITEM, _HAS_ITEM = "the item", "has an item"


class _Rest(NamedTuple):
    """This is what is left of a counted iterator, in a form that a region can carry."""

    source: Thing
    first: Thing
    stop: Thing  # None for a container, whose length may change meanwhile


class Stepper:
    """A stepper advances one generator. `run` traces its frame from a block until it stops.

    A loop that takes all the items still uses `push`, which traces the generator only once.
    """

    def __init__(self, frame: Frame, run: Callable[[Block], object], push: Pusher) -> None:
        self._frame, self._tracer, self._run, self._push = frame, frame.tracer, run, push
        self.generator = frame.tracer.memory.note(Stepped(self._step))
        self.has_stepped = self._was_pushed = False
        if frame.function.code not in frame.tracer.strategy.reused_generators:
            frame.tracer.generators[self.generator] = self._push_items
        self._getitem: Callable[[Thing, Dim], Thing]
        flow, frame.consume = frame.flow, self._pause
        ends = ((block.instructions[-1].op, block) for block in flow.ranks if block.instructions)
        after_yields = (block.following for op, block in ends if op is Op.YIELD)
        self._blocks = [flow.entry, *filter(None, after_yields), RETURNED]
        self._held: State = {At(block): block is flow.entry for block in self._blocks}
        self._held |= {_HAS_ITEM: False, **self._saved(flow.entry, [])}

    def _push_items(
        self, consume: Callable[[Thing], Thing], takes: Callable[[type[BaseException]], bool]
    ) -> State:
        self._was_pushed = True
        self._restore(self._frame.flow.entry, self._held)
        return self._push(consume, takes)

    def _step(self) -> tuple[Thing, Thing]:
        """Trace one `next`, and return whether it gives an item, and that item if it does."""
        if self._was_pushed:
            self._tracer.strategy.reused_generators.add(self._frame.function.code)
            raise TryAgain
        self._tracer.generators.pop(self.generator, None)
        before, self.has_stepped = dict(self._held), True
        self._put({At(block): block is RETURNED for block in self._blocks})
        self._from_one_of([b for b in self._blocks if before[At(b)] is not False], before)
        has_item, item = self._held[_HAS_ITEM], regions.if_bound(self._held.get(_ITEM, NULL))
        self._put({_HAS_ITEM: False, _ITEM: NULL})
        return has_item, item

    def _put(self, entries: State) -> None:
        for key, thing in entries.items():
            self._tracer.transaction.assign(self._held, key, thing, self._frame.home)

    def _from_one_of(self, blocks: list[Block], before: State) -> State:
        block, *others = blocks
        if others:
            first, rest = (partial(self._from_one_of, some, before) for some in ([block], others))
            is_there = self._tracer.memory.value_of(before[At(block)])
            return regions.fork(self._tracer, is_there, (first, rest))
        if block is not RETURNED:
            self._restore(block, before)
            self._run(block)
        return {}

    def _restore(self, block: Block, state: State) -> None:
        frame, names = self._frame, sorted(self._frame.flow.live[block])
        frame.variables = {name: self._thawed(state.get(name, NULL)) for name in names}
        frame.stack = []
        while (key := OnStack(block, len(frame.stack))) in state:
            frame.stack.append(self._thawed(regions.if_bound(state[key])))

    def _pause(self, item: Thing) -> bool:
        block = self._frame.block.following
        assert block
        self._put(self._saved(block, [*self._frame.stack[:-1], None]))
        self._put({At(RETURNED): False, At(block): True, _HAS_ITEM: True, _ITEM: item})
        return False

    def _saved(self, block: Block, stack: list[Thing]) -> State:
        variables, names = self._frame.variables, sorted(self._frame.flow.live[block])
        state: dict[Hashable, Thing] = {name: variables.get(name, NULL) for name in names}
        state |= {OnStack(block, depth): thing for depth, thing in enumerate(stack)}
        named = {id(state[name]) for name in names if stack}  # so they may be advanced twice over
        return {k: x if id(x) in named else self._frozen(x, not stack) for k, x in state.items()}

    def _frozen(self, thing: Thing, is_given: bool) -> Thing:
        """Return a counted iterator as a value. One that `is_given` is then lost to the caller."""
        if not isinstance(thing, Counted) or thing.is_spent:
            return thing
        if thing.extent and thing.source[0] != "items":
            return thing
        if is_given:
            self._tracer.memory.advance(thing)
            for name in ("is_spent", "is_looped"):
                self._tracer.transaction.replace(vars(thing), name, True)
        self._getitem = thing.getitem
        stop = None if thing.extent else thing.first + thing.length
        return _Rest(thing.source, thing.first + thing.position, stop)

    def _thawed(self, thing: Thing) -> Thing:
        if not isinstance(thing, _Rest):
            return thing
        first, stop = _with_sizes(thing.first, minimum=0), _with_sizes(thing.stop)
        rest = Counted(0, _with_sizes(thing.source), self._getitem, first=first)
        if stop is None:
            whole = self._tracer.call(iter, rest.source[1:])
            assert isinstance(whole, Counted) and whole.extent
            stop, measure = whole.length, whole.extent.measure
            rest.extent = whole.extent._replace(measure=lambda needs: measure(needs) - first)
        rest.length = larger(stop - first, 0)
        return self._tracer.memory.note(rest)


def _with_sizes(thing: Thing, minimum: int | None = None) -> Any:
    """Turn the integers that a region has carried back into sizes."""
    if type(thing) is tuple:
        return tuple(map(_with_sizes, thing))
    is_integer = isinstance(thing, Array) and thing.held.type.kind is Kind.PYTHON
    return as_size(thing.held, minimum) if isinstance(thing, Array) and is_integer else thing
