"""Chip fit and the run on Loihi 2."""
