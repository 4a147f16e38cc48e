"""This folder reads and writes CPython's bytecode, and nothing else knows the Python version.

A code object enters. The decoder turns it into blocks of the small instruction set in
`instructions.py`; start reading there. The encoder makes variants of it that start in the middle,
or that report their operations to the recorder.
"""
