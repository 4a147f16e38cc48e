"""Programs on sparse matrices, each a line of statements that sets `r` from the vector `x`.

They run with the names of sparse arrays, and again with those of sparse matrices. `x` has zeros,
which SciPy drops from many results though they have gradients.
"""

import itertools

import numpy as np
import scipy
from oracle import scalar_of
from scipy import sparse
from scipy.sparse import linalg

X = np.array([0.7, 0.0, -1.3, 0.4, 1.1, 0.0, -0.6, 0.9, 0.25, -0.45, 1.6, 0.8])
ROWS, COLUMNS = np.array(
    [[0, 1, 1, 2, 3, 0, 1, 3, 2, 0, 3, 3], [0, 1, 2, 2, 3, 3, 2, 0, 1, 0, 1, 3]]
)
V = np.array([0.3, -1.0, 0.8, 0.5])
FIXED = np.array([[4.0, -1, 0, 0], [-2, 5, 0, 1], [0, 0, 6, -1], [0, 1, 0, 3]])
PRELUDE = "A = coo((x, (ROWS, COLUMNS)), shape=(4, 4)); B = csr((x[::-1] ** 2, (COLUMNS, ROWS)))"
SYSTEM = "K = (A + 5 * eye(4)).tocsc(); S = (K + K.T + diags(V)).tocsr(); b = x[:4] + V"

BUILDING = """
r = A, B, A.tocsc(), A.tolil(), csc(A), csr(x.reshape(3, 4)), coo((3, 2)), B.asformat("coo")
r = csr((x[:4], [1, 0, 2, 2], [0, 2, 2, 4]), shape=(3, 3)), csc((x[:3], [1, 0, 2], [0, 2, 3]))
r = diags(x[:5]), diags([x[:3], 2.0, x[4:8]], offsets=[-1, 0, 2], shape=(4, 6), format="csr")
r = dia((x.reshape(3, 4), [0, -1, 2]), shape=(5, 4)), sparse.spdiags(x[:4], 1, 4, 4) @ A
r = x[0] * eye(3, 4, k=1), sparse.identity(4, format="csr") - A, A.T, B.T.copy(), -A.conj()
r = sparse.kron(A, eye(3)), sparse.kron(B, x.reshape(3, 4)[:, 2:] + 3), sparse.kron(OUT, A, "csr")
r = sparse.kronsum(A, B, "csc"), sparse.spdiags(x.reshape(3, 4), [0, 1, -1], (4, 5))
r = sparse.bmat([[A, None], [B, OUT]]), sparse.hstack([B, B]), sparse.vstack([A, V[None]], "csr")
r = sparse.block_diag((A, B[:2])), sparse.tril(A), sparse.triu(B, 1, "csr")
r = sparse.block_diag([x.reshape(3, 4), FIXED]), sparse.block_array([[A, B]]), B.tocoo(copy=True)
r = A.todia(), A.tobsr(), bsr((x.reshape(3, 2, 2), [0, 1, 1], [0, 2, 3]), shape=(4, 4))
r = A.reshape(2, 8), B.reshape((-1, 2), order="F"), B.transpose(copy=True), A.ndim
C = A + 1j * B; r = C.real, C.imag, C.conjugate().imag, abs(C + 9 * eye(4)).diagonal()
"""
ARITHMETIC = """
r = A + B, A - A.T, B - OUT, sum([A, B]), 2 * A / x[0], B * x[2], A.multiply(B), B.multiply(V)
r = A @ B, B.T @ diags(x[:4]) @ OUT, A * B, BANDS @ B, BLOCKS @ A, A.dot(B), diags(x[4:8]) @ A
r = (A + B) @ V, x[:4] @ (A @ B), (A - B) @ x.reshape(4, 3), B.power(2), A.astype(float)
r = A.sum(), B.diagonal(), A.diagonal(-1), A.trace(), B.shape, (A + B).format, A.dtype.itemsize
C = B.copy(); C += A; C -= OUT; r = C, A**2, B / (2 + x[:4]), A.mean(), B.toarray()
r = B[1:3], B[:, ::2], B[[3, 0, 3], :][:, np.array([-1, 1])], B[V > 0], B[np.ix_([0, 2], [1, 2])]
r = B[1, 2], B[-1, 0], B[2, 0], A.tocsc()[1:, :-1]
r = B.sum(axis=0), A.sum(1), B + FIXED, FIXED - A, B.todense(), B[[0, 1, 1], [0, 2, 1]], A.mean(0)
C = A / 4; r = C.sin(), C.sinh(), C.tan(), C.tanh(), C.expm1(), C.log1p(), C.arcsin(), C.arctan()
r = (OUT.power(2) * x[0]).sqrt()
"""
ASSIGNING = """
L = lil((4, 4)); L[0, 1] = x[0]; L[1, 1] = x[1]; L[0, 1] += x[2]; L[-1, :] = x[4:8]; r = L, L[0, 1]
L = B.tolil(); L[0, :] = 0; L[:, 3] = 0.0; L[0, 0] = 1; L.setdiag(x[:3], 1); r = L.tocsr(), L @ V
L = B.tolil(); k = np.ix_([0, 2], [2, 3]); E = x[:4].reshape(2, 2); L[k] += E; L[k] -= E.T; r = L
L = lil((4, 4)); L[[0, 1, 0], [2, 3, 2]] = x[:3]; L[2:, :2] = B[:2, :2]; L += A; r = L.tocsc()
L = B.tolil(); L[1, 2] = x[0]; M = A.tolil(); M[:, 3] = 0; r = L, M.tocsr(), (A + B).tolil()
"""
SOLVING = """
r = spsolve(K, b), spsolve(K.tocsr(), x.reshape(4, 3)), spsolve(OUT, b[:, None])
lu = splu(K, permc_spec="NATURAL"); r = lu.solve(b), lu.solve(x.reshape(4, 3), "T"), lu.shape
r = linalg.factorized(K)(b), LU.solve(b, trans="T"), SOLVE(b)
Z = (K + 1j * B).tocsc(); z = spsolve(Z.tocsr(), b) + splu(Z).solve(b * 1j, "H"); r = z.real, z.imag
r = linalg.cg(S, b, rtol=1e-12), linalg.cg(S, b, V, rtol=1e-12, M=diags(1 / S.diagonal()))
r = linalg.gmres(K, b, rtol=1e-12, restart=3), linalg.bicgstab(K.toarray(), b, rtol=1e-12)
w, v = linalg.eigsh(S, 2, which="SA"); r = w, v * v[0]
w, v = linalg.eigsh(S, k=2, M=diags(2 + x[:4] ** 2).tocsc(), sigma=0.0); r = w, v * v[0]
r = linalg.eigsh(S, 3, return_eigenvectors=False)
"""
LINES_OF_MATRICES = "r = B[1], B[:, 2], B[2, [0, 1, 1]], B[[3, 0], -1], B.getrow(-1), A.getcol(2)"
LINES_OF_ARRAYS = "r = B[1], B[:, 2], B[1] @ V, V[:3] @ B[2, [0, 1, 1]], B[1:, 0].sum(), B[0].shape"
HAS_VECTORS = np.lib.NumpyVersion(scipy.__version__) >= "1.15.0"


def lines(*tables):
    return [line for table in tables for line in table.strip().splitlines()]


# Each is some statements, and the flavour of the names in them.
CASES = [
    *itertools.product(lines(BUILDING, ARITHMETIC, ASSIGNING, SOLVING), ("array", "matrix")),
    (LINES_OF_MATRICES, "matrix"),
    *[(LINES_OF_ARRAYS, "array")] * HAS_VECTORS,
]


def program(code, flavour="array", is_traced=True):
    """The function of `x` that runs these statements, after those that make what they name."""
    scope = {
        form: getattr(sparse, f"{form}_{flavour}") for form in "bsr coo csc csr dia lil".split()
    }
    suffix = "_array" * (flavour == "array")
    scope |= {name: getattr(sparse, name + suffix) for name in ("diags", "eye")}
    scope |= {"OUT": scope["csr"](FIXED), "BANDS": scope["dia"](FIXED)}
    scope |= {
        "BLOCKS": scope["bsr"](FIXED, blocksize=(2, 2)),
        "LU": linalg.splu(scope["csc"](FIXED)),
    }
    scope |= {"SOLVE": linalg.factorized(scope["csc"](FIXED)), **globals()}
    scope |= {"spsolve": linalg.spsolve, "splu": linalg.splu}
    steps = [
        PRELUDE,
        *[SYSTEM] * (any(x in code for x in ("linalg", "spsolve", "splu"))),
        *code.split(" :: "),
        "return r",
    ]
    if not is_traced:  # CPython runs a generator that is started after a break
        steps[-1] = "yield [r]"
        steps = [
            "def run():",
            *(f"    {x}" for x in steps),
            "return next(iter(run().__next__, 0))[0]",
        ]
    exec("def f(x):\n    " + "\n    ".join(steps), scope)
    return scope["f"]


def number_of(results):
    parts = results if isinstance(results, tuple) else (results,)
    total = 0.0
    for part in parts:
        if isinstance(part, tuple):
            total = total + number_of(part)
        elif not isinstance(part, str):
            dense = part.toarray() if sparse.issparse(part) else np.asarray(part)
            total = 0.9 * total + scalar_of(dense)
    return total
