"""The CUDA back end runs a graph as kernels with a driver in Python, and on CuPy until then.

In the worker a graph enters `compiler.py`, the place to start reading, and a `Build` leaves it.
In the caller's process `launching.py` runs that build, and `stage.py` runs the graph op by op.
"""
