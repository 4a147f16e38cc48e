"""This folder hands a running graph's work back to CPython.

A graph ends at a break, at a failed check or when the outside has changed. The traced frames at
such a place enter, and recipes leave: code that rebuilds the real frames and objects from the
graph's values, so that CPython goes on from there. Start with `exits.py`, then `recipes.py`.
"""
