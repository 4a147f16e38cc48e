"""Complex numbers, against plain NumPy and finite differences."""

import cmath

import numpy as np
import pytest
from oracle import central_difference

import pijit

EXPRESSIONS = """
    z + x; z - 2j; z * z[::-1]; z / (x + 3); 1 / z; -z; +z; np.conj(z); z.conj(); z**2; z**3; z**-2
    z**0.5; z ** (0.3 + 1j); x * 1j; np.exp(z); np.log(z); np.sqrt(z); np.sin(z); np.cos(z)
    np.tan(z); np.sinh(z); np.cosh(z); np.tanh(z); abs(z); np.angle(z); z.real; z.imag; z.sum()
    z.mean(); z.var(); z.std(); np.cumsum(z); np.linalg.norm(z); np.linalg.norm(z, 1); z @ z
    np.vdot(z, z * x); np.outer(z, x) @ z; np.where(x > 0, z, 1j); z[[0, 0, 3]]; z[x > 0]
    np.concatenate([z, x]); x.astype(complex); np.array([z[0], 1j, x[1]]); np.full(3, z[1])
    z == z[0]; np.isnan(z); np.isfinite(z); z.astype(bool); np.zeros(2, complex); z * c; z[0] * c
    c * c; c / (c + 1); c**2; abs(c); c.real; c.imag; c.conjugate(); c == 1; cmath.exp(c)
    complex(x[0], x[1]); complex(z[0]); z[0].item(); np.complex64(c); cmath.sqrt(c) * cmath.pi
"""
SOURCES = [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]
everything = eval(f"lambda z, x, c: [{', '.join(SOURCES)}]", {"np": np, "cmath": cmath})


def inputs(length, dtype=np.complex128):
    rng = np.random.default_rng(length)
    z = (rng.normal(size=length) + 1j * rng.normal(size=length)).astype(dtype)
    return z, rng.normal(size=length).astype(z.real.dtype), 0.3 - 0.7j


@pytest.mark.parametrize("backend", ["numpy", "c"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex128, 1e-12), (np.complex64, 1e-4)])
def test_values(backend, dtype, tolerance):
    jitted = pijit.jit(everything, backend=backend, wait=True, fullgraph=True)
    args = inputs(9, dtype)
    for source, got, want in zip(SOURCES, jitted(*args), everything(*args), strict=True):
        assert type(got) is type(want), source
        np.testing.assert_allclose(got, want, rtol=tolerance, strict=True, err_msg=source)
    assert pijit.stats(jitted).native_calls == (backend == "c")


def total(z, x, c):
    results = (np.asarray(result) for result in everything(z, x, c))
    results = (r for r in results if r.dtype != np.complex64)  # too coarse for differences
    return sum(np.sum(np.sin(k + r.real) + np.cos(r.imag * 0.7)) for k, r in enumerate(results))


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_the_gradient_is_the_slope_along_the_real_plus_i_times_the_imaginary_axis(backend):
    args, step = inputs(5), 1e-6
    gradients = pijit.grad(total, (0, 1, 2), backend=backend, wait=True, fullgraph=True)(*args)
    for position, direction in enumerate(inputs(5 + 2)):
        direction = direction[:5] if position < 2 else 1 + 2j

        def at(distance, position=position, direction=direction):
            return total(
                *(a + distance * direction if n == position else a for n, a in enumerate(args))
            )

        slope = np.vdot(gradients[position], direction).real
        rounding = 10 * np.spacing(abs(at(0))) / step  # of the differences themselves
        expected = central_difference(at, step)
        np.testing.assert_allclose(slope, expected, rtol=1e-6, atol=rounding)


def test_a_complex_tensor_gets_the_same_gradient():
    z, _, _ = inputs(5)
    w = pijit.Tensor(z, requires_grad=True)
    np.sum(np.abs(w) ** 2).backward()
    np.testing.assert_allclose(w.grad, 2 * z)


def test_a_loop_that_starts_real_and_turns_complex():
    def escape_time(c):
        z = 0
        for step in range(100):
            z = z * z + c
            if abs(z) > 2:
                return step, z
        return -1, z

    jitted = pijit.jit(escape_time, wait=True, fullgraph=True)
    for c in (0.3 + 0.6j, -0.1 + 0.1j, 2 + 2j):
        assert jitted(c) == pytest.approx(escape_time(c))
    assert pijit.stats(jitted).native_calls == 3


def write_to_the_real_part(z):
    z = z * 2
    z.real[0] = 5
    return z


@pytest.mark.parametrize("f", [np.max, np.sign, np.round, np.prod, write_to_the_real_part])
def test_what_is_not_compiled_runs_plain(f):
    jitted, z = pijit.jit(f, backend="numpy"), inputs(4)[0]
    np.testing.assert_array_equal(jitted(z), f(z))
    assert pijit.stats(jitted).breaks == 1


def test_zeros_and_whole_powers_are_exact():
    def f(z, exponents):
        return z[:, None] ** exponents, abs(1 / z)

    args = np.array([0, 1j, 2 - 1j]), np.array([0, 1, 2, 6, 7])
    jitted = pijit.jit(f, wait=True, fullgraph=True)
    with np.errstate(all="ignore"):
        (powers, sizes), (expected_powers, expected_sizes) = jitted(*args), f(*args)
    np.testing.assert_array_equal(powers, expected_powers)
    np.testing.assert_allclose(sizes, expected_sizes)
    assert pijit.stats(jitted).native_calls == 1
