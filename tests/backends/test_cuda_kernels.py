"""Each kind of CUDA kernel, and the CuPy stage, against NumPy."""

import cuda_samples
import gpu
import numpy as np
import pytest
from oracle import assert_same

import pijit
from pijit._support.trees import leaves
from pijit._wrapper import dispatcher_of
from pijit.executor.backends.cuda import compiler, graphs

pytestmark = pytest.mark.usefixtures("cupy")

# What shows that a sample was mapped as its name says.
SIGNS = {
    "more_items_than_threads": [", 2048, 256, "],
    "rows_of_each_width": ["pj_across<8>", "pj_across<32>", "pj_across<256>", "__shared__"],
    "rows_too_long_for_shared_memory": ["500*team"],
    "few_long_rows_and_columns": ["chunk * 256 + lane", "chunk * 1 + 0", "pj_atomic_add"],
    "sums_both_ways": ["pj_across<256>", "chunks"],
    "atomics_on_single_bytes": ["pj_atomic<int8_t>", "pj_atomic<uint8_t>"],
    "gathers_and_scatters_with_equal_indices": ["pj_atomic_add", "pj_atomic<int64_t>"],
    "scans_and_masks": ["run.call("],
    "products_in_batches": ["run.product(", "in range(2):"],
    "a_stencil_in_place": ["run.end_trip()"],
    "independent_trips": ["? 0 : 80;", "? 0 : 300;", "goto done"],
    "a_recurrence_in_one_thread": ["PJ_KERNEL(1)", "while ("],
    "a_loop_that_the_device_ends": ["run.fetch(", "run.reserve("],
}


@pytest.mark.parametrize("name", cuda_samples.KERNELS)
def test_kernels(name):
    function, make = cuda_samples.KERNELS[name]
    expected = leaves(function(*make()))
    for results in gpu.on_both_stages(pijit.jit, function, *make()):
        assert_same(leaves(results), expected, ulps=100, scale=1)


@pytest.mark.parametrize("name", SIGNS)
def test_mapping(name):
    function, make = cuda_samples.KERNELS[name]
    jitted = pijit.jit(function, backend="numpy")
    jitted(*make())
    sources = compiler.sources_of(
        graphs.for_kernels(dispatcher_of(jitted).variants[0].runner.graph, is_resident=True)
    )
    text = sources.cuda + sources.driver
    assert [sign for sign in SIGNS[name] if sign not in text] == [], text


def test_a_loop_adds_floats_in_its_own_order():
    def function(weights, index):
        sums, total = np.zeros(3), 0.0
        for k in range(len(index)):
            sums[index[k]] += weights[k]
            total += weights[k]
        return sums, total

    arguments = np.random.default_rng(0).lognormal(0, 9, 700), np.arange(700) % 3
    jitted = pijit.jit(function, wait=True, fullgraph=True)
    assert_same(gpu.resident(jitted)(*arguments), function(*arguments), ulps=0)
    assert pijit.stats(jitted).native_calls


def test_symbolic_sizes():
    def function(x):
        centred = x - x.mean(axis=1, keepdims=True)
        return (
            centred.sum(axis=0),
            (centred**2).max(axis=1),
            centred.T @ x,
            x[x[:, 0] > 9].T @ x[:0],
        )

    jitted = pijit.jit(function, wait=True, fullgraph=True)
    for shape in [(3, 4), (5, 6), (300, 41), (2, 90)]:
        x = np.random.default_rng(0).normal(size=shape)
        assert_same(gpu.resident(jitted)(x), function(x), scale=300)
    assert (pijit.stats(jitted).graphs, pijit.stats(jitted).native_calls) == (2, 4)


@np.errstate(all="ignore")
def test_every_operation_on_special_values():
    function, operands = cuda_samples.every_operation, cuda_samples.operands()
    jitted = pijit.jit(function, wait=True, fullgraph=True)
    results = zip(gpu.resident(jitted)(*operands), function(*operands), strict=True)
    for operation, (found, expected) in zip(cuda_samples.OPERATIONS, results, strict=True):
        print(operation)
        assert_same(found, expected, ulps=200, scale=1)
    assert pijit.stats(jitted).native_calls


@np.errstate(all="ignore")
def test_division_on_cupy_is_numpys():
    def function(*arrays):
        divisions = np.floor_divide, np.remainder, np.fmod
        return [f(a, b) for x in arrays for a, b in [(x[:, None], x), (1, x)] for f in divisions]

    floats = np.array([0.0, -0.0, 0.1, -0.1, 1.0, -7.0, 1e17, np.inf, -np.inf, np.nan])
    arrays = floats, floats.astype(np.float32), np.array([0, 2, -7, 2**62 + 1, -(2**62) - 1])
    jitted = pijit.jit(function, backend="numpy", fullgraph=True)
    for found, expected in zip(gpu.resident(jitted)(*arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def test_complex_numbers_stay_on_cupy():
    def function(x):
        return np.sum(np.abs(np.fft.irfft(np.fft.rfft(x) * 1j)) ** 3)

    x, gradient = np.sin(np.arange(16.0)), pijit.grad(function, wait=True, fullgraph=True)
    assert_same(gpu.resident(gradient)(x), pijit.grad(function, backend="numpy")(x), scale=10)
    assert not pijit.stats(gradient).compiles


@pytest.mark.parametrize("length", [8, 9])
def test_irfft_ignores_what_a_real_signal_cannot_have(length):
    def function(z):
        return np.fft.irfft(z, length, axis=0), np.fft.irfft(z.T, length), z * 1

    z = np.exp(1j * np.arange(1.0, 11)).reshape(5, 2)
    assert_same(gpu.resident(pijit.jit(function, fullgraph=True))(z), function(z), scale=1)


@pytest.mark.parametrize("wait", [False, True])
def test_subnormal_singles_of_numpys_arrays_are_kept(wait):
    def function(x, places):
        tiny, sums = np.exp(x), np.zeros(3, np.float32)
        np.add.at(sums, places, tiny)
        return tiny > 0, sums > 0, np.searchsorted(tiny[:1], tiny[:2] * 2)

    x, places = np.full(900, -100, np.float32), np.arange(900) % 2
    jitted = pijit.jit(function, backend="cuda", wait=wait, fullgraph=True)
    assert_same(jitted(x, places), function(x, places))
    assert pijit.stats(jitted).native_calls == wait


def test_eigenvectors_and_ties_of_numpys_arrays_are_numpys():
    def function(a, ties):
        return np.linalg.eigh(a)[1], np.argsort(ties)

    a, ties = np.array([[2.0, 1], [1, 3]]), np.arange(200) % 3
    jitted = pijit.jit(function, backend="cuda", wait=True, fullgraph=True)
    assert_same(jitted(a, ties), function(a, ties))
