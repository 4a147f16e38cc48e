"""This package differentiates graphs, by adding the nodes that compute their gradients.

Nodes and the cotangents of some of their results enter. The nodes that leave are ordinary ones, so
they can be differentiated again. Start with the sweep in `reverse.py`; `linear.py` makes forward
mode of it, and `split.py` a separate backward graph. Where the chain rule alone would be wrong, as
for `abs` at 0, see `sides.py`, `kinks.py`, `ties.py`, `polar.py` and `spectral.py`.
"""
