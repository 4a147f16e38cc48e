"""This folder turns graphs into compiled code in a worker process, and keeps the results on disk.

A request is an order, which is plain data. Its hash is its key in the compile cache.
"""
