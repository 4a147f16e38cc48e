"""Native matrix products beside NumPy's BLAS. `make test-blas` runs this with each build of it."""

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__ as cpu_features
from oracle import call_compiled, strictly
from processes import run
from systems import needs_fork

import pijit

# On a busy machine, threads that spin would keep each other waiting.
PATIENT = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}

# Whole numbers make every product exact, and the expected ones come from no BLAS.
PRODUCTS = """
from concurrent.futures import ThreadPoolExecutor, wait
from threadpoolctl import ThreadpoolController

pools = ThreadpoolController()
def counts():
    return tuple(pool.num_threads for pool in pools.lib_controllers)

usual = counts()
a, stack = (np.random.default_rng(0).integers(-9, 10, s) * 1.0 for s in [(300, 300), (2, 130, 130)])
expected = np.einsum("ij,jk", a, a), np.einsum("nij,nkj->nik", stack, stack)

def plain():
    return a @ a, stack @ stack.mT

jitted = pijit.jit(plain, wait=True, fullgraph=True)

def wrong(function, repeats=1):
    return sum(not all(map(np.array_equal, function(), expected)) for _ in range(repeats))

assert not wrong(jitted) and pijit.stats(jitted).native_calls == 1
"""

BESIDE_NUMPY = """
with ThreadPoolExecutor(4) as threads:
    runs = [threads.submit(wrong, function, 60) for function in (plain, jitted) * 2]
    seen = {counts()}
    while wait(runs, 0.001).not_done:
        seen.add(counts())
assert [each.result() for each in runs] == [0] * 4, [each.result() for each in runs]
assert seen == {usual}, seen
assert pijit.stats(jitted).native_calls == 121
"""

UNDER_LIMITS = """
with ThreadPoolExecutor(1) as threads:
    busy = threads.submit(wrong, jitted, 60)
    while wait([busy], 0.001).not_done:
        for limit in (1, 3):
            with pools.limit(limits=limit):
                limited = counts()
                assert not wrong(jitted) and counts() == limited
            assert counts() == usual
assert not busy.result() and counts() == usual
"""

AFTER_FORK = """
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
with ThreadPoolExecutor(1) as threads:
    busy = threads.submit(wrong, jitted, 60)
    for _ in range(8):
        if not (child := os.fork()):
            signal.alarm(60)
            before = pijit.stats(jitted).native_calls
            is_right = not wrong(jitted, 2) and counts() == usual
            os._exit(0 if is_right and pijit.stats(jitted).native_calls == before + 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
assert not busy.result() and counts() == usual
"""


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("products"))


@pytest.mark.parametrize(
    "script",
    [BESIDE_NUMPY, UNDER_LIMITS, pytest.param(AFTER_FORK, marks=needs_fork)],
    ids=["threads", "limits", "fork"],
)
def test_products_are_right_and_leave_blas_alone(script, shared_cache):
    threads = {f"{name}_NUM_THREADS": "2" for name in ("PIJIT", "OMP", "OPENBLAS", "MKL")}
    run(PRODUCTS + script, PIJIT_CACHE_DIR=shared_cache, **threads, **PATIENT)


def test_a_backward_pass_on_numpy_is_right_under_a_limit():
    """With OpenMP, the limit holds in this thread alone."""
    script = """
    from threadpoolctl import threadpool_limits
    a = np.random.default_rng(0).integers(-9, 10, (300, 300)) * 1.0
    square = np.einsum("ij,jk", a, a)
    total = pijit.jit(lambda w: (w @ a @ a).sum(), backend="numpy")
    with threadpool_limits(2):
        for _ in range(25):
            w = pijit.Tensor(a, requires_grad=True)
            total(w).backward()
            assert np.array_equal(a @ a, square) and np.array_equal(a @ a, square)
            assert (w.grad == square.sum(axis=1)).all()
    """
    run(script, OMP_NUM_THREADS="4", **PATIENT)


def test_accelerate_is_given_the_wide_products(shared_cache):
    """The OpenBLAS of NumPy's wheels has the same interface, and stands in for it."""
    if np.show_config("dicts")["Build Dependencies"]["blas"]["name"] != "scipy-openblas":
        pytest.skip("needs NumPy's own wheel")
    script = """
    from pijit.executor import blas
    blas._ACCELERATE = "scipy_cblas_sgemm64_", "scipy_cblas_dgemm64_"
    assert len(blas.find_accelerate()) == 2
    def products(a, b):
        return a @ b, b.T @ a.T, a[:, :40].T @ a[:, 5:], a[:, :600] @ a[3:, 100:].T
    random = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        a, b = (random.normal(size=shape).astype(dtype) for shape in [(50, 700), (700, 60)])
        jitted = pijit.jit(products, wait=True)
        # Our own product would round otherwise.
        assert all(map(np.array_equal, jitted(a, b), products(a, b)))
        assert pijit.stats(jitted).native_calls == 1
    """
    run(script, PIJIT_CACHE_DIR=shared_cache)


@pytest.mark.skipif(
    not (cpu_features["FMA3"] or cpu_features["ASIMD"]), reason="needs fused multiply-adds"
)
def test_products_fuse_their_multiply_adds():
    left, right = np.zeros((20, 20)), np.zeros((20, 20))
    left[:, :2], right[:2] = [-1, 1 + 2**-30], [[1], [1 - 2**-30]]
    product = strictly(pijit.jit, lambda a, b: a @ b, "c")
    assert (call_compiled(product, "c", left, right) == -(2.0**-60)).all()


def test_the_edges_of_a_product_raise_no_flag_of_their_own():
    left, right = np.ones((13, 11)), np.ones((11, 9))
    left[0], right[:, 0] = np.inf, np.inf
    product = strictly(pijit.jit, lambda a, b: a @ b, "c")
    with np.errstate(all="raise"):
        result = call_compiled(product, "c", left, right)
    assert np.array_equal(result, np.einsum("ik,kj", left, right))
