"""`array.array`, `bytearray` and `memoryview` hold Python numbers, and check what is stored."""

from array import array

import numpy as np
import pytest
from behaviour import opaque
from exactness import cases, check_case, exactly
from oracle import BACKENDS, assert_close, assert_gradients, differences, strictly

import pijit

WHOLE = cases("""
d[0], f[1], i[-1], b[2], m[1], len(d), bool(b), d.typecode, i.itemsize, m.format, sum(d), max(i), d
d[0] = 3 ;; f[1] = 0.1 ;; i[2] += True ;; b[0] = np.int64(255) ;; m[0] -= 1 ;;
    d[1] = np.float32(0.1) ;; f[1]
d[1:4], i[::-2], b[1:], d + d, 2 * i, b * -1, b + b"ab", d == d, b != b"x", 3 in i, i.count(3),
    i.index(3)
d[:2] = d[2:4] ;; b[::2] = bytearray(3) ;; b[1:3] = b"xy" ;; i.reverse() ;; i.tolist(),
    list(reversed(b))
array("d", [1, d[0]]), array("f", d), array("i", range(9)), array("H", bytes(4)),
    array("l", (x * 2 for x in i))
bytearray(3), bytearray(b"abc"), bytearray([1, b[0]]), bytearray(b), array("d", [0.0]) * i[1],
    array("q")
a = array("f") ;; a.append(d[1]) ;; a.extend([1, 2.5]) ;; a += f ;; a[0] *= 3 ;; a.pop(),
    a, a[1:], len(a)
x = np.frombuffer(d) ;; x[0] = 9 ;; np.asarray(i)[1] = 4 ;; d[0], np.array(f),
    np.asarray(b, float), x
""")
LEFT_TO_CPYTHON = cases("""
d[0] = 1 ;; i[0] = 2**15 ;; 0
b[0] = i[0] - 9 ;; 0
i[0] = d[0] ;; 0
d[0] = "a" ;; 0
f[0] = d[1] * 1e300 ;; 0
d[0] = 2 ;; d[len(d)]
d[1.0]
d[:2] = d[:3] ;; 0
d + f
d *= 2 ;; 0
i.index(77)
300 in b
d[0] += 1 ;; d.append(d[0]) ;; d[-1] *= 2 ;; d.pop(0)
array("b", [i[1] * 100])
m[1:][0] = 5 ;; m[1]
""")


def given():
    numbers = [0.5, -1.25, 3.0, 0.1, 7.0, 2.0]
    found = array("d", numbers), array("f", numbers), array("h", [1, 3, -2, 3, 9, 0])
    found += bytearray(b"abcdef"), memoryview(array("i", range(12)))[::2]
    return dict(zip("dfibm", found, strict=True))


@pytest.mark.parametrize("body", WHOLE)
def test_a_step_is_captured(body):
    check_case(body, given)


@pytest.mark.parametrize("body", LEFT_TO_CPYTHON)
def test_errors_and_the_rest_are_cpythons_own(body):
    check_case(body, given, is_whole=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_loops_fill_and_grow_them(backend):
    def primes(limit, gaps):
        sieve, found = bytearray([1]) * limit, array("I")
        for n in range(2, limit):
            if sieve[n]:
                sieve[n * n :: n] = bytearray(len(range(n * n, limit, n)))
                found.append(n)
        for n, (prime, gap) in enumerate(zip(found, gaps, strict=False)):
            gaps[n] = gap + prime / 3
        return sieve, found

    exactly(primes, 200, array("f", range(30)), backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_cpython_can_resize_one_after_a_graph_has_used_it(backend):
    def grow(samples):
        for each in samples:
            if each > 2:
                samples.append(each - 2)
        for n in range(len(samples)):
            samples[n] += 1
            if samples[n] > 6:
                samples.pop()
                samples.append(1 / (n - 5))

    exactly(grow, array("d", range(8)), backend=backend, is_whole=False)


def test_a_write_to_read_only_memory_raises():
    def clear(view):
        view[0] = 0

    exactly(clear, make=lambda: [memoryview(b"ab")], is_whole=False)


def smoothed(x, given, pause=lambda value: None):
    made, grown = array("d", [0.0]) * len(x), array("d", x[:1])
    for n in range(len(x)):
        given[n] *= x[n]
        made[n] = made[n - 1] * 0.5 + given[n] ** 2
    pause(1.0)
    return sum(made) * grown[0] + given[1]


def test_gradients_flow_through_items():
    x = np.linspace(0.3, 1.4, 6)
    gradient = strictly(pijit.grad, smoothed, "numpy")(x, array("d", range(6)))
    assert_gradients(lambda x: smoothed(x, array("d", range(6))), [x], [gradient])


def test_a_gradient_through_one_that_cpython_holds_is_right_or_refused():
    x, gradient = np.linspace(0.3, 1.4, 6), pijit.grad(smoothed, wait=True, backend="numpy")
    try:
        found = gradient(x, array("d", range(6)), opaque)
    except pijit.GradientError:
        return
    assert_close(found, differences(lambda x: smoothed(x, array("d", range(6))), x), 1e-6)


def test_a_gradient_that_cpython_stores_into_its_memory_is_refused():
    def first(x, given):
        np.frombuffer(given)[:] = x * opaque(2)
        return given[0] + x[1]

    with pytest.raises(pijit.GradientError):
        pijit.grad(first, wait=True, backend="numpy")(np.ones(2), array("d", [0, 0]))
