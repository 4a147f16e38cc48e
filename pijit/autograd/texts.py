"""The text and bytes that a recorded call makes from values with gradients."""

import io
import re
from typing import Any, TypeVar

import numpy as np

from pijit._trees import leaves
from pijit.autograd.modes import RECORDING
from pijit.autograd.shadows import ACTIVE, Recording
from pijit.autograd.storage import Boxed

_FLOAT = re.compile(r"\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+")
_NUMBER = re.compile(r"(?<!\w)\d")
_SHORTEST_BYTES = 4

Text = TypeVar("Text", bound=str | bytes)


def noted(text: Text, source: Any) -> Text:
    """`text` was made from `source`, which may hold Tensors."""
    active = ACTIVE.get()
    if active and RECORDING.get() and any(isinstance(x, Boxed) and x._slot for x in leaves(source)):
        active.texts.append(text)
    return text


def has_noted_numbers(active: Recording, thing: Any) -> bool:
    """Whether it is text or bytes that has one of the noted numbers in it."""
    thing = _text_in(thing)
    if type(thing) in (bytes, bytearray):
        dumps = (text for text in active.texts if isinstance(text, bytes))
        if len(thing) >= _SHORTEST_BYTES and any(thing in x or x in thing for x in dumps):
            return True
        thing = thing.decode("latin-1")
    if type(thing) is not str or not (numbers := set(_FLOAT.findall(thing))):
        return False
    texts = (text for text in active.texts if isinstance(text, str))
    return any(not numbers.isdisjoint(_FLOAT.findall(text)) for text in texts)


def may_hold_numbers(thing: Any) -> bool:
    thing = _text_in(thing)
    return type(thing) in (bytes, bytearray) or (type(thing) is str and bool(_NUMBER.search(thing)))


def _text_in(thing: Any) -> Any:
    if type(thing) in (io.StringIO, io.BytesIO) and not thing.closed:
        return thing.getvalue()
    if type(thing) is np.ndarray and thing.dtype.kind in "SU":
        return " ".join(map(str, thing.flat))
    return thing
