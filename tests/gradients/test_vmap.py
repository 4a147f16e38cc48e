"""`vmap` gives the plain loop's stacked results, alone and with the other transforms."""

import dataclasses
import pickle
import re
from typing import NamedTuple

import numpy as np
import pytest
from gpu import up
from oracle import assert_close, assert_same, differences
from ways import BROKEN, WHOLE, quick_ways

import pijit

RANDOM = np.random.default_rng(0)
ROWS, WEIGHTS = RANDOM.normal(size=(6, 3)), RANDOM.normal(size=(3, 3))


def vmap(f, *axes, **options):
    return pijit.vmap(f, *axes, backend="numpy", **options)


def bounces(height):
    count, path = 0, 0
    while height > 0.01:
        path += height
        height = np.sqrt(height) - 0.2 if height > 1 else 0.6 * height
        count += 1
    return count, path


def settle(x, w=WEIGHTS):
    while x @ x > 0.1:
        x = 0.5 * np.tanh(w @ x) * x
    return np.sum(np.sin(x) * x)


def looped(f, rows, *shared):
    return np.stack([f(row, *shared) for row in rows])


@quick_ways
@pytest.mark.parametrize("heights", [[0.001, 0.3, 2.5, 40.0, 0.9, 7.0], [0.3, 0.0], [0.0] * 5])
def test_slices_take_their_own_paths_and_decide_the_dtype(way, heights):
    expected = tuple(map(np.array, zip(*map(bounces, np.array(heights)), strict=True)))
    assert_same(vmap(way.function(bounces))(np.array(heights)), expected)


@quick_ways
def test_axes(way):
    x, y = RANDOM.normal(size=(2, 5, 3)), RANDOM.normal(size=(3, 5))
    mapped = way.of(pijit.vmap, lambda x, y, z, by: (x * y * by, z), (1, -1, None), (-1, 0))
    assert_same(mapped(x, y, 7, by=2.0), (x.transpose(0, 2, 1) * y * 2, np.full(5, 7)))


@dataclasses.dataclass(frozen=True)
class Ball:
    place: object
    spin: object = None


class Pair(NamedTuple):
    left: object
    right: object


@quick_ways
def test_nested_arguments_and_results(way):
    def f(state):
        ball, (mass,) = state["ball"], state["masses"]
        return {"ball": Ball(ball.place * mass, ball.spin), "pair": Pair(mass > 0, [None, 1j])}

    found = way.of(pijit.vmap, f)({"ball": Ball(ROWS), "masses": [ROWS[:, 0]]})
    assert_same(found["ball"].place, ROWS * ROWS[:, :1])
    assert found["ball"].spin is None
    assert_same(found["pair"], Pair(ROWS[:, 0] > 0, [None, np.full(6, 1j)]))


@quick_ways
def test_writes_happen_in_the_loops_order_and_results_are_copied(way):
    def f(row, total):
        row *= 2
        total += row
        return total

    rows, total = ROWS.copy(), np.zeros(3)
    found = way.of(pijit.vmap, f, (0, None))(rows, total)
    assert_same([found, rows, total], [2 * ROWS.cumsum(0), 2 * ROWS, 2 * ROWS.sum(0)])


@quick_ways
def test_draws_and_prints_come_in_the_loops_order(way, capsys):
    def walk(x, rng):
        while abs(x) < 2:
            x += rng.normal()
        print(x)
        return x

    generators = np.random.default_rng(1), np.random.default_rng(1)
    expected, text = looped(walk, ROWS[:, 0], generators[0]), capsys.readouterr().out
    assert_same(vmap(way.function(walk), (0, None))(ROWS[:, 0], generators[1]), expected)
    assert capsys.readouterr().out == text
    assert generators[0].random() == generators[1].random()


def test_containers_that_change_and_results_that_only_cpython_can_stack():
    def peaks(row, log):
        found = [x for x in row if x > 0]
        log.append(len(found))
        return len(found), "some" if found else "none"

    log, counts = [], (ROWS > 0).sum(1)
    assert_same(vmap(peaks, (0, None))(ROWS, log), (counts, np.where(counts, "some", "none")))
    assert log == list(counts)
    assert_same(vmap(lambda row: row[row == row.max()])(ROWS), ROWS.max(1, keepdims=True))


def test_an_error_in_one_slice_leaves_the_earlier_writes():
    def f(row, index):
        row[0] = 1
        return row[index]

    rows = np.zeros((6, 2))
    with pytest.raises(IndexError):
        vmap(f)(rows, np.array([0, 1, 2, 0, 0, 0]))
    assert rows[:, 0].tolist() == [1, 1, 1, 0, 0, 0]


def test_a_first_call_does_not_take_the_slices_in_cpython(monkeypatch):
    monkeypatch.delattr("pijit._transforms.batches._Stack")
    assert_same(pijit.vmap(lambda x: max(x, 1.0))(np.arange(3000.0))[1:], np.arange(1.0, 3000))


def test_batch_sizes_share_a_graph():
    mapped = vmap(np.cumsum, fullgraph=True)
    for count in (6, 7, 9, 30):
        assert_same(mapped(np.ones((count, 3))), np.ones((count, 3)).cumsum(1))
    assert pijit.stats(mapped).graphs == 2


@pytest.mark.usefixtures("uncompiled")
@quick_ways
def test_nests_with_itself_and_with_jit(way):
    inner = way.function(lambda a, b: np.sum((a - b) ** 2))
    expected = ((ROWS[:, None] - ROWS[1:]) ** 2).sum(2)
    twice = vmap(vmap(pijit.jit(inner), (None, 0)), (0, None), fullgraph=way is WHOLE)
    assert_same(twice(ROWS, ROWS[1:]), expected)

    def outer(x, y):
        return pijit.vmap(lambda a: pijit.vmap(inner, in_axes=(None, 0))(a, y))(x)

    jitted = pijit.jit(outer, backend="numpy", fullgraph=way is WHOLE)
    assert_same(jitted(ROWS, ROWS[1:]), expected)


@pytest.mark.usefixtures("uncompiled")
@quick_ways
def test_derivatives_of_each_slice(way):
    f, whole = way.function(settle), {"fullgraph": way is WHOLE}
    gradients = looped(lambda x: differences(lambda w: settle(x, w), WEIGHTS), ROWS)
    assert_close(vmap(pijit.grad(f, 1), (0, None), **whole)(ROWS, WEIGHTS), gradients)
    slopes = looped(lambda x: differences(settle, x), ROWS)
    assert_close(vmap(pijit.jacobian(f), **whole)(ROWS), slopes)
    assert_close(vmap(lambda x: pijit.jvp(f, [x], [x])[1], **whole)(ROWS), (slopes * ROWS).sum(1))
    curvatures = looped(lambda x: differences(pijit.grad(settle, backend="numpy"), x), ROWS)
    assert_close(vmap(pijit.hessian(f), **whole)(ROWS), curvatures)


@pytest.mark.usefixtures("uncompiled")
@quick_ways
def test_derivatives_of_the_batch(way):
    mapped, options = vmap(way.function(settle), (0, None)), {"backend": "numpy"}
    options["fullgraph"] = way is WHOLE

    def total(w):
        return mapped(ROWS, w).sum()

    expected = differences(lambda w: looped(settle, ROWS, w), WEIGHTS)
    assert_close(pijit.jacobian(mapped, 1, **options)(ROWS, WEIGHTS), expected)
    assert_close((gradient := pijit.grad(total, **options))(WEIGHTS), expected.sum(0))
    along = pijit.jit(lambda w: pijit.jvp(lambda w: mapped(ROWS, w), [w], [w])[1], **options)
    assert_close(along(WEIGHTS), (expected * WEIGHTS).sum((1, 2)))
    assert_close(pijit.hessian(total, **options)(WEIGHTS), differences(gradient, WEIGHTS))


@pytest.mark.usefixtures("uncompiled")
@quick_ways
def test_a_gradient_follows_writes_to_slices(way):
    @way.function
    def square(row):
        row *= row

    def f(x):
        rows = np.zeros((6, 3))
        rows[:] = x
        pijit.vmap(square)(rows)
        return rows.sum()

    assert_close(pijit.grad(f, backend="numpy", fullgraph=way is WHOLE)(ROWS), 2 * ROWS)


@quick_ways
def test_tensors_as_arguments_and_by_closure(way):
    rows, w = (pijit.Tensor(each, requires_grad=True) for each in (ROWS, WEIGHTS))
    found = vmap(way.function(lambda x: settle(x, w)))(rows)
    assert_close(found.numpy(), looped(settle, ROWS))
    found.sum().backward()
    assert_close(rows.grad, looped(lambda x: differences(settle, x), ROWS))
    assert_close(w.grad, differences(lambda w: looped(settle, ROWS, w).sum(), WEIGHTS))


@pytest.mark.parametrize(("way", "count"), [(WHOLE, 70), (BROKEN, 2)])
def test_device_arrays(cupy, way, count):
    heights = np.linspace(0, 9, count)
    found = pijit.vmap(way.function(bounces), wait=True, fullgraph=way is WHOLE)(up(heights))
    expected = tuple(map(np.array, zip(*map(bounces, heights), strict=True)))
    assert_same(tuple(each.get() for each in found), expected)


def test_pickles_and_dumps():
    mapped = pickle.loads(pickle.dumps(vmap(settle, (1, None), -1)))
    assert_same(mapped(ROWS.T, WEIGHTS), looped(settle, ROWS))
    assert "vmap(settle)" in pijit.dump(mapped) and "tanh" in pijit.dump(mapped)


def ragged(x):
    return {"kept": x[x > 0]}


def sometimes_a_pair(x):
    return 1, ((x, x) if x[0] > 0 else x)


@pytest.mark.parametrize(
    ("f", "axes", "args", "message"),
    [
        (
            np.add,
            (0,),
            (ROWS, ROWS[1:]),
            "args[0], of shape (6, 3), and axis 0 of args[1], of shape (5, 3)",
        ),
        (
            len,
            (0,),
            ({"a": ROWS, "b": WEIGHTS},),
            "(6, 3), and axis 0 of args[0]['b'], of shape (3, 3)",
        ),
        (np.add, ((0, 2),), (ROWS, ROWS), "in_axes has 2, but args[1] has the shape (6, 3)"),
        (np.add, ((0,),), (ROWS, ROWS), "in_axes has 1 entries, but 2 arguments"),
        (np.add, (0,), (ROWS, 2.0), "args[1], which is a float and not an array"),
        (np.sin, (None,), (ROWS,), "in_axes maps no array"),
        (np.sin, (0,), (ROWS[:0],), "no slice along axis 0 of args[0], of shape (0, 3)"),
        (np.sin, (0, 2), (ROWS,), "out_axes has 2, but result has the shape (3,)"),
        (np.sin, (0, (0, 1)), (ROWS,), "out_axes has 2 entries for one ndarray"),
        (
            ragged,
            (0,),
            (np.tri(6),),
            "result['kept'] has the shape (1,) for slice 0, but (2,) for slice 1",
        ),
        (
            sometimes_a_pair,
            (0,),
            (np.eye(6),),
            "result[1] is a tuple of 2 for slice 0, but one ndarray",
        ),
    ],
)
def test_what_does_not_fit_is_named(f, axes, args, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        vmap(f, *axes)(*args)


@pytest.mark.parametrize("axes", [(1.0,), ((0, "x"),), (True,), (0, None), ({"a": 0},)])
def test_axes_must_be_ints(axes):
    with pytest.raises(TypeError, match="_axes must be an int"):
        pijit.vmap(np.sin, *axes)
