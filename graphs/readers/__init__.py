"""Reads files and Python objects into a `Dataset`."""
