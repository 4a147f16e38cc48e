"""This folder turns graphs into compiled code in a worker process, and keeps the results on disk.

A graph enters `builds.py`, the place to start reading, and its code leaves through a callback. The
request travels as an order, which is plain data and whose hash is its key in the compile cache.
`client.py` starts the worker and talks to it, and `worker.py` is what runs there.
"""
