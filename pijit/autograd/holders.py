"""A holder keeps one of SciPy's sparse matrices, and beside it the entries that have a gradient.

SciPy's matrices share their arrays freely. So a holder watches those that the user's code can
reach, and refuses to go on if a write has made its entries stale.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeGuard

import numpy as np

from pijit.autograd import array_likes
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import lift
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor, needs_gradient, unboxed
from pijit.ops.sparse.entries import is_factors_class, is_sparse_class
from pijit.tracer.state.callers import Holder


class Holding(Holder):
    """This is the state of a holder. Its subclass in `matrices.py` acts like the matrix."""

    def __init__(self, real: Any, entries: tuple[Any, ...] = ()) -> None:
        self._real = real  # a matrix or a factorisation
        self._entries = entries  # the data, rows and columns; none if it has no gradient yet
        self._is_approximate = False  # it is an incomplete factorisation
        self._has_views = False  # or is one
        self._data: Any = None  # what has been handed out or assigned as `.data`
        # The rest it has in common with its views. These are the arrays whose memory they share.
        self._shared: list[Any] = []
        self._as_they_were: list[tuple[object, Any]] = []
        # By id, those of the matrices whose indices have been handed out, each with a copy.
        self._exposed: dict[int, tuple[Any, Any]] = {}

    def _watch(self, *arrays: Any) -> None:
        self._shared.extend(arrays)
        self._as_they_were.extend((_slot_of(x), np.array(data_of(x))) for x in arrays)

    def _expose(self) -> None:
        if id(self._real) not in self._exposed:
            self._exposed[id(self._real)] = self._real, self._real.copy()

    def _share(self, operands: Iterable[Any]) -> None:
        """Note that the matrix is a view of these arrays and matrices."""
        self._has_views = True
        for each in operands:
            if is_held(each):
                each._has_views, self._exposed = True, each._exposed
                self._shared, self._as_they_were = each._shared, each._as_they_were
            elif is_matrix(each):
                self._watch(each.data)
            elif type(array := operand_in(each)) in (Tensor, np.ndarray):
                self._watch(array)

    def _is_intact(self) -> bool:
        return all(_are_alike(*pair) for pair in self._exposed.values()) and all(
            _slot_of(now) is slot and np.array_equal(data_of(now), contents, equal_nan=True)
            for now, (slot, contents) in zip(self._shared, self._as_they_were, strict=True)
        )

    def _is_usable(self) -> bool:
        """Return whether a trace may read its entries."""
        is_plain = not self._is_approximate and len(self._real.shape) == 2
        return bool(self._entries) and is_plain and self._is_intact()

    def _note_change(self) -> None:
        """Take SciPy's matrix as it now is for the one that the entries describe."""
        if self._exposed.pop(id(self._real), None):
            self._expose()

    def _adopt(self, data: Any) -> None:
        """Take an array as the stored values, in the order in which SciPy has them."""
        self._entries, self._data, self._shared, self._as_they_were = (), None, [], []
        self._real.data = unboxed(data)
        self._note_change()
        if needs_gradient(data):
            self._entries, self._data = (data.copy(), *places_in(self._real)), data
            self._watch(data)
        else:
            self._exposed, self._has_views = {}, True  # since it shares the array

    def _catch_up(self) -> None:
        """Follow a write into `.data`, if nothing else shares it and SciPy has not reordered it."""
        if self._data is None or self._has_views or len(self._shared) > 1 or self._is_intact():
            return
        is_in_order = np.array_equal(self._as_they_were[0][1], self._real.data, equal_nan=True)
        if is_in_order and all(_are_alike(*pair) for pair in self._exposed.values()):
            self._adopt(self._data)


def _slot_of(array: object) -> object:
    return getattr(lift(array), "_slot", None)


def _are_alike(one: Any, other: Any) -> bool:
    """Return whether two matrices are equal, but for SciPy's sorting and adding of entries."""
    with np.errstate(all="ignore"):
        gaps, sizes = np.abs((one - other).tocoo().data), np.abs(other.tocoo().data)
    top = sizes.max(initial=0, where=np.isfinite(sizes))
    return not np.any(gaps > 16 * np.spacing(top))


def places_in(real: Any) -> tuple[Any, Any]:
    """Return the row and the column of each of a matrix's stored values."""
    stored = real.tocoo()
    return stored.row.astype(np.int64), stored.col.astype(np.int64)


def is_held(thing: object) -> TypeGuard[Holding]:
    return issubclass(type(thing), Holding)


def is_matrix(thing: object) -> bool:
    """Return whether it is a sparse matrix or a factorisation, held or not."""
    return is_held(thing) or is_sparse_class(type(thing)) or is_factors_class(type(thing))


def operand_in(thing: object) -> Any:
    """Return the array or the Tensor that SciPy would take a dense operand for."""
    return lift(array_likes.unwrapped(thing))


def tensors_in(things: list[Any]) -> list[Tensor]:
    """Return the Tensors that need gradients among some operands, or in those that are matrices."""
    found = [operand_in(x) if array_likes.has_shadow(x) else lift(x) for x in things]
    for each in filter(is_held, things):
        each._catch_up()
        found += each._entries[:1]
    reals = (x._real if is_held(x) else x for x in things)
    found += [lift(vars(x).get("data")) for x in reals if is_sparse_class(type(x))]
    return [*filter(needs_gradient, found)]


def bare(thing: Any) -> Any:
    """Return SciPy's own object for a matrix, with a plain array for its data."""
    if is_held(thing):
        thing._catch_up()
        if not thing._is_intact():
            raise refusal(
                "an array that a sparse matrix with a gradient shares has been changed; "
                "build the matrix from a copy"
            )
    real = thing._real if is_held(thing) else thing
    if is_sparse_class(type(real)) and type(data := lift(vars(real).get("data"))) is Tensor:
        (real := copy.copy(real)).data = unboxed(data)
        return real.copy()  # SciPy may sort it in place
    return real


def released(held: Holding, is_kept: Callable[[Tensor], object]) -> object:
    """Return SciPy's own object, unless an outer gradient needs the entries."""
    held._catch_up()
    return held if held._entries and is_kept(held._entries[0]) else held._real


def stopped(held: Holding) -> object:
    real = bare(held)
    return real if is_factors_class(type(real)) else real.copy()
