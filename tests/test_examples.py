import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_digits_network_learns_and_turns_native():
    output = subprocess.check_output([sys.executable, ROOT / "examples/digits.py"], text=True)
    assert float(re.search(r"test accuracy: ([\d.]+)%", output)[1]) >= 95
    assert re.search(r"^NumPy: \d+ steps", output, re.M)
    assert re.search(r"^native: \d+ steps", output, re.M)
