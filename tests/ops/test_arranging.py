"""What the tables cannot say of the rearranging functions: views, grown lists and ties."""

import numpy as np
import pytest
from oracle import assert_gradients, assert_same, scalar_of, strictly

import pijit


@pytest.mark.parametrize("join", [np.vstack, np.hstack, np.column_stack, np.dstack])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_a_list_grown_in_a_loop_is_joined(join, shape):
    def joined(x):
        rows = []
        while x.sum() < 50:
            rows.append(x * 1)
            x = x * 1.5
        return join(rows)

    def objective(x):
        return scalar_of(joined(x))

    x = np.random.default_rng(0).uniform(1, 2, shape)
    assert_same(strictly(pijit.jit, joined, "numpy")(x), joined(x))
    assert_gradients(objective, [x], strictly(pijit.grad, objective, "numpy", (0,))(x))


VIEWS = [
    *(np.rot90, np.fliplr, np.atleast_3d, np.real_if_close, np.diagonal),
    lambda x: np.rot90(x, 0),
    lambda x: np.rollaxis(x, 1),
    lambda x: x.T.diagonal(1),
    lambda x: np.array_split(x, 2)[0],
    lambda x: np.diff(x, 0),
    lambda x: np.ix_(x[0], [0])[0],
    lambda x: np.broadcast_arrays(x, 1)[0],
    lambda x: np.histogram(x, x[0])[1],
]
COPIES = [
    *(np.block, np.vstack, np.nan_to_num),
    lambda x: np.pad(x, 0),
    lambda x: np.tile(x, 1),
    lambda x: np.take(x, 0, 0),
    lambda x: np.meshgrid(x[0])[0],
]


@pytest.mark.parametrize("derive", VIEWS + COPIES)
def test_memory_is_shared_as_in_numpy(derive):
    def write_to_base(x):
        x = x * 1
        derived = derive(x)
        x[0] += 1
        return derived * 1

    def write_to_result(x):
        derive(x)[...] = 7
        return x

    def outcome(function):
        try:
            return function(np.arange(12.0).reshape(3, 4))
        except ValueError as error:
            return np.array(len(str(error)))

    for function in (write_to_base, write_to_result):
        assert_same(outcome(pijit.jit(function, backend="numpy")), outcome(function))


def test_a_running_maximum_shares_ties_as_max_does():
    x = np.array([1.0, 1.0, 0.0, 2.0, 2.0])
    running = pijit.grad(lambda x: np.maximum.accumulate(x).sum(), backend="numpy")
    assert_same(running(x), np.array([2.0, 1.0, 0.0, 1.5, 0.5]))


def test_sorting_in_place():
    def objective(x):
        x = x * 1
        x[1:].sort(axis=0)
        x[0].partition(2)
        return scalar_of(x)

    x = np.random.default_rng(0).normal(size=(4, 5))
    assert_gradients(objective, [x], strictly(pijit.grad, objective, "numpy", (0,))(x))
