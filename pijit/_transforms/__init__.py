"""Gradients as functions."""
