"""The classes that stand for dicts, sets and deques in native code do not show through."""

import collections
import itertools
from copy import copy

import numpy as np
from object_graphs import assert_alike, assert_captured

import pijit

X = np.arange(5.0)


def test_a_native_container_has_the_attributes_of_the_real_one():
    def reset(x):
        groups, queue = copy(collections.defaultdict(list)), collections.deque(x)
        kind = queue.__class__
        queue.__init__([kind is collections.deque])
        other = copy(collections.defaultdict(list))
        other.default_factory = float
        return groups, other[int(x[0])], queue

    assert_alike(pijit.jit(reset, wait=True, backend="numpy")(X), reset(X))


def test_frozensets_are_keys_by_their_members():
    jitted, seen = pijit.jit(lambda seen, key: seen.add(key), wait=True, backend="numpy"), set()
    for number in (0, 1, 2, 1):
        jitted(seen, frozenset([(number, 0)]))
    assert seen == {frozenset([(number, 0)]) for number in range(3)}


def test_items_of_varying_type_are_collected_without_a_branch_for_each_mixture():
    def collected(x):
        words = [("a", "b", None)[int(x[n % 5]) % 3] for n in range(12)]
        pairs = list(itertools.pairwise(words))
        return collections.Counter(words), collections.deque(words), len(set(words)), pairs

    assert_captured(collected, X)
