"""These are the models of the `itertools` that take all their items at once, and arrange them.

A few arrangements are made for real, so that a loop over them unrolls. Any more come from the
loops of a polyfill.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial

from pijit._support.errors import Unsupported, WouldRaise
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import lists, polyfills_itertools, rolling
from pijit.tracer.models.registry import handles
from pijit.tracer.state.breaks import Suspended
from pijit.tracer.state.iterators import LARGEST_CONTAINER
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import Array, Range, Target, Thing

MOST_UNROLLED = 32  # arrangements, which is enough for the neighbours of a cell in space
LONGEST_ARRANGEMENT = 64

_COUNTS: dict[Target, Callable[[int, int], int]] = {
    itertools.combinations: math.comb,
    itertools.combinations_with_replacement: lambda n, r: math.comb(max(n + r - 1, 0), r),
    itertools.permutations: math.perm,
}


def _pool(tracer: Tracer, items: Thing) -> Thing:
    """Return a sequence of the items, which later changes to them do not reach."""
    if isinstance(items, Range | range) or (isinstance(items, Array) and items.held.ndim > 1):
        return items
    if isinstance(items, Array) and items.held.ndim:
        return tracer.call(tracer.call(getattr, (items, "copy")))
    return tracer.call(tuple, (items,))


def _length(tracer: Tracer, length: Thing) -> int:
    """Return how many items an arrangement has."""
    count = tracer.concrete(length)
    if type(count) is not int or count > LONGEST_ARRANGEMENT:
        raise Unsupported("call-form", "the length of an arrangement is not a small int")
    if count < 0:
        raise WouldRaise("the length of an arrangement is negative", ValueError)
    return count


def _is_unrolled(tracer: Tracer, pools: list[Thing], count: Callable[..., int]) -> bool:
    """Return whether there are few arrangements. `count` gives their number from the lengths."""
    lengths, strategy = [tracer.call(len, (pool,)) for pool in pools], tracer.strategy
    is_kept = tracer.heap.keeps_lists
    known = [tracer.builder.hint(x) if is_kept else x for x in lengths]  # type: ignore[arg-type]
    if all(type(each) is int for each in known):
        most = LARGEST_CONTAINER if is_kept else MOST_UNROLLED
        if max([count(*known), *known]) <= most:  # type: ignore[type-var, operator]
            return True
    strategy.hopeful.add(Cure.KEEP_LISTS)
    if strategy.cures.isdisjoint([Cure.PUSH_ITEMS, Cure.STEP_GENERATORS]):
        raise Suspended("itertools makes too many arrangements to take one by one")
    return False


def _for_loops(tracer: Tracer, pool: Thing) -> Thing:
    return lists.for_reading(tracer, pool) if rolling.rollable(tracer, pool) else pool


@handles(itertools.product)
def product(tracer: Tracer, *iterables: Thing, repeat: Thing = 1) -> Thing:
    count = _length(tracer, repeat)
    pools = [_pool(tracer, each) for each in iterables if count]
    if _is_unrolled(tracer, pools, lambda *lengths: math.prod(lengths) ** count):
        return tracer.evaluate(itertools.product, *map(tracer.unpacked, pools), repeat=count)
    pools = [_for_loops(tracer, pool) for pool in pools]
    return tracer.call_polyfill(polyfills_itertools.product, *pools * count)


def _choices(function: Target, tracer: Tracer, iterable: Thing, r: Thing = None) -> Thing:
    pool = _pool(tracer, iterable)
    is_whole = r is None and function is itertools.permutations
    count = _length(tracer, tracer.call(len, (pool,)) if is_whole else r)
    if _is_unrolled(tracer, [pool], lambda length: _COUNTS[function](length, count)):
        return tracer.evaluate(function, tracer.unpacked(pool), count)
    polyfill = getattr(polyfills_itertools, function.__name__)
    return tracer.call_polyfill(polyfill, _for_loops(tracer, pool), count)


for _function in _COUNTS:
    handles(_function)(partial(_choices, _function))
