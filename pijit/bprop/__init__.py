"""Reverse-mode differentiation, from graphs to graphs. Private."""
