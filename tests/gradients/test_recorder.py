"""Gradients across breaks and through code that CPython runs: right, or a GradientError."""

import collections
import concurrent.futures
import contextlib
import copy
import ctypes.util
import dataclasses
import functools
import heapq
import io
import itertools
import json
import math
import operator
import pickle
import queue
import struct
import threading
import types

import numpy as np
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.sparse.linalg
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from oracle import assert_gradients, assert_same

import pijit
from pijit import GradientError, Tensor

X = np.array([0.33, 0.74, 0.52])
SPARSE = scipy.sparse.csr_array(np.array([[1.0, 0, 2], [0, 3, 0], [1, 1, 0]]))
grad = functools.partial(pijit.grad, backend="numpy")


@dataclasses.dataclass
class Holder:
    array: np.ndarray

    @property
    def total(self):
        return self.array.sum()

    @functools.cached_property
    def cached(self):
        return self.array.sum()

    def __getattr__(self, name):
        if name != "dynamic":
            raise AttributeError(name)
        return self.array.sum()

    def __add__(self, other):
        return Holder(self.array + other.array)

    def __abs__(self):
        return self.array.sum()


class Reader(Holder):
    def __enter__(self):
        return self.array.sum()

    def __exit__(self, *error):
        self.last = self.array[1]


class Operator(Holder):
    __array_ufunc__ = None

    def __rmatmul__(self, other):
        return other @ self.array


class Countdown:
    def __init__(self, array):
        self.array, self.left = array, len(array)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.array[self.left]


def delegating(items):
    yield from items


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def objective(code):
    """`code` gives `r`. It finds squares of `x` in the global `b`, and ones in the global `c`.

    It runs in a generator, where no graph resumes after a break, so each step meets the recorder.
    """
    lines = ["id(x)", "b[:] = x * x", "c[:] = 1", *code.split("\n"), "yield r + x[0]"]
    scope = {"b": np.zeros(3), "c": np.ones(3), "Holder": Holder, "Operator": Operator}
    scope |= {"Countdown": Countdown, "delegating": delegating, "in_thread": in_thread}
    scope |= {"Reader": Reader, "SPARSE": SPARSE, "sliding_window_view": sliding_window_view}
    modules = (collections, concurrent, copy, dataclasses, functools, itertools, math, operator)
    modules += (contextlib, io, json, pickle, struct)
    scope |= {module.__name__: module for module in (*modules, scipy)} | {"np": np, "grad": grad}
    source = "\n    ".join(["def steps(x):", *lines])
    exec(f"{source}\ndef f(x):\n    id(x)\n    return next(steps(x))", scope)
    return scope["f"]


def assert_followed(function, x=X):
    transformed = pijit.value_and_grad(function, backend="numpy")
    for _ in range(2):  # the first call finds the breaks
        value, gradient = transformed(x.copy())
        assert value == pytest.approx(function(x.copy()))
        assert_gradients(lambda x: function(x.copy()), [x], [gradient])


def each(codes):
    return pytest.mark.parametrize(
        "code", [c.replace(" :: ", "\n") for c in codes.split("\n") if c]
    )


@each("""
view = c[1:]; c[2] = x[0]; r = view.prod()
f = np.zeros((3, 2), order="F"); f[:, 1] = x; r = f.T.ravel() @ np.arange(6)
f = np.zeros(3, complex); f.real[:] = x; r = abs(f).sum()
f = c; f *= x; r = c @ c
method = c.sum; c[:] = x; r = method()
np.multiply(x, x, out=c); r = c.sum()
np.add(c, 1, out=b); r = b @ x
np.add.at(c, [0, 0, 1], x); np.multiply.at(c, [2, 2, 1], x); r = c @ c
y = c * x; c[0] = 5; r = y.sum()
r = b @ x; b[:] = 0; r = r + b @ x
b.sort(); r = b @ np.arange(3)
""")
def test_stores_into_plain_buffers(code):
    assert_followed(objective(code))


@each("""
r = math.exp(x[0]) + math.atan2(x[1], b[2]) + float(b[0]) + math.fsum(b) + math.prod(b)
r = np.array([[x[0], 1], [2, b[1]]]).prod() + sum(b.tolist())
r = sorted(b)[0] + sum(map(math.sin, b)) + dict(zip("abc", b))["a"]
p, q, s = b; r = p * q * s
r = (Holder(b) + dataclasses.replace(Holder(c), array=x)).total
try: r = math.sqrt(-x[0]) :: except ValueError: r = x[1]
r = scipy.special.logsumexp(b)
r = np.r_[x, 2, [b[0]]].prod() + np.c_[x, b][1].prod()
scipy.ndimage.median_filter(x, 2); r = x @ x
r = grad(lambda t: (t * b).sum() ** 2)(c).sum()
""")
def test_plain_python_is_followed(code):
    assert_followed(objective(code))


@pytest.mark.filterwarnings("error")
def test_an_error_of_math_comes_with_no_warning():
    assert_followed(objective("try: r = math.log(-x[0])\nexcept ValueError: r = x[1]"))


@each("""
r = (SPARSE @ b).sum()
m = SPARSE.copy(); m.data = m.data * x[0]; r = scipy.sparse.linalg.splu(m.tocsc()).solve(c)[0]
m = scipy.sparse.eye_array(3).tocsr(); m.data = x; r = scipy.sparse.linalg.spsolve(m, c)[0]
matrix = SPARSE.copy(); matrix.data[:3] = x; r = matrix.sum()
m = scipy.sparse.lil_array((3, 3)); m[0, 0] = x[0]; r = m.sum()
""")
def test_sparse_matrices_that_gain_gradients(code):
    assert_followed(objective(code))


def test_sparse_products_after_a_break():
    def f(x):
        buffer = np.zeros(3)
        id(x)
        buffer[:] = x * x
        id(x)
        return (SPARSE @ buffer) @ (x @ SPARSE)

    assert_followed(f)


def test_opaque_code_points_to_custom_vjp():
    with pytest.raises(GradientError, match="custom_vjp"):
        grad(objective("r = scipy.ndimage.median_filter(b, 2).sum()"))(X)


@each("""
r = {x[0]: 1}.popitem()[0]
r = functools.lru_cache(lambda t: t * t)(x[0])
try: c.flat[1] = x[0] :: except Exception: pass :: r = c.sum()
""")
def test_what_cannot_be_followed_is_refused(code):
    with pytest.raises(GradientError):
        grad(objective(code))(X)


def test_recursion_deeper_than_what_is_traced():
    def descend(x, depth):
        id(x)
        return descend(np.sin(x) + math.cos(x[0]), depth - 1) if depth else x.sum()

    assert_followed(lambda x: descend(x, 20) + x[1])


def test_third_order():
    def f(t):
        buffer = np.zeros(2)
        id(t)
        buffer[0], buffer[1] = t, math.sin(t)
        buffer[0] *= buffer[1]
        return buffer[0] * t

    expected = 6 * math.cos(0.7) - 6 * 0.7 * math.sin(0.7) - 0.7**2 * math.cos(0.7)
    assert grad(grad(grad(f)))(0.7) == pytest.approx(expected)


def test_a_side_exit_repeats_no_print_and_no_draw(capsys):
    def f(x, picks, generator):
        print("step")
        noise = generator.normal(size=3)
        try:
            return x[picks[0]] * noise[0]
        except IndexError:
            return x[0] * noise[0]

    gradient = grad(f)
    for pick in (0, 7, 7):
        generator, twin = np.random.default_rng(0), np.random.default_rng(0)
        assert_same(gradient(X, np.array([pick]), generator), twin.normal(size=3) * [1, 0, 0])
        assert generator.random() == twin.random()
        assert capsys.readouterr().out == "step\n"


@each("""
r = sliding_window_view(b, 2).prod(1).sum()
sliding_window_view(b, 2, writeable=True)[...] = x[:2]; r = b @ b
""")
def test_views_that_overlap_themselves(code):
    assert_followed(objective(code))


@each("""
f = np.ones((5, 2)); np.fill_diagonal(f, x[0], wrap=True); r = (f * f).sum()
f = np.ones((3, 3)); np.fill_diagonal(f, x[:2]); r = (f * f).sum()
np.put(c, [0, 0, 2], x); np.place(b, x > 0.5, x); r = c @ b
r = x[0] * (1 + float(x[1]).is_integer())
""")
def test_less_common_calls_behave_as_on_arrays(code):
    assert_followed(objective(code))


@each("""
np.random.default_rng(0).random(out=b); r = b @ x
y = x * 2; y.shape = (3, 1); r = y.sum()
""")
def test_changes_that_a_tensor_cannot_take_are_refused(code):
    with pytest.raises(GradientError):
        grad(objective(code))(X)


@pytest.mark.parametrize("shape", [(50,), (50, 3)])
def test_writes_of_elements_and_rows_do_not_copy_the_array(shape):
    leaf = Tensor(np.ones(shape), requires_grad=True)
    work = leaf + 0
    work[0] = 1.0
    address = work._data.ctypes.data
    for i in range(1, 50):
        work[i] = work[i - 1] * work[i]
        assert work._data.ctypes.data == address
    work.sum().backward()
    assert_same(leaf.grad.T[..., 1:], np.broadcast_to(np.arange(49.0, 0, -1), (*shape[1:], 49)))


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda a: a[:, :2], lambda a: a[:, ::2]])
@pytest.mark.parametrize("flat", [np.ravel, lambda a: a.reshape(-1), lambda a: a.T.reshape(-1)])
def test_a_write_to_a_reshaped_argument_reaches_it_as_in_numpy(view, flat):
    def f(a):
        id(a)
        flat(a)[1] = 0
        return (a * a).sum()

    given, plain = (view(np.arange(1.0, 13).reshape(3, 4)) for _ in range(2))
    f(plain)
    np.testing.assert_array_equal(grad(f)(given), 2 * plain)
    np.testing.assert_array_equal(given, plain)


def test_outside_objects_are_left_with_plain_arrays():
    class Slotted:
        __slots__ = ("__hidden", "unset")

        def put(self, item):
            self.__hidden = item

        def get(self):
            return self.__hidden

    history, heap, grown, nested, merged = [], [], [], [], {}
    slotted, objects, queues = Slotted(), np.empty(1, object), (queue.Queue(), queue.SimpleQueue())

    def f(x):
        id(x)
        y, items, mapping = 2 * x, grown, merged
        history.append({"pair": (y, 1)})
        heapq.heappush(heap, y)
        items += [y]
        mapping |= {"y": y}
        nested.append(collections.deque([types.SimpleNamespace(y=y)]))
        Slotted.shared = objects[0] = y
        for holder in (slotted, *queues):
            holder.put(y)
        return y.sum()

    grad(f)(X)
    found = [history[0]["pair"][0], heap[0], grown[0], merged["y"], nested[0][0].y, Slotted.shared]
    for array in (*found, objects[0], *(holder.get() for holder in (slotted, *queues))):
        assert_same(array, 2 * X)


def test_arrays_left_outside_keep_their_identity():
    state = types.SimpleNamespace(total=np.zeros(3), tail=np.zeros(4)[1:])
    total, tail = state.total, state.tail

    def steps(x):
        state.total += x
        state.tail += x
        state.first = state.second = y = 2 * x
        state.view = y[1:]
        yield state.total @ state.tail

    assert_same(grad(lambda x: (id(x), next(steps(x)))[1])(X), 2 * X)
    assert state.total is total
    assert state.tail is tail
    assert state.first is state.second
    assert np.shares_memory(state.view, state.first)


def test_a_list_that_is_returned_keeps_its_gradients():
    def f(x):
        results = []
        for step in delegating([2, 3]):
            id(x)
            results.append(step * x)
        return results

    assert_same(pijit.vjp(f, X)[1]([X, X])[0], 5 * X)


@each("""
c.__setitem__(0, x[1]); r = c @ c
r = b.__mul__(2).sum(); operator.iadd(c, x); r += c @ c
""")
def test_operators_called_by_name(code):
    assert_followed(objective(code))


@each("""
r = (lambda p, q, s: p * q)(*b) + (lambda p, q, s, k: p * k)(*b, k=2)
r = sum(delegating(b))
""")
def test_every_way_to_iterate_over_a_buffer(code):
    assert_followed(objective(code))


@each("""
r = min(b) + max(b) + functools.partial(sum, b)()
r = (c * [b, b]).sum()
r = Holder(b).cached + Holder(b).dynamic + abs(Holder(b)) + getattr(Holder(b), "total")
r = c @ Operator(b) + x @ Operator(b)
r = sum(Countdown(b)) + next(Countdown(b)) + list(Countdown(b))[1]
items = [0]; items[:] = b; r = items[0]
r = list(itertools.accumulate([b, b]))[1].sum() + sum(itertools.starmap(np.dot, [(b, b)]))
r = sum(itertools.chain.from_iterable([b, b]))
r = copy.deepcopy(Holder(b)).total + copy.deepcopy(Holder(x)).total + copy.copy(b)[1]
inner = [x]; twice = copy.deepcopy([inner, inner]); twice[0].append(b); r = sum(twice[1]).sum()
r = dataclasses.asdict(Holder(b))["array"].sum()
scipy.integrate.qmc_quad(lambda t: t[0], [0], b[:1]); r = b @ b
r = scipy.integrate.quad(lambda t: t * b[0], 0, 1)[0]
r = scipy.integrate.dblquad(lambda s, t: t * b[0], 0, 1, 0, 1)[0]
""")
def test_buffers_are_followed_through_protocols(code):
    assert_followed(objective(code))


@each("""
with Reader(b) as total: r = total
m = Reader(b) :: with contextlib.suppress(ZeroDivisionError), m: 1 / 0 :: r = m.last
m = np.outer(x, b).T * 2; m.ravel()[1] = 0; r = (m * m).sum()
m = np.outer(x, b).T * 2; m.T.ravel()[1] = 0; r = (m * m).sum()
m = np.outer(x, b * b)[:, [2, 0]]; r = m.ravel("K")[1]
m = np.outer(x, b * b)[:, [2, 0]]; m.ravel()[1] = 0; r = (m * m).sum()
label = f"{x[0]} {b}"; r = float("0.125") * x[0] + len(x.tobytes())
""")
def test_contexts_orders_in_memory_and_labels(code):
    assert_followed(objective(code))


@pytest.mark.parametrize("is_flattened_inside", [False, True])
def test_a_graph_hands_over_results_in_numpys_order(is_flattened_inside):
    def f(x):
        m = np.exp(np.outer(x, x * x).T * 2) + 1
        id(x)
        (m.T if is_flattened_inside else m).ravel()[1] = 0
        return (m * m).sum()

    assert_followed(f)


@each("""
r = float(str(x[0]))
r = float("%r" % float(x[0]))
r = sum(float(word) for word in f"{x[0]} {b[1]}".split())
r = float.fromhex(float(x[0]).hex())
r = operator.truediv(*float(x[0]).as_integer_ratio())
r = np.frombuffer(x.tobytes())[1]
r = struct.unpack("d", b.tobytes()[:8])[0]
r = pickle.loads(pickle.dumps(b))[0]
r = json.loads(f"[{x[0]}]")[0]
r = np.loadtxt(io.StringIO(f"{x[0]} 1"))[0]
np.save(file := io.BytesIO(), x); file.seek(0); r = np.load(file)[0]
np.save("state", b); r = np.load("state.npy")[0]
np.savez("state", b=b); r = np.load("./state.npz")["b"][0]
np.savetxt("state.txt", x); r = np.loadtxt("state.txt")[0]
with open("state", "wb") as file: x.tofile(file) :: r = np.fromfile("state")[0]
""")
def test_a_round_trip_through_text_bytes_or_a_file_is_refused(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GradientError):
        grad(objective(code))(X)


def test_saving_one_file_leaves_others_readable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data", X)
    assert_followed(objective('np.save("state", x); r = np.load("data.npy") @ x'))


@pytest.mark.parametrize(
    "total",
    [
        lambda x: sum(x.tolist()),
        lambda x: pijit.jit(lambda: (id(x), x.sum().item()))()[1],
        lambda x: copy.copy(x).sum(),
        lambda x: copy.deepcopy({"x": x})["x"].sum(),
    ],
)
def test_items_and_copies_of_a_tensor_keep_the_gradient_after_a_break(total):
    def f(x, log):
        id(x)
        log.append((x @ x).item())
        return total(x) * x[0], x.tolist()

    jitted, log = pijit.jit(f, backend="numpy"), []
    for _ in range(2):
        result, numbers = jitted(x := Tensor(X, requires_grad=True), log)
        result.backward()
        assert_same(x.grad, X[0] + np.array([X.sum(), 0, 0]))
        assert_same([numbers, log[-1]], [X.tolist(), float(X @ X)])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_refusal_in_a_thread_reaches_the_jitted_caller():
    def f(x):
        buffer = np.zeros(3)
        in_thread(lambda: buffer.__setitem__(..., 2 * x))
        return buffer.sum() + x[0]

    with pytest.raises(GradientError):
        pijit.jit(f, backend="numpy")(Tensor(X, requires_grad=True))


def test_parsing_is_not_folded_into_a_graph():
    def f(x):
        text = str(x[0])
        return np.sin(x * float(text)).sum() + np.cos(x).sum()

    with pytest.raises(GradientError, match="text or bytes"):
        grad(f)(X)


@each("""
r = scipy.integrate.qmc_quad(lambda t: t[0], [0], b[:1])[0]
r = np.array(collections.deque([b, b])).sum()
r = functools.lru_cache(lambda: b.sum())()
r = operator.attrgetter("total")(Holder(b))
r = eval("b.sum()")
flat = c.flat; c[:] = x; r = flat[1]
in_thread(lambda: b.fill(1.0)); r = b @ x
r = concurrent.futures.ThreadPoolExecutor(1).submit(lambda: b @ b).result()
""")
def test_buffers_within_reach_of_unfollowed_code_are_refused(code):
    with pytest.raises(GradientError):
        grad(objective(code))(X)


def test_threads_may_compute_on_the_arguments():
    code = "r = sum(concurrent.futures.ThreadPoolExecutor(2).map(lambda i: x[i] ** 2, range(3)))"
    assert_followed(objective(code))


def test_a_written_argument_is_not_read_stale_through_another_name():
    same = X.copy()

    def f(x):
        id(x)
        x[0] = 2 * x[1]
        return same[0] * x[2]

    with pytest.raises(GradientError, match="overlaps"):
        grad(f)(same)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_refusal_in_another_thread_is_not_lost():
    code = "found = [0.0]; in_thread(lambda: found.append(math.exp(x[0]))); r = found[-1]"
    with pytest.raises(GradientError):
        grad(objective(code))(X)


@each("""
r = np.random.default_rng(0).normal(x, b).sum()
r = np.random.default_rng(0).uniform(0, b[0], 3).sum()
r = np.random.default_rng(0).exponential(scale=x[1])
np.random.seed(0); r = np.random.normal([x[0], b[1]], size=(3, 2)).sum()
r = np.random.default_rng(0).poisson(x) @ x
r = np.random.default_rng(0).gamma(2.0, x) @ np.random.RandomState(0).lognormal(b, x)
r = np.random.default_rng(0).choice(b, 3) @ np.random.default_rng(0).permutation(x)
np.random.default_rng(2).shuffle(b); r = b @ x
e = [x[0], 2.0, x[1]]; np.random.default_rng(2).shuffle(e); r = e[0] * e[1] + e[2]
""")
def test_draws_follow_their_parameters(code):
    assert_followed(objective(code))


def test_a_buffer_that_gains_a_gradient_while_it_is_iterated_over():
    assert_followed(objective("for i, e in enumerate(c): c[(i + 1) % 3] = e * x[i]\nr = c.sum()"))


def test_a_loop_with_a_break_over_a_buffer_that_it_fills():
    def f(x):
        buffer = np.ones(3)
        for i, element in enumerate(buffer):
            id(x)
            buffer[(i + 1) % 3] = element * x[i]
        return buffer.sum()

    assert_followed(f)


@each("""
m = SPARSE.copy(); m[0, 0] += x[0]; r = m.sum()
m = SPARSE.copy(); m.setdiag(b); r = m.sum()
p = np.poly1d([1.0, 2.0]); p[0] = x[1]; r = p(2.0)
""")
def test_stores_into_objects_of_compiled_libraries_are_refused(code):
    with pytest.raises(GradientError, match="may keep values"):
        grad(objective(code))(X)


@each("""
r = x[1] if x.__class__ is np.ndarray and x[0].__class__ is np.float64 else 0
g = functools.singledispatch(lambda v: 0); g.register(np.ndarray, lambda v: v @ v); r = g(x)
np.savez(io.BytesIO(), x=x, m=SPARSE); pickle.dump([x, SPARSE], io.BytesIO()); r = x[1]
m = SPARSE.copy(); m.setdiag(c); np.testing.assert_array_less(x, 1); r = m.sum() * x[1]
""")
def test_classes_and_checks_are_as_on_arrays(code):
    assert_followed(objective(code))


def test_a_function_from_ctypes_is_refused_by_name():
    cbrt = ctypes.CDLL(ctypes.util.find_library("m")).cbrt
    cbrt.restype, cbrt.argtypes = ctypes.c_double, [ctypes.c_double]
    assert pijit.grad(lambda x: x * cbrt(8.0))(1.0) == 2
    with pytest.raises(pijit.GradientError, match=r"cannot differentiate cbrt\(\)"):
        pijit.grad(lambda x: cbrt(x) ** 2)(8.0)
