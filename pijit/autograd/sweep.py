"""Differentiating a call by running it on Tensors, where it is not traced as a whole."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit._errors import GradientError
from pijit._trees import leaves, map_leaves
from pijit.autograd import eager, engine, recorder, shadows, storage
from pijit.autograd.modes import NESTED, RECORDING, WITHIN, Within, setting
from pijit.autograd.nodes import WATCHED, Slot, leaves_behind
from pijit.autograd.refusals import surfacing_refusals
from pijit.autograd.tensor import Tensor, unboxed
from pijit.ir.types import Kind, Type


def keeps_history(args: Any) -> bool:
    """Whether a transform's results stay Tensors, because an outer gradient may pass through."""
    if not RECORDING.get():
        return False
    is_nested = WITHIN.get() is not Within.NOTHING
    return is_nested or any(isinstance(x, Tensor) and x.requires_grad for x in leaves(args))


class EagerSweep:
    """One differentiated call, on real values."""

    def __init__(self, args: Any) -> None:
        self._keeps_history = keeps_history(args)
        self._watched: list[tuple[Any, Tensor, Any]] = []  # each with its data on entry
        self._sources: list[Slot] = []

    def opened(self, tree: Any) -> Any:
        return recorder.lifted(tree)

    def type_of(self, leaf: Any) -> Type | None:
        data = leaf._data if isinstance(leaf, Tensor) else leaf
        if not isinstance(data, np.ndarray | np.generic | int | float | complex):
            return None
        if type(data) not in (
            np.ndarray,
            type(np.asarray(data)[()]),
            int,
            float,
            complex,
            bool,
        ):
            raise GradientError(
                f"{type(data).__name__} of {np.result_type(data)} is not differentiated"
            )
        return Type(np.result_type(data), np.shape(data), Kind.ARRAY)

    def watch(self, leaf: Any) -> Tensor:
        if isinstance(leaf, Tensor) and leaf.requires_grad and self._keeps_history:
            tensor: Tensor = +leaf
            tensor._data = (
                np.asarray(tensor._data) if type(leaf._data) is np.ndarray else tensor._data
            )
        else:
            data = unboxed(leaf)
            tensor = Tensor._of(data.copy() if isinstance(data, np.ndarray) else data, Slot())
        assert tensor._slot
        self._sources.append(tensor._slot)
        if isinstance(like := storage.data_of(leaf), np.ndarray) and not like.flags.c_contiguous:
            with setting(RECORDING, True):
                tensor = storage.laid_out(tensor, like)
        tensor._is_stand_in = True
        self._watched.append((leaf, tensor, tensor._data))
        return tensor

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        WATCHED.update(self._sources)
        used: dict[int, Any] = {}
        try:
            with (
                shadows.noting_uses(
                    x for x, _, _ in self._watched if type(x) is np.ndarray
                ) as used,
                setting(RECORDING, True),
                setting(WITHIN, Within.TRANSFORM),
                setting(NESTED, self._keeps_history or NESTED.get()),
                surfacing_refusals(self._sources),
            ):
                return function(*args, **kwargs)
        finally:
            WATCHED.difference_update(self._sources)
            others = (*leaves((args, kwargs)), *used.values())
            self._pass_on_writes([x for x in others if isinstance(x, np.ndarray)])

    def _pass_on_writes(self, other_arrays: list[Any]) -> None:
        arrays = [leaf for leaf, _, _ in self._watched if isinstance(leaf, np.ndarray)]
        for leaf, _, on_entry in self._watched:
            if isinstance(leaf, np.ndarray) and leaf.tobytes() != on_entry.tobytes():
                raise GradientError("a differentiated array was changed through another name")
        for leaf, tensor, on_entry in self._watched:
            if tensor._data is on_entry:
                continue
            everything = itertools.chain(arrays, other_arrays)
            if (
                isinstance(leaf, np.ndarray)
                and sum(np.shares_memory(leaf, x) for x in everything) > 1
            ):
                raise GradientError("a differentiated argument is written to, but overlaps another")
            recorder.overwrite(leaf, self.release(tensor))

    def release(self, tree: Any) -> Any:
        """As the caller should see it."""
        if not self._keeps_history:
            return unboxed(tree)
        return map_leaves(lambda x: x if self._is_of_outer_interest(x) else unboxed(x), tree)

    def _is_of_outer_interest(self, leaf: Any) -> bool:
        """Whether it depends on a Tensor other than those made here."""
        if not isinstance(leaf, Tensor) or leaf._slot is None:
            return False
        return not leaves_behind(leaf._slot).issubset(self._sources)

    def restore(self, original: Any, changed: Any) -> None:
        originals = {id(tensor): leaf for leaf, tensor, _ in self._watched}
        contents = map_leaves(lambda x: originals.get(id(x), self.release(x)), changed)
        original.clear()
        (original.update if isinstance(original, dict) else original.extend)(contents)

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Any]:
        # A pullback may be called under a gradient that began after its forward pass.
        given = [recorder.lifted(cotangent) for _, cotangent in seeds]
        records = RECORDING.get() and (
            self._keeps_history or any(map(self._is_of_outer_interest, given))
        )
        roots = [
            (out._slot, _seed(cotangent, out, records))
            for (out, _), cotangent in zip(seeds, given, strict=True)
            if isinstance(out, Tensor) and out._slot
        ]
        totals = engine.gradients(roots, self._sources, records)
        return [
            self._shaped(t, like) for t, (_, _, like) in zip(totals, self._watched, strict=True)
        ]

    def _shaped(self, total: Any, like: Any) -> Any:
        """An array for an array, and else a scalar."""
        if self._is_of_outer_interest(total):
            total = Tensor._of(np.asarray(total._data), total._slot)
        else:
            total = np.zeros_like(like) if total is None else np.asarray(unboxed(total))
        return total if isinstance(like, np.ndarray) else total[()]


def _seed(cotangent: Any, out: Tensor, records: bool) -> Any:
    plain = engine.as_gradient(unboxed(cotangent), out._data, "a cotangent")
    is_kept = records and isinstance(cotangent, Tensor) and cotangent.requires_grad
    return eager.call(Tensor, np.array, (cotangent, plain.dtype), {}) if is_kept else plain
