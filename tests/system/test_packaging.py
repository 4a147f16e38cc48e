"""An installed pijit runs natively away from the checkout. Building needs the package index."""

import os
import shutil
import sys
from pathlib import Path

import bytecode
import numpy as np
import pytest
from processes import PRELUDE, call, python
from seeds import in_the_long_run

ROOT = Path(__file__).parents[2]
SHIPPED = (".py", ".c", ".h", ".cuh", ".typed", ".js", ".css", ".html", ".LICENSE")

SCRIPT = """
import sys
import numpy as np
import pijit

g = pijit.grad(lambda x: (x * x).sum(), wait=True, fullgraph=True)
assert (g(np.ones(3)) == 2).all() and pijit.stats(g).native_calls == 1

import executor, tracer
assert executor.OWNER == tracer.OWNER == "user"
for name, module in sys.modules.items():
    assert name.partition(".")[0] != "pijit" or module.__file__.startswith(sys.argv[1]), module
"""

# Under --strict, an `ignore` that silences nothing is an error too.
TYPED = """
from typing import Any, assert_type
import pijit

def f(x: float, *, name: str = "") -> float:
    return x

class Model:
    @pijit.jit
    def loss(self, x: float) -> int:
        return 1

assert_type(pijit.jit(f)(1.0, name=""), float)
assert_type(pijit.jit(wait=True)(f)(1.0), float)
assert_type(Model().loss(1.0), int)
assert_type(pijit.value_and_grad(f)(1.0), tuple[float, Any])
assert_type(pijit.vjp(f, 1.0)[0], float)
assert_type(pijit.jvp(f, [1.0], [1.0])[0], float)
assert_type(pijit.checkpoint(f)(1.0), float)
assert_type(next(pijit.prefetch([1])), int)
pijit.jit(f)("one")  # type: ignore[arg-type]
pijit.grad(f)(1.0, nam="")  # type: ignore[call-arg]
pijit.value_and_grad(f)()  # type: ignore[call-arg]
pijit.jacobian(f)("one")  # type: ignore[arg-type]
pijit.hessian(f)("one")  # type: ignore[arg-type]
pijit.vjp(f, "one")  # type: ignore[arg-type]
pijit.custom_vjp(f, lambda *_: ())("one")  # type: ignore[arg-type]
"""


@pytest.fixture
def source(tmp_path):
    """A copy, because building leaves files behind."""
    copy = tmp_path / "source"
    for folder in ("pijit", "tracer", "executor"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel(source):
    python("-m", "build", cwd=source)  # by way of the source distribution
    return str(next(source.glob("dist/*.whl")))


def git_url(source):
    author = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        call("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, in_the_long_run(git_url)])
def test_installed_copy_runs_beside_the_users_own_modules(requirement, source, tmp_path):
    site, project = tmp_path / "site", tmp_path / "project"
    install = sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"
    call(*install, "--target", site, requirement(source))
    shutil.rmtree(source)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"pijit", "bin"}
    for folder, package in [("pijit", ""), ("tracer", "tracer"), ("executor", "executor")]:
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in SHIPPED:
                assert (site / "pijit" / package / file.relative_to(ROOT / folder)).exists()
    project.mkdir()
    for name in ("executor.py", "tracer.py"):
        (project / name).write_text("OWNER = 'user'\n")
    (project / "main.py").write_text(SCRIPT)
    command = site / "bin/pijit", "run", "main.py", site
    call(*command, cwd=project, environment={"PYTHONPATH": str(site)})
    if requirement is wheel:
        (project / "typed.py").write_text(TYPED)
        command = sys.executable, "-m", "mypy", "--strict", "typed.py"
        call(*command, cwd=project, environment={"PYTHONPATH": str(site)})


def test_python_in_the_clone_imports_the_source(cached_runtime):
    """There it comes before an installed copy. With -S, no editable install helps."""
    libraries = {str(Path(module.__file__).parents[1]) for module in (bytecode, np)}
    script = PRELUDE + "assert runs_natively(2)"
    environment = {"PYTHONPATH": os.pathsep.join(libraries)}
    python("-S", "-c", script, cwd=ROOT, environment=environment)
