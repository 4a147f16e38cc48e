"""Sparse matrices that are built from run-time values, and their solvers, against SciPy."""

import gc
import itertools
import warnings

import numpy as np
import pytest
from function_page import PAGE
from oracle import (
    assert_close,
    assert_gradients,
    call_compiled,
    captured,
    differences,
    strictly,
)
from scipy import sparse
from scipy.sparse import linalg
from seeds import in_the_long_run
from sparse_page import sparse_sections
from sparse_programs import (
    ARITHMETIC,
    ASSIGNING,
    BUILDING,
    CASES,
    HAS_VECTORS,
    SOLVING,
    X,
    lines,
    number_of,
    program,
)

import pijit
from pijit import GradientError
from pijit._support import keeping
from pijit._support.trees import leaves

LINES = lines(BUILDING)[::2], lines(ARITHMETIC)[::2], lines(ASSIGNING)[1:2], lines(SOLVING)
QUICK = [*zip(itertools.chain(*LINES), itertools.cycle(["array", "matrix"])), CASES[-1]]


def objective(*arguments, **options):
    f = program(*arguments, **options)
    return lambda x: number_of(f(x))


def assert_alike(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif sparse.issparse(expected):
        assert (found.nnz, found.dtype) == (expected.nnz, expected.dtype)
        assert_alike(found.toarray(), expected.toarray())
    elif isinstance(expected, str):
        assert found == expected
    else:
        assert_close(np.asarray(found), np.asarray(expected), 1e-9, same=(np.shape, np.result_type))


def assert_gradient(f, x=X, **options):
    value, gradient = pijit.value_and_grad(f, backend="numpy", **options)(x)
    assert_close(value, f(x), 1e-9)
    assert_gradients(f, [x], [gradient], tolerance=1e-5)
    return gradient


@pytest.mark.parametrize(("code", "flavour"), QUICK)
def test_gradients(code, flavour):
    assert_gradient(objective(code, flavour), fullgraph=True)


@pytest.mark.parametrize(("code", "flavour"), [in_the_long_run(*case) for case in CASES])
def test_values_and_both_modes(code, flavour, uncompiled):
    f, g = program(code, flavour), objective(code, flavour)
    assert_alike(captured(f)(X), f(X))
    gradient = assert_gradient(g, fullgraph=True)
    assert_close(gradient, differences(g, X), 1e-6)
    assert_close(captured(lambda x: pijit.jvp(g, (x,), (X + 1,))[1])(X), gradient @ (X + 1))
    recorded = objective(code, flavour, is_traced=False)
    assert_gradient(recorded)
    assert_close(pijit.jvp(recorded, (X,), (X + 1,))[1], gradient @ (X + 1))


@pytest.mark.parametrize("code", [lines(BUILDING)[0], lines(ARITHMETIC)[1]])
def test_a_returned_matrix_is_scipys_own(code):
    assert_alike(captured(program(code))(X), program(code)(X))


@pytest.mark.parametrize("code", [lines(ARITHMETIC)[1], lines(ASSIGNING)[0], *lines(SOLVING)[1::3]])
def test_gradients_where_cpython_runs_the_code(code, uncompiled):
    assert_gradient(objective(code, is_traced=False))


@pytest.mark.parametrize(
    "code",
    [
        "r = linalg.spsolve(K.tocsr() @ K, b)",
        in_the_long_run("r = linalg.cg(S, b, rtol=1e-12)[0]"),
        in_the_long_run("r = linalg.eigsh(S, 2, return_eigenvectors=False)"),
    ],
)
def test_second_order(code, uncompiled):
    pijit.check_grads(objective(code), X + 0.1, order=2)


@pytest.mark.parametrize("page", [in_the_long_run(PAGE, id="page")])
@pytest.mark.skipif(not HAS_VECTORS, reason="the page is written with a recent SciPy")
def test_the_function_page_is_up_to_date(page):
    assert sparse_sections() in page.read_text(), "run `make function-page`"


def test_eigenvectors_have_no_second_order():
    with pytest.raises(GradientError, match="eigenvectors of eigsh"):
        pijit.hessian(objective("v = linalg.eigsh(S, 1)[1]; r = v * v"), backend="numpy")(X)


def rod(k):
    return sparse.diags_array([-k[1:-1], k[1:] + k[:-1], -k[1:-1]], offsets=[-1, 0, 1]).tocsc()


def fixed_at_the_ends(k, steps):
    matrix = rod(k).tolil()
    for n in range(0, steps, 2):
        matrix[n, :] = 0
        matrix[n, n] = 1
    return linalg.spsolve(matrix.tocsr(), k[1:]).sum()


def stepped(k, steps):
    u, factors, total = np.ones(len(k) - 1), linalg.splu(rod(k)), rod(k)
    for _ in range(steps):
        total = total + sparse.diags_array(u**2) / steps
        u = linalg.spsolve(total, np.tanh(factors.solve(u)))
    return u @ u


def assembled_by_items(k, steps):
    matrix = sparse.lil_matrix((len(k) + 1, len(k) + 1))
    for n in range(len(k)):
        matrix[n, n] += k[n]
        matrix[n + 1, n + 1] += k[n]
        matrix[n, n + 1] = matrix[n + 1, n] = -k[n]
    return linalg.spsolve(matrix.tocsr()[1:, 1:], np.ones(len(k))).sum()


def assembled_by_lists(k, steps):
    rows, columns, entries = [], [], []
    for n in range(len(k)):
        for other, sign in ((n, 2.0), ((n + 1) % len(k), -0.3)):
            rows.append(n)
            columns.append(other)
            entries.append(sign * k[n])
    matrix = sparse.csr_array((entries, (rows, columns)), shape=(len(k), len(k)))
    return linalg.gmres(matrix, np.ones(len(k)), rtol=1e-12)[0].sum()


K = np.linspace(1, 2, 41)


@pytest.mark.parametrize(
    "f",
    [
        stepped,
        in_the_long_run(fixed_at_the_ends),
        in_the_long_run(assembled_by_items),
        in_the_long_run(assembled_by_lists),
    ],
)
def test_loops_stay_native(f, unoptimised):
    gradient = call_compiled(strictly(pijit.grad, f, "c"), "c", K, 40)
    assert_gradients(f, (K, 40), [gradient])


@pytest.fixture
def factorisations(monkeypatch):
    """The sizes of the matrices that have been factorised, beyond the tracer's small samples."""
    sizes, splu = [], linalg.splu

    class Solvers:
        SuperLU = linalg.SuperLU

        def splu(matrix, **options):
            sizes.append(matrix.shape[0])
            return splu(matrix, **options)

    monkeypatch.setattr("pijit.ops.primitives.sparse_systems.solvers", lambda: Solvers)
    return sizes


def compliance(k):
    return linalg.spsolve(rod(k), np.ones(len(k) - 1)).sum()


def test_backward_reuses_each_factorisation_and_then_frees_it(factorisations):
    pijit.grad(stepped, backend="numpy", fullgraph=True)(K, 30)
    assert len(factorisations) == 31
    assert not any(type(each) is keeping.Kept for each in gc.get_objects())


def test_a_tensors_backward_reuses_it_too(factorisations):
    k = pijit.Tensor(K, requires_grad=True)
    pijit.jit(compliance, backend="numpy", wait=True)(k).backward()
    assert_gradients(compliance, [K], [k.grad])
    assert len(factorisations) == 1


def test_factorisations_beyond_the_budget_are_made_again(factorisations, monkeypatch):
    monkeypatch.setattr(keeping, "BUDGET", 0)
    gradient = pijit.grad(stepped, backend="numpy", fullgraph=True)(K, 30)
    assert_gradients(stepped, (K, 30), [gradient])
    assert 31 < len(factorisations) < 70


def test_a_matrix_of_tensors_is_returned_and_passed():
    k = pijit.Tensor(K, requires_grad=True)
    matrix = captured(rod)(k)
    assert sparse.issparse(matrix) and matrix.nnz == rod(K).nnz
    captured(lambda a: linalg.spsolve(a, np.ones(40)).sum())(2 * matrix / 2).backward()
    assert_gradients(compliance, [K], [k.grad])


def test_a_transform_hands_back_real_matrices():
    kept = []

    def f(k):
        kept.append(matrix := rod(k))
        id(k)
        return matrix.sum(), matrix

    _, matrix = pijit.grad(f, has_aux=True, backend="numpy")(K)
    assert_alike((matrix, kept[0]), (rod(K), rod(K)))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    "code",
    [
        "r = linalg.spsolve(K.todia(), b) * K.nnz, B.data, A.data",
        "D = sparse.dok_array((4, 4)); D[0, 1] = x[0]; D[0, 1] += x[1]; r = D.tocsr()",
        "d = B.data; B.data *= x[0]; B.data[B.indices == 0] = x[3]; B.data = d**2; r = B, d",
        "import pandas; r = spsolve(K, pandas.Series(V) * x[0]), sparse.csr_matrix(B).sum(1).A1",
        "ilu = linalg.spilu(K) :: M = linalg.LinearOperator((4, 4), ilu.solve) :: "
        "r = linalg.gmres(K, b, M=M, rtol=1e-12, callback=[].append, callback_type='x')",
        "M = linalg.LinearOperator((4, 4), linalg.splu(K).solve); r = linalg.gmres(K, b, M=M)",
        "F = linalg.LinearOperator((4, 4), lambda v: S @ v + x[0] * v.sum()) :: "
        "r = linalg.cg(F, b, rtol=1e-12, M=diags(1 / S.diagonal()))",
        in_the_long_run(
            "F = linalg.aslinearoperator(K); G = linalg.LinearOperator((4, 4), lambda v: 1j * v) "
            ":: r = linalg.gmres(x[0] * F.T @ F + G, b, rtol=1e-12)[0].imag"
        ),
        in_the_long_run(
            "F = linalg.LinearOperator((4, 4), lambda v: id(v) and K @ v) :: "
            "r = linalg.bicgstab(A=F, b=V, x0=b, rtol=1e-12)"
        ),
        in_the_long_run(
            "C = OUT.copy(); C.data = x[:9] :: D = C.T @ C; D *= x[0]; D[0, 0] = x[2] :: r = D"
        ),
    ],
)
def test_gradients_across_breaks(code, uncompiled):
    assert_gradient(objective(code), X + 0.1)


FREE = "D = diags([1.0, -1.0], offsets=[0, 1], shape=(3, 4)); N = csc(D.T @ diags(x[:3] + 3) @ D)"


@pytest.mark.filterwarnings("ignore::scipy.sparse.linalg.MatrixRankWarning")
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("r = linalg.spsolve(diags(x[:4]).tocsc(), b)", r"spsolve\(\) at .*:4.*singular"),
        (f"{FREE} :: r = linalg.spsolve(N + diags([3e-16, 0, 0, 0]), b)", "singular"),
        ("r = linalg.cg(S, b, maxiter=1)", r"cg\(\) at .*:4.*did not converge"),
        ("r = linalg.cg(linalg.aslinearoperator(S), b, maxiter=1)", r"cg\(\) .*not converged"),
        ("r = linalg.eigsh(sparse.kron(eye(3), S, 'csr'), 1)[0]", "repeated"),
        ("r = linalg.spilu(K).solve(b)", "cannot differentiate"),
        ("C = B.T; B.indices[0] = 2; r = C", "changed"),
        ("C = B.T; B.data[0] = x[2]; r = C", "changed"),
        ("L = lil((4, 4)); M = lil(L); L[0, 0] = x[0]; r = M", "may keep values"),
        ("C = OUT.copy(); C[0, 0] = x[0]; r = C", "may keep values"),
        ("D = sparse.dok_array((4, 4)); D.setdefault((0, 1), x[0]); r = D", "setdefault"),
        ("r = linalg.norm(K)", r"norm\(\)"),
        ("r = (A + B).tocsr()[:, :] + diags(x[:4]); r = (r - r).data.sum()", "dropped zeros"),
        (
            "y = x * 1; C = coo((y, (ROWS, COLUMNS))); id(x); y[0] = x[2]; id(x); r = C @ V",
            "changed",
        ),
    ],
)
def test_what_has_no_derivative_is_refused(code, message):
    with pytest.raises(GradientError, match=message):
        pijit.grad(objective(code), backend="numpy")(X)


@pytest.mark.parametrize(
    "code",
    [
        "r = linalg.spsolve(diags(x[:4]).tocsc(), b)",
        "r = linalg.splu(diags(x[:4]).tocsc())",
        "r = linalg.spsolve(K.tocoo(), b)",
        "r = linalg.cg(S, b, maxiter=1)",
        "r = diags([1, -2], offsets=[0, 1], shape=(4, 4)) @ V",
        "r = (diags(x[:4]) + A - A) @ (V + np.array([0, np.inf, 0, 0]))",
        "r = sparse.kron(x[:4].reshape(2, 2), diags([np.inf, 1, 1]), 'csr')",
        "r = (5 * A).astype(int), coo((5 * A).tocsr(), dtype=int)",
        "E = coo((x > -9, (ROWS, COLUMNS))); r = E * 0.5, E.tocsr().tocoo() * 0.5, csr(E) @ V",
        "r = B[4, 0]",
        "y = x * 1; C = coo((y, (ROWS, COLUMNS))); D = C.tocsr(); y[0] = 5; r = C.T, D, C @ V",
    ],
)
def test_warnings_errors_and_shared_memory_are_scipys(code):
    def outcome(f):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = [
                    np.round(x.toarray() if sparse.issparse(x) else x, 9) for x in leaves(f(X))
                ]
            except (IndexError, RuntimeError) as error:
                return repr(error)
        return result, [each.category.__name__ for each in caught]

    np.testing.assert_equal(
        outcome(pijit.jit(program(code), backend="numpy")), outcome(program(code))
    )
