"""The executor runs graphs, at first on NumPy and then as native code that a worker has built.

A graph and its inputs enter, and its outputs leave. Start with `run/program.py`. Each folder
imports only those after it: `run`, `build` and `tools`, `backends`, `nests` and `rewrites`. The
files beside them, such as the queues, serve them all.
"""
