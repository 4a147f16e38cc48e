"""A runaway test gets a `MemoryError`, before the machine runs out of memory."""

import re
import sys
from pathlib import Path

ALLOWANCE = 6 * 2**30  # bytes for each process


def cap_memory():
    """Limit the writable memory of this process and of each that it starts, on Linux.

    Chromium, CUDA and MPI reserve far more address space than they use, so that is not limited.
    What is mapped by now is allowed for on top: a sanitizer's shadow alone is terabytes.
    """
    if sys.platform != "linux":
        return
    import resource

    mapped = re.search(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    cap = int(mapped[1]) * 1024 + ALLOWANCE
    if soft == resource.RLIM_INFINITY or cap < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
