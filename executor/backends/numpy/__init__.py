"""The NumPy back end writes a graph as a Python function of NumPy calls. It needs no compiler."""
