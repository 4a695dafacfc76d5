"""Lava process graphs. Modules here import only NumPy, SciPy and Lava."""
