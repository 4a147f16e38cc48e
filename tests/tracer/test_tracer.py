"""What the tracer captures must behave as CPython does, and what it cannot must run there."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import traceback

import numpy as np
import pytest
from oracle import captured

import pijit

Pair = collections.namedtuple("Pair", "first second")
CAPTURED, BROKEN, EITHER = [], [], []


def among(cases):
    return lambda function: cases.append(function) or function


def each(cases):
    return pytest.mark.parametrize("f", cases, ids=lambda f: f.__name__)


def matrix():
    return np.arange(1.0, 7.0).reshape(2, 3)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic | float):
        np.testing.assert_allclose(got, expected, rtol=1e-12, strict=True)
    else:
        assert got == expected


def check(jitted, f):
    for scale in (1.0, -2.0):
        mine, theirs = matrix() * scale, matrix() * scale
        assert_same(jitted(mine), f(theirs))
        assert_same(mine, theirs)


def affine(x, /, scale=2.0, *more, shift=1.0, **named):
    return x * scale + shift + sum(more) + sum(named.values())


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


@dataclasses.dataclass
class Layer:
    weight: float
    offset = 0.25

    @property
    def doubled(self):
        return 2 * self.weight

    @staticmethod
    def squash(x):
        return np.tanh(x)

    @classmethod
    def shifted(cls, x):
        return x + cls.offset

    def __call__(self, x):
        return self.shifted(self.squash(x * self.doubled))


class Stack:
    __slots__ = ("layers",)

    def __init__(self, *layers):
        self.layers = layers

    def __len__(self):
        return len(self.layers)

    def __getitem__(self, index):
        return self.layers[index]

    def __iter__(self):
        yield from self.layers


class Wider(Layer):
    def __call__(self, x):
        return super().__call__(x) * 3


LAYER, WIDER, STACK = Layer(0.5), Wider(0.1), Stack(Layer(0.1), Layer(0.2))
HALVED = functools.partial(affine, scale=0.5)


@among(CAPTURED)
def branch_on_data(x):
    return x if x.sum() > 0 else -x


@among(CAPTURED)
def checked_index_after_a_write_into_the_argument(x):
    x *= 2
    x[x[:, 0].argmax()] = 0
    return x.sum()


@among(CAPTURED)
def every_way_to_pass_arguments(x):
    options = {"shift": 3.0, "x": 4.0}
    return affine(x), affine(x, 3, 1, 2, shift=x), affine(*[x, 5], **options), HALVED(x, shift=0)


@among(CAPTURED)
def recursion_on_a_constant(x, depth=4):
    return x if depth == 0 else recursion_on_a_constant(x * 2, depth - 1) + depth


@among(CAPTURED)
def closures_share_a_cell(x):
    total = 0

    def add(amount):
        nonlocal total
        total = total + amount

    add(x)
    add(x * x)
    return total


@among(CAPTURED)
def lambdas_bind_late_and_defaults_early(x):
    late = [lambda v: v * k for k in range(3)]  # noqa: B023
    early = [lambda v, k=k: v * k for k in range(3)]
    return [g(x) for g in late + early]


@among(CAPTURED)
def methods_and_properties(x):
    return LAYER(x), Layer.shifted(x), LAYER.doubled, Layer.__call__(LAYER, x)


@among(CAPTURED)
def container_protocols(x):
    return len(STACK), bool(STACK), STACK[-1](x)


@among(CAPTURED)
def local_lists(x):
    items = [x]
    same = items
    same.append(x + 1)
    items += [x * 2]
    items.insert(0, -x)
    items[1] = items.pop() * 3
    items.reverse()
    del items[0]
    return same * 2, items[::-1]


@among(CAPTURED)
def local_dicts(x):
    table = {"b": x, 1: x + 1, (2, 3): None}
    table.setdefault("c", x * 2)
    table.update(b=x - 1)
    return {**table, "n": len(table)} | {"d": table.get("z", 7)}, "c" in table, table.pop(1)


@among(CAPTURED)
def unpacking(x):
    (a, *middle, b), c = x
    pair = Pair(second=c, first=a)
    return pair, pair.first + b, middle


@among(CAPTURED)
def comprehensions(x):
    k = 10
    nested = [x[i, k] for i in range(2) for k in range(3) if i != k]
    return nested, {name: x * n for n, name in enumerate("ab", 1)}, {n % 2 for n in range(5)}, k


@among(CAPTURED)
def generators_are_lazy(x):
    order = []

    def powers(v):
        while True:
            order.append("made")
            yield v
            v = v * x

    stream = powers(x)
    order.append("started")
    return next(stream), sum(p * k for k, p in zip(range(3), stream, strict=False)), order


@among(CAPTURED)
def constant_loops(x):
    for i in range(10):
        if i % 2:
            continue
        if i > 5:
            break
        x = x + i
    else:
        x = x * 100
    while i:
        i //= 2
        x = x * 2
    else:
        x = x - 1
    return x, i


@among(CAPTURED)
def iteration_builtins(x):
    return (
        list(map(operator.mul, x, reversed(x))),
        list(filter(None, [0, 1, 2])),
        functools.reduce(np.add, x),
        [a - b for a, b in itertools.pairwise(itertools.chain(x, x))],
        sorted([("b", x), ("a", -x)], key=lambda item: item[0], reverse=True),
        (min(x.shape), max(x.shape, key=lambda n: -n), math.prod(x.shape)),
        (any(n > 2 for n in x.shape), all(n > 2 for n in x.shape)),
    )


@among(CAPTURED)
def introspection(x):
    kinds = isinstance(x, np.ndarray), isinstance(x.sum(), float), type(x[0, 0]), callable(LAYER)
    return kinds, hasattr(x, "shape"), getattr(LAYER, "missing", 3), np.isscalar(x), x is None


@among(CAPTURED)
def union_of_classes(x):
    return isinstance(x, list | np.ndarray), isinstance(x, int | None)


@among(CAPTURED)
def strings(x):
    name = "w"
    return {f"{name}{n:02d}-{name!r:>5}": f"{x.shape} {x.dtype}".upper() for n in range(2)}


@among(CAPTURED)
def conditions(x, mode=Mode.FAST, extra=None):
    y = x if 1 < x.ndim <= 2 and mode is not Mode.EXACT else -x
    return (extra or 2) * y, (n := len(x)) + n, mode in (Mode.FAST,), not x.shape


@among(CAPTURED)
def handlers_that_are_not_needed(x):
    try:
        y = x * 2
    except ValueError:
        y = x
    finally:
        x = x + 1
    assert y.ndim == 2, "a matrix"
    return x + y


@among(CAPTURED)
def updates_reach_every_name(x):
    y = x * 2
    same, before = y, y.copy()
    y += 1
    y *= y
    np.sqrt(y, out=y)
    return same, before


@among(CAPTURED)
def updates_keep_the_dtype(x):
    y = np.ones(3, np.float32)
    y += x[0]
    return y


@among(CAPTURED)
def updates_of_scalars_rebind(x):
    total = x.sum()
    before = total
    total += 1
    return before, total


@among(CAPTURED)
def callee_updates_a_local_array(x):
    def bump(v):
        v -= 1

    y = +x
    bump(y)
    return y


@each(CAPTURED)
def test_captured_whole(f):
    jitted = captured(f)
    check(jitted, f)
    assert (pijit.stats(jitted).graphs, pijit.stats(jitted).breaks) == (1, 0)


@among(EITHER)
def view_sees_an_update(x):
    y = x * 2
    view = y[1]
    y += 1
    return view


@among(EITHER)
def view_is_used_after_an_update(x):
    y = x * 2
    view = y.T
    y += 1
    return view * 1


@among(EITHER)
def reshape_that_copies_misses_an_update(x):
    y = x * 2
    flat = y.T.reshape(-1)
    y += 1
    return flat


@among(EITHER)
def contiguous_copy_is_updated(x):
    y = x.T * 2
    z = np.ascontiguousarray(y)
    z += 1
    return y


@among(EITHER)
def ravel_of_a_transposed_result_is_a_copy(x):
    y = x.T * 2
    flat = y.ravel()
    y += 1
    return flat


@among(EITHER)
def conversions_that_return_their_argument(x):
    y = x * 2
    for same in (np.asarray(y), y.astype(float, copy=False), y.real, np.atleast_1d(y), y.conj()):
        same += 1
    return y


@among(EITHER)
def einsum_gives_a_view(x):
    y = x * 2
    view = np.einsum("ij->ji", y)
    view += 1
    return y


@among(EITHER)
def inheritance(x):
    return WIDER(x)


@among(EITHER)
def delegating_generator(x):
    return [layer(x) for layer in STACK]


@among(EITHER)
def abandoned_generator_cleans_up(x):
    log = []

    def rows():
        try:
            yield x[0]
            yield x[1]
        finally:
            log.append("closed")

    return next(rows()), len(log)


@among(EITHER)
def handled_errors(x):
    try:
        return x + np.ones(5)
    except ValueError:
        try:
            return 1 / (float(x[0, 0]) - 1)
        except ZeroDivisionError:
            return "both"


@among(EITHER)
def matching(x):
    match x.shape:
        case (rows, 3):
            return x * rows
    return x


@among(EITHER)
def containers_compare_by_identity_first(x):
    nan = float(x[0, 0]) * math.nan
    return nan in [nan], [nan] == [nan]


@among(EITHER)
def run_time_values_in_text(x):
    return f"{x[0, 0]:.2f} {[x.sum()]}", str({"k": x[0, 1]}.values())


@among(EITHER)
def partial_made_inside(x):
    g = functools.partial(affine, shift=2.0)
    return g(x), isinstance(g, functools.partial)


@each(EITHER)
def test_right_whether_captured_or_not(f):
    check(pijit.jit(f, backend="numpy"), f)


@among(BROKEN)
def text_of_the_data_after_a_write(x):
    x *= 2
    return f"{x.sum():.3f}".split(".")


@among(BROKEN)
def context_manager(x):
    with np.printoptions(precision=3), np.errstate(divide="ignore"):
        return x / 0


@among(BROKEN)
def unknown_call(x):
    return x + len(x.tobytes())


@each(BROKEN)
def test_break_is_counted_once(f):
    jitted = pijit.jit(f, backend="numpy")
    check(jitted, f)
    first = pijit.stats(jitted)
    check(jitted, f)
    assert first.breaks and pijit.stats(jitted).breaks == first.breaks


@each(BROKEN)
def test_fullgraph_raises_each_time_before_any_effect(f):
    jitted, x = captured(f), matrix()
    for _ in range(2):
        with pytest.raises(pijit.GraphBreakError, match=f.__name__):
            jitted(x)
    assert_same(x, matrix())


def test_side_effects_happen_once_and_in_order(capsys):
    log, layer, stream, count = [], Layer(1.0), iter(range(9)), 0
    rng = np.random.default_rng(0)

    def assign():
        nonlocal count
        count += 1

    def store():
        layer.weight += 1

    draws = (lambda: log.append(len(log)), lambda: print("hi"), lambda: next(stream), rng.random)
    for effect in (*draws, assign, store):
        jitted = pijit.jit(lambda x, effect: (x + 1, effect()), backend="numpy")
        jitted(matrix(), effect)
        jitted(matrix(), effect)
    assert (log, count, layer.weight, next(stream)) == ([0, 1], 2, 3.0, 2)
    assert capsys.readouterr().out == "hi\nhi\n"
    assert rng.random() == np.random.default_rng(0).random(3)[2]


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_results_alias_as_in_cpython(backend):
    def f(x, options):
        y = x * 2
        shared = [y]
        return x, x[1], y, y.T, x * 2, x.copy(), shared, shared, options, np.zeros(2)

    jitted = pijit.jit(f, backend=backend, fullgraph=True, wait=True)
    for _ in range(2):
        x, options = matrix(), {"a": [1]}
        same, row, y, turned, twin, copy, one, two, given, zeros = jitted(x, options)
        assert same is x and given is options and one is two and one[0] is y
        assert np.shares_memory(row, x) and np.shares_memory(turned, y)
        assert not np.shares_memory(twin, y) and not np.shares_memory(copy, x)
        assert not zeros.any()
        zeros += 1
    assert pijit.stats(jitted).native_calls == (2 if backend == "c" else 0)


def test_jit_binds_as_a_method_and_keeps_metadata():
    class Model:
        scale = 3.0

        @captured
        def run(self, x):
            """Scale it."""
            return self.helper(x) * self.scale

        @captured
        @staticmethod
        def helper(x):
            return x + 1

    assert_same(Model().run(matrix()), (matrix() + 1) * 3)
    assert (Model.run.__name__, Model.run.__doc__) == ("run", "Scale it.")


@pytest.mark.parametrize("f", [LAYER, LAYER.__call__, HALVED, np.tanh, np.sum, abs])
def test_any_callable(f):
    check(captured(f), f)


class Refused(Exception):
    pass


def refuse(x):
    raise Refused(f"shape {x.shape}")


def add_floats_to_integers(x):
    y = x.astype(int)
    y += x


def unused_bad_index(x):
    x[x.argmax()]
    return x


FAILING = {
    "raise": refuse,
    "casting": add_floats_to_integers,
    "unused index": unused_bad_index,
    "broadcast": lambda x: x + np.ones(4),
    "product": lambda x: x @ x,
    "axis": lambda x: x.sum(axis=2),
    "attribute": lambda x: x.missing,
    "key": lambda x: {"a": x}["b"],
    "name": lambda x: undefined,  # noqa: F821
    "arity": lambda x: affine(),
    "keyword twice": lambda x: affine(x, 1.0, scale=2.0),
    "division": lambda x: 1 / float(x[0, 0] - 1),
    "domain": lambda x: math.sqrt(-x[0, 0]),
    "overflow": lambda x: math.exp(x.sum() * 100),
    "truth": lambda x: 1 if x else 0,
    "zip": lambda x: list(zip(x, x.T, strict=True)),
    "empty max": lambda x: max([]),
    "exhausted": lambda x: next(iter(())),
}


@pytest.mark.parametrize("name", FAILING)
def test_users_error_keeps_its_type_message_and_line(name):
    def outcome(function):
        with pytest.raises(Exception) as caught:
            function(matrix())
        return caught.type, str(caught.value), traceback.extract_tb(caught.tb)[-1][:2]

    jitted = captured(FAILING[name])
    assert outcome(jitted) == outcome(jitted) == outcome(FAILING[name])
    assert pijit.stats(jitted).breaks == 0


@pytest.mark.parametrize("bad", [3, "text", np.ones(2)])
def test_jit_needs_a_callable(bad):
    with pytest.raises(TypeError, match="callable"):
        pijit.jit(bad)
