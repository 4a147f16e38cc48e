"""Compare the C that is generated for the kernels and the yardstick with another commit's.

    python benchmarks/generated_c.py HEAD~1 [NAME ...]

A change that only moves code must leave it as it was. The programs are this checkout's on both
sides. The exit status is 1 if any C differs, and `--keep` saves both sides for a closer look.
"""

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def programs() -> Iterator[tuple[str, Callable[..., Any], tuple[Any, ...]]]:
    """Yield the name, the jitted function and the arguments of each program."""
    sys.path.insert(0, str(HERE / "yardstick"))
    from kernels import KERNELS
    from programs import PROGRAMS

    import pijit

    for name, kernel in KERNELS.items():
        yield name, pijit.jit(kernel.function, wait=True), kernel.make_inputs()
    for name, program in PROGRAMS.items():
        yield name, pijit.jit(program.fn, wait=True), program.make_inputs(0)
        gradient = pijit.value_and_grad(program.fn, program.argnums, wait=True)
        yield f"{name}_gradient", gradient, program.make_inputs(0)


def record(folder: Path, names: list[str]) -> None:
    """Write one file of C for each program, with whichever pijit this process imports."""
    import pijit

    folder.mkdir(parents=True)
    for name, function, args in programs():
        if not names or name.removesuffix("_gradient") in names:
            function(*args)
            (dumped,) = json.loads(pijit.dump(function, "json", stages=["c"]))["subjects"]
            graphs = (graph for variant in dumped["variants"] for graph in variant["programs"])
            sources = (kernel["c"]["lines"] for graph in graphs for kernel in graph["kernels"])
            text = "".join(f"{line}\n" for lines in sources for line in lines)
            (folder / f"{name}.c").write_text(text)


def install(commit: str, scratch: Path) -> Path:
    """Install pijit as it was at the commit, and return the folder to import it from."""
    archive, target = scratch / "source.tar", scratch / "installed"
    subprocess.run(["git", "archive", "-o", archive, commit], cwd=HERE.parent, check=True)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*command, archive], check=True)
    return target


def count_differences(theirs: Path, ours: Path) -> int:
    """Print how many lines differ in each program, and return the number of such programs."""
    files, count = sorted(ours.iterdir()), 0
    for file in files:
        before, after = (side.read_text().splitlines() for side in (theirs / file.name, file))
        if changes := list(difflib.unified_diff(before, after, n=0))[2:]:
            added, removed = (sum(line[0] == sign for line in changes) for sign in "+-")
            print(f"{file.stem}: {added} lines added, {removed} removed")
            count += 1
    print(f"{count} of {len(files)} programs differ")
    return count if files else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", metavar="NAME", help="all programs by default")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the C")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        record(options.record, options.names)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = (Path(options.keep or scratch, side) for side in ("theirs", "ours"))
        older = {"PYTHONPATH": str(install(options.commit, Path(scratch)))}
        command = [sys.executable, __file__, options.commit, *options.names, "--record"]
        for folder, variables in [(theirs, older), (ours, {})]:
            subprocess.run([*command, folder], env=os.environ | variables, check=True)
        return int(count_differences(theirs, ours) > 0)


if __name__ == "__main__":
    sys.exit(main())
