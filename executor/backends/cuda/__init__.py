"""The CUDA back end: kernels with a driver in Python, and CuPy until they are built."""
