"""The models say what instructions, builtins, containers, objects and library calls do in a trace.

`opcodes.py` gives each instruction its meaning, mostly as a call. `calls.py` then decides whether
a call is inlined, computed now, turned into nodes or left to CPython.
"""
