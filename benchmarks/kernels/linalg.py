"""Dense factorisations, triangular solves, sparse products and iterative solvers."""

import numpy as np

from .registry import Array, Random, kernel


def _positive_definite(rng: Random, n: int) -> Array:
    a = rng.normal(size=(n, n))
    return a @ a.T / n + np.eye(n)


def _system(rng: Random, n: int) -> tuple[Array, Array]:
    return _positive_definite(rng, n), rng.normal(size=n)


def _sparse(rng: Random, n: int) -> tuple[Array, Array, Array, Array]:
    """A CSR matrix, in which some rows are empty, and a vector."""
    indptr = np.concatenate([[0], np.cumsum(rng.integers(0, 9, n))]).astype(np.int32)
    indices = rng.integers(0, n, indptr[-1]).astype(np.int32)
    return rng.normal(size=len(indices)), indices, indptr, rng.normal(size=n)


@kernel(lambda rng, n: (_positive_definite(rng, n),), 200, (0,))
def cholesky(a: Array) -> Array:
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - np.dot(lower[i, :j], lower[j, :j])
            if i == j:
                lower[i, j] = np.sqrt(rest)
            else:
                lower[i, j] = rest / lower[j, j]
    return lower


@kernel(lambda rng, n: (rng.normal(size=(n, n)),), 300, (0,))
def lu_pivoted(a: Array) -> Array:
    n = a.shape[0]
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


@kernel(lambda rng, n: (rng.normal(size=(2 * n, n)),), 150, (0,))
def gram_schmidt(a: Array) -> tuple[Array, Array]:
    n = a.shape[1]
    q, r = a.copy(), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.linalg.norm(q[:, k])
        q[:, k] /= r[k, k]
        for j in range(k + 1, n):
            r[k, j] = q[:, k] @ q[:, j]
            q[:, j] -= r[k, j] * q[:, k]
    return q, r


@kernel(lambda rng, n: (rng.normal(size=(n + 3, n)),), 200, (0,))
def householder(a: Array) -> Array:
    r = a.copy()
    for k in range(r.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
    return np.triu(r)


@kernel(_system, 1000, (0, 1))
def triangular_solves(a: Array, b: Array) -> Array:
    n = len(b)
    x = np.empty(n)
    for i in range(n):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    for i in reversed(range(n)):
        x[i] /= a[i, i]
        x[:i] -= a[:i, i] * x[i]
    return x


@kernel(
    lambda rng, n: (rng.random(n - 1), 3 + rng.random(n), rng.random(n - 1), rng.random(n)),
    20000,
    (0, 1, 2, 3),
)
def thomas(lower: Array, diagonal: Array, upper: Array, rhs: Array) -> Array:
    n = len(rhs)
    d, x = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        w = lower[i - 1] / d[i - 1]
        d[i] -= w * upper[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= d[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / d[i]
    return x


@kernel(_system, 500, (0, 1))
def conjugate_gradient(a: Array, b: Array) -> Array:
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    residual = r @ r
    for _ in range(len(b)):
        ap = a @ p
        alpha = residual / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        previous, residual = residual, r @ r
        if np.sqrt(residual) < 1e-10:
            break
        p = r + residual / previous * p
    return x


@kernel(lambda rng, n: (rng.random((n, n)),), 500, (0,))
def power_iteration(a: Array) -> tuple[float, Array]:
    v = np.ones(len(a))
    value = 0.0
    while True:
        w = a @ v
        estimate = np.linalg.norm(w)
        v = w / estimate
        if abs(estimate - value) < 1e-9 * estimate:
            return estimate, v
        value = estimate


@kernel(_sparse, 10000, (0, 3))
def csr_by_elements(data: Array, indices: Array, indptr: Array, x: Array) -> Array:
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total
    return y


@kernel(_sparse, 10000, (0, 3))
def csr_by_rows(data: Array, indices: Array, indptr: Array, x: Array) -> Array:
    y = np.empty(len(indptr) - 1)
    for row in range(y.size):
        start, stop = indptr[row : row + 2]
        y[row] = data[start:stop] @ x[indices[start:stop]]
    return y
