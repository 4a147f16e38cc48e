"""`debug()`: callbacks, and the first op that makes a NaN."""

import math
import threading

import numpy as np
import pytest

import pijit

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning")


def jit(f):
    return pijit.jit(f, backend="numpy", fullgraph=True)


def grad(f):
    return pijit.grad(f, backend="numpy")


def line(function, offset):
    return f"test_debug.py:{function.__code__.co_firstlineno + offset}"


def model(x):
    y = np.exp(x)
    return np.log(y - 2)


def test_callbacks_see_each_op_of_native_code():
    f, x, before, after = pijit.jit(model, wait=True), np.array([1.0, 2.0]), [], []
    expected = f(x)
    with pijit.debug(before=before.append, after=after.append):
        np.testing.assert_allclose(f(x), expected)
    f(x)
    assert [event.op for event in before] == [e.op for e in after] == ["exp", "subtract", "log"]
    assert all(event.outputs == () and not event.is_backward for event in before)
    assert after[0].source.endswith(line(model, 1)) and after[2].source.endswith(line(model, 2))
    np.testing.assert_equal([after[1].inputs, after[1].outputs], [(np.exp(x), 2), (np.exp(x) - 2,)])
    assert not after[0].inputs[0].flags.writeable and x.flags.writeable
    assert pijit.stats(f).native_calls == 2


def test_forward_nan_names_the_op_the_line_and_the_caller():
    def outer(x):
        return model(x).sum()

    with pijit.debug(), pytest.raises(FloatingPointError) as caught:
        jit(outer)(np.array([1.0, 0.0]))
    message = str(caught.value)
    assert message.startswith(f"log made a NaN from (-1.0) for element [1] at {line(model, 2)}")
    assert "np.log(y - 2)" in message and f"called from {line(outer, 1)}" in message


def test_nan_that_was_given_is_not_new():
    with pijit.debug():
        assert np.isnan(jit(lambda x: model(x).sum())(np.array([np.nan, 1.0])))
        assert np.isnan(grad(lambda x: (x * x).sum())(np.array([np.nan]))).all()
        assert np.isnan(jit(lambda x: np.where(x > 0, x, np.nan))(np.zeros(1))).all()
        with pytest.raises(FloatingPointError, match=r"element \[1\]"):
            jit(model)(np.array([np.nan, 0.0]))


def test_python_numbers_keep_their_own_errors():
    def store(out, a):
        out[0] = a - a

    with pijit.debug():
        with pytest.raises(ValueError, match=r"domain|nonnegative"):
            jit(lambda a: math.sqrt(a))(-1.0)
        with pytest.raises(FloatingPointError, match="subtract"):
            jit(lambda a: (a - a) * 2)(math.inf)
        with pytest.raises(FloatingPointError, match=f"subtract .* {line(store, 1)}"):
            jit(store)(np.zeros(2), math.inf)


def test_tools_may_be_used_inside_a_jitted_function():
    def watched(x):
        with pijit.debug(after=seen.append), pijit.profile() as profile:
            y = inner(x)
        return y, profile

    inner, seen = jit(model), []
    for _ in range(2):
        y, profile = pijit.jit(watched, backend="numpy")(np.ones(5000))
        assert (y == model(np.ones(5000))).all() and profile.summary()
    assert "log" in [event.op for event in seen]


def test_check_can_be_switched_off():
    with pijit.debug(check_nan=False):
        assert np.isnan(jit(model)(np.zeros(1))).all()


def test_nan_in_a_loop_leaves_the_earlier_writes():
    def countdown(out):
        for i in range(len(out)):
            out[i] = np.sqrt(out[i] - i)

    out = np.full(40, 4.0)
    with pijit.debug(), pytest.raises(FloatingPointError, match=f"sqrt .* {line(countdown, 2)}"):
        jit(countdown)(out)
    np.testing.assert_allclose(out[:6], [*np.sqrt([4, 3, 2, 1, 0]), 4])


def distance(x):
    a = np.sqrt(x)
    b = np.sqrt(2 * x)
    return (a - b).sum()


def power(x):
    scale = x * 2
    return ((-scale) ** scale).sum()


def backward_of(f):
    def run(x):
        f(pijit.Tensor(x, requires_grad=True)).backward()

    return run


WAYS = {"grad": grad, "jitted": lambda f: backward_of(jit(f)), "eager": backward_of}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [2, 100_000], ids=["small", "large"])
def test_backward_nan_names_the_forward_line(way, size):
    with pijit.debug(), pytest.raises(FloatingPointError, match="backward") as caught:
        WAYS[way](power)(np.ones(size))
    assert str(caught.value).startswith("log made") and line(power, 2) in str(caught.value)


@pytest.mark.parametrize("way", WAYS)
def test_nan_from_adding_gradients(way):
    with pijit.debug(), pytest.raises(FloatingPointError, match=r"add.* backward") as caught:
        WAYS[way](distance)(np.zeros(2))
    assert any(line(distance, offset) in str(caught.value) for offset in (1, 2))


def test_backward_nan_through_a_loop():
    def repeated(x):
        total = 0.0
        for i in range(len(x)):
            total += (-x[i]) ** x[i]
        return total

    with pijit.debug(), pytest.raises(FloatingPointError, match=f"log .* {line(repeated, 3)}"):
        grad(repeated)(np.ones(40))


def test_backward_nan_that_meets_a_zero_cotangent_is_not_reported():
    def masked(x):
        return np.where(x > 5, (-x) ** x, x).sum()

    with pijit.debug():
        assert (grad(masked)(np.ones(2)) == 1).all()
        assert (grad(np.linalg.norm)(np.zeros(2)) == 0).all()


def test_callback_may_run_graphs_and_may_stop_the_run():
    peak, seen = jit(lambda x: np.abs(x).max()), []

    def after(event):
        seen.append(peak(event.outputs[0]))
        if event.op == "subtract":
            raise LookupError("enough")

    with pijit.debug(after=after), pytest.raises(LookupError, match="enough"):
        jit(model)(np.zeros(2))
    assert seen == [1, 1]


def test_other_threads_are_left_alone():
    f, results = jit(model), []
    with pijit.debug(before=results.append):
        thread = threading.Thread(target=lambda: results.append(f(np.zeros(1))))
        thread.start()
        thread.join()
    assert len(results) == 1 and np.isnan(results[0]).all()


def test_graphs_on_both_sides_of_a_break_are_checked():
    def broken(x):
        y = np.exp(x) + np.tanh(x)
        threading.get_ident()
        return np.log(-y) * y

    with pijit.debug(), pytest.raises(FloatingPointError, match=line(broken, 3)):
        pijit.jit(broken, backend="numpy")(np.zeros(5000))


def test_callback_must_be_callable():
    with pytest.raises(TypeError, match="after"), pijit.debug(after="print"):
        pass
