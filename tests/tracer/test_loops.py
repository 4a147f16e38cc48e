"""Loops and branches on run-time values: the corners that random programs do not reach."""

import copy
import math
import sys

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, strictly

import pijit

CAPTURED, MAY_BREAK, SMOOTH = [], [], []


def case(*groups):
    def register(function):
        for group in groups:
            group.append(pytest.param(function, id=function.__name__))
        return function

    return register


def vectors():
    numbers = np.random.default_rng(1)
    ordinary = [numbers.uniform(-1, 1, size) for size in (6, 6, 9, 7)]
    return [*ordinary, -abs(ordinary[0]), abs(ordinary[2]), np.array([0.7]), np.zeros(0)]


def outcome(function, *args):
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except Exception as error:  # noqa: BLE001 - compared with CPython's
        return (type(error), str(error)), args
    return result, args


def assert_alike(actual, expected):
    if isinstance(expected, tuple | list):
        assert type(actual) is type(expected) and len(actual) == len(expected), (actual, expected)
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray | np.generic | float):
        assert_same(actual, expected, ulps=64, scale=1)
    else:
        assert type(actual) is type(expected) and actual == expected


def compare(function, backend, samples):
    jitted = pijit.jit(function, wait=True, backend=backend)
    for sample in samples:
        assert_alike(outcome(jitted, *sample), outcome(function, *sample))


@case(CAPTURED)
def loop_variable_outlives_the_loop(x):
    for i, each in enumerate(x):  # noqa: B007
        if each > 0.5:
            break
    return i, each


@case(CAPTURED)
def bound_on_some_paths(x):
    for each in x:
        if each > 0:
            found = each
    return found


@case(CAPTURED)
def none_until_found(x):
    best = None
    for each in x:
        if each > 0 and (best is None or each > best):
            best = each
    return best


@case(CAPTURED)
def returns_of_several_types(x):
    for i in range(len(x)):
        if x[i] > 0.9:
            return i, "high"
        if x[i] < -0.9:
            return x[i]
    return None


@case(CAPTURED)
def loop_variable_is_reassigned(x):
    total, n = 0, len(x)
    for i in range(n):
        i, n = i * 2, n - 1
        total += i + n
    return total, n


@case(CAPTURED)
def int_outgrows_a_word(x):
    product = 1
    for _ in range(len(x)):
        product *= 1000
    return product


@case(MAY_BREAK)
def constants_beyond_a_word(x):
    n = len(x) + 1
    return 10**20 // n, -n // 2**64, -(2**63) // -n, 2**64 % n, -n // 2**40 // 2**40


@case(CAPTURED)
def ranges_of_any_step(x):
    total = 0
    for step in range(-3, len(x) - 9 if len(x) < 9 else 3):
        for i in range(len(x), -len(x), step):
            total = total * 3 % 1001 + i
    return total


@case(CAPTURED)
def endless_loop_returns(x):
    i = 0
    while True:
        i += 1
        if x[i] > 0.5:
            return i


@case(CAPTURED)
def negative_zero_is_carried(x):
    zero = 0.0
    for each in x[:6]:
        if each > 0.5:
            zero = -0.0
    return math.copysign(1, zero)


@case(CAPTURED)
def collatz(x):
    n, steps = len(x) + 20, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@case(CAPTURED)
def float32_meets_python_floats(x):
    total = 0.0
    for each in x.astype(np.float32):
        total = total * 0.5 + each if each > 0 else total + 1
    return total


@case(CAPTURED)
def bool_becomes_int_becomes_float(x):
    value = True
    for i in range(len(x)):
        if x[i] > 0.4:
            value = value + 1 if i < 3 else value / 2
    return value


@case(CAPTURED)
def extremes_with_nan(x):
    x = np.where(x > 0.8, np.nan, x)
    low, high, last = math.inf, 0, 0.0
    for each in x:
        low, high, last = min(each, low), max(high, each), each or last
    return low, high, last


@case(CAPTURED, SMOOTH)
def guard_protects_an_index(x):
    i, total = 0, 0.0
    while i < len(x) and x[i] < 0.95:
        if i + 1 < len(x) and x[i + 1] > 0:
            total += x[i] * x[i + 1]
        i += 1
    return total


@case(CAPTURED, SMOOTH)
def guard_protects_a_domain(x):
    total = 0.0
    for each in x:
        total += math.sqrt(each) * math.log(each) if each > 0 else each**3
    return total


@case(CAPTURED)
def error_after_writes(x):
    for i in range(len(x)):
        x[i] += 1
        if x[i] < 0.2:
            raise ValueError("too low")
    return x


@case(CAPTURED)
def index_error_after_writes(x):
    for i in range(7):
        x[i] *= 2


@case(CAPTURED)
def iteration_sees_writes(x):
    total = 0.0
    for i, each in enumerate(x):
        x[(i + 1) % len(x)] += each
        x[i] = 0
        total += each
    return total


@case(CAPTURED)
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


@case(CAPTURED, SMOOTH)
def view_made_before_the_loop(x):
    y = x * 1.0
    tail, before, total = y[1:], y + 1, 0.0
    for i in range(len(x)):
        y[i] = y[i] * y[i - 1]
        total += (tail**2).sum() * before[i]
    return total


@case(CAPTURED, SMOOTH)
def carried_values_rotate(x):
    a, b, c = x, x * x, np.sin(x)
    for _ in range(len(x)):
        a, b, c = b, c, np.tanh(a[::-1] + b)
    return (a * b + c).sum()


@case(CAPTURED, SMOOTH)
def scratch_is_fresh_each_trip(x):
    total = 0.0
    for i in range(len(x)):
        scratch = np.ones(i + 1)
        scratch[i] += x[i]
        scratch[0] *= x[0]
        total += (scratch * x[: i + 1]).sum() ** 2
    return total


@case(CAPTURED, SMOOTH)
def mask_inside_a_loop(x):
    total = 0.0
    for each in x:
        total += np.sin(x[x > each + 0.01] * each).sum()
    return total


@case(CAPTURED, SMOOTH)
def newton(x):
    target = root = 2 + (x * x).sum()
    while abs(root * root - target) > 1e-13:
        root = (root + target / root) / 2
    return root


@case(CAPTURED, SMOOTH)
def cholesky(x):
    n = len(x)
    a = x[:, None] * x + 2 * np.eye(n)
    for j in range(n):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, n):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return np.sin(a).sum()


@case(CAPTURED, SMOOTH)
def tuple_is_carried(x):
    state = (0.0, (1.0, 0))
    for each in x:
        total, (product, count) = state
        state = (total + product, (product * each, count + 1))
    return state[0] * state[1][1]


@case(MAY_BREAK)
def closure_cell_is_carried(x):
    total = 0.0

    def add(amount):
        nonlocal total
        total += amount

    for each in x:
        if each > 0:
            add(each)
    return total


@case(MAY_BREAK)
def list_grows(x):
    found = []
    for each in x:
        if each > 0:
            found.append(each)
    return found


@case(MAY_BREAK)
def containers_are_updated(x):
    sums, counts = [0.0, 0.0], {"n": 0}
    for each in x:
        sums[0] += each
        counts["n"] += 1
    return sums, counts["n"]


@case(MAY_BREAK)
def list_is_extended_in_place(x):
    items = other = [1]
    if x.sum() > 0:
        items += [2]
    return items, other


@case(MAY_BREAK)
def array_shrinks(x):
    while len(x) and x[0] < 0.5:
        x = x[1:]
    return x


@case(MAY_BREAK)
def buffers_swap(x):
    old, new = x, np.zeros(len(x))
    for _ in range(len(x)):
        new[1:] = old[:-1] + 1
        old, new = new, old
    return old, new


@case(MAY_BREAK)
def write_through_a_chosen_name(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        target = x if x[i] > 0 else y
        target[i] = 5
    return y


@case(MAY_BREAK)
def previous_name_sees_an_update(x):
    now, total = x * 2, 0.0
    previous = np.zeros(len(x))
    for _ in range(len(x)):
        now += 1
        total += previous.sum()
        previous = now
    return total


@case(MAY_BREAK)
def result_may_be_the_argument(x):
    y = x
    for each in x:
        if each > 0.5:
            y = y + 1
    y += 1
    return y


@case(MAY_BREAK)
def identity_after_a_loop(x):
    y = z = x
    for each in x:
        if each > 0.5:
            y = z = y + 1
    return y is x, y is z


@case(MAY_BREAK)
def two_names_for_a_carried_array(x):
    y = z = x * 1
    for each in x:
        y = z = y + each
    y[:1] = 7
    return z


@case(MAY_BREAK)
def kept_row_sees_later_writes(x):
    m = x[:, None] * x
    best = np.zeros(len(x))
    for row in m:
        if row[0] > 0:
            best = row
    m *= 2
    return best


@case(MAY_BREAK)
def view_of_a_carried_array(x):
    y = x * 1
    z = y[::-1]
    for each in x:
        y = y + each
        z = y[::-1]
    y[:1] = 7
    return z


@case(MAY_BREAK)
def iterator_is_shared(x):
    items, total = iter(x), 0.0
    for each in items:
        if each > 0:
            break
    for each in items:
        total += each
    return total


@case(MAY_BREAK)
def iterator_is_zipped_with_itself(x):
    items, total = iter(x), 0.0
    for a, b in zip(items, items):  # noqa: B905
        total += a - b
    return total


@case(MAY_BREAK)
def iterator_runs_out_in_an_inner_loop(x):
    items, total = enumerate(x), 0.0
    for _ in x:
        for i, each in items:
            total += i * each
    return total


@case(MAY_BREAK)
def strict_zip(x):
    total = 0.0
    for a, b in zip(x, x[:6], strict=True):
        total += a * b
    return total


@case(MAY_BREAK)
def error_is_caught(x):
    total = 0.0
    for i in range(8):
        try:
            total += x[i]
        except IndexError:
            total -= 1
        finally:
            total *= 0.5
    return total


@case(MAY_BREAK)
def comprehensions(x):
    return sum(e * e for e in x if e > 0), any(e > 0.9 for e in x), [e for e in x if e < 0]


@case(MAY_BREAK)
def generator_ends_early_within_a_call(x):
    return np.multiply(x, any(e > 0.9 for e in x)), pow(2.0, all(e > 0 for e in x))


@case(MAY_BREAK)
def builtins_over_an_array(x):
    return sum(x), max(x), min(x, key=abs), all(x > 0)


@case(MAY_BREAK)
def function_is_chosen(x):
    step, total = np.sin, 0.0
    for each in x:
        total = step(total + each)
        step = np.cos if each > 0 else np.tanh
    return total


@case(MAY_BREAK)
def closure_binds_late(x):
    scale, total = (lambda: 1.0), 0.0
    for each in x:
        total += scale()
        scale = lambda: each  # noqa: B023, E731
    return total


@case(MAY_BREAK)
def static_list_under_a_run_time_index(x):
    weights, total = (1, 2.5, -3), 0
    for i in range(len(x)):
        total += weights[i % 4 - 1]
    return total


@case(MAY_BREAK)
def array_dtype_changes(x):
    y = np.arange(len(x))
    for each in x:
        y = y / 2 if each > 0.5 else y + 1
    return y


@case(MAY_BREAK)
def scalar_becomes_an_array(x):
    total = 0
    for each in x:
        total += x * each
    return total


@case(MAY_BREAK)
def truth_of_an_array(x):
    count = 0
    for i in range(len(x)):
        if x[: i + 1] > 0:
            count += 1
    return count


@case(MAY_BREAK)
def maximum_of_an_empty_slice(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += x[:i].max()
    return total


@case(MAY_BREAK)
def slice_broadcasts_on_some_trips(x):
    y = np.zeros(len(x))
    for i in range(min(len(x), 2)):
        y[:2] += x[: i + 1]
    return y


@case(MAY_BREAK)
def length_is_asked_in_a_loop(x):
    total = 0
    for i in range(len(x)):
        part = x[i : 2 * i - 3]
        total += len(part) if part.size > 1 else -1
    return total


@case(MAY_BREAK)
def recursion(x):
    def depth(value):
        return 0 if value > 3 else 1 + depth(value * 2 + 1)

    return depth(abs(x.sum()))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", CAPTURED)
def test_captured(function, backend):
    jitted, samples = pijit.jit(function, wait=True, backend=backend), vectors()
    for x in samples[2:] if backend == "c" else samples:
        assert_alike(outcome(jitted, x), outcome(function, x))
        if len(x) > 1:
            assert not pijit.stats(jitted).breaks, pijit.dump(jitted)
    assert pijit.stats(jitted).graphs


@pytest.mark.parametrize("function", MAY_BREAK)
def test_right_whether_captured_or_not(function):
    compare(function, "numpy", [(x,) for x in vectors()])


@pytest.mark.parametrize("function", SMOOTH)
def test_first_and_second_gradients(function):
    def steepness(x):
        return np.sin(pijit.grad(function)(x)).sum()

    for objective in (function, steepness):
        gradient = strictly(pijit.grad, objective, "numpy")
        reference = pijit.jit(objective, backend="numpy") if objective is steepness else objective
        for x in vectors()[1:4]:
            assert_gradients(reference, [x], [call_compiled(gradient, "numpy", x)], tolerance=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.usefixtures("unoptimised")
def test_third_derivative_of_a_power(backend):
    def power(x, n):
        result = 1
        while n > 0:
            result, n = result * x, n - 1
        return result * 1.0

    third = strictly(pijit.grad, pijit.grad(pijit.grad(power)), backend)
    for n in (7, 5, 3, 6):
        assert third(1.5, n) == pytest.approx(n * (n - 1) * (n - 2) * 1.5 ** (n - 3))


@pytest.mark.parametrize("backend", BACKENDS)
def test_arguments_that_overlap(backend):
    def smear(a, b):
        for i in range(len(a)):
            a[i] += b[i]

    jitted = pijit.jit(smear, wait=True, backend=backend)
    for first, second in ((0, 8), (1, 0), (0, 0), (0, 1), (8, 0)):
        actual, expected = np.arange(16.0), np.arange(16.0)
        jitted(actual[first : first + 8], actual[second : second + 8])
        smear(expected[first : first + 8], expected[second : second + 8])
        assert_same(actual, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_argument_that_is_passed_through_keeps_its_identity(backend):
    def halved(x):
        while x.max() > 1:
            x = x / 2
        return x

    jitted = pijit.jit(halved, wait=True, backend=backend)
    for top in (5.0, 0.5, 9.0):
        x = np.linspace(0, top, 6)
        result = jitted(x)
        assert_same(result, halved(x))
        assert (result is x) == np.shares_memory(result, x) == (top < 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_range_up_to_maxsize(backend):
    def first_multiple_over_20(step):
        for i in range(0, sys.maxsize, step):
            if i > 20:
                return i
        return -1

    compare(first_multiple_over_20, backend, [(2,), (3,), (4,)])


def test_a_long_loop_outgrows_its_first_tape():
    def decay(x, steps):
        for _ in range(steps):
            x = x - 1e-5 * np.sin(x)
        return x.sum()

    gradient, x = strictly(pijit.grad, decay, "c"), np.linspace(0.1, 1, 5)
    for steps in (10, 0, 5000):
        assert_gradients(decay, [x, steps], [call_compiled(gradient, "c", x, steps)])
