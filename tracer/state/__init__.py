"""This folder holds what a trace knows: its stand-in values, their memory, and the guards.

Objects from outside the call are read lazily through `outside.py`, which guards only what the
code looks at. `memory.py` tracks writes and aliases, and can undo those of one region.
"""
