"""This package holds `grad`, `jvp` and the other transforms, which differentiate a function.

Start reading at `sweeps.py`, which `reverse.py` and `forward.py` build on. `overrides.py` changes
what a backward pass does, and `ode` lets gradients through SciPy's ODE solvers.
"""
