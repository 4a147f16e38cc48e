"""The runtime library's matrix product alone, with each processor's width of vector."""

import ctypes
import itertools
from ctypes import c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest
from processes import call

from pijit._support.platforms import PLATFORM
from pijit.executor.backends.c import toolchain

# The compiler splits a vector that is wider than this processor's.
WIDTHS = {16: ["-U__AVX__"], 32: ["-D__AVX__"], 64: ["-D__AVX512F__"]}
SOURCES = [
    toolchain.HERE / name for name in ("product.c", "accelerate.c", "threads.c", "platform.c")
]
ORDERS = list(itertools.product("CF", repeat=2))
# Each reaches an edge: of a tile, of what is packed at a time, of a block or of a thread's part.
LARGE = [(101, 530, 37), (55, 131, 523), (2, 270, 300), (300, 2, 700), (6, 32, 257), (49, 64, 160)]
MARGIN = 3


class Matrix(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("row_stride", c_int64), ("column_stride", c_int64))


@pytest.fixture(scope="module", params=WIDTHS)
def built(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("product") / "product.so"
    sources = [*SOURCES, Path(__file__).with_name("product_surroundings.c")]
    flags = [
        "-O1",
        "-w",
        "-shared",
        f"-I{toolchain.HERE}",
        *PLATFORM.library_flags,
        *WIDTHS[request.param],
    ]
    call(*toolchain.find_compilers()[0], *flags, *sources, "-o", path, "-lm")
    library = ctypes.CDLL(str(path))
    library.pj_product.argtypes = [c_int, *[c_int64] * 3, *[Matrix] * 3, c_int]
    return library


@pytest.fixture
def library(built):
    built.pj_set_up_threads(1)
    c_int.in_dll(built, "has_memory").value = 1
    return built


def framed(values, order="C"):
    """A copy in the middle of NaNs, which show in the result if they are read."""
    frame = np.full(np.add(values.shape, 2 * MARGIN), np.nan, values.dtype, order)
    inside = frame[MARGIN:-MARGIN, MARGIN:-MARGIN]
    inside[...] = values
    return inside


def multiply(library, left, right, start=None):
    shape = len(left), right.shape[1]
    result = framed(np.full(shape, np.nan, left.dtype) if start is None else start)
    matrices = (
        Matrix(each.ctypes.data, *(stride // each.itemsize for stride in each.strides))
        for each in (result, left, right)
    )
    library.pj_product(left.itemsize, *shape, len(right), *matrices, start is not None)
    outside = np.isnan(result.base).sum() - np.isnan(result).sum()
    assert outside == result.base.size - result.size
    return result


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_whole_numbers_are_exact(library, dtype):
    random = np.random.default_rng(0)
    small = random.integers(0, [20, 70, 12], (150, 3))
    for (rows, columns, depth), orders in itertools.product([*small, *LARGE], ORDERS):
        shapes = (rows, depth), (depth, columns), (rows, columns)
        left, right, start = (random.integers(-9, 10, shape).astype(dtype) for shape in shapes)
        operands = list(map(framed, (left, right), orders))
        expected = np.einsum("ik,kj", left, right)
        assert np.array_equal(multiply(library, *operands), expected)
        assert np.array_equal(multiply(library, *operands, start), start + expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_depend_neither_on_threads_nor_on_free_memory(library, dtype):
    random = np.random.default_rng(0)
    left, right = (random.normal(size=shape).astype(dtype) for shape in [(101, 300), (300, 530)])
    first = multiply(library, left, right)
    np.testing.assert_allclose(first, left @ right, atol=1000 * np.finfo(dtype).eps)
    for threads, has_memory, orders in itertools.product((2, 3, 4, 6), (1, 0), ORDERS):
        library.pj_set_up_threads(threads)
        c_int.in_dll(library, "has_memory").value = has_memory
        assert np.array_equal(multiply(library, *map(framed, (left, right), orders)), first)


def test_the_flags_that_accelerate_leaves_set_are_cleared(library):
    assert library.keeps_the_flags()
