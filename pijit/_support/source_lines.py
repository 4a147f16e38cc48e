"""Messages find the user's line here, quote it, and name a call as it is written there."""

import ast
import itertools
import linecache
import sys
from pathlib import PurePath
from types import FrameType
from typing import NamedTuple

from pijit._support.libraries import library_of

Columns = tuple[int, int]  # in bytes, as CPython counts them


class Line(NamedTuple):
    """This is a line of the user's code, and the step on it if that is known."""

    file: str
    number: int
    columns: Columns | None = None
    entered: str | None = None  # the dotted name of the library's function that the step calls

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.number}"

    def quoted(self) -> list[str]:
        """Return the indented source with marks under the step, or nothing if there is no file."""
        if not (text := linecache.getline(self.file, self.number).rstrip()):
            return []
        if not self.columns:
            return [f"    {text.lstrip()}"]
        start, end = (len(text.encode()[:at].decode(errors="ignore")) for at in self.columns)
        indent = len(text) - len(text.lstrip())
        return [f"    {text.lstrip()}", f"    {' ' * (start - indent)}{'^' * (end - start)}"]

    def callee(self) -> str | None:
        """Return the name that the step calls, such as `ndi.zoom`, or None if it is no call."""
        source = linecache.getline(self.file, self.number).encode()
        start, end = self.columns or (0, 0)
        try:
            step = ast.parse(source[start:end].decode(errors="ignore"), mode="eval").body
        except SyntaxError:  # the step is a statement, or goes on below
            head = source[start:end].decode(errors="ignore").partition("(")
            return head[0] if head[1] and head[0].replace(".", "_").isidentifier() else None
        if not isinstance(step, ast.Call):
            return None
        name = ast.unparse(step.func)
        return name if name.replace(".", "_").isidentifier() else getattr(step.func, "attr", None)


def users_frame() -> tuple[FrameType | None, FrameType | None]:
    """Return the user's innermost running frame, and the library's frame that it has entered."""
    frame: FrameType | None = sys._getframe()
    entered = None
    while frame and (library := library_of(frame.f_code.co_filename)) is not None:
        entered, frame = entered if library == "pijit" else frame, frame.f_back
    return frame, entered


def running_line() -> Line | None:
    """Return the user's innermost running line, or None in a thread that has none."""
    frame, entered = users_frame()
    if frame is None:
        return None
    steps = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    callee = entered and f"{entered.f_globals.get('__name__')}.{entered.f_code.co_name}"
    file, (first, last, start, end) = frame.f_code.co_filename, next(steps)
    return Line(file, frame.f_lineno, columns_of(file, first, last, start, end), callee)


def columns_of(
    file: str, first: int | None, last: int | None, start: int | None, end: int | None
) -> Columns | None:
    """Return the columns that a step takes up on its first line, from a code object's position."""
    if first is None or start is None or not end:
        return None
    return start, end if first == last else len(linecache.getline(file, first).rstrip().encode())


def line_named(name: str, number: int) -> Line | None:
    """Return the line that `name:number` stands for, if just one of the user's files is so named.

    A graph's messages have only that much, so that a folder's path is no part of its cache key.
    """
    modules = (x for x in list(sys.modules.values()) if type(x) is type(sys))
    files = {*linecache.cache, *(vars(module).get("__file__") for module in modules)}
    named = (x for x in files if isinstance(x, str) and x.endswith(name))
    found = [x for x in named if PurePath(x).name == name and library_of(x) is None]
    return Line(found[0], number) if len(found) == 1 else None
