"""Lists, objects, dicts and sets that change at run time stay in one graph, as in CPython."""

import collections
import copy
import itertools
import math
import operator
import threading
import traceback
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from container_programs import PROGRAMS, X
from object_graphs import assert_alike, assert_captured, outcome
from oracle import BACKENDS, differences, strictly
from seeds import one_in

import pijit
from pijit.executor.backends.c import loader


@dataclass
class Bead:
    x: float
    mass: float = 1.0


@pytest.mark.parametrize(
    ("name", "backend"),
    one_in(1, PROGRAMS, "numpy") + one_in(6, PROGRAMS, "c"),
)
def test_an_everyday_program_is_captured_whole(name, backend, unoptimised, eager_collector):
    function, args = PROGRAMS[name]
    assert_captured(function, *args, backend=backend)


def misses_a_key(table, items, x):
    for each in x:
        items.append(table[int(each)])
        table[len(items) + 9] = each


def pops_too_many(table, items, x):
    for each in x:
        table[int(each * 9)] = items.pop()


def hashes_a_list(table, items, x):
    for each in x:
        items.append(each)
        table[[each] if each > 1 else int(each)] = each


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [misses_a_key, pops_too_many, hashes_a_list])
def test_an_error_is_pythons_own_and_earlier_changes_stand(function, backend, unoptimised):
    def failure(function):
        args = {0: 0.5}, [1.0] * 9, X
        with pytest.raises((LookupError, TypeError)) as caught:
            function(*args)
        return repr(caught.value), traceback.extract_tb(caught.tb)[-1].lineno, args

    jitted = pijit.jit(function, wait=True, backend=backend)
    assert_alike(failure(jitted), failure(function))
    assert pijit.stats(jitted).graphs


def drifts(beads, steps):
    for _ in range(steps):
        for place, bead in enumerate(beads):
            beads[place] = Bead(bead.x + 1 / bead.mass, bead.mass)
    if steps % 2:
        beads[-1].x /= 0
    return beads[0].x


@pytest.mark.parametrize("steps", [100, 101], ids=["returns", "exits"])
def test_garbage_is_freed_and_nothing_is_left(steps, loaded_runtime):
    jitted, beads = pijit.jit(drifts, wait=True), [Bead(float(n)) for n in range(20_000)]
    before = loader.runtime().pool_use()
    result, _ = outcome(jitted, (beads, steps))
    assert result == (steps if steps % 2 == 0 else outcome(operator.truediv, (1.0, 0))[0])
    after = loader.runtime().pool_use()
    assert (
        after.current == before.current < after.recent_peak < before.current + 2**23
    )  # of 2**25 made


def total_mass(beads):
    total = 0
    for bead in beads:
        total += bead.mass
    return total


def test_other_kinds_of_item_get_a_graph_of_their_own():
    jitted = pijit.jit(total_mass, wait=True, fullgraph=True, backend="numpy")
    beads = [Bead(0.0, n / 2) for n in range(200)]
    for mass in (2.5, 3, np.float32(0.1), 7.0):
        beads[77].mass = mass
        assert_alike(jitted(beads), total_mass(beads))
    assert pijit.stats(jitted).graphs == 3
    assert jitted(beads[:150] * 2) == total_mass(beads[:150] * 2)
    assert pijit.stats(jitted).graphs == 3


def over_a_list(items, table):
    for place, item in enumerate(items):
        table[place % 7] = table.get(place % 7, 0.0) + math.sin(item)
        if item > 1.2:
            items.append(zlib.crc32(b"") - 1.0)
    return items


def over_a_dict(items, table):
    for place, item in enumerate(items):
        table[place] = item
    for key, item in table.items():
        items[key] = math.sin(item)
        if item > 1.2:
            zlib.crc32(b"")
    return items


@pytest.mark.parametrize("function", [over_a_list, over_a_dict])
def test_a_loop_over_a_container_goes_on_after_a_break(function):
    jitted, args = pijit.jit(function, wait=True, backend="numpy"), (X.tolist() * 5, {})
    assert_alike(outcome(jitted, args), outcome(function, args))
    assert 1 <= pijit.stats(jitted).graphs <= 4


def changes_its_own_dict_in_a_loop(x):
    table = {int(9 * each): each for each in x}
    return [table.pop(5, key) for key in table]


def shares_an_iterator(x):
    items = iter([each for each in x if each > 0])
    return sum(a * b for a, b in zip(range(3), items, strict=False)), len(list(items))


def updates_from_a_mapping(x):
    table = {int(each): 1 for each in x}
    table.update(collections.ChainMap({(2, 3): 6.0}))
    return table


class Job(Bead):
    def __lt__(self, other):
        return self.x < other.x


def sorts_objects_with_a_nan(x):
    return [job.mass for job in sorted([Job(a if a < 1 else math.nan, a) for a in x])]


@pytest.mark.parametrize(
    "function",
    [
        changes_its_own_dict_in_a_loop,
        shares_an_iterator,
        updates_from_a_mapping,
        sorts_objects_with_a_nan,
    ],
)
def test_what_only_cpython_can_decide_is_left_to_it(function):
    jitted = pijit.jit(function, wait=True, backend="numpy")
    assert_alike(outcome(jitted, (X,)), outcome(function, (X,)))


def doubles(items, queue):
    for place in range(len(items)):
        items[place] *= 2
        queue.append(queue.popleft())


def test_items_are_not_taken_out_natively_beside_another_thread():
    jitted, args = pijit.jit(doubles, wait=True), ([1.0] * 200, collections.deque([1, 2, 3]))
    is_over = threading.Event()
    (thread := threading.Thread(target=is_over.wait)).start()
    try:
        assert_alike(outcome(jitted, args), outcome(doubles, args))
    finally:
        is_over.set()
        thread.join()
    assert "another thread" in pijit.explain(jitted)


def test_an_iterator_survives_a_store_into_its_deque():
    def store(queue, x):
        queue[int(x[0] > 9)] = x[1]

    iterator = iter(queue := collections.deque([1.0, 2.0]))
    pijit.jit(store, wait=True, backend="numpy")(queue, X)
    assert list(iterator) == [X[1], 2.0]


def all_but_the_lowest(points):
    lowest = min(points, key=lambda point: point[1])
    return [point for point in points if point is not lowest]


def keeps_its_numbers(points):
    heights = sorted([y for _, y in points])
    threading.enumerate()
    return any(heights[0] is y for _, y in points)


@pytest.mark.parametrize("function", [all_but_the_lowest, keeps_its_numbers])
def test_numbers_and_tuples_are_the_objects_that_were_put_in(function):
    points = [(float(n % 50), float(n % 25)) for n in range(200)]
    assert pijit.jit(function, wait=True, backend="numpy")(points) == function(points)


def energy(beads):
    return sum(a.mass * math.sin(a.x - b.x) ** 2 for a, b in itertools.pairwise(beads))


def nearest_energy(beads):
    cells = collections.defaultdict(list)
    for bead in beads:
        cells[int(bead.x)].append(bead)
    total = 0.0
    for members in cells.values():
        total += energy(members)
    return total


@pytest.mark.parametrize("function", [energy, nearest_energy])
def test_the_gradient_in_a_list_of_objects(function):
    table = np.random.default_rng(1).uniform(1, 5, (30, 2))
    beads = [Bead(*row) for row in table.tolist()]
    found = pijit.grad(function, wait=True, fullgraph=True, backend="numpy")(copy.deepcopy(beads))
    expected = differences(lambda x: function([Bead(*row) for row in x.tolist()]), table)
    np.testing.assert_allclose([(each.x, each.mass) for each in found], expected, atol=1e-6)


def test_tuples_of_outside_objects_come_back_as_themselves():
    def every_other(pairs):
        kept = []
        for number, pair in enumerate(pairs):
            if number % 2:
                kept.append(pair)
        return kept

    pairs = [(f"a{n}", (f"b{n}",)) for n in range(300)]
    found = strictly(pijit.jit, every_other, "numpy")(pairs)
    assert [*map(id, found)] == [*map(id, pairs[1::2])]
