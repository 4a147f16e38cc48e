"""Special functions where a plain formula would cancel, overflow or warn."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import BACKENDS, strictly
from processes import python
from scipy import special, stats
from versions import IS_OLDEST_SCIPY

import pijit

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
on_backends = pytest.mark.parametrize("backend", BACKENDS)

WIDE = np.array([-700, -37, -20, -1e-9, 1e-300, 0.3, 20, 37, 700])
SHARES = np.array([1e-300, 1e-9, 0.2, 0.26, 0.5 - 1e-12, 0.5 + 1e-9, 0.7, 0.9, 1 - 1e-12])
SIZES = np.array([1e-9, 0.01, 0.7, 3, 19, 25, 79, 150.5, 1e4])


@on_backends
def test_values_have_small_relative_errors(backend):
    def values(x, p, a):
        pairs = np.stack([0 * x, -abs(x)])
        return (
            *(special.expit(x), special.log_expit(x), special.erfc(x), special.ndtr(x)),
            *(special.logit(p), special.xlog1py(a, -p), special.logsumexp(pairs, 0)),
            *(
                special.gammaln(a),
                special.gamma(a[:-1]),
                special.digamma(a),
                special.digamma(-p[:-1]),
            ),
            *(special.polygamma(1, a), special.polygamma(2, 0.1 - a), special.polygamma(12, a)),
            *(special.beta(a[:-1, None], a[:-1]), special.betaln(1e12, a), stats.norm.logcdf(x)),
            *(stats.t.logpdf(x, 1e12), stats.gamma.logcdf(a, 2), stats.gamma.logpdf(x, 2)),
        )

    found = strictly(pijit.jit, values, backend)(WIDE, SHARES, SIZES)
    expected = [*values(WIDE, SHARES, SIZES)]
    if IS_OLDEST_SCIPY and backend == "c":  # its logit, which NumPy's back end calls, cancels
        is_central = abs(SHARES - 0.5) < 0.2
        expected[4][is_central] = 2 * np.arctanh(2 * SHARES[is_central] - 1)
    if IS_OLDEST_SCIPY:  # its logsumexp and gamma.logcdf lose a small term beside a 1
        expected[6] = np.log1p(np.exp(-abs(WIDE)))
        upper = special.gammaincc(2, SIZES)
        expected[-2] = np.where(upper < 0.5, np.log1p(-np.minimum(upper, 0.5)), expected[-2])
    for number, pair in enumerate(zip(found, expected, strict=True)):
        assert_allclose(*pair, rtol=1e-12, err_msg=f"result {number}")


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (special.expit, 40.0, math.exp(-40)),
        (special.log_expit, -800.0, 1),
        (special.log_ndtr, -1e8, 1e8),
        (special.log_ndtr, 30.0, stats.norm.pdf(30)),
        (special.erfcx, 1e8, -1e-16 / math.sqrt(math.pi)),
        (special.erfcx, 8.01, 16.02 * special.erfcx(8.01) - 2 / math.sqrt(math.pi)),
        (special.rgamma, -3.0, -6),
        (special.j1, 0.0, 0.5),
        (lambda y: special.xlogy(0, y), 0.0, 0),
        (lambda x: special.logsumexp(np.array([x, -np.inf])), 1.0, 1),
        (lambda x: special.logsumexp(x + np.full(2, -np.inf)), 1.0, 0),
        (lambda x: stats.gamma.pdf(x, 0.5), -1.0, 0),
    ],
)
def test_slopes(function, x, slope):
    assert_allclose(strictly(pijit.grad, function, "numpy", 0)(x), slope, rtol=1e-12)


def test_math_gamma_is_differentiated_without_scipy():
    script = """if True:
        import math, sys, pijit
        slope = pijit.grad(lambda x: math.lgamma(x), backend="numpy", fullgraph=True)(1.0)
        assert abs(slope + 0.5772156649015329) < 1e-15 and "scipy" not in sys.modules
    """
    python("-c", script)


def test_the_worker_differentiates_a_library_ufunc():
    x = pijit.Tensor(SIZES, requires_grad=True)
    jitted = pijit.jit(lambda x: special.j0(x).sum(), wait=True)
    for _ in range(3):
        x.grad = None
        jitted(x).backward()
        pijit.wait()
        assert_allclose(x.grad, -special.j1(SIZES))
