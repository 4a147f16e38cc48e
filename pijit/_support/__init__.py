"""Small tools that every layer may use, and that know nothing of graphs or Tensors.

They take the user's objects and the environment, and give plain answers. Each file stands alone;
the most used are `errors.py`, `settings.py`, and `trees.py` and `nested.py` for nested values.
"""
