"""Time the viewer on a large graph in headless Chromium. It needs Playwright.

    python benchmarks/viewer.py [NODES]

The page has every stage. Each time lasts until the browser has drawn the next frame.
"""

import json
import runpy
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import pijit
from pijit.ir.text_form import nodes_of

ROUNDS = 3
NODES_A_LINE = 18  # with its gradient
AFTER_A_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def write_page(folder: Path, line_count: int) -> Path:
    steps = (f"    x = x + np.tanh(x * w + {n}.5) * np.sin(x)\n" for n in range(line_count))
    source, page = folder / "large.py", folder / "large.html"
    source.write_text(f"import numpy as np\ndef f(x, w):\n{''.join(steps)}    return x.sum()\n")
    gradient = pijit.grad(runpy.run_path(str(source))["f"], (0, 1), wait=True)
    with pijit.profile():
        gradient(np.ones(100), np.ones(100))
    began = time.perf_counter()
    pijit.dump(gradient, "html", page)
    seconds = time.perf_counter() - began
    (function,) = json.loads(pijit.dump(gradient, "json", stages=["graph", "bprop"]))["subjects"]
    count = len(list(nodes_of(function["variants"][0]["programs"][0]["graph"])))
    print(
        f"{count:,} nodes; the page has {page.stat().st_size / 1e6:.1f} MB, made in {seconds:.1f} s"
    )
    return page


def time_page(path: Path, line: int) -> None:
    times = defaultdict(list)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            steps = {
                "open": (page.goto, path.as_uri()),
                "click a line": (page.click, f'#source [data-line="{line}"]'),
                "search": (page.locator("#search").fill, "tanh"),
                "show a pass": (page.click, "#code nav >> text=fusion"),
            }
            for name, (act, argument) in steps.items():
                began = time.perf_counter()
                act(argument)
                page.evaluate(AFTER_A_FRAME)
                times[name].append(time.perf_counter() - began)
            page.close()
    for name, seconds in times.items():
        print(f"{name:14}{statistics.median(seconds):6.2f} s, at most {max(seconds):.2f} s")


if __name__ == "__main__":
    lines = -(-int(sys.argv[1] if sys.argv[1:] else 10_000) // NODES_A_LINE)
    with tempfile.TemporaryDirectory() as scratch:
        time_page(write_page(Path(scratch), lines), lines // 2)
