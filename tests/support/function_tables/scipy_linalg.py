"""scipy.linalg, on the matrices of `linalg.py`."""

import numpy as np
import scipy.linalg
from versions import IS_OLDEST_SCIPY


def gram(a):
    return a @ a.conj().T + np.eye(len(a))


SCOPE = {
    "sla": scipy.linalg,
    "blas": scipy.linalg.blas,
    "lapack": scipy.linalg.lapack,
    "gram": gram,
}

DIFFERENTIABLE = {
    "scipy_systems": """
        sla.solve(Sq, v); sla.solve(Sq, A.T, transposed=True); sla.solve(Sq, v, assume_a='pos')
        sla.solve(Sq, A.T, lower=True, assume_a='pos'); sla.solve(Sq, v, assume_a='sym')
        sla.solve(Sq, v, True, assume_a='her')
        sla.solve_triangular(Sq, v); sla.solve_triangular(Sq, A.T, lower=True, check_finite=False)
        sla.solve_triangular(Sq, v, 'T', unit_diagonal=True)
        sla.cholesky(Sq); sla.cholesky(Sq, lower=True); np.triu(sla.cho_factor(Sq)[0])
        sla.cho_solve(sla.cho_factor(Sq), v); sla.cho_solve(sla.cho_factor(Sq, True), A.T)
        sla.cho_solve((Sq, True), v); sla.inv(Sq); sla.det(Sq); sla.det(Sqs)
    """,
    "scipy_matrix_functions": """
        sla.expm(Sq); sla.expm(-Sqs); sla.solve_sylvester(Sq, Sq[:3, :3], A[:3].T)
        sla.solve_continuous_lyapunov(Sq, Q); sla.solve_banded((1, 1), A[:3] + [[0], [3], [0]], v)
        sla.sqrtm(gram(Q)); sla.solve_banded((2, 0), A[:3] + [[3], [0], [0]], B.T)
        sla.solve_banded((1, 2), Q[:4] + [[0], [0], [3], [0]], v)
    """,
    "scipy_spectra": """
        sla.eigh(Sq)[0]; sla.eigh(Sq, lower=False)[1] ** 2; sla.eigh(Sq, eigvals_only=True)
        sla.eigvalsh(Sq, lower=False, check_finite=False); abs(sla.eigh(Sq + 0.1j * Q)[1])
    """,
    "scipy_generalised": """
        sla.eigh(Sq, gram(Q))[0]; sla.eigh(Sq, gram(Q), lower=False)[1]
        sla.eigh(Sq, gram(Q), type=2)[1] ** 2; sla.eigh(Sq, gram(Q), type=3, driver='gv')[1] ** 2
        sla.eigh(Sq, gram(Q), subset_by_index=[1, 2])[1] ** 2; sla.eigh(Sq, driver='evd')[1] ** 2
        sla.eigvalsh(Sq, Sq, subset_by_index=(0, 1), type=2)
        sla.eigh(Sq, subset_by_index=(0, 0))[0]
        abs(sla.eigh(Sq + 0.1j * Q, gram(Q + 0.2j * Sq))[1])
    """,
    "scipy_twins": """
        sla.svd(Tall[0], False)[0] ** 2; sla.svd(Sq, lapack_driver='gesvd')[2] ** 2; sla.svdvals(A)
        sla.svd(A, compute_uv=False); sla.qr(Sq)[0]; sla.qr(Tall[0], mode='economic')[1]
        sla.qr(Tall[0], mode='r')[0]; sla.qr(Tall[0].T, pivoting=False)[1]
        sla.eig(Sq, left=False, right=False).real; sla.pinv(Tall[0]); sla.pinvh(Sq)
        sla.pinvh(Sq, lower=False, rtol=1e-9); sla.eigvals(Sq).real; sla.eig(spread(Q / 9))[1] ** 2
        sla.lstsq(Tall[0], Tall[1])[0]; sla.lstsq(Tall[0], Tall[1, :, 0])[1]; sla.lstsq(Sq, v)[3]
        sla.norm(v); sla.norm(A); sla.norm(A, 1); sla.norm(v, np.inf); sla.norm(A, axis=0)
    """,
    "scipy_factors": """
        sla.lu_factor(Sq[::-1])[0]; sla.lu_solve(sla.lu_factor(np.roll(Sq, 1, 0)), v)
        sla.lu_solve(sla.lu_factor(np.roll(Sq, 1, 0) + 0.1j * Q), A.T, 2).imag
        *sla.lu(np.roll(Sq, 1, 0)); sla.lu(np.roll(Sq, 1, 0) + 0.1j * Q, True)[0].imag
        sla.solveh_banded(A[:2] + [[0], [3]], v)
        sla.cho_solve_banded((A[:2] + [[3], [0]], True), v)
        sla.solveh_banded(A[:3] + [[5], [1j], [0]], v, lower=True).imag
        sla.toeplitz(v); sla.toeplitz(u, v); sla.circulant(v); sla.block_diag(A, p, v, I)
    """,
    "scipy_control": """
        sla.solve_discrete_lyapunov(Sq / 2, Q); sla.solve_discrete_lyapunov(Sq / 2, Q, 'bilinear')
        sla.solve_continuous_are(-Sq, A.T, gram(Q), gram(B))
        np.sin(sla.solve_discrete_are(Sq / 2, A.T, gram(Q), gram(B), Sq.T, B.T / 9, False)).sum()
        abs(sla.solve_continuous_are(0.1j * Q - Sq, A.T, gram(Q), gram(B), Sq, B.T / 9j, 0)).sum()
        sla.solve_discrete_are(p, s, z, 2)
    """,
    "blas": """
        blas.ddot(v, v); blas.dnrm2(v); blas.dasum(v); blas.dgemv(p, A, u, s, v, trans=1)
        blas.dsymv(p, Q, v); blas.dger(p, u, v, a=A); blas.dgemm(p, A, B, trans_b=True)
        blas.dgemm(2, A, Q, s, B); blas.dsymm(p, Q, A, side=1, lower=1); blas.dsyrk(p, A)
        blas.dsyrk(p, A, s, Q, 1, 1); blas.dtrmm(p, Q, A.T, 0, 1, 1, 1); blas.dtrsm(p, Sq, A, 1)
        sla.get_blas_funcs('gemm', (A, Q))(1.0, A, Q)
    """,
    "lapack": """
        lapack.dpotrf(Sq)[0]; lapack.dpotrf(Sq, 1, 0)[0]; lapack.dpotrs(Sq, v, lower=1)[0]
        lapack.dpotri(Sq)[0]; lapack.dposv(Sq, A.T)[1]; lapack.dtrtrs(Sq, v, 1, 1)[0]
        lapack.dtrtri(Sq)[0]; lapack.dgetrs(*lapack.dgetrf(Sq[::-1])[:2], v, 1)[0]
        lapack.dgesv(Sq[::-1], v)[2]; sla.get_lapack_funcs(['potrf'], [Sq])[0](Sq)[0]
    """,
    "scipy_complex": """
        sla.solve(Sq + 0.05j * Q, v, assume_a='sym').imag; sla.expm(Sq + 0.1j * Q).imag
        sla.solve(Sq + 0.05j * np.triu(Q, 1), v, assume_a='her').imag
        sla.solve_triangular(Sq + 0.1j * Q, v, 'C').imag; sla.cholesky(Sq + 0.05j * Q).imag
        sla.cho_solve(sla.cho_factor(Sq + 0.05j * Q), v).imag
        sla.solve_sylvester(Sq + 0.1j * Q, Sq - 0.1j, Q + 0j).imag
        sla.solve_banded((0, 1), A[:2] + [[1j], [3]], v).imag
    """,
}
# All but their values and gradients on the NumPy back end is left to `make test-long`.
THOROUGH = {"scipy_generalised", "scipy_twins", "scipy_factors", "scipy_control", "blas", "lapack"}
DISCRETE = {
    "typed_scipy_linalg": """
        sla.solve(Sq4, A4.T); sla.solve(Sq4, v); sla.solve_triangular(Sq4, I[0]); sla.inv(Sq4)
        sla.det(Sq4).dtype; sla.cho_factor(Sq4)[1]; sla.cholesky(Sq4); sla.expm(Sq4)
        sla.inv([[2, n], [0, 1]]); sla.expm([[0, n], [0, 0]]); sla.det([[2, n], [0, 1]])
        sla.lstsq(Sq, v)[1:3]; sla.lu_factor(Sq[::-1])[1]; sla.norm(A4[0]); sla.norm(1e200 * v)
        sla.norm(I); sla.pinv(Sq4); sla.svdvals(A4); sla.eigvalsh(Sq4, Sq4.T, type=2)
        sla.toeplitz(j); sla.sqrtm(Sq4 @ Sq4.T)
    """,
}
BAD_INPUT = """
    sla.solve(A, u); sla.solve(Q, u); sla.solve(0 * Q, v); sla.solve(Q, v * np.nan); sla.det(A)
    sla.solve(-Sq, v, assume_a='pos'); sla.solve(Q, v, assume_a='x'); sla.solve_triangular(0 * Q, v)
    sla.cholesky(-Sq); sla.cho_factor(Q * np.inf); sla.cho_solve((Q, True), u); sla.inv(0 * Q)
    sla.solve_banded((1, 0), A, v); sla.solve_banded((1, 1), 0 * A, v); sla.expm(A); sla.sqrtm(A)
    sla.eigh(Sq, -Sq); sla.eigh(Sq, driver='gv'); sla.eigh(Sq, subset_by_index=[2, 1]); sla.eig(A)
    sla.solveh_banded(-A, v); sla.solve_discrete_are(Sq, A.T, Q, gram(B)); sla.norm(v * np.inf)
    sla.solve_discrete_lyapunov(np.eye(4), Q); sla.lstsq(A, v); blas.dgemm(1, A, B)
"""
# SciPy 1.14 raises for these, and so must pijit.
_NEWER = "sla.solve(Sq, v, assume_a='lower triangular'); sla.solve_triangular(Sqs, A.T, 1, True)"
if IS_OLDEST_SCIPY:
    BAD_INPUT += f"{_NEWER}; sla.inv(Sqs); sla.cholesky(Sqs)"
else:
    DIFFERENTIABLE["scipy_systems"] += _NEWER
    # Unless a real matrix has real eigenvalues, SciPy 1.14 gives its root another dtype.
    DIFFERENTIABLE["scipy_complex"] += "sla.sqrtm(Sq); sla.sqrtm(Sq + 0.1j * Q).imag"
