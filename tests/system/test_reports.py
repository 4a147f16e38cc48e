"""The programs in `reports/`, each of which stands for a kind of fault, with default options."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

REPORTS = Path(__file__).parents[1] / "reports"
SKIPPED = 77  # an exit status


@pytest.mark.usefixtures("cached_runtime")
@pytest.mark.parametrize("program", sorted(REPORTS.glob("*/*.py")), ids=lambda path: path.stem)
def test_report(program, tmp_path):
    done = subprocess.run(
        [sys.executable, program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(REPORTS)},
        capture_output=True,
        text=True,
        timeout=200,
    )
    if done.returncode == SKIPPED:
        pytest.skip("this machine cannot show the fault")
    assert done.returncode == 0, done.stderr
