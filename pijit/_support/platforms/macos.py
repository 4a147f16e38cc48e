"""Answers for macOS."""

import ctypes
import os
from pathlib import Path

from pijit._support.platforms.posix import Posix

STUBS = Path("/usr/bin")
# Where those look for the real tools, unless `DEVELOPER_DIR` says.
TOOLS = (
    "/var/db/xcode_select_link/usr/bin",
    "/Applications/Xcode.app/Contents/Developer/usr/bin",
    "/Library/Developer/CommandLineTools/usr/bin",
)


class MacOS(Posix):
    library_suffix = ".dylib"
    how_to_get_a_compiler = "run `pip install ziglang`, or `xcode-select --install`"
    _caches = "~/Library/Caches"
    _usage_unit = 1

    def _processor(self) -> str:
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        ask = ctypes.CDLL(None).sysctlbyname
        ask(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t(0))
        return name.value.decode()

    def find_compiler(self, name: str) -> str | None:
        """Pass over Apple's stubs while no tools are behind them, as running one opens a window."""
        found = super().find_compiler(name)
        is_stub = found and Path(found).resolve().parent == STUBS
        has_tools = os.environ.get("DEVELOPER_DIR") or any(Path(each).is_dir() for each in TOOLS)
        return None if is_stub and not has_tools else found
