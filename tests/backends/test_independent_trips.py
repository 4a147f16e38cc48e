"""A loop of independent trips gets lanes, threads and large products, and keeps its results."""

import numpy as np
import pytest
from gpu import up
from oracle import assert_close, assert_same, call_compiled, captured, strictly
from scheduled import kernel_of, tasks, vector_loops

import pijit
from pijit._wrapper import dispatcher_of
from pijit.executor.nests.ir import Loop, Move, Product, Repeat, statements
from pijit.ir.analysis import all_nodes, repeats

RANDOM = np.random.default_rng(0)
FIRST, SECOND = RANDOM.normal(size=(2, 24, 24)) / 5

pytestmark = pytest.mark.usefixtures("unoptimised")


def found(kind, body):
    return [each for each in statements(body) if isinstance(each, kind)]


def open_loops(kernel):
    return [each for each in found(Repeat, kernel.body) if each.go_on]


def natively(function, *args):
    return call_compiled(strictly(pijit.jit, function, "c"), "c", *args)


def digits(x):
    count = 0
    while x > 1:
        x, count = np.sqrt(x - 1) / 2 + np.log(x - 1) ** 2 / 50, count + 1
    return x, count


def test_a_while_loop_runs_as_lanes_on_threads_and_idle_lanes_give_no_warning(recwarn):
    x = np.geomspace(0.5, 1e300, 1001)
    kernel = kernel_of(pijit.vmap(digits, backend="numpy"), x)
    (inner,) = open_loops(kernel)
    assert tasks(kernel) and vector_loops(inner.bodies[0])
    assert_same(
        natively(pijit.vmap(digits), x), tuple(map(np.array, zip(*map(digits, x), strict=True)))
    )
    assert not recwarn


def differences_of(x, y):
    rises, out = 0, np.zeros(len(x))
    for i in range(len(x)):
        if x[i] > 0 and i + 1 < len(y):
            out[i] = np.exp(y[i + 1] - x[i]) + np.sin(x[i]) * np.cos(y[i])
            rises += 1
    return out, rises


def test_a_branch_guards_its_reads_writes_and_totals_in_lanes():
    x = RANDOM.normal(size=100)
    assert found(Repeat, kernel_of(captured(differences_of), x, x[:70]).body)[0].links
    assert_same(natively(differences_of, x, x[:70]), differences_of(x, x[:70]), scale=1)


def test_a_check_in_one_lane_leaves_the_graph():
    def roots(x):
        while abs(x) > 2:
            assert x != 5
            x = x / 2
        return x

    mapped = pijit.vmap(roots, wait=True, backend="c")
    assert_same(
        call_compiled(mapped, "c", np.arange(16.0) * 3),
        np.array([*map(roots, np.arange(16.0) * 3)]),
    )
    with pytest.raises(AssertionError):
        mapped(np.arange(16.0))


def bond_energies(points, bonds, rest):
    out = np.zeros(len(bonds))
    for n in range(len(bonds)):
        i, j = bonds[n, 0], bonds[n, 1]
        d = points[j] - points[i]
        stretch = np.sqrt(d @ d + 1) - rest[n]
        out[n] = np.exp(-stretch) * np.cos(stretch * d[0]) + np.tanh(stretch) * np.sin(i - d[1])
    return out


def test_lanes_gather_at_indices_from_the_data_and_check_them_first():
    args = RANDOM.normal(size=(9, 3)), RANDOM.integers(-9, 9, (37, 2)), RANDOM.random(37)
    assert found(Repeat, kernel_of(captured(bond_energies), *args).body)[0].links == {}
    jitted = strictly(pijit.jit, bond_energies, "c")
    assert_close(call_compiled(jitted, "c", *args), bond_energies(*args))
    args[1][20, 1] = 2**40
    with pytest.raises(IndexError, match="1099511627776 is out of bounds"):
        jitted(*args)


def test_a_gather_that_only_some_trips_make_is_not_made_by_the_others():
    def energies(points, picks):
        out = np.zeros(len(picks))
        for n in range(len(picks)):
            if (i := picks[n]) < len(points):
                out[n] = np.exp(np.sin(points[i, 0]) * np.cos(points[i, 1])) + np.tanh(points[i, 2])
        return out

    args = RANDOM.normal(size=(9, 3)), RANDOM.choice([0, 5, 2**40], 37)
    assert_close(natively(energies, *args), energies(*args))


def test_each_thread_has_a_tape_of_its_own():
    x, gradient = np.geomspace(0.5, 1e9, 1000), pijit.grad(lambda x: digits(x)[0], backend="numpy")

    def descend(x):
        while x[0] < 2:
            x = x + pijit.vmap(gradient)(x)
        return x

    plain = captured(descend)
    assert found(Move, tasks(kernel_of(plain, x)))
    assert_close(natively(descend, x), plain(x))


def layers(x, first, second):
    hidden = np.tanh(np.sin(x) @ first)
    pair = np.tanh(second @ np.stack([hidden, x], 1))
    return np.sum(pair * (first @ pair[:, 0])[:, None]) * hidden[0]


@pytest.mark.parametrize("count", [40, 150])
def test_products_with_shared_matrices_serve_blocks_of_trips(count):
    args = RANDOM.normal(size=(count, 24)), FIRST, SECOND
    mapped = pijit.vmap(pijit.value_and_grad(layers, 2), (0, None, None), backend="numpy")
    products = found(Product, kernel_of(mapped, *args).body)
    assert len([each for each in products if each.result.rows != 24]) == 4
    assert_close(natively(mapped, *args), mapped(*args))


def test_a_cut_loop_keeps_its_tape_and_runs_on_a_device(cupy):
    args = RANDOM.normal(size=(70, 24)), FIRST, SECOND
    mapped = pijit.vmap(layers, (0, None, None), wait=True)
    assert_close(mapped(*up(args)).get(), [layers(x, FIRST, SECOND) for x in args[0]])
    gradient = pijit.grad(lambda *args: mapped(*args).sum(), (0, 1), backend="numpy")
    assert_close(natively(gradient, *args), gradient(*args))


def test_only_a_buffer_whose_every_row_is_written_loses_its_fill():
    def fill(x):
        whole, part = np.ones(x.shape), np.ones(x.shape)
        for i in range(len(x)):
            whole[i], part[i, 1:] = x[i], x[i, 1:]
        return whole, part

    body = kernel_of(captured(fill), np.ones((20, 30))).body
    assert [type(each) for each in body] == [Loop, Repeat]


def test_a_float_of_either_class_is_carried_once_and_keeps_its_class():
    def decay(x, rate):
        h = 0.5
        while h > 0.01:
            h = h * rate if h > x else h * x
        return h

    jitted = captured(decay)
    for x in np.array([0.0, 0.3]):
        assert_same(jitted(x, 0.5), decay(x, 0.5))
    (loop,) = filter(repeats, all_nodes(dispatcher_of(jitted).variants[0].runner.graph.nodes))
    assert [value.type.is_float for value in loop.outputs].count(True) == 1
