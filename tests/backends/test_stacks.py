"""Native recursions where stacks are small, as they are on macOS and with musl."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import call

import pijit
from pijit.executor.backends.c import toolchain


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_recursion_is_native_in_a_thread_with_a_small_stack():
    jitted = pijit.jit(fibonacci, wait=True)
    assert [jitted(n) for n in (20, 21, 22)] == [6765, 10946, 17711]
    before, usual = pijit.stats(jitted).native_calls, threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(jitted, 23).result() == 28657
    finally:
        threading.stack_size(usual)
    assert pijit.stats(jitted).native_calls == before + 1


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")
def test_with_musl_each_thread_has_megabytes(tmp_path):
    own = [Path(__file__).with_name(name) for name in ("stack_sizes.c", "product_surroundings.c")]
    sources = [
        *own,
        *(toolchain.HERE / name for name in ("threads.c", "platform.c", "accelerate.c")),
    ]
    call("musl-gcc", f"-I{toolchain.HERE}", *sources, "-o", tmp_path / "sizes")
    first, helper = map(int, call(tmp_path / "sizes", timeout=60).stdout.split())
    assert first > 4e6 and helper > 4e6
