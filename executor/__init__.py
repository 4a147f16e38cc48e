"""The executor runs graphs, at first on NumPy and then as native code that a worker has built.

Each folder imports only those after it: `run`, `build` and `tools`, `backends`, `nests` and
`rewrites`. The files beside them, such as the queues, serve them all.
"""
