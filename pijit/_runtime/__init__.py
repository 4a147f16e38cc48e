"""This folder decides what runs when a jitted function is called.

The dispatcher finds a variant whose guards hold, or traces a new one. A session lets graphs and
CPython take turns in a call that has breaks.
"""
