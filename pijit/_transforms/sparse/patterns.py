"""A pattern is the places where a Jacobian may not be zero. This finds it from links."""

import importlib
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from pijit._support.errors import GradientError
from pijit.ir.types import Array

Pattern: TypeAlias = Any  # a `scipy.sparse.csr_array` of bools

MOST_ENTRIES = 2**28
FEW = 6  # neighbours on each side, with which a label is cheap to take out


def scipy_sparse() -> ModuleType:
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError as error:
        raise ImportError("sparse=True needs SciPy, which is not installed") from error


def require_few(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise GradientError(
            f"the Jacobian is not sparse: finding it takes over {MOST_ENTRIES:,} entries; a sum, a "
            "solve or a long loop may make each result depend on every element, so use jvp or vjp"
        )


def pattern_of(rows: Array, columns: Array, shape: tuple[int, int]) -> Pattern:
    places = rows.astype(np.int32), columns.astype(np.int32)
    return scipy_sparse().csr_array((np.ones(len(rows), bool), places), shape)


def rows_of(pattern: Pattern) -> Array:
    """Return the row of each entry."""
    return np.repeat(np.arange(pattern.shape[0], dtype=np.int32), np.diff(pattern.indptr))


def from_links(users: Array, used: Array, results: Array, width: int) -> Pattern:
    """Return which of the labels from 1 to `width` each label of `results` leads to.

    The labels in between are eliminated, in each round many that have no link among them.
    """
    require_few(len(users))
    count, height = (
        1 + max(width, *(x.max(initial=0) for x in (users, used, results))),
        len(results),
    )
    users, used = (each[(users > 0) & (used > 0)] for each in (users, used))
    if (used > users).any():
        merged = _merged_cycles(users, used, count)
        users, used, results = merged[users], merged[used], merged[results]
    # The sources are numbered from 0, and the results come last.
    users, used = np.r_[users, count : count + height] - 1, np.r_[used, results] - 1
    is_link = (used >= 0) & (used != users)
    inner = count - 1 - width
    links = pattern_of(users[is_link] - width, used[is_link], (inner + height, width + inner))
    choices = np.random.default_rng(0)
    while links.shape[1] > width:
        links = _eliminated(links, width, choices)
    links.sort_indices()
    return links


def _merged_cycles(users: Array, used: Array, count: int) -> Array:
    """Return for each label one that stands for all those on a cycle with it."""
    graphs = importlib.import_module("scipy.sparse.csgraph")
    found, groups = graphs.connected_components(
        pattern_of(users, used, (count, count)), connection="strong"
    )
    members = np.empty(found, np.int64)
    members[groups] = np.arange(count)
    return np.asarray(members[groups])


def _eliminated(links: Pattern, width: int, choices: np.random.Generator) -> Pattern:
    """Take out some inner labels, and link their users to what they use.

    Inner label k is row k and column `width + k`. Those with few neighbours go first, in a random
    order, which halves a long chain in a few rounds. Then go those that use only sources.
    """
    inner, is_inner = links.shape[1] - width, links.indices >= width
    users, used = rows_of(links)[is_inner], links.indices[is_inner] - width
    ins, outs = np.bincount(used, minlength=inner), np.diff(links.indptr[: inner + 1])
    users, used = users[users < inner], used[users < inner]
    above, below = (np.bincount(each, minlength=inner) for each in (used, users))
    is_cheap = (np.maximum(above, below) <= FEW) | (np.minimum(ins, outs) <= 1)
    turns = np.where(is_cheap, choices.random(inner) * (ins > 0), 2 + (below > 0))
    goes = turns < 3
    goes[np.where(turns[users] < turns[used], used, users)] = False
    require_few((ins * outs)[goes].max())
    # This matrix takes each label that stays to its new number, and each other to what it uses.
    stays = np.r_[np.ones(width, bool), ~goes]
    numbers = np.cumsum(stays, dtype=np.int32) - 1
    lengths = np.r_[np.ones(width, np.int32), np.where(goes, outs, 1)]
    targets, taken = np.repeat(numbers, lengths), links.indices[: links.indptr[inner]]
    targets[np.repeat(~stays, lengths)] = numbers[taken[np.repeat(goes, outs)]]
    parts = np.ones(len(targets), bool), targets, np.cumsum(np.r_[0, lengths], dtype=np.int32)
    steps = scipy_sparse().csr_array(parts, (len(stays), numbers[-1] + 1))
    return links[np.r_[~goes, np.ones(links.shape[0] - inner, bool)]] @ steps
