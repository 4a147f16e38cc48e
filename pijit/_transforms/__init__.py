"""The transforms take a user's function, and give its derivatives or a jitted function for them.

Start reading at `sweeps.py`, which `reverse.py` and `forward.py` build on. `overrides.py` changes
what a backward pass does, and `odeint.py` lets gradients through SciPy's solver.
"""
