import scipy.special
from cupy import ufunc


def __getattr__(name):
    return ufunc(getattr(scipy.special, name))
