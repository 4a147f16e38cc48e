"""The acceptance cases, the yardstick and random programs, on the CUDA back end."""

import break_checks
import gpu
import loop_checks
import numpy as np
import pytest
import random_breaks
import random_loops
import random_programs
import random_sweeps
import run_gradients
import run_semantics
import write_checks
from acceptance import GRADIENTS, SEMANTICS
from oracle import assert_same, scalar_of
from programs import PROGRAMS
from seeds import FIRST

import pijit
from pijit._support.trees import leaves

pytestmark = [
    pytest.mark.usefixtures("cupy"),
    pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning"),
]

CASES = [name for name in GRADIENTS if name.split(".")[0] in ("arrays", "loops", "mutation")]
# As docs/gpu.md says, a kernel gives no warnings and cannot be interrupted.
LIMITS = ("python.floating_point_warnings_are_issued", "python.endless_loops_can_be_interrupted")
SIX = ("mlp", "attention", "gmm", "options", "lennard_jones", "heat")
seeds = pytest.mark.parametrize("seed", range(FIRST, FIRST + gpu.sample(24, 1)))


@pytest.mark.parametrize("name", gpu.sample(list(GRADIENTS), CASES[2::15]))
def test_gradient_case_from_the_host(name, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "cuda")
    run_gradients.run_case(pijit, GRADIENTS[name], second_order=False, announce=print)


@pytest.mark.parametrize("name", gpu.sample(CASES, CASES[::7]))
def test_gradient_case_on_device_arrays(name):
    case = GRADIENTS[name]
    problem = run_gradients.Problem(getattr(run_gradients.load_module(case.path), case.name))
    for options in ({"backend": "numpy"}, {"wait": True}):
        # Only the option lets in a NumPy array that the function reads by itself.
        if any(type(cell.cell_contents) is np.ndarray for cell in problem.f.__closure__ or ()):
            options = options | {"backend": "cuda"}
        gradient = pijit.grad(problem.f, problem.argnums, **options)
        if any(type(leaf) is np.ndarray for leaf in leaves(problem.fresh_args())):
            problem.check_call(gpu.resident(gradient))
            assert pijit.stats(gradient).native_calls or "wait" not in options


@pytest.mark.parametrize(
    "name",
    gpu.sample(
        [each for each in SEMANTICS if each not in LIMITS], ["guards.callers_errstate_is_honoured"]
    ),
)
def test_semantics_from_the_host(name, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "cuda")
    assert run_semantics.check(SEMANTICS[name], pijit) is None


@pytest.mark.parametrize("name", gpu.sample(list(PROGRAMS), ["mlp", "lennard_jones"]))
def test_yardstick(name):
    program = PROGRAMS[name]
    args = program.make_inputs(0, 1 if gpu.is_real() and name in SIX else 0.02)
    _, expected = pijit.value_and_grad(program.fn, program.argnums, backend="numpy")(*args)
    both = gpu.on_both_stages(pijit.value_and_grad, program.fn, *args, argnums=program.argnums)
    for value, gradients in both:
        assert value == pytest.approx(program.fn(*args), rel=program.rtol)
        for found, wanted in zip(leaves(gradients), leaves(expected), strict=True):
            assert_same(
                found, wanted, ulps=100 if program.single else 10**6, scale=abs(wanted).max()
            )


@seeds
def test_random_array_program(seed):
    program = random_programs.generate(seed, large=seed % 3 == 1)
    print(program.source)
    function, jitted = program.function(), pijit.jit(program.function(), wait=True)
    staged = pijit.jit(function, backend="numpy")
    for sample in program.samples:
        expected = [x[()] if type(x) is np.ndarray else x for x in leaves(function(*sample))]
        for each in (jitted, staged):
            found = leaves(gpu.resident(each)(*sample))
            assert_same(found, expected, ulps=1000, scale=random_programs.LARGEST_VALUE)
    assert pijit.stats(jitted).native_calls == len(program.samples)


@seeds
def test_gradient_of_a_random_array_program(seed):
    program = random_programs.generate(seed + 1_000_002, large=seed % 3 == 1, smooth=True)
    print(program.source)
    function, argnums = program.function(), tuple(range(random_programs.FLOATS))

    def objective(*args):
        return scalar_of(*function(*args))

    native = pijit.grad(objective, argnums, wait=True)
    for sample in program.samples:
        expected = pijit.grad(objective, argnums, backend="numpy")(*sample)
        random_programs.assert_rounded_alike(
            gpu.resident(native)(*sample), [each[()] for each in expected]
        )
    assert pijit.stats(native).native_calls == len(program.samples)


@seeds
@pytest.mark.parametrize("check", [loop_checks.check_values, loop_checks.check_grad])
def test_random_loops_and_branches(check, seed):
    program = random_loops.generate(seed, differentiable=check is loop_checks.check_grad)
    print(program.source)
    check(program, "cuda")


@seeds
@pytest.mark.parametrize("check", [write_checks.check_values, write_checks.check_grad])
def test_random_writes_to_views(check, seed):
    check(seed + 1, "cuda")


@seeds
def test_random_sweep(seed):
    function, source, samples = random_sweeps.generate(seed)
    print(source)
    both = pijit.value_and_grad(function, (0, 1, 2), wait=True, fullgraph=True)
    value, gradients = gpu.resident(both)(*samples[0])
    assert value == pytest.approx(function(*samples[0]), rel=1e-9, abs=1e-9)
    loop_checks.assert_slopes(function, samples[0], gradients)
    assert pijit.stats(both).native_calls


@seeds
@pytest.mark.filterwarnings("ignore:pijit. graph break .too-")
def test_random_breaks_and_errors(seed):
    program = random_breaks.generate(seed)
    print(program.source)
    break_checks.check(program, "cuda")
