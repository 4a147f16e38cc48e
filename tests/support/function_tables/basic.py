"""Operators, ufuncs, reductions, creation, shapes and indexing."""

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
        np.nextafter(A, v); np.nextafter(A4, p); np.nextafter(s, -np.inf)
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
        np.argmin(T, -1, keepdims=True); M.argmin(1); T.argmax(keepdims=True); z.argmax(); E.mean(1)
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
BAD_INPUT = """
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
    np.zeros(2, v); A.astype(p)
    np.where(m, A, B); A[99]; A[-99]; A[0, 0, 0]; A[..., ...]; A[p]; A[v]; A['x']; A[n + 1]
    A[k + 9]; A[j + 9]; A[j - 9]; A[j, j[1:]]; v[m]; A[M.T]; v[::0]; v[::k - k]; v[p:]; E[0]; E[j]
    p[0]; z[0]; np.clip(A, 0); np.clip(A, 0, 1, min=0); np.nonzero(z); A.mean(2); np.mean(z, 0)
    np.eye(2, k=p); np.diag(v, p); np.zeros(True); np.reshape(v, (True, -1))
    np.transpose(A, (0, 1), 2)
"""
