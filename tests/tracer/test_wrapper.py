"""A jitted function can go wherever the plain one can."""

import asyncio
import concurrent.futures
import functools
import gc
import inspect
import multiprocessing
import os
import pickle
import threading
import time
import types
import warnings
import weakref

import joblib
import numpy as np
import pytest
from behaviour import as_plain, assert_alike, opaque, vector
from systems import needs_fork

import pijit
from pijit._runtime import dispatch
from pijit.tracer.bytecode import cpython

jit = pijit.jit(backend="numpy")


def broken(x, scale=2.0):
    for i in range(6):
        x = np.sin(x) * opaque(scale) + np.cos(x) * i
    return x


@jit
def decorated(x):
    """Twice as much."""
    return x * 2


class Model:
    def __init__(self, weight):
        self.weight = weight

    @jit
    def method(self, x):
        return self.weight * x

    @jit
    def __call__(self, x):
        return self.method(x) + 1

    @jit
    @staticmethod
    def static(x):
        return x + 2

    @classmethod
    @jit
    def of_class(cls, x):
        return cls(3.0).method(x)

    @property
    @jit
    def squared(self):
        return self.weight**2


def test_it_looks_like_the_plain_function():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Twice as much.")
    assert decorated.__module__ == __name__
    assert inspect.signature(jit(broken)) == inspect.signature(broken)
    assert "x * 2" in inspect.getsource(decorated)


def test_methods_bind_as_plain_ones():
    model, x = Model(2.0), vector()
    results = [model.method(x), model(x), model.static(x), Model.of_class(x), model.squared]
    assert_alike(results, [2 * x, 2 * x + 1, x + 2, 3 * x, 4.0])
    assert pijit.stats(model.method).graphs


def test_callable_objects_bound_methods_and_partials_are_jitted():
    model, x = Model(2.0), vector()
    for target in (model, model.method, functools.partial(broken, scale=3.0), np.sin):
        jitted = jit(target)
        for model.weight in (2.0, 5.0):
            assert_alike(jitted(x), target(x))
        assert pijit.stats(jitted).graphs


def test_any_keyword_is_passed_on():
    def named(**keywords):
        return broken(vector()), keywords

    keywords = dict.fromkeys(["self", "function", "args", "kwargs", "may_stop", "target"], 1)
    jitted = jit(named)
    for _ in range(2):
        assert_alike(jitted(**keywords), named(**keywords))


def test_a_generator_stays_lazy():
    def doubling(x, log):
        while True:
            log.append("step")
            x = (yield x * 2) + x

    jitted, log = jit(doubling), []
    generator = jitted(1, log)
    assert inspect.isgeneratorfunction(jitted) and not log
    assert [next(generator), generator.send(5), len(log)] == [2, 12, 2]


def test_a_coroutine_is_awaited():
    async def later(x):
        await asyncio.sleep(0)
        return x * 2

    assert inspect.iscoroutinefunction(jit(later))
    assert asyncio.run(jit(later)(4)) == 8


def test_many_threads_call_it_from_the_first():
    jitted, start = jit(broken), threading.Barrier(6)

    def calls(number):
        start.wait()
        return [jitted(vector(3 + number), float(k)) for k in range(8)]

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for number, results in enumerate(pool.map(calls, range(6))):
            assert_alike(results, [broken(vector(3 + number), float(k)) for k in range(8)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_a_forked_child_runs_old_graphs_and_compiles_new_ones():
    jitted = pijit.jit(lambda x: x * 2 + 1, wait=True, backend="c")
    jitted(vector())

    def child():
        for x in (vector(), np.arange(3)):
            assert_alike(jitted(x), x * 2 + 1)
        os._exit(pijit.stats(jitted).native_calls)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 3


def test_it_pickles():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    for jitted in (jit(broken), Model(2.0).method, jit(Model(2.0)), Model.static, Model.of_class):
        assert_alike(pickle.loads(pickle.dumps(jitted))(vector()), jitted(vector()))


def tripled(x, out, dout):
    return (3 * dout,)


@functools.partial(pijit.custom_vjp, bprop=tripled)
def ruled(x):
    return x


@jit
@functools.partial(pijit.custom_vjp, bprop=tripled)
def ruled_inside(x):
    return x


@functools.partial(pijit.custom_vjp, bprop=tripled)
@jit
def ruled_outside(x):
    return x


def test_a_function_with_a_rule_pickles():
    unnamed = [pijit.custom_vjp(f, tripled) for f in (np.sin, broken)]
    for function in (ruled, ruled_inside, ruled_outside, unnamed[0], jit(unnamed[0])):
        assert pijit.grad(pickle.loads(pickle.dumps(function)), backend="numpy")(1.0) == 3
    assert_alike(pickle.loads(pickle.dumps(unnamed[1]))(vector()), broken(vector()))


def test_spawned_workers_run_it():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for jitted in (decorated, jit(broken)):
            assert_alike(pool.map(jitted, [vector()]), [jitted(vector())])


def test_joblib_runs_one_that_has_no_name():
    offset = 3.0
    jitted = jit(lambda x: x * 2 + offset)
    jitted(vector())
    results = joblib.Parallel(2)(joblib.delayed(jitted)(vector(n)) for n in (2, 3))
    assert_alike(results, [vector(n) * 2 + offset for n in (2, 3)])


def test_it_needs_no_source_file():
    scope = {"np": np}
    exec("def f(x):\n    return np.cos(np.sin(x * x) * (id(np) % 7)) + x", scope)
    assert as_plain(scope["f"], vector()).graphs == 2
    jitted = jit(scope["f"])
    jitted(vector())
    assert "<string>:2" in pijit.explain(jitted)


def whole(x, box):
    return x * box.scale


def with_a_break(x, box):
    return broken(x * 2, box.scale)


def with_effects(x, box):
    for i in range(8):
        x[i] += box.scale
        box.last = x[i]
        print(end="")


def with_a_side_exit(x, box):
    for i in range(9):
        x[i] += box.scale


def with_a_redo(x, box):
    return x[x.argmax() + 1] * box.scale


def with_an_error(x, box):
    return x + box.missing


def with_overlaps(x, box):
    box.view[1:] += x[:-1]


FAILING = (with_a_side_exit, with_a_redo, with_an_error)


class Box:
    scale = 2.0


@pytest.mark.parametrize(
    "function",
    [
        whole,
        with_a_break,
        with_effects,
        with_a_side_exit,
        with_a_redo,
        with_an_error,
        with_overlaps,
    ],
)
def test_no_argument_is_kept_alive_even_without_the_collector(function):
    jitted = jit(function)
    gc.disable()
    try:
        for _ in range(3):
            x, box = vector().copy(), Box()
            box.view, references = x[:], [weakref.ref(x), weakref.ref(box)]
            try:
                jitted(x, box)
            except (IndexError, AttributeError):
                assert function in FAILING
            del x, box
            assert all(each() is None for each in references)
    finally:
        gc.enable()


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize(
    "x",
    [
        np.ma.masked_less(vector(), 0.5),
        vector().view(Tagged),
        np.array([1, 2**80], dtype=object),
        np.array(["a", "bc"]),
        np.array([1, 2], dtype=">m8[s]"),
    ],
    ids=["masked", "subclass", "object", "string", "swapped"],
)
def test_other_kinds_of_array_run_in_cpython(x):
    def doubling(x):
        return x + x

    jitted = jit(doubling)
    for each in (vector(), x, vector(), x):
        assert_alike(jitted(each), doubling(each))
    assert "[data-type]" in pijit.explain(jitted)


def test_one_that_keeps_missing_its_guards_gives_up_with_one_warning():
    jitted = jit(lambda x, kind: x * kind.scale)
    kinds = [type("Kind", (), {"scale": n}) for n in range(dispatch.MOST_GRAPHS * 2)]
    with pytest.warns(RuntimeWarning, match="too-many-variants") as caught:
        for kind in kinds:
            assert_alike(jitted(vector(), kind), vector() * kind.scale)
    assert len(caught) == 1
    assert pijit.stats(jitted).graphs == dispatch.MOST_GRAPHS


def test_a_trace_that_is_too_deep_gives_up_with_one_warning():
    def nested(x, depth, path=None):
        return nested(x + 1, depth - 1, lambda: path) if depth else x

    jitted = jit(nested)
    with pytest.warns(RuntimeWarning, match="too-large") as caught:
        for depth in (200, 201, 202):
            assert_alike(jitted(vector(), depth), nested(vector(), depth))
    assert len(caught) == 1


@pytest.mark.parametrize("action", ["always", "error"])
def test_an_unknown_python_runs_plain_with_one_warning(action, monkeypatch, capsys):
    monkeypatch.setattr(cpython, "IS_SUPPORTED", False)
    monkeypatch.setattr("pijit._support.settings._warned", set())
    functions = [jit(broken), jit(broken)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        for jitted in functions * 2:
            assert_alike(jitted(vector()), broken(vector()))
    said = "".join(str(each.message) for each in caught) + capsys.readouterr().err
    assert said.count("bytecode is unknown") == 1
    assert not any(pijit.stats(each).graphs for each in functions)


def test_a_function_made_by_a_call_is_an_ordinary_one():
    def making(x):
        y = np.sin(x) * 2 + x

        def scaled(factor: float = 2.0, *, shift=1):
            """Its text."""
            return y * factor + shift

        return scaled

    made, expected = jit(making)(vector()), making(vector())
    assert type(made) is types.FunctionType
    for name in ("__qualname__", "__doc__", "__module__", "__annotations__", "__kwdefaults__"):
        assert getattr(made, name) == getattr(expected, name)
    assert_alike(made(), expected())


def test_a_function_that_yields_no_graph_runs_plain_until_a_call_is_long(refereed):
    def f(x, pause):
        if pause:
            pause(0.05)
        return np.sin(x) + 1

    jitted, masked = pijit.jit(f, wait=True), np.ma.array([1.0, 2.0])
    referee = jitted._dispatcher.referee
    for _ in range(20_000):  # a call that is held up starts the trial again
        assert np.array_equal(jitted(masked, None), f(masked, None))
        if referee.has_rejected:
            break
        if not referee.is_watching:
            referee.reopen()
    assert referee.has_rejected
    jitted(masked, lambda least: time.sleep(least + referee._longest))  # a trial may be held up
    jitted(np.ones(3), None)
    assert pijit.stats(jitted).native_calls == 1
