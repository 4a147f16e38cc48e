"""The graph IR is typed SSA with regions, effects and symbolic sizes.

Calls of primitives enter through a `Builder`, and a `Graph` leaves, which every later stage reads.
Start with `graph.py`, then `types.py` and `sizes.py`. The other files analyse, copy, verify, print
and serialise graphs.

    graph  = inputs, assumptions, node*, outputs
    node   = outputs = primitive(operands, attributes) region*
    region = a graph that may also use the values around it
"""
