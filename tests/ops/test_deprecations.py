"""A call warns as the plain one does, whether or not this release of NumPy has deprecated it."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from oracle import BACKENDS, assert_same, call_compiled, strictly

import pijit

STACK, SINGLES = np.arange(8.0).reshape(2, 2, 2), np.ones(3, np.float32)


def of_numpy(x, singles):
    total = np.dot(x, x).sum() + np.dot(x, x[0]).sum() + np.dot(x[0, 0], x).sum()
    for n in range(2):
        total += x[0].dot(x).sum() + np.append(singles, n).sum()
    return total + np.append(0.5, singles).sum() + np.append(x, 1.0).sum()


def deprecated(x, singles):
    return of_numpy(x, singles) + scipy.linalg.norm(x[0], 1) + scipy.linalg.norm(x[1])


def warnings_of(function, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*args)
    return [(x.category, str(x.message), x.filename, x.lineno) for x in caught]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_graph_warns_at_each_call_and_from_the_users_line(backend):
    jitted = strictly(pijit.jit, deprecated, backend)
    assert_same(call_compiled(jitted, backend, STACK, SINGLES), deprecated(STACK, SINGLES))
    assert warnings_of(jitted, STACK, SINGLES) == warnings_of(deprecated, STACK, SINGLES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_jitted", [False, True])
def test_a_call_on_tensors_warns_and_has_its_gradient(is_jitted):
    plain = deprecated if is_jitted else of_numpy
    function = pijit.jit(plain, backend="numpy") if is_jitted else plain
    x = pijit.Tensor(STACK, requires_grad=True)
    function(x, SINGLES).backward()
    assert_same(x.grad, pijit.grad(plain, backend="numpy")(STACK, SINGLES))
    found, expected = warnings_of(function, x, SINGLES), warnings_of(plain, STACK, SINGLES)
    assert {each[0] for each in found} == {each[0] for each in expected}
