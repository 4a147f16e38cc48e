"""Every NumPy function that has a definition, against NumPy itself.

A table has one expression a line, or several apart by semicolons, over the names of `inputs`.
"""

import cmath
import itertools
import math
import operator
import re

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly

import pijit
from pijit.ops.functions import registry

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_backends = pytest.mark.parametrize("backend", BACKENDS)


def inputs(rows=3, columns=4):
    random = np.random.default_rng(rows)

    def floats(*shape):
        return random.uniform(0.1, 0.9, shape)

    def integers(dtype, high=9):
        return random.integers(0, high, (rows, columns)).astype(dtype)

    return {
        "A": floats(rows, columns),
        "B": floats(rows, columns),
        "F": np.asfortranarray(floats(rows, columns)),
        "S": floats(2 * rows, 3 * columns)[::-2, 1::3],
        "T": floats(2, rows, columns),
        "Q": floats(columns, columns),
        "G": floats(20 * rows + 7, 20 * columns + 3),
        "H": floats(20 * columns + 3, 45),
        "E": floats(0, columns),
        "v": floats(columns),
        "u": floats(rows),
        "z": np.array(0.7),
        "s": np.float64(0.6),
        "p": 0.3,
        "A4": floats(rows, columns).astype(np.float32),
        "s4": np.float32(0.4),
        "I": integers(np.int64) - 3,
        "I1": integers(np.int8, 127),
        "U1": integers(np.uint8, 256),
        "U4": integers(np.uint32, 3),
        "M": integers(int, 2) > 0,
        "m": np.arange(rows) != 1,
        "j": random.integers(-3, 3, rows + 2),
        "k": np.int32(2),
        "n": rows - 1,
    }


def lines(text):
    return [expression.strip() for expression in re.split("[;\n]", text) if expression.strip()]


DIFFERENTIABLE = {
    "operators": """
        A + v; A - u[:, None]; T * S; F / A; A ** B; A % (B / 3); A // 0.25; -S; +F; abs(A - 0.5)
        2 - A; 2 / A; 2 ** A; A ** 2; A ** 3; A ** -2; A ** 0.5; A ** 0; A ** 1; A ** -1.5; A ** n
        z + z; z * s; s / p; p - z; A * p; A ** p; pow(A, 2); divmod(A, 0.25)[1]; E + v; A * I
        A * M; A + [[1.0]]; -z; abs(s); z ** 2; s ** 3; operator.abs(A); A * A.shape[0]
    """,
    "smooth_ufuncs": """
        np.exp(A); np.exp2(A); np.expm1(A); np.log(A); np.log2(A); np.log10(A); np.log1p(A)
        np.sin(A); np.cos(A); np.tan(A); np.sinh(A); np.cosh(A); np.tanh(A); np.arcsin(A)
        np.arccos(A); np.arctan(A); np.arcsinh(A); np.arccosh(1 + A); np.arctanh(A); np.sqrt(A)
        np.cbrt(-A); np.square(A); np.reciprocal(A); np.arctan2(A, -v); np.hypot(A, v)
        np.logaddexp(A, v); np.power(A, v); np.deg2rad(A); np.radians(s); np.rad2deg(A)
        np.degrees(p); np.exp(z); np.sqrt(p); np.conj(A); np.subtract.outer(u, A)
    """,
    "piecewise": """
        np.maximum(A, v); np.minimum(A, 0.5); np.fmax(A, B); np.fmin(A, B); np.fabs(A - B)
        np.copysign(A - 0.5, B - 0.5); np.fmod(-A, B / 3); np.sign(A) * A; np.floor(3 * A) * A
        np.clip(A, 0.3, 0.6); np.clip(A, None, v); A.clip(B); A.clip(max=p); np.clip(A, v, B)
        np.where(M, A, v); np.where(A > B, 0, A); np.where(I, p, z); np.where(p > 0, s, z)
        np.round(A, 1) * A; np.around(30 * A, -1); A.round(); np.real(A); A.real; np.imag(A) + A
        A.imag; A.conj(); A.conjugate(); np.multiply(A, v, np.empty_like(A))
        np.exp(v, out=np.zeros(A.shape)); np.add(A, B, out=(np.ones_like(A),))
        operator.iadd(A * 2, v); operator.imul(A.copy(), B); operator.ipow(A + 1, 2)
    """,
    "python_numbers": """
        p + 1; p * p; 1 / p; p ** 2; p ** p; p % 0.25; p // 0.25; -p; abs(p); p * n; float(s)
        float(z); z.item(); v[:1].item(); math.log(p); math.log(s, p); math.radians(p)
        math.degrees(s); math.atan2(p, s); math.copysign(p, -s); math.fmod(s, 0.25)
        math.acosh(1 + p); math.hypot(p, s); math.pow(p, s); np.float64(p)
    """
    + ";".join(
        f"math.{name}(p)"
        for name in "acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 fabs log10 "
        "log1p log2 sin sinh sqrt tan tanh".split()
    ),
    "creation": """
        np.array(A); np.array([p, s, z]); np.array([[p, 1], [2, v[0]]]); np.array([v, 2 * v])
        np.array(v, ndmin=3); np.asarray(p); np.asanyarray(S); np.ascontiguousarray(F); np.copy(S)
        np.ascontiguousarray(s); F.copy(); s.copy(); np.copy(s); A.astype(float); np.array(s)
        np.astype(A, np.float64); np.full((2, 3), p); np.full(A.shape, v); np.full((), s)
        np.full_like(A, z); np.linspace(p, s, 5); np.linspace(0, p, n, endpoint=False)
        np.linspace(v, 2, 3); np.linspace(p, s, 1); np.linspace(p, s, 0)
        np.linspace(v, 2, 3, axis=1)
    """,
    "sums": """
        np.sum(A); T.sum(0); T.sum(axis=-1, keepdims=True); np.sum(T, (0, 2)); T.sum(()); S.sum(1)
        F.sum(0); E.sum(); E.sum(0); E.sum(1); z.sum(); np.sum(p); A.sum(initial=p); z.sum(0)
        np.sum(z, keepdims=True); np.sum([p, s]); np.prod(A); T.prod(1); np.prod(T, (0, -1))
        E.prod(0); np.prod(A * M, 1); np.add.reduce(A); np.multiply.reduce(A, 1); G.sum(0); G.sum(1)
        np.cumsum(A); T.cumsum(1); np.cumsum(S, -1); np.cumsum(z); E.cumsum(0); np.cumprod(A)
        T.cumprod(1); np.cumprod(A * M, 1)
    """,
    "statistics": """
        np.max(A); T.max(1); np.amax(T, (0, 2), keepdims=True); np.min(S, -1); F.min(); z.max()
        np.amin(A, 0); A.max(1, initial=0.6); E.max(1); A[A > 2].min(initial=p); E.max(0, initial=p)
        np.maximum.reduce(A); np.minimum.reduce(A, None); np.mean(A); T.mean((0, 1))
        S.mean(1, keepdims=True); z.mean(); np.var(A); T.var(1, ddof=1)
        np.std(T, (1, 2), keepdims=True); F.std(0); np.linalg.norm(T); np.linalg.norm(A, axis=1)
        np.linalg.norm(v, 1); np.linalg.norm(A, np.inf, 0, True); np.linalg.norm(A, 'fro')
        np.linalg.norm(v, -np.inf); np.linalg.norm(E, np.inf, 0); np.linalg.norm(v, 3)
        np.linalg.norm(v, 0); np.linalg.norm(A, 1 + p, 1); np.linalg.norm(u, k)
    """,
    "products": """
        v @ v; A @ v; u @ A; A @ Q; A.T @ B; S @ F.T; T @ v; T @ Q; u @ T; A.T @ T; T @ T.mT
        T[:, None] @ T.mT; E @ Q; E.T @ E; E @ v; v[:0] @ v[:0]; np.matmul(A, I.T); np.dot(A, v)
        A.dot(Q); np.dot(p, A); np.dot(z, s); np.dot(T, T.mT); np.dot(u, T); np.vdot(A, S)
        np.outer(u, v); np.outer(A, p); A[:, :1] @ v[None]; A[::-1] @ v[::-1]
    """,
    "large_products": """
        G @ H / 20; H.T @ G.T / 20; G.T @ G / 20; G @ H[:, 3]; G[2] @ H; G[::2, ::2] @ H[::2] / 20
        G[::-1] @ H[:, ::-1] / 20; G[1:, 2:] @ H[2:, 3:] / 20; G[:, 0] @ G
        G.ravel() @ G.ravel() / 99; np.stack([G, -G]) @ np.stack([H, H * H]) / 20
        H.T @ np.stack([G.T, -G.T]) / 20; np.broadcast_to(G[0], G.shape) @ H / 20; G[:, :0] @ H[:0]
    """,
    "views": """
        A.reshape(-1); S.reshape(A.shape[1], -1); np.reshape(T, (-1, 2), order='F'); z.reshape(1, 1)
        v[:1].reshape(()); s.reshape(()); E.reshape(2, 0); np.ravel(F); S.ravel('F'); T.flatten()
        np.ravel(p); T.T; z.T; s.T; np.transpose(T, (1, 2, 0)); T.transpose(0, -1, 1); A.transpose()
        np.swapaxes(T, 0, -1); A.swapaxes(1, 1); np.matrix_transpose(T); np.moveaxis(T, 0, -1)
        np.moveaxis(T, (0, 1), (2, 0)); np.expand_dims(A, (0, -1)); np.expand_dims(s, 0)
        np.squeeze(A[None, :, :1]); A[None].squeeze(0); v[:1].squeeze(); np.atleast_1d(p)
        np.atleast_2d(v); np.atleast_2d(z, A)[0]; np.broadcast_to(v, T.shape)
        np.broadcast_to(p, ()); np.flip(T); np.flip(A, -1); np.flip(E, 0); np.flip(z)
        np.split(T, 2)[1]; np.split(A, [1, -1], axis=1)[1]
    """,
    "rearranging": """
        np.concatenate([A, E, S]); np.concatenate((A, F, I), -1); np.concatenate([A, v, p], None)
        np.concatenate(T); np.concatenate([v, [p, 1]]); np.stack([A, S], -1); np.stack([p, s, z])
        np.vstack([v, A]); np.hstack([p, v, u]); np.hstack((A, B)); np.roll(A, 5); np.roll(A, -1, 1)
        np.roll(T, (1, -7), (0, 2)); np.roll(v, n); np.roll(E, 1, 0); np.roll(v, k); np.roll(z, 1)
        np.repeat(A, 2); A.repeat(n, 1); np.repeat(s, 3); np.repeat(A, 0, 0)
        np.repeat(T, [0, 3], 0); np.repeat(u, U4[:, 0]); np.triu(A); np.tril(T, -1); np.triu(v, 1)
        np.tril(A, k); np.diag(v); np.diag(v, -2); np.diag(A); np.diag(S, 1); np.diag(A, -9)
        np.diag(A, k); np.diag(v[:0], 1)
    """,
    "basic_indexing": """
        A[1]; A[-1, 2]; A[1, 2, ...]; T[..., 0]; T[1, ..., None]; A[None, :, None]; A[()]; z[()]
        z[...]; z[None]; s[()]; A[1:, :-1]; S[::-1, ::2]; A[:, 3:0:-2]; A[2:1]; A[-99:99]; v[99::-3]
        v[:-99:-1]; A[n]; A[n, :n]; A[-n:, k]; v[k:]; v[:I[0, 0]]; v[I[0, 1]::-1]; v[::k]; v[::-k]
        v[1::k - 3]; v[::n]; v[U4[0, 0]]; v[U4[0, 0] : U4[0, 1]]; A[j[0], j[1]]; E[:, 1]; E[::-1]
        A[slice(1, None)]; v[v.argmax()]; v[np.array(1)]; A[np.array(1), np.array(2)]
        A[np.array(1)]
    """,
    "advanced_indexing": """
        v[j]; A[j]; S[:, j]; A[j, j[::-1]]; A[j[:, None], j]; v[U4]; v[[0, 0, -1]]; v[[]]; A[j, 1]
        T[0, :, j]; T[:, j, j]; T[[0, 1], :, [1, 2]]; T[..., j, None]; T[[1], None, j]
        A[[[0], [1]]]; T[:, 1, ..., j]; A[range(2), range(2)]; A[1:, j]; A[M]; A[m]; A[m, 1:]
        T[:, M]; T[1, m]; A[A > 2]; A[A > 0.4].sum(); A[M] * B[M]; A.T[:, m]; A[m, 0]
        A[np.nonzero(M)]; F[M].mean(); A[np.arange(len(A)), A.argmax(1)]; T[[True, False]]
        v[v > 0.3][::-1]; E[E > 0]
    """,
}
DISCRETE = {
    "constructors": """
        np.zeros(3); np.zeros((n, 2), int); np.zeros(()); np.ones(A.shape, bool); np.ones((k, 0))
        np.zeros_like(I1); np.ones_like(A, np.float32); np.zeros_like(p); np.ones_like(A, shape=2)
        np.empty((n, 2)).shape; np.empty_like(U1).dtype; np.ndarray((2, n), np.int32).shape
        np.full(2, n); np.full(2, True); np.full(n, p, int); np.full_like(I, 2.7); np.arange(n)
        np.arange(2, 9, n); np.arange(n, -3, -2); np.arange(k); np.arange(9, 0, -k)
        np.arange(0, 1, 0.1); np.arange(p, 4); np.arange(n, dtype=np.float32); np.arange(n, 0)
        np.arange(s4, 3); np.arange(stop=n); np.linspace(0, 9, n, dtype=int); np.linspace(s4, 1, 4)
        np.linspace(0, 1); np.eye(n); np.linspace(0, p, 4, retstep=True); np.eye(n, 4, -1, int)
        np.identity(n); np.tri(n, 3, 1); np.array([]); np.array([1, n]); np.array([s4, 1])
        np.array([True, k]); np.array(range(3))
    """,
    "conversions": """
        A.astype(np.float32); (9 * A).astype(int); I.astype(np.uint8); I.astype(bool)
        M.astype('f4'); s.astype(int); z.astype(np.float32); np.asarray(I, float); int(9 * s)
        int(k); float(n); bool(s); bool(v[:1]); operator.truth(p); not z; k.item(); M[0, 0].item()
        round(9 * p); math.floor(-p); math.ceil(s); math.trunc(-9 * p); math.isnan(p); math.isinf(s)
        math.isfinite(z); np.bool_(p); np.int8(n); np.int16(k); np.int32(9 * p); np.int64(s)
        np.uint8(k); np.uint16(n); np.uint32(k); np.uint64(n); np.float32(p); np.float32(A)
        np.shape(p); T.shape; np.ndim(T); z.ndim; np.size(A, 1); T.size; A4.dtype; len(T)
    """,
    "integer_operators": """
        n + 1; n - 7; n * n; n / 2; -n // 2; -n % 3; n ** 2; n << 3; n >> 1; n & 3; n | 4; n ^ 1; ~n
        n == 2; n != p; n < 3; A < v; p <= s; k > n; I >= 0; divmod(I, -2); ~M; M & m[:, None]
        M | True; M ^ M[0]; U1 << 1; I1 >> k; U1 + 200; I1 * 3; -U1; U1 / 2; I ** 2; I1 ** 3
        2 ** U4; M + M; M * 2; M ** 2; M ** 3; M ** M; M ** 0.5; U1 > -1; I1 == 1000; U1 / 1000
        I1 + U1; I1 + k; U4 - I1; A4 * p; A4 * s; A4 + z; A4 * I1; A4 * I; s4 + 1; s4 * p; k * p
        k / k; k + True; np.add(p, n); np.add(n, n); np.add(I1, I1, dtype=float); np.sqrt(U4)
        np.sqrt(n); np.logical_and(I1, 1000); np.logical_or(p, M)
        np.less(I, 2, out=np.zeros(I.shape))
    """,
    "typed_functions": """
        I1.sum(); U1.sum(0); M.sum(1); A4.sum(); I1.sum(dtype=np.int8); A4.sum(0, float); U1.prod(1)
        I1.cumsum(1); M.cumsum(); U1.max(0); M.min(); I.mean(); M.mean(0); A4.mean(1); I1.var()
        A4.std(0); U1.std(ddof=1); np.any(M); M.all(0); I.any(1, keepdims=True); np.all(E); E.any(0)
        np.logical_or.reduce(M); np.logical_and.reduce(I, 1); np.argmax(A); F.argmax(); I.argmax(0)
        np.argmin(T, -1, keepdims=True); M.argmin(1); T.argmax(keepdims=True); z.argmax(); E.mean(0)
        I @ I.T; I1 @ I1.T; M @ M.T; A4 @ A4.T; A4 @ v; np.dot(A4, p); np.outer(I1, U1)
        G.astype('f4') @ H.astype('f4'); np.linalg.norm(I); np.linalg.norm(A4)
    """,
    "typed_selection": """
        np.where(M, I1, 1); np.where(M, A4, p); np.where(M, 1, 0.5); np.where(M, True, False)
        np.where(M); M.nonzero(); np.flatnonzero(I); np.nonzero(T > 0.5); np.clip(I1, 2, 50)
        np.clip(U1, -1, 300); np.clip(I, p, 2); np.clip(A4, p, 1); np.clip(p, 0, 1); np.round(I)
        np.round(I1, -1); U1.clip(-n, 99 * n); np.round(A4, 2); np.concatenate([I1, U1])
        np.hstack([A4, A]); np.triu(M); np.stack([I, I], dtype=float); np.diag(m); np.tril(I1)
        np.imag(I); np.real(p); np.imag(n)
    """,
}
TABLES = {name: lines(text) for name, text in (DIFFERENTIABLE | DISCRETE).items()}
UFUNCS = [target for target in registry.DEFINITIONS if isinstance(target, np.ufunc)]
TABLES["complex"] = [
    *("np.angle(A + 1j * B)", "complex(p, s)", "np.complex64(p)", "np.complex128(s)"),
    *(f"cmath.{name}(p + 2j)" for name in "cos cosh exp log sin sinh sqrt tan tanh".split()),
]
TABLES["outer"] = [
    f"np.{f.__name__}.outer(U4[0], j + 3)" for f in UFUNCS if f.outer in registry.DEFINITIONS
]


def function_of(expressions, values):
    """A function that returns all the expressions, and its arguments, float64 ones first."""
    words = set(re.findall(r"(?<![.\w])\w+", " ".join(expressions)))
    names = sorted(words & set(values), key=lambda name: (not is_double(values[name]), name))
    source = f"lambda {', '.join(names)}: ({', '.join(expressions)},)"
    scope = {"np": np, "math": math, "cmath": cmath, "operator": operator}
    return eval(source, scope), [values[name] for name in names]


def is_double(value):
    return np.result_type(value) == np.float64


def check_together(check, expressions):
    """One compile serves a whole table. Only after a failure is each line tried alone."""
    try:
        check(expressions)
    except Exception as error:
        failures = []
        for expression in expressions:
            try:
                check([expression])
            except Exception as own:  # noqa: BLE001 - reported below
                failures.append(f"{expression}: {own!r:.400}")
        raise AssertionError("\n".join(failures) or f"only together: {error!r}") from error


def check_values(expressions, backend, *samples, **closeness):
    def check(chosen):
        plain, _ = function_of(chosen, samples[0])
        jitted = strictly(pijit.jit, plain, backend)
        for values in samples:
            _, args = function_of(chosen, values)
            assert_same(call_compiled(jitted, backend, *args), plain(*args), **closeness)

    check_together(check, expressions)


@on_backends
@pytest.mark.parametrize("table", TABLES)
def test_values_with_static_and_then_symbolic_sizes(table, backend):
    check_values(TABLES[table], backend, inputs(), inputs(5, 7), inputs(4, 9), scale=1)


def test_the_tables_reach_every_definition(monkeypatch):
    reached = set()

    def definition_of(target):
        reached.add(target)
        return registry.DEFINITIONS.get(target)

    monkeypatch.setattr(registry, "definition_of", definition_of)
    for expressions in TABLES.values():
        function, args = function_of(expressions, inputs())
        strictly(pijit.jit, function, "numpy")(*args)
    missed = set(registry.DEFINITIONS) - reached - set(UFUNCS)  # which have tests of their own
    assert not sorted(map(registry.name_of, missed))


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0.0, np.finfo(dtype).tiny, 0.3, 0.5, 1, 1.5, 2, 2.5, 7, 80, np.finfo(dtype).max]
        return np.array([*sizes, *np.negative(sizes), np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    numbers = [limits.min, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max]
    return np.array([number for number in numbers if number >= limits.min], dtype)


def compiled_forms(expressions, values):
    """Those that NumPy accepts, and does not compute in float16."""

    def is_compiled(expression):
        function, args = function_of([expression], values)
        try:
            return function(*args)[0].dtype != np.float16
        except (TypeError, ValueError, OverflowError):
            return False

    return list(filter(is_compiled, expressions))


@on_backends
@pytest.mark.parametrize(
    "dtypes", ["f8 f8", "f4 f4", "i8 i8", "i1 i1", "u1 u1", "u8 u8", "u8 i8", "? ?", "i4 u2"]
)
def test_ufuncs_on_edge_values(dtypes, backend):
    first, second = (edge_values(np.dtype(name)) for name in dtypes.split())
    grid = np.meshgrid(first, second)
    values = {"x": grid[0].ravel(), "y": grid[1].ravel(), "w": first}
    calls = [f"np.{f.__name__}({'w' if f.nin == 1 else 'x, y'})" for f in UFUNCS if not f.signature]
    calls += ["x ** (y & 63)", "w ** 2", "w ** 3", "w ** 0.5", "w ** -1", "w ** -2", "w ** 0"]
    if first.dtype.kind != "f":  # NumPy leaves 1 / 0 to the processor's float-to-int conversion
        calls[calls.index("np.reciprocal(w)")] = "np.reciprocal(w[w != 0])"
    calls = compiled_forms(calls, values)
    # Which of two zeros is the greater is left open by NumPy.
    unordered = [call for call in calls if "max" in call or "min" in call]
    check_values(unordered, backend, values)
    check_values([c for c in calls if c not in unordered], backend, values, signed_zeros=True)


@on_backends
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_on_special_values(dtype, backend):
    rows = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 0, 1], repeat=3)), dtype)
    values = {"x": rows, "y": np.pad(rows, ((0, 0), (20, 30)), constant_values=1)}
    names = "sum prod max min argmax argmin mean var any all cumsum cumprod".split()
    calls = [f"{x}.{name}({axis})" for name in names for x, axis in ["x1", "x0", "y1"]]
    check_values([*calls, "x @ x.T", "np.clip(x, x[::-1], 1)"], backend, values, scale=1)


SCALARS = [True, 3, 2.5, np.True_, np.int8(3), np.uint64(3), np.float32(2.5), np.array(3, "u2")]


@pytest.mark.parametrize("dtype", "? i1 u1 i2 u4 i8 u8 f4 f8".split())
def test_promotion_with_every_kind_of_scalar(dtype):
    values = {"x": np.array([1, 2, 5]).astype(dtype)} | {f"c{i}": c for i, c in enumerate(SCALARS)}
    forms = "x + C; C / x; x[0] * C; x ** C; x < C; x & C; np.where(x > 1, x, C); np.clip(x, C, 4)"
    forms += "; np.maximum(C, x[0]); np.dot(x, C); np.array([x[0], C]); np.hstack([x, C])"
    calls = [form.replace("C", f"c{i}") for form in lines(forms) for i in range(len(SCALARS))]
    check_values(compiled_forms(calls, values), "numpy", values)


def objective_of(expressions, values):
    function, args = function_of(expressions, values)
    return lambda *args: scalar_of(*function(*args)), args, tuple(range(sum(map(is_double, args))))


@on_backends
@pytest.mark.parametrize("table", DIFFERENTIABLE)
def test_gradients(table, backend):
    def check(expressions):
        objective, _, argnums = objective_of(expressions, inputs())
        gradient = strictly(pijit.grad, objective, backend, argnums)
        for sizes in [(3, 4), (5, 7), (4, 9)]:
            _, args = function_of(expressions, inputs(*sizes))
            assert_gradients(objective, args, call_compiled(gradient, backend, *args))

    check_together(check, TABLES[table])


@pytest.mark.parametrize("table", DIFFERENTIABLE)
def test_second_derivatives(table):
    def check(expressions):
        objective, args, argnums = objective_of(expressions, inputs())
        gradient = strictly(pijit.grad, objective, "numpy", argnums)

        def steepness(*args):
            total = 0.0
            for part in gradient(*args):
                total = total + np.sum(
                    part * np.cos(np.arange(np.size(part))).reshape(np.shape(part))
                )
            return total

        second = strictly(pijit.grad, steepness, "numpy", argnums)
        assert_gradients(steepness, args, call_compiled(second, "numpy", *args))

    check_together(check, TABLES[table])


# A Tensor that needs a gradient cannot become a Python number or a list item outside `jit`.
LEAVES_TENSORS = re.compile(
    r"math\.|float\(|float64\(|item\(|np\.(as\w*)?array\(|\[p, |full\(|empty_like|out="
)


@pytest.mark.parametrize("table", DIFFERENTIABLE)
def test_eager_tensors(table):
    def check(expressions):
        function, args = function_of(expressions, inputs())
        boxed = [
            pijit.Tensor(x, True) if type(x) is np.ndarray and is_double(x) else x for x in args
        ]
        results = function(*boxed)
        for result, expected in zip(results, function(*args), strict=True):
            found = result.numpy() if isinstance(result, pijit.Tensor) else np.asarray(result)
            assert_same(found, np.asarray(expected), scale=1)
        total = scalar_of(*results)
        if isinstance(total, pijit.Tensor) and total.requires_grad:
            total.backward()
        for position, x in enumerate(boxed):
            if isinstance(x, pijit.Tensor):

                def objective(moved, at=position):
                    return scalar_of(*function(*args[:at], moved, *args[at + 1 :]))

                gradient = np.zeros(x.shape) if x.grad is None else x.grad
                assert_gradients(objective, [args[position]], [gradient])

    check_together(check, [each for each in TABLES[table] if not LEAVES_TENSORS.search(each)])


BAD_INPUT = lines("""
    A + u; M - M; -M; A & 1; ~A; U1 + 300; U1 + -n; I ** -1; I ** I; p / (n - n); n % (n - n)
    p << 1; n << -n; math.sqrt(-p); math.log(p - p); math.exp(1e4 * p); (p - p) ** -1; float(A)
    int(s * np.nan); int(s * np.inf); bool(A); bool(E); A.item(); len(z); round(z); np.int8(300 * n)
    np.add(A); np.add(A, B, out=np.zeros(2)); np.add(A, B, np.zeros_like(I)); np.zeros(-n)
    np.zeros(p); np.zeros(2, 'nothing'); np.full(3, v); np.arange(0, n, 0); np.linspace(0, 1, -n)
    np.eye(p); A.sum(2); A.sum((0, 0)); A.sum([0]); A.sum(p); E.max(); E.argmin(0); A.argmax((0, 1))
    A.cumsum(-3); A[A > 2].max(); np.linalg.norm(T, 2); np.linalg.norm(v[:0], -np.inf); A @ A; A @ p
    u @ v; T @ T; np.dot(A, u); np.vdot(u, v); A.reshape(5, -1); A.reshape(-1, -1); E.reshape(0, -1)
    A.reshape(p); A.transpose(0); A.transpose(0, 0); v.mT; A.squeeze(0); np.expand_dims(A, 3)
    np.flip(A, 2); np.broadcast_to(A, v.shape); np.concatenate([A, v]); np.concatenate([A, A.T])
    np.concatenate([]); np.concatenate([z, z]); np.stack([u, v]); np.split(v, 3); np.roll(A, 1, 2)
    np.repeat(v, -1); np.repeat(v, [1, 2]); np.repeat(u, I[:, 0] - 9); np.diag(T); np.where(M, A)
    np.where(m, A, B); A[99]; A[-99]; A[0, 0, 0]; A[..., ...]; A[p]; A[v]; A['x']; A[n + 1]
    A[k + 9]; A[j + 9]; A[j - 9]; A[j, j[1:]]; v[m]; A[M.T]; v[::0]; v[::k - k]; v[p:]; E[0]; E[j]
    p[0]; z[0]; np.clip(A, 0); np.clip(A, 0, 1, min=0); np.nonzero(z); A.mean(2); np.mean(z, 0)
    np.eye(2, k=p); np.diag(v, p); np.zeros(True); np.reshape(v, (True, -1))
    np.transpose(A, (0, 1), 2)
""")


@on_backends
def test_bad_input_raises_what_numpy_raises(backend):
    def check(expressions):
        for expression in expressions:
            function, args = function_of([expression], inputs())
            with pytest.raises(Exception) as plain:
                function(*args)
            try:
                pijit.jit(function, wait=True, backend=backend)(*args)
            except plain.type as error:
                assert (type(error), str(error)) == (plain.type, str(plain.value))
            else:
                raise AssertionError(f"{plain.typename} is not raised")

    check_together(check, BAD_INPUT)
