"""Each back end turns a graph into something that can be called.

`numpy` writes Python from the graph, needs no compiler, and is the reference: start there. `c` and
`cuda` print the loop nests of `executor/nests` as source, and compile and load that.
"""
