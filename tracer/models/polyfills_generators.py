"""These functions restate in plain Python the builtins that advance several iterators in turn."""

from collections.abc import Iterable, Iterator


def items_of(iterator: Iterable[object]) -> Iterator[object]:
    yield from iterator


def zipped(first: Iterable[object], *others: Iterator[object]) -> Iterator[tuple[object, ...]]:
    for item in first:
        items: tuple[object, ...] = (item,)
        try:
            for number in range(len(others)):
                items += (next(others[number]),)
        except StopIteration:
            return
        yield items
