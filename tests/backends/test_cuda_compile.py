"""The real NVRTC and the real CuPy, which need no GPU for this. Each test has its own process."""

import importlib.machinery
import json
import os
import sys
from pathlib import Path

import gpu
import processes
import pytest

ROOT = Path(__file__).parents[2]
PATH = [each for each in sys.path if each != str(gpu.EMULATOR)]
needs_cupy = pytest.mark.skipif(
    not importlib.machinery.PathFinder.find_spec("cupy", PATH), reason="needs CuPy and NVRTC"
)

COMPILE = """
    from programs import PROGRAMS
    from pijit._wrapper import dispatcher_of
    from pijit.executor.backends.cuda import compiler, graphs

    def compile_for_a_gpu(function, *args, architecture=90):
        function(*args)
        (variant,) = dispatcher_of(function).variants
        build = compiler.build(graphs.for_kernels(variant.runner.graph, True), architecture)
        assert build.kernels and all(name.encode() in build.code for name in build.kernels.values())
        return build.code
"""


def run(script):
    folders = Path(__file__).parent, ROOT / "tests/support", ROOT / "benchmarks/yardstick"
    path = os.pathsep.join(map(str, folders))
    # Under a sanitizer NVRTC cannot find its own libraries.
    return processes.run(COMPILE + script, PYTHONPATH=path, LD_PRELOAD="")


@needs_cupy
def test_the_six_programs_and_their_gradients_compile():
    run("""
    for name in ("mlp", "attention", "gmm", "options", "lennard_jones", "heat"):
        program = PROGRAMS[name]
        for function in (
            pijit.jit(program.fn, backend="numpy"),
            pijit.value_and_grad(program.fn, program.argnums, backend="numpy"),
        ):
            assert compile_for_a_gpu(function, *program.make_inputs(0, 0.5)).startswith(b"\\x7fELF")
    """)


@needs_cupy
def test_each_operation_and_each_kind_of_kernel_compiles():
    run("""
    import cuda_samples
    UNKNOWN = 999  # to NVRTC, which then stops at PTX and takes half the time
    everything = pijit.jit(cuda_samples.every_operation, backend="numpy", fullgraph=True)
    with np.errstate(all="ignore"):
        compile_for_a_gpu(everything, *cuda_samples.operands(), architecture=UNKNOWN)
    shapes = cuda_samples.KERNELS.values()
    together = pijit.jit(lambda calls: [f(*args) for f, args in calls], backend="numpy")
    calls = [(function, make()) for function, make in shapes]
    assert b".target sm_" in compile_for_a_gpu(together, calls, architecture=UNKNOWN)
    """)


@needs_cupy
def test_nvrtc_fuses_no_product_with_a_sum():
    run("""
    for x in (X, X.astype(np.float32)):
        cancelling = pijit.jit(lambda r, x: np.sqrt(r * r - x * x) / x, backend="numpy")
        ptx = compile_for_a_gpu(cancelling, x + 2, x + 1, architecture=999).decode()
        assert "fma." not in ptx and "ftz" not in ptx, ptx
        for operation in ("mul", "sub", "sqrt", "div"):  # without `.rn` the driver may still fuse
            assert f"{operation}.rn.f{8 * x.itemsize}" in ptx, ptx
    """)


@needs_cupy
def test_the_emulator_has_no_name_that_cupy_lacks():
    """Nor a method whose parameters differ, where the real one's can be read."""
    survey = """
        import contextlib, inspect, json, re, types, cupy, nvmath.bindings.cublas
        def parameters(thing):
            if head := re.match(r"\\w+\\((.*)\\)", getattr(thing, "__doc__", None) or ""):
                return [re.findall(r"\\w+", each.split("=")[0])[-1:] for each in head[1].split(",")]
            with contextlib.suppress(ValueError):
                return [[name] for name in inspect.signature(thing).parameters]
    """
    listing = """
        found, pending = {}, [("cupy", cupy), ("nvmath.bindings.cublas", nvmath.bindings.cublas)]
        for path, owner in pending:
            for name, thing in vars(owner).items():
                is_inner = isinstance(thing, types.ModuleType | type | types.SimpleNamespace)
                home = getattr(thing, "__module__", None) or getattr(thing, "__name__", "cupy")
                if name[0] == "_" or name in ("counts", "local", "Fault") or thing is cupy:
                    continue
                if is_inner and home.startswith("cupy"):
                    pending.append((f"{path}.{name}", thing))
                elif not is_inner:
                    is_plain = type(thing) is types.FunctionType
                    is_plain = is_plain and (thing.__name__ == name or "cublas" in path)
                    found[f"{path}.{name}"] = parameters(thing) if is_plain else []
        print(json.dumps(found))
    """
    found = json.loads(processes.run(survey + listing, PYTHONPATH=str(gpu.EMULATOR)).stdout)
    assert {"cupy.cuda.Stream.begin_capture", "cupy.linalg.svd"} <= found.keys()
    assert len(found["nvmath.bindings.cublas.dgemm_strided_batched"]) == 18
    comparison = f"""
        for path, emulated in {found}.items():
            real = eval(path)
            if (emulated := [each for each in emulated if each != ["self"]]) and parameters(real):
                actual = [each for each in parameters(real) if each != ["self"]]
                assert actual[: len(emulated)] == emulated, (path, actual)
    """
    processes.run(survey + comparison)


@needs_cupy
@pytest.mark.skipif(gpu.is_real(), reason="there is a GPU")
def test_no_gpu_is_an_error_before_any_work():
    done = processes.run("""
        for ask, args, option in [(pijit.jit, abs, "backend"), (pijit.prefetch, [], "device")]:
            try:
                ask(args, **{option: "cuda"})
            except pijit.PijitError as error:
                print(error)
    """)
    assert done.stdout.count("no NVIDIA GPU can be used (cudaError") == 2


def test_no_cupy_is_an_error_before_any_work():
    script = (
        "import sys; assert 'cupy' not in sys.modules; sys.modules['cupy'] = None; pijit.grad(abs)"
    )
    done = processes.run(script, status=1, PIJIT_BACKEND="cuda")
    assert "PijitError: a GPU needs CuPy" in done.stderr and "pijit[cuda12]" in done.stderr


@gpu.needs_hardware
def test_compute_sanitizer_is_clean():
    tests = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/backends/test_cuda_kernels.py"]
    processes.call("compute-sanitizer", "--error-exitcode=1", *tests)
