"""Differentiation from graphs to graphs.

Nodes and the cotangents of some of their results enter. Ordinary nodes that compute the gradients
leave, so they can be differentiated again. Start with `reverse.py`, which is the sweep; `linear.py`
makes forward mode of it, and `split.py` a separate backward graph. Where the chain rule alone would
be wrong, the sweep turns to `sides.py`, `kinks.py`, `ties.py`, `polar.py` and `spectral.py`.
"""
