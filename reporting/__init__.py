"""Firing, operations and energy, as JSON and as a page."""
