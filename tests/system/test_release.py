"""The user's arrays are freed by their reference counts alone, as they are in plain Python."""

import contextlib
import functools
import gc
import warnings
import weakref

import numpy as np
import pytest
from behaviour import opaque

import pijit
from pijit import GradientError, Tensor, grad, jit
from pijit.executor.queues import RUN

pytestmark = pytest.mark.usefixtures("uncompiled")
WATCHED = []


def watched(thing):
    WATCHED.append(weakref.ref(thing))
    return thing


def array():
    return watched(np.array([1.0, 2.0, 3.0]))


def tensor():
    return watched(Tensor(array(), requires_grad=True))


def assert_releases(use):
    """The first use traces, and the second does not."""
    gc.disable()
    try:
        for _ in range(2):
            WATCHED.clear()
            use()
            assert WATCHED and [each() for each in WATCHED if each() is not None] == []
    finally:
        gc.enable()


def whole(x):
    return (x * x).sum()


def with_breaks(x):
    for _ in range(2):
        x = watched(x * opaque(2.0))
    return x.sum()


def with_a_redo(x):
    return x[x.argmax() + 1]


def with_a_handler(x):
    y = watched(x * 2)
    try:
        for i in range(int(x[-1]) + 1):
            y[i] += 1
    except IndexError:
        return y.sum()


def halved(x, limit):
    return x if x.sum() < limit else halved(x / 2, limit) + x


def with_a_recursion(x):
    return halved(x, 0.1).sum()


def call(function):
    function(array())


def backward(function):
    watched(function(x := tensor())).backward()
    watched(x.grad)


def pull_back(function):
    watched(pijit.vjp(function, array())[1](1.0)[0])


@pytest.mark.parametrize(
    ("transform", "use"), [(jit, call), (grad, call), (jit, backward), (jit, pull_back)]
)
@pytest.mark.parametrize(
    "function", [whole, with_breaks, with_a_redo, with_a_handler, with_a_recursion]
)
def test_a_call_keeps_nothing(function, transform, use):
    transformed = transform(function)

    def attempt():
        with contextlib.suppress(*[IndexError] * (function is with_a_redo)):
            use(transformed)

    assert_releases(attempt)


class Model:
    def __init__(self, weights):
        self.weights = weights

    def loss(self, x):
        return whole(x * self.weights)


HOLDERS = {
    "closure": lambda big: lambda x: whole(x + big),
    "closure with breaks": lambda big: lambda x: with_breaks(x + big),
    "default": lambda big: lambda x, big=big: whole(x + big),
    "method": lambda big: Model(big).loss,
    "partial": lambda big: functools.partial(lambda a, x: whole(x + a), big),
    "jitted closure": lambda big: jit(lambda x: whole(x + big)),
}


@pytest.mark.parametrize("transform", [jit, grad])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_dropped_function_lets_go_of_what_it_holds(holder, transform):
    assert_releases(lambda: call(transform(HOLDERS[holder](array()))))


def test_a_dropped_gradient_lets_go_of_its_weights():
    assert_releases(lambda: call(grad(Model(w := tensor()).loss, weights=[w])))


@pytest.mark.parametrize("wait", [False, True])
def test_native_code_keeps_nothing(wait, loaded_runtime):
    def use():
        big = array()
        function = jit(lambda x: (x + big)[x.argmax() + 1], backend="c", wait=wait)
        assert function(watched(-array())) == 0
        with contextlib.suppress(IndexError):
            call(function)
        assert not wait or pijit.stats(function).native_calls

    assert_releases(use)


def test_a_warning_that_raises_keeps_nothing():
    function = jit(lambda x: np.log(-x))

    def use():
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            call(function)

    assert_releases(use)


def stores_a_tensor(x):
    np.empty(3).flat[0] = x[0]


def swallows_a_refusal(x):
    with contextlib.suppress(ValueError, GradientError):
        stores_a_tensor(x)


@pytest.mark.parametrize("function", [stores_a_tensor, swallows_a_refusal])
def test_a_refusal_keeps_nothing(function):
    def use():
        with pytest.raises(GradientError):
            jit(function)(tensor())

    assert_releases(use)


def test_a_failed_backward_pass_keeps_nothing(monkeypatch):
    monkeypatch.setattr("pijit.autograd.engine.LARGEST_INLINE", -1)

    def use():
        x = tensor()
        x.register_hook(lambda gradient: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            whole(x).backward()
            pijit.wait()
        RUN.submit(lambda: None)  # without the GIL, a thread frees its objects when it next runs
        pijit.wait()

    assert_releases(use)


def test_a_failed_source_of_batches_keeps_nothing():
    def batches(data):
        yield data[3]

    def use():
        with pytest.raises(IndexError), pijit.prefetch(batches(array())) as queue:
            next(queue)

    assert_releases(use)


def test_the_second_derivative_of_a_custom_rule_keeps_nothing():
    def use():
        big = array()
        exp = pijit.custom_vjp(lambda x: np.exp(x * big), lambda x, out, dout: (dout * out * big,))
        found = grad(lambda x: grad(lambda y: exp(y * opaque(1.0)).sum())(x).sum())(array())
        np.testing.assert_allclose(found, big**2 * np.exp(big**2))

    assert_releases(use)


def test_an_object_that_was_read_back_keeps_nothing(tmp_path):
    def saves(x):
        np.save(tmp_path / "x.npy", x)
        mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
        mapped[:] = 4.0
        mapped += 1
        WATCHED.append(weakref.ref(mapped))
        return whole(x)

    assert_releases(lambda: call(grad(saves)))


def test_an_ode_keeps_nothing():
    odeint = pytest.importorskip("scipy.integrate").odeint

    def use():
        rates = array()
        call(grad(lambda y: odeint(lambda y, t: -rates * y, y, [0.0, 0.01]).sum()))

    assert_releases(use)
