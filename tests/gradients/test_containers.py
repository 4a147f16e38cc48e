"""The containers that transforms look into, and the objects that they refuse."""

import argparse
import array
import collections
import ctypes
import dataclasses
import decimal
import enum
import fractions
import functools
import logging
import math
import pathlib
import random
import re
import types

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from ways import NATIVE, quick_ways

import pijit
from pijit import GradientError, Tensor

X = np.array([0.3, -1.2, 0.8])


@dataclasses.dataclass
class Plain:
    k: float
    x: np.ndarray


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    k: float
    x: np.ndarray


@dataclasses.dataclass(frozen=True)
class Checked:
    k: float
    x: np.ndarray

    def __post_init__(self):
        if self.k <= 0:
            raise ValueError("k must be positive")


class Derived(types.SimpleNamespace):
    pass


Named = collections.namedtuple("Named", "k x")
KINDS = [Plain, Slotted, Checked, types.SimpleNamespace, Derived, Named]
kinds = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


class Box:
    def __init__(self, content):
        self.content = content

    def get(self):
        return self.content


def energy(p):
    return -p.k * np.sum(p.x**3)


def stepped(p):
    return type(p)(k=p.k * p.k, x=p.k * np.sin(p.x))


def assert_record(found, kind, k, x):
    assert type(found) is kind
    assert isinstance(found.k, float | np.ndarray) and type(found.x) is np.ndarray
    assert_allclose(found.k, k, strict=True)
    assert_allclose(found.x, x, strict=True)


@quick_ways
@kinds
def test_gradient_and_aux_have_the_classes_of_the_arguments(way, kind):
    gradient = way.of(pijit.grad, lambda p: (energy(p["a"][0]), stepped(p["a"][0])), has_aux=True)
    for k in (2.0, 3.0):
        found, aux = gradient({"a": [kind(k=k, x=X)]})
        assert_record(found["a"][0], kind, -np.sum(X**3), -3 * k * X**2)
        assert_record(aux, kind, k * k, k * np.sin(X))


def all_transforms(f, g, p, tangent):
    out, pullback = pijit.vjp(f, p)
    return out, pullback(tangent)[0], pijit.jvp(f, (p,), (tangent,))[1], pijit.hessian(g)(p)


def assert_all_transforms(results, kind):
    out, back, along, hessian = results
    assert_record(out, kind, 4.0, 2 * np.sin(X))
    assert_record(back, kind, 2 + np.sin(X) @ X, 2 * np.cos(X) * X)
    assert_record(along, kind, 2.0, np.sin(X) / 2 + 2 * np.cos(X) * X)
    assert type(hessian) is kind
    assert_record(hessian.k, kind, 0.0, -3 * X**2)
    assert_record(hessian.x, kind, -3 * X**2, np.diag(-12 * X))


@quick_ways
@pytest.mark.parametrize("is_jitted", [False, True], ids=["outside jit", "inside jit"])
@pytest.mark.parametrize("kind", [Plain, Slotted, Checked, types.SimpleNamespace])
def test_results_tangents_and_cotangents(way, is_jitted, kind, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    run = way.made(pijit.jit, all_transforms) if is_jitted else all_transforms
    functions = way.function(stepped), way.function(energy)
    assert_all_transforms(run(*functions, kind(k=2.0, x=X), kind(k=0.5, x=X)), kind)


def test_the_first_vjp_of_a_function_that_breaks_before_it_reads_its_record():
    def f(p):
        id(f)
        return Plain(math.exp(p.k), p.k * p.x)

    (found,) = pijit.vjp(f, Plain(2.0, X))[1](Plain(1.0, X))
    assert_record(found, Plain, math.exp(2) + X @ X, 2 * X)


def test_records_run_natively():
    found = NATIVE.of(pijit.grad, energy)(Checked(2.0, X))
    assert_record(found, Checked, -np.sum(X**3), -6 * X**2)
    run = NATIVE.made(pijit.jit, all_transforms)
    assert_all_transforms(run(stepped, energy, Slotted(2.0, X), Slotted(0.5, X)), Slotted)


@quick_ways
def test_a_training_step_replaces_fields_inside_jit(way):
    gradient = pijit.grad(way.function(energy))

    def descend(p):
        for _ in range(6):
            p = dataclasses.replace(p, x=p.x - 0.01 * gradient(p).x)
        return p

    expected = X
    for _ in range(6):
        expected = expected + 0.06 * expected**2
    assert_record(way.made(pijit.jit, descend)(Checked(2.0, X)), Checked, 2.0, expected)


@quick_ways
def test_overrides_take_and_give_records(way):
    def bprop(p, out, dout):
        assert type(p) is type(out) is type(dout) is Slotted
        return (Slotted(10 * dout.k, dout.x * out.x),)

    ruled = pijit.custom_vjp(stepped, bprop)

    def f(p):
        q, r, s = ruled(p), pijit.checkpoint(stepped)(p), pijit.stop_gradient(p)
        return q.k + q.x.sum() + r.k + s.k * s.x.sum()

    assert_record(way.of(pijit.grad, f)(Slotted(2.0, X)), Slotted, 14.0, 2 * np.sin(X))


def test_a_function_with_a_rule_may_keep_things_in_a_record_without_gradients():
    def forward(x, notes):
        notes.slope = np.cos(x)
        return np.sin(x)

    sine = pijit.custom_vjp(forward, lambda x, notes, out, dout: (dout * notes.slope, None))
    gradient, notes = pijit.grad(lambda x, n: sine(x, n).sum(), backend="numpy"), Derived()
    for x in (X, 2 * X):
        assert_allclose(gradient(x, notes), np.cos(x))
    doubled = pijit.custom_vjp(lambda p: setattr(p, "k", 2 * p.k), lambda p, out, dout: (None,))
    with pytest.raises(GradientError, match="must not write"):
        pijit.grad(lambda p: (doubled(p), p.k)[1], backend="numpy")(Plain(2.0, X))


@quick_ways
def test_records_of_tensors(way):
    p = Slotted(Tensor(2.0, requires_grad=True), Tensor(X, requires_grad=True))
    found = way.of(pijit.grad, lambda: energy(p), None, weights=p)()
    assert_record(found, Slotted, -np.sum(X**3), -6 * X**2)
    way.of(pijit.grad, energy)(p).x.sum().backward()
    assert_allclose([*p.x.grad, p.k.grad], [*(-12 * X), -3 * X @ X])


@quick_ways
def test_attributes_that_are_no_fields(way):
    @dataclasses.dataclass
    class Spring:
        k: float
        turns: int = 3
        rest: float = dataclasses.field(default=1.0, init=False)

        def __post_init__(self):
            self.scale = 5.0

    gradient = way.of(pijit.grad, lambda p: p.k * p.scale * p.rest * getattr(p, "extra", 1.0))
    spring = Spring(2.0)
    assert vars(gradient(spring)) == {"k": 5.0, "turns": None, "scale": 2.0, "rest": 10.0}
    spring.extra = 3.0
    found = gradient(spring)
    assert (found.k, found.scale, found.rest, found.extra) == (15.0, 6.0, 30.0, 10.0)


def test_a_cached_property_passes_its_gradient_to_the_fields():
    @dataclasses.dataclass
    class Square:
        side: float

        @functools.cached_property
        def area(self):
            return self.side**2

    gradient, square = pijit.grad(lambda p: p.area, backend="numpy"), Square(3.0)
    for _ in range(2):
        assert vars(gradient(square)) == {"side": 6.0}
        assert type(square.area) is float


@quick_ways
def test_changes_to_a_record_reach_the_caller(way):
    def f(state):
        inner = state.inner
        state.x *= 2
        for _ in range(6):
            inner.x, state.steps = inner.x * inner.k, state.steps + 1
        state.last = (inner, state.x)
        return inner.x @ state.x

    state = types.SimpleNamespace(inner=(inner := Plain(0.5, X)), x=(x := X.copy()), steps=0)
    found = way.of(pijit.grad, f)(state)
    assert_record(found.inner, Plain, 12 * 0.5**5 * X @ X, 2 * 0.5**6 * X)
    assert_record(inner, Plain, 0.5, 0.5**6 * X)
    assert state.inner is state.last[0] is inner and state.x is state.last[1] is x
    assert state.steps == 6
    assert_allclose(x, 2 * X)


@quick_ways
def test_a_shared_record_has_a_gradient_for_each_place(way):
    p = Plain(2.0, X)
    first, second = way.of(pijit.grad, lambda both: both[0].k * both[1].x.sum())([p, p])
    assert_record(first, Plain, X.sum(), 0 * X)
    assert_record(second, Plain, 0.0, np.full(3, 2.0))


@quick_ways
def test_a_container_that_is_changed_under_one_of_two_names_is_refused(way):
    def f(one, other):
        other.k = other.k + 1
        return one.k * other.k

    for argnums in (0, (0, 1)):
        gradient = pijit.grad(way.function(f), argnums, backend="numpy")
        gradient(Plain(2.0, X), Plain(2.0, X))
        with pytest.raises(GradientError, match="another name"):
            gradient(p := Plain(2.0, X), p)


def cyclic(content):
    node = Plain(content, None)
    node.x = [node]
    return node


class Rate(enum.Enum):
    FAST = 0.5


class Table(dict):
    pass


class Row(list):
    pass


def gaussian():
    generator = random.Random(0)
    generator.gauss()  # it keeps a second number
    return generator


@quick_ways
def test_leaves_that_hold_no_float_get_none(way):
    rate = 0.5
    code = [Plain, float, np, np.sin, np.sum, math.exp, lambda x: rate * x, pijit.jit(energy)]
    services = [np.random.default_rng(0), np.random.RandomState(0), gaussian(), logging.root]
    data = ["1.5", b"", pathlib.Path(), np.dtype(float), Rate.FAST, range(3), {1, 2}, Box(1)]
    data += [collections.deque([1]), Table(a=1), cyclic(1), functools.partial(np.sum, axis=0)]
    others = [*code, *services, *data, Box(1).get]
    found = way.of(pijit.grad, lambda p: p[0] ** 2)([3.0, *others])
    assert found == [6.0, *[None] * len(others)]


class Shared:
    rate = 1.5


class Heir(Shared):
    pass


HIDING = {
    "object": Box({"a": [X]}),
    "method": Box(1.5).get,
    "partial": functools.partial(np.multiply, X),
    "set": {1.5},
    "deque": collections.deque([X]),
    "object array": np.array([1, 1.5], object),
    "structured array": np.zeros(2, [("n", int), ("x", ">f4")]),
    "dict subclass": Table(a=1.5),
    "defaultdict": collections.defaultdict(float, a=1.5),
    "list subclass": Row([1j]),
    "argparse": argparse.Namespace(rate=1.5),
    "array.array": array.array("d", [1.5]),
    "ctypes": (ctypes.c_float * 2)(),
    "sparse": scipy.sparse.eye_array(2).tocsr(),
    "tensor": Box(Tensor(X)),
    "cycle": cyclic(1.5),
    "class attribute": Shared(),
    "inherited attribute": Box(Heir()),
    "fraction": fractions.Fraction(3),
    "decimal": decimal.Decimal("1.5"),
}


def test_a_class_attribute_is_refused_in_an_object_that_a_graph_makes():
    def f(x):
        return pijit.grad(lambda p: p[0].rate * p[1])([Heir(), x])[1]

    def nested(x):
        return pijit.grad(lambda p: p[0].content.rate * p[1])([Box(Heir()), x])[1]

    for function, kind in [(f, "Heir"), (nested, "Box")]:
        with pytest.raises(GradientError, match=f"is a {kind}"):
            pijit.jit(function, backend="numpy", wait=True)(2.0)


@pytest.mark.parametrize("name", HIDING)
def test_floats_inside_another_object_are_refused(name):
    path = re.escape(f"`p['model'].x[0]` is a {type(HIDING[name]).__name__} ")
    with pytest.raises(GradientError, match=path):
        pijit.grad(lambda n, p: p["model"].k, 1)(0, {"model": Named(2.0, [HIDING[name]])})


@quick_ways
def test_an_object_that_comes_to_hold_a_float_is_noticed(way):
    gradient, box = way.of(pijit.grad, lambda p: p[0] * p[1].content), Box(3)
    assert gradient([2.0, box]) == [3.0, None]
    box.content = 3.0
    with pytest.raises(GradientError, match="Box"):
        gradient([2.0, box])
    with pytest.raises(GradientError, match="Box"):
        pijit.jit(lambda x: pijit.grad(way.function(lambda p: p[0]))([x, Box(x)]))(2.0)


@quick_ways
def test_floats_inside_a_result_are_refused_where_they_need_a_derivative(way, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    f = way.function(lambda x: (2 * x, Box(x * x)))
    pullback = pijit.vjp(f, X)[1]
    assert_allclose(pullback((X, None))[0], 2 * X)
    for call in (pijit.jacobian(f), lambda x: pijit.jvp(f, [x], [x]), lambda x: pullback((x, x))):
        with pytest.raises(GradientError, match=r"`result\[1\]` is a Box"):
            call(X)
    with pytest.raises(GradientError, match="Box"):
        pijit.grad(way.function(lambda x: pijit.stop_gradient(Box(x)).content.sum()))(X)


@quick_ways
def test_a_tangent_of_none_holds_a_whole_argument_constant(way, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    f = way.function(lambda x, p, box: x * p.k * box.content)
    assert_allclose(pijit.jvp(f, (X, Plain(2.0, X), Box(3.0)), (X, None, None))[1], 6 * X)
    assert_allclose(pijit.jvp(f, (X, Plain(2.0, X), Box(3.0)), (None, None, None))[1], 0 * X)
    with pytest.raises(GradientError, match=r"a Plain with the attributes \['k', 'x'\]"):
        pijit.jvp(f, (X, Plain(2.0, X), Box(3.0)), (X, Derived(k=1.0), None))


@quick_ways
def test_aux_that_the_function_did_not_make_stays_itself(way):
    given = Plain(2.0, X), cyclic(1.5), Box(X)
    _, aux = way.of(pijit.grad, lambda x: (x @ x, given), has_aux=True)(X)
    assert all(a is b for a, b in zip(aux, given, strict=True))


def test_a_list_that_a_loop_fills_has_tangents():
    def f(x, n):
        items = []
        for _ in range(n):
            x = x * 1.5
            items.append(x)
        return items

    assert_allclose(pijit.jvp(f, (2.0, 6), (1.0, None))[1], 1.5 ** np.arange(1, 7))
