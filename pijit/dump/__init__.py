"""Showing what was captured and recorded. Only `dump` is public."""

import os
from pathlib import Path
from typing import Any, TextIO

from pijit._wrapper import dispatcher_of
from pijit.autograd.tensor import Tensor
from pijit.dump.text import describe_function, describe_tensor


def dump(
    f_or_tensor: Any, format: str = "text", file: TextIO | str | os.PathLike[str] | None = None
) -> str:
    """The guards, graphs and breaks of a jitted function, or the FunctionNodes behind a Tensor.

    The text is returned, and also written to `file`, a path or an open file, if one is given.
    """
    if format != "text":
        raise ValueError(f"format must be 'text', not {format!r}")
    if isinstance(f_or_tensor, Tensor):
        text = describe_tensor(f_or_tensor)
    else:
        text = describe_function(dispatcher_of(f_or_tensor))
    if isinstance(file, str | os.PathLike):
        Path(file).write_text(text, encoding="utf-8")
    elif file is not None:
        file.write(text)
    return text
