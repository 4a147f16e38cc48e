"""`copy`, `deepcopy` and `dataclasses.replace` share just what they share in CPython."""

import collections
import copyreg
import dataclasses
import types
from copy import copy, deepcopy

import numpy as np
import pytest
from container_programs import Body, Node, Vector
from object_graphs import assert_alike, assert_captured, outcome
from oracle import BACKENDS, assert_gradients

import pijit

X = np.random.default_rng(0).normal(size=20)
Pair = collections.namedtuple("Pair", "first second")


class Box:
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


class Halving(Box):
    def __copy__(self):
        return Halving(size=self.size / 2)


@dataclasses.dataclass(frozen=True, slots=True)
class Setting:
    rate: float
    weights: list = dataclasses.field(default_factory=list)
    steps: int = dataclasses.field(default=3, init=False)


def tangle():
    """An object with parts of many kinds, which are shared and form a cycle."""
    row, data = [1, 2.5], np.asfortranarray(np.ones((2, 3)))
    box = Box(rows=[row, row], pair=Pair(row, data), table={"a": data, 2: {3, 1}}, name="box")
    box.me, box.slotted, box.space = box, Vector(row, 1.0), types.SimpleNamespace(row=row)
    return box


def tree(x):
    root = Node(0.0)
    for key in x:
        root.insert(float(key))
    return root


def grid(x):
    rows = [[float(v)] * 3 for v in x if v > 0]
    rows.append(rows[0])
    return rows


def of_outside_objects(box):
    box.extra = [box.rows]
    return copy(box), deepcopy(box), copy(box.slotted), copy(box.rows), copy(box.pair.second)


def of_own_objects(x):
    box = Box(x=x + 1, again=None, items=[x[0], None, "a"], setting=Setting(x[1], [x]))
    box.again = box.x
    deep, shallow = deepcopy(box), copy(box)
    deep.x[0] = 5
    return box, deep, shallow, copy(Halving(size=x[0]))


def of_rows(x):
    rows = grid(x)
    other = deepcopy(rows)
    other[0][1] = 7.0
    return rows, other, copy(rows)


def of_a_tree(x):
    root = tree(x)
    other = deepcopy([root, root.left])
    other[0].insert(0.5)
    return root, other


def of_tables(x):
    groups, queue, seen = collections.defaultdict(list), collections.deque(maxlen=3), set()
    for v in x:
        groups[int(v)].append(float(v))
        queue.append(groups[int(v)])
        seen.add(int(v))
    return groups, deepcopy((groups, queue)), copy(groups), copy(queue), sorted(deepcopy(seen))


def of_members(bodies, x):
    for n, v in enumerate(x[3:], 3):
        bodies[n] = copy(bodies[int(v > 0)])
        bodies[n].step(float(v))
    return deepcopy(bodies)


def again_and_again(boxes, box, x):
    for v in x[:5]:
        boxes, box.part = deepcopy(boxes), float(v)
    return boxes


def best_so_far(x):
    state, best = Box(route=[0, 1, 2], cost=0.0), None
    for v in x:
        state.cost += float(v)
        state.route[int(v > 0)] += 1
        if best is None or state.cost < best.cost:
            best = deepcopy(state)
    return deepcopy(best), state


def history(x):
    state, states = Box(mean=np.zeros(2)), []
    for v in x:
        state.mean = 0.5 * state.mean + v
        states.append(deepcopy(state))
        state.mean += 1
    return np.array([each.mean for each in states])


def gains_an_attribute(box, x):
    copies = []
    for v in x:
        copies.append(copy(box))
        box.late = float(v)
    return copies


def replaced(setting, x):
    for v in x:
        setting = dataclasses.replace(setting, rate=setting.rate + float(v))
    return setting


def bodies():
    found = [Body(float(v), 1.0) for v in X]
    found[1].mark = found[0]
    return [*found, found[2]]


SHARED = Box(part=None)
PROGRAMS = {
    of_outside_objects: (tangle(),),
    of_members: (bodies(), X),
    gains_an_attribute: (Box(size=1), X),
    again_and_again: ([SHARED] * 3, Box(part=SHARED), X),
    replaced: (Setting(0.5), X),
    **dict.fromkeys([of_own_objects, of_rows, of_a_tree, of_tables, best_so_far, history], (X,)),
}


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_copy_is_captured(function):
    assert_captured(function, *PROGRAMS[function])


@pytest.mark.parametrize("backend", BACKENDS)
def test_copies_outlast_the_collection_of_garbage(backend, unoptimised):
    def generations(x, count):
        rows = grid(x)
        for turn in range(count):
            rows = deepcopy(rows)
            rows[turn % len(rows)][0] += 1
        return rows

    assert_captured(generations, X, 9 if backend == "numpy" else 3000, backend=backend)


@pytest.mark.parametrize("make", [list, np.array, lambda parts: Box(parts=parts)])
def test_a_graph_notices_that_arguments_are_shared(make):
    def both(a, b):
        return deepcopy((a, b))

    jitted, a, b = pijit.jit(both, wait=True, backend="numpy"), make([1.0]), make([1.0])
    for args in [(a, b), (a, a), (a, b)]:
        assert_alike(jitted(*args), both(*args))


@pytest.mark.parametrize("count", [1, 200])
def test_a_graph_notices_a_new_attribute(count):
    def last(boxes, x):
        return copy(boxes[-int(x[0] > 0)])

    jitted, boxes = pijit.jit(last, wait=True, backend="numpy"), [Box(a=1) for _ in range(count)]
    jitted(boxes, X)
    boxes[-1].b = 2.0
    assert_alike(jitted(boxes, X), last(boxes, X))


HOOKS = {
    "__deepcopy__": lambda self, memo: "deep",
    "__getstate__": lambda self: {"size": -1},
    "__setstate__": lambda self, state: None,
    "__reduce__": lambda self: (float, ("2",)),
    "__reduce_ex__": lambda self, protocol: (float, ("3",)),
}


@pytest.mark.parametrize("hook", [*HOOKS, "copyreg"])
def test_a_hook_is_honoured_also_if_it_comes_later(hook, monkeypatch):
    def copies(box, x):
        return x + 1, copy(box), deepcopy([box])

    kind = type("Hooked", (Box,), {})
    jitted, box = pijit.jit(copies, wait=True, backend="numpy"), kind(size=2)
    jitted(box, X)
    if hook in HOOKS:
        setattr(kind, hook, HOOKS[hook])
    else:
        monkeypatch.setitem(copyreg.dispatch_table, kind, lambda box: (int, ()))
    assert_alike(jitted(box, X), copies(box, X))


def maybe_the_same(x):
    a = x + 1
    return deepcopy([a, a if x[0] > 0 else x - 1])


def collected_twice(x):
    found = []
    for v in x:
        found += [row := x * v, row]
    return deepcopy(found)


@pytest.mark.parametrize(
    "function",
    [
        maybe_the_same,
        collected_twice,
        lambda x: deepcopy([x, np]),
        lambda x: deepcopy({Node(v): 1 for v in x}.keys()),
        lambda x: [*deepcopy({(node := Node(x[0])): node}).items()],
        lambda x: deepcopy([x], {id(x): 3}),
        lambda x: deepcopy(np.random.default_rng(0)).random() * x,
        lambda x: dataclasses.replace(Setting(x[0]), steps=4),
    ],
)
def test_errors_and_odd_cases_are_cpythons(function):
    jitted = pijit.jit(function, wait=True, backend="numpy")
    assert_alike(outcome(jitted, [X]), outcome(function, [X]))


def test_gradients_pass():
    def loss(x):
        rows = deepcopy([[v, v * v] for v in x if v > 0])
        return np.sum(history(x) ** 2) + sum(a * b for a, b in rows) + copy(x)[0]

    gradient = pijit.grad(loss, wait=True, fullgraph=True, backend="numpy")
    assert_gradients(loss, [X], [gradient(X)])
