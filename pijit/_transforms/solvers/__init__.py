"""These modules stand in for SciPy's solvers and rules of integration, in jitted and recorded code.

A solver finds its value itself, which then gets its derivatives at the solution. The modules are
plain Python, which the tracer and the recorder follow. Start reading at `calls.py`, which has the
steps that they are written in.
"""
