"""These functions tell whose code a file holds: the user's, pijit's, or an installed package's."""

import functools
import sysconfig
from pathlib import Path

# In a checkout `tracer` and `executor` lie beside `pijit`, and once installed they lie within it.
_PACKAGE = Path(__file__).resolve().parents[1]
_IS_CHECKOUT = not (_PACKAGE / "tracer").is_dir()
OWN_FOLDERS = [_PACKAGE, *map(_PACKAGE.with_name, ["tracer", "executor"] * _IS_CHECKOUT)]
_LIBRARIES = sorted(
    {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")},
    reverse=True,
)


@functools.lru_cache(maxsize=4096)
def library_of(file: str) -> str | None:
    """Return the installed package that a file belongs to, or None if it is the user's own."""
    if file.startswith("<"):
        return "pijit" if file.startswith("<pijit ") else file if "<frozen" in file else None
    path = Path(file).resolve()
    if any(map(path.is_relative_to, OWN_FOLDERS)):
        return "pijit"
    for spelling in (Path(file), path):  # some installers fill site-packages with links
        folders = [each for each in spelling.parents if each.name.endswith("-packages")]
        if folder := next(filter(spelling.is_relative_to, [*folders, *_LIBRARIES]), None):
            return spelling.relative_to(folder).parts[0]
    return None


def package_of(file: str) -> str | None:
    """Return the dotted name of a library's file as far as its subpackage, as `scipy.stats` is."""
    if (library := library_of(file)) is None:
        return None
    parts = Path(file).parts
    inner = parts[len(parts) - parts[::-1].index(library) : -1] if library in parts else ()
    return ".".join([library.removesuffix(".py"), *inner[:1]])


def is_followed(file: str, own_library: str | None) -> bool:
    """Return whether the file is the user's, or belongs to the jitted function's own library."""
    return library_of(file) in (None, own_library)
