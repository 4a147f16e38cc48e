"""`mpiexec -n N python tests/ranks NAME...` runs the checks of these modules, or single checks."""

import importlib
import sys
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[2] / each) for each in ("examples", "tests/support"))

from harness import NEXT, PREVIOUS, RANK, SIZE

from pijit import mpi

for argument in sys.argv[1:]:
    module, _, word = argument.partition(":")
    checks = vars(importlib.import_module(module)).items()
    chosen = {name: check for name, check in checks if name.startswith("check_") and word in name}
    assert chosen, f"{argument} names no check"
    for name, check in chosen.items():
        check()
        # A rank that has sent too much or too little gets another answer, or none.
        assert mpi.allreduce(len(name)) == mpi.sendrecv(len(name), NEXT, PREVIOUS) * SIZE
        if RANK == 0:
            print("passed", name, flush=True)
