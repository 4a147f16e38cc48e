"""This decides where a graph can be left in the middle, and which frames CPython then gets.

A failed check needs frames only once the graph has acted on something outside. Before that, the
call is simply redone. After it, the frames are noted at a checkpoint behind every write, and
CPython redoes the steps from the last one.
"""

import itertools
from typing import TypeVar

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.libraries import library_of
from pijit.ir.graph import Graph, Primitive, Value
from pijit.ir.types import BOOL
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS
from pijit.ops.primitives import host
from pijit.ops.primitives.runtime import BAD_INDEX_HERE, check, ensure
from pijit.tracer.bytecode.instructions import NULL, Block
from pijit.tracer.deopt import resumption
from pijit.tracer.deopt.effects import Effects
from pijit.tracer.deopt.recipes import Recipe, SlotRecipe, Slots
from pijit.tracer.deopt.resumption import Outcome, Place
from pijit.tracer.state.breaks import Break, Broken, PathEnds, Site, TraceEnds
from pijit.tracer.state.errstates import ErrstateExit
from pijit.tracer.state.exceptions import Handling, classes_of, handlers_of, is_in_try
from pijit.tracer.state.values import Either, Instance, Outside, Replay, Thing, Unread
from pijit.tracer.trace import FrameState, Trace

R = TypeVar("R", bound=Recipe)


class Exits:
    def __init__(self, trace: Trace, effects: Effects, slots: Slots) -> None:
        self.effects, self.slots = effects, slots
        self.trace, self._builder = trace, trace.builder
        self.last_site: Site = ()  # the latest that lies outside all regions
        self.loop_sites: dict[Block, Site | None] = {}
        self.reached: dict[Site, Break] = {}
        self.breaks_passed = 0
        self.has_acted = self.has_tries = self.wants_pause = False
        self.generators: dict[str | int, Thing] = {}  # drawn from; by variable, or else by slot
        self.catching_loops: set[Graph] = set()  # the bodies of those around a `try`
        self.began_in_try = False  # an error that just left the graph would be caught there
        self._noted: tuple[Graph, int] | None = None
        self._builder.takes_check = self._checks_a_device_index

    def chain(self) -> Site:
        """Return the position of each frame, outermost first, as far as CPython can go on with
        them.
        """
        frames = itertools.takewhile(lambda frame: frame.can_resume, self.trace.frames)
        return tuple((frame.function.code, frame.unit) for frame in frames)

    def site(self) -> Site:
        """Return the outer part of the chain whose frames are all at points."""
        chain = self.chain()
        points = [frame.unit in frame.flow.points for frame in self.trace.frames[: len(chain)]]
        return chain[: [*points, False].index(False)]

    def frames_matter(self) -> bool:
        """Return whether an exception must pass through the frames, rather than just leave the
        graph.
        """
        has_changes = bool(self.effects) or self.trace.errstates.are_set
        return is_in_try(self.trace.frames) or self.began_in_try or has_changes

    def before_unit(self) -> None:
        trace, strategy = self.trace, self.trace.strategy
        wants_pause, self.wants_pause = self.wants_pause, False
        frame = trace.frames[-1]
        if frame.unit in frame.flow.tries and not frame.flow.catching.isdisjoint(
            handlers_of(frame)
        ):
            self._note_try()
        self._note_loop()
        if not self._can_start():
            return
        if len(site := self.site()) == len(trace.frames):
            if site in strategy.breaks:
                self._break(site, strategy.breaks[site])
            if self._builder.graph is self._builder.root:
                self.last_site = site
        if strategy.has_tensors:
            return
        if wants_pause and self.frames_matter():
            self._emit(host.pause)
        now = self._builder.graph, self._builder.changes
        if self.wants_frames() and self._noted != now:
            self._noted = now if self._emit(host.checkpoint) else None

    def _note_loop(self) -> None:
        """Note a site in an outermost loop over the user's code, or None while it has none."""
        trace = self.trace
        if trace.open_loops and not self.loop_sites.get(loop := trace.open_loops[0]):
            if len(site := self.site()) == len(trace.frames):
                self.loop_sites[loop] = site
            elif library_of(trace.frames[-1].function.code.co_filename) != "pijit":
                self.loop_sites[loop] = None

    def _note_try(self) -> None:
        builder, self.has_tries = self._builder, True
        if self.trace.strategy.expects_errors:
            loops = [each for each in builder.open_graphs if each in builder.repeating]
            self.catching_loops.update(loops[-1:])

    def wants_frames(self) -> bool:
        """Return whether a redo of the whole call would be wrong, or may be needed often."""
        has_effects = self.has_acted or self.trace.memory.has_written_outside
        return has_effects or self.trace.strategy.expects_errors

    def _can_start(self) -> bool:
        """Return whether CPython could take over all frames, though perhaps not give them back."""
        return all(f.can_resume and f.unit in f.flow.starts for f in reversed(self.trace.frames))

    def save_at_ctrl_c(self) -> None:
        """Emit a pause without frames, at which Ctrl-C still carries out the waiting changes."""
        if self.effects and not self.trace.strategy.has_tensors:
            recipe = SlotRecipe(self.trace)
            self.effects.write(recipe, takes_snapshots=False)
            self._builder.emit(host.pause, tuple(recipe.values), {"slot": self.slots.add(recipe)})

    def _break(self, site: Site, why: Break) -> None:
        self.reached[site] = why
        if self._builder.graph is self._builder.root:
            raise TraceEnds
        never = self._builder.literal(False, BOOL)
        can_leave = self.trace.open_loops and not self.trace.strategy.has_tensors
        if can_leave and self.leave_unless(never, "a graph break"):
            self.breaks_passed += 1
            raise PathEnds(why.reason)
        raise Broken(why)

    def refuse_if_broken_since(self, count: int) -> None:
        """Raise `Broken` if the trace has by now passed more than `count` planned breaks."""
        if self.breaks_passed > count:
            raise Broken(next(reversed(self.reached.values())), is_here=False)

    def raise_unless(self, succeeded: Value) -> None:
        """Emit a check that raises the error of a host call, unless that has succeeded."""
        if not self.leave_unless(succeeded, "a host call raised"):
            ensure(succeeded, "a host call raised")

    def _checks_a_device_index(self, holds: Value, reason: str) -> bool:
        """Take over an index check on a device if need be, and return whether it did.

        CuPy would wrap a bad index around, so the graph itself raises the error in these frames.
        """
        if reason != OUT_OF_BOUNDS or not (self.trace.reader.is_resident and self.frames_matter()):
            return False
        if not (self.can_leave() and self.leave_unless(holds, BAD_INDEX_HERE)):
            ensure(holds, "only CPython can take a bad index to its handler")
        return True

    def can_leave(self) -> bool:
        """Return whether CPython could go on from the present instruction."""
        trace = self.trace
        return not trace.strategy.has_tensors and len(self.site()) == len(trace.frames)

    def leave_unless(self, holds: Value, reason: str) -> bool:
        """Emit a check that carries the present frames, and return whether they can be made."""
        return self._emit(check, holds, otherwise=reason)

    def _emit(self, primitive: Primitive, *operands: Value, **attributes: object) -> bool:
        """Emit a node that carries the present frames, and return whether they can be made."""
        recipe = self.recipe(SlotRecipe, "invocation.outcome =", "False", primitive is not check)
        if recipe:
            attributes["slot"] = self.slots.add(recipe)
            self._builder.emit(primitive, (*operands, *recipe.values), attributes)
        return recipe is not None

    def recipe(self, kind: type[R], target: str, is_native: str, has_failed: bool) -> R | None:
        """Return a recipe that gives the frames as an `Outcome`, or None if they cannot be made."""
        frames = self.trace.frames
        if not self._can_start():
            return None
        # Code that CPython runs at a break may look into its caller's variables.
        for keeps_dead in [False] if has_failed else [True, False]:
            recipe, calls = kind(self.trace), self.trace.errstates.waiting_calls()
            try:
                places = [_place(recipe, f, f is frames[-1], keeps_dead, calls) for f in frames]
                self.effects.write(recipe)
            except Unsupported:
                continue
            parts = is_native, f"[{', '.join(places)}]", "None", str(has_failed)
            errstates = [f"errstates={recipe.items(calls)}"] if calls else []  # a keyword is slow
            outcome = recipe.call(Outcome, *parts, *errstates)
            is_over = calls and not isinstance(
                recipe, SlotRecipe
            )  # else the `Invocation` does this
            recipe.statements.append(f"{target} {outcome}{'.with_errstates()' * bool(is_over)}")
            return recipe
        return None


def _place(
    recipe: Recipe, frame: FrameState, is_innermost: bool, keeps_dead: bool, calls: list[Replay]
) -> str:
    """Return an expression for the frame, and add to `calls` those that enter its errstates."""
    live = frame.flow.live_before(frame.unit)
    variables = {
        name: thing if keeps_dead or name in live or isinstance(thing, Unread | Outside) else NULL
        for name, thing in (frame.settled | frame.variables).items()
        if name.isidentifier() or name.startswith(".")
    }
    mapping = recipe.mapping(variables)
    if frame.inherits:
        mapping = f"{recipe.load(frame.inherits)} | {mapping}"
    if any(thing is NULL or isinstance(thing, Either) for thing in variables.values()):
        mapping = recipe.call(resumption.bound, mapping)
    stack, callee = list(frame.stack_before), None
    if not is_innermost:
        base = len(stack) - len(frame.idle_call)
        stack[base:], callee = frame.idle_call, sum(thing is not NULL for thing in stack[:base])
    for depth, thing in enumerate(stack):
        if isinstance(thing, Handling):
            stack[depth] = _stand_in(thing)
        elif isinstance(thing, ErrstateExit):
            errstate = Replay(np.errstate, (), dict(thing.modes))
            stack[depth] = Replay(getattr, (errstate, "__exit__"), {})
            calls.append(Replay(getattr, (errstate, "__enter__"), {}))
    return recipe.call(
        Place,
        recipe.expression(frame.function),
        str(frame.unit),
        f"[{', '.join(recipe.expression(thing) for thing in stack if thing is not NULL)}]",
        mapping,
        str(callee),
    )


def _stand_in(handling: Handling) -> Thing:
    """Return a blank exception, which can only show as the context of a later one."""
    raised = handling.exception
    blanks: list[Thing] = [Instance(kind) for kind in classes_of(raised)]
    return Either(raised.tag, blanks) if isinstance(raised, Either) else blanks[0]
