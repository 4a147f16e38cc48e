"""What the nodes of a graph do, and which nodes a call of NumPy or SciPy becomes. Private.

A call enters with graph values in place of its arrays, and leaves as nodes in the graph that is
being built. `numpy` and `scipy` hold the definitions that spell calls, and `primitives` the
operations in which they are spelled. Start with `apply` in `numpy/registry.py`.
"""
