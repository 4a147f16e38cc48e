"""Padding, joining, splitting, selecting and grids."""

import re

LEAVES_TENSORS = re.compile(r"np\.(r_|c_|[mo]grid)\[|np\.pad\(.*_values=|I\.choose")

DIFFERENTIABLE = {
    "pad_constant": """
        np.pad(A, 1); np.pad(v, (2, n), constant_values=p); np.pad(z, 1); np.pad(E, 1); np.pad(A, 0)
        np.pad(S, ((1, 0), (2, 3)), constant_values=((p, 1), (s, z)))
        np.pad(v, U4[0, :2].astype(int)); np.pad(u, 2, constant_values=v[:2])
        np.pad(T, [[1], [0], [2]], 'edge'); np.pad(v[v > 0.3], k)
        np.pad(A, (2, 3), 'linear_ramp', end_values=(p, 2)); np.pad(v, n, 'linear_ramp')
    """,
    "pad_modes": """
        np.pad(A, (2, 1), 'reflect'); np.pad(u, 11, mode='reflect'); np.pad(v[:1], 2, 'reflect')
        np.pad(F, n, 'symmetric'); np.pad(u, (12, 1), 'symmetric'); np.pad(A, (1, 13), 'wrap')
        np.pad(A, 1, 'mean'); np.pad(v, 2, 'maximum', stat_length=(2, 99)); np.pad(A, 1, 'minimum')
    """,
    "tile_and_split": """
        np.tile(v, 2); np.tile(A, (2, 1, n)); np.tile(T, k); np.tile(p, 3); np.tile(A, 0)
        *np.array_split(v, 3); *np.array_split(A, [1, 3], 1); *np.array_split(u, 7)
        *np.hsplit(v, [2]); *np.hsplit(A, [1]); *np.vsplit(T, 2); *np.dsplit(T, [n])
        np.atleast_3d(v); np.atleast_3d(z); *np.atleast_3d(A, T); *np.broadcast_arrays(A, v, z)
    """,
    "joining": """
        np.append(A, v); np.append(v, p); np.append(A, B, 1); np.column_stack([u, A])
        np.dstack([A, B]); np.column_stack(A); np.column_stack(T); np.column_stack([z, s])
        np.dstack([v, v]); np.dstack(T); np.vstack(A[u > 0]); np.hstack(A[u > 0])
        np.hstack(T[T[:, 0, 0] > 0]); np.vstack(v[v > 0]); np.column_stack(A[u > 0]); np.vstack(T)
        np.block([[A, B], [Q, Q]]); np.block([v, z, 1]); np.block([[[z]], [[s]]]); np.block(A)
        np.r_[v, p, 0, u]; np.r_[A, B]; np.r_[p:s:4j, 1:3]; np.c_[u, A]; np.c_[v]; np.c_[p, 1]
        np.c_[T, T]
    """,
    "insert_and_delete": """
        np.insert(v, 1, p); np.insert(v, -1, u); np.insert(A, n, u, 1); np.insert(A, len(A), v, 0)
        np.insert(A, [1], u[:, None], 1); np.insert(v, [2, 0, 2], u[:3]); np.insert(A, j, z, 0)
        np.insert(A, k, 0); np.delete(v, 1); np.delete(A, -n, 1); np.delete(A, k)
        np.delete(A, j, 0); np.delete(v, slice(None, None, 2)); np.delete(A, m, 0); np.delete(v, [])
        np.delete(v, (0, 1))
    """,
    "turning": """
        np.rollaxis(T, 2); np.rollaxis(T, 0, 3); np.rollaxis(T, 0, -1); np.rot90(A); np.rot90(A, 2)
        np.rot90(T, -1, (2, 0)); np.rot90(S, 4); np.fliplr(T); np.flipud(v); np.diagonal(A)
        S.diagonal(1); np.diagonal(T, -1, 2, 1); np.diagonal(A, 99); T.diagonal(k, 0, 2)
        *np.meshgrid(u, v); *np.meshgrid(u, v, z, indexing='ij'); *np.meshgrid(v, u, sparse=True)
        *np.meshgrid(A); np.mgrid[p:s:3j, 0:2]; *np.ogrid[0:p:4j, s:2:0.5]
    """,
    "selecting": """
        np.take(A, j); A.take(j, 1); np.take(T, U4, -1); np.take(v, 1); np.take(v, I, mode='wrap')
        np.take(v, I, mode='clip'); np.take(v, M); np.take(v, []); np.take(A, n, 0)
        np.take_along_axis(A, U4, 1); np.take_along_axis(A, U4[:1], 0)
        np.take_along_axis(A, j, None); np.select([A > 0.6, M], [A, v], p); np.select([M], [z])
        np.select(T > 0.5, T); np.choose(U4, [A, v, p]); np.choose(I, T, mode='wrap')
        I.choose([A, B], mode='clip'); np.choose(1, [z, s]); A[np.ix_(j, [0, 2])]
        A[np.triu_indices(3, 1)]; Q[np.diag_indices(3)]
    """,
}
DISCRETE = {
    "typed_arranging": """
        np.pad(I1, 1, constant_values=7); np.pad(M, 1); np.pad(A4, 1, constant_values=p)
        np.pad(I, 1, 'mean'); np.pad(U1, 2, 'wrap'); np.pad(A, 1, 'empty').shape; np.tile(M, 2)
        np.pad(A + 1j, 1, 'reflect'); np.append(A4, 1.0); np.append(I1, U1, 0); np.insert(I, 1, p)
        np.vstack(I, dtype=float); np.block([[I1, A4]]); np.r_[A4[0], 1]; np.r_[:n]; np.c_[1:3, 4:6]
        np.select([M], [A4], 1.0); np.select([M, ~M], [1, 2]); np.choose(U4, [I1, 1, 2])
        np.argwhere(M); np.argwhere(v > 0.5); np.argwhere(z); np.select([p > 0], [s])
    """,
    "positions": """
        np.unravel_index(A.argmax(), A.shape); np.unravel_index(U4, (n, 2)); np.lexsort((A, U4))
        np.ravel_multi_index((U4, 1), (3, n)); np.ravel_multi_index([1, k], (2, 3)); np.lexsort(U4)
        np.isin(I, j); np.isin(p, A); np.isin(A, A[0], invert=True); np.isin(A, E); A.nbytes
        A4.itemsize; np.compress(m, A, 0); A.compress([0, 1]); I.item(n); A.item(1, -1)
        np.nanmedian(np.where(I > 3, np.nan, A)); np.nanmedian(I, 1, keepdims=True)
        np.array(F, order='C', subok=True); np.asarray(A, order='K')
    """,
    "grids": """
        np.indices((2, n)); np.indices(A.shape, float, sparse=True); np.triu_indices(n)
        np.tril_indices(4, -1, 3); np.tril_indices(n, k); np.triu_indices_from(A, 1)
        np.tril_indices_from(A); np.diag_indices(n, 3); np.diag_indices_from(Q); np.ix_(m, j, [])
        np.mgrid[:n, 1:7:2]; np.mgrid[0:1:5j]; np.mgrid[:n]; np.ogrid[:2, :n]
        np.mgrid[0:1:0.25, :2]; np.mgrid[-1:1:n * 1j, 0:1:1j]
    """,
}
BAD_INPUT = """
    np.pad(A, -1); np.pad(A, p); np.pad(A, (1, 2, 3)); np.pad(E, 1, 'edge'); np.pad(A, 1, 'none')
    np.pad(A, 1, 'edge', constant_values=1); np.tile(A, -1); np.array_split(v, 0); np.vsplit(v, 2)
    np.hsplit(v, 3); np.append(A, v, 0); np.insert(v, 9, 1); np.insert(v, [0, 9], 1)
    np.delete(v, 9); np.delete(v, j + 9); np.delete(v, p); np.column_stack([u, v])
    np.block([[A], B]); np.block((A, B)); np.vstack(A[u > 9]); np.rollaxis(A, 0, 3); np.rot90(v)
    np.fliplr(v); np.diagonal(v); np.diagonal(A, 0, 1, 1); np.broadcast_arrays(u, v); np.take(v, 9)
    np.take(v, u); np.take(E, j); np.take_along_axis(A, j, 1); np.select([I], [A])
    np.select([M], [A, B]); np.choose(I, [A, B]); np.meshgrid(u, indexing='x'); np.ix_(A)
    np.diag_indices_from(A); np.r_[A, v]; np.indices(3); np.unravel_index(j, (2, 1))
    np.ravel_multi_index((k, 0), (2, 2)); np.compress(A, A); np.lexsort((u, v)); A.item(n * 99)
"""
