"""Finds the sparse Jacobian of a call that ran on Tensors, where no graph shows the pattern.

The pattern is searched by products, in ever smaller groups of rows. Later calls check it by
products, and search again if it lacks an entry.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit._support.devices import to_host
from pijit._transforms.sparse.colours import coloured
from pijit._transforms.sparse.patterns import Pattern, pattern_of, require_few, rows_of
from pijit._transforms.sparse.plans import Plan, has_forward_mode
from pijit._transforms.sweeps import Sweep
from pijit.ir.types import Array, Type
from pijit.ops.primitives.runtime import static_int

SPLIT_BITS = 2  # a group of rows is cut into 2 ** this many
DIGIT_BITS = 5  # of a row's or a column's number, that one check compares

Product = Callable[[Array], Any]  # of the Jacobian and a vector, from one side


def blocks(
    sweep: Sweep, results: Sequence[object], sources: Sequence[Type], latest: list[Plan]
) -> list[Any]:
    """Return a matrix for each result and source. `latest` keeps the plan for the next call."""
    targets = [each for each in map(sweep.type_of, results) if each]
    heights, widths = ([static_int(x.size) for x in each] for each in (targets, sources))

    def push(tangent: Array) -> Any:
        return _joined(sweep.push(_parted(tangent, sources), results))

    def pull(cotangent: Array) -> Any:
        return _joined(sweep.pull([*zip(results, _parted(cotangent, targets), strict=True)]))

    shapes, can_push = (
        [*itertools.product(heights, widths)],
        has_forward_mode(lambda: push(np.zeros(sum(widths)))),
    )
    known = [
        x for x in latest if [y.shape for y in x.blocks] == shapes and can_push >= (x.pushes > 0)
    ]
    table = _table(known[0], push, pull) if known else None
    if table is None or not _is_complete(known[0], table, push, pull):
        pattern = _searched(pull, push if can_push else None, sum(heights), sum(widths))
        if known and (both := pattern + known[0].pattern).nnz <= 2 * pattern.nnz:
            pattern = both  # so that entries which come and go cause no more searches
        latest[:] = known = [Plan(pattern, heights, widths, can_push)]
        table = _table(known[0], push, pull)
    parts = enumerate(zip(known[0].blocks, itertools.cycle(sources)))
    return [known[0].matrix(n, table[x.positions].astype(y.dtype)) for n, (x, y) in parts]


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate([np.zeros(0), *(np.ravel(to_host(part)) for part in parts)])


def _parted(vector: Array, types: Sequence[Type]) -> list[Array]:
    shapes: list[Any] = [each.shape for each in types]
    parts = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
    return [
        x.reshape(shape).astype(y.dtype) for x, shape, y in zip(parts, shapes, types, strict=True)
    ]


def _table(
    plan: Plan, push: Product, pull: Product, weigh: Callable[[Array], Any] = np.ones_like
) -> Any:
    """Return a plan's products. `weigh` gives the seeds' elements from their numbers."""
    sides = zip((push, pull), plan.colours, (plan.pushes, plan.pulls), strict=True)
    return _joined(
        [
            product((colours == colour) * weigh(np.arange(len(colours))))
            for product, colours, count in sides
            for colour in range(count)
        ]
    )


def _is_complete(plan: Plan, table: Array, push: Product, pull: Product) -> bool:
    """Return whether each number in the table stems from just the entry that the plan says.

    Scaling by a power of two is exact. So if each seed's elements are scaled by a digit of their
    numbers, each product's elements show the digits of where they came from.
    """
    pattern, (height, width) = plan.pattern, plan.pattern.shape
    rows, origins = rows_of(pattern), np.full(len(table), -1)
    origins[plan.positions] = np.where(plan.is_pulled[rows], rows, pattern.indices)
    is_used = np.r_[np.tile(~plan.is_pulled, plan.pushes), np.ones(plan.pulls * width, bool)]
    if table[is_used & (origins < 0)].any():
        return False
    for shift in range(0, max(height, width).bit_length(), DIGIT_BITS):

        def weigh(numbers: Array, shift: int = shift) -> Any:
            return np.ldexp(1.0, (numbers >> shift) % 2**DIGIT_BITS)

        found = _table(plan, push, pull, weigh)
        if not np.array_equal((found / weigh(origins))[is_used], table[is_used], equal_nan=True):
            return False
    return True


def _searched(pull: Product, push: Product | None, height: int, width: int) -> Pattern:
    """Return the places where the Jacobian is not zero in this call."""
    weights, parts = np.random.default_rng(0).uniform(1, 2, height), 2**SPLIT_BITS
    shift = math.ceil(max(height - 1, 1).bit_length() / SPLIT_BITS) * SPLIT_BITS
    groups, columns = np.zeros(width, int), np.arange(width)  # where some row may have an entry
    full: list[tuple[Array, Array]] = []  # the entries of the columns that are taken one by one
    while shift and len(columns) and height:
        lengths = np.bincount(columns, minlength=width)
        order = np.argsort(-lengths)
        costs = np.arange(width + 1) + parts * np.r_[lengths[order], 0]
        for column in order[: costs.argmin()] if push else ():
            assert push
            rows = np.flatnonzero(push(np.arange(width) == column))
            full.append((rows, np.full(len(rows), column)))
            lengths[column] = 0
        groups, columns = groups[lengths[columns] > 0], columns[lengths[columns] > 0]
        if not len(columns):
            break
        colours = coloured(pattern_of(columns, groups, (width, (height >> shift) + 1)))
        require_few((count := parts * (colours.max() + 1)) * width)
        numbers, shift = np.arange(height), shift - SPLIT_BITS
        seeds = colours[numbers >> shift + SPLIT_BITS] * parts + (numbers >> shift) % parts
        is_hit = np.array([pull((seeds == k) * weights) != 0 for k in range(count)])
        entries, part = is_hit.reshape(-1, parts, width)[colours[groups], :, columns].nonzero()
        groups, columns = groups[entries] * parts + part, columns[entries]
    found = [*full, (groups, columns)] if height else [(groups[:0], columns[:0])]
    rows, columns = map(np.concatenate, zip(*found, strict=True))
    return pattern_of(rows, columns, (height, width))
