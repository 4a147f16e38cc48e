"""numpy.linalg. The matrices are well conditioned, with their spectra well apart."""

import numpy as np

SCOPE = {"la": np.linalg}


def more_inputs(values):
    side = len(values["v"])
    random = np.random.default_rng(side)

    def squares(*batch):
        """Unsymmetric, and positive definite by either triangle."""
        noise = random.uniform(-0.5, 0.5, (*batch, side, side)) / side
        return noise + np.diag(np.linspace(0.7, 1.6, side))

    return {"Sq": squares(), "Sqs": squares(2, 3), "Sq4": squares().astype(np.float32)}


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
        np.trace(M); np.trace(I, dtype=float)
    """,
}
BAD_INPUT = """
    la.inv(A); la.inv(v); la.inv(0 * Q); la.solve(Q, u); la.solve(Q, p); la.solve(0 * Sqs, v)
    la.solve(Sqs, T.mT); la.cholesky(-Sq); la.det(A); la.slogdet(v); np.trace(v); A.trace(0, 1, 1)
    A.trace(p)
"""
