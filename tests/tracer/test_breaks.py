"""Graph breaks and side exits: CPython does a step, and graphs do what is on both sides."""

import builtins
import contextlib
import inspect
import io
import tracemalloc
import warnings

import numpy as np
import pytest
from behaviour import as_plain, assert_alike, assert_whole, opaque, vector
from oracle import BACKENDS

import pijit
from pijit._runtime import dispatch
from pijit.tracer.control import tracing


def work(x):
    for _ in range(6):
        x = np.sin(x) + 0.5 * x
    return x


def straight(x):
    return work(work(x) * opaque(x[0]))


def in_a_callee(x):
    return work(1 + straight(work(x)))


def in_a_loop(x, count=9):
    for i in range(count):
        x = work(work(x) * opaque(x[0]) + i)
    return x


def now_and_then(x):
    for i, (a, b) in enumerate(zip(x, x[::-1], strict=True)):
        x = work(x * a + b)
        if i % 3 == 1:
            x = x * opaque(x[1])
    return x


def in_a_while(x):
    steps = 0
    while x[0] < 30:
        x, steps = x + work(x) * opaque(2), steps + 1
    return work(x), steps


def in_a_try(x):
    try:
        x = work(x)
        x = x * opaque("not a number")
    except ValueError as error:
        print(error)
    finally:
        x = work(x)
    return x


def in_a_with(x):
    x = work(x)
    with np.errstate(divide="ignore"), contextlib.suppress(KeyError):
        x = work(x) + np.exp(np.log(x * 0))
        x = {}[opaque(x[0])]
    return work(x)


def among_operands(x):
    return [work(x), np.add(work(x + 1), opaque(x[0]), dtype=float), {"k": work(x + 2)}]


def with_a_closure(x):
    def scale(factor):
        nonlocal x
        x = work(x) * opaque(factor)

    scale(2)
    x = work(x)
    scale(3)
    return x


@pytest.mark.parametrize(
    "function",
    [
        *(straight, in_a_callee, in_a_loop, now_and_then, in_a_while, in_a_try, in_a_with),
        *(among_operands, with_a_closure),
    ],
)
def test_graphs_run_on_both_sides_of_a_break(function):
    stats = as_plain(function, vector())
    assert stats.breaks and stats.graphs >= 2, stats


def test_the_graphs_around_a_break_are_native():
    assert as_plain(straight, vector(), backend="c").native_calls == 3


def test_a_break_in_a_loop_is_not_traced_again_for_each_iteration():
    jitted = pijit.jit(in_a_loop, backend="numpy")
    for count in (10, 11):
        jitted(vector(), count)
    graphs = pijit.stats(jitted).graphs
    assert_alike(jitted(vector(), 300), in_a_loop(vector(), 300))
    assert pijit.stats(jitted).graphs == graphs < 8


def test_a_break_in_a_loop_costs_no_stack_depth():
    def deepening(x):
        depths = []
        for _ in range(30):
            x = work(x)
            depths.append(len(inspect.stack(0)))
            x = work(x)
        return x, depths

    jitted = pijit.jit(deepening, backend="numpy")
    assert len(set(jitted(vector())[1])) == 1
    assert pijit.stats(jitted).graphs >= 2


def test_an_error_at_a_break_has_the_users_frames():
    def failing(x):
        return work(x) + in_a_loop(work(x), opaque(2))

    as_plain(failing, vector())


def test_a_variable_that_is_unbound_stays_so_across_a_break():
    def maybe(x):
        if x[0] > 0.5:
            late = 1.0
        x[:] = work(x) * opaque(1)
        return work(x) + late

    as_plain(maybe, vector())


def test_views_made_before_a_break_still_share_memory():
    def viewing(x):
        y = work(x)
        head, same = y[:4], y
        head *= opaque(3)
        same[1] = 7
        return work(y), head, same is y

    as_plain(viewing, vector())


def test_a_list_may_grow_while_a_broken_loop_goes_over_it():
    def queueing(x):
        queue = [1, 2]
        for item in queue:
            x = work(x) * opaque(item)
            if item < 4:
                queue.append(item + 2)
        return x, queue

    as_plain(queueing, vector())


@pytest.mark.parametrize("view", [dict.items, dict.values, dict.keys])
@pytest.mark.parametrize("key", ["b", "new"])
def test_a_dict_may_change_while_a_broken_loop_goes_over_it(view, key):
    def walking(x, table):
        x, seen = work(x), []
        for item in view(table):
            table[key] = opaque(x[0]) + len(seen)
            seen.append(item)
        return x, seen

    as_plain(walking, vector(), {"a": 1.0, "b": 2.0})


def test_an_iterator_with_a_name_is_shared_across_a_break():
    def pairing(x):
        items = iter(range(12))
        for first in items:
            x = work(x) * opaque(first) + next(items)
        return x, list(items)

    as_plain(pairing, vector())


def test_a_generator_is_shared_across_a_break():
    def generating(x):
        items = (work(x + k) for k in range(3))
        first = next(items)
        return first * opaque(first[0]) + sum(items)

    as_plain(generating, vector())


def test_super_works_after_a_break():
    class Base:
        def step(self, x):
            return work(x)

    class Derived(Base):
        def step(self, x):
            return super().step(work(x) * opaque(2))

    assert as_plain(lambda x: Derived().step(x), vector()).graphs >= 2


def test_recursion_goes_through_breaks():
    def nested(x, depth):
        return work(nested(work(x), depth - 1)) * opaque(0.5) if depth else x

    as_plain(nested, vector(), 25)


def test_locals_are_as_in_the_plain_function():
    def looking(x):
        y, _unused = work(x), 3
        return sorted(locals()), eval("y[0] + _unused"), y

    as_plain(looking, vector(), is_captured=False)


def test_a_warning_at_a_break_names_the_users_line():
    def warning(x):
        x = work(x)
        warnings.warn("careful", UserWarning, stacklevel=1, source=None)
        return work(x)

    with pytest.warns(UserWarning) as caught:
        pijit.jit(warning, backend="numpy")(vector())
    line = warning.__code__.co_firstlineno + 2
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]


def scatter(x, picks):
    for i in range(len(picks)):
        x[i] += 1
        x[picks[i]] *= 2


def caught_scatter(x, picks):
    for step in range(6):
        try:
            scatter(x, picks)
            picks[3] += 2
        except IndexError as error:
            return step, str(error)
    return None


def overflowing(x, _):
    power = 1
    for i in range(50):
        x[i % 8] += 1
        power *= 5
        print(i, end=" ")
    return power


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [scatter, caught_scatter, overflowing])
def test_writes_before_a_side_exit_are_made_once(function, backend):
    picks = np.array([0, 1, 2, 3, 4, 9 if function is scatter else 5])
    stats = as_plain(function, vector(), picks, backend=backend)
    assert stats.graphs and not stats.breaks


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_written_argument_is_not_copied_in_case_of_a_side_exit(backend):
    jitted = pijit.jit(scatter, wait=True, backend=backend)
    x, picks = np.zeros(10**6), np.arange(6)
    jitted(x, picks)
    tracemalloc.start()
    try:
        jitted(x, picks)
        with pytest.raises(IndexError):
            jitted(x, picks + 10**6 - 3)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4


def accumulate(target, source):
    for i in range(1, 6):
        target[i] += source[i - 1]
    target[:3] = source[2:5]


OVERLAPS = {
    "same": lambda x: (x, x),
    "shifted": lambda x: (x[1:], x[:-1]),
    "reversed": lambda x: (x, x[::-1]),
    "crossing": lambda x: (x.reshape(6, 6)[2], x.reshape(6, 6)[:, 3]),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_overlapping_arguments_are_written_in_the_graph(backend):
    jitted = pijit.jit(accumulate, wait=True, fullgraph=True, backend=backend)
    for views in [*OVERLAPS.values(), lambda x: (x[:18], x[18:])] * 2:
        actual, expected = vector(36), vector(36)
        jitted(*views(actual))
        accumulate(*views(expected))
        assert_alike(actual, expected)
    assert pijit.stats(jitted).native_calls == 10 * (backend == "c")


def test_comprehensions_match_and_recursion_need_no_break():
    def power(x, n):
        return x * power(x, n - 1) if n else 1

    def describing(x, shape):
        parts = {name: power(x, n) for n, name in enumerate("abc")}
        match shape:
            case {"sides": [first, *_]} if first > 1:
                return sum(part * first for part in parts.values())
        return None

    assert_whole(describing, vector(), {"sides": [2, 3]})


def test_an_int_that_is_too_long_to_print_is_guarded():
    assert pijit.jit(lambda n: n % 7, backend="numpy")(10**5000) == 10**5000 % 7


def test_errors_of_built_in_steps_reach_the_handler():
    def failing(x, closed):
        try:
            return [0] * 2**62
        except MemoryError:
            x += 1
        try:
            return closed().newlines
        except ValueError:
            return x

    closed = io.StringIO()
    closed.close()
    as_plain(failing, vector(), lambda: closed, is_captured=False)


def test_code_that_patches_the_builtins_does_not_disturb_the_tracer():
    def patching(x):
        original = builtins.iter
        del builtins.iter
        try:
            return straight(x)
        finally:
            builtins.iter = original

    as_plain(patching, vector(), is_captured=False)


def test_the_attempts_to_get_round_breaks_share_one_limit(monkeypatch):
    def late(x):
        pairs = [(a, b) for a in range(10) for b in range(10)]
        for a, b in pairs:
            x = x + opaque(a + b)
        return x

    steps, step = [], tracing.Tracer.step
    monkeypatch.setattr(tracing, "MOST_STEPS", 2000)
    monkeypatch.setattr(tracing.Tracer, "step", lambda tracer: (steps.append(1), step(tracer)))
    monkeypatch.setattr(dispatch.Dispatcher, "follow", lambda *_: None)  # so there is one trace
    as_plain(late, vector(), calls=1, is_captured=False)
    assert 1000 < len(steps) < 2020


def test_a_range_whose_bounds_are_found_in_a_branch():
    def summing(x, counts):
        steps = range(counts[0]) if x[0] > 0 else range(1, counts[1] + 1)
        return sum(x[i] for i in steps)

    for sign in (1, -1):
        as_plain(summing, sign * np.arange(1.0, 7), np.array([2, 4]))


def test_a_bound_may_be_either_kind_of_integer():
    def summing(x, counts):
        total = 0.0
        for count in counts:
            for i in range(min(count, 4)):
                total += x[i]
        return total

    assert_whole(summing, np.arange(1.0, 7), np.array([2, 6, 0, 4, 5]))


def test_tracing_goes_on_after_a_method_that_cannot_be_loaded():
    def f(x):
        data = (y := x * 2).tobytes()
        return y + len(data)

    jitted = pijit.jit(f, backend="numpy")
    assert jitted(np.ones(2)).tolist() == [18, 18] and pijit.stats(jitted).graphs == 2
