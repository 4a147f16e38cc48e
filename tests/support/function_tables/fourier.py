"""numpy.fft and scipy.fft. Real and imaginary parts are mixed, as objectives must be real."""

import numpy as np
import scipy.fft
import scipy.fftpack


def mixed(z):
    return (z.real + 0.7 * z.imag) / 9


SCOPE = {"fft": np.fft, "sfft": scipy.fft, "fftpack": scipy.fftpack, "mixed": mixed}

DIFFERENTIABLE = {
    "fourier": """
        mixed(fft.fft(v)); mixed(fft.fft(A + 1j * B, 6, 0, 'ortho')); mixed(fft.ifft(S, n))
        mixed(fft.ifft(T - 1j, axis=1, norm='forward')); mixed(fft.rfft(v)); mixed(fft.rfft(u))
        mixed(fft.rfft(T, 8, 1, 'forward')); mixed(fft.rfft(A, 1)); mixed(fft.rfft(v, k + 1))
        fft.irfft(A + 1j * B); fft.irfft(A + 1j * B, 5, 0, 'ortho'); fft.irfft(v, n + 9)
        fft.irfft(v + 1j * Q[0], k); fft.irfft(fft.rfft(A), len(v)); mixed(fft.fft(E))
        mixed(fft.fft(E, 2, 0)); mixed(fft.hfft(v + 1j * Q[0])); mixed(fft.ihfft(A, norm='ortho'))
    """,
    "fourier_over_axes": """
        mixed(fft.fft2(T)); mixed(fft.ifft2(A + 1j * B, (2, 5))); mixed(fft.rfft2(S, norm='ortho'))
        fft.irfft2(A + 1j * B); fft.irfft2(T + 1j, (4, 5), (2, 0)); mixed(fft.fftn(T))
        mixed(fft.ifftn(T, (-1, 3), (1, 0))); mixed(fft.rfftn(T, axes=(2, 1))); fft.irfftn(T - 1j)
        mixed(fft.fftn(A, axes=(0, 0))); fft.fftshift(A); fft.fftshift(T, 1); fft.ifftshift(T)
        fft.ifftshift(A, (-1,)); fft.fftfreq(len(v), p); fft.fftfreq(5, s); fft.rfftfreq(n, z)
    """,
    "scipy_fourier": """
        mixed(sfft.fft(x=v)); mixed(sfft.ifft(A, 5, 0)); mixed(sfft.rfft(A, workers=2))
        sfft.irfft(A + 1j * B, norm='ortho'); mixed(sfft.hfft(v)); mixed(sfft.ihfft(v))
        mixed(sfft.fft2(T)); mixed(sfft.ifft2(A, (2, 5))); mixed(sfft.rfft2(A)); sfft.irfft2(A + 1j)
        mixed(sfft.fftn(T, (2, 3))); mixed(sfft.ifftn(T, axes=1)); mixed(sfft.rfftn(T, 5))
        sfft.irfftn(T + 1j); sfft.fftshift(A); sfft.ifftshift(v); sfft.fftfreq(n, p)
        sfft.rfftfreq(len(v), d=p)
    """,
    "cosine_transforms": """
        sfft.dct(A); sfft.dct(A, 1, norm='forward'); sfft.dct(v, 3, 7); sfft.idct(A, 4, n, 0)
        sfft.dst(v, 1); sfft.dst(A, 2, axis=0); sfft.idst(v); sfft.idct(A, 1, norm='ortho')
        fftpack.dct(A, norm='ortho'); fftpack.idct(v); fftpack.dst(v, 4); fftpack.idst(v, 3)
    """,
}
DISCRETE = {
    "typed_fourier": """
        fft.fft(A4); fft.rfft(A4); fft.irfft(A4); fft.ifft2(A4 * 1j); fft.fft(I1); fft.rfft(M)
        fft.irfft(U4); fft.fft([1, n]); fft.fftshift(I); fft.fftfreq(n); fft.fftfreq(k, 2)
        fft.rfftfreq(7); fft.fftfreq(4, s4); sfft.fft(A4); sfft.rfft(U4); sfft.irfft(A4)
    """,
}
BAD_INPUT = """
    fft.fft(p); fft.fft(v, 0); fft.fft(v, p); fft.fft(E, axis=0); fft.fft(v, axis=1); fft.fft2(v)
    fft.fft(v, norm='x'); fft.rfft(v * 1j); fft.irfft(v[:1]); fft.fftn(A, (2,), (0, 1))
    fft.ifft(v, k - 2); fft.fftshift(A, 2); fft.fftfreq(p); fft.fftfreq(0); fft.rfftfreq(n, p - p)
    sfft.fftn(A, axes=(0, 0)); sfft.fftn(v, (2, 2)); sfft.fft(v, workers=0); fft.fftfreq(4, [p])
"""
