"""Errors, settings, files and progress: what every stage shares. Imports no stage."""
