"""Functions that lead to each kind of CUDA kernel, and to each elementwise operation."""

import numpy as np
import scipy.special

from pijit.ops.primitives.elementwise import UFUNCS
from pijit.ops.primitives.special import SCIPY_UFUNCS

KERNELS = {}  # by name: the function, and one that makes its arguments


def sample(*shapes, dtype=float):
    """An integer stands for itself, and a range for 700 indices within it."""

    def make():
        numbers = np.random.default_rng(0)
        return tuple(
            numbers.uniform(1, 9, shape).astype(dtype)
            if type(shape) is tuple
            else numbers.choice(shape, 700)
            if type(shape) is range
            else shape
            for shape in shapes
        )

    def register(function):
        KERNELS[function.__name__] = function, make
        return function

    return register


@sample((600_000,))
def more_items_than_threads(x):
    return x * 2 + 1


@sample((300, 10), (300, 70), (3, 700))
def rows_of_each_width(*matrices):
    results = []
    for x in matrices:
        shifted = np.exp(x - x.max(axis=1, keepdims=True))
        results.append(shifted / shifted.sum(axis=1, keepdims=True))
    return results


@sample((260, 125), dtype=np.int64)
def rows_too_long_for_shared_memory(x):
    y = np.concatenate([x] * 4, axis=1) // 3
    return (y - y.max(axis=1, keepdims=True)).min(axis=1)


@sample((2, 40_000), (3000, 9))
def few_long_rows_and_columns(wide, tall):
    return wide.sum(axis=1), wide.argmax(axis=1), tall.sum(axis=0), tall.min(axis=0)


@sample((300, 20), dtype=np.float32)
def sums_both_ways(x):
    y = np.sin(x)
    return y.sum(axis=0), y.sum(axis=1), (y * y).sum()


@sample((3000, 7), dtype=np.int8)
def atomics_on_single_bytes(x):
    return x.max(axis=0), (x > 7).any(axis=0), (x > 0).all(), x.sum(axis=0, dtype=np.int8)


@sample((50, 3), range(-50, 50), (700, 3))
def gathers_and_scatters_with_equal_indices(table, index, values):
    sums, last = table.copy(), table.copy()
    np.add.at(sums, index, values)
    last[index] = values
    return table[index], sums, last


@sample((2000,), (40, 30))
def scans_and_masks(x, matrix):
    return np.cumsum(x), x[x > 5], np.cumsum(matrix, axis=0), np.maximum.accumulate(matrix, axis=1)


@sample((2, 3, 20, 12), (3, 12, 16), (12, 20), dtype=np.float32)
def products_in_batches(a, b, c):
    return a @ b, a[0, ::-1] @ c, c.T @ b[0], b.transpose(0, 2, 1) @ c


@sample((40, 40), 5)
def a_stencil_in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    return u.sum(), u * 1


@sample((8, 10), (30,), range(30))
def independent_trips(x, weights, index):
    out, counts, total = np.zeros((8, 10)), np.zeros(30, int), 0
    for i in range(8):
        for j in range(10):
            out[i, j] = x[i, j] * weights[j] if x[i, j] > 4 else -1.0
    for k in range(300):
        counts[index[k]] += index[k]
        total += index[k]
    return out, counts, total


@sample((100,))
def a_recurrence_in_one_thread(x):
    level, trips = x[0], 0
    for value in x:
        level = 0.9 * level + value if value > 3 else level / 2
    while level > 1:
        level, trips = level / 3, trips + 1
    return level, trips


@sample((500,), 4)
def a_loop_that_the_device_ends(x, least):
    history = []
    while x.max() > 1 or len(history) < least:
        x = x / 2
        history.append(x.sum())
    return np.array(history)


@sample((6, 6), (600,))
def library_calls(a, x):
    a = a + 50 * np.eye(6)
    return np.linalg.solve(a, x[:6]), np.linalg.cholesky(a @ a.T), np.sort(x) * 2


def operands():
    floats = np.array([0.0, -0.0, 0.3, -0.6, 1.0, 2.5, -7.0, 40.0, np.inf, -np.inf, np.nan])
    whole = np.array([0, 1, -1, 3, -7, 100, 2**31 - 1, -(2**31), 5, 2, 63])
    return floats, floats.astype(np.float32), whole, whole.astype(np.int8), whole > 0


def _takes(ufunc, dtype):
    return any(loop.startswith(dtype.char * ufunc.nin + "-") for loop in ufunc.types)


_FUNCTIONS = [*UFUNCS, *(getattr(scipy.special, name) for name in SCIPY_UFUNCS)]
OPERATIONS = [
    (ufunc, place, ufunc in UFUNCS)
    for ufunc in _FUNCTIONS
    for place, x in enumerate(operands())
    if _takes(ufunc, x.dtype) and (x.dtype.kind == "f" or ufunc not in (np.power, np.reciprocal))
]


def every_operation(*arrays):
    results = []
    for ufunc, place, is_numpys in OPERATIONS:
        x = arrays[place] if is_numpys else arrays[place][:-3]  # SciPy's get finite numbers
        results.append(ufunc(x) if ufunc.nin == 1 else ufunc(x[:, None], x))
    return results
