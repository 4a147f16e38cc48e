"""A call that cannot be traced as a whole is differentiated by running it on Tensors."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit._support.devices import as_array, is_array, is_on_device, module_of
from pijit._support.errors import GradientError
from pijit._support.nested import Parts
from pijit._support.trees import leaves
from pijit.autograd import array_likes, engine, holders, joints, recorder, shadows, storage, turns
from pijit.autograd.aliases import Cotangents, Data, Function, Gradients, Keywords
from pijit.autograd.custom_rules import IS_OF_INTEREST, RuleHasHistory, as_cotangent
from pijit.autograd.cuts import Cuts
from pijit.autograd.leftovers import OUTLIVING
from pijit.autograd.modes import NESTED, RECORDING, TRAIL, WITHIN, Within, is_nested, setting
from pijit.autograd.nodes import PUSHING, WATCHED, FunctionNode, Slot, count_dependencies
from pijit.autograd.refusals import surfacing_refusals
from pijit.autograd.seals import is_sealed, unsealed
from pijit.autograd.storage import data_of, slot_of
from pijit.autograd.tangents import Route, Tangent, transposed
from pijit.autograd.tensor import Tensor, is_tensor, needs_gradient, unboxed
from pijit.autograd.trails import Trail, require_uncut
from pijit.bprop import flat
from pijit.ir.types import PYTHON_DTYPES, Array, Kind, Type
from pijit.ops.primitives import collectives


class EagerSweep:
    """An `EagerSweep` runs one call under `grad` or the like on Tensors, and differentiates it.

    A result is handed back as an array, unless it is of *outer interest*: unless it depends on a
    Tensor that needs a gradient from outside this call, as under a second `grad`.
    """

    def __init__(self, args: object) -> None:
        self.trees = shadows.LIFTING
        self._may_keep, self._is_nested = RECORDING.get(), is_nested()
        # Whether an outer gradient is known of before the call. Others show in what it records.
        self._expects_outer = self._may_keep and WITHIN.get() is not Within.NOTHING
        # Whether an outer gradient will transpose its collectives.
        self._shares_turns = self._expects_outer and turns.follows_all()
        self._is_given_tensors = False  # that need a gradient
        self._note_arguments(leaves(args))
        self._has_company = bool(WATCHED)  # another transform, which may have started this thread
        self._due: list[FunctionNode] = []
        self._watched: list[tuple[Any, Tensor, Array]] = []  # each with its data on entry
        self._originals: dict[int, object] = {}  # by the ids of their stand-ins
        self._as_returned: dict[int, tuple[Tensor, Tensor]] = {}  # the caller may write to them
        self._sources: list[Slot] = []  # the weights come first
        self._weight_count = 0
        self._primals: list[Data] = []  # the data at each source
        self._inner: set[Slot] = set()  # slots known not to matter to an outer gradient
        self._cuts = Cuts()
        self._may_push = False
        self._numbers: dict[int, object] = {}  # of the result's Series and DataFrames, by their ids
        self._trail: Trail | None = None
        self.memory_budget: int | None = None  # each graph keeps to the process's budget instead

    def _note_arguments(self, given: Sequence[object]) -> None:
        if any(map(needs_gradient, given)):
            self._is_given_tensors = self._expects_outer = self._shares_turns = True

    @property
    def has_communicated(self) -> bool:
        return bool(self._due)

    def constant(self, option: object) -> object:
        return option

    def type_of(self, leaf: Any) -> Type | None:
        data = leaf._data if isinstance(leaf, Tensor) else leaf
        if is_on_device(data):
            return Type(data.dtype, data.shape)
        if not isinstance(data, np.ndarray | np.generic | int | float | complex):
            return None
        if type(data) not in (np.ndarray, type(np.asarray(data)[()]), *PYTHON_DTYPES):
            raise GradientError(
                f"{type(data).__name__} of {np.result_type(data)} is not differentiated; "
                "convert it with np.asarray(x, dtype=float)"
            )
        return Type(np.result_type(data), np.shape(data), Kind.ARRAY)

    def watch(self, leaf: Any) -> Tensor:
        if needs_gradient(leaf):
            self._note_arguments([leaf])
            tensor: Tensor = +leaf
            if type(leaf._data) is np.ndarray:
                tensor._data = np.asarray(tensor._data)
        else:
            data = unboxed(leaf)
            tensor = Tensor._of(data.copy() if is_array(data) else data, source := Slot())
            self._inner.add(source)
        assert tensor._slot
        self._sources.append(tensor._slot)
        self._primals.append(tensor._data)
        if is_array(like := data_of(leaf)) and not like.flags.c_contiguous:
            with setting(RECORDING, True), setting(TRAIL, None):
                tensor = storage.laid_out(tensor, like)
        tensor._is_stand_in = True
        self._watched.append((leaf, tensor, tensor._data))
        self._originals[id(tensor)] = leaf
        return tensor

    def watch_weight(self, weight: object) -> None:
        if not isinstance(weight, Tensor):
            raise GradientError(
                f"weights must be Tensors, not {type(weight).__name__}; "
                "make each with pijit.Tensor(x, requires_grad=True), or pass it as an argument"
            )
        self._sources.append(weight._slot or Slot())
        self._primals.append(weight._data)
        self._weight_count += 1
        if not self._is_nested:
            self._inner.add(self._sources[-1])

    def call(self, function: Function, args: Sequence[object], kwargs: Keywords) -> object:
        if collectives.TRANSPORT and self._may_keep and not self._shares_turns:
            # Collectives must be recorded for an outer gradient from the start.
            reached = filter(needs_gradient, shadows.reachable(function, args, kwargs))
            if any(x._slot.is_trainable and self._leads_out(x._slot) for x in reached):
                self._expects_outer = self._shares_turns = True
        WATCHED.update(self._sources)
        PUSHING.update([self] * self._may_push)
        arrays, used = (x for x, _, _ in self._watched if type(x) is np.ndarray), dict[int, Array]()
        try:
            with (
                shadows.noting_uses(arrays) as used,
                setting(RECORDING, True),
                setting(WITHIN, Within.TRANSFORM),
                setting(NESTED, self._expects_outer or self._has_company or NESTED.get()),
                setting(TRAIL, self._trail),
                setting(OUTLIVING, self._outliving),
                surfacing_refusals(self._sources),
                self._cuts.looking(),
                turns.apart(True, self._shares_turns) as self._due,
            ):
                return function(*args, **kwargs)
        finally:
            WATCHED.difference_update(self._sources)
            PUSHING.discard(self)
            joints.forget_conditions()
            others = (*leaves((args, kwargs)), *used.values())
            self._pass_on_writes([x for x in others if is_array(x)])

    def _pass_on_writes(self, other_arrays: list[Any]) -> None:
        arrays = [leaf for leaf, _, _ in self._watched if is_array(leaf)] + other_arrays
        for leaf, _, on_entry in self._watched:
            if is_array(leaf) and leaf.tobytes() != on_entry.tobytes():
                raise GradientError(
                    "a differentiated array was changed through another name; "
                    "write to it by its parameter's name, or pass a copy"
                )
        for leaf, tensor, on_entry in self._watched:
            if tensor._data is on_entry:
                continue
            nearby = (x for x in arrays if module_of(x) is module_of(leaf))
            if is_array(leaf) and sum(np.shares_memory(leaf, x) for x in nearby) > 1:
                raise GradientError(
                    "a differentiated argument is written to, but overlaps another; "
                    "pass a copy of one of them"
                )
            can_follow = is_tensor(leaf) or recorder.is_active()
            value = self.release(tensor) if can_follow else unboxed(tensor)
            is_plain = type(leaf) is type(value) is np.ndarray
            recorder.overwrite(leaf, value, _differing(value, on_entry) if is_plain else None)

    def note_result(self, result: object) -> None:
        if self._may_push:
            self._numbers = array_likes.numbers_among(self.trees.outline(result).leaves())

    def numbers_in(self, leaf: object) -> object:
        return self._numbers.get(id(leaf), leaf)

    def release(self, tree: object) -> object:
        """Return a result with arrays in place of the Tensors that no outer gradient needs."""
        tree = tree if self._is_nested else self.trees.outline(tree).mapped(is_sealed, unsealed)
        bare = functools.partial(holders.released, is_kept=self.is_kept)
        tree = self.trees.outline(tree).mapped(holders.is_held, bare)
        return self.trees.outline(tree).mapped(is_tensor, self._released)

    def _released(self, tensor: Tensor) -> object:
        if not self.is_kept(tensor):
            return unboxed(tensor)
        tensor._is_stand_in &= self._is_nested
        self._as_returned[id(tensor)] = tensor, Tensor._of(tensor._data, tensor._slot)
        return tensor

    def _outliving(self, tensor: Tensor) -> object:
        if id(tensor) in self._originals:
            return self._originals[id(tensor)]
        is_number = type(tensor._data) in (float, complex)  # as `float()` and `.item()` give
        is_plain = is_number or storage.root_of(tensor)._mirror is not None
        return self._released(tensor) if not is_plain and self.is_kept(tensor) else None

    def is_kept(self, leaf: object) -> bool:
        """Return whether a result must stay a Tensor, because an outer gradient needs it."""
        if not (self._may_keep and is_tensor(leaf) and leaf._slot):
            return False
        if self._expects_outer:
            return self._is_of_outer_interest(leaf)
        if not (leaf._slot.is_trainable or self._has_company) or not self._leads_out(leaf._slot):
            return False
        if self._due:
            raise GradientError(
                "a differentiated function that communicates has come upon a Tensor that needs a "
                "gradient; pass it as an argument or among `weights`, or use no_grad()"
            )
        return True

    def _is_of_outer_interest(self, leaf: object) -> bool:
        """Return whether `leaf` depends on a Tensor from outside this call, or on another rank."""
        if not isinstance(leaf, Tensor) or leaf._slot is None:
            return False
        if self._leads_out(leaf._slot):
            return True
        is_open = self._shares_turns and bool(self._due)
        return is_open and any(node.turn for node in count_dependencies([leaf._slot]))

    def _leads_out(self, root: Slot) -> bool:
        """Return whether a slot depends on a Tensor other than this call's own arguments.

        A quick walk comes first. Only if it says yes are jitted graphs asked which inputs matter.
        """
        return all(self._walks_out(root, looks_inside) for looks_inside in (False, True))

    def _walks_out(self, root: Slot, looks_inside: bool) -> bool:
        seen, pending = set(), [root]
        while pending:
            if (slot := pending.pop()) in seen or slot in self._inner:
                continue
            if (node := slot.node) is None:
                return True
            seen.add(slot)
            if looks_inside and node.uses:
                pending += [node.edges[number] for number in node.uses(slot.index)]
            else:
                pending += node.edges
        self._inner |= seen  # so that asking about many results takes one walk in all
        return False

    def restore(self, container: object, parts: Parts) -> None:
        self.trees.refill(container, parts)
        recorder.touch(container)

    def pull(self, seeds: Sequence[tuple[object, object]]) -> list[object]:
        returned = self._as_returned
        seeds = [(returned.get(id(x), (x, x))[1], recorder.lifted(dx)) for x, dx in seeds]
        totals = self._swept(seeds)
        if not (self._is_nested or self._is_given_tensors):  # they are arrays, as `.grad` is
            totals[: self._weight_count] = unboxed(totals[: self._weight_count])
        return list(map(self._shaped, totals, self._primals))

    def _swept(self, seeds: Sequence[tuple[object, object]], records: bool = False) -> list[object]:
        """Run a backward pass, and return the gradients at the sources."""
        # A pullback may be called under a gradient that began after its forward pass.
        records |= RECORDING.get() and (
            self._expects_outer
            or any(self.is_kept(x) or self._is_of_outer_interest(dx) for x, dx in seeds)
        )
        roots = [
            (x._slot, as_cotangent(dx, x, "a cotangent", records and bool(slot_of(dx))))
            for x, dx in seeds
            if isinstance(x, Tensor) and x._slot
        ]
        if seeds and not roots:
            flat.warn(self._cuts.first)
        require_uncut([slot for slot, _ in roots], self._sources[: self._weight_count])
        try:
            with turns.apart(records, self._shares_turns), setting(IS_OF_INTEREST, self.is_kept):
                return engine.gradients(roots, self._sources, records, self._due)
        except RuleHasHistory:
            return self._swept(seeds, records=True)

    def expect_push(self, tangents: Sequence[object] | None) -> list[Tangent]:
        self._may_push = True
        if tangents is None:
            return []
        seeds = self._seeds(tangents)
        has_outer = any(x.node for x in self._sources) or any(map(needs_gradient, seeds))
        if not (has_outer or collectives.TRANSPORT):
            self._trail = Trail(self._sources, seeds)
        return seeds

    def _seeds(self, tangents: Sequence[object]) -> list[Tangent]:
        def seed(given: object, primal: Data) -> Tensor:
            found = as_cotangent(given, Tensor._of(primal), "a tangent", needs_gradient(given))
            return found if is_tensor(found) else Tensor._of(found)

        pairs = zip(recorder.lifted(list(tangents)), self._primals, strict=True)
        return [None if given is None else seed(given, primal) for given, primal in pairs]

    def push(self, tangents: Sequence[object], results: Sequence[object]) -> list[object]:
        trail = self._trail
        return self._pushed([trail.seeds if trail else self._seeds(tangents)], results)[0]

    def _pushed(
        self,
        seedings: Sequence[list[Tangent]],
        results: Sequence[object],
        records: bool = False,
    ) -> list[list[object]]:
        """Return the results' tangents for each list of the sources' tangents."""
        records |= RECORDING.get() and (
            (self._shares_turns and bool(self._due))
            or any(map(self.is_kept, results))
            or any(self._is_of_outer_interest(x) for seeds in seedings for x in seeds)
        )
        if results and not any(map(slot_of, results)):
            flat.warn(self._cuts.first)
        ends, primals = [slot_of(x) or Slot() for x in results], [*map(data_of, results)]
        sources = self._trail.sources if self._trail else self._sources
        route, numbers = Route(sources, ends), range(len(results))

        def pull_back(cotangents: Cotangents, records: bool) -> Gradients:
            roots = [(ends[number], each) for number, each in cotangents.items()]
            return enumerate(engine.gradients(roots, sources, records, self._due))

        def push(seeds: list[Tangent]) -> list[Tangent]:
            if not (records or self._due):
                return route.pushed(seeds, route.ends)
            # As in a graph: a kink's second derivative needs the cotangents that reach it, and
            # all ranks must send in one order.
            route.require_forward_mode(seeds)
            with setting(RECORDING, records):
                return [*map(transposed(pull_back, primals, seeds, numbers).get, numbers)]

        try:
            with turns.apart(records, self._shares_turns), setting(IS_OF_INTEREST, self.is_kept):
                found = [*map(push, seedings)]
        except RuleHasHistory:
            return self._pushed(seedings, results, records=True)
        return [[*map(self._as_tangent, each, primals)] for each in found]

    def _as_tangent(self, tangent: Tangent, like: Data) -> object:
        if isinstance(tangent, GradientError):
            raise tangent
        return self._shaped(tangent, like)

    def jacobian(self, results: Sequence[object]) -> list[list[object]]:
        if any(map(needs_gradient, results)):
            self._cuts.first = None  # only a part may be zero
        rows, columns = (sum(np.size(data_of(x)) for x in xs) for xs in (results, self._primals))
        is_real = not any(map(np.iscomplexobj, self._primals))
        if rows > columns and is_real and not self._due and all(map(np.size, self._primals)):
            with contextlib.suppress(GradientError):  # which the rows raise too, if they must
                by_source = [self._columns(n, results) for n in range(len(self._primals))]
                return [*map(list, zip(*by_source, strict=True))]
        return list(map(self._blocks, results))

    def _columns(self, number: int, results: Sequence[object]) -> list[object]:
        """Return the derivative of each result in one source, a column at a time."""
        primal, seedings = self._primals[number], list[list[Tangent]]()
        for position in np.ndindex(np.shape(primal)):
            unit = np.zeros_like(primal)
            unit[position] = 1
            seedings.append([None] * len(self._primals))
            seedings[-1][number] = Tensor._of(unit)
        by_result: Any = zip(*self._pushed(seedings, results), strict=True)
        blocks = (np.stack(x, -1).reshape(np.shape(x[0]) + np.shape(primal)) for x in by_result)
        return [each.astype(np.result_type(primal))[()] for each in blocks]

    def _blocks(self, result: object) -> list[Any]:
        shape, rows = np.shape(data_of(result)), []
        for position in np.ndindex(shape):
            unit = np.zeros(shape)
            unit[position] = 1
            rows.append(self.pull([(result, unit)]))
        if not shape:
            return rows[0]
        if not rows:
            return [np.zeros(shape + np.shape(x), np.result_type(x)) for x in self._primals]
        blocks = zip(self._primals, *rows, strict=True)
        return [np.stack(parts).reshape(shape + np.shape(x)) for x, *parts in blocks]

    def _shaped(self, total: Any, like: Data) -> object:
        """Return a gradient as an array or a scalar, whichever `like` is. None becomes zeros."""
        if self._is_of_outer_interest(total):
            total = Tensor._of(as_array(total._data), total._slot)
        else:
            total = np.zeros_like(like) if total is None else as_array(unboxed(total))
        return total if is_array(like) else total[()]


def _differing(new: Any, old: Array) -> Array:
    """Return the mask of the elements whose bits differ."""
    new, old = (np.array(each, order="C")[..., None].view(np.uint8) for each in (new, old))
    return np.asarray((new != old).any(axis=-1))
