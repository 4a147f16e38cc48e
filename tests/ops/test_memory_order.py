"""Results lie in memory as NumPy's do, since that decides `ravel("K")` and what is a view."""

import numpy as np
import pytest
import scipy.sparse
from expressions import TABLES, check_together, function_of, inputs, lines
from oracle import BACKENDS, assert_same, call_compiled, strictly
from seeds import IS_LONG

import pijit


def in_order(array, order):
    return array.transpose(order).copy().transpose(np.argsort(order))


def with_gaps(array):
    spread = np.zeros([2 * length + 1 for length in array.shape], array.dtype, order="F")
    view = spread[(slice(None, 0, -2),) * array.ndim]
    view[...] = array
    return view


ARRANGEMENTS = {
    "given": lambda array, random: array,
    "fortran": lambda array, random: np.asfortranarray(array),
    "mixed": lambda array, random: in_order(array, random.permutation(array.ndim)),
    "gaps": lambda array, random: with_gaps(array),
}


def arranged(values, arrangement, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: ARRANGEMENTS[arrangement](x, random) if np.ndim(x) > 1 else x
        for name, x in values.items()
    }


def orders_in(result):
    """For each array, its axes that step, slowest first, and whether it can be written to."""
    if isinstance(result, tuple | list):
        return [orders_in(part) for part in result]
    if not isinstance(result, np.ndarray) or not result.size:
        return None
    axes = [axis for axis in range(result.ndim) if result.shape[axis] > 1 and result.strides[axis]]
    return sorted(axes, key=lambda axis: -abs(result.strides[axis])), result.flags.writeable


def assert_same_order(function, *args, backend="numpy", jitted=None):
    jitted = jitted or strictly(pijit.jit, function, backend)
    found, expected = call_compiled(jitted, backend, *args), function(*args)
    assert orders_in(found) == orders_in(expected)
    return found, expected


def has_a_matrix(result):
    return any(map(has_a_matrix, result)) if isinstance(result, tuple) else np.ndim(result) > 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:future versions will not create")
@pytest.mark.parametrize("table", TABLES)
def test_every_function(table):
    """The second sizes are symbolic, and too long to be tried as they are."""
    cases = [((3, 4), "given"), ((3, 4), "fortran"), ((7, 8), "mixed")]
    cases += [((7, 8), "given"), ((3, 4), "mixed"), ((7, 8), "gaps")] * IS_LONG

    def gives_a_matrix(expression):
        function, args = function_of([expression], values)
        return has_a_matrix(function(*args))

    def check(expressions):
        function, _ = function_of(expressions, values)
        jitted = strictly(pijit.jit, function, "numpy")
        for seed, (sizes, arrangement) in enumerate(cases):
            _, args = function_of(expressions, arranged(inputs(*sizes), arrangement, seed))
            assert_same_order(function, *args, jitted=jitted)

    values = inputs()
    if expressions := list(filter(gives_a_matrix, TABLES[table])):
        check_together(check, expressions)


STEPS = """
    x.T; x.swapaxes(0, -1); x[::-1]; x[..., ::2]; x[-4:]; x[..., :3]; x[None]; x[:, None]; x * 2
    x.reshape(-1, x.shape[-1]); x.reshape(len(x), -1); x.reshape(len(x), 1, -1); x.copy()
    x.reshape(x.shape[::-1], order='F'); x.reshape(-1, 2) if x.size % 2 == 0 else x; np.copy(x)
    np.pad(x, 1); np.concatenate([x, x]); np.stack([x, x], -1); x + np.ones(x.shape); x[..., [0, 0]]
    np.broadcast_to(x, (2, *x.shape)); np.ascontiguousarray(x); x.sum(0, keepdims=True); np.sort(x)
    x.ravel(); np.concatenate([x[:0], x]); np.array(x, order='F')
"""


def random_chain(random):
    steps = random.choice(lines(STEPS), 4)
    return "def chain(x):\n" + "".join(f"    x = {step}\n" for step in steps)


def defined(source):
    exec(source, scope := {"np": np})
    return scope["chain"]


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_chains_of_views_and_copies(arrangement):
    random = np.random.default_rng(len(arrangement))
    for _ in range(1000 if IS_LONG else 40):
        chain = defined(source := random_chain(random) + "    return x + 1")
        jitted = strictly(pijit.jit, chain, "numpy")
        for shape in [(5, 6, 7), (6, 9, 8)]:
            x = ARRANGEMENTS[arrangement](random.random(shape), random)
            assert orders_in(call_compiled(jitted, "numpy", x)) == orders_in(chain(x)), source


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_write_reaches_through_a_reshape_when_it_does_in_numpy(arrangement):
    random, whole = np.random.default_rng(len(arrangement)), 0
    count = 500 if IS_LONG else 25
    for _ in range(count):
        flat = random.choice(["ravel()", "reshape(-1)", "T.reshape(-1)", "reshape(len(y), -1)"])
        ending = f"    y = x + 1\n    y.{flat}[0] = -1\n    return y, y.ravel('K')"
        chain = defined(source := random_chain(random) + ending)
        x = ARRANGEMENTS[arrangement](random.random((5, 6, 7)), random)
        jitted = pijit.jit(chain, wait=True, backend="numpy")
        for found, expected in zip(jitted(x), chain(x), strict=True):
            assert np.allclose(found, expected), source
        whole += "array-write" not in str(pijit.explain(jitted))
    assert whole > count / 2


def updated_in_place(a, b, n):
    x = a * 2
    x += b
    np.multiply(b, 2, out=(y := np.empty_like(a)))
    return x, y


def by_a_branch(a, b, n):
    x = a * 2 if a.sum() > n else b * 2
    return x + 1, np.concatenate([x, x])


def by_the_number_of_trips(a, b, n):
    x = a * 2
    for _ in range(int(n)):
        x = x.T + 1
    return x, x * b


def by_the_body(a, b, n):
    x = b + 0
    for _ in range(int(n)):
        x = np.concatenate([a, a])[: len(a)] + x.sum()
    return np.pad(x, 1)


def in_a_list(a, b, n):
    states = [a * 2]
    for _ in range(int(n)):
        states.append(states[-1] + 1)
    return np.stack(states), np.array(states), states[-1] * 2


def as_a_list(a, b, n):
    states = []
    for i in range(int(n)):
        states.append(a * i)
    return states


def mixed_in_a_list(a, b, n):
    states = [a * 2]
    for _ in range(int(n)):
        states.append(states[-1] + b)
    return np.array(states)


def without_a_gradient(a, b, n):
    with_aux = pijit.value_and_grad(lambda x: (x.sum(), x * 2), has_aux=True)
    return pijit.stop_gradient(a), with_aux(a)[0]


def from_a_number(a, b, n):
    return np.broadcast_to(n, (2, 3)), np.diagonal([[n, 1], [2, 3]])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    "function",
    [
        *(updated_in_place, by_a_branch, by_the_number_of_trips, by_the_body, in_a_list, as_a_list),
        *(mixed_in_a_list, without_a_gradient, from_a_number),
    ],
)
def test_through_branches_loops_and_lists(function, backend):
    a, b = np.random.default_rng(0).random((2, 3, 3))
    jitted = strictly(pijit.jit, function, backend)
    for n in np.array([0.0, 1.0, 2.0, 9.0]):
        args = np.asfortranarray(a), b, n
        assert_same(*assert_same_order(function, *args, backend=backend, jitted=jitted))


def test_a_list_of_mixed_orders_is_left_to_cpython_where_that_shows():
    def function(a, b, n):
        states = [a * 2]
        for _ in range(n):
            states.append(states[-1] + b)
        return states[-1] * 2, states

    a, b = np.random.default_rng(0).random((2, 3, 3))
    for n in (0, 200):
        found = pijit.jit(function, wait=True, backend="numpy")(a.T, b, np.int64(n))
        assert orders_in(found) == orders_in(function(a.T, b, n))


def test_a_large_operand_with_no_name_takes_the_result():
    def function(f, c):
        named, listed = f * 2, [f * 3]
        first = f * 2 + c, c * (f * 2), f * 2 - c, c - f * 2, c * 2 + f * 2, np.sort(f) / c
        return *first, f * 2 < c, f[::-1] + c, c + listed[0], named + c

    jitted = strictly(pijit.jit, function, "numpy")
    for side in (182, 181, 200, 9):
        c = np.ones((side, side))
        assert_same_order(function, c.copy("F"), c, jitted=jitted)


def test_a_count_of_tiles_that_only_the_data_know():
    jitted = pijit.jit(np.tile, wait=True, backend="numpy")
    for count in np.array([2, 1]):
        args = np.ones((2, 3)).T, count
        assert orders_in(jitted(*args)) == orders_in(np.tile(*args))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_products(form):
    dense = np.random.default_rng(0).random((3, 3))
    matrix = getattr(scipy.sparse, f"{form}_array")(dense)
    for x in (dense, dense.T):
        assert_same_order(lambda m, x: (m @ x, x @ m, m.toarray(), m.T.toarray()), matrix, x)


def test_a_chain_longer_than_the_recursion_limit():
    chain = defined("def chain(x):\n" + "    x = -x\n" * 1100 + "    return x")
    assert_same_order(chain, np.ones((2, 3)).T)


def test_a_function_that_returns_no_matrix_is_traced_once_for_all_layouts():
    jitted = strictly(pijit.jit, lambda x: np.sort(x * 2).sum(0), "numpy")
    for arrange in ARRANGEMENTS.values():
        jitted(arrange(np.ones((3, 3)), np.random.default_rng(0)))
    assert pijit.stats(jitted).graphs == 1


@pytest.mark.parametrize("subscripts", ["ii->i", "ij->ji", "ij"])
def test_a_view_from_einsum_takes_writes(subscripts):
    def function(x):
        y = x * 2
        np.einsum(subscripts, y)[0] = -1
        return y, np.einsum(subscripts, x)

    x = np.arange(9.0).reshape(3, 3)
    found = pijit.jit(function, wait=True, backend="numpy")(x)
    assert_same(found, function(x))
    assert found[1].flags.writeable and np.shares_memory(found[1], x)
