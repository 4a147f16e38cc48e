"""A graph is reused only while everything that its trace read still holds."""

import collections
import enum
import functools
import gc
import types
import weakref

import numpy as np
import pytest
from oracle import captured

import pijit

X = np.arange(1.0, 4.0)


def outcome(f, *args):
    try:
        result = f(*args)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return type(error), str(error)
    return type(result), repr(result)


def follows(f, *changes, jit=captured):
    """Each change alters the plain result, and the jitted one with it."""
    jitted, before = jit(f), outcome(f, X)
    assert outcome(jitted, X) == before
    for change in changes:
        change()
        assert outcome(f, X) != before
        before = outcome(f, X)
        assert outcome(jitted, X) == outcome(jitted, X) == before


def lenient(f):
    return pijit.jit(f, backend="numpy")


def setter(owner, name, value):
    return functools.partial(setattr, owner, name, value)


def test_attribute_moves_between_base_class_and_instance():
    class Base:
        k = 1

    class Child(Base):
        pass

    class Other:
        k = 9

    it = Child()
    follows(
        lambda x: x * it.k,
        setter(Base, "k", 2),
        setter(Child, "k", 3),
        setter(it, "k", 4.5),
        setter(Child, "k", property(lambda self: 5)),
        setter(Child, "k", property(lambda self: 6)),
        setter(it, "__class__", Other),
        lambda: delattr(it, "k"),
    )


def test_method_is_replaced_and_shadowed():
    class Model:
        def run(self, x):
            return x

    it = Model()
    follows(
        lambda x: it.run(x),
        setter(Model, "run", lambda self, x: x * 2),
        setter(Model, "run", classmethod(lambda cls, x: x * 3)),
        setter(it, "run", np.exp),
    )


def test_method_becomes_static():
    class Model:
        def run(*args):
            return len(args)

    it = Model()
    follows(lambda x: x * it.run(), setter(Model, "run", staticmethod(Model.run)))


def test_absent_things_appear():
    class Options:
        pass

    it, table = Options(), {}
    follows(
        lambda x: x * getattr(it, "k", 1) + table.get("b", 0) + (10 if it else 20),
        setter(Options, "__getattr__", lambda self, name: 7),
        setter(it, "k", 2),
        lambda: table.update(b=1),
        setter(Options, "__len__", lambda self: 0),
        setter(Options, "__bool__", lambda self: True),
    )


def test_builtin_is_shadowed_and_module_is_patched():
    module = types.ModuleType("settings")
    module.k = 1
    scope = {"settings": module}
    follows(
        eval("lambda x: abs(x) * settings.k", scope),
        lambda: scope.update(abs=np.negative),
        setter(module, "k", 2),
        lambda: scope.pop("abs"),
    )


def test_numpy_function_is_patched(monkeypatch):
    follows(lambda x: np.sinh(x), lambda: monkeypatch.setattr(np, "sinh", np.cos))


def test_defaults_partials_and_function_attributes():
    def g(x, a=1, *, b=1, c=0):
        return x * a + b * g.k + c

    g.k, bound = 1, functools.partial(g, c=1)
    follows(
        lambda x: bound(x),
        setter(g, "__defaults__", (2,)),
        lambda: g.__kwdefaults__.update(b=5),
        lambda: bound.keywords.update(c=3),
        setter(g, "k", 2),
    )


def test_order_and_nesting_of_containers():
    table, names = {"a": [1], "b": [2]}, {"p"}
    follows(
        lambda x: [x * k for items in table.values() for k in items] + sorted(names),
        lambda: table["a"].append(3),
        lambda: table.update(a=table.pop("a")),
        lambda: table["b"].__setitem__(0, 2.5),
        lambda: names.add("q"),
    )


def test_array_is_changed_in_place():
    w = np.ones(3)
    follows(
        lambda x: x * w,
        lambda: w.fill(2),
        lambda: w.resize((3, 1)),
    )


def test_state_of_an_enum_member():
    class Mode(enum.Enum):
        FAST = 1

    Mode.FAST.k = 1
    follows(lambda x: x * Mode.FAST.k, setter(Mode.FAST, "k", 2), jit=lenient)


def test_state_of_a_string_subclass():
    class Name(str):
        k = 1

    name = Name("a")
    follows(lambda x: x * name.k, setter(name, "k", 2), jit=lenient)


def test_instance_check_that_looks_at_the_object():
    class Meta(type):
        def __instancecheck__(cls, thing):
            return thing.ready

    class Ready(metaclass=Meta):
        pass

    it = types.SimpleNamespace(ready=False)
    follows(lambda x: x * isinstance(it, Ready), setter(it, "ready", True), jit=lenient)


Pair = collections.namedtuple("Pair", "a b")
LOOKALIKES = [
    [0.0, -0.0, 0, False, np.float32(0), np.array(0.0)],
    [(1, 2), [1, 2], Pair(1, 2), (1.0, 2), (True, 2)],
    [{1: 2}, {True: 2}, {1.0: 2}, collections.OrderedDict({1: 2})],
    [{(1,): 2}, {(1.0,): 2}],
    [{0.0: 1}, {-0.0: 1}],
    [{1}, {True}, {1.0}, frozenset({1})],
    [range(0), range(2, 2), range(0, 1, 5), range(1)],
    [slice(1), slice(1.0), slice(None, 1, 1)],
    [np.ones(2), np.ones(2, ">f8"), np.ma.array([1.0, 1], mask=[0, 1]), np.ones(2, object)],
]


@pytest.mark.parametrize("values", LOOKALIKES, ids=lambda values: repr(values[0]))
def test_equal_arguments_are_told_apart(values):
    containers = tuple, list, dict, set, frozenset

    def f(v):
        if type(v) in (range, slice):
            return v.start, v.stop, v.step
        return (type(v), [*v]) if isinstance(v, containers) else v * 1

    jitted = lenient(f)
    for value in values * 2:
        assert outcome(jitted, value) == outcome(f, value)
    assert pijit.stats(jitted).graphs


def test_floats_arrays_and_unread_arguments_do_not_retrace():
    jitted = captured(lambda x, rate, unused: x * rate)
    for rate, unused in [(0.5, None), (2.0, "a"), (float("inf"), [1])]:
        np.testing.assert_array_equal(jitted(X + rate, rate, unused), (X + rate) * rate)
    assert pijit.stats(jitted).graphs == 1


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_changing_sizes_share_one_graph(backend):
    def f(x):
        return (x[1:] - x[:-1]).reshape(-1).sum() / len(x) + x.shape[0]

    jitted = pijit.jit(f, backend=backend, fullgraph=True, wait=True)
    for n in range(4, 40):
        x = np.arange(n * 2.0).reshape(n, 2) ** 2
        assert jitted(x) == pytest.approx(f(x))
    assert pijit.stats(jitted).graphs == 2
    assert pijit.stats(jitted).native_calls == (36 if backend == "c" else 0)


def test_sizes_that_were_equal_part_again():
    def f(a, b):
        return a + b

    jitted = captured(f)
    for n, m in [(2, 2), (3, 3), (4, 4), (4, 5), (1, 5), (5, 1), (0, 0), (6, 6)]:
        assert outcome(jitted, np.ones(n), np.ones(m)) == outcome(f, np.ones(n), np.ones(m))


OF_AN_INTEGER = {
    "branch": lambda x, n: x if n > 4 else -x,
    "index": lambda x, n: x[n],
    "slice": lambda x, n: (x[:n], x[n:] * 1, x[-n::2].sum()),
    "step": lambda x, n: x[::n] * 1,
    "floor": lambda x, n: (7 // n, -7 % n, n // -2, divmod(n, 3)),
    "division": lambda x, n: 1 / n,
    "big": lambda x, n: n * n * n * n * n,
    "power": lambda x, n: (n**3, 2 ** (n % 100 - 3)),
    "shift": lambda x, n: (1 << n % 100, n >> 1, ~n & 5),
    "narrow": lambda x, n: x.astype(np.int8) + n,
    "weak": lambda x, n: x.astype(np.float32) * n,
    "shape": lambda x, n: np.ones(n % 50 - 2).sum(),
    "list": lambda x, n: [10, 20, 30][n],
    "key": lambda x, n: ({n: 1, 3: 2}, {n, 3}, {n: x}.get(4), {k: 0 for k in (n, 5)}),
    "member": lambda x, n: (n in (3, 4), n in {5}, n in range(3), (n, 1) == (4, 1), (n,) < (4,)),
    "text": lambda x, n: (f"{n:03d}", str([n]), "%d" % n),  # noqa: UP031
    "best": lambda x, n: (min(n, 4), max(n, 2.5), abs(n), bool(n), sorted([n, 3])),
    "count": lambda x, n: ([n, 3].count(3), [n, 4].index(4)),
}


@pytest.mark.parametrize("name", OF_AN_INTEGER)
def test_symbolic_integer_acts_as_a_python_int(name):
    f = OF_AN_INTEGER[name]
    jitted = lenient(f)
    for n in (1, 2, 3, 4, 5, 0, -1, -3, -4, 70, 200, 10**6, 2**39, 2**70, True):
        assert outcome(jitted, X, n) == outcome(f, X, n), n
    assert pijit.stats(jitted).graphs


def test_step_counter_does_not_retrace():
    jitted = captured(lambda x, t: x / (1 - 0.9**t))
    for t in range(1, 60):
        np.testing.assert_allclose(jitted(X, t), X / (1 - 0.9**t))
    assert pijit.stats(jitted).graphs == 2


def test_variants_are_bounded():
    jitted, strict = lenient(lambda x, name: x * len(name)), captured(lambda name: len(name))
    for n in [*range(100), 0]:
        np.testing.assert_array_equal(jitted(X, "a" * n), X * n)
    assert pijit.stats(jitted).graphs <= 32
    assert "too-many-variants" in pijit.dump(jitted)
    with pytest.raises(pijit.GraphBreakError, match="too-many-variants"):
        [strict("a" * n) for n in range(100)]


def test_a_break_leaves_other_arguments_captured():
    jitted = lenient(lambda x, check: -x if check and id(x) else x * 2)
    for check in (True, False) * 2:
        np.testing.assert_array_equal(jitted(X, check), -X if check else X * 2)
    assert (pijit.stats(jitted).graphs, pijit.stats(jitted).breaks) == (2, 1)


class Holder:
    def __init__(self):
        self.w = np.ones(3)

    def loss(self, x):
        return (self.w * x).sum()


@pytest.mark.parametrize("transform", [pijit.jit, pijit.grad])
@pytest.mark.parametrize("breaks", [False, True])
def test_no_argument_is_kept_alive(transform, breaks):
    def f(x, holder, callback):
        return holder.loss(x) + callback(x) if not breaks or x[0] > 0 else x[0]

    def call():
        x, holder, w = X.copy(), Holder(), np.ones(3)
        jitted(x, holder, lambda v: v @ w)
        return [weakref.ref(each) for each in (x, holder, holder.w, w)]

    jitted = transform(f, wait=True)
    references = call() + call()
    gc.collect()
    assert [reference() for reference in references] == [None] * 8


def test_dropped_function_is_freed():
    def use():
        w = np.ones(3)
        pijit.jit(lambda x: x * w, wait=True)(X)
        return weakref.ref(w)

    reference = use()
    gc.collect()
    assert reference() is None
