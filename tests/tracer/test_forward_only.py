"""What a call does outside itself is done once and never taken back, as other threads rely on."""

import contextlib
import io
import os
import random
import sys
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from behaviour import as_plain, assert_alike
from oracle import BACKENDS, call_compiled, strictly
from processes import run

import pijit


@contextlib.contextmanager
def meddling(act):
    """Each `print` runs `act`, which stands for another thread at a known moment."""

    class Stream(io.StringIO):
        def write(self, text):
            act()

    with contextlib.redirect_stdout(Stream()):
        yield


def by_branch(a, mine):
    for i in range(len(a)):
        if mine[i]:
            a[i] += 1.0


def by_nested_branches(a, mine):
    for i in range(len(a)):
        if i < 600:
            if mine[i]:
                a[i] = 2.0 * a[i] + 1.0
        elif mine[i]:
            a[i] = 3.0


def by_mask(a, mine):
    a[mine] = 2.0


def by_mask_in_a_branch(a, mine):
    pairs, flags = a.reshape(-1, 2), mine.reshape(-1, 2)
    for i in range(len(pairs)):
        if i % 7:
            pairs[i][flags[i]] = 2.0


def by_trips(a, mine):
    for i in range(len(a)):
        for _ in range(9 * mine[i]):
            a[i] += 1


GUARDED = """
import mmap, ctypes, test_forward_only
from oracle import call_compiled, strictly

memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
for name in "by_branch by_nested_branches by_mask by_mask_in_a_branch by_trips".split():
    function = getattr(test_forward_only, name)
    a = np.frombuffer(memory, int if name == "by_trips" else float)
    mine = (np.arange(len(a)) < len(a) // 2 - 3) & (np.arange(len(a)) % 3 > 0)
    second_page = ctypes.c_void_p(a.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(second_page, mmap.PAGESIZE, mmap.PROT_READ) == 0
    for backend in ("numpy", "c"):
        function(expected := a.copy(), mine)
        call_compiled(strictly(pijit.jit, function, backend), backend, a, mine)
        assert (a == expected).all(), name

def loss(a):
    a[:3] = 5.0
    return a.sum() * bool(os.getpid())  # a break, so that it runs on Tensors

a = np.frombuffer(memory, float)
assert pijit.grad(loss, backend="numpy")(a).sum() == len(a) - 3 and (a[:3] == 5).all()
"""


@pytest.mark.usefixtures("cached_runtime")
def test_nothing_is_stored_where_the_source_stores_nothing():
    """The elements that are not the call's own lie in a page that any store would crash on."""
    run(GUARDED, PYTHONPATH=os.pathsep.join(sys.path))


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_changed_parts_of_objects_are_stored(backend):
    def work(x, state, table, few, many):
        nonlocal best
        print()
        if x[0] > 5:
            state.stop = best = True
        table["mine"] = few[0] = x.sum()
        for i in range(len(x)):
            many[i] = float(x[i])
        return len(few) + table["theirs"]

    def meddle():
        nonlocal best
        state.stop = best = table["theirs"] = few[1] = few[2] = many[-1] = many[-2] = 7

    best, state, table = False, types.SimpleNamespace(stop=False), {"mine": 0.0, "theirs": 0}
    few, many = [0.0, 0.0, False], [0.0] * 200 + [np.nan]
    with meddling(meddle):
        call_compiled(
            strictly(pijit.jit, work, backend), backend, -np.zeros(9), state, table, few, many
        )
    assert [state.stop, best, table["theirs"], *few[1:], *many[-2:]] == [7] * 7
    assert type(table["mine"]) is type(few[0]) is np.float64 and repr(many[8:10]) == "[-0.0, 0.0]"


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_assignment_of_the_value_that_was_there_is_still_made(backend):
    def work(x, items, table):
        nonlocal state
        print()
        items[0], table["state"], state = 0, "idle", "idle"
        return np.sin(x)

    def meddle():
        nonlocal state
        items[0] = table["state"] = state = 7

    items, table, state = [0], {"state": "idle"}, "idle"
    with meddling(meddle):
        call_compiled(strictly(pijit.jit, work, backend), backend, np.ones(3), items, table)
    assert (items, table, state) == ([0], {"state": "idle"}, "idle")


def test_threads_that_count_on_one_object_lose_nothing():
    def work(out, tickets, tally):
        row = tickets.next
        tickets.next = row + 1
        x = 0.3
        for _ in range(100_000):
            x = 3.9 * x * (1 - x)
        out[row] += 1 + 0 * x
        tally["done"] += 1

    jitted, out = pijit.jit(work, wait=True), np.zeros(200)
    tickets, tally = types.SimpleNamespace(next=0), {"done": 0}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: jitted(out, tickets, tally), out))
    assert (out == 1).all() and tally["done"] == pijit.stats(jitted).native_calls == 200


class Cells:
    """CPython cannot go on in the middle of an operator's method."""

    def __init__(self, a):
        self.a = a

    def __setitem__(self, key, value):
        self.a[0] += value
        print()
        self.a[key[0]] += value


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("index", [1, 99])
def test_a_check_with_no_frames_after_a_write_undoes_nothing(backend, index):
    def work(cells, key):
        cells[key] = 1.0

    a, jitted = np.zeros(4), strictly(pijit.jit, work, backend)
    raising = pytest.raises(IndexError) if index > 3 else contextlib.nullcontext()
    with meddling(lambda: a.__setitem__(3, a[3] + 1)), raising:
        jitted(Cells(a), np.array([index]))
    assert a.tolist() == [1, index == 1, 0, 1] and pijit.stats(jitted).graphs == 1


@pytest.mark.parametrize("how", ["whole", "on Tensors"])
def test_a_gradient_passes_on_only_the_writes_that_were_made(how):
    def loss(a, w):
        a[0] = 2 * w[0]
        a[1:3][a[1:3] > 5] = 0.0
        if how != "on Tensors":
            print()
        return np.sum(a * w)

    a, w = np.array([1.0, 9.0, 1.0, 1.0]), np.arange(1.0, 5.0)
    if how == "on Tensors":
        tensor = pijit.Tensor(w, requires_grad=True)
        pijit.jit(loss, wait=True)(a, tensor).backward()
        assert tensor.grad.tolist() == [4, 0, 1, 1] and a.tolist() == [2, 0, 1, 1]
        return
    with meddling(lambda: a.__setitem__(slice(2, 4), 7.0)):
        assert pijit.grad(loss, wait=True)(a, w).tolist() == [0, 0, 3, 4]
    assert a.tolist() == [2, 0, 7, 7]


def drawing(w, rng, n):
    np.random.seed(3)
    own, order = np.random.default_rng(1), np.arange(3.0)
    rng.shuffle(order)
    total = rng.normal(w, scale=w * w).sum() + rng.uniform(w[0], 9.0) + rng.exponential(w[1])
    total += rng.choice(w) + rng.permutation(w)[0] * order[0] + rng.choice(5) + own.random()
    for _ in range(6):
        total += sys.stdout.write("drawing")
        total += np.random.rand() * w[2] + random.gauss(0, 1) + rng.normal(size=2)[1]
    return total * (int(n[0]) * 2**40 % 7) + rng.random()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_gradient_that_is_redone_is_handed_the_numbers_that_it_drew(backend, capsys):
    both, histories = pijit.value_and_grad(drawing, wait=True, backend=backend), []
    for version in (lambda *args: both(*args)[0], drawing):
        random.seed(0)
        rng = np.random.default_rng(0)
        values = [version(np.arange(1.0, 4.0), rng, np.array([n])) for n in (1, 2**40, 1)]
        states = rng.random(), np.random.rand(), random.random()
        histories.append([values, states, capsys.readouterr().out])
    assert_alike(*histories)
    assert "side-exit" in pijit.explain(both) and not pijit.stats(both).breaks


def test_a_redo_leaves_alone_what_another_thread_has_drawn_meanwhile():
    def loss(w, rng, n):
        first = rng.random()
        print()
        return w * (first + 2 * rng.random()) * (int(n[0]) * 2**40 > 0)

    rng, theirs = np.random.default_rng(0), []
    with meddling(lambda: theirs.append(rng.random())):
        slope = pijit.grad(loss, backend="numpy")(1.0, rng, np.array([2**40]))
    stream = np.random.default_rng(0).random(4)
    assert (slope, theirs, rng.random()) == (stream[0] + 2 * stream[2], [stream[1]], stream[3])


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_draws_that_a_redo_could_not_repeat_are_left_to_cpython(bits):
    def picks(x, rng):
        return np.sin(x).sum() + sum(x[rng.randint(4)] for _ in range(4))

    stats = as_plain(picks, np.ones(3), np.random.RandomState(bits(0)), calls=6)
    assert stats.breaks or bits is np.random.MT19937


@pytest.mark.parametrize("wait", [False, True])
def test_writing_one_element_copies_nothing(wait):
    def touch(a, n):
        first = a[0]
        last = a[-1] if first > 0 else a[-2]
        for i in range(n):
            a[i] = first + i
        return first + last

    a, jitted = np.ones(4_000_000), pijit.jit(touch, wait=wait)
    tracemalloc.start()
    try:
        assert [jitted(a, n) for n in (5, 6, 7)] == [2, 2, 2]
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 4
    finally:
        tracemalloc.stop()
