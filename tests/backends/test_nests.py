"""What the loop-nest passes make of typical programs, and that native results are repeatable."""

from dataclasses import replace

import numpy as np
import pytest
from oracle import assert_same, call_compiled, captured, strictly
from processes import python
from scheduled import kernel_of, scratch_sizes, tasks, vector_loops

import pijit
from pijit.executor import rewrites
from pijit.executor.backends.c.printer import print_kernel
from pijit.executor.nests import PASSES
from pijit.executor.nests.dependence import loops_in
from pijit.executor.nests.ir import Buffer, Element, Literal, Loop, Product, Role, Tasks, statements
from pijit.ir.sizes import Symbol
from pijit.ir.verifier import InvalidGraph


def threaded_vector_lengths(kernel):
    return [loop.likely_extent for loop in loops_in(tasks(kernel)) if loop.is_vector]


def test_an_elementwise_objective_and_its_gradient_are_one_sweep_with_no_tape():
    def objective(x, y):
        return np.sum(np.tanh(x * y) * np.exp(-x) / y)

    both = pijit.value_and_grad(objective, (0, 1), backend="numpy")
    kernel = kernel_of(both, np.ones(1 << 20), np.ones(1 << 20))
    assert threaded_vector_lengths(kernel) == [128]  # one block of a sum
    assert max(scratch_sizes(kernel)) < 2000


def test_the_tape_of_a_counted_loop_is_no_stack():
    def rollout(controls):
        state = 1.0
        for control in controls:
            state = np.sin(state * control)
        return state

    kernel = kernel_of(pijit.grad(rollout, backend="numpy"), np.ones(50))
    assert "pj_push" not in print_kernel(kernel)


def test_softmax_needs_scratch_for_one_row():
    def softmax(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    kernel = kernel_of(captured(softmax), np.ones((8, 64, 100)))
    assert sum(isinstance(statement, Loop | Tasks) for statement in kernel.body) == 1
    assert scratch_sizes(kernel) == [100]


def test_a_short_last_axis_lives_in_registers():
    def energy(p):
        d = p[:, None] - p[None]
        d -= np.round(d / 3)
        return np.sum(1 / (1 + np.sum(d * d, axis=-1)))

    kernel = kernel_of(captured(energy), np.ones((100, 3)))
    assert len(threaded_vector_lengths(kernel)) == 1 and max(scratch_sizes(kernel)) < 2000


def test_loops_that_need_each_others_whole_result_stay_apart():
    kernel = kernel_of(captured(lambda x: (e := np.exp(x)) + e[::-1]), np.ones(100))
    assert len(vector_loops(kernel.body)) == 2


def test_a_scan_is_neither_a_vector_nor_threaded():
    kernel = kernel_of(captured(np.cumsum), np.ones(1 << 20))
    assert not vector_loops(kernel.body) and not tasks(kernel)


def test_loops_follow_the_layout_of_the_input():
    kernel = kernel_of(captured(lambda x: x.max(axis=0)), np.ones((30, 50), order="F"))
    assert [loop.extent for loop in loops_in(kernel.body) if loop.is_innermost] == [30]


@pytest.mark.parametrize(("side", "calls"), [(40, 1), (3, 0)])
def test_large_products_go_to_the_runtime_library(side, calls):
    a = np.ones((side, side))
    kernel = kernel_of(captured(lambda a, b: a.T @ b), a, a)
    assert sum(isinstance(s, Product) for s in statements(kernel.body)) == calls


def both_products(a, x):
    return a @ x, x[: len(a)] @ a, (a * x).max(axis=1)


def test_a_matrix_times_a_vector_keeps_four_totals():
    kernel = kernel_of(captured(lambda a, x: a @ x), np.ones((42, 50)), np.ones(50))
    assert [len(loop.reductions) for loop in loops_in(kernel.body) if loop.is_innermost] == [4, 1]


def upper_half(x, k):
    return np.sum(np.triu(np.exp(x[:, None] * x[:-3]), k)) + np.sum(np.tril(np.sin(x * x[:, None])))


def test_a_masked_triangle_is_not_swept_as_a_square():
    gradient = pijit.value_and_grad(lambda x: upper_half(x, 1), backend="numpy")
    loops = loops_in(kernel_of(gradient, np.ones(50)).body)
    sweeps = [loop for loop in loops if loop.is_innermost and loop.reductions]
    assert sweeps and not any(isinstance(loop.extent, int) for loop in sweeps)


def test_reshaped_nests_agree_with_numpy_at_static_and_symbolic_sizes():
    random = np.random.default_rng(0)
    products = strictly(pijit.jit, both_products, "c")
    half, plain_half = (strictly(pijit.value_and_grad, upper_half, each) for each in ("c", "numpy"))
    for rows, k in [(42, 1), (15, -4), (3, 9), (701, -800), (402, 17)]:
        a, x = random.normal(size=(rows, rows + 9)), random.normal(size=rows + 9)
        assert_same(call_compiled(products, "c", a, x), both_products(a, x), scale=rows)
        assert_same(call_compiled(half, "c", x / 3, k), plain_half(x / 3, k), scale=10 * rows)


def test_a_file_name_stays_a_comment():
    scope = {"np": np}
    exec(compile("f = lambda x: np.exp(x)", 'a*/ #error "\n/*\\.py', "exec"), scope)
    assert "#error" not in print_kernel(kernel_of(captured(scope["f"]), np.ones(9)))
    native = pijit.jit(scope["f"], wait=True)
    assert native(np.zeros(9)).tolist() == [1] * 9 and pijit.stats(native).native_calls == 1


def test_results_own_their_memory():
    grow = pijit.jit(lambda x: x + 1, wait=True)
    result = grow(np.zeros(10_000))
    assert result.base is None and result.flags.owndata and result.flags.writeable
    result.resize(50_000, refcheck=False)
    assert result.sum() == 10_000 and pijit.stats(grow).native_calls == 1


def test_an_array_too_large_to_allocate_raises_and_the_next_call_works():
    cube = pijit.jit(lambda n: np.ones((n, n, n)), wait=True)
    assert cube(2).size == 8 and cube(3).size == 27
    for n in (100_000, 1 << 22):  # the second size wraps around to 0 in 64 bits
        with pytest.raises((MemoryError, ValueError)):
            cube(n)
    assert cube(4).sum() == 64 and pijit.stats(cube).native_calls == 3


SUMS = """
import numpy as np, pijit
x = np.random.default_rng(0).normal(size=(3000, 70))
f = pijit.jit(lambda x: (np.exp(x).sum(), np.tanh(x).sum(axis=0)), wait=True)
results = {np.hstack(f(x)).tobytes().hex() for _ in range(50)}
print(len(results), pijit.stats(f).native_calls, *results)
"""


def test_sums_depend_neither_on_timing_nor_on_the_number_of_threads():
    def run(threads):
        return python("-c", SUMS, environment={"PIJIT_NUM_THREADS": threads}).stdout

    one, five = run("1"), run("5")
    assert one == five and one.startswith("1 50 ")


def _with_an_unbound_index(store, loop):
    store.target = replace(store.target, offset=Symbol("stray").size)


def _with_another_dtype(store, loop):
    store.value = Literal(1, np.dtype(np.int8))


def _with_a_register_of_another_loop(store, loop):
    register = Buffer(store.target.dtype, 1, Role.REGISTER)
    loop.body.append(Loop(Symbol("other"), 1, [], private=[register]))
    loop.is_vector, store.value = False, Element(register)


@pytest.mark.parametrize(
    "spoil", [_with_an_unbound_index, _with_another_dtype, _with_a_register_of_another_loop]
)
def test_a_pass_that_spoils_a_nest_is_named_in_strict_mode(spoil, monkeypatch):
    def faulty(body, scope):
        (loop,) = vector_loops(body)
        spoil(loop.body[-1], loop)
        return body

    monkeypatch.setitem(PASSES, "a faulty pass", faulty)
    with pytest.raises(InvalidGraph, match="after a faulty pass"):
        kernel_of(captured(lambda x: x * 2), np.ones(99))


def test_a_rewrite_that_spoils_a_graph_is_named_in_strict_mode(monkeypatch):
    monkeypatch.setattr(rewrites, "separate_totals", lambda graph: graph.inputs.clear())
    with pytest.raises(InvalidGraph, match="after the separation of totals"):
        kernel_of(captured(lambda x: x * 2), np.ones(99))
