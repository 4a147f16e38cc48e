"""Each back end turns a graph into something that can be called: NumPy calls, C or CUDA."""
