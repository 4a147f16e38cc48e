"""The tracer's callers provide these: wrapped functions, Tensors, and the history of sizes."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pijit._support.contents import Code

MOST_OPTIONS = 6

Hidden = Literal["no gradient", "a shadow", "Tensors"]
Firsts = dict[tuple[str, int, int], int | None]  # by label, rank and axis; None once it has changed


class Wrapper(Code):
    """This is the base of functions that pijit has wrapped. A trace follows the `plain` one."""

    plain: Any


class Holder:
    """This is the base of what passes for a sparse matrix with a gradient, outside a graph."""

    _real: Any  # SciPy's own object


class Tensors(NamedTuple):
    """These functions let the tracer handle Tensors, which belong to a layer above it."""

    unbox: Callable[[object], Any]  # the data inside a Tensor, or None for anything else
    overwrite: Callable[..., None]  # an array or a Tensor with either, under an optional mask
    are_apart: Callable[..., bool]  # whether the written arrays share no memory with the others
    needs_gradient: Callable[[Any], bool]  # of a Tensor, in the present mode
    is_nested: Callable[[], bool]  # whether a transform that CPython runs is around the call
    on_matrices: Callable[..., Any]  # does a sparse operation by name, on arrays or on Tensors
    # Only while the recorder runs:
    lift: Callable[[Any], object] | None = None  # to a Tensor, of an array that has been given one
    touch: Callable[[object], None] | None = None  # notes an object that may now hold a Tensor
    hides: Callable[[object], Hidden] | None = None  # what an array-like holds
    mirror: Callable[[Any], object] | None = None  # a plain array with this Tensor for its shadow


class SizeHistory:
    """This keeps the sizes and integers of earlier traces. One that changes becomes symbolic."""

    def __init__(self) -> None:
        self._first: Firsts = {}
        self._texts: dict[str, set[int]] = {}
        self.growing: set[str] = set()  # the lists and dicts that the code has added to

    def has_changed(self, place: tuple[str, int, int], value: int) -> bool:
        if self._first.setdefault(place, value) != value:
            self._first[place] = None
        return self._first[place] is None

    def lessons(self) -> tuple[Firsts, set[str]]:
        """Return the sizes first seen and the lists that grow, for storing with a cached trace."""
        return self._first, self.growing

    def adopt(self, first: Firsts, growing: set[str]) -> None:
        self._first, self.growing = first | self._first, growing | self.growing
        self._first |= {place: None for place, value in first.items() if value is None}

    def is_unsettled(self, label: str, text: str) -> bool:
        """Return whether a string has had so many values that it is a message rather than an
        option.
        """
        self._texts.setdefault(label, set()).add(hash(text))
        return len(self._texts[label]) > MOST_OPTIONS
