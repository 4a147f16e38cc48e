"""The programs in `reports/`, each of which stands for a kind of fault, with default options."""

from pathlib import Path

import pytest
from processes import python
from systems import PATIENCE

REPORTS = Path(__file__).parents[1] / "reports"
SKIPPED = 77  # an exit status


@pytest.mark.usefixtures("cached_runtime")
@pytest.mark.parametrize("program", sorted(REPORTS.glob("*/*.py")), ids=lambda path: path.stem)
def test_report(program, tmp_path):
    environment = {"PYTHONPATH": str(REPORTS)}
    done = python(
        program, status=None, cwd=tmp_path, environment=environment, timeout=200 * PATIENCE
    )
    if done.returncode == SKIPPED:
        pytest.skip("this machine cannot show the fault")
    assert done.returncode == 0, done.stderr
