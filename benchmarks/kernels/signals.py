"""Recurrences, Fourier butterflies and convolutions."""

import numpy as np

from .registry import Array, Random, kernel


def _power_of_two(rng: Random, n: int) -> tuple[Array, Array]:
    length = 1 << (2 * n).bit_length()
    return rng.normal(size=length), rng.normal(size=length)


@kernel(
    lambda rng, n: (rng.normal(size=n), np.array([0.2, 0.4, 0.2]), np.array([-0.4, 0.2])),
    20000,
    (0, 1, 2),
)
def biquad(x: Array, b: Array, a: Array) -> Array:
    y = np.zeros_like(x)
    z1 = z2 = 0
    for i, sample in enumerate(x):
        y[i] = b[0] * sample + z1
        z1 = b[1] * sample - a[0] * y[i] + z2
        z2 = b[2] * sample - a[1] * y[i]
    return y


@kernel(lambda rng, n: (0.6 ** np.arange(n) + 0.01 * rng.random(n) / n,), 1000, (0,))
def levinson_durbin(r: Array) -> tuple[Array, float]:
    a = np.zeros(len(r) - 1)
    error = r[0]
    for k in range(len(a)):
        reflection = (r[k + 1] - np.dot(a[:k], r[k:0:-1])) / error
        a[:k] -= reflection * a[:k][::-1]
        a[k] = reflection
        error *= 1 - reflection**2
    return a, error


@kernel(lambda rng, n: (rng.normal(size=n) / n, rng.uniform(-1, 1, 10 * n)), 500, (0, 1))
def clenshaw(coefficients: Array, x: Array) -> Array:
    b1 = b2 = 0.0
    for c in coefficients[:0:-1]:
        b1, b2 = c + 2 * x * b1 - b2, b1
    return coefficients[0] + x * b1 - b2


@kernel(lambda rng, n: (1 + rng.random(3), 28.0, 0.002, n), 2000, (0, 1, 2))
def lorenz_rk4(state: Array, rho: float, dt: float, steps: int) -> Array:
    def rate(s: Array) -> Array:
        x, y, z = s
        return np.array([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

    path = np.empty((steps + 1, 3))
    path[0] = state
    for t in range(steps):
        s = path[t]
        k1 = rate(s)
        k2 = rate(s + dt / 2 * k1)
        k3 = rate(s + dt / 2 * k2)
        k4 = rate(s + dt * k3)
        path[t + 1] = s + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


@kernel(_power_of_two, 1000, (0, 1))
def fft_in_place(re: Array, im: Array) -> None:
    n = len(re)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            re[i], re[j] = re[j], re[i]
            im[i], im[j] = im[j], im[i]
    half = 1
    while half < n:
        angle = -np.pi * np.arange(half) / half
        c, s = np.cos(angle), np.sin(angle)
        for start in range(0, n, 2 * half):
            top, bottom = slice(start, start + half), slice(start + half, start + 2 * half)
            tr = c * re[bottom] - s * im[bottom]
            ti = s * re[bottom] + c * im[bottom]
            re[bottom], im[bottom] = re[top] - tr, im[top] - ti
            re[top] += tr
            im[top] += ti
        half *= 2


@kernel(_power_of_two, 30000)
def fft_stockham(re: Array, im: Array) -> Array:
    x = (re + 1j * im).reshape(1, -1)
    while x.shape[1] > 1:
        rows, half = x.shape[0], x.shape[1] // 2
        odd = np.exp(-1j * np.pi * np.arange(rows) / rows)[:, None] * x[:, half:]
        x = np.vstack([x[:, :half] + odd, x[:, :half] - odd])
    return x.ravel()


@kernel(lambda rng, n: _power_of_two(rng, n)[:1], 30000, (0,))
def walsh_hadamard(x: Array) -> None:
    half = 1
    while half < x.size:
        pairs = x.reshape(-1, 2, half)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        half *= 2


@kernel(lambda rng, n: (rng.random((n, n + 1)), rng.normal(size=(5, 5))), 600, (0, 1))
def convolve_by_shifts(image: Array, weights: Array) -> Array:
    height, width = image.shape
    padded = np.pad(image, 2)
    out = np.zeros_like(image)
    for i in range(weights.shape[0]):
        for j in range(weights.shape[1]):
            out += weights[i, j] * padded[i : i + height, j : j + width]
    return out


@kernel(lambda rng, n: (rng.random((2, n, 9, 3)), rng.normal(size=(3, 3, 3, 4))), 500, (0, 1))
def convolve_by_windows(images: Array, filters: Array) -> Array:
    batch, height, width, _ = images.shape
    k = filters.shape[0]
    out = np.empty((batch, height - k + 1, width - k + 1, filters.shape[3]))
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            window = images[:, i : i + k, j : j + k, :, np.newaxis]
            out[:, i, j] = np.sum(window * filters, axis=(1, 2, 3))
    return out
