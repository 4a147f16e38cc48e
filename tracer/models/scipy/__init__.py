"""Plain NumPy that stands in for parts of SciPy's objects, whose other Python is traced as it is.

The module `NAME.py` serves `scipy.NAME` and imports it, so the registry loads it only once a
callable of that subpackage is met. The recorder runs the same code on Tensors
(`autograd/layers.py`). A function here raises `ValueError` for what SciPy rejects, and SciPy is
then called to raise its own error.
"""
