"""What users pickled with the first release opens, and still computes the same."""

import pickle

import numpy as np
import pytest
from oracle import assert_same
from stored_objects import FILE, X, decorated

import pijit

VALUE, SLOPE = (X**3).sum(), 3 * X**2


@pytest.fixture
def stored(monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    return pickle.loads(FILE.read_bytes())


def test_tensors(stored):
    weight, frozen, scalar = stored["weight"], stored["frozen"], stored["scalar"]
    assert_same(frozen.numpy(), X.astype(np.float32))
    assert not frozen.requires_grad
    (scalar * weight * frozen).sum().backward()
    assert_same(weight.grad, 2.5 * X)
    assert scalar.grad == X @ X


def test_jitted_functions(stored):
    assert stored["decorated"] is decorated
    assert_same(stored["jit"](X), VALUE)
    assert pijit.stats(stored["jit"]).graphs == 1


def test_transformed_functions(stored):
    assert_same(stored["grad"](X, 2.0)[0], 2 * SLOPE)
    assert stored["grad"](X, 2.0)[1] == VALUE
    assert_same(stored["value_and_grad"](X), (VALUE, SLOPE))
    assert_same(stored["jacobian"](X), 2 * np.eye(3))
    assert_same(stored["hessian"](X), np.diag(6 * X))
    assert_same(stored["jit of grad"](X), SLOPE)
    assert_same(pijit.grad(stored["checkpoint"])(X), SLOPE)
