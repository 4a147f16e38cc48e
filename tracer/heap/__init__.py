"""The heap holds the lists and objects that a graph makes, changes or picks at run time.

Things of the tracer enter, and rows of growing buffers stand for them from then on. Start at
`state/pools.py`, and then read `cells.py` and `moves.py`. `census.py` copies outside objects into
the heap when a call begins, and `boxing.py` makes real objects of it again.
"""
