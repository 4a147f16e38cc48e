"""A built graph, as the worker sends it and the compile cache keeps it."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from pijit._support.errors import CompileError

VERSION = 1


class Build(NamedTuple):
    code: bytes  # a CUDA module
    driver: str
    kernels: dict[int, str]
    constants: list[Any]
    places: list[list[list[int]]]

    def to_bytes(self) -> bytes:
        """A line of JSON, and then the module."""
        header = {
            "version": VERSION,
            "driver": self.driver,
            "kernels": list(self.kernels.items()),
            "constants": [
                [each.dtype.str, base64.b64encode(each.tobytes()).decode()]
                for each in self.constants
            ],
            "places": self.places,
        }
        return json.dumps(header).encode() + b"\n" + self.code

    @staticmethod
    def from_bytes(stored: bytes) -> "Build":
        line, _, code = stored.partition(b"\n")
        header = json.loads(line)
        if header["version"] != VERSION:
            raise CompileError(f"CUDA code has version {header['version']}, not {VERSION}")
        constants = [np.frombuffer(base64.b64decode(x), dtype) for dtype, x in header["constants"]]
        return Build(code, header["driver"], dict(header["kernels"]), constants, header["places"])
