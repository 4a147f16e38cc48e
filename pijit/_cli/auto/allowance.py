"""One budget pays for all that `--auto` does in a script's process, from its start on."""

import atexit
import contextlib
import hashlib
import time
from pathlib import Path

from pijit._runtime.budget import Budget
from pijit._support import settings
from pijit.executor.build import cache

# A script may take 0.3 s and 5% longer. The rest is left for sampling and for closed gates.
CREDIT, SHARE = 0.26, 0.03


def budget_for(script: Path) -> Budget:
    """Return a running budget. What the script's last run gained is there to be spent at once."""
    folder, key = cache.usable_folder(), hashlib.sha256(b"gain " + bytes(script)).hexdigest()
    gained = float((folder and cache.load(folder, key)) or 0)
    budget = Budget(CREDIT + gained - time.process_time(), SHARE)
    budget.start()

    @atexit.register
    def remember() -> None:
        if folder and budget.saved != gained:
            with contextlib.suppress(OSError):  # the worker warns of that
                cache.store(folder, key, b"%a" % budget.saved, settings.cache_size(), cache.SLACK)

    return budget
