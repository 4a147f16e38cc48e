"""Classifies how an input lies in memory. Native code is built for that; `entry.c` checks it."""

import enum

import numpy as np

from pijit._support.devices import is_aligned


class Layout(enum.IntEnum):
    C = 0
    FORTRAN = 1
    ROWS = 2  # only the last axis is known to be contiguous
    STRIDED = 3


def layout_of(data: object) -> Layout:
    if type(data) is not np.ndarray or data.flags.c_contiguous:
        return Layout.C
    if data.flags.f_contiguous:
        return Layout.FORTRAN
    return Layout.ROWS if data.strides[-1] == data.itemsize else Layout.STRIDED


def aligned(data: object) -> object:
    return data.copy() if type(data) is np.ndarray and not is_aligned(data) else data
