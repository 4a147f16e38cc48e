"""A hot call enters no frame of the wrapper, and still sees all that its guards do."""

import gc
import sys
import weakref

import numpy as np
import pytest
from oracle import assert_same

import pijit
from pijit._runtime.hot_calls import CALLS_BETWEEN_LOOKS

X = np.array([1.0, 2.0, 3.0])
SCALE = 2.0

pytestmark = pytest.mark.usefixtures("refereed")


def helper(x):
    return np.sqrt(x) * SCALE


def model(x, k, shift=1.0):
    y = helper(x) + shift
    return {"y": y, "rest": [y[k], (y.sum(), None)]}


def assert_as_plain(jitted, *args, **kwargs):
    found, expected = jitted(*args, **kwargs), model(*args, **kwargs)
    assert list(found) == list(expected) and type(found["rest"]) is list
    assert_same([*found.values()], [*expected.values()], ulps=4)


def frames_of(function, *args):
    entered = []
    sys.setprofile(
        lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else 0
    )
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return entered


def heated(jitted, *args):
    for _ in range(4 * CALLS_BETWEEN_LOOKS):
        jitted(*args)
    of_errstate_guard = {"raising", "<lambda>", "_get_filters", "_get_context"}  # two from 3.14
    assert {*frames_of(jitted, *args)} <= of_errstate_guard
    return jitted


@pytest.fixture
def hot():
    return heated(pijit.jit(model, wait=True), X, np.int64(1))


def test_results_and_counts(hot):
    before = pijit.stats(hot)
    for k in map(np.int64, (0, -1)):
        assert_as_plain(hot, X, k)
    after = pijit.stats(hot)
    assert after.calls - before.calls == after.native_calls - before.native_calls == 2


def test_every_change_is_seen(hot, monkeypatch):
    k, here = np.int64(1), sys.modules[__name__]
    changes = [
        (here, "SCALE", 3.0),
        (model, "__defaults__", (5.0,)),
        (helper, "__code__", (lambda x: x * x).__code__),
        (here, "helper", np.negative),
        (np, "sqrt", np.exp),
    ]
    for owner, name, new in changes:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, new)
            assert_as_plain(hot, X, k)
        heated(hot, X, k)


def test_other_arguments_take_the_usual_way(hot):
    k = np.int64(1)
    for args in ((X.astype(np.float32), k), (np.ones(6)[::2], k), (X, k, 4.0)):
        assert_as_plain(hot, *args)
    assert_as_plain(hot, X, k, shift=7.0)
    heated(hot, X.astype(np.float32), k)
    with pytest.raises(TypeError, match="missing 1 required"):
        hot(X)


def test_errors_and_warnings(hot):
    calls = pijit.stats(hot).calls
    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        hot(X, np.int64(3))
    assert caught.traceback[-1].name == "model" and pijit.stats(hot).calls == calls + 1
    with pytest.warns(RuntimeWarning, match="invalid value encountered in sqrt"):
        hot(-X, np.int64(1))
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        hot(-X, np.int64(1))


def test_a_hot_call_goes_on_after_a_break():
    def broken(x):
        return helper(x) + 0 * id(np.sin(x) + np.cos(x))

    jitted = pijit.jit(broken, wait=True)
    for _ in range(4 * CALLS_BETWEEN_LOOKS):
        assert_same(jitted(X), broken(X), ulps=4)


def test_a_gradient_and_the_profiler():
    gradient = heated(pijit.grad(lambda x: np.sum(helper(x)), wait=True), X)
    with pijit.profile() as profile:
        assert_same(gradient(X), 1 / np.sqrt(X), ulps=4)
    assert "np.sqrt(x) * SCALE" in profile.summary()


def test_nothing_is_kept_alive():
    gc.disable()
    try:
        jitted = heated(pijit.jit(model, wait=True), x := X.copy(), np.int64(1))
        references = [*map(weakref.ref, (jitted, x, jitted(x, np.int64(1))["y"]))]
        del jitted, x
        assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()
