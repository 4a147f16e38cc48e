"""A call of SciPy with a callback is one node, with SciPy's own results, warnings and errors."""

import contextlib
import copy
import dataclasses
import sys
import warnings

import numpy as np
import pytest
from oracle import assert_close, call_compiled, captured, differences, strictly
from scipy import optimize
from ways import quick_ways

import pijit
from pijit import GradientError, Tensor
from pijit._runtime import traces

P = np.array([0.6, 1.1])


def kepler(anomaly, p):
    return anomaly - p[0] * np.sin(anomaly) - p[1]


def balance(c, p):
    return [c[0] ** 2 + c[1] - p[0], c[0] - c[1] * p[1]]


def anomaly(p):
    return optimize.brentq(kepler, 0, np.pi, args=(p,))


def equilibrium(p):
    return optimize.root(balance, [1, 1], args=(p,))


def on_numpy(transform, f):
    return transform(f, backend="numpy")


def assert_same_items(found, expected):
    assert type(found) is type(expected) and [*found] == [*expected]
    np.testing.assert_equal({**found}, {**expected})
    assert [*map(type, found.values())] == [*map(type, expected.values())]


def test_a_loop_and_its_callback_run_natively(unoptimised):
    def f(p, means):
        total = 0.0
        for mean in means:
            total += optimize.brentq(lambda x, m: kepler(x, p) + m / len(means), -1, 4, mean)
        return total

    jitted, called = strictly(pijit.jit, f, "c"), []
    for count in (3, 4, 5):  # so that a size becomes a symbol
        means = np.linspace(0, 1, count)
        assert_close(call_compiled(jitted, "c", P, means), f(P, means), 1e-11)
    sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
    jitted(P, means)
    sys.setprofile(None)
    assert "brentq" in called and not {"kepler", "<lambda>", "graph"} & {*called}
    assert pijit.stats(jitted).graphs == 2


def test_a_result_comes_back_whole():
    def f(p):
        found = None
        for step in range(int(p[1] * 3)):
            found = equilibrium(p + step)
        found.x[0] = 7
        return found, found.x

    found, x = captured(f)(P)
    assert_same_items(found, f(P)[0])
    assert found.x is x


@pytest.mark.parametrize(
    "use",
    [
        lambda found: (found.message, found["x"], found.success, found.nfev),
        lambda found: isinstance(found, optimize.OptimizeResult),
        lambda found: (found.fjac, hasattr(found, "njev"), getattr(found, "nit", 3)),
        lambda found: (sorted(found), len(found), "qtf" in found, found.get("status")),
        lambda found: (str(found), dict(found), copy.copy(found), copy.deepcopy(found)),
        lambda found: (setattr(found, "nfev", -1), found.pop("r"), found),
        lambda found: [found for _ in range(found.nfev)],
    ],
)
def test_every_use_of_a_result(use):
    def f(p):
        return use(equilibrium(p))

    np.testing.assert_equal(on_numpy(pijit.jit, f)(P), f(P))


@pytest.mark.parametrize(
    "use",
    [
        lambda info: (info, info["nfev"], type(info)),
        lambda info: ([*info], len(info), "r" in info, info["r"], {**info}, info | {}),
        lambda info: (info.copy(), copy.deepcopy(info), info.get("x"), [*info.items()]),
        lambda info: (info.__setitem__("nfev", 2), [info for _ in range(info["nfev"])]),
    ],
)
def test_every_use_of_a_plain_dict(use):
    def f(p):
        _, info, status, message = optimize.fsolve(balance, P, (p,), full_output=True)
        return use(info), status, message

    np.testing.assert_equal(on_numpy(pijit.jit, f)(P), f(P))


def test_an_error_reaches_the_handler_after_the_writes_before_it():
    def f(p, out):
        for n in range(len(out)):
            out[n] += 1
            with contextlib.suppress(ValueError):
                out[n] = optimize.brentq(kepler, 0, n, args=(p,))
        return optimize.brentq(lambda x: 1 / x - p[0], 0, 9)

    outs = np.zeros((2, 4))
    for function, out in zip((f, on_numpy(pijit.jit, f)), outs, strict=True):
        with pytest.raises(ZeroDivisionError):
            function(P, out)
    assert_close(*outs, 1e-11)


def test_scipy_itself_answers_a_nan():
    def f(p):
        def holed(x):
            return x - p[0] if abs(x - 2) > 1.5 else np.nan

        return optimize.root_scalar(holed, bracket=(0, 4)).flag, optimize.brentq(holed, 0, p[1] * 4)

    with pytest.raises(ValueError, match="is NaN; solver cannot continue"):
        on_numpy(pijit.jit, f)(P)
    assert on_numpy(pijit.jit, f)(P - [0.4, 0]) == f(P - [0.4, 0])


@quick_ways
def test_a_warning_comes_once_from_the_users_line(way):
    def f(p):
        return optimize.fsolve(lambda x: x**2 + p[0], [1.0])[0]

    with pytest.warns(RuntimeWarning, match="not making good progress") as caught:
        way.of(pijit.jit, f)(P)
    assert [(x.filename, x.lineno) for x in caught] == [(__file__, f.__code__.co_firstlineno + 1)]
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        way.of(pijit.jit, f)(P)


def test_a_callback_has_the_users_modes_of_float_errors():
    def f(p):
        return optimize.brentq(lambda x: 1 / (1 + np.exp(x)) - p[0], -900, 900)

    jitted = captured(f)
    with pytest.warns(RuntimeWarning, match="overflow encountered in exp"):
        assert jitted(P) == pytest.approx(np.log(1 / P[0] - 1))
    with np.errstate(over="ignore"):
        jitted(P)
    assert "side-exit" not in pijit.explain(jitted)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        jitted(P)


def test_a_callback_with_side_effects_is_called_as_often():
    def f(p, seen):
        return optimize.brentq(lambda x: seen.append(x) or kepler(x, p), 0, 4)

    seen, expected = [], []
    assert on_numpy(pijit.jit, f)(P, seen) == f(P, expected) and seen == expected
    seen.clear()
    assert on_numpy(pijit.grad, lambda a: a * f(P, seen))(2.0) == f(P, []) and seen == expected


def test_what_a_callback_stores_has_the_solutions_gradient():
    def f(p):
        kept = {}

        def noting(x):
            kept["latest"] = p[0] * np.cos(x)
            return kepler(x, p)

        optimize.brentq(noting, 0, 4, xtol=1e-14)
        return kept["latest"]

    assert_close(on_numpy(pijit.grad, f)(P), differences(f, P), 1e-6)


@quick_ways
def test_arguments_of_any_nested_type(way):
    orbit = dataclasses.make_dataclass("Orbit", ["shape", "name"])

    def f(p):
        extra = orbit({"both": [p[0], p[1]]}, "Mars")
        return optimize.brentq(lambda x, o: kepler(x, o.shape["both"]), 0, 4, extra)

    assert_close(way.of(pijit.grad, f)(P), differences(anomaly, P), 1e-5)


@quick_ways
@pytest.mark.parametrize("name", ["fun", "fjac"])
def test_other_floats_of_a_result_refuse_a_gradient(way, name):
    def f(p):
        return np.sum(getattr(equilibrium(p), name))

    with pytest.raises(GradientError, match=rf"`{name}` of root\(\) at test_solver_calls.py:\d+"):
        on_numpy(pijit.grad, way.function(f))(P)


@quick_ways
def test_a_result_as_an_auxiliary_value(way):
    def f(p):
        found = equilibrium(p)
        return found.x[0], found

    gradient, found = way.of(pijit.grad, f, has_aux=True)(P)
    assert_same_items(found, equilibrium(P))
    assert_close(gradient, differences(lambda p: f(p)[0], P), 1e-6)


@pytest.mark.parametrize(
    "f", [anomaly, lambda p: optimize.brentq(lambda x: id(x) and kepler(x, p), 0, 4)]
)
def test_tensors(f):
    p = Tensor(P, requires_grad=True)
    on_numpy(pijit.jit, f)(p).backward()
    assert_close(p.grad, differences(anomaly, P), 1e-5)


def test_a_stored_trace_keeps_its_callbacks(monkeypatch):
    assert_same_items(captured(equilibrium)(P), equilibrium(P))
    traces._written.clear()
    monkeypatch.setattr("pijit._runtime.dispatch.capture", None)
    assert_same_items(captured(equilibrium)(P), equilibrium(P))


def test_a_dump_shows_the_callback():
    (jitted := captured(anomaly))(P)
    assert " = sin" in pijit.dump(jitted, stages=["graph"])
