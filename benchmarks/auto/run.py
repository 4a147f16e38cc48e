"""Times undecorated scripts under `python` and under `pijit run --auto`, as whole processes.

Each runs with an empty compile cache, and then again with the one that this filled. Its output
must stay the same to the byte. Arguments choose scripts by name.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")


def timed(arguments: list[str], cache: str) -> tuple[float, bytes]:
    environment = os.environ | {"PIJIT_CACHE_DIR": cache, "PIJIT_STRICT": "1"}
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *arguments], env=environment)
    return time.perf_counter() - start, output


def main() -> None:
    print(f"{'script':12}{'python':>8}{'first run':>18}{'second run':>18}")
    for name in sys.argv[1:] or sorted(path.stem for path in SCRIPTS.glob("*.py")):
        script = str(SCRIPTS / f"{name}.py")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            plain, expected = timed([script], cache)
            runs = [timed(["-m", "pijit", "run", "--auto", "-q", script], cache) for _ in range(2)]
        if any(output != expected for _, output in runs):
            sys.exit(f"{name} printed something else")
        cells = "".join(f"{seconds:9.2f} s{plain / seconds:6.1f}x" for seconds, _ in runs)
        print(f"{name:12}{plain:6.2f} s{cells}", flush=True)


if __name__ == "__main__":
    main()
