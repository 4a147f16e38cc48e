"""pijit gives plain NumPy code native speed and gradients.

`jit` traces a function's bytecode into a graph, and compiles that to C or CUDA in the background.
`grad` and the other transforms differentiate a function, and a `Tensor` records calls for
`backward()`. `explain`, `dump` and `profile` show what was done. The names in `_api.py` are the
public API, and every submodule but `mpi` is private. Start reading the source at `_jit.py`.
"""

import gc as _gc
import importlib as _importlib
import sys as _sys
import typing as _typing
from pathlib import Path as _Path

# Python that is started in a clone imports this copy, whose other two packages lie beside it.
if not _Path(__file__).with_name("tracer").is_dir():
    __path__.append(str(_Path(__file__).parents[1]))


def _load() -> None:
    """Import the API with one collection, as the usual dozen would soon bring on a full one."""
    was_enabled = _gc.isenabled()
    _gc.disable()
    try:
        api = _importlib.import_module("pijit._api")
    finally:
        if was_enabled:
            _gc.enable()
            _gc.collect(1)
    if names := vars(api).get("__all__"):  # else this very thread is in the middle of importing it
        globals().update({name: vars(api)[name] for name in names}, __all__=names)


if _typing.TYPE_CHECKING:
    from pijit import mpi as mpi
    from pijit._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Import `pijit.mpi`, which starts MPI, on its first use, and the API if it is not in."""
        if name == "mpi":
            return _importlib.import_module("pijit.mpi")
        if name == "__all__" or not name.startswith("_"):
            _load()
        if name in globals():
            return globals()[name]
        raise AttributeError(f"module 'pijit' has no attribute {name!r}")


# The `pijit` command loads the rest when it needs to, or when its script first uses a public name.
_words = _sys.orig_argv[-len(_sys.argv) :] if _sys.argv[:1] == ["-m"] else _sys.argv
if not _words or _Path(_words[0]).stem != "pijit":
    _load()
