"""This package captures SciPy's `odeint` and `solve_ivp`, and gives their values derivatives.

For a trace, start reading at `replacements.py`, and go on to `marching.py`. For the recorder,
start at `recorded.py`, and go on to `solving.py` and `solution.py`.
"""
