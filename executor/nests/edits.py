"""Small searches and edits of loop nests, which several passes make."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TypeVar

from pijit.executor.nests.ir import (
    Buffer,
    Element,
    Expression,
    Loop,
    Statement,
    rewrite,
    substituted,
)
from pijit.ir.sizes import Dim, Symbol

T = TypeVar("T")


def of_kind(kind: type[T], things: Iterable[object]) -> list[T]:
    return [each for each in things if isinstance(each, kind)]


def substitute_in(body: list[Statement], values: Mapping[Symbol, Dim]) -> None:
    """Put the values in place of their symbols, in every address and index of the body."""
    rewrite(body, lambda leaf: substituted(leaf, values))


def rewrite_elements(
    body: list[Statement], buffers: Container[Buffer], change: Callable[[Element], Expression]
) -> None:
    """Replace, in place, every element of these buffers by what `change` makes of it."""
    rewrite(body, lambda x: change(x) if isinstance(x, Element) and x.buffer in buffers else x)


def with_loops_replaced(
    body: list[Statement], is_due: Callable[[Loop], bool], change: Callable[[Loop], Sequence[Loop]]
) -> list[Statement]:
    """Return the body with `change` applied to the outermost loops for which it `is_due`."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Loop) and is_due(statement):
            result += change(statement)
            continue
        if isinstance(statement, Loop):
            statement.body = with_loops_replaced(statement.body, is_due, change)
        result.append(statement)
    return result
