"""The C routines for tables, sorts, sparse products and FFTs agree with NumPy and SciPy."""

import numpy as np
import pytest
import scipy.fft
from numpy.testing import assert_array_equal
from scipy import sparse

import pijit

NUMBERS = np.random.default_rng(0)
ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, 5e-324]
TABLES = {
    "even": np.linspace(-1, 1, 50),
    "skewed": np.geomspace(1e-9, 1, 50),
    "repeats": np.sort(NUMBERS.integers(-3, 3, 50)) / 4,
    "constant": np.zeros(50),
    "open": np.r_[-np.inf, np.linspace(-1, 1, 48), np.inf],
    "huge": np.linspace(-1, 1, 50) * 1e308,
    "falling": np.linspace(1, -1, 50),
}


def same_bits(found, expected):
    for x, y in zip(found, expected, strict=True):
        assert_array_equal(x, y, strict=True)
        assert_array_equal(np.signbit(x)[x == x], np.signbit(y)[y == y])


def look_up(table, values, points, one):
    sides = [np.searchsorted(table, x, side) for x in (points, one) for side in ("left", "right")]
    bins = np.digitize(points, table), np.digitize(points[::2], table, right=True)
    return *sides, *bins, np.interp(points, table, values, -7, 7), np.interp(one, table, values)


@pytest.mark.parametrize("count", [40, 40_000])
def test_tables(count):
    jitted = pijit.jit(look_up, wait=True, fullgraph=True)
    for name, table in TABLES.items():
        near = np.r_[table, np.nextafter(table, 9), np.nextafter(table, -9)]
        for extras in (near, np.r_[near, ODD]):
            points = NUMBERS.choice(np.r_[extras, NUMBERS.uniform(-2, 2, 100)], count)
            values = NUMBERS.normal(size=50)
            values[7] = np.inf if name == "skewed" else values[7]
            args = table, values, points, points[0]
            with np.errstate(all="ignore"):
                same_bits(jitted(*args), look_up(*args))
    assert pijit.stats(jitted).native_calls == 2 * len(TABLES)


def ranked(x, single, whole):
    arrays = x, x[0], x[:, ::2].T, single, whole
    orders = [np.argsort(each, 0, kind=kind) for each in arrays for kind in (None, "stable")]
    return [np.sort(x), *(np.sort(each, 0) for each in arrays), np.sort(x, kind="stable"), *orders]


def test_short_sorts():
    jitted = pijit.jit(ranked, wait=True, fullgraph=True)
    pools = NUMBERS.normal(size=10**5), [1.0, 2, 3], [0.0, -0.0, 1, -1], np.r_[ODD, 1:9]
    for pool in pools:
        x = NUMBERS.choice(pool, (7, 20))
        with np.errstate(all="ignore"):
            args = x, x.astype(np.float32), np.argsort(x, None)[: len(x[0])] % len(pool)
        same_bits(jitted(*args), ranked(*args))
    assert pijit.stats(jitted).native_calls == len(pools)
    assert not pijit.stats(jitted).fallback_ops


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_compressed_products(index_type):
    def multiply(a, x, y):
        return a @ x[:, 0], a @ x, a.T @ y[:, 1], a.T @ y, y[:, 0] @ a, (2 * a) @ x[::-1, 1]

    a = sparse.csr_array(NUMBERS.normal(size=(300, 200)) * (NUMBERS.random((300, 200)) < 0.4))
    a.indices, a.indptr = a.indices.astype(index_type), a.indptr.astype(index_type)
    args = a, NUMBERS.normal(size=(200, 3)), NUMBERS.normal(size=(300, 2))
    jitted = pijit.jit(multiply, wait=True, fullgraph=True)
    for found, expected in zip(jitted(*args), multiply(*args), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)
    assert pijit.stats(jitted).native_calls == 1
    assert pijit.dump(jitted, stages=["c"]).count("pj_multiply_compressed") >= 5


def transformed(z, n):
    x, fft = z.real, np.fft
    lines = fft.fft(z[0], n), fft.ifft(z[1], n), fft.rfft(x[0], n), fft.irfft(z[0], n)
    rows = (
        fft.fft(z, n, norm="ortho"),
        fft.rfft(x, n, norm="forward"),
        fft.irfft(z, n, norm="ortho"),
    )
    return *lines, *rows, fft.ifft(z.T, n, 0, "forward"), fft.rfft(x.T, n, 0), fft.irfft(z.T, n, 0)


def test_fourier_transforms():
    jitted, lengths = pijit.jit(transformed, wait=True, fullgraph=True), [*range(1, 26), 360, 4096]
    for n in (*lengths, 20_000):
        z = NUMBERS.normal(size=(11, n + 1, 2)) @ [1, 1j]
        z[5, 0] = np.inf if n == 8 else z[5, 0]
        with np.errstate(all="ignore"):
            for found, expected in zip(jitted(z, n), transformed(z, n), strict=True):
                size = np.abs(expected[np.isfinite(expected)]).max()
                np.testing.assert_allclose(found, expected, 0, 4e-15 * size, strict=True)
    stats = pijit.stats(jitted)
    assert stats.native_calls == stats.calls and not stats.fallback_ops


def test_scipys_spectrum_of_a_real_signal_is_exactly_symmetric():
    def spectra(x):
        return scipy.fft.fft(x), scipy.fft.ifft(x)

    jitted = pijit.jit(spectra, wait=True, fullgraph=True)
    for n in (1000, 75, 2, 1):
        x = NUMBERS.normal(size=n)
        for found, expected in zip(jitted(x), spectra(x), strict=True):
            np.testing.assert_allclose(found, expected, 0, 1e-12, strict=True)
            assert_array_equal(found[1:], found[:0:-1].conj())
    assert pijit.stats(jitted).native_calls == 4


@pytest.mark.parametrize("shape", [(6, 10, 12), (5, 7, 9), (2, 1, 3)])
def test_scipys_spectrum_of_a_real_image_is_exactly_symmetric(shape):
    def spectra(x):
        return scipy.fft.fftn(x), scipy.fft.ifftn(x, axes=(2, 0)), scipy.fft.fft2(x, (4, 6))

    x = NUMBERS.normal(size=shape)
    results = pijit.jit(spectra, backend="numpy", fullgraph=True)(x)
    for found, expected, axes in zip(results, spectra(x), [(0, 1, 2), (2, 0), (1, 2)], strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-12, strict=True)
        assert_array_equal(abs(found), abs(np.roll(np.flip(found, axes), 1, axes)))
