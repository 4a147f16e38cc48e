"""Everyday Python: simulations on lists, dicts, sets and objects, written with no regard for pijit.

Each module of `programs` has `inputs(scale)`, which makes the same fresh arguments each time and
seeds `random`, and `run`, which is timed. Its namesake in `ports` is that program rewritten for
Numba: `convert` turns the arguments into arrays, outside the timing, and `run` takes those.
"""

import importlib
import pkgutil
from types import ModuleType

from . import programs

NAMES = [module.name for module in pkgutil.iter_modules(programs.__path__)]


def program(name: str) -> ModuleType:
    return importlib.import_module(f".programs.{name}", __name__)


def port(name: str) -> ModuleType:
    return importlib.import_module(f".ports.{name}", __name__)
