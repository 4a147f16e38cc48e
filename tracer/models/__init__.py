"""The models say what instructions, builtins, containers, objects and library calls do in a trace.

A callable and its arguments enter as `Thing`s. Its result leaves as one, and nodes are emitted on
the way. `opcodes.py` gives each instruction its meaning, mostly as a call. Start with `calls.py`,
which inlines a call or finds its model in `registry.py`.
"""
