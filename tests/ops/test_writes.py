"""Writes into arrays, against plain NumPy and finite differences.

A case is the body of a function of `PARAMETERS`, on one line, with `|` between its statements.
"""

import itertools
import re
import warnings

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly
from random_programs import laid_out

import pijit

PARAMETERS = "a, b, v, s, picks, mask, i"
FLOATS = 4  # the leading parameters, which may be differentiated

SUBSCRIPTS = """
    a[1, 2] = s | a[-1, -1] = a[0, 0] * a[1, 2]
    a[i] = v | a[-i, i] = s
    a[i:] = b[i:] * a[i:]
    a[::-2, 1::2] = s
    a[None, ..., 0] = b[:, 1]
    a[()] = v
    a[2:2] = s | a[9:] = v
    a[0] = b[None, None, 1]
    a[0, :3] = [s, 2, v[0]] | a[1, :2] = (1, 2)
    a[picks[0]] = v
    a[picks] = b[picks[::-1]] * s
    a[:, picks] = v[picks] * np.arange(len(picks))
    a[picks, picks[::-1]] = v[picks]
    a[picks[:, None], picks] = v[picks] * np.arange(len(picks))[:, None]
    a[[0, -1, 0], 1:] = b[:3, 1:]
    a[picks, i] = s
    a[picks, None, picks] = v[picks, None]
    a[None, picks] = v
    a[[]] = s
    a[picks] += v
    a[picks] *= a[picks[::-1]]
    a[mask] = s
    a[mask] = b[mask]
    a[mask] *= v[0]
    a[mask] = v[:1]
    a[mask[:, 0]] = v
    a[mask[:, 0]] = s
    a[:, mask[0]] = b[:, :1]
    a.T[mask.T] = b.T[mask.T]
    a[None][:, mask] = s
    a[np.nonzero(mask)] = s
    a[:3][[True, False, True]] = v
    v[np.array(1)] = s
    v[np.array(1)] = np.array(s)
    a[np.array(1)] = v
    a[np.array(1), np.array(2)] += s
"""
UPDATES = """
    a += b | a *= a | a -= v | a /= 2 + b
    a **= 2 | a[0] += s | a[:, 1] *= b[:, 0]
    a[:3, :3] @= b[:3, :3]
    np.add(a, b, out=a) | np.sin(a, b)
    np.multiply(v, s, out=(a,))
    np.exp(a[0], out=a[1])
    np.sum(b, axis=0, out=a[0])
    np.cumsum(a, 1, out=a)
    np.matmul(a[:3, :3], b[:3, :3], out=a[:3, :3])
    a.fill(s) | v[1:].fill(2)
    np.copyto(a, v) | np.copyto(v, s)
    np.add.at(a, picks, v)
    np.add.at(v, picks, b[0, picks])
    np.subtract.at(a, (picks, picks), s)
    np.add.at(a, (slice(None), picks), b[:, picks])
    np.add.at(a, mask, s)
    np.add.at(a, i, v)
    np.add.at(v, 1, s)
    np.add.at(v, [0, 0, 1], v[:3])
    np.add.at(a, slice(1, None), a[:-1])
"""
OVERLAPS = """
    v[1:] = v[:-1]
    v[:-1] = v[1:]
    v[:] = v[::-1]
    v[1:] += v[:-1]
    a[1:-1] = a[2:] - a[:-2]
    a[:3, :3] = a[:3, :3].T
    a[:3, :3] *= a[:3, :3].T
    a -= a[0]
    a /= 2 + a[:, :1]
    a *= a[1, 1]
    a[0], a[1] = a[1], a[0]
    v[0], v[1] = v[1], v[0]
    v[[2, 1, 0]] = v[:3]
    a[:] = a[::-1] * a[:, ::-1]
"""
VIEWS = """
    w = a[1:].T[::-1] | w[0] = s | return w, w * 2
    w = a[0] | old = w * w | a *= b | return old, w * w
    x = a[0, 0] | a[0, 0] = s | return x,
    w = a[0, 0, ...] | a[0, 0] = s | w *= 3 | return w,
    w = a.copy() | a[0] = v | w[1] = s | return w,
    w = a[picks] | w[0] = s | return w,
    w = a.flatten() | w[0] = s | return w,
    w = np.asarray(a) | w[0] = s | return w,
    w = a.astype(float, copy=False) | w[0] = s | return w,
    w = +a | x = a * 1 | w[0] = s | x[1] = s | return w, x
    w = np.zeros(a.shape) | x = np.zeros(a.shape) | w[0] = v | return w, x
    w = np.zeros(a.size) | w.reshape(a.shape)[1:, 0] = a[1:, 1] | return w,
    w = a.copy() | x = w.ravel() | x[::3] *= s | return w, x
    w = np.broadcast_to(v, a.shape) | v[0] = s | return w * b,
    w = np.diag(a) | a[0, 0] = s | return w * 2,
    x, y = np.split(a, [1]) | y += x | return x, y
    w = np.flip(np.swapaxes(a[None], 0, 2)) | w[0] = s | return np.squeeze(w),
    w = np.sin(a) | x = w[1:] | w *= w | x += v | return w, x
    w = np.array(s) | x = w | w *= s | w[()] += v[0] | return x,
    x = a.sum() | y = x | x += s | return x, y
    return np.add(a, b, out=b), b.T
    w = a[mask] | w[...] = w[-1:] | return w,
    table[1:] += v[:2] | return table,
"""
SMOOTH = SUBSCRIPTS, UPDATES, OVERLAPS, VIEWS

CASTS = """
    picks[0] = 2.9 | picks[1] = -2.9 | picks[2] = True
    picks[:3] = 5 * v[:3]
    picks[0] = 7 * s
    picks[0] = 7 * v[0]
    picks[:2] = [1.5, -1.5]
    mask[0] = v | mask[1, 0] = 2 | mask[1, 1] = 0.0
    a[...] = mask | v[:3] = picks[:3]
    mask ^= a > 0 | mask += b > 0
    picks //= 2 | picks <<= 3 | picks %= 5
    w = a.astype(np.float32) | w += b | w[0] = 0.1 | return w,
    w = picks.astype(np.uint8) | w += 250 | w[:2] = picks[:2] - 9 | return w,
    w = picks.astype(np.int8) | w += picks * 100 | return w,
    w = np.zeros(2, np.uint8) | w[0] = 255.5 | w[1] = -0.5 | return w,
    w = np.zeros(2, np.uint8) | w[0] = s - 1 | return w,
    w = np.zeros(3, np.uint8) | w[picks] = np.int64(300) | return w,
    w = np.zeros(3, np.uint8) | w[w == 0] = picks[1] + 300 | return w,
    w = np.zeros(3, np.int8) | w[picks] = picks[1] + 300 | return w,
    w = np.zeros(3, np.uint8) | w[:] = picks[1] - 300 | return w,
    w = np.zeros(3, np.uint8) | w[0] = picks[1] + 300 | return w,
    w = np.zeros(3, np.uint64) | w[0] = 1e19 | return w,
    np.greater(a, b, out=a) | np.add(picks[:3], 1, out=v[:3])
    np.add.at(picks, [0, 0], 2) | np.subtract.at(picks, [1, 1], True)
    np.add.at(mask, ([0, 0], [1, 1]), True)
    np.subtract.at(v, picks, picks.astype(np.uint8))
    w = np.full(3, 2.0**24, np.float32) | np.add.at(w, picks, -picks * 1.0) | return w,
    w = np.ones(3, np.float32) | np.add.at(w, picks, v[0]) | return w,
    w = np.zeros(3, np.uint8) | np.subtract.at(w, picks, np.uint8(1)) | return w,
"""
ERRORS = """
    a[9] = s
    a[0, 0, 0] = s
    a[i + 9] = s
    a[0] = s | a[picks + 9] = s
    w = a.copy() | w[picks + 9] = s
    a[1.0] = s
    a[0] = b
    a[:, 0] = v
    a[0, 0] = v
    a[0, 0] = v[:1]
    a[0, 0] = [s]
    a[0, :2] = [[1, 2]]
    a[mask.tolist()] = b[mask][None]
    np.add.at(np.broadcast_to(v, a.shape)[:0], [], s)
    picks.astype(np.int8)[np.array(0)] = picks[0] + 300
    picks[0] = np.uint64(2**63)
    picks[0] = (picks[0] - 3).astype(np.uint64)
    picks[np.array(0)] = v[0] * np.nan
    picks[0] = np.inf
    picks.astype(np.uint8)[picks] = s * np.nan
    a[mask] = b
    a[mask] = b[mask][None]
    a[mask,] = b[mask][None]
    a[mask] = np.ones(a.size + 1)
    a[mask.T] = s
    a[mask[1:]] = b[0, :1]
    a[mask[:1]] = s
    v += a
    picks += s
    picks /= 2
    mask += 1
    mask -= mask
    np.add(a, b, out=v)
    np.sin(v[:3], out=picks[:3])
    np.copyto(picks, s)
    np.copyto(v, a)
    np.copyto(picks.astype(np.uint8), 300)
    a.fill(v)
    picks[0] = np.nan
    picks[0] = s * np.inf
    picks[0] = v[0] * np.inf
    picks[:2] = [s * np.nan, 1]
    picks[0] = 1e30 * s
    picks[0] = 2.0**63
    picks[0] = 2.0**63 + 0 * s
    picks.astype(np.int8)[0] = 300
    picks.astype(np.int8)[0] = picks[0] + 300
    picks.astype(np.int8)[:] = picks[0] + 300
    picks.astype(np.int8)[:2] = [picks[0] + 300, 1]
    picks.astype(np.uint8)[picks] = -i
    picks.astype(np.uint8).fill(-i)
    np.broadcast_to(v, a.shape)[0] = s
    np.diag(a)[1:] += s
    a.sum()[...] = s
    np.add.at(v, picks + 9, s)
    np.add.at(v, picks, a)
    np.subtract.at(mask, 0, True)
    assert (a > 5).all(), "too small"
    a[0] = s | assert a.sum() > 99
    if a.max() < 5: raise KeyError(i)
"""
# NumPy accepts these. Whether or not they are captured, they must do as it does.
ODD = """
    a[True] = s | b[False] = s
    a[picks, 0] = [[1.0]]
    w = picks.astype(np.int8) | np.copyto(w, picks[0] + 300) | return w,
    np.copyto(v[:2], [[1, 2]])
    w = np.full(1, 2.0**24, np.float32) | np.add.at(w, [0], 1 + 1e-9) | return w,
    a[[0, 1], :2] = [[[1, 2]]]
    a[np.array(1), np.array(2)] = s
    w = np.array(s) | w[...] = v[:1] | return w,
    a[0, 0, ...] = v[:1]
    a[(mask,)] = s
    a[mask, ...] = b[mask][None]
    a[mask.tolist()] = s
    a[(0, 1), (1, 2)] = s
    a[mask & False] = np.ones(0)
    a[picks[:0] + 9] = s
    np.add.at(picks, [0, 0], 1.5)
    np.add.at(v, ..., s)
    np.copyto(a, b, where=mask)
    np.add(a, b, out=a, where=mask)
    a.ravel()[0] = s
    a.T.ravel()[0] = s
    a.T.reshape(-1)[0] = s
    w = a * 2 | w.ravel()[1] = s | return w,
    w = a.T * 2 | w.reshape(-1)[1] = s | return w,
    a[:, ::2].reshape(-1)[1] = s
    w = np.ascontiguousarray(a) | w[0] = s | return w,
"""


def cases(*tables):
    return [line.strip() for table in tables for line in table.strip().splitlines()]


def function_of(case):
    """With a global `table` of its own."""
    lines = [f"def case({PARAMETERS}):", *case.split(" | "), "return ()"]
    scope = {"np": np, "table": np.arange(3.0)}
    exec("\n    ".join(lines), scope)
    return scope["case"]


def arguments(layout="C", n=3, m=4):
    random = np.random.default_rng(n)
    a, b, v, key = (random.uniform(-1, 1, shape) for shape in [(n, m), (n, m), m, (n, m)])
    floats = (laid_out(array, layout) for array in (a, b, v))
    return [*floats, 0.1 * n, np.array([2, 0, -1, 2, 0]), key > 0, 1 + n % 2]


def outcome(call, function, args):
    """All that a caller can see: results, memory with its gaps, and which arrays share it."""
    results = call(*args)
    arrays = [x for x in args if isinstance(x, np.ndarray)] + [function.__globals__["table"]]
    everything = arrays + [x for x in results if isinstance(x, np.ndarray)]
    links = [(x is y, np.shares_memory(x, y)) for x, y in itertools.combinations(everything, 2)]
    return results, [x if x.base is None else x.base for x in arrays], links


def assert_like_numpy(case, backend, *forms):
    function, plain = function_of(case), function_of(case)
    jitted = strictly(pijit.jit, function, backend)
    for form in forms:
        actual = outcome(lambda *x: call_compiled(jitted, backend, *x), function, arguments(*form))
        assert_same(actual, outcome(plain, plain, arguments(*form)), scale=1)


def merged(group):
    """One function that runs each case on copies of the arguments, and returns all that is left."""
    parts = [function_of(case) for case in group]

    def all_cases(a, b, v, s, picks, mask, i):
        results = []
        for part in parts:
            copies = a.copy(), b.copy(), v.copy()
            results += [*part(*copies, s, picks, mask, i), *copies]
        return results

    return all_cases


def groups(size):
    local = [case for case in cases(*SMOOTH) if "table" not in case]
    return [local[start : start + size] for start in range(0, len(local), size)]


@pytest.mark.parametrize("case", cases(*SMOOTH))
def test_into_arguments(case):
    assert_like_numpy(case, "numpy", ("C",), ("F",), ("strided",), ("C", 4, 5), ("F", 7, 6))


@pytest.mark.parametrize("case", cases(*SMOOTH))
def test_into_arguments_natively(case):
    assert_like_numpy(case, "c", (("C", "F", "strided")[len(case) % 3],))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", cases(CASTS))
def test_casts(case, backend):
    assert_like_numpy(case, backend, ())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", cases(ERRORS))
def test_errors(case, backend):
    function, args, plain_args = function_of(case), arguments(), arguments()
    with pytest.raises((ArithmeticError, AssertionError, LookupError, TypeError, ValueError)) as e:
        function(*plain_args)
    with pytest.raises(e.type, match=re.escape(str(e.value)) or None):
        pijit.jit(function, wait=True, backend=backend)(*args)
    assert_same(args, plain_args)


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("case", cases(ODD))
def test_odd_forms(case, layout):
    function = function_of(case)
    jitted = pijit.jit(function, wait=True, backend="numpy")
    assert_same(*(outcome(call, function, arguments(layout)) for call in (jitted, function)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("check", ["assert w.min() > -s", "if (w < -s).any(): raise ValueError"])
def test_checks_on_data_are_captured(check, backend):
    function = function_of(f"w = a.copy() | w[0] = v | {check} | a += w")
    jitted = strictly(pijit.jit, function, backend)
    args, expected = arguments(), arguments()
    args[3] = expected[3] = 2.0
    call_compiled(jitted, backend, *args)
    function(*expected)
    with pytest.raises(AssertionError if "assert" in check else ValueError):
        jitted(*args[:3], -2.0, *args[4:])
    assert_same(args, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_arguments_that_overlap_or_are_read_only(backend):
    def update(x, y):
        x += y
        x *= y

    jitted = pijit.jit(update, wait=True, backend=backend)
    call_compiled(jitted, backend, np.ones(5), np.ones(5))
    for key in (slice(1, None), slice(None, -1), slice(None, 0, -1)):
        actual, expected = np.arange(6.0), np.arange(6.0)
        jitted(actual[1:], actual[key])
        update(expected[1:], expected[key])
        assert_same(actual, expected)
    frozen = np.ones(5)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(frozen, np.ones(5))
    assert_same(frozen, np.ones(5))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_warning_does_not_repeat_a_write(backend):
    def update(x):
        x += 1
        return np.log(x - 1)

    jitted, x = strictly(pijit.jit, update, backend), np.zeros(3)
    with warnings.catch_warnings(action="ignore"):
        call_compiled(jitted, backend, x)
    assert_same(x, np.ones(3))


def objective_of(function):
    def objective(*args):
        return scalar_of(*function(*args), *(x.copy() for x in args[:3]))

    return objective


def on_copies(function):
    return lambda *args: function(*(x.copy() if isinstance(x, np.ndarray) else x for x in args))


@pytest.mark.parametrize("case", [case for group in groups(1) for case in group])
def test_grad(case):
    objective, args, plain_args = objective_of(function_of(case)), arguments(), arguments()
    gradient = strictly(pijit.grad, objective, "numpy", tuple(range(FLOATS)))
    assert_gradients(on_copies(objective), arguments(), call_compiled(gradient, "numpy", *args))
    objective(*plain_args)
    assert_same(args, plain_args, scale=1)


def slope_of(function):
    gradient = pijit.grad(objective_of(function), tuple(range(FLOATS)), backend="numpy")
    return lambda *args: scalar_of(*gradient(*args))


@pytest.mark.parametrize("group", groups(3), ids=lambda group: group[0])
def test_second_order(group):
    slope, args = slope_of(merged(group)), arguments()
    second = strictly(pijit.grad, slope, "numpy", tuple(range(FLOATS)))
    assert_gradients(slope, args, call_compiled(second, "numpy", *args))


@pytest.mark.parametrize("order", [1, 2])
def test_grad_natively(order):
    function = merged(["a[picks] *= a[picks[::-1]] | a[1:] *= a[:-1] | a[mask] = b[mask] * s"])
    objective, args = objective_of(function) if order == 1 else slope_of(function), arguments()
    gradient = strictly(pijit.grad, objective, "c", tuple(range(FLOATS)))
    assert_gradients(objective, args, call_compiled(gradient, "c", *args))


@pytest.mark.parametrize(
    ("group", "backend"),
    [(group, "numpy") for group in groups(3)] + [(group, "c") for group in groups(3)[::8]],
    ids=lambda each: each if isinstance(each, str) else each[0],
)
def test_backward_through_jit(group, backend):
    function, args = merged(group), arguments()
    jitted = strictly(pijit.jit, function, backend)
    for _ in range(2):  # before and after the split forward and backward pair is built
        tensors = [pijit.Tensor(array, requires_grad=True) for array in args[:3]]
        scalar_of(*call_compiled(jitted, backend, *tensors, *args[3:])).backward()
        gradients = [np.zeros(x.shape) if x.grad is None else x.grad for x in tensors]
        assert_gradients(lambda *x: scalar_of(*function(*x)), args, gradients)
        pijit.wait()
    assert_same(args, arguments(), ulps=0)


def test_write_to_a_reshaped_slice_of_a_tensor():
    def function(a):
        flat = a[:, 1:].ravel()
        flat *= flat
        return scalar_of(flat, a)

    a = arguments()[0]
    tensor = pijit.Tensor(a, requires_grad=True)
    pijit.jit(function, wait=True, backend="numpy")(tensor).backward()
    assert_gradients(function, [a], [tensor.grad])
