"""This package gives gradients of code that CPython runs, by recording its work on Tensors.

NumPy calls and jitted graphs on Tensors enter, and each leaves a `FunctionNode` behind. A backward
pass over those nodes gives `.grad`, or the result of a transform whose function was not traced as a
whole (`sweep.py`). Start with `tensor.py`, and follow one call through `eager.py`, `recorded.py`,
`nodes.py` and `engine.py`. `recorder.py` and the modules that it imports follow gradients where a
Tensor's methods cannot: through plain arrays, libraries, threads, text and files.
"""
