"""Tensors, against plain NumPy for values and finite differences for gradients."""

import collections
import copy
import math
import pickle
import threading

import numpy as np
import pytest
from oracle import differences

import pijit
from pijit import GradientError, Tensor

Pair = collections.namedtuple("Pair", "a b")


def matrix():
    return np.array([[0.3, -1.2, 0.8], [1.7, 0.5, -0.4]])


def leaf(data=None):
    return Tensor(matrix() if data is None else data, requires_grad=True)


def score(*arrays):
    return sum(np.sin(n * array).sum() for n, array in enumerate(arrays, 1))


def test_nodes_link_results_to_inputs():
    w = leaf()
    y = np.exp(w)
    z = (y * y).sum()
    assert w.is_leaf and w.grad_fn is None and not z.is_leaf
    assert isinstance(z.grad_fn, pijit.FunctionNode)
    assert "exp(leaf0)  [dependencies: 2]" in str(z.grad_fn)
    assert not (w > 0).requires_grad and not w.argmax().requires_grad
    assert (Tensor(matrix()) * 2).grad_fn is None


def test_data_is_copied_in_and_out():
    data = matrix()
    t = Tensor(data)
    snapshot = t.detach()
    data[:] = t.numpy()[:] = np.asarray(t)[:] = 0
    np.testing.assert_array_equal(t.numpy(), matrix())
    t += 1
    np.testing.assert_array_equal(snapshot.numpy(), matrix())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copied_leaf_is_a_new_leaf(clone):
    w = leaf()
    twin = clone(w)
    twin.sum().backward()
    assert w.grad is None
    np.testing.assert_array_equal(twin.grad, np.ones((2, 3)))


def test_gradient_has_the_leafs_dtype_and_shape():
    w, s = leaf(np.ones((1, 3), np.float32)), leaf(2.0)
    (w * matrix() * s).sum().backward()
    np.testing.assert_allclose(w.grad, 2 * matrix().sum(0, keepdims=True).astype("f"), strict=True)
    np.testing.assert_allclose(s.grad, np.array(matrix().sum()), strict=True)


def test_bad_requests():
    w = leaf()
    requests = [
        lambda: Tensor([1, 2], requires_grad=True),
        lambda: Tensor(1.0).backward(),
        lambda: Tensor(1.0).register_hook(print),
        lambda: setattr(w * 2, "requires_grad", False),
        lambda: setattr(w, "grad", np.ones(3)),
        lambda: w[0].__setitem__(0, 1.0),
        lambda: w.fill(0),
        lambda: (w * 1).resize(3, 2),
    ]
    for request in requests:
        with pytest.raises(GradientError):
            request()
    np.testing.assert_array_equal(w.numpy(), matrix())


@pytest.mark.parametrize(
    "bad", [lambda t: t + np.ones(4), lambda t: t[5], lambda t: t @ t, lambda t: t & 1, float]
)
def test_numpys_errors_are_kept(bad):
    with pytest.raises((ValueError, IndexError, TypeError)) as expected:
        bad(matrix())
    with pytest.raises(expected.type):
        bad(Tensor(matrix()))


def test_hooks_run_in_order_once_on_the_total():
    w, seen = leaf(), []
    y = w * 2
    y.register_hook(lambda g: seen.append(g.copy()))
    y.register_hook(lambda g: g + 1)
    y.register_hook(lambda g: g * 10)
    y.retain_grad()
    (y + y).sum().backward()
    np.testing.assert_array_equal(w.grad, np.full((2, 3), 60.0))
    np.testing.assert_array_equal(y.grad, np.full((2, 3), 30.0))
    np.testing.assert_array_equal(seen, np.full((1, 2, 3), 2.0))


def test_hook_that_writes_to_its_gradient_spares_the_others():
    a, b, seed = leaf(), leaf(), np.ones((2, 3))
    a.register_hook(lambda g: g.fill(5))
    (a + b).backward(seed)
    assert (a.grad == 5).all() and (b.grad == 1).all() and (seed == 1).all()


def test_failed_pass_writes_no_gradient():
    a, b = leaf(), leaf()
    b.register_hook(lambda g: g[0])
    with pytest.raises(GradientError, match="shape"):
        (a * b).sum().backward()
        pijit.wait()
    assert a.grad is None and b.grad is None


def test_no_grad_is_per_thread():
    w, results = leaf(), []
    with pijit.no_grad():
        thread = threading.Thread(target=lambda: results.append(w * 2))
        thread.start()
        thread.join()
    assert results[0].requires_grad


def through_a_view(y):
    row = y[0]
    row *= y[1]
    return y, row


def through_the_base(y):
    column = y.T[1]
    y *= y
    return y, column


def through_a_sibling(y):
    left, right = y[:, :2], y[:, 1:]
    left += right
    return left, right


def through_a_split(y):
    top, bottom = np.split(y, 2)
    bottom[...] = top**2
    return (y,)


def not_through_copies(y):
    copies = y.T.reshape(-1), y[[0, 1]], y.flatten(), y[0, 0], y.astype(float), +y
    y[:] = 3 * y
    return y, *copies


def through_a_conversion(y):
    same = y.astype(float, copy=False)
    same *= 2
    return (y,)


def through_a_reshape(y):
    y.reshape(3, 2)[1:][0] = y[0, :2] ** 2
    return (y,)


def masks_and_repeats(y):
    y[y < 0] = y[0, 0]
    y[[0, 0], [1, 1]] = y[1, :2] * 2
    y[[1, 1]] += 1
    return (y,)


def overlapping(y):
    y[:, 1:] = y[:, :-1]
    y[::-1] = y
    return (y,)


def saved_then_overwritten(y):
    z = np.exp(y)
    square = z * z
    z[0] = 0
    return z, square


def as_an_out(y):
    np.multiply(y, y[::-1], out=y, where=matrix() > 0)
    np.sum(y * y, axis=0, out=y[0])
    return (y,)


def through_a_later_argument(y):
    z = y * y
    _, same = np.atleast_2d(y, z)
    same *= y
    return y, z


def in_a_named_tuple(y):
    return np.stack(Pair(y, y * y)), np.stack(Pair(y * 3, y))


@pytest.mark.parametrize(
    "update",
    [
        *(through_a_view, through_the_base, through_a_sibling, through_a_split, through_a_reshape),
        *(through_a_conversion, not_through_copies, masks_and_repeats, overlapping),
        *(saved_then_overwritten, as_an_out, in_a_named_tuple),
        through_a_later_argument,
    ],
)
def test_views_and_updates(update):
    def f(x):
        return score(*update(x * 1))

    w = leaf()
    loss = f(w)
    loss.backward()
    assert loss.item() == pytest.approx(f(matrix()))
    np.testing.assert_allclose(w.grad, differences(f, matrix()), atol=1e-6)


WRITES = {
    "fill": lambda y: y.fill(2),
    "sort": lambda y: y.sort(),
    "copyto": lambda y: np.copyto(y[0], y[1]),
    "diagonal": lambda y: np.fill_diagonal(y, 0),
    "at": lambda y: np.multiply.at(y, (0, [1, 1]), 2),
    "putmask": lambda y: np.putmask(y, y > 0, 1),
    "view": lambda y: y.view().__imul__(2),
    "einsum": lambda y: np.einsum("ij->ji", y).__imul__(2),
    "broadcast": lambda y: np.broadcast_arrays(matrix(), y)[1].__imul__(2),
    "two outs": lambda y: np.divmod(y * 2, 0.7, out=(y[::-1] * 1, y)),
    "rot90": lambda y: np.rot90(y)[0].__imul__(2),
}


@pytest.mark.parametrize("name", WRITES)
def test_writes_by_numpy_give_the_right_values_and_no_wrong_gradient(name):
    def f(x):
        y = x * 1
        square = y * y
        WRITES[name](y)
        return score(y, square)

    assert f(Tensor(matrix())).item() == pytest.approx(f(matrix()))
    w = leaf()
    loss = f(w)
    assert loss.item() == pytest.approx(f(matrix()))
    try:
        loss.backward()
        gradient = w.grad
    except GradientError:
        return
    np.testing.assert_allclose(gradient, differences(f, matrix()), atol=1e-6)


def test_write_into_a_plain_array_is_refused_even_if_nothing_changes():
    for write in (np.copyto, lambda buffer, t: np.maximum.at(buffer, [0, 1], t)):
        with pytest.raises(GradientError):
            write(matrix(), leaf())
        buffer = np.full((2, 3), -9.0)
        write(buffer, Tensor(matrix()))
        np.testing.assert_array_equal(buffer, matrix())


def test_number_like_uses():
    w = leaf()
    assert (math.floor(w[0, 1]), math.ceil(w[0, 1]), w.item(1, 0)) == (-2, -1, 1.7)
    assert 0.8 in w and 9 not in w
    assert f"{w[0, 0]:.1f}" == "%.1f" % w[0, 0] == "0.3"  # noqa: UP031
    assert {w: 1}[w] == 1 and not isinstance(w, np.ndarray)


def test_optimiser_step_through_a_view_keeps_the_leaf():
    w = leaf()
    loss = (w * w).sum()
    with pijit.no_grad():
        w[0] -= 1
    loss.backward()
    assert w.is_leaf and w.requires_grad
    np.testing.assert_allclose(w.grad, 2 * matrix())
    np.testing.assert_allclose(w.numpy(), matrix() - [[1], [0]])


def network(w, x):
    scaled = np.exp(x)
    hidden = np.tanh(scaled @ w)
    return (hidden**2).sum(), {"hidden": hidden, "best": hidden.argmax(), "scaled": scaled}


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_jitted_graph_is_one_node_before_and_after_the_split(backend):
    def f(run, w):
        x = np.array([[0.1, -0.5], [-0.7, 0.2]])
        loss, extra = run(w, x)
        x[:] = extra["scaled"][:] = 0
        return loss + extra["hidden"][0].sum(), loss, extra

    jitted = pijit.jit(network, backend=backend, fullgraph=True)
    expected = differences(lambda w: f(network, w)[0], matrix())
    weights, totals = [leaf(), leaf()], []
    for w in weights:
        total, loss, extra = f(jitted, w)
        assert loss.grad_fn is extra["hidden"].grad_fn and loss.grad_fn.name == "network"
        assert not extra["best"].requires_grad and type(extra["scaled"]) is np.ndarray
        totals.append(total)
        pijit.wait()
    for w, total in zip(weights, totals, strict=True):
        total.backward()
        np.testing.assert_allclose(w.grad, expected, atol=1e-6)
    assert pijit.stats(jitted).background_bprops == 1
    assert pijit.stats(jitted).native_calls == (backend == "c")


def test_jit_follows_which_tensors_need_a_gradient():
    jitted = pijit.jit(lambda a, b: (a * b).sum(), backend="numpy", fullgraph=True)
    for needs in [(True, False), (False, True), (True, True), (False, False)]:
        a, b = Tensor(matrix(), needs[0]), Tensor(matrix() * 2, needs[1])
        result = jitted(a, b)
        assert result.requires_grad == any(needs)
        if any(needs):
            result.backward()
        for t, other in ((a, b), (b, a)):
            np.testing.assert_equal(t.grad, other.numpy() if t.requires_grad else None)
    with pijit.no_grad():
        assert not jitted(leaf(), leaf()).requires_grad


def test_jit_on_tensors_of_changing_size():
    jitted = pijit.jit(lambda w: (w[1:] * w[:-1]).mean(), fullgraph=True, wait=True)
    for n in (3, 4, 5, 9):
        w = leaf(np.arange(float(n)))
        jitted(w).backward()
        expected = differences(jitted.__wrapped__, w.numpy())
        np.testing.assert_allclose(w.grad, expected, atol=1e-6)
    assert (pijit.stats(jitted).graphs, pijit.stats(jitted).native_calls) == (2, 4)


def test_jit_returns_tensors_and_their_views_as_such():
    jitted = pijit.jit(lambda y: (y, y[0]), backend="numpy", fullgraph=True)
    w = leaf()
    y = w * 1
    same, row = jitted(y)
    row *= 3
    y.sum().backward()
    assert same is y
    np.testing.assert_array_equal(w.grad, [[3, 3, 3], [1, 1, 1]])


def test_jit_sees_a_tensor_as_a_tensor():
    def f(x):
        return x.detach() * x if isinstance(x, Tensor) else x * x

    w = leaf()
    pijit.jit(f, backend="numpy")(w).sum().backward()
    np.testing.assert_allclose(w.grad, matrix())


def test_uncaptured_jit_keeps_the_gradient():
    def branch(x):
        return (x * x).sum() if id(x) else x.sum()

    def store(x):
        buffer = np.zeros(2)
        buffer[0] = x.sum()
        return buffer, id(x)

    w = leaf()
    pijit.jit(branch)(w).backward()
    np.testing.assert_allclose(w.grad, 2 * matrix())
    w = leaf()
    pijit.jit(store)(w)[0].sum().backward()
    np.testing.assert_allclose(w.grad, np.ones((2, 3)))


def test_item_keeps_the_gradient_in_captured_code_and_is_returned_plain():
    def f(x):
        return x.sum().item() * x.sum(), x.sum().item()

    w = leaf()
    squared, total = pijit.jit(f, backend="numpy", fullgraph=True)(w)
    squared.backward()
    assert type(total) is float
    np.testing.assert_allclose(w.grad, np.full(w.shape, 2 * total))


def test_a_returned_item_keeps_the_gradient_under_vjp():
    out, pullback = pijit.vjp(lambda x: (x * x).sum().item(), np.array([1.0, 2.0]))
    assert out == 5 and pullback(1.0)[0].tolist() == [2, 4]
