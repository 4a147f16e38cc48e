"""This folder reads and writes CPython's bytecode, and nothing else knows the Python version.

The decoder turns a code object into blocks of a small instruction set. The encoder makes variants
of a code object that start in the middle, or that report their operations to the recorder.
"""
