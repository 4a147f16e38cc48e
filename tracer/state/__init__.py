"""This folder holds what a trace knows: its stand-in values, their memory, and the guards.

Real objects enter through `outside.py`, which guards only what the code looks at, and leave as the
`Thing`s of `values.py`; start reading there. `memory.py` tracks writes and aliases,
`transaction.py` takes changes back, and `trace.py` holds it all together.
"""
