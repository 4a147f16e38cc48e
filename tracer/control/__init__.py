"""This folder follows a function's control flow, and turns branches and loops into regions.

A frame enters, and its result leaves. A test that is known at trace time is simply taken. Any other
becomes a node whose regions are all traced, and the variables that they assign are merged into that
node's results. Start with `paths.py`, and then read `regions.py` and `merging.py`.
"""
