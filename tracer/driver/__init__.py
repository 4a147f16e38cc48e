"""The driver captures one call: a `Request` enters, and a graph with its guards leaves.

An attempt traces the function once, and finishes the graph with the passes in this folder. Start
with `capture.py`, which meets each failure with another attempt and a strategy that avoids it.
"""
