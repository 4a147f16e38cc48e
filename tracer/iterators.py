"""Iterators whose items follow from their position, so that a loop over one can stay a loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pijit._errors import Unsupported
from pijit.ir.sizes import Dim
from pijit.ops.runtime import static_int

LONGEST_UNROLLED = 128


@dataclass(eq=False)
class Counted:
    length: Dim
    item: Callable[[Dim], Any]
    holds: list[Any]  # what the items come from
    position: int = 0
    is_spent: bool = False  # by a loop that may have stopped anywhere
    index: Dim | None = None  # while the body of its loop is traced

    @property
    def is_new(self) -> bool:
        return not self.position and not self.is_spent

    def __iter__(self) -> Counted:
        return self

    def __next__(self) -> Any:
        if self.index is not None:
            index, self.index = self.index, None
            return self.item(index)
        if self.is_spent:
            raise Unsupported("side-effect", "an iterator is used after a loop over it")
        if static_int(self.length) > LONGEST_UNROLLED:
            raise Unsupported(
                "long-loop", f"over {LONGEST_UNROLLED} items must be taken one by one"
            )
        if self.position == static_int(self.length):
            raise StopIteration
        self.position += 1
        return self.item(self.position - 1)
