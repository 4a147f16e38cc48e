"""Leaving a trace in the middle: where that is possible, and the frames that CPython then gets.

A failed check needs frames only once the graph has acted on something outside. Before that, the
call is simply redone. After it, the frames are noted at a checkpoint behind every write, and
CPython redoes the steps from the last one.
"""

import functools
import itertools
import sysconfig
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from pijit._errors import Unsupported, WouldRaise
from pijit.ir.graph import Graph, Position, Value
from pijit.ir.types import BOOL
from pijit.ops import host
from pijit.ops.functions.indexing import OUT_OF_BOUNDS
from pijit.ops.runtime import BAD_INDEX_HERE, check, ensure
from pijit.tracer import resumption
from pijit.tracer.instructions import NULL
from pijit.tracer.recipes import Recipe, SlotRecipe
from pijit.tracer.resumption import Outcome, Place
from pijit.tracer.values import Either, Outside, Unread

if TYPE_CHECKING:
    from pijit.tracer.calls import Tracer
    from pijit.tracer.interpreter import Frame

# The unit that each frame is at, outermost first. All but the last are calls.
Site = tuple[tuple[CodeType, int], ...]

FOLLOWS = "consequence"  # the kind of a break that only follows from one already reported
_TRACER = Path(__file__).resolve().parent  # in a checkout the three packages lie side by side
_OWN_FOLDERS = _TRACER, _TRACER.parent / "executor", Path(host.__file__).resolve().parents[1]
_LIBRARIES = sorted(
    {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")},
    reverse=True,
)


@functools.lru_cache(maxsize=4096)
def library_of(file: str) -> str | None:
    """The installed package that a file belongs to; None for the user's own."""
    if file.startswith("<"):
        return "pijit" if file.startswith("<pijit ") else file if "<frozen" in file else None
    path = Path(file).resolve()
    if any(map(path.is_relative_to, _OWN_FOLDERS)):
        return "pijit"
    for spelling in (Path(file), path):  # some installers fill site-packages with links
        folders = [each for each in spelling.parents if each.name.endswith("-packages")]
        if folder := next(filter(spelling.is_relative_to, [*folders, *_LIBRARIES]), None):
            return spelling.relative_to(folder).parts[0]
    return None


def is_followed(file: str, own_library: str | None) -> bool:
    """A library's frames are left as they are, unless it is that of the jitted function."""
    return library_of(file) in (None, own_library)


class Break(NamedTuple):
    kind: str
    reason: str
    position: Position | None
    columns: tuple[int, int] | None = None
    loop: int | None = None  # the line of the innermost loop around it


class Broken(Unsupported):
    """A break that an earlier attempt has found."""

    def __init__(self, why: Break, is_here: bool = True) -> None:
        super().__init__(why.kind, why.reason)
        self.why, self.is_here = why, is_here


class PathEnds(WouldRaise):
    """The graph is always left here, for a break."""


class TraceEnds(Exception):
    """It has reached a break outside all regions."""


class Exits:
    def __init__(self, tracer: "Tracer") -> None:
        self._tracer, self._builder = tracer, tracer.builder
        self.last_site: Site = ()  # the latest that lies outside all regions
        self.reached: dict[Site, Break] = {}
        self.breaks_passed = 0
        self.has_acted = self.has_drawn = self.wants_pause = False
        self.began_in_try = False  # an error that just left the graph would be caught there
        self._noted: tuple[Graph, int] | None = None
        self._builder.takes_check = self._checks_a_device_index

    def chain(self) -> Site:
        """Of the frames that call each other directly and can go on in CPython."""
        frames = itertools.takewhile(lambda frame: frame.can_resume, self._tracer.frames)
        return tuple((frame.function.code, frame.unit) for frame in frames)

    def site(self) -> Site:
        """As much of the chain as is at points."""
        chain = self.chain()
        points = [frame.flow.is_point(frame.unit) for frame in self._tracer.frames[: len(chain)]]
        return chain[: [*points, False].index(False)]

    def needs(self) -> tuple[int, ...]:
        """A loop is traced again if this changes, as its start must then be prepared too."""
        tracer = self._tracer
        has_written = tracer.memory.has_written_outside
        return self.has_acted, has_written, bool(tracer.effects), tracer.flags.progress()

    def frames_matter(self) -> bool:
        """Whether an exception must pass through the frames, rather than just leave the graph."""
        is_in_try = any(frame.block.handler for frame in self._tracer.frames)
        return is_in_try or self.began_in_try or bool(self._tracer.effects)

    def before_unit(self) -> None:
        tracer, strategy = self._tracer, self._tracer.strategy
        wants_pause, self.wants_pause = self.wants_pause, False
        if wants_pause:
            tracer.flags.look_if_needed()
        frame = tracer.frames[-1]
        if not frame.can_resume or not frame.flow.is_point(frame.unit):
            return
        if len(site := self.site()) < len(tracer.frames):
            return
        if site in strategy.breaks:
            self._break(site, strategy.breaks[site])
        if self._builder.graph is self._builder.root:
            self.last_site = site
        if strategy.has_tensors:
            return
        if wants_pause and self.frames_matter():
            self._emit(host.pause)
        has_effects = self.has_acted or tracer.memory.has_written_outside
        if has_effects and self._noted != (now := (self._builder.graph, self._builder.changes)):
            self._noted = now if self._emit(host.checkpoint) else None

    def _break(self, site: Site, why: Break) -> None:
        self.reached[site] = why
        if self._builder.graph is self._builder.root:
            raise TraceEnds
        never = self._builder.literal(False, BOOL)
        can_leave = self._tracer.open_loops and not self._tracer.strategy.has_tensors
        if can_leave and self.leave_unless(never, "a graph break"):
            self.breaks_passed += 1
            raise PathEnds(why.reason)
        raise Broken(why)

    def refuse_if_broken_since(self, count: int) -> None:
        """No path through a region is left, so it is better not to enter it."""
        if self.breaks_passed > count:
            raise Broken(next(reversed(self.reached.values())), is_here=False)

    def raise_unless(self, succeeded: Value) -> None:
        """After a host call, whose error the invocation holds."""
        if not self.leave_unless(succeeded, "a host call raised"):
            ensure(succeeded, "a host call raised")

    def _checks_a_device_index(self, holds: Value, reason: str) -> bool:
        """CuPy would wrap a bad index around, so the graph raises the error, in these frames."""
        if reason != OUT_OF_BOUNDS or not (
            self._tracer.reader.is_resident and self.frames_matter()
        ):
            return False
        if not (self.can_leave() and self.leave_unless(holds, BAD_INDEX_HERE)):
            ensure(holds, "only CPython can take a bad index to its handler")
        return True

    def can_leave(self) -> bool:
        """Return whether CPython could go on from the present instruction."""
        tracer = self._tracer
        return not tracer.strategy.has_tensors and len(self.site()) == len(tracer.frames)

    def leave_unless(self, holds: Value, reason: str) -> bool:
        """Emit a check that carries the present frames, and return whether they can be made."""
        return self._emit(check, holds, otherwise=reason)

    def _emit(self, primitive: Any, *operands: Value, **attributes: Any) -> bool:
        """A node that carries the present frames, if they can be made real."""
        recipe = self.recipe(SlotRecipe, "invocation.outcome =", "False", primitive is not check)
        if recipe:
            attributes["slot"] = self._tracer.slots.add(recipe)
            self._builder.emit(primitive, (*operands, *recipe.values), attributes)
        return recipe is not None

    def recipe(self, kind: Any, target: str, is_native: str, has_failed: bool) -> Any:
        """One that gives the frames as an `Outcome`, or None if they cannot be made real."""
        frames = self._tracer.frames
        if len(self.site()) < len(frames):
            return None
        # Code that CPython runs at a break may look into its caller's variables.
        for keeps_dead in [False] if has_failed else [True, False]:
            recipe = kind(self._tracer)
            try:
                places = [_place(recipe, each, each is frames[-1], keeps_dead) for each in frames]
                self._tracer.effects.write(recipe)
            except Unsupported:
                continue
            parts = is_native, f"[{', '.join(places)}]", "None", str(has_failed)
            recipe.statements.append(f"{target} {recipe.call(Outcome, *parts)}")
            return recipe
        return None


def _place(recipe: Recipe, frame: "Frame", is_innermost: bool, keeps_dead: bool) -> str:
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
    return recipe.call(
        Place,
        recipe.expression(frame.function),
        str(frame.unit),
        f"[{', '.join(recipe.expression(thing) for thing in stack if thing is not NULL)}]",
        mapping,
        str(callee),
    )
