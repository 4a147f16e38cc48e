"""The tracer turns one call of a Python function into a graph, and guards that say when it holds.

It runs the function's bytecode with stand-ins for arrays and run-time numbers. Each folder
imports only those after it: `driver`, `models`, `control`, `deopt`, `state` and `bytecode`.
"""
