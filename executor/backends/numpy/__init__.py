"""The NumPy back end turns a graph into a Python function of NumPy calls, with no compiler.

Start with `code.py`, which runs what `writer.py` writes. Native code is tested against it.
"""
