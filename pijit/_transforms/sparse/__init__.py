"""This package computes a Jacobian as a sparse matrix, from a few products with it.

A sweep enters, and SciPy's matrices leave. Start with `plans.py`, which colours a pattern so that
one product gives many columns or rows. `traced.py` gets the pattern from a graph, by way of
`patterns.py`. `probed.py` finds it by products, for a function that is not captured whole.
"""
