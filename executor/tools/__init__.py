"""The profiler and the debugger watch programs run, and cost nothing while they are off.

A program tells them of each node that it runs. Times by line, events for the user's callbacks and
errors about new NaNs come out. Start at `profile` in `profiler.py`, or `debug` in `debugger.py`.
"""
