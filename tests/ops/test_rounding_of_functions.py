"""Functions that are built from + - * / and sqrt give NumPy's results bit for bit."""

import numpy as np
import pytest
from expressions import check_together, function_of, lines
from oracle import BACKENDS, assert_same, call_compiled, strictly
from seeds import IS_LONG

import pijit

# x and y are vectors, r is a rising one, A is a matrix, and p and q are Python floats.
EXACT = {
    "grids": """
        np.linspace(p, q, 19); np.linspace(-p, p, 19, False); np.linspace(x, y, 7, retstep=True)
        np.linspace(x, np.where(y > 0, x, y), 7); np.linspace(x[0], q, 9); np.arange(-p, 9, q)
        np.linspace(p, q, 9, dtype=x.dtype); np.arange(x[0], 99, q, dtype=x.dtype); np.r_[p:q:9j]
        np.mgrid[-p:q:7j, p:9:q]; np.mgrid[p:q:11j]; np.ogrid[p:q:1j, -q:p:6j]; np.r_[p:9:q]
        np.histogram(x, 7)[1]; np.histogram(x, 9, (-p, q), True); np.fft.fftfreq(9, p)
        np.fft.rfftfreq(12, q); np.pad(A, 5, 'linear_ramp', end_values=p)
        np.pad(A, 3, 'linear_ramp'); np.pad(A, 3, 'linear_ramp', end_values=((p, 1), (2, q)))
    """,
    "differences": """
        np.diff(A, 3); np.gradient(x); np.gradient(A, p); np.gradient(A, p, x[0], edge_order=2)
        np.gradient(x, r); np.gradient(x, r, edge_order=2); np.gradient(x, np.arange(len(x)) * 3)
        np.gradient(x, np.arange(len(x)) * 0.75, edge_order=2); np.trapezoid(A[:, :2], dx=p)
        np.gradient(x, r.astype(float)); np.trapezoid(A[:2], r[:2], axis=0)
        np.diff(x, 19); np.diff(x, 30); np.diff(x > 0, 17)
    """,
    "interpolation": """
        np.interp(x, r - 9, y); np.interp(x, r, y, period=p); np.interp(x, r - 9, x + 1j * y)
        np.polyval(y[:6], x); np.polyval([p, q, 3], A); np.quantile(A, 0.37, 0); np.median(A, 1)
        np.quantile(x, r / 99); np.percentile(x, 10 * p); np.percentile(A, r, 1, method='midpoint')
        np.quantile(A, [0.2, 0.9], 1); np.quantile((x * 99).astype(int), [0.01, 0.6])
        np.polyval(y, x); np.polyval(y[y > 0], p)
    """,
    "products": """
        np.cross(A[:, :3], x[:3]); np.outer(x, y); np.kron(A[:2], x[:3]); np.dot(p, A)
        np.einsum('i,j', x, y); np.square(x); np.reciprocal(x); x ** 2; r ** 0.5; x ** -1
        np.cumsum(x); np.cumprod(A, 1); np.ptp(A, 0)
    """,
    "scaling": """
        np.round(x, 3); np.round(99 * x, -1); np.round(x, 12); np.round(x * 1e-23, 25)
        np.deg2rad(x)
        np.rad2deg(x); np.radians(p); math.radians(p); math.degrees(q); x % p; x // p; np.fmod(x, q)
    """,
}


def sample(seed, dtype):
    random = np.random.default_rng(seed)
    x, y, steps = random.normal(size=(3, 24)).astype(dtype)
    p, q = random.uniform(0.3, 2, 2).tolist()
    matrix = random.normal(size=(6, 8)).astype(dtype)
    return {"x": x, "y": y, "r": np.cumsum(abs(steps)), "A": matrix, "p": p, "q": q}


FORMS = [(np.float64, "numpy"), (np.float32, "numpy"), (np.float64, "c")]
FORMS += [(np.float32, "c")] * IS_LONG


@pytest.mark.parametrize(("dtype", "backend"), FORMS)
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("table", EXACT)
def test_bit_for_bit(table, dtype, backend):
    def check(expressions):
        function, _ = function_of(expressions, sample(0, dtype))
        jitted = strictly(pijit.jit, function, backend)
        for seed in range(10):
            _, args = function_of(expressions, sample(seed, dtype))
            found = call_compiled(jitted, backend, *args)
            assert_same(found, function(*args), ulps=0, signed_zeros=True)

    check_together(check, lines(EXACT[table]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_round_to_decimals_gives_pythons_bits(backend):
    def rounded(numbers):
        return [(round(x, 0), round(x, 2), round(x, 7), round(x, 22)) for x in numbers]

    random = np.random.default_rng(0)
    ties = (np.arange(-300, 300) + 0.5) / np.array([[1], [1e2], [1e7], [1e22]])
    spread = random.normal(size=999) * 10.0 ** random.integers(-25, 18, 999)
    numbers = [*ties.ravel().tolist(), *spread.tolist(), -0.0, np.nan, 1e300]
    jitted = pijit.jit(rounded, wait=True, fullgraph=True, backend=backend)
    assert repr(jitted(numbers)) == repr(rounded(numbers))
    assert not pijit.stats(jitted).fallback_ops
