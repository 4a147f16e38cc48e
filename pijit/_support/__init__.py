"""This package has small tools for every layer, which know nothing of graphs or Tensors.

They take the user's objects and the environment, and give plain answers. Each file stands alone;
the most used are `errors.py`, `settings.py`, and `trees.py` and `nested.py` for nested values.
"""
