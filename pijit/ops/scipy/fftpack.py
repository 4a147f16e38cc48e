"""The cosine and sine transforms of `scipy.fftpack`, whose inverses are not scaled by default."""

import functools

import scipy.fftpack

from pijit.ops.numpy.registry import implements
from pijit.ops.scipy.fft import real_transform

for _name in ("dct", "dst", "idct", "idst"):
    implements(getattr(scipy.fftpack, _name))(functools.partial(real_transform, _name, False))
