"""Defines the form in which the worker sends CUDA code, and the compile cache keeps it."""

import base64
import json
from typing import NamedTuple

import numpy as np

from pijit._support.errors import CompileError

VERSION = 1


class Build(NamedTuple):
    cuda: str  # the kernels' source, which is not stored
    driver: str
    kernels: dict[int, str]  # their names, by place
    constants: list[np.ndarray]  # which the driver finds on the device
    places: list[list[list[int]]]  # of each launch or library call, pairs of a line and its work
    code: bytes = b""  # the CUDA module, once it is compiled

    def to_bytes(self) -> bytes:
        """Serialise the build as one line of JSON, followed by the compiled CUDA code."""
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
        kernels = dict(header["kernels"])
        return Build("", header["driver"], kernels, constants, header["places"], code)
