"""Filters, resampling and distances. `test_filters.py` checks their derivatives and options."""

import re

import numpy as np
from scipy import ndimage, signal, spatial
from scipy.spatial import distance

SCOPE = {"ndimage": ndimage, "spatial": spatial, "distance": distance}
LEAVES_TENSORS = re.compile(r"\b(ndimage|spatial|distance)\.")


def more_inputs(values):
    return {
        "sos": signal.butter(3, 0.3, output="sos"),
        "poles": np.array([1.1, -0.5, 0.3]),
        "places": np.random.default_rng(0).uniform(-9, 12, (2, 40)),
    }


DIFFERENTIABLE = {}
DISCRETE = {
    "filters": """
        ndimage.convolve(A, B[:2, :3]); ndimage.correlate(A4, B); ndimage.convolve1d(F, u, 0)
        ndimage.correlate1d(S, v); ndimage.gaussian_filter(T, p); ndimage.gaussian_filter1d(v, 1.5)
        ndimage.gaussian_laplace(A, 1); ndimage.gaussian_gradient_magnitude(A, 1)
        ndimage.laplace(A); ndimage.sobel(A); ndimage.prewitt(A); ndimage.uniform_filter(A, n)
        ndimage.uniform_filter1d(A, 2); ndimage.gaussian_filter(U1, p, output=np.int16)
        ndimage.spline_filter(A); ndimage.spline_filter1d(A); ndimage.shift(v, p)
        ndimage.map_coordinates(A, places, order=1); ndimage.zoom(A, 1.5, order=0)
        ndimage.rotate(A, 30, order=0); ndimage.affine_transform(A, B[:2, :2], order=0)
        signal.fftconvolve(A, B, 'same'); signal.oaconvolve(v, u); signal.convolve2d(A, B)
        signal.correlate2d(A, B); signal.lfilter(v, poles, A); signal.lfilter_zi(v, poles)
        signal.sosfilt_zi(sos); signal.filtfilt(u, poles, G[0])
        signal.sosfilt(sos.copy(), A, 0); signal.sosfiltfilt(sos.copy(), G[:2])
        distance.cdist(A, B); distance.squareform(distance.pdist(A)); spatial.distance_matrix(A, Q)
    """,
}
BAD_INPUT = """
    ndimage.convolve(A, v); ndimage.sobel(A, mode='none'); ndimage.correlate1d(A, u, origin=9)
    ndimage.gaussian_filter(A, [1, 2, 3]); ndimage.shift(A, p, order=6); ndimage.zoom(A, -p)
    ndimage.affine_transform(A, B[:3, :3]); signal.lfilter(v, [p - p, 1], A); signal.sosfilt(A, v)
    signal.filtfilt(u, poles, v); signal.sosfilt(2 * sos, v); signal.fftconvolve(A, A.T, 'valid')
    distance.cdist(A, A.T); distance.pdist(A, 'none'); distance.squareform(Q)
"""
