"""A run on a GPU only moves forward, and stores only what the source does."""

import contextlib
import math
import re
import warnings
from pathlib import Path

import gpu
import numpy as np
import pytest
from behaviour import assert_alike, observed, opaque
from gpu import Meanwhile, driver_of

import pijit

pytestmark = pytest.mark.usefixtures("cupy")


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(code, scope := {})
    assert np.allclose(scope["same"], np.sin(2 * scope["x"]))


def fill(out, row, numbers):
    out[row, 0] = 1
    print("half")
    out[row, 1:] += 2
    out[row, 0] = 0  # as it was at the start
    return math.sqrt(numbers[0])


PLACES = {
    "host": lambda cupy, x: x,
    "device": lambda cupy, x: cupy.asarray(x),
    "device, transposed": lambda cupy, x: cupy.asarray(x.T.copy()).T,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_rows_of_others_are_left_alone(cupy, place, dtype):
    jitted = pijit.jit(fill, backend="cuda", wait=True)
    for number in (4.0, -4.0):
        out = PLACES[place](cupy, np.zeros((2, 3), dtype))
        ending = pytest.raises(ValueError) if number < 0 else contextlib.nullcontext()
        with contextlib.redirect_stdout(Meanwhile(lambda out=out: out.__setitem__(1, 7))), ending:
            jitted(out, 0, np.array([number]))
        assert out.tolist() == [[0, 2, 2], [7, 7, 7]]
    assert bool(pijit.stats(jitted).native_calls) == (dtype is np.float64)


def test_a_write_of_other_bits_for_an_equal_number_is_passed_on():
    def negate(x):
        x[0] = -x[0]

    pijit.jit(negate, backend="cuda")(x := np.zeros(2))
    assert np.signbit(x).tolist() == [True, False]


def test_no_random_number_is_given_out_twice():
    def drawing(numbers):
        first = np.random.rand()
        print("half")
        return first + math.sqrt(numbers[0] + first)

    jitted, taken = pijit.jit(drawing, backend="cuda", wait=True), []
    np.random.seed(0)
    other = Meanwhile(lambda: taken.append(np.random.rand()))
    with contextlib.redirect_stdout(other), pytest.raises(ValueError):
        jitted(np.array([-4.0]))
    assert [*taken, np.random.rand()] == np.random.RandomState(0).rand(3)[1:].tolist()


def test_a_loop_draws_on_the_host():
    def walking(x, rng):
        for _ in range(9):
            x += rng.normal(0.0, np.abs(x)) * rng.random()
        return x[rng.permutation(len(x))]

    versions = pijit.jit(walking, backend="cuda", wait=True, fullgraph=True), walking
    assert_alike(*(version(np.ones(5), np.random.default_rng(0)) for version in versions))


def deposit(cells, places, weights):
    cells[0] = 1.0
    for k in range(len(places)):
        cells[places[k]] += math.sqrt(weights[k])


def roots_in_place(u, places, weights):
    for k in range(len(u)):
        u[k] = math.sqrt(u[k] + weights[k])


def steps_until(u, places, weights):
    for step in range(5):
        u += weights[: len(u)]
        if u.min() < -2:
            return opaque(step)
    return -1.0


def counted_aside(u, places, weights):
    seen, roots = np.zeros(70), []
    seen[0] = u[0] = 2.0
    for k in range(len(places)):
        seen[places[k]] += 1
        if k % 2 == 0:
            roots.append(math.sqrt(weights[k]))
            u[places[k]] = math.log(roots[-1] + 1)
    return seen, len(roots)


def scaled(u, places, weights):
    for k in range(len(u)):
        u[k] *= 2


@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("function", [deposit, roots_in_place, steps_until, counted_aside])
def test_a_check_that_fails_after_writes_leaves_just_those_writes(function, is_resident):
    jitted = pijit.jit(function, backend="cuda", wait=True)
    for bad in (0.0, -9.0):
        weights = np.where(np.arange(80) == 50, bad, 4.0)
        histories = [
            observed(version, (np.ones(70), np.arange(80) % 70, weights), __file__)
            for version in (gpu.resident(jitted) if is_resident else jitted, function)
        ]
        assert_alike(*histories)
        assert pijit.stats(jitted).native_calls


@pytest.mark.parametrize("function", [deposit, scaled])
def test_a_loop_in_place_stays_one_kernel_and_copies_no_argument(function, cupy, machine):
    jitted = pijit.jit(function, wait=True)
    arguments = gpu.up((np.ones(10_000), np.arange(300), np.ones(300)))
    machine.collect()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "limit", machine.in_use + arguments[0].nbytes // 2)
        machine.counts.clear()
        jitted(*arguments)
    assert 1 <= machine.counts["launches"] <= 3 and "while" not in driver_of(jitted)
    assert machine.counts["waits"] == (function is deposit)


def test_the_gradient_of_a_loop_whose_checks_are_rehearsed():
    def function(weights, cells, places):
        deposit(cells, places, weights)
        return np.sum(cells**2)

    def run(gradient):
        cells = np.ones(70)
        return gradient(np.linspace(1, 2, 80), cells, np.arange(80) % 70), cells

    on_device = pijit.grad(function, wait=True, fullgraph=True)
    assert_alike(run(gpu.resident(on_device)), run(pijit.grad(function, backend="numpy")))
    assert pijit.stats(on_device).native_calls


def test_the_writes_before_an_error_of_the_driver_stand(cupy, machine, monkeypatch):
    def function(x):
        x[0] += 1
        return x[:, None] * x

    jitted, x = pijit.jit(function, wait=True), cupy.zeros((100,))
    machine.collect()
    monkeypatch.setattr(machine, "limit", machine.in_use + 1000)
    with pytest.raises(MemoryError):
        jitted(x)
    assert x.get()[0] == 1


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int32, np.int64, np.complex64])
def test_adding_at_indices_stores_no_other_element(cupy, dtype, monkeypatch):
    def add(x, places, values):
        np.add.at(x, places, values)

    x, places, values = np.ones(4, dtype), np.array([1, 3, 1]), np.array([-3, 0, 1]).astype(dtype)
    on_device, usual = gpu.up((x, places, values)), cupy.add

    def refuse_all_at_once(*operands, out=None):
        assert out is None or not np.may_share_memory(out, on_device[0])
        return usual(*operands, out=out)

    refuse_all_at_once.at, refuse_all_at_once.__call__ = usual.at, usual
    monkeypatch.setattr(cupy, "add", refuse_all_at_once)
    pijit.jit(add, backend="numpy", fullgraph=True)(*on_device)
    add(x, places, values)
    assert on_device[0].tolist() == x.tolist()


def test_a_warning_that_is_an_error_is_raised_for_numpys_arrays():
    jitted = pijit.jit(lambda x: np.log(x), backend="cuda", wait=True)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="divide by zero"):
        warnings.simplefilter("error")
        jitted(np.zeros(3))
