import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_digits_network_learns_and_turns_native():
    output = subprocess.check_output([sys.executable, ROOT / "examples/digits.py"], text=True)
    assert float(re.search(r"test accuracy: ([\d.]+)%", output)[1]) >= 95
    assert re.search(r"^NumPy: \d+ steps", output, re.M)
    assert re.search(r"^native: \d+ steps", output, re.M)


def test_the_nile_fit_finds_the_published_variances_natively():
    output = subprocess.check_output([sys.executable, ROOT / "examples/nile.py"], text=True)
    variances = [float(number) for number in re.findall(r"variance: ([\d.]+)", output)]
    assert variances == pytest.approx([15099, 1469], rel=0.02)
    assert len(re.findall(r": ([1-9]\d*) of \1 calls native", output)) == 2
