"""Recognises by its digits or bytes a value with a gradient that was turned into text."""

import io
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

_FLOAT = re.compile(r"\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+")
_INTEGER = re.compile(r"(?<![\w.:])(?<![\de][-+])\d+(?![\w.:]|-\d)")  # not in a name or a date
_SHORTEST_BYTES = 4
_ROUNDING = 1e-5  # of "%g", which drops the point from a whole number


class Numerals:
    def __init__(self) -> None:
        self._numbers: set[str] = set()
        self._answers = ""  # the text that came back, from which fixed columns may be cut
        self.dumps: set[bytes] = set()

    def add(self, text: str | bytes, values: Iterable[Any]) -> None:
        """Remember the numbers in `text`, which was made by printing the Tensor data `values`."""
        if isinstance(text, bytes):
            self._add_bytes(text)
            return
        floats, integers = _FLOAT.findall(text := text.lower()), _INTEGER.findall(text)
        if floats or len(integers) > 1:
            sizes = [abs(x) for x in values if not np.ndim(x)]
            integers = [
                n for n in integers if any(abs(float(n) - x) <= _ROUNDING * x for x in sizes)
            ]
        self._numbers.update(floats, integers)

    def add_answer(self, thing: object) -> None:
        """Remember all numbers in text that the program has read, as any may stem from a Tensor."""
        if type(thing := _text_in(thing)) is bytes:
            self._add_bytes(thing)
        if new := _numbers_in(thing) - self._numbers:
            self._numbers |= new
            self._answers += f" {_decoded(thing)}"

    def _add_bytes(self, dump: bytes) -> None:
        if len(dump) >= _SHORTEST_BYTES or not dump.isascii():
            self.dumps.add(dump)

    def are_in(self, thing: object) -> bool:
        """Return whether `thing` is text or bytes with a number that was printed from a Tensor."""
        thing = _text_in(thing)
        is_binary = type(thing) is bytes and len(thing) >= _SHORTEST_BYTES
        if is_binary and any(thing in x or x in thing for x in tuple(self.dumps)):
            return True
        numbers = _numbers_in(thing)
        if not numbers.isdisjoint(self._numbers):
            return True
        return any("." in x and x in self._answers for x in numbers)


def is_text(data: bytes) -> bool:
    return b"\0" not in data


def _numbers_in(thing: object) -> set[str]:
    text = _decoded(thing)
    return {*_FLOAT.findall(text), *_INTEGER.findall(text)} if text else set()


def _decoded(thing: object) -> str:
    if type(thing) is bytes and is_text(thing):
        thing = thing.decode("latin-1")
    return thing.lower() if type(thing) is str else ""


def _text_in(thing: Any) -> Any:
    kind = type(thing)
    if kind in (io.StringIO, io.BytesIO) and not thing.closed:
        return thing.getvalue()
    if kind is np.ndarray and thing.dtype.kind in "SU":
        return " ".join(map(str, thing.astype(object).flat))
    if kind is np.str_:
        return str(thing)
    return bytes(thing) if kind in (bytearray, np.bytes_) else thing
