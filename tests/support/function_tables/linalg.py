"""numpy.linalg. The matrices are well conditioned, with their spectra well apart."""

import numpy as np


def squared(parts):
    """The signs of LAPACK's vectors may flip within the step of a finite difference."""
    return [part**2 for part in parts]


def spread(a):
    """With a real spectrum, by Gershgorin's theorem."""
    return a + np.diag(np.arange(a.shape[-1]))


def projector(basis):
    return basis @ basis.mT.conj()


def polar(a):
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    return (u * np.sin(values)) @ vh


SCOPE = {"la": np.linalg} | {each.__name__: each for each in (squared, spread, projector, polar)}
# NumPy takes a Hermitian pseudo-inverse from eigh, and pijit from svd. Each of these iterations
# leaves its vectors a few roundings a row away from orthogonal.
ULPS = {"least_squares": 64, "complex_least_squares": 64}


def more_inputs(values):
    side = len(values["v"])
    random = np.random.default_rng(side)

    def squares(*batch):
        """Unsymmetric, and positive definite by either triangle."""
        noise = random.uniform(-0.5, 0.5, (*batch, side, side)) / side
        return noise + np.diag(np.linspace(0.7, 1.6, side))

    return {
        "Sq": squares(),
        "Sqs": squares(2, 3),
        "Sq4": squares().astype(np.float32),
        "Tall": np.concatenate([squares(2), squares(2)[:, -3:] / 3], axis=1),
    }


DIFFERENTIABLE = {
    "linear_systems": """
        la.inv(Sq); la.inv(Sqs[:, ::-1, ::-1]); la.inv(Q[:0, :0]); la.inv(Sqs[:0]); la.inv([[p]])
        la.solve(Sq[::-1], v); la.solve(Sq.T, S.T); la.solve(Sqs, v); la.solve(Sq, T.mT)
        la.solve(Sqs[0], T.mT[:, None]); la.solve(Sq, E.T); la.cholesky(Sq); la.cholesky(Sqs.mT)
        la.cholesky(Sq, upper=True)
    """,
    "determinants": """
        la.det(Sq); la.det(Sqs[..., ::-1]); la.det(Q[:0, :0]); la.det(Q[:1, :1]); la.slogdet(Sq)[1]
        la.slogdet(-Sqs).logabsdet; la.slogdet(Sq[::-1]).sign; np.trace(A); S.trace(1); A.trace(-9)
        np.trace(T, -1, 2, 1); np.trace(A, k); np.trace(E); la.trace(Sqs, offset=1)
    """,
    "matrix_powers": """
        la.matrix_power(Sq, 0); la.matrix_power(Sqs, 1); la.matrix_power(Sqs, 3)
        la.matrix_power(Sq, -2); la.matrix_power(Sq, n); la.tensorinv(Sq[:, None], 1)
        la.tensorsolve(Sq[None], v[None]); la.tensorsolve(Sq[..., None], v, (0, 2))
    """,
    "eigenproblems": """
        la.eigh(Sq).eigenvalues; la.eigh(Sq)[1] ** 2; *squared(la.eigh(Sqs, 'U')); la.eigvalsh(Sq)
        *la.eigh(Q[:0, :0]); la.eigvalsh(Sqs, UPLO='u'); *squared(la.eig(spread(Sq)))
        la.eig(spread(Sqs)).eigenvectors ** 2; la.eigvals(spread(Sq)); *la.eig(Q[:0, :0])
    """,
    "singular_values": """
        *squared(la.svd(Sq)); *squared(la.svd(Tall, False)); polar(Tall[0].T); la.svd(Sqs).U ** 2
        la.svd(Tall[0].T).Vh[:2] ** 2; la.svd(Sq[1:]).Vh[-1] ** 2; la.svd(A, compute_uv=False)
        *squared(la.svd(Sqs - 1.07 * np.eye(len(v)), hermitian=True)); la.svd(-Sq, 1, 0, True)
        la.svdvals(T); la.svdvals(E)
        projector(la.svd(Tall[0])[0][:, len(v) :])
    """,
    "qr": """
        *la.qr(Sq); *la.qr(Tall); *la.qr(Tall.mT); la.qr(Tall[0], 'r'); la.qr(Sqs).Q; *la.qr(E)
        la.qr(Tall, 'complete').R; *la.qr(Sq[1:], 'complete'); la.qr(Sq[:, 1:], mode='complete').Q
        projector(la.qr(Tall[0], 'complete')[0][:, len(v) :])
    """,
    "least_squares": """
        la.pinv(Sq); la.pinv(Tall); la.pinv(Tall[0].T, rtol=None); la.pinv(Sqs, hermitian=True)
        la.pinv(np.outer(u, v), 1e-9 * p); la.pinv(Tall, rtol=[1e-9, 1e-8]); la.pinv(E)
        *la.lstsq(Tall[0], Tall[1, :, 0]); *la.lstsq(Tall[0], Tall[1], -1); *la.lstsq(Tall[0].T, v)
        *la.lstsq(np.outer(v, v[1:]), Sq, rcond=1e-9)[:3]
    """,
    "matrix_norms": """
        la.norm(A, 1); la.norm(A, -1); la.norm(T, np.inf, (2, 0)); la.norm(A, -np.inf, None, True)
        la.norm(A, 2); la.norm(Tall, -2, (1, 2), True); la.norm(T, 'nuc', (0, -1)); la.norm(A, 'f')
        la.matrix_norm(T); la.matrix_norm(T, ord=2, keepdims=True); la.vector_norm(T)
        la.vector_norm(T, axis=(2, 0), ord=3, keepdims=True); la.vector_norm(A, axis=1, ord=1)
        la.vector_norm(s); la.cond(Tall); la.cond(Sq, -2); la.cond(Sqs, 1)
    """,
    "complex_decompositions": """
        la.eigvalsh(Sq + 0.05j * Q, 'U'); abs(la.eigh(Sq + 0.05j * Q)[1]) ** 2
        projector(la.eigh(Sqs + 0.05j * Q, 'U')[1][..., :2]).imag; la.eigvals(Sq + 0.02j * Q).imag
        la.eig(Sq + 0.02j * Q)[1].imag; la.svdvals(A + 1j * B); polar(Sq + 0.1j * Q).imag
        polar(Tall[0] + 0.1j * Tall[1] ** 2).imag; polar(Tall[0].T + 0.1j).imag
    """,
    "complex_least_squares": """
        la.qr(Tall + 0.1j).Q.imag; la.qr(Tall.mT + 0.1j).R.imag; la.pinv(Tall.mT + 0.1j).imag
        la.pinv(Sq + 0.05j * Q, hermitian=True).imag; la.lstsq(Tall[0] + 0.1j, Tall[1])[0].imag
        la.norm(A + 1j * B, 1); la.norm(A + 1j * B, 'nuc'); la.norm(v + 1j, 3)
    """,
    "complex_systems": """
        la.inv(Sq + 0.1j * Q).imag; la.solve(Sq + 0.1j * Q, v).real; la.solve(Sq, v + 1j).imag
        la.cholesky(Sq + 0.05j * Q).imag; la.cholesky(Sqs + 0.05j * Q, upper=True).imag
        la.det(Sq + 0.1j * Q).imag; la.slogdet(Sq + 0.1j * Q)[0].imag; la.slogdet(Sq + 0.1j * Q)[1]
        np.trace(A + 1j * B).imag
    """,
}
DISCRETE = {
    "typed_systems": """
        la.inv(Sq4); la.solve(Sq4, A4.T); la.solve(Sq4, v); la.solve(Sq4, I[0]); la.cholesky(Sq4)
        la.det(Sq4); la.slogdet(Sq4); la.slogdet(Sqs); la.inv([[2, n], [0, 1]]); la.det(Sq > 0.6)
        la.slogdet(Sq4 * 1j); la.inv(Sq4 * 1j); la.det(0 * Q); la.slogdet(0 * Q); I1.trace()
        np.trace(M); np.trace(I, dtype=float); la.matrix_power(I1[:3, :3], 5)
        la.matrix_power(M[:3, :3], 0); la.matrix_power([[1, n], [0, 1]], -1)
    """,
    "typed_decompositions": """
        la.eigh(Sq4); la.eigh(Sq4 * 1j + Sq4, 'U'); la.eig(np.triu(Sq4)); la.eig(Sq4 * 1j)
        la.svd(A4); la.svd(I); la.svd(A + 1j * B); la.svd(E); la.svd(np.eye(3), hermitian=True)
        la.qr(A4.T, 'complete'); la.qr(M); la.pinv(Sq4); la.pinv(Tall, 0.6)
        la.lstsq(E, E); la.lstsq(E.T, v); la.norm(I, 1); la.norm(A4, 2); la.cond(Sq4, 'fro')
        la.matrix_rank(T); la.matrix_rank(np.outer(u, v)); la.matrix_rank(Sq4, 1.0, True)
        la.matrix_rank(Tall, rtol=[0.6, 0.7]); la.eigvalsh(I.T @ I); la.lstsq(Sq4[:, 1:], Sq4)
        la.svd(Sq - 1.07 * np.eye(len(v)), hermitian=True); la.eigh(Sqs, 'U')
    """,
}
BAD_INPUT = """
    la.inv(A); la.inv(v); la.inv(0 * Q); la.solve(Q, u); la.solve(Q, p); la.solve(0 * Sqs, v)
    la.solve(Sqs, T.mT); la.cholesky(-Sq); la.det(A); la.slogdet(v); np.trace(v); A.trace(0, 1, 1)
    A.trace(p); la.matrix_power(A, 2); la.matrix_power(Q, p); la.matrix_power(0 * Q, -1)
    la.tensorinv(T); la.tensorsolve(T, v); la.eigh(A); la.eigh(Q, 'x'); la.eigvalsh(v); la.eig(A)
    la.eig(Q * np.nan); la.svd(v); la.svd(A * np.nan); la.svd(A, hermitian=True); la.qr(v)
    la.tensorsolve(Sq[None], v[None], 2)
    la.qr(A, 'x'); la.pinv(A, 1, rtol=1); la.pinv(v); la.lstsq(A, v); la.lstsq(T, u); la.norm(A, 3)
    la.norm(v, 'nuc'); la.norm(A, 1, (0, 0)); la.norm(E, -2); la.matrix_norm(v); la.cond(E)
"""
