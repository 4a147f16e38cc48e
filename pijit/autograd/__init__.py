"""Tensors, the FunctionNodes that they record, and the backward engine. Private."""
