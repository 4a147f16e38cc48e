"""A right-hand side and a solver's values enter here, and leave as a Tensor with derivatives.

Start reading at `solving.py`, which a solver's adapter calls, and go on to `solution.py`.
"""
