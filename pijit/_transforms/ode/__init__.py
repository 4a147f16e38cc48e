"""Derivatives of the solution of an ODE, whichever solver gave its values."""
