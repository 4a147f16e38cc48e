"""This folder hands a running graph's work back to CPython.

A graph ends at a break, at a failed check or when the outside has changed. Recipes then rebuild
the real frames and objects from the graph's values, so that CPython goes on from that very place.
"""
