"""Definitions of SciPy's functions, which take and return what those in `ops.numpy` do.

The module `NAME.py` serves `scipy.NAME` and imports it, so the registry loads it only once the user
has imported that subpackage. A worker never loads it, so it must define no primitives. Start with
`signal.py`, which is short.
"""
