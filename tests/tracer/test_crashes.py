"""Valid programs that strain the tracer, the wrapper or the passes rather than the numbers."""

import os
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
from behaviour import assert_alike, observed
from oracle import call_compiled, strictly
from processes import python, run

import pijit

RECURSION = """
import functools, sys
warnings.simplefilter("ignore")

@pijit.jit
def length(node):
    return 0 if node is None else 1 + length(node[1])

@pijit.jit
def is_even(n, x):
    x = np.sin(x) * np.cos(x) + np.tanh(x)
    os.getpid()  # a break, so that graphs and CPython take turns at each level
    return n == 0 or is_odd(n - 1, x)

def is_odd(n, x):
    return n != 0 and is_even(n - 1, x)

def undecorated(n, x):
    x = np.sin(x) * np.cos(x) + np.tanh(x)
    os.getpid()
    return n and 1 + undecorated(n - 1, x)

class Chain:
    @pijit.jit
    def down(self, n, step=1):
        return str(n) if n == 0 else self.down(n - step)

@functools.lru_cache
@pijit.jit
def cached(n):
    return str(n) if n == 0 else cached(n - 1)

assert cached(300) == "0"
sys.setrecursionlimit(10**6)

@functools.lru_cache
def reach(n):  # from Python 3.12, the stack of C has a limit of its own
    try:
        return n if n == 10_000 else reach(n + 1)
    except RecursionError:
        return n // 2

assert cached(reach(0)) == "0"

for limit, depth in [(1000, 900), (10**6, 100_000)]:
    sys.setrecursionlimit(limit)
    chain = None
    for i in range(depth):
        chain = (i, chain)
    assert length(chain) == depth and is_even(depth, X) and Chain().down(depth) == "0"
    assert pijit.jit(lambda n: undecorated(n, X))(depth) == depth
    while chain:
        chain = chain[1]
sys.setrecursionlimit(1000)
try:
    Chain().down(-1)
except RecursionError:
    print("too deep", length((0, None)))
"""


@pytest.mark.usefixtures("cached_runtime")
def test_a_jitted_function_recurses_about_as_deep_as_the_plain_one():
    assert run(RECURSION).stdout == "too deep 1\n"


def test_an_argument_that_holds_itself():
    def first(items):
        return np.sin(items[0]) * 2 + np.cos(items[0]), os.getpid()

    items = [np.ones(3)]
    items.append(items)
    assert (pijit.jit(first, backend="numpy")(items)[0] == first(items)[0]).all()


class Window:
    scale = 2.0

    def __call__(self):
        return 1


HOLDER = Window()


@pytest.mark.parametrize("is_alive", [False, True])
@pytest.mark.parametrize("referent", [Window, set, lambda: np.ones(3)])
@pytest.mark.parametrize(
    "use",
    [
        lambda p: p is None,
        lambda p: getattr(p, "scale", 0),
        lambda p: hasattr(p, "add"),
        lambda p: isinstance(p, Window | set | np.ndarray),
        lambda p: len([p, {"key": p}]),
        lambda p: p(),
        lambda p: setattr(HOLDER, "parent", None),
        lambda p: np.sum(p) is None,
    ],
)
def test_a_weak_proxy_acts_as_in_cpython(use, referent, is_alive):
    held = [referent()]
    proxy = weakref.proxy(held[0])
    held *= is_alive

    def function(x):
        return np.tanh(np.sin(x) * 2 + 1), use(proxy)

    HOLDER.parent = proxy
    jitted = pijit.jit(function, backend="numpy")
    assert_alike(*(observed(each, (np.ones(3),), __file__) for each in (jitted, function)))


def test_work_that_a_loop_never_reaches_is_not_done_ahead():
    def checked(x, size):
        result = 0.0
        for i in range(9):
            assert x[i] * size < 1e6
            result += np.cumsum(np.ones(size))[i]
        return result

    def repeated(x, size, trips):
        for i in range(trips):
            x = x + np.cumsum(np.ones(size))[i]
        return x

    x = np.ones(9)
    jitted = strictly(pijit.jit, repeated, "c")
    for args in [(20, 5), (30, 6), (2**39, 0), (2**39, -1)]:
        assert (call_compiled(jitted, "c", x, *args) == repeated(x, *args)).all()
    jitted = strictly(pijit.jit, checked, "c")
    assert [call_compiled(jitted, "c", x, size) for size in (20, 30)] == [45, 45]
    with pytest.raises(AssertionError):
        jitted(x, 2**39)


IMPORTED_ODDLY = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in repr(each).lower()]
sys.path.insert(0, "./folder")
import numpy as np, os, pijit

def work(x):
    return np.sum(np.sin(x) * 2 + max(x)) * bool(os.getpid()) + sum(np.cos(x) * 2)

assert "folder" in pijit.__file__
assert np.isclose(pijit.jit(work, backend="numpy")(np.ones(9)), work(np.ones(9)))
slopes = pijit.grad(work, backend="numpy")(np.arange(2.0))
assert np.allclose(slopes, [2, 2 * np.cos(1) - 2 * np.sin(1) + 2])
"""


def test_a_break_when_pijit_is_imported_through_a_relative_folder(tmp_path):
    root, package = Path(__file__).parents[2], tmp_path / "folder" / "pijit"
    shutil.copytree(root / "pijit", package)
    for name in ("tracer", "executor"):
        shutil.copytree(root / name, package / name)
    python("-c", IMPORTED_ODDLY, cwd=tmp_path, timeout=100)
