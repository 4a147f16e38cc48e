"""The primitives, each defined once, and NumPy's functions written in terms of them. Private."""

from pijit.ops import elementwise, movement, reductions, runtime

__all__ = ["elementwise", "movement", "reductions", "runtime"]
