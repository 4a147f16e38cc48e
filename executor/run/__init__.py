"""This folder runs a graph on the fastest back end that is ready for it.

A program owns one graph. It orders native code, runs the graph on NumPy or CuPy meanwhile, and
swaps the code in when it arrives.
"""
