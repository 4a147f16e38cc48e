"""This package turns an ODE solver's values into a Tensor with derivatives, given its equation.

Start reading at `solving.py`, which a solver's adapter calls, and go on to `solution.py`.
"""
