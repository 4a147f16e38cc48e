"""A short function on Python's own numbers, called from loops."""

import numpy as np


def escape_time(c: complex, limit: int) -> int:
    z = 0j
    for count in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4.0:
            return count
    return limit


def render(width: int, height: int) -> np.ndarray:
    image = np.zeros((height, width), dtype=np.int64)
    for row in range(height):
        for column in range(width):
            c = complex(-2 + 3 * column / width, -1 + 2 * row / height)
            image[row, column] = escape_time(c, 400)
    return image


print(np.bincount(render(1500, 1000).ravel()).tolist())
