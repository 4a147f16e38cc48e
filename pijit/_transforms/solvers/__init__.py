"""These modules stand in for SciPy's solvers that take a callback, in jitted and recorded code.

Each has SciPy find the value, and then gives that its derivatives at the solution. They are plain
Python, which the tracer and the recorder follow. Start reading at `calls.py`, which has the steps
that they are written in.
"""
