"""The C back end turns a kernel of loop nests into a builtin function.

Start with `printer.py`, which writes the source. `toolchain.py` compiles that in the worker, and
`loader.py` loads the library in the user's process. The `.c` files are the shared runtime.
"""
