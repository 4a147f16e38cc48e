"""scipy.linalg, on the matrices of `linalg.py`."""

import scipy.linalg

SCOPE = {"sla": scipy.linalg}

DIFFERENTIABLE = {
    "scipy_systems": """
        sla.solve(Sq, v); sla.solve(Sq, A.T, transposed=True); sla.solve(Sq, v, assume_a='pos')
        sla.solve(Sq, A.T, lower=True, assume_a='pos'); sla.solve(Sq, v, assume_a='sym')
        sla.solve(Sq, v, True, assume_a='her'); sla.solve(Sq, v, assume_a='lower triangular')
        sla.solve_triangular(Sq, v); sla.solve_triangular(Sq, A.T, lower=True, check_finite=False)
        sla.solve_triangular(Sq, v, 'T', unit_diagonal=True)
        sla.solve_triangular(Sqs, A.T, 1, True)
        sla.cholesky(Sq); sla.cholesky(Sq, lower=True); np.triu(sla.cho_factor(Sq)[0])
        sla.cho_solve(sla.cho_factor(Sq), v); sla.cho_solve(sla.cho_factor(Sq, True), A.T)
        sla.cho_solve((Sq, True), v); sla.inv(Sq); sla.det(Sq); sla.det(Sqs)
    """,
    "scipy_matrix_functions": """
        sla.sqrtm(Sq); sla.expm(Sq); sla.expm(-Sqs); sla.solve_sylvester(Sq, Sq[:3, :3], A[:3].T)
        sla.solve_continuous_lyapunov(Sq, Q); sla.solve_banded((1, 1), A[:3] + [[0], [3], [0]], v)
        sla.solve_banded((2, 0), A[:3] + [[3], [0], [0]], B.T)
        sla.solve_banded((1, 2), Q[:4] + [[0], [0], [3], [0]], v)
    """,
    "scipy_spectra": """
        sla.eigh(Sq)[0]; sla.eigh(Sq, lower=False)[1] ** 2; sla.eigh(Sq, eigvals_only=True)
        sla.eigvalsh(Sq, lower=False, check_finite=False); abs(sla.eigh(Sq + 0.1j * Q)[1])
    """,
    "scipy_complex": """
        sla.solve(Sq + 0.05j * Q, v, assume_a='sym').imag; sla.expm(Sq + 0.1j * Q).imag
        sla.solve(Sq + 0.05j * np.triu(Q, 1), v, assume_a='her').imag; sla.sqrtm(Sq + 0.1j * Q).imag
        sla.solve_triangular(Sq + 0.1j * Q, v, 'C').imag; sla.cholesky(Sq + 0.05j * Q).imag
        sla.cho_solve(sla.cho_factor(Sq + 0.05j * Q), v).imag
        sla.solve_sylvester(Sq + 0.1j * Q, Sq - 0.1j, Q + 0j).imag
        sla.solve_banded((0, 1), A[:2] + [[1j], [3]], v).imag
    """,
}
DISCRETE = {
    "typed_scipy_linalg": """
        sla.solve(Sq4, A4.T); sla.solve(Sq4, v); sla.solve_triangular(Sq4, I[0]); sla.inv(Sq4)
        sla.det(Sq4).dtype; sla.cho_factor(Sq4)[1]; sla.cholesky(Sq4); sla.expm(Sq4); sla.sqrtm(Sq4)
        sla.inv([[2, n], [0, 1]]); sla.expm([[0, n], [0, 0]]); sla.det([[2, n], [0, 1]])
    """,
}
BAD_INPUT = """
    sla.solve(A, u); sla.solve(Q, u); sla.solve(0 * Q, v); sla.solve(Q, v * np.nan); sla.det(A)
    sla.solve(-Sq, v, assume_a='pos'); sla.solve(Q, v, assume_a='x'); sla.solve_triangular(0 * Q, v)
    sla.cholesky(-Sq); sla.cho_factor(Q * np.inf); sla.cho_solve((Q, True), u); sla.inv(0 * Q)
    sla.solve_banded((1, 0), A, v); sla.solve_banded((1, 1), 0 * A, v); sla.expm(A); sla.sqrtm(A)
"""
