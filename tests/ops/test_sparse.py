"""Sparse matrices as operands, against SciPy."""

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly
from scipy import sparse

import pijit

CLASSES = [
    getattr(sparse, f"{form}_{flavour}")
    for form in ("csr", "csc", "coo")
    for flavour in ("array", "matrix")
]
on_classes = pytest.mark.parametrize("kind", CLASSES)


def entries(height, width, count):
    """With repeated places, and an empty last row."""
    random = np.random.default_rng(count)
    places = random.integers(0, height - 1, count), random.integers(0, width, count)
    return random.normal(size=count), *places


def dense(*shape):
    return np.random.default_rng(1).normal(size=shape)


def products(x, y, scale, matrix):
    return (
        *(matrix @ x, matrix @ x[:, 0], y @ matrix, y[0] @ matrix, matrix.dot(x)),
        *(matrix.T @ y.T, (scale * matrix) @ x, (-matrix.transpose() / scale).toarray()),
        matrix.tocsc().tocoo().tocsr() @ x / matrix.shape[0],
    )


@pytest.mark.parametrize(
    ("kind", "backend"), [*((kind, "numpy") for kind in CLASSES), (sparse.csr_array, "c")]
)
@pytest.mark.usefixtures("unoptimised")
def test_an_outside_matrix_is_an_input(kind, backend):
    def objective(*args):
        return scalar_of(*products(*args))

    jitted = strictly(pijit.jit, products, backend)
    gradient = strictly(pijit.grad, objective, backend, (0, 1, 2))
    for height, width, count in [(3, 4, 7), (6, 5, 9), (7, 8, 30)]:
        data, *places = entries(height, width, count)
        matrix = kind((data, places), shape=(height, width))
        args = dense(width, 2), dense(2, height), 0.7, matrix
        for _ in range(2):
            assert_same(call_compiled(jitted, backend, *args), products(*args), scale=10)
            matrix.data *= 2
        assert_gradients(objective, args, call_compiled(gradient, backend, *args))


@on_classes
def test_stored_values_have_gradients_to_second_order(kind):
    data, rows, columns = entries(4, 4, 9)
    compressed = sparse.csr_array((data, (rows, columns)), shape=(4, 4))
    indices, indptr = compressed.indices, compressed.indptr

    def objective(data, x):
        matrix = kind((np.sin(data), (rows, columns)), shape=(4, 4))
        other = sparse.csc_array((data[: len(indices)], indices, indptr), (4, 4))
        inferred = kind((data, (rows, columns)))
        return scalar_of(matrix @ (other @ x), x @ matrix, other.toarray(), inferred.toarray())

    gradient = strictly(pijit.grad, objective, "numpy", (0, 1))

    def steepness(data, x):
        return scalar_of(*gradient(data, x))

    args = data, dense(4)
    assert_gradients(objective, args, gradient(*args))
    assert_gradients(steepness, args, strictly(pijit.grad, steepness, "numpy", (0, 1))(*args))


@pytest.mark.parametrize("backend", BACKENDS)
def test_in_a_loop(backend):
    data, rows, columns = entries(5, 5, 12)
    outside = sparse.csr_matrix((data, (rows, columns)), shape=(5, 5))

    def iterate(x, data, steps):
        before = sparse.coo_array((data, (rows, columns)), shape=(5, 5))
        for _ in range(steps):
            inside = before * x[0]
            x = np.tanh(outside * x + inside.T @ x)
        return x.sum()

    args = dense(5), data, 40
    assert_gradients(iterate, args, strictly(pijit.grad, iterate, backend, (0, 1))(*args))


@pytest.mark.parametrize("dtypes", ["f4 f4", "f4 f8", "i8 f4", "i4 i8", "? ?", "c16 f8"])
def test_dtypes(dtypes):
    first, second = dtypes.split()
    matrix, x = sparse.csr_array(np.tri(3).astype(first)), np.arange(3).astype(second)

    def function(x):
        return matrix @ x, (matrix * 2).toarray(), matrix.T.dtype.itemsize

    assert_same(strictly(pijit.jit, function, "numpy")(x), function(x))


def made(data, kind=sparse.coo_array):
    return kind((data, (np.arange(3), np.array([2, 0, 0]))), shape=(3, 3))


def written_after(kind):
    def function(x):
        data = x * 1
        matrix = made(data, kind)
        data[0] = 9
        return matrix @ x

    return function


def updated_in_place(x):
    data = x * 1
    matrix = made(data)
    matrix *= 2
    return data


def carried(x):
    matrix = made(x)
    while x.sum() < 100:
        matrix, x = matrix * 2, matrix @ x
    return matrix @ x


@pytest.mark.parametrize(
    "function",
    [
        *map(written_after, CLASSES),
        *(updated_in_place, carried),
        lambda x: made(x).nnz,
        lambda x: (made(x) * x).toarray(),
        lambda x: (made(x) @ made(x)).toarray(),
        lambda x: (sparse.issparse(made(x)), isinstance(made(x).T, sparse.coo_array)),
        lambda x: sparse.coo_array((x, ([0, 0, 0], [0, 1, 2]))) @ x,
        lambda x: sparse.csr_array((x, [0, 1, 1], [0, 1, 2])).toarray(),
        lambda x: sparse.csr_array((2, 3)) @ x,
    ],
)
def test_other_uses_keep_their_meaning(function):
    x = np.array([1.0, 2.0, 3.0])
    assert_same(pijit.jit(function, backend="numpy")(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: made(x) @ x[1:],
        lambda x: made(x[1:]) @ x,
        lambda x: made(x) @ 2.0,
        lambda x: sparse.csr_array((x, ([0, 1, 5], [0, 1, 2])), shape=(3, 3)) @ x,
    ],
)
def test_bad_input_raises_what_scipy_raises(function):
    with pytest.raises(ValueError):
        pijit.jit(function, backend="numpy")(np.ones(3))


@on_classes
@pytest.mark.parametrize("product", [lambda m, x: m @ x, lambda m, x: x @ m, lambda m, x: m.dot(x)])
def test_a_tensor_outside_jit_never_loses_its_gradient(kind, product):
    matrix, x = made(np.ones(3), kind), pijit.Tensor(np.ones(3), requires_grad=True)
    with pytest.raises(pijit.GradientError):
        product(matrix, x).sum().backward()
        pijit.wait()
    pijit.jit(product, backend="numpy")(matrix, x).sum().backward()
    assert_same(x.grad, np.array([product(matrix, each).sum() for each in np.eye(3)]))


@on_classes
def test_stored_values_may_be_replaced(kind):
    def function(x, matrix):
        for _ in range(len(x)):
            same = getattr(matrix, "to" + kind.__name__[:3])()
            matrix.data = 2 * x
            x = np.sin(matrix @ x + x @ same)
        return x.sum()

    x, plain, given = np.array([0.1, 0.2, 0.3]), made(np.ones(3), kind), made(np.ones(3), kind)
    assert_same(strictly(pijit.jit, function, "numpy")(x, given), function(x, plain))
    assert_same(given.data, plain.data)
    gradient = pijit.grad(function, backend="numpy")(x, given)
    assert_gradients(lambda x: function(x, plain), [x], [gradient])


@pytest.mark.parametrize(
    ("kind", "name"), [(sparse.csr_array, "indices"), (sparse.coo_array, "row")]
)
def test_indices_may_be_replaced(kind, name):
    def function(x, matrix):
        before = matrix @ x
        setattr(matrix, name, np.array([1, 1, 2], np.int32))
        return before, matrix @ x

    x = np.array([1.0, 2.0, 4.0])
    found = pijit.jit(function, backend="numpy")(x, made(np.ones(3), kind))
    assert_same(found, function(x, made(np.ones(3), kind)))
