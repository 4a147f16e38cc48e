"""A `Script` runs a file, a folder or a module as `python` would."""

import builtins
import importlib.machinery
import importlib.util
import pkgutil
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pijit._support.libraries import library_of

Rewrite = Callable[[types.CodeType, bytes | str], types.CodeType]


class UsageError(Exception):
    """This is a mistake on the command line, which is shown without a traceback."""


class Script:
    def __init__(self, name: str, is_module: bool, arguments: list[str]) -> None:
        self._name, self._is_module, self._arguments = name, is_module, arguments
        self.path = Path.cwd() / name
        self._is_folder = not is_module and pkgutil.get_importer(str(self.path)) is not None
        self._main = types.ModuleType("__main__")
        if is_module or name == "-":
            self.folder = Path.cwd()
        else:
            self.folder = self.path if self._is_folder else self.path.resolve().parent

    def load(self) -> None:
        """Find and compile the script. On an error, show it as Python would, and exit."""
        sys.argv[:] = ["-m" if self._is_module else self._name, *self._arguments]
        if not sys.flags.safe_path:
            del sys.path[0]
        if self._is_folder or not sys.flags.safe_path:
            sys.path.insert(0, str(self.folder))
            _unshadow(self.folder)
        try:
            self._code, self._source = self._load()
        except UsageError:
            raise
        except Exception as error:  # noqa: BLE001 - a syntax error, or that of a package around it
            _show(error, is_own=lambda library: library is not None)
            raise SystemExit(1) from None

    def run(self, rewrite: Rewrite | None) -> BaseException | None:
        """Run the script. If an exception ends it, show the traceback and return the exception."""
        vars(self._main)["__builtins__"] = builtins
        if sys.version_info < (3, 14):
            self._main.__annotations__ = {}
        sys.modules["__main__"] = self._main
        code = rewrite(self._code, self._source) if rewrite and self._source else self._code
        try:
            exec(code, vars(self._main))
        except SystemExit as request:
            return request
        except BaseException as error:  # noqa: BLE001 - it is shown as Python would show it
            _show(error, is_own=lambda library: library == "pijit")
            return error
        return None

    def _load(self) -> tuple[types.CodeType, bytes | str | None]:
        if self._is_module:
            spec = _find_module(self._name)
            sys.argv[0] = spec.origin or sys.argv[0]
            return self._load_spec(spec)
        if self._is_folder:
            found = importlib.machinery.PathFinder.find_spec("__main__", [str(self.folder)])
            if found is None:
                raise UsageError(f"can't find a __main__ module in {self._name!r}")
            return self._load_spec(found)
        file = "<stdin>" if self._name == "-" else str(self.path)
        try:
            source = sys.stdin.buffer.read() if self._name == "-" else self.path.read_bytes()
        except OSError as error:
            raise UsageError(f"can't open {self._name!r}: {error.strerror}") from None
        loader = importlib.machinery.SourceFileLoader("__main__", file)
        vars(self._main).update(__file__=file, __cached__=None, __loader__=loader)
        return compile(source, file, "exec", dont_inherit=True), source

    def _load_spec(self, spec: importlib.machinery.ModuleSpec) -> tuple[types.CodeType, str | None]:
        loader: Any = spec.loader
        code = loader.get_code(spec.name)
        if code is None:
            raise UsageError(f"the module {spec.name} has no Python code to run")
        vars(self._main).update(
            __file__=spec.origin,
            __cached__=spec.cached,
            __loader__=loader,
            __package__=spec.parent,
            __spec__=spec,
        )
        return code, loader.get_source(spec.name)


def _find_module(name: str) -> importlib.machinery.ModuleSpec:
    if name.endswith(".py") or not all(name.split(".")):
        raise UsageError(f"-m takes the name of a module, not {name!r}")
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # a package on the way failed to import something else
        spec = None
    if spec is None:
        raise UsageError(f"no module named {name!r}")
    return spec if spec.submodule_search_locations is None else _find_module(f"{name}.__main__")


def _unshadow(folder: Path) -> None:
    """Remove from `sys.modules` each module that would hide one of the same name in `folder`."""
    for module in pkgutil.iter_modules([str(folder)]):
        file = getattr(sys.modules.get(module.name), "__file__", None)
        if file and module.name not in ("__main__", "pijit") and not file.startswith(str(folder)):
            del sys.modules[module.name]


def _show(error: BaseException, is_own: Callable[[str | None], bool]) -> None:
    """Show the traceback without the frames above the script's."""
    step = error.__traceback__
    while step and is_own(library_of(step.tb_frame.f_code.co_filename)):
        step = step.tb_next
    sys.excepthook(type(error), error.with_traceback(step), step)
