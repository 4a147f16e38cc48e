"""A plan says which products give all entries of a pattern, and where each entry then lies.

Columns that share no row get one colour, and one tangent gives them all. Rows with many entries
would need many colours, so they are coloured among themselves, and pulled back.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import to_host
from pijit._support.errors import GradientError
from pijit._transforms.sparse.colours import coloured
from pijit._transforms.sparse.patterns import Pattern, require_few, rows_of, scipy_sparse
from pijit.autograd.tensor import unboxed
from pijit.bprop.linear import NO_FORWARD_MODE
from pijit.ir.types import Array

PULL_COST = 1.5  # where a push costs 1
NO_COLOUR = -1


def has_forward_mode(push: Callable[[], object]) -> bool:
    """Try a push, and return whether there is such a thing."""
    try:
        push()
    except GradientError as error:
        if NO_FORWARD_MODE not in error.args:
            raise
        return False
    return True


def _rows_to_pull(pattern: Pattern) -> Array:
    """Return the mask of the rows that are so full that it is cheaper to pull them back."""
    lengths = np.diff(pattern.indptr)

    def cost(longest_pushed: int) -> float:
        is_pulled = lengths > longest_pushed
        pulls = np.bincount(pattern.indices[np.repeat(is_pulled, lengths)]).max(initial=0)
        return float(lengths[~is_pulled].max(initial=0) + PULL_COST * pulls)

    halved = (lengths.max(initial=0) >> k for k in range(32))
    limits = {int(lengths[lengths <= limit].max(initial=-1)) for limit in halved}
    return np.asarray(lengths > min(sorted({-1, *limits}, reverse=True), key=cost))


class Block(NamedTuple):
    """A block is the part of a pattern for one result and one argument."""

    positions: Array  # of its entries in the table
    indices: Array
    indptr: Array
    shape: tuple[int, int]


class Plan:
    """The products lie in one flat *table*: the pushed ones first, and then the pulled ones."""

    def __init__(
        self, pattern: Pattern, heights: Sequence[int], widths: Sequence[int], can_push: bool
    ) -> None:
        self.pattern, (height, width) = pattern, pattern.shape
        self.is_pulled = _rows_to_pull(pattern) if can_push else np.ones(height, bool)
        of_columns, of_rows = (np.full(n, NO_COLOUR, np.int32) for n in (width, height))
        if not self.is_pulled.all():
            of_columns = coloured(pattern[~self.is_pulled])
        of_rows[self.is_pulled] = coloured(pattern[self.is_pulled].T.tocsr())
        self.colours = of_columns, of_rows
        self.pushes, self.pulls = (int(x.max(initial=NO_COLOUR)) + 1 for x in self.colours)
        require_few(self.pushes * height + self.pulls * width)
        rows, columns = rows_of(pattern), pattern.indices
        pulled = self.pushes * height + of_rows[rows] * width + columns
        self.positions = np.where(self.is_pulled[rows], pulled, of_columns[columns] * height + rows)
        whole = scipy_sparse().csr_array((self.positions, columns, pattern.indptr), pattern.shape)
        parts = (whole[down, across] for down in _cuts(heights) for across in _cuts(widths))
        self.blocks = [Block(x.data, x.indices, x.indptr, x.shape) for x in parts]

    def counts(self) -> Array:
        """Return the numbers of pushes and of pulls, and then of the entries in each block."""
        return np.array([self.pushes, self.pulls, *(len(x.positions) for x in self.blocks)])

    def colours_of(self, side: int) -> Array:
        return self.colours[side]

    def positions_in(self, block: int) -> Array:
        return self.blocks[block].positions

    def places_in(self, block: int) -> Array:
        """Return the rows and the columns of a block's entries."""
        return np.stack([rows_of(self.blocks[block]), self.blocks[block].indices])

    def matrix(self, block: int, entries: Any) -> Any:
        _, indices, indptr, shape = self.blocks[block]
        parts = to_host(unboxed(entries)), indices.copy(), indptr.copy()
        return scipy_sparse().csr_array(parts, shape)


def _cuts(lengths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]
