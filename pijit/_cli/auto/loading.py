"""NumPy and the bulk of pijit are imported only once a script has hot code.

The script is then running. Its modules, its threads and its signal handlers must neither disturb
that import nor be disturbed by it.
"""

import _imp
import builtins
import contextlib
import importlib
import pkgutil
import sys
import threading
import time
import traceback
import types
from collections.abc import Iterator

from pijit._runtime.budget import Budget
from pijit._support import settings
from pijit._support.libraries import library_of
from pijit._support.platforms import PLATFORM

IMPORT_SECONDS = {"numpy": 0.11, "pijit._jit": 0.13}
WITH_EXIT = 1.15  # times as long, since modules take time to be freed too
MOST_OVERRUN = (
    1.25  # times that is charged, or a slow machine would put its first trace off for long
)
LONGEST_WAIT = 10  # seconds; the waiting thread might itself be in the middle of NumPy's import
_MODELLED = (
    *("builtins", "math", "cmath", "operator", "random", "copy", "functools", "itertools"),
    *("numpy", "numpy.linalg", "numpy.fft", "numpy.random"),
)


class Loader:
    """A loader imports in a thread of its own, which has room on its stack and gets no signals."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._path = budget, sys.path[not sys.flags.safe_path :]
        self._builtins = set(vars(builtins))
        self.is_done = self.has_failed = False
        self.obstacle: str | None = None  # to the latest attempt

    @property
    def cost(self) -> float:
        """Return the seconds that the import is expected to take."""
        return sum(seconds for name, seconds in IMPORT_SECONDS.items() if name not in sys.modules)

    def load(self) -> None:
        """Hold up the calling thread for the import, unless this is a bad moment for it."""
        if not (self.is_done or self.has_failed or _imp.lock_held()):
            caller = threading.get_ident()
            thread = threading.Thread(target=self._load, args=(caller,), daemon=True)
            with contextlib.suppress(RuntimeError):  # Python is shutting down
                PLATFORM.start_thread(thread)
                thread.join(LONGEST_WAIT)

    def _load(self, caller: int) -> None:
        _imp.acquire_lock()  # so no other thread begins an import, or forks
        began, most = time.thread_time(), MOST_OVERRUN * self.cost
        try:
            added = [each for each in sys.path if type(each) is str and each not in self._path]
            clashes = {each.name for each in pkgutil.iter_modules(added)} & sys.stdlib_module_names
            self.obstacle = self._obstacle(clashes, caller)
            if not self.obstacle:
                with self._hiding(clashes) if clashes else contextlib.nullcontext():
                    importlib.import_module("pijit._cli.auto.takeover")
                self.is_done = True
        except Exception as error:  # noqa: BLE001 - the script has broken what pijit builds on
            self.has_failed = True
            settings.report_fault("import", error, "--auto compiles nothing")
        finally:
            self._budget.charge(min(WITH_EXIT * (time.thread_time() - began), most))
            _imp.release_lock()

    def _obstacle(self, clashes: set[str], caller: int) -> str | None:
        tops = [top for thread, top in sys._current_frames().items() if thread != caller]
        frames = (frame for top in tops for frame, _ in traceback.walk_stack(top))
        if any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames):
            return "another thread was importing"  # and may hold a lock that this import needs
        if clashes and threading.active_count() > 2:  # the others would find the wrong module
            return f"the script has threads, and a module that hides Python's own {min(clashes)}"
        for module in filter(sys.modules.get, _MODELLED):
            for name, thing in list(vars(sys.modules[module]).items()):
                is_known = module != "builtins" or name in self._builtins
                is_function = is_known and type(thing) is types.FunctionType
                if is_function and library_of(thing.__code__.co_filename) is None:
                    return f"the script has replaced {module}.{name}"  # and pijit would mistake it
        return None

    @contextlib.contextmanager
    def _hiding(self, clashes: set[str]) -> Iterator[None]:
        """Let these names mean the standard library's modules, but only within the block."""

        def clashing() -> list[str]:
            return [name for name in list(sys.modules) if name.partition(".")[0] in clashes]

        before = {name: sys.modules[name] for name in clashing()}
        for name, module in before.items():
            if library_of(getattr(module, "__file__", None) or "<frozen>") is None:
                del sys.modules[name]
        path, sys.path = sys.path, self._path
        try:
            yield
        finally:
            sys.path = path
            for name in clashing():
                del sys.modules[name]
            sys.modules.update(before)
