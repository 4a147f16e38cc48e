"""The driver captures one call, from a function and its arguments to a graph and its guards.

An attempt traces the function once. If it fails, `capture.py` tries again with a strategy that
avoids the failure, and then finishes the graph with the passes in this folder.
"""
