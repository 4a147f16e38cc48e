"""The tracer turns one call of a Python function into a graph, and guards that say when it holds.

A function and its real arguments enter, and a `Capture` leaves. In between, the function's bytecode
runs with stand-ins for arrays and run-time numbers. Start with `state/values.py`, which defines
those, and then `driver/capture.py`. Each folder imports only those after it: `driver`, `models`,
`control`, `deopt`, `state` and `bytecode`.
"""
