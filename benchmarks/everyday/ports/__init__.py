"""The programs rewritten for Numba's speed, with arrays in place of objects and containers.

Each follows its program's algorithm and makes the same draws, so it gives the same result.
"""

import random

import numba
from numba import _helperlib

njit = numba.njit(error_model="numpy")
inline = numba.njit(error_model="numpy", inline="always")


def adopt_random_state():
    """Start Numba's own copy of `random` where Python's stands."""
    *words, position = random.getstate()[1]
    _helperlib.rnd_set_state(_helperlib.rnd_get_py_state_ptr(), (position, words))
