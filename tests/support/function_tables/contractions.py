"""Einstein summation, the other products, and covariances."""

import numpy as np

DIFFERENTIABLE = {
    "einsum_of_one": """
        np.einsum('ij', A); np.einsum('ji', S); np.einsum('ij->', A); np.einsum('ijk->ki', T)
        np.einsum('ii', Q); np.einsum('ii->i', Q.T); np.einsum('abii->iba', Sqs); np.einsum('', z)
        np.einsum('iji->ji', Sqs[0].transpose(1, 0, 2)); np.einsum('iii->i', Q[:, None] * Sq)
        np.einsum('...ii', Sqs); np.einsum('i...', T); np.einsum('ij->j', E); np.einsum('aB', A)
        np.einsum('ii->i', Q[:0, :0]); np.einsum(T, [2, ..., 0]); np.einsum('ij->j', A[:1])
    """,
    "einsum_of_many": """
        np.einsum('ij,jk', A, Q); np.einsum('ij, kj -> ki', A, S); np.einsum('i,i', v, v)
        np.einsum('i,j', u, v); np.einsum('ij,ij->i', A, F); np.einsum('bij,bkj->ikb', T, T)
        np.einsum('...j,...j', T, A); np.einsum('...ij,...jk->...ik', T[:, None], Sqs)
        np.einsum('ij,ij->ij', A[:1], B); np.einsum('ij,jk', A[:, :1], Q); np.einsum(',ij', p, A)
        np.einsum('i,ij,jk,k', u, A, Q, v, optimize=True)[()]; np.einsum('ii,ij->j', Q, Sq)
        np.einsum('ab,cd,bd,ec->ea', A, B, Q, u[None], optimize='greedy'); np.einsum('ij,ik', E, E)
        np.einsum(A, [0, 1], Q, [1, 30], [30, 0]); np.einsum('i,i,i->', v, v, v)
        np.einsum('ij,kj', A + 1j * B, S).imag; np.einsum('ij,ik', A[m], B[m])
    """,
    "contractions": """
        np.tensordot(T, A); np.tensordot(A, Q, 1); np.tensordot(u, v, 0); np.tensordot(A, B)
        np.tensordot(T, T, ([2, 0], [-1, 0])); np.tensordot(A, T, (0, 1))
        np.tensordot(E, E, (0, 0))
        la.tensordot(A, Q, axes=1); np.inner(v, v); np.inner(T, A); np.inner(p, A); np.inner(A, v)
        np.kron(A, Q); np.kron(u, T); np.kron(p, A); np.kron(z, s); np.kron(E, A); la.outer(u, v)
        np.vecdot(T, v); np.vecdot(A, T, axis=-2, keepdims=True); la.vecdot(A, u, axis=0)
        np.vecdot(v + 1j, A - 1j).imag; la.matmul(A, v); la.matrix_transpose(T)
        la.multi_dot([A, Q]); la.multi_dot([u, A, Q, v]); la.multi_dot((A.T, B, Sq, v))
        la.multi_dot([v[None], Q, A.T]); np.cross(u[:3], v[:3]); np.cross(T[..., :3], v[1:4])
        np.cross(A[:3], B[:3], axis=0); np.cross(A[:3], T[0, 0, :3], 0, 0, -1)
        la.cross(A[:, :3], B[:, :3])
    """,
    "covariances": """
        np.cov(A); np.cov(v); np.cov(A, v); np.cov(A, B, False); np.cov(S, bias=True)
        np.cov(A, ddof=k); np.cov(A, aweights=v); np.cov(A, fweights=U4[0] + 1)
        np.cov(A.T, None, False, fweights=U4[1] + 1, aweights=v); np.cov(A + 1j * B).imag
        np.cov(A + 1j * B, aweights=v).imag; np.corrcoef(A); np.corrcoef(v, Q[0]); np.corrcoef(v)
        np.corrcoef(A, rowvar=False); np.corrcoef(A + 1j * B).imag
    """,
}
if hasattr(np, "matvec"):
    DIFFERENTIABLE["matvec"] = """
        np.matvec(A, v); np.matvec(Sqs, T[:, :3]); np.matvec(Q, T); np.vecmat(u, T)
        np.vecmat(u + 1j, A).imag
    """
DISCRETE = {
    "typed_contractions": """
        np.einsum('ij,kj', I1, I1); np.einsum('ij,kj', M, M); np.einsum('ij->i', U1)
        np.einsum('ij,j', A4, v); np.einsum(',ij', p, A4); np.einsum('ij->', I1, dtype=float)
        np.einsum('ij,ij', A, B, dtype='f4', casting='same_kind'); np.tensordot(I1, U1)
        np.inner(M, M); np.kron(I1, n); np.kron(M, M); np.vecdot(I1, I1); np.cov(I); np.cov(A4)
        np.cross(U1[:, :3], U1[0, :3]); np.cov(A4, dtype='f4'); np.corrcoef(I1)
        np.einsum('ij,j', A, v, out=np.zeros_like(u))
    """,
}
BAD_INPUT = """
    np.einsum('ij'); np.einsum('i', A); np.einsum('ijk', A); np.einsum('ii', A); np.einsum('i1', A)
    np.einsum('ij->k', A); np.einsum('ij->ii', A); np.einsum('...j->j', A); np.einsum('i,i', u, v)
    np.einsum('i,i', u); np.einsum('..i', A); np.einsum('ii', A[:1]); np.einsum(A, [0, 99])
    np.einsum('i,i', v, v, dtype=int); np.tensordot(A, Q); np.tensordot(A[:, :1], Q, 1)
    np.tensordot(A, B, ([0], [0, 1])); np.inner(u, v); la.outer(A, v); np.vecdot(u, v)
    np.vecdot(v[:1], v); np.vecdot(p, v); np.cross(v, v); la.multi_dot([A]); la.multi_dot([A, v, Q])
    la.multi_dot([A, A, A]); np.cov(T); np.cov(A, u); np.cov(A, ddof=p); np.cov(A, aweights=-v)
    np.cov(A, fweights=v); np.cov(A, aweights=u)
"""
