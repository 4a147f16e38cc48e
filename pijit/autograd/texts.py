"""Numbers that leave a recorded call as text, bytes or a file must not return as constants."""

import io
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pijit._trees import leaves
from pijit.autograd.modes import RECORDING
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE
from pijit.autograd.storage import Boxed, data_of
from pijit.ops.functions import name_of

_FLOAT = re.compile(r"\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+")
_SHORTEST_BYTES = 4

Text = TypeVar("Text", bound=str | bytes)


def noted(text: Text, source: Any) -> Text:
    """`text` was made from `source`, which may hold Tensors."""
    active = ACTIVE.get()
    if active and RECORDING.get() and any(isinstance(x, Boxed) and x._slot for x in leaves(source)):
        active.texts.append(text)
    return text


def note_files(arguments: list[Any]) -> None:
    """Those of a call that took a value with a gradient and gave nothing back."""
    if active := ACTIVE.get():
        active.files += filter(None, map(_file_named_by, arguments))


def _file_named_by(thing: Any) -> Any:
    """Without its suffix, which `np.save` may add."""
    name = getattr(thing, "name", None) if isinstance(thing, io.IOBase) else thing
    if isinstance(name, str | os.PathLike):
        return Path(os.path.splitext(name)[0]).absolute()  # noqa: PTH122 - any text will do
    return thing if isinstance(thing, io.IOBase) else None


def are_about() -> bool:
    active = ACTIVE.get()
    return bool(active and (active.texts or active.files))


def call_unless_it_parses(function: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function` stands in for `target`."""
    is_given_one = any(map(_has_noted_numbers, leaves((args, kwargs))))
    result = function(*args, **kwargs)
    if is_given_one and any(map(_is_inexact, leaves(result))):
        raise refusal(
            f"no gradient can be followed through the text or bytes that {name_of(target)}() "
            "reads; pass the number itself, or pijit.stop_gradient of it"
        )
    return result


def _has_noted_numbers(thing: Any) -> bool:
    active = ACTIVE.get()
    assert active
    if active.files and _file_named_by(thing) in active.files:
        return True
    if type(thing) in (io.StringIO, io.BytesIO) and not thing.closed:
        thing = thing.getvalue()
    if type(thing) is str and (numbers := set(_FLOAT.findall(thing))):
        texts = (text for text in active.texts if isinstance(text, str))
        return any(not numbers.isdisjoint(_FLOAT.findall(text)) for text in texts)
    if type(thing) in (bytes, bytearray) and len(thing) >= _SHORTEST_BYTES:
        dumps = (text for text in active.texts if isinstance(text, bytes))
        return any(thing in dump or dump in thing for dump in dumps)
    return False


def _is_inexact(thing: Any) -> bool:
    if isinstance(thing, np.lib.npyio.NpzFile):
        return True
    data = data_of(thing)
    is_numeric = isinstance(data, np.ndarray | np.generic | float | complex)
    return is_numeric and np.result_type(data).kind in "fc"
